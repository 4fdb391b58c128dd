"""Iterators. Each keeps its parts in the heap as a tuple, so that branches and loops can merge them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from sot.graph import Op, ScalarType
from sot.ops import GraphBreak, WouldRaise
from sot.ops.elementwise import primitive
from sot.ops.numbers import python
from sot.ops.signals import Unsupported
from sot.ops.views import Span, view
from sot.variables.containers.sequences import ListVar, RangeVar, Structure, TupleVar
from sot.variables.state import limits
from sot.variables.state.base import DONE, Handle, Raised, Var
from sot.variables.state.unions import options_of
from sot.variables.values.constants import NONE, ZERO, ConstVar
from sot.variables.values.graph_values import RuntimeVar, TensorVar

if TYPE_CHECKING:
    from sot.variables.state.rebuild import Make, Rebuilder
    from sot.variables.tracer import Tracer


class IteratorVar(Handle):
    """`revive(*parts)` makes the real iterator."""

    revive: Callable[..., Iterator[Any]]
    #: Whether its parts are all that there is to it, so that it can be `Parked`.
    parks = True

    def __init__(self, tr: Tracer, *parts: Var) -> None:
        super().__init__()
        self.keep(tr, *parts)

    def keep(self, tr: Tracer, *parts: Var) -> None:
        tr.write(self, TupleVar(parts))

    def held(self, tr: Tracer) -> list[Var]:
        return [part.resolve(tr) for part in tr.read(self).parts()]

    @property
    def is_plain(self) -> bool:
        """Whether another of its class would do for it, given the same parts."""
        return self.parks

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


def is_short(tr: Tracer, iterator: Var) -> bool:
    """Whether a loop that gets its items from this iterator, through another, should be unrolled."""
    if isinstance(iterator, Counted) and (left := iterator.remaining(tr)) is not None:
        return type(left) is int and (left <= limits.SHORT_RANGE or iterator.unrolls(tr))
    return iterator.unrolls(tr)


def _specimen(cls: type) -> Any:
    return np.empty(0) if issubclass(cls, np.ndarray | np.void) else range(0) if cls is range else cls()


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

    revive: Callable[..., Iterator[Any]] = _forward

    def __init__(self, tr: Tracer, sequence: Var, position: Var | None = None) -> None:
        super().__init__(tr, sequence, position or ZERO)
        self.cls = type(iter(_specimen(sequence.cls)))

    def remaining(self, tr: Tracer) -> Any:
        sequence, position = self.held(tr)
        if isinstance(sequence, RuntimeVar) and sequence.cls is list:
            return None
        return 0 if sequence.cls is type(None) else python(tr.g, max, sequence.length(tr) - position.lower(tr), 0)

    def skip(self, tr: Tracer, count: Any) -> None:
        sequence, position = self.held(tr)
        self.keep(tr, sequence, tr.lift(position.lower(tr) + count))

    def unrolls(self, tr: Tracer) -> bool:
        sequence = self.held(tr)[0]
        if isinstance(sequence, ConstVar):
            return sequence.cls is type(None) or len(sequence.value) <= limits.UNROLLED
        return isinstance(sequence, ListVar) or (isinstance(sequence, TupleVar) and not sequence.is_table(tr))

    def take(self, tr: Tracer) -> Var:
        sequence, position = self.held(tr)
        self.skip(tr, 1)
        return item_at(tr, sequence, position.lower(tr))

    def next(self, tr: Tracer) -> Var:
        sequence, position = self.held(tr)
        if sequence.cls is type(None):
            return DONE
        if (at := position.lower(tr)) < (length := sequence.length(tr)):
            is_carried = tr.g.hint(at) is None and (tr.carries_objects or tr.evaluator.frame.generator)
            if is_carried and self.unrolls(tr) and length <= limits.SMALL_SIZE:
                # In a short sequence, a position that a loop carries is a branch for each item.
                self.keep(tr, sequence, ConstVar(next((k for k in range(length - 1) if at == k), length - 1)))
            return self.take(tr)
        if sequence.cls is list:
            self.keep(tr, NONE, position)
        return DONE


def _forward_in(items: Any, position: int, instance: Any) -> Any:
    iterator: Any = tuple.__iter__(instance)
    iterator.__setstate__(position)
    return iterator


class SubclassIterator(SequenceIterator):
    """Over an instance of a subclass of `tuple`. Parts: a plain tuple of its items, the position, and the instance."""

    revive = _forward_in

    def __init__(self, tr: Tracer, items: Var, position: Var, instance: Var) -> None:
        Counted.__init__(self, tr, items, position, instance)
        self.cls = type(iter(()))

    def held(self, tr: Tracer) -> list[Var]:
        return super().held(tr)[:2]

    def keep(self, tr: Tracer, *parts: Var) -> None:
        super().keep(tr, *parts, *(tr.read(self).parts()[2:] if len(parts) == 2 else ()))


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
        self.cls = type(reversed(_specimen(sequence.cls)))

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


def advanced(iterable: Any, position: int) -> Any:
    """An iterator that has given that many items."""
    iterator = iter(iterable)
    next(itertools.islice(iterator, position, position), None)
    return iterator


def unless_real(tr: Tracer, reason: str) -> Hashable:
    """Breaks if `made_real` has been told of this site in an earlier attempt. Otherwise returns the site."""
    from sot.variables.tracer import Lesson

    site = unless_real, tr.evaluator.site()
    if (Lesson.INTERPRET, site) in tr.lessons:
        raise GraphBreak(reason)
    return site


def made_real(tr: Tracer, site: Hashable) -> NoReturn:
    """Starts again, to let CPython make an iterator that no exit could rebuild."""
    from sot.variables.tracer import Lesson

    tr.learn(Lesson.INTERPRET, site)


class Collection(Structure):
    """Something to iterate over that must keep its shape meanwhile. Its first part has the contents."""

    #: An empty one.
    specimen: Any

    def marks(self, tr: Tracer, contents: Var) -> tuple[Any, ...]:
        """Something that names each item, in order."""
        raise NotImplementedError

    def at(self, tr: Tracer, mark: Any) -> Var:
        raise NotImplementedError

    def removals(self) -> int:
        """Grows with changes that the marks may not show."""
        return 0

    def contents(self, tr: Tracer) -> Var:
        first = self.items[0]
        return tr.read(first).resolve(tr) if isinstance(first, Handle) else first


def _resumed(collection: Any, position: int | None) -> Any:
    return iter(()) if position is None else advanced(collection, position)


class CollectionIterator(Counted):
    """Over a dict, a set or a deque. Parts: the collection, and how many items have been taken, or None at the end."""

    revive = _resumed
    parks = False
    marks: tuple[Any, ...]
    removals: int
    site: Hashable

    @staticmethod
    def over(tr: Tracer, collection: Collection) -> Var:
        site = unless_real(tr, "a dict, a set or a deque changes while it is iterated")
        made = CollectionIterator(tr, collection, ZERO)
        made.cls, made.site = type(iter(collection.specimen)), site
        made.marks, made.removals = collection.marks(tr, collection.contents(tr)), collection.removals()
        return made

    def _check(self, tr: Tracer, collection: Collection, contents: Var) -> None:
        if collection.marks(tr, contents) != self.marks:
            made_real(tr, self.site)

    def recipe(self, out: Rebuilder) -> Make:
        collection, position = out.heap[self].parts()
        assert isinstance(collection, Collection)
        first = collection.items[0]
        if position is not NONE and isinstance(first, Handle):
            contents = out.heap.get(first) or first.initial(out.tr)
            for each in options_of(contents):
                self._check(out.tr, collection, each)
        return super().recipe(out)

    def remaining(self, tr: Tracer) -> Any:
        collection, position = self.held(tr)
        assert isinstance(collection, Collection)
        if position is NONE:
            return 0
        if collection.removals() != self.removals:
            made_real(tr, self.site)
        self._check(tr, collection, collection.contents(tr))
        return len(self.marks) - position.constant(tr)

    def unrolls(self, tr: Tracer) -> bool:
        return True

    def take(self, tr: Tracer) -> Var:
        collection, position = self.held(tr)
        assert isinstance(collection, Collection)
        self.keep(tr, collection, ConstVar(position.constant(tr) + 1))
        return collection.at(tr, self.marks[position.constant(tr)])

    def next(self, tr: Tracer) -> Var:
        if self.remaining(tr):
            return self.take(tr)
        self.keep(tr, self.held(tr)[0], NONE)
        return DONE


def step(tr: Tracer, polyfill: Var, *args: Var) -> Var:
    """The next item by a polyfill. A `StopIteration` from a callback would end the iteration, as CPython must show."""
    try:
        return tr.call(polyfill, [*args, DONE])
    except Raised as raised:
        if issubclass(raised.cls, StopIteration):
            raise WouldRaise from None
        raise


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


def _ndindex(shape: tuple[int, ...], position: int) -> Any:
    return advanced(np.ndindex(*shape), position)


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
    if not isinstance(var, IteratorVar) or not var.parks or var in out.recipes:
        return out.of(var)
    kind, parts = type(var), [park(out, part) for part in out.heap[var].parts()]
    return lambda run: Parked(kind, *[make(run) for make in parts])


def unpark(tr: Tracer, kind: type[IteratorVar], parts: Sequence[Var]) -> Var:
    if issubclass(kind, SequenceIterator):
        return kind(
            tr, parts[0].resolve(tr) if parts[0].resolve(tr).cls is not type(None) else TupleVar(()), *parts[1:]
        )
    return kind(tr, *parts)
