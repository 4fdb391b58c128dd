"""Ranges, and the iterators that stay virtual."""

from __future__ import annotations

import itertools
import operator
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.models.sequences import can_select
from sot.methods.profiling.profiles import Guess
from sot.methods.support import prefetching, ranges, sequences
from sot.methods.translation import iteration, kinds, operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import INTS, model
from sot.methods.translation.values import Iterating, Kind, Value
from sot.opcodes.decoding.instructions import Opcode
from sot.variables.concrete.iterators import backward, forward

Stop = Callable[[Builder], None]
#: These have models for their lengths and items.
SEQUENCES = (list, tuple, str, bytes, bytearray)


@dataclass(frozen=True)
class Range(Kind):
    cls = range
    has_identity: ClassVar[bool] = False
    rebuild: ClassVar[Any] = range


@model(range, INTS, INTS, INTS)
def make_range(b: Builder, first: Value, second: Value | None = None, step: Value | None = None, /) -> Value:
    parts = [first, second, step or b.const(1)] if second else [b.const(0), first, b.const(1)]
    start, stop, step = (b.converted(each, int) for each in parts)
    if step.const not in (1, -1):
        b.guard(b.call(ranges.is_modest, start, stop, step))
    return b.virtual(Range(), start, stop, step)


@dataclass(frozen=True)
class Counting(Iterating):
    """Its fields are those of the range that is left."""

    cls = type(iter(range(0)))

    def rebuild(self, *fields: Any) -> Any:
        return iter(range(*fields))

    def next(self, b: Builder, iterator: Value, stop: Stop) -> Value:
        start, end, step = b.heap[iterator].fields
        stop(b.fork(b.call(ranges.is_empty, start, end, step)))
        b.update(iterator, self, b.call(p.add, start, step), end, step)
        return start


@model(iter, range)
def over_range(b: Builder, numbers: Value) -> Value:
    kind, fields = b.contents(numbers)
    if not kind:
        fields = b.contents(make_range(b, *(b.call(ranges.part, numbers, k) for k in range(3))))[1]
    return b.virtual(Counting(), *fields)


@model(operator.getitem, range, INTS)
def item_of_range(b: Builder, numbers: Value, index: Value) -> Value:
    start, _, step = b.contents(over_range(b, numbers))[1]
    index = b.call(sequences.position, index, operations.apply(b, len, numbers))
    return b.call(p.add, start, b.call(p.multiply, index, step))


@dataclass(frozen=True)
class Repeating(Iterating):
    """Its fields are the item and how many are left."""

    cls = itertools.repeat
    rebuild: ClassVar[Any] = itertools.repeat

    def next(self, b: Builder, iterator: Value, stop: Stop) -> Value:
        item, left = b.heap[iterator].fields
        stop(b.fork(b.call(p.at_most, left, 0)))
        b.update(iterator, self, item, b.call(p.subtract, left, 1))
        return item


@model(itertools.repeat, object, int)
def repeat(b: Builder, item: Value, count: Value, /) -> Value:
    return b.virtual(Repeating(), item, b.unboxed(count))


@dataclass(frozen=True)
class Forward(Iterating):
    """Over a sequence that has models for its length and its items. Its fields are that and a position."""

    cls: Any
    #: The classes of the items, for code that has no probes.
    hint: frozenset[type] = frozenset()

    def rebuild(self, *fields: Any) -> Any:
        return forward(*fields)

    def build(self, b: Builder, *fields: Value) -> Value:
        start = list.__iter__ if fields[0].cls is list else iter
        return b.make(start, fields[:1], self.cls) if fields[1].const == 0 else super().build(b, *fields)

    def next(self, b: Builder, iterator: Value, stop: Stop) -> Value:
        sequence, index = b.heap[iterator].fields
        ended = b.fork(b.call(p.negation, b.call(p.unsigned_less, index, operations.apply(b, len, sequence))))
        ended.update(iterator, Exhausted(self.cls))
        stop(ended)
        if sequence.cls is list and tuple in b.expected:
            b.call(prefetching.look_ahead, sequence, index)
        item = operations.apply(b, operator.getitem, sequence, index)
        b.update(iterator, self, sequence, b.call(p.add, index, 1))
        return Value(item.register, hint=self.hint) if item.register and not item.classes else item


_SAMPLES: list[Any] = [[], (), b"", bytearray(), set(), {}, {}.values(), {}.items(), np.empty(0)]
#: By the class of its iterator.
_EMPTY: dict[type, Any] = {type(iter(each)): each for each in _SAMPLES}


@dataclass(frozen=True)
class Exhausted(Iterating):
    cls: Any

    def rebuild(self, *fields: Any) -> Any:
        iterator = iter(_EMPTY.get(self.cls, ""))
        next(iterator, None)
        return iterator

    def next(self, b: Builder, iterator: Value, stop: Stop) -> Value:
        stop(b.fork(b.const(True)))
        return b.const(None)


@model(iter, SEQUENCES)
def over_sequence(b: Builder, sequence: Value, /) -> Value:
    assert sequence.cls
    # The class of a string's iterator depends on its characters.
    kind = Forward(None if sequence.cls is str else type(iter(sequence.cls())))
    return b.virtual(kind, sequence if can_select(b, b.contents(sequence)[1]) else b.boxed(sequence), b.const(0))


@dataclass(frozen=True)
class Backward(Iterating):
    """Its fields are the sequence and the index of the next item."""

    cls: type

    def rebuild(self, *fields: Any) -> Any:
        sequence, index = fields
        length = list.__len__(sequence) if isinstance(sequence, list) else len(sequence)
        return backward(sequence, index + 1 if index < length else 0)

    def next(self, b: Builder, iterator: Value, stop: Stop) -> Value:
        sequence, index = b.heap[iterator].fields
        ended = b.fork(b.call(p.negation, b.call(p.unsigned_less, index, operations.apply(b, len, sequence))))
        ended.update(iterator, self, sequence, b.const(-1))
        stop(ended)
        item = operations.apply(b, operator.getitem, sequence, index)
        b.update(iterator, self, sequence, b.call(p.subtract, index, 1))
        return item


@model(reversed, SEQUENCES)
def reversed_sequence(b: Builder, sequence: Value, /) -> Value:
    assert sequence.cls
    last = b.call(p.subtract, operations.apply(b, len, b.boxed(sequence)), 1)
    return b.virtual(Backward(type(reversed(sequence.cls()))), b.boxed(sequence), last)


@model(reversed, range)
def reversed_range(b: Builder, numbers: Value, /) -> Value:
    start, stop, step = b.contents(over_range(b, numbers))[1]
    b.guard(b.call(ranges.is_modest, start, stop, step))
    last = b.call(
        p.add, start, b.call(p.multiply, b.call(p.subtract, b.call(ranges.length, start, stop, step), 1), step)
    )
    back = b.const(-step.const) if step.is_const else b.call(p.subtract, 0, step)
    return b.virtual(Counting(), last, b.call(p.subtract, start, step), back)


@model(operator.contains, range, INTS)
def range_contains(b: Builder, numbers: Value, value: Value) -> Value:
    fields = b.contents(over_range(b, numbers))[1]
    b.guard(b.call(ranges.is_modest, *fields))
    return b.call(ranges.contains, *fields, value)


@model(len, range)
def length_of_range(b: Builder, numbers: Value, /) -> Value:
    fields = b.contents(over_range(b, numbers))[1]
    b.guard(b.call(ranges.is_modest, *fields))
    return b.call(ranges.length, *fields)


@dataclass(frozen=True)
class Zipping(Iterating):
    is_strict: bool = False
    cls = zip

    def rebuild(self, *fields: Any) -> Any:
        return zip(*fields, strict=self.is_strict)

    def build(self, b: Builder, *fields: Value) -> Value:
        return b.make(self.rebuild if self.is_strict else zip, fields, zip)

    def next(self, b: Builder, iterator: Value, stop: Stop) -> Value:
        inners = b.heap[iterator].fields
        stops: list[Any] = (
            [partial(_end_all, inners[1:], stop), *[_refuse] * len(inners)] if self.is_strict else [stop] * len(inners)
        )
        return b.virtual(kinds.Tuple(), *[_part(b, k, each, stops[k]) for k, each in enumerate(inners)])


def _refuse(b: Builder) -> None:
    b.leave(Guess.NOTHING)


def _end_all(inners: Sequence[Value], stop: Stop, b: Builder) -> None:
    if inners:
        iteration.next_of(b, inners[0], partial(_end_all, inners[1:], stop))
    (_refuse if inners else stop)(b)


def _part(b: Builder, position: int, inner: Value, stop: Stop) -> Value:
    """An item of a tuple that may be unpacked at once, and then has been seen there."""
    outer, is_unpacked = b.part, b.profile.flow.instructions[b.pc + 2].op is Opcode.UNPACK
    b.part = outer or b.profile.results[b.pc + 2][position : position + 1] if is_unpacked else outer
    item = iteration.next_of(b, inner, stop)
    b.part = outer
    return item


@model(zip)
def make_zip(b: Builder, first: Value, /, *others: Value, strict: Value | None = None) -> Value | None:
    inners = [made for each in (first, *others) if isinstance(made := operations.modelled(b, iter, [each]), Value)]
    if len(inners) <= len(others) or (strict and type(strict.const) is not bool):
        return None
    is_strict = bool(strict and strict.const)
    is_served = not is_strict or all(isinstance(b.contents(each)[0], Iterating) for each in inners)
    return b.virtual(Zipping(is_strict), *inners) if is_served else None


@model(iter)
def over_iterator(b: Builder, value: Value) -> Value | None:
    return value if value.cls is types.GeneratorType or isinstance(b.contents(value)[0], Iterating) else None


@dataclass(frozen=True)
class Enumerating(Iterating):
    cls = enumerate
    rebuild: ClassVar[Any] = enumerate

    def next(self, b: Builder, iterator: Value, stop: Stop) -> Value:
        inner, count = b.heap[iterator].fields
        item = _part(b, 1, inner, stop)
        b.update(iterator, self, inner, b.call(p.add, count, 1))
        return b.virtual(kinds.Tuple(), count, item)


@model(enumerate, object, int)
def make_enumerate(b: Builder, iterable: Value, start: Value | None = None) -> Value | None:
    if start and start.cls is not int:
        return None
    start = b.unboxed(start or b.const(0))
    b.guard(b.call(ranges.is_modest, start, 0, 1))
    inner = operations.modelled(b, iter, [iterable])
    return b.virtual(Enumerating(), inner, start) if isinstance(inner, Value) else None
