"""Lists and tuples."""

from __future__ import annotations

import operator

from sot.methods.lowlevel import primitives as p
from sot.methods.support import sequences
from sot.methods.translation.builder import Builder
from sot.methods.translation.calls import items_of
from sot.methods.translation.registry import INTS, model
from sot.methods.translation.values import Value


@model(len, (list, tuple))
def length(b: Builder, sequence: Value) -> Value:
    items = items_of(b, sequence)
    return b.call(sequences.size, sequence) if items is None else b.const(len(items))


@model(operator.truth, (list, tuple))
def truth(b: Builder, sequence: Value) -> Value:
    count = length(b, sequence)
    return b.const(count.const > 0) if count.is_const else b.call(p.unequal, count, 0)


def position(b: Builder, index: Value, length: Value) -> Value:
    """The index from the start, guarded to be in range."""
    if index.is_const:
        index = b.call(p.add, length, index) if index.const < 0 else index
        b.guard(b.call(p.unsigned_less, index, length))
        return index
    return b.call(sequences.position, index, length)


@model(operator.getitem, (list, tuple), INTS)
def item(b: Builder, sequence: Value, index: Value) -> Value:
    items = items_of(b, sequence) if index.is_const else None
    if items is not None and -len(items) <= index.const < len(items):
        return items[index.const]
    read = sequences.list_item if sequence.cls is list else sequences.tuple_item
    sequence = b.boxed(sequence)
    return b.call(read, sequence, position(b, index, length(b, sequence)))


@model(operator.setitem, list, INTS)
def set_item(b: Builder, items: Value, index: Value, value: Value) -> Value:
    value = b.storable(value)
    b.store(b.call(sequences.list_slot, items, position(b, index, length(b, items))), value)
    return b.const(None)


@model(list.append, list)
def append(b: Builder, items: Value, value: Value) -> Value:
    b.call(sequences.append, items, value)
    return b.const(None)
