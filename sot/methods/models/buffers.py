"""Bytes, bytearrays and `array.array`."""

from __future__ import annotations

import array
import operator

from sot.methods.lowlevel import primitives as p
from sot.methods.models.attributes import bound_once
from sot.methods.models.sequences import position
from sot.methods.models.text import bounds
from sot.methods.profiling.probes import Big
from sot.methods.support import buffers, sequences
from sot.methods.translation import operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import INTS, model
from sot.methods.translation.values import Value

_ALL = (bytes, bytearray, array.array)


@model(len, _ALL)
def length(b: Builder, data: Value, /) -> Value:
    return b.call(sequences.size, data)


@model(operator.truth, _ALL)
def truth(b: Builder, data: Value) -> Value:
    return operations.truth(b, length(b, data))


@model(operator.getitem, bytes, INTS)
def byte_of_bytes(b: Builder, data: Value, index: Value) -> Value:
    return b.call(buffers.byte_of_bytes, data, position(b, index, length(b, data)))


@model(operator.getitem, bytes, slice)
def part(b: Builder, data: Value, key: Value) -> Value | None:
    found = bounds(b, key, length(b, data))
    return b.call(buffers.part_of_bytes, data, *found, cls=bytes) if found else None


@model(operator.getitem, bytearray, INTS)
def byte_of_bytearray(b: Builder, data: Value, index: Value) -> Value:
    return b.call(buffers.load_int, b.call(buffers.place_in_bytearray, data, position(b, index, length(b, data))), 1)


@model(operator.setitem, bytearray, INTS, INTS)
def set_byte(b: Builder, data: Value, index: Value, value: Value) -> Value:
    b.guard(b.call(p.unsigned_less, value, 256))
    b.call(buffers.store_byte, b.call(buffers.place_in_bytearray, data, position(b, index, length(b, data))), value)
    return b.const(None)


@model(operator.getitem, array.array, INTS)
def element(b: Builder, items: Value, index: Value) -> Value | None:
    if len(b.expected) != 1 or not b.expected <= {int, float}:
        return None
    kind = b.call(buffers.kind_of, items)
    if float in b.expected:
        b.guard(b.call(buffers.holds_floats, kind))
    place = b.call(buffers.place_in_array, items, position(b, index, length(b, items)), kind)
    return b.call(buffers.load_float if float in b.expected else buffers.load_int, place, kind)


@model(operator.setitem, array.array, INTS, (*INTS, float))
def set_element(b: Builder, items: Value, index: Value, value: Value) -> Value:
    value, kind = b.unboxed(value), b.call(buffers.kind_of, items)
    place = b.call(buffers.place_in_array, items, position(b, index, length(b, items)), kind)
    b.call(buffers.store_float if value.cls is float else buffers.store_int, place, kind, value)
    return b.const(None)


#: Each look at a method of a class makes a new object, so native code takes this one.
_FROM_BYTES = bound_once(vars(int)["from_bytes"])


@model(_FROM_BYTES, bytes, str)
def decoded(b: Builder, data: Value, byteorder: Value, /) -> Value | None:
    is_known = byteorder.const in ("big", "little") and Big not in b.expected
    return b.call(buffers.unsigned_from, data, byteorder.const == "big") if is_known else None
