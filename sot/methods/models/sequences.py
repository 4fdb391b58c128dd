"""What lists and tuples share, and the making of both."""

from __future__ import annotations

import collections
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

from sot.methods.lowlevel import primitives as p
from sot.methods.models import slices
from sot.methods.models.keys import is_plain
from sot.methods.support import lists, ranges, sequences
from sot.methods.support import slices as bounds
from sot.methods.translation import kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.calls import items_of
from sot.methods.translation.registry import INTS, model
from sot.methods.translation.rows import key_of
from sot.methods.translation.values import Value
from sot.opcodes.decoding.instructions import Opcode

SEQUENCES = (list, tuple)
_MOST_CHOICES = 8
#: A tuple with more items than this is made.
_LONGEST = 16
_EITHER: dict[Any, Any] = {int: p.either_int, float: p.either_float, bool: p.either_bool}


@model(len, SEQUENCES)
def length(b: Builder, sequence: Value) -> Value:
    items = items_of(b, sequence)
    return b.call(sequences.size, sequence) if items is None else b.const(len(items))


@model(operator.truth, SEQUENCES)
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


def can_select(b: Builder, values: Sequence[Value]) -> bool:
    """Whether a choice among them at run time needs no object to be made."""
    if not 0 < len(values) <= _MOST_CHOICES:
        return False
    if any(each.is_virtual for each in values):
        rows = [items_of(b, each) or () for each in values]
        return len(set(map(len, rows))) == 1 and bool(rows[0]) and all(can_select(b, each) for each in zip(*rows))
    return _are_bare(values) or all(each.is_const or each.box or not each.is_unboxed for each in values)


def _choices(b: Builder, sequence: Value) -> Sequence[Value]:
    """The items of a virtual tuple, or of a constant one of numbers. Rows of those count if they are unpacked next."""
    if sequence.is_virtual or type(sequence.const) is not tuple or len(sequence.const) > _MOST_CHOICES:
        return b.contents(sequence)[1]
    steps = b.profile.flow.instructions
    following = steps[b.pc + (steps[b.pc].op is Opcode.FOR_ITER)].next
    if following and steps[following].op is Opcode.UNPACK and all(type(row) is tuple for row in sequence.const):
        return [b.virtual(kinds.Tuple(), *map(b.const, row)) for row in sequence.const]
    items = [b.const(each) for each in sequence.const]
    return items if items and _are_bare(items) else ()


def _are_bare(values: Sequence[Value]) -> bool:
    return values[0].cls in _EITHER and all(each.is_unboxed and each.cls is values[0].cls for each in values)


def _selected(b: Builder, conditions: Sequence[Value], values: Sequence[Value]) -> Value:
    """The last is for where no condition holds."""
    if any(each.is_virtual for each in values):
        columns = zip(*[items_of(b, each) or () for each in values])
        return b.virtual(kinds.Tuple(), *[_selected(b, conditions, each) for each in columns])
    either: Any = _EITHER[values[0].cls] if _are_bare(values) else p.either_object
    chosen: Value = values[-1]
    for condition, value in zip(conditions, values):
        chosen = b.call(either, condition, value, chosen)
    return chosen


@model(operator.getitem, SEQUENCES, INTS)
def item(b: Builder, sequence: Value, index: Value) -> Value:
    items = items_of(b, sequence) if index.is_const else None
    if items is not None and -len(items) <= index.const < len(items):
        return items[int(index.const)]
    if can_select(b, fields := _choices(b, sequence)):
        index = position(b, index, b.const(len(fields)))
        return _selected(b, [b.call(p.equal, index, k) for k in range(len(fields) - 1)], fields)
    read = sequences.list_item if sequence.cls is list else sequences.tuple_item
    sequence = b.boxed(sequence)
    return b.call(read, sequence, position(b, index, length(b, sequence)))


def _copy(b: Builder, cls: type, sequence: Value, *span: Value | int) -> Value:
    return b.call(lists.list_from if cls is list else lists.tuple_from, sequence, *span, cls=cls)


@model(operator.getitem, SEQUENCES, slice)
def part(b: Builder, sequence: Value, key: Value) -> Value | None:
    assert sequence.cls
    if (parts := slices.parts_of(b, key)) is None:
        return None
    if sequence.is_virtual and all(each.is_const for each in parts) and parts[2].const != 0:
        return b.virtual(kinds.Tuple(), *b.heap[sequence].fields[slice(*(each.const for each in parts))])
    return _copy(b, sequence.cls, sequence, *slices.span_of(b, parts, length(b, sequence)))


@model(list.copy, list)
@model(list, SEQUENCES)
def as_list(b: Builder, sequence: Value | None = None, /) -> Value:
    if sequence is None or sequence.is_virtual:
        items = b.heap[sequence].fields if sequence else ()
        return b.call(sequences.list_of(len(items)), *items, cls=list)
    return _copy(b, list, sequence, 0, 1, length(b, sequence))


@model(tuple, SEQUENCES)
def as_tuple(b: Builder, sequence: Value, /) -> Value:
    return sequence if sequence.cls is tuple else _copy(b, tuple, sequence, 0, 1, length(b, sequence))


@model(list, range)
def range_as_list(b: Builder, numbers: Value, /) -> Value:
    start, stop, step = b.contents(numbers)[1] or [b.call(ranges.part, numbers, k) for k in range(3)]
    b.guard(b.call(ranges.is_modest, start, stop, step))
    return b.call(lists.list_of_range, start, step, b.call(bounds.count, start, stop, step), cls=list)


#: Iteration over these runs no code of the user's.
COLLECTIONS = (range, str, bytes, set, frozenset, dict, collections.defaultdict, collections.deque)
COLLECTIONS += tuple(type(view({})) for view in (dict.keys, dict.values, dict.items))  # type: ignore[assignment]
for _cls in SEQUENCES:
    model(_cls, COLLECTIONS)(partial(lambda cls, b, items, /: b.make(cls, [items], cls), _cls))


@model(operator.add, SEQUENCES, SEQUENCES)
@model(operator.iadd, tuple, tuple)
def joined(b: Builder, first: Value, second: Value) -> Value | None:
    if first.cls is not second.cls:
        return None
    left, right = items_of(b, first), items_of(b, second)
    if left and right and len(left) + len(right) <= _LONGEST:
        return b.virtual(kinds.Tuple(), *left, *right)
    return b.call(lists.joined if first.cls is list else lists.PySequence_Concat, first, second, cls=first.cls)


@model(operator.mul, SEQUENCES, INTS)
@model(operator.imul, tuple, INTS)
def repeated(b: Builder, sequence: Value, count: Value) -> Value:
    return b.call(lists.PySequence_Repeat, sequence, count, cls=sequence.cls)


model(operator.mul, INTS, SEQUENCES)(lambda b, count, sequence: repeated(b, sequence, count))


def _search(b: Builder, sequence: Value, value: Value, *, counts: bool = False) -> Value | None:
    if not is_plain(b, value, ["__eq__"]):
        return None
    shape, leaves = key_of(b, value)
    return b.call(lists.searching(shape, counts=counts), sequence, *leaves)


@model(operator.contains, SEQUENCES)
def contains(b: Builder, sequence: Value, value: Value) -> Value | None:
    items = items_of(b, sequence)
    if items and len(items) <= _LONGEST and all(each.cls is int for each in (value, *items)):
        found = b.const(0)
        for each in items:
            found = b.call(p.bit_or, found, b.call(p.equal, each, value))
        return b.call(p.low_bit, found)
    index = _search(b, sequence, value)
    return index and b.call(p.at_least, index, 0)


@model(list.index, list)
@model(tuple.index, tuple)
def index_of(b: Builder, sequence: Value, value: Value, /) -> Value | None:
    if index := _search(b, sequence, value):
        b.guard(b.call(p.at_least, index, 0))
    return index


@model(list.count, list)
@model(tuple.count, tuple)
def count_of(b: Builder, sequence: Value, value: Value, /) -> Value | None:
    return _search(b, sequence, value, counts=True)


def listed(b: Builder, items: Value) -> Value:
    """A new list, of a sequence or a collection."""
    made = operations.modelled(b, list, [items])
    return made if isinstance(made, Value) else b.make(list, [items], list)


def as_sequence(b: Builder, items: Value) -> Value:
    return items if items.cls in SEQUENCES else listed(b, items)


@model(sum, (*SEQUENCES, collections.deque, set, type({}.values())))
def total(b: Builder, items: Value, /) -> Value | None:
    return b.call(lists.total, as_sequence(b, items)) if b.expected <= {int, float} else None
