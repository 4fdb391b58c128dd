# mypy: disable-error-code="empty-body"
"""Compares objects whose comparison runs no Python code: numbers, strings, sequences of them, and plain instances."""

from __future__ import annotations

import math

import numpy as np

from sot.methods.lowlevel.primitives import byte, double, likely, single, unsigned_less, word
from sot.methods.lowlevel.routines import FAILED, CInt, Fails, Obj, address, external, routine
from sot.methods.support import layout
from sot.methods.support.buffers import DOUBLE, SINGLE, holds_floats, load_float, load_int
from sot.methods.support.layout import ASCII_ITEMS, LIST_ITEMS, SIZE, TUPLE_ITEMS, TYPE, TYPE_COMPARE, VALUE
from sot.methods.support.objects import EXACT, has_class, has_one_digit, one_digit, unbox_int
from sot.methods.support.scalars import kind_of_class, narrowed
from sot.methods.support.times import counted_in, finer_unit, is_time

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
def _order_of_floats(x: float, y: float) -> int:
    return LESS if x < y else GREATER if x > y else EQUAL if x == y else UNORDERED


@routine(inline=True)
def _order_of_counts(x: int, y: int) -> int:
    return UNKNOWN if x == FAILED or y == FAILED else _sign(x, y)


@routine(inline=True)
def _kind_of(value: Obj) -> int:
    return DOUBLE if has_class(value, address(float)) else kind_of_class(word(value, TYPE))


@routine()
def _whole(value: Obj, kind: int) -> int:
    """`FAILED` for what is no int of Python's or NumPy's, or a large one."""
    if kind:
        return load_int(value + VALUE, kind)
    return unbox_int(value) if has_class(value, address(int)) or has_class(value, address(bool)) else FAILED


@routine()
def _real(value: Obj, kind: int, other: int) -> float:
    """A NaN if NumPy would round it to compare it with one of the `other` kind."""
    if holds_floats(kind):
        real = load_float(value + VALUE, kind)
    else:
        whole = _whole(value, kind)
        real = float(whole) if unsigned_less(whole + EXACT, 2 * EXACT) else math.nan
    return real if other != SINGLE or has_class(value, address(np.float64)) or narrowed(real) == real else math.nan


@routine()
def _order_with_numpy(first: Obj, second: Obj) -> int:
    if is_time(first) and has_class(second, word(first, TYPE)):
        unit = finer_unit(first, second)
        return _order_of_counts(counted_in(first, unit), counted_in(second, unit))
    kind, other = _kind_of(first), _kind_of(second)
    if kind == 8 and other == 8:
        return _sign(word(first, VALUE) ^ FAILED, word(second, VALUE) ^ FAILED)
    if kind == other and holds_floats(kind):
        return _order_of_floats(load_float(first + VALUE, kind), load_float(second + VALUE, kind))
    if holds_floats(kind) or holds_floats(other):
        found = _order_of_floats(_real(first, kind, other), _real(second, other, kind))
        return UNKNOWN if found == UNORDERED else found
    return _order_of_counts(_whole(first, kind), _whole(second, other))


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
        if cls == address(float) or (cls == address(np.float64) and is_tested):
            return _order_of_floats(double(first, VALUE), double(second, VALUE))
        if cls == address(np.int64) and is_tested:
            return _sign(word(first, VALUE), word(second, VALUE))
        if cls == address(np.float32) and is_tested:
            return _order_of_floats(single(first, VALUE), single(second, VALUE))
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
        return EQUAL if is_tested and _order_with_numpy(first, first) == EQUAL else FAILED
    found = order(first, second, 0, is_tested)
    return FAILED if found > GREATER else found


@routine(fails=Fails.DECLINES, inline=True)
def ordering(first: Obj, second: Obj, is_tested: bool) -> int:
    """`LESS`, `EQUAL` or `GREATER`, as the operators find it."""
    return _ordering(first, second, is_tested)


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
        cls = word(left, TYPE)
        if cls != word(right, TYPE):
            break
        if cls == address(float) or cls == address(np.float64):
            x, y = double(left, VALUE), double(right, VALUE)
            if likely((x < y) | (x > y)):
                return int(x < y)
            if x != y:
                break
        elif cls == address(int):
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
