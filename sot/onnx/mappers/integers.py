"""Integer arithmetic as NumPy does it: it wraps, rounds down, and gives 0 for a division by 0."""

from collections.abc import Callable, Sequence

import numpy as np

from sot.onnx import shapes
from sot.onnx.tensors import BOOL, INT64, UINT64, Tensor, elementwise, where


def truncating(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """C's quotient and remainder. No divisor that would trap reaches the runtime."""
    if b.known is not None and b.known > 0:
        return a / b, a - a / b * b
    trapping = (b == 0) | (b == -1) if a.dtype.kind == "i" else b == 0
    # No `Mul` may follow the `Div` directly: onnxruntime turns `1 / b * c` into `c / b`, for integers too.
    quotient = where(trapping, a * b, a / where(trapping, 1, b))
    return quotient, where(trapping, 0, a - quotient * b)


def flooring(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    quotient, rest = truncating(a, b)
    if a.dtype.kind == "u":
        return quotient, rest
    over = rest < 0 if b.known is not None and b.known > 0 else (rest != 0) & ((rest < 0) ^ (b < 0))
    return quotient - over.cast(a.dtype), rest + over.cast(a.dtype) * b


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """By squaring, since ONNX's `Pow` goes through floats. The exponent is not negative."""
    g, one = base.g, base.g.const(1, base.dtype)
    if exponent.known is not None:
        result = shapes.full(one, shapes.dims(base)) if exponent.known == 0 else base
        for bit in f"{exponent.known:b}"[1:]:
            result = result * result * base if bit == "1" else result * result
        return result

    def step(_: Tensor, result: Tensor, square: Tensor, rest: Tensor) -> Sequence[Tensor]:
        half, odd = truncating(rest, g.const(2, rest.dtype))
        return where(odd.cast(BOOL), result * square, result), square * square, half

    return g.repeat(g.const(8 * base.dtype.itemsize), [_together(one, base, exponent), base, exponent], step)[0]


def _together(x: Tensor, *others: Tensor) -> Tensor:
    """`x`, broadcast against the others."""
    for other in others:
        x = x + other * 0
    return x


def gcd(a: Tensor, b: Tensor) -> Tensor:
    def step(_: Tensor, x: Tensor, y: Tensor) -> Sequence[Tensor]:
        return where(y == 0, x, y), truncating(x, y)[1]

    # Euclid's steps are most for Fibonacci numbers, of which there are under 1.5 to a bit.
    return abs(a.g.repeat(a.g.const(12 * a.dtype.itemsize + 2), [_together(a, b), _together(b, a)], step)[0])


def lcm(a: Tensor, b: Tensor) -> Tensor:
    return truncating(abs(a), gcd(a, b))[0] * abs(b)


def bitwise(op: str, fold: np.ufunc, logical: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda *xs: logical(*xs) if xs[0].dtype == BOOL else elementwise(op, fold, *xs)


def _shift(a: Tensor, b: Tensor, direction: str) -> Tensor:
    """Of the 64 bits of `a`. A count that is negative, or the width of the dtype or more, leaves none."""
    count = b.cast(INT64)
    valid = (count >= 0) & (count < 8 * a.dtype.itemsize)
    fold = np.left_shift if direction == "LEFT" else np.right_shift
    shifted = elementwise("BitShift", fold, a.cast(UINT64), where(valid, count, 0).cast(UINT64), direction=direction)
    return where(valid, shifted.cast(a.dtype), 0)


def left_shift(a: Tensor, b: Tensor) -> Tensor:
    return _shift(a, b, "LEFT")


def right_shift(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "u":
        return _shift(a, b, "RIGHT")
    shifted = _shift(where(a < 0, -1 - a, a), b, "RIGHT")
    return where(a < 0, -1 - shifted, shifted)


def bit_count(x: Tensor) -> Tensor:
    rest, count = abs(x).cast(f"u{x.dtype.itemsize}").cast(UINT64), x.g.const(0, np.uint8)
    table = x.g.const([byte.bit_count() for byte in range(256)], np.uint8)
    for _ in range(x.dtype.itemsize):
        rest, byte = truncating(rest, x.g.const(256, UINT64))
        count = count + shapes.take(table, byte.cast(INT64))
    return count
