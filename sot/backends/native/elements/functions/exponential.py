"""`exp` and the functions that are made of it."""

import math
from fractions import Fraction
from functools import cache

import numpy as np

from sot.backends.native.elements.functions.precision import (
    LN2,
    Pair,
    horner,
    nearest_multiple,
    ordered_sum,
    pick,
    quotient,
    series,
    split,
)
from sot.backends.native.elements.functions.routines import (
    Case,
    Outcome,
    has_rational_singles,
    is_double,
    routine,
    within,
)
from sot.backends.native.elements.rules import Use
from sot.backends.native.llvm.vectors import Vec, where
from sot.graph.effects import OVERFLOW, UNDERFLOW

_NUMERATOR = (
    1.0,
    7.257664613233124e-01,
    2.473615434895521e-01,
    5.114512081637298e-02,
    6.757896990527505e-03,
    5.082762527590694e-04,
)
_DENOMINATOR = (1.0, -2.742335390411667e-01, 2.159509375685830e-02)


def limit(x: Vec) -> float:
    """Below this magnitude, `exp` is a normal number."""
    return pick(x, 86, 707)


def power_of_two(count: Vec, model: Vec) -> Vec:
    """`count` comes from `nearest_multiple`."""
    limits = np.finfo(model.dtype)
    return ((count + (limits.maxexp - 1)) << limits.nmant).view(model.dtype)


def _curvature(r: Vec, terms: int) -> Vec:
    """(exp(r) - 1 - r) / r**2, up to half of log(2)."""
    return series(r, lambda k: 1 / math.factorial(k + 2), -0.347, 0.347, terms)


def _reduce(x: Vec, low: Vec | None = None) -> tuple[Vec, Pair]:
    """A power of two and a small `e`, such that exp(x + low) is the power times 1 + e."""
    n, count = nearest_multiple(x, LN2)
    first, second = split(x, -LN2)
    exact = n.fma(first, x)
    rest = n * second if low is None else n.fma(second, low)
    r = exact + rest
    lost = (exact - r) + rest
    return power_of_two(count, x), Pair(r, r.fma(r.fma(_curvature(r, pick(x, 6, 11)), lost), lost))


def exp_pair(x: Vec, low: Vec | None = None) -> tuple[Vec, Pair]:
    """A power of two and a pair, whose product is exp(x + low)."""
    scale, e = _reduce(x, low)
    high, lost = ordered_sum(x.like(1), e.high)
    return scale, Pair(high, lost + e.low)


def quick_exp(x: Vec, terms: int) -> Vec:
    n, count = nearest_multiple(x, LN2)
    first, second = split(x, -LN2)
    r = n.fma(second, n.fma(first, x))
    return _curvature(r, terms).fma(r, 1).fma(r, 1) * power_of_two(count, x)


def _expm1_pair(x: Vec) -> Pair:
    scale, e = _reduce(x)
    base = scale - 1
    high = scale.fma(e.high, base)
    return Pair(high, scale.fma(e.low, scale.fma(e.high, base - high)))


def beyond_range(x: Vec, ln_base: float = 1.0) -> list[Case]:
    """Where an exponential of `x` is zero or infinite."""
    limits = np.finfo(x.dtype)
    zero = x < (math.log(limits.smallest_subnormal) - 1) / ln_base
    infinite = x > (math.log(limits.max) + 1) / ln_base
    finite = x.isfinite()
    return [
        Case(zero & finite, 0, UNDERFLOW),
        Case(infinite & finite, np.inf, OVERFLOW),
        Case(x.isinf(), where(zero, 0, x)),
    ]


@routine("exp", 5, is_double)
def exp(use: Use, given: Vec) -> Outcome:
    x, rare = within(given, limit(given))
    return Outcome(quick_exp(x, 10), rare, lambda: beyond_range(given))


@routine("exp", 2.5, has_rational_singles)
def rational_exp(use: Use, given: Vec) -> Outcome:
    x, rare = within(given, limit(given))
    shift = 1.5 * 2**23
    shifted = x.fma(float(1 / LN2), shift)
    n = shifted - shift
    r = n.fma(-1.42860677e-6, n.fma(-6.93145752e-1, x))
    value = horner(r, _NUMERATOR) / horner(r, _DENOMINATOR) * power_of_two(shifted.bits(), x)
    return Outcome(value, rare, lambda: beyond_range(given))


@routine("exp2", 5)
def exp2(use: Use, given: Vec) -> Outcome:
    x, rare = within(given, limit(given) / float(LN2))
    n, count = nearest_multiple(x, Fraction(1))
    r = x - n
    slope = series(r, lambda k: float(LN2 ** (k + 1) / math.factorial(k + 1)), -0.5, 0.5, pick(x, 7, 12))
    return Outcome(slope.fma(r, 1) * power_of_two(count, x), rare, lambda: beyond_range(given, float(LN2)))


@routine("expm1", 8)
def expm1(use: Use, given: Vec) -> Outcome:
    x, rare = within(given, limit(given))
    return Outcome(_expm1_pair(x).rounded().copysign(x), rare, lambda: [Case(given < 0, -1)])


@cache
def _tanh_coefficient(k: int) -> float:
    """Of x**(2k + 1), from the slope of tanh being 1 - tanh**2."""
    return -sum(_tanh_coefficient(j) * _tanh_coefficient(k - 1 - j) for j in range(k)) / (2 * k + 1) if k else 1.0


@routine("tanh", 8)
def tanh(use: Use, given: Vec) -> Outcome:
    saturated = pick(given, 10, 20)
    x = abs(given).unless(abs(given) > saturated, saturated)
    z = x * x
    near = (z * x).fma(series(z, lambda k: _tanh_coefficient(k + 1), 0, 0.49, pick(x, 6, 13)), x)
    far = 1 - 2 / (quick_exp(x + x, pick(x, 5, 10)) + 1)
    return Outcome(where(x < 0.7, near, far).copysign(given), given.like(False, bool))


@routine("sinh cosh", 12)
def hyperbolic(use: Use, given: Vec) -> Outcome:
    x, rare = within(given, limit(given))
    e = _expm1_pair(abs(x)).normalized()
    grown = e.plus(1)
    if use.name == "cosh":
        return Outcome(grown.plus(quotient(x.like(1), grown)).rounded() * 0.5, rare)
    return Outcome((e.plus(e.over(grown)).rounded() * 0.5).copysign(x), rare)
