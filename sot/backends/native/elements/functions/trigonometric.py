"""The trigonometric functions and their inverses, and `exp` of a complex number."""

import math

import numpy as np

from sot.backends.native.elements.functions.exponential import exp_pair
from sot.backends.native.elements.functions.powers import ordered
from sot.backends.native.elements.functions.precision import (
    PI,
    Pair,
    either,
    exact_product,
    nearest_multiple,
    ordered_sum,
    pick,
    quotient,
    series,
    split,
)
from sot.backends.native.elements.functions.routines import Case, Outcome, routine, within
from sot.backends.native.elements.rules import Use
from sot.backends.native.elements.values import Complex
from sot.backends.native.llvm.vectors import Vec, where
from sot.graph.effects import INVALID


def _sine_and_cosine(given: Vec) -> tuple[Pair, Pair, Vec, Vec]:
    """Those of the magnitude less some quarter turns, the number of these, and the lanes that are too large."""
    x, rare = within(abs(given), 2.0 ** pick(given, 16, 32))
    n, quarters = nearest_multiple(x, PI / 2)
    first, second, third = split(x, -PI / 2, 3)
    correction = exact_product(n, second)
    r, lost = ordered_sum(n.fma(first, x), correction.high)
    lost += n.fma(third, correction.low)
    z, half = r * r, r * -0.5
    odd = series(z, lambda k: (-1) ** (k + 1) / math.factorial(2 * k + 3), 0, 0.625, pick(x, 4, 7))
    even = series(z, lambda k: (-1) ** k / math.factorial(2 * k + 4), 0, 0.625, pick(x, 3, 6))
    near_one = half.fma(r, 1)
    sine = Pair(r, (z * r).fma(odd, lost * near_one))
    cosine = Pair(near_one, (z * z).fma(even, (-r).fma(lost, half.fma(r, 1 - near_one))))
    return sine, cosine, quarters, rare


def _is_odd(quarters: Vec) -> Vec:
    return (quarters << (quarters.width - 1)) < 0


def _signed(value: Vec, sign: Vec) -> Vec:
    """Negated where the integer is negative."""
    return (value.bits() ^ (sign & (1 << (sign.width - 1)))).view(value.dtype)


def _half_turns(quarters: Vec) -> Vec:
    """Negative for the third and the fourth quadrant."""
    return quarters << (quarters.width - 2)


@routine("sin cos", 9)
def wave(use: Use, x: Vec) -> Outcome:
    sine, cosine, quarters, rare = _sine_and_cosine(x)
    if use.name == "cos":
        quarters += 1
    value = where(_is_odd(quarters), cosine.rounded(), sine.rounded())
    return Outcome(_signed(value, _half_turns(quarters) ^ (x.bits() if use.name == "sin" else 0)), rare)


@routine("tan", 14)
def tan(use: Use, x: Vec) -> Outcome:
    sine, cosine, quarters, rare = _sine_and_cosine(x)
    sine, cosine, odd = sine.normalized(), cosine.normalized(), _is_odd(quarters)
    above, below = either(odd, cosine, sine), either(odd, sine, cosine)
    value = above.over(Pair(below.high.fenced(), below.low)).rounded()
    return Outcome(_signed(value, (quarters << (x.width - 1)) ^ x.bits()), rare)


@routine("exp", 22, kinds="c")
def complex_exp(use: Use, z: Complex) -> Outcome:
    x, far = within(z.real, pick(z.real, 30, 300))
    far |= (abs(z.imag) < 2.0 ** -pick(x, 50, 500)) & z.imag.ne(0)
    sine, cosine, quarters, rare = _sine_and_cosine(z.imag.unless(far, 0))
    scale, radius = exp_pair(x)
    radius = radius.normalized()
    along, across = (radius.times(part).rounded() * scale for part in (cosine, sine))
    odd = _is_odd(quarters)
    real = _signed(where(odd, across, along), _half_turns(quarters + 1))
    imag = _signed(where(odd, along, across), _half_turns(quarters) ^ z.imag.bits())
    return Outcome(Complex(real, imag), rare | far)


def _from_eighths(eighths: Vec, angle: Pair) -> Vec:
    """So many eighths of a turn, plus a smaller angle."""
    first, second = split(eighths, PI / 4, spare_bits=2)
    high, lost = ordered_sum(eighths * first, angle.high)
    return high + (lost + eighths.fma(second, angle.low))


@routine("arctan arctan2", 14)
def arctan(use: Use, y: Vec, x: Vec | None = None) -> Outcome:
    x = x or y.like(1)
    small, large, steep, rare = ordered(y, x)
    large = large.unless(large.eq(0), 1)
    # Past a half, the angle is measured from the diagonal, and the difference is exact.
    diagonal = where(small + small > large, y.like(1), 0)
    t = quotient((-diagonal).fma(large, small), ordered_sum(large, diagonal * small))
    z = t.high * t.high
    tail = series(z, lambda k: (-1) ** (k + 1) / (2 * k + 3), 0, 0.25, pick(y, 6, 13))
    angle = Pair(t.high, (z * t.high).fma(tail, (-z).fma(t.low, t.low)))
    direction = where(steep ^ x.signbit(), y.like(-1), 1)
    start = where(steep, 2, where(x.signbit(), y.like(4), 0))
    value = _from_eighths(direction.fma(diagonal, start), angle.scaled(direction)).copysign(y)
    return Outcome(value, rare, lambda: [Case(x.isnan() | y.isnan(), np.nan)])


@routine("arcsin arccos", 15)
def arcsin(use: Use, given: Vec) -> Outcome:
    rare = ~(abs(given) <= 1)
    x = given.unless(rare, 0)
    # Past a half, asin(x) is a quarter turn less twice the arcsine of sqrt((1 - x) / 2).
    far = abs(x) > 0.5
    z = where(far, abs(x).fma(-0.5, 0.5), x * x)
    s = either(far, Pair(z, z.like(0)).sqrt(), Pair(abs(x), x.like(0)))
    tail = series(z, lambda k: math.comb(2 * k + 2, k + 1) / 4 ** (k + 1) / (2 * k + 3), 0, 0.25, pick(x, 6, 13))
    angle = Pair(s.high, (z * s.high).fma(tail, s.low))
    factor, eighths = where(far, x.like(-2), 1), where(far, x.like(2), 0)
    if use.name == "arcsin":
        value = _from_eighths(eighths, angle.scaled(factor)).copysign(x)
    else:
        against = -x.like(1).copysign(x)
        value = _from_eighths(against.fma(eighths, 2), angle.scaled(factor * against))
    return Outcome(value, rare, lambda: [Case(abs(given) > 1, np.nan, INVALID)])
