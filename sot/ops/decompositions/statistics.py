"""Reductions that leave elements out or start from a value, and order statistics."""

from functools import partial
from typing import Any

import numpy as np

from sot.graph.ufuncs import neutral
from sot.ops import reductions
from sot.ops.builder import Builder
from sot.ops.creation import allocate
from sot.ops.decompositions.arranging import joined, reshape
from sot.ops.decompositions.elementwise import convert
from sot.ops.decompositions.table import decomposes, floats
from sot.ops.elementwise import as_array, cast
from sot.ops.numbers import flag, python
from sot.ops.shapes import axis_indices
from sot.ops.sym import product


def axes_of(g: Builder, x: Any, axis: Any) -> tuple[int, ...]:
    """Those of a reduction. An array with no axes takes 0 and -1 for none."""
    return tuple(range(x.ndim)) if axis is None or not x.ndim else axis_indices(g, axis, x.ndim)


def _mask(g: Builder, x: Any, where: Any) -> Any:
    return np.broadcast_to(cast(g, as_array(g, where), np.dtype(bool)), x.shape)


def total(
    ufunc: np.ufunc,
    g: Builder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    x = as_array(g, a)
    x, axes = convert(g, x, reductions.accumulator(ufunc, x, None) if dtype is None else dtype), axes_of(g, x, axis)
    filler = neutral(ufunc, x.dtype)
    x = x if where is True else np.where(_mask(g, x, where), x, filler)
    for k in axes if initial is not None and ufunc.identity is None else ():
        # The primitive needs an element.
        if not reductions.has_elements(g, x.shape[k]):
            x = joined(g, [x, allocate(g, [*x.shape[:k], 1, *x.shape[k + 1 :]], x.dtype, None, filler)], k)
    result = reductions.reduce(g, ufunc, x, axes, x.dtype, keepdims=keepdims)
    return result if initial is None else ufunc(result, convert(g, initial, x.dtype))


def extreme(ufunc: np.ufunc, g: Builder, a: Any, axis: Any = None, **options: Any) -> Any:
    g.require(options.keys() <= {"keepdims", "initial", "where"})
    return total(ufunc, g, a, axis, **options)


decomposes("sum ndarray.sum")(partial(total, np.add))
decomposes("prod ndarray.prod")(partial(total, np.multiply))
decomposes("max amax ndarray.max")(partial(extreme, np.maximum))
decomposes("min amin ndarray.min")(partial(extreme, np.minimum))
decomposes("nanmax")(partial(extreme, np.fmax))
decomposes("nanmin")(partial(extreme, np.fmin))


def squared_magnitude(x: Any) -> Any:
    return np.real(x * x.conj())


def moment(
    name: str,
    skips_nan: bool,
    g: Builder,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: Any = False,
    where: Any = True,
) -> Any:
    x = floats(g, a if dtype is None else convert(g, a, dtype))
    axes, real = axes_of(g, x, axis), np.finfo(x.dtype).dtype
    used = None if where is True else _mask(g, x, where)
    if skips_nan:
        used = x == x if used is None else used & (x == x)

    def summed(terms: Any) -> Any:
        return np.sum(terms if used is None else np.where(used, terms, 0), axes, keepdims=True)

    count = as_array(g, product(x.shape[k] for k in axes)) if used is None else np.sum(used, axes, real, keepdims=True)
    count = cast(g, count, real)
    result = summed(x) / count
    if name != "mean":
        freedom = np.maximum(count - convert(g, ddof, real), 0)
        centred = x - result if used is None else np.where(used, x - result, 0)
        result = np.sum(squared_magnitude(centred), axes, keepdims=True) / freedom
        result = np.where(freedom == 0, np.nan, result) if skips_nan else result
    return _squeezed(g, np.sqrt(result) if name == "std" else result, axes, keepdims)


def _squeezed(g: Builder, x: Any, axes: tuple[int, ...], keepdims: Any) -> Any:
    return x if flag(keepdims) else np.squeeze(as_array(g, x), axes)


for _name in ("mean", "var", "std"):
    decomposes(f"{_name} ndarray.{_name}")(partial(moment, _name, False))
    decomposes(f"nan{_name}")(partial(moment, _name, True))


def _sorted_rows(g: Builder, a: Any, axis: Any) -> tuple[Any, tuple[int, ...]]:
    """The reduced axes as one that is last and sorted, and which they were."""
    x = floats(g, a)
    axes = axes_of(g, x, axis)
    moved, kept = np.moveaxis(x, axes, tuple(range(-len(axes), 0))), x.ndim - len(axes)
    rows = moved if len(axes) == 1 else reshape(g, moved, [*moved.shape[:kept], product(moved.shape[kept:])])
    if g.hint(rows.shape[-1]) == 0 and rows.shape[-1] == 0:
        return allocate(g, [*rows.shape[:-1], 1], rows.dtype, None, np.nan), axes
    g.require(rows.shape[-1] > 0, reductions.EMPTY)
    return np.sort(rows), axes


def _statistic(rows: Any, result: Any, axes: tuple[int, ...], keepdims: Any) -> Any:
    """A row that has a NaN, which sorts last, gives NaN."""
    last = rows[..., -1]
    result, rank = result + np.where(last != last, rows.dtype.type(np.nan), 0), rows.ndim - 1 + len(axes)
    return np.expand_dims(result, tuple(k - rank for k in axes)) if flag(keepdims) else result


@decomposes("median")
def median(g: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    rows, axes = _sorted_rows(g, a, axis)
    size = rows.shape[-1]
    low, high = rows[..., (size - 1) // 2], rows[..., size // 2]
    return _statistic(rows, np.where(as_array(g, size % 2 == 1), low, (low + high) / 2), axes, keepdims)


@decomposes("quantile")
def quantile(g: Builder, a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False) -> Any:
    g.require(method == "linear")
    (rows, axes), share = _sorted_rows(g, a, axis), cast(g, as_array(g, q), np.dtype(float))
    g.require(rows.apply(bool, np.all((share >= 0) & (share <= 1))), "a quantile is out of range")
    last = rows.shape[-1] - 1
    # The last element is reached from the one before it, so that there is a slope along `q`.
    below = as_array(g, np.minimum(np.floor(share * last), python(g, max, last - 1, 0))).astype(np.int64)
    ordered = np.moveaxis(rows, -1, 0)
    low, high = np.take(ordered, below, 0), np.take(ordered, np.minimum(below + 1, last), 0)
    weight = as_array(g, share * last - below)[(..., *[None] * (rows.ndim - 1))].astype(rows.dtype)
    result = np.where(weight >= 0.5, high - (high - low) * (1 - weight), low + (high - low) * weight)
    return _statistic(rows, result, axes, keepdims)


@decomposes("percentile")
def percentile(g: Builder, a: Any, q: Any, axis: Any = None, *, method: Any = "linear", keepdims: Any = False) -> Any:
    return quantile(g, a, cast(g, as_array(g, q), np.dtype(float)) / 100, axis, method=method, keepdims=keepdims)
