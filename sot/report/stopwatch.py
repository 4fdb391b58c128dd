"""Where the time of one call goes.

The clock is read at each switch between native code, NumPy, CPython and the compiler. Samples only divide what
CPython or NumPy runs in one go among its lines. Native code has no lines to tell apart, so a graph's are timed as one.
"""

import threading
import time
import types
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from sot.backends.native.host import callbacks
from sot.graph import Graph, Location, Node, Op
from sot.graph.nodes import PYTHON_CALLS, users_line
from sot.report.findings import Findings, Handover
from sot.report.sampling import sampling
from sot.runtime.cache import Entry, has_work
from sot.runtime.metering import Meter
from sot.runtime.watching import Calling, Event, HandedOver, Mark, Running

NATIVE, NUMPY, CPYTHON = "native", "NumPy", "CPython"


@dataclass(frozen=True)
class Time:
    """That of one line in one tier, or of several that are timed together."""

    #: "native", "NumPy" or "CPython".
    tier: str
    seconds: float
    #: Of several lines, this is their first loop, or else the first of them.
    filename: str
    lineno: int
    lines: tuple[Location, ...]


@dataclass(eq=False)
class _Account:
    seconds: float = 0.0
    #: By the frames of the user's that were seen, innermost first: the seconds that those samples stand for.
    samples: defaultdict[tuple[tuple[types.CodeType, int], ...], float] = field(
        default_factory=lambda: defaultdict(float)
    )


def _is_native(entry: Entry) -> bool:
    return type(entry.code.tier if isinstance(entry.code, Meter) else entry.code) is types.BuiltinFunctionType


def _tier(node: Node) -> str:
    """For one that native code does not run itself."""
    is_python = node.op is Op.PYTHON or node.has_effect or node.op in PYTHON_CALLS - {Op.CALL}
    return CPYTHON if is_python and node.op is not Op.RANDOM else NUMPY


def _lines(nodes: Iterable[Node]) -> tuple[Location, ...]:
    """The first loop's comes first."""
    ordered = sorted((node for node in nodes if node.op is not Op.EXIT), key=lambda node: node.op is not Op.LOOP)
    return tuple(dict.fromkeys(users_line(node.location) for node in ordered if node.location))


class Stopwatch:
    """It hears the events of the thread that made it, and passes them on to `findings` with the clock stopped."""

    def __init__(self, findings: Findings) -> None:
        self._findings, self._thread = findings, threading.get_ident()
        self._compiling, self._switching = _Account(), _Account()
        #: By handover, by node that native code calls back for, and by entry and whether it ran natively.
        self._accounts: defaultdict[Any, _Account] = defaultdict(_Account)
        #: The last is being charged.
        self._open = [self._switching]
        self._since = 0.0

    @contextmanager
    def running(self) -> Iterator[None]:
        with callbacks.timing(self._on_callback), sampling(self._on_sample):
            self._since = time.perf_counter()
            yield

    def __call__(self, event: Event) -> None:
        if threading.get_ident() != self._thread:
            return
        self._open[-1].seconds += time.perf_counter() - self._since
        self._findings(event)
        match event:
            case Calling():
                self._open.append(self._switching)
            case Running(entry):
                self._open.append(_Run(entry=entry))
            case Mark.COMPILING:
                self._open.append(self._compiling)
            case Mark.END:
                if isinstance(ended := self._open.pop(), _Run):
                    self._book(ended)
            case HandedOver() | Mark.BYPASSED:
                self._open[-1] = self._accounts[self._findings.handover]
            case Mark.TAKEN_BACK:
                self._open[-1] = self._switching
        self._since = time.perf_counter()

    def _book(self, run: "_Run") -> None:
        """Only after a run is it known which tier has served it."""
        account = self._accounts[run.entry, _is_native(run.entry)]
        account.seconds += run.seconds
        for seen, seconds in run.samples.copy().items():
            account.samples[seen] += seconds

    def _on_callback(self, work: callbacks.Work | None) -> None:
        if threading.get_ident() == self._thread:
            self._open[-1].seconds += time.perf_counter() - self._since
            if work is None:
                self._open.pop()
            else:
                self._open.append(self._compiling if work == "compiling" else self._accounts[work])
            self._since = time.perf_counter()

    def _on_sample(self, innermost: types.FrameType, seconds: float) -> None:
        account, seen = self._open[-1], []
        frame: types.FrameType | None = innermost
        while frame and not str(frame.f_globals.get("__name__")).startswith("sot.runtime."):
            if frame.f_lineno and self._findings.is_users(frame.f_code, frame.f_globals):
                seen.append((frame.f_code, frame.f_lineno))
            frame = frame.f_back
        account.samples[tuple(seen)] += seconds

    @property
    def compile_seconds(self) -> float:
        return self._compiling.seconds

    @property
    def seconds(self) -> float:
        """All but those of compiling."""
        return self._switching.seconds + sum(account.seconds for account in self._accounts.values())

    def sampled(self) -> Iterator[tuple[Handover, types.CodeType, int]]:
        for key, account in self._accounts.items():
            if isinstance(key, Handover):
                yield from ((key, *frame) for seen in list(account.samples) for frame in seen)

    def times(self) -> list[Time]:
        """The longest first."""
        totals: defaultdict[tuple[str, tuple[tuple[str, int], ...]], float] = defaultdict(float)
        known: dict[tuple[str, int], Location] = {}
        for key, account in self._accounts.items():
            for tier, lines, seconds in self._shares(key, account):
                known |= {line[:2]: line for line in lines}
                totals[tier, tuple(line[:2] for line in lines)] += seconds
        found = [
            Time(tier, seconds, *lines[0], tuple(map(known.__getitem__, lines)))
            for (tier, lines), seconds in totals.items()
            if lines
        ]
        return sorted(found, key=lambda each: -each.seconds)

    def _shares(self, key: Any, account: _Account) -> Iterator[tuple[str, tuple[Location, ...], float]]:
        nodes: list[Node] = []
        match key:
            case Handover(line=line):
                tier, lines = CPYTHON, (users_line(line),)
            case Node():
                tier, lines = _tier(key), tuple(_lines([key]))  # type: ignore[assignment]
            case Graph():
                tier, nodes = NUMPY, list(key.body.walk())
            case (Entry() as entry, is_native):
                graph = entry.trace.graph
                if not (graph and has_work(graph) and entry in self._findings.entries):
                    return
                tier, nodes = NATIVE if is_native else NUMPY, list(graph.body.walk())
        usual = _lines(nodes) if nodes else lines
        samples = {} if tier is NATIVE else account.samples.copy()
        if isinstance(key, Handover):
            # The others found it on its way in or out.
            samples = {seen: weight for seen, weight in samples.items() if seen}
        by_numpy = {line[:2] for line in _lines(x for x in nodes if x.op not in PYTHON_CALLS or _tier(x) is NUMPY)}
        by_python = {line[:2] for line in _lines(x for x in nodes if x.op is Op.CALL and _tier(x) is CPYTHON)}
        for seen, weight in (samples or {(): 1.0}).items():
            seconds = account.seconds * weight / (sum(samples.values()) or 1.0)
            if not seen:
                yield tier, usual, seconds
                continue
            code, lineno = seen[0]
            line = Location(code.co_filename, lineno, code.co_name)
            is_python = nodes and (line[:2] in by_python or line[:2] not in by_numpy)
            yield CPYTHON if is_python else tier, (line,), seconds


@dataclass(eq=False, kw_only=True)
class _Run(_Account):
    entry: Entry
