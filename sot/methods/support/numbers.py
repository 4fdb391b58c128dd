# mypy: disable-error-code="empty-body"
"""Python's arithmetic, where it is more than one instruction."""

from __future__ import annotations

import math

from sot.methods.lowlevel.primitives import copysign, floor, likely, magnitude, product_fits, shift_down, unsigned_less
from sot.methods.lowlevel.routines import FAILED, Fails, external, routine
from sot.methods.support.objects import EXACT


@external()
def fmod(first: float, second: float) -> float: ...
@external()
def pow(base: float, exponent: float) -> float: ...


@routine(inline=True)
def is_exact_int(value: int) -> bool:
    return unsigned_less(value + EXACT, 2 * EXACT)


@routine(inline=True)
def stays_exact(value: float, is_int: bool) -> bool:
    return (magnitude(value) < EXACT) | (not is_int)


@routine(inline=True)
def without_negative_zero(value: float, is_int: bool) -> float:
    return value + 0.0 if is_int else value


@routine(inline=True)
def both(first: bool, second: bool) -> bool:
    return first & second


@routine(inline=True)
def can_divide(first: int, second: int) -> bool:
    return second > 0 or (second != 0 and first != FAILED)


@routine(inline=True)
def floor_divide(first: int, second: int) -> int:
    if second > 0:
        sign = first >> 63
        return ((first ^ sign) // second) ^ sign
    rest = first % second
    return first // second - (rest > 0)


@routine(inline=True)
def remainder(first: int, second: int) -> int:
    rest = first % second
    if second > 0:
        return rest + (second & (rest >> 63))
    return rest + second if rest > 0 else rest


@routine(inline=True)
def can_shift_up(value: int, count: int) -> bool:
    return unsigned_less(count, 63) and (value << count) >> count == value


@routine(inline=True)
def shift_left(value: int, count: int) -> int:
    return value << count


@routine(inline=True)
def shift_right(value: int, count: int) -> int:
    return value >> (count if count < 63 else 63)


@routine(fails=Fails.DECLINES)
def int_power(base: int, exponent: int) -> int:
    if exponent < 0:
        return FAILED
    result = 1
    while True:
        if exponent & 1:
            if not product_fits(result, base):
                return FAILED
            result *= base
        exponent = shift_down(exponent, 1)
        if not exponent:
            return result
        if not product_fits(base, base):
            return FAILED
        base *= base


@routine()
def float_remainder(first: float, second: float) -> float:
    rest = first if first >= 0.0 and first < second else fmod(first, second)
    if rest == 0.0:
        return copysign(0.0, second)
    return rest + second if (second < 0.0) != (rest < 0.0) else rest


@routine()
def float_floor_divide(first: float, second: float) -> float:
    rest = fmod(first, second)
    quotient = (first - rest) / second
    if rest != 0.0 and (second < 0.0) != (rest < 0.0):
        quotient -= 1.0
    if quotient == 0.0:
        return copysign(0.0, first / second)
    whole = floor(quotient)
    return whole + 1.0 if quotient - whole > 0.5 else whole


@routine(fails=Fails.DECLINES, inline=True)
def float_power(base: float, exponent: float) -> float:
    """It declines all that is not finite, and so every error and complex result."""
    result = pow(base, exponent)
    return result if likely(magnitude(result) < math.inf) else math.nan
