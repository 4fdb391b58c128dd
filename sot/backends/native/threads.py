"""Running a task on the pool of threads, and how many threads that may use."""

import ctypes
import logging
import math
import os
from functools import cache
from pathlib import Path

from sot.backends.native import engine, pool, symbols
from sot.backends.native.ir import Function
from sot.backends.native.vectors import i64, offset

log = logging.getLogger("sot")

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")


def parallel(f: Function, task: str, context: str, chunks: str) -> None:
    """Calls `void @task(ptr context, i64 chunk, i64 worker)` for every chunk, and returns when all are done.

    The caller works too, as worker 0, and does all the work if the pool is taken. It ends up with the floating-point
    flags that the tasks left on any thread; the other threads start a job with theirs clear.
    """
    the_pool()
    f.call("void", "sot.pool.run", [("ptr", "@" + task.removeprefix("@")), ("ptr", context), ("i64", chunks)])


def workers(f: Function) -> str:
    """An `i64` above every `worker`, which never changes."""
    return _read(f, "capacity")


def limit(f: Function) -> str:
    """An `i64` for how many threads a job would get at the moment. It may steer choices of speed, never results."""
    return _read(f, "limit")


def _read(f: Function, field: str) -> str:
    the_pool()
    f.module.declare("sot.pool", "@sot.pool = external global i8")
    return f.let(f"load atomic i64, ptr {offset('@sot.pool', i64(f, pool.OFFSETS[field]))} monotonic, align 8")


def usable_cpus() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    try:
        quota, period = map(int, _CPU_QUOTA.read_text().split())
    except (OSError, ValueError):  # There is no container, or its quota is "max".
        return count
    return min(count, math.ceil(quota / period))


def configured_threads() -> int:
    """`SOT_NUM_THREADS` is taken at its word. `OMP_NUM_THREADS`, which is meant for others too, can only lower it."""
    return _setting("SOT_NUM_THREADS") or min(usable_cpus(), _setting("OMP_NUM_THREADS") or pool.MAX_THREADS)


def _setting(name: str) -> int | None:
    text = os.environ.get(name, "")
    # OpenMP allows a list, with one number for each level of nesting.
    first = text.partition(",")[0].strip()
    if first.isdecimal() and int(first) > 0:
        return int(first)
    if text:
        log.warning("ignoring %s=%r, which is not a positive whole number", name, text)
    return None


class Pool:
    """The one pool of the process. Its threads start with the first job that can use them."""

    def __init__(self) -> None:
        self._library = library = engine.load(pool.module(threaded=os.name == "posix"), pool.EXPORTS)
        for name in pool.EXPORTS:
            symbols.register(name, library.address(name))
        self._limit, self._capacity = (
            ctypes.c_int64.from_address(library.address("sot.pool") + pool.OFFSETS[name])
            for name in ("limit", "capacity")
        )
        threads = configured_threads()
        self._capacity.value = min(max(threads, usable_cpus()), pool.MAX_THREADS)
        self.set_limit(threads)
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
    with engine.lock:
        return _create_pool()


@cache
def _create_pool() -> Pool:
    return Pool()
