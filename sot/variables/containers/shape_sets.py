"""A set of a few ints or tuples of ints that only the run knows, by which libraries ask whether shapes agree."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from sot.graph.recipes import Recipe
from sot.ops import NeedsValue
from sot.variables.containers.sequences import TupleVar
from sot.variables.state import limits
from sot.variables.state.base import Handle, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer
from sot.variables.values.graph_values import OperandVar


def is_shape(tr: Tracer, var: Var) -> bool:
    var = var.resolve(tr)
    sizes = [x.resolve(tr) for x in var.items] if isinstance(var, TupleVar) and var.cls is tuple else [var]
    return all(isinstance(size, OperandVar) and size.cls is int for size in sizes)


def _are_equal(a: Any, b: Any) -> Any:
    if type(a) is tuple and type(b) is tuple and len(a) == len(b):
        return reduce(operator.and_, map(operator.eq, a, b), True)
    return tuple not in (type(a), type(b)) and a == b


class ShapeSet(Handle):
    """Its contents are the items in the order in which they were added. Whether one is new is a branch."""

    cls = set

    def __init__(self, tr: Tracer, items: Sequence[Var]) -> None:
        super().__init__()
        tr.write(self, TupleVar(()))
        for item in items:
            self.add(tr, item)

    def _items(self, tr: Tracer) -> Sequence[Var]:
        return tr.read(self).resolve(tr).parts()

    def add(self, tr: Tracer, item: Var) -> None:
        if not self.contains(tr, item):
            if len(items := self._items(tr)) == limits.SHORT_RANGE:
                raise NeedsValue("an item of a set")
            tr.write(self, TupleVar([*items, item]))

    def contains(self, tr: Tracer, item: Var) -> Any:
        if not is_shape(tr, item):
            raise NeedsValue("an item of a set")
        wanted = item.resolve(tr).lower(tr)
        return reduce(operator.or_, (_are_equal(x.resolve(tr).lower(tr), wanted) for x in self._items(tr)), False)

    def length(self, tr: Tracer) -> Any:
        return len(self._items(tr))

    def truth(self, tr: Tracer) -> Any:
        return bool(self._items(tr))

    def iterate(self, tr: Tracer) -> Var:
        raise NeedsValue("an item of a set")

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(set)

    def effects(self, out: Rebuilder, target: Recipe, contents: Var) -> list[Recipe]:
        return [out.call(set.add, target, out.of(item)) for item in contents.parts()]
