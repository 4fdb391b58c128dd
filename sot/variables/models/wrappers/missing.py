"""Reductions that skip missing values. `missing` is an array of bools, or None where there are none."""

from typing import Any

import numpy as np

from sot.ops import Builder
from sot.ops.creation import in_order
from sot.ops.elementwise import order_of
from sot.ops.reductions import divide_by_count


def nans(x: Any) -> Any:
    return np.isnan(x) if x.dtype.kind == "f" else None


def filled(g: Builder, x: Any, missing: Any, value: Any) -> Any:
    """A copy with that value for the missing ones, or the array itself."""
    return x if missing is None else in_order(g, np.where(missing, value, x), order_of(x))


def count(x: Any, missing: Any, axis: Any, keepdims: bool = False) -> Any:
    present = np.ones_like(x, bool) if missing is None else ~missing
    return present.sum(axis, np.intp, keepdims=keepdims)


def mean(g: Builder, x: Any, missing: Any, axis: Any, keepdims: bool = False) -> Any:
    """NaN where all are missing."""
    if missing is None:
        return x.mean(axis, keepdims=keepdims)
    total = filled(g, x, missing, 0).sum(axis, keepdims=keepdims)
    with g.ignoring("invalid"):
        return divide_by_count(g, total, count(x, missing, axis, keepdims))


def variance(g: Builder, x: Any, missing: Any, axis: Any, ddof: int) -> Any:
    """NaN where no more than `ddof` are present."""
    if missing is None:
        return x.var(axis, ddof=ddof)
    deviations = filled(g, x - mean(g, x, missing, axis, keepdims=True), missing, 0)
    squares, freedom = (deviations * deviations).sum(axis), count(x, missing, axis) - ddof
    with g.ignoring("invalid", "divide"):
        return np.where(freedom > 0, divide_by_count(g, squares, freedom), np.nan)[()]
