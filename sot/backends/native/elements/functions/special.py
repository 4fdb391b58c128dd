"""The ufuncs of `scipy.special` that models and statistics lean on. SciPy's loops raise no flags."""

import math
from fractions import Fraction
from functools import cache

import numpy as np

from sot.backends.native.elements.functions.exponential import quick_exp
from sot.backends.native.elements.functions.logarithm import log_of_sum, log_pair, positive
from sot.backends.native.elements.functions.precision import exact_sum, pick, polynomial, series, split
from sot.backends.native.elements.functions.routines import Case, Outcome, is_double, is_single, routine, within
from sot.backends.native.elements.rules import Use
from sot.backends.native.llvm.vectors import Vec, where

#: exp(x**2) * erfc(x) as a polynomial in (x - 1) / (x + 3), interpolated at Chebyshev's nodes for x from 1 to 4.
_SCALED_ERFC = (0.42758358568, -1.0928502419, 1.3771791833, -1.224656948, 0.7319762811, -0.2529317517, 0.0312416261)
_SLOPE = 2 / math.sqrt(math.pi)


@routine("scipy.erf", 16, is_single)
def erf(use: Use, given: Vec) -> Outcome:
    """In float64, SciPy is 3 ulp off at times, so no accurate `erf` stays near it."""
    x = abs(given).unless(abs(given) > 4, 4)
    z = x * x
    slope, slope_lost = split(x, Fraction(_SLOPE))
    bend = series(z, lambda k: _SLOPE * (-1) ** (k + 1) / math.factorial(k + 1) / (2 * k + 3), 0, 1, 6)
    near = x.fma(slope, x * bend.fma(z, slope_lost))
    far = (-quick_exp(-z, 5)).fma(polynomial((x - 1) / (x + 3), _SCALED_ERFC), 1)
    return Outcome(where(x < 1, near, far).copysign(given), given.like(False, bool))


@routine("scipy.expit", 7)
def expit(use: Use, given: Vec) -> Outcome:
    # Further down, adding the 1 can be a tie, which doubles a difference in the last place of the exponential.
    rare = ~((given > -pick(given, 15, 35)) & (given < 80))
    x = given.unless(rare, 0)
    return Outcome(1 / (quick_exp(-x, pick(x, 6, 10)) + 1), rare, lambda: [Case(given > 0, 1)])


@routine("scipy.xlogy scipy.entr", 9, is_double)
def xlogy(use: Use, weight: Vec, given: Vec | None = None) -> Outcome:
    y, rare = positive(given or weight)
    x, huge = within(weight, 1e300)
    value = (x if given else -x) * log_pair(y).rounded()
    return Outcome(value, rare | huge | x.eq(0), lambda: [Case(weight.eq(0) & ~(given or weight).isnan(), 0)])


@cache
def _is_careful_near_one(rel_entr: np.ufunc) -> bool:
    """Older versions of SciPy take the logarithm of the rounded ratio."""
    x, y = 0.3, 0.3 + 1e-9
    return math.isclose(rel_entr(x, y), x * math.log1p((x - y) / y), rel_tol=1e-14)


@routine("scipy.rel_entr", 14, lambda use: is_double(use) and _is_careful_near_one(use.ufunc))
def rel_entr(use: Use, first: Vec, second: Vec) -> Outcome:
    rare = ~((first > 1e-150) & (first < 1e150) & (second > 1e-150) & (second < 1e150))
    x, y = first.unless(rare, 1), second.unless(rare, 1)
    ratio = x / y
    near = (ratio > 0.5) & (ratio < 2)
    argument = exact_sum(where(near, (x - y) / y, ratio), where(near, x.like(1), 0))
    return Outcome(x * log_of_sum(argument), rare, lambda: [Case(first.eq(0) & (second >= 0), 0)])
