"""The guards of a function's entries, as a table for `guard_machine`. It says yes just where `guard_code` would."""

import sys
import types
from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, assert_never

import numpy as np

from sot.backends.native import guard_machine
from sot.backends.native.guard_machine import GuardOp
from sot.graph import ArrayType, Interrupted
from sot.graph.effects import may_raise
from sot.graph.guards import Applied, Argument, Attribute, Bundle, Field, Fixed, Guard, Item, Source, Test
from sot.graph.mappings import is_unmapped
from sot.opcodes.exits.plans import only_value
from sot.opcodes.results import Trace
from sot.runtime.cache import Cache, Entry
from sot.runtime.driver import Driver
from sot.runtime.guard_code import MISSING_SOURCE, equals, lies_as
from sot.runtime.metering import guards_alone
from sot.runtime.served import Served
from sot.runtime.size_classes import guards_of
from sot.runtime.strictness import Strictness
from sot.runtime.watching import around_calls, observer
from sot.variables.concrete.questions import holds_plain_data


class Call(NamedTuple):
    positional: int
    keywords: tuple[str, ...]
    cache: Cache
    #: None stands for all other calls of this form, once its cache is full.
    entry: Entry | None


def calls(driver: Driver) -> list[Call]:
    """The entries that start calls. The other caches resume frames."""
    found = []
    for key, cache in list(driver.caches.items()):
        positional, *keywords = (key,) if type(key) is int else key
        if not cache.points:
            # The first call that finds it full is left to the driver, which says why.
            overflows = cache.is_full and driver.counts.fallbacks and driver.strictness is Strictness.LENIENT
            found += [Call(positional, tuple(keywords), cache, x) for x in [*cache.entries, *[None] * bool(overflows)]]
    return found


def tabulate(entries: Sequence[Call], driver: Driver, served: "array[int]") -> object:
    table = _Table(served)
    lenient = driver.strictness is Strictness.LENIENT
    table.add(GuardOp.UNWATCHED, 0, table.kept(around_calls), table.kept(observer))
    for keywords, sizes in list(driver.bypassed):
        with table.attempt(len(sizes) - len(keywords), keywords, list(guards_of(sizes))):
            table.end(GuardOp.CALL, driver.function, Served.BYPASSED)
    for positional, keywords, cache, entry in entries:
        with table.attempt(positional, keywords, entry.trace.guards if entry else ()):
            if entry is None:
                table.end(GuardOp.CALL, driver.function, Served.OVERFLOWED)
            elif entry.is_routed:
                table.end(GuardOp.CALL, partial(_route, driver), Served.HIT)
            elif entry.trace.is_too_large:
                table.end(GuardOp.CALL, partial(_drive, driver), Served.DRIVEN)
            elif entry.trace.graph is None:
                table.end(GuardOp.CALL, driver.function, Served.FELL_BACK)
            elif lenient and entry.gains_nothing and (entry.in_loops or _always_serves(entry)):
                if not _always_serves(entry):
                    table.guard(_conditions_of(entry.trace))
                table.end(GuardOp.CALL, driver.function, Served.HIT)
            else:
                for source in entry.trace.inputs:
                    table.add(GuardOp.PASS, table.register(source))
                graph = vars(entry.attempt)["__wrapped__"]
                usual = next((index for index, make in entry.shortcuts.items() if make is only_value), None)
                finish = partial(_finish, driver, cache, entry)
                table.end(GuardOp.RUN, (graph, usual, entry.shortcuts, Interrupted, finish), Served.HIT)
    table.add(GuardOp.GIVE_UP, 0)
    return guard_machine.program(table.words, table.room, table.objects)


def _always_serves(entry: Entry) -> bool:
    """Whether the graph has no conditions of its own, which could send a call on to a trace with more to do."""
    assert entry.trace.graph
    return not any(map(may_raise, entry.trace.graph.guards.nodes))


def _conditions_of(trace: Trace) -> Guard:
    assert trace.graph
    run = guards_alone(trace.graph, trace.graph.guards)
    return Guard(Bundle(tuple(trace.inputs)), Test.SATISFIES, lambda inputs: run(*inputs) is not None)


def _drive(driver: Driver, /, *args: Any, **kwargs: Any) -> Any:
    return driver.call(args, kwargs)


def _route(driver: Driver, /, *args: Any, **kwargs: Any) -> Any:
    if driver.methods and type(function := driver.function) is types.FunctionType:
        return driver.methods.call(function, args, kwargs)
    return driver.call_methods(args, kwargs)


def _finish(
    driver: Driver, cache: Cache, entry: Entry, outcome: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    error = None
    if type(outcome) is not tuple:
        outcome, error = outcome.outcome, outcome.error
    driver.counts.hits += 1
    return driver.carry_on(cache, entry, outcome, error, args, kwargs)


class _Table:
    def __init__(self, served: "array[int]") -> None:
        self.words: list[int] = []
        self.objects: list[Any] = [served]
        self.served = served.buffer_info()[0]
        self.room = 2
        #: For the attempt that is being written.
        self.registers: dict[Source, int] = {}
        self.positional, self.keywords, self.loaded = 0, tuple[str, ...](), 2

    @contextmanager
    def attempt(self, positional: int, keywords: tuple[str, ...], guards: Sequence[Guard]) -> Iterator[None]:
        """What is added inside is done if the guards hold."""
        self.positional, self.keywords, self.registers, self.loaded = positional, keywords, {}, 2
        self.add(GuardOp.TRY, 0, 0, self.kept(MISSING_SOURCE))
        start = len(self.words)
        self.add(GuardOp.GIVEN, 0, positional, len(keywords))
        if keywords:
            self.keys(1, keywords)
        for guard in guards:
            self.guard(guard)
        yield
        self.words[start - 2] = len(self.words) - start
        self.room = max(self.room, self.loaded, self.words[start::4].count(GuardOp.PASS))

    def end(self, step: GuardOp, operand: Any, count: Served) -> None:
        self.add(step, 0, self.kept(operand), self.served + 8 * count)

    def guard(self, guard: Guard) -> None:
        match guard:
            case Guard(Attribute(Fixed(value=types.FunctionType() as function), "__code__"), Test.IS, code):
                self.add(GuardOp.CODE, 0, self.kept(function), self.kept(code))
            case Guard(source, Test.SATISFIES, predicate) if predicate is holds_plain_data:
                # In Python, a look at each item takes as long as NumPy does to convert it.
                self.test(self.fetch(GuardOp.SAMPLE, self.register(source), np.ndarray), guard.test, predicate)
            case Guard(source, Test.SATISFIES, predicate) if predicate is is_unmapped:
                self.add(GuardOp.OWNED, self.register(source), self.kept(predicate), id(np.ndarray))
            case _:
                self.test(self.register(guard.source), guard.test, guard.expected)

    def add(self, step: int, register: int, a: int = 0, b: int = 0) -> None:
        self.words += [step, register, a, b]

    def kept(self, value: Any) -> int:
        self.objects.append(value)
        return id(value)

    def fetch(self, step: int, register: int, operand: Any) -> int:
        self.add(step, register, operand if step in (GuardOp.POSITION, GuardOp.BUNDLE) else self.kept(operand))
        self.loaded += 1
        return self.loaded - 1

    def register(self, source: Source) -> int:
        if source not in self.registers:
            match source:
                case Fixed(value=value):
                    found = self.fetch(GuardOp.CONSTANT, 0, value)
                case Argument(index) if index < self.positional:
                    found = self.fetch(GuardOp.POSITION, 0, index)
                case Argument(index):
                    found = self.fetch(GuardOp.ITEM, 1, self.keywords[index - self.positional])
                case Attribute(base, name):
                    found = self.fetch(GuardOp.ATTRIBUTE, self.register(base), sys.intern(name))
                case Item(base, key):
                    found = self.fetch(GuardOp.ITEM, self.register(base), key)
                case Field(base, descriptor):
                    found = self.fetch(GuardOp.APPLY, self.register(base), descriptor.__get__)
                case Applied(base, function, arguments=arguments):
                    bound = (lambda x: function(x, *arguments)) if arguments else function
                    found = self.fetch(GuardOp.APPLY, self.register(base), bound)
                case Bundle(parts):
                    for part in parts:
                        self.add(GuardOp.PASS, self.register(part))
                    found = self.fetch(GuardOp.BUNDLE, 0, len(parts))
            self.registers[source] = found
        return self.registers[source]

    def test(self, x: int, test: Test, expected: Any) -> None:
        match test:
            case Test.PRESENT:
                pass
            case Test.TYPE | Test.IS | Test.LACKS | Test.SATISFIES:
                self.add(GuardOp[test.name], x, self.kept(expected))
            case Test.LENGTH:
                self.add(GuardOp.LENGTH, x, expected)
            case Test.SAME | Test.DISTINCT:
                self.add(GuardOp.SAME, x, self.register(expected), test is Test.SAME)
            case Test.DISJOINT:
                self.add(GuardOp.UNRELATED, x, self.register(expected), self.kept(np.shares_memory))
            case Test.INT:
                self.add(GuardOp.TYPE, x, id(int))
                self.add(GuardOp.FITS, x)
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
            self.add(GuardOp.TYPE, x, id(tuple))
            self.add(GuardOp.LENGTH, x, len(expected))
            for position, item in enumerate(expected):
                self.equals(self.fetch(GuardOp.POSITION, x, position), item)
        elif type(expected) in (int, str, bytes) or (type(expected) is float and abs(expected) > 0):
            self.add(GuardOp.TYPE, x, id(type(expected)))
            self.add(GuardOp.EQUALS, x, self.kept(expected))
        else:
            self.add(GuardOp.SATISFIES, x, self.kept(partial(equals, expected)), self.kept(expected))

    def keys(self, x: int, expected: tuple[Any, ...]) -> None:
        if expected:
            self.equals(self.fetch(GuardOp.APPLY, x, tuple), expected)
        else:
            self.add(GuardOp.LENGTH, x, 0)

    def array(self, x: int, kind: ArrayType) -> None:
        self.add(GuardOp.TYPE, x, id(np.ndarray))
        self.add(GuardOp.DTYPE, x, self.kept(partial(equals, kind.dtype)), self.kept(kind.dtype))
        order, packed = kind.layout.order, kind.layout.packed
        plain = kind.is_c_contiguous or (kind.writable and not kind.layout.repeated(kind.shape))
        self.add(GuardOp.RANK, x, kind.ndim, kind.writable if plain else -1)
        for axis, size in enumerate(kind.shape):
            self.add(GuardOp.SIZE, x, axis, size if isinstance(size, int) else -1)
        if not plain:
            self.add(GuardOp.SATISFIES, x, self.kept(partial(lies_as, kind=kind)))
        elif 0 not in kind.shape:
            self.add(GuardOp.ITEMSIZE, x, kind.dtype.itemsize)
            for depth, axis in enumerate(reversed(order)):
                self.add(GuardOp.STRIDE, x, axis, 1 if depth < packed else 0 if depth == packed else -1)
