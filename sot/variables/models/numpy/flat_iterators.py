"""`array.flat`, `np.ndenumerate` and `np.ndindex`, which take elements and their indices in C order."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.graph import ObjectType
from sot.ops import GraphBreak, views
from sot.ops.calls import Behaviour, call
from sot.ops.signals import Unsupported
from sot.ops.sym import class_of, is_python_number
from sot.variables.concrete.calls import flat_item, set_flat_item
from sot.variables.concrete.iterators import flat_at, ndenumerate_at, ndindex_at
from sot.variables.containers.sequences import index_of
from sot.variables.iterators.base import Counted
from sot.variables.state.base import DONE, Outcome, Raised, Var
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.boxes import is_still_held
from sot.variables.values.calls import apply
from sot.variables.values.constants import ZERO, ConstVar


def unravelled(position: Any, shape: tuple[Any, ...]) -> tuple[Any, ...]:
    index = []
    for size in shape[:0:-1]:
        index.append(position % size)
        position = position // size
    return (position, *index[::-1])[: len(shape)]


def _element(x: Any, position: Any) -> tuple[Any, Any]:
    """An array and a key that name the element. A contiguous array needs no division."""
    return (x.reshape(-1), position) if x.value.array.is_c_contiguous else (x, unravelled(position, x.shape))


class _InOrder(Counted):
    """Parts: the array, and how many elements have been taken."""

    def remaining(self, tr: Tracer) -> Any:
        array, position = self.held(tr)
        return array.lower(tr).size - position.lower(tr)

    def skip(self, tr: Tracer, count: Any) -> None:
        array, position = self.held(tr)
        self.keep(tr, array, tr.lift(position.lower(tr) + count))

    def unrolls(self, tr: Tracer) -> bool:
        return False

    def take(self, tr: Tracer) -> Var:
        array, key = _element(*(part.lower(tr) for part in self.held(tr)))
        self.skip(tr, 1)
        return tr.lift(array[key])

    def next(self, tr: Tracer) -> Var:
        return self.take(tr) if self.remaining(tr) > 0 else DONE


class NdenumerateIterator(_InOrder):
    cls = np.ndenumerate
    revive = ndenumerate_at

    def take(self, tr: Tracer) -> Var:
        array, position = (part.lower(tr) for part in self.held(tr))
        self.skip(tr, 1)
        index = unravelled(position, array.shape)
        return tr.lift((index, array[index]))


@traces(np.ndenumerate)
def ndenumerate(tr: Tracer, arr: Var) -> Var:
    return NdenumerateIterator(tr, apply(tr, np.asarray, [arr]), ConstVar(0))


class FlatIterator(_InOrder):
    cls = np.flatiter
    revive = flat_at

    def length(self, tr: Tracer) -> Any:
        return self.held(tr)[0].lower(tr).size

    def truth(self, tr: Tracer) -> Any:
        return self.length(tr) != 0

    def lower(self, tr: Tracer) -> Any:
        """A call gets an iterator of its own, so nothing else may see how far it advances that."""
        array, position = self.held(tr)
        if (position.lower(tr) == 0) is not True or is_still_held(tr, self.born, lambda x: x is self):
            return super().lower(tr)
        return call(tr.g, getattr, [array.lower(tr), "flat"], {}, Behaviour(), [ObjectType(np.flatiter)])

    def _array(self, tr: Tracer) -> Any:
        array, position = self.held(tr)
        if (position.lower(tr) == 0) is not True:
            raise GraphBreak("this indexes a flat iterator that has been advanced, which may rewind it")
        return array.lower(tr)

    def _position(self, tr: Tracer, key: Any) -> Any:
        try:
            return views.checked_index(tr.g, key, self.length(tr))
        except Unsupported:
            raise Raised(IndexError) from None

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        x, index = self._array(tr), key.resolve(tr).lower(tr)
        if class_of(index) in (int, np.int64):
            x, index = _element(x, self._position(tr, index))
            return tr.lift(x[index])
        return tr.lift(call(tr.g, flat_item, [x, index], {}, Behaviour(fresh=True, sized_by_data=True)))

    def set_item(self, tr: Tracer, key: Var, value: Var) -> None:
        x, index, source = self._array(tr), key.resolve(tr).lower(tr), value.resolve(tr).lower(tr)
        converts = x.value.array.writable and (class_of(source) is x.dtype.type or is_python_number(source))
        if converts and class_of(index) in (int, np.int64):
            x, index = _element(x, self._position(tr, index))
            x[index] = source
        elif converts and type(index) is slice and x.value.array.is_c_contiguous:
            x.reshape(-1)[index] = source
        else:
            call(tr.g, set_flat_item, [x, index, source], {}, Behaviour(writes=(0,)), [])


class NdindexIterator(Counted):
    """Parts: the shape, and how many indices have been taken."""

    cls = np.ndindex
    revive = ndindex_at

    def remaining(self, tr: Tracer) -> Any:
        shape, position = self.held(tr)
        total = 1
        for size in shape.lower(tr):
            total = total * size
        return total - position.lower(tr)

    def skip(self, tr: Tracer, count: Any) -> None:
        shape, position = self.held(tr)
        self.keep(tr, shape, tr.lift(position.lower(tr) + count))

    def take(self, tr: Tracer) -> Var:
        shape, position = self.held(tr)
        self.skip(tr, 1)
        return tr.lift(unravelled(position.lower(tr), shape.lower(tr)))

    def next(self, tr: Tracer) -> Var:
        return self.take(tr) if self.remaining(tr) > 0 else DONE


@traces(np.ndindex)
def make_ndindex(tr: Tracer, *shape: Var) -> Var:
    given = tr.items(shape[0]) if len(shape) == 1 and shape[0].cls is tuple else shape
    sizes = [index_of(tr, size) for size in given]
    if any(size < 0 for size in sizes):
        raise Raised(ValueError)
    return NdindexIterator(tr, tr.lift(tuple(sizes)), ZERO)
