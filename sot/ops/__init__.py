"""NumPy's API, and Python's numbers, in terms of graph primitives."""

from sot.ops import (  # noqa: F401 - they fill the tables
    differences,
    einsum,
    formulas,
    histograms,
    items,
    matrices,
    operators,
    random,
    rearranging,
    selections,
    sorting,
    statistics,
    table,
)
from sot.ops.builder import Builder
from sot.ops.dispatch import apply, knows
from sot.ops.signals import Fork, GraphBreak, NeedsValue, Opaque, Untyped, WouldRaise
from sot.ops.sym import Sym

__all__ = ["Builder", "Fork", "GraphBreak", "NeedsValue", "Opaque", "Sym", "Untyped", "WouldRaise", "apply", "knows"]
