"""Arithmetic on vectors of a few elements, such as points and colours. Their elements live in registers.

Only what gives NumPy's very bits is done here. For all else the vector is made.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.models import arrays, scalars, sequences, ufuncs
from sot.methods.models.arrays import Strided
from sot.methods.models.numbers import ORDERS, with_in_place
from sot.methods.models.scalars import ANY_NUMBER, as_likely, bits_of, cast, plain, typed
from sot.methods.profiling.probes import Sample, Vector
from sot.methods.support import arrays as fields
from sot.methods.support import mathematics, short_vectors
from sot.methods.support.scalars import FLOATS, KINDS, WHOLE
from sot.methods.translation import kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.calls import items_of
from sot.methods.translation.registry import model
from sot.methods.translation.values import Kind, Value

_OPERAND = (np.ndarray, *ANY_NUMBER)
#: From the builder and one element of each operand.
_OnElements = Callable[..., Value | None]
first_model = partial(model, is_first=True)


@dataclass(frozen=True)
class Short(Kind):
    """Its fields are its elements."""

    element: Any
    cls = np.ndarray

    def rebuild(self, *elements: Any) -> Any:
        return np.array(elements, self.element)

    def build(self, b: Builder, *elements: Value) -> Value:
        bits = [bits_of(b, each) for each in elements]
        made = b.call(short_vectors.making(len(bits)), b.const(np.dtype(self.element)), *bits, cls=np.ndarray)
        b.attempt.note_array(made, Sample(self.element, (len(bits),)))
        return made


def _held(b: Builder, vector: Value) -> Sequence[Value]:
    """The elements of one that is virtual."""
    kind, elements = b.contents(vector)
    return elements if isinstance(kind, Short) else ()


def _form(b: Builder, value: Value) -> Vector | None:
    if elements := _held(b, value):
        return Vector(elements[0].cls, len(elements))
    sample = b.attempt.sample(b.current(value))
    return sample and sample.vector


def _places(b: Builder, whole: Strided | None, form: Vector) -> list[Strided] | None:
    if whole is None or len(whole.shape) != 1 or form.element not in KINDS or whole.element not in (None, form.element):
        return None
    b.guard(b.call(p.equal, whole.shape[0], form.length))
    whole = whole.holding(b, form.element)
    starts = (b.call(fields.further, whole.data, k, whole.strides[0]) for k in range(form.length))
    return [whole._replace(data=start, shape=(), strides=()) for start in starts]


def _elements(b: Builder, vector: Value, otherwise: Vector | None = None) -> Sequence[Value] | None:
    if elements := _held(b, vector):
        return elements
    form = _form(b, vector) or otherwise
    places = form and _places(b, arrays.strided(b, vector, 1), form)
    return [each.load(b) for each in places] if places else None


def _made(b: Builder, elements: Sequence[Value | None] | None) -> Value | None:
    found = [b.unboxed(each) for each in elements or () if each and each.cls in KINDS]
    return b.virtual(Short(found[0].cls), *found) if found and len(found) == len(elements or ()) else None


def _mapped(on_elements: _OnElements, b: Builder, values: Sequence[Value]) -> list[Value] | None:
    """For a result that has always been one kind of short vector."""
    # A unary operator has no probe.
    form = b.probe.vector if b.expected else _form(b, values[0])
    if not form or b.expected - {np.ndarray} or not any(each.cls is np.ndarray for each in values):
        return None
    rows = [_elements(b, each, form) if each.cls is np.ndarray else [each] * form.length for each in values]
    if any(row is None or len(row) != form.length for row in rows):
        return None
    results = [on_elements(b, *column) for column in zip(*rows)]
    return results if all(each and each.cls is form.element for each in results) else None  # type: ignore[return-value]


def _elementwise(on_elements: _OnElements, b: Builder, /, *values: Value) -> Value | None:
    return _made(b, _mapped(on_elements, b, values))


def _store(b: Builder, target: Strided | None, elements: Sequence[Value]) -> bool:
    form = Vector(elements[0].cls, len(elements))
    if not target or not (places := _places(b, target, form)):
        return False
    b.guard(b.call(fields.is_writable, target.flags))
    b.guard(b.call(p.unequal, target.strides[0], 0))
    for place, bits in zip(places, [bits_of(b, each) for each in elements]):
        b.call(short_vectors.put, place.place(b), np.dtype(form.element).itemsize, bits)
    return True


def _in_place(on_elements: _OnElements, b: Builder, target: Value, other: Value, /) -> Value | None:
    if not (results := _mapped(on_elements, b, [target, other])):
        return None
    if _held(b, target):
        b.update(b.current(target), b.heap[b.current(target)].kind, *results)
        return target
    return target if _store(b, arrays.strided(b, target, 1), results) else None


def _squared(b: Builder, base: Value, exponent: Value) -> Value | None:
    """Other powers of arrays need not round as those of scalars do."""
    is_square = type(exponent.const) is int and exponent.const == 2 and base.cls is not np.bool_
    return scalars.arithmetic(operator.mul, b, base, base) if is_square else None


_OPERATORS: dict[str, _OnElements] = {"pow": _squared} | {
    name: partial(scalars.arithmetic, with_in_place(name)[0])
    for name in "add sub mul truediv floordiv mod and or".split()
}
for _name, _on_elements in _OPERATORS.items():
    _usual, _updating = with_in_place(_name)
    model(_usual, np.ndarray, _OPERAND)(partial(_elementwise, _on_elements))
    model((_usual, _updating), ANY_NUMBER, np.ndarray)(partial(_elementwise, _on_elements))
    model(_updating, np.ndarray, _OPERAND)(partial(_in_place, _on_elements))
_function: Any
for _function in ORDERS:
    for _patterns in ((np.ndarray, _OPERAND), (ANY_NUMBER, np.ndarray)):
        model(_function, *_patterns)(partial(_elementwise, partial(scalars.compare, _function)))
for _function in (operator.neg, operator.invert, abs):
    model(_function, np.ndarray)(partial(_elementwise, partial(scalars.arithmetic, _function)))


def _unary(on_elements: _OnElements, b: Builder, vector: Value, /) -> Value | None:
    return _elementwise(on_elements, b, vector)


for _function in (np.sqrt, np.absolute, np.square, np.floor, np.ceil, np.rint, np.sign, np.isnan, np.isfinite):
    model(_function, np.ndarray)(partial(_unary, partial(ufuncs.apply, _function)))


def _extreme(order: Any, b: Builder, first: Value, second: Value) -> Value | None:
    """Which NaN or zero NumPy takes depends on the CPU."""
    if (form := b.probe.vector) is None or form.element not in (*FLOATS, *WHOLE):
        return None
    first, second = (plain(b, cast(b, each, form.element)) for each in (first, second))
    if form.element in FLOATS:
        b.guard(b.call(short_vectors.are_ordered, first, second))
    return typed(b, operations.apply(b, order, first, second), form.element)


def _pairwise(order: Any, b: Builder, first: Value, second: Value, /) -> Value | None:
    return _elementwise(partial(_extreme, order), b, first, second) if _promote_plainly(b, first, second) else None


def _promote_plainly(b: Builder, *values: Value) -> bool:
    """Whether each has the class of the result's elements, or is a Python number that takes it."""
    element = b.probe.vector and b.probe.vector.element
    forms = [_form(b, each) for each in values if each.cls is np.ndarray]
    weak = (int, float, element) if element in FLOATS else (int, element)
    return all(x and x.element is element for x in forms) and all(x.cls in (np.ndarray, *weak) for x in values)


model(np.minimum, _OPERAND, _OPERAND)(partial(_pairwise, min))
model(np.maximum, _OPERAND, _OPERAND)(partial(_pairwise, max))


@model((np.clip, np.ndarray.clip), np.ndarray, _OPERAND, _OPERAND)
def clip(b: Builder, vector: Value, low: Value, high: Value, /) -> Value | None:
    def on_elements(b: Builder, value: Value, low: Value, high: Value) -> Value | None:
        raised = _extreme(max, b, value, low)
        return raised and _extreme(min, b, raised, high)

    return _elementwise(on_elements, b, vector, low, high) if _promote_plainly(b, vector, low, high) else None


# Making them, and their elements


@model(np.ndarray.copy, np.ndarray)
def copy(b: Builder, vector: Value, /) -> Value | None:
    return _made(b, _elements(b, vector))


@model(np.ndarray.astype, np.ndarray)
def as_type(b: Builder, vector: Value, cls: Value, /) -> Value | None:
    form, elements = b.probe.vector, _elements(b, vector)
    is_named = form and any(cls.const is each for each in (int, float, bool, form.element))
    return (
        _made(b, [scalars.construct(np.dtype(cls.const).type, b, x) for x in elements])
        if is_named and elements
        else None
    )


def _constant(number: float, b: Builder, length: Value, /) -> Value | None:
    if not (form := b.probe.vector):
        return None
    b.guard(b.call(p.equal, length, form.length))
    return _made(b, [cast(b, b.const(number), np.float64)] * form.length)


first_model(np.zeros, int)(partial(_constant, 0.0))
first_model(np.ones, int)(partial(_constant, 1.0))


@first_model(len, np.ndarray)
def length(b: Builder, vector: Value, /) -> Value | None:
    return b.const(len(elements)) if (elements := _held(b, vector)) else None


@first_model(operator.getitem, np.ndarray)
def item(b: Builder, vector: Value, key: Value) -> Value | None:
    if not (elements := _held(b, vector)) or not (index := as_likely(b, key, (int, *WHOLE))):
        return None
    row = b.virtual(kinds.Tuple(), *[plain(b, each) for each in elements])
    return typed(b, sequences.item(b, row, plain(b, index)), b.heap[b.current(vector)].kind.element)  # type: ignore[attr-defined]


@first_model(operator.setitem, np.ndarray, int, ANY_NUMBER)
def set_item(b: Builder, vector: Value, index: Value, value: Value) -> Value | None:
    elements = list(_held(b, vector))
    if not (index.is_const and -len(elements) <= index.const < len(elements)):
        return None
    if not (cls := elements[0].cls) or not (cls in FLOATS or value.cls in (int, cls)) or cls is np.bool_:
        return None
    elements[index.const] = cast(b, value, cls)
    b.update(b.current(vector), Short(cls), *elements)
    return b.const(None)


@model(operator.setitem, np.ndarray, object, np.ndarray)
def set_row(b: Builder, array: Value, key: Value, vector: Value) -> Value | None:
    if not (indices := arrays.indices_of(b, key)) or not (elements := _elements(b, vector)):
        return None
    whole = arrays.strided(b, array, 1 + sum(isinstance(each, Value) for each in indices))
    is_stored = whole and len(indices) <= len(whole.shape) and _store(b, whole.indexed(b, indices), elements)
    return b.const(None) if is_stored else None


@first_model(tuple, np.ndarray)
def as_tuple(b: Builder, vector: Value, /) -> Value | None:
    return b.virtual(kinds.Tuple(), *elements) if (elements := _elements(b, vector)) else None


@first_model((np.array, np.asarray), tuple)
def from_tuple(b: Builder, items: Value, /) -> Value | None:
    given = items_of(b, items)
    is_real = given and b.probe.vector and all(each.cls in (float, np.float64) for each in given)
    return _made(b, [cast(b, each, np.float64) for each in given]) if is_real and given else None


# Sums and products


def _folded(function: Any, b: Builder, values: Sequence[Value]) -> Value | None:
    total: Value | None = values[0]
    for each in values[1:]:
        total = total and scalars.arithmetic(function, b, total, each)
    return total


@first_model((np.sum, np.ndarray.sum), np.ndarray)
def total(b: Builder, vector: Value, /) -> Value | None:
    elements = _held(b, vector)
    return _folded(operator.add, b, [*elements, b.const(0.0)]) if elements and elements[0].cls in FLOATS else None


def _tested(combine: Any, b: Builder, vector: Value, /) -> Value | None:
    elements = _held(b, vector)
    return _folded(combine, b, elements) if elements and elements[0].cls is np.bool_ else None


first_model((np.any, np.ndarray.any), np.ndarray)(partial(_tested, operator.or_))
first_model((np.all, np.ndarray.all), np.ndarray)(partial(_tested, operator.and_))


def _start(b: Builder, vector: Value) -> Value:
    """The address of its elements, or 0 where NumPy would have them in a new array."""
    if _held(b, vector) or not (whole := arrays.strided(b, vector, 1)):
        return b.const(0)
    is_packed = b.call(p.equal, whole.strides[0], b.call(fields.item_size, whole.dtype))
    return b.call(p.either_int, is_packed, whole.data, 0)


def _dot(b: Builder, first: Sequence[Value] | None, second: Sequence[Value] | None, *starts: Value) -> Value | None:
    if not (first and second and len(first) == len(second) and (cls := first[0].cls) and cls is second[0].cls):
        return None
    if cls not in FLOATS:
        return None
    for pair in zip(first, second):
        # It leaves where the product would warn.
        scalars.arithmetic(operator.mul, b, *pair)
    bits = [bits_of(b, each) for each in (*first, *second)]
    b.call(short_vectors.dot(cls, len(first)), out := b.call(p.scratch, 1), *starts, *bits)
    result = scalars.loaded(b, out, cls)
    b.guard(b.call(mathematics.is_finite, result))
    return result


@model((np.dot, np.ndarray.dot, operator.matmul), np.ndarray, np.ndarray)
def dot(b: Builder, first: Value, second: Value, /) -> Value | None:
    if not (form := _form(b, first) or _form(b, second)) or b.expected != {form.element} or form.element not in FLOATS:
        return None
    for each in (first, second):
        # BLAS adds in another order along a vector with gaps.
        if not _held(b, each) and (whole := arrays.strided(b, each, 1)):
            b.guard(b.call(p.equal, whole.strides[0], np.dtype(form.element).itemsize))
    return _dot(b, _elements(b, first, form), _elements(b, second, form), _start(b, first), _start(b, second))


@model(np.linalg.norm, np.ndarray)
def norm(b: Builder, vector: Value, /) -> Value | None:
    if not _held(b, vector) and _form(b, vector) and (whole := arrays.strided(b, vector, 1)):
        b.guard(b.call(p.greater, whole.strides[0], 0))
    elements = _elements(b, vector)
    square = elements and _dot(b, elements, elements, *[_start(b, vector)] * 2)
    return ufuncs.apply(np.sqrt, b, square) if square else None


@model(np.cross, np.ndarray, np.ndarray)
def cross(b: Builder, first: Value, second: Value, /) -> Value | None:
    form = b.probe.vector
    x, y = (_elements(b, each, form) if form else None for each in (first, second))
    if not (x and y and len(x) == len(y) == 3 and x[0].cls is y[0].cls is not np.bool_):
        return None
    times, minus = (partial(scalars.arithmetic, each, b) for each in (operator.mul, operator.sub))
    return _made(b, [minus(times(x[i], y[j]), times(x[j], y[i])) for i, j in ((1, 2), (2, 0), (0, 1))])  # type: ignore[arg-type]


@model(np.array_equal, np.ndarray, np.ndarray)
def are_equal(b: Builder, first: Value, second: Value, /) -> Value | None:
    x, y = _elements(b, first), _elements(b, second)
    tests = [scalars.compare(operator.eq, b, *pair) for pair in zip(x, y)] if x and y and len(x) == len(y) else []
    found = _folded(operator.and_, b, list(filter(None, tests))) if tests else None
    return found and plain(b, found)
