# mypy: disable-error-code="empty-body"
"""What lists and tuples do with many items at once."""

from __future__ import annotations

from functools import cache

from sot.methods.lowlevel.primitives import double, likely, scratch, set_word, sum_fits, word
from sot.methods.lowlevel.routines import FAILED, CInt, Effect, Fails, New, Obj, Routine, address, external, routine
from sot.methods.support import keys
from sot.methods.support.allocation import blank_list, blank_tuple, may_be_in_cycle
from sot.methods.support.comparisons import is_less
from sot.methods.support.control import PyList_New
from sot.methods.support.layout import LIST_CAPACITY, LIST_ITEMS, SIZE, TUPLE_ITEMS, TYPE, TYPE_FLAGS, VALUE, VERSION
from sot.methods.support.objects import (
    PyObject_GC_Track,
    PyObject_Vectorcall,
    box_float,
    box_int,
    decref,
    has_class,
    has_one_digit,
    held,
    incref,
    one_digit,
)
from sot.methods.support.sequences import append, size

#: A list with room for no more items than this is not made smaller, and so many items are replaced in place.
_FEW = 32

#: The flag of `list` and its subclasses.
_IS_LIST = 1 << 25


@external(Effect.MUTATES, Fails.DECLINES)
def PyList_SetSlice(items: Obj, start: int, stop: int, new: Obj) -> CInt: ...
@external(Effect.MUTATES, Fails.RAISES)
def PyObject_SetItem(container: Obj, key: Obj, value: Obj) -> CInt: ...
@external(Effect.GROWS)
def PyList_Reverse(items: Obj) -> CInt: ...
@external(Effect.ALLOCATES, Fails.DECLINES)
def PySequence_Concat(first: Obj, second: Obj) -> New: ...
@external(Effect.ALLOCATES, Fails.DECLINES)
def PySequence_Repeat(sequence: Obj, count: int) -> New: ...
@external()
def memmove(target: int, source: int, size: int) -> int: ...


@routine(inline=True)
def row_of(sequence: Obj) -> int:
    """The address of the items of a list or a tuple."""
    is_list = word(word(sequence, TYPE), TYPE_FLAGS) & _IS_LIST
    return word(sequence, LIST_ITEMS) if is_list else sequence + TUPLE_ITEMS


@routine(Effect.ALLOCATES, Fails.DECLINES)
def list_from(sequence: Obj, start: int, step: int, count: int) -> New:
    before = size(sequence)
    made = blank_list(count)
    if made and size(sequence) != before:
        # A collection has started, so the list is new and has only NULLs, and a finaliser has changed the sequence.
        decref(made)
        return 0
    if made:
        source, target = row_of(sequence), word(made, LIST_ITEMS)
        for k in range(count):
            set_word(target, 8 * k, held(word(source, 8 * (start + k * step))))
    return made


@routine(Effect.ALLOCATES, Fails.DECLINES)
def joined(first: Obj, second: Obj) -> New:
    """For two lists."""
    count = size(first) + size(second)
    made = blank_list(count)
    if made and size(first) + size(second) != count:
        decref(made)
        return 0
    if made:
        _share(word(made, LIST_ITEMS), first)
        _share(word(made, LIST_ITEMS) + 8 * size(first), second)
    return made


@routine(inline=True)
def _share(target: int, sequence: Obj) -> None:
    source = row_of(sequence)
    for offset in range(0, 8 * size(sequence), 8):
        set_word(target, offset, held(word(source, offset)))


@routine(fails=Fails.DECLINES)
def tuple_from(sequence: Obj, start: int, step: int, count: int) -> New:
    if not count:
        return held(address(()))
    if count == size(sequence) and step == 1 and has_class(sequence, address(tuple)):
        return held(sequence)
    made, source, has_container = blank_tuple(count), row_of(sequence), False
    for k in range(count if made else 0):
        item = held(word(source, 8 * (start + k * step)))
        has_container |= may_be_in_cycle(item)
        set_word(made, TUPLE_ITEMS + 8 * k, item)
    if has_container:
        PyObject_GC_Track(made)
    return made


@routine(Effect.ALLOCATES, Fails.DECLINES)
def list_of_range(start: int, step: int, count: int) -> New:
    made = PyList_New(count)
    for k in range(count if made else 0):
        item = box_int(start + k * step)
        if not item:
            decref(made)
            return 0
        set_word(word(made, LIST_ITEMS), 8 * k, item)
    return made


@routine(Effect.MUTATES, Fails.DECLINES)
def replace(items: Obj, start: int, count: int, new: Obj) -> bool:
    if count != size(new) or count > _FEW or new == items:
        return PyList_SetSlice(items, start, start + count, new) == 0
    old, source, target = scratch(_FEW), row_of(new), word(items, LIST_ITEMS) + 8 * start
    for offset in range(0, 8 * count, 8):
        set_word(old, offset, word(target, offset))
        set_word(target, offset, held(word(source, offset)))
    for k in range(count):
        decref(word(old, 8 * (count - 1 - k)))
    return True


@routine(Effect.GROWS, Fails.DECLINES)
def extend(items: Obj, more: Obj) -> bool:
    length, count = size(items), size(more)
    if length + count > word(items, LIST_CAPACITY):
        # CPython would first copy a list that extends itself, which may start a collection.
        return more != items and PyList_SetSlice(items, length, length, more) == 0
    _share(word(items, LIST_ITEMS) + 8 * length, more)
    set_word(items, SIZE, length + count)
    return True


@routine(Effect.GROWS, Fails.DECLINES)
def insert(items: Obj, index: int, item: Obj) -> bool:
    """For an index from 0 to the length."""
    length = size(items)
    if not append(items, item):
        return False
    place = word(items, LIST_ITEMS) + 8 * index
    memmove(place + 8, place, 8 * (length - index))
    set_word(place, 0, item)
    return True


@routine(Effect.STORES, Fails.DECLINES)
def pop(items: Obj, index: int) -> New:
    """For an index that is known to be in range."""
    place, left = word(items, LIST_ITEMS) + 8 * index, size(items) - 1
    item = word(place)
    if 2 * left + _FEW < word(items, LIST_CAPACITY):
        # CPython gives memory back.
        incref(item)
        if PyList_SetSlice(items, index, index + 1, 0) == 0:
            return item
        decref(item)
        return 0
    if index < left:
        memmove(place, place + 8, 8 * (left - index))
    set_word(items, SIZE, left)
    return item


@cache
def searching(shape: keys.Shape, *, counts: bool) -> Routine:
    """It takes the sequence and the key's leaves. It gives how many items are equal, or the first one's index or -1."""
    match = keys.matcher(shape)

    @routine(fails=Fails.DECLINES)
    def search(sequence: Obj, row: int, _: int) -> int:
        items, total = row_of(sequence), 0
        for k in range(size(sequence)):
            found = match(word(items, 8 * k), row)
            if found == FAILED:
                return FAILED
            if found and not counts:
                return k
            total += found
        return total if counts else -1

    return keys.keyed(search, shape)


@routine(fails=Fails.DECLINES)
def extreme(sequence: Obj, is_greatest: bool) -> Obj:
    """The first such item."""
    if not size(sequence):
        return 0
    items = row_of(sequence)
    best = word(items)
    for k in range(1, size(sequence)):
        item = word(items, 8 * k)
        beats = is_less(best if is_greatest else item, item if is_greatest else best)
        if beats == FAILED:
            return 0
        if beats:
            best = item
    return best


@routine(fails=Fails.DECLINES, inline=True)
def extreme_or(sequence: Obj, is_greatest: bool, default: Obj) -> Obj:
    return extreme(sequence, is_greatest) if size(sequence) else default


@routine(Effect.ALLOCATES, Fails.DECLINES)
def total(sequence: Obj) -> New:
    """`sum` of ints and floats."""
    items, count, whole, k = row_of(sequence), size(sequence), 0, 0
    while k < count and has_class(word(items, 8 * k), address(int)) and has_one_digit(word(items, 8 * k)):
        if not likely(sum_fits(whole, 1 << 30) and sum_fits(whole, -(1 << 30))):
            break
        whole += one_digit(word(items, 8 * k))
        k += 1
    if k == count:
        return box_int(whole)
    if VERSION < (3, 12):
        # Later versions make up for the rounding.
        partial = float(whole)
        while k < count and has_class(word(items, 8 * k), address(float)):
            partial += double(word(items, 8 * k), VALUE)
            k += 1
        if k == count:
            return box_float(partial)
    for rest in range(k, count):
        item = word(items, 8 * rest)
        if not (has_class(item, address(float)) or has_class(item, address(int)) or has_class(item, address(bool))):
            return 0
    args = scratch(1)
    set_word(args, 0, sequence)
    return PyObject_Vectorcall(address(sum), args, 1, 0)
