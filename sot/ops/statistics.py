"""Averages, norms, and reductions that leave out NaNs."""

import math
from functools import partial
from typing import Any

import numpy as np

from sot.ops.builder import Builder
from sot.ops.calls import Behaviour, call
from sot.ops.creation import axis_index, in_order
from sot.ops.dispatch import apply, lowers
from sot.ops.elementwise import as_array, cast, order_of, part, promote, same_size, where
from sot.ops.numbers import flag
from sot.ops.products import errors_of
from sot.ops.reductions import divide_by_count, mean, reduce
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, class_of


@lowers(np.average)
def average(g: Builder, a: Any, axis: Any = None, weights: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(g, a)
    if weights is None:
        g.require(a.size > 0)
        return mean(g, a, axis, keepdims=keepdims)
    weights, sizes = as_array(g, weights), a.shape
    if weights.ndim == 1 and a.ndim > 1:
        axis = axis_index(g, axis, a.ndim)
        same_size(g, weights.size, a.shape[axis])
        weights = weights[tuple(slice(None) if k == axis else None for k in range(a.ndim))]
    else:
        g.require(weights.ndim == a.ndim)
        for size, expected in zip(weights.shape, sizes):
            same_size(g, size, expected)
    dtype = promote([a, weights, *([np.float64(0)] if a.dtype.kind in "biu" else [])])
    scale = weights.sum(axis, dtype, keepdims=keepdims)
    g.require(apply(g, bool, [np.all(scale != 0.0)], {}))
    return np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / scale


def _without_nans(g: Builder, a: Any, filler: int) -> Sym:
    x = as_array(g, a)
    return in_order(g, where(g, np.isnan(x), filler, x), order_of(x)) if x.dtype.kind in "fc" else x


def skipping_nans(function: Any, filler: int, g: Builder, a: Any, *args: Any, **kwargs: Any) -> Any:
    return apply(g, function, [_without_nans(g, a, filler), *args], kwargs)


lowers(np.nansum)(partial(skipping_nans, np.sum, 0))
lowers(np.nanprod)(partial(skipping_nans, np.prod, 1))
lowers(np.nancumsum)(partial(skipping_nans, np.cumsum, 0))
lowers(np.nancumprod)(partial(skipping_nans, np.cumprod, 1))


def _warn_if(g: Builder, only_nans: Any, function: Any, a: Sym, axis: Any) -> None:
    """Where a slice has only NaNs, NumPy's function runs as well, for its warning."""
    if only_nans.any():
        call(g, function, [a, axis], {}, Behaviour(), [])


def nan_extreme(function: Any, ufunc: np.ufunc, g: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(g, a)
    result = reduce(g, ufunc, a, axis, keepdims=keepdims)
    if result.dtype.kind in "fc":
        _warn_if(g, np.isnan(result), function, a, axis)
    return result


lowers(np.nanmax)(partial(nan_extreme, np.nanmax, np.fmax))
lowers(np.nanmin)(partial(nan_extreme, np.nanmin, np.fmin))


@lowers(np.nanmean)
def nanmean(g: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(g, a)
    if a.dtype.kind not in "fc":
        return mean(g, a, axis, keepdims=keepdims)
    count = np.sum(~np.isnan(a), axis, np.intp, keepdims=keepdims)
    _warn_if(g, count == 0, np.nanmean, a, axis)
    total = _without_nans(g, a, 0).sum(axis, keepdims=keepdims)
    with g.ignoring("invalid", "divide"):
        result = divide_by_count(g, total, count)
    # NumPy divides in place.
    return in_order(g, result, order_of(total)) if total.ndim else result


def _spread(function: Any, g: Builder, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    """`nanvar` or `nanstd`."""
    a = as_array(g, a)
    g.require(g.runs_as_traced and a.dtype.char in "fd" and a.ndim > 0 and type(ddof) is int and ddof >= 0)
    is_nan = np.isnan(a)
    freedom = np.sum(~is_nan, axis, np.intp, keepdims=keepdims) - ddof
    if (freedom <= 0).any():
        call(g, function, [a, axis], {"ddof": ddof}, Behaviour(), [])
    values = _without_nans(g, a, 0)
    total, count = values.sum(axis, keepdims=True), np.sum(~is_nan, axis, np.intp, keepdims=True)
    with g.ignoring("invalid", "divide"):
        centre = divide_by_count(g, total, count)
    centred = in_order(g, where(g, is_nan, 0, values - centre), order_of(a))
    squares = (centred * centred).sum(axis, keepdims=keepdims)
    with g.ignoring("invalid", "divide"):
        variance = where(g, freedom <= 0, np.nan, divide_by_count(g, squares, freedom))
    result = np.sqrt(variance) if function is np.nanstd else variance
    return in_order(g, result, order_of(squares)) if squares.ndim else as_array(g, result)[()]


lowers(np.nanvar)(partial(_spread, np.nanvar))
lowers(np.nanstd)(partial(_spread, np.nanstd))


@lowers(np.cov)
def cov(g: Builder, m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None) -> Any:
    """Of two vectors, or of a matrix with several variables."""
    given, lost = [as_array(g, x) for x in (m, y) if x is not None], 1 - flag(bias) if ddof is None else ddof
    g.require(g.runs_as_traced and type(lost) is int and lost >= 0)
    g.require(all(x.ndim == 3 - len(given) and x.dtype.kind in "iuf" for x in given))
    first, *_ = vectors = [cast(g, x, np.dtype(float)) for x in given]
    rows = np.stack(vectors) if y is not None else first if flag(rowvar) else first.transpose()
    variables, count = rows.shape
    # With fewer, NumPy drops the axes or warns.
    g.require((y is None or flag(rowvar)) and (g.hint(variables) or 0) > 1 and (g.hint(count) or 0) > max(lost, 1))
    g.require(variables > 1)
    g.require(count > lost)
    centred = rows - rows.mean(axis=1, keepdims=True)
    return np.dot(centred, centred.transpose()) * (1 / (count - lost))


@lowers(np.corrcoef)
def corrcoef(g: Builder, x: Any, y: Any = None, rowvar: Any = True) -> Any:
    c = cov(g, x, y, rowvar)
    deviations = np.sqrt(np.diagonal(c))
    return in_order(g, np.clip(c / deviations[:, None] / deviations[None, :], -1, 1), order_of(c))


def _number(g: Builder, x: Any) -> Any:
    if class_of(x) not in (int, float, str, type(None)) or (isinstance(x, Sym) and g.hint(x) is None):
        raise Unsupported
    return g.specialise(x)


@lowers(np.linalg.norm)
def norm(g: Builder, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, ord, keepdims = as_array(g, x), _number(g, ord), flag(keepdims)
    x = x if x.dtype.kind in "fc" else cast(g, x, np.dtype(float))
    if x.dtype == np.float16 or not x.ndim:
        raise Unsupported
    if axis is None and (ord is None or (ord, x.ndim) in (("fro", 2), (2, 1))):
        parts = [part(g, x, name) for name in ("real", "imag")] if x.dtype.kind == "c" else [x]
        with errors_of(g, np.dot):
            first, *others = ((each * each).sum() for each in parts)
        length = np.sqrt(sum(others, first))
        return as_array(g, length).reshape([1] * x.ndim) if keepdims else length
    axis = axis_index(g, 0 if axis is None and x.ndim == 1 else axis, x.ndim)
    if ord in (None, 2):
        return np.sqrt(part(g, x.conj() * x, "real").sum(axis, keepdims=keepdims))
    if ord == 1:
        return abs(x).sum(axis, keepdims=keepdims)
    if ord not in (math.inf, -math.inf) or not g.hint(x.shape[axis]):
        raise Unsupported
    return (np.max if ord > 0 else np.min)(abs(x), axis, keepdims=keepdims)


@lowers(np.linalg.vector_norm)
def vector_norm(g: Builder, x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    x = as_array(g, x)
    g.require(g.runs_as_traced and not flag(keepdims))
    return norm(g, x.reshape(-1), ord, 0) if axis is None else norm(g, x, ord, axis)
