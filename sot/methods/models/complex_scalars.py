"""NumPy's `complex128`. Where nothing could warn, it adds and multiplies as a `complex` does."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.models.arrays import element_at
from sot.methods.models.complexes import Complex
from sot.methods.models.numbers import with_in_place
from sot.methods.models.scalars import plain, typed
from sot.methods.support import arrays, complex_scalars, complexes
from sot.methods.translation import operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import NUMBERS, model
from sot.methods.translation.values import Kind, Value

_OPERANDS = (np.complex128, complex, np.float64, np.int64, *NUMBERS)


@dataclass(frozen=True)
class ComplexScalar(Kind):
    """Its fields are its two parts, of which neither is a NaN."""

    cls = np.complex128
    has_identity: ClassVar[bool] = False
    rebuild: ClassVar[Any] = np.complex128

    def build(self, b: Builder, *fields: Value) -> Value:
        return b.call(complex_scalars.new_scalar, *fields, cls=np.complex128)


def _parts(b: Builder, value: Value) -> list[Value]:
    if value.cls not in (complex, np.complex128):
        return [Value(b.converted(plain(b, value), float).register, float), b.const(0.0)]
    offsets = complexes.REAL, complexes.IMAGINARY
    return list(b.contents(value)[1]) or [b.call(p.double_in, value, offset) for offset in offsets]


def _tame(b: Builder, value: Value) -> Value:
    """The equal `complex`."""
    for part in (parts := _parts(b, value)):
        b.guard(b.call(complex_scalars.is_tame, part))
    return b.virtual(Complex(), *parts)


def _arithmetic(function: Any, b: Builder, /, *values: Value) -> Value | None:
    first, last = values[0].cls, values[-1].cls
    is_numpys = np.complex128 in (first, last) or (first in (np.float64, np.int64) and last is complex)
    if not is_numpys or (function is operator.mul and not complex_scalars.ROUNDS_PRODUCTS):
        return None
    result = operations.modelled(b, function, [_tame(b, each) for each in values])
    return b.virtual(ComplexScalar(), *b.contents(result)[1]) if isinstance(result, Value) else None


for _name in ("add", "sub", "mul"):
    _write = partial(_arithmetic, with_in_place(_name)[0])
    model(with_in_place(_name), _OPERANDS, np.complex128)(_write)
    model(with_in_place(_name), np.complex128, _OPERANDS)(_write)
    model(with_in_place(_name), (np.float64, np.int64), complex)(_write)
model(operator.neg, np.complex128)(partial(_arithmetic, operator.neg))
model((np.conjugate, np.complex128.conjugate), np.complex128)(partial(_arithmetic, complex.conjugate))


@model(abs, np.complex128)
def absolute(b: Builder, value: Value, /) -> Value:
    return typed(b, operations.apply(b, abs, _tame(b, value)), np.float64)


@model(getattr, np.complex128, str)
def part(b: Builder, value: Value, name: Value) -> Value | None:
    return typed(b, _parts(b, value)[name.const == "imag"], np.float64) if name.const in ("real", "imag") else None


@model(operator.getitem, np.ndarray, is_first=True)
def item(b: Builder, array: Value, key: Value) -> Value | None:
    if b.expected != {np.complex128} or not (found := element_at(b, array, key)):
        return None
    place = found.holding(b, np.complex128).place(b)
    parts = [b.call(p.double, place, offset) for offset in (0, 8)]
    b.guard(b.call(complexes.has_no_nan, *parts))
    return b.virtual(ComplexScalar(), *parts)


@model(operator.setitem, np.ndarray, object, (complex, np.complex128))
def set_item(b: Builder, array: Value, key: Value, value: Value) -> Value | None:
    if not (found := element_at(b, array, key)):
        return None
    parts = _parts(b, value)
    b.guard(b.call(arrays.is_writable, found.flags))
    place = found.holding(b, np.complex128).place(b)
    for offset, each in zip((0, 8), parts):
        b.call(p.set_double, place, offset, each)
    return b.const(None)
