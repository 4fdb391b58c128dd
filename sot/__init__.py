"""A bytecode-level JIT that runs unmodified NumPy code as fused native code."""

from sot import nn, psdb
from sot.intrinsics import Ragged, chunk, print_tensor, split
from sot.report import explain
from sot.runtime import registration  # noqa: F401 - it tells pickle and the tracer about the decorators
from sot.runtime.declarations import disable, pure
from sot.runtime.errors import BreakGraphError
from sot.runtime.export import ExportError, export_onnx
from sot.runtime.grad import GradientError, grad, value_and_grad
from sot.runtime.jit import check_no_breakgraph, jit
from sot.runtime.vmap import vmap

__version__ = "0.1.0"

__all__ = [
    "BreakGraphError",
    "ExportError",
    "GradientError",
    "Ragged",
    "check_no_breakgraph",
    "chunk",
    "disable",
    "explain",
    "export_onnx",
    "grad",
    "jit",
    "nn",
    "print_tensor",
    "psdb",
    "pure",
    "split",
    "value_and_grad",
    "vmap",
]
