"""`exp` and the functions that are made of it."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace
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
    is_single,
    routine,
    spared,
    within,
)
from sot.backends.native.elements.functions.tables import look_up
from sot.backends.native.elements.rules import Use
from sot.backends.native.llvm.vectors import Vec, concatenate, where
from sot.graph.effects import OVERFLOW

_NUMERATOR = (
    1.0,
    7.257664613233124e-01,
    2.473615434895521e-01,
    5.114512081637298e-02,
    6.757896990527505e-03,
    5.082762527590694e-04,
)
_DENOMINATOR = (1.0, -2.742335390411667e-01, 2.159509375685830e-02)
#: The bits of the float32 from which `tanh` is cut into 32 pieces, which reach to 12.
_TANH_START = 0x3D40_0000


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


def _mantissa(x: Vec, terms: int) -> tuple[Vec, Vec, Vec]:
    """`exp` without a power of two, and that as `nearest_multiple` gives it."""
    n, count = nearest_multiple(x, LN2)
    first, second = split(x, -LN2)
    r = n.fma(second, n.fma(first, x))
    return _curvature(r, terms).fma(r, 1).fma(r, 1), n, count


def quick_exp(x: Vec, terms: int) -> Vec:
    value, _, count = _mantissa(x, terms)
    return value * power_of_two(count, x)


def _scaled(value: Vec, n: Vec, count: Vec) -> Vec:
    """Times a power of two, which may be too small to be a normal number."""
    f, lanes = value.f, 512 // value.width
    if "+avx512f" not in f.cpu.features or value.lanes % lanes:
        half = (count.bits("u") >> 1).bits()
        return value * power_of_two(half, value) * power_of_two(count - half, value)
    name, options = (
        f"llvm.x86.avx512.mask.scalef.p{'s' if lanes == 16 else 'd'}.512",
        [(f"i{lanes}", "-1"), ("i32", "4")],
    )
    pairs = zip(value.pieces(lanes), n.pieces(lanes))
    products = [replace(a, text=f.call(a.type, name, [a.argument, b.argument, a.argument, *options])) for a, b in pairs]
    return concatenate(products, value.lanes)


def _down_to_zero(given: Vec, mantissa: Callable[[Vec], tuple[Vec, Vec, Vec]]) -> Outcome:
    """Results that vanish are no rare case: a mask of -inf has them, and so have the tails of a Gaussian."""
    rare = ~(given < limit(given))
    x = spared(given, rare, 0)
    f = x.f
    small, usual, joined = map(f.fresh, ("small", "usual", "joined"))
    f.branch((x < -limit(x)).any(), small, usual)
    f.start(small)
    is_zero = x < _vanishing(x)
    gradual = where(is_zero, 0, _scaled(*mantissa(x.unless(is_zero, 0))))
    f.do(f"br label %{joined}")
    f.start(usual)
    value, _, count = mantissa(x)
    value *= power_of_two(count, x)
    f.arrive(joined)
    either = x.let(f"phi {x.type} [{gradual.text}, %{small}], [{value.text}, %{usual}]")
    return Outcome(either, rare, lambda: beyond_range(given))


def _vanishing(x: Vec) -> float:
    return math.log(np.finfo(x.dtype).smallest_subnormal) - 1


def _expm1_pair(x: Vec) -> Pair:
    scale, e = _reduce(x)
    base = scale - 1
    high = scale.fma(e.high, base)
    return Pair(high, scale.fma(e.low, scale.fma(e.high, base - high)))


def beyond_range(x: Vec, ln_base: float = 1.0) -> list[Case]:
    """Where an exponential of `x` is zero or infinite."""
    limits = np.finfo(x.dtype)
    zero = x < _vanishing(x) / ln_base
    infinite = x > (math.log(limits.max) + 1) / ln_base
    finite = x.isfinite()
    return [
        Case(zero & finite, 0),
        Case(infinite & finite, np.inf, OVERFLOW),
        Case(x.isinf(), where(zero, 0, x)),
    ]


@routine("exp", 5, is_double)
def exp(use: Use, given: Vec) -> Outcome:
    return _down_to_zero(given, lambda x: _mantissa(x, 10))


@routine("exp", 2.5, has_rational_singles)
def rational_exp(use: Use, given: Vec) -> Outcome:
    def mantissa(x: Vec) -> tuple[Vec, Vec, Vec]:
        n, count = nearest_multiple(x, LN2)
        r = n.fma(-1.42860677e-6, n.fma(-6.93145752e-1, x))
        return horner(r, _NUMERATOR) / horner(r, _DENOMINATOR), n, count

    return _down_to_zero(given, mantissa)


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


@cache
def _tanh_pieces() -> tuple[np.ndarray, ...]:
    """Columns: the middle of each quarter of an octave, and the coefficients of a polynomial around that."""
    edges = (_TANH_START + (np.arange(33) << 21)).astype(np.int32).view(np.float32).astype(float)
    nodes, rows = np.cos(np.pi * (np.arange(16) + 0.5) / 16), list[list[float]]()
    for low, high in itertools.pairwise(edges):
        if not rows:
            # The first piece starts at zero, and is odd.
            x = nodes * high
            bend = np.polynomial.polynomial.polyfit(x * x, (np.tanh(x) - x) / x**3, 1)
            rows.append([0, 0, 1, 0, bend[0], 0, bend[1], 0])
            continue
        # Of the floats near the middle, one has a `tanh` that is all but a float too.
        near = (np.float32((low + high) / 2).view(np.int32) + np.arange(-64, 64, dtype=np.int32) * 997).view(np.float32)
        exact = np.tanh(near.astype(float))
        middle = float(near[np.argmin(abs(exact - exact.astype(np.float32)))])
        offsets = (low + high) / 2 + nodes * (high - low) / 2 - middle
        slopes = (np.tanh(middle + offsets) - math.tanh(middle)) / offsets
        rows.append([middle, math.tanh(middle), *np.polynomial.polynomial.polyfit(offsets, slopes, 5)])
    return tuple(np.array(rows, np.float32).T)


def _has_long_permutes(use: Use) -> bool:
    return is_single(use) and "+avx512f" in use.cpu.features


@routine("tanh", 4, _has_long_permutes)
def piecewise_tanh(use: Use, given: Vec) -> Outcome:
    x = abs(given).unless(abs(given) > 9.5, 9.5)
    index = (x.bits() - _TANH_START).intrinsic("smax", 0) >> 21
    middle, *coefficients = (look_up(column, index) for column in _tanh_pieces())
    return Outcome(horner(x - middle, coefficients).copysign(given), given.like(False, bool))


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
