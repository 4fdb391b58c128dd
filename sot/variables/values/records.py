"""One element of a structured array. NumPy's is a window on the array, so the trace keeps the array and the index."""

from __future__ import annotations

import operator
from collections.abc import Hashable
from typing import Any

import numpy as np

from sot.graph import ObjectType
from sot.graph.guards import Item
from sot.graph.recipes import Recipe
from sot.graph.types import DTYPES
from sot.ops import GraphBreak, views
from sot.ops.calls import Behaviour, call
from sot.ops.signals import Unsupported
from sot.ops.sym import class_of
from sot.variables.concrete.calls import record_field, set_record_field
from sot.variables.state.base import Outcome, Raised, Structure, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer


def record_at(tr: Tracer, array: Var, key: Var) -> Var | None:
    """`array[key]`, if that is one record."""
    x = array.lower(tr)
    if array.cls is not np.ndarray or x.dtype.type is not np.void or x.dtype.names is None:
        return None
    index = key.resolve(tr).lower(tr)
    index = index if type(index) is tuple else (index,)
    if len(index) != x.ndim or not all(class_of(i) is int or issubclass(class_of(i), np.integer) for i in index):
        return None
    try:
        return RecordVar([array, tr.lift(tuple(views.checked_index(tr.g, i, n) for i, n in zip(index, x.shape)))])
    except Unsupported:
        return None


class RecordVar(Structure):
    """Parts: the array, and a tuple of indices that are in range."""

    cls = np.void

    def kind(self) -> Hashable:
        return RecordVar, self.items[0].kind()

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.applied(operator.getitem, self.items)

    def _place(self, tr: Tracer) -> list[Any]:
        return [part.resolve(tr).lower(tr) for part in self.items]

    def _names(self, tr: Tracer) -> tuple[str, ...]:
        return tuple(self._place(tr)[0].dtype.names)

    def _name(self, tr: Tracer, key: Var) -> str:
        key, names = key.resolve(tr), self._names(tr)
        if key.cls not in (str, int):
            raise GraphBreak(f"a record is indexed with a {key.cls.__name__}", "give the name or the number of a field")
        which = key.constant(tr)
        if key.cls is int and not -len(names) <= which < len(names):
            raise Raised(IndexError)
        return str(which if key.cls is str else names[which])

    def lower(self, tr: Tracer) -> Any:
        return call(tr.g, operator.getitem, self._place(tr), {}, Behaviour(), [ObjectType(np.void)])

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        return tr.lift(self._place(tr)[0].dtype) if name == "dtype" else super().native_attr(tr, name)

    def length(self, tr: Tracer) -> Any:
        return len(self._names(tr))

    def truth(self, tr: Tracer) -> Any:
        return call(tr.g, bool, [self.lower(tr)], {}, Behaviour())

    def _column(self, tr: Tracer, name: str) -> Var | None:
        """A field of numbers of an outside array is another input, whose elements native code can reach."""
        array = self._place(tr)[0]
        if not tr.has_objects or array.value not in tr.inputs or array.dtype[name] not in DTYPES:
            return None
        column = tr.g.examples.inputs[array.value][name]
        return tr.wrap(column, Item(tr.inputs[array.value], name)) if column.flags.aligned else None

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        if column := self._column(tr, name := self._name(tr, key)):
            return column.get_item(tr, self.items[1])
        return tr.lift(call(tr.g, record_field, [*self._place(tr), name], {}, Behaviour()))

    def set_item(self, tr: Tracer, key: Var, value: Var) -> None:
        name, value = self._name(tr, key), value.resolve(tr)
        if issubclass(value.cls, int | float | np.number) and (column := self._column(tr, name)):
            column.set_item(tr, self.items[1], value)
        else:
            call(tr.g, set_record_field, [*self._place(tr), name, value.lower(tr)], {}, Behaviour(writes=(0,)), [])
