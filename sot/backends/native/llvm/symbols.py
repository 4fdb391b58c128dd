"""Names for addresses outside the generated code. IR holds only the names, so its object code can be cached on disk."""

import ctypes
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from typing import TypeAlias

from numpy._core import _multiarray_umath

#: Positions in the table of `numpy/__multiarray_api.h`, which are part of NumPy's ABI.
NUMPY_API = {
    "PyArray_Type": 2,
    "PyArrayDescr_Type": 3,
    "PyBoolArrType_Type": 8,
    "_PyArrayScalar_BoolValues": 9,
    "PyByteArrType_Type": 20,
    "PyShortArrType_Type": 21,
    "PyIntArrType_Type": 22,
    "PyLongArrType_Type": 23,
    "PyLongLongArrType_Type": 24,
    "PyUByteArrType_Type": 25,
    "PyUShortArrType_Type": 26,
    "PyUIntArrType_Type": 27,
    "PyULongArrType_Type": 28,
    "PyULongLongArrType_Type": 29,
    "PyFloatArrType_Type": 30,
    "PyDoubleArrType_Type": 31,
    "PyCFloatArrType_Type": 33,
    "PyCDoubleArrType_Type": 34,
    "PyArray_DescrFromType": 45,
    "PyArray_CopyInto": 50,
    "PyArray_Scalar": 60,
    "PyArray_ScalarAsCtype": 62,
    "PyArray_Return": 76,
    "PyArray_NewCopy": 85,
    "PyArray_UpdateFlags": 92,
    "PyArray_New": 93,
    "PyArray_NewFromDescr": 94,
    "PyArray_Newshape": 135,
    "PyArray_View": 137,
    "PyArray_EquivTypes": 182,
    "PyArray_Zeros": 183,
    "PyArray_Empty": 184,
    "PyHalfArrType_Type": 217,
    "PyArray_SetBaseObject": 282,
    "PyDataMem_NEW": 288,
    "PyDataMem_FREE": 289,
    "PyDataMem_NEW_ZEROED": 299,
    "PyDataMem_SetHandler": 304,
    "PyDataMem_GetHandler": 305,
    "PyDataMem_DefaultHandler": 306,
    "_PyDataType_GetArrFuncs": 365,
}
#: Likewise for `numpy/__ufunc_api.h`.
UFUNC_API = {"PyUFunc_getfperr": 28}
#: Windows has these functions of C in its headers, which call others.
_ALIASES = {"timespec_get": "_timespec64_get", "hypotf": "_hypotf"} if sys.platform == "win32" else {}


#: Registers a name. It is pickled, so that code from the disk cache can be linked though no IR was written for it.
Origin: TypeAlias = Callable[[], object]
origins: dict[str, Origin] = {}
_addresses: dict[str, int] = {}


def promise(names: Iterable[str], origin: Origin) -> None:
    """`origin` is called when code that refers to one of the names is loaded, unless they are registered by then."""
    origins.update(dict.fromkeys(names, origin))


def register(name: str, address: int, origin: Origin | None = None) -> str:
    """Makes `@name` stand for the address in all code that is loaded from now on, and returns the name."""
    _addresses[name] = address
    if origin:
        promise([name], origin)
    return name


def capsule_pointer(capsule: object, name: bytes | None = None) -> int:
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return int(signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name))


@cache
def numpy_api(name: str) -> str:
    """The symbol for a function, a type or a variable of NumPy's C API."""
    capsule, positions = ("_UFUNC_API", UFUNC_API) if name in UFUNC_API else ("_ARRAY_API", NUMPY_API)
    table = ctypes.cast(capsule_pointer(getattr(_multiarray_umath, capsule)), ctypes.POINTER(ctypes.c_void_p))
    return register(f"sot.{name}", table[positions[name]], partial(numpy_api, name))


def address(name: str, origin: Origin | None = None) -> int:
    """What `@name` stands for: what is registered, or else a symbol of Python, of C's library or of the system."""
    if origin and name not in _addresses:
        origins.get(name, origin)()
    if name not in _addresses:
        register(name, _exported(name))
    return _addresses[name]


def _exported(name: str) -> int:
    for library in _libraries():
        with suppress(AttributeError):
            return ctypes.cast(library[_ALIASES.get(name, name)], ctypes.c_void_p).value or 0
    raise LookupError(f"native code refers to the unknown symbol {name}")


@cache
def _libraries() -> list[ctypes.CDLL]:
    if sys.platform == "win32":
        return [ctypes.pythonapi, *map(ctypes.CDLL, ("ucrtbase", "kernel32", "ntdll"))]
    # The first is the whole process. What NumPy depends on includes libm, which an interpreter need not show.
    return [ctypes.pythonapi, ctypes.CDLL(_multiarray_umath.__file__)]
