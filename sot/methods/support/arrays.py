# mypy: disable-error-code="empty-body"
"""The fields of NumPy's arrays, their elements, and the making of views and vectors."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numpy as np

from sot.backends.native.llvm import symbols
from sot.graph.layout import WRITE_FLAGS, WRITEABLE
from sot.methods.lowlevel.primitives import (
    byte,
    int32,
    likely,
    magnitude,
    scratch,
    set_double,
    set_word,
    unsigned_less,
    word,
)
from sot.methods.lowlevel.routines import (
    FAILED,
    Address,
    CInt,
    Effect,
    Fails,
    New,
    Obj,
    Routine,
    address,
    external,
    routine,
    spread,
)
from sot.methods.support.buffers import DOUBLE, SINGLE, TRUTH, store_float, store_int
from sot.methods.support.layout import SIZE, TUPLE_ITEMS, VALUE
from sot.methods.support.objects import decref, has_class, has_one_digit, held, one_digit
from sot.methods.support.scalars import kind_of_class

F = TypeVar("F", bound=Callable[..., Any])

_DATA, _RANK, _SHAPE, _STRIDES, _DESCRIPTOR, _FLAGS = 16, 24, 32, 40, 56, 64
#: In a dtype.
_SCALAR_CLASS, _BYTE_ORDER, _ITEM_SIZE = 16, 26, 40
_SWAPPED = ord(">")
C_CONTIGUOUS, ALIGNED = 0x1, 0x100


def of_numpy(function: F) -> F:
    """For the function of that name in NumPy's C API."""
    made = Routine(function, is_external=True)
    made.name = symbols.numpy_api(function.__name__)
    return cast(F, made)


@of_numpy
def PyArray_NewFromDescr(
    cls: Obj, dtype: int, rank: CInt, shape: int, strides: int, data: int, flags: CInt, template: int
) -> New: ...
@of_numpy
def PyArray_SetBaseObject(array: Obj, base: int) -> CInt: ...
@external(Effect.ALLOCATES, Fails.DECLINES)
def PyObject_GetItem(container: Obj, key: Obj) -> New: ...


@routine(inline=True)
def rank(array: Obj) -> int:
    return int32(array, _RANK)


@routine(inline=True)
def extent(array: Obj, axis: int) -> int:
    return word(word(array, _SHAPE), 8 * axis)


@routine(inline=True)
def stride(array: Obj, axis: int) -> int:
    return word(word(array, _STRIDES), 8 * axis)


@routine(inline=True)
def data_of(array: Obj) -> int:
    return word(array, _DATA)


@routine(inline=True)
def start_of(array: Obj) -> Address:
    return word(array, _DATA)


@routine(inline=True)
def dtype_of(array: Obj) -> Obj:
    return word(array, _DESCRIPTOR)


@routine(inline=True)
def flags_of(array: Obj) -> int:
    return int32(array, _FLAGS)


@routine()
def size(array: Obj) -> int:
    count = 1
    for axis in range(rank(array)):
        count *= extent(array, axis)
    return count


@routine(inline=True)
def further(data: int, index: int, step: int) -> int:
    return data + index * step


@routine(inline=True)
def place(owner: Obj, data: int) -> Address:
    """It keeps the owner alive."""
    return data


@routine(Effect.GROWS, inline=True)
def keep_until_here(value: Obj) -> None:
    pass


@routine(inline=True)
def item_size(dtype: Obj) -> int:
    return word(dtype, _ITEM_SIZE)


@routine(inline=True)
def scalar_class(dtype: Obj) -> int:
    return word(dtype, _SCALAR_CLASS)


@routine(inline=True)
def has_elements(dtype: Obj, cls: Obj) -> bool:
    return (scalar_class(dtype) == cls) & (byte(dtype, _BYTE_ORDER) != _SWAPPED)


@routine(fails=Fails.DECLINES, inline=True)
def kind_of(dtype: Obj) -> int:
    kind = kind_of_class(scalar_class(dtype))
    return kind if likely(kind != 0 and byte(dtype, _BYTE_ORDER) != _SWAPPED) else FAILED


@routine(inline=True)
def realigned(flags: int, places: int, alignment: int) -> int:
    return flags & ~ALIGNED if places & (alignment - 1) else flags | ALIGNED


@routine(inline=True)
def is_writable(flags: int) -> bool:
    return flags & WRITE_FLAGS == WRITEABLE


@routine(Effect.GROWS, Fails.DECLINES)
def _put_other_float(at: Address, kind: int, value: float) -> bool:
    """An array of ints takes its whole part."""
    if kind == SINGLE:
        return store_float(at, kind, value)
    if kind == TRUTH:
        return store_int(at, kind, int(value != 0.0))
    return magnitude(value) < 2.0**63 and store_int(at, kind, int(value))


@routine(Effect.GROWS, Fails.DECLINES, inline=True)
def put_float(at: Address, kind: int, value: float) -> bool:
    if kind != DOUBLE:
        return _put_other_float(at, kind, value)
    set_double(at, 0, value)
    return True


@routine(Effect.GROWS, Fails.DECLINES, inline=True)
def put_int(at: Address, kind: int, value: int) -> bool:
    if kind != -8:
        return store_int(at, kind, value)
    set_word(at, 0, value)
    return True


@routine(Effect.GROWS, Fails.DECLINES)
def put_number(at: Address, kind: int, value: float, is_int: bool) -> bool:
    return put_int(at, kind, int(value)) if is_int else put_float(at, kind, value)


@routine(fails=Fails.DECLINES)
def data_at(array: Obj, key: Obj, left: int) -> int:
    """For a tuple with an int for each axis but the last few."""
    if word(key, SIZE) + left != rank(array):
        return FAILED
    data = data_of(array)
    for axis in range(word(key, SIZE)):
        item = word(key, TUPLE_ITEMS + 8 * axis)
        if has_class(item, address(int)) and has_one_digit(item):
            index = one_digit(item)
        elif has_class(item, address(np.int64)):
            index = word(item, VALUE)
        else:
            return FAILED
        index += extent(array, axis) if index < 0 else 0
        if not unsigned_less(index, extent(array, axis)):
            return FAILED
        data += index * stride(array, axis)
    return data


@routine(fails=Fails.DECLINES)
def new_vector(dtype: Obj, count: int) -> New:
    shape = scratch(1)
    set_word(shape, 0, count)
    return PyArray_NewFromDescr(address(np.ndarray), held(dtype), 1, shape, 0, 0, 0, 0)


@routine(fails=Fails.DECLINES)
def _new_view(owner: Obj, dtype: Obj, flags: int, data: int, row: int, count: int) -> New:
    made = PyArray_NewFromDescr(address(np.ndarray), held(dtype), count >> 1, row, row + 4 * count, data, flags, 0)
    if made and PyArray_SetBaseObject(made, held(owner)):
        decref(made)
        return 0
    return made


@cache
def viewing(axes: int) -> Routine:
    """It takes the owner, the dtype, the flags, the address of the data, the extents and the strides."""
    return spread(_new_view, ["int"] * (2 * axes))


def view_of(owner: Any, dtype: Any, flags: int, data: int, *axes: int) -> Any:
    """The same, for Python code. Both functions use up a reference."""
    obj, number, pointer = ctypes.py_object, ctypes.c_int, ctypes.c_void_p
    make = ctypes.PYFUNCTYPE(obj, obj, obj, number, pointer, pointer, pointer, number, pointer)
    new, set_base = (symbols.address(cast(Routine, x).name) for x in (PyArray_NewFromDescr, PyArray_SetBaseObject))
    count = len(axes) // 2
    shape, strides = ((ctypes.c_ssize_t * count)(*each) for each in (axes[:count], axes[count:]))
    ctypes.pythonapi.Py_IncRef(obj(dtype))
    made = make(new)(np.ndarray, dtype, count, shape, strides, data, flags, None)
    ctypes.pythonapi.Py_IncRef(obj(owner))
    ctypes.PYFUNCTYPE(number, obj, obj)(set_base)(made, owner)
    return made
