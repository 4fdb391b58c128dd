"""The reference backend: a graph as Python source that calls NumPy once for each node."""

from sot.backends.numpy.program import compile_graph, compile_node

__all__ = ["compile_graph", "compile_node"]
