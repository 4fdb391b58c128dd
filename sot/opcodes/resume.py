"""Resume functions: copies of the user's code that start in the middle, from a list of variables and stack slots.

The list holds the variables in order and then the stack from its top down, with `EMPTY` where there is nothing. Cells
are in it as cells. A function that stops early returns `(PAUSED, pc, *values)`, with values in that same order.
"""

import dis
import enum
import inspect
import types
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bytecode import ConcreteBytecode, ConcreteInstr
from bytecode.concrete import ExceptionTableEntry
from bytecode.instr import UNSET, InstrLocation

from sot.backends import signal_handlers
from sot.opcodes.decoding import routes
from sot.opcodes.decoding.decode import VERSION
from sot.opcodes.decoding.flow import Flow
from sot.opcodes.decoding.instructions import Handler, Instruction, Opcode, Raw
from sot.opcodes.decoding.routes import Edge, Route
from sot.variables.concrete.objects import EMPTY

PAUSED = object()
#: In place of a `pc`: the call that the frame was waiting for has returned, and its result tops the stack.
RETURNED = -1

_ON_VARIABLES = frozenset(dis.opname[code] for code in (*dis.haslocal, *dis.hasfree) if code < 256)
#: An error from the frame that one of these has pushed goes to the handler of the instruction before it.
_PUSHING_FRAMES = frozenset("FOR_ITER CALL CALL_KW CALL_FUNCTION_EX BINARY_SUBSCR BINARY_OP LOAD_ATTR".split())
_JUMP_IF_FALSE = "POP_JUMP_IF_FALSE" if VERSION >= (3, 12) else "POP_JUMP_FORWARD_IF_FALSE"
_TAKING_NO_ARGUMENTS = ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)


class Mode(enum.Enum):
    #: Runs to the end.
    FINISH = enum.auto()
    #: Runs one instruction, and on through a `Region`.
    STEP = enum.auto()
    #: Calls the function on top of the stack in place of this instruction, so that its handlers apply.
    WAIT = enum.auto()
    #: For a generator: the first `next` leaves it stopped at this `yield`.
    SUSPEND = enum.auto()


@dataclass(eq=False)
class Region:
    """The instructions of one function that CPython runs without handing the frame back."""

    inside: frozenset[int]
    #: For some calls: while the function is true, the call goes to what it gives for the callee. It must be hashable.
    redirections: Mapping[int, Callable[[Any], Any]] = field(default_factory=dict)
    #: Those of them whose function is given the call's arguments after the callee.
    with_arguments: frozenset[int] = frozenset()
    resumptions: dict[Any, types.CodeType] = field(default_factory=dict)


def resume_function(
    flow: Flow, namespace: dict[str, Any], pc: int, mode: Mode, values: Sequence[Any], region: Region | None = None
) -> Any:
    """The function that takes these values. Only which of them are `EMPTY` matters here."""
    key, known = (pc, mode, tuple([value is EMPTY for value in values])), (region or flow).resumptions
    if (code := known.get(key)) is None:
        code = known[key] = Writer(flow, pc, mode, key[2], region or Region(frozenset())).code()
    return types.FunctionType(code, namespace, None, None, (SPARE_CELL,) * len(code.co_freevars))


SPARE_CELL = types.CellType()


class Writer:
    """Lays out a prologue, and then the whole original or the part of it to run, whose ways out lead to stubs."""

    def __init__(self, flow: Flow, pc: int, mode: Mode, empty: Sequence[bool], region: Region) -> None:
        self.flow = flow
        self.start = flow.instructions[pc]
        self.unbound, self.nulls = empty[: len(flow.names)], list(empty[len(flow.names) :][::-1])
        self.consts = list(flow.code.co_consts)
        # The values arrive in the first variable, which code that has none must be given.
        self.shift = int(not flow.code.co_varnames)
        self.items: list[Raw] = []
        self.labels: dict[Any, int] = {}
        self.lay_out(pc, mode, region)

    def lay_out(self, pc: int, mode: Mode, region: Region) -> None:
        flow = self.flow
        self.prologue()
        stack = tuple(routes.NULL if null else routes.OBJECT for null in self.nulls)
        route = Route(flow, pc, stack, region.inside) if mode is Mode.STEP else None
        if mode is Mode.WAIT:
            self.wait()
            self.label(signal_handlers.Prologue)
        elif mode is Mode.SUSPEND:
            self.emit("JUMP_FORWARD", target=self.start.raw)
        else:
            self.deliver_signals(route)
        if route:
            self.follow(route, region)
        elif mode is not Mode.WAIT or self.start.step[-1].handler:
            for position, raw in enumerate(flow.raws):
                self.label(position)
                self.copy(raw)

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
        elif VERSION >= (3, 13) and raw.name in _PUSHING_FRAMES and self.items[-1].handler != raw.handler:
            self.items.append(raw._replace(name="NOP", arg=None, target=None))
        self.items.append(raw)

    def inserted(self, at: Raw, *instructions: tuple[str, Any]) -> None:
        for name, arg in instructions:
            self.copy(at._replace(name=name, arg=arg, target=None))

    def calling(self, at: Raw, count: int = 0) -> None:
        """With no arguments counted, it calls the second item of the stack with the first."""
        self.inserted(at, *[("PRECALL", count)] * (VERSION < (3, 12)), ("CALL", count))

    def skip_unless(self, at: Raw, label: Any) -> None:
        self.inserted(at, *[("TO_BOOL", None)] * (VERSION >= (3, 13)))
        self.copy(at._replace(name=_JUMP_IF_FALSE, arg=None, target=label))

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
        if VERSION < (3, 13) and self.flow.code.co_cellvars:
            # `locals()` looks inside a variable's cell only if its `MAKE_CELL` stands earlier in the code.
            self.emit("JUMP_FORWARD", target=(made := object()))
            for raw in self.flow.raws:
                if raw.name == "MAKE_CELL":
                    self.emit(raw.name, raw.arg)
            self.label(made)

    def deliver_signals(self, route: Route | None) -> None:
        """Runs the signal handlers that waited for the frame, whose own handlers then catch what they raise."""
        assert self.start.raw is not None
        handler = self.flow.raws[self.start.raw].handler
        if handler and (handler.depth > len(self.nulls) or (route and handler.target not in route.stacks)):
            handler = None
        self.label(signal_handlers.Prologue)
        self.emit("CONSTANT", signal_handlers.deferred)
        self.skip_unless(self.start.step[-1]._replace(handler=None), self.start.raw)
        self.emit("CONSTANT", signal_handlers.deliver)
        self.call_top(handler)
        self.emit("POP_TOP")
        self.emit("JUMP_FORWARD", target=self.start.raw)

    def wait(self) -> None:
        self.call_top(self.start.step[-1].handler)
        self.stub(RETURNED, self.nulls, set())

    def call_top(self, handler: Handler | None) -> None:
        self.emit("PUSH_NULL")
        if VERSION < (3, 13):
            self.emit("SWAP", 2)
        self.calling(self.start.step[-1]._replace(handler=handler))

    def follow(self, route: Route, region: Region) -> None:
        flow, callees = self.flow, callee_slots(route, region.redirections)
        stepped = route.stepped.union(*(slot for slots, _ in callees.values() for slot in slots))
        heads = {raw.target for raw in flow.raws if "BACKWARD" in raw.name} if VERSION < (3, 13) else ()
        for position in sorted(route.stacks):
            raw, pc = flow.raws[position], route.ends.get(position)
            if raw.handler and raw.handler.target not in route.stacks:
                raw = raw._replace(handler=None)
            if position in heads and self.items[-1].handler != raw.handler:
                # An error from a signal at a jump back goes to the handler of the instruction before its target.
                self.inserted(raw, ("NOP", None))
            self.label(position)
            if position in callees:
                (lower, _), above = callees[position]
                call = route.starts[position]
                shown = above * (call in region.with_arguments)
                self.redirect(region.redirections[call], above + (1 if lower else 2), raw, shown)
            if Edge(position, "jump") in route.stops:
                forward = raw.name.replace("BACKWARD_NO_INTERRUPT", "FORWARD").replace("BACKWARD", "FORWARD")
                raw = raw._replace(name=forward, target=Edge(position, "jump"))
            if pc is not None and pc in stepped:
                self.step(flow.instructions[pc])
            else:
                self.copy(raw)
            if Edge(position, "next") in route.stops:
                self.emit("JUMP_FORWARD", target=Edge(position, "next"))
        for edge, (pc, stack) in route.stops.items():
            self.label(edge)
            for skipped in route.skipped(flow.raws[edge.source]) if edge.kind == "jump" else ():
                self.copy(skipped._replace(handler=None))
            self.stub(pc, [bool(slot) for slot in stack], route.assigned)

    def step(self, instruction: Instruction) -> None:
        """Does what the instruction does, with a plain NULL for whatever it pushes beside its result."""
        for raw in instruction.step:
            self.copy(raw)
        self.emit("PUSH_NULL")
        if instruction.null_at:
            self.emit("SWAP", 2)

    def redirect(self, function: Any, depth: int, at: Raw, shown: int = 0) -> None:
        """Replaces the callee at `depth`. The function is also given the `shown` items at the top of the stack."""
        self.inserted(at, ("CONSTANT", function))
        self.skip_unless(at, over := object())
        self.inserted(at, ("CONSTANT", function), ("COPY", depth + 1), *[("COPY", shown + 2)] * shown)
        self.calling(at, shown)
        self.inserted(at, ("SWAP", depth + 1), ("POP_TOP", None))
        self.label(over)

    def stub(self, pc: Any, nulls: list[bool], assigned: set[int]) -> None:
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
        stack = [None if null else depth for depth, null in enumerate(reversed(nulls), 1)]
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
        if (end := self.labels.get(signal_handlers.Prologue)) is not None:
            self.consts.append(signal_handlers.Prologue(2 * offsets[end]))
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


def callee_slots(route: Route, among: Container[int]) -> dict[int, tuple[routes.Stack, int]]:
    """For the start of each call: the two slots below its arguments, and how many lie above those."""
    found = {}
    for position, pc in route.starts.items():
        each = route.flow.instructions[pc]
        if pc in among and position in route.stacks:
            above = each.arg[0] + (each.arg[1] is None) if each.op is Opcode.CALL else 1 + each.arg
            found[position] = route.stacks[position][-above - 2 :][:2], above
    return found


def _concrete(raw: Raw) -> ConcreteInstr:
    location = InstrLocation.from_positions(raw.positions or dis.Positions())
    arg = 0 if raw.target is not None else UNSET if raw.arg is None else raw.arg
    return ConcreteInstr(raw.name, arg, location=location)
