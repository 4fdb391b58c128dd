# mypy: disable-error-code="empty-body"
"""Sorts by keys whose order is total. A stable sort of those has one result, whatever the method.

An *entry* has a rank and the index of its key. A rank is an unsigned word that never falls as the key rises. Entries
are distributed by rank, and then only those of equal rank need another look at their keys.
"""

from __future__ import annotations

import numpy as np

from sot.methods.lowlevel.primitives import bits_of, byte, double, set_word, shift_down, single, unsigned_less, word
from sot.methods.lowlevel.routines import FAILED, Effect, Fails, New, Obj, address, external, routine
from sot.methods.support.comparisons import is_ascii, is_less
from sot.methods.support.control import Py_DecRef, PyList_New
from sot.methods.support.layout import ASCII_ITEMS, LIST_ITEMS, SIZE, TUPLE_ITEMS, VALUE
from sot.methods.support.lists import memmove
from sot.methods.support.objects import EXACT, PyObject_Vectorcall, decref, has_class, unbox_int
from sot.methods.support.sequences import append, size

#: So few entries are sorted by insertion.
_FEW = 16
_MOST_BUCKETS = 2048
#: How much ranks say: nothing, something, or all that decides the order.
_NONE, _ROUGH, _FULL = range(3)
#: Tuples are ranked by no more than this many items.
_COLUMNS = 8
_SIGN = 1 << 63


@external()
def PyMem_Malloc(size: int) -> int: ...
@external()
def PyMem_Calloc(count: int, size: int) -> int: ...
@external()
def PyMem_Free(start: int) -> None: ...


@routine(inline=True)
def _move(target: int, source: int) -> None:
    set_word(target, 0, word(source))
    set_word(target, 8, word(source, 8))


@routine(inline=True)
def _insert_by_rank(entries: int, count: int) -> None:
    for entry in range(entries + 16, entries + 16 * count, 16):
        rank, index, place = word(entry), word(entry, 8), entry
        while place > entries and unsigned_less(rank, word(place, -16)):
            _move(place, place - 16)
            place -= 16
        set_word(place, 0, rank)
        set_word(place, 8, index)


@routine(fails=Fails.DECLINES)
def _distribute(entries: int, spare: int, count: int) -> bool:
    """A radix sort from the highest bit in which ranks differ."""
    if count > _FEW:
        least, most, is_sorted = word(entries), word(entries), True
        for entry in range(entries, entries + 16 * count, 16):
            rank = word(entry)
            is_sorted &= not unsigned_less(rank, most)
            least = rank if unsigned_less(rank, least) else least
            most = rank if unsigned_less(most, rank) else most
        if is_sorted:
            return True
        buckets, shift = 2 * count if 2 * count < _MOST_BUCKETS else _MOST_BUCKETS, 0
        while not unsigned_less(shift_down(most - least, shift), buckets):
            shift += 1
        ends = PyMem_Calloc(buckets + 1, 8)
        if not ends:
            return False
        for entry in range(entries, entries + 16 * count, 16):
            end = ends + 8 + 8 * shift_down(word(entry) - least, shift)
            set_word(end, 0, word(end) + 16)
        for end in range(ends + 8, ends + 8 * buckets, 8):
            set_word(end, 0, word(end) + word(end, -8))
        for entry in range(entries, entries + 16 * count, 16):
            end = ends + 8 * shift_down(word(entry) - least, shift)
            _move(spare + word(end), entry)
            set_word(end, 0, word(end) + 16)
        memmove(entries, spare, 16 * count)
        start, is_done = 0, True
        for end in range(ends, ends + 8 * buckets, 8):
            if word(end) - start > 16 * _FEW:
                is_done &= _distribute(entries + start, spare, (word(end) - start) >> 4)
            start = word(end)
        PyMem_Free(ends)
        if not is_done:
            return False
    _insert_by_rank(entries, count)
    return True


@routine(inline=True)
def _item(keys: int, entry: int, column: int) -> int:
    """The key itself for a negative column, and NULL where it has no such item."""
    key = word(keys, 8 * word(entry, 8))
    if column < 0:
        return key
    return word(key, TUPLE_ITEMS + 8 * column) if has_class(key, address(tuple)) and column < word(key, SIZE) else 0


@routine()
def _rank(keys: int, entries: int, count: int, column: int, as_floats: bool) -> int:
    first = _item(keys, entries, column)
    is_text = first and has_class(first, address(str))
    # Beside a `float32`, other numbers are rounded.
    is_single = first and has_class(first, address(np.float32))
    for entry in range(entries, entries + 16 * count, 16):
        item, rank = _item(keys, entry, column), 0
        if not item or has_class(item, address(np.float32)) != is_single:
            return _NONE
        if is_text:
            if not (has_class(item, address(str)) and is_ascii(item)):
                return _NONE
            for k in range(8):
                rank = rank << 8 | (byte(item, ASCII_ITEMS + k) if k < word(item, SIZE) else 0)
        else:
            number = 0.0
            if has_class(item, address(int)) or has_class(item, address(np.int64)):
                whole = unbox_int(item) if has_class(item, address(int)) else word(item, VALUE)
                if whole == FAILED or (as_floats and not unsigned_less(whole + EXACT, 2 * EXACT)):
                    return _NONE
                rank, number = whole ^ _SIGN, float(whole)
            elif not (has_class(item, address(float)) or has_class(item, address(np.float64)) or is_single):
                return _NONE
            elif as_floats:
                number = (single(item, VALUE) if is_single else double(item, VALUE)) + 0.0
            else:
                return _rank(keys, entries, count, column, True)
            if number != number:
                return _NONE
            if as_floats:
                rank = bits_of(number) ^ (bits_of(number) >> 63 | _SIGN)
        set_word(entry, 0, rank)
    return _ROUGH if is_text else _FULL


@routine(fails=Fails.DECLINES)
def _merge_sort(keys: int, entries: int, spare: int, count: int) -> bool:
    """Like any sort it compares all that end as neighbours, so it declines unless the order is total."""
    if count < 2:
        return True
    right, end = entries + 16 * (count >> 1), entries + 16 * count
    if not (_merge_sort(keys, entries, spare, count >> 1) and _merge_sort(keys, right, spare, count - (count >> 1))):
        return False
    if _is_before(keys, right, right - 16) == 0:
        return True
    left, left_end = spare, spare + right - entries
    memmove(spare, entries, right - entries)
    while left < left_end:
        is_right = _is_before(keys, right, left) if right < end else 0
        if is_right == FAILED:
            return False
        _move(entries, right if is_right else left)
        entries, left, right = entries + 16, left + 16 - 16 * is_right, right + 16 * is_right
    return True


@routine(fails=Fails.DECLINES)
def _is_before(keys: int, first: int, second: int) -> int:
    return is_less(_item(keys, first, -1), _item(keys, second, -1))


@routine(fails=Fails.DECLINES)
def _sort(keys: int, entries: int, spare: int, count: int, column: int) -> bool:
    """For keys that are equal before this column."""
    quality = _rank(keys, entries, count, column, False) if column < _COLUMNS else _NONE
    if quality == _NONE:
        return _merge_sort(keys, entries, spare, count)
    if not _distribute(entries, spare, count):
        return False
    start, end = entries, entries + 16 * count
    while start < end and (quality == _ROUGH or column >= 0):
        stop = start + 16
        while stop < end and word(stop) == word(start):
            stop += 16
        tied = (stop - start) >> 4
        if tied > 1 and not _sort(keys, start, spare, tied, column + 1 if quality == _FULL else _COLUMNS):
            return False
        start = stop
    return True


@routine(Effect.GROWS, Fails.DECLINES)
def sort(items: Obj, by: Obj, is_reversed: bool) -> bool:
    """`by` is a list with the key of each item."""
    count, keys, row = size(items), word(by, LIST_ITEMS), word(items, LIST_ITEMS)
    if count < 2:
        return True
    entries = PyMem_Malloc(32 * count) if count == size(by) else 0
    if not entries:
        return False
    # Equal items keep their order in a reversed sort too.
    first, step = count - 1 if is_reversed else 0, -1 if is_reversed else 1
    for k in range(count):
        set_word(entries, 16 * k + 8, first + k * step)
    spare = entries + 16 * count
    is_done = _sort(keys, entries, spare, count, 0 if has_class(word(keys), address(tuple)) else -1)
    if is_done:
        for k in range(count):
            set_word(spare, 8 * (first + k * step), word(row, 8 * word(entries, 16 * k + 8)))
        memmove(row, spare, 8 * count)
    PyMem_Free(entries)
    return is_done


@routine(Effect.CALLS, Fails.RAISES)
def mapped(function: Obj, items: Obj) -> New:
    """For a list that the function cannot reach."""
    made = PyList_New(0)
    for k in range(size(items) if made else 0):
        result = PyObject_Vectorcall(function, word(items, LIST_ITEMS) + 8 * k, 1, 0)
        is_kept = result and append(made, result)
        Py_DecRef(result)
        if not is_kept:
            decref(made)
            return 0
    return made
