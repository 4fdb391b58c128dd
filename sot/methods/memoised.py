"""Has an `lru_cache` call the twin of its function, for as long as profiled code runs, or keep a given result.

Only the reference that its C code calls is changed. The table, the counts and `__wrapped__` stay as they are.
"""

from __future__ import annotations

import ctypes
import operator
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sot.methods.support import caches

#: A loop may make any number of caches, which are not to be kept alive.
_MOST = 16
_lock = threading.RLock()
#: By the `id` of each cache that has a twin: it, and its own function.
lent: dict[int, tuple[Any, Any]] = {}


def _field(cached: Any) -> Any:
    return ctypes.py_object.from_address(id(cached) + caches.FUNCTION)


def function_of(cached: Any) -> Any:
    with _lock:
        return lent[id(cached)][1] if id(cached) in lent else _field(cached).value


def lend(cached: Any, twin: Any) -> None:
    """Meanwhile the cache's reference to its function stays counted."""
    with _lock:
        if len(lent) >= _MOST:
            _restore()
        if id(cached) not in lent:
            lent[id(cached)] = cached, _field(cached).value
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(twin))
            ctypes.c_void_p.from_address(id(cached) + caches.FUNCTION).value = id(twin)


def answer(cached: Any, args: tuple[Any, ...], result: Any) -> None:
    """Calls it as if its function gave this result. Any other call meanwhile goes to that function."""

    def stand_in(*given: Any, **named: Any) -> Any:
        is_ours = not named and len(given) == len(args) and all(map(operator.is_, given, args))
        return result if is_ours and threading.get_ident() == thread else own(*given, **named)

    thread = threading.get_ident()
    with _lock:
        _restore()
        own = function_of(cached)
        lend(cached, stand_in)
    try:
        cached(*args)
    finally:
        _restore()


@contextmanager
def lending() -> Iterator[None]:
    try:
        yield
    finally:
        _restore()


def _restore() -> None:
    with _lock:
        while lent:
            _, (cached, function) = lent.popitem()
            twin = _field(cached).value
            ctypes.c_void_p.from_address(id(cached) + caches.FUNCTION).value = id(function)
            ctypes.pythonapi.Py_DecRef(ctypes.py_object(twin))
