"""The state of one attempt to trace: the graph so far, the heap, the guards and the outside objects.

Trackers are immutable, and the contents of lists, dicts, cells and instances lie in the heap, which can be copied and
wound back. That is what lets a branch trace both arms from one state, and any instruction be abandoned.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from sot.graph import Node, ObjectType, Value
from sot.graph.guards import Applied, Attribute, Bundle, Guard, SizeOf, Source, Test, fixed
from sot.ops import Builder, GraphBreak, Sym
from sot.ops.scope import Scope
from sot.variables.concrete.questions import ABC_REGISTRY, are_distinct
from sot.variables.state import limits
from sot.variables.state.base import DONE, IMMUTABLE_TYPE, Handle, Invoke, LazyVar, Outcome, Var
from sot.variables.state.evaluator import Evaluator
from sot.variables.state.lessons import Lesson, Lessons, Restart

N = TypeVar("N")

#: Up to this many changed objects of a class are compared with each other in pairs, which native code does quickly.
_MOST_PAIRED = 32


class UnknownCount(GraphBreak):
    """Raised before any item has been taken."""

    is_about_data = True


class Tracer(ABC):
    """It lies below the trackers, which all use it. The few methods that choose among them are abstract here."""

    def __init__(self, g: Builder, evaluator: Evaluator, lessons: Lessons, varied: set[Source | SizeOf]) -> None:
        self.g = g
        self.evaluator = evaluator
        self.lessons = lessons
        #: The sources and sizes whose guards have failed since the function was first traced.
        self.varied = varied
        self.heap: Scope[Handle, Var] = Scope()
        self.guards: dict[Hashable, Guard] = {}
        self.inputs: dict[Value, Source] = {}
        #: The inputs that stand for arrays on a device.
        self.twins: set[Value] = set()
        self.by_source: dict[Source, Var] = {}
        #: What each source that has a tracker holds in this call.
        self.real: dict[Source, Any] = {}
        #: Outside objects with an identity, by `id`. They are held so that no `id` is used twice.
        self.outside: dict[int, tuple[object, Var]] = {}
        self.changed: dict[Var, None] = {}
        self.tags: dict[Hashable, int] = {}
        #: Whether the trace is inside a loop that has the lesson `CARRY_OBJECTS`.
        self.carries_objects = False
        #: Whether the trace compares the items of containers where two could be NaNs.
        self.compares_items = False
        #: The generators that may run code when they are dropped, and the real iterators that hold such.
        self.finalizable: dict[Var, Var | None] = {}
        #: The nodes that `boxes` drops if they turn out to be needless.
        self.spare: dict[Node, Value | None] = {}
        #: Whether no guard could show another process that the trace is right: it has seen a hash, an address or an
        #: order that follows from those, or has had a library answer for itself.
        self.is_process_bound = False
        #: What the guard on the registry of ABCs stands for.
        self.subclass_tests: dict[Guard, None] = {}
        self._object_inputs: dict[tuple[Source, type], Value] = {}
        self._notes: dict[type, Any] = {}

    @property
    def has_objects(self) -> bool:
        """Whether the current nodes run among Python's objects. A gradient and an export follow only their contents."""
        return not self.g.is_exported and not self.evaluator.is_differentiating()

    def notes(self, cls: type[N]) -> N:
        """The one instance of a class in which a model keeps what it needs for this attempt. It is never wound back."""
        if cls not in self._notes:
            self._notes[cls] = cls()
        found: N = self._notes[cls]
        return found

    # Choosing trackers.

    @abstractmethod
    def wrap(self, value: Any, source: Source | None) -> Var:
        """The tracker of an outside value, with the guards that make it right."""

    @abstractmethod
    def lift(self, value: Any) -> Var:
        """The tracker of a constant, or of what `sot.ops` returns."""

    @abstractmethod
    def polyfill(self, name: str) -> Var:
        """The function of that name in `polyfills`."""

    @abstractmethod
    def lookup(self, cls: type, name: str, after: type | None = None) -> Var | None:
        """Finds a name along the method resolution order, or along the part of it that follows `after`."""

    @abstractmethod
    def special(self, owner: Var, name: str) -> Var:
        """A special method, bound. Python raises `TypeError` where there is none."""

    # Outside values.

    def guard(self, source: Source | None, test: Test, expected: Any = None) -> None:
        """A value with no source was made by the trace, or belongs to code that we trust not to change."""
        if source is not None:
            detail = expected if test in (Test.LACKS, Test.SAME, Test.DISTINCT, Test.DISJOINT, Test.SATISFIES) else None
            self.guards.setdefault((source, test, detail), Guard(source, test, expected))

    def ask(self, source: Source, real: Any, function: Callable[..., Any], *arguments: Any, name: str = "") -> Any:
        """`function(real, *arguments)` for what a source holds, with a guard that the answer stays the same."""
        answer = function(real, *arguments)
        self.guard(Applied(source, function, name, arguments), Test.IS if type(answer) is bool else Test.EQUALS, answer)
        return answer

    def lazy(self, value: Any, source: Source | None) -> Var:
        """A tracker that needs no guard until something looks at it."""
        return self.lift(value) if source is None else LazyVar(value, source)

    def object_input(self, source: Source, cls: type, value: object) -> Sym:
        """An outside object itself, as an input of the graph."""
        if (source, cls) not in self._object_inputs:
            operand = self._object_inputs[source, cls] = self.g.add_input(ObjectType(cls), str(source), value)
            self.inputs[operand] = source
        return Sym(self.g, self._object_inputs[source, cls])

    def finish_guards(self) -> list[Guard]:
        """An object that the trace changed must not turn out to be another that it read."""
        peers: dict[type, list[Var]] = {}
        for _, var in self.outside.values():
            peers.setdefault(var.cls, []).append(var)
        changes: dict[type, list[Var]] = {}
        for var in self.changed:
            changes.setdefault(var.cls, []).append(var)
        for cls, changed in changes.items():
            self._keep_apart(changed, peers.get(cls, []))
        return list(self.guards.values())

    def premises(self, guards: Sequence[Guard]) -> list[Guard] | None:
        """These guards for another process, in which the token of the registry of ABCs means something else."""
        if self.is_process_bound:
            return None
        return [*(guard for guard in guards if guard.source != ABC_REGISTRY), *self.subclass_tests]

    def note_order(self, keys: Collection[Any]) -> None:
        """The order of a set is being read. Only that of ints is the same in every process."""
        self.is_process_bound |= len(keys) > 1 and not all(type(key) is int for key in keys)

    def _keep_apart(self, changed: list[Var], peers: list[Var]) -> None:
        # A namespace of a class or the items of an instance are reached through an object that each call makes anew.
        known = set(peers)
        together = [var for var in changed if var in known] if len(changed) > _MOST_PAIRED else []
        if together:
            sources = [var.source for var in (*together, *(x for x in peers if x not in self.changed)) if var.source]
            name = f"that each {changed[0].cls.__name__} which is changed is an object of its own"
            self.guard(Applied(Bundle(tuple(sources)), are_distinct, name, (len(together),)), Test.IS, True)
        for var in (var for var in changed if not together or var not in known):
            for other in peers:
                if other is not var and not (var in known and other in self.changed and other.born < var.born):
                    self.guard_distinct(var, other)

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

    def mro(self, cls: type) -> tuple[type, ...]:
        if not cls.__flags__ & IMMUTABLE_TYPE:
            self.guard(Attribute(fixed(cls, cls.__name__), "__mro__"), Test.IS, cls.__mro__)
        return cls.__mro__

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
        if most is None and (remaining := iterator.remaining(self)) is not None:
            hint = self.g.hint(remaining)
            if hint is None or hint <= limits.UNROLLED:
                self.g.specialise(remaining)
        found: list[Var] = []
        site, answered = (Tracer.items, self.evaluator.site()), self.g.answered
        if (Lesson.INTERPRET, site) in self.lessons:
            raise UnknownCount("this unpacks a number of items that only the run knows", "collect them in a list")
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
