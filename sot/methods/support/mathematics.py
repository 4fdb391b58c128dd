# mypy: disable-error-code="empty-body"
"""The functions of `math`, with its very bits. All decline a result that is not finite, and so every error."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable

from sot.methods.lowlevel.primitives import likely, magnitude
from sot.methods.lowlevel.routines import FAILED, Fails, external, instruction, routine
from sot.methods.support.numbers import float_power

#: There `pow` is off by at most 0.52 units in the last place.
_HAS_GOOD_POW = sys.platform == "linux"


@instruction("{r} = call double @llvm.sqrt.f64(double {0})", fails=Fails.DECLINES)
def square_root(value: float) -> float: ...
@instruction("{r} = call double @llvm.fma.f64(double {0}, double {1}, double {2})")
def fused(first: float, second: float, addend: float) -> float: ...
@instruction("{r} = call double @llvm.ceil.f64(double {0})")
def ceiling(value: float) -> float: ...
@instruction("{r} = call double @llvm.rint.f64(double {0})")
def nearest(value: float) -> float: ...
@instruction("{t} = call i64 @llvm.ctlz.i64(i64 {0}, i1 false)\n{r} = sub i64 64, {t}")
def bit_length(value: int) -> int: ...
@instruction("{r} = call i64 @llvm.ctpop.i64(i64 {0})")
def bit_count(value: int) -> int: ...
@external()
def atan2(y: float, x: float) -> float: ...


_WIDE = "{t}a = sext i64 {0} to i128\n{t}b = sext i64 {1} to i128\n{t}c = sext i64 {2} to i128\n"
_WIDE += "{t}p = mul i128 {t}a, {t}b\n{t}s = add i128 {t}p, {t}c\n"


@instruction(_WIDE + "{t}h = ashr i128 {t}s, 64\n{r} = trunc i128 {t}h to i64")
def high_word(first: int, second: int, addend: int) -> int:
    """Of `first * second + addend`."""


@instruction("{r} = urem i64 {0}, {1}")
def unsigned_remainder(first: int, second: int) -> int: ...


def from_library(name: str) -> Callable[[float], float]:
    def function(value: float) -> float: ...

    function.__name__ = name
    return external()(function)


@routine(inline=True)
def is_finite(value: float) -> bool:
    return magnitude(value) < math.inf


@routine(fails=Fails.DECLINES, inline=True)
def truncated(value: float) -> int:
    return int(value) if likely(magnitude(value) < 2.0**63) else FAILED


@routine(fails=Fails.DECLINES, inline=True)
def absolute(value: int) -> int:
    return -value if value < 0 else value


@routine(inline=True)
def is_surely_square(value: float, product: float) -> bool:
    """`value ** 2` is the rounded product unless the exact one lies near the middle of two doubles."""
    return _HAS_GOOD_POW and likely(product > 1e-250 and product + 1.1 * fused(value, value, -product) == product)


@routine(fails=Fails.DECLINES, inline=True)
def square(value: float) -> float:
    product = value * value
    return product if is_surely_square(value, product) else float_power(value, 2.0)


@routine(fails=Fails.DECLINES)
def gcd(first: int, second: int) -> int:
    if first == FAILED or second == FAILED:
        return FAILED
    while second:
        first, second = second, first % second
    return absolute(first)


@routine(fails=Fails.DECLINES)
def isqrt(value: int) -> int:
    if not 0 <= value < 1 << 62:
        return FAILED
    root = int(square_root(float(value)))
    return root - (root * root > value) + ((root + 1) * (root + 1) <= value)


@routine(fails=Fails.DECLINES)
def wide_remainder(first: int, second: int, addend: int, modulus: int) -> int:
    """`(first * second + addend) % modulus`, for a modulus above 0."""
    if modulus <= 0:
        return FAILED
    low, high = first * second + addend, high_word(first, second, addend)
    if modulus & (modulus - 1) == 0:
        return low & (modulus - 1)
    if high == 0:
        return unsigned_remainder(low, modulus)
    rest = high % modulus
    rest += modulus if rest < 0 else 0
    room, left = 64 - bit_length(modulus), 64
    while left:
        step = room if room < left else left
        left -= step
        rest = unsigned_remainder(rest << step | (low >> left) & ((1 << step) - 1), modulus)
    return rest


@routine(fails=Fails.DECLINES)
def modular_power(base: int, exponent: int, modulus: int) -> int:
    if exponent < 0 or modulus <= 0:
        return FAILED
    result = 1 % modulus
    while exponent:
        if exponent & 1:
            result = wide_remainder(result, base, 0, modulus)
        base = wide_remainder(base, base, 0, modulus)
        exponent >>= 1
    return result
