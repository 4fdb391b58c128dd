"""Runs LLVM's code generator, which is most of a compile, on other threads while Python writes the next module.

Nothing else is done on those threads, since each call of LLVM ends in a wait for the GIL.
"""

import ctypes
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from sot.backends import thread_limits
from sot.backends.native.llvm import aborts, availability, targets

_EMIT = ffi.lib.LLVMPY_TargetMachineEmitToMemory
_MOST_HELPERS = 4
#: A thread takes addresses for its stack and for a heap of its own, and the program is to have some left.
_HELPER_BYTES = 512 << 20

_waiting: deque["Job"] = deque()
_helpers: list[threading.Thread] = []


class Job:
    """A module, with a context of its own, on its way to object code. Whoever calls here holds the engine's lock."""

    def __init__(self, module: llvm.ModuleRef, context: llvm.ContextRef, cpu: targets.Cpu, level: int) -> None:
        self._module, self._context, self._cpu, self._level = module, context, cpu, level
        self._error = ffi.OutputString()
        #: The address of LLVM's buffer with the code, or why there is none.
        self._outcome: int | str | None = None
        self._code = b""
        #: Starts the job that stands in if LLVM gives no code for this one.
        self.retry: Callable[[], Job] | None = None
        self._is_taken = False
        # A signal handler may compile, too.
        self._lock = threading.RLock()

    def start(self) -> None:
        """Without a thread to spare, the work is left until its result is needed."""
        _waiting.append(self)
        _helpers[:] = filter(threading.Thread.is_alive, _helpers)
        if len(_helpers) < min(thread_limits.limit.get() - 1, _MOST_HELPERS) and availability.has_room(_HELPER_BYTES):
            _helpers.append(helper := threading.Thread(target=_work, name="sot compiler"))
            with suppress(RuntimeError):  # The system has no more threads, or Python is shutting down.
                helper.start()

    def run(self) -> None:
        with self._lock:
            if self._outcome is None:
                self._is_taken = True
                try:
                    with targets.machine(self._cpu, self._level) as machine:
                        buffer = aborts.call(_EMIT, machine, self._module, 1, self._error, context=self._context)
                        self._outcome = buffer or str(self._error)
                except availability.CompilerError as error:
                    self._outcome = str(error)

    def result(self) -> bytes:
        if not self._code:
            with suppress(ValueError):
                _waiting.remove(self)
            while self._is_taken and self._outcome is None and _take_one():
                pass
            self.run()
            if not isinstance(self._outcome, int):
                if self.retry is None:
                    raise availability.CompilerError(self._outcome)
                self._code = self.retry().result()
                return self._code
            buffer = ctypes.cast(self._outcome, ffi.LLVMMemoryBufferRef)
            self._code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
            ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
            self._close()
        return self._code

    def _close(self) -> None:
        """Ctrl-C in the middle of the context's own `close` would have it freed twice."""
        address = self._context._ptr
        self._module.detach()
        self._context.detach()
        ffi.lib.LLVMPY_ContextDispose(address)


def _take_one() -> bool:
    try:
        job = _waiting.popleft()
    except IndexError:
        return False
    job.run()
    return True


def _work() -> None:
    while _take_one():
        pass


def rest() -> None:
    """Does all that is waiting, and leaves no helper behind."""
    _work()
    for helper in filter(threading.Thread.is_alive, _helpers):
        helper.join()
    _helpers.clear()
