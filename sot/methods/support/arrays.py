# mypy: disable-error-code="empty-body"
"""The elements of NumPy's arrays, and its scalars."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from sot.graph.layout import WRITE_FLAGS, WRITEABLE
from sot.methods.lowlevel.primitives import double, int32, magnitude, set_double, uint32, word
from sot.methods.lowlevel.routines import FAILED, Address, Fails, New, Obj, address, external, routine
from sot.methods.support.buffers import DOUBLE, SINGLE, TRUTH, load_int, store_int
from sot.methods.support.layout import VALUE

_DATA, _RANK, _SHAPE, _STRIDES, _DESCRIPTOR, _FLAGS = 16, 24, 32, 40, 56, 64
#: In a dtype: the class of its scalars, and a word with its kind, its letter and its byte order.
_SCALAR_CLASS, _LETTERS = 16, 24
_SWAPPED = ord(">")

#: The classes of scalars that live in registers, with their kinds as `buffers` has them.
KINDS: dict[type, int] = {np.float64: DOUBLE, np.bool_: TRUTH} | {
    cls: np.dtype(cls).itemsize * (-1 if np.dtype(cls).kind == "i" else 1)
    for cls in (np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32)
}


@external(fails=Fails.DECLINES)
def PyType_GenericAlloc(cls: Obj, items: int) -> New: ...


@routine(inline=True)
def rank(array: Obj) -> int:
    return int32(array, _RANK)


@routine(inline=True)
def extent(array: Obj, axis: int) -> int:
    return word(word(array, _SHAPE), 8 * axis)


@routine(inline=True)
def further(offset: int, array: Obj, axis: int, index: int) -> int:
    return offset + index * word(word(array, _STRIDES), 8 * axis)


@routine(inline=True)
def place(array: Obj, offset: int) -> Address:
    return word(array, _DATA) + offset


@routine(inline=True)
def has_elements(array: Obj, cls: Obj) -> bool:
    dtype = word(array, _DESCRIPTOR)
    return (word(dtype, _SCALAR_CLASS) == cls) & (uint32(dtype, _LETTERS) >> 16 & 0xFF != _SWAPPED)


@routine(fails=Fails.DECLINES)
def kind_to_write(array: Obj) -> int:
    if uint32(array, _FLAGS) & WRITE_FLAGS != WRITEABLE:
        return FAILED
    if has_elements(array, address(np.float64)):
        return DOUBLE
    if has_elements(array, address(np.int64)):
        return -8
    if has_elements(array, address(np.bool_)):
        return TRUTH
    if has_elements(array, address(np.int32)):
        return -4
    if has_elements(array, address(np.uint8)):
        return 1
    if has_elements(array, address(np.float32)):
        return SINGLE
    if has_elements(array, address(np.int8)):
        return -1
    if has_elements(array, address(np.int16)):
        return -2
    if has_elements(array, address(np.uint16)):
        return 2
    return 4 if has_elements(array, address(np.uint32)) else FAILED


@routine(fails=Fails.DECLINES)
def box_double(value: float) -> New:
    made = PyType_GenericAlloc(address(np.float64), 0)
    if made:
        set_double(made, VALUE, value)
    return made


@routine(inline=True)
def box_truth(value: bool) -> Obj:
    return address(np.True_) if value else address(np.False_)


@routine(inline=True)
def unbox_truth(value: Obj) -> bool:
    return value == address(np.True_)


@routine(inline=True)
def unbox_double(value: Obj) -> float:
    return double(value, VALUE)


def int_boxes(cls: type) -> tuple[Callable[..., Any], Callable[..., Any]]:
    kind = KINDS[cls]

    @routine(fails=Fails.DECLINES)
    def box(value: int) -> New:
        made = PyType_GenericAlloc(address(cls), 0)
        if made:
            store_int(made + VALUE, kind, value)
        return made

    @routine(fails=Fails.DECLINES, inline=True)
    def unbox(value: Obj) -> int:
        return load_int(value + VALUE, kind)

    return box, unbox


@routine(inline=True)
def is_silent(result: float, first: float, second: float, may_underflow: bool) -> bool:
    """Whether NumPy would have no floating-point error to report."""
    size = magnitude(result)
    if sys.float_info.min < size < math.inf:
        return True
    has_infinity = magnitude(first) == math.inf or magnitude(second) == math.inf
    if size == math.inf:
        return has_infinity
    if size != size:
        return first != first or second != second
    return not may_underflow or first == 0.0 or second == 0.0 or has_infinity
