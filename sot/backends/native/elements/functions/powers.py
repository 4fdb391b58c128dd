"""Powers, roots and `hypot`."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from sot.backends.native.elements.functions.exponential import beyond_range, exp_pair, limit, quick_exp
from sot.backends.native.elements.functions.logarithm import log_pair, positive, widened_log
from sot.backends.native.elements.functions.precision import Pair, exact_product, pick, split
from sot.backends.native.elements.functions.routines import (
    Case,
    Outcome,
    call,
    is_double,
    is_single,
    is_worthwhile,
    leave,
    routine,
    spared,
    within,
)
from sot.backends.native.elements.functions.tables import absolute_log, exp_of_product, precise_ln, precise_log
from sot.backends.native.elements.rules import Use, by_numpy, rule
from sot.backends.native.elements.values import Complex, Element
from sot.backends.native.llvm.vectors import Vec, where
from sot.graph.effects import INVALID

#: The exponents for which some versions of NumPy have a shortcut, when all elements share one.
_SHORTCUTS: dict[float, Callable[[Vec], Vec]] = {
    2: lambda x: x * x,
    0.5: Vec.sqrt,
    -1: lambda x: 1 / x,
    1: lambda x: x,
    0: lambda x: x.like(1),
}
_LARGEST_MULTIPLIED = 16


@cache
def shortcuts(ufunc: np.ufunc, dtype: np.dtype[Any]) -> list[float]:
    """All but the root give what `pow` does. That differs for -0.0 and -inf, so NumPy is asked which it takes."""
    takes_root = np.signbit(ufunc(np.full(4, -0.0, dtype), dtype.type(0.5))[0])
    return [exponent for exponent in _SHORTCUTS if exponent != 0.5 or takes_root]


def _has_shortcut(use: Use) -> bool:
    exponent = use.constants[1]
    return exponent in shortcuts(use.ufunc, use.dtypes[0]) and (exponent != 0.5 or use.uniform[1])


@rule("power float_power", "f", 1, applies=_has_shortcut)
def shortcut(use: Use, x: Vec, y: Vec) -> Vec:
    return _SHORTCUTS[float(use.constants[1])](x)


def _is_multiplied(use: Use) -> bool:
    exponent = use.constants[1]
    return is_worthwhile(use) and exponent is not None and abs(exponent) in range(2, _LARGEST_MULTIPLIED + 1)


@rule("power float_power", "f", 4, applies=_is_multiplied)
def whole_power(use: Use, given: Vec, y: Vec) -> list[Element]:
    exponent = int(use.constants[1])
    bound = 2.0 ** (pick(given, 96, 960) // abs(exponent))
    tiny = abs(given) < 1 / bound
    rare = (abs(given) > bound) | (tiny if exponent < 0 else tiny & given.ne(0))
    x = given.unless(rare, 1)
    total = exact_product(x, x)
    for position, bit in enumerate(f"{abs(exponent):b}"[1:]):
        if position:
            high, low = exact_product(total.high, total.high)
            total = Pair(high, (total.high + total.high).fma(total.low, low))
        if bit == "1":
            total = total.times(x)
    if exponent < 0:
        total = Pair(x.like(1), x.like(0)).over(total)
    return by_numpy(use, [given, y], rare, [total.rounded().copysign(x if exponent % 2 else 1)])


def _has_constant_base(use: Use) -> bool:
    return is_double(use) and use.constants[0] is not None and 0 < use.constants[0] < math.inf


@rule("power float_power", "f", 8, applies=_has_constant_base)
def constant_base(use: Use, x: Vec, y: Vec) -> Element:
    return call(use, with_logarithm, [x, y, *split(x, precise_ln(float(use.constants[0])))])


def with_logarithm(use: Use, x: Vec, given: Vec, high: Vec, low: Vec) -> Outcome:
    y, odd = within(given, 2.0**64)
    value, t, beyond = _exp_of(y, Pair(high, low), high)
    return Outcome(value, odd | beyond, lambda: beyond_range(t))


def _exp_of(y: Vec, log: Pair, rounded: Vec) -> tuple[Vec, Vec, Vec]:
    """Of the product of `y` and a logarithm. Also gives about that product, and the lanes where it is too large."""
    t = y * rounded
    rough, beyond = within(t, limit(t))
    return exp_of_product(spared(y, beyond, 0), log, rough), t, beyond


@routine("power float_power", 16, lambda use: is_worthwhile(use) and abs(use.constants[1] or math.inf) <= 4)
def mild_power(use: Use, base: Vec, exponent: Vec) -> Outcome:
    """A small exponent does not magnify the error of the ordinary logarithm enough to show."""
    return _power(base, exponent, absolute_log)


@routine("power float_power", 24)
def power(use: Use, base: Vec, exponent: Vec) -> Outcome:
    if use.uniform[1]:
        # An argument of the jitted function is no constant, and is often 2.
        for special in shortcuts(use.ufunc, use.dtypes[0])[:3]:
            with base.f.when(base.f.let(f"xor i1 {exponent.ne(special).any()}, true")):
                leave([_SHORTCUTS[special](base.fenced())])
    return _power(base, exponent, precise_log)


def _power(base: Vec, exponent: Vec, log: Callable[[Vec], Pair]) -> Outcome:
    x, odd_base = positive(abs(base))
    y, odd_exponent = within(exponent, 2.0**64)
    if x.width == 64:
        logarithm = log(x)
        value, t, beyond = _exp_of(y, logarithm, logarithm.high if log is precise_log else logarithm.rounded())
    else:
        wide = widened_log(x) * y.to(float)
        t = wide.to(x.dtype)
        beyond = abs(t) > limit(t)
        value = quick_exp(spared(wide, beyond, 0), 7).to(x.dtype)
    negative = base < 0

    def cases() -> list[Case]:
        signed = negative & ~(odd_base | odd_exponent)
        whole = y.intrinsic("rint").eq(y)
        even = (y * 0.5).intrinsic("rint").eq(y * 0.5)
        return [
            Case(signed & whole & ~beyond, where(even, value, -value)),
            Case(signed & ~whole, np.nan, INVALID),
            Case(base.bits().eq(0) & (exponent > 0), 0),
            Case((base.isnan() & exponent.ne(0)) | (exponent.isnan() & base.ne(1)), np.nan),
            *(Case(mask & ~negative, known, flag) for mask, known, flag in beyond_range(t)),
        ]

    return Outcome(value, odd_base | odd_exponent | beyond | negative, cases)


@routine("cbrt", 14, is_single)
def cbrt(use: Use, given: Vec) -> Outcome:
    """In float64, the C library is 3 ulp off at times, so no accurate root stays near it."""
    x, rare = positive(abs(given))
    third = log_pair(x).normalized().times(Pair(*split(x, Fraction(1, 3))))
    scale, value = exp_pair(*third)
    return Outcome((value.rounded() * scale).copysign(given), rare, lambda: [Case(given.eq(0), given)])


def ordered(first: Vec, second: Vec) -> tuple[Vec, Vec, Vec, Vec]:
    """The smaller and the larger magnitude, whether the first is that larger, and the lanes that are out of scale."""
    bound = 2.0 ** pick(first, 50, 480)
    a, b = abs(first), abs(second)
    swapped = a > b
    small, large = where(swapped, b, a), where(swapped, a, b)
    rare = ~((large < bound) & ((small > 1 / bound) | (small.eq(0) & ((large > 1 / bound) | large.eq(0)))))
    return spared(small, rare, 0), spared(large, rare, 1), swapped, rare


@routine("sqrt", 14, kinds="c")
def complex_sqrt(use: Use, z: Complex) -> Outcome:
    """The larger part comes from a sum that does not cancel, and the other from that."""
    small, large, _, rare = ordered(z.real, z.imag)
    zero = large.eq(0)
    x, y = spared(z.real, rare | zero, 1), spared(z.imag, rare | zero, 0)
    large = large.unless(zero, 1)
    radius = exact_product(large, large).plus(exact_product(small, small)).sqrt().rounded()
    larger = ((radius + abs(x)) * 0.5).sqrt()
    smaller = abs(y) / larger * 0.5
    return Outcome(Complex(where(x > 0, larger, smaller), where(x > 0, smaller, larger).copysign(y)), rare | zero)


@routine("hypot", 6)
def hypot(use: Use, x: Vec, y: Vec) -> Outcome:
    small, large, _, rare = ordered(x, y)
    value = large.fma(large, small * small).sqrt()
    return Outcome(value, rare, lambda: [Case((x.isnan() | y.isnan()) & ~(x.isinf() | y.isinf()), np.nan)])
