"""What the method compiler keeps alive, and how deep a jitted function may call itself."""

import contextlib
import gc
import operator
import sys
import weakref

import numpy as np
import pytest

import sot
from tests.methods.native import compiled, needs_known_layout

pytestmark = needs_known_layout


class Table(dict):
    pass


def test_a_jitted_closure_is_freed_with_its_data():
    def solve():
        memo = Table()

        @sot.jit
        def ways(n):
            if n not in memo:
                memo[n] = 1 if n < 2 else ways(n - 1) + ways(n - 2)
            return memo[n]

        assert [ways(n) for n in (10, 20, 30)] == [89, 10946, 1346269]
        return [weakref.ref(each) for each in (memo, ways._driver.methods.tier.units[0][1])]

    references = solve()
    for _ in range(2):
        gc.collect()
    assert [each() for each in references] == [None, None]


def test_the_defaults_of_a_callback_are_not_kept():
    def total(callback):
        found = 0
        for k in range(5):
            found += callback(k)
        return found

    run, table = compiled(total), Table()
    reference = weakref.ref(table)
    assert run(lambda k, table=table: table.get(k, 1)) == 5
    del table
    gc.collect()
    assert reference() is None


def test_a_generator_outlives_its_function():
    def numbers(log):
        try:
            yield from range(3)
            yield len(log)
        finally:
            log.append(len(log))

    def squares(n):
        for k in range(n):
            yield abs(k * k)

    def start(log):
        return numbers(log), squares(3)

    first, second = compiled(start)(log := [])
    gc.collect()
    assert (next(first), list(second)) == (0, [0, 1, 4])
    cycle = [first]
    cycle.append(cycle)
    del first, second, cycle
    gc.collect()
    assert log == [0]


def test_a_finaliser_calls_a_function_that_is_collected_with_it():
    found = []

    class Owner:
        def __del__(self):
            found.append(self.run([1, 2, "3"]))

    def count(items):
        return [abs(len(items)) for _ in items if _ != "3" or str(_)]

    owner = Owner()
    owner.run, owner.itself = compiled(count), owner
    owner.run([1])
    del owner
    gc.collect()
    assert found == [[3, 3, 3]]


class Chain:
    @sot.jit
    def length(self, n):
        return 0 if n == 0 else 1 + self.length(n - 1)


@sot.jit
def with_options(n, **options):
    return 0 if n == 0 else 1 + with_options(n - 1, **options)


@sot.jit
def with_finally(n):
    try:
        return 0 if n == 0 else 1 + with_finally(n - 1)
    finally:
        abs(n)


@pytest.mark.parametrize("function", [Chain().length, with_options, with_finally])
def test_recursion_goes_nearly_as_deep_as_in_cpython(function):
    depth = sys.getrecursionlimit() - 250
    assert [function(n) for n in (depth, 5, depth)] == [depth, 5, depth]
    with pytest.raises(RecursionError):
        function(-1)
    assert function(depth) == depth


def test_a_finaliser_calls_a_graph_that_is_collected_with_it():
    found = []

    class Owner:
        def __del__(self):
            found.append(self.run(np.ones(100), 5).sum())

    def grow(x, steps):
        for _ in range(steps):
            x = x * 2 + 1
        return x

    owner = Owner()
    owner.run, owner.itself = sot.jit(grow), owner
    owner.run(np.ones(100), 5)
    del owner
    gc.collect()
    assert found == [6300]


def sorts_in_a_loop(rows, table):
    for _ in range(3):
        table["least"] = sorted(rows, key=operator.neg)[0]


def sorts_in_a_callee(rows, table):
    for _ in range(3):
        sorts_in_a_loop(rows, table)


@pytest.mark.parametrize("function", [sorts_in_a_loop, sorts_in_a_callee])
def test_an_exception_keeps_nothing_once_it_is_handled(function):
    run, table = compiled(function), Table()
    reference = weakref.ref(table)
    run([1, 2], table)
    gc.disable()
    try:
        with contextlib.suppress(TypeError):
            run([1, None], table)
        del table
        assert reference() is None
    finally:
        gc.enable()
    assert run.calls.counts.fallbacks == 0
