"""Tells someone at a terminal that a wait is for the compiler."""

import _thread
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

SECONDS = 2.0


@contextmanager
def if_slow(name: str) -> Iterator[None]:
    stream, busy = sys.stderr, _thread.allocate_lock()

    def watch() -> None:
        if not busy.acquire(timeout=SECONDS):
            print(f"sot: compiling {name}() is taking a while; later calls will not wait", file=stream, flush=True)

    with busy:
        # It may be closed or no file at all, and the system may have no thread to spare.
        with suppress(AttributeError, ValueError, RuntimeError):
            if stream.isatty():
                # `threading` would count it among the program's own, which steer a trace.
                _thread.start_new_thread(watch, ())
        yield
