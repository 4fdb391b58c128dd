"""Where reports, dumps and tests listen to the runtime. It imports no tracer, so listening costs no start-up time."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from sot.graph import Exit, Location
    from sot.opcodes.exits.plans import Break, Place
    from sot.opcodes.resume import Region
    from sot.runtime.cache import Entry
    from sot.runtime.driver import Driver
    from sot.runtime.method_calls import MethodCalls


class Calling(NamedTuple):
    """A jitted function, callback or callee is called. It lasts until `Mark.END`."""

    driver: Driver
    #: False where a generator carries on.
    is_new: bool = True


class Running(NamedTuple):
    """An entry checks its guards, and runs its graph if they hold. It lasts until `Mark.END`."""

    entry: Entry


class Ran(NamedTuple):
    """An entry has served, and ended in this break or fallback, or in this side exit, if any."""

    entry: Entry
    cause: Break | None
    side_exit: Exit | None = None
    #: Whether the call has had a side exit or a pause, of which the break may be a part.
    recovers: bool = False


class HandedOver(NamedTuple):
    """CPython runs these frames, outermost first, or with none the plain function."""

    places: Sequence[Place]
    #: Whether it stops after one instruction, or where `region` ends.
    hands_back: bool = False
    region: Region | None = None


class CallingOut(NamedTuple):
    """The running graph makes an opaque call. It lasts until `Mark.END`."""

    location: Location


class InMethods(NamedTuple):
    """The method compiler runs a call, or the rest of a frame. It lasts until `Mark.END`."""

    calls: MethodCalls
    location: Location
    #: False while the code is profiled, or once it has been given up.
    is_native: bool


class Polled(NamedTuple):
    """The running graph is at the head of the loop that has this exit."""

    exit: Exit


class Mark(enum.Enum):
    #: It lasts until `END`.
    COMPILING = enum.auto()
    END = enum.auto()
    #: The call goes to the plain function, since those like it have gained nothing.
    BYPASSED = enum.auto()
    #: CPython has finished with the frames that it was handed.
    TAKEN_BACK = enum.auto()


Event: TypeAlias = Calling | Running | Ran | HandedOver | CallingOut | InMethods | Polled | Mark

#: Told of all that the calls in this context do. They do the same as without it, but are not dispatched natively.
observer: ContextVar[Callable[[Event], None] | None] = ContextVar("sot observer", default=None)
#: The function whose calls in this context go through their traces, whatever has been found about earlier ones.
in_full: ContextVar[Driver | None] = ContextVar("sot in full", default=None)
#: Each is entered around every call of a jitted function and every step of its generator, in any thread.
around_calls: list[Callable[[Calling], AbstractContextManager[object]]] = []
#: Each is told of every new entry, before it first runs.
after_traces: list[Callable[[Entry], None]] = []

#: The breaks and fallbacks that this process has traced, each with the name of the function, up to a limit.
breaks: dict[Break, str] = {}
_BREAKS_KEPT = 1000


def tell(event: Event) -> None:
    if watcher := observer.get():
        watcher(event)


def during(event: Event) -> AbstractContextManager[None]:
    return _during(watcher, event) if (watcher := observer.get()) else nullcontext()


@contextmanager
def _during(watcher: Callable[[Event], None], event: Event) -> Iterator[None]:
    watcher(event)
    try:
        yield
    finally:
        watcher(Mark.END)


@contextmanager
def calling(event: Calling) -> Iterator[None]:
    with ExitStack() as stack:
        for watch in tuple(around_calls):
            stack.enter_context(watch(event))
        with during(event):
            yield


def untraced(event: Event) -> None:
    """The observer inside `sot.disable`, by which jitted functions know to run plain."""


def announce(entry: Entry) -> Entry:
    for cause in () if entry.origin.recovers else entry.trace.causes:
        if len(breaks) < _BREAKS_KEPT:
            breaks.setdefault(cause, entry.origin.name)
    for listener in tuple(after_traces):
        listener(entry)
    return entry
