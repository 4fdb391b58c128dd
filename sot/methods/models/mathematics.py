"""The builtins on numbers, and `math`."""

from __future__ import annotations

import dataclasses
import math
import operator
from functools import partial
from typing import Any

from sot.methods.lowlevel import primitives as p
from sot.methods.profiling.probes import Big
from sot.methods.support import mathematics as m
from sot.methods.support import numbers, sums
from sot.methods.translation import kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import INTS, NUMBERS, model
from sot.methods.translation.values import Number, Value

_EQUAL, _UNEQUAL = p.FLOAT_TESTS[2:4]


@model(abs, NUMBERS)
def absolute(b: Builder, value: Value, /) -> Value:
    if value.cls in INTS:
        return b.call(m.absolute, value)
    return dataclasses.replace(b.call(p.magnitude, value), cls=value.cls, is_int=value.is_int)


def _whole(rounding: Any, b: Builder, value: Value, /) -> Value | None:
    if Big in b.expected:
        return None
    if value.cls in INTS:
        return b.converted(value, int)
    return b.call(m.truncated, b.call(rounding, value) if rounding else value)


for _callee, _rounding in (
    ((int, math.trunc), None),
    (math.floor, p.floor),
    (math.ceil, m.ceiling),
    (round, m.nearest),
):
    model(_callee, NUMBERS)(partial(_whole, _rounding))


@model(float, NUMBERS)
def as_float(b: Builder, value: Value, /) -> Value:
    return value if value.cls is float else Value(b.converted(value, float).register, float)


@model(float, str)
def float_of_text(b: Builder, text: Value, /) -> Value | None:
    is_infinite = text.is_const and text.const.lower().lstrip("+-") in ("inf", "infinity") and text.const[1:2].isalpha()
    return b.const(float(text.const)) if is_infinite else None


@model(bool)
def as_bool(b: Builder, value: Value, /) -> Value:
    return operations.truth(b, value)


@model(operator.pos, (int, float, Number))
def positive(b: Builder, value: Value, /) -> Value:
    return value


@model(divmod, NUMBERS, NUMBERS)
def quotient_and_rest(b: Builder, first: Value, second: Value, /) -> Value:
    return b.virtual(
        kinds.Tuple(), *(operations.apply(b, each, first, second) for each in (operator.floordiv, operator.mod))
    )


@model(pow, NUMBERS, NUMBERS, INTS)
def power(b: Builder, base: Value, exponent: Value, modulus: Value | None = None, /) -> Any:
    if modulus is None:
        return operations.modelled(b, operator.pow, [base, exponent])
    return b.call(m.modular_power, base, exponent, modulus) if base.cls in INTS and exponent.cls in INTS else None


def _on_floats(routine: Any, count: int, b: Builder, /, *values: Value) -> Value | None:
    if len(values) != count:
        return None
    result = b.call(routine, *values)
    b.guard(b.call(m.is_finite, result))
    return result


_IN_LIBRARY = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp exp2 expm1 log log2 log10 log1p erf erfc"
for _name in _IN_LIBRARY.split():
    model(getattr(math, _name), NUMBERS)(partial(_on_floats, m.from_library(_name), 1))
_routine: Any
for _name, _routine in (("atan2", m.atan2), ("pow", numbers.pow), ("fmod", numbers.fmod)):
    model(getattr(math, _name), NUMBERS, NUMBERS)(partial(_on_floats, _routine, 2))


def _direct(routine: Any, b: Builder, /, *values: Value) -> Value | None:
    return b.call(routine, *values) if len(values) == len(routine.parameters) else None


for _name, _routine in (
    ("sqrt", m.square_root),
    ("fabs", p.magnitude),
    ("isfinite", m.is_finite),
    ("copysign", p.copysign),
):
    model(getattr(math, _name), NUMBERS, NUMBERS)(partial(_direct, _routine))
model(math.gcd, INTS, INTS)(partial(_direct, m.gcd))
model(math.isqrt, INTS)(partial(_direct, m.isqrt))


@model(math.log, NUMBERS, NUMBERS)
def logarithm(b: Builder, value: Value, base: Value, /) -> Value:
    return operations.apply(b, operator.truediv, *(operations.apply(b, math.log, each) for each in (value, base)))


@model(math.hypot, NUMBERS, NUMBERS, NUMBERS)
def norm(b: Builder, /, *values: Value) -> Value | None:
    return b.call(sums.hypot(len(values)), *values) if len(values) in (2, 3) else None


@model(math.dist, (list, tuple), (list, tuple))
def distance(b: Builder, first: Value, second: Value, /) -> Value:
    return b.call(sums.distance, first, second)


@model(math.fsum, (list, tuple))
def exact_sum(b: Builder, items: Value, /) -> Value:
    return b.call(sums.exact_sum, items)


@model(math.isnan, NUMBERS)
def is_nan(b: Builder, value: Value, /) -> Value:
    return b.call(_UNEQUAL, value, value)


@model(math.isinf, NUMBERS)
def is_infinite(b: Builder, value: Value, /) -> Value:
    return b.call(_EQUAL, b.call(p.magnitude, value), math.inf)


@model(math.radians, NUMBERS)
def radians(b: Builder, value: Value, /) -> Value:
    return b.call(p.float_multiply, value, math.pi / 180)


@model(math.degrees, NUMBERS)
def degrees(b: Builder, value: Value, /) -> Value:
    return b.call(p.float_multiply, value, 180 / math.pi)


@model(operator.index, int)
def index(b: Builder, value: Value, /) -> Value:
    return value


@model(int.bit_length, INTS)
def bit_length(b: Builder, value: Value, /) -> Value:
    return b.call(m.bit_length, b.call(m.absolute, value))


@model(int.bit_count, INTS)
def bit_count(b: Builder, value: Value, /) -> Value:
    return b.call(m.bit_count, b.call(m.absolute, value))
