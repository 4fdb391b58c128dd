"""Elements of NumPy's arrays, and views of them, which stay virtual."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from sot.methods.ir import Role
from sot.methods.lowlevel import primitives as p
from sot.methods.models import slices
from sot.methods.models.iterators import Backward, Forward
from sot.methods.models.scalars import SCALARS, as_index, loaded, plain
from sot.methods.models.sequences import position
from sot.methods.polyfills import arrays as polyfills
from sot.methods.profiling.probes import Probe, Sample
from sot.methods.profiling.profiles import Guess
from sot.methods.support import arrays, sequences
from sot.methods.support.scalars import KINDS
from sot.methods.translation import kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.calls import items_of
from sot.methods.translation.registry import model
from sot.methods.translation.values import Inline, Kind, Number, Value
from sot.opcodes.decoding.instructions import Opcode

_ITERATOR = type(iter(np.empty(0)))
_STORED_AS: dict[type | None, type] = {float: np.float64, np.float64: np.float64, int: np.int64, np.int64: np.int64}
_BEFORE_COMPREHENSION = (Opcode.LOAD_FAST_AND_CLEAR, Opcode.SWAP, Opcode.BUILD_LIST)
#: An int, or the parts of a slice.
Index = Value | list[Value]


@dataclass(frozen=True)
class View(Kind):
    """Its fields are those of a `Strided`. They are read when it is taken, as its owner may be reshaped later."""

    element: type | None
    cls = np.ndarray

    def rebuild(self, *fields: Any) -> Any:
        return arrays.view_of(*fields)

    def build(self, b: Builder, *fields: Value) -> Value:
        return b.call(arrays.viewing(len(fields[4:]) // 2), *fields, cls=np.ndarray)


class Strided(NamedTuple):
    """Where the elements of an array lie."""

    owner: Value
    dtype: Value
    flags: Value
    data: Value
    shape: Sequence[Value]
    strides: Sequence[Value]
    #: The class of its scalars, if that is certain.
    element: type | None = None

    @staticmethod
    def of(b: Builder, array: Value, shape: Sequence[Value], strides: Sequence[Value]) -> Strided:
        dtype, flags, data = (b.call(each, array) for each in (arrays.dtype_of, arrays.flags_of, arrays.data_of))
        return Strided(array, dtype, flags, data, shape, strides)

    def holding(self, b: Builder, cls: type) -> Strided:
        if self.element is not cls:
            b.guard(b.call(arrays.has_elements, self.dtype, b.const(cls)))
        return self._replace(element=cls)

    def kind(self, b: Builder) -> Value:
        return b.const(KINDS[self.element]) if self.element else b.call(arrays.kind_of, self.dtype)

    def place(self, b: Builder) -> Value:
        return b.call(arrays.place, self.owner, self.data)

    def load(self, b: Builder) -> Value:
        assert self.element
        return loaded(b, self.place(b), self.element)

    def view(self, b: Builder) -> Value:
        return b.virtual(View(self.element), *self[:4], *self.shape, *self.strides)

    def indexed(self, b: Builder, indices: Sequence[Index]) -> Strided:
        data, shape, strides = self.data, [], []
        for index, extent, stride in zip(indices, self.shape, self.strides):
            if isinstance(index, Value):
                start = position(b, index, extent)
            elif all(each.const is None for each in index):
                shape.append(extent)
                strides.append(stride)
                continue
            else:
                span = slices.span_of(b, index, extent)
                is_empty = b.call(p.equal, span.size, 0)
                start, step = (
                    b.call(p.either_int, is_empty, 0, span.start),
                    b.call(p.either_int, is_empty, 1, span.step),
                )
                shape.append(span.size)
                strides.append(b.call(p.multiply, stride, step))
            data = b.call(arrays.further, data, start, stride)
        count = len(indices)
        return self._replace(data=data, shape=[*shape, *self.shape[count:]], strides=[*strides, *self.strides[count:]])


def viewed(b: Builder, array: Value) -> Strided | None:
    """For a virtual one."""
    kind, fields = b.contents(array)
    if not isinstance(kind, View):
        return None
    owner, dtype, flags, data, *axes = fields
    return Strided(owner, dtype, flags, data, axes[: len(axes) // 2], axes[len(axes) // 2 :], kind.element)


def hint_of(b: Builder, array: Value) -> Sample | None:
    sample = b.attempt.sample(b.current(array))
    return sample if sample and sample.is_typical else None


def as_hinted(b: Builder, array: Value) -> Strided | None:
    hint = hint_of(b, array)
    return viewed(b, array) or (hint and strided(b, array, hint.rank))


def strided(b: Builder, array: Value, rank: int) -> Strided | None:
    """A real one is guarded to have that rank, unless it has been seen to have another."""
    if view := viewed(b, array):
        return view if len(view.shape) == rank else None
    if (hint := hint_of(b, array)) and hint.rank != rank:
        return None
    b.guard(b.call(p.equal, b.call(arrays.rank, array), rank))
    shape, strides = ([b.call(each, array, axis) for axis in range(rank)] for each in (arrays.extent, arrays.stride))
    return Strided.of(b, array, shape, strides)


def expected_scalar(b: Builder) -> type | None:
    return next(iter(b.expected)) if len(b.expected) == 1 and b.expected <= KINDS.keys() else None


def expected_layout(b: Builder) -> tuple[type | None, int] | None:
    """For a result that has always been one type of array: its scalars' class if that is in `KINDS`, and its rank."""
    if b.expected != {np.ndarray} or not (hint := b.probe.sample) or not hint.is_typical:
        return None
    return hint.element if hint.element in KINDS else None, hint.rank


def indices_of(b: Builder, key: Value) -> list[Index] | None:
    found: list[Index] = []
    for each in (items_of(b, key) if key.cls is tuple else [key]) or ():
        if (index := as_index(b, each) or slices.parts_of(b, each)) is None:
            return None
        found.append(index)
    return found or None


def _is_real_tuple(b: Builder, key: Value) -> bool:
    return not (key.is_virtual or key.is_const) and operations.likely(b, key) is tuple


def element_at(b: Builder, array: Value, key: Value) -> Strided | None:
    """Where the key is an int for each axis."""
    if _is_real_tuple(b, key):
        array = b.boxed(array)
        return Strided.of(b, array, (), ())._replace(data=b.call(arrays.data_at, array, b.expect(key, tuple), 0))
    indices = indices_of(b, key)
    if not (indices and all(isinstance(each, Value) for each in indices)):
        return None
    whole = strided(b, array, len(indices))
    return whole and whole.indexed(b, indices)


def _part_at(b: Builder, array: Value, key: Value, cls: type | None, rank: int) -> Value | None:
    """For a real tuple, of ints as it seems."""
    if rank != 1 or not cls:
        return None
    data, last = b.call(arrays.data_at, array, key, 1), b.call(p.subtract, b.call(arrays.rank, array), 1)
    found = Strided.of(b, array, [b.call(arrays.extent, array, last)], [b.call(arrays.stride, array, last)])
    return found._replace(data=data).holding(b, cls).view(b)


@model(operator.getitem, np.ndarray)
def item(b: Builder, array: Value, key: Value) -> Value | None:
    if (cls := expected_scalar(b)) and (found := element_at(b, array, key)):
        return found.holding(b, cls).load(b)
    if _is_real_tuple(b, key) and (layout := expected_layout(b)):
        return _part_at(b, b.boxed(array), b.expect(key, tuple), *layout)
    # Records have a model of their own.
    if b.expected == {np.void} or not (indices := indices_of(b, key)):
        return None
    whole = viewed(b, array)
    if not whole and (layout := expected_layout(b)):
        whole = strided(b, array, layout[1] + sum(isinstance(each, Value) for each in indices))
        whole = whole.holding(b, layout[0]) if whole and layout[0] else whole
    elif not whole and not b.expected and (hint := hint_of(b, array)) and hint.element in KINDS:
        # A polyfill has no probes.
        whole = strided(b, array, hint.rank)
        whole = whole and whole.holding(b, hint.element)
    if whole and len(indices) <= len(whole.shape):
        part = whole.indexed(b, indices)
        if part.shape or part.element:
            return part.view(b) if part.shape else part.load(b)
    return b.call(arrays.PyObject_GetItem, array, key)


@model(operator.setitem, np.ndarray, object, (int, bool, float, Number, *SCALARS))
def set_item(b: Builder, array: Value, key: Value, value: Value) -> Value | None:
    found = element_at(b, array, key)
    return found and store(b, found, value)


def store(b: Builder, found: Strided, value: Value) -> Value:
    value = b.unboxed(plain(b, value))
    b.guard(b.call(arrays.is_writable, found.flags))
    kind = found.kind(b)
    if value.is_int:
        b.call(arrays.put_number, found.place(b), kind, value, Value(value.is_int, bool))
    else:
        b.call(arrays.put_float if value.cls is float else arrays.put_int, found.place(b), kind, value)
    return b.const(None)


@model(operator.setitem, np.ndarray, object, tuple)
def set_row(b: Builder, array: Value, key: Value, row: Value) -> Value | None:
    """From a few numbers of one class, into an array of that."""
    items, indices = items_of(b, row) or (), indices_of(b, key)
    classes = [_STORED_AS.get(operations.likely(b, each)) for each in items]
    if not (indices and len(set(classes)) == 1 and (cls := classes[0])):
        return None
    if not (whole := strided(b, array, sum(isinstance(each, Value) for each in indices) + 1)):
        return None
    if len(indices) > len(whole.shape) or whole.element not in (None, cls):
        return None
    numbers = [b.unboxed(plain(b, b.expect(each, operations.likely(b, each) or object))) for each in items]
    part = whole.holding(b, cls).indexed(b, indices)
    b.guard(b.call(p.equal, part.shape[0], len(items)))
    b.guard(b.call(arrays.is_writable, part.flags))
    for k, number in enumerate(numbers):
        place = part._replace(data=b.call(arrays.further, part.data, k, part.strides[0])).place(b)
        b.call(p.set_double if cls is np.float64 else p.set_word, place, 0, number)
    return b.const(None)


@model(len, np.ndarray)
def length(b: Builder, array: Value, /) -> Value:
    if view := viewed(b, array):
        return view.shape[0]
    b.guard(b.call(p.greater, b.call(arrays.rank, array), 0))
    return b.call(arrays.extent, array, 0)


@model(iter, np.ndarray)
def over_array(b: Builder, array: Value, /) -> Value:
    length(b, array)
    return b.virtual(Forward(_ITERATOR), array, b.const(0))


@model(reversed, np.ndarray)
def backwards(b: Builder, array: Value, /) -> Value:
    return b.virtual(Backward(reversed), array, b.call(p.subtract, length(b, array), 1))


def _unpacking(b: Builder) -> Sequence[Probe] | None:
    """Where the result only goes to a `for`, whose iterator nothing can see: the probes of its targets, if known."""
    ahead = [each.op for each in b.profile.flow.instructions[b.pc + 1 : b.pc + 5]]
    following = (each.op for each in b.profile.flow.instructions[b.pc + 1 :])
    is_inlined = ahead[0] is Opcode.LOAD_FAST_AND_CLEAR
    if next(op for op in following if not (is_inlined and op in _BEFORE_COMPREHENSION)) is not Opcode.GET_ITER:
        return None
    return b.profile.results[b.pc + 4] if ahead[1::2] == [Opcode.FOR_ITER, Opcode.UNPACK] else ()


@model(np.ndindex)
def places(b: Builder, first: Value, /, *others: Value) -> Inline | None:
    if (targets := _unpacking(b)) is None:
        return None
    given = [first, *others] if others else items_of(b, first)
    if given is None and _is_real_tuple(b, first):
        count = len(targets) or 2
        b.guard(b.call(p.equal, b.call(sequences.size, b.expect(first, tuple)), count))
        given = [b.expect(b.call(sequences.tuple_item, first, k), int, Guess.MODEL) for k in range(count)]
    sizes = [as_index(b, each) for each in given or ()]
    if len(sizes) not in (2, 3) or not all(sizes):
        return None
    for size in filter(None, sizes):
        b.guard(b.call(p.at_least, size, 0))
    polyfill = polyfills.places_in_two if len(sizes) == 2 else polyfills.places_in_three
    return Inline(b.const(polyfill), list(filter(None, sizes)))


@model(np.ndenumerate, np.ndarray)
def places_and_elements(b: Builder, array: Value, /) -> Inline | None:
    hint = hint_of(b, array)
    if _unpacking(b) is None or not (hint and hint.element in KINDS and (whole := strided(b, array, 2))):
        return None
    return Inline(b.const(polyfills.places_and_elements), [whole.holding(b, hint.element).view(b)])


@model(getattr, np.ndarray, str)
def attribute(b: Builder, array: Value, name: Value) -> Value | None:
    view = viewed(b, array)
    match name.const:
        case "shape":
            shape = view.shape if view else _leading_sizes(b, array) or ((whole := as_hinted(b, array)) and whole.shape)
            return b.virtual(kinds.Tuple(), *shape) if shape else b.make(getattr, [array, name], tuple)
        case "ndim":
            return b.const(len(view.shape)) if view else b.call(arrays.rank, array)
        case "size":
            return reduce(partial(b.call, p.multiply), view.shape) if view else b.call(arrays.size, array)
        case "dtype":
            return view.dtype if view else b.call(arrays.dtype_of, array)
        case "T" if (layout := expected_layout(b)) and layout[1] and (whole := strided(b, array, layout[1])):
            whole = whole.holding(b, layout[0]) if layout[0] else whole
            return whole._replace(shape=whole.shape[::-1], strides=whole.strides[::-1]).view(b)
    return None


@model(np.ndarray.resize, np.ndarray)
def resize(b: Builder, array: Value, /, *args: Value, **named: Value) -> Value:
    """It counts references to see whether views exist. So those are made, and each variable gets a reference."""
    for each in [value for value, (kind, _) in b.heap.items() if kind.cls in (np.ndarray, np.void)]:
        if b.holders(each):
            b.boxed(each)
    array = b.boxed(array)
    assert array.register
    count = max(b.holders(array), array.register.role is not Role.BORROWED)
    variables = b.boxed(b.virtual(kinds.Tuple(), *[array] * count))
    result = b.invoke(np.ndarray.resize, [array, *args], named)
    b.call(arrays.keep_until_here, variables)
    return result


def _leading_sizes(b: Builder, array: Value) -> list[Value] | None:
    """Where the shape is unpacked or indexed at once. For an index, the sizes up to that one do."""
    if b.profile.flow.instructions[b.pc].op is not Opcode.LOAD_ATTR:
        return None
    first, second = (b.profile.flow.instructions[b.pc + 1 : b.pc + 3] * 2)[:2]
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
    return [b.call(arrays.extent, array, axis) for axis in range(count)]
