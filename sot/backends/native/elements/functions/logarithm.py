"""`log` and the functions that are made of it."""

import math
from fractions import Fraction

import numpy as np

from sot.backends.native.elements.functions.exponential import exp_pair, limit
from sot.backends.native.elements.functions.precision import (
    LN2,
    LN10,
    Pair,
    exact_product,
    exact_sum,
    horner,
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
    spared,
    within,
)
from sot.backends.native.elements.rules import Use
from sot.backends.native.llvm.vectors import Vec, where
from sot.graph.effects import DIVIDE, INVALID

_NUMERATOR = (1.0, 2.112677543073053, 1.480000633576507, 3.808837741388408e-01, 2.589979117907923e-02)
_DENOMINATOR = (
    1.0,
    2.612677543073109,
    2.453006071784736,
    9.864942958519419e-01,
    1.546476374983907e-01,
    5.875095403124574e-03,
)
#: The most that the square of f / (2 + f) can be.
_WIDEST = 0.02944


def positive(x: Vec) -> tuple[Vec, Vec]:
    """`x` where it is a positive normal number, and the mask of the other lanes."""
    rare = ~((x >= np.finfo(x.dtype).tiny) & (x < np.inf))
    return spared(x, rare, 1), rare


def _decompose(x: Vec, lowest: float = math.sqrt(0.5)) -> tuple[Vec, Vec]:
    """A whole `k`, and an `f` between sqrt(1/2) - 1 and sqrt(2) - 1, such that x is 2**k * (1 + f)."""
    limits = np.finfo(x.dtype)
    one, start = (int(x.dtype.type(value).view(f"u{x.dtype.itemsize}")) for value in (1, lowest))
    shifted = x.bits("u") + (one - start)
    # Not every CPU converts vectors of int64, so the exponent is set into the last places of a float instead.
    base = x.like(2.0**limits.nmant)
    k = ((shifted >> limits.nmant) | base.bits("u")).view(x.dtype) - (2.0**limits.nmant + limits.maxexp - 1)
    return k, ((shifted & (2**limits.nmant - 1)) + start).view(x.dtype) - 1


def _log1p_small(f: Vec) -> Pair:
    """log(1 + f) is 2 atanh(s) for s = f / (2 + f), and 2 s is f - f**2 / 2 + s * f**2 / 2."""
    s = f / (f + 2)
    z, half = s * s, f * 0.5
    high = (-half).fma(f, f)
    rest = series(z, lambda k: 2 / (2 * k + 3), 0, _WIDEST, pick(f, 3, 7)).fma(z, half * f)
    return Pair(high, s.fma(rest, (-half).fma(f, f - high)))


def _with_octaves(k: Vec, step: Fraction, small: Pair) -> Pair:
    first, second = split(k, step, spare_bits=pick(k, 8, 11))
    high, lost = ordered_sum(k * first, small.high)
    return Pair(high, lost + k.fma(second, small.low))


def log_pair(x: Vec) -> Pair:
    k, f = _decompose(x)
    return _with_octaves(k, LN2, _log1p_small(f))


def log_of_sum(x: Pair) -> Vec:
    high, low = log_pair(x.high)
    return high + (low + x.low / x.high)


def widened_log(x: Vec) -> Vec:
    """Of a float32, as a float64 that is good to about 36 bits."""
    k, f = (part.to(float) for part in _decompose(x))
    s = f / (f + 2)
    return k.fma(float(LN2), s * series(s * s, lambda n: 2 / (2 * n + 1), 0, _WIDEST, 5))


@routine("logaddexp", 15)
def logaddexp(use: Use, x: Vec, y: Vec) -> Outcome:
    odd = ~((abs(x) < 2.0 ** pick(x, 100, 1000)) & (abs(y) < 2.0 ** pick(x, 100, 1000)))
    a, b = spared(x, odd, 1), spared(y, odd, 0)
    larger, gap = where(a > b, a, b), abs(a - b)
    # Further apart, the smaller is lost, unless the larger is next to zero.
    far = gap > limit(x) / 2
    scale, ratio = exp_pair(-gap.unless(far, limit(x) / 2))
    excess = log_of_sum(exact_sum(ratio.rounded() * scale, x.like(1)))
    value = larger + excess
    # A sum that cancels would magnify a difference in the last place.
    rare = odd | (abs(value) < excess) | (far & (abs(larger) < 2.0 ** -pick(x, 30, 400)))
    return Outcome(value, rare, lambda: [Case(x.eq(-np.inf) & ~y.isnan(), y + 0), Case(y.eq(-np.inf) & (x > y), x + 0)])


def _outside_domain(x: Vec, pole: float) -> list[Case]:
    return [Case(x.eq(pole), -np.inf, DIVIDE), Case(x < pole, np.nan, INVALID)]


@routine("log", 8, is_double)
def log(use: Use, given: Vec) -> Outcome:
    x, rare = positive(given)
    return Outcome(log_pair(x).rounded(), rare, lambda: _outside_domain(given, 0))


@routine("log", 3, has_rational_singles)
def rational_log(use: Use, given: Vec) -> Outcome:
    x, rare = positive(given)
    k, f = _decompose(x, float(np.nextafter(np.float32(math.sqrt(0.5)), np.float32(1))))
    value = k.fma(float(LN2), horner(f, _NUMERATOR) * f / horner(f, _DENOMINATOR))
    return Outcome(value, rare, lambda: _outside_domain(given, 0))


@routine("log2 log10", 9)
def other_base(use: Use, given: Vec) -> Outcome:
    x, rare = positive(given)
    ln_base = LN2 if use.name == "log2" else LN10
    k, f = _decompose(x)
    value = _with_octaves(k, LN2 / ln_base, _log1p_small(f).times(Pair(*split(x, 1 / ln_base))))
    return Outcome(value.rounded(), rare, lambda: _outside_domain(given, 0))


@routine("log1p", 11)
def log1p(use: Use, given: Vec) -> Outcome:
    rare = ~((given > -1) & (given < np.inf))
    x = given.unless(rare, 0)
    return Outcome(log_of_sum(exact_sum(x, x.like(1))).copysign(x), rare, lambda: _outside_domain(given, -1))


@routine("arctanh", 16)
def arctanh(use: Use, given: Vec) -> Outcome:
    x, rare = within(given, 1)
    ratio = quotient(abs(x) * 2, ordered_sum(x.like(1), -abs(x)))
    return Outcome(_unless_tiny(x, log_of_sum(ratio.plus(1)) * 0.5), rare)


@routine("arcsinh", 22)
def arcsinh(use: Use, given: Vec) -> Outcome:
    x, rare = within(given, 2.0 ** pick(given, 60, 500))
    return Outcome(_unless_tiny(x, log_of_sum(exact_product(x, x).plus(1).sqrt().plus(abs(x)))), rare)


@routine("arccosh", 22)
def arccosh(use: Use, given: Vec) -> Outcome:
    rare = ~((given >= 1) & (given < 2.0 ** pick(given, 60, 500)))
    x = given.unless(rare, 1)
    return Outcome(log_of_sum(exact_product(x, x).plus(-1).normalized().sqrt().plus(x)), rare)


def _unless_tiny(x: Vec, magnitude: Vec) -> Vec:
    """For an odd function with a slope of 1 at 0."""
    return where(abs(x) < 2.0 ** -pick(x, 13, 28), x, magnitude.copysign(x))
