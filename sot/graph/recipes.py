"""Recipes: how an exit turns the graph's values back into Python objects, and replays the writes to outside ones.

A recipe is a tree of frozen nodes. Its leaves are constants, values of the graph, sources, and the names of objects
that the exit makes. Each such object has a `Definition` beside the trees, so it is made once however often it is
named, and may contain itself. Nodes compare by identity, and an `Interner` makes equal ones one node, so the exits of a
trace share what they have in common.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import chain
from operator import attrgetter
from typing import Any, TypeAlias, TypeVar

from sot.graph.guards import Source
from sot.graph.immutable import immutable
from sot.graph.nodes import Value

T = TypeVar("T")

#: Long rows of steps are cut into runs of this many, so that exits which differ in a few share the rest.
_RUN = 32


class _Node:
    @property
    def children(self) -> Sequence[Recipe]:
        return ()

    @cached_property
    def values(self) -> tuple[Value, ...]:
        """The graph's values in the tree, in order. Those of the objects that it names are in their definitions."""
        return values_of(self.children)

    @cached_property
    def loads(self) -> tuple[Loaded, ...]:
        return loads_of(self.children)


@immutable(eq=False)
class Constant(_Node):
    value: Any
    values = loads = ()


@immutable(eq=False)
class Computed(_Node):
    """What the graph has computed."""

    value: Value
    loads = ()

    @property
    def values(self) -> tuple[Value, ...]:
        return (self.value,)


@immutable(eq=False)
class Loaded(_Node):
    """What a source held when the graph began."""

    source: Source
    values = ()

    @property
    def loads(self) -> tuple[Loaded, ...]:
        return (self,)


@immutable(eq=False)
class Made(_Node):
    """An object that the exit makes when it first needs it."""

    name: int
    values = loads = ()


@immutable(eq=False)
class Display(_Node):
    """A new tuple or list."""

    cls: type
    items: tuple[Recipe, ...]

    @property
    def children(self) -> Sequence[Recipe]:
        return self.items


@immutable(eq=False)
class Call(_Node):
    """`function(*args)`, for a function or a class that has a name in its module, and so is no closure."""

    function: Callable[..., Any]
    args: tuple[Recipe, ...]

    @property
    def children(self) -> Sequence[Recipe]:
        return self.args


@immutable(eq=False)
class Steps(_Node):
    """Recipes that are followed in turn, for their effects. It gives None."""

    steps: tuple[Recipe, ...]

    @property
    def children(self) -> Sequence[Recipe]:
        return self.steps


@immutable(eq=False)
class Case(_Node):
    """The arm whose key is the int `tag`, or else the default."""

    tag: Recipe
    arms: tuple[tuple[int, Recipe], ...]
    default: Recipe | None

    @property
    def children(self) -> Sequence[Recipe]:
        return [self.tag, *(arm for _, arm in self.arms), *filter(None, [self.default])]


Recipe: TypeAlias = Constant | Computed | Loaded | Made | Display | Call | Steps | Case


@immutable(eq=False)
class Definition(_Node):
    """`made` is what `create` gives. From then on it can be named, as it is by the `fills` that give it contents."""

    made: Made
    create: Recipe
    fills: tuple[Recipe, ...]

    @property
    def children(self) -> Sequence[Recipe]:
        return self.create, *self.fills


def values_of(nodes: Iterable[Recipe | Definition]) -> tuple[Value, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(map(attrgetter("values"), nodes))))


def loads_of(nodes: Iterable[Recipe | Definition]) -> tuple[Loaded, ...]:
    return tuple(dict.fromkeys(chain.from_iterable(map(attrgetter("loads"), nodes))))


class Interner:
    """Makes nodes, and gives the earlier one for each that it has made before."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, Any] = {}

    def node(self, cls: Callable[..., T], *fields: Hashable) -> T:
        found: T | None = self._nodes.get(key := (cls, *fields))
        if found is None:
            found = self._nodes[key] = cls(*fields)
        return found

    def constant(self, value: Any) -> Constant:
        """By identity, since equal constants may differ, as 0.0 and -0.0 do."""
        found: Constant = self._nodes.get(id(value)) or self._nodes.setdefault(id(value), Constant(value))
        return found

    def case(self, tag: Recipe, arms: Mapping[int, Recipe], default: Recipe | None = None) -> Recipe:
        outcomes = {*arms.values(), *filter(None, [default])}
        return outcomes.pop() if len(outcomes) == 1 else self.node(Case, tag, tuple(arms.items()), default)

    def runs(self, steps: Sequence[Recipe]) -> tuple[Recipe, ...]:
        """The same steps, as few nodes."""
        if len(steps) <= _RUN:
            return tuple(steps)
        return self.runs([self.node(Steps, tuple(steps[k : k + _RUN])) for k in range(0, len(steps), _RUN)])
