"""Functions of floats that ONNX lacks, or that runtimes have for float32 alone, made of those that they do have.

All take float32 or float64, but those under "In float64" keep their accuracy only in float64.
"""

import math
from collections.abc import Callable

import numpy as np

from sot.onnx import shapes
from sot.onnx.tensors import (
    FLOAT32,
    FLOAT64,
    INT64,
    Tensor,
    elementwise,
    isinf,
    isnan,
    maximum,
    minimum,
    signbit,
    where,
)


def _native(op: str, fold: np.ufunc) -> Callable[..., Tensor]:
    return lambda *xs: elementwise(op, fold, *xs)


exp, log, sqrt = _native("Exp", np.exp), _native("Log", np.log), _native("Sqrt", np.sqrt)
sin, cos, tanh = _native("Sin", np.sin), _native("Cos", np.cos), _native("Tanh", np.tanh)
floor, ceil, rint = _native("Floor", np.floor), _native("Ceil", np.ceil), _native("Round", np.rint)
power = _native("Pow", np.power)


def trunc(x: Tensor) -> Tensor:
    return floor(abs(x)) * _unit(x)


def _unit(x: Tensor) -> Tensor:
    """1 with the sign of `x`."""
    return where(signbit(x), x.g.const(-1, x.dtype), 1)


def copysign(x: Tensor, sign: Tensor) -> Tensor:
    return abs(x) * _unit(sign)


def fmod(a: Tensor, b: Tensor) -> Tensor:
    return elementwise("Mod", np.fmod, a, b, fmod=1)


def divmod(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The quotient follows from the exact remainder, so that `1.0 // 0.1` is 9."""
    rest = fmod(a, b)
    over = (rest != 0) & ((rest < 0) ^ (b < 0))
    quotient = (a - rest) / b - over.cast(a.dtype)
    whole = floor(quotient)
    whole = whole + (quotient - whole > 0.5).cast(a.dtype)
    return copysign(where(b == 0, a / b, whole), a / b), copysign(where(over, rest + b, rest), b)


def logaddexp(a: Tensor, b: Tensor, scale: float = 1.0) -> Tensor:
    """With `scale` the logarithm of the base."""
    return maximum(a, b) + log1p(exp(-abs(where(a == b, 0, a - b)) * scale)) / scale


def log1p(x: Tensor) -> Tensor:
    """The quotient undoes the rounding of `1 + x`."""
    u = 1 + x
    return where((u != 1) & (u < np.inf), log(u) * (x / (u - 1)), x)


# In float64.


def expm1(x: Tensor) -> Tensor:
    t = tanh(x * 0.5)
    return where(abs(x) > 0.5, exp(x) - 1, 2 * t / (1 - t))


def sinh(x: Tensor) -> Tensor:
    return tanh(x) * cosh(x)


def cosh(x: Tensor) -> Tensor:
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root + 0.5 / root / root


def tan(x: Tensor) -> Tensor:
    """Runtimes lose the digits of a sine near its zeros, so the nearest multiple of pi / 2 goes first, in parts."""
    turns = where(abs(x) < 1e6, floor(x * (2 / math.pi) + 0.5), 0)
    high = math.ldexp(math.floor(math.ldexp(math.pi / 2, 30)), -30)
    rest = x - turns * high - turns * (math.pi / 2 - high) - turns * math.cos(math.pi / 2)
    return where(floor(turns * 0.5) * 2 < turns, -cos(rest) / sin(rest), sin(rest) / cos(rest))


def arctan(x: Tensor) -> Tensor:
    """The float32 result, corrected by the tangent of its error."""
    x = minimum(maximum(x, -1e300), 1e300)
    rough = elementwise("Atan", np.arctan, x.cast(FLOAT32)).cast(FLOAT64)
    return copysign(rough + (x * cos(rough) - sin(rough)) / (cos(rough) + x * sin(rough)), x)


def arctan2(y: Tensor, x: Tensor) -> Tensor:
    slope = where(isinf(x) & isinf(y), 1, where((x == 0) & (y == 0), 0, abs(y / x)))
    angle = arctan(slope)
    return copysign(where(signbit(x), math.pi - angle, angle), y)


def arcsin(x: Tensor) -> Tensor:
    return arctan(x / sqrt((1 - x) * (1 + x)))


def arccos(x: Tensor) -> Tensor:
    return 2 * arctan(sqrt((1 - x) / (1 + x)))


def arcsinh(x: Tensor) -> Tensor:
    a = abs(x)
    return copysign(where(a > 1e150, log(a) + math.log(2), log1p(a + a * a / (1 + sqrt(1 + a * a)))), x)


def arccosh(x: Tensor) -> Tensor:
    t = x - 1
    return where(x > 1e150, log(x) + math.log(2), log1p(t + sqrt(t) * sqrt(x + 1)))


def arctanh(x: Tensor) -> Tensor:
    a = abs(x)
    return copysign(0.5 * log1p(2 * a / (1 - a)), x)


def hypot(a: Tensor, b: Tensor) -> Tensor:
    large, small = maximum(abs(a), abs(b)), minimum(abs(a), abs(b))
    ratio = small / where(large == 0, 1, large)
    return where(isinf(a) | isinf(b), np.inf, large * sqrt(1 + ratio * ratio))


def cbrt(x: Tensor) -> Tensor:
    rough = power(abs(x), x.g.const(1 / 3))
    better = rough - (rough - abs(x) / (rough * rough)) / 3
    return copysign(where(isnan(better), rough, better), x)


def logarithm(base: float) -> Callable[[Tensor], Tensor]:
    """Exact for the powers of the base, whose logarithms are often rounded down or up next."""

    def function(x: Tensor) -> Tensor:
        result = log(x) / math.log(base)
        nearest = floor(result + 0.5)
        return where(power(x.g.const(base), nearest) == x, nearest, result)

    return function


def ldexp(x: Tensor, exponent: Tensor) -> Tensor:
    """In three steps, of which only the last can round."""
    n = minimum(maximum(exponent.cast(FLOAT64), -2200), 2200)
    third = trunc(n / 3)
    two = x.g.const(2.0)
    return x * power(two, third) * power(two, third) * power(two, n - 2 * third)


def frexp(x: Tensor) -> tuple[Tensor, Tensor]:
    ordinary = (abs(x) > 0) & (abs(x) < np.inf)
    guess = where(ordinary, floor(log(abs(x)) / math.log(2)) + 1, 0)
    size = abs(ldexp(x, -guess))
    exponent = where(ordinary, guess + (size >= 1).cast(FLOAT64) - (size < 0.5).cast(FLOAT64), 0)
    return ldexp(x, -exponent), exponent


#: `erf` comes from its series up to here, and `erfc` from its continued fraction from here on.
_ERF_SPLIT = 2.0


def _erf_parts(x: Tensor) -> tuple[Tensor, Tensor]:
    """`erf(|x|)` for small `|x|` and `erfc(|x|)` for large."""
    g, near, far = x.g, minimum(abs(x), _ERF_SPLIT), maximum(abs(x), _ERF_SPLIT)
    countdown = g.const(np.arange(64.0, 0.0, -1.0))

    def step(i: Tensor, series: Tensor, fraction: Tensor) -> list[Tensor]:
        k = shapes.take(countdown, i)
        return [1 + series * near * near / (k + 0.5), far + k * 0.5 / fraction]

    series, fraction = g.repeat(g.const(64, INT64), [near, far], step)
    root = math.sqrt(math.pi)
    return 2 / root * near * exp(-near * near) * series, exp(-far * far) / (root * fraction)


def erf(x: Tensor) -> Tensor:
    small, tail = _erf_parts(x)
    return copysign(where(abs(x) < _ERF_SPLIT, small, 1 - tail), x)


def erfc(x: Tensor) -> Tensor:
    small, tail = _erf_parts(x)
    upper = where(abs(x) < _ERF_SPLIT, 1 - small, tail)
    return where(x < 0, 2 - upper, upper)
