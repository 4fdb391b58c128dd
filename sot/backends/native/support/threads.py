"""Running a task on the pool of threads."""

import ctypes
import os
from functools import cache

from sot.backends import thread_limits
from sot.backends.native.llvm import availability, libraries, symbols, targets
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Vec, i64, offset
from sot.backends.native.support import pool


def parallel(f: Function, task: str, context: str, chunks: str) -> None:
    """Calls `void @task(ptr context, i64 chunk, i64 worker)` for every chunk, and returns when all are done.

    The caller works too, as worker 0, and does all the work if the pool is taken. It ends up with the floating-point
    flags that the tasks left on any thread; the other threads start a job with theirs clear.
    """
    _started()
    # The task is a function's name or a `ptr` register.
    f.call(
        "void", "sot.pool.run", [("ptr", task if task[0] in "%@" else f"@{task}"), ("ptr", context), ("i64", chunks)]
    )


def workers(f: Function) -> str:
    """An `i64` above every `worker`, which never changes."""
    return _read(f, "capacity")


def limit(f: Function) -> str:
    """An `i64` for how many threads a job would get at the moment. It may steer choices of speed, never results."""
    return _read(f, "limit")


def is_ready(f: Function) -> Vec:
    """Whether even a very short job should go to the pool now. It may steer choices of speed, never results."""
    _declare(f)
    return pool.is_ready(f)


def _declare(f: Function) -> None:
    _started()
    f.module.declare("sot.pool", "@sot.pool = external global i8")


def _read(f: Function, field: str) -> str:
    _declare(f)
    return f.let(f"load atomic i64, ptr {offset('@sot.pool', i64(f, pool.OFFSETS[field]))} monotonic, align 8")


def _started() -> libraries.Library:
    """The pool's code is compiled in the background, and the pool is made when code that needs it is loaded."""
    with libraries.lock:
        return _start()


@cache
def _start() -> libraries.Library:
    symbols.promise(pool.EXPORTS, the_pool)
    return libraries.remembered(targets.host(), "pool", _compile)[0]


def _compile() -> tuple[libraries.Library, None]:
    availability.require_llvm()
    from sot.backends.native.llvm import engine

    return engine.start(pool.module(targets.host()), pool.EXPORTS), None


class Pool:
    """The one pool of the process. Its threads start with the first job that can use them."""

    def __init__(self) -> None:
        self._library = library = _started()
        for name in pool.EXPORTS:
            symbols.register(name, library.address(name))
        self._limit, self._capacity = (
            ctypes.c_int64.from_address(library.address("sot.pool") + pool.OFFSETS[name])
            for name in ("limit", "capacity")
        )
        most = max(thread_limits.configured_threads(), thread_limits.limit.get(), thread_limits.usable_cpus())
        self._capacity.value = min(most, thread_limits.MAX_THREADS)
        thread_limits.limit.on_change = self.set_limit
        self.set_limit(thread_limits.limit.get())
        reset, stop = (ctypes.PYFUNCTYPE(None)(library.address(f"sot.pool.{name}")) for name in ("reset", "stop"))
        reset()
        # Workers may be running this code until the process is gone.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        if hasattr(os, "register_at_fork"):
            # CPython warns of a fork in a process with threads.
            os.register_at_fork(before=stop, after_in_child=reset)

    def get_limit(self) -> int:
        return self._limit.value

    def set_limit(self, threads: int) -> None:
        self._limit.value = max(1, min(threads, self._capacity.value))


def the_pool() -> Pool:
    with libraries.lock:
        return _create_pool()


@cache
def _create_pool() -> Pool:
    return Pool()
