# mypy: disable-error-code="empty-body"
"""Moves the elements of a short vector between registers and memory."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from sot.methods.lowlevel.primitives import bits_of, scratch, set_byte, set_half, set_int32, set_word, word
from sot.methods.lowlevel.routines import Address, Effect, Fails, New, Obj, address, instruction, routine, spread
from sot.methods.support.arrays import data_of, item_size, new_vector
from sot.methods.support.vectors import _PyDataType_GetArrFuncs

#: Where `PyArray_ArrFuncs` has it.
_DOT = 8 * 27


@routine(inline=True)
def _set(at: int, size: int, bits: int) -> None:
    if size == 8:
        set_word(at, 0, bits)
    elif size == 4:
        set_int32(at, 0, bits)
    elif size == 2:
        set_half(at, 0, bits)
    else:
        set_byte(at, 0, bits)


@routine(Effect.GROWS, inline=True)
def put(at: Address, size: int, bits: int) -> None:
    _set(at, size, bits)


@routine(fails=Fails.DECLINES)
def _filled(dtype: Obj, row: int, count: int) -> New:
    made, size = new_vector(dtype, count), item_size(dtype)
    for k in range(count if made else 0):
        _set(data_of(made) + k * size, size, word(row, 8 * k))
    return made


@cache
def making(count: int) -> Callable[..., New]:
    """It takes the dtype, and the bits of each element."""
    return spread(_filled, ["int"] * count)


@instruction(
    "{t} = inttoptr i64 {0} to ptr\ncall void {t}(i64 {1}, i64 {2}, i64 {3}, i64 {2}, i64 {4}, i64 {5}, i64 0)"
)
def _call_dot(function: int, first: int, step: int, second: int, out: int, count: int) -> None: ...


@cache
def dot(cls: type, count: int) -> Callable[..., bool]:
    """NumPy's own. It takes a cell for the result, and the bits of one vector's elements and then of the other's.

    Some kernels of BLAS round by how a vector is aligned, so before the bits come addresses with the same alignment.
    """
    dtype = np.dtype(cls)
    size = dtype.itemsize

    @routine(fails=Fails.DECLINES)
    def multiply(out: int, one: int, other: int, row: int, _: int) -> bool:
        room = scratch(24) + 15 & -16
        first, second = room + (one & 15), room + 80 + (other & 15)
        for k in range(count):
            _set(first + k * size, size, word(row, 8 * k))
            _set(second + k * size, size, word(row, 8 * (count + k)))
        _call_dot(word(_PyDataType_GetArrFuncs(address(dtype)), _DOT), first, size, second, out, count)
        return True

    return spread(multiply, ["int"] * 2 * count)


@routine(inline=True)
def are_ordered(first: float, second: float) -> bool:
    """Whether one is the greater, or they are the same number."""
    return (first < second) | (second < first) | (bits_of(first) == bits_of(second))
