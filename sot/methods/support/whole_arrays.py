"""Runs the inner loop of a ufunc over whole arrays, into a new one."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from sot.backends.native.support import ufunc_loops
from sot.methods.lowlevel.primitives import byte, scratch, set_byte, set_word, unaligned_word, word
from sot.methods.lowlevel.routines import Address, Effect, Fails, New, Obj, Routine, address, routine, spread
from sot.methods.support.arrays import PyArray_NewFromDescr, data_of
from sot.methods.support.objects import decref, held
from sot.methods.support.ufuncs import running


@routine(inline=True)
def _blank(dtype: Obj, rank: int, shape: int) -> New:
    return PyArray_NewFromDescr(address(np.ndarray), held(dtype), rank, shape, 0, 0, 0, 0)


@cache
def mapping(ufunc: np.ufunc, classes: tuple[type, ...], are_arrays: tuple[bool, ...], rank: int) -> Routine | None:
    """It takes the count of elements, the shape, and each array's place and stride or a scalar's bits and 0."""
    dtypes = [np.dtype(cls) for cls in classes]
    if (loop := ufunc_loops.find(ufunc, dtypes)) is None:
        return None
    run, operands, dtype = running(loop, dtypes[-1].kind != "f"), ufunc.nin, dtypes[-1]
    arrays, size = sum(is_array << k for k, is_array in enumerate(are_arrays)), dtype.itemsize

    @routine(fails=Fails.DECLINES)
    def apply(count: int, row: int, _: int) -> New:
        made, places, strides = _blank(address(dtype), rank, row), scratch(operands + 1), scratch(operands + 1)
        if not made:
            return 0
        for k in range(operands):
            at = row + 8 * rank + 16 * k
            set_word(places, 8 * k, word(at) if arrays >> k & 1 else at)
            set_word(strides, 8 * k, word(at, 8))
        set_word(places, 8 * operands, data_of(made))
        set_word(strides, 8 * operands, size)
        if count and not run(places, count, strides):
            decref(made)
            return 0
        return made

    pairs = [each for is_array in are_arrays for each in ("Address" if is_array else "int", "int")]
    return spread(apply, [*["int"] * rank, *pairs])


@cache
def multiplying(cls: type, rank: int) -> Callable[..., New]:
    """`matmul`. It takes both places, the result's shape, the three sizes, and the six strides of the matrices."""
    dtype = np.dtype(cls)
    loop = ufunc_loops.find(np.matmul, [dtype] * 3)
    assert loop
    run = running(loop, False, has_core=True)

    @routine(fails=Fails.DECLINES)
    def multiply(first: Address, second: Address, row: int, _: int) -> New:
        made, places, sizes, strides = _blank(address(dtype), rank, row), scratch(3), scratch(4), scratch(9)
        if not made:
            return 0
        set_word(sizes, 0, 1)
        for k in range(3):
            set_word(places, 8 * k, first if k == 0 else second if k == 1 else data_of(made))
            set_word(sizes, 8 + 8 * k, word(row, 8 * (rank + k)))
            set_word(strides, 8 * k, 0)
        for k in range(6):
            set_word(strides, 24 + 8 * k, word(row, 8 * (rank + 3 + k)))
        if not run(places, sizes, strides):
            decref(made)
            return 0
        return made

    return spread(multiply, ["int"] * (rank + 9))


@routine(Effect.GROWS)
def copy(target: Address, step: int, source: Address, source_step: int, count: int, size: int) -> None:
    """The two must be the same elements, or lie apart."""
    for k in range(count):
        if size == 8:
            set_word(target + k * step, 0, unaligned_word(source + k * source_step))
        else:
            for part in range(size):
                set_byte(target + k * step, part, byte(source + k * source_step, part))


@routine(inline=True)
def can_copy(target: Address, step: int, source: Address, source_step: int, count: int) -> bool:
    if target == source and step == source_step:
        return True
    return step > 0 and source_step > 0 and (target + count * step <= source or source + count * source_step <= target)
