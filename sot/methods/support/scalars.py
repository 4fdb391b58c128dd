# mypy: disable-error-code="empty-body"
"""NumPy's scalars. A register has the bits of a `uint64`, and for any other the equal double or signed word."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from sot.backends.native.llvm.ir import Function
from sot.methods.lowlevel.primitives import bits_of, double, magnitude, set_word, shift_down, single, word
from sot.methods.lowlevel.routines import FAILED, Fails, New, Obj, address, external, instruction, routine, written
from sot.methods.support.buffers import DOUBLE, SINGLE, TRUTH, load_int
from sot.methods.support.fp_errors import LEAST_DOUBLE, is_silent
from sot.methods.support.layout import TYPE, VALUE
from sot.methods.support.mathematics import is_surely_square
from sot.methods.support.numbers import pow
from sot.methods.support.objects import PyObject_Malloc, has_class, unbox_int
from sot.methods.support.recycling import RECYCLES, SCALARS, reused

FLOATS = (np.float64, np.float32)
WHOLE = (np.int64, np.int32, np.uint8, np.int8, np.int16, np.uint16, np.uint32, np.uint64)
#: The classes that live in registers, with their kinds as `buffers` has them.
KINDS: dict[type, int] = {np.float64: DOUBLE, np.float32: SINGLE, np.bool_: TRUTH} | {
    cls: np.dtype(cls).itemsize * (-1 if np.dtype(cls).kind == "i" else 1) for cls in WHOLE
}
_SIZE = VALUE + 8


@external(fails=Fails.DECLINES)
def PyType_GenericAlloc(cls: Obj, items: int) -> New: ...
@instruction("{t} = fptrunc double {0} to float\n{r} = fpext float {t} to double")
def narrowed(value: float) -> float:
    """The nearest `float32`."""


@instruction("{t}a = fptrunc double {0} to float\n{t}b = bitcast float {t}a to i32\n{r} = zext i32 {t}b to i64")
def bits_of_single(value: float) -> int: ...
@instruction("{r} = call double @llvm.sqrt.f64(double {0})")
def root(value: float) -> float: ...


@routine(inline=True)
def kind_of_class(cls: int) -> int:
    """0 for one that is not in `KINDS`."""
    return DOUBLE if cls == address(np.float64) else -8 if cls == address(np.int64) else _rarer_kind(cls)


@routine()
def _rarer_kind(cls: int) -> int:
    if cls == address(np.float32):
        return SINGLE
    if cls == address(np.bool_):
        return TRUTH
    if cls == address(np.int32) or cls == address(np.uint32):
        return -4 if cls == address(np.int32) else 4
    if cls == address(np.int8) or cls == address(np.uint8):
        return -1 if cls == address(np.int8) else 1
    if cls == address(np.int16) or cls == address(np.uint16):
        return -2 if cls == address(np.int16) else 2
    return 8 if cls == address(np.uint64) else 0


@routine(fails=Fails.DECLINES)
def with_bits(cls: Obj, bits: int) -> New:
    """A scalar of a class in `KINDS` other than the bool. One narrower than a word ignores the high bits."""
    if RECYCLES:
        made = reused(SCALARS)
        if not made:
            made = PyObject_Malloc(_SIZE)
            if not made:
                return 0
            set_word(made, 0, 1)
        set_word(made, TYPE, cls)
    else:
        made = PyType_GenericAlloc(cls, 0)
        if not made:
            return 0
    set_word(made, VALUE, bits)
    return made


@routine(inline=True)
def box_truth(value: bool) -> Obj:
    return address(np.True_) if value else address(np.False_)


@routine(inline=True)
def unbox_truth(value: Obj) -> bool:
    return value == address(np.True_)


@cache
def boxes(cls: type) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The routines that box and unbox a number."""
    kind = KINDS[cls]

    @routine(fails=Fails.DECLINES, inline=True)
    def box_whole(value: int) -> New:
        return with_bits(address(cls), value)

    @routine(inline=True)
    def unbox_whole(value: Obj) -> int:
        if kind == -8 or kind == 8:
            return word(value, VALUE)
        else:
            return load_int(value + VALUE, kind)

    @routine(fails=Fails.DECLINES, inline=True)
    def box_real(value: float) -> New:
        return with_bits(address(cls), bits_of(value) if kind == DOUBLE else bits_of_single(value))

    @routine(inline=True)
    def unbox_real(value: Obj) -> float:
        return double(value, VALUE) if kind == DOUBLE else single(value, VALUE)

    return (box_real, unbox_real) if cls in FLOATS else (box_whole, unbox_whole)


@routine(fails=Fails.DECLINES)
def any_whole(value: Obj) -> int:
    """For an int of Python's or NumPy's."""
    if has_class(value, address(int)):
        return unbox_int(value)
    kind = kind_of_class(word(value, TYPE))
    return FAILED if kind == TRUTH else load_int(value + VALUE, kind)


@routine(fails=Fails.DECLINES)
def any_real(value: Obj) -> float:
    if has_class(value, address(float)) or has_class(value, address(np.float64)):
        return double(value, VALUE)
    if has_class(value, address(np.float32)):
        return single(value, VALUE)
    whole = any_whole(value)
    return math.nan if whole == FAILED else float(whole)


@routine(inline=True)
def wrapped(value: int, kind: int) -> int:
    """What is left of it in an int of that kind."""
    spare = 64 - 8 * (-kind if kind < 0 else kind)
    return value << spare >> spare if kind < 0 else shift_down(value << spare, spare)


def _write_single_power(f: Function, base: str, exponent: str) -> str:
    # LLVM would fold some powers, with other last bits.
    f.module.declare("powf", "declare float @powf(float, float) nounwind nobuiltin")
    result = f.call("float", "powf", [("float", f.let(f"fptrunc double {x} to float")) for x in (base, exponent)])
    return f.let(f"fpext float {result} to double")


@written(_write_single_power)
def single_power(base: float, exponent: float) -> float: ...


@routine(inline=True)
def power_of_ten(exponent: int) -> float:
    """It is exact up to the 22nd."""
    result = 1.0
    for _ in range(-exponent if exponent < 0 else exponent):
        result *= 10.0
    return result


@routine(inline=True)
def double_power(base: float, exponent: float) -> float:
    product = base * base
    return product if exponent == 2.0 and is_surely_square(base, product) else pow(base, exponent)


@routine(fails=Fails.DECLINES)
def closeness(first: float, second: float, relative: float, absolute: float) -> int:
    """`np.isclose`, as 1 or 0. It declines where that might warn."""
    gap, share = magnitude(first - second), relative * magnitude(second)
    if not (magnitude(relative) < math.inf and magnitude(absolute) < math.inf):
        return FAILED
    if not (magnitude(first) < math.inf and magnitude(second) < math.inf):
        return int(first == second)
    is_plain = gap < math.inf and absolute + share < math.inf and is_silent(share, relative, second, LEAST_DOUBLE)
    return int(gap <= absolute + share or first == second) if is_plain else FAILED
