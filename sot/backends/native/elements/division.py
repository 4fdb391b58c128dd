"""Truncating division of vectors of integers, for which CPUs have no instruction."""

import numpy as np

from sot.backends.native import shared
from sot.backends.native.elements.rules import Use
from sot.backends.native.ir import Function
from sot.backends.native.vectors import BOOL, Variable, Vec, counting, i64, rarely, where


def has_one_divisor(use: Use, a: Vec) -> bool:
    """Whether all lanes share one that LLVM does not know. Then the most negative number may be divided by -1."""
    return a.lanes > 1 and use.uniform[1] and use.constants[1] is None and not use.on_scalars


def divided(use: Use, a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """The quotient and the remainder, for a divisor that would not trap."""
    signed = a.dtype.kind == "i"
    if has_one_divisor(use, a):
        quotient = _by_product(abs(a).to(f"u{a.dtype.itemsize}"), abs(b.shuffle([0]))).to(a.dtype)
        quotient = where((a ^ b) < 0, -quotient, quotient) if signed else quotient
    elif a.lanes > 1 and use.constants[1] is None and np.can_cast(a.dtype, np.int32):
        # Floats that hold the operands with bits to spare have a quotient that truncates alike.
        kind = np.float32 if a.width <= 16 else np.float64
        quotient = (a.to(np.int32).to(kind) / b.to(np.int32).to(kind)).to(np.int32).to(a.dtype)
    else:
        return a.binary("sdiv" if signed else "udiv", b), a.binary("srem" if signed else "urem", b)
    return quotient, a - quotient * b


def _by_product(a: Vec, b: Vec) -> Vec:
    """Granlund and Montgomery's method for unsigned numbers. The factor is worked out when the divisor changes."""
    f, divisor = a.f, b.to(a.dtype).to(np.uint64)
    kept = f.alloca("[2 x i64]")
    f.allocas.append(f"  store i64 0, ptr {kept}")
    place = f.let(f"getelementptr i64, ptr {kept}, i64 1")
    bits = 64 - (divisor - 1).intrinsic("ctlz", Vec(f, BOOL, 1, "false"))
    with rarely(f, divisor.let(f"load i64, ptr {kept}").ne(divisor).text):
        arguments = [divisor.argument, bits.argument, ("i64", str(a.width))]
        f.do(f"store i64 {shared.call(f, 'i64', 'sot.reciprocal', arguments, _write_factor)}, ptr {place}")
        f.do(f"store {divisor}, ptr {kept}")
    first = bits.intrinsic("umin", 1)
    factor, halving, shift = (
        x.to(a.dtype).splat(a.lanes) for x in (divisor.let(f"load i64, ptr {place}"), first, bits - first)
    )
    wide = f"<{a.lanes} x i{2 * a.width}>"
    product = f.let(f"mul {wide} {f.let(f'zext {a} to {wide}')}, {f.let(f'zext {factor} to {wide}')}")
    high = a.let(f"trunc {wide} {f.let(f'lshr {wide} {product}, splat (i{2 * a.width} {a.width})')} to {a.type}")
    return (((a - high) >> halving) + high) >> shift


def _write_factor(f: Function, *parameters: str) -> None:
    """2**width * (2**bits - divisor) // divisor + 1, by long division."""
    divisor, bits, width = (i64(f, x).to(np.uint64) for x in parameters)
    rest = Variable(where(bits.eq(64), 0, bits.like(1) << (bits & 63)) - divisor)
    quotient = Variable(bits.like(0))
    with counting(width.like(0), width):
        fits = rest.get() >= divisor - rest.get()
        rest.set(rest.get() * 2 - where(fits, divisor, 0))
        quotient.set(quotient.get() * 2 + fits.to(np.uint64))
    f.do(f"ret {quotient.get() + 1}")
