"""Keeps a running graph in step with signal handlers and other threads.

A graph reads the outside world at its entry and writes it at an exit. In between it *polls*: it leaves at the head of a
loop if what it read has changed, or if someone is waiting for what it wrote, and the driver enters it again from there.
"""

from __future__ import annotations

import threading
import time
import types
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sot.backends import Compiled, signal_handlers
from sot.backends.signal_handlers import Section, deferred, section
from sot.graph import Exit, ExitKind, Graph, Interrupted, ObjectType, Op, Pause, Value
from sot.graph.guards import Argument, Bundle, Guard, Source, fixed, root_of
from sot.graph.nodes import MIDWAY
from sot.opcodes.trace import Trace
from sot.runtime.guard_code import compile_attempt, equals

#: Guards that take longer than `_BRIEF` seconds get one part in `_SHARE` of the time.
_BRIEF, _SHARE = 0.001, 50


def has_loops(graph: Graph) -> bool:
    return any(node.op is Op.LOOP for node in graph.body.walk())


def add_context(trace: Trace) -> dict[Source, int]:
    """Gives the graph its `context`, if it needs one, and returns where that holds each source.

    Exits take outside objects from there, since by then their sources may hold others.
    """
    graph = trace.graph
    assert graph
    sources = [source for exit in graph.exits for source in exit.plan.sources]
    polls = has_loops(graph)
    if not (sources or polls):
        return {}
    roots = dict.fromkeys(_arguments(trace.guards, trace.inputs) if polls else ())
    positions = {source: k for k, source in enumerate(dict.fromkeys([*roots, *sources]), 1)}
    monitor = Monitor(trace.guards, tuple(trace.inputs), {root.index: positions[root] for root in roots}, graph.exits)
    monitor.is_waited_for = trace.waits
    graph.context = Value(ObjectType(tuple), "context")
    graph.inputs.append(graph.context)
    trace.inputs.append(Bundle((fixed(monitor, "monitor"), *positions)))
    for exit in graph.exits:
        exit.values += [graph.context] * bool(exit.plan.sources)
    return positions


def _arguments(guards: Sequence[Guard], inputs: Sequence[Source]) -> Iterator[Argument]:
    sources = (*inputs, *(source for guard in guards for source in guard.sources()))
    return (root for root in map(root_of, sources) if isinstance(root, Argument))


class Monitor:
    """The first item of a graph's context."""

    def __init__(
        self, guards: Sequence[Guard], inputs: Sequence[Source], arguments: dict[int, int], exits: Sequence[Exit]
    ) -> None:
        self.guards, self.inputs, self.exits = guards, inputs, exits
        #: Where the context holds each of the starting values that the guards and the inputs need.
        self.arguments = arguments
        #: Whether a loop may be waiting for another thread, which may in turn be waiting for the loop's writes.
        self.is_waited_for = False

    @cached_property
    def _reload(self) -> Callable[..., Any]:
        return compile_attempt(self.guards, self.inputs, lambda *inputs: inputs)

    def still_holds(self, inputs: Sequence[Any]) -> bool:
        """Whether a call that began now would run this graph on these inputs."""
        now = self._reload({index: inputs[-1][position] for index, position in self.arguments.items()})
        return type(now) is tuple and all(map(_is_unchanged, now, inputs))

    def __call__(self, *inputs: Any) -> Callable[[int], None]:
        return _Poller(self, inputs).poll


def _is_unchanged(now: object, before: object) -> bool:
    """A descriptor may make its number or its string anew each time."""
    return now is before or (isinstance(now, int | float | complex | str | np.generic) and equals(now, before))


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
    """Whether a handler could find writes missing, or run in the middle of an iteration."""
    runs_python = type(run) is types.FunctionType or any(node.op is Op.CALL for node in graph.body.walk())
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
