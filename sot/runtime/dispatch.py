"""Serves the calls of a function that is called often from native code: its guards become a table for `guard_machine`.

The table only ever says yes where the guards in Python would. Whatever it does not serve takes the usual way.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, assert_never

import numpy as np

from sot.backends import thread_limits
from sot.graph import ArrayType, Interrupted
from sot.graph.guards import Applied, Argument, Attribute, Fixed, Guard, Item, Source, Test, fixed
from sot.runtime.guard_code import MISSING_SOURCE, equals, lies_as
from sot.runtime.watching import around_calls, observer

if TYPE_CHECKING:
    from sot.runtime.cache import Cache, Entry
    from sot.runtime.driver import Driver

#: What `Dispatcher.run` returns for a call that it does not serve.
MISSED: Any = object()

#: How many calls go the usual way before a table is made, which first calls should not pay for.
PATIENCE = 50


class Dispatcher:
    def __init__(self, driver: Driver, *, native: bool) -> None:
        self.driver = driver
        self.native = native
        if native:
            thread_limits.join_threadpoolctl()
        self._misses = 0
        self._tabled: list[Entry] = []

    def run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The result of the call, or `MISSED`. An attribute takes the place of this method once there is a table."""
        return self._miss()

    def _miss(self) -> Any:
        self._misses += 1
        if self._misses >= PATIENCE and self.native:
            self._misses = 0
            self._tabulate()
        return MISSED

    def _tabulate(self) -> None:
        driver = self.driver
        caches, counts = driver.caches, driver.counts
        calls = [(key, cache, cache.entries) for key, cache in list(caches.items()) if _keywords(key) is not None]
        current = [entry for _, _, entries in calls for entry in entries]
        if current == self._tabled:
            return
        table = _Table()
        for key, cache, entries in calls:
            keywords = _keywords(key) or ()
            for entry in entries:
                run = (entry.attempt.__wrapped__, entry.shortcuts, counts, "hits", 1, Interrupted)  # type: ignore[attr-defined]
                guards = [*_still_current(driver, caches, cache, entries), *entry.trace.guards]
                finish = partial(_finish, driver, entry)
                table.attempt(key[0] if keywords else key, keywords, guards, entry.trace.inputs, (*run, finish))
        self.run, self._tabled = table.load(self._miss), current  # type: ignore[method-assign, assignment]


def _keywords(key: Any) -> tuple[str, ...] | None:
    """Those of a cache for calls. Other caches resume frames."""
    if type(key) is int:
        return ()
    return tuple(key[1:]) if type(key[0]) is int else None


def _still_current(driver: Driver, caches: dict[Any, Cache], cache: Cache, entries: list[Entry]) -> Iterator[Guard]:
    yield Guard(Attribute(fixed(driver, "driver"), "caches"), Test.IS, caches)
    yield Guard(Attribute(fixed(cache, "cache"), "entries"), Test.IS, entries)
    yield Guard(fixed(around_calls, "around_calls"), Test.LENGTH, 0)
    yield Guard(Applied(fixed(observer, "observer"), ContextVar.get), Test.IS, None)


def _finish(driver: Driver, entry: Entry, outcome: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    error = None
    if type(outcome) is not tuple:
        outcome, error = outcome.outcome, outcome.error
    driver.counts.hits += 1
    values = (*args, *kwargs.values()) if kwargs else args
    return driver.carry_on(entry, outcome, error, values, partial(driver.function, *args, **kwargs))


class _Table:
    def __init__(self) -> None:
        from sot.backends.native import guard_machine

        self.machine, self.steps = guard_machine, guard_machine.Step
        self.words: list[int] = []
        self.objects: list[Any] = []
        self.room = 2
        #: For the attempt that is being written.
        self.registers: dict[Source, int] = {}
        self.positional, self.keywords, self.loaded = 0, tuple[str, ...](), 2

    def load(self, give_up: Callable[[], Any]) -> Callable[[tuple[Any, ...], dict[str, Any]], Any]:
        self.add(self.steps.GIVE_UP, 0, self.kept(give_up))
        return self.machine.load(self.words, self.room, self.objects)

    def attempt(
        self, positional: int, keywords: tuple[str, ...], guards: Sequence[Guard], inputs: Sequence[Source], run: Any
    ) -> None:
        steps = self.steps
        self.positional, self.keywords, self.registers, self.loaded = positional, keywords, {}, 2
        self.add(steps.TRY, 0, 0, self.kept(MISSING_SOURCE))
        start = len(self.words)
        self.add(steps.LENGTH, 0, positional)
        self.keys(1, keywords)
        for guard in guards:
            self.test(self.register(guard.source), guard.test, guard.expected)
        for source in inputs:
            self.add(steps.PASS, self.register(source))
        self.add(steps.RUN, 0, self.kept(run))
        self.words[start - 2] = len(self.words) - start
        self.room = max(self.room, self.loaded, len(inputs))

    def add(self, step: int, register: int, a: int = 0, b: int = 0) -> None:
        self.words += [step, register, a, b]

    def kept(self, value: Any) -> int:
        self.objects.append(value)
        return id(value)

    def fetch(self, step: int, register: int, operand: Any) -> int:
        self.add(step, register, self.kept(operand))
        self.loaded += 1
        return self.loaded - 1

    def register(self, source: Source) -> int:
        if source not in self.registers:
            steps = self.steps
            match source:
                case Fixed(value=value):
                    found = self.fetch(steps.CONSTANT, 0, value)
                case Argument(index) if index < self.positional:
                    found = self.fetch(steps.ITEM, 0, index)
                case Argument(index):
                    found = self.fetch(steps.ITEM, 1, self.keywords[index - self.positional])
                case Attribute(base, name):
                    found = self.fetch(steps.ATTRIBUTE, self.register(base), sys.intern(name))
                case Item(base, key):
                    found = self.fetch(steps.ITEM, self.register(base), key)
                case Applied(base, function):
                    found = self.fetch(steps.APPLY, self.register(base), function)
            self.registers[source] = found
        return self.registers[source]

    def test(self, x: int, test: Test, expected: Any) -> None:
        steps = self.steps
        match test:
            case Test.PRESENT:
                pass
            case Test.TYPE | Test.IS | Test.LACKS | Test.SATISFIES:
                self.add(steps[test.name], x, self.kept(expected))
            case Test.LENGTH:
                self.add(steps.LENGTH, x, expected)
            case Test.SAME | Test.DISTINCT:
                self.add(steps.SAME, x, self.register(expected), test is Test.SAME)
            case Test.DISJOINT:
                self.add(steps.UNRELATED, x, self.register(expected), self.kept(np.shares_memory))
            case Test.INT:
                self.add(steps.TYPE, x, id(int))
                self.add(steps.FITS, x)
            case Test.EQUALS:
                self.equals(x, expected)
            case Test.KEYS:
                self.keys(x, expected)
            case Test.ARRAY:
                self.array(x, expected)
            case _:
                assert_never(test)

    def equals(self, x: int, expected: Any) -> None:
        steps = self.steps
        if type(expected) is tuple:
            self.add(steps.TYPE, x, id(tuple))
            self.add(steps.LENGTH, x, len(expected))
            for position, item in enumerate(expected):
                self.equals(self.fetch(steps.ITEM, x, position), item)
        elif type(expected) in (int, str, bytes) or (type(expected) is float and abs(expected) > 0):
            self.add(steps.TYPE, x, id(type(expected)))
            self.add(steps.EQUALS, x, self.kept(expected))
        else:
            self.add(steps.SATISFIES, x, self.kept(partial(equals, expected)), self.kept(expected))

    def keys(self, x: int, expected: tuple[Any, ...]) -> None:
        if expected:
            self.equals(self.fetch(self.steps.APPLY, x, tuple), expected)
        else:
            self.add(self.steps.LENGTH, x, 0)

    def array(self, x: int, kind: ArrayType) -> None:
        steps = self.steps
        self.add(steps.TYPE, x, id(np.ndarray))
        self.add(steps.DTYPE, x, self.kept(partial(equals, kind.dtype)), self.kept(kind.dtype))
        order, packed = kind.layout.order, kind.layout.packed
        plain = kind.is_c_contiguous or (kind.writable and not kind.layout.repeated(kind.shape))
        self.add(steps.RANK, x, kind.ndim, kind.writable if plain else -1)
        for axis, size in enumerate(kind.shape):
            self.add(steps.SIZE, x, axis, size if isinstance(size, int) else -1)
        if not plain:
            self.add(steps.SATISFIES, x, self.kept(partial(lies_as, kind=kind)))
        elif 0 not in kind.shape:
            self.add(steps.ITEMSIZE, x, kind.dtype.itemsize)
            for depth, axis in enumerate(reversed(order)):
                self.add(steps.STRIDE, x, axis, 1 if depth < packed else 0 if depth == packed else -1)
