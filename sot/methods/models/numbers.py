"""Arithmetic, comparisons and truth of ints, floats and bools. An int that outgrows 64 bits is left to CPython."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from sot.methods.lowlevel import primitives as p
from sot.methods.profiling.probes import Big
from sot.methods.support import complexes, mathematics, numbers
from sot.methods.translation.builder import Builder
from sot.methods.translation.operations import likely
from sot.methods.translation.registry import INTS, NUMBERS, model
from sot.methods.translation.values import Number, Value

ORDERS = tuple(getattr(operator, name) for name in "lt le eq ne gt ge".split())
#: How many operations back the source of an operand is looked for.
_REACH = 8


def with_in_place(name: str) -> tuple[Any, Any]:
    return getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")


def _checked(routine: Any, fits: Any, b: Builder, first: Value, second: Value) -> Value | None:
    if Big in b.expected:
        return None
    b.guard(b.call(fits, first, second))
    return b.call(routine, first, second)


def _mixed(routine: Any, divides: bool, b: Builder, first: Value, second: Value) -> Value | None:
    """Where at least one is, or may be, a float."""
    if first.cls in INTS and second.cls in INTS:
        return None
    if divides:
        b.guard(b.call(p.FLOAT_TESTS[3], second, 0.0))
    if float in (first.cls, second.cls):
        return b.call(routine, first, second)
    first, second = b.as_number(first), b.as_number(second)
    is_int = b.call(numbers.both, Value(first.is_int, bool), Value(second.is_int, bool))
    result = b.call(numbers.without_negative_zero, b.call(routine, first, second), is_int)
    b.guard(b.call(numbers.stays_exact, result, is_int))
    return Value(result.register, Number, is_int=is_int.register)


for _name, _on_ints, _fits, _on_floats in (
    ("add", p.add, p.sum_fits, p.float_add),
    ("sub", p.subtract, p.difference_fits, p.float_subtract),
    ("mul", p.multiply, p.product_fits, p.float_multiply),
    ("floordiv", numbers.floor_divide, numbers.can_divide, numbers.float_floor_divide),
    ("mod", numbers.remainder, numbers.can_divide, numbers.float_remainder),
):
    model(with_in_place(_name), INTS, INTS)(partial(_checked, _on_ints, _fits))
    model(with_in_place(_name), NUMBERS, NUMBERS)(partial(_mixed, _on_floats, _fits is numbers.can_divide))
model(with_in_place("lshift"), INTS, INTS)(partial(_checked, numbers.shift_left, numbers.can_shift_up))


@model(with_in_place("rshift"), INTS, INTS)
def shift_right(b: Builder, value: Value, count: Value) -> Value:
    b.guard(b.call(p.at_least, count, 0))
    return b.call(numbers.shift_right, value, count)


def _bitwise(routine: Any, b: Builder, first: Value, second: Value) -> Value:
    result = b.call(routine, first, second)
    return b.call(p.low_bit, result) if first.cls is second.cls is bool else result


for _name, _routine in (("and", p.bit_and), ("or", p.bit_or), ("xor", p.bit_xor)):
    model(with_in_place(_name), INTS, INTS)(partial(_bitwise, _routine))


@model(with_in_place("truediv"), NUMBERS, NUMBERS)
def divide(b: Builder, first: Value, second: Value) -> Value:
    if float not in (first.cls, second.cls):
        first, second = b.as_number(first), b.as_number(second)
    b.guard(b.call(p.FLOAT_TESTS[3], second, 0.0))
    return b.call(p.float_divide, first, second)


@model(with_in_place("pow"), NUMBERS, NUMBERS)
def power(b: Builder, base: Value, exponent: Value) -> Value | None:
    if b.expected - {int, float}:
        return None
    if base.cls is float and exponent.const == 2:
        return b.call(mathematics.square, base)
    if float in (base.cls, exponent.cls) or (exponent.is_const and exponent.const < 0):
        return b.call(numbers.float_power, base, exponent)
    if Number in (base.cls, exponent.cls) or float in b.expected:
        return None
    if exponent.const == 2:
        return _checked(p.multiply, p.product_fits, b, base, base)
    return b.call(numbers.int_power, base, exponent)


def compare(order: Callable[[Any, Any], Any], b: Builder, first: Value, second: Value) -> Value:
    if first.is_const and second.is_const:
        return b.const(order(first.const, second.const))
    if first.cls in INTS and second.cls in INTS:
        return b.call(p.INT_TESTS[ORDERS.index(order)], first, second)
    first, second = b.as_number(first), b.as_number(second)
    return b.call(p.FLOAT_TESTS[ORDERS.index(order)], _compared(b, first, second), second)


def _compared(b: Builder, value: Value, bound: Value) -> Value:
    """The absolute value of a complex number costs more than a test of it needs."""
    for op in b.block.ops[-_REACH:]:
        if op.result is value.register and op.callee is complexes.hypot:
            return b.call(complexes.against, *(Value(each, float) for each in op.args), bound)
    return value


for _order in ORDERS:
    model(_order, NUMBERS, NUMBERS)(partial(compare, _order))


@model(operator.truth, NUMBERS)
def truth(b: Builder, value: Value) -> Value:
    return b.unboxed(value) if value.cls is bool else compare(operator.ne, b, value, b.const(0))


@model(operator.truth, type(None))
def truth_of_none(b: Builder, value: Value) -> Value:
    return b.const(False)


@model(operator.neg, NUMBERS)
def negate(b: Builder, value: Value) -> Value | None:
    if value.cls in INTS:
        return _checked(p.subtract, p.difference_fits, b, b.const(0), value)
    result = b.call(p.float_negate, value)
    if not value.is_int:
        return result
    result = b.call(numbers.without_negative_zero, result, Value(value.is_int, bool))
    return dataclasses.replace(result, cls=Number, is_int=value.is_int)


@model(operator.invert, int)
def invert(b: Builder, value: Value) -> Value:
    return b.call(p.bit_xor, value, -1)


def choose(b: Builder, condition: Value, yes: Value, no: Value) -> Value | None:
    """One of two numbers, with no branch."""
    yes, no = b.unboxed(yes), b.unboxed(no)
    if yes.cls is no.cls is not Number:
        either = {int: p.either_int, float: p.either_float, bool: p.either_bool}[yes.cls]  # type: ignore[index]
        return b.call(either, condition, yes, no)
    if bool in (yes.cls, no.cls):
        return None
    yes, no = b.as_number(yes), b.as_number(no)
    flag = b.call(p.either_bool, condition, Value(yes.is_int, bool), Value(no.is_int, bool))
    return Value(b.call(p.either_float, condition, yes, no).register, Number, is_int=flag.register)


def _extreme(order: Any, b: Builder, first: Value, second: Value, *rest: Value) -> Value | None:
    best: Value | None = first
    if not all(likely(b, each) in NUMBERS for each in rest):
        return None
    for each in (second, *rest):
        each = b.expect(each, likely(b, each) or object)
        best = best and choose(b, compare(order, b, each, best), each, best)
    return best


model(min, NUMBERS, NUMBERS)(partial(_extreme, operator.lt))
model(max, NUMBERS, NUMBERS)(partial(_extreme, operator.gt))
