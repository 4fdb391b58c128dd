"""Writes the recipes of one exit: for the objects that the trace has made, and for its writes to outside ones."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from sot.graph import Operand, Value
from sot.graph.recipes import Call, Computed, Constant, Definition, Display, Interner, Loaded, Made, Recipe, Steps
from sot.variables.state.base import NULL, Handle, Var
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import UnionVar


class _Shared(Interner):
    """What the exits of one trace have in common."""

    def __init__(self) -> None:
        super().__init__()
        self.names: dict[Var, Made] = {}
        self.serials = itertools.count()
        #: For side exits and for the others: what is due for a handle with some contents, where only those decide it.
        self.effects: dict[bool, dict[tuple[Handle, Var], Recipe]] = {True: {}, False: {}}


class Rebuilder:
    def __init__(self, tr: Tracer, heap: Mapping[Handle, Var], *, is_side_exit: bool = False) -> None:
        self.tr = tr
        self.is_side_exit = is_side_exit
        self.nodes = tr.notes(_Shared)
        self.recipes: dict[Var, Recipe] = {}
        self.objects: list[Definition] = []
        self._heap = heap
        #: How often a recipe has depended on this very exit: on its heap, or on an object that it makes.
        self._dependencies = 0

    # Nodes.

    def constant(self, value: Any) -> Recipe:
        return self.nodes.constant(value)

    def operand(self, operand: Operand) -> Recipe:
        return self.nodes.node(Computed, operand) if isinstance(operand, Value) else self.constant(operand)

    def tuple(self, items: Iterable[Recipe]) -> Recipe:
        return self.nodes.node(Display, tuple, tuple(items))

    def list(self, items: Iterable[Recipe]) -> Recipe:
        return self.nodes.node(Display, list, tuple(items))

    def call(self, function: Callable[..., Any], *args: Recipe) -> Recipe:
        return self.nodes.node(Call, function, args)

    def steps(self, steps: Sequence[Recipe]) -> Recipe:
        return steps[0] if len(steps) == 1 else self.nodes.node(Steps, self.nodes.runs(steps))

    # Trackers.

    def changes(self, handle: Var | None) -> Var | None:
        """What the heap has for it at this exit, if anything."""
        self._dependencies += 1
        return self._heap.get(handle) if isinstance(handle, Handle) else None

    def contents(self, handle: Handle) -> Var:
        return self.changes(handle) or handle.initial(self.tr)

    def of(self, var: Var) -> Recipe:
        if var not in self.recipes:
            if var.box:
                self.recipes[var] = self.operand(var.box)
            elif isinstance(var, UnionVar):
                self.recipes[var] = self.by_case(var, self.of)
            elif var.source is None:
                self._make(var)
            else:
                self.recipes[var] = self.nodes.node(Loaded, var.source)
        recipe = self.recipes[var]
        self._dependencies += not isinstance(recipe, Constant | Computed | Loaded)
        return recipe

    def _make(self, var: Var) -> None:
        names = self.nodes.names
        # It has its name first, since its parts may refer back to it.
        self.recipes[var] = made = names.get(var) or Made(next(self.nodes.serials))
        create = var.recipe(self)
        if isinstance(create, Constant | Computed | Loaded):
            self.recipes[var] = create
        else:
            names[var] = made
            fills = tuple(fill for fill in var.fills(self, made) if fill is not self.steps(()))
            self.objects.append(self.nodes.node(Definition, made, create, fills))
        # Side exits lie in the innermost loops, which would have to carry a tag for each number.
        if var.provenance and not (self.is_side_exit and not issubclass(var.cls, tuple)):
            originals = {k: self.of(x) for k, x in var.provenance.options.items()}
            self.recipes[var] = self.nodes.case(self.operand(var.provenance.tag), originals, self.recipes[var])

    def applied(self, function: Callable[..., Any], parts: Iterable[Var]) -> Recipe:
        return self.call(function, *map(self.of, parts))

    def by_case(self, var: Var, recipe: Callable[[Any], Recipe]) -> Recipe:
        """`recipe(var)`, or for a union the recipe of the option that it holds at run time."""
        if not isinstance(var, UnionVar):
            return recipe(var)
        return self.nodes.case(self.operand(var.tag), {k: recipe(option) for k, option in var.options.items()})

    def filling(self, handle: Handle, target: Recipe, contents: Var) -> Recipe:
        """Gives the real object these contents."""
        return self.by_case(contents, lambda option: self.steps(handle.effects(self, target, option)))

    def effects(self) -> Sequence[Recipe]:
        """What must happen besides: the writes to outside objects, and whatever else a handle says is due."""
        known = self.nodes.effects[self.is_side_exit]
        due = [known.get(pair) or self._effect(*pair) for pair in self._heap.items()]
        return self.nodes.runs([*filter(None, due)])

    def _effect(self, handle: Handle, contents: Var) -> Recipe | None:
        if handle.source is not None:
            before, effect = self._dependencies, self.filling(handle, self.of(handle), contents)
            if self._dependencies == before:
                self.nodes.effects[self.is_side_exit][handle, contents] = effect
            return effect
        if not handle.is_due(self.tr, contents):
            return None
        made = self.of(handle)
        return self.by_case(contents, lambda option: self.constant(None) if option is NULL else made)
