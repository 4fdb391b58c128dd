"""`explain`: one call through the JIT, and a report of what it ran."""

import linecache
import textwrap
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sot.graph import Graph
from sot.graph.guards import Guard
from sot.graph.nodes import CALLS
from sot.graph.printer import name_of
from sot.opcodes.exits import Break
from sot.runtime.cache import Entry, has_work
from sot.runtime.driver import observer
from sot.runtime.jit import Jitted, jit


@dataclass
class Report:
    result: Any = None
    #: Every cached trace that the call ran, in order.
    entries: list[Entry] = field(default_factory=list, repr=False)
    #: The breaks and fallbacks that the call took, each once.
    breaks: list[Break] = field(default_factory=list)

    @property
    def graphs(self) -> list[Graph]:
        """The graphs that ran. Of a call with breaks, those that only hand over to CPython are left out."""
        graphs = [entry.trace.graph for entry in self.entries if entry.trace.graph]
        return [graph for graph in graphs if has_work(graph) or len(graphs) == 1]

    @property
    def guards(self) -> list[Guard]:
        return [guard for entry in self.entries for guard in entry.trace.guards]

    @property
    def numpy_calls(self) -> list[str]:
        """The names of the calls that the graphs leave to NumPy."""
        names = (name_of(node.attrs["fn"]) for graph in self.graphs for node in graph.walk() if node.op in CALLS)
        return list(dict.fromkeys(names))

    def __str__(self) -> str:
        counts = {"graph": self.graphs, "break": self.breaks, "guard": self.guards}
        sections = [", ".join(f"{len(items)} {noun}{'s' * (len(items) != 1)}" for noun, items in counts.items())]
        sections += map(str, self.graphs)
        for each in self.breaks:
            source = linecache.getline(each.filename, each.lineno).strip()
            lines = [f"break at {each.filename}:{each.lineno}: {each.reason}", f"    {source}", f"  hint: {each.hint}"]
            sections.append("\n".join(lines))
        if self.numpy_calls:
            sections.append(textwrap.fill("left to NumPy: " + ", ".join(self.numpy_calls), 120))
        return "\n\n".join(sections)


def explain(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls `fn` once through the JIT, and reports its graphs, breaks and guards."""
    report = Report()

    def watch(entry: Entry, cause: Break | None) -> None:
        if entry not in report.entries:
            report.entries.append(entry)
        if cause and cause not in report.breaks:
            report.breaks.append(cause)

    compiled = isinstance(fn.__func__ if isinstance(fn, types.MethodType) else fn, Jitted)
    jitted = fn if compiled else jit(fn)
    token = observer.set(watch)
    try:
        report.result = jitted(*args, **kwargs)
    finally:
        observer.reset(token)
    return report
