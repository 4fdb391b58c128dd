"""A bytecode-level JIT that runs unmodified NumPy code as fused native code."""

from sot import nn, psdb
from sot.intrinsics import Ragged, chunk, print_tensor, split
from sot.report import explain
from sot.runtime import registration  # noqa: F401 - it tells pickle and the tracer about the decorators
from sot.runtime.declarations import custom_jvp, custom_vjp, disable, pure, stop_gradient
from sot.runtime.derivatives import hessian, jacobian, jvp, vjp
from sot.runtime.errors import BreakGraphError
from sot.runtime.export import ExportError, export_onnx
from sot.runtime.grad import GradientError, grad, value_and_grad
from sot.runtime.jit import check_no_breakgraph, jit
from sot.runtime.vmap import vmap

__version__ = "0.2.0"

__all__ = [
    "BreakGraphError",
    "ExportError",
    "GradientError",
    "Ragged",
    "check_no_breakgraph",
    "chunk",
    "custom_jvp",
    "custom_vjp",
    "disable",
    "explain",
    "export_onnx",
    "grad",
    "hessian",
    "jacobian",
    "jit",
    "jvp",
    "nn",
    "print_tensor",
    "psdb",
    "pure",
    "split",
    "stop_gradient",
    "value_and_grad",
    "vjp",
    "vmap",
]
