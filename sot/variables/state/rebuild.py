"""Recipes: how an exit turns the graph's values back into Python objects, and replays the writes to outside ones."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from sot.graph import Operand, Value
from sot.graph.guards import Source
from sot.variables.state.base import NULL, Handle, Var
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import UnionVar


class Run:
    """One taking of an exit: what the graph returned, what the sources hold, and the objects made so far."""

    __slots__ = ("loaded", "made", "outcome")

    def __init__(self, outcome: Sequence[Any], loaded: Sequence[Any]) -> None:
        self.outcome = outcome
        self.loaded = loaded
        self.made: dict[int, Any] = {}


Make: TypeAlias = Callable[[Run], Any]
Fill: TypeAlias = Callable[[Run, Any], Any]


class Rebuilder:
    def __init__(self, tr: Tracer, heap: Mapping[Handle, Var], *, is_side_exit: bool = False) -> None:
        self.tr = tr
        self.is_side_exit = is_side_exit
        self.heap = heap
        self.values: dict[Value, int] = {}
        self.sources: dict[Source, int] = {}
        self.recipes: dict[Var, Make] = {}

    def constant(self, value: Any) -> Make:
        return lambda run: value

    def operand(self, operand: Operand) -> Make:
        if not isinstance(operand, Value):
            return self.constant(operand)
        index = self.values.setdefault(operand, len(self.values) + 1)
        return lambda run: run.outcome[index]

    def of(self, var: Var) -> Make:
        if var not in self.recipes:
            if var.box:
                self.recipes[var] = self.operand(var.box)
            elif isinstance(var, UnionVar):
                self.recipes[var] = self.by_case(var, self.of)
            elif var.source is None:
                self.recipes[var] = self._original_or(var, var.recipe(self))
            else:
                index = self.sources.setdefault(var.source, len(self.sources))
                self.recipes[var] = lambda run: run.loaded[index]
        return self.recipes[var]

    def _original_or(self, var: Var, make: Make) -> Make:
        # Side exits lie in the innermost loops, which would have to carry a tag for each number.
        if var.provenance is None or (self.is_side_exit and not issubclass(var.cls, tuple)):
            return make
        tag, cases = self.operand(var.provenance.tag), {k: self.of(x) for k, x in var.provenance.options.items()}
        return lambda run: cases.get(tag(run), make)(run)

    def all(self, variables: Sequence[Var]) -> Callable[[Run], list[Any]]:
        recipes = [self.of(var) for var in variables]
        return lambda run: [make(run) for make in recipes]

    def applied(self, function: Callable[..., Any], parts: Sequence[Var]) -> Make:
        """`function(*parts)`, made once however often it is referred to."""
        arguments = self.all(parts)
        return self.once(lambda run: function(*arguments(run)))

    def once(self, create: Make, fills: Sequence[Fill] = ()) -> Make:
        def make(run: Run) -> Any:
            if key not in run.made:
                made = create(run)
                # A tuple is made from its items, and one of those may have referred back to it.
                if run.made.setdefault(key, made) is made:
                    for fill in fills:
                        fill(run, made)
            return run.made[key]

        key = id(make)
        return make

    def mutable(self, handle: Handle, create: Make) -> Make:
        """An object that is made empty and then filled, so that it may contain itself."""
        fills: list[Fill] = []
        self.recipes[handle] = make = self.once(create, fills)
        fills.append(self.by_case(self.heap[handle], lambda contents: handle.effect(self, contents)))
        return make

    def by_case(self, var: Var, recipe: Callable[[Any], Callable[..., Any]]) -> Callable[..., Any]:
        """`recipe(var)`, or for a union the recipe of the option that it holds at run time."""
        if not isinstance(var, UnionVar):
            return recipe(var)
        tag, cases = self.operand(var.tag), {k: recipe(option) for k, option in var.options.items()}
        return lambda run, *rest: cases[tag(run)](run, *rest)

    def effects(self) -> list[Make]:
        """What must happen besides: the writes to outside objects, and whatever else a handle says is due."""
        due = []
        for handle, contents in self.heap.items():
            if handle.source is not None:
                due.append(_replay(self.of(handle), self.by_case(contents, lambda c: handle.effect(self, c))))  # noqa: B023
            elif handle.is_due(self.tr, contents):
                make = self.of(handle)
                due.append(self.by_case(contents, lambda c: self.constant(None) if c is NULL else make))  # noqa: B023
        return due


def _replay(target: Make, fill: Fill) -> Make:
    return lambda run: fill(run, target(run))
