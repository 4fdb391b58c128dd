"""Looks at one thread's frames from another, every so often. Unlike a trace function, that does not slow its lines."""

import _thread
import sys
import time
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

#: In seconds. Samples get rarer as the call goes on, so that there are about this many for each doubling of its time.
INTERVAL, _SAMPLES = 0.001, 300
#: With CPython's own interval, nearly every sample would be taken where the GIL is let go, as in NumPy's loops.
_SWITCH_INTERVAL = 0.0001


@contextmanager
def sampling(take: Callable[[types.FrameType, float], None]) -> Iterator[None]:
    """`take` gets this thread's innermost frame, and the seconds that the sample stands for."""
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        # It is not safe to read a frame while it runs.
        yield
        return
    target, began, busy = _thread.get_ident(), time.perf_counter(), _thread.allocate_lock()

    def watch() -> None:
        last = began
        while not busy.acquire(timeout=max(INTERVAL, (last - began) / _SAMPLES)):
            earlier, last = last, time.perf_counter()
            if frame := sys._current_frames().get(target):
                take(frame, last - earlier)
            # It would keep the frame's variables alive.
            del frame

    usual = sys.getswitchinterval()
    # Of several threads that do this at once, only the first puts the interval back.
    is_first = usual > 2 * _SWITCH_INTERVAL
    with busy:
        # The system may have no thread to spare. `threading` would count this one among the program's own.
        with suppress(RuntimeError):
            _thread.start_new_thread(watch, ())
        if is_first:
            sys.setswitchinterval(_SWITCH_INTERVAL)
        try:
            yield
        finally:
            if is_first and sys.getswitchinterval() <= 2 * _SWITCH_INTERVAL:
                sys.setswitchinterval(usual)
