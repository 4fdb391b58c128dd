"""Complex numbers and `cmath`. A result stays virtual, as its two parts, of which neither is a NaN."""

from __future__ import annotations

import cmath
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.lowlevel.routines import Effect
from sot.methods.models.numbers import with_in_place
from sot.methods.profiling.profiles import Guess
from sot.methods.support import complexes, layout, mathematics, numbers
from sot.methods.translation import kinds
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import NUMBERS, model
from sot.methods.translation.values import Kind, Value

#: From this version on, a real operand does not become a complex one first.
_MIXES = layout.VERSION >= (3, 14)
#: NumPy's scalar is a float to all of this but its own operators.
_REALS = (*NUMBERS, np.float64)
_ANY = (complex, *_REALS)
_LESS, _AT_MOST, _EQUAL, _UNEQUAL, _GREATER, _AT_LEAST = p.FLOAT_TESTS
_COS, _SIN, _EXP = map(mathematics.from_library, ("cos", "sin", "exp"))
#: The greatest constant exponent for which the products are written out.
_MOST_FACTORS = 16


@dataclass(frozen=True)
class Complex(Kind):
    cls = complex
    has_identity: ClassVar[bool] = False
    rebuild: ClassVar[Any] = complex

    def build(self, b: Builder, *fields: Value) -> Value:
        return b.call(complexes.PyComplex_FromDoubles, *fields, cls=complex)

    def opened(self, b: Builder, value: Value) -> Value | None:
        if value.classes != {complex} or not b.may_guess(Guess.NUMBER):
            return None
        return _made(b, *_parts(b, b.expect(value, complex, Guess.NUMBER)), Guess.NUMBER)


@dataclass(frozen=True)
class _Double:
    """Its operators write the instructions."""

    b: Builder
    value: Value

    def _with(self, routine: Callable[..., Any], other: _Double) -> _Double:
        return _Double(self.b, self.b.call(routine, self.value, other.value))

    def __add__(self, other: _Double) -> _Double:
        return self._with(p.float_add, other)

    def __sub__(self, other: _Double) -> _Double:
        return self._with(p.float_subtract, other)

    def __mul__(self, other: _Double) -> _Double:
        return self._with(p.float_multiply, other)

    def __truediv__(self, other: _Double) -> _Double:
        return self._with(p.float_divide, other)

    def __neg__(self) -> _Double:
        return self.through(p.float_negate)

    def through(self, routine: Callable[..., Any], *others: _Double) -> _Double:
        return _Double(self.b, self.b.call(routine, self.value, *(each.value for each in others)))

    def where(self, condition: Value, otherwise: _Double) -> _Double:
        return _Double(self.b, self.b.call(p.either_float, condition, self.value, otherwise.value))


Parts = tuple[_Double, _Double]


def _double(b: Builder, value: Value | float) -> _Double:
    value = b.converted(value, float) if isinstance(value, Value) else b.const(value)
    return _Double(b, value if value.is_const else Value(value.register, float))


def _parts(b: Builder, value: Value) -> Parts:
    value = b.current(value)
    if value.cls is not complex:
        return _double(b, value), _double(b, 0.0)
    if value.is_const and value.const == value.const:
        return _double(b, value.const.real), _double(b, value.const.imag)
    real, imaginary = b.contents(value)[1] or [
        b.call(p.double_in, value, offset) for offset in (complexes.REAL, complexes.IMAGINARY)
    ]
    return _double(b, real), _double(b, imaginary)


def _made(b: Builder, real: _Double, imaginary: _Double, guess: Guess = Guess.MODEL) -> Value:
    b.guard(b.call(complexes.has_no_nan, real.value, imaginary.value), guess)
    return b.virtual(Complex(), real.value, imaginary.value)


def _modest(b: Builder, value: Value) -> Parts:
    x, y = _parts(b, value)
    b.guard(b.call(complexes.is_modest, x.value, y.value))
    return x, y


def _product(first: Parts, second: Parts) -> Parts:
    (a, b), (c, d) = first, second
    return a * c - b * d, a * d + b * c


def _quotient(b: Builder, x: _Double, y: _Double | None, divisor: Parts) -> Parts:
    """By Smith's method. A divisor of 0 gives NaNs."""
    c, d = divisor
    is_flat = b.call(_AT_LEAST, c.through(p.magnitude).value, d.through(p.magnitude).value)
    large, small = c.where(is_flat, d), d.where(is_flat, c)
    ratio = small / large
    scale = large + small * ratio
    if y is None:
        return x.where(is_flat, x * ratio) / scale, (-x * ratio).where(is_flat, -x) / scale
    real, imaginary = (x + y * ratio).where(is_flat, x * ratio + y), (y - x * ratio).where(is_flat, y * ratio - x)
    return real / scale, imaginary / scale


def _arithmetic(name: str, b: Builder, first: Value, second: Value) -> Value | None:
    if name in ("mul", "truediv") and not complexes.ROUNDS_PRODUCTS:
        return None
    (x, y), (c, d) = _parts(b, first), _parts(b, second)
    real_first, real_second = (_MIXES and each.cls is not complex for each in (first, second))
    if name == "add":
        return _made(b, x + c, d if real_first else y if real_second else y + d)
    if name == "sub":
        return _made(b, x - c, -d if real_first else y if real_second else y - d)
    if name == "mul":
        return _made(
            b, *((x * c, x * d) if real_first else (x * c, y * c) if real_second else _product((x, y), (c, d)))
        )
    if real_second:
        b.guard(b.call(_UNEQUAL, c.value, 0.0))
        return _made(b, x / c, y / c)
    return _made(b, *_quotient(b, x, None if real_first else y, (c, d)))


def _compare(is_equal: bool, b: Builder, first: Value, second: Value) -> Value:
    (x, y), (c, d) = (_parts(b, each if each.cls is complex else b.as_number(each)) for each in (first, second))
    same = b.call(numbers.both, b.call(_EQUAL, x.value, c.value), b.call(_EQUAL, y.value, d.value))
    return same if is_equal else b.call(p.negation, same)


for _name in ("add", "sub", "mul", "truediv"):
    model(with_in_place(_name), complex, _ANY)(partial(_arithmetic, _name))
    model(with_in_place(_name), NUMBERS, complex)(partial(_arithmetic, _name))
for _order in (operator.eq, operator.ne):
    model(_order, complex, (complex, *NUMBERS))(partial(_compare, _order is operator.eq))
    model(_order, NUMBERS, complex)(partial(_compare, _order is operator.eq))


@model(with_in_place("pow"), complex, (complex, *NUMBERS))
@model(with_in_place("pow"), NUMBERS, complex)
def power(b: Builder, base: Value, exponent: Value) -> Value:
    """A small whole exponent is a matter of squaring."""
    count = exponent.const
    if type(count) is not int or not 0 < count <= _MOST_FACTORS or not complexes.ROUNDS_PRODUCTS:
        return b.invoke(operator.pow, [base, exponent], effect=Effect.ALLOCATES, cls=complex)
    result, square = _parts(b, b.const(1.0)), _parts(b, base)
    for bit in range(count.bit_length()):
        result, square = _product(result, square) if count >> bit & 1 else result, _product(square, square)
    b.guard(b.call(complexes.is_modest, *(each.value for each in result)))
    return _made(b, *result)


@model(complex, _REALS, _REALS)
def of_reals(b: Builder, real: Value, imaginary: Value | None = None, /) -> Value:
    return _made(b, _double(b, real), _double(b, imaginary or 0.0))


model((complex, operator.pos), complex)(lambda b, value, /: value)
model(operator.truth, complex)(lambda b, value: _compare(False, b, value, b.const(0.0)))


@model(operator.neg, complex)
def negated(b: Builder, value: Value) -> Value:
    x, y = _parts(b, value)
    return _made(b, -x, -y)


@model(complex.conjugate, complex)
def conjugate(b: Builder, value: Value, /) -> Value:
    x, y = _parts(b, value)
    return _made(b, x, -y)


@model(getattr, complex, str)
def part(b: Builder, value: Value, name: Value) -> Value | None:
    return _parts(b, value)[name.const == "imag"].value if name.const in ("real", "imag") else None


@model(abs, complex)
def absolute(b: Builder, value: Value, /) -> Value:
    x, y = _modest(b, value)
    return x.through(complexes.hypot, y).value


@model(cmath.phase, _ANY)
def phase(b: Builder, value: Value, /) -> Value:
    x, y = _modest(b, value)
    angle = y.through(mathematics.atan2, x)
    # One that underflows is an error in some versions.
    size = angle.through(p.magnitude).where(b.call(_UNEQUAL, y.value, 0.0), _double(b, 1.0))
    b.guard(b.call(_GREATER, size.value, 1e-300))
    return angle.value


@model(cmath.polar, _ANY)
def polar(b: Builder, value: Value, /) -> Value:
    return b.virtual(kinds.Tuple(), absolute(b, value), phase(b, value))


def _turned(b: Builder, radius: _Double, angle: _Double) -> Value:
    return _made(b, radius * angle.through(_COS), radius * angle.through(_SIN))


@model(cmath.rect, _REALS, _REALS)
def rectangular(b: Builder, radius: Value, angle: Value, /) -> Value:
    return _turned(b, *_modest(b, of_reals(b, radius, angle)))


@model(cmath.exp, _ANY)
def exponential(b: Builder, value: Value, /) -> Value:
    x, y = _modest(b, value)
    b.guard(b.call(_LESS, x.value, 700.0))
    return _turned(b, x.through(_EXP), y)


def _in_cpython(function: Any, cls: type, b: Builder, value: Value, /) -> Value:
    return b.invoke(function, [value], effect=Effect.ALLOCATES, cls=cls)


for _name in "sqrt log log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh isnan isinf isfinite".split():
    _function = getattr(cmath, _name)
    model(_function, _ANY)(partial(_in_cpython, _function, bool if _name.startswith("is") else complex))
