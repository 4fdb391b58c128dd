"""Where the time of one call goes.

The clock is read at each switch between native code, NumPy, CPython and the compiler. Samples only divide what
CPython or NumPy runs in one go among its lines. Native code has no lines to tell apart, so a graph's are timed as one,
unless it runs for so long that its polls serve as samples of its loops.
"""

import threading
import time
import types
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sot.backends.native.host import callbacks
from sot.backends.numpy.program import POLL
from sot.graph import Block, Exit, Graph, Location, Node, Op
from sot.graph.nodes import users_line
from sot.report.findings import Findings, Handover
from sot.report.sampling import sampling
from sot.report.tiers import CPYTHON, DEVICE, NATIVE, NUMPY, is_plumbing, tier_of
from sot.runtime.cache import Entry, has_work
from sot.runtime.metering import Meter
from sot.runtime.watching import Calling, CallingOut, Event, HandedOver, InMethods, Mark, Polled, Running

#: It takes so many polls to divide a graph's time among its loops.
_POLLS = 3
#: For the work of a jitted function that is written in C.
_UNKNOWN = Location("<unknown>", 0, "")


#: The frames of the user's that a sample has seen, innermost first, with their lines.
_Seen: TypeAlias = tuple[tuple[types.CodeType, int], ...]
#: A tier, some lines, and their seconds.
_Share: TypeAlias = tuple[str, tuple[Location, ...], float]


@dataclass(frozen=True)
class Time:
    """That of one line in one tier, or of several that are timed together."""

    #: "device", "native", "NumPy" or "CPython".
    tier: str
    seconds: float
    #: Of several lines, this is their first loop, or else the first of them.
    filename: str
    lineno: int
    lines: tuple[Location, ...]


@dataclass(eq=False)
class _Account:
    seconds: float = 0.0
    #: The seconds that the samples stand for.
    samples: defaultdict[_Seen, float] = field(default_factory=lambda: defaultdict(float))
    #: For each poll, the exit at the head of its loop, and the seconds that it stands for.
    polls: list[tuple[Exit, float]] = field(default_factory=list)


@dataclass(eq=False, kw_only=True)
class _Run(_Account):
    entry: Entry
    #: Its `seconds` at the latest poll.
    polled: float = 0.0

    def poll(self, exit: Exit) -> None:
        """A poll that is overdue has waited for work outside all loops, unless its own loop's iterations are long."""
        seconds, self.polled = self.seconds - self.polled, self.seconds
        is_same = self.polls and self.polls[-1][0] is exit
        self.polls.append((exit, seconds if is_same else min(seconds, POLL)))

    def end(self) -> None:
        if self.polls and self.seconds - self.polled < POLL:
            self.polls[-1] = self.polls[-1][0], self.polls[-1][1] + self.seconds - self.polled


def _tier(entry: Entry) -> str:
    code = entry.code.tier if isinstance(entry.code, Meter) else entry.code
    if (placed := getattr(code, "placed", None)) and (code := placed.tier) is None:
        return DEVICE
    return NATIVE if type(code) is types.BuiltinFunctionType else NUMPY


def _lines(nodes: Iterable[Node]) -> tuple[Location, ...]:
    """The head of the first loop comes first."""
    located = [node for node in nodes if node.op is not Op.EXIT]
    lines = [node.location for node in located if node.location]
    loop = next((node for node in located if node.op is Op.LOOP), None)
    if loop and (head := loop.location):
        # A `while` may have the line of its body's start, and its test comes later.
        own = [line for node in loop.blocks[0].nodes if (line := node.location) and line[::2] == head[::2]]
        lines.insert(0, min([head, *own]))
    return tuple(dict.fromkeys(map(users_line, lines)))


class Stopwatch:
    """It hears the events of the thread that made it, and with the clock stopped tells `findings` and `outer`."""

    def __init__(self, findings: Findings, outer: Callable[[Event], None] | None = None) -> None:
        self._outer = outer
        self._findings, self._thread = findings, threading.get_ident()
        self._compiling, self._switching = _Account(), _Account()
        #: By handover, by opaque call, by the node of a callback, and by entry and whether it ran natively.
        self._accounts: defaultdict[Any, _Account] = defaultdict(_Account)
        #: The last is being charged.
        self._open = [self._switching]
        self._since = 0.0
        self.switches = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        with callbacks.timing(self._on_callback), sampling(self._on_sample):
            self._since = time.perf_counter()
            yield

    def hear(self, event: Event) -> None:
        now = time.perf_counter()
        if self._outer:
            self._outer(event)
        if threading.get_ident() != self._thread:
            return
        self._open[-1].seconds += now - self._since
        self._findings(event)
        self.switches += 1
        match event:
            case Mark.END:
                if isinstance(ended := self._open.pop(), _Run):
                    self._book(ended)
            case CallingOut():
                # Calls that reach one line of a library from different lines of the user's compare equal.
                self._open.append(self._accounts[CallingOut(users_line(event.location))])
            case InMethods():
                self._open.append(self._accounts[event])
            case Calling():
                self._open.append(self._switching)
            case Running(entry):
                self._open.append(_Run(entry=entry))
            case Polled(exit) if isinstance(run := self._open[-1], _Run):
                run.poll(exit)
            case Mark.COMPILING:
                self._open.append(self._compiling)
            case HandedOver() | Mark.BYPASSED:
                self._open[-1] = self._accounts[self._findings.handover]
            case Mark.TAKEN_BACK:
                self._open[-1] = self._switching
        self._since = time.perf_counter()

    def _book(self, run: _Run) -> None:
        """Only after a run is it known which tier has served it."""
        account = self._accounts[run.entry, _tier(run.entry)]
        run.end()
        account.seconds += run.seconds
        account.polls += run.polls
        for seen, seconds in run.samples.copy().items():
            account.samples[seen] += seconds

    def _on_callback(self, work: callbacks.Work | None) -> None:
        now = time.perf_counter()
        if threading.get_ident() == self._thread:
            self._open[-1].seconds += now - self._since
            self.switches += 1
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
        totals: defaultdict[tuple[str, frozenset[tuple[str, int]]], float] = defaultdict(float)
        known: dict[frozenset[tuple[str, int]], tuple[Location, ...]] = {}
        for key, account in self._accounts.items():
            for tier, lines, seconds in self._shares(key, account):
                lines = lines or (_UNKNOWN,)
                known.setdefault(places := frozenset(line[:2] for line in lines), lines)
                totals[tier, places] += seconds
        found = [Time(tier, x, *known[at][0][:2], known[at]) for (tier, at), x in totals.items()]
        return sorted(found, key=lambda each: -each.seconds)

    def _shares(self, key: Any, account: _Account) -> Iterator[_Share]:
        match key:
            case Handover(line=line) | CallingOut(location=line):
                # A sample with none of the user's frames has found it on its way in or out.
                samples = {seen: weight for seen, weight in account.samples.copy().items() if seen}
                yield from _divided(account.seconds, samples, CPYTHON, (users_line(line),))
            case InMethods(location=line, is_native=is_native):
                samples = {} if is_native else account.samples.copy()
                yield from _divided(account.seconds, samples, NATIVE if is_native else CPYTHON, (line,))
            case Node():
                yield from _divided(account.seconds, account.samples.copy(), tier_of(key), _lines([key]))
            case Graph():
                yield from _by_numpy(key, account)
            case (Entry(trace=trace) as entry, tier) if entry in self._findings.entries or trace.wrong_guesses:
                if trace.graph and has_work(trace.graph):
                    yield from _by_numpy(trace.graph, account) if tier == NUMPY else _whole(trace.graph, account, tier)


def _divided(
    seconds: float, samples: Mapping[_Seen, float], tier: str, lines: tuple[Location, ...]
) -> Iterator[_Share]:
    """`lines` get what no sample has found in a frame of the user's."""
    total = sum(samples.values())
    for seen, weight in samples.items() if total else [((), 0.0)]:
        own = tuple(Location(code.co_filename, lineno, code.co_name) for code, lineno in seen[:1])
        yield tier, own or lines, seconds * weight / total if total else seconds


def _by_numpy(graph: Graph, account: _Account) -> Iterator[_Share]:
    nodes = list(graph.body.walk())
    everything, calls = (
        _lines(nodes),
        _lines(node for node in nodes if node.op is Op.CALL and tier_of(node) is CPYTHON and not is_plumbing(node)),
    )
    by_numpy = {line[:2] for line in everything} - {line[:2] for line in calls}
    for _, lines, seconds in _divided(account.seconds, account.samples.copy(), NUMPY, everything):
        yield NUMPY if lines is everything or lines[0][:2] in by_numpy else CPYTHON, lines, seconds


def _whole(graph: Graph, account: _Account, tier: str) -> Iterator[_Share]:
    loops = {node.blocks[0].header: node for node in graph.body.walk() if node.op is Op.LOOP and node.as_loop.commits}
    polled: defaultdict[Node, float] = defaultdict(float)
    for exit, seconds in account.polls if len(account.polls) >= _POLLS else ():
        polled[loops[exit]] += seconds
    inside: set[Node] = set()
    for loop, seconds in polled.items():
        inside.update(nodes := list(Block([], [loop]).walk()))
        yield tier, _lines(nodes), seconds
    rest = _lines(node for node in graph.body.walk() if node not in inside) or _lines(graph.body.walk())
    yield tier, rest, max(account.seconds - sum(polled.values()), 0.0)
