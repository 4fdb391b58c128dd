"""Keeps a running graph in step with signal handlers and other threads.

A graph reads the outside world at its entry and writes it at an exit. In between it *polls*: it leaves at the head of a
loop if what it read has changed, or if someone is waiting for what it wrote, and the driver enters it again from there.
"""

from __future__ import annotations

import threading
import time
import types
from collections.abc import Callable, Sequence
from typing import Any

from sot.backends import Compiled, signal_handlers
from sot.backends.signal_handlers import Section, deferred, section
from sot.graph import Exit, ExitKind, Graph, Interrupted, ObjectType, Op, Pause, Value
from sot.graph.guards import Argument, Bundle, fixed, root_of
from sot.graph.nodes import MIDWAY, PYTHON_CALLS
from sot.graph.opaque import Header, Outside
from sot.opcodes.exits.plans import sources_of
from sot.opcodes.results import Trace
from sot.runtime.guard_code import is_unchanged
from sot.runtime.opaque_sites import Watcher
from sot.runtime.watching import Polled, tell

#: Guards that take longer than `_BRIEF` seconds get one part in `_SHARE` of the time.
_BRIEF, _SHARE = 0.001, 50


def has_loops(graph: Graph) -> bool:
    return any(node.op is Op.LOOP for node in graph.body.walk())


class Monitor:
    """Gives a trace's graph its `context` if it needs one, and is the first item of that.

    The others are outside objects as they were at entry. Exits need those, since their sources may hold others by then.
    """

    #: The entry's, which holds this monitor.
    attempt: Callable[..., Any]

    def __init__(self, trace: Trace) -> None:
        graph = trace.graph
        assert graph
        self.exits, self.is_waited_for = graph.exits, trace.waits
        watcher = Watcher(trace, graph) if fixed(Outside, "") in trace.inputs else None
        #: Where the watch is among the inputs, and whether the graph may flush writes that its guards know nothing of.
        self.watch, self.flushes = (watcher.position, watcher.has_effects) if watcher else (-1, False)
        sources, polls = sources_of(exit.plan for exit in graph.exits), has_loops(graph)
        needed = (
            *sources,
            *(watcher.layout.sources if watcher else ()),
            *trace.inputs,
            *(source for guard in trace.guards for source in guard.sources()),
        )
        arguments = (root for root in map(root_of, needed if polls else ()) if isinstance(root, Argument))
        #: Where the context holds each source.
        self.positions = {source: k for k, source in enumerate(dict.fromkeys([*arguments, *sources]), 1)}
        if sources or polls:
            graph.context = Value(ObjectType(tuple), "context")
            graph.inputs.append(graph.context)
            trace.inputs.append(Bundle((fixed(self, "monitor"), *self.positions)))
            for exit in graph.exits:
                exit.values += [graph.context] * exit.plan.reads_sources

    def still_holds(self, inputs: Sequence[Any]) -> bool:
        """Whether a call that began now would run this graph on these inputs."""
        if self.flushes:
            return bool(inputs[self.watch][Header.HOLDS](inputs[self.watch]))
        *before, context = inputs
        values = {source.index: context[k] for source, k in self.positions.items() if isinstance(source, Argument)}
        now = self.attempt(values, lambda *inputs: inputs)
        pairs = enumerate(zip(now, before)) if type(now) is tuple else None
        return pairs is not None and all(k == self.watch or is_unchanged(*pair) for k, pair in pairs)

    def __call__(self, *inputs: Any) -> Callable[[int], None]:
        return _Poller(self, inputs).poll


class _Poller:
    """For one run of a graph."""

    def __init__(self, monitor: Monitor, inputs: Sequence[Any]) -> None:
        self.monitor, self.inputs = monitor, inputs
        self.next_check = 0.0
        self.stale_since: float | None = None

    def poll(self, exit: int) -> None:
        if exit == MIDWAY:
            signal_handlers.leave_if_overdue()
            if (since := self._check()) is not None and time.monotonic() - since > signal_handlers.PATIENCE:
                raise Pause(resumes=False)
            return
        tell(Polled(self.monitor.exits[exit]))
        if self.monitor.exits[exit].plan.effects:
            if signal_handlers.are_waiting() or (self.monitor.is_waited_for and threading.active_count() > 1):
                raise Pause(resumes=True)
        elif signal_handlers.are_waiting():
            signal_handlers.deliver()
            self.next_check = 0.0
        if self._check() is not None:
            raise Pause(resumes=True)

    def _check(self) -> float | None:
        """Since when the graph has been known to run on an old state of things."""
        if self.stale_since is None and (began := time.monotonic()) >= self.next_check:
            if not self.monitor.still_holds(self.inputs):
                self.stale_since = began
            elif (seconds := time.monotonic() - began) > _BRIEF:
                self.next_check = began + _SHARE * seconds
        return self.stale_since


def must_hold_signals(graph: Graph, run: Compiled) -> bool:
    """Whether a handler could find writes missing, run in the middle of an iteration, or pass a `try` by."""
    breaks = (exit.plan for exit in graph.exits if exit.kind is ExitKind.BREAK)
    if any(place.flow.instructions[place.pc].handler for plan in breaks for place, _ in plan.frames):
        return True
    runs_python = type(run) is types.FunctionType or any(node.op in PYTHON_CALLS for node in graph.body.walk())
    return any(exit.plan.effects for exit in graph.exits) or (runs_python and has_loops(graph))


def holding_signals(run: Compiled, takers: Sequence[Callable[[Any], Any]], exits: Sequence[Exit]) -> Compiled:
    """Runs a graph and takes its exit as one step. The outcome is the exit's index, and what its taker gave."""
    signal_handlers.interpose()

    @section(Section.GRAPH)
    def run_and_take(*inputs: Any) -> Any:
        try:
            outcome = run(*inputs)
            outcome = outcome and (outcome[0], takers[outcome[0]](outcome))
        except Interrupted as interrupted:
            index = interrupted.outcome[0]
            return conclude((index, takers[index](interrupted.outcome)), interrupted.error)
        except BaseException as error:
            return conclude(None, error)
        # CPython does not look for signals between this test and the return.
        return conclude(outcome, None) if deferred else outcome

    @section(Section.SETTLED)
    def conclude(outcome: Any, error: BaseException | None) -> Any:
        try:
            signal_handlers.deliver()
        except BaseException as raised:
            error = raised
        if error is None:
            return outcome
        try:
            raise Interrupted(outcome, error) if outcome and exits[outcome[0]].kind is not ExitKind.RETURN else error
        finally:
            # Its traceback has this frame.
            del error, outcome

    return run_and_take
