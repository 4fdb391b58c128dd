# mypy: disable-error-code="empty-body"
"""Complex numbers, as two doubles."""

from __future__ import annotations

from sot.methods.lowlevel.primitives import likely, magnitude
from sot.methods.lowlevel.routines import Fails, New, external, instruction, routine
from sot.methods.support.layout import VALUE

REAL, IMAGINARY = VALUE, VALUE + 8
#: No sum of two squares of doubles below this overflows, and none above its inverse loses bits.
MODEST = 1e150


def _rounds_products() -> bool:
    """A C compiler may fuse a product with the sum that takes it."""
    x, y = 1 + 2.0**-30, 1 - 2.0**-30
    return (complex(x, x) * complex(y, y)).real == 0.0 and (complex(x, -x) * complex(y, y)).imag == 0.0


ROUNDS_PRODUCTS = _rounds_products()


@external(fails=Fails.DECLINES)
def PyComplex_FromDoubles(real: float, imaginary: float) -> New: ...
@external()
def hypot(x: float, y: float) -> float: ...
@instruction("{r} = fcmp ord double {0}, {1}")
def has_no_nan(real: float, imaginary: float) -> bool: ...


@routine(inline=True)
def is_modest(real: float, imaginary: float) -> bool:
    return magnitude(real) + magnitude(imaginary) < MODEST


@routine(inline=True)
def against(real: float, imaginary: float, bound: float) -> float:
    """It compares with the bound as the absolute value of a modest number does. As a rule the square decides."""
    square, limit = real * real + imaginary * imaginary, bound * bound
    if likely((bound > 1 / MODEST) & (magnitude(square - limit) > 1e-12 * limit)):
        return 2.0 * bound if square > limit else 0.0
    return hypot(real, imaginary)
