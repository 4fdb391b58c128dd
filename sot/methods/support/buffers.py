# mypy: disable-error-code="empty-body"
"""Bytes, bytearrays and the arrays of the `array` module."""

from __future__ import annotations

import array
import math

from sot.methods.lowlevel.primitives import (
    byte,
    double,
    half,
    int8,
    int16,
    int32,
    magnitude,
    set_byte,
    set_double,
    set_half,
    set_int32,
    set_single,
    set_word,
    single,
    uint32,
    unsigned_less,
    word,
)
from sot.methods.lowlevel.routines import FAILED, Address, Effect, Fails, New, Obj, address, routine
from sot.methods.support.control import PyBytes_FromStringAndSize
from sot.methods.support.layout import BYTES_ITEMS, SIZE
from sot.methods.support.objects import held

_BYTEARRAY_START = 40
_ARRAY_ITEMS, _ARRAY_KIND = 24, 40
_SAMPLES = {code: array.array(code) for code in "bBhHiIlLqQfd"}
#: What a kind of element is called here: its size, negated if it has a sign, or one of these.
SINGLE, DOUBLE, TRUTH = 16, 17, 18


@routine(inline=True)
def byte_of_bytes(data: Obj, index: int) -> int:
    return byte(data, BYTES_ITEMS + index)


@routine(inline=True)
def place_in_bytearray(data: Obj, index: int) -> Address:
    return word(data, _BYTEARRAY_START) + index


@routine(fails=Fails.DECLINES)
def part_of_bytes(data: Obj, start: int, stop: int) -> New:
    if stop - start == word(data, SIZE):
        return held(data)
    return PyBytes_FromStringAndSize(data + BYTES_ITEMS + start, stop - start if stop > start else 0)


@routine(fails=Fails.DECLINES)
def unsigned_from(data: Obj, is_big_endian: bool) -> int:
    length, value = word(data, SIZE), 0
    for k in range(length):
        if value >> 55:
            return FAILED
        value = value << 8 | byte_of_bytes(data, k if is_big_endian else length - 1 - k)
    return value


@routine(inline=True)
def _is_like(items: Obj, sample: Obj) -> bool:
    return word(items, _ARRAY_KIND) == word(sample, _ARRAY_KIND)


@routine(fails=Fails.DECLINES)
def kind_of(items: Obj) -> int:
    if _is_like(items, address(_SAMPLES["d"])):
        return DOUBLE
    if _is_like(items, address(_SAMPLES["i"])):
        return -4
    if _is_like(items, address(_SAMPLES["l"])):
        return -_SAMPLES["l"].itemsize
    if _is_like(items, address(_SAMPLES["q"])):
        return -8
    if _is_like(items, address(_SAMPLES["B"])):
        return 1
    if _is_like(items, address(_SAMPLES["b"])):
        return -1
    if _is_like(items, address(_SAMPLES["f"])):
        return SINGLE
    if _is_like(items, address(_SAMPLES["h"])):
        return -2
    if _is_like(items, address(_SAMPLES["H"])):
        return 2
    if _is_like(items, address(_SAMPLES["I"])):
        return 4
    if _is_like(items, address(_SAMPLES["L"])):
        return _SAMPLES["L"].itemsize
    return 8 if _is_like(items, address(_SAMPLES["Q"])) else FAILED


@routine(inline=True)
def place_in_array(items: Obj, index: int, kind: int) -> Address:
    size = 8 if kind == DOUBLE else 4 if kind == SINGLE else -kind if kind < 0 else kind
    return word(items, _ARRAY_ITEMS) + index * size


@routine(fails=Fails.DECLINES, inline=True)
def load_int(place: Address, kind: int) -> int:
    if kind == -8:
        return word(place)
    if kind == -4:
        return int32(place)
    if kind == 1 or kind == TRUTH:
        return byte(place)
    if kind == -1:
        return int8(place)
    if kind == -2:
        return int16(place)
    if kind == 2:
        return half(place)
    if kind == 4:
        return uint32(place)
    return word(place) if kind == 8 and word(place) >= 0 else FAILED


@routine(inline=True)
def load_float(place: Address, kind: int) -> float:
    return double(place) if kind == DOUBLE else single(place)


@routine(inline=True)
def holds_floats(kind: int) -> bool:
    return kind == DOUBLE or kind == SINGLE


@routine(inline=True)
def fits(value: int, kind: int) -> bool:
    """For a kind of int."""
    if kind == -8 or kind == 8:
        return kind < 0 or value >= 0
    return unsigned_less(value + (1 << -8 * kind - 1 if kind < 0 else 0), 1 << 8 * (-kind if kind < 0 else kind))


@routine(Effect.GROWS, Fails.DECLINES)
def store_float(place: Address, kind: int, value: float) -> bool:
    """It declines what would overflow or underflow."""
    if kind == DOUBLE:
        set_double(place, 0, value)
        return True
    size = magnitude(value)
    if kind != SINGLE or not (1e-37 < size < 1e38 or size == 0.0 or not size < math.inf):
        return False
    set_single(place, 0, value)
    return True


@routine(Effect.GROWS, Fails.DECLINES)
def store_int(place: Address, kind: int, value: int) -> bool:
    if kind == TRUTH:
        set_byte(place, 0, value != 0)
    elif holds_floats(kind):
        return unsigned_less(value + (1 << 53), 1 << 54) and store_float(place, kind, float(value))
    elif not fits(value, kind):
        return False
    elif kind == -8 or kind == 8:
        set_word(place, 0, value)
    elif kind == -4 or kind == 4:
        set_int32(place, 0, value)
    elif kind == -1 or kind == 1:
        set_byte(place, 0, value)
    else:
        set_half(place, 0, value)
    return True


@routine(Effect.GROWS, inline=True)
def store_byte(place: Address, value: int) -> None:
    set_byte(place, 0, value)
