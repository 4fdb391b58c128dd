"""Memory for code, which is never writable and executable at once."""

import ctypes
import mmap
import os
import platform
import sys
import weakref
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_void_p
from typing import Any

import numpy as np
from numpy._core import _multiarray_umath

from sot.backends.native.llvm.availability import Unavailable

SIZE = mmap.PAGESIZE

# Libraries are opened as `PyDLL`, whose calls keep the GIL: another thread might not give it back for milliseconds.


def _function(library: ctypes.CDLL, name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    function = library[name]
    function.restype, function.argtypes = result, parameters
    return function


if sys.platform == "win32":
    _COMMIT_AND_RESERVE, _RELEASE, _READ_WRITE, _EXECUTE_READ = 0x3000, 0x8000, 0x04, 0x20
    _kernel = ctypes.PyDLL("kernel32", use_last_error=True)

    def _allocate(size: int) -> int | None:
        allocate = _function(_kernel, "VirtualAlloc", c_void_p, c_void_p, c_size_t, c_int, c_int)
        return allocate(None, size, _COMMIT_AND_RESERVE, _READ_WRITE)

    def _free(address: int, size: int) -> None:
        _function(_kernel, "VirtualFree", c_int, c_void_p, c_size_t, c_int)(address, 0, _RELEASE)

    def _protect(address: int, size: int) -> bool:
        protect = _function(_kernel, "VirtualProtect", c_int, c_void_p, c_size_t, c_int, c_void_p)
        flush = _function(_kernel, "FlushInstructionCache", c_int, c_void_p, c_void_p, c_size_t)
        this_process = -1
        return protect(address, size, _EXECUTE_READ, ctypes.byref(c_int())) and flush(this_process, address, size)

    def _last_error() -> str:
        return ctypes.FormatError(ctypes.get_last_error())

else:
    _libc = ctypes.PyDLL(None, use_errno=True)
    _mmap = _function(_libc, "mmap", ctypes.c_ssize_t, c_void_p, c_size_t, c_int, c_int, c_int, ctypes.c_int64)
    _free = _function(_libc, "munmap", c_int, c_void_p, c_size_t)
    _mprotect = _function(_libc, "mprotect", c_int, c_void_p, c_size_t, c_int)

    def _allocate(size: int) -> int | None:
        address: int = _mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
        return None if address == -1 else address

    def _protect(address: int, size: int) -> bool:
        # An Arm CPU may hold old instructions for these addresses.
        if sys.platform == "darwin":
            _function(_libc, "sys_icache_invalidate", None, c_void_p, c_size_t)(address, size)
        elif platform.machine() == "aarch64":
            # It is in libgcc, on which NumPy depends.
            numpy = ctypes.PyDLL(_multiarray_umath.__file__)
            _function(numpy, "__clear_cache", None, c_void_p, c_void_p)(address, address + size)
        return not _mprotect(address, size, mmap.PROT_READ | mmap.PROT_EXEC)

    def _last_error() -> str:
        return os.strerror(ctypes.get_errno())


class Pages:
    """Adjacent pages of zeros, which are freed when this object is."""

    def __init__(self, size: int) -> None:
        if (address := _allocate(size)) is None:
            raise Unavailable("the process is short of memory")
        self.address = address
        # The collector does not track an array, so this dies only after the finalisers that may still call the code.
        self._token = np.empty(0)
        # Arrays are freed through native code until the very end of the process.
        weakref.finalize(self._token, _free, address, size).atexit = False

    def make_executable(self, size: int) -> None:
        """The first so many bytes."""
        if not _protect(self.address, size):
            raise Unavailable(f"the system refuses executable memory: {_last_error()}")


def require_executable() -> None:
    """A policy that forbids it may come into force at any time."""
    Pages(SIZE).make_executable(SIZE)
