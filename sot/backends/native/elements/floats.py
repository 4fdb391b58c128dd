"""The ufuncs on floats that have one right result. Halves come here as float32, and are rounded afterwards."""

import math
import operator
from functools import cache, partial
from typing import Any

import numpy as np

from sot.backends.native.elements.integers import COMPARISONS
from sot.backends.native.elements.rules import Use, by_numpy, formulas, rule
from sot.backends.native.elements.values import Element
from sot.backends.native.llvm.vectors import Vec, where

formulas("f", add=operator.add, subtract=operator.sub, multiply=operator.mul, negative=operator.neg, absolute=abs)
formulas("f", square=lambda a: a * a, fabs=abs, copysign=Vec.copysign, positive=lambda a: a, conjugate=lambda a: a)
formulas("f", isnan=Vec.isnan, isinf=Vec.isinf, isfinite=Vec.isfinite, signbit=Vec.signbit)
formulas("f", 0.25, **COMPARISONS)
formulas("f", 2, divide=operator.truediv, reciprocal=lambda a: 1 / a)
formulas("f", 4, sqrt=Vec.sqrt)
formulas("f", 1, sign=lambda a: where(a.isnan(), a, where(a.eq(0), 0, a.like(1).copysign(a))))
formulas("f", 1, heaviside=lambda a, tie: where(a.isnan(), a, where(a.eq(0), tie, where(a.signbit(), 0, a.like(1)))))


def has_fma(use: Use) -> bool:
    return use.cpu.has_fma


@rule("floor ceil trunc rint", "f")
def rounded(use: Use, a: Vec) -> Vec:
    return a.intrinsic(use.name)


@rule("deg2rad radians rad2deg degrees", "f")
def angle(use: Use, a: Vec) -> Vec:
    pi, half_turn = a.dtype.type(math.pi), a.dtype.type(180)
    return a * float(pi / half_turn if use.name in ("deg2rad", "radians") else half_turn / pi)


@cache
def _winning_zeros(
    ufunc: np.ufunc, dtype: np.dtype[Any], uniform: bool, position: int, on_scalars: bool
) -> tuple[bool, bool]:
    """Whether the first operand wins against an equal one at `position`, when it is 0.0 and when it is -0.0.

    This differs between CPUs, dtypes and versions of NumPy, so NumPy is asked.
    """

    def first_wins(zero: float) -> bool:
        others = [-zero] if ufunc.nin == 2 else [-zero, 1.0] if position == 1 else [-1.0, -zero]
        shape = () if on_scalars else 64
        result = ufunc(np.full(shape, zero, dtype), *(np.full(() if uniform else shape, x, dtype) for x in others))
        return bool(np.signbit(result.flat[0]) == np.signbit(zero))

    return first_wins(0.0), first_wins(-0.0)


def _beats(use: Use, a: Vec, b: Vec, largest: bool, position: int = 1) -> Vec:
    """Whether `a` is the one to keep. It is not if either is a NaN."""
    uniform = use.ufunc.nin == 3 and all(use.uniform[1:])
    plus, minus = _winning_zeros(use.ufunc, use.dtypes[0], uniform, position, use.on_scalars)
    high, low = (a, b) if largest else (b, a)
    if plus == minus:
        return high >= low if plus else high > low
    return (high > low) | (a.eq(b) & a.signbit().eq(minus))


def _extreme(use: Use, a: Vec, b: Vec, largest: bool, position: int = 1) -> Vec:
    """The larger or the smaller, or a NaN if there is one."""
    return where(_beats(use, a, b, largest, position) | a.isnan(), a, b)


rule("maximum", "f", 0.5)(partial(_extreme, largest=True))
rule("minimum", "f", 0.5)(partial(_extreme, largest=False))


@rule("fmax fmin", "f", 0.5)
def extreme_number(use: Use, a: Vec, b: Vec) -> Vec:
    return where(_beats(use, a, b, use.name == "fmax") | b.isnan(), a, b)


@rule("clip", "f", 1)
def clip(use: Use, a: Vec, low: Vec, high: Vec) -> Vec:
    return _extreme(use, _extreme(use, a, low, True), high, False, position=2)


@rule("floor_divide remainder fmod divmod", "f", 6, applies=has_fma)
def divide(use: Use, dividend: Vec, divisor: Vec) -> list[Element]:
    limits = np.finfo(dividend.dtype)
    tiny, huge = 2.0 ** (limits.minexp // 2 + 2), 2.0 ** (limits.maxexp // 2 - 2)
    rare = ~((abs(divisor) > tiny) & (abs(divisor) < huge))
    b = divisor.unless(rare, 1)
    rare |= (abs(dividend) > abs(b) * 2.0 ** (limits.nmant - 1)) | ((abs(dividend) < tiny) & dividend.ne(0))
    a = dividend.unless(rare, 0)
    # The rounded quotient is the true one or one more, and for both the remainder is exact.
    rest = (-(abs(a) / abs(b)).intrinsic("trunc")).fma(abs(b), abs(a))
    rest = (rest + where(rest < 0, abs(b), 0)).copysign(a)
    results = [rest]
    if use.name != "fmod":
        rounded_up = rest.ne(0) & (rest.signbit() ^ b.signbit())
        modulus = (rest + where(rounded_up, b, 0)).copysign(b)
        quotient = (a - rest) / b - where(rounded_up, a.like(1), 0)
        floor = quotient.intrinsic("floor")
        floor = (floor + where(quotient - floor > 0.5, a.like(1), 0)).copysign(a * b)
        results = {"floor_divide": [floor], "remainder": [modulus], "divmod": [floor, modulus]}[use.name]
    return by_numpy(use, [dividend, divisor], rare, results)


@rule("modf", "f", 1)
def modf(use: Use, a: Vec) -> list[Vec]:
    finite = a.unless(a.isinf(), 0)
    return [(finite - finite.intrinsic("trunc")).copysign(a), a.intrinsic("trunc")]
