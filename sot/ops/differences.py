"""Finite differences along an axis."""

from typing import Any

import numpy as np

from sot.ops.builder import Builder
from sot.ops.creation import allocate, axis_index, concatenate
from sot.ops.dispatch import lowers
from sot.ops.elementwise import as_array, cast, operand, order_of, same_size, write
from sot.ops.numbers import static
from sot.ops.shapes import axis_indices
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, is_sequence, shape_of

#: A higher difference is left to NumPy, rather than written out.
_MOST_ORDER = 256


def _at(x: Any, axis: int, key: Any) -> Any:
    return x[(slice(None),) * axis + (key,)]


@lowers(np.diff)
def diff(g: Builder, a: Any, n: Any = 1, axis: Any = -1, **ends: Any) -> Any:
    count, a = static(g, n), as_array(g, a)
    if not 1 <= count <= _MOST_ORDER or not set(ends) <= {"prepend", "append"}:
        raise Unsupported
    axis = axis_index(g, axis, a.ndim)
    if ends:
        edge, given = [1 if k == axis else size for k, size in enumerate(a.shape)], {**ends, "a": a}
        parts = [as_array(g, given[name]) for name in ("prepend", "a", "append") if name in given]
        a = concatenate(g, [x if x.ndim else np.broadcast_to(x, edge) for x in parts], axis)
    for _ in range(count):
        later, earlier = _at(a, axis, slice(1, None)), _at(a, axis, slice(None, -1))
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@lowers(np.trapezoid)
def trapezoid(g: Builder, y: Any, x: Any = None, dx: Any = 1.0, axis: Any = -1) -> Any:
    y = as_array(g, y)
    k = axis_index(g, axis, y.ndim)
    if x is None:
        widths = operand(g, dx)
    elif (x := as_array(g, x)).ndim == 1:
        widths = diff(g, x)[tuple(slice(None) if each == k else None for each in range(y.ndim))]
    else:
        widths = diff(g, x, axis=axis)
    return (widths * (_at(y, k, slice(1, None)) + _at(y, k, slice(None, -1))) / 2.0).sum(k)


def _spacing(g: Builder, given: Any, size: Any) -> Any:
    """One distance, or all of them if the coordinates turn out to be uneven."""
    if not is_sequence(given) and not shape_of(given):
        return operand(g, given)
    coordinates = as_array(g, given)
    if coordinates.ndim != 1 or coordinates.dtype.kind not in "iuf":
        raise Unsupported
    same_size(g, coordinates.shape[0], size)
    steps = diff(g, coordinates if coordinates.dtype.kind == "f" else cast(g, coordinates, np.dtype(float)))
    return steps[0] if (steps == steps[0]).all() else steps


@lowers(np.gradient)
def gradient(g: Builder, f: Any, *varargs: Any, axis: Any = None, edge_order: Any = 1) -> Any:
    f, edge_order = as_array(g, f), static(g, edge_order)
    axes = range(f.ndim) if axis is None else axis_indices(g, axis, f.ndim)
    if len(varargs) <= 1 and not any(is_sequence(x) or shape_of(x) for x in varargs):
        varargs = (varargs or (1.0,)) * len(axes)
    if len(varargs) != len(axes) or edge_order not in (1, 2) or f.dtype == bool or not axes:
        raise Unsupported
    for k in axes:
        g.require(f.shape[k] > edge_order)
    spacings = [_spacing(g, given, f.shape[k]) for k, given in zip(axes, varargs)]
    f = f if f.dtype.kind in "fc" else cast(g, f, np.dtype(float))
    results = tuple(_derivative(g, f, k, dx, edge_order) for k, dx in zip(axes, spacings))
    return results[0] if len(results) == 1 else results


def _derivative(g: Builder, f: Sym, axis: int, dx: Any, edge_order: int) -> Sym:
    def weighted(weights: Any, keys: Any) -> Any:
        a, b, c = (weight * _at(f, axis, key) for weight, key in zip(weights, keys))
        return a + b + c

    uneven, thirds = bool(shape_of(dx)), (slice(None, -2), slice(1, -1), slice(2, None))
    if uneven:
        spread = tuple(slice(None) if k == axis else None for k in range(f.ndim))
        p, q = dx[:-1][spread], dx[1:][spread]
        inner = weighted((-q / (p * (p + q)), (q - p) / (p * q), p / (q * (p + q))), thirds)
    else:
        inner = (_at(f, axis, thirds[2]) - _at(f, axis, thirds[0])) / (2.0 * dx)
    out = allocate(g, f.shape, f.dtype, order_of(f))
    write(g, _at(out, axis, thirds[1]), inner)
    if edge_order == 1:
        ends = [(_at(f, axis, k + 1) - _at(f, axis, k)) / (dx[end] if uneven else dx) for k, end in ((0, 0), (-2, -1))]
    elif uneven:
        p, q = dx[0], dx[1]
        first = weighted((-(2.0 * p + q) / (p * (p + q)), (p + q) / (p * q), -p / (q * (p + q))), (0, 1, 2))
        p, q = dx[-2], dx[-1]
        ends = [first, weighted((q / (p * (p + q)), -(q + p) / (p * q), (2.0 * q + p) / (q * (p + q))), (-3, -2, -1))]
    else:
        g.require(f.apply(bool, dx != 0))
        ends = [weighted((-1.5 / dx, 2.0 / dx, -0.5 / dx), (0, 1, 2))]
        ends.append(weighted((0.5 / dx, -2.0 / dx, 1.5 / dx), (-3, -2, -1)))
    for index, values in zip((0, -1), ends):
        out[(slice(None),) * axis + (index,)] = values
    return out
