"""The tracer, which is imported only by a process that has to trace."""

import functools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sot import forks
from sot.runtime import collector

if TYPE_CHECKING:
    from sot.opcodes.results import Trace

#: What is to be done as soon as the tracer is imported.
after_loading: list[Callable[[], object]] = []
_loading = threading.RLock()


@functools.cache
def load() -> "Callable[..., Trace]":
    """Its modules are imported through one of them, so that threads take their locks in one order."""
    with forks.postponed(), collector.patience():
        from sot.opcodes.trace import trace

        # Several threads may get here, and so may a child that was forked just before the result was cached.
        with _loading:
            while after_loading:
                after_loading.pop()()
    return trace


def trace(*args: Any, **kwargs: Any) -> "Trace":
    return load()(*args, **kwargs)
