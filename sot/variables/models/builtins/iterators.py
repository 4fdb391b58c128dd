"""`iter` and `next`, and the builtins that make iterators of others."""

from __future__ import annotations

from typing import Any

from sot.ops import GraphBreak
from sot.ops.numbers import python
from sot.variables.concrete.iterators import zip_of
from sot.variables.containers.sequences import (
    ListVar,
    RangeVar,
    TupleVar,
    index_of,
)
from sot.variables.iterators.base import Counted, IteratorVar, is_short, step
from sot.variables.iterators.collections import CollectionIterator
from sot.variables.iterators.sequences import ReversedIterator, SequenceIterator
from sot.variables.objects.generators import decided, stop
from sot.variables.objects.instances import ObjectVar
from sot.variables.objects.modelled_iterators import modelled
from sot.variables.polyfills.iterators import BySentinel, Reversed
from sot.variables.state.base import DONE, Outcome, Raised, Var
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import by_polyfill
from sot.variables.values.constants import FALSE, ZERO, ConstVar
from sot.variables.values.graph_values import GraphVar
from sot.variables.values.runtime_objects import RuntimeVar


class EnumerateIterator(Counted):
    """Parts: the inner iterator and the next number."""

    cls = revive = enumerate

    def remaining(self, tr: Tracer) -> Any:
        inner = self.held(tr)[0]
        return inner.remaining(tr)

    def count(self, tr: Tracer, step: Any) -> Var:
        inner, number = self.held(tr)
        self.keep(tr, inner, tr.lift(number.lower(tr) + step))
        return number

    def _inner(self, tr: Tracer) -> Any:
        return self.held(tr)[0]

    def skip(self, tr: Tracer, count: Any) -> None:
        self._inner(tr).skip(tr, count)
        self.count(tr, count)

    def unrolls(self, tr: Tracer) -> bool:
        return self.held(tr)[0].unrolls(tr)

    def take(self, tr: Tracer) -> Var:
        return TupleVar([self.count(tr, 1), self._inner(tr).take(tr)])

    def next(self, tr: Tracer) -> Var:
        inner, number = self.held(tr)
        if isinstance(inner, SequenceIterator | CollectionIterator):
            item = inner.next(tr)
            return DONE if item is DONE else TupleVar([self.count(tr, 1), item])
        # Counting an item that did not come is harmless, since no more come after it.
        self.count(tr, 1)
        return tr.call(tr.polyfill("enumerate_next"), [inner, number, DONE])


class ZipIterator(Counted):
    """Parts: whether it is strict, whether nothing else can reach the inner iterators, and those."""

    cls = zip
    revive = zip_of

    def _inner(self, tr: Tracer) -> list[Any]:
        return self.held(tr)[2:]

    def remaining(self, tr: Tracer) -> Any:
        strict, private, *inner = self.held(tr)
        counts = [each.remaining(tr) for each in inner]
        if not private.constant(tr) or not counts or any(count is None for count in counts):
            return None
        least = counts[0]
        for count in counts[1:]:
            if strict.constant(tr) and count != least:
                return None
            least = python(tr.g, min, least, count)
        return least

    def skip(self, tr: Tracer, count: Any) -> None:
        for each in self._inner(tr):
            each.skip(tr, count)

    def unrolls(self, tr: Tracer) -> bool:
        return any(each.unrolls(tr) for each in self._inner(tr))

    def take(self, tr: Tracer) -> Var:
        return TupleVar([each.take(tr) for each in self._inner(tr)])

    def next(self, tr: Tracer) -> Var:
        remaining = self.remaining(tr)
        if remaining is not None:
            return self.take(tr) if remaining > 0 else DONE
        return tr.call(tr.polyfill("zip_next"), [TupleVar(self._inner(tr)), self.held(tr)[0], DONE])


class MapIterator(IteratorVar):
    """Parts: the function and the iterators."""

    cls = revive = map

    def unrolls(self, tr: Tracer) -> bool:
        return any(is_short(tr, each) for each in self.held(tr)[1:])

    def next(self, tr: Tracer) -> Var:
        function, *inner = self.held(tr)
        return step(tr, tr.polyfill("map_next"), function, TupleVar(inner))


class FilterIterator(IteratorVar):
    """Parts: the function and the iterator."""

    cls = revive = filter

    def unrolls(self, tr: Tracer) -> bool:
        return is_short(tr, self.held(tr)[1])

    def next(self, tr: Tracer) -> Var:
        return step(tr, tr.polyfill("filter_next"), *self.held(tr))


@traces(iter)
def iterate(tr: Tracer, items: Var, sentinel: Var | None = None, /) -> Var:
    return items.iterate(tr) if sentinel is None else modelled(BySentinel, tr, items, sentinel)


@traces(next)
def advance(tr: Tracer, iterator: Var, default: Var | None = None, /) -> Outcome:
    if isinstance(iterator, ObjectVar | RuntimeVar) or not tr.lookup(iterator.cls, "__next__"):
        method = tr.special(iterator, "__next__")
        return method.call(tr, [], {}) if default is None else by_polyfill("next_or", tr, method, default)
    if default is not None:
        return by_polyfill("first_or", tr, iterator, default)
    item = decided(tr, iterator.next(tr))
    if item is DONE:
        raise stop(tr, iterator)
    return item


@traces(enumerate)
def make_enumerate(tr: Tracer, iterable: Var, start: Var = ZERO) -> Var:
    first = index_of(tr, start)
    if not -(2**62) < first < 2**62:
        raise GraphBreak("this count may not fit 64 bits")
    return EnumerateIterator(tr, iterable.iterate(tr), tr.lift(first))


@traces(zip)
def make_zip(tr: Tracer, *iterables: Var, strict: Var = FALSE) -> Var:
    iterators = [each.iterate(tr) for each in iterables]
    private = all(isinstance(made, Counted) and made.born > given.born for made, given in zip(iterators, iterables))
    return ZipIterator(tr, ConstVar(tr.decide(strict)), ConstVar(private), *iterators)


@traces(reversed)
def make_reversed(tr: Tracer, sequence: Var, /) -> Outcome:
    is_indexed = isinstance(sequence, GraphVar | RangeVar | ListVar) and sequence.cls is not dict
    if is_indexed or sequence.cls in (tuple, str, bytes):
        return ReversedIterator(tr, sequence)
    if tr.lookup(sequence.cls, "__reversed__"):
        return tr.special(sequence, "__reversed__").call(tr, [], {})
    if not tr.lookup(sequence.cls, "__getitem__"):
        raise Raised(TypeError)
    return modelled(Reversed, tr, sequence)


@traces(map)
def make_map(tr: Tracer, function: Var, first: Var, /, *others: Var) -> Var:
    return MapIterator(tr, function, *(each.iterate(tr) for each in (first, *others)))


@traces(filter)
def make_filter(tr: Tracer, function: Var, items: Var, /) -> Var:
    return FilterIterator(tr, function, items.iterate(tr))
