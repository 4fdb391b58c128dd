"""How many threads native code may use, by the machine, the environment and `threadpoolctl`. It needs no LLVM."""

import logging
import math
import os
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec

from sot.backends import cgroups

log = logging.getLogger("sot")

MAX_THREADS = 256


def usable_cpus() -> int:
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(count, cgroups.cpu_quota()))


def configured_threads() -> int:
    """`SOT_NUM_THREADS` is taken at its word. `OMP_NUM_THREADS`, which is meant for others too, can only lower it."""
    wanted = _setting("SOT_NUM_THREADS") or min(usable_cpus(), _setting("OMP_NUM_THREADS") or MAX_THREADS)
    return min(wanted, MAX_THREADS)


def _setting(name: str) -> int | None:
    text = os.environ.get(name, "")
    # OpenMP allows a list, with one number for each level of nesting.
    first = text.partition(",")[0].strip()
    if first.isdecimal() and int(first) > 0:
        return int(first)
    if text:
        log.warning("ignoring %s=%r, which is not a positive whole number", name, text)
    return None


class Limit:
    """The number of threads for a job, which is what is configured until someone sets it."""

    def __init__(self) -> None:
        self._chosen: int | None = None
        #: The pool, once there is one, is told of each change.
        self.on_change: Callable[[int], None] = lambda threads: None

    def get(self) -> int:
        return self._chosen or configured_threads()

    def set(self, threads: int) -> None:
        self._chosen = max(1, threads)
        self.on_change(self._chosen)


limit = Limit()


@cache
def join_threadpoolctl() -> None:
    """It must know of us before a `threadpool_limits` block starts, which may be before anything is compiled."""
    if find_spec("threadpoolctl") is None:
        return
    import threadpoolctl  # type: ignore[import-untyped]

    if not hasattr(threadpoolctl, "register"):  # Before 3.2.
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "sot"
        # It finds a pool by a shared library. Ours has none, so it goes by one that is always loaded with NumPy.
        filename_prefixes = ("_multiarray_umath",)

        def get_num_threads(self) -> int:
            return limit.get()

        def set_num_threads(self, num_threads: int) -> None:
            limit.set(num_threads)

        def get_version(self) -> None:
            return None

    threadpoolctl.register(Controller)
