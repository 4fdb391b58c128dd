# mypy: disable-error-code="empty-body"
"""The items of structured arrays, and their fields."""

from __future__ import annotations

import ctypes
from typing import Any, cast

from sot.backends.native.llvm import symbols
from sot.methods.lowlevel.primitives import word
from sot.methods.lowlevel.routines import Fails, New, Obj, Routine, routine
from sot.methods.support.arrays import of_numpy
from sot.methods.support.layout import SIZE, TUPLE_ITEMS
from sot.methods.support.objects import PyDict_GetItemWithError, has_one_digit, one_digit

#: In an `np.void`.
_DATA, _DESCRIPTOR = 24, 32
#: In its dtype.
_FIELDS, _NAMES = 96, 104


@of_numpy
def PyArray_Scalar(data: int, dtype: Obj, base: Obj) -> New: ...


@routine(fails=Fails.DECLINES, inline=True)
def new_record(array: Obj, dtype: Obj, data: int) -> New:
    return PyArray_Scalar(data, dtype, array)


def record_of(array: Any, dtype: Any, data: int) -> Any:
    """The same, for Python code."""
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.py_object)
    return signature(symbols.address(cast(Routine, PyArray_Scalar).name))(data, dtype, array)


@routine(inline=True)
def data_of(record: Obj) -> int:
    return word(record, _DATA)


@routine(inline=True)
def dtype_of(record: Obj) -> Obj:
    return word(record, _DESCRIPTOR)


@routine(inline=True)
def is_structured(dtype: Obj) -> bool:
    """For a dtype of `np.void`."""
    return word(dtype, _NAMES) != 0


@routine(inline=True)
def field_count(dtype: Obj) -> int:
    return word(word(dtype, _NAMES), SIZE)


@routine(inline=True)
def name_at(dtype: Obj, index: int) -> Obj:
    return word(word(dtype, _NAMES), TUPLE_ITEMS + 8 * index)


@routine(fails=Fails.DECLINES, inline=True)
def field(dtype: Obj, name: Obj) -> Obj:
    """A tuple that starts with its dtype and its offset."""
    found = PyDict_GetItemWithError(word(dtype, _FIELDS), name)
    return found if found and has_one_digit(word(found, TUPLE_ITEMS + 8)) else 0


@routine(inline=True)
def data_in(data: int, field: Obj) -> int:
    return data + one_digit(word(field, TUPLE_ITEMS + 8))
