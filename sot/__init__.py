"""A bytecode-level JIT that runs unmodified NumPy code as fused native code."""

from sot import nn, psdb
from sot.intrinsics import chunk, print_tensor, split
from sot.report import explain
from sot.runtime.errors import BreakGraphError
from sot.runtime.jit import check_no_breakgraph, jit

__all__ = ["BreakGraphError", "check_no_breakgraph", "explain", "jit", "chunk", "nn", "print_tensor", "split", "psdb"]
