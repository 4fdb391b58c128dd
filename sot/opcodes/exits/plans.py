"""The plan of an exit: how the frames of a trace are rebuilt, and how CPython is to carry on. It is plain data."""

from __future__ import annotations

import builtins
import enum
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from sot.graph import Location, Value
from sot.graph.guards import Source
from sot.graph.immutable import immutable
from sot.graph.nodes import LibraryLocation
from sot.graph.recipes import Computed, Constant, Definition, Display, Made, Recipe, loads_of, values_of
from sot.opcodes.decoding.flow import Flow

_IN_LIBRARY = (
    "if the call has no effects and depends on its arguments alone, wrap it in sot.pure, which keeps the graph whole;"
    " otherwise sot.disable spares the time of tracing it"
)


@immutable(eq=False)
class Break:
    """Why CPython had to take over, and at which line of the user's.

    All that goes wrong inside one package, below one line, is one cause: the user can only mend it as a whole.
    """

    reason: str
    filename: str
    lineno: int
    hint: str
    #: The frame of an installed package in which tracing stopped.
    library: LibraryLocation | None = None
    #: As for a `GraphBreak` in the user's own code.
    is_about_data: bool = False

    @classmethod
    def at(cls, location: Location, reason: str, hint: str, *, is_about_data: bool = False) -> Self:
        if not isinstance(location, LibraryLocation):
            return cls(reason, location.filename, location.lineno, hint, is_about_data=is_about_data)
        line, package, function = location.entrance
        inside = f"{function.rpartition('<locals>.')[2]}() of {package} cannot be traced: "
        return cls(inside + reason.removeprefix(inside), line.filename, line.lineno, _IN_LIBRARY, location)

    @property
    def location(self) -> Location:
        """The one from which `at` makes this again."""
        return self.library or Location(self.filename, self.lineno, "")

    @property
    def _key(self) -> tuple[str, int, str]:
        return self.filename, self.lineno, self.library.entrance.package if self.library else self.reason

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


@immutable(eq=False)
class Place:
    """An instruction of a frame. Outer frames wait at theirs for the call that it made."""

    flow: Flow
    globals: dict[str, Any]
    pc: int
    hidden: bool = False


class Then(enum.Enum):
    """What CPython must do with the innermost frame before another trace may begin."""

    NOTHING = enum.auto()
    #: Run one instruction.
    STEP = enum.auto()
    #: Go from each iteration to the next, in the loop that starts here.
    ITERATE = enum.auto()
    #: Repeat the work since the commit point, and get past whatever failed.
    REPEAT = enum.auto()


@dataclass
class Plan:
    """What to do at an exit. With neither a result nor frames, CPython starts from where the trace did."""

    #: The objects that the other recipes name.
    objects: Sequence[Definition] = ()
    effects: Sequence[Recipe] = ()
    result: Recipe | None = None
    #: Outermost first, each with the recipe for a list of its values in the order that `resume` takes.
    frames: Sequence[tuple[Place, Recipe]] = ()
    then: Then = Then.REPEAT
    cause: Break | None = None
    #: For a return: the lazy objects that outlive the call.
    deferred: Sequence[Break] = ()
    #: Whether the graph gives its arrays on a device.
    is_on_device: bool = False

    @property
    def roots(self) -> list[Recipe | Definition]:
        return [*filter(None, [self.result]), *(recipe for _, recipe in self.frames), *self.objects, *self.effects]

    @property
    def values(self) -> Sequence[Value]:
        """In the order of the exit's, as the tracer left them."""
        return values_of(self.roots)

    @property
    def sources(self) -> list[Source]:
        return sources_of([self])

    @property
    def reads_sources(self) -> bool:
        return any(root.loads for root in self.roots)

    @property
    def shortcut(self) -> Callable[..., Any] | None:
        """Gives the result straight from the graph's outcome, where there is nothing else to do."""
        match () if self.effects else (self.result, *self.objects):
            case (Computed(),):
                return only_value
            case (Constant(None),):
                return _nothing
            case (Made(), Definition(create=Display(builtins.tuple, items))):
                is_plain = all(isinstance(item, Computed) for item in items) and len(set(items)) == len(items)
                return _all_values if is_plain else None
        return None


@immutable()
class OpaqueCall:
    """How CPython makes a call while the graph runs."""

    #: The objects that the operands name, and the writes that come first.
    plan: Plan
    #: The function and its arguments.
    operands: Sequence[Recipe]
    #: The names of the last arguments. With None, the last two are `*args` and `**kwargs`.
    keywords: tuple[str, ...] | None
    location: Location
    #: The places that the plan's effects store to.
    written: Sequence[Source] = ()
    has_effects: bool = False
    #: Arrays that it is not given, but may know from earlier. Their sizes are checked too.
    exposed: Sequence[Value] = ()
    #: Whether a `with` statement takes the result.
    is_entered: bool = False

    @property
    def values(self) -> Sequence[Value]:
        return [*dict.fromkeys([*values_of([*self.operands, *self.plan.roots]), *self.exposed])]

    @property
    def sources(self) -> list[Source]:
        return [each.source for each in loads_of([*self.operands, *self.plan.roots])]


def sources_of(plans: Iterable[Plan]) -> list[Source]:
    roots = dict.fromkeys(root for plan in plans for root in plan.roots)
    return [each.source for each in loads_of(roots)]


def only_value(outcome: Sequence[Any]) -> Any:
    return outcome[1]


def _all_values(outcome: Sequence[Any]) -> Any:
    return outcome[1:]


def _nothing(outcome: Sequence[Any]) -> None:
    return None
