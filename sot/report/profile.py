"""Watches every jitted call in the process: how often it ran, how long it took, and where it broke."""

from __future__ import annotations

import contextlib
import linecache
import os
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from sot.runtime import watching

if TYPE_CHECKING:
    from sot.opcodes.exits.plans import Break
    from sot.runtime.cache import Entry
    from sot.runtime.jit import Jitted


@dataclass
class Row:
    calls: int = 0
    traces: int = 0
    compile_seconds: float = 0.0
    #: Of all calls, without compiling, and with the jitted functions that they call.
    run_seconds: float = 0.0
    #: How often each break or fallback was taken: 0 for one in an arm that no call took.
    breaks: dict[Break, int] = field(default_factory=dict)


@dataclass
class _Call:
    row: Row
    outer: _Call | None
    #: What went into compiling and dumping, and when the latest trace was finished.
    overhead: float = 0.0
    paused_at: float = 0.0


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"


class Profile:
    """A context manager. Wrappers of one piece of code, such as the closures of a factory, share a row."""

    def __init__(self) -> None:
        self.rows: dict[tuple[str, str], Row] = {}
        self._current: ContextVar[_Call | None] = ContextVar("sot profile", default=None)
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        watching.around_calls.append(self._around)
        # Around the other listeners, so that dumping a trace does not count as running it.
        watching.after_traces[:] = [self._pause, *watching.after_traces, self._traced]
        return self

    def __exit__(self, *error: object) -> None:
        watching.around_calls.remove(self._around)
        watching.after_traces.remove(self._pause)
        watching.after_traces.remove(self._traced)

    @contextlib.contextmanager
    def _around(self, jitted: Jitted[..., Any]) -> Iterator[None]:
        code = getattr(jitted.__wrapped__, "__code__", None)
        place = f"{code.co_filename}:{code.co_firstlineno}" if code else ""
        row = self.rows.setdefault((jitted.__qualname__.rpartition("<locals>.")[2], place), Row())
        call, outer = _Call(row, self._current.get()), watching.observer.get()

        def observe(entry: Entry, taken: Break | None) -> None:
            if self._current.get() is call:
                with self._lock:
                    for cause in () if entry.origin.recovers else (*entry.trace.causes, *entry.trace.deferred):
                        row.breaks[cause] = row.breaks.get(cause, 0) + (cause == taken)
            if outer:
                outer(entry, taken)

        tokens = self._current.set(call), watching.observer.set(observe)
        began = time.perf_counter()
        try:
            yield
        finally:
            seconds = time.perf_counter() - began
            self._current.reset(tokens[0])
            watching.observer.reset(tokens[1])
            with self._lock:
                row.calls += 1
                row.run_seconds += seconds - call.overhead

    def _pause(self, entry: Entry) -> None:
        if call := self._current.get():
            call.paused_at = time.perf_counter()

    def _traced(self, entry: Entry) -> None:
        call = self._current.get()
        if call and entry.origin.seconds:
            with self._lock:
                call.row.traces += 1
                call.row.compile_seconds += entry.origin.seconds
        overhead = entry.origin.seconds + time.perf_counter() - call.paused_at if call else 0.0
        while call:
            call.overhead += overhead
            call = call.outer

    def table(self, folder: str) -> str:
        """Files in `folder` are named relative to it."""
        prefix = os.path.join(folder, "")
        if not self.rows:
            return "sot: no jitted function was called"
        table = [["function", "where", "calls", "traces", "compile time", "run time", "breaks"]]
        notes = []
        for (name, place), row in sorted(self.rows.items(), key=lambda item: -item[1].run_seconds):
            times = map(_duration, (row.compile_seconds, row.run_seconds))
            table.append(
                [name, place.removeprefix(prefix), str(row.calls), str(row.traces), *times, str(len(row.breaks))]
            )
            for cause, count in row.breaks.items():
                source = linecache.getline(cause.filename, cause.lineno).strip()
                where = f"{cause.filename.removeprefix(prefix)}:{cause.lineno}"
                notes += ["", f"{where}: break in {name}, taken {count} time{'s' * (count != 1)}: {cause.reason}"]
                notes += [*[f"    {source}"] * bool(source), f"  hint: {cause.hint}"]
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = ["  ".join(f"{x:{'<' if k < 2 else '>'}{widths[k]}}" for k, x in enumerate(line)) for line in table]
        # A file name or a line of source must not send the terminal commands.
        return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in (*lines, *notes))
