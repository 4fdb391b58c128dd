"""Writes procedures as LLVM IR.

The first is the unit's entry, which returns an object. The others return a `Status` and the bits of their result. An
exit stores its values in a buffer, and has a Python function, its *taker*, run the rest of the procedure.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from sot.backends.native.llvm.ir import RARELY, Module
from sot.methods.ir import Branch, Exit, Jump, Leave, Op, Procedure, Register, Return
from sot.methods.lowlevel.compiler import Library, llvm_type
from sot.methods.lowlevel.primitives import bits_of, double, scratch, set_word, word
from sot.methods.lowlevel.routines import FAILED, Effect, Fails, Obj, Routine, address, routine
from sot.methods.support import control
from sot.methods.support.control import Status, is_unchanged
from sot.methods.support.layout import VALUE
from sot.methods.support.objects import decref, has_class, unbox_int

ENTRY = "sot.method"
_PAIR = llvm_type("Pair")


class Way(NamedTuple):
    """One way to an exit."""

    letters: bytes
    plan: Any
    blame: Any
    #: Whether an exception that is set is the instruction's own.
    raises: bool


@routine(Effect.ALLOCATES)
def _status_after_exit(result: int, cls: Obj, watch: Obj, bits: int) -> int:
    """A caller can go on if the result is of the class that it expects, and all that it assumes still holds."""
    set_word(bits, 0, result)
    if not result:
        return Status.RAISED
    if not is_unchanged(watch):
        return Status.LEFT
    if cls == address(None):
        return Status.RETURNED
    if not has_class(result, cls):
        return Status.LEFT
    unboxed = bits_of(double(result, VALUE)) if cls == address(float) else unbox_int(result)
    if unboxed == FAILED:
        return Status.LEFT
    set_word(bits, 0, unboxed)
    decref(result)
    return Status.RETURNED


class Emitter:
    def __init__(self, library: Library, watch: Any, takers: tuple[Callable[..., Any], Callable[..., Any]]) -> None:
        self.library, self.watch, self.takers = library, watch, takers
        self.ways: list[Way] = []

    def emit(self, procedures: Sequence[Procedure]) -> Module:
        module = self.library.module
        for index, procedure in enumerate(procedures):
            _Writer(self, procedure, is_entry=not index).write()
        size = max((len(way.letters) for way in self.ways), default=0)
        module.definitions["buffer"] = f"@buffer = internal global [{size} x i64] zeroinitializer"
        module.definitions["calls"] = "@calls = internal global i64 0"
        return module


class _Writer:
    def __init__(self, emitter: Emitter, procedure: Procedure, *, is_entry: bool) -> None:
        self.emitter, self.library, self.procedure, self.is_entry = emitter, emitter.library, procedure, is_entry
        listed = "".join(f"{each.type} {each.text}, " for each in procedure.blocks[0].parameters)
        header = f"i64 @{ENTRY}" if is_entry else f"internal fastcc {_PAIR} @{procedure.name}"
        self.out = self.library.module.define(procedure.name, f"{header}({listed}i64 %room, i64 %floor) nounwind")
        #: For each exit and set of references: its label, and the index of the way from each block that leads there.
        self.exits: dict[tuple[Exit, tuple[Register, ...]], tuple[str, list[str]]] = {}

    def call(self, callee: Any, *args: str) -> str:
        return self.library.call(self.out, callee, args).text

    def write(self) -> None:
        out, blocks = self.out, self.procedure.blocks
        incoming = defaultdict[Register, list[str]](list)
        phis: dict[Register, int] = {}
        out.do("%deeper = sub i64 %room, 1")
        out.do(f"br label %{blocks[0].label}")
        for block in blocks:
            out.start(block.label)
            for parameter in block.parameters if block is not blocks[0] else ():
                phis[parameter] = len(out.lines)
                out.do(f"{parameter.text} = phi {parameter.type} ")
            for op in block.ops:
                self.op(op)
            match block.end:
                case Jump(target, args):
                    for parameter, arg in zip(target.parameters, args, strict=True):
                        incoming[parameter].append(f"[{arg.text}, %{out.block}]")
                    out.do(f"br label %{target.label}")
                case Branch(condition, yes, no):
                    out.branch(condition.text, yes.label, no.label)
                case Return(value):
                    self.give(str(Status.RETURNED.value), self.bits(value))
                case Leave(exit, blame, owned):
                    out.do(f"br label %{self.way(exit, owned, blame, raises=False)}")
        for parameter, line in phis.items():
            out.lines[line] += ", ".join(incoming[parameter])
        if self.exits:
            self.write_exits()

    def bits(self, value: Register) -> str:
        conversion = {"double": "bitcast", "i1": "zext"}.get(value.type)
        return self.out.let(f"{conversion} {value.type} {value.text} to i64") if conversion else value.text

    def give(self, status: str, bits: str) -> None:
        out = self.out
        if self.is_entry:
            out.do(f"ret i64 {bits}")
        else:
            half = out.let(f"insertvalue {_PAIR} poison, i64 {status}, 0")
            out.do(f"ret {_PAIR} {out.let(f'insertvalue {_PAIR} {half}, i64 {bits}, 1')}")

    def op(self, op: Op) -> None:
        out, name = self.out, op.result.text if op.result else None
        if isinstance(op.callee, Procedure):
            listed = "".join(f"{each.type} {each.text}, " for each in op.args)
            out.do(f"{name} = call fastcc {_PAIR} @{op.callee.name}({listed}i64 %deeper, i64 %floor)")
            return
        if op.callee in _TESTS:
            kind, result = "i1", op.args[0].text
        else:
            texts = [
                out.let(f"trunc i64 {each.text} to i32") if kind == "CInt" else each.text
                for each, kind in zip(op.args, op.callee.parameters, strict=True)
            ]
            kind, result = self.library.call(out, op.callee, texts, name)
        if op.exit:
            if kind == "double":
                result = out.let(f"fcmp ord double {result}, 0.0")
            elif kind == "i64":
                failure = {"int": FAILED, "CInt": -1}.get(op.callee.result, 0)
                result = out.let(f"icmp ne i64 {result}, {failure}")
            way = self.way(op.exit, op.owned, op.blame, raises=op.fails is Fails.RAISES)
            out.branch(result, after := out.fresh("ok"), way, RARELY[::-1])
            out.start(after)

    def way(self, exit: Exit, owned: Sequence[Register], blame: Any, *, raises: bool) -> str:
        key = exit, tuple(sorted(owned, key=lambda each: each.text))
        label, sources = self.exits.setdefault(key, (f"exit{len(self.exits)}", []))
        sources.append(f"[{len(self.emitter.ways)}, %{self.out.block}]")
        self.emitter.ways.append(Way(bytes(letter for letter, _ in _handed_over(*key)), exit.plan, blame, raises))
        return label

    def write_exits(self) -> None:
        out, emitter, pin = self.out, self.emitter, self.library.pin
        indices = []
        for key, (label, sources) in self.exits.items():
            out.start(label)
            indices.append(f"[{out.let('phi i64 ' + ', '.join(sources))}, %{label}]")
            for k, (_, each) in enumerate(_handed_over(*key)):
                value = f"i64 {self.bits(each)}" if each.type == "i1" else f"{each.type} {each.text}"
                # Ordinary stores would be merged across exits, which makes much work for the register allocator.
                out.do(f"store volatile {value}, ptr getelementptr (i64, ptr @buffer, i64 {k})")
            out.do("br label %leave")
        out.start("leave")
        index, taker = out.let("phi i64 " + ", ".join(indices)), emitter.takers[not self.is_entry]
        result = self.call(control.leave, pin(taker), pin(emitter.ways), index, "ptrtoint (ptr @buffer to i64)")
        if self.is_entry:
            self.give("", result)
        else:
            bits = self.call(scratch, "1")
            status = self.call(_status_after_exit, result, pin(self.procedure.returns), pin(emitter.watch), bits)
            self.give(status, self.call(word, bits, "0"))


_TESTS = (cast(Routine, control.holds), cast(Routine, control.has_not_raised))


def _handed_over(exit: Exit, owned: Sequence[Register]) -> list[tuple[int, Register]]:
    """The exit's values, and then the references that are only to be dropped."""
    left, found = list(owned), []
    for each in exit.registers:
        if each in left:
            left.remove(each)
            found.append((control.OWNED, each))
        else:
            found.append(
                (control.BORROWED if each.is_object else control.FLOAT if each.type == "double" else control.INT, each)
            )
    return found + [(control.OWNED, each) for each in left]
