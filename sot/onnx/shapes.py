"""Operators that arrange elements, in the form that the opset at hand has for them. A size is an int64 scalar."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from sot.onnx.emitter import Emitter
from sot.onnx.opsets import Need
from sot.onnx.tensors import FOLDED, INT64, Shape, Tensor

Size: TypeAlias = Tensor | int


def known(size: Size) -> int | None:
    return size.known if isinstance(size, Tensor) else size


def static(sizes: Sequence[Size]) -> Shape:
    return tuple(map(known, sizes))


def dim(x: Tensor, axis: int) -> Tensor:
    if x.shape[axis] is not None:
        return x.g.const(x.shape[axis], INT64)
    return x.g.op("Gather", [x.g.op("Shape", [x], INT64, (x.ndim,)), axis % x.ndim], INT64, ())


def dims(x: Tensor) -> list[Tensor]:
    return [dim(x, axis) for axis in range(x.ndim)]


def product(g: Emitter, sizes: Sequence[Size]) -> Tensor:
    return math.prod(sizes, start=g.const(1))  # type: ignore[return-value]


def vector(g: Emitter, sizes: Sequence[Size]) -> Tensor:
    if None not in static(sizes):
        return g.const(static(sizes), INT64)
    return concat([unsqueeze(g.lift(size).cast(INT64), 0) for size in sizes], 0)


def with_axis(items: Sequence[Any], axis: int, *middle: Any) -> tuple[Any, ...]:
    return (*items[:axis], *middle, *items[axis + 1 :])


def by_axes(op: str, x: Tensor, axes: Sequence[int], shape: Shape, since: int = 13, **attrs: Any) -> Tensor:
    """An operator whose axes were an attribute before the opset `since`, and are an input from then on."""
    if x.g.opset < since:
        return x.g.op(op, [x], x.dtype, shape, axes=list(axes), **attrs)
    return x.g.op(op, [x, list(axes)], x.dtype, shape, **attrs)


def unsqueeze(x: Tensor, axis: int) -> Tensor:
    if x.value is not None:
        return x.g.const(np.expand_dims(x.value, axis))
    return by_axes("Unsqueeze", x, [axis], (*x.shape[:axis], 1, *x.shape[axis:]))


def squeeze(x: Tensor, axis: int) -> Tensor:
    return by_axes("Squeeze", x, [axis], with_axis(x.shape, axis))


def reshape(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    g, shape = x.g, static(sizes)
    if shape == x.shape and shape.count(None) <= 1 and 0 not in shape:
        return x
    if 0 in shape:
        return full(g.const(0, x.dtype), sizes)
    if None not in shape and x.value is not None:
        return g.const(x.value.reshape(static(sizes)))
    if shape.count(None) <= 1:
        return g.op("Reshape", [x, np.array([-1 if n is None else n for n in shape], INT64)], x.dtype, shape)
    need = Need(14, "Reshape takes a size of 0 for what it is")
    return g.op("Reshape", [x, vector(g, sizes)], x.dtype, shape, need, allowzero=1)


def merge_leading(x: Tensor, count: int) -> Tensor:
    """The first `count` axes as one."""
    sizes = dims(x)
    return x if count == 1 else reshape(x, [product(x.g, sizes[:count]), *sizes[count:]])


def ravel(x: Tensor) -> Tensor:
    return merge_leading(x, x.ndim)


def transpose(x: Tensor, axes: Sequence[int]) -> Tensor:
    if list(axes) == list(range(x.ndim)):
        return x
    if x.value is not None:
        return x.g.const(x.value.transpose(axes))
    return x.g.op("Transpose", [x], x.dtype, tuple(x.shape[a] for a in axes), perm=list(axes))


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    axes = [a for a in range(x.ndim) if a != source % x.ndim]
    axes.insert(destination % x.ndim, source % x.ndim)
    return transpose(x, axes)


def full(scalar: Tensor, sizes: Sequence[Size]) -> Tensor:
    g, shape = scalar.g, static(sizes)
    if not sizes:
        return scalar
    if scalar.value is not None and None not in shape and math.prod(shape) <= FOLDED:  # type: ignore[arg-type]
        return g.const(np.full(shape, scalar.value))
    return replace(g.op("Expand", [scalar, vector(g, sizes)], scalar.dtype, shape), filler=scalar)


def expand(x: Tensor, sizes: Sequence[Size]) -> Tensor:
    shape = static(sizes)
    if not x.shape:
        return full(x, sizes)
    if x.shape == shape and None not in shape:
        return x
    return x.g.op("Expand", [x, vector(x.g, sizes)], x.dtype, shape)


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    flat = [y for x in parts for y in (x.parts[1] if x.parts and x.parts[0] == axis else [x])]
    kept = [x for x in flat if x.shape[axis] != 0] or flat[:1]
    g = kept[0].g
    if len(kept) == 1:
        return kept[0]
    if all(x.value is not None for x in kept):
        return g.const(np.concatenate([x.value for x in kept if x.value is not None], axis))
    lengths: list[Any] = [x.shape[axis] for x in kept]
    others = [next((n for n in column if n is not None), None) for column in zip(*(x.shape for x in kept))]
    shape = with_axis(others, axis, None if None in lengths else sum(lengths))
    return replace(g.op("Concat", kept, kept[0].dtype, shape, axis=axis), parts=(axis, kept))


def arange(count: Tensor) -> Tensor:
    if count.known is not None and count.known <= FOLDED:
        return count.g.const(np.arange(count.known, dtype=INT64))
    return count.g.op("Range", [0, count, 1], INT64, (count.known,))


def take(x: Tensor, indices: Any, axis: int = 0) -> Tensor:
    """For indices in `range(size)`."""
    g, indices = x.g, x.g.lift(indices)
    if x.value is not None and indices.value is not None and (indices.value < x.value.shape[axis]).all():
        return g.const(x.value.take(indices.value, axis))
    return g.op("Gather", [x, indices], x.dtype, with_axis(x.shape, axis, *indices.shape), axis=axis)


def take_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return x.g.op("GatherElements", [x, indices], x.dtype, indices.shape, axis=axis)


def span(x: Tensor, axis: int, start: Size, length: Size, step: Size = 1) -> Tensor:
    """`length` elements along an axis. They are in range, unless there are none."""
    g, first, count, stride = x.g, known(start), known(length), known(step)
    shape = with_axis(x.shape, axis, count)
    if count == 0 or x.filler is not None:
        return full(g.const(0, x.dtype) if x.filler is None else x.filler, with_axis(dims(x), axis, length))
    if first is not None and count is not None and stride is not None:
        return _fixed_span(x, axis, first, count, stride if count > 1 else 1)
    if stride is None or not 0 < stride < 2**31:
        return take(x, arange(g.lift(length)) * step + start, axis)
    bounds = [vector(g, [bound]) for bound in (start, g.lift(length) * stride + start, axis, stride)]
    return g.op("Slice", [x, *bounds], x.dtype, shape, Need(10, "Slice takes bounds that the run computes"))


def _fixed_span(x: Tensor, axis: int, start: int, count: int, step: int) -> Tensor:
    g, shape, stop = x.g, with_axis(x.shape, axis, count), start + step * count
    if step == 1 and start == 0 and count == x.shape[axis]:
        return x
    if x.value is not None:
        return g.const(x.value.take(range(start, stop, step), axis))
    if step == 1 and x.parts and x.parts[0] == axis and all(part.shape[axis] for part in x.parts[1]):
        # What `np.concatenate` writes piece by piece ends up as one `Concat`.
        pieces, offset = [], 0
        for part in x.parts[1]:
            size = part.shape[axis] or 0
            low, high, offset = max(start - offset, 0), min(stop - offset, size), offset + size
            pieces += [span(part, axis, low, high - low)] if low < high else []
        return concat(pieces, axis)
    if g.opset < 10 and step == 1:
        return g.op("Slice", [x], x.dtype, shape, starts=[start], ends=[stop], axes=[axis])
    bounds = [[start], [stop if stop >= 0 else -(2**63)], [axis], [step]]
    return g.op("Slice", [x, *bounds], x.dtype, shape, Need(10, "Slice takes a step") if step != 1 else None)


def put_rows(x: Tensor, rows: Tensor, values: Tensor) -> Tensor:
    """`x[rows] = values`, for distinct rows in range."""
    return x.g.op("ScatterND", [x, unsqueeze(rows, rows.ndim), values], x.dtype, x.shape)


def compress(x: Tensor, mask: Tensor, axis: int = 0) -> Tensor:
    return x.g.op("Compress", [x, mask], x.dtype, with_axis(x.shape, axis, None), axis=axis)


def positions(mask: Tensor) -> Tensor:
    """Where a mask of one axis is true."""
    return take(mask.g.op("NonZero", [mask], INT64, (1, None)), 0)


def refined(x: Tensor, shape: Shape) -> Tensor:
    """The same tensor, with what else is known of its shape."""
    assert len(shape) == x.ndim, f"a tensor of shape {x.shape} stands for one of shape {shape}"
    return replace(x, shape=tuple(n if m is None else m for m, n in zip(x.shape, shape)))
