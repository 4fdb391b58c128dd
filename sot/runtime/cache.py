"""The traces of one function from one starting point, and how a new one is made."""

from __future__ import annotations

import logging
import os
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from sot import backends, forks
from sot.backends import signal_handlers
from sot.graph import Exit, ExitKind, Graph, Interrupted, Op
from sot.graph.costs import work_of
from sot.graph.guards import Guard, SizeOf, Source, Test
from sot.graph.opaque import fits
from sot.graph.probes import Feedback, untyped
from sot.graph.verifier import verify
from sot.opcodes.exits.plans import Break, only_value
from sot.opcodes.results import Trace
from sot.opcodes.starts import Call, Frames, location_of
from sot.runtime import collector, metering, notice, polling, routing, savings, settings, watching
from sot.runtime.allowance import Allowance
from sot.runtime.guard_code import compile_attempt, compile_loader
from sot.runtime.origin import Origin, why_retraced
from sot.runtime.retracing import or_from_the_start
from sot.runtime.strictness import Strictness
from sot.runtime.taking import taker
from sot.runtime.trace_store import Store
from sot.runtime.tracing import trace
from sot.variables.state import limits

log = logging.getLogger("sot")

#: What the entry of a fallback returns in place of an outcome.
FALLBACK = (-1,)
#: Likewise for an entry whose calls go to the method compiler.
ROUTED = (-2,)
_SOME_ARITHMETIC = 8


@dataclass(eq=False)
class Entry:
    trace: Trace
    #: From the starting values to the graph's outcome. For a miss it gives None, or the index of the failing guard.
    attempt: Callable[[Sequence[Any]], Any]
    origin: Origin = field(default_factory=Origin)
    #: For each exit, what takes it: from the outcome to the call's result, or to the frames that remain. There are none
    #: if CPython starts from where the graph did.
    takers: Sequence[Callable[[Any], Any]] = ()
    is_metered: bool = False
    is_routed: bool = False
    #: What the backend has made of the graph, or the meter that chooses among several.
    code: backends.Compiled | metering.Meter | None = None
    #: Stores the trace for other processes.
    save: Callable[[], None] | None = None

    def __post_init__(self) -> None:
        graph = self.trace.graph
        self.exits: Sequence[Exit] = graph.exits if graph else ()
        #: The takers of the exits that return.
        self.shortcuts = {exit.index: self.takers[exit.index] for exit in self.exits if exit.kind is ExitKind.RETURN}

    @cached_property
    def promise(self) -> savings.Saving:
        """What a run saves that goes to the end, at the sizes of the trace."""
        graph = self.trace.graph
        work = work_of(graph.body.nodes, graph.hints) if graph else 0
        return savings.Saving(work, savings.is_exact(self.trace), False)

    @cached_property
    def in_loops(self) -> set[Exit | None]:
        loops = (node for node in self.trace.graph.body.walk() if node.op is Op.LOOP) if self.trace.graph else ()
        return {node.exit for loop in loops for node in loop.blocks[0].walk()}

    @cached_property
    def gains_nothing(self) -> bool:
        return savings.gains_nothing(self.trace)

    def keep(self) -> None:
        """If the trace has made guesses, after the first run, which may have shown one to be wrong."""
        save, self.save = self.save, None
        if save and not self.trace.wrong_guesses:
            save()

    def run(self, values: Sequence[Any]) -> tuple[Any, BaseException | None]:
        """The outcome of an attempt, and what a signal handler raised meanwhile."""
        try:
            if watching.observer.get():
                with watching.during(watching.Running(self)):
                    return self.attempt(values), None
            return self.attempt(values), None
        except Interrupted as interrupted:
            return interrupted.outcome, interrupted.error


def has_work(graph: Graph) -> bool:
    return any(node.op is not Op.EXIT for node in graph.body.nodes)


def _computes_in_guards(graph: Graph) -> bool:
    """Arithmetic on a call's own numbers goes there, and as generated Python it takes longer than it did as written."""
    return sum(node.op not in (Op.DIM, Op.CHECK) for node in graph.guards.nodes) >= _SOME_ARITHMETIC


class Cache:
    """A full cache keeps serving its entries, and leaves other calls to CPython."""

    def __init__(
        self,
        name: str,
        start: Call | Frames,
        backend: backends.Backend,
        feedback: Feedback,
        strictness: Strictness,
        budget: int | None,
        allowance: Allowance,
        closed: bool = False,
    ) -> None:
        self.closed = closed
        self.name = name
        self.start = start
        self.backend = backend
        self.feedback = feedback
        self.strictness, self.budget, self.allowance = strictness, budget, allowance
        #: The instructions at which its frames stand.
        self.points = [] if isinstance(start, Call) else [(place.flow, place.pc) for place, _ in start.places]
        self.origin = Origin(name, location_of(start), not isinstance(start, Call), getattr(backend, "__name__", ""))
        self.entries: list[Entry] = []
        #: Whether it has needed trace after trace to no avail, and gets no more.
        self.is_spent = False
        #: Whether it takes over from native code whose guess a run has refuted.
        self.follows_guess = False
        #: For the start of a call that the method compiler could serve.
        self.route: Callable[[Sequence[Any]], routing.Route] | None = None
        self.store: Store | None = None
        self.varied: set[Source | SizeOf] = set()
        #: Which lists the latest trace had to make real. One that corrects its guesses need not find that out again.
        self.lists: dict[Any, Any] = {}
        #: By process, since the thread that held a lock at a fork does not exist in the child.
        self.locks: dict[int, threading.RLock] = {}

    @property
    def is_full(self) -> bool:
        return self.is_spent or len(self.entries) >= limits.TRACES

    def find(self, values: Sequence[Any]) -> tuple[Entry, Any, BaseException | None]:
        """The entry that serves these values, and what `run` gave. A new entry has not run, and has no outcome."""
        failed: list[Guard] = []
        tried = 0
        while True:
            for entry in self.entries[tried:]:
                (outcome, error), tried = entry.run(values), tried + 1
                if type(outcome) is tuple:
                    return entry, outcome, error
                failed += [] if outcome is None else [entry.trace.guards[outcome]]
            with forks.postponed(), self.locks.setdefault(os.getpid(), threading.RLock()):
                if tried >= len(self.entries):
                    with watching.during(watching.Mark.COMPILING):
                        return watching.announce(self._add(values, failed)), None, None

    def _add(self, values: Sequence[Any], failed: list[Guard]) -> Entry:
        if self.closed:
            reason = f"{self.name}() has been resumed at {limits.RESUMPTIONS} places (the limit on resuming)"
            return self.fallback(reason, "mend some of its breaks")
        if self.points and self.budget is not None:
            self.is_spent |= not self.allowance.permits(self.points[-1], failed)
        if self.is_spent:
            reason = f"this part of {self.name}() has needed trace after trace (the budget for compiling)"
            return self.fallback(reason, f"a trace needs that {failed[-1]}" if failed else "mend some of its breaks")
        if self.is_full:
            reason = f"{self.name}() has been traced {len(self.entries)} times (the limit on traces)"
            hint = (
                f"the last trace did not serve because it needs that {failed[-1]}"
                if failed
                else "vary its arguments less"
            )
            return self.fallback(reason, hint)
        began = time.perf_counter()
        for guard in failed:
            self._note_variation(guard, values)
        try:
            with signal_handlers.unmasked(), collector.patience(), notice.if_slow(self.name):
                entry = self._entry_for(values)
        except RecursionError:
            return self.fallback("the stack is too deep to trace here", "raise the recursion limit")
        except Exception as error:
            self._survive(error)
            entry = self.fallback(f"sot failed with {type(error).__name__}: {error}", "please report this")
        self.allowance.charge(entry.trace, starts_call=not self.points)
        retraces = why_retraced([other.origin for other in self.entries], failed, entry.trace.guards)
        if self.entries and self.entries[-1].trace.wrong_guesses:
            # To learn the type of a result is part of one trace, as far as the user is concerned.
            retraces = self.entries[-1].origin.retraces
        entry.origin = self.origin._replace(seconds=time.perf_counter() - began, retraces=retraces)
        if (graph := entry.trace.graph) and (graph.resident or graph.asks_for_device):
            entry.origin = entry.origin._replace(backend="cuda")
        how = "loaded" if entry.trace.is_loaded else "traced"
        log.debug("%s %s(): %s", how, self.name, entry.trace.graph or entry.trace.causes[:1])
        self.entries = [*(other for other in self.entries if not other.trace.wrong_guesses), entry]
        return entry

    def _entry_for(self, values: Sequence[Any]) -> Entry:
        route = self.route and self.route(values)
        # What runs have taught this process would give another trace than the one that is stored.
        is_fresh = self.feedback.is_empty and not any(entry.trace.wrong_guesses for entry in self.entries)
        store = self.store if is_fresh and not watching.observer.get() else None
        if store and (traced := store.load(values, self.varied)) and (route or not traced.is_routed):
            return self._compile(traced)
        if route and route.is_plain_to_see(is_strict=self.budget is None):
            return self._compile(routing.verdict(values, None))
        if not any(entry.trace.wrong_guesses for entry in self.entries):
            self.lists.clear()
        options: dict[str, Any] = {"feedback": self.feedback, "budget": self.budget, "lists": self.lists}
        traced = trace(self.name, self.start, values, self.varied, **options)
        if route and route.mends(traced, is_strict=self.budget is None):
            traced = routing.verdict(values, traced.premises)
        # A process that loaded it would miss what the tracer has noted for later traces.
        save = store.saver(traced, values, self.varied) if store and self.feedback.is_empty else None
        entry = self._compile(traced)
        entry.save = save
        if traced.wrong_guesses is None:
            entry.keep()
        return entry

    def _survive(self, fault: Exception) -> None:
        if self.strictness is Strictness.NO_BREAK or settings.raise_faults or signal_handlers.has_raised(fault):
            raise fault
        log.warning("sot could not compile %s(), which runs uncompiled", self.name, exc_info=True)

    def _compile_in_a_run(self, graph: Graph) -> backends.Compiled:
        try:
            unmasked, compiling = signal_handlers.unmasked(), watching.during(watching.Mark.COMPILING)
            with unmasked, compiling, forks.postponed(), collector.patience(), notice.if_slow(self.name):
                return self.backend(graph)
        except Exception as error:
            self._survive(error)
            return backends.resolve("numpy")(graph)

    def divert(self, guards: list[Guard]) -> None:
        """Sends the calls that pass these to the method compiler."""
        self.entries = [self._compile(Trace(guards, None, [], [], is_routed=True)), *self.entries]

    def fallback(self, reason: str, hint: str) -> Entry:
        cause = Break.at(self.origin.location, reason, hint)
        return Entry(Trace([], None, [], [cause]), lambda values: FALLBACK, self.origin)

    def _compile(self, traced: Trace) -> Entry:
        if (graph := traced.graph) is None:
            outcome = ROUTED if traced.is_routed else FALLBACK
            return Entry(traced, compile_attempt(traced.guards, [], lambda: outcome), is_routed=traced.is_routed)
        is_worth = has_work(graph) or (backends.is_native(self.backend) and _computes_in_guards(graph))
        backend = self.backend if is_worth else backends.resolve("numpy")
        if graph.resident or (graph.asks_for_device and has_work(graph)):
            backend = backends.resolve("cuda")
        # A graph that may serve a whole call is no fragment.
        is_fragment = bool(self.points or (traced.causes and not any(x.kind is ExitKind.RETURN for x in graph.exits)))
        is_fragment = is_fragment and not graph.resident
        is_native = backend is self.backend and backends.is_native(backend)
        later = self._compile_in_a_run if is_native else backend
        # What learns a type must round as the graph will that takes its place.
        learns = self.follows_guess or any(node.fn is fits or node.fn is untyped for node in graph.body.walk())
        has_light_tier = is_native and (not learns or savings.is_exact(traced))
        meter = metering.Meter(traced, later, has_light_tier, len(self.points)) if is_fragment else None
        monitor = polling.Monitor(traced)
        if settings.raise_faults:
            verify(graph)
        graph.backend = backend if graph.asks_for_device else self.backend
        run = code = meter.compiled() if meter else backend(graph)
        takers = [or_from_the_start(taker(exit.plan, monitor.positions), exit, traced) for exit in graph.exits]
        if backends.polls(backend) and polling.must_hold_signals(graph, run):
            run, takers = polling.holding_signals(run, takers, graph.exits), [only_value] * len(takers)
        attempt = compile_attempt(traced.guards, traced.inputs, run)
        monitor.attempt = weakref.proxy(attempt)
        return Entry(traced, attempt, takers=takers, is_metered=is_fragment, code=meter or code)

    def _note_variation(self, guard: Guard, values: Sequence[Any]) -> None:
        """What has been seen to vary is not taken for a constant again."""
        if guard.test is Test.INT:
            # It was no constant. The first int beyond 64 bits may still be one.
            return
        if guard.test is not Test.ARRAY:
            self.varied.add(guard.source)
            return
        (array,) = compile_loader([guard.source])(values)
        if type(array) is np.ndarray and array.ndim == guard.expected.ndim:
            sizes = enumerate(zip(guard.expected.shape, array.shape))
            self.varied.update(SizeOf(guard.source, axis) for axis, (was, now) in sizes if was not in (None, now))
