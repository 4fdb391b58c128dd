"""Functions that work in plain Python, and that the tracer knows."""

from sot.intrinsics.pieces import chunk, split
from sot.intrinsics.printing import print_tensor
from sot.intrinsics.ragged import Ragged
from sot.intrinsics.tracing import breakgraph, in_sot

__all__ = ["Ragged", "breakgraph", "chunk", "in_sot", "print_tensor", "split"]
