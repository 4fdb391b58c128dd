"""Where reports, dumps and tests listen to the runtime. It imports no tracer, so listening costs no start-up time."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sot.opcodes.exits.plans import Break
    from sot.runtime.cache import Entry
    from sot.runtime.jit import Jitted

#: Told of each entry that a call in this context runs, and of the break or fallback that it ends in, if any.
observer: ContextVar[Callable[[Entry, Break | None], None] | None] = ContextVar("sot observer", default=None)
#: Each is entered around every call of a jitted function, in any thread. Calls are slower while there is one.
around_calls: list[Callable[[Jitted[..., Any]], AbstractContextManager[object]]] = []
#: Each is told of every new entry, before it first runs.
after_traces: list[Callable[[Entry], None]] = []

#: The breaks and fallbacks that this process has traced, each with the name of the function, up to a limit.
breaks: dict[Break, str] = {}
_BREAKS_KEPT = 1000


def announce(entry: Entry) -> Entry:
    for cause in () if entry.origin.recovers else entry.trace.causes:
        if len(breaks) < _BREAKS_KEPT:
            breaks.setdefault(cause, entry.origin.name)
    for listener in tuple(after_traces):
        listener(entry)
    return entry
