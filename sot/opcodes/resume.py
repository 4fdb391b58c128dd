"""Resume functions: copies of the user's code that start in the middle, from a list of variables and stack slots.

The list holds the variables in order and then the stack from its top down, with `EMPTY` where there is nothing. Cells
are in it as cells. A function that stops early returns `(PAUSED, pc, *values)`, with values in that same order.
"""

import dis
import enum
import inspect
import types
from collections.abc import Sequence
from typing import Any

from bytecode import ConcreteBytecode, ConcreteInstr
from bytecode.concrete import ExceptionTableEntry
from bytecode.instr import UNSET, InstrLocation

from sot.opcodes.decoding.decode import FOR_ITER_SKIPS, VERSION
from sot.opcodes.decoding.flow import Flow
from sot.opcodes.decoding.instructions import Handler, Opcode, Raw
from sot.variables.concrete.objects import EMPTY

PAUSED = object()
#: In place of a `pc`: the call that the frame was waiting for has returned, and its result tops the stack.
RETURNED = -1

_ON_VARIABLES = frozenset(dis.opname[code] for code in (*dis.haslocal, *dis.hasfree) if code < 256)
_TAKING_NO_ARGUMENTS = ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)


class Mode(enum.Enum):
    #: Needs no resume function: tracing resumes at once.
    NOTHING = enum.auto()
    #: Runs to the end.
    FINISH = enum.auto()
    #: Runs one instruction.
    STEP = enum.auto()
    #: Runs the loop that starts here.
    LOOP = enum.auto()
    #: Calls the function on top of the stack in place of this instruction, so that its handlers apply.
    WAIT = enum.auto()
    #: For a generator: the first `next` leaves it stopped at this `yield`.
    SUSPEND = enum.auto()


def resume_function(flow: Flow, namespace: dict[str, Any], pc: int, mode: Mode, values: Sequence[Any]) -> Any:
    """The function that takes these values. Only which of them are `EMPTY` matters here."""
    key = pc, mode, tuple([value is EMPTY for value in values])
    if key not in flow.resumptions:
        flow.resumptions[key] = _Writer(flow, pc, mode, key[2]).code()
    code = flow.resumptions[key]
    return types.FunctionType(code, namespace, None, None, (_SPARE_CELL,) * len(code.co_freevars))


_SPARE_CELL = types.CellType()


class _Writer:
    """Lays out a prologue, the whole original, and then a copy of the part to run, whose ways out lead to stubs.

    Handlers outside that part are the original's, so after an exception CPython runs the frame to its end.
    """

    def __init__(self, flow: Flow, pc: int, mode: Mode, empty: Sequence[bool]) -> None:
        self.flow = flow
        self.start = flow.instructions[pc]
        self.unbound, self.nulls = empty[: len(flow.names)], list(empty[len(flow.names) :][::-1])
        self.consts = list(flow.code.co_consts)
        # The values arrive in the first variable, which code that has none must be given.
        self.shift = int(not flow.code.co_varnames)
        self.items: list[Raw] = []
        self.labels: dict[Any, int] = {}
        self.prologue()
        assert self.start.raw is not None
        self.emit("JUMP_FORWARD", target=self.start.raw if mode in (Mode.FINISH, Mode.SUSPEND) else "part")
        for position, raw in enumerate(flow.raws):
            self.label(position)
            self.copy(raw)
        self.label("part")
        if mode is Mode.STEP:
            self.step()
        elif mode is Mode.LOOP:
            self.loop(pc)
        elif mode is Mode.WAIT:
            self.wait()

    def label(self, name: Any) -> None:
        self.labels[name] = len(self.items)

    def emit(self, name: str, arg: Any = None, target: Any = None, handler: Any = None) -> None:
        self.copy(Raw(name, arg, target, handler, self.start.step[-1].positions))

    def copy(self, raw: Raw) -> None:
        if raw.name == "CONSTANT":
            self.consts.append(raw.arg)
            raw = raw._replace(name="LOAD_CONST", arg=len(self.consts) - 1)
        elif raw.name == "COPY_FREE_VARS":
            # The frame's own cells have arrived with its other variables.
            raw = raw._replace(name="NOP", arg=None)
        elif raw.name in _ON_VARIABLES:
            raw = raw._replace(arg=raw.arg + self.shift)
        self.items.append(raw)

    def prologue(self) -> None:
        if self.flow.is_generator:
            self.emit("RETURN_GENERATOR")
            self.emit("POP_TOP")
        self.emit("RESUME", 0)
        self.emit("LOAD_FAST", -self.shift)
        self.emit("DELETE_FAST", -self.shift)
        self.emit("UNPACK_SEQUENCE", len(self.unbound) + len(self.nulls))
        for slot, unbound in enumerate(self.unbound):
            self.emit(*(("POP_TOP",) if unbound else ("STORE_FAST", slot)))
        for depth, null in enumerate(reversed(self.nulls), 2):
            if null:
                self.emit("PUSH_NULL")
                self.emit("SWAP", depth)
                self.emit("POP_TOP")

    def wait(self) -> None:
        handler = self.start.step[-1].handler
        self.emit("PUSH_NULL")
        if VERSION < (3, 13):
            self.emit("SWAP", 2)
        if VERSION < (3, 12):
            self.emit("PRECALL", 0, handler=handler)
        self.emit("CALL", 0, handler=handler)
        self.stub(RETURNED, self.nulls, set())

    def step(self) -> None:
        *first, last = self.start.step
        depth = len(self.nulls) + sum(_effect(raw, False) for raw in first)
        for raw in first:
            self.copy(raw)
        target: Any = None if last.target is None else "jumped"
        self.copy(last._replace(target=target))
        if self.start.next is not None:
            nulls = self.resized(depth + _effect(last, False))
            if self.start.op in (Opcode.CALL, Opcode.CALL_FUNCTION_EX):
                nulls[-1] = False
            # The instruction after `FOR_ITER` is ours, and has nothing left to do.
            following = (
                self.flow.instructions[self.start.next].next if self.start.op is Opcode.FOR_ITER else self.start.next
            )
            self.stub(following, nulls, set(), self.start.null_at)
        if last.target is not None:
            self.label("jumped")
            self.stub(self.start.target, self.resized(self.land(last, depth)), set())

    def land(self, raw: Raw, depth: int) -> int:
        """Adds what the jump skips at its target, and returns the depth of the stack after that."""
        assert raw.target is not None
        depth += _effect(raw, True)
        for skipped in self.flow.raws[raw.target : raw.target + FOR_ITER_SKIPS * (raw.name == "FOR_ITER")]:
            self.copy(skipped._replace(handler=None))
            depth += _effect(skipped, False)
        return depth

    def resized(self, depth: int) -> list[bool]:
        return (self.nulls + [False] * depth)[:depth]

    def loop(self, header: int) -> None:
        flow, loop = self.flow, self.flow.loops[header]
        starts = {each.raw: pc for pc, each in enumerate(flow.instructions) if each.raw is not None}
        # What `FOR_ITER` skips is in no loop, yet must be copied where it stands.
        outside = flow.reachable - loop.body
        depths, pending = {self.start.raw: len(self.nulls)}, [self.start.raw]
        ways_out: list[tuple[Any, Raw | None, int, int]] = []
        copies: dict[Any, list[Raw]] = {}

        def follow(position: int, depth: int, jump: Raw | None = None) -> Any:
            landing = position + FOR_ITER_SKIPS * bool(jump and jump.name == "FOR_ITER")
            if landing in starts and starts[landing] in outside:
                ways_out.append((("out", len(ways_out)), jump, landing, depth))
                return ways_out[-1][0]
            if position not in depths:
                depths[position] = depth + (_effect(jump, True) if jump else 0)
                pending.append(position)
            return "in", position

        while pending:
            position = pending.pop()
            assert position is not None
            raw, depth = flow.raws[position], depths[position]
            target = None if raw.target is None else follow(raw.target, depth, raw)
            handler = raw.handler
            if handler and starts[handler.target] in loop.body:
                handler = handler._replace(target=follow(handler.target, handler.depth + 1 + handler.pushes_offset))
            copies[position] = [raw._replace(target=target, handler=handler)]
            if not raw.name.startswith(("JUMP_FORWARD", "JUMP_BACKWARD", "RAISE_", "RERAISE", "RETURN_")):
                following = follow(position + 1, depth + _effect(raw, False))
                copies[position] += [Raw("JUMP_FORWARD", target=following)] * (following[0] == "out")
        self.emit("JUMP_FORWARD", target=("in", self.start.raw))
        for position in sorted(copies):
            self.label(("in", position))
            for raw in copies[position]:
                self.copy(raw)
        for label, jump, landing, depth in ways_out:
            self.label(label)
            depth = self.land(jump, depth) if jump else depth
            # What lies above the loop's own slots may be no object, so the frame cannot stop there.
            if depth > len(self.nulls):
                self.emit("JUMP_BACKWARD", target=landing)
            else:
                self.stub(starts[landing], self.resized(depth), loop.assigned)

    def stub(self, pc: int | None, nulls: list[bool], assigned: set[int], null_at: int | None = None) -> None:
        self.emit("CONSTANT", PAUSED)
        self.emit("CONSTANT", pc)
        for slot, unbound in enumerate(self.unbound):
            if slot in assigned:
                missing, found = object(), object()
                handler = Handler(missing, len(nulls) + 2 + slot, False)  # type: ignore[arg-type]
                self.emit("LOAD_FAST" if VERSION < (3, 12) else "LOAD_FAST_CHECK", slot, handler=handler)
                self.emit("JUMP_FORWARD", target=found)
                self.label(missing)
                self.emit("POP_TOP")
                self.emit("CONSTANT", EMPTY)
                self.label(found)
            else:
                self.emit(*(("CONSTANT", EMPTY) if unbound else ("LOAD_FAST", slot)))
        stack: list[int | None] = [None if null else depth for depth, null in enumerate(reversed(nulls), 1)]
        if null_at is not None:
            stack.insert(null_at, None)
        for pushed, depth in enumerate(stack, 2 + len(self.unbound)):
            self.emit(*(("CONSTANT", EMPTY) if depth is None else ("COPY", depth + pushed)))
        self.emit("BUILD_TUPLE", 2 + len(self.unbound) + len(stack))
        self.leave(len(nulls))

    def leave(self, depth: int) -> None:
        """Returns the top of the stack. Unlike `POP_TOP`, `STORE_FAST` takes a NULL."""
        for _ in range(depth):
            self.emit("SWAP", 2)
            self.emit("STORE_FAST", -self.shift)
        self.emit("RETURN_VALUE")

    def code(self) -> types.CodeType:
        original = self.flow.code
        instructions, offsets = self.assemble()
        listing = ConcreteBytecode(instructions, consts=tuple(self.consts), names=original.co_names)
        listing.varnames = list(original.co_varnames) or ["<values>"]
        listing.cellvars, listing.freevars = list(original.co_cellvars), list(original.co_freevars)
        listing.argcount, listing.flags = 1, original.co_flags & _TAKING_NO_ARGUMENTS
        listing.name, listing.qualname = original.co_name, original.co_qualname
        listing.filename, listing.first_lineno = original.co_filename, original.co_firstlineno
        listing.exception_table = [
            ExceptionTableEntry(
                offsets[k], offsets[k + 1] - 1, offsets[self.labels[raw.handler.target]], *raw.handler[1:]
            )
            for k, raw in enumerate(self.items)
            if raw.handler
        ]
        room = original.co_stacksize + len(self.unbound) + 2 * len(self.nulls) + original.co_stacksize + 8
        return listing.to_code(stacksize=room, compute_exception_stack_depths=False)

    def assemble(self) -> tuple[list[ConcreteInstr], list[int]]:
        """The instructions with their caches, and the offset of each item in code units."""
        made = [_concrete(raw) for raw in self.items]
        caches = [each.use_cache_opcodes() for each in made]
        offsets: list[int] = []
        while True:
            previous, offsets = offsets, [0]
            for each, count in zip(made, caches):
                offsets.append(offsets[-1] + each.size // 2 + count)
            if offsets == previous:
                break
            for k, raw in enumerate(self.items):
                if raw.target is not None:
                    made[k].arg = abs(offsets[self.labels[raw.target]] - offsets[k + 1])
        padded = (
            [each, *(ConcreteInstr("CACHE", 0, location=each.location) for _ in range(n))]
            for each, n in zip(made, caches)
        )
        return [each for group in padded for each in group], offsets


def _effect(raw: Raw, jump: bool) -> int:
    if raw.name == "CONSTANT":
        return 1
    return dis.stack_effect(dis.opmap[raw.name], raw.arg, jump=jump)


def _concrete(raw: Raw) -> ConcreteInstr:
    location = InstrLocation.from_positions(raw.positions or dis.Positions())
    arg = 0 if raw.target is not None else UNSET if raw.arg is None else raw.arg
    return ConcreteInstr(raw.name, arg, location=location)
