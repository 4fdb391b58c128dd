"""Traces on disk, for later processes, and in memory, for the copies that pickle makes of one function.

A stored trace serves a call only if tracing that call would give the same: its names lead to unchanged objects, its
guards hold, and the sizes and ints that steered it are the same. So results do not depend on what is stored.
"""

from __future__ import annotations

import abc
import logging
import pickle
import threading
import types
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from sot.backends.native.llvm import disk_cache
from sot.graph import Graph, Op, Value
from sot.graph.guards import Guard, SizeOf, Source, Test
from sot.graph.names import Nameless, Stale, digest_of
from sot.graph.probes import untyped
from sot.nn.ties import neighbours
from sot.opcodes.exits.real_frames import ITERATORS, has_finalizer
from sot.opcodes.results import Trace
from sot.opcodes.starts import Call, Frames
from sot.runtime import metering, serialization, settings
from sot.runtime.guard_code import compile_attempt
from sot.variables.concrete.objects import EMPTY
from sot.variables.concrete.questions import ABC_REGISTRY

log = logging.getLogger("sot")

#: How many traces are kept under one key, and how many bytes they may have together.
_MOST_TRACES, _MOST_BYTES = 8, 4 << 20


class _Record(NamedTuple):
    #: Of the graph's inputs, as `_hints` gives them.
    hints: Any
    data: bytes


@lru_cache(maxsize=128)
def _in_memory(key: str) -> list[_Record]:
    return []


@lru_cache(maxsize=128)
def locks_of_copies(code: types.CodeType) -> dict[int, threading.RLock]:
    """For all the copies of a function, so that a worker's threads wait for one trace instead of making their own."""
    return {}


class Store:
    """The stored traces of one function from one starting point."""

    def __init__(
        self, function: Any, start: Call | Frames, options: object, *, is_lasting: bool, is_copy: bool
    ) -> None:
        self.function, self.start, self.options = function, start, options
        #: What a trace from there takes for granted.
        self.frames = [] if isinstance(start, Call) else [(x.flow.code, x.globals) for x, _ in start.places]
        self.is_lasting, self.is_copy = is_lasting, is_copy

    @property
    def _uses_disk(self) -> bool:
        return self.is_lasting and _is_open()

    def load(self, values: Sequence[Any], varied: Collection[Source | SizeOf]) -> Trace | None:
        if self.is_copy:
            # As for a function that the worker can import, one trace serves all sizes.
            for record in list(_in_memory(self._key(values, varied))):
                if trace := self._read(record, values, needs_hints=False):
                    return trace
        for record in _on_disk(self._key_on_disk(values, varied)) if self._uses_disk else ():
            if trace := self._read(record, values, needs_hints=True):
                self._remember(self._key(values, varied), record)
                return trace
        return None

    def saver(
        self, trace: Trace, values: Sequence[Any], varied: Collection[Source | SizeOf]
    ) -> Callable[[], None] | None:
        """For a new trace, before the runtime has changed it. What this returns stores it, if it can be stored."""
        if not (self.is_copy or self._uses_disk) or trace.premises is None or _is_tentative(trace.graph):
            return None
        try:
            data = serialization.dumps(trace, self.function, values, self.frames)
        except (Nameless, RecursionError) as reason:
            log.debug("a trace is not stored: %s", reason)
            return None
        inputs = _inputs([], trace.inputs, values)
        if inputs is None or len(data) > _MOST_BYTES:
            return None
        on_disk = self._key_on_disk(values, varied) if self._uses_disk else None
        return partial(self._save, self._key(values, varied), on_disk, _Record(_hints(inputs), data))

    def _save(self, key: str, on_disk: str | None, record: _Record) -> None:
        self._remember(key, record)
        if on_disk:
            disk_cache.write(on_disk, pickle.dumps(_with(record, _on_disk(on_disk))))

    def _remember(self, key: str, record: _Record) -> None:
        if self.is_copy:
            records = _in_memory(key)
            records[:] = _with(record, records)

    def _read(self, record: _Record, values: Sequence[Any], *, needs_hints: bool) -> Trace | None:
        inputs: Any = None

        def suits(premises: Sequence[Guard], sources: Sequence[Source]) -> bool:
            nonlocal inputs
            inputs = _inputs(premises, sources, values)
            if inputs is None:
                return False
            numbers, overlaps = _hints(inputs)
            return bool(overlaps == record.hints[1] and (numbers == record.hints[0] or not needs_hints))

        registry = Guard(ABC_REGISTRY, Test.EQUALS, abc.get_cache_token())
        try:
            trace = serialization.loads(record.data, self.function, values, self.frames, suits)
        except Stale as reason:
            log.debug("a stored trace is not used: %s", reason)
            return None
        graph = trace.graph
        if graph and not _are_settled(graph, inputs) and metering.guards_alone(graph, graph.guards)(*inputs) is None:
            return None
        trace.guards = [registry if guard.source == ABC_REGISTRY else guard for guard in trace.guards]
        trace.is_loaded = True
        return trace

    def _key(self, values: Sequence[Any], varied: Collection[Source | SizeOf]) -> str:
        """It has all that the driver tells caches apart by. For the rest, a trace has its own names and guards."""
        start = self.start
        names = sorted(f"{x.base} {x.axis}" if isinstance(x, SizeOf) else str(x) for x in varied)
        kinds = list(map(_kind_of, values))
        if isinstance(start, Call):
            place: Any = digest_of(start.code), start.keywords
        else:
            loops = sorted((flow.code.co_qualname, header) for flow, header in list(start.interpreted))
            place = [(digest_of(x.flow.code), x.pc, x.hidden, count) for x, count in start.places], loops
        return ascii((digest_of(self.function), place, self.options, names, kinds))

    def _key_on_disk(self, values: Sequence[Any], varied: Collection[Source | SizeOf]) -> str:
        arrays = [(value.dtype.str, value.shape) for value in values if type(value) is np.ndarray]
        return disk_cache.key_of("traces", disk_cache.environment(), self._key(values, varied), ascii(arrays))


def _kind_of(value: object) -> tuple[Any, ...]:
    cls = type(value)
    return cls.__name__, value is EMPTY, type(cls) is type and cls in ITERATORS, has_finalizer(value)


def _is_open() -> bool:
    return not settings.raise_faults and bool(disk_cache.environment())


def _on_disk(key: str) -> list[_Record]:
    return pickle.loads(data) if (data := disk_cache.read(key)) else []


def _with(record: _Record, others: Sequence[_Record]) -> list[_Record]:
    """The newest come first."""
    records = [record, *(other for other in others if other != record)][:_MOST_TRACES]
    while sum(len(each.data) for each in records) > _MOST_BYTES:
        records.pop()
    return records


def _is_tentative(graph: Graph | None) -> bool:
    """Whether it is only there to learn a type, or needs a device."""
    if graph is None:
        return False
    return bool(graph.resident or graph.asks_for_device) or any(node.fn is untyped for node in graph.body.walk())


def _inputs(guards: Sequence[Guard], sources: Sequence[Source], values: Sequence[Any]) -> tuple[Any, ...] | None:
    found = compile_attempt(guards, sources, lambda *inputs: inputs)(values)
    return found if type(found) is tuple else None


def _hints(inputs: Sequence[Any]) -> tuple[list[Any], list[list[int]]]:
    """What steers the tracer and the compiler though no guard fixes it: sizes and ints, and which arrays overlap."""
    numbers = [x.shape if type(x) is np.ndarray else x if type(x) in (bool, int) else None for x in inputs]
    return numbers, neighbours([x for x in inputs if type(x) is np.ndarray])


def _are_settled(graph: Graph, inputs: Sequence[Any]) -> bool:
    """Whether the graph's own guards read only what is as it was in the trace, so that they need not be run."""
    given = dict(zip(graph.inputs, inputs))
    for node in graph.guards.walk():
        for value in node.inputs:
            if isinstance(value, Value) and value in given:
                now = given[value]
                if type(now) is np.ndarray:
                    is_same = node.op is Op.DIM and graph.hints.get(node.output) == now.shape[node.as_dim.axis]
                else:
                    is_same = type(now) in (bool, int) and graph.hints.get(value) == now
                if not is_same:
                    return False
    return True


def has_met(function: types.FunctionType | None) -> bool:
    """Whether some process has decorated this function before, so that its traces may be stored. Now one has."""
    code = function and function.__code__
    return _is_open() and _has_met((code.co_filename, code.co_qualname, code.co_code) if code else None)


@lru_cache(maxsize=64)
def _has_met(name: Any) -> bool:
    key = disk_cache.key_of("function", disk_cache.environment(), ascii(name))
    if disk_cache.read(key) is not None:
        return True
    disk_cache.write(key, b"")
    return False
