"""Operators and ufuncs on vectors and matrices, where NumPy spends longer on getting to its inner loop than in it.

That loop is called with the arguments that NumPy would give it, so the bits are the same.
"""

from __future__ import annotations

import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.models import arrays, short_vectors, ufuncs  # noqa: F401 - those of short vectors are tried first
from sot.methods.models.arrays import Strided
from sot.methods.models.numbers import with_in_place
from sot.methods.models.scalars import ANY_NUMBER, bits_of, cast
from sot.methods.profiling.probes import Sample
from sot.methods.support import vectors, whole_arrays
from sot.methods.support.arrays import is_writable
from sot.methods.support.scalars import FLOATS, KINDS
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import model
from sot.methods.translation.values import Value

_OPERAND = (np.ndarray, *ANY_NUMBER)
#: On more elements than this NumPy's own cost is slight, and it reuses temporaries and lets other threads run.
_MOST = 4000


def _result(b: Builder) -> Sample | None:
    sample = b.probe.sample if b.expected == {np.ndarray} else None
    return sample if sample and len(sample.shape) in (1, 2) and b.probe.longest <= _MOST else None


def _held_as(b: Builder, array: Value, sample: Sample) -> Strided | None:
    whole = arrays.strided(b, array, len(sample.shape)) if sample.element in KINDS else None
    if whole is None or whole.element not in (None, sample.element):
        return None
    b.guard(b.call(vectors.is_aligned, whole.flags))
    return whole.holding(b, sample.element)


def _element(b: Builder, array: Value) -> type | None:
    return sample.element if (sample := b.attempt.sample(array)) else None


def _size(cls: Any) -> int:
    return int(np.dtype(cls).itemsize)


def _flat(b: Builder, whole: Strided) -> tuple[Value, Value]:
    """The count of its elements, and the one stride between them."""
    if len(whole.shape) == 2:
        b.guard(b.call(p.equal, whole.strides[1], size := _size(whole.element)))
        b.guard(b.call(p.equal, whole.strides[0], b.call(p.multiply, whole.shape[1], size)))
    return reduce(partial(b.call, p.multiply), whole.shape), whole.strides[-1]


def _apply(ufunc: np.ufunc, b: Builder, /, *values: Value) -> Value | None:
    values = tuple(x if x.cls is not np.ndarray or arrays.viewed(b, x) else b.boxed(x) for x in values)
    given = [each for each in values if each.cls is np.ndarray]
    # A unary operator has no probe.
    result = _result(b) if b.expected or not given else b.attempt.sample(given[0])
    if len(values) != ufunc.nin or not given or not result or len(result.shape) not in (1, 2):
        return None
    samples = {each: b.attempt.sample(each) or result for each in given}
    if any(x.shape != result.shape or not (x.is_packed or len(x.shape) == 1) for x in samples.values()):
        return None
    loop = ufuncs.loop_classes(ufunc, [Value(None, samples[x].element) if x in samples else x for x in values])
    if not loop or any(samples[x].element not in KINDS for x in given):
        return None
    if not (run := whole_arrays.mapping(ufunc, loop, tuple(x in samples for x in values), len(result.shape))):
        return None
    wholes = {(x, cls): _converted(b, x, samples[x], cls) for x, cls in zip(values, loop) if x in samples}
    if not (first := next(iter(wholes.values()))) or not all(wholes.values()):
        return None
    words: list[Value | int] = []
    for value, cls in zip(values, loop):
        if whole := wholes.get((value, cls)):
            for pair in zip(whole.shape, first.shape) if whole is not first else ():
                b.guard(b.call(p.equal, *pair))
            words += [whole.place(b), _flat(b, whole)[1]]
        else:
            words += [bits_of(b, cast(b, value, cls)), 0]
    made = b.call(run, _flat(b, first)[0], *first.shape, *words, cls=np.ndarray)
    b.attempt.note_array(made, result._replace(element=loop[-1], is_packed=True))
    return made


def _converted(b: Builder, array: Value, sample: Sample, cls: type) -> Strided | None:
    whole = _held_as(b, array, sample)
    if not whole or sample.element is cls:
        return whole
    wide = b.make(np.ndarray.astype, [array, b.const(np.dtype(cls))], np.ndarray)
    return _held_as(b, wide, sample._replace(element=cls))


def _power(b: Builder, base: Value, exponent: Value, /) -> Value | None:
    is_square = type(exponent.const) is int and exponent.const == 2
    sample = b.attempt.sample(base)
    return _apply(np.square, b, base) if is_square and sample and sample.element in FLOATS else None


def _assign(b: Builder, target: Strided, source: Strided) -> None:
    for pair in zip(target.shape, source.shape):
        b.guard(b.call(p.equal, *pair))
    (count, step), (_, source_step) = _flat(b, target), _flat(b, source)
    b.guard(b.call(is_writable, target.flags))
    places = target.place(b), step, source.place(b), source_step, count
    b.guard(b.call(whole_arrays.can_copy, *places))
    b.call(whole_arrays.copy, *places, _size(target.element))


def _in_place(ufunc: np.ufunc, b: Builder, target: Value, other: Value, /) -> Value | None:
    """Through a new array, so that nothing has been written if NumPy would warn."""
    result, target = _result(b), b.current(target) if arrays.viewed(b, target) else b.boxed(target)
    if not result or not (made := _apply(ufunc, b, target, other)) or _element(b, made) is not result.element:
        return None
    if not ((into := _held_as(b, target, result)) and (source := _held_as(b, made, result))):
        return None
    _assign(b, into, source)
    return target


_OPERATORS: dict[str, Any] = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide}
_OPERATORS |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_COMPARISONS = {"lt": np.less, "le": np.less_equal, "eq": np.equal}
_COMPARISONS |= {"gt": np.greater, "ge": np.greater_equal, "ne": np.not_equal}
_ufunc: Any
for _name, _ufunc in _OPERATORS.items():
    _usual, _updating = with_in_place(_name)
    model(_usual, np.ndarray, _OPERAND)(partial(_apply, _ufunc))
    model((_usual, _updating), ANY_NUMBER, np.ndarray)(partial(_apply, _ufunc))
    model(_updating, np.ndarray, _OPERAND)(partial(_in_place, _ufunc))
for _name, _ufunc in _COMPARISONS.items():
    for _patterns in ((np.ndarray, _OPERAND), (ANY_NUMBER, np.ndarray)):
        model(getattr(operator, _name), *_patterns)(partial(_apply, _ufunc))
_function: Any
for _function, _ufunc in ((operator.neg, np.negative), (operator.invert, np.invert), (abs, np.absolute)):
    model(_function, np.ndarray)(partial(_apply, _ufunc))
model(operator.pow, np.ndarray, int)(_power)
for _ufunc in ufuncs.ELEMENTWISE:
    model(_ufunc, *[_OPERAND] * _ufunc.nin)(partial(_apply, _ufunc))


@model(operator.setitem, np.ndarray, object, np.ndarray)
def set_row(b: Builder, array: Value, key: Value, row: Value) -> Value | None:
    sample, indices = b.attempt.sample(row), arrays.indices_of(b, key)
    if not (sample and indices and len(sample.shape) == 1 and sample.shape[0] <= _MOST // 16):
        return None
    known, rank = b.attempt.sample(array), 1 + sum(isinstance(each, Value) for each in indices)
    if len(indices) > rank or (known and (len(known.shape), known.element) != (rank, sample.element)):
        return None
    whole = _held_as(b, array, sample._replace(shape=(0,) * rank))
    if not (whole and (source := _held_as(b, row, sample))):
        return None
    _assign(b, whole.indexed(b, indices), source)
    return b.const(None)


@model((operator.matmul, np.matmul), np.ndarray, np.ndarray)
def product(b: Builder, first: Value, second: Value, /) -> Value | None:
    """A vector stands for a matrix with one row or column, and a stride of 0 between those."""
    first, second = (x if arrays.viewed(b, x) else b.boxed(x) for x in (first, second))
    left, right = b.attempt.sample(first), b.attempt.sample(second)
    if not (left and right and left.element is right.element and left.element in FLOATS):
        return None
    if any(len(each.shape) not in (1, 2) or np.prod(each.shape) > _MOST for each in (left, right)):
        return None
    if not ((x := _held_as(b, first, left)) and (y := _held_as(b, second, right))):
        return None
    shape, one, zero, size = [*x.shape[:-1], *y.shape[1:]], b.const(1), b.const(0), b.const(_size(x.element))
    rows, columns = [*x.shape[:-1], one][0], [*y.shape[1:], one][0]
    b.guard(b.call(p.equal, x.shape[-1], y.shape[0]))
    for extent in (*shape, y.shape[0]):
        b.guard(b.call(p.greater, extent, 1))
    out = [b.call(p.multiply, columns, size) if x.shape[1:] else zero, size if y.shape[1:] else zero]
    words = [rows, y.shape[0], columns, *[zero, *x.strides][-2:], *[*y.strides, zero][:2], *out]
    run = whole_arrays.multiplying(left.element, len(shape))
    made = b.call(run, x.place(b), y.place(b), *shape, *words, cls=np.ndarray)
    return made if shape else Strided.of(b, made, (), ())._replace(element=left.element).load(b)


@model((np.dot, np.ndarray.dot), np.ndarray, np.ndarray)
def dot(b: Builder, first: Value, second: Value, /) -> Value | None:
    """Of vectors with no gaps, it is their product."""
    for each in (first, second):
        sample = b.attempt.sample(each)
        if not (sample and sample.is_packed and len(sample.shape) == 1 and (whole := _held_as(b, each, sample))):
            return None
        b.guard(b.call(p.equal, whole.strides[0], _size(sample.element)))
    return product(b, first, second)


@model(np.linalg.norm, np.ndarray)
def norm(b: Builder, vector: Value, /) -> Value | None:
    square = dot(b, vector, vector)
    return square and ufuncs.apply(np.sqrt, b, square)
