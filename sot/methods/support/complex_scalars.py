"""NumPy's `complex128`, which is laid out as a `complex`."""

from __future__ import annotations

import numpy as np

from sot.methods.lowlevel.primitives import magnitude, set_double
from sot.methods.lowlevel.routines import Fails, New, address, routine
from sot.methods.support.complexes import IMAGINARY, REAL
from sot.methods.support.scalars import PyType_GenericAlloc

_X, _Y = 1 + 2.0**-30, 1 - 2.0**-30
#: A build of NumPy may fuse a product with the sum that takes it.
ROUNDS_PRODUCTS = (np.complex128(_X, _X) * np.complex128(_Y, _Y)).real == 0.0
ROUNDS_PRODUCTS &= (np.complex128(_X, -_X) * np.complex128(_Y, _Y)).imag == 0.0


@routine(inline=True)
def is_tame(part: float) -> bool:
    """Whether no product of two such, nor a sum of those, raises a flag."""
    size = magnitude(part)
    return (size < 1e140) & ((size > 1e-140) | (size == 0.0))


@routine(fails=Fails.DECLINES)
def new_scalar(real: float, imaginary: float) -> New:
    made = PyType_GenericAlloc(address(np.complex128), 0)
    if made:
        set_double(made, REAL, real)
        set_double(made, IMAGINARY, imaginary)
    return made
