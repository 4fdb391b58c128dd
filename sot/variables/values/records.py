"""Elements and columns of structured arrays. An element is a window, so the trace keeps the array and the index."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable
from typing import Any, NoReturn, TypeVar

import numpy as np

from sot.graph import ObjectType, Op
from sot.graph.nodes import VIEWS
from sot.graph.recipes import Recipe
from sot.ops import GraphBreak, Sym, freezing, items, views
from sot.ops.calls import Behaviour, call
from sot.ops.indexing import indices_of
from sot.ops.items import Item
from sot.ops.signals import Unsupported
from sot.ops.sym import class_of
from sot.variables.concrete.calls import record_field, set_record_field
from sot.variables.concrete.questions import is_aligned_to
from sot.variables.iterators.sequences import SequenceIterator
from sot.variables.state.base import Outcome, Raised, Structure, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tracer import Tracer

T = TypeVar("T")


def _has_fields(array: Var, x: Any) -> bool:
    return array.cls is np.ndarray and x.dtype.type is np.void and x.dtype.names is not None


def _as_tuple(key: Any) -> tuple[Any, ...]:
    return key if type(key) is tuple else (key,)


def _natively(tr: Tracer, lowering: Callable[[], T]) -> T | None:
    """None, with no node added, where NumPy must do it."""
    roll_back = tr.g.savepoint()
    try:
        return lowering() if tr.g.runs_as_traced else None
    except Unsupported:
        roll_back()
        return None


def record_at(tr: Tracer, array: Var, key: Var) -> RecordVar | None:
    """`array[key]`, if that is one record."""
    x = array.lower(tr)
    if not _has_fields(array, x):
        return None
    index = _as_tuple(key.resolve(tr).lower(tr))
    if len(index) != x.ndim or not all(class_of(i) is int or issubclass(class_of(i), np.integer) for i in index):
        return None
    try:
        return RecordVar([array, tr.lift(tuple(views.checked_index(tr.g, i, n) for i, n in zip(index, x.shape)))])
    except Unsupported:
        return None


def column_of(tr: Tracer, array: Var, key: Var) -> Var | None:
    """`array[key]`, if that is one field of every record, and the graph can do without NumPy."""
    x = array.lower(tr)
    if not (_has_fields(array, x) and key.cls is str and tr.g.runs_as_traced):
        return None
    if (name := key.resolve(tr).lower(tr)) not in x.dtype.names or isinstance(name, Sym):
        return None
    column = Item(x, (), x.dtype).named(name)
    is_aligned = _is_aligned(tr, column)
    if is_aligned is False and x.ndim:
        return UnalignedField(array, name)
    return _natively(tr, lambda: tr.lift(column.view())) if is_aligned else None


def copy_record(tr: Tracer, array: Var, key: Var, record: RecordVar) -> bool:
    """Does `array[key] = record`, if that needs no call."""
    target = record_at(tr, array, key)
    return bool(target and _store(tr, target.item(tr), record))


def _store(tr: Tracer, at: Item, value: Var) -> bool | None:
    def lowering() -> bool:
        items.store(tr.g, at, value.item(tr) if isinstance(value, RecordVar) else value.lower(tr))
        return True

    return _natively(tr, lowering)


def _is_aligned(tr: Tracer, at: Item) -> bool | None:
    """Whether these bytes of each element make an aligned array. None if only the run can tell."""
    unit, offset, value = at.dtype.alignment, at.offset, at.array.value
    if at.array.dtype.alignment % unit == 0 and offset % unit == 0:
        return True
    steps = [offset]
    while (node := value.node) and node.op in VIEWS:
        if node.op is Op.FIELD:
            has_axes = value.array.ndim > node.inputs[0].array.ndim
            steps += [node.as_field.offset, value.array.dtype.itemsize * has_axes]
        value = node.inputs[0]
    if any(step % unit for step in steps):
        return False
    if value in tr.inputs:
        return bool(tr.ask(tr.inputs[value], tr.g.examples.inputs[value], is_aligned_to, unit))
    if value.array.dtype.itemsize % unit:
        return False
    return True if tr.g.roots.get(value) is value else None


class RecordVar(Structure):
    """Parts: the array, and a tuple of indices that are in range."""

    cls = np.void

    def kind(self) -> Hashable:
        return RecordVar, self.items[0].kind()

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.applied(operator.getitem, self.items)

    def _place(self, tr: Tracer) -> list[Any]:
        return [part.resolve(tr).lower(tr) for part in self.items]

    def item(self, tr: Tracer) -> Item:
        array, indices = self._place(tr)
        return Item(array, indices, array.dtype)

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

    def _column(self, tr: Tracer, at: Item) -> Var:
        """A field that has fields or axes of its own, in every record."""
        tr.g.require(_is_aligned(tr, at) and at.dtype.type is np.void)
        # One view for all uses shows that the assignment which ends `row[name] += x` has nothing to do.
        key = Op.FIELD, at.array.value, at.dtype, at.offset
        if freezing.frozen(tr.g) or tr.g.known.get(key) is None:
            tr.g.known[key] = at.view()
        return tr.lift(tr.g.known.get(key))

    def _field(self, tr: Tracer, name: str) -> Var:
        at = self.item(tr).named(name)
        if not (at.dtype.names or at.dtype.shape):
            return tr.lift(items.load(tr.g, at))
        if at.dtype.shape and _is_aligned(tr, at) is False:
            return UnalignedField(self, name)
        column = self._column(tr, at)
        return tr.settle(column.get_item(tr, self.items[1])) if at.dtype.shape else RecordVar([column, self.items[1]])

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        name = self._name(tr, key)
        found = _natively(tr, lambda: self._field(tr, name)) if name in self._names(tr) else None
        return found or tr.lift(call(tr.g, record_field, [*self._place(tr), name], {}, Behaviour()))

    def set_item(self, tr: Tracer, key: Var, value: Var) -> None:
        name, value = self._name(tr, key), value.resolve(tr)
        at = self.item(tr).named(name) if name in self._names(tr) else None
        if at and at.dtype.shape and (column := _natively(tr, lambda: self._column(tr, at))):
            column.set_item(tr, self.items[1], value)
        elif not (at and _store(tr, at, value)):
            call(tr.g, set_record_field, [*self._place(tr), name, value.lower(tr)], {}, Behaviour(writes=(0,)), [])


class UnalignedField(Structure):
    """A column or a sub-array of packed records, which no array of the graph can be. It gives single elements.

    Its one part is the array of records, or the record.
    """

    cls = np.ndarray

    def __init__(self, owner: Var, name: str) -> None:
        super().__init__([owner])
        self.name = name

    def kind(self) -> Hashable:
        return UnalignedField, self.name, self.items[0].kind()

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.call(operator.getitem, out.of(self.items[0]), out.constant(self.name))

    def lower(self, tr: Tracer) -> NoReturn:
        raise GraphBreak(f"the field {self.name!r} is not aligned", "make its dtype with align=True")

    def _shape(self, tr: Tracer) -> tuple[Any, ...]:
        owner = self.items[0].resolve(tr)
        if isinstance(owner, RecordVar):
            return owner.item(tr).named(self.name).dtype.shape
        return *(x := owner.lower(tr)).shape, *x.dtype[self.name].shape

    def _element(self, tr: Tracer, record: RecordVar, key: Var) -> Item:
        at = record.item(tr).named(self.name)
        view = at.view()
        indices = indices_of(tr.g, view, (*at.indices, *_as_tuple(key.resolve(tr).lower(tr))))
        if indices is None:
            raise Unsupported
        return Item(view, indices, view.dtype)

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        owner = self.items[0].resolve(tr)
        if isinstance(owner, RecordVar):
            return _natively(tr, lambda: tr.lift(items.load(tr.g, self._element(tr, owner, key)))) or self.lower(tr)
        return (record_at(tr, owner, key) or self.lower(tr)).get_item(tr, tr.lift(self.name))

    def set_item(self, tr: Tracer, key: Var, value: Var) -> None:
        owner = self.items[0].resolve(tr)
        if not isinstance(owner, RecordVar):
            (record_at(tr, owner, key) or self.lower(tr)).set_item(tr, tr.lift(self.name), value)
        elif not _store(tr, _natively(tr, lambda: self._element(tr, owner, key)) or self.lower(tr), value.resolve(tr)):
            self.lower(tr)

    def length(self, tr: Tracer) -> Any:
        return self._shape(tr)[0]

    def iterate(self, tr: Tracer) -> Var:
        return SequenceIterator(tr, self) if len(self._shape(tr)) == 1 else self.lower(tr)
