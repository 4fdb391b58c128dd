"""The native backend: each graph is fused, and compiled through LLVM to one function that Python calls directly."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from sot.backends import numpy as reference
from sot.backends.native.host import strictness
from sot.backends.native.llvm import availability
from sot.graph import Graph, Node, costs

if TYPE_CHECKING:
    from sot.backends.native.host.entry import Written

__all__ = ["Description", "compile_graph", "describe", "require"]


class Description(NamedTuple):
    #: After fusion.
    graph: Graph
    #: Empty for a graph that is left to the `numpy` backend.
    llvm: str
    #: The nodes of `graph` that NumPy or Python runs.
    by_numpy: set[Node]


def _is_native(graph: Graph) -> bool:
    is_lenient = all(strictness.is_lenient(node.errors) for node in graph.walk())
    return costs.is_worth_compiling(graph) and is_lenient and not strictness.may_turn_strict(graph)


def _write(graph: Graph) -> "tuple[Graph, Written]":
    from sot.backends.native.host import runtime

    # It is compiled while the rest is imported.
    runtime.load()
    from sot.backends.native import kernels
    from sot.backends.native.host import entry

    fused = kernels.fuse(graph)
    return fused, entry.write(graph, fused)


def require() -> None:
    """Raises `Unavailable` if the process cannot have native code now."""
    from sot.backends.native.llvm.linking import pages

    pages.require_executable()
    availability.require_llvm()


def compile_graph(graph: Graph) -> Callable[..., Any]:
    if _is_native(graph):
        with availability.unless_unavailable():
            require()
            from sot.backends.native import programs

            return programs.cached(graph, lambda graph: _write(graph)[1].load()).function()
    return reference.compile_graph(graph)


def describe(graph: Graph) -> Description:
    """What `compile_graph` makes of a graph, before LLVM optimises it."""
    if _is_native(graph):
        with availability.unless_unavailable():
            require()
            fused, written = _write(graph)
            return Description(fused, str(written.statics.module), written.by_numpy)
    return Description(graph, "", set(graph.walk()))
