"""The guards of a function's entries, as a table for `guard_machine`. It says yes only where `guard_code` would."""

import sys
import types
from array import array
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, assert_never

import numpy as np

from sot.backends.native import guard_machine
from sot.backends.native.guard_machine import Step
from sot.graph import ArrayType, ExitKind, Interrupted
from sot.graph.guards import Applied, Argument, Attribute, Fixed, Guard, Item, Source, Test
from sot.runtime.cache import Entry
from sot.runtime.driver import Driver
from sot.runtime.guard_code import MISSING_SOURCE, equals, lies_as
from sot.runtime.watching import around_calls, observer
from sot.variables.rebuild import Run


class Call(NamedTuple):
    positional: int
    keywords: tuple[str, ...]
    entry: Entry


def calls(driver: Driver) -> list[Call]:
    """The entries that start calls. The other caches resume frames."""
    found = []
    for key, cache in list(driver.caches.items()):
        positional, *keywords = (key,) if type(key) is int else key
        if type(positional) is int:
            found += [Call(positional, tuple(keywords), entry) for entry in cache.entries]
    return found


def tabulate(driver: Driver, entries: Sequence[Call], served: "array[int]") -> object:
    table = _Table()
    table.add(Step.UNWATCHED, 0, table.kept(around_calls), table.kept(observer))
    for call in entries:
        entry = call.entry
        if graph := getattr(entry.attempt, "__wrapped__", None):
            usual = min(entry.shortcuts, default=None)
            table.attempt(call, (graph, usual, _results(entry), Interrupted, partial(_finish, driver, entry)), served)
    table.add(Step.GIVE_UP, 0)
    return guard_machine.program(table.words, table.room, table.objects)


def _results(entry: Entry) -> dict[int, Callable[[Any], Any]]:
    """For the exits that have nothing to do but to return, what makes the result of the outcome."""

    def maker(make: Callable[[Run], Any]) -> Callable[[Any], Any]:
        return lambda outcome: make(Run(outcome, ()))

    plans = {exit.index: exit.plan for exit in entry.exits if exit.kind is ExitKind.RETURN}
    return {
        index: itemgetter(1) if plan.shortcut else maker(plan.result)
        for index, plan in plans.items()
        if plan.result and not plan.effects and not plan.sources
    }


def _finish(driver: Driver, entry: Entry, outcome: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    error = None
    if type(outcome) is not tuple:
        outcome, error = outcome.outcome, outcome.error
    driver.counts.hits += 1
    values = (*args, *kwargs.values()) if kwargs else args
    return driver.carry_on(entry, outcome, error, values, partial(driver.function, *args, **kwargs))


class _Table:
    def __init__(self) -> None:
        self.words: list[int] = []
        self.objects: list[Any] = []
        self.room = 2
        #: For the attempt that is being written.
        self.registers: dict[Source, int] = {}
        self.positional, self.keywords, self.loaded = 0, tuple[str, ...](), 2

    def attempt(self, call: Call, run: tuple[Any, ...], served: "array[int]") -> None:
        self.positional, self.keywords, self.registers, self.loaded = call.positional, call.keywords, {}, 2
        self.add(Step.TRY, 0, 0, self.kept(MISSING_SOURCE))
        start = len(self.words)
        self.add(Step.GIVEN, 0, call.positional, len(call.keywords))
        if call.keywords:
            self.keys(1, call.keywords)
        for guard in call.entry.trace.guards:
            self.guard(guard)
        for source in call.entry.trace.inputs:
            self.add(Step.PASS, self.register(source))
        self.kept(served)
        self.add(Step.RUN, 0, self.kept(run), served.buffer_info()[0])
        self.words[start - 2] = len(self.words) - start
        self.room = max(self.room, self.loaded, len(call.entry.trace.inputs))

    def guard(self, guard: Guard) -> None:
        match guard:
            case Guard(Attribute(Fixed(value=types.FunctionType() as function), "__code__"), Test.IS, code):
                self.add(Step.CODE, 0, self.kept(function), self.kept(code))
            case _:
                self.test(self.register(guard.source), guard.test, guard.expected)

    def add(self, step: int, register: int, a: int = 0, b: int = 0) -> None:
        self.words += [step, register, a, b]

    def kept(self, value: Any) -> int:
        self.objects.append(value)
        return id(value)

    def fetch(self, step: int, register: int, operand: Any) -> int:
        self.add(step, register, operand if step is Step.POSITION else self.kept(operand))
        self.loaded += 1
        return self.loaded - 1

    def register(self, source: Source) -> int:
        if source not in self.registers:
            match source:
                case Fixed(value=value):
                    found = self.fetch(Step.CONSTANT, 0, value)
                case Argument(index) if index < self.positional:
                    found = self.fetch(Step.POSITION, 0, index)
                case Argument(index):
                    found = self.fetch(Step.ITEM, 1, self.keywords[index - self.positional])
                case Attribute(base, name):
                    found = self.fetch(Step.ATTRIBUTE, self.register(base), sys.intern(name))
                case Item(base, key):
                    found = self.fetch(Step.ITEM, self.register(base), key)
                case Applied(base, function):
                    found = self.fetch(Step.APPLY, self.register(base), function)
            self.registers[source] = found
        return self.registers[source]

    def test(self, x: int, test: Test, expected: Any) -> None:
        match test:
            case Test.PRESENT:
                pass
            case Test.TYPE | Test.IS | Test.LACKS | Test.SATISFIES:
                self.add(Step[test.name], x, self.kept(expected))
            case Test.LENGTH:
                self.add(Step.LENGTH, x, expected)
            case Test.SAME | Test.DISTINCT:
                self.add(Step.SAME, x, self.register(expected), test is Test.SAME)
            case Test.DISJOINT:
                self.add(Step.UNRELATED, x, self.register(expected), self.kept(np.shares_memory))
            case Test.INT:
                self.add(Step.TYPE, x, id(int))
                self.add(Step.FITS, x)
            case Test.EQUALS:
                self.equals(x, expected)
            case Test.KEYS:
                self.keys(x, expected)
            case Test.ARRAY:
                self.array(x, expected)
            case _:
                assert_never(test)

    def equals(self, x: int, expected: Any) -> None:
        if type(expected) is tuple:
            self.add(Step.TYPE, x, id(tuple))
            self.add(Step.LENGTH, x, len(expected))
            for position, item in enumerate(expected):
                self.equals(self.fetch(Step.POSITION, x, position), item)
        elif type(expected) in (int, str, bytes) or (type(expected) is float and abs(expected) > 0):
            self.add(Step.TYPE, x, id(type(expected)))
            self.add(Step.EQUALS, x, self.kept(expected))
        else:
            self.add(Step.SATISFIES, x, self.kept(partial(equals, expected)), self.kept(expected))

    def keys(self, x: int, expected: tuple[Any, ...]) -> None:
        if expected:
            self.equals(self.fetch(Step.APPLY, x, tuple), expected)
        else:
            self.add(Step.LENGTH, x, 0)

    def array(self, x: int, kind: ArrayType) -> None:
        self.add(Step.TYPE, x, id(np.ndarray))
        self.add(Step.DTYPE, x, self.kept(partial(equals, kind.dtype)), self.kept(kind.dtype))
        order, packed = kind.layout.order, kind.layout.packed
        plain = kind.is_c_contiguous or (kind.writable and not kind.layout.repeated(kind.shape))
        self.add(Step.RANK, x, kind.ndim, kind.writable if plain else -1)
        for axis, size in enumerate(kind.shape):
            self.add(Step.SIZE, x, axis, size if isinstance(size, int) else -1)
        if not plain:
            self.add(Step.SATISFIES, x, self.kept(partial(lies_as, kind=kind)))
        elif 0 not in kind.shape:
            self.add(Step.ITEMSIZE, x, kind.dtype.itemsize)
            for depth, axis in enumerate(reversed(order)):
                self.add(Step.STRIDE, x, axis, 1 if depth < packed else 0 if depth == packed else -1)
