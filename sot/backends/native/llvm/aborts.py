"""Calls into LLVM that raise where a failed assertion, a fatal error or a lack of memory would end the process.

All of those end in C's `abort`, so SIGABRT has a handler of ours for as long as such a call lasts. On the thread of
the call it jumps out of LLVM, and what LLVM was working on is never touched again. On any other thread the signal takes
its usual course.
"""

import ctypes
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from signal import SIGABRT
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from sot.backends.native.llvm import linking, symbols, targets
from sot.backends.native.llvm.availability import CompilerError, Unavailable
from sot.backends.native.llvm.linking import elf

#: Each thread has a pointer to its `sigjmp_buf` under `@key`. That and a `struct sigaction` are far smaller than here.
_POSIX = """
@key = global i64 0
@usual = global [64 x i64] zeroinitializer
declare i32 @$sigsetjmp(ptr, i32) returns_twice
declare void @siglongjmp(ptr, i32) noreturn
declare ptr @pthread_getspecific(i64)
declare i32 @pthread_setspecific(i64, ptr)
declare i32 @sigaction(i32, ptr, ptr)
declare i32 @raise(i32)

define ptr @guarded(ptr %aborted, ptr %function, ptr %a, ptr %b, ptr %c, ptr %d) {
  %landing = alloca [128 x i64], align 16
  %jumped = call i32 @$sigsetjmp(ptr %landing, i32 1) returns_twice
  store volatile i32 %jumped, ptr %aborted
  %key = load volatile i64, ptr @key
  %first = icmp eq i32 %jumped, 0
  br i1 %first, label %call, label %done
call:
  call i32 @pthread_setspecific(i64 %key, ptr %landing)
  %returned = call ptr %function(ptr %a, ptr %b, ptr %c, ptr %d)
  br label %done
done:
  %result = phi ptr [null, %0], [%returned, %call]
  call i32 @pthread_setspecific(i64 %key, ptr null)
  ret ptr %result
}

define void @on_abort(i32 %signal) {
  %key = load i64, ptr @key
  %landing = call ptr @pthread_getspecific(i64 %key)
  %foreign = icmp eq ptr %landing, null
  br i1 %foreign, label %pass, label %jump
jump:
  call void @siglongjmp(ptr %landing, i32 1)
  unreachable
pass:
  call i32 @sigaction(i32 %signal, ptr @usual, ptr null)
  call i32 @raise(i32 %signal)
  ret void
}
""".replace("$sigsetjmp", "__sigsetjmp" if sys.platform == "linux" else "sigsetjmp")

#: `ctypes` turns a structured exception into an OSError. No frame of ours may lie in its way. A handler serves once.
_WINDOWS = """
declare ptr @signal(i32, ptr)
declare void @RtlRaiseStatus(i32)

define void @on_abort(i32 %signal) {
  call ptr @signal(i32 %signal, ptr @on_abort)
  musttail call void @RtlRaiseStatus(i32 %signal)
  ret void
}
"""
_ABORTED = "LLVM aborted, for a reason that it has written to the standard error"
_get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))


class _Trap(ABC):
    def __init__(self, ir: str) -> None:
        text = targets.header(cpu := targets.host()) + ir
        with (
            targets.machine(cpu, 2) as machine,
            llvm.create_context() as context,
            llvm.parse_assembly(text, context) as module,
        ):
            self._code = linking.link([elf.read(machine.emit_object(module))], symbols.address)
        # Whoever has set a handler in the meantime may hand a signal on to ours at any time.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        self._handler = self._code.addresses["on_abort"]
        self._lock = threading.RLock()
        #: A count would be left wrong by Ctrl-C at some points.
        self._calls: set[object] = set()

    @contextmanager
    def armed(self) -> Iterator[None]:
        call = object()
        try:
            with self._lock:
                self._calls.add(call)
                if _get_handler(SIGABRT) != self._handler:
                    self._save()
                    _set_handler(SIGABRT, self._handler)
            yield
        finally:
            with self._lock:
                self._calls.discard(call)
                if not self._calls and _get_handler(SIGABRT) == self._handler:
                    self._restore()

    @abstractmethod
    def _save(self) -> None: ...

    @abstractmethod
    def _restore(self) -> None: ...

    @abstractmethod
    def call(self, function: Any, arguments: tuple[Any, ...]) -> Any: ...


class _PosixTrap(_Trap):
    def __init__(self) -> None:
        super().__init__(_POSIX)
        addresses = self._code.addresses
        self._libc, self._usual = ctypes.PyDLL(None), ctypes.c_void_p(addresses["usual"])
        self._guarded = ctypes.CFUNCTYPE(ctypes.c_void_p)(addresses["guarded"])
        if self._libc.pthread_key_create(ctypes.c_void_p(addresses["key"]), None):
            raise Unavailable("the process has no key left for thread-local data")

    def _save(self) -> None:
        self._libc.sigaction(SIGABRT, None, self._usual)

    def _restore(self) -> None:
        self._libc.sigaction(SIGABRT, self._usual, None)

    def call(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        aborted = ctypes.c_int()
        result = self._guarded(ctypes.byref(aborted), function, *arguments)
        if aborted:
            raise CompilerError(_ABORTED)
        return result


class _WindowsTrap(_Trap):
    def __init__(self) -> None:
        super().__init__(_WINDOWS)

    def _save(self) -> None:
        self._usual = _get_handler(SIGABRT)

    def _restore(self) -> None:
        _set_handler(SIGABRT, self._usual)

    def call(self, function: Any, arguments: tuple[Any, ...]) -> Any:
        try:
            return ctypes.cast(function, ctypes.CFUNCTYPE(ctypes.c_void_p))(*arguments)
        except OSError as error:
            raise CompilerError(_ABORTED) from error


@cache
def _trap() -> _Trap:
    """The first call comes from whoever holds the engine's lock."""
    return _WindowsTrap() if sys.platform == "win32" else _PosixTrap()


def call(function: Any, *arguments: Any, context: llvm.ContextRef) -> int | None:
    """Calls a function of `ffi.lib`, with up to four arguments, and returns its result as an address.

    It goes past llvmlite's lock: LLVM itself asks only that no two threads share a context or a target machine.
    If it aborts, the context and LLVM's objects among the arguments count as closed, and are never freed.
    """
    trap = _trap()
    try:
        with trap.armed():
            return trap.call(function._cfn, arguments)  # type: ignore[no-any-return]
    except CompilerError:
        for spoiled in (context, *arguments):
            if isinstance(spoiled, ffi.ObjectRef):
                spoiled.detach()
        raise
