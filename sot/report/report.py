"""What `explain` returns."""

import itertools
import os
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sot.backends.devices import Placement
from sot.graph import Graph, Node
from sot.graph.guards import Guard
from sot.graph.nodes import CALLS
from sot.graph.printer import name_of
from sot.graph.segments import segmented
from sot.graph.sparse import product_of
from sot.report import notes, summary
from sot.report.findings import Findings
from sot.report.notes import counted, duration
from sot.report.stopwatch import Stopwatch
from sot.report.tiers import NUMPY, is_plumbing, tier_of
from sot.runtime.cache import has_work
from sot.runtime.driver import Driver

#: How many lines of graphs the text has at most.
_GRAPH_LINES = 60
#: Roughly what reading the clock at one switch adds to the rows, in seconds.
_SWITCH = 0.5e-6


class Report:
    def __init__(
        self,
        result: Any,
        driver: Driver,
        findings: Findings,
        stopwatch: Stopwatch,
        is_plain: bool,
        placed: list[Placement],
    ) -> None:
        """With `is_plain`, calls like this one have come to skip their traces."""
        self.result = result
        #: Every cached trace that the call ran, in order.
        self.entries = list(findings.entries)
        #: The breaks and fallbacks that the call took, each once.
        self.breaks = list(findings.breaks)
        exits = findings.exits(has_returned=True)
        #: The side exits that it took, each once.
        self.exits = list(exits)
        #: The loops that CPython ran, wholly or in part.
        self.loops = findings.loops(stopwatch.sampled(), has_returned=True)
        calls = findings.opaque_calls()
        #: The lines at which its graphs had CPython make a call.
        self.opaque_calls = list(calls)
        #: With a device: each kernel, each transfer, and what ran on the CPU.
        self.placements = placed
        #: Where the time went, the longest first.
        self.times = stopwatch.times()
        self.compile_seconds = stopwatch.compile_seconds

        if not findings.calls:
            outcome = "ran in CPython, because SOT_DISABLE is set"
        elif driver.is_generator and not self.entries:
            outcome = "is a generator function, and has yet to run: explain a function that uses it up"
        else:
            outcome = summary.outcome(findings, len(exits), any(map(has_work, self.graphs)) or bool(findings.methods))
        self.verdict = f"{driver.name}() {outcome}. {summary.shares(self.times)}".rstrip()
        remarks = [*self._remarks(stopwatch, is_plain)]
        remarks += (line for each in findings.methods for line in summary.about_methods(each))
        remarks += summary.about(calls for each, calls in findings.calls.items() if each is not driver)
        found = notes.of_all(findings.breaks, exits, self.loops, calls)
        self._summary = summary.Summary(self.verdict, remarks, self.times, found, placed)

    def _remarks(self, stopwatch: Stopwatch, is_plain: bool) -> Iterator[str]:
        lines = sum(each.seconds for each in self.times)
        if self.compile_seconds > lines / 100:
            yield (
                f"Compiling took {duration(self.compile_seconds)} more, and a first run is slower than later ones. To"
                " time those, explain the same jitted function again."
            )
        if self.times and (overhead := stopwatch.seconds - lines) > max(lines / 10, 0.001):
            yield f"Entering and leaving graphs took {duration(overhead)} more, which measuring inflates."
        if stopwatch.switches * _SWITCH > lines / 10 > 0.0005:
            yield f"It switched tiers {stopwatch.switches:,} times, so measuring has inflated the rows too."
        if is_plain:
            yield "Compiling gains nothing for arguments of these sizes, so ordinary calls go to the plain function."
        for cause in dict.fromkeys(cause for entry in self.entries[:1] for cause in entry.trace.deferred):
            yield f"Work is left for later, at line {cause.lineno}: {cause.reason}."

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
        return list(dict.fromkeys(name_of(node.fn) for node in self._calls()))

    def _calls(self) -> Iterator[Node]:
        return (
            node
            for graph in self.graphs
            for node in graph.walk()
            if node.op in CALLS and not (is_plumbing(node) or product_of(node) or segmented(node))
        )

    @property
    def summary(self) -> str:
        """The text without the graphs."""
        paragraphs = ["\n".join(lines) for lines in summary.as_text(self._summary)]
        retraces = (
            entry.origin.retraces[-1] for entry in self.entries if entry.origin.retraces and not entry.origin.resumed
        )
        paragraphs += [f"retraced: {why}" for why in itertools.islice(dict.fromkeys(retraces), 3)]
        if names := dict.fromkeys(name_of(node.fn) for node in self._calls() if tier_of(node) is NUMPY):
            paragraphs.append(textwrap.fill("left to NumPy: " + ", ".join(names), 120))
        return "\n\n".join(paragraphs)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Writes each graph in every format, and `index.html`, whose path it returns. The folder is made if need be."""
        from sot.report.folder import Folder

        target = Folder(folder)
        for entry in self.entries:
            target.add(entry)
        return target.write_index(self._summary)

    def _repr_html_(self) -> str:
        from sot.report import page, record

        records = [record.record_of(entry, number) for number, entry in enumerate(self.entries, 1)]
        return page.framed(records, self._summary)

    def _counts(self) -> str:
        counts = {"graph": len(self.graphs), "break": len(self.breaks), "guard": len(self.guards)}
        return ", ".join(counted(count, noun) for noun, count in counts.items())

    def __repr__(self) -> str:
        return f"<sot report: {self._counts()}>"

    def __str__(self) -> str:
        lines = "\n\n".join([self._counts(), *map(str, self.graphs)]).split("\n")
        if (more := len(lines) - _GRAPH_LINES) > 1:
            lines[_GRAPH_LINES:] = [f"... and {more:,} more lines: print one of `graphs`, or `save` the report"]
        return "\n".join([self.summary, "", *lines])
