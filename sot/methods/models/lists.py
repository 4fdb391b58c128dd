"""Changes to lists."""

from __future__ import annotations

import operator

from sot.methods.lowlevel import primitives as p
from sot.methods.models import slices
from sot.methods.models.sequences import COLLECTIONS, SEQUENCES, as_sequence, index_of, length, position
from sot.methods.support import lists, sequences
from sot.methods.support.slices import clamped
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import INTS, model
from sot.methods.translation.values import Value


@model(operator.setitem, list, INTS)
def set_item(b: Builder, items: Value, index: Value, value: Value) -> Value:
    value = b.storable(value)
    b.store(b.call(sequences.list_slot, items, position(b, index, length(b, items))), value)
    return b.const(None)


@model(list.append, list)
def append(b: Builder, items: Value, value: Value, /) -> Value:
    b.call(sequences.append, items, value)
    return b.const(None)


@model(list.insert, list, INTS)
def insert(b: Builder, items: Value, index: Value, value: Value, /) -> Value:
    value = b.boxed(value)
    b.call(lists.insert, items, b.call(clamped, index, length(b, items), 1), value)
    return b.const(None)


@model(list.pop, list, INTS)
def pop(b: Builder, items: Value, index: Value | None = None, /) -> Value:
    return b.call(lists.pop, items, position(b, index or b.const(-1), length(b, items)))


@model(operator.delitem, list, INTS)
def delete(b: Builder, items: Value, index: Value) -> Value:
    pop(b, items, index)
    return b.const(None)


@model(list.remove, list)
def remove(b: Builder, items: Value, value: Value, /) -> Value | None:
    index = index_of(b, items, value)
    return index and delete(b, items, index)


@model(list.extend, list, SEQUENCES + COLLECTIONS)
def extend(b: Builder, items: Value, more: Value, /) -> Value:
    b.call(lists.extend, items, as_sequence(b, more))
    return b.const(None)


@model(operator.iadd, list, SEQUENCES + COLLECTIONS)
def extended(b: Builder, items: Value, more: Value) -> Value:
    extend(b, items, more)
    return items


@model(list.reverse, list)
def reverse(b: Builder, items: Value, /) -> Value:
    b.call(lists.PyList_Reverse, items)
    return b.const(None)


@model(list.clear, list)
def clear(b: Builder, items: Value, /) -> Value:
    b.call(lists.PyList_SetSlice, items, 0, length(b, items), 0)
    return b.const(None)


@model(operator.setitem, list, slice, SEQUENCES)
def set_part(b: Builder, items: Value, key: Value, new: Value) -> Value | None:
    if (parts := slices.parts_of(b, key)) is None:
        return None
    new = b.boxed(new)
    start, step, count = slices.span_of(b, parts, length(b, items))
    if step.const == 1:
        b.call(lists.replace, items, start, count, new)
    else:
        b.call(lists.PyObject_SetItem, items, key, new)
    return b.const(None)


@model(operator.delitem, list, slice)
def delete_part(b: Builder, items: Value, key: Value) -> Value | None:
    if (parts := slices.parts_of(b, key)) is None or parts[2].const is not None:
        return None
    start, _, count = slices.span_of(b, parts, length(b, items))
    b.call(lists.PyList_SetSlice, items, start, b.call(p.add, start, count), 0)
    return b.const(None)
