"""Convolutions."""

from typing import Any

import numpy as np

from sot.onnx import shapes
from sot.onnx.errors import NoForm
from sot.onnx.mappers.registry import Call, maps_call
from sot.onnx.tensors import Tensor, maximum, minimum


@maps_call(np.convolve)
def convolve(call: Call, a: Any, v: Any, mode: str = "full") -> Tensor:
    """A shifted copy of `a` for each element of `v`. Runtimes have `Conv` for float32 alone."""
    g, x, kernel = call.g, call.array(a, call.dtype).widened(), call.array(v, call.dtype).widened()
    if not x.ndim or not kernel.ndim or mode not in ("full", "same", "valid"):
        raise NoForm("with these arguments")
    n, m, zero = shapes.dim(x, 0), shapes.dim(kernel, 0), g.const(0, x.dtype)
    short, long = minimum(n, m), maximum(n, m)
    g.require(short > 0, "an array is empty")

    def step(k: Tensor, sums: Tensor) -> list[Tensor]:
        shifted = [shapes.full(zero, [k]), x * shapes.take(kernel, k), shapes.full(zero, [m - 1 - k])]
        return [sums + shapes.concat(shifted, 0)]

    (sums,) = g.repeat(m, [shapes.full(zero, [n + m - 1])], step)
    if mode == "full":
        return sums
    return shapes.span(sums, 0, *(((short - 1) / 2, long) if mode == "same" else (short - 1, long - short + 1)))
