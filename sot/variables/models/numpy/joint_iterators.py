"""`np.broadcast` and `np.nditer`, which step through several arrays together."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sot import ops
from sot.graph import ArrayType, ExitKind, Layout, ObjectType, Value
from sot.graph.effects import written
from sot.graph.nodes import PYTHON_CALLS
from sot.ops import GraphBreak, WouldRaise
from sot.ops.calls import Behaviour, call
from sot.ops.freezing import refuse_if_frozen
from sot.ops.numbers import python
from sot.ops.sym import class_of, product
from sot.variables.concrete.calls import nditer_element
from sot.variables.concrete.iterators import broadcast_at, nditer_at, new_nditer
from sot.variables.containers.sequences import TupleVar
from sot.variables.iterators.base import Counted, IteratorVar
from sot.variables.models.numpy.flat_iterators import unravelled
from sot.variables.state.base import DONE, Outcome, Var, expect
from sot.variables.state.lessons import Lesson
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.boxes import viewed_by
from sot.variables.values.calls import apply
from sot.variables.values.constants import FALSE, NONE, TRUE, ZERO


def _joint_shape(tr: Tracer, arrays: Any) -> tuple[Any, ...]:
    return tuple(ops.apply(tr.g, np.broadcast_shapes, [x.shape for x in arrays], {}))


def _index_into(x: Any, index: tuple[Any, ...]) -> tuple[Any, ...]:
    """The part of an index of the joint shape that applies to one array."""
    return tuple(0 if size == 1 else i for size, i in zip(x.shape, index[len(index) - x.ndim :]))


class BroadcastIterator(Counted):
    """Parts: the arrays, and how many items have been taken."""

    cls = np.broadcast
    revive = broadcast_at

    def _state(self, tr: Tracer) -> tuple[Any, tuple[Any, ...], Any]:
        arrays, position = (part.lower(tr) for part in self.held(tr))
        return arrays, _joint_shape(tr, arrays), position

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        arrays, shape, position = self._state(tr)
        known = {"shape": shape, "size": product(shape), "nd": len(shape), "ndim": len(shape)}
        known |= {"numiter": len(arrays), "index": position}
        return tr.lift(known[name]) if name in known else super().native_attr(tr, name)

    def remaining(self, tr: Tracer) -> Any:
        _, shape, position = self._state(tr)
        return product(shape) - position

    def skip(self, tr: Tracer, count: Any) -> None:
        arrays, position = self.held(tr)
        self.keep(tr, arrays, tr.lift(position.lower(tr) + count))

    def take(self, tr: Tracer) -> Var:
        arrays, shape, position = self._state(tr)
        self.skip(tr, 1)
        return tr.lift(tuple(x[_index_into(x, unravelled(position, shape))] for x in arrays))

    def next(self, tr: Tracer) -> Var:
        return self.take(tr) if self.remaining(tr) > 0 else DONE


@traces(np.broadcast)
def broadcast(tr: Tracer, *operands: Var) -> Var:
    if not 0 < len(operands) <= 32:
        raise GraphBreak("np.broadcast is traced with 1 to 32 operands")
    made = BroadcastIterator(tr, TupleVar([apply(tr, np.asarray, [x]) for x in operands]), ZERO)
    # Shapes that do not match raise now.
    made.remaining(tr)
    return made


_FLAGS = frozenset({"multi_index", "c_index", "zerosize_ok", "refs_ok"})
_ACCESSES = ("readonly", "readwrite", "writeonly")


@dataclass
class Nditers:
    are_used: bool = False
    #: The elements that are plain views of the arrays, and so have another `base` than NumPy's.
    views: set[Value] = field(default_factory=set)


class Nditer(IteratorVar):
    """An unbuffered `np.nditer` in C order.

    Parts: the arrays; its flags, each array's access and its order; the position; 1 if the element there has been
    handed out by `next`, or else 0; whether it is closed; and the real one that gives its elements, if any.
    """

    cls = np.nditer
    revive = nditer_at
    parks = False

    def _state(self, tr: Tracer) -> tuple[Any, Any, Any, Any]:
        arrays, options, position, started, closed = (part.lower(tr) for part in self.held(tr)[:-1])
        if closed:
            raise GraphBreak("this np.nditer has been closed")
        return arrays, options, position, started

    def _size(self, tr: Tracer) -> Any:
        return product(_joint_shape(tr, self._state(tr)[0]))

    def move(self, tr: Tracer, steps: Any, started: Any) -> Any:
        """Returns whether it is at an element afterwards."""
        arrays, options, _, _, *rest = self.held(tr)
        position = python(tr.g, min, self._state(tr)[2] + steps, size := self._size(tr))
        self.keep(tr, arrays, options, tr.lift(position), tr.lift(started), *rest)
        return position < size

    def _index(self, tr: Tracer) -> tuple[Any, ...]:
        arrays, _, position, _ = self._state(tr)
        if position >= self._size(tr):
            raise WouldRaise
        return unravelled(position, _joint_shape(tr, arrays))

    def _elements(self, tr: Tracer) -> tuple[Any, ...]:
        (arrays, (_, accesses, _), position, _), index = self._state(tr), self._index(tr)
        if (real := self.held(tr)[-1].lower(tr)) is not None:
            kinds = [ArrayType(x.dtype, (), Layout((), 0), access != "readonly") for x, access in zip(arrays, accesses)]
            return tuple(
                call(tr.g, nditer_element, [real, position, k], {}, Behaviour(), [x]) for k, x in enumerate(kinds)
            )
        cells = (x[(*_index_into(x, index), ...)] for x in arrays)
        views: Any = tuple(np.broadcast_to(x, ()) if access == "readonly" else x for x, access in zip(cells, accesses))
        tr.notes(Nditers).views.update(view.value for view in views)
        return tuple(views)

    def _value(self, tr: Tracer) -> Var:
        elements = self._elements(tr)
        return tr.lift(elements if len(elements) > 1 else elements[0])

    def next(self, tr: Tracer) -> Var:
        return self._value(tr) if self.move(tr, self._state(tr)[3], 1) else DONE

    def length(self, tr: Tracer) -> Any:
        return len(self._state(tr)[0])

    def get_item(self, tr: Tracer, key: Var) -> Outcome:
        which = key.resolve(tr).constant(tr)
        if type(which) is not int or not 0 <= which < self.length(tr):
            raise GraphBreak("this np.nditer is indexed with something other than the number of an operand")
        return tr.lift(self._elements(tr)[which])

    def set_item(self, tr: Tracer, key: Var, value: Var) -> None:
        tr.settle(self.get_item(tr, key)).set_item(tr, tr.lift(...), value)

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        arrays, (flags, _, _), position, _ = self._state(tr)
        if name == "finished":
            return tr.lift(position >= self._size(tr))
        if name == "itersize":
            return tr.lift(self._size(tr))
        if name == "operands":
            return tr.lift(arrays)
        if name == "value":
            return self._value(tr)
        if name == "iterindex" or (name, True) in (("index", "c_index" in flags), ("multi_index", name in flags)):
            index = self._index(tr)
            return tr.lift(index if name == "multi_index" else position)
        return super().native_attr(tr, name)


def _accesses(op_flags: Any, count: int) -> tuple[str, ...] | None:
    """One for each array, if there are no other flags."""
    given = ["readonly"] if op_flags is None else op_flags
    if type(given) not in (list, tuple) or not given:
        return None
    rows = [given] * count if type(given[0]) is str else given
    plain = all(type(row) in (list, tuple) and len(row) == 1 and _is_among(row[0], _ACCESSES) for row in rows)
    return tuple(row[0] for row in rows) if plain and len(rows) == count else None


def _is_among(word: Any, words: Any) -> bool:
    return type(word) is str and word in words


@traces(np.nditer)
def nditer(tr: Tracer, op: Var, flags: Var = NONE, op_flags: Var = NONE, *, order: Var | None = None) -> Var:
    given = [x.resolve(tr) for x in (tr.items(op) if op.cls in (list, tuple) else [op])]
    arrays, words, way = [x.lower(tr) for x in given], flags.lower(tr) or (), order.lower(tr) if order else "K"
    accesses = _accesses(op_flags.lower(tr), len(arrays))
    if not (accesses and type(words) in (list, tuple) and all(_is_among(word, _FLAGS) for word in words)):
        raise GraphBreak("np.nditer is not traced with these flags", "loop over np.ndindex or over the array")
    if not 0 < len(arrays) <= 32 or any(class_of(x) is not np.ndarray for x in arrays):
        raise GraphBreak("np.nditer is traced only over arrays that it is given")
    if not _is_among(way, ("C", "K")) or (way == "K" and not all(x.value.array.is_c_contiguous for x in arrays)):
        raise GraphBreak("np.nditer is traced only in C order", "pass order='C'")
    shape = _joint_shape(tr, arrays)
    for x in (x for x, access in zip(arrays, accesses) if access != "readonly"):
        refuse_if_frozen(tr.g, x.value)
        if not x.value.array.writable or x.ndim < len(shape) or any(n != m for n, m in zip(x.shape, shape)):
            raise GraphBreak("np.nditer is to write to an array that is read-only or broadcast")
    if "zerosize_ok" not in words and product(shape) == 0:
        raise WouldRaise
    options, real = (tuple(words), accesses, way), None
    if (Lesson.REAL_NDITER, None) in tr.lessons:
        real = call(tr.g, new_nditer, [arrays, options], {}, Behaviour(), [ObjectType(np.nditer)])
    tr.notes(Nditers).are_used = True
    return Nditer(tr, TupleVar(given), tr.lift(options), ZERO, ZERO, FALSE, tr.lift(real))


def review(tr: Tracer) -> None:
    """Restarts the trace with real iterators if such a view may be returned, kept in a list or left to a break."""
    if not (views := tr.notes(Nditers).views) or not tr.has_objects:
        return
    pending: list[Any] = []
    for node in tr.g.graph.body.walk():
        if node.exit and node.exit.kind is not ExitKind.SIDE:
            pending += node.exit.values
        if node.op in PYTHON_CALLS and any(x.type == ObjectType(list) for x in (*node.outputs, *written(node))):
            pending += node.inputs
    if not viewed_by(pending, tr.g.graph).isdisjoint(views):
        tr.learn(Lesson.REAL_NDITER, None)


@traces(np.nditer.iternext)
def iternext(tr: Tracer, iterator: Var, /) -> Var:
    mine = expect(iterator, Nditer)
    return tr.lift(mine.move(tr, 1, mine.held(tr)[3].lower(tr)))


@traces(np.nditer.__enter__)
def enter(tr: Tracer, iterator: Var, /) -> Var:
    # Only one that is open has a length.
    expect(iterator, Nditer).length(tr)
    return iterator


def close(tr: Tracer, iterator: Var, /) -> Var:
    mine = expect(iterator, Nditer)
    mine.keep(tr, *mine.held(tr)[:-2], TRUE, mine.held(tr)[-1])
    return NONE


traces(np.nditer.close)(close)
traces(np.nditer.__exit__)(lambda tr, iterator, /, *error: close(tr, iterator))
