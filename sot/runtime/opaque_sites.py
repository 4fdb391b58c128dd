"""Writes the functions through which a graph makes its opaque calls, and sets up the `Watch` of each run."""

from __future__ import annotations

import ast
import io
import operator
import sys
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sot.backends import signal_handlers
from sot.backends.numpy.modules import warning_globals
from sot.graph import Graph, Value
from sot.graph.effects import uses_scipy
from sot.graph.guards import Applied, Bundle, Source, fixed
from sot.graph.opaque import Header, Outside, Site, Watch, sites_in
from sot.opcodes.exits.plans import OpaqueCall, sources_of
from sot.opcodes.exits.real_frames import has_finalizer, may_finalize
from sot.opcodes.results import Trace
from sot.runtime import recheck
from sot.runtime.recipe_code import RecipeWriter
from sot.runtime.watching import CallingOut, Event, Mark, observer
from sot.variables.concrete.objects import RELAY_MARK, Sentinel

#: The usual results, which need no closer look.
_DATA = frozenset({types.NoneType, bool, int, float, str, tuple, list, np.ndarray, np.float64})


class Watcher:
    """For one trace. It takes the place of the trace's stand-in for the watch among the inputs."""

    def __init__(self, trace: Trace, graph: Graph) -> None:
        used = set(sites_in(graph))
        self.calls = [call if k in used else None for k, call in enumerate(trace.calls)]
        calls = [call for call in self.calls if call]
        self.has_effects = any(call.has_effects for call in calls)
        #: Where the watch is among the inputs.
        self.position = trace.inputs.index(fixed(Outside, ""))
        needed = [source for call in calls for source in call.sources]
        held = [*trace.inputs[: self.position], *trace.inputs[self.position + 1 :]]
        held += sources_of(exit.plan for exit in graph.exits)
        written = [source for call in calls for source in call.written]
        self.layout = recheck.Layout(
            *((trace.guards, [*needed, *held], written) if self.has_effects else ((), needed, ()))
        )
        self.changes, self.minds_scipy = trace.changes, uses_scipy(graph)
        self._start: list[Any] | None = None
        trace.inputs[self.position] = Applied(Bundle(tuple(self.layout.sources)), self.watch, "the watch")

    def watch(self, objects: Sequence[Any]) -> Watch:
        """The classes of the objects are the same in every run, so the first one tells how to look at them."""
        if self._start is None:
            checks = self.layout.checks(objects, self.changes, self.minds_scipy)
            sites = tuple(call and self._site(call) for call in self.calls)
            marks = recheck.ABSENT, recheck.ANYTHING, Sentinel.DONE
            self._finish = checks.finish
            self._start = [sites, checks.holds, checks.rows, checks.rest, *marks, checks.arrays]
        watch = [*self._start, *objects]
        watch[Header.ROWS] = watch[Header.ROWS].tobytes()
        self._finish(watch)
        if watcher := observer.get():
            pairs = zip(watch[Header.SITES], self.calls)
            watch[Header.SITES] = tuple(call and _observed(site, call, watcher) for site, call in pairs)
        return watch

    def _site(self, call: OpaqueCall) -> Site:
        flush = self._flush(call) if call.written else None
        return Site(_relay(call, self.layout.positions), flush, call.has_effects)

    def _flush(self, call: OpaqueCall) -> Callable[..., None]:
        writer, parameters = _writer(call, self.layout.positions)
        writer.find_on_demand([*call.plan.objects, *call.plan.effects])
        with writer.indented(f"def flush({parameters})"):
            writer.write_makers()
            for effect in call.plan.effects:
                writer.statement(effect)
            self.layout.note_writes(writer, call.written)
            writer.drop_makers()
        return writer.function("flush", signal_handlers.LEAVING_FILE)


def _observed(site: Site, call: OpaqueCall, watcher: Callable[[Event], None]) -> Site:
    event = CallingOut(call.location)

    def relay(*values: Any) -> Any:
        watcher(event)
        try:
            return site.call(*values)
        finally:
            watcher(Mark.END)

    return site._replace(call=relay)


def _writer(call: OpaqueCall, positions: Mapping[Source, int]) -> tuple[RecipeWriter, str]:
    names: dict[Value, str] = {value: f"v{k}" for k, value in enumerate(call.values)}
    return RecipeWriter(call.plan, names, positions), ", ".join(["context", *names.values()])


def _references_to_new() -> int:
    result = object()
    return sys.getrefcount(result)


_ALONE = _references_to_new()


def _leave_if_finalizable(watch: Watch, references: int, result: Any, is_entered: bool) -> None:
    """A graph lets go of a result at no fixed point. The trace after its exit knows where the program does."""
    if is_entered and issubclass(type(result), io.IOBase):
        return
    if (references == _ALONE or type(result) is types.GeneratorType) and has_finalizer(result):
        watch[Header.HOLDS] = watch[Header.REST] = operator.not_


def _relay(call: OpaqueCall, positions: Mapping[Source, int]) -> Callable[..., Any]:
    """Its frame has the user's file, line and name, for warnings and logs. Signal handlers may run in it."""
    writer, parameters = _writer(call, positions)
    writer.find_on_demand([*call.plan.objects, *call.operands])
    with writer.indented(f"def relay({parameters})"):
        if call.has_effects:
            writer.line(f"if {writer.named(signal_handlers.deferred)}: {writer.named(signal_handlers.deliver)}()")
        writer.write_makers()
        function, *args = map(writer.operand, call.operands)
        if call.keywords is None:
            args[-2:] = f"*{args[-2]}", f"**({args[-1]} or {{}})"
        elif count := len(call.keywords):
            pairs = (f"{writer.named(name)}: {x}" for name, x in zip(call.keywords, args[-count:]))
            args[-count:] = [f"**{{{', '.join(pairs)}}}"]
        writer.line(f"result = {function}({', '.join(args)})")
        writer.drop_makers()
        # A loop asks for an iterator through an opaque call only if it will run that to its end.
        if call.has_effects and getattr(call.operands[0], "value", None) is not iter:
            cls, references = f"{writer.named(type)}(result)", f"{writer.named(sys.getrefcount)}(result)"
            is_suspect = f"{writer.named(may_finalize)}({cls}) or {writer.named(weakref.getweakrefcount)}(result)"
            with writer.indented(f"if {cls} not in {writer.named(_DATA)} and ({is_suspect})"):
                writer.line(f"{writer.named(_leave_if_finalizable)}(context, {references}, result, {call.is_entered})")
        writer.line("return result")
    filename, lineno, name = call.location
    tree = ast.parse(writer.text)
    for part in ast.walk(tree):
        vars(part).update(lineno=lineno, end_lineno=lineno, col_offset=-1, end_col_offset=-1)
    writer.namespace.update(warning_globals(filename))
    exec(compile(tree, filename, "exec"), writer.namespace)
    relay: Any = writer.namespace.pop("relay")
    marks = (RELAY_MARK, *[signal_handlers.SETTLED_MARK] * call.has_effects)
    code = relay.__code__
    relay.__code__ = code.replace(co_name=name, co_qualname=name, co_names=(*code.co_names, *marks))
    return relay  # type: ignore[no-any-return]
