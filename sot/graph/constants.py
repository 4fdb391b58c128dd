"""Telling constants apart, where `==` would take 0.0 for -0.0 and no NaN for itself."""

import math

import numpy as np


def spelling(constant: object) -> str:
    """Like its `repr`, but alike under all print options, and with the sign of a NaN, which `signbit` shows."""
    cls = type(constant)
    if cls is int:
        return hex(constant)  # type: ignore[arg-type]
    if isinstance(constant, complex | np.complexfloating):
        return f"{cls.__name__}({spelling(constant.real)}, {spelling(constant.imag)})"
    if isinstance(constant, float | np.floating):
        digits = np.format_float_scientific(constant) if cls is np.longdouble else repr(float(constant))
        return f"{cls.__name__} {digits} {math.copysign(1, constant)}"
    if isinstance(constant, np.generic):
        return f"{cls.__name__} {constant.dtype.str} {constant.tobytes().hex()}"
    return str(list(map(spelling, constant))) if isinstance(constant, frozenset) else repr(constant)
