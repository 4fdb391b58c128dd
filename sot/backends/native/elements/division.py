"""Division of vectors of integers, for which CPUs have no instruction."""

import numpy as np

from sot.backends.native.elements.rules import Use
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import BOOL, Local, Vec, counting, i64, rarely, where
from sot.backends.native.support import shared


def by_one_divisor(a: Vec, b: Vec, *, floors: bool) -> tuple[Vec, Vec]:
    """The quotient and the remainder, which are 0 for a divisor of 0."""
    a &= b.ne(0).convert("sext", a.dtype)
    if a.dtype.kind == "u":
        quotient = _by_product(a, b)
    elif floors:
        # With the divisor's sign moved to the dividend, a negative n has the quotient ~(~n // divisor).
        sign = b >> (a.width - 1)
        flip = ((a ^ sign) < sign).convert("sext", a.dtype)
        quotient = _by_product(((a ^ sign) - sign) ^ flip, b) ^ flip
    else:
        flip = (a ^ b) >> (a.width - 1)
        quotient = (_by_product(abs(a), b) ^ flip) - flip
    return quotient, a - quotient * b


def divided(use: Use, a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """The truncated quotient and the remainder, for a divisor that would not trap."""
    signed = a.dtype.kind == "i"
    if a.lanes > 1 and use.constants[1] is None and np.can_cast(a.dtype, np.int32):
        # Floats that hold the operands with bits to spare have a quotient that truncates alike.
        kind = np.float32 if a.width <= 16 else np.float64
        quotient = (a.to(np.int32).to(kind) / b.to(np.int32).to(kind)).to(np.int32).to(a.dtype)
    else:
        return a.binary("sdiv" if signed else "udiv", b), a.binary("srem" if signed else "urem", b)
    return quotient, a - quotient * b


def _by_product(dividend: Vec, divisor: Vec) -> Vec:
    """Granlund and Montgomery's method, for the dividend as an unsigned number and the magnitude of the divisor.

    The factor and the shifts are worked out when the divisor changes. They start as those for 1.
    """
    f, a, b = dividend.f, dividend.bits("u"), divisor.shuffle([0])
    kept = [f.alloca(b.type) for _ in range(4)]
    f.allocas += [f"  store {b.like(x)}, ptr {place}" for x, place in zip((1, 1, 0, 0), kept)]
    with rarely(f, b.let(f"load {b.type}, ptr {kept[0]}").ne(b).text):
        size = abs(b).bits("u").to(np.uint64).intrinsic("umax", 1)
        bits = 64 - (size - 1).intrinsic("ctlz", Vec(f, BOOL, 1, "false"))
        arguments = [size.argument, bits.argument, ("i64", str(a.width))]
        factor, first = (
            i64(f, shared.call(f, "i64", "sot.reciprocal", arguments, _write_factor)),
            bits.intrinsic("umin", 1),
        )
        for x, place in zip((b, factor, first, bits - first), kept):
            f.do(f"store {x.to(b.dtype)}, ptr {place}")
    factor, halving, shift = (b.let(f"load {b.type}, ptr {place}", a.dtype).splat(a.lanes) for place in kept[1:])
    high = _high_product(a, factor)
    return ((((a - high) >> halving) + high) >> shift).to(dividend.dtype)


def _high_product(a: Vec, b: Vec) -> Vec:
    if a.width < 64:
        wide = f"u{2 * a.dtype.itemsize}"
        return (a.to(wide) * b.to(wide) >> a.width).to(a.dtype)
    # Vectors multiply only halves, and LLVM would take the lanes out one by one.
    half = (1 << 32) - 1
    middle = (a >> 32) * (b & half) + ((a & half) * (b & half) >> 32)
    return (a >> 32) * (b >> 32) + (middle >> 32) + ((a & half) * (b >> 32) + (middle & half) >> 32)


def _write_factor(f: Function, *parameters: str) -> None:
    """2**width * (2**bits - divisor) // divisor + 1, by long division."""
    divisor, bits, width = (i64(f, x).to(np.uint64) for x in parameters)
    rest = Local(where(bits.eq(64), 0, bits.like(1) << (bits & 63)) - divisor)
    quotient = Local(bits.like(0))
    with counting(width.like(0), width):
        fits = rest.get() >= divisor - rest.get()
        rest.set(rest.get() * 2 - where(fits, divisor, 0))
        quotient.set(quotient.get() * 2 + fits.to(np.uint64))
    f.do(f"ret {quotient.get() + 1}")
