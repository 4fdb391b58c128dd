"""Searches of a vector: for a value, for what is not zero, and for a place in a sorted table."""

from __future__ import annotations

import operator
from functools import partial

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.lowlevel.routines import Effect
from sot.methods.models.arrays import (
    Strided,
    expected_scalar,
    hint_of,
    viewed,
)
from sot.methods.models.scalars import ANY_NUMBER, as_likely, plain, typed
from sot.methods.models.vectors import SHORT, WIDE, in_any_order, span, vector_of
from sot.methods.support import arrays, vector_searches, vectors
from sot.methods.support.scalars import WHOLE
from sot.methods.translation import kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import model
from sot.methods.translation.values import Value


@model(operator.contains, np.ndarray, (int, float, np.float64, *WHOLE))
def contains(b: Builder, array: Value, value: Value) -> Value | None:
    if not (vector := in_any_order(b, array)):
        return None
    kind, number = vector.kind(b), b.as_number(plain(b, value))
    return b.call(p.low_bit, b.call(vector_searches.holds, *span(b, vector), kind, number))


@model(np.flatnonzero, np.ndarray)
def places_of_nonzero(b: Builder, array: Value, /) -> Value | None:
    if not (vector := vector_of(b, array, flattens=False)):
        return None
    kind = vector.kind(b)
    column = b.call(vectors.nonzero, *span(b, vector), kind, cls=np.ndarray)
    whole = Strided.of(b, column, [b.call(arrays.extent, column, 0)], [b.const(8)])
    return whole._replace(element=np.int64).view(b)


@model((np.nonzero, np.where, np.ndarray.nonzero), np.ndarray)
def nonzero(b: Builder, array: Value, /) -> Value | None:
    found = places_of_nonzero(b, array) if viewed(b, array) or hint_of(b, array) else None
    return found and b.virtual(kinds.Tuple(), found)


@model(np.interp, (int, float, *WIDE), np.ndarray, np.ndarray)
def interpolate(b: Builder, x: Value, knots: Value, values: Value, /) -> Value | None:
    if expected_scalar(b) is not np.float64 or not vector_searches.interpolates_as_we_do():
        return None
    xs, ys = (vector_of(b, each, np.float64, flattens=False) for each in (knots, values))
    if not (xs and ys):
        return None
    b.guard(b.call(p.equal, xs.shape[0], ys.shape[0]))
    x = b.converted(plain(b, x), float)
    return typed(b, b.call(vector_searches.interpolated, x, *span(b, xs), ys.place(b), ys.strides[0]), np.float64)


@model(np.digitize, (float, np.float64), np.ndarray)
def digitize(b: Builder, x: Value, edges: Value, /) -> Value | None:
    if not (vector := vector_of(b, edges, np.float64, flattens=False)):
        return None
    x = plain(b, x)
    return typed(b, b.call(vector_searches.count_before, x, *span(b, vector), True), np.int64)


@model((np.searchsorted, np.ndarray.searchsorted), np.ndarray, (float, np.float64))
def search(b: Builder, table: Value, x: Value, /, side: Value | None = None) -> Value | None:
    """In a short table, since its order is checked."""
    hint, name = hint_of(b, table), side.const if side else "left"
    if not (hint and hint.is_steady and hint.shape < (SHORT,) and name in ("left", "right")):
        return None
    if not (vector := vector_of(b, table, np.float64, flattens=False)):
        return None
    x = plain(b, x)
    return typed(b, b.call(vector_searches.count_before, x, *span(b, vector), name == "right"), np.int64)


def _as_method(name: str, b: Builder, array: Value, /, *args: Value, **named: Value) -> Value | None:
    """The function only hands on its arguments, at several times the method's cost on a short array."""
    is_plain = all(operations.likely(b, each) in (*ANY_NUMBER, str) for each in (*args, *named.values()))
    if not (is_plain and named.keys() <= {"side", "axis", "kind"}):
        return None
    for each in (*args, *named.values()):
        as_likely(b, each, (*ANY_NUMBER, str))
    # Objects would be compared by the user's code.
    b.call(arrays.kind_of, b.call(arrays.dtype_of, array))
    return b.invoke(getattr(np.ndarray, name), [array, *args], named, Effect.ALLOCATES)


for _name in ("searchsorted", "argsort", "argmax", "argmin"):
    model(getattr(np, _name), np.ndarray)(partial(_as_method, _name))
