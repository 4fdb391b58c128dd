"""Rules for sorting and statistics, most of them as formulas in operations that have rules."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sot.graph import Value
from sot.transforms.autodiff.rules.calls import Call, rule_for, same_as
from sot.transforms.autodiff.rules.reductions import add_along, positions, with_axes


@rule_for("sort ndarray.sort")
def sort(c: Call, ct: Any, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    """The lowering stands aside under a gradient."""
    x, axis = c.array(a), c.option(axis)
    flat, along = (c.g.reshaped(x, [x.size]), 0) if axis is None else (x, axis % x.ndim)
    order = np.argsort(flat, along, kind="stable")
    ct = _shared_among_ties(c, ct, np.take_along_axis(flat, order, along), along)
    if axis is not None and isinstance(a, Value):
        c.ignore(a)
        return add_along(c, a, order, ct, along)  # type: ignore[arg-type]
    c.give(a, c.g.reshaped(np.take_along_axis(ct, np.argsort(order, along), along), x.shape))


@rule_for("partition")
def partition(c: Call, ct: Any, a: Any, kth: Any, axis: Any = -1) -> None:
    along = c.option(axis) or 0
    sort(c, np.take_along_axis(ct, np.argsort(c.result(), along), along), a, axis)


def _shared_among_ties(c: Call, ct: Any, ordered: Any, axis: int) -> Any:
    rows = np.moveaxis(ordered, axis, -1)
    # No model could call `_means_over_runs`, so an exported one ranks equal elements by their positions.
    has_ties = not c.g.is_exported and np.any(rows[..., 1:] == rows[..., :-1])
    return c.g.rarely(has_ties, c.g.copy(ct), _means_over_runs, ct, ordered, axis, is_plain_enough=True)


def _means_over_runs(ct: Any, ordered: Any, axis: int) -> Any:
    rows = np.moveaxis(ordered, axis, -1)
    is_first = np.ones(rows.shape, bool)
    is_first[..., 1:] = rows[..., 1:] != rows[..., :-1]
    lengths = np.diff(starts := np.flatnonzero(is_first), append=rows.size)
    means = np.add.reduceat(np.moveaxis(ct, axis, -1).ravel(), starts) / lengths
    return np.moveaxis(np.repeat(means, lengths).reshape(rows.shape), -1, axis)


@same_as("interp")
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    run = next(each for each in (x, xp, fp, left, right) if hasattr(each, "g")).apply
    x, xp, fp = (run(np.asarray, each) for each in (x, xp, fp))
    k = np.clip(np.searchsorted(xp, x, "right") - 1, 0, xp.size - 2)
    inside = fp[k] + (fp[k + 1] - fp[k]) * ((x - xp[k]) / (xp[k + 1] - xp[k]))
    outside = np.where(x < xp[0], fp[0] if left is None else left, fp[-1] if right is None else right)
    return np.where((x < xp[0]) | (x > xp[-1]), outside, inside)


@rule_for("bincount")
def bincount(c: Call, ct: Any, x: Any, /, weights: Any = None, minlength: Any = 0) -> None:
    """The lowering would make all the sums again, and needs an element."""
    c.give(weights, ct[c.array(x)])


@same_as("cov")
def cov(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None) -> Any:
    """The lowering covers fewer arguments, and stands aside under a gradient."""
    rows = [x[None] if x.ndim == 1 else x if rowvar else np.transpose(x) for x in (m, y) if x is not None]
    data = np.concatenate(rows)
    centred = data - np.mean(data, axis=1, keepdims=True)
    return centred @ np.conjugate(np.transpose(centred)) / (data.shape[1] - ((not bias) if ddof is None else ddof))


@same_as("corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: Any = True) -> Any:
    """The lowering stands aside under a gradient."""
    covariance = cov(x, y, rowvar)
    k = positions(covariance.g, covariance.shape, 1)
    deviation = np.sqrt(covariance[k, k])
    return covariance / deviation[:, None] / deviation


@same_as("vander")
def vander(x: Any, N: Any = None, increasing: Any = False) -> Any:
    """The lowering stands aside under a gradient."""
    powers = positions(x.g, [x.size if N is None else N], 0)
    return x[:, None] ** (powers if increasing else powers[::-1])


@same_as("logspace")
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0) -> Any:
    """The lowering takes only a Python number for the base, and stands aside under a gradient."""
    return base ** np.linspace(start, stop, num, endpoint)


@same_as("cumulative_sum")
def cumulative_sum(x: Any, /, *, axis: Any = None) -> Any:
    """The lowering takes no array without axes, and stands aside under a gradient."""
    return np.cumsum(x, axis)


@rule_for("unwrap")
def unwrap(c: Call, ct: Any, p: Any, /, *options: Any, **named_options: Any) -> None:
    """The lowering stands aside under a gradient."""
    c.give(p, ct)


@rule_for(math.fsum)
def fsum(c: Call, ct: Any, terms: Any, /) -> None:
    c.give(terms, ct)


@rule_for("ufunc.reduce")
def log_of_summed_powers(c: Call, ct: Any, ufunc: Any, array: Any, /, axis: Any = 0, *, keepdims: Any = False) -> None:
    """From the result, the slopes neither overflow nor need the steps of a sum that is no primitive."""
    if ufunc not in (np.logaddexp, np.logaddexp2):
        raise c.missing(f"np.{ufunc.__name__}.reduce()")
    x, axis = c.array(array), c.option(axis)
    axes = range(x.ndim) if axis is None else np.lib.array_utils.normalize_axis_tuple(axis, x.ndim)
    ct, total = (with_axes(c.g, each, axes, x.ndim, c.option(keepdims)) for each in (ct, c.result()))
    c.give(array, c.times(ct, (np.exp if ufunc is np.logaddexp else np.exp2)(x - total)))
