"""What every tracker can be asked. A tracker is immutable; what can change lies in the tracer's heap."""

from __future__ import annotations

import sys
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from sot.graph.guards import Fixed, Source
from sot.graph.nodes import Value, next_id
from sot.graph.recipes import Recipe
from sot.ops import GraphBreak
from sot.ops.signals import Signal, Unlistable
from sot.variables.concrete.objects import EMPTY, Sentinel
from sot.variables.polyfills.iterators import ByIndex

if TYPE_CHECKING:
    from sot.variables.objects.functions import FunctionVar
    from sot.variables.state.rebuild import Rebuilder
    from sot.variables.state.tracer import Tracer

V = TypeVar("V")

#: Flags of a class: its attributes cannot be set; it was made while the program ran.
IMMUTABLE_TYPE, HEAP_TYPE = 1 << 8, 1 << 9


@dataclass(frozen=True)
class Provenance:
    """`tag` is an int of the graph. Where it is no key of `options`, the object is a new one."""

    tag: Value
    options: dict[int, Var]


class Var:
    """Stands for one Python object during a trace."""

    #: What `type()` gives.
    cls: type = object

    def __init__(self, source: Source | None = None) -> None:
        #: Where the object is found at entry. None for one that the trace made.
        self.source = source
        self.born = next_id()
        #: The object itself, where the graph has taken it apart. See `boxes`.
        self.box: Value | None = None
        #: Which outside object it is, if any, where a branch or a loop carries a number or a tuple by its contents.
        self.provenance: Provenance | None = None

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.cls.__name__}>"

    def resolve(self, tr: Tracer) -> Var:
        """A tracker that knows its type: this one, unless it is lazy or a union."""
        return self

    def may_be(self, marker: Marker) -> bool:
        return self is marker

    # Identity.

    def permanent(self) -> Fixed | None:
        """The object itself, if the cache may hold it."""
        return None

    def allocation(self, tr: Tracer) -> object:
        """Something that only the trackers of one object have, if the trace is known to have made that object."""
        return None

    # Merging, at the end of a branch and at the head of a loop.

    def kind(self) -> Hashable:
        """Trackers of one kind merge part by part. Others form a union."""
        return self

    def parts(self) -> Sequence[Var]:
        return ()

    def with_parts(self, parts: Sequence[Var]) -> Var:
        return self

    # Leaving the trace.

    def recipe(self, out: Rebuilder) -> Recipe:
        """How an exit makes the object, where it has no source. It does so once, however often that is referred to."""
        raise NotImplementedError

    def fills(self, out: Rebuilder, made: Recipe) -> list[Recipe]:
        """What an exit does next to the object that it has made. Only here may a mutable one come to contain itself."""
        return []

    def lower(self, tr: Tracer) -> Any:
        """The value as `sot.ops` takes it: constants and `Sym`s, in Python's containers."""
        raise NoOperand(f"an object of type {self.cls.__name__} is passed to compiled code that could call it")

    def as_array(self, tr: Tracer) -> Any:
        """Like `lower`, for a key or a value that an array is indexed with, and that NumPy would make an array of."""
        return self.lower(tr)

    def passed(self, tr: Tracer) -> Any:
        """Like `lower`, for a call that runs with the graph and has no use for knowing the text of a string."""
        return self.lower(tr)

    def compared(self, tr: Tracer) -> Any:
        """Like `passed`, where it has no box and a call compares it with the items of a list. See `boxes.as_item`."""
        return self.passed(tr)

    def listed(self, tr: Tracer) -> Any:
        """Like `passed`, where it has no box and goes into a run-time list. See `boxes.storable`."""
        raise Unlistable(self.cls)

    def constant(self, tr: Tracer) -> Any:
        """The immutable value itself, with whatever guards make it a constant."""
        raise GraphBreak(f"Python needs the value of an object of type {self.cls.__name__}")

    # Python's protocols. The defaults look for special methods on the class.

    def instance_dict(self, tr: Tracer) -> Var | None:
        return None

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        """An attribute that a descriptor written in C computes."""
        raise GraphBreak(f"the attribute {self.cls.__name__}.{name} is computed in C")

    def native_set_attr(self, tr: Tracer, name: str, value: Var) -> Outcome | None:
        """Sets such an attribute, or deletes it if the value is `NULL`."""
        raise GraphBreak(f"the attribute {self.cls.__name__}.{name} is set in C")

    def call(self, tr: Tracer, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
        return tr.special(self, "__call__").call(tr, args, kwargs)

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        return tr.special(self, "__getitem__").call(tr, [key], {})

    def item_at(self, tr: Tracer, position: Any) -> Var:
        """The item of a sequence at an int or a `Sym` that is known to be in range."""
        return tr.settle(self.get_item(tr, tr.lift(position)))

    def set_item(self, tr: Tracer, key: Var, value: Var) -> Outcome | None:
        return tr.special(self, "__setitem__").call(tr, [key, value], {})

    def del_item(self, tr: Tracer, key: Var) -> Outcome | None:
        return tr.special(self, "__delitem__").call(tr, [key], {})

    def length(self, tr: Tracer) -> Any:
        """An int, or a `Sym` of one."""
        size = tr.call(tr.special(self, "__len__")).resolve(tr)
        if size.cls is not int or not 0 <= size.lower(tr) <= sys.maxsize:
            raise GraphBreak("__len__ returns something other than a size")
        return size.lower(tr)

    def truth(self, tr: Tracer) -> Any:
        """A bool, or a `Sym` of one."""
        if tr.lookup(self.cls, "__bool__"):
            result = tr.call(tr.special(self, "__bool__")).resolve(tr)
            if result.cls is not bool:
                raise Raised(TypeError)
            return result.truth(tr)
        return self.length(tr) != 0 if tr.lookup(self.cls, "__len__") else True

    def iterate(self, tr: Tracer) -> Var:
        if not tr.lookup(self.cls, "__iter__") and tr.lookup(self.cls, "__getitem__"):
            return tr.call(tr.lift(ByIndex), [self])
        iterator = tr.call(tr.special(self, "__iter__")).resolve(tr)
        if not tr.lookup(iterator.cls, "__next__"):
            raise Raised(TypeError)
        return iterator

    def next(self, tr: Tracer) -> Var:
        """The next item or `DONE`, or a union of both."""
        return tr.call(tr.polyfill("next_or"), [tr.special(self, "__next__"), DONE])

    def remaining(self, tr: Tracer) -> Any:
        """For an iterator, how many items it has left: an int or a `Sym`, or None if that is not known."""
        return None

    def unrolls(self, tr: Tracer) -> bool:
        """For an iterator or a sequence, whether each item should have its own trace, and not be one of a loop."""
        return False

    def may_resize(self) -> bool:
        """For a sequence, whether its length may change as the graph runs."""
        return False

    def contains(self, tr: Tracer, item: Var) -> Any:
        """A bool, or a `Sym` of one."""
        if tr.lookup(self.cls, "__contains__"):
            return tr.call(tr.special(self, "__contains__"), [item]).resolve(tr).truth(tr)
        return self.search(tr, item)

    def search(self, tr: Tracer, item: Var) -> Any:
        """`contains`, by comparing each item."""
        return tr.call(tr.polyfill("contains"), [self, item]).resolve(tr).truth(tr)


class LazyVar(Var):
    """An outside value that nothing has looked at. If nothing does, it needs no guard."""

    source: Source

    def __init__(self, value: Any, source: Source) -> None:
        super().__init__(source)
        self.value = value

    def resolve(self, tr: Tracer) -> Var:
        return tr.wrap(self.value, self.source)


class Structure(Var):
    """An immutable object that consists of other objects."""

    def __init__(self, items: Sequence[Var], source: Source | None = None) -> None:
        super().__init__(source)
        self.items = tuple(items)

    def kind(self) -> Hashable:
        return type(self), self.cls, len(self.items)

    def parts(self) -> Sequence[Var]:
        return self.items

    def with_parts(self, parts: Sequence[Var]) -> Var:
        merged = object.__new__(type(self))
        vars(merged).update(vars(self))
        Structure.__init__(merged, parts)
        return merged

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.applied(self.cls, self.items)


class Handle(Var):
    """A mutable object. Its contents, which are trackers too, lie in the heap under the handle."""

    #: The instance of which it is a part, if it is the attributes or the items of one.
    holder: Var | None = None

    def allocation(self, tr: Tracer) -> object:
        return None if self.source else self

    def initial(self, tr: Tracer) -> Var:
        """The contents of an outside object that the trace has not changed, or `NULL` for one not yet made."""
        return NULL

    def align(self, tr: Tracer, contents: list[Var]) -> list[Var]:
        """Gives the contents that reach a merge one kind, where they can have one."""
        return contents

    def repeated(self, tr: Tracer, before: Var, after: Var, count: Any) -> Var | None:
        """The contents after `count` runs of code that has changed them so, if no run could tell which one it is."""
        return None

    def is_due(self, tr: Tracer, contents: Var) -> bool:
        """Whether an exit must make this new object even if nothing refers to it."""
        return False

    def effects(self, out: Rebuilder, target: Recipe, contents: Var) -> list[Recipe]:
        """How an exit gives these contents to the real object: an outside one, or one that it has just made."""
        return []

    def stores(self, contents: Var) -> list[Source] | None:
        """For an outside object, the places that its `effects` store to, if they do nothing else."""
        return None

    def fills(self, out: Rebuilder, made: Recipe) -> list[Recipe]:
        """One that is a part of an instance is filled by that."""
        return [] if out.changes(self.holder) else [out.filling(self, made, out.contents(self))]


class Modelled(Handle):
    """An object that takes over whatever it is a part of, as one of a library that overrides NumPy's functions does."""

    def attribute(self, tr: Tracer, name: str) -> Outcome:
        raise NotImplementedError

    def override(self, tr: Tracer, function: Any, args: Sequence[Var], kwargs: Mapping[str, Var]) -> Outcome:
        """Calls an operator or a function of NumPy's, with this object among the arguments."""
        raise NotImplementedError

    def set_attribute(self, tr: Tracer, name: str, value: Var) -> None:
        raise NotImplementedError

    def lower(self, tr: Tracer) -> Any:
        raise Overridden(self)

    def likeness(self, contents: Var) -> Hashable:
        """Equal for two new ones that differ in nothing but the values in their contents. None if there are no such."""
        return None


class NoOperand(GraphBreak):
    """An object that a graph cannot hold is among the arguments of a call. NumPy may hand the call to it."""


class Overridden(GraphBreak):
    """A `Modelled` object is among the arguments of a call. That is no break if the caller then asks it."""

    def __init__(self, by: Modelled) -> None:
        super().__init__(f"a {by.cls.__name__} is passed to compiled code that could call it")
        self.by = by


def expect(var: Var, tracker: type[V]) -> V:
    """A method that is written in C may be called on anything, such as an instance of a subclass."""
    if not isinstance(var, tracker):
        raise GraphBreak(f"a method that is written in C is called on a {var.cls.__name__}")
    return var


class Marker(Var):
    """Something that takes the place of an object without being one."""

    def __init__(self, name: str, value: object) -> None:
        super().__init__()
        self.name = name
        self.value = value

    def __repr__(self) -> str:
        return self.name

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.constant(self.value)


NULL = Marker("NULL", EMPTY)
DONE = Marker("DONE", Sentinel.DONE)


@dataclass(frozen=True)
class Invoke:
    """The result is that of this call. Left to the evaluator, the call can break inside and resume."""

    function: FunctionVar
    args: Sequence[Var]
    kwargs: dict[str, Var] = field(default_factory=dict)
    #: Whether a break anywhere inside is a break at the call, which CPython then makes as a whole.
    whole: bool = False


Outcome: TypeAlias = Var | Invoke


class Raised(Signal):
    """The traced code raises. Its handlers are traced if they catch it; if not, CPython raises the real one."""

    def __init__(self, error: type[BaseException] | Var, arguments: Sequence[Var] | None = None) -> None:
        #: An exception, or the class of one that is made only if it is caught.
        self.error = error
        #: For a built-in class, what it is made from. None where the trace does not know CPython's message.
        self.arguments = arguments
        #: Where it was first raised, filled in by the evaluator.
        self.site: Hashable = None
        self.cls = error.cls if isinstance(error, Var) else error
