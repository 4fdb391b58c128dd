# mypy: disable-error-code="empty-body"
"""Parses, rounds and writes decimal numbers. The common cases are exact in doubles, and CPython has the rest."""

from __future__ import annotations

import array
import math

from sot.methods.lowlevel.primitives import (
    bits_of,
    byte,
    copysign,
    double,
    magnitude,
    scratch,
    set_byte,
    set_word,
    unsigned_less,
    word,
)
from sot.methods.lowlevel.routines import FAILED, Effect, Fails, New, Obj, address, external, routine
from sot.methods.support.comparisons import is_ascii
from sot.methods.support.layout import ARRAY_ITEMS, ASCII_ITEMS, SIZE
from sot.methods.support.mathematics import fused, nearest
from sot.methods.support.objects import (
    EXACT,
    PyErr_Clear,
    PyObject_Vectorcall,
    box_float,
    box_int,
    decref,
    unbox_float,
    unbox_int,
)
from sot.methods.support.text import blank_text, character, memcpy

#: A double holds the powers of ten up to this one.
MOST_PLACES = 22
_TENS = array.array("d", [10**k for k in range(MOST_PLACES + 1)])


@external(fails=Fails.DECLINES)
def PyNumber_Long(text: Obj) -> New: ...
@external(fails=Fails.DECLINES)
def PyFloat_FromString(text: Obj) -> New: ...
@external(fails=Fails.DECLINES)
def PyObject_Format(value: Obj, spec: Obj) -> New: ...


@routine(inline=True)
def _power_of_ten(exponent: int) -> float:
    return double(word(address(_TENS), ARRAY_ITEMS), 8 * exponent)


@routine()
def _small_int(text: Obj) -> int:
    """`FAILED` unless it is just 1 to 18 digits, perhaps after a minus."""
    length, value = word(text, SIZE), 0
    if not (0 < length <= 18 and is_ascii(text)):
        return FAILED
    is_negative = length > 1 and byte(text, ASCII_ITEMS) == ord("-")
    for k in range(int(is_negative), length):
        digit = byte(text, ASCII_ITEMS + k) - ord("0")
        if not unsigned_less(digit, 10):
            return FAILED
        value = 10 * value + digit
    return -value if is_negative else value


@routine(fails=Fails.DECLINES)
def int_of(text: Obj) -> int:
    value = _small_int(text)
    if value != FAILED:
        return value
    boxed = PyNumber_Long(text)
    if not boxed:
        return FAILED
    value = unbox_int(boxed)
    decref(boxed)
    return value


@routine()
def _short_float(text: Obj) -> float:
    """A NaN unless it is a few digits, with a minus or a point. The quotient of two exact doubles rounds once."""
    length, whole, point = word(text, SIZE), 0, -1
    if not (0 < length <= 18 and is_ascii(text)):
        return math.nan
    first = int(byte(text, ASCII_ITEMS) == ord("-"))
    for k in range(first, length):
        digit = byte(text, ASCII_ITEMS + k) - ord("0")
        if unsigned_less(digit, 10):
            whole = 10 * whole + digit
        elif digit == ord(".") - ord("0") and point < 0:
            point = k
        else:
            return math.nan
    if whole > EXACT or length == first + int(point >= 0):
        return math.nan
    value = whole / _power_of_ten(length - 1 - point if point >= 0 else 0)
    return -value if first else value


@routine(fails=Fails.DECLINES)
def float_of(text: Obj) -> float:
    value = _short_float(text)
    if value == value:
        return value
    boxed = PyFloat_FromString(text)
    if not boxed:
        return math.nan
    value = unbox_float(boxed)
    decref(boxed)
    return value


@routine(Effect.ALLOCATES)
def tried_int(text: Obj) -> int:
    """`FAILED` where `int_of` declines."""
    value = int_of(text)
    if value == FAILED:
        PyErr_Clear()
    return value


@routine(Effect.ALLOCATES)
def tried_float(text: Obj) -> float:
    """A NaN where `float_of` declines."""
    value = float_of(text)
    if value != value:
        PyErr_Clear()
    return value


@routine()
def _scaled(value: float, places: int) -> float:
    """The whole number nearest to the exact `value * 10**places`, or a NaN if that is too large."""
    if not unsigned_less(places, MOST_PLACES + 1):
        return math.nan
    scale = _power_of_ten(places)
    product = value * scale
    if not magnitude(product) < EXACT / 2:
        return math.nan
    whole = nearest(product)
    if magnitude(product - whole) != 0.5:
        return whole
    # Only the rounded product may be a tie.
    lost = fused(value, scale, -product)
    return whole if lost == 0.0 else copysign(product + copysign(0.5, lost), value)


@routine(fails=Fails.DECLINES)
def rounded(value: float, places: int) -> float:
    whole = _scaled(value, places)
    if whole == whole:
        return whole / _power_of_ten(places)
    args, result = scratch(2), math.nan
    set_word(args, 0, box_float(value))
    set_word(args, 8, box_int(places))
    if word(args) and word(args, 8):
        boxed = PyObject_Vectorcall(address(round), args, 2, 0)
        decref(word(args))
        decref(word(args, 8))
        if boxed:
            result = unbox_float(boxed)
            decref(boxed)
    return result


@routine(fails=Fails.DECLINES)
def _written(value: int, is_negative: bool, places: int) -> New:
    """The digits of an int, of which that many come after a point."""
    room, start = scratch(4), 32
    while value or places >= 0:
        start -= 1
        set_byte(room, start, ord("0") + (-(value % 10) if value < 0 else value % 10))
        value //= 10
        places -= 1
        if not places:
            start -= 1
            set_byte(room, start, ord("."))
    if is_negative:
        start -= 1
        set_byte(room, start, ord("-"))
    made = blank_text(32 - start)
    if made:
        memcpy(made + ASCII_ITEMS, room + start, 32 - start)
    return made


@routine(fails=Fails.DECLINES, inline=True)
def digits_of(value: int) -> New:
    return character(ord("0") + value) if unsigned_less(value, 10) else _written(value, value < 0, 0)


@routine(fails=Fails.DECLINES)
def fixed_point(value: float, places: int, spec: Obj) -> New:
    """The spec says the same to `format`."""
    whole = _scaled(value, places)
    if whole == whole:
        return _written(int(whole), bits_of(value) < 0, places)
    boxed = box_float(value)
    if not boxed:
        return 0
    made = PyObject_Format(boxed, spec)
    decref(boxed)
    return made
