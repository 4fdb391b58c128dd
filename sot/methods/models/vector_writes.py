"""Assignment to a row, a column or a slice of an array."""

from __future__ import annotations

import operator

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.models.arrays import (
    Strided,
    as_hinted,
    hint_of,
    indices_of,
    strided,
    viewed,
)
from sot.methods.models.scalars import plain
from sot.methods.models.vectors import WIDE, span, vector_of
from sot.methods.support import arrays, vector_writes
from sot.methods.support.scalars import KINDS
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import model
from sot.methods.translation.values import Value


def _slice_of(b: Builder, array: Value, key: Value) -> Strided | None:
    """The vector that is assigned to, if the key has one slice or leaves one axis of a view."""
    if not (indices := indices_of(b, key)):
        return None
    whole = as_hinted(b, array)
    if not whole and sum(type(each) is list for each in indices) == 1:
        whole = strided(b, array, len(indices))
    if not whole or len(indices) > len(whole.shape) or len((part := whole.indexed(b, indices)).shape) != 1:
        return None
    b.guard(b.call(arrays.is_writable, part.flags))
    return part


@model(operator.setitem, np.ndarray, object, (int, bool, float, *KINDS))
def fill(b: Builder, array: Value, key: Value, value: Value) -> Value | None:
    if not (target := _slice_of(b, array, key)):
        return None
    kind, number, cell = target.kind(b), b.unboxed(plain(b, value)), b.call(p.scratch, 1)
    size = b.call(arrays.item_size, target.dtype)
    b.call(vector_writes.convert_float if number.cls is float else vector_writes.convert_int, cell, kind, number)
    b.call(vector_writes.copy, *span(b, target), cell, 0, size)
    return b.const(None)


@model(operator.setitem, np.ndarray, object, (np.ndarray, list))
def assign(b: Builder, array: Value, key: Value, value: Value) -> Value | None:
    """From a vector of the same length and dtype."""
    view, indices, hints = viewed(b, value), indices_of(b, key), [hint_of(b, each) for each in (array, value)]
    is_vector = value.cls is list or (len(view.shape) if view else hints[1] and hints[1].rank) == 1
    elements = {each.element for each in hints if each}
    if not (indices and is_vector) or len(elements) > 1 or (value.cls is list and not elements <= set(WIDE)):
        return None
    whole = strided(b, array, 1 + sum(isinstance(each, Value) for each in indices))
    if not (whole and len(indices) <= len(whole.shape) and (source := vector_of(b, value, flattens=False))):
        return None
    target = whole.indexed(b, indices)
    b.guard(b.call(arrays.is_writable, target.flags))
    b.guard(b.call(p.equal, target.kind(b), source.kind(b)))
    b.guard(b.call(p.equal, target.shape[0], source.shape[0]))
    size = b.call(arrays.item_size, target.dtype)
    b.call(vector_writes.move, *span(b, target), source.place(b), source.strides[0], size)
    return b.const(None)
