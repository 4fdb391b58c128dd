"""Single elements of NumPy's arrays, and arithmetic on its scalars. What would warn is left to NumPy."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.models import mathematics  # noqa: F401 - its models must be in the table
from sot.methods.models.iterators import Forward
from sot.methods.models.numbers import ORDERS, with_in_place
from sot.methods.models.sequences import position
from sot.methods.support import arrays, buffers
from sot.methods.support.arrays import KINDS
from sot.methods.translation import kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.calls import items_of
from sot.methods.translation.registry import INTS, MODELS, NUMBERS, Outcome, model
from sot.methods.translation.values import UNBOXED, Kind, Number, Unboxing, Value
from sot.opcodes.decoding.instructions import Opcode

_WHOLE = tuple(cls for cls in KINDS if issubclass(cls, np.integer))
_SCALARS = tuple(KINDS)
_ITERATOR = type(iter(np.empty(0)))
_INDICES = (int, *_WHOLE)
_ALL = (*NUMBERS, *_SCALARS)

UNBOXED[np.float64] = Unboxing("double", arrays.box_double, arrays.unbox_double)
UNBOXED[np.bool_] = Unboxing("i1", arrays.box_truth, arrays.unbox_truth)
UNBOXED.update({cls: Unboxing("i64", *arrays.int_boxes(cls)) for cls in _WHOLE})


def plain(b: Builder, value: Value) -> Value:
    """The Python number with the same value."""
    if value.cls not in KINDS:
        return value
    return Value(b.unboxed(value).register, int if value.cls in _WHOLE else bool if value.cls is np.bool_ else float)


def _typed(b: Builder, value: Value, cls: type) -> Value:
    return Value(b.unboxed(value).register, cls)


@dataclass(frozen=True)
class Row(Kind):
    """`array[index]` of a matrix, on its way to another index."""

    cls = np.ndarray

    def rebuild(self, *fields: Any) -> Any:
        return fields[0][fields[1]]


def _element(b: Builder, array: Value, key: Value) -> tuple[Value, Value] | None:
    """The array that has it, and its offset in bytes."""
    indices: Sequence[Value] | None = items_of(b, key) if key.cls is tuple else [key]
    classes = [operations.likely(b, each) for each in indices or ()]
    if not indices or not all(each in _INDICES for each in classes):
        return None
    indices = [plain(b, b.expect(each, cls)) for each, cls in zip(indices, classes) if cls]
    if fields := b.contents(array)[1]:
        array, indices = fields[0], [fields[1], *indices]
    b.guard(b.call(p.equal, b.call(arrays.rank, array), len(indices)))
    offset = b.const(0)
    for axis, index in enumerate(indices):
        offset = b.call(arrays.further, offset, array, axis, position(b, index, b.call(arrays.extent, array, axis)))
    return array, offset


def load(b: Builder, array: Value, key: Value, cls: type) -> Value | None:
    if cls not in KINDS or not (found := _element(b, array, key)):
        return None
    b.guard(b.call(arrays.has_elements, found[0], b.const(cls)))
    value = b.call(
        buffers.load_float if cls is np.float64 else buffers.load_int, b.call(arrays.place, *found), KINDS[cls]
    )
    return _typed(b, b.call(p.unequal, value, 0) if cls is np.bool_ else value, cls)


def _is_indexed_again(b: Builder) -> bool:
    """Whether a simple index follows, so that nothing can reshape the array in between."""
    if b.profile.flow.instructions[b.pc].op is not Opcode.BINARY_SUBSCR:
        return False
    names = [each.op.name for each in b.profile.flow.instructions[b.pc + 1 : b.pc + 5]]
    ends = [k for k, name in enumerate(names) if name in ("BINARY_SUBSCR", "STORE_SUBSCR")]
    return (
        bool(ends)
        and set(names[: ends[0]]) <= {"LOAD_FAST", "LOAD_CONST", "LOAD_DEREF", "BINARY"}
        and ends[0] in (1, 3)
    )


@model(operator.getitem, np.ndarray)
def item(b: Builder, array: Value, key: Value) -> Value | None:
    if len(b.expected) != 1:
        return None
    (cls,) = b.expected
    if (
        cls is np.ndarray
        and not array.is_virtual
        and (kind := operations.likely(b, key)) in _INDICES
        and _is_indexed_again(b)
    ):
        b.guard(b.call(p.equal, b.call(arrays.rank, array), 2))
        return b.virtual(Row(), array, position(b, plain(b, b.expect(key, kind)), b.call(arrays.extent, array, 0)))
    return load(b, array, key, cls)


@model(operator.setitem, np.ndarray, object, (int, bool, float, *_SCALARS))
def set_item(b: Builder, array: Value, key: Value, value: Value) -> Value | None:
    if not (found := _element(b, array, key)):
        return None
    value, kind = b.unboxed(plain(b, value)), b.call(arrays.kind_to_write, found[0])
    b.call(buffers.store_float if value.cls is float else buffers.store_int, b.call(arrays.place, *found), kind, value)
    return b.const(None)


@model(len, np.ndarray)
def length(b: Builder, array: Value, /) -> Value:
    b.guard(b.call(p.greater, b.call(arrays.rank, array), 0))
    return b.call(arrays.extent, array, 0)


@model(iter, np.ndarray)
def over_array(b: Builder, array: Value, /) -> Value:
    length(b, array)
    return b.virtual(Forward(_ITERATOR), b.boxed(array), b.const(0))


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


def _arithmetic(function: Any, b: Builder, *values: Value) -> Value | None:
    if (cls := _result_class(function, values)) is None:
        return None
    operands = [plain(b, each) for each in values]
    if cls is np.float64:
        if not (on_floats := _ON_FLOATS.get(function)):
            return None
        if function is operator.truediv:
            b.guard(b.call(p.FLOAT_TESTS[3], operands[1], 0.0))
        result = b.call(on_floats, *operands)
        if len(values) > 1:
            b.guard(b.call(arrays.is_silent, result, *operands, function in (operator.mul, operator.truediv)))
        return _typed(b, result, cls)
    if cls is np.bool_ and function not in (operator.and_, operator.or_, operator.xor):
        return None
    for value, operand in zip(values, operands):
        if value.cls is int:
            b.guard(b.call(buffers.fits, operand, KINDS[cls]))
    outcome = operations.modelled(b, function, operands)
    if not isinstance(outcome, Value) or outcome.cls not in INTS:
        return None
    if cls is not np.bool_:
        b.guard(b.call(buffers.fits, outcome, KINDS[cls]))
    return _typed(b, outcome if cls is np.bool_ else b.converted(outcome, int), cls)


_ON_FLOATS: dict[Any, Any] = {
    operator.add: p.float_add,
    operator.sub: p.float_subtract,
    operator.mul: p.float_multiply,
    operator.truediv: p.float_divide,
    operator.neg: p.float_negate,
    abs: p.magnitude,
}
for _name in "add sub mul truediv floordiv mod and or xor lshift rshift".split():
    model(with_in_place(_name), _ALL, _ALL)(partial(_arithmetic, with_in_place(_name)[0]))
_function: Any
for _function in (operator.neg, abs):
    model(_function, _SCALARS)(partial(_arithmetic, _function))


def _compare(order: Any, b: Builder, first: Value, second: Value) -> Value | None:
    if first.cls not in KINDS and second.cls not in KINDS:
        return None
    return _typed(b, operations.apply(b, order, plain(b, first), plain(b, second)), np.bool_)


for _order in ORDERS:
    model(_order, _ALL, _ALL)(partial(_compare, _order))


def _extreme(function: Any, b: Builder, first: Value, second: Value, /) -> Value | None:
    if first.cls is not second.cls or not first.cls:
        return None
    return _typed(b, operations.apply(b, function, plain(b, first), plain(b, second)), first.cls)


model(min, _SCALARS, _SCALARS)(partial(_extreme, min))
model(max, _SCALARS, _SCALARS)(partial(_extreme, max))


def _as_plain(function: Any, b: Builder, /, *values: Value) -> Outcome:
    """For what takes any number by its value."""
    classes = [operations.likely(b, each) for each in values]
    if not any(each in KINDS for each in classes) or (np.bool_ in classes and function not in _TAKING_BOOLS):
        return None
    given = [plain(b, b.expect(x, cls)) if cls and cls in KINDS else x for x, cls in zip(values, classes)]
    return operations.modelled(b, function, given)


_TAKING_BOOLS = (operator.truth, int, float)
for _function in _TAKING_BOOLS:
    model(_function, _SCALARS)(partial(_as_plain, _function))
for _function in (range, *(each for each in vars(math).values() if id(each) in MODELS and each is not math.trunc)):
    model(_function)(partial(_as_plain, _function))
model(operator.getitem, (list, tuple, str, bytes), _WHOLE)(partial(_as_plain, operator.getitem))


@model(operator.setitem, list, _WHOLE)
def set_in_list(b: Builder, items: Value, index: Value, value: Value) -> Outcome:
    return operations.modelled(b, operator.setitem, [items, plain(b, index), value])


@model(getattr, np.ndarray, str)
def shape(b: Builder, array: Value, name: Value) -> Value | None:
    """Where it is unpacked or indexed at once. For an index, the sizes up to that one do."""
    first, second = b.profile.flow.instructions[b.pc + 1 : b.pc + 3]
    if name.const != "shape" or b.profile.flow.instructions[b.pc].op is not Opcode.LOAD_ATTR:
        return None
    if first.op is Opcode.UNPACK and first.arg[1] is None:
        count, test = first.arg[0], p.equal
    elif (
        first.op is Opcode.LOAD_CONST
        and second.op is Opcode.BINARY_SUBSCR
        and type(first.arg) is int
        and 0 <= first.arg < 8
    ):
        count, test = first.arg + 1, p.at_least
    else:
        return None
    b.guard(b.call(test, b.call(arrays.rank, array), count))
    return b.virtual(kinds.Tuple(), *(b.call(arrays.extent, array, axis) for axis in range(count)))
