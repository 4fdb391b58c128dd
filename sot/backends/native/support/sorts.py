"""The functions that NumPy sorts with. Code from the disk cache finds them here, without importing the emitter."""

import ctypes
from functools import cache, partial
from typing import Any

import numpy as np

from sot.backends.native.llvm import symbols

#: Where `PyArray_ArrFuncs` has the sorts, in words. Each has a quick kind, a heapsort and a stable kind.
_FIELDS = {"sort": 33, "argsort": 36}


@cache
def symbol(name: str, dtype: np.dtype[Any], stable: bool) -> str:
    """That of a function for a contiguous vector. It is empty if NumPy has none."""
    getter = symbols.address(symbols.numpy_api("_PyDataType_GetArrFuncs"))
    table = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_size_t), ctypes.py_object)(getter)(dtype)
    if not (address := table[_FIELDS[name] + 2 * stable]):
        return ""
    own = f"sot.numpy.{'stable_' * stable}{name}.{dtype.name}"
    return symbols.register(own, address, partial(symbol, name, dtype, stable))
