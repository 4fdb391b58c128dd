"""Runs LLVM's code generator, which is most of a compile, on other threads while Python writes the next module.

Nothing else is done on those threads, since each call of LLVM ends in a wait for the GIL.
"""

import ctypes
import threading
import weakref
from collections import deque
from contextlib import suppress

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from sot.backends import thread_limits
from sot.backends.native import aborts, availability, targets

_MOST_HELPERS = 4
#: A thread takes addresses for its stack and for a heap of its own, and the program is to have some left.
_HELPER_BYTES = 512 << 20

_waiting: deque["Job"] = deque()
_helpers: dict[int, threading.Thread] = {}


class Job:
    """A module, with a context of its own, on its way to object code. Whoever calls here holds the engine's lock."""

    def __init__(self, module: llvm.ModuleRef, context: llvm.ContextRef, level: int) -> None:
        self._module, self._context, self._level = module, context, level
        self._error = ffi.OutputString()
        #: The address of LLVM's buffer with the code, or why there is none.
        self._outcome: int | str | None = None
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
                if not availability.has_room(_HELPER_BYTES):
                    return
                targets.machine(self._level, seat)
                _helpers[seat] = helper = threading.Thread(target=_work, args=(seat,), name="sot compiler")
                with suppress(RuntimeError):  # The system has no more threads, or Python is shutting down.
                    helper.start()
                return

    def run(self, seat: int) -> None:
        with self._lock:
            if self._outcome is None:
                self._is_taken = True
                arguments = targets.machine(self._level, seat), self._module, 1, self._error
                try:
                    buffer = aborts.call(ffi.lib.LLVMPY_TargetMachineEmitToMemory, *arguments, context=self._context)
                except availability.CompilerError as error:
                    self._outcome = str(error)
                else:
                    self._outcome = buffer or str(self._error)

    def result(self) -> bytes:
        if not self._code:
            with suppress(ValueError):
                _waiting.remove(self)
            while self._is_taken and self._outcome is None and _take_one(0):
                pass
            self.run(0)
            if not isinstance(self._outcome, int):
                raise availability.CompilerError(self._outcome)
            buffer = ctypes.cast(self._outcome, ffi.LLVMMemoryBufferRef)
            self._code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
            ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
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
