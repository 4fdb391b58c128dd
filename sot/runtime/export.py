"""`export_onnx`: traces a function once, for all inputs, and writes it as an ONNX model."""

import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sot.onnx import ExportError

__all__ = ["ExportError", "export_onnx"]


def export_onnx(
    fn: Callable[..., Any],
    args: Sequence[Any],
    path: str | os.PathLike[str],
    *,
    opset: int | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str]] | None = None,
    seed: int | None = None,
) -> None:
    """Writes to `path` an ONNX model that computes `fn(*args)` for all arguments of these dtypes and shapes.

    `dynamic_axes` is `{parameter name: {axis: label}}`, for the sizes that may differ from the example's. With no
    `opset`, the model has 18, or the lowest above it that it needs. `seed` makes its random draws repeatable.
    Raises `ExportError`, with the line at fault, if no model would do what `fn` does. `fn` is not run.
    """
    _validate(fn, args, opset, dynamic_axes, seed)
    target = os.fspath(path)
    if importlib.util.find_spec("onnx") is None:
        raise ImportError("sot.export_onnx needs the onnx package: pip install onnx onnxruntime", name="onnx")
    from sot.onnx import model
    from sot.runtime.exporting.arguments import Arguments
    from sot.runtime.exporting.capture import capture

    given = fn, [args] if isinstance(args, np.ndarray) else args, dynamic_axes or {}
    try:
        graph, interface = capture(fn, arguments := Arguments(*given))
    except ExportError:
        if (stretched := Arguments(*given, stretch=True)).sizes == arguments.sizes:
            raise
        graph, interface = capture(fn, stretched)
    model.save(model.build(graph, interface, opset, seed), target)


def _validate(fn: Any, args: Any, opset: Any, dynamic_axes: Any, seed: Any) -> None:
    if not callable(fn):
        raise TypeError(f"fn must be callable, but is of type {type(fn).__name__}")
    if not isinstance(args, tuple | list | np.ndarray):
        raise TypeError(f"args must be a tuple of example arguments, but is of type {type(args).__name__}")
    if dynamic_axes is not None and not isinstance(dynamic_axes, Mapping):
        raise TypeError(f"dynamic_axes must be like {{'x': {{0: 'batch'}}}}, but is {dynamic_axes!r}")
    for name, value in (("opset", opset), ("seed", seed)):
        if value is not None and (isinstance(value, bool) or not isinstance(value, int | np.integer)):
            raise TypeError(f"{name} must be an int or None, but is {value!r}")
    if seed is not None and seed < 0:
        raise ValueError(f"seed must not be negative, but is {seed}")
