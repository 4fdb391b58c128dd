"""Functions that move elements, where NumPy may or may not copy, or where arrays say how far."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sot.graph.trees import map_tree
from sot.ops import creation, indexing, matrices, rearranging, shapes
from sot.ops.builder import Builder
from sot.ops.calls import call
from sot.ops.creation import allocate, arange, axis_index, in_order, new_shape
from sot.ops.decompositions.table import decomposes
from sot.ops.elementwise import FRESH, as_array, cast
from sot.ops.numbers import item, python
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym


def flat(g: Builder, a: Any) -> Any:
    x = as_array(g, a)
    return x if x.ndim == 1 else reshape(g, x, x.size)


def along(g: Builder, a: Any, axis: Any) -> tuple[Any, int]:
    """An array and its axis, where None stands for the one axis of the flattened array."""
    x = as_array(g, a)
    return (flat(g, x), 0) if axis is None or not x.ndim else (x, axis_index(g, axis, x.ndim))


def joined(g: Builder, parts: Sequence[Any], axis: int) -> Any:
    """For sizes that only the run knows, a model makes one copy for a call, and one for each write of the lowering."""
    if not g.is_exported or all(type(x.shape[axis]) is int for x in parts):
        return creation.concatenate(g, parts, axis)
    return call(g, np.concatenate, [list(parts), axis], {}, FRESH)


@decomposes("copy ndarray.copy")
def copy(g: Builder, a: Any, *options: Any, **named_options: Any) -> Any:
    return as_array(g, a)


@decomposes("reshape")
def reshape(g: Builder, a: Any, /, shape: Any, order: Any = "C") -> Any:
    if order == "F":
        return np.transpose(reshape(g, np.transpose(as_array(g, a)), creation.sizes(g, shape)[::-1]))
    g.require(order == "C")
    return shapes.reshape(g, in_order(g, as_array(g, a)), shape)


@decomposes("ndarray.reshape")
def reshape_method(g: Builder, a: Any, /, *shape: Any, order: Any = "C") -> Any:
    return reshape(g, a, shape[0] if len(shape) == 1 else shape, order)


@decomposes("ravel ndarray.ravel ndarray.flatten")
def ravel(g: Builder, a: Any, order: Any = "C") -> Any:
    x = as_array(g, a)
    return reshape(g, x, x.size, order)


@decomposes("broadcast_arrays")
def broadcast_arrays(g: Builder, /, *args: Any) -> list[Any]:
    arrays = [as_array(g, x) for x in args]
    shape = shapes.broadcast_shapes(g, *(x.shape for x in arrays))
    return [np.broadcast_to(x, shape) for x in arrays]


@decomposes("append")
def append(g: Builder, arr: Any, values: Any, axis: Any = None) -> Any:
    (x, k), (y, _) = along(g, arr, axis), along(g, values, axis)
    return joined(g, [x, y], k)


@decomposes("diagonal ndarray.diagonal")
def diagonal(g: Builder, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Sym:
    stacked = shapes.moveaxis(g, as_array(g, a), (axis1, axis2), (-2, -1))
    return matrices.diagonal(g, in_order(g, stacked), offset, -2, -1)


@decomposes("take_along_axis")
def take_along_axis(g: Builder, arr: Any, indices: Any, axis: Any = -1) -> Any:
    x, k = along(g, arr, axis)
    return matrices.take_along_axis(g, x, as_array(g, indices), k)


@decomposes(operator.getitem)
def getitem(g: Builder, x: Any, key: Any, /) -> Any:
    """The lowering takes index arrays in C's order only."""
    return indexing.getitem(g, x, map_tree(key, partial(in_order, g)))


@decomposes("tile")
def tile(g: Builder, A: Any, reps: Any) -> Sym:
    return rearranging.tile(g, in_order(g, as_array(g, A)), int(reps) if type(reps) is bool else reps)


@decomposes("roll")
def roll(g: Builder, a: Any, shift: Any, axis: Any = None) -> Any:
    """NumPy truncates a shift that is no integer."""
    whole = map_tree(shift, lambda x: python(g, int, item(g, x)))
    return rearranging.roll(g, a, whole, axis)


@decomposes("compress")
def compress(g: Builder, condition: Any, a: Any, axis: Any = None) -> Any:
    x, k = along(g, a, axis)
    return np.take(x, np.flatnonzero(as_array(g, condition)), k)


@decomposes("extract")
def extract(g: Builder, condition: Any, arr: Any) -> Any:
    return compress(g, condition, arr)


@decomposes("repeat ndarray.repeat")
def repeat(g: Builder, a: Any, repeats: Any, axis: Any = None) -> Any:
    (x, k), counts = along(g, a, axis), cast(g, as_array(g, repeats), np.dtype(np.int64))
    if not counts.ndim:
        return rearranging.repeat(g, x, counts, k)
    counts = np.broadcast_to(counts, x.shape[k])
    g.require(x.apply(bool, np.all(counts >= 0)), "a number of repeats is negative")
    (total,) = new_shape(g, counts.sum())
    return np.take(x, np.searchsorted(np.cumsum(counts), arange(g, total), "right"), k)


def _pairs(g: Builder, given: Any, rank: int) -> list[tuple[Any, Any]]:
    """What goes before and after on each axis."""
    try:
        return rearranging.pairs(given, rank)
    except Unsupported:
        table = np.broadcast_to(as_array(g, given), (rank, 2))
        return [(table[axis, 0], table[axis, 1]) for axis in range(rank)]


def _padded_from(g: Builder, mode: str, k: Any, size: Any) -> Any:
    """The element that each position of a padded axis repeats."""
    if mode == "edge":
        return np.minimum(np.maximum(k, 0), size - 1)
    if mode == "wrap":
        return k % size
    g.require(mode in ("reflect", "symmetric"))
    period = python(g, max, size * 2 - 2 * (mode == "reflect"), 1)
    return np.minimum(k % period, period - k % period - (mode == "symmetric"))


@decomposes("pad")
def pad(g: Builder, array: Any, pad_width: Any, mode: Any = "constant", *, constant_values: Any = 0) -> Any:
    x = as_array(g, array)
    for axis, (widths, values) in enumerate(zip(_pairs(g, pad_width, x.ndim), _pairs(g, constant_values, x.ndim))):
        (before, after), size = new_shape(g, widths), x.shape[axis]
        if mode == "constant":
            margins = ([n if k == axis else m for k, m in enumerate(x.shape)] for n in (before, after))
            low, high = (allocate(g, shape, x.dtype, None, as_array(g, value)) for shape, value in zip(margins, values))
            x = joined(g, [low, x, high], axis)
        elif (before + after == 0) is not True:
            x = np.take(x, _padded_from(g, mode, arange(g, before + size + after) - before, size), axis)
    return x
