"""Iterators. Each keeps its parts in the heap as a tuple, so that branches and loops can merge them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph import Op, ScalarType
from sot.ops import GraphBreak
from sot.ops.elementwise import primitive
from sot.ops.numbers import python
from sot.ops.signals import Unsupported
from sot.ops.views import Span, view
from sot.variables.base import DONE, Handle, Var
from sot.variables.constants import NONE, ConstVar
from sot.variables.dicts import DictView, SetVar
from sot.variables.graph_values import RuntimeVar, TensorVar
from sot.variables.sequences import ListVar, RangeVar, TupleVar

if TYPE_CHECKING:
    from sot.variables.rebuild import Make, Rebuilder
    from sot.variables.tracer import Tracer


class IteratorVar(Handle):
    """`revive(*parts)` makes the real iterator."""

    revive: Callable[..., Iterator[Any]]

    def __init__(self, tr: Tracer, *parts: Var) -> None:
        super().__init__()
        self.keep(tr, *parts)

    def keep(self, tr: Tracer, *parts: Var) -> None:
        tr.write(self, TupleVar(parts))

    def held(self, tr: Tracer) -> list[Var]:
        return [part.resolve(tr) for part in tr.read(self).parts()]

    def recipe(self, out: Rebuilder) -> Make:
        return out.applied(type(self).revive, out.heap[self].parts())

    def iterate(self, tr: Tracer) -> Var:
        return self

    def truth(self, tr: Tracer) -> Any:
        return True


class Counted(IteratorVar):
    """An iterator that may know how many items it has left, which makes a counted loop."""

    def remaining(self, tr: Tracer) -> Any:
        """An int or a `Sym`, or None if it is not known."""
        raise NotImplementedError

    def skip(self, tr: Tracer, count: Any) -> None:
        raise NotImplementedError

    def take(self, tr: Tracer) -> Var:
        """The next item, where there is known to be one."""
        raise NotImplementedError

    def unrolls(self, tr: Tracer) -> bool:
        """Whether each item needs its own trace."""
        raise NotImplementedError


def _forward(sequence: Any, position: int) -> Any:
    if sequence is None:
        return iter(())
    if type(sequence) is range:
        return iter(sequence[position:])
    iterator = iter(sequence)
    iterator.__setstate__(position)
    return iterator


class SequenceIterator(Counted):
    """Parts: the sequence, and how many items have been taken."""

    revive = _forward

    def __init__(self, tr: Tracer, sequence: Var, position: Var | None = None) -> None:
        super().__init__(tr, sequence, position or ConstVar(0))
        self.cls = type(
            iter(np.empty(0) if sequence.cls is np.ndarray else range(0) if sequence.cls is range else sequence.cls())
        )

    def remaining(self, tr: Tracer) -> Any:
        sequence, position = self.held(tr)
        if isinstance(sequence, RuntimeVar) and sequence.cls is list:
            return None
        return 0 if sequence.cls is type(None) else python(tr.g, max, sequence.length(tr) - position.lower(tr), 0)

    def skip(self, tr: Tracer, count: Any) -> None:
        sequence, position = self.held(tr)
        self.keep(tr, sequence, tr.lift(position.lower(tr) + count))

    def unrolls(self, tr: Tracer) -> bool:
        return isinstance(self.held(tr)[0], TupleVar | ListVar | ConstVar)

    def take(self, tr: Tracer) -> Var:
        sequence, position = self.held(tr)
        self.skip(tr, 1)
        return item_at(tr, sequence, position.lower(tr))

    def next(self, tr: Tracer) -> Var:
        sequence, position = self.held(tr)
        if sequence.cls is type(None):
            return DONE
        if position.lower(tr) < sequence.length(tr):
            return self.take(tr)
        if sequence.cls is list:
            self.keep(tr, NONE, position)
        return DONE


def item_at(tr: Tracer, sequence: Var, position: Any) -> Var:
    """The item at a position that is known to be in range."""
    if isinstance(sequence, RangeVar):
        return sequence.at(tr, position)
    if isinstance(sequence, TensorVar):
        x = sequence.sym(tr)
        try:
            if x.ndim == 1:
                return tr.lift(tr.g.emit(Op.LOAD, [x, position], ScalarType(primitive(x.dtype))))
            primitive(x.dtype)
            return tr.lift(view(tr.g, x, [position, *(Span(0, 1, size) for size in x.shape[1:])]))
        except Unsupported:
            pass
    return tr.settle(sequence.get_item(tr, tr.lift(position)))


def _backward(sequence: Any, left: int) -> Any:
    if type(sequence) is range:
        return reversed(sequence[:left])
    iterator: Any = reversed(sequence)
    iterator.__setstate__(left - 1)
    return iterator


class ReversedIterator(SequenceIterator):
    """Parts: the sequence, and how many items are left."""

    revive = _backward

    def __init__(self, tr: Tracer, sequence: Var, left: Var | None = None) -> None:
        super().__init__(tr, sequence, left or tr.lift(sequence.length(tr)))
        self.cls = type(reversed(range(0) if sequence.cls is range else [] if sequence.cls is list else ()))

    def remaining(self, tr: Tracer) -> Any:
        sequence, left = self.held(tr)
        if isinstance(sequence, RuntimeVar) or (sequence.cls is list and left.lower(tr) > sequence.length(tr)):
            return None
        return left.lower(tr)

    def skip(self, tr: Tracer, count: Any) -> None:
        super().skip(tr, -count)

    def take(self, tr: Tracer) -> Var:
        self.skip(tr, 1)
        sequence, left = self.held(tr)
        return item_at(tr, sequence, left.lower(tr))

    def next(self, tr: Tracer) -> Var:
        sequence, left = self.held(tr)
        if left.lower(tr) > 0 and (sequence.cls is not list or left.lower(tr) <= sequence.length(tr)):
            return self.take(tr)
        self.keep(tr, sequence, ConstVar(0))
        return DONE


def _advanced(collection: Any, position: int, _: Any) -> Any:
    iterator = iter(collection)
    next(itertools.islice(iterator, position, position), None)
    return iterator


class DictIterator(Counted):
    """Parts: a view of a dict, or a set; how many items have been taken; and the keys at the start."""

    revive = _advanced

    def __init__(self, tr: Tracer, collection: Any) -> None:
        super().__init__(tr, collection, ConstVar(0), ConstVar(self.keys(tr, collection)))
        self.cls = type(iter(set() if collection.cls is set else getattr(collection.owner.cls(), collection.method)()))

    def keys(self, tr: Tracer, collection: Any) -> tuple[Any, ...]:
        return tuple(collection.lower(tr) if isinstance(collection, SetVar) else collection.owner.keys(tr))

    def remaining(self, tr: Tracer) -> Any:
        collection, position, keys = self.held(tr)
        if self.keys(tr, collection) != keys.constant(tr):
            from sot.variables.tracer import Lesson

            # An iterator that has been made invalid cannot be rebuilt, so CPython must have run the loop all along.
            tr.learn(Lesson.INTERPRET, tr.evaluator.site(), GraphBreak("a dict or set changes while it is iterated"))
        return len(keys.constant(tr)) - position.constant(tr)

    def unrolls(self, tr: Tracer) -> bool:
        return True

    def take(self, tr: Tracer) -> Var:
        collection, position, keys = self.held(tr)
        key = keys.constant(tr)[position.constant(tr)]
        self.keep(tr, collection, ConstVar(position.constant(tr) + 1), keys)
        return collection.at(tr, key) if isinstance(collection, DictView) else tr.lift(key)

    def next(self, tr: Tracer) -> Var:
        return self.take(tr) if self.remaining(tr) else DONE


class EnumerateIterator(Counted):
    """Parts: the inner iterator and the next number."""

    cls = revive = enumerate

    def remaining(self, tr: Tracer) -> Any:
        inner = self.held(tr)[0]
        return inner.remaining(tr) if isinstance(inner, Counted) else None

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
        return isinstance(self._inner(tr), Counted) and bool(self._inner(tr).unrolls(tr))

    def take(self, tr: Tracer) -> Var:
        return TupleVar([self.count(tr, 1), self._inner(tr).take(tr)])

    def next(self, tr: Tracer) -> Var:
        inner, number = self.held(tr)
        if isinstance(inner, SequenceIterator | DictIterator):
            item = inner.next(tr)
            return DONE if item is DONE else TupleVar([self.count(tr, 1), item])
        # Counting an item that did not come is harmless, since no more come after it.
        self.count(tr, 1)
        return tr.call(tr.polyfill("enumerate_next"), [inner, number, DONE])


def _zip(strict: bool, _: bool, *iterators: Any) -> Any:
    return zip(*iterators, strict=strict)


class ZipIterator(Counted):
    """Parts: whether it is strict, whether nothing else can reach the inner iterators, and those."""

    cls = zip
    revive = _zip

    def _inner(self, tr: Tracer) -> list[Any]:
        return self.held(tr)[2:]

    def remaining(self, tr: Tracer) -> Any:
        strict, private, *inner = self.held(tr)
        counts = [each.remaining(tr) if isinstance(each, Counted) else None for each in inner]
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
        return any(isinstance(each, Counted) and each.unrolls(tr) for each in self._inner(tr))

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

    def next(self, tr: Tracer) -> Var:
        function, *inner = self.held(tr)
        return tr.call(tr.polyfill("map_next"), [function, TupleVar(inner), DONE])


class FilterIterator(IteratorVar):
    """Parts: the function and the iterator."""

    cls = revive = filter

    def next(self, tr: Tracer) -> Var:
        return tr.call(tr.polyfill("filter_next"), [*self.held(tr), DONE])


def _ndindex(shape: tuple[int, ...], position: int) -> Any:
    return _advanced(np.ndindex(*shape), position, None)


class NdindexIterator(Counted):
    """Parts: the shape, and how many indices have been taken."""

    cls = np.ndindex
    revive = _ndindex

    def remaining(self, tr: Tracer) -> Any:
        shape, position = self.held(tr)
        total = 1
        for size in shape.lower(tr):
            total = total * size
        return total - position.lower(tr)

    def skip(self, tr: Tracer, count: Any) -> None:
        shape, position = self.held(tr)
        self.keep(tr, shape, tr.lift(position.lower(tr) + count))

    def unrolls(self, tr: Tracer) -> bool:
        return False

    def take(self, tr: Tracer) -> Var:
        shape, position = self.held(tr)
        self.skip(tr, 1)
        sizes, rest, index = shape.lower(tr), position.lower(tr), []
        for size in sizes[:0:-1]:
            index.append(rest % size)
            rest = rest // size
        return tr.lift(tuple([*index, rest][: len(sizes)][::-1]))

    def next(self, tr: Tracer) -> Var:
        return self.take(tr) if self.remaining(tr) > 0 else DONE


class Parked:
    """The iterator of a `for` loop during a break, kept as its parts so that the next trace can take it over."""

    __slots__ = ("kind", "parts", "real")

    def __init__(self, kind: type[IteratorVar], *parts: Any) -> None:
        self.kind: type[IteratorVar] | None = kind
        self.parts = parts
        self.real: Iterator[Any] | None = None

    def __iter__(self) -> Iterator[Any]:
        """The real iterator, which from now on is the only one."""
        if self.real is None:
            assert self.kind
            self.real = self.kind.revive(*(iter(p) if type(p) is Parked else p for p in self.parts))
            self.kind = None
        return self.real

    def __next__(self) -> Any:
        return next(iter(self))


def park(out: Rebuilder, var: Var) -> Make:
    """The recipe for a slot of the stack. Call it last: an iterator that something else refers to must be real."""
    if not isinstance(var, IteratorVar) or isinstance(var, DictIterator) or var in out.recipes:
        return out.of(var)
    kind, parts = type(var), [park(out, part) for part in out.heap[var].parts()]
    return lambda run: Parked(kind, *[make(run) for make in parts])


def unpark(tr: Tracer, kind: type[IteratorVar], parts: Sequence[Var]) -> Var:
    if issubclass(kind, SequenceIterator):
        return kind(tr, parts[0].resolve(tr) if parts[0].resolve(tr).cls is not type(None) else TupleVar(()), parts[1])
    return kind(tr, *parts)
