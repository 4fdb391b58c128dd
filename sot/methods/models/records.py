"""The fields of structured arrays and of their items, which stay virtual, and the items of arrays of text."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.models import slices
from sot.methods.models import text as strings
from sot.methods.models.arrays import Strided, element_at, expected_layout, expected_scalar, store, strided
from sot.methods.models.scalars import ANY_NUMBER, plain
from sot.methods.models.sequences import position
from sot.methods.support import arrays, comparisons, records, sequences
from sot.methods.support.scalars import WHOLE
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import model
from sot.methods.translation.values import Kind, Value

_KEYS = (str, int, *WHOLE)


@dataclass(frozen=True)
class Record(Kind):
    """Its fields are the array, the dtype and the address of the data."""

    cls = np.void
    rebuild: ClassVar[Any] = staticmethod(records.record_of)

    def build(self, b: Builder, *fields: Value) -> Value:
        return b.call(records.new_record, *fields, cls=np.void)


def _has_fields(b: Builder, dtype: Value) -> None:
    b.guard(b.call(arrays.has_elements, dtype, b.const(np.void)))
    b.guard(b.call(records.is_structured, dtype))


@model(operator.getitem, np.ndarray)
def record(b: Builder, array: Value, key: Value) -> Value | None:
    if b.expected != {np.void} or not (found := element_at(b, b.boxed(array), key)):
        return None
    _has_fields(b, found.dtype)
    return b.virtual(Record(), found.owner, found.dtype, found.data)


def _field(b: Builder, whole: Strided, key: Value) -> Strided:
    if key.cls is not str:
        index = position(b, plain(b, key), b.call(records.field_count, whole.dtype))
        key = b.call(records.name_at, whole.dtype, index)
    field = b.call(records.field, whole.dtype, key)
    return whole._replace(dtype=b.call(sequences.tuple_item, field, 0), data=b.call(records.data_in, whole.data, field))


def _contents(b: Builder, item: Value) -> Strided:
    """That of a real one counts as read-only."""
    if fields := b.contents(item)[1]:
        return Strided(fields[0], fields[1], b.call(arrays.flags_of, fields[0]), fields[2], (), ())
    _has_fields(b, dtype := b.call(records.dtype_of, item))
    return Strided(item, dtype, b.const(0), b.call(records.data_of, item), (), ())


@model(operator.getitem, np.void, _KEYS)
def field_of_item(b: Builder, item: Value, key: Value) -> Value | None:
    if cls := expected_scalar(b):
        return _field(b, _contents(b, item), key).holding(b, cls).load(b)
    return b.call(arrays.PyObject_GetItem, item, key)


@model(operator.setitem, np.void, _KEYS, ANY_NUMBER)
def set_field(b: Builder, item: Value, key: Value, value: Value) -> Value | None:
    return store(b, _field(b, _contents(b, item), key), value) if item.is_virtual else None


@model(len, np.void)
def length(b: Builder, item: Value, /) -> Value:
    return b.call(records.field_count, _contents(b, item).dtype)


@model(operator.getitem, np.ndarray, str)
def column(b: Builder, array: Value, name: Value) -> Value | None:
    cls, rank = expected_layout(b) or (None, 0)
    if not (cls and rank == 1 and (whole := strided(b, array, rank))):
        return None
    _has_fields(b, whole.dtype)
    found = _field(b, whole, name).holding(b, cls)
    # A field need not be aligned as its record is.
    flags = b.call(arrays.realigned, found.flags, b.call(p.bit_or, found.data, *found.strides), np.dtype(cls).alignment)
    return found._replace(flags=flags).view(b)


model(len, np.str_)(lambda b, text, /: b.call(sequences.size, text))


@model(operator.getitem, np.str_, (int, slice))
def part_of_text(b: Builder, text: Value, key: Value) -> Value | None:
    if key.cls is slice and (found := strings.part(b, text, key)):
        return found
    return b.call(arrays.PyObject_GetItem, text, key) if key.cls is int or slices.parts_of(b, key) else None


def _compare_texts(test: Any, b: Builder, first: Value, second: Value) -> Value | None:
    return b.call(test, b.call(comparisons.equality, first, second), 1) if np.str_ in (first.cls, second.cls) else None


model(operator.eq, (str, np.str_), (str, np.str_))(partial(_compare_texts, p.equal))
model(operator.ne, (str, np.str_), (str, np.str_))(partial(_compare_texts, p.unequal))
