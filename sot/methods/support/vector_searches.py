"""Searches of a vector, which routines take as `vectors` does."""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from sot.methods.lowlevel.primitives import (
    double,
)
from sot.methods.lowlevel.routines import (
    FAILED,
    Address,
    Fails,
    routine,
)
from sot.methods.support.buffers import SINGLE, TRUTH, holds_floats, load_float, load_int
from sot.methods.support.scalars import narrowed

#: NumPy searches a longer one sooner than its order can be checked.
_LONGEST_TABLE = 1024


@routine(fails=Fails.DECLINES)
def holds(at: Address, count: int, step: int, kind: int, value: float) -> int:
    """1 or 0. It declines where NumPy would compare them in less precision."""
    if kind == TRUTH or kind == 8 or (kind == SINGLE and narrowed(value) != value):
        return FAILED
    for k in range(count):
        if (load_float(at + k * step, kind) if holds_floats(kind) else float(load_int(at + k * step, kind))) == value:
            return 1
    return 0


@routine(fails=Fails.DECLINES)
def count_before(x: float, at: Address, count: int, step: int, with_equals: bool) -> int:
    """For doubles that never fall, which it checks."""
    found, last, is_plain = 0, -math.inf, x == x and count <= _LONGEST_TABLE
    for k in range(count if is_plain else 0):
        is_plain &= last <= double(at, k * step)
        last = double(at, k * step)
        found += int(last <= x if with_equals else last < x)
    return found if is_plain else FAILED


@routine(fails=Fails.DECLINES)
def interpolated(x: float, knots: Address, count: int, step: int, values: Address, value_step: int) -> float:
    after = count_before(x, knots, count, step, True)
    if after == FAILED or not count:
        return math.nan
    if not after:
        return double(values)
    left, low = double(knots, (after - 1) * step), double(values, (after - 1) * value_step)
    if after == count or left == x:
        return low
    return (double(values, after * value_step) - low) / (double(knots, after * step) - left) * (x - left) + low


@cache
def interpolates_as_we_do() -> bool:
    """A build of NumPy may fuse the product with the sum."""
    xs = np.arange(1, 99) / 99
    return bool(np.array_equal(np.interp(xs, [0.0, 1.1], [0.3, 1.7]), (1.7 - 0.3) / 1.1 * xs + 0.3))
