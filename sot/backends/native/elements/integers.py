"""Ufuncs on bools and integers."""

import operator
from collections.abc import Callable

import numpy as np

from sot.backends.native.elements.division import by_one_divisor, divided
from sot.backends.native.elements.rules import Use, formulas, rule
from sot.backends.native.elements.values import truth
from sot.backends.native.llvm.vectors import BOOL, Local, Vec, rarely, repeat, where
from sot.backends.native.support import flags
from sot.graph.effects import DIVIDE, OVERFLOW

COMPARISONS: dict[str, Callable[[Vec, Vec], Vec]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": Vec.eq,
    "not_equal": Vec.ne,
}

formulas(
    "biufc",
    logical_and=lambda a, b: truth(a) & truth(b),
    logical_or=lambda a, b: truth(a) | truth(b),
    logical_xor=lambda a, b: truth(a) ^ truth(b),
    logical_not=lambda a: ~truth(a),
)
formulas("biu", bitwise_and=operator.and_, bitwise_or=operator.or_, bitwise_xor=operator.xor, invert=operator.invert)
formulas("b", add=operator.or_, multiply=operator.and_, absolute=abs)
formulas(
    "biu",
    isnan=lambda a: a.like(False, BOOL),
    isinf=lambda a: a.like(False, BOOL),
    isfinite=lambda a: a.like(True, BOOL),
)
formulas("iu", square=lambda a: a * a, bitwise_count=lambda a: abs(a).intrinsic("ctpop").to(np.uint8))
formulas("iu", sign=lambda a: (a > 0).to(a.dtype) - (a < 0).to(a.dtype))


@rule("floor ceil trunc positive conjugate", "biu", cost=0)
def unchanged(use: Use, a: Vec) -> Vec:
    return a


@rule(" ".join(COMPARISONS), "biu")
def compare(use: Use, a: Vec, b: Vec) -> Vec:
    relation = COMPARISONS[use.name]
    if a.dtype.kind == b.dtype.kind:
        return relation(a, b)
    # int64 against uint64: a negative one is the smaller, whatever its bits.
    negative = (a < 0).to(np.int8), (b < 0).to(np.int8)
    return where(negative[0].eq(negative[1]), relation(a.to(np.uint64), b.to(np.uint64)), relation(*negative[::-1]))


def larger(a: Vec, b: Vec) -> Vec:
    return a.intrinsic("smax" if a.dtype.kind == "i" else "umax", b)


def smaller(a: Vec, b: Vec) -> Vec:
    return a.intrinsic("smin" if a.dtype.kind == "i" else "umin", b)


formulas("biu", maximum=larger, fmax=larger, minimum=smaller, fmin=smaller)
formulas("biu", clip=lambda a, low, high: smaller(larger(a, low), high))


@rule("add subtract multiply", "iu")
def wrapping(use: Use, a: Vec, b: Vec) -> Vec:
    opcode = use.name[:3]
    if use.is_operator:
        pair = f"{{{a.type}, {a.like(0, BOOL).type}}}"
        name = f"llvm.{'s' if a.dtype.kind == 'i' else 'u'}{opcode}.with.overflow.{a.suffix}"
        outcome = a.f.call(pair, name, [a.argument, b.argument])
        flags.set_if(a.let(f"extractvalue {pair} {outcome}, 1", BOOL), OVERFLOW)
    return a.binary(opcode, b)


@rule("negative", "iu")
def negative(use: Use, a: Vec) -> Vec:
    if use.is_operator:
        flags.set_if(a.eq(np.iinfo(a.dtype).min) if a.dtype.kind == "i" else a.ne(0), OVERFLOW)
    return -a


@rule("absolute", "iu")
def absolute(use: Use, a: Vec) -> Vec:
    if use.is_operator and a.dtype.kind == "i":
        flags.set_if(a.eq(np.iinfo(a.dtype).min), OVERFLOW)
    return abs(a)


@rule("left_shift right_shift", "iu")
def shift(use: Use, a: Vec, count: Vec) -> Vec:
    within = count.compare("ult", a.width)
    if use.name == "left_shift":
        return where(within, a << count, 0)
    return a >> where(within, count, a.width - 1) if a.dtype.kind == "i" else where(within, a >> count, 0)


@rule("floor_divide remainder fmod divmod", "iu", cost=12)
def divide(use: Use, a: Vec, b: Vec) -> Vec | list[Vec]:
    if a.lanes > 1 and use.is_shared(1):
        one = b.shuffle([0])
        with rarely(a.f, (one.eq(0) | one.eq(-1)).text):
            _would_trap(use, a, b)
        quotient, rest = by_one_divisor(a, b, floors=use.name != "fmod")
    else:
        quotient, rest = _by_each_divisor(use, a, b)
    return [quotient, rest] if use.name == "divmod" else quotient if use.name == "floor_divide" else rest


def _would_trap(use: Use, a: Vec, b: Vec) -> Vec:
    """Raises NumPy's flags for those lanes."""
    by_zero = b.eq(0)
    too_large = a.eq(np.iinfo(a.dtype).min) & b.eq(-1) if a.dtype.kind == "i" else by_zero.like(False)
    flags.set_if(by_zero, DIVIDE)
    if use.name in ("floor_divide", "divmod"):
        flags.set_if(too_large, OVERFLOW)
    return by_zero | too_large


def _by_each_divisor(use: Use, a: Vec, b: Vec) -> tuple[Vec, Vec]:
    # Dividing by one instead gives NumPy's remainder, and its quotient where that is too large.
    divisor = where(_would_trap(use, a, b), 1, b)
    quotient, rest = divided(use, a, divisor)
    if a.dtype.kind == "i" and use.name != "fmod":
        constant = use.constants[1]
        if constant is not None and constant > 0 and int(constant).bit_count() == 1:
            quotient, rest = a >> (int(constant).bit_length() - 1), a & (int(constant) - 1)
        else:
            rounded_up = rest.ne(0) & ((rest ^ divisor) < 0)
            quotient, rest = quotient - rounded_up.to(a.dtype), rest + where(rounded_up, divisor, 0)
    return where(b.eq(0), 0, quotient), rest


@rule("power", "iu", cost=4)
def power(use: Use, base: Vec, exponent: Vec) -> Vec:
    """The caller sees to negative exponents, for which the result means nothing."""
    if (constant := use.constants[1]) is not None:
        result = base.like(1)
        for bit in f"{abs(int(constant)):b}":
            result = result * result * base if bit == "1" else result * result
        return result
    exponent = exponent.shuffle([0]) if base.lanes > 1 and use.is_shared(1) else exponent
    product, square = Local(where((exponent & 1).ne(0), base, 1)), Local(base)
    rest = Local(exponent.bits("u") >> 1)
    with repeat(base.f, lambda: rest.get().ne(0).any()):
        square.set(square.get() * square.get())
        product.set(where((rest.get() & 1).ne(0), product.get() * square.get(), product.get()))
        rest.set(rest.get() >> 1)
    return product.get()
