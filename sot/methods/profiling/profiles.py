"""What is known of one function's code from running it."""

from __future__ import annotations

import enum
import itertools
import types
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from sot.methods.profiling import special
from sot.methods.profiling.probes import (
    CallProbe,
    CatchProbe,
    LayoutProbe,
    OperandProbe,
    Probe,
    SpreadingCallProbe,
    Ticker,
)
from sot.methods.profiling.shapes import Shapes
from sot.opcodes.decoding import routes
from sot.opcodes.decoding.flow import Flow
from sot.opcodes.decoding.instructions import Opcode
from sot.variables.concrete.objects import EMPTY

#: The instructions whose result the translator cannot work out from their operands.
_PROBED = frozenset(
    Opcode[name]
    for name in """LOAD_GLOBAL LOAD_ATTR LOAD_DEREF BINARY COMPARE_TO_BOOL CONTAINS BINARY_SUBSCR BINARY_SLICE CALL
    CALL_FUNCTION_EX FOR_ITER""".split()
)
#: In a dead variable that has nothing to keep alive.
DEAD = object()


class Host(Protocol):
    """What profiled code calls."""

    shapes: Shapes

    def twin_of(self, function: types.FunctionType, calls: int) -> Any: ...
    @property
    def substitute(self) -> Callable[[Any], Any]: ...
    def special_twin(self, method: types.FunctionType) -> special.Twin | None: ...
    def wants(self, point: Point) -> bool: ...
    def carry_on(self, outcome: Any) -> Any: ...


class Guess(enum.Enum):
    """What an exit can show to be wrong."""

    #: That a model serves the instruction.
    MODEL = enum.auto()
    #: The class of an operand, or of a result.
    OPERAND = enum.auto()
    RESULT = enum.auto()
    #: That of what a function returns.
    RETURN = enum.auto()
    #: That a float which gains or loses its box is no NaN, or that an int among floats is small.
    NUMBER = enum.auto()
    #: That the instruction never runs.
    UNREACHED = enum.auto()
    #: That there is room for another call, below the recursion limit and on the thread's stack.
    DEPTH = enum.auto()
    STACK = enum.auto()
    #: That no global, class or function has changed, and that nothing is raised.
    NOTHING = enum.auto()


class Blame(NamedTuple):
    profile: Profile
    pc: int
    guess: Guess


@dataclass(eq=False)
class Point(Ticker):
    """The start of a function or the head of a loop, where native code may take over."""

    profile: Profile
    pc: int
    #: Which slots of the stack hold a NULL, from the bottom. None if the frame cannot be handed over.
    nulls: list[bool] | None
    #: For each of the frame's values.
    probes: list[Probe] = field(default_factory=list)
    #: Its native code, by which values are missing.
    units: dict[tuple[bool, ...], Any] = field(default_factory=dict)
    interval: int = 16

    def __post_init__(self) -> None:
        Ticker.__init__(self)

    def sample(self, values: Sequence[Any]) -> None:
        self.probes = self.probes or [Probe(self.profile.host.shapes.note) for _ in values]
        for probe, value in zip(self.probes, values, strict=True):
            probe(value)
        for slot, probe in self.profile.parameters.items() if not self.pc else ():
            self.probes[slot].classes |= probe.classes


class Profile:
    def __init__(self, flow: Flow, namespace: dict[str, Any], host: Host) -> None:
        self.flow, self.globals, self.host = flow, namespace, host
        #: Whether it is a polyfill, which stands for C code. One is always inlined, and never profiled.
        self.is_ours = str(namespace.get("__name__")).startswith("sot.")
        #: For each instruction, a probe for each of its results from the top down.
        self.results: dict[int, list[Probe]] = {}
        self.calls: dict[int, CallProbe] = {}
        self.operands: dict[int, OperandProbe] = {}
        self.layouts: dict[int, LayoutProbe] = {}
        self.returned = Probe()
        host.shapes.minds_lifetimes |= flow.handles_yields
        written = set() if self.is_ours else special.names_in([*namespace.values(), *host.shapes])
        #: For the positional parameters that are no cells.
        names = flow.code.co_varnames[: flow.code.co_argcount]
        self.parameters = {k: Probe() for k, name in enumerate(names) if name not in flow.code.co_cellvars}
        for pc, each in enumerate(flow.instructions):
            if each.op in _PROBED:
                self.results[pc] = [Probe(host.shapes.note)]
            elif each.op is Opcode.UNPACK:
                self.results[pc] = [
                    Probe(host.shapes.note)
                    for _ in range(each.arg[0] + (0 if each.arg[1] is None else 1 + each.arg[1]))
                ]
            elif each.op is Opcode.RETURN and each.arg:
                self.returned(*each.arg)
            if special.method_of(each) in written:
                self.operands[pc] = OperandProbe(each, host.special_twin)
            if each.op in (Opcode.DICT_MERGE, Opcode.CALL_FUNCTION_EX):
                self.layouts[pc] = LayoutProbe()
            if each.op in (Opcode.CALL, Opcode.CALL_FUNCTION_EX):
                probe_class = CallProbe if each.op is Opcode.CALL else SpreadingCallProbe
                self.calls[pc] = probe_class(host.twin_of, host.substitute, host.special_twin)
        #: Whether it has been run from its start, so that what no probe has seen is rare.
        self.has_run = False
        self.ticks = 0
        #: The instructions that have raised what this code has caught, and the probe that finds them.
        self.raising: set[int] = set()
        self.caught = CatchProbe(self._note_caught)
        #: The guesses that are not made again.
        self.refuted: set[tuple[int, Guess]] = set()
        self.failures = Counter[tuple[int, Guess]]()
        #: Those that had failed before the latest unit.
        self.forgiven: set[tuple[int, Guess]] = set()
        #: The latest, unless that has a closure.
        self.twin: types.FunctionType | None = None
        #: Its profiled copies.
        self.codes: dict[Any, types.CodeType] = {}

    @cached_property
    def route(self) -> routes.Route:
        return routes.Route(self.flow, 0, (), range(len(self.flow.instructions)))

    @cached_property
    def points(self) -> dict[int, Point]:
        found = {}
        for pc in {0, *self.flow.loops}:
            stack = self.route.stacks[self.flow.instructions[pc].raw or 0]
            can_stop = not self.flow.is_generator and self.route.can_stop(pc, stack)
            found[pc] = Point(self, pc, [bool(slot) for slot in stack] if can_stop else None)
        return found

    def _note_caught(self, error: BaseException) -> None:
        if entry := error.__traceback__:
            span = next(itertools.islice(entry.tb_frame.f_code.co_positions(), entry.tb_lasti // 2, None))
            self.raising.update(
                pc for pc, x in enumerate(self.flow.instructions) if x.step and x.step[-1].positions == span
            )

    @property
    def keeps_dead(self) -> bool:
        """Whether a variable that will not be read again must still keep its object alive."""
        return self.host.shapes.minds_lifetimes and not self.is_ours

    def needed(self, pc: int, values: tuple[Any, ...]) -> tuple[Any, ...]:
        """A frame's values, in which it makes no difference whether a dead variable is bound."""
        if not pc:
            return values
        live, count, keeps = self.flow.live[pc], len(self.flow.names), self.keeps_dead
        dead = [DEAD if x is EMPTY else x for x in values] if keeps else [EMPTY] * count
        return tuple([x if k >= count or live >> k & 1 else dead[k] for k, x in enumerate(values)])

    def point_at(self, pc: int) -> Point:
        """For a frame that comes from a graph, which may be at any instruction."""
        return self.points.get(pc) or self.points.setdefault(pc, Point(self, pc, None))

    def probes(self) -> Iterator[Probe]:
        yield from (probe for probes in self.results.values() for probe in probes)
        yield from self.calls.values()
        yield from self.parameters.values()
        yield from self.operands.values()
        yield from self.layouts.values()
        yield from (self.returned, self.caught)

    def is_unreached(self, pc: int) -> bool:
        if not self.has_run or (pc, Guess.UNREACHED) in self.refuted:
            return False
        if pc in self.raising:
            return False
        if pc in self.calls:
            return not self.calls[pc].targets
        return any(not probe.classes for probe in self.results.get(pc, ()))
