"""Makes `os.fork` wait while another thread traces or compiles.

That work imports modules and takes locks, and the child has no thread that would ever finish it.
"""

import logging  # noqa: F401  (Its hook takes a lock that the work may need, so ours must be later, and run first.)
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

#: A fork waits no longer, since the work may in turn be waiting for the thread that forks.
PATIENCE_SECONDS = 10.0

#: Each is entered before a fork, once the work is done, and left after it in both processes. The last comes first.
around: list[Callable[[], AbstractContextManager[object]]] = []

#: Held across a fork, so that no more work starts.
_gate = threading.RLock()
#: For each piece of work, a lock that is held until its end, and its thread.
_work: dict["threading.Lock", int] = {}
_entered: dict[int, ExitStack] = {}


@contextmanager
def postponed() -> Iterator[None]:
    """A block in which no other thread forks."""
    thread = threading.get_ident()
    if thread in _work.copy().values():
        yield
        return
    with (unfinished := threading.Lock()):
        try:
            with _gate:
                _work[unfinished] = thread
            yield
        finally:
            _work.pop(unfinished, None)


def _before() -> None:
    me, deadline = threading.get_ident(), time.monotonic() + PATIENCE_SECONDS
    stack = _entered[me] = ExitStack()
    stack.enter_context(_gate)
    for unfinished, thread in _work.copy().items():
        if thread != me and unfinished.acquire(timeout=max(0, deadline - time.monotonic())):
            unfinished.release()
    for manager in reversed(around):
        stack.enter_context(manager())


def _after_in_parent() -> None:
    _entered.pop(threading.get_ident(), ExitStack()).close()


def _after_in_child() -> None:
    _work.clear()
    _after_in_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child)
