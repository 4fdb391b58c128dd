"""Watches every jitted call in the process: how often it ran, how long it took, and where it broke."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from sot.runtime import watching

if TYPE_CHECKING:
    from sot.opcodes.exits.plans import Break
    from sot.report.findings import Findings, OpaqueLine
    from sot.report.hosted_loops import HostedLoop
    from sot.report.side_exits import SideExit
    from sot.runtime.cache import Entry


@dataclass
class Row:
    calls: int = 0
    traces: int = 0
    compile_seconds: float = 0.0
    #: Of all calls, without compiling, and with the jitted functions that they call.
    run_seconds: float = 0.0
    #: The calls that went straight to the plain function.
    bypassed: int = 0
    #: How often each break or fallback was taken: 0 for one in an arm that no call took.
    breaks: Counter[Break] = field(default_factory=Counter)
    exits: Counter[SideExit] = field(default_factory=Counter)
    opaque_calls: Counter[OpaqueLine] = field(default_factory=Counter)
    loops: dict[tuple[str, int], HostedLoop] = field(default_factory=dict)
    #: Those of the latest calls, which the fields above lack. Findings keep their function alive, so only these stay.
    latest: Findings | None = None

    def catch_up(self) -> None:
        findings, self.latest = self.latest, None
        if findings is None:
            return
        self.bypassed += sum(calls.bypassed for calls in findings.calls.values())
        traces = [entry.trace for entry in findings.entries if not entry.origin.recovers]
        self.breaks.update(dict.fromkeys((cause for x in traces for cause in (*x.causes, *x.deferred)), 0))
        self.breaks.update(findings.breaks)
        self.exits.update(findings.exits(has_returned=False))
        self.opaque_calls.update(findings.opaque_calls())
        for loop in findings.loops(has_returned=False):
            known = self.loops.get(place := (loop.filename, loop.lineno))
            if known:
                loop = replace(loop if loop.is_whole else known, switches=known.switches + loop.switches)
            self.loops[place] = loop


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
        self._catch_up()

    def _catch_up(self) -> None:
        with self._lock:
            for row in list(self.rows.values()):
                row.catch_up()

    @contextlib.contextmanager
    def _around(self, event: watching.Calling) -> Iterator[None]:
        from sot.report.findings import Findings

        driver, thread = event.driver, threading.get_ident()
        code = driver.code or getattr(driver.function, "__code__", None)
        place = f"{code.co_filename}:{code.co_firstlineno}" if code else ""
        name = driver.code.co_qualname if driver.code else getattr(driver.function, "__qualname__", driver.name)
        row = self.rows.setdefault((name.rpartition("<locals>.")[2], place), Row())
        with self._lock:
            if row.latest and driver not in row.latest.calls:
                row.catch_up()
            findings, row.latest = row.latest or Findings(driver.callees.home), None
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
                row.catch_up()
                row.latest = findings
                row.calls += event.is_new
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

        self._catch_up()
        table = [["function", "where", "calls", "traces", "compile time", "run time", "breaks"]]
        remarks, found = [], []
        for (name, place), row in sorted(self.rows.items(), key=lambda item: -item[1].run_seconds):
            times = map(notes.duration, (row.compile_seconds, row.run_seconds))
            counts = map(str, (row.calls, row.traces))
            table.append([name, place.removeprefix(prefix), *counts, *times, str(len(row.breaks))])
            found += notes.of_all(row.breaks, row.exits, row.loops.values(), row.opaque_calls, f" in {name}")
            if row.bypassed:
                calls = notes.counted(row.bypassed, "call")
                remarks.append(f"{calls} of {name} ran uncompiled, as compiling gained nothing.")
        widths = [max(map(len, column)) for column in zip(*table)]
        lines = ["  ".join(f"{x:{'<' if k < 2 else '>'}{widths[k]}}" for k, x in enumerate(line)) for line in table]
        paragraphs = [map(notes.printable, lines), map(notes.printable, remarks), *notes.as_text(found, folder)]
        return "\n\n".join(filter(None, map("\n".join, paragraphs)))
