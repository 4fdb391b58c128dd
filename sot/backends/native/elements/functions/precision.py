"""The tools of accurate arithmetic: constants and sums of two floats, and polynomials that are cut from series."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from sot.backends.native.llvm.vectors import Vec, VecLike, where

PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494")
LN2 = Fraction("0.69314718055994530941723212145817656807550013436025525412068")
LN10 = Fraction("2.30258509299404568401799145468436420760110148862877297603333")

#: More terms than any series needs to converge on its interval.
_SERIES_TERMS = 36


def pick(x: Vec, single: int, double: int) -> int:
    return single if x.width == 32 else double


def split(x: Vec, value: Fraction, count: int = 2, spare_bits: int = 0) -> list[Vec]:
    """Constants like `x` that add up to the value. The first has an exact product with an int of `spare_bits` bits."""
    pieces: list[Vec] = []
    while len(pieces) < count:
        piece = x.dtype.type(float(value))
        if not pieces:
            piece = (piece.view(f"i{x.dtype.itemsize}") >> spare_bits << spare_bits).view(x.dtype)
        pieces.append(x.like(piece))
        value -= Fraction(float(piece))
    return pieces


class Pair(NamedTuple):
    """A number as the sum of two floats, of which the second is much the smaller."""

    high: Vec
    low: Vec

    def rounded(self) -> Vec:
        return self.high + self.low

    def normalized(self) -> Pair:
        """With `low` below the last place of `high`."""
        return ordered_sum(self.high, self.low)

    def scaled(self, power_of_two: VecLike) -> Pair:
        return Pair(self.high * power_of_two, self.low * power_of_two)

    def plus(self, other: Pair | VecLike) -> Pair:
        if not isinstance(other, Pair):
            high, low = exact_sum(self.high, self.high.like(other))
            return Pair(high, low + self.low)
        high, low = exact_sum(self.high, other.high)
        return Pair(high, low + (self.low + other.low))

    def times(self, other: Pair | Vec) -> Pair:
        factor = other.high if isinstance(other, Pair) else other
        high, low = exact_product(self.high, factor)
        low = self.low.fma(factor, low)
        return Pair(high, self.high.fma(other.low, low) if isinstance(other, Pair) else low)

    def over(self, other: Pair) -> Pair:
        """Both should be normalized."""
        return quotient(self.high, other, self.low)

    def sqrt(self) -> Pair:
        root = self.high.sqrt()
        rest = (-root).fma(root, self.high) + self.low
        return Pair(root, rest / root.fma(2, np.finfo(root.dtype).tiny))


def either(mask: Vec, yes: Pair, no: Pair) -> Pair:
    return Pair(where(mask, yes.high, no.high), where(mask, yes.low, no.low))


def ordered_sum(large: Vec, small: Vec) -> Pair:
    """Exact if `large` is zero or the larger in magnitude."""
    high = large + small
    return Pair(high, (large - high) + small)


def exact_sum(a: Vec, b: Vec) -> Pair:
    high = a + b
    from_b = high - a
    return Pair(high, (a - (high - from_b)) + (b - from_b))


def exact_product(a: Vec, b: Vec) -> Pair:
    high = a * b
    return Pair(high, a.fma(b, -high))


def quotient(dividend: Vec, divisor: Pair, low: Vec | None = None) -> Pair:
    inverse = 1 / divisor.high
    high = dividend * inverse
    rest = (-high).fma(divisor.low, (-high).fma(divisor.high, dividend))
    return Pair(high, (rest if low is None else rest + low) * inverse)


def nearest_multiple(x: Vec, step: Fraction) -> tuple[Vec, Vec]:
    """How many steps `x` is, as a float, and as the low bits of an integer."""
    shift = 1.5 * 2.0 ** np.finfo(x.dtype).nmant
    shifted = x.fma(float(1 / step), shift)
    return shifted - shift, shifted.bits()


def horner(x: Vec, coefficients: Sequence[VecLike]) -> Vec:
    """The coefficients start with the constant one."""
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total.fma(x, coefficient)
    return total


def polynomial(x: Vec, coefficients: Sequence[float]) -> Vec:
    """Evaluates all but the first two terms by Estrin's scheme, which shortens the wait and keeps their accuracy."""
    if len(coefficients) < 6:
        return horner(x, coefficients)
    terms, power = [x.like(c) for c in coefficients[1:]], x
    while len(terms) > 1:
        terms = [*(b.fma(power, a) for a, b in zip(terms[::2], terms[1::2])), *terms[len(terms) & ~1 :]]
        power = power * power if len(terms) > 1 else power
    return terms[0].fma(x, coefficients[0])


def series(x: Vec, coefficient: Callable[[int], float], low: float, high: float, terms: int) -> Vec:
    """A power series in `x` on an interval, cut to nearly the best polynomial with so many terms.

    The highest power is cancelled again and again with a multiple of Chebyshev's polynomial for the interval, which
    of all polynomials of its degree stays the smallest there.
    """
    middle, radius = (low + high) / 2, (high - low) / 2
    chebyshev = [[1.0], [-middle, 1.0]]
    while len(chebyshev) < _SERIES_TERMS:
        weight = radius**2 / (2 if len(chebyshev) == 2 else 4)
        before, last = chebyshev[-2:]
        chebyshev.append([a - middle * b - weight * c for a, b, c in zip([0, *last], [*last, 0], [*before, 0, 0])])
    kept = [coefficient(power) for power in range(_SERIES_TERMS)]
    while len(kept) > terms:
        highest = kept.pop()
        kept = [a - highest * b for a, b in zip(kept, chebyshev[len(kept)])]
    return polynomial(x, kept)
