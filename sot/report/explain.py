"""`explain`: one call through the JIT, and a report of what it ran. The tracer is imported only when it is used."""

from __future__ import annotations

import linecache
import os
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from sot.runtime.jit import Jitted, jit
from sot.runtime.watching import observer

if TYPE_CHECKING:
    from pathlib import Path

    from sot.graph import Graph
    from sot.graph.guards import Guard
    from sot.opcodes.exits.plans import Break
    from sot.runtime.cache import Entry


class Report:
    def __init__(self) -> None:
        self.result: Any = None
        #: Every cached trace that the call ran, in order.
        self.entries: list[Entry] = []
        #: The breaks and fallbacks that the call took, each once.
        self.breaks: list[Break] = []

    @property
    def graphs(self) -> list[Graph]:
        """The graphs that ran. Of a call with breaks, those that only hand over to CPython are left out."""
        from sot.runtime.cache import has_work

        graphs = [entry.trace.graph for entry in self.entries if entry.trace.graph]
        return [graph for graph in graphs if has_work(graph) or len(graphs) == 1]

    @property
    def guards(self) -> list[Guard]:
        return [guard for entry in self.entries for guard in entry.trace.guards]

    @property
    def numpy_calls(self) -> list[str]:
        """The names of the calls that the graphs leave to NumPy."""
        from sot.graph.nodes import CALLS
        from sot.graph.printer import name_of

        names = (name_of(node.fn) for graph in self.graphs for node in graph.walk() if node.op in CALLS)
        return list(dict.fromkeys(names))

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes each graph in every format, and `index.html`, whose path it returns. The folder is made if need be."""
        from sot.report.folder import Folder

        target = Folder(folder)
        for entry in self.entries:
            target.add(entry)
        return target.write_index()

    def _repr_html_(self) -> str:
        from sot.report import page, record

        return page.framed([record.record_of(entry, number) for number, entry in enumerate(self.entries, 1)])

    def _counts(self) -> str:
        counts = {"graph": len(self.graphs), "break": len(self.breaks), "guard": len(self.guards)}
        return ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())

    def __repr__(self) -> str:
        return f"<sot report: {self._counts()}>"

    def __str__(self) -> str:
        import textwrap

        sections = [self._counts(), *map(str, self.graphs)]
        for each in self.breaks:
            source = linecache.getline(each.filename, each.lineno).strip()
            lines = [f"break at {each.filename}:{each.lineno}: {each.reason}", f"    {source}", f"  hint: {each.hint}"]
            sections.append("\n".join(lines))
        sections += [f"retraced: {entry.origin.retraces[-1]}" for entry in self.entries if entry.origin.retraces]
        if names := self.numpy_calls:
            sections.append(textwrap.fill("left to NumPy: " + ", ".join(names), 120))
        return "\n\n".join(sections)


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls `fn` once through the JIT, and reports its graphs, breaks and guards."""
    report, outer = Report(), observer.get()

    def watch(entry: Entry, cause: Break | None) -> None:
        # A full cache makes a new fallback for each call.
        if entry not in report.entries and (entry.trace.graph or cause not in report.breaks):
            report.entries.append(entry)
        if cause and cause not in report.breaks:
            report.breaks.append(cause)
        if outer:
            outer(entry, cause)

    compiled = isinstance(fn.__func__ if isinstance(fn, types.MethodType) else fn, Jitted)
    jitted = fn if compiled else jit(fn)
    token = observer.set(watch)
    try:
        report.result = jitted(*args, **kwargs)
    finally:
        observer.reset(token)
    return report
