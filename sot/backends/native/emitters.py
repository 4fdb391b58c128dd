"""Runs LLVM's code generator, which is most of a compile, on other threads while Python writes the next module.

llvmlite lets one thread at a time into LLVM. LLVM itself asks only that no two threads share a context or a target
machine, so that one call goes past llvmlite's lock. Nothing else is done on those threads, since each call of LLVM
ends in a wait for the GIL.
"""

import ctypes
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from sot.backends import thread_limits

_MOST_HELPERS = 4
_emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn

#: Gives the target machine for a level of optimisation, and the number of the thread that is to use it.
Machines = Callable[[int, int], llvm.TargetMachine]

_waiting: deque["Job"] = deque()
_helpers: dict[int, threading.Thread] = {}


class Job:
    """A module, with a context of its own, on its way to object code. Whoever calls here holds the engine's lock."""

    def __init__(self, module: llvm.ModuleRef, context: llvm.ContextRef, machines: Machines, level: int) -> None:
        self._module, self._machines, self._level = module, machines, level
        self._error = ffi.OutputString()
        self._buffer: Any = None
        self._code = b""
        self._is_taken = False
        # A signal handler may compile, too.
        self._lock = threading.RLock()
        # The cycle collector could close the context first, after which closing the module crashes.
        self._close = weakref.finalize(self, _close, module, context)
        self._close.atexit = False

    def start(self) -> None:
        """Without a thread to spare, the work is left until its result is needed."""
        _waiting.append(self)
        for seat in range(1, min(thread_limits.limit.get(), _MOST_HELPERS + 1)):
            if seat not in _helpers or not _helpers[seat].is_alive():
                self._machines(self._level, seat)
                _helpers[seat] = helper = threading.Thread(target=_work, args=(seat,), name="sot compiler")
                with suppress(RuntimeError):  # The system has no more threads, or Python is shutting down.
                    helper.start()
                return

    def run(self, seat: int) -> None:
        with self._lock:
            if self._buffer is None:
                self._is_taken = True
                self._buffer = _emit(self._machines(self._level, seat), self._module, 1, self._error)

    def result(self) -> bytes:
        if not self._code:
            with suppress(ValueError):
                _waiting.remove(self)
            while self._is_taken and self._buffer is None and _take_one(0):
                pass
            self.run(0)
            if not self._buffer:
                raise RuntimeError(str(self._error))
            start, size = ffi.lib.LLVMPY_GetBufferStart(self._buffer), ffi.lib.LLVMPY_GetBufferSize(self._buffer)
            self._code = ctypes.string_at(start, size)
            ffi.lib.LLVMPY_DisposeMemoryBuffer(self._buffer)
            self._close()
        return self._code


def _close(module: llvm.ModuleRef, context: llvm.ContextRef) -> None:
    module.close()
    context.close()


def _take_one(seat: int) -> bool:
    try:
        job = _waiting.popleft()
    except IndexError:
        return False
    job.run(seat)
    return True


def _work(seat: int) -> None:
    while _take_one(seat):
        pass


def rest() -> None:
    """Does all that is waiting, and leaves no helper behind."""
    _work(0)
    for seat, helper in list(_helpers.items()):
        if helper.is_alive():
            helper.join()
        del _helpers[seat]
