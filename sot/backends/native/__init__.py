"""The native backend: each graph goes through the loop IR and LLVM to one function that Python calls directly.

Imports are put off, since a graph that is left to NumPy needs no LLVM, and one that the disk cache has no compiler.
"""

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from sot.backends import numpy as reference
from sot.backends.native.host import strictness
from sot.backends.native.llvm import availability
from sot.graph import Graph, costs
from sot.graph.effects import SILENT

if TYPE_CHECKING:
    from sot.loops.ir.program import Program

__all__ = ["Description", "compile_graph", "describe", "require", "takes"]

#: From this size on, a derivative is searched for parts that repeat. Each node takes about a millisecond to compile.
_MANY_NODES = 1200


class Description(NamedTuple):
    """Both are empty for a graph that is left to the `numpy` backend."""

    #: The loop IR as it is lowered and after each pass, by the name of that.
    stages: "dict[str, Program]"
    llvm: str


def takes(graph: Graph) -> bool:
    """Whether the graph gets code of its own, instead of being left to NumPy."""
    is_lenient = all(strictness.is_lenient(node.errors) for node in graph.walk())
    return costs.is_worth_compiling(graph) and is_lenient and not strictness.may_turn_strict(graph)


def _compiler() -> ModuleType:
    availability.require_llvm()
    from sot.backends.native.host import runtime

    # It is compiled while the rest is imported.
    runtime.load()
    from sot.backends.native import compiler

    return compiler


def require() -> None:
    """Raises `Unavailable` if the process cannot have native code now."""
    _require_loader()
    availability.require_llvm()


def _require_loader() -> None:
    from sot.backends.native.llvm.linking import pages

    pages.require_executable()
    availability.require_llvmlite()


def compile_graph(graph: Graph) -> Callable[..., Any]:
    nodes = graph.body.nodes
    if len(nodes) > _MANY_NODES and any(node.errors == SILENT for node in nodes):
        from sot.backends.native.outlining import outlined

        graph = outlined(graph, _compile_whole)
    return _compile_whole(graph)


def _compile_whole(graph: Graph) -> Callable[..., Any]:
    if takes(graph):
        with availability.unless_unavailable():
            _require_loader()
            from sot.backends.native import programs
            from sot.backends.native.llvm.targets import host

            return programs.cached(graph, cpu := host(), lambda graph: _compiler().build(graph, cpu)).function()
    return reference.compile_graph(graph)


def describe(graph: Graph) -> Description:
    """What `compile_graph` makes of a graph, before LLVM optimises it."""
    if takes(graph):
        with availability.unless_unavailable():
            require()
            from sot.backends.native.llvm.targets import host

            return Description(*_compiler().describe(graph, host()))
    return Description({}, "")
