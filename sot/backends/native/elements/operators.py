"""Where an operator on NumPy's scalars has code of its own that gives something else than its ufunc's loop.

These rules come before all others.
"""

import operator

import numpy as np

from sot.backends.native.elements.libm import libm
from sot.backends.native.elements.rules import LOOP_COST, Use, by_numpy, rule
from sot.backends.native.elements.values import Complex, Element
from sot.backends.native.llvm.vectors import Vec, where

_ORDERS = {"less": operator.lt, "less_equal": operator.le, "greater": operator.gt, "greater_equal": operator.ge}


def _is_operator(use: Use) -> bool:
    return use.is_operator


def _needs_pow(use: Use) -> bool:
    """A square or a reciprocal is one instruction, which is correctly rounded, as `pow` nearly always is."""
    return use.is_operator and use.constants[1] not in (2, -1, 1, 0)


@rule("power", "f", LOOP_COST, _needs_pow, first=True)
def power(use: Use, base: Vec, exponent: Vec) -> Vec:
    return libm("pow", base, exponent)


@rule("absolute", "c", 7, _is_operator, first=True)
def absolute(use: Use, z: Complex) -> list[Element]:
    # The operator does not report an overflow, and the ufunc's loop raises no flag for one.
    huge = 2.0 ** (np.finfo(z.real.dtype).maxexp - 1)
    rare = ~((abs(z.real) < huge) & (abs(z.imag) < huge))
    return by_numpy(use, [z], rare, [libm("hypot", *(part.unless(rare, 1) for part in z))])


@rule(" ".join(_ORDERS), "c", 1, _is_operator, first=True)
def order(use: Use, a: Complex, b: Complex) -> Vec:
    """Unlike the ufunc, it overlooks an imaginary NaN where the real parts decide."""
    holds = _ORDERS[use.name]
    return where(a.real.eq(b.real), holds(a.imag, b.imag), holds(a.real, b.real))
