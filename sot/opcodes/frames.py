"""Frames, and the states and paths that branches split them into."""

from __future__ import annotations

import copy
import enum
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from sot.graph import Location, Operand, Value
from sot.graph.immutable import immutable
from sot.graph.nodes import Entrance, LibraryLocation, next_id
from sot.opcodes.decoding.flow import Flow
from sot.opcodes.decoding.instructions import Instruction
from sot.opcodes.packages import package_of
from sot.ops.builder import Builder, Commit
from sot.ops.numbers import python
from sot.ops.sym import unwrap
from sot.variables.objects.functions import FunctionVar, OutsideFunction
from sot.variables.objects.generators import GeneratorVar
from sot.variables.state.base import NULL, Handle, Var
from sot.variables.values.unknown import UnknownVar


class Role(enum.Enum):
    """What happens at a break in a frame."""

    #: CPython runs the instruction, and tracing resumes after it.
    ORDINARY = enum.auto()
    #: A polyfill or NumPy's own source: the break moves out to the call. Frames inside it may still resume.
    TRANSPARENT = enum.auto()
    #: Breaks move out to the call, from every frame inside too.
    WHOLE = enum.auto()
    #: Like `WHOLE`, and there can be no commit point, since the caller is in the middle of an instruction.
    OPAQUE = enum.auto()


def is_foreign(var: Var) -> bool:
    return var.source is not None or type(var) is UnknownVar


@dataclass(eq=False)
class Frame:
    flow: Flow
    globals: dict[str, Any]
    slots: list[Var]
    #: A copy of the caller, as it waits at its instruction.
    parent: Frame | None
    role: Role
    stack: list[Var] = field(default_factory=list)
    pc: int = 0
    #: Where the current instruction goes next.
    following: int = 0
    #: The exception that is being handled.
    handling: Var = NULL
    function: FunctionVar | None = None
    generator: GeneratorVar | None = None
    #: How many iterations of each loop, by its header, have been unrolled since it was entered.
    trips: dict[int, int] = field(default_factory=dict)
    #: How many run-time branches and loops were open when the frame began.
    nesting: int = 0
    #: How many instructions the trace had followed when the frame began.
    steps: int = 0
    #: Whether the trace began inside this frame, so that there is no call to go back to.
    resumed: bool = False
    #: Whether the user is shown the caller's line in place of this frame's.
    hidden: bool = False
    #: Whether it is a plain function whose result ends the instruction that called it.
    is_last: bool = False
    #: The stack as it was before the current instruction, and when that began.
    operands: Sequence[Var] = ()
    began: int = 0
    #: A bit for each variable that must be kept though it may be dead. See `finalization`.
    retained: int = 0
    born: int = field(default_factory=next_id)

    def __post_init__(self) -> None:
        code, parent = self.flow.code, self.parent
        is_ours = str(self.globals.get("__name__")).startswith("sot.")
        package = "sot" if is_ours else package_of(code.co_filename, self.globals)
        #: The package of the outermost frame that is not ours, which counts as the user's code.
        self.home: str | None = parent.home if parent and parent.home != "sot" else package
        #: None in the user's code.
        self.entrance: Entrance | None = None
        if parent and package and package not in (self.home, "sot"):
            outer = parent.location
            self.entrance = getattr(outer, "entrance", None) or Entrance(outer, package, self._name)

    @property
    def _name(self) -> str:
        """A decorator's wrapper goes by the name that it has been given."""
        function = self.function
        return function.real.__qualname__ if isinstance(function, OutsideFunction) else self.flow.code.co_qualname

    def copy(self) -> Frame:
        twin = copy.copy(self)
        twin.slots, twin.stack = list(self.slots), list(self.stack)
        return twin

    @property
    def instruction(self) -> Instruction:
        return self.flow.instructions[self.pc]

    @property
    def location(self) -> Location:
        """The line to show the user: theirs, even inside a polyfill, NumPy's source or one of our layers."""
        ours = self.hidden or str(self.globals.get("__name__")).startswith(("sot.nn", "sot.intrinsics"))
        return self.parent.location if ours and self.parent else self.line

    @property
    def line(self) -> Location:
        parts = self.flow.code.co_filename, self.instruction.lineno, self.flow.code.co_name
        if not self.entrance:
            return Location(*parts)
        line = LibraryLocation(*parts)
        line.entrance = self.entrance
        return line

    def outwards(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.parent

    def site(self, pc: int | None = None) -> tuple[Any, ...]:
        return (self.flow, self.pc if pc is None else pc, self.parent and self.parent.site())

    def push(self, *values: Var) -> None:
        self.stack += values

    def pop_many(self, count: int) -> list[Var]:
        """The top of the stack, deepest first, as it is: lazy values and unions too."""
        taken = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return taken

    def jump(self) -> None:
        assert self.instruction.target is not None
        self.following = self.instruction.target

    def complete(self, result: Var | None) -> None:
        """Ends the current instruction."""
        instruction = self.instruction
        if result is not None and instruction.keeps_result:
            self.stack.append(result)
        if instruction.null_at is not None:
            self.stack.insert(len(self.stack) - instruction.null_at, NULL)
        self.pc = self.following

    def needed_after(self) -> list[Var]:
        """The variables that may be read once the current instruction has ended."""
        following = self.flow.successors(self.pc)
        return [var for k, var in enumerate(self.slots) if any(self.flow.live[pc] >> k & 1 for pc in following)]

    def kept(self) -> list[Var]:
        """All that the frame needs to carry on: its variables, its stack, and the exception that it is handling."""
        return [*self.needed_slots(), *self.stack, self.handling]

    def needed_slots(self) -> list[Var]:
        """The variables that may still be read, and the objects of CPython's, which dropping could finalise."""
        live = self.flow.live[self.pc] | self.retained
        return [var if live >> k & 1 or is_foreign(var) else NULL for k, var in enumerate(self.slots)]


@immutable(eq=False)
class State:
    frame: Frame
    heap: dict[Handle, Var]
    commit: Commit | None

    @property
    def rank(self) -> int:
        return self.frame.flow.rank[self.frame.pc]


@immutable()
class Paths:
    """The states that the run may be in, each at its own instruction. The int `selector` is the `pc` of the one."""

    states: Sequence[State] = ()
    selector: Operand = None
    #: If one `bool` alone picks between two states: that, and the `pc` where it is true.
    test: tuple[Value, int] | None = None

    def at(self, pc: int) -> State | None:
        return next((state for state in self.states if state.frame.pc == pc), None)

    def without(self, gone: State | None) -> Paths:
        return Paths([state for state in self.states if state is not gone], self.selector, self.test)

    def is_at(self, g: Builder, pc: int) -> Operand:
        """The `bool` that tells whether the run is at this instruction."""
        if len(self.states) == 1 or not self.at(pc):
            return bool(self.at(pc))
        if self.test:
            condition, true_at = self.test
            return condition if pc == true_at else unwrap(python(g, operator.not_, g.wrap(condition)))
        return unwrap(g.wrap(self.selector) == pc)

    @property
    def chosen(self) -> Operand:
        return self.selector if len(self.states) > 1 else self.states[0].frame.pc
