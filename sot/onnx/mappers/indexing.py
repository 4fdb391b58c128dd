"""Reads and writes by index, by index arrays and by masks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from sot.graph import Node, Op, Operand, Value
from sot.graph.aliasing import is_array
from sot.onnx import shapes
from sot.onnx.errors import NoForm
from sot.onnx.mappers.primitives import LARGEST_SIZE
from sot.onnx.mappers.reductions import every, total
from sot.onnx.mappers.registry import maps
from sot.onnx.opsets import Need
from sot.onnx.tensors import BOOL, INT32, INT64, Tensor, isnan, where

if TYPE_CHECKING:
    from sot.onnx.convert import Converter


def wrapped(indices: Tensor, size: Tensor) -> Tensor:
    """Indices in `range(size)`. The run fails if one is not."""
    inside = where(indices < 0, indices + size, indices)
    indices.g.require(every((inside >= 0) & (inside < size)), "an index is out of range")
    return inside


@maps(Op.INDEX)
def index(c: Converter, node: Node) -> Tensor:
    c.magnitudes[node.output] = LARGEST_SIZE
    return wrapped(*c.all(node.inputs))


@maps(Op.LOAD)
def load(c: Converter, node: Node) -> Tensor:
    x, *indices = c.all(node.inputs)
    if len(indices) > 1 and any(i.known is None for i in indices):
        return c.g.op("GatherND", [x, shapes.vector(c.g, indices)], x.dtype, ())
    for i in indices:
        x = shapes.take(x, i)
    return x


@maps(Op.STORE)
def store(c: Converter, node: Node) -> None:
    x, value, *indices = c.all(node.inputs)
    if indices:
        place = shapes.unsqueeze(shapes.vector(c.g, indices), 0)
        value = c.g.op("ScatterND", [x, place, shapes.unsqueeze(value, 0)], x.dtype, x.shape)
    c.memory.write(node.inputs[0], value)


def _rows(x: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """The positions that index arrays name, once the axes that they index are merged."""
    rows = wrapped(indices[0], shapes.dim(x, 0))
    for axis, each in enumerate(indices[1:], 1):
        rows = rows * shapes.dim(x, axis) + wrapped(each, shapes.dim(x, axis))
    return rows


def _counts_along(index: Operand, axis: int, array: Value) -> bool:
    """Whether the index is each position on this axis of the array, and does not vary along the others."""
    view, sizes = index.node if isinstance(index, Value) else None, array.array.shape
    if view is None or view.op is not Op.VIEW or view.as_view.axes != "n" * axis + ":" + "n" * (len(sizes) - axis - 1):
        return False
    source = view.inputs[0]
    return source.node is not None and source.node.op is Op.IOTA and index.array.shape[axis] == sizes[axis]


def _taken_along(c: Converter, node: Node) -> int | None:
    """The axis, if the gather is `np.take_along_axis`, for which ONNX has a faster operator."""
    array, *indices = node.inputs
    free = [
        k
        for k, x in enumerate(indices)
        if not _counts_along(x, k, array) or c.aliasing.root(x) in c.aliasing.first_writes
    ]
    if c.g.opset < 11 or len(free) != 1 or not 1 < len(indices) == array.array.ndim == node.output.array.ndim:
        return None
    (axis,), shape = free, node.output.array.shape
    fits = shapes.with_axis(shape, axis) == shapes.with_axis(array.array.shape, axis)
    return axis if fits and is_array(indices[axis]) and indices[axis].array.shape == shape else None


@maps(Op.GATHER)
def gather(c: Converter, node: Node) -> Tensor:
    x, *indices = c.all(node.inputs)
    if (axis := _taken_along(c, node)) is not None:
        return shapes.take_along(x, wrapped(indices[axis], shapes.dim(x, axis)), axis)
    return shapes.take(shapes.merge_leading(x, len(indices)), _rows(x, indices))


@maps(Op.SCATTER)
def scatter(c: Converter, node: Node) -> None:
    x, source, *indices = c.all(node.inputs)
    rows, table = _rows(x, indices), shapes.merge_leading(x, len(indices))
    values = shapes.merge_leading(shapes.expand(source, [*shapes.dims(rows), *shapes.dims(table)[1:]]), rows.ndim)
    rows = shapes.ravel(rows)
    if node.ufunc is not None:
        table = accumulate_at(node.ufunc, table, rows, values)
    elif not source.shape or (rows.value is not None and np.unique(rows.value).size == rows.value.size):
        table = shapes.put_rows(table, rows, values)
    else:
        # ONNX leaves open which of several writes to one place wins, so each gets the value of the last.
        zeros = shapes.full(c.g.const(0), [shapes.dim(table, 0)])
        need = Need(18, "ScatterElements can find the last of repeated indices")
        last = _scatter_rows(zeros, rows, shapes.arange(shapes.dim(rows, 0)), "max", need)
        table = shapes.put_rows(table, rows, shapes.take(values, shapes.take(last, rows)))
    c.memory.write(node.inputs[0], table if len(indices) == 1 else shapes.reshape(table, shapes.dims(x)))


def accumulate_at(ufunc: np.ufunc, table: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """`ufunc.at(table, rows, values)`."""
    name = {np.add: "add", np.multiply: "mul", np.maximum: "max", np.minimum: "min"}.get(ufunc)  # type: ignore[call-overload]
    if name is None:
        raise NoForm(f"with {ufunc.__name__}")
    need = Need(16 if name in ("add", "mul") else 18, f"ScatterElements has the reduction {name}")
    if name in ("add", "mul"):
        return _scatter_rows(table.widened(), rows, values.widened(), name, need).cast(table.dtype)
    result = _scatter_rows(table.ordered(), rows, values.ordered(), name, need).unordered(table.dtype)
    if table.dtype.kind != "f":
        return result
    spoilt = _scatter_rows(isnan(table).cast(INT32), rows, isnan(values).cast(INT32), "max", need)
    return where(spoilt.cast(BOOL), np.nan, result)


def _scatter_rows(table: Tensor, rows: Tensor, values: Tensor, reduction: str, need: Need) -> Tensor:
    for axis in range(1, values.ndim):
        rows = shapes.unsqueeze(rows, axis)
    places = shapes.expand(rows, shapes.dims(values)) if values.ndim > 1 else rows
    return table.g.op("ScatterElements", [table, places, values], table.dtype, table.shape, need, reduction=reduction)


@maps(Op.COUNT)
def count(c: Converter, node: Node) -> Tensor:
    c.magnitudes[node.output] = LARGEST_SIZE
    mask = c(node.inputs[0])
    return total(mask.cast(INT64), range(mask.ndim), small=True)


@maps(Op.COMPRESS)
def compress(c: Converter, node: Node) -> Tensor:
    x, mask = c.all(node.inputs)
    return shapes.compress(shapes.merge_leading(x, mask.ndim), shapes.ravel(mask))


@maps(Op.PLACE)
def place(c: Converter, node: Node) -> None:
    x, source, mask = c.all(node.inputs)
    table, rows = shapes.merge_leading(x, mask.ndim), shapes.positions(shapes.ravel(mask))
    table = shapes.put_rows(table, rows, shapes.expand(source, [shapes.dim(rows, 0), *shapes.dims(table)[1:]]))
    c.memory.write(node.inputs[0], table if mask.ndim == 1 else shapes.reshape(table, shapes.dims(x)))
