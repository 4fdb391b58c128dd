"""Watches every jitted call in the process: how often it ran, how long it took, and where it broke."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from sot.runtime import watching

if TYPE_CHECKING:
    from sot.opcodes.exits.plans import Break
    from sot.report.findings import Findings
    from sot.runtime.cache import Entry
    from sot.runtime.jit import Jitted


@dataclass
class Row:
    calls: int = 0
    traces: int = 0
    compile_seconds: float = 0.0
    #: Of all calls, without compiling, and with the jitted functions that they call.
    run_seconds: float = 0.0
    #: By thread.
    findings: dict[int, Findings] = field(default_factory=dict)

    @property
    def breaks(self) -> Counter[Break]:
        """How often each break or fallback was taken: 0 for one in an arm that no call took."""
        found: Counter[Break] = Counter()
        for each in list(self.findings.values()):
            traces = [entry.trace for entry in list(each.entries) if not entry.origin.recovers]
            found.update(dict.fromkeys((cause for x in traces for cause in (*x.causes, *x.deferred)), 0))
            found.update(each.breaks)
        return found


@dataclass
class _Call:
    row: Row
    outer: _Call | None
    #: What went into compiling and dumping, and when the latest trace was finished.
    overhead: float = 0.0
    paused_at: float = 0.0


class Profile:
    """A context manager. Wrappers of one piece of code, such as the closures of a factory, share a row.

    With `in_full`, every call goes through its traces, and no generator is compiled, so that a check misses no cause.
    """

    def __init__(self, *, in_full: bool = False) -> None:
        self._in_full = in_full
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
        from sot.report.findings import Findings

        driver, thread = jitted._driver, threading.get_ident()
        code = driver.code or getattr(jitted.__wrapped__, "__code__", None)
        place = f"{code.co_filename}:{code.co_firstlineno}" if code else ""
        name = driver.code.co_qualname if driver.code else jitted.__qualname__
        row = self.rows.setdefault((name.rpartition("<locals>.")[2], place), Row())
        findings = row.findings.get(thread) or row.findings.setdefault(thread, Findings(driver.callees.home))
        call, outer = _Call(row, self._current.get()), watching.observer.get()

        def observe(event: watching.Event) -> None:
            if self._current.get() is call and threading.get_ident() == thread:
                findings(event)
            if outer:
                outer(event)

        tokens = self._current.set(call), watching.observer.set(observe)
        insisting = watching.in_full.set(driver if self._in_full else watching.in_full.get())
        began = time.perf_counter()
        try:
            yield
        finally:
            seconds = time.perf_counter() - began
            self._current.reset(tokens[0])
            watching.observer.reset(tokens[1])
            watching.in_full.reset(insisting)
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
        from sot.report import notes

        table = [["function", "where", "calls", "traces", "compile time", "run time", "breaks"]]
        remarks, found = [], []
        for (name, place), row in sorted(self.rows.items(), key=lambda item: -item[1].run_seconds):
            times, breaks = map(notes.duration, (row.compile_seconds, row.run_seconds)), row.breaks
            table.append([name, place.removeprefix(prefix), str(row.calls), str(row.traces), *times, str(len(breaks))])
            findings = list(row.findings.values())
            exits = sum((each.exits(has_returned=False) for each in findings), Counter())
            loops = {(x.filename, x.lineno): x for each in findings for x in each.loops(has_returned=False)}
            found += notes.of_all(breaks, exits, loops.values(), f" in {name}")
            if plain := sum(calls.bypassed for each in findings for calls in each.calls.values()):
                remarks.append(f"{notes.counted(plain, 'call')} of {name} ran uncompiled, as compiling gained nothing.")
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = ["  ".join(f"{x:{'<' if k < 2 else '>'}{widths[k]}}" for k, x in enumerate(line)) for line in table]
        paragraphs = [map(notes.printable, lines), map(notes.printable, remarks), *notes.as_text(found, folder)]
        return "\n\n".join(filter(None, map("\n".join, paragraphs)))
