# mypy: disable-error-code="empty-body"
"""Compares objects whose comparison runs no Python code: numbers, strings, sequences of them, and plain instances."""

from __future__ import annotations

import numpy as np

from sot.methods.lowlevel.primitives import byte, double, likely, word
from sot.methods.lowlevel.routines import FAILED, CInt, Fails, Obj, address, external, routine
from sot.methods.support import layout
from sot.methods.support.layout import ASCII_ITEMS, LIST_ITEMS, SIZE, TUPLE_ITEMS, TYPE, TYPE_COMPARE, VALUE
from sot.methods.support.objects import has_class, has_one_digit, one_digit

#: `UNORDERED` objects differ, and `<` either raises or meets a NaN. Only CPython can compare `UNKNOWN` ones.
LESS, EQUAL, GREATER, UNORDERED, UNKNOWN = -1, 0, 1, 2, 3
_NUMBER, _TEXT, _BYTES, _TUPLE, _LIST, _IDENTITY, _OTHER = range(7)
#: Sequences that nest deeper are left to CPython, which has a limit of its own.
DEEPEST = 12
_LT, _EQ, _GT = 0, 2, 4


@external()
def PyObject_RichCompareBool(first: Obj, second: Obj, test: CInt) -> CInt: ...
@external()
def memcmp(first: int, second: int, size: int) -> CInt: ...


@routine(inline=True)
def is_ascii(text: Obj) -> bool:
    """And so has one byte for each character, at `ASCII_ITEMS`."""
    return byte(text, layout.TEXT_STATE) & layout.COMPACT_ASCII == layout.COMPACT_ASCII


@routine(inline=True)
def _sign(first: int, second: int) -> int:
    return int(first > second) - int(first < second)


@routine()
def _family(value: Obj) -> int:
    """A subclass belongs to that of its base unless it compares in its own way."""
    slot = word(word(value, TYPE), TYPE_COMPARE)
    if slot == word(address(tuple), TYPE_COMPARE):
        return _TUPLE
    if slot == word(address(str), TYPE_COMPARE):
        return _TEXT
    if slot == word(address(int), TYPE_COMPARE) or slot == word(address(float), TYPE_COMPARE):
        return _NUMBER
    if slot == word(address(object), TYPE_COMPARE) or value == address(None):
        return _IDENTITY
    if slot == word(address(list), TYPE_COMPARE):
        return _LIST
    return _BYTES if slot == word(address(bytes), TYPE_COMPARE) else _OTHER


@routine(inline=True)
def _is_whole(value: Obj) -> bool:
    return has_class(value, address(np.int64)) or (has_class(value, address(int)) and has_one_digit(value))


@routine(inline=True)
def _whole(value: Obj) -> int:
    return word(value, VALUE) if has_class(value, address(np.int64)) else one_digit(value)


@routine()
def _order_with_numpy(first: Obj, second: Obj) -> int:
    """For its `int64` and `float64`, beside their like."""
    if _is_whole(first) and _is_whole(second):
        return _sign(_whole(first), _whole(second))
    if not (has_class(first, address(np.float64)) or has_class(first, address(float))):
        return UNKNOWN
    if not (has_class(second, address(np.float64)) or has_class(second, address(float))):
        return UNKNOWN
    x, y = double(first, VALUE), double(second, VALUE)
    return LESS if x < y else GREATER if x > y else EQUAL if x == y else UNORDERED


@routine()
def _order_of_others(first: Obj, second: Obj, depth: int, is_tested: bool) -> int:
    family, other = _family(first), _family(second)
    if family == _OTHER or other == _OTHER:
        return _order_with_numpy(first, second) if is_tested else UNKNOWN
    if family != other:
        # Under `-b`, this warns.
        return UNKNOWN if family == _BYTES or other == _BYTES else UNORDERED
    if family == _IDENTITY:
        return UNORDERED
    if family == _TUPLE or family == _LIST:
        if depth >= DEEPEST:
            return UNKNOWN
        left = first + TUPLE_ITEMS if family == _TUPLE else word(first, LIST_ITEMS)
        right = second + TUPLE_ITEMS if family == _TUPLE else word(second, LIST_ITEMS)
        size, other_size = word(first, SIZE), word(second, SIZE)
        for k in range(size if size < other_size else other_size):
            found = (
                order(word(left, 8 * k), word(right, 8 * k), depth + 1, is_tested)
                if word(left, 8 * k) != word(right, 8 * k)
                else 0
            )
            if found:
                return found
        return _sign(size, other_size)
    if PyObject_RichCompareBool(first, second, _EQ):
        return EQUAL
    if PyObject_RichCompareBool(first, second, _LT):
        return LESS
    return GREATER if PyObject_RichCompareBool(first, second, _GT) else UNORDERED


@routine()
def order(first: Obj, second: Obj, depth: int, is_tested: bool) -> int:
    """As for the items of two sequences, where any object equals itself.

    NumPy's scalars answer with its own bools, so they count only where the answer `is_tested` and not handed on.
    """
    if first == second:
        return EQUAL
    cls = word(first, TYPE)
    if cls == word(second, TYPE):
        if cls == address(int) and has_one_digit(first) and has_one_digit(second):
            return _sign(one_digit(first), one_digit(second))
        if cls == address(float):
            x, y = double(first, VALUE), double(second, VALUE)
            return LESS if x < y else GREATER if x > y else EQUAL if x == y else UNORDERED
        if cls == address(str) and is_ascii(first) and is_ascii(second):
            size, other_size = word(first, SIZE), word(second, SIZE)
            found = byte(first, ASCII_ITEMS) - byte(second, ASCII_ITEMS)
            if not found and size > 1:
                found = memcmp(first + ASCII_ITEMS, second + ASCII_ITEMS, size if size < other_size else other_size)
            return _sign(found, 0) if found else _sign(size, other_size)
    return _order_of_others(first, second, depth, is_tested)


@routine(fails=Fails.DECLINES, inline=True)
def equality(first: Obj, second: Obj) -> int:
    """1 or 0, as a container finds it."""
    if first == second:
        return 1
    found = order(first, second, 0, True)
    return FAILED if found == UNKNOWN else int(found == EQUAL)


@routine(inline=True)
def is_same_ascii(first: Obj, second: Obj) -> bool:
    """Whole words are read, as the characters start at one and are followed by a zero."""
    size = word(first, SIZE)
    if size != word(second, SIZE):
        return False
    last = ASCII_ITEMS + (size & -8)
    for offset in range(ASCII_ITEMS, last, 8):
        if word(first, offset) != word(second, offset):
            return False
    return (word(first, last) ^ word(second, last)) & ((1 << 8 * (size & 7)) - 1) == 0


@routine(fails=Fails.DECLINES)
def _ordering(first: Obj, second: Obj, is_tested: bool) -> int:
    if first == second and _family(first) >= _IDENTITY:
        return FAILED
    found = order(first, second, 0, is_tested)
    return FAILED if found > GREATER else found


@routine(fails=Fails.DECLINES, inline=True)
def ordering(first: Obj, second: Obj) -> int:
    """`LESS`, `EQUAL` or `GREATER`, as the operators find it."""
    return _ordering(first, second, False)


@routine(fails=Fails.DECLINES, inline=True)
def is_less(first: Obj, second: Obj) -> int:
    """1 or 0. It is quick where numbers decide, alone or in tuples."""
    left, right, offset, end = first, second, TUPLE_ITEMS, 0
    if has_class(left, address(tuple)) and has_class(right, address(tuple)):
        size, other_size = word(left, SIZE), word(right, SIZE)
        end = TUPLE_ITEMS + 8 * (size if size < other_size else other_size)
        if likely(offset < end):
            left, right = word(first, offset), word(second, offset)
    while True:
        if has_class(left, address(float)) and has_class(right, address(float)):
            x, y = double(left, VALUE), double(right, VALUE)
            if likely((x < y) | (x > y)):
                return int(x < y)
            if x != y:
                break
        elif has_class(left, address(int)) and has_class(right, address(int)):
            if not likely(has_one_digit(left) and has_one_digit(right)):
                break
            if one_digit(left) != one_digit(right):
                return int(one_digit(left) < one_digit(right))
        else:
            break
        offset += 8
        if offset >= end:
            break
        left, right = word(first, offset), word(second, offset)
    found = _ordering(first, second, True)
    return FAILED if found == FAILED else int(found == LESS)
