"""Holds Python's signal handlers back while they would miss writes, or what they raise would miss the user's `try`.

CPython runs a handler at the next bytecode, be that in a call from a graph or in the very code that replays the graph's
writes, and offers no way to ask for a pending signal without running its handler. So `interpose` puts each handler
behind a `_Gate`, which `signal.signal` and `signal.getsignal` hide. A gate looks at the stack, so it costs nothing
until a signal comes.
"""

import _signal  # type: ignore[import-not-found]
import ctypes
import enum
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

from sot.graph import Pause

F = TypeVar("F", bound=Callable[..., Any])

#: Seconds to wait for the head of a loop, before the work since the last commit point is given up.
PATIENCE = 1.0


class Section(enum.Enum):
    """What a function means for a signal that comes while it is the innermost such one on the stack."""

    #: It runs a graph. Ctrl-C need not wait in what this calls, where an exception takes an exit.
    GRAPH = enum.auto()
    #: It leaves a graph, and an exception would lose the graph's writes.
    LEAVING = enum.auto()
    #: It holds the user's frames as data, so an exception would pass their handlers by.
    DRIVING = enum.auto()
    #: All writes are in place.
    SETTLED = enum.auto()


class _Deferred(NamedTuple):
    handler: Callable[..., Any]
    since: float


class _Queue(dict[int, _Deferred]):
    """A constant of resume functions, which must be hashable."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class Prologue(NamedTuple):
    """The last constant of a resume function. Its frame is the user's from this offset on, and `Section.SETTLED`."""

    end: int


#: By signal, in order of arrival.
deferred = _Queue()
#: Puts in place the writes to arrays that the running graph keeps elsewhere, such as on a device.
settle: ContextVar[Callable[[], None]] = ContextVar("sot settle", default=lambda: None)
#: The file of generated functions that are `Section.LEAVING`, whose code no table may keep alive.
LEAVING_FILE = "<sot exit>"
#: Likewise, among the names of generated code that is `Section.SETTLED`.
SETTLED_MARK = "<sot settled>"
_sections: dict[CodeType, Section] = {}
_set_handler, _get_handler = _signal.signal, _signal.getsignal


def section(kind: Section) -> Callable[[F], F]:
    def register(function: F) -> F:
        _sections[function.__code__] = kind
        return function

    return register


def _has_resumed(frame: FrameType) -> bool:
    return any(type(last) is Prologue and frame.f_lasti >= last.end for last in frame.f_code.co_consts[-1:])


def _must_wait(frame: FrameType | None, only_raises: bool) -> bool:
    """Only inside a graph or the driver, since nothing else would deliver it afterwards."""
    is_leaving = False
    for each, _ in traceback.walk_stack(frame) if frame else ():
        kind = Section.LEAVING if each.f_code.co_filename == LEAVING_FILE else _sections.get(each.f_code)
        if kind is Section.SETTLED or SETTLED_MARK in each.f_code.co_names or _has_resumed(each):
            return False
        if kind is Section.DRIVING:
            return True
        if kind is Section.GRAPH:
            return is_leaving or each is frame or not only_raises
        is_leaving |= kind is Section.LEAVING
    return False


class _Gate(NamedTuple):
    handler: Callable[..., Any]

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if _must_wait(frame, self.handler is signal.default_int_handler):
            deferred.setdefault(number, _Deferred(self.handler, time.monotonic()))
        else:
            # As in CPython, one run serves the same signal that is still pending. If it raises, none is left behind.
            deferred.pop(number, None)
            self.handler(number, frame)


def _ungated(handler: Any) -> Any:
    return handler.handler if type(handler) is _Gate else handler


@wraps(_set_handler)
def _set_behind_gate(number: int, handler: Any, /) -> Any:
    return _ungated(_set_handler(number, _Gate(handler) if callable(handler) else handler))


@wraps(_get_handler)
def _get_behind_gate(number: int, /) -> Any:
    return _ungated(_get_handler(number))


@contextmanager
def _same_disposition(number: int) -> Iterator[None]:
    """Setting a handler undoes `signal.siginterrupt`, and displaces one that C code has put in front of Python's."""
    if os.name != "posix":
        yield
        return
    # There is room for the `struct sigaction` of any system.
    sigaction, saved = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(512)
    sigaction(number, None, saved)
    yield
    sigaction(number, saved, None)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def interpose() -> None:
    """Python lets only the main thread change handlers, so another leaves those that are set for the next time."""
    _signal.signal, _signal.getsignal = _set_behind_gate, _get_behind_gate
    for number in _signal.valid_signals() if _is_main_thread() else ():
        if callable(handler := _get_handler(number)) and type(handler) is not _Gate:
            with _same_disposition(number):
                _set_behind_gate(number, handler)


def are_waiting() -> bool:
    return bool(deferred) and _is_main_thread()


def leave_if_overdue() -> None:
    """For a point between the heads of loops."""
    if are_waiting() and time.monotonic() - next(iter(deferred.values())).since > PATIENCE:
        raise Pause(resumes=False)


@section(Section.SETTLED)
def deliver() -> None:
    """Runs the handlers that wait."""
    if are_waiting():
        settle.get()()
        number = next(iter(deferred))
        try:
            deferred.pop(number).handler(number, sys._getframe(1))
        finally:
            deliver()


@section(Section.SETTLED)
def attended(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A call from the driver during which handlers run as usual."""
    if deferred:
        deliver()
    return function(*args, **kwargs)


def has_raised(error: BaseException) -> bool:
    """Whether the exception comes from a handler, and so has nothing to do with the code that it interrupted."""
    handlers = [_Gate.__call__, deliver, *map(_get_handler, _signal.valid_signals())]
    codes = {getattr(handler, "__code__", None) for handler in handlers}
    frames = traceback.walk_tb(error.__traceback__)
    return isinstance(error, KeyboardInterrupt) or any(frame.f_code in codes for frame, _ in frames)


def pass_on(error: BaseException) -> None:
    """For an `except` that takes whatever a call raises for that call's outcome."""
    if has_raised(error):
        raise error


@contextmanager
def unmasked() -> Iterator[None]:
    """Work that a handler's exception has cut short may fail again as it cleans up. That must not take its place."""
    earlier = sys.exception()
    try:
        yield
    except Exception as error:
        each = error.__context__
        while each is not None and each is not earlier:
            pass_on(each)
            each = each.__context__
        raise


if hasattr(os, "register_at_fork"):
    # As CPython drops the signals that are pending.
    os.register_at_fork(after_in_child=deferred.clear)
