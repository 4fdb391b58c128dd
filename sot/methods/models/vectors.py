"""Reductions of a whole array or of a list of numbers, and conversions between vectors and sequences."""

from __future__ import annotations

import operator
from collections import deque
from functools import partial
from typing import Any

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.models import ufuncs as elementwise
from sot.methods.models.arrays import (
    Strided,
    expected_layout,
    expected_scalar,
    hint_of,
    strided,
    viewed,
)
from sot.methods.models.scalars import as_likely, bits_of, cast, loaded, typed
from sot.methods.models.sequences import SEQUENCES, as_sequence
from sot.methods.polyfills import consumers
from sot.methods.support import ufuncs, vectors
from sot.methods.support.scalars import FLOATS, KINDS
from sot.methods.translation import operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import Outcome, model
from sot.methods.translation.values import Inline, Value

_LISTS = (*SEQUENCES, deque)
_ARRAY_LIKE = (np.ndarray, *_LISTS)
#: What a list of numbers becomes.
WIDE = (np.float64, np.int64)
#: NumPy has quicker ways to fill a longer one.
SHORT = 256


def _gathered(b: Builder, items: Value) -> Value:
    return b.call(vectors.from_numbers, as_sequence(b, items), cls=np.ndarray)


def vector_of(b: Builder, value: Value, cls: type | None = None, *, flattens: bool = True) -> Strided | None:
    """With elements of that class, if one is given."""
    if (known := as_likely(b, value, _ARRAY_LIKE)) is None or (known.cls in _LISTS and cls and cls not in WIDE):
        return None
    if (hint := hint_of(b, known)) and hint.element not in ((cls,) if cls else KINDS):
        return None
    array = _gathered(b, known) if known.cls in _LISTS else known
    if flattens and not viewed(b, array):
        found: Any = Strided.of(b, array, [b.call(vectors.flat_count, array)], [b.call(vectors.flat_stride, array)])
    elif (found := strided(b, array, 1)) is None or (cls and found.element not in (None, cls)):
        return None
    b.guard(b.call(vectors.is_aligned, found.flags))
    return found.holding(b, cls) if cls else found  # type: ignore[no-any-return]


def in_any_order(b: Builder, value: Value, cls: type | None = None) -> Strided | None:
    """For work whose result does not depend on how NumPy goes through a window of a matrix, which is copied."""
    view = viewed(b, value)
    if view and len(view.shape) == 2 and view.element:
        value = b.call(vectors.flattened, view.dtype, view.place(b), *view.shape, *view.strides, cls=np.ndarray)
    return vector_of(b, value, cls)


def span(b: Builder, vector: Strided) -> tuple[Value, Value, Value]:
    return vector.place(b), vector.shape[0], vector.strides[0]


def _reduced(b: Builder, ufunc: np.ufunc, vector: Strided, start: Value) -> Value:
    assert vector.element
    b.call(ufuncs.reducing(ufunc, vector.element), out := b.call(p.scratch, 1), bits_of(b, start), *span(b, vector))
    return loaded(b, out, vector.element)


def _extreme(ufunc: np.ufunc, b: Builder, value: Value, /) -> Value | None:
    cls = expected_scalar(b)
    if not (cls and (vector := (vector_of if cls in FLOATS else in_any_order)(b, value, cls))):
        return None
    first = vector.indexed(b, [b.const(0)]).load(b)
    return _reduced(b, ufunc, vector.indexed(b, [[b.const(1), b.const(None), b.const(None)]]), first)


def _accumulated(ufunc: np.ufunc, b: Builder, value: Value, /) -> Value | None:
    cls = expected_scalar(b)
    if cls in (np.int64, np.uint64) and cls and ufunc is np.add and (vector := in_any_order(b, value)):
        kind = vector.kind(b)
        b.guard(b.call(p.equal, b.call(vectors.is_unsigned, kind), int(cls is np.uint64)))
        return typed(b, b.call(vectors.whole_total, *span(b, vector), kind), cls)
    if cls and cls in (*FLOATS, np.int64) and (vector := vector_of(b, value, cls)):
        return _reduced(b, ufunc, vector, cast(b, b.const(ufunc.identity), cls))
    return None


def _scanned(routine: Any, cls: type, b: Builder, value: Value, /) -> Value | None:
    if b.expected != {cls} or not (vector := in_any_order(b, value)):
        return None
    kind = vector.kind(b)
    return typed(b, b.call(routine, *span(b, vector), kind), cls)


def _tested(ufunc: np.ufunc, b: Builder, value: Value, /) -> Value | None:
    return _scanned(vectors.testing(ufunc), np.bool_, b, value)


def _position(is_greatest: bool, b: Builder, value: Value, /) -> Value | None:
    if not (vector := in_any_order(b, value)):
        return None
    kind = vector.kind(b)
    return typed(b, b.call(vectors.position_of_extreme, *span(b, vector), kind, vector.dtype, is_greatest), np.int64)


def _mean_of(b: Builder, vector: Strided) -> Value:
    kind = vector.kind(b)
    b.call(vectors.averaging(), out := b.call(p.scratch, 1), *span(b, vector), kind)
    return loaded(b, out, np.float64)


def _mean(b: Builder, value: Value, /) -> Value | None:
    vector = vector_of(b, value) if expected_scalar(b) is np.float64 else None
    return vector and _mean_of(b, vector)


def _variance(b: Builder, value: Value, /) -> Value | None:
    if expected_scalar(b) is not np.float64 or not (vector := vector_of(b, value)):
        return None
    mean, kind = _mean_of(b, vector), vector.kind(b)
    return _mean(b, b.call(vectors.squared_deviations, *span(b, vector), kind, mean, cls=np.ndarray))


def _deviation(b: Builder, value: Value, /) -> Value | None:
    variance = _variance(b, value)
    return variance and elementwise.apply(np.sqrt, b, variance)


@model(np.median, _ARRAY_LIKE)
def median(b: Builder, value: Value, /) -> Value | None:
    if expected_scalar(b) is not np.float64 or not (vector := vector_of(b, value)):
        return None
    kind = vector.kind(b)
    return typed(b, b.call(vectors.median, *span(b, vector), kind), np.float64)


_write: Any
for _name, _write in {
    "max": partial(_extreme, np.maximum),
    "min": partial(_extreme, np.minimum),
    "sum": partial(_accumulated, np.add),
    "prod": partial(_accumulated, np.multiply),
    "any": partial(_tested, np.logical_or),
    "all": partial(_tested, np.logical_and),
    "argmax": partial(_position, True),
    "argmin": partial(_position, False),
    "mean": _mean,
    "var": _variance,
    "std": _deviation,
}.items():
    model(getattr(np, _name), _ARRAY_LIKE)(_write)
    model(getattr(np.ndarray, _name), np.ndarray)(_write)
model(np.amax, _ARRAY_LIKE)(partial(_extreme, np.maximum))
model(np.amin, _ARRAY_LIKE)(partial(_extreme, np.minimum))
# Its class depends on NumPy's version.
model(np.count_nonzero, _ARRAY_LIKE)(partial(_scanned, vectors.count_nonzero, type(np.count_nonzero(0))))


def _listed(cls: type, has_scalars: bool, b: Builder, array: Value, /) -> Value | None:
    """A real array may have any rank."""
    view = viewed(b, array)
    if view and len(view.shape) == 1 and view.element:
        scalar = b.const(view.element) if has_scalars else 0
        given = (view.data, view.shape[0], view.strides[0], view.kind(b), scalar, cls is list, view.owner)
        return b.call(vectors.elements, *given, cls=cls)
    if not has_scalars:
        return b.make(np.ndarray.tolist, [array])
    return b.call(vectors.items_of, array, b.const(cls), cls=cls)


model(np.ndarray.tolist, np.ndarray)(partial(_listed, list, False))
for _cls in SEQUENCES:
    model(_cls, np.ndarray)(partial(_listed, _cls, True))


def _through_list(builtin: Any, b: Builder, array: Value, /, **named: Value) -> Outcome:
    items = _listed(list, True, b, array)
    return items and operations.modelled(b, builtin, [items], named)


model(sorted, np.ndarray)(partial(_through_list, sorted))
model(set, np.ndarray)(partial(_through_list, set))


@model((np.array, np.asarray), _LISTS)
def as_array(b: Builder, items: Value, /) -> Value | None:
    layout = expected_layout(b)
    return _gathered(b, items) if layout in [(cls, 1) for cls in WIDE] else None


def _iterable(b: Builder, value: Value) -> Strided | None:
    """For a builtin whose result has the class of the items, which must be at least one."""
    if not (cls := expected_scalar(b)) or (value.cls in _LISTS and cls not in WIDE):
        return None
    if value.cls in _LISTS:
        value = as_sequence(b, value)
        b.guard(b.call(vectors.are_all, value, b.const(cls)))
    if vector := vector_of(b, value, cls, flattens=False):
        b.guard(b.call(p.greater, vector.shape[0], 0))
    return vector


@model(sum, _ARRAY_LIKE)
def total(b: Builder, items: Value, /) -> Value | None:
    if not (vector := _iterable(b, items)) or vector.element not in (*FLOATS, np.int64):
        return None
    assert vector.element
    b.call(vectors.running_total, out := b.call(p.scratch, 1), *span(b, vector), KINDS[vector.element])
    return loaded(b, out, vector.element)


def _first_extreme(builtin: Any, beats: Any, b: Builder, array: Value, /) -> Inline | None:
    if not (vector := _iterable(b, array)):
        return None
    return Inline(b.const(consumers.extreme), [vector.view(b), *map(b.const, (None, None, beats, builtin))])


model(min, np.ndarray)(partial(_first_extreme, min, operator.lt))
model(max, np.ndarray)(partial(_first_extreme, max, operator.gt))


def _filled(value: int, b: Builder, size: Value, /, dtype: Value | None = None) -> Value | None:
    given = dtype.const if dtype else None
    is_known = given is None or any(given is each for each in (int, float, bool, *KINDS))
    if not is_known or b.probe.longest > SHORT:
        return None
    made = np.dtype(given)
    count = cast(b, size, np.int64)
    return b.call(vectors.filled, b.const(made), count, KINDS[made.type], value, cls=np.ndarray)


model(np.zeros, (int, np.int64))(partial(_filled, 0))
model(np.ones, (int, np.int64))(partial(_filled, 1))
