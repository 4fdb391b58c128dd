"""The state of one attempt to trace: the graph so far, the heap, the guards and the outside objects."""

from __future__ import annotations

import enum
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

from sot.graph import Location, Node, Value
from sot.graph.guards import Attribute, Guard, SizeOf, Source, Test, fixed
from sot.ops import Builder, GraphBreak
from sot.ops.scope import Scope
from sot.variables import polyfills, wrapping
from sot.variables.containers.dicts import DictVar
from sot.variables.iterators.base import Counted
from sot.variables.objects import attributes
from sot.variables.objects.functions import FunctionVar, OutsideFunction
from sot.variables.state import limits
from sot.variables.state.base import DONE, Handle, Invoke, Outcome, Raised, Restart, Var

if TYPE_CHECKING:
    from sot.variables.objects.generators import GeneratorVar, Suspended
    from sot.variables.state.rebuild import Make, Rebuilder

_IMMUTABLE_TYPE = 1 << 8


class Evaluator(Protocol):
    """What the trackers need of the frame evaluator."""

    #: The current frame, for the few calls that rebind its variables.
    frame: Any

    def callers(self) -> list[tuple[Location, dict[str, Any]]]:
        """The line and the globals of each frame that Python would have, innermost first."""

    def site(self) -> Hashable:
        """Names the current instruction, together with the calls that led to it."""

    def handled(self) -> Var:
        """The exception that the innermost `except` block is handling, or `NULL`."""

    def still_needed(self) -> list[Var]:
        """What the frames may read after the current instruction."""

    def is_differentiating(self) -> bool:
        """Whether the current instruction is part of a function whose gradient is being taken."""

    def is_unconditional(self) -> bool:
        """Whether the current instruction lies in no branch or loop of the graph, and a commit point can follow it."""

    def may_unroll(self) -> bool:
        """Whether `NeedsValue` here would change how a loop around it is traced."""

    def give_up(self, reason: str, hint: str) -> NoReturn:
        """Leaves to CPython all that the trace would have run."""

    def run_call(self, call: Invoke) -> Var:
        """Traces a call from inside which CPython cannot resume."""

    def run_generator(self, generator: GeneratorVar, state: Suspended, sent: Var) -> Var:
        """Traces a generator up to its next `yield`, and returns the item or `DONE`."""

    def generator_recipe(self, out: Rebuilder, generator: GeneratorVar, state: Suspended) -> Make: ...

    def implicit_super(self) -> tuple[Var, Var]:
        """The class and the instance that `super()` means in the current frame."""


class Lesson(enum.Enum):
    """What an abandoned attempt found out about a site, or about the source of an outside object."""

    #: This list must be a real one, which the graph reads and changes as it runs.
    RUN_TIME_LIST = enum.auto()
    #: The exception raised here is CPython's to handle.
    REAL_EXCEPTION = enum.auto()
    UNROLL = enum.auto()
    #: This loop hands each iteration new objects, which take the names of the old.
    CARRY_OBJECTS = enum.auto()
    #: This loop is CPython's to run.
    INTERPRET = enum.auto()
    #: This loop cannot stay one, but its body is worth a graph.
    ONE_AT_A_TIME = enum.auto()
    #: An exit could make two objects of one NaN, which a search of a container would tell apart.
    REFUSE_NANS = enum.auto()
    #: This list of numbers in a layer is no log, since a function that is differentiated reads it.
    PARAMETERS = enum.auto()
    #: Arrays whose dtypes are equal but two objects must not merge, since a conversion tells them apart.
    DTYPE_OBJECTS = enum.auto()
    #: An element of an `np.nditer` leaves the graph, so it must come from a real one, which is its `base`.
    REAL_NDITER = enum.auto()


Lessons = dict[tuple[Lesson, Hashable], Any]


class Tracer:
    def __init__(self, name: str, evaluator: Evaluator, lessons: Lessons, varied: set[Source | SizeOf]) -> None:
        self.g = Builder(name)
        self.evaluator = evaluator
        self.lessons = lessons
        #: The sources and sizes whose guards have failed since the function was first traced.
        self.varied = varied
        self.heap: Scope[Handle, Var] = Scope()
        self.guards: dict[Hashable, Guard] = {}
        self.inputs: dict[Value, Source] = {}
        self.by_source: dict[Source, Var] = {}
        #: Outside objects with an identity, by `id`. They are held so that no `id` is used twice.
        self.outside: dict[int, tuple[object, Var]] = {}
        self.changed: dict[Var, None] = {}
        self.tags: dict[Hashable, int] = {}
        self.namespaces: dict[type, DictVar] = {}
        self.singletons: dict[Hashable, Any] = {}
        #: Whether the graph will run among Python's objects. A subclass traces for another consumer.
        self.has_objects = type(self) is Tracer
        #: Whether the trace is inside a loop that has the lesson `CARRY_OBJECTS`.
        self.carries_objects = False
        #: Whether the trace compares the items of containers where two could be NaNs.
        self.compares_items = False
        #: The generators that may run code when they are dropped, and the real iterators that hold such.
        self.finalizable: dict[Var, None] = {}
        #: The nodes that `boxes` drops if they turn out to be needless.
        self.spare: dict[Node, Value | None] = {}

    # Outside values.

    def guard(self, source: Source | None, test: Test, expected: Any = None) -> None:
        """A value with no source was made by the trace, or belongs to code that we trust not to change."""
        if source is not None:
            detail = expected if test in (Test.LACKS, Test.SAME, Test.DISTINCT, Test.DISJOINT, Test.SATISFIES) else None
            self.guards.setdefault((source, test, detail), Guard(source, test, expected))

    def wrap(self, value: Any, source: Source | None) -> Var:
        """The tracker of an outside value, with the guards that make it right."""
        if source is None:
            return wrapping.lift(self, value)
        if source not in self.by_source:
            self.by_source[source] = wrapping.wrap(self, value, source)
        return self.by_source[source]

    def lazy(self, value: Any, source: Source | None) -> Var:
        """A tracker that needs no guard until something looks at it."""
        return wrapping.lift(self, value) if source is None else wrapping.LazyVar(value, source)

    def lift(self, value: Any) -> Var:
        """The tracker of a constant, or of what `sot.ops` returns."""
        return wrapping.lift(self, value)

    def polyfill(self, name: str) -> FunctionVar:
        return OutsideFunction(getattr(polyfills, name), None)

    def finish_guards(self) -> list[Guard]:
        """An object that the trace changed must not turn out to be another that it read."""
        peers: dict[type, list[Var]] = {}
        for _, var in self.outside.values():
            peers.setdefault(var.cls, []).append(var)
        for var in self.changed:
            for other in peers.get(var.cls, ()):
                if other is not var and not (other in self.changed and other.born < var.born):
                    self.guard_distinct(var, other)
        return list(self.guards.values())

    def guard_distinct(self, a: Var, b: Var) -> None:
        if a.source and b.source and not (hasattr(a.source, "identity") and hasattr(b.source, "identity")):
            self.guard(a.source, Test.DISTINCT, b.source)

    # The heap.

    def read(self, handle: Handle) -> Var:
        return self.heap.get(handle) or handle.initial(self)

    def write(self, handle: Handle, contents: Var) -> None:
        self.heap[handle] = contents
        if handle.source:
            self.changed[handle] = None
        if handle.holder and handle.holder.source:
            self.changed[handle.holder] = None

    # Classes.

    def namespace(self, cls: type) -> DictVar:
        if cls not in self.namespaces:
            names = type.__dict__["__dict__"].__get__(cls)
            self.namespaces[cls] = DictVar(dict, fixed(names, f"vars({cls.__name__})"), names, owner=cls)
        return self.namespaces[cls]

    def lookup(self, cls: type, name: str, after: type | None = None) -> Var | None:
        """Finds a name along the method resolution order, or along the part of it that follows `after`."""
        order = self.mro(cls)
        for base in order[order.index(after) + 1 :] if after else order:
            if base.__flags__ & _IMMUTABLE_TYPE:
                if name in base.__dict__:
                    return wrapping.constant_object(self, base.__dict__[name])
            elif found := self.namespace(base).find(self, name):
                return found.resolve(self)
        return None

    def mro(self, cls: type) -> tuple[type, ...]:
        if not cls.__flags__ & _IMMUTABLE_TYPE:
            self.guard(Attribute(fixed(cls, cls.__name__), "__mro__"), Test.IS, cls.__mro__)
        return cls.__mro__

    def special(self, owner: Var, name: str) -> Var:
        """A special method, bound. Python raises `TypeError` where there is none."""
        method = self.lookup(owner.cls, name)
        if method is None or method.cls is type(None):
            raise Raised(TypeError)
        return self.settle(attributes.bind(self, method, owner, owner.cls, name)).resolve(self)

    # Running code.

    def settle(self, outcome: Outcome) -> Var:
        return self.evaluator.run_call(outcome) if isinstance(outcome, Invoke) else outcome

    def call(self, function: Var, args: Sequence[Var] = (), kwargs: Mapping[str, Var] | None = None) -> Var:
        return self.settle(function.resolve(self).call(self, args, dict(kwargs or {})))

    def decide(self, var: Var) -> bool:
        return self.g.decide(var.resolve(self).truth(self))

    def items(self, iterable: Var, most: int | None = None) -> list[Var]:
        """What an iterable yields, up to `most` items. This fixes how many there are."""
        iterator = iterable.resolve(self).iterate(self)
        if most is None and isinstance(iterator, Counted) and (remaining := iterator.remaining(self)) is not None:
            hint = self.g.hint(remaining)
            if hint is None or hint <= limits.UNROLLED:
                self.g.specialise(remaining)
        found: list[Var] = []
        site, answered = (Tracer.items, self.evaluator.site()), self.g.answered
        if (Lesson.INTERPRET, site) in self.lessons:
            raise GraphBreak("this unpacks a number of items that only the run knows", "collect them in a list")
        while len(found) <= limits.UNROLLED:
            # Each answer is a branch, whose arms trace this instruction again.
            if most is None and self.g.answered - answered > limits.SMALL_SIZE:
                self.learn(Lesson.INTERPRET, site)
            item = iterator.next(self)
            if item is DONE or (item.may_be(DONE) and (item := item.resolve(self)) is DONE):
                return found
            found.append(item)
            if len(found) == most:
                return found
        raise GraphBreak(f"this unpacks more than {limits.UNROLLED} items (the limit on unrolling)")

    def learn(self, lesson: Lesson, key: Hashable, detail: Any = True) -> NoReturn:
        assert (lesson, key) not in self.lessons, f"{lesson} was learned before"
        self.lessons[lesson, key] = detail
        raise Restart
