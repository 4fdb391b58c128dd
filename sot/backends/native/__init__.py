"""The native backend."""

from sot.backends.numpy import compile_graph

__all__ = ["compile_graph"]
