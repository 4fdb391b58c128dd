"""Arithmetic on NumPy's scalars, and the builtins that take them. What would warn is left to NumPy."""

from __future__ import annotations

import collections
import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.models import mathematics  # noqa: F401 - its models must be in the table
from sot.methods.models.numbers import ORDERS, with_in_place
from sot.methods.polyfills import consumers
from sot.methods.support import buffers, numbers, scalars, ufuncs
from sot.methods.support import mathematics as m
from sot.methods.support.fp_errors import LEAST_DOUBLE, LEAST_SINGLE, is_silent
from sot.methods.support.scalars import FLOATS, KINDS, WHOLE
from sot.methods.translation import kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import INTS, MODELS, NUMBERS, Outcome, model
from sot.methods.translation.values import UNBOXED, Inline, Number, Unboxing, Value

SCALARS = tuple(KINDS)
ANY_NUMBER = (*NUMBERS, *SCALARS)
_LOADS: dict[type, Any] = {np.float64: p.double, np.float32: p.single, np.bool_: p.byte}
_LOADS |= {
    np.int32: p.int32,
    np.int16: p.int16,
    np.int8: p.int8,
    np.uint32: p.uint32,
    np.uint16: p.half,
    np.uint8: p.byte,
}

UNBOXED[np.bool_] = Unboxing("i1", scalars.box_truth, scalars.unbox_truth)
UNBOXED.update({cls: Unboxing("double" if cls in FLOATS else "i64", *scalars.boxes(cls)) for cls in FLOATS + WHOLE})


def plain(b: Builder, value: Value) -> Value:
    """The Python number with the same value."""
    if value.cls not in KINDS:
        return value
    if value.cls is np.uint64:
        b.guard(b.call(p.at_least, value, 0))
    return Value(b.unboxed(value).register, int if value.cls in WHOLE else bool if value.cls is np.bool_ else float)


def typed(b: Builder, value: Value, cls: type) -> Value:
    return Value(b.unboxed(value).register, cls)


def as_likely(b: Builder, value: Value, classes: Sequence[type]) -> Value | None:
    """With its class made certain, if that is likely to be one of these."""
    cls = operations.likely(b, value)
    return b.expect(value, cls) if cls and cls in classes else None


def as_index(b: Builder, value: Value) -> Value | None:
    """The int, if it is likely to be one of Python's or NumPy's."""
    return _by_value(b, value, (int, *WHOLE), scalars.any_whole)


def as_real(b: Builder, value: Value) -> Value | None:
    """Likewise for any number but a bool."""
    return _by_value(b, value, (int, float, Number, *WHOLE, *FLOATS), scalars.any_real)


def _by_value(b: Builder, value: Value, classes: Sequence[type], unbox: Any) -> Value | None:
    if known := as_likely(b, value, classes):
        return plain(b, known)
    hint = b.current(value).hint
    return b.call(unbox, value) if hint and hint <= set(classes) else None


def cast(b: Builder, value: Value, cls: type) -> Value:
    """To a class that NumPy would promote it to."""
    if value.cls is cls is np.uint64:
        return b.unboxed(value)
    source, value = value.cls, plain(b, value)
    if cls is np.float32 and source is not cls:
        wide = b.converted(b.as_number(value) if value.cls is int else value, float)
        return _rounded(b, wide, cls, wide, b.const(1.0), may_underflow=True)
    if cls in WHOLE and source is int and cls is not np.int64:
        b.guard(b.call(buffers.fits, value, KINDS[cls]))
    return typed(b, b.converted(value, float if cls in FLOATS else int if cls in WHOLE else bool), cls)


def _rounded(b: Builder, result: Value, cls: type, first: Value, second: Value, *, may_underflow: bool) -> Value:
    """For the four operations and the root, to round a double to a single gives what working in singles does."""
    result = b.call(scalars.narrowed, result) if cls is np.float32 else result
    least = -1.0 if not may_underflow else LEAST_SINGLE if cls is np.float32 else LEAST_DOUBLE
    b.guard(b.call(is_silent, result, first, second, least))
    return typed(b, result, cls)


def bits_of(b: Builder, value: Value) -> Value:
    """A word that starts with the scalar's bytes."""
    if value.cls in FLOATS:
        return b.call(p.bits_of if value.cls is np.float64 else scalars.bits_of_single, value)
    return typed(b, b.converted(value, int), int)


def loaded(b: Builder, place: Value, cls: type) -> Value:
    value = b.call(_LOADS.get(cls, p.unaligned_word), place, 0)
    return typed(b, b.call(p.unequal, value, 0) if cls is np.bool_ else value, cls)


def through_loop(b: Builder, ufunc: np.ufunc, operands: Sequence[Value], cls: type) -> Value | None:
    """For operands that have been cast."""
    if (run := ufuncs.on_scalars(ufunc, (*(each.cls for each in operands), cls))) is None:
        return None
    b.call(run, out := b.call(p.scratch, 1), *[bits_of(b, each) for each in operands])
    return loaded(b, out, cls)


@np.errstate(all="ignore")
def _result_class(function: Any, values: Sequence[Value]) -> type | None:
    """As NumPy has it for ones of these classes, if any of them is NumPy's."""
    if not any(each.cls in KINDS for each in values):
        return None
    found = set()
    for stand_in in (1, 1.0) if any(each.cls is Number for each in values) else (1,):
        try:
            found.add(type(function(*[stand_in if x.cls is Number else x.cls(1) for x in values])))  # type: ignore[misc]
        except TypeError:
            return None
    return found.pop() if len(found) == 1 and found <= KINDS.keys() else None


def arithmetic(function: Any, b: Builder, /, *values: Value) -> Value | None:
    if (cls := _result_class(function, values)) is None:
        return None
    if cls is np.bool_:
        if function is operator.invert:
            return typed(b, b.call(p.negation, *values), cls)
        logical = _ON_BOOLS.get(function)
        return logical and typed(b, operations.apply(b, logical, *[plain(b, each) for each in values]), cls)
    operands = [cast(b, each, cls) for each in values]
    if function is operator.pow and cls in FLOATS and all(each.cls is not cls for each in values):
        # NumPy leaves those that both need a cast to the ufunc, whose last bit may differ from that of C's `pow`.
        return through_loop(b, np.power, operands, cls)
    return (_on_floats if cls in FLOATS else _on_ints)(b, function, operands, cls)


_ON_BOOLS: dict[Any, Any] = {each: each for each in (operator.and_, operator.or_, operator.xor)}
_ON_BOOLS |= {operator.add: operator.or_, operator.mul: operator.and_}
_ON_WORDS: dict[Any, Any] = {
    operator.and_: p.bit_and,
    operator.or_: p.bit_or,
    operator.xor: p.bit_xor,
    operator.invert: p.bit_xor,
    operator.lshift: numbers.shift_left,
    operator.rshift: p.shift_down,
}
_ON_FLOATS: dict[Any, Any] = {
    operator.add: p.float_add,
    operator.sub: p.float_subtract,
    operator.mul: p.float_multiply,
    operator.truediv: p.float_divide,
    operator.neg: p.float_negate,
    abs: p.magnitude,
}


def _on_floats(b: Builder, function: Any, operands: list[Value], cls: type) -> Value | None:
    if function in (operator.floordiv, operator.mod):
        return through_loop(b, np.remainder if function is operator.mod else np.floor_divide, operands, cls)
    power = scalars.single_power if cls is np.float32 else scalars.double_power
    result = b.call(power if function is operator.pow else _ON_FLOATS[function], *operands)
    if len(operands) == 1:
        return typed(b, result, cls)
    return _rounded(b, result, cls, *operands, may_underflow=function not in (operator.add, operator.sub))


def _on_ints(b: Builder, function: Any, operands: list[Value], cls: type) -> Value | None:
    kind = KINDS[cls]
    if cls is np.uint64 and function in _ON_WORDS:
        if function in (operator.lshift, operator.rshift):
            b.guard(b.call(p.unsigned_less, operands[1], 64))
        return typed(b, b.call(_ON_WORDS[function], *[*operands, b.const(-1)][:2]), cls)
    operands = [plain(b, each) for each in operands]
    result: Outcome
    if function is operator.lshift:
        b.guard(b.call(p.unsigned_less, operands[1], 8 * abs(kind)))
        result = b.call(scalars.wrapped, b.call(numbers.shift_left, *operands), kind)
    elif function is operator.invert:
        result = b.call(scalars.wrapped, b.call(p.bit_xor, *operands, -1), kind)
    elif function is operator.pow:
        result = b.call(numbers.int_power, *operands)
    elif not isinstance(result := operations.modelled(b, function, operands), Value):
        return None
    if cls is not np.int64:
        b.guard(b.call(buffers.fits, result, kind))
    return typed(b, result, cls)


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():
    model(with_in_place(_name), ANY_NUMBER, ANY_NUMBER)(partial(arithmetic, with_in_place(_name)[0]))
_function: Any
for _function in (operator.neg, operator.invert, abs):
    model(_function, SCALARS)(partial(arithmetic, _function))


@model(divmod, ANY_NUMBER, ANY_NUMBER)
def quotient_and_rest(b: Builder, first: Value, second: Value, /) -> Value | None:
    quotient, rest = (arithmetic(each, b, first, second) for each in (operator.floordiv, operator.mod))
    return quotient and rest and b.virtual(kinds.Tuple(), quotient, rest)


def compare(order: Any, b: Builder, first: Value, second: Value) -> Value | None:
    pair = [first, second]
    if not any(each.cls in KINDS for each in pair):
        return None
    if first.cls is second.cls is np.uint64:
        shifted = [b.call(p.bit_xor, each, -(1 << 63)) for each in pair]
        return typed(b, b.call(p.INT_TESTS[ORDERS.index(order)], *shifted), np.bool_)
    if _result_class(operator.add, pair) is np.float32:
        pair = [cast(b, each, np.float32) for each in pair]
    return typed(b, operations.apply(b, order, *[plain(b, each) for each in pair]), np.bool_)


for _order in ORDERS:
    model(_order, ANY_NUMBER, ANY_NUMBER)(partial(compare, _order))


def _extreme(function: Any, b: Builder, first: Value, second: Value, /, *rest: Value) -> Outcome:
    values = [first, second, *rest]
    classes = {operations.likely(b, each) for each in values}
    if not classes & KINDS.keys():
        return None
    if len(classes) == 1 and (cls := first.cls):
        return typed(b, operations.apply(b, function, *[plain(b, b.expect(each, cls)) for each in values]), cls)
    polyfill = consumers.lesser if function is min else consumers.greater
    return Inline(b.const(polyfill), [first, second], then=tuple((polyfill, (each,)) for each in rest))


model(min, ANY_NUMBER, ANY_NUMBER)(partial(_extreme, min))
model(max, ANY_NUMBER, ANY_NUMBER)(partial(_extreme, max))


@model(round, FLOATS, (int, *WHOLE))
def to_decimals(b: Builder, value: Value, decimals: Value | None = None, /) -> Value | None:
    """NumPy scales it, rounds and scales back."""
    if decimals is None or not (cls := value.cls):
        return None
    decimals = plain(b, decimals)
    is_negative = decimals.is_const and decimals.const < 0
    b.guard(b.call(p.unsigned_less, -decimals.const if is_negative else decimals, 23))
    scale = cast(b, b.call(scalars.power_of_ten, decimals), cls)
    there, back = (operator.truediv, operator.mul) if is_negative else (operator.mul, operator.truediv)
    scaled = _on_floats(b, there, [value, scale], cls)
    return scaled and _on_floats(b, back, [b.call(m.nearest, scaled), scale], cls)


def construct(cls: type, b: Builder, value: Value, /) -> Value | None:
    number = plain(b, value)
    if cls is np.bool_:
        return typed(b, operations.truth(b, number), cls)
    if cls in WHOLE and number.cls not in INTS:
        number = b.call(m.truncated, number)
    return cast(b, number, cls)


for _cls in SCALARS:
    model(_cls, ANY_NUMBER)(partial(construct, _cls))


@model(tuple({cls.astype for cls in SCALARS}), SCALARS)  # type: ignore[attr-defined]
def as_type(b: Builder, value: Value, cls: Value, /) -> Value | None:
    """An int that does not fit wraps, which is left to NumPy."""
    is_named = any(cls.const is each for each in (int, float, bool, *SCALARS))
    return construct(np.dtype(cls.const).type, b, value) if is_named else None


model(tuple({cls.item for cls in SCALARS}), SCALARS)(lambda b, value, /: plain(b, value))  # type: ignore[attr-defined]


def _as_plain(function: Any, b: Builder, /, *values: Value) -> Outcome:
    """For what takes any number by its value."""
    classes = [operations.likely(b, each) for each in values]
    if not any(each in KINDS for each in classes) or (np.bool_ in classes and function not in _TAKING_BOOLS):
        return None
    given = [plain(b, b.expect(x, cls)) if cls and cls in KINDS else x for x, cls in zip(values, classes)]
    if function in (math.floor, math.ceil) and classes[0] in WHOLE:
        # These take one of NumPy's ints as a float.
        b.guard(b.call(numbers.is_exact_int, given[0]))
    return operations.modelled(b, function, given)


def _by_position(function: Any, b: Builder, items: Value, index: Value, /, *rest: Value) -> Outcome:
    return operations.modelled(b, function, [items, plain(b, index), *rest])


_TAKING_BOOLS = (operator.truth, int, float)
for _function in _TAKING_BOOLS:
    model(_function, SCALARS)(partial(_as_plain, _function))
model(round, SCALARS)(lambda b, value, /: _as_plain(round, b, value))
model(operator.index, WHOLE)(plain)
for _function in (range, *(each for each in vars(math).values() if id(each) in MODELS and each is not math.trunc)):
    model(_function, *[ANY_NUMBER] * 3)(partial(_as_plain, _function))
_INDEXED = (list, tuple, str, bytes, bytearray, range, collections.deque)
model(operator.getitem, _INDEXED, WHOLE)(partial(_by_position, operator.getitem))
for _function in (operator.setitem, operator.delitem, list.pop, list.insert):
    model(_function, list, WHOLE)(partial(_by_position, _function))
