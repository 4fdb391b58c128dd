"""Reductions, scans and matrix products."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph import Node, Op
from sot.onnx import shapes
from sot.onnx.mappers.registry import maps
from sot.onnx.mappers.ufuncs import apply
from sot.onnx.tensors import BOOL, FLOAT64, INT32, INT64, Tensor, broadcast_shape, isnan, where

if TYPE_CHECKING:
    from sot.onnx.convert import Converter

#: A longer sum of float32 is taken in float64, since a runtime need not sum pairwise as NumPy does.
_SHORT_SUM = 1024


def _reduce(op: str, x: Tensor, axes: Iterable[int]) -> Tensor:
    axes = list(axes)
    shape = tuple(n for axis, n in enumerate(x.shape) if axis not in axes)
    return shapes.by_axes(op, x, axes, shape, 13 if op == "ReduceSum" else 18, keepdims=0) if axes else x


def _to_front(x: Tensor, axes: list[int]) -> Tensor:
    """These axes as one, and first."""
    return shapes.merge_leading(shapes.transpose(x, [*axes, *(a for a in range(x.ndim) if a not in axes)]), len(axes))


def total(x: Tensor, axes: Iterable[int], *, small: bool = False) -> Tensor:
    """`small` promises that a sum of integers stays below 2**53."""
    axes = list(axes)
    if x.value is not None:
        return x.g.const(x.value.sum(tuple(axes), x.dtype))
    if x.dtype.kind == "f":
        sizes: list[Any] = [x.shape[axis] for axis in axes]
        short = None not in sizes and math.prod(sizes) <= _SHORT_SUM
        return _reduce("ReduceSum", x.widened() if short else x.cast(FLOAT64), axes).cast(x.dtype)
    if small or not axes:
        return _reduce("ReduceSum", x.widened(), axes).cast(x.dtype)
    # onnxruntime's ReduceSum rounds and saturates large integers, while its MatMul is exact and wraps.
    rows = shapes.move_axis(_to_front(x.widened(), axes), 0, -1)
    return product(rows, shapes.full(x.g.const(1, rows.dtype), [shapes.dim(rows, -1)])).cast(x.dtype)


def some(mask: Tensor, axes: Iterable[int] | None = None) -> Tensor:
    axes = list(range(mask.ndim) if axes is None else axes)
    return total(mask.cast(INT64), axes, small=True).cast(BOOL) if axes else mask


def every(mask: Tensor, axes: Iterable[int] | None = None) -> Tensor:
    return ~some(~mask, axes) if mask.ndim else mask


def extreme(x: Tensor, axes: list[int], *, largest: bool, skip_nan: bool = False) -> Tensor:
    op = "ReduceMax" if largest else "ReduceMin"
    if x.dtype.kind != "f":
        return _reduce(op, x.ordered(), axes).unordered(x.dtype)
    nan = isnan(x)
    if skip_nan:
        found = _reduce(op, where(nan, -np.inf if largest else np.inf, x.widened()), axes)
        return where(every(nan, axes), np.nan, found).cast(x.dtype)
    spoilt = _reduce("ReduceMax", nan.cast(INT32), axes).cast(BOOL)
    return where(spoilt, np.nan, _reduce(op, x.widened(), axes)).cast(x.dtype)


def reduction(ufunc: np.ufunc, x: Tensor, axes: list[int]) -> Tensor:
    if not axes:
        return x
    if x.dtype == BOOL and ufunc not in (np.bitwise_xor, np.logical_xor):
        return (some if ufunc in (np.add, np.maximum, np.fmax, np.logical_or, np.bitwise_or) else every)(x, axes)
    if ufunc is np.add:
        return total(x, axes)
    if ufunc in (np.maximum, np.minimum, np.fmax, np.fmin):
        return extreme(x, axes, largest=ufunc in (np.maximum, np.fmax), skip_nan=ufunc in (np.fmax, np.fmin))
    if ufunc is np.multiply and x.dtype.kind == "f":
        return _reduce("ReduceProd", x.widened(), axes).cast(x.dtype)
    rows = _to_front(x, axes)
    start = shapes.full(x.g.const(np.array(ufunc.identity).astype(x.dtype)), shapes.dims(rows)[1:])
    return x.g.repeat(shapes.dim(rows, 0), [start], lambda i, so_far: [apply(ufunc, so_far, shapes.take(rows, i))])[0]


def keeping(x: Tensor, axes: Iterable[int], keepdims: bool) -> Tensor:
    for axis in sorted(axes) if keepdims else ():
        x = shapes.unsqueeze(x, axis)
    return x


@maps(Op.REDUCE)
def reduce(c: Converter, node: Node) -> Tensor:
    axes = list(node.as_reduce.axes)
    return keeping(reduction(node.as_reduce.ufunc, c(node.inputs[0]), axes), axes, node.as_reduce.keepdims)


@maps(Op.ARGREDUCE)
def argreduce(c: Converter, node: Node) -> Tensor:
    x, axis = c(node.inputs[0]), node.as_argreduce.axis

    def first(op: str, y: Tensor) -> Tensor:
        return c.g.op(op, [y], INT64, shapes.with_axis(y.shape, axis), axis=axis, keepdims=0)

    found = first("ArgMax" if node.as_argreduce.largest else "ArgMin", x.ordered())
    if x.dtype.kind == "f":
        found = where(some(isnan(x), [axis]), first("ArgMax", isnan(x).cast(INT32)), found)
    return keeping(found, [axis], node.as_argreduce.keepdims)


def running_sum(x: Tensor, axis: int) -> Tensor:
    wide = x.widened()
    return x.g.op("CumSum", [wide, axis], wide.dtype, x.shape).cast(x.dtype)


@maps(Op.SCAN)
def scan(c: Converter, node: Node) -> Tensor:
    x, axis, ufunc = c(node.inputs[0]), node.as_scan.axis, node.as_scan.ufunc
    if ufunc is np.add and x.dtype != np.float16:
        return running_sum(x, axis)
    if 0 in x.shape:
        return x
    rows = shapes.move_axis(x, axis, 0)

    def step(i: Tensor, so_far: Tensor) -> list[Tensor]:
        row = shapes.take(rows, i)
        return [where(i == 0, row, apply(ufunc, so_far, row))] * 2

    start = shapes.full(c.g.const(0, x.dtype), shapes.dims(rows)[1:])
    _, stacked = c.g.repeat(shapes.dim(rows, 0), [start], step)
    # With no iteration, the loop cannot tell the other sizes.
    return shapes.move_axis(shapes.reshape(stacked, shapes.dims(rows)), 0, axis)


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`. A vector goes in as a matrix, since onnxruntime mistakes one beside a `Transpose` that it fuses."""
    x = a.widened() if a.ndim > 1 else shapes.unsqueeze(a.widened(), 0)
    y = b.widened() if b.ndim > 1 else shapes.unsqueeze(b.widened(), 1)
    shape = (*broadcast_shape([x.shape[:-2], y.shape[:-2]]), x.shape[-2], y.shape[-1])
    result = a.g.op("MatMul", [x, y], x.dtype, shape)
    if a.ndim == 1:
        result = shapes.squeeze(result, result.ndim - 2)
    return (shapes.squeeze(result, result.ndim - 1) if b.ndim == 1 else result).cast(a.dtype)


@maps(Op.MATMUL)
def matmul(c: Converter, node: Node) -> Tensor:
    return product(*c.all(node.inputs))
