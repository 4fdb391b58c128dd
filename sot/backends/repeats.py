"""Keeps a warning from being shown twice where a side exit has CPython repeat the work that gave it.

Python has no way to watch warnings without changing what its filters do, so `listen` wraps the function through which
it shows them. That costs nothing until one is shown.
"""

import threading
import warnings
from collections import Counter, deque
from collections.abc import Callable, Generator, Hashable, Iterable
from functools import cache, wraps
from typing import Any, NamedTuple, cast

#: Its one item grows with every warning that is shown, in any thread.
CLOCK = [0]
#: Of more warnings than this between two commit points, the earliest may be shown again.
_REMEMBERED = 4096


class Shown(NamedTuple):
    time: int
    warning: Hashable


class _Thread(threading.local):
    def __init__(self) -> None:
        self.shown: deque[Shown] = deque(maxlen=_REMEMBERED)
        self.expected: Counter[Hashable] = Counter()
        #: How many calls CPython is finishing.
        self.depth = 0


_thread = _Thread()


@cache
def listen() -> None:
    show = vars(warnings)["_showwarnmsg"]

    @wraps(show)
    def show_unless_repeated(message: warnings.WarningMessage) -> None:
        # One RuntimeWarning stands for its kind, and a composite's comes from another line than NumPy's.
        place = () if message.category is RuntimeWarning else (message.filename, message.lineno)
        warning = cast(Hashable, (message.category, str(message.message), place))
        CLOCK[0] += 1
        _thread.shown.append(Shown(CLOCK[0], warning))
        if _thread.depth and _thread.expected[warning]:
            _thread.expected[warning] -= 1
        else:
            show(message)

    vars(warnings)["_showwarnmsg"] = show_unless_repeated


def shown_since(time: int) -> list[Shown]:
    return [each for each in _thread.shown if each.time > time] if CLOCK[0] > time else []


def expect(again: Iterable[Shown]) -> None:
    """A backend calls this as it takes a side exit, with what has been shown since that exit's commit point."""
    if not _thread.depth:
        _thread.expected.clear()
    _thread.expected.update(each.warning for each in again)


class Muted:
    """A block in which CPython finishes a call, and what is expected is not shown."""

    def __enter__(self) -> None:
        _thread.depth += 1

    def __exit__(self, *error: object) -> None:
        _thread.depth -= 1
        if not _thread.depth:
            _thread.expected.clear()


def muted(generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """The generator, with each of its steps in such a block."""
    step: Callable[[Any], Any] = generator.send
    given = None
    while True:
        try:
            with Muted():
                item = step(given)
        except StopIteration as stop:
            return stop.value
        try:
            step, given = generator.send, (yield item)
        except BaseException as error:
            step, given = generator.throw, error
