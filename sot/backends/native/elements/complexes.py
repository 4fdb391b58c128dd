"""Ufuncs on complex numbers, by the formulas that NumPy uses, so that cancellation comes out alike."""

from functools import cache
from typing import Any

import numpy as np

from sot.backends.native.elements.floats import has_fma
from sot.backends.native.elements.rules import Use, by_numpy, formulas, rule
from sot.backends.native.elements.values import Complex, Element, truth
from sot.backends.native.llvm.vectors import Vec, amend, where

formulas(
    "c",
    0.5,
    add=lambda a, b: Complex(a.real + b.real, a.imag + b.imag),
    subtract=lambda a, b: Complex(a.real - b.real, a.imag - b.imag),
    negative=lambda a: Complex(-a.real, -a.imag),
    positive=lambda a: a,
    conjugate=lambda a: Complex(a.real, -a.imag),
    rint=lambda a: Complex(a.real.intrinsic("rint"), a.imag.intrinsic("rint")),
    equal=lambda a, b: a.real.eq(b.real) & a.imag.eq(b.imag),
    not_equal=lambda a, b: a.real.ne(b.real) | a.imag.ne(b.imag),
    isnan=lambda a: a.real.isnan() | a.imag.isnan(),
    isinf=lambda a: a.real.isinf() | a.imag.isinf(),
    isfinite=lambda a: a.real.isfinite() & a.imag.isfinite(),
)


def product(a: Complex, b: Complex, *, fused: bool) -> Complex:
    if fused:
        return Complex(a.real.fma(b.real, -(a.imag * b.imag)), a.real.fma(b.imag, a.imag * b.real))
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


@cache
def _numpy_fuses(ufunc: np.ufunc, dtype: np.dtype[Any]) -> bool:
    """That depends on the CPU and on how NumPy was built. Without fusing, the real part here is zero."""
    return bool(ufunc(*[np.full(64, 2.7 + 2.7j, dtype)] * ufunc.nin)[0].real)


@rule("multiply square", "c", 1.5)
def multiply(use: Use, a: Complex, b: Complex | None = None) -> Complex:
    return product(a, b or a, fused=not use.is_operator and _numpy_fuses(use.ufunc, use.dtypes[0]))


def _is_finite(a: Complex) -> Vec:
    return a.real.isfinite() & a.imag.isfinite()


def _unless(rare: Vec, *numbers: Complex) -> list[Complex]:
    """They are 1 in the rare lanes. Behind a branch, the work that follows need not wait for the test."""
    given = [part for z in numbers for part in z]
    safe = amend(rare, given, lambda: [x for z in numbers for x in (z.real.unless(rare, 1), z.imag.unless(rare, 0))])
    return list(map(Complex, safe[::2], safe[1::2]))


@rule("divide", "c", 8)
def divide(use: Use, dividend: Complex, divisor: Complex) -> list[Element]:
    """Smith's method."""
    rare = ~(truth(divisor) & _is_finite(divisor))
    a, b = _unless(rare, dividend, divisor)
    wide = abs(b.real) >= abs(b.imag)
    large, small = where(wide, b.real, b.imag).fenced(), where(wide, b.imag, b.real).fenced()
    first, second = where(wide, a.real, a.imag).fenced(), where(wide, a.imag, a.real).fenced()
    ratio = small / large
    scale = 1 / (large + small * ratio)
    cross = first * ratio
    imag = where(wide, second, cross).fenced() - where(wide, cross, second).fenced()
    return by_numpy(use, [dividend, divisor], rare, [Complex((first + second * ratio) * scale, imag * scale)])


@rule("absolute", "c", 7, applies=has_fma)
def absolute(use: Use, z: Complex) -> list[Element]:
    # NumPy's loop hides the flags that it raises, so whatever could raise one is left to it.
    limits = np.finfo(z.real.dtype)
    tiny, huge = 2.0 ** (limits.minexp // 2 + 2), 2.0 ** (limits.maxexp - 2)
    rare = ~((abs(z.real) < huge) & (abs(z.imag) < huge))
    x, y = (abs(part) for part in _unless(rare, z)[0])
    large, small = where(x > y, x, y), where(x > y, y, x)
    rare |= (large < tiny) & large.ne(0)
    divisor = large.unless(large < tiny, 1)
    ratio = small.unless(small <= divisor * 2.0**-limits.nmant, 0) / divisor
    return by_numpy(use, [z], rare, [ratio.fma(ratio, 1).sqrt() * large.unless(rare, 1)])


@rule("power", "c", 2, applies=lambda use: use.constants[1] == 2 and use.is_operator)
def squared(use: Use, z: Complex, two: Complex) -> Complex:
    square, nonzero = product(z, z, fused=False), truth(z)
    return Complex(where(nonzero, square.real, 0), where(nonzero, square.imag, 0))
