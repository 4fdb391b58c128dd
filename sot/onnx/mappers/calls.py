"""Calls that arrange elements, for the arguments that the tracer leaves to NumPy."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sot.onnx import shapes
from sot.onnx.errors import NoForm
from sot.onnx.mappers import floats, integers
from sot.onnx.mappers.indexing import wrapped
from sot.onnx.mappers.reductions import every, keeping, running_sum, total
from sot.onnx.mappers.registry import Call, ListRef, maps_call
from sot.onnx.mappers.sorting import search
from sot.onnx.tensors import BOOL, FLOAT64, INT64, Tensor, maximum, minimum, where


def _reversed(x: Tensor) -> Tensor:
    return shapes.transpose(x, range(x.ndim)[::-1])


@maps_call(np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray, np.copy)
def array(call: Call, a: Any, dtype: Any = None, **options: Any) -> Tensor:
    x = call.array(a, call.dtype)
    return keeping(x, range(call.node.output.array.ndim - x.ndim), True)


@maps_call(np.reshape)
def reshape(call: Call, a: Any, /, shape: Any, order: Any = "C") -> Tensor:
    g, x, sizes = call.g, call.array(a), call.sizes(shape)
    if order == "F":
        return _reversed(reshape(call, _reversed(x), sizes[::-1]))
    if order != "C":
        raise NoForm(f"with order={order!r}")
    size = shapes.product(g, shapes.dims(x))
    rest = shapes.product(g, [n for n in sizes if n.known != -1])
    if any(n.known == -1 for n in sizes):
        g.require(rest > 0, "the unknown size of a reshape is ambiguous")
        sizes = [integers.truncating(size, rest)[0] if n.known == -1 else n for n in sizes]
    g.require(every(shapes.vector(g, sizes) >= 0) & (shapes.product(g, sizes) == size), "a reshape changes the size")
    return shapes.reshape(x, sizes)


@maps_call(np.ndarray.reshape)
def reshape_method(call: Call, a: Any, /, *shape: Any, order: Any = "C") -> Tensor:
    return reshape(call, a, shape[0] if len(shape) == 1 else shape, order)


@maps_call(np.ravel, np.ndarray.ravel, np.ndarray.flatten)
def ravel(call: Call, a: Any, order: Any = "C") -> Tensor:
    return reshape(call, a, -1, order)


@maps_call(np.broadcast_to)
def broadcast_to(call: Call, array: Any, shape: Any) -> Tensor:
    x, sizes = call.array(array), call.sizes(shape)
    for size, target in zip(shapes.dims(x)[::-1], sizes[::-1]):
        call.g.require((size == target) | (size == 1), "the array does not broadcast")
    return shapes.expand(x, sizes)


@maps_call(np.broadcast_arrays)
def broadcast_arrays(call: Call, /, *args: Any) -> list[Tensor]:
    arrays = [call.array(x) for x in args]
    sizes = [call.g.const(1)] * max((x.ndim for x in arrays), default=0)
    for x in arrays:
        for axis, size in enumerate(shapes.dims(x), len(sizes) - x.ndim):
            sizes[axis] = where(size == 1, sizes[axis], size)
    return [broadcast_to(call, x, sizes) for x in arrays]


def join(new_axis: bool, call: Call, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Tensor:
    if axis is None:
        raise NoForm("with axis=None")
    axis = call.constant(axis)
    if isinstance(arrays, ListRef):
        return call.joined(arrays, axis, new_axis=new_axis)
    if isinstance(arrays, Tensor):
        raise NoForm("for the rows of one array")
    parts = [call.array(x, call.dtype) for x in arrays]
    axis = call.axis(axis, parts[0].ndim + new_axis)
    return shapes.concat([keeping(x, [axis], new_axis) for x in parts], axis)


maps_call(np.concatenate)(partial(join, False))
maps_call(np.stack)(partial(join, True))


@maps_call(np.append)
def append(call: Call, arr: Any, values: Any, axis: Any = None) -> Tensor:
    (x, along), (y, _) = call.along(arr, axis), call.along(values, axis)
    return join(False, call, [x, y], along)


@maps_call(np.arange)
def arange(call: Call, /, *bounds: Any, dtype: Any = None) -> Tensor:
    given = [call.array(x) for x in ((0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])]
    start, stop, step = (x.cast(FLOAT64) for x in given)
    call.g.require(step != 0, "the step is 0")
    count = maximum(floats.ceil((stop - start) / step), 0).cast(INT64)
    # NumPy takes the step to be the difference between the first two elements, as the dtype holds them.
    first, second = given[0].cast(call.dtype), (start + step).cast(call.dtype)
    return first + shapes.arange(count).cast(call.dtype) * (second - first)


@maps_call(np.linspace)
def linspace(call: Call, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None) -> Tensor:
    low, high, count = call.array(start, FLOAT64), call.array(stop, FLOAT64), call.array(num, INT64)
    call.g.require(count >= 0, "the number of samples is negative")
    gaps = maximum(count - call.array(endpoint, INT64), 1)
    k = keeping(shapes.arange(count), range(1, 1 + max(low.ndim, high.ndim)), True)
    samples = where(k == gaps, high, k.cast(FLOAT64) * ((high - low) / gaps.cast(FLOAT64)) + low)
    return samples if call.dtype.kind == "f" else floats.floor(samples)


def _above_diagonal(rows: Tensor, columns: Tensor) -> Tensor:
    """How far each element of a matrix is above the diagonal."""
    return shapes.arange(columns) - shapes.unsqueeze(shapes.arange(rows), 1)


@maps_call(np.eye)
def eye(call: Call, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:
    return _above_diagonal(*call.sizes((N, N if M is None else M))) == call.array(k, INT64)


@maps_call(np.identity)
def identity(call: Call, n: Any, dtype: Any = None) -> Tensor:
    return eye(call, n)


@maps_call(np.tri)
def tri(call: Call, N: Any, M: Any = None, k: Any = 0, dtype: Any = None) -> Tensor:
    return _above_diagonal(*call.sizes((N, N if M is None else M))) <= call.array(k, INT64)


def triangle(dropped: Any, call: Call, m: Any, k: Any = 0) -> Tensor:
    x = call.array(m)
    offsets = _above_diagonal(shapes.dim(x, max(x.ndim - 2, 0)), shapes.dim(x, -1))
    return where(dropped(offsets, call.array(k, INT64)), 0, x)


maps_call(np.tril)(partial(triangle, operator.gt))
maps_call(np.triu)(partial(triangle, operator.lt))


@maps_call(np.diagonal, np.ndarray.diagonal)
def diagonal(call: Call, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tensor:
    x, k = call.array(a), call.array(offset, INT64)
    pair = [call.axis(axis, x.ndim) for axis in (axis1, axis2)]
    x = shapes.transpose(x, [*pair, *(axis for axis in range(x.ndim) if axis not in pair)])
    rows, columns, top, left = shapes.dim(x, 0), shapes.dim(x, 1), maximum(-k, 0), maximum(k, 0)
    places = shapes.arange(maximum(minimum(rows - top, columns - left), 0)) * (columns + 1) + (top * columns + left)
    return shapes.move_axis(shapes.take(shapes.merge_leading(x, 2), places), 0, -1)


@maps_call(np.diag)
def diag(call: Call, v: Any, k: Any = 0) -> Tensor:
    x, offset = call.array(v), call.array(k, INT64)
    if x.ndim == 2:
        return diagonal(call, x, offset)
    size = shapes.dim(x, 0) + abs(offset)
    before, after = (shapes.full(call.g.const(0, x.dtype), [maximum(n, 0)]) for n in (offset, -offset))
    return where(_above_diagonal(size, size) != offset, 0, shapes.concat([before, x, after], 0))


@maps_call(np.trace, np.ndarray.trace)
def trace(call: Call, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Tensor:
    x = diagonal(call, a, offset, axis1, axis2).cast(call.dtype)
    return total(x, [x.ndim - 1])


@maps_call(np.take_along_axis)
def take_along_axis(call: Call, arr: Any, indices: Any, axis: Any = -1) -> Tensor:
    x, axis = call.along(arr, axis)
    places = wrapped(call.array(indices, INT64), shapes.dim(x, axis))
    sizes = [where(m == 1, n, m) for m, n in zip(shapes.dims(x), shapes.dims(places))]
    for m, n in zip(shapes.with_axis(sizes, axis), shapes.with_axis(shapes.dims(places), axis)):
        call.g.require((n == m) | (n == 1), "the indices do not broadcast")
    x, places = (shapes.expand(y, shapes.with_axis(sizes, axis, shapes.dim(y, axis))) for y in (x, places))
    return shapes.take_along(x, places, axis)


@maps_call(np.repeat, np.ndarray.repeat)
def repeat(call: Call, a: Any, repeats: Any, axis: Any = None) -> Tensor:
    x, axis = call.along(a, axis)
    counts = shapes.expand(call.array(repeats, INT64), [shapes.dim(x, axis)])
    call.g.require(every(counts >= 0) & (shapes.dim(counts, 0) == shapes.dim(x, axis)), "the repeats do not fit")
    return shapes.take(x, search(running_sum(counts, 0), shapes.arange(total(counts, [0], small=True)), "right"), axis)


@maps_call(np.tile)
def tile(call: Call, A: Any, reps: Any) -> Tensor:
    x, counts = call.array(A), call.sizes(reps)
    x = keeping(x, range(len(counts) - x.ndim), True)
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        size = shapes.dim(x, axis)
        x = shapes.take(x, integers.truncating(shapes.arange(size * count), size)[1], axis)
    return x


@maps_call(np.roll)
def roll(call: Call, a: Any, shift: Any, axis: Any = None) -> Tensor:
    if type(axis) in (tuple, list) or call.array(shift).ndim:
        raise NoForm("along several axes")
    x, along = call.along(a, axis)
    size = shapes.dim(x, along)
    rolled = shapes.take(x, integers.flooring(shapes.arange(size) - call.array(shift, INT64), size)[1], along)
    return shapes.reshape(rolled, shapes.dims(call.array(a)))


def _pairs(call: Call, given: Any, dtype: Any, rank: int) -> list[list[Tensor]]:
    """One of `np.pad`'s options, as what goes before and after on each axis."""
    table = shapes.expand(call.array(given, dtype), [rank, 2])
    return [[shapes.take(shapes.take(table, axis), side) for side in (0, 1)] for axis in range(rank)]


def _padded_from(mode: str, k: Tensor, size: Tensor) -> Tensor:
    """The element that each position of a padded axis repeats."""
    if mode == "edge":
        return minimum(maximum(k, 0), size - 1)
    if mode == "wrap":
        return integers.flooring(k, size)[1]
    if mode not in ("reflect", "symmetric"):
        raise NoForm(f"with mode={mode!r}")
    period = size * 2 - 2 * (mode == "reflect")
    phase = integers.flooring(k, period)[1]
    return minimum(phase, period - phase - int(mode == "symmetric"))


@maps_call(np.pad)
def pad(call: Call, array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Tensor:
    x = call.array(array)
    fillers = _pairs(call, constant_values, x.dtype, x.ndim)
    for axis, (before, after) in enumerate(_pairs(call, pad_width, INT64, x.ndim)):
        call.g.require((before >= 0) & (after >= 0), "a width is negative")
        if mode == "constant":
            sizes = [shapes.with_axis(shapes.dims(x), axis, width) for width in (before, after)]
            low, high = map(shapes.full, fillers[axis], sizes)
            x = shapes.concat([low, x, high], axis)
        elif (before.known, after.known) != (0, 0):
            size = shapes.dim(x, axis)
            x = shapes.take(x, _padded_from(mode, shapes.arange(size + before + after) - before, size), axis)
    return x


@maps_call(np.compress)
def compress(call: Call, condition: Any, a: Any, axis: Any = None) -> Tensor:
    x, axis = call.along(a, axis)
    return shapes.take(x, wrapped(shapes.positions(call.array(condition, BOOL)), shapes.dim(x, axis)), axis)


@maps_call(np.extract)
def extract(call: Call, condition: Any, arr: Any) -> Tensor:
    return compress(call, shapes.ravel(call.array(condition)), arr)


@maps_call(np.indices)
def indices(call: Call, dimensions: Sequence[Any], dtype: Any = None) -> Tensor:
    sizes = call.sizes(dimensions)
    grids = [keeping(shapes.arange(n), range(1, len(sizes) - axis), True) for axis, n in enumerate(sizes)]
    return shapes.concat([shapes.expand(grid, [1, *sizes]) for grid in grids], 0)


@maps_call(np.round, np.around, np.ndarray.round)
def round_to(call: Call, a: Any, decimals: Any = 0) -> Tensor:
    x = call.array(a)
    places: int = call.constant(decimals)
    if x.dtype.kind != "f" and places >= 0:
        return x
    x, scale = x if x.dtype.kind == "f" else x.cast(FLOAT64), 10.0 ** abs(places)
    whole = floats.rint((x * scale if places >= 0 else x / scale).widened()).cast(x.dtype)
    return whole / scale if places >= 0 else whole * scale
