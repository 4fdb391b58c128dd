"""Telling constants apart, where `==` would take 0.0 for -0.0 and no NaN for itself."""

import math

import numpy as np


def spelling(constant: object) -> str:
    """Its `repr`, with the signs that this leaves out of a NaN, since `signbit` and `copysign` show them."""
    if isinstance(constant, float | complex | np.inexact) and constant != constant:
        return f"{constant!r} {math.copysign(1, constant.real)} {math.copysign(1, constant.imag)}"
    return repr(constant)
