"""What tracing gives. It is plain data, so whatever runs a trace need not import the tracer."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sot.graph import Exit, Graph
from sot.graph.guards import Guard, Source
from sot.graph.probes import Probe
from sot.opcodes.decoding.flow import Flow
from sot.opcodes.exits.plans import Break, OpaqueCall


@dataclass
class Trace:
    guards: list[Guard]
    #: None if CPython must run the whole call, for the reason in `causes`.
    graph: Graph | None
    #: Where each input of the graph is found.
    inputs: list[Source]
    #: The causes of all breaks in the graph, whether or not a run takes them.
    causes: list[Break]
    #: How many instructions the trace followed.
    steps: int = 0
    #: Whether a loop has a way out that only a change from outside could open.
    waits: bool = False
    #: Where runs have refuted its guesses, after which its guards fail. None if it has made none.
    wrong_guesses: list[Any] | None = None
    #: The instructions that it followed, in order, and how many of them lead up to each exit that ends a path.
    visited: Sequence[tuple[Flow, int]] = ()
    visited_by: Mapping[Exit, int] = field(default_factory=dict)
    #: The headers of the loops that it unrolled.
    unrolled: Collection[tuple[Flow, int]] = ()
    #: See `Builder.reorders`.
    reorders: bool = False
    #: Without a graph: whether it only passed a limit, so that parts of the frames may still be compiled.
    is_too_large: bool = False
    #: Its opaque calls, by the index that their nodes have.
    calls: Sequence[OpaqueCall] = ()
    #: Wants to `see` the name of each attribute or global that one of them has changed under the graph.
    changes: Probe | None = None
    #: The guards that must hold for another process to use it. None if it depends on something of this one's.
    premises: Sequence[Guard] | None = None
    #: Without a graph: whether the method compiler is to run the call.
    is_routed: bool = False
    #: Whether it comes from the store. Its probes are spent then, so that its runs teach nothing.
    is_loaded: bool = False

    @property
    def deferred(self) -> list[Break]:
        """The generators and the like that a call may leave behind. They are no breaks, but fail the checks."""
        return [cause for exit in self.graph.exits for cause in exit.plan.deferred] if self.graph else []
