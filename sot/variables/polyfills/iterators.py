"""Models of iterators that are written in C. Each class is only a namespace for three functions of a state `s`.

`start` takes the original's arguments, `step` gives the next item or `done`, and `revive` makes an original that
carries on from the state. Without `revive`, the iterator is left to CPython if an exit needs it. These are traced as
a whole, so where one raises an error of its own, CPython runs the original and raises the real one.
"""

import itertools
import operator
import sys
from typing import Any

from sot.variables.polyfills import decline, matches

_NOTHING = ...
_LARGEST_SIZE = sys.maxsize


def _size(value: Any, default: Any) -> Any:
    if value is None:
        return default
    if not hasattr(value, "__index__") or not 0 <= operator.index(value) <= _LARGEST_SIZE:
        decline("an iterator is given something other than a size")
    return operator.index(value)


class ByIndex:
    """`iter` of an object with only `__getitem__`."""

    original = type(iter(type("Sequence", (), {"__getitem__": None})()))

    def start(s: Any, sequence: Any) -> None:
        s.sequence, s.position = sequence, 0

    def step(s: Any, done: Any) -> Any:
        if s.sequence is None:
            return done
        try:
            item = s.sequence[s.position]
        except (IndexError, StopIteration):
            s.sequence = None
            return done
        s.position += 1
        return item

    def revive(s: Any) -> Any:
        iterator: Any = iter(() if s.sequence is None else s.sequence)
        iterator.__setstate__(s.position)
        return iterator


class Reversed:
    original = reversed

    def start(s: Any, sequence: Any) -> None:
        s.sequence, s.left = sequence, len(sequence)

    def step(s: Any, done: Any) -> Any:
        if s.left <= 0:
            return done
        s.left -= 1
        try:
            return s.sequence[s.left]
        except IndexError:
            s.left = 0
            return done

    def revive(s: Any) -> Any:
        return reversed(_Measured(s.sequence, s.left))


class _Measured:
    """A sequence whose length is known the first time that it is asked for, so that its `__len__` runs only once."""

    def __init__(self, sequence: Any, length: int) -> None:
        self.sequence, self.lengths = sequence, [length]

    def __len__(self) -> int:
        return self.lengths.pop() if self.lengths else len(self.sequence)

    def __getitem__(self, index: int) -> Any:
        return self.sequence[index]


class BySentinel:
    original = type(iter(int, 0))

    def start(s: Any, function: Any, sentinel: Any) -> None:
        if not callable(function):
            raise TypeError
        s.function, s.sentinel, s.spent = function, sentinel, False

    def step(s: Any, done: Any) -> Any:
        if not s.spent:
            item = s.function()
            if not s.spent and not matches(s.sentinel, item):
                return item
            s.spent = True
        return done

    def revive(s: Any) -> Any:
        return iter(int, 0) if s.spent else iter(s.function, s.sentinel)


class Chain:
    original = itertools.chain

    def start(s: Any, iterables: Any) -> None:
        s.rest, s.current = iter(iterables), ()

    def step(s: Any, done: Any) -> Any:
        for item in s.current:
            return item
        for iterable in s.rest:
            s.current = iter(iterable)
            for item in s.current:
                return item
        s.current = ()
        return done

    def revive(s: Any) -> Any:
        return itertools.chain.from_iterable(itertools.chain([s.current], s.rest))


class Count:
    original = itertools.count

    def start(s: Any, start: Any = 0, step: Any = 1) -> None:
        if not (isinstance(start, int | float) and isinstance(step, int | float)):
            decline("count() is given something other than ints and floats")
        s.number, s.step = +start, step

    def step(s: Any, done: Any) -> Any:
        number = s.number
        s.number = number + s.step
        return number

    def revive(s: Any) -> Any:
        return itertools.count(s.number, s.step)


class Repeat:
    original = itertools.repeat

    def start(s: Any, object: Any, times: Any = _NOTHING) -> None:
        s.item, s.left = object, None if times is _NOTHING else operator.index(times)

    def step(s: Any, done: Any) -> Any:
        if s.left is not None:
            if s.left <= 0:
                return done
            s.left -= 1
        return s.item

    def revive(s: Any) -> Any:
        return itertools.repeat(s.item) if s.left is None else itertools.repeat(s.item, s.left)


class Cycle:
    original = itertools.cycle

    def start(s: Any, iterable: Any, /) -> None:
        s.source, s.seen, s.position = iter(iterable), (), 0

    def step(s: Any, done: Any) -> Any:
        for item in s.source:
            s.seen += (item,)
            return item
        s.source = ()
        if not s.seen:
            return done
        item = s.seen[s.position]
        s.position = (s.position + 1) % len(s.seen)
        return item

    def revive(s: Any) -> Any:
        if type(s.source) is tuple:
            return itertools.cycle(s.seen[s.position :] + s.seen[: s.position])
        return _after(itertools.cycle(itertools.chain(s.seen, s.source)), len(s.seen))


def _after(iterator: Any, count: int) -> Any:
    for _ in range(count):
        next(iterator)
    return iterator


class Slice:
    original = itertools.islice

    def start(s: Any, iterable: Any, first: Any, second: Any = _NOTHING, step: Any = None, /) -> None:
        s.skip = 0 if second is _NOTHING else _size(first, 0)
        s.left, s.step = _size(first if second is _NOTHING else second, None), _size(step, 1)
        if not s.step:
            raise ValueError
        s.source = iter(iterable)

    def step(s: Any, done: Any) -> Any:
        for _ in range(s.skip):
            for _ in s.source:
                break
            else:
                return done
        if s.left is not None:
            s.left -= s.skip
            s.skip = 0
            if s.left <= 0:
                return done
            s.left -= 1
        for item in s.source:
            s.skip = s.step - 1 if s.left is None or s.step == 1 else min(s.step - 1, s.left)
            return item
        return done

    def revive(s: Any) -> Any:
        return itertools.islice(s.source, s.skip, s.left and max(s.left, 0), s.step)


class Accumulate:
    original = itertools.accumulate

    def start(s: Any, iterable: Any, func: Any = None, *, initial: Any = None) -> None:
        s.source, s.function = iter(iterable), operator.add if func is None else func
        s.total, s.begun = () if initial is None else (initial,), False

    def step(s: Any, done: Any) -> Any:
        if s.begun or not s.total:
            for item in s.source:
                s.total = (s.function(s.total[0], item) if s.total else item,)
                break
            else:
                return done
        s.begun = True
        return s.total[0]

    def revive(s: Any) -> Any:
        return _after(itertools.accumulate(itertools.chain(s.total, s.source), s.function), s.begun)


class Pairwise:
    original = itertools.pairwise

    def start(s: Any, iterable: Any, /) -> None:
        s.source, s.last = iter(iterable), ()

    def step(s: Any, done: Any) -> Any:
        if not s.last:
            for item in s.source:
                s.last = (item,)
                break
            else:
                return done
        for item in s.source:
            pair, s.last = (s.last[0], item), (item,)
            return pair
        return done

    def revive(s: Any) -> Any:
        return itertools.pairwise(itertools.chain(s.last, s.source))


class Pairs:
    """`combinations(pool, 2)`, for a sequence that does not change."""

    original = itertools.combinations

    def start(s: Any, pool: Any) -> None:
        s.pool, s.first, s.second, s.taken = pool, 0, 0, 0

    def step(s: Any, done: Any) -> Any:
        first, second = (s.first, s.second + 1) if s.second + 1 < len(s.pool) else (s.first + 1, s.first + 2)
        if second >= len(s.pool):
            return done
        s.first, s.second, s.taken = first, second, s.taken + 1
        return s.pool[first], s.pool[second]

    def revive(s: Any) -> Any:
        return _after(itertools.combinations(s.pool, 2), s.taken)


class ZipLongest:
    original = itertools.zip_longest

    def start(s: Any, *iterables: Any, fillvalue: Any = None) -> None:
        s.sources, s.filler = tuple([iter(each) for each in iterables]), fillvalue

    def step(s: Any, done: Any) -> Any:
        items: Any = ()
        found = False
        for source in s.sources:
            for item in source:
                items, found = (*items, item), True
                break
            else:
                items = (*items, s.filler)
        return items if found else done

    def revive(s: Any) -> Any:
        return itertools.zip_longest(*s.sources, fillvalue=s.filler)


class Starmap:
    original = itertools.starmap

    def start(s: Any, function: Any, iterable: Any, /) -> None:
        s.function, s.source = function, iter(iterable)

    def step(s: Any, done: Any) -> Any:
        for args in s.source:
            return s.function(*args)
        return done

    def revive(s: Any) -> Any:
        return itertools.starmap(s.function, s.source)


class FilterFalse(Starmap):
    original: Any = itertools.filterfalse

    def step(s: Any, done: Any) -> Any:
        for item in s.source:
            if not (item if s.function is None else s.function(item)):
                return item
        return done

    def revive(s: Any) -> Any:
        return itertools.filterfalse(s.function, s.source)


class TakeWhile(Starmap):
    original: Any = itertools.takewhile

    def step(s: Any, done: Any) -> Any:
        for item in s.source:
            if s.function(item):
                return item
            break
        s.source = ()
        return done

    def revive(s: Any) -> Any:
        return itertools.takewhile(s.function, s.source)


class DropWhile:
    original = itertools.dropwhile

    def start(s: Any, function: Any, iterable: Any, /) -> None:
        s.function, s.source, s.dropping = function, iter(iterable), True

    def step(s: Any, done: Any) -> Any:
        for item in s.source:
            if not (s.dropping and s.function(item)):
                s.dropping = False
                return item
        return done

    def revive(s: Any) -> Any:
        return itertools.dropwhile(s.function if s.dropping else lambda _: False, s.source)


class Compress:
    original = itertools.compress

    def start(s: Any, data: Any, selectors: Any) -> None:
        s.data, s.selectors = iter(data), iter(selectors)

    def step(s: Any, done: Any) -> Any:
        for item, wanted in zip(s.data, s.selectors):
            if wanted:
                return item
        return done

    def revive(s: Any) -> Any:
        return itertools.compress(s.data, s.selectors)


class Batched:
    original: Any = getattr(itertools, "batched", None)

    def start(s: Any, iterable: Any, n: Any, **named: Any) -> None:
        s.size = _size(n, 0)
        if named or not s.size:
            decline("batched() is strict, or has no size")
        s.source = iter(iterable)

    def step(s: Any, done: Any) -> Any:
        batch = tuple(itertools.islice(s.source, s.size))
        return batch if batch else done

    def revive(s: Any) -> Any:
        return Batched.original(s.source, s.size)


class GroupBy:
    """`pending` is empty, or has the key and the item that have been read but not given out."""

    original = itertools.groupby

    def start(s: Any, iterable: Any, key: Any = None) -> None:
        s.source, s.key, s.pending, s.target, s.groups = iter(iterable), key, (), (), 0

    def step(s: Any, done: Any) -> Any:
        if not s.pending or (s.target and matches(s.target[0], s.pending[0])):
            for item in s.source:
                s.pending = (item if s.key is None else s.key(item), item)
                if not s.target or not matches(s.target[0], s.pending[0]):
                    break
            else:
                s.groups += 1
                return done
        s.target, s.groups = s.pending[:1], s.groups + 1
        return s.target[0], group(s, s.groups)


def group(parent: Any, number: int) -> Any:
    """One group of a `GroupBy`. The tracer answers this one itself."""
    raise NotImplementedError


class Group:
    original = type(next(itertools.groupby([0]))[1])

    def start(s: Any, parent: Any, number: int) -> None:
        s.parent, s.number = parent, number

    def step(s: Any, done: Any) -> Any:
        parent = s.parent
        if parent.groups != s.number:
            return done
        if not parent.pending:
            for item in parent.source:
                parent.pending = (item if parent.key is None else parent.key(item), item)
                break
            else:
                return done
        key, item = parent.pending
        if not matches(parent.target[0], key):
            return done
        parent.pending = ()
        return item


_MODELS: list[Any] = [Count, Repeat, Cycle, Slice, Accumulate, Pairwise, ZipLongest, Starmap, FilterFalse, TakeWhile]
#: The models that take the same arguments as their originals.
ITERTOOLS = [model for model in (*_MODELS, DropWhile, Compress, Batched, GroupBy) if model.original]
