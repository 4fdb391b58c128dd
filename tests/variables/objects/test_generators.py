import contextlib
import itertools
import warnings

import numpy as np
import pytest

from sot.testing import assert_same_as_python


def relaxing(x, n):
    for k in range(n):
        x *= 0.5
        print("step", k)
        yield x[k] + 1


def looped(x, n):
    return [v * 2 for v in relaxing(x, n)]


def counted(x, n):
    total = 0.0
    for k, v in enumerate(relaxing(x, n), 3):
        total += k * v
    return total


def stacked(x, n):
    return sum(v * v for v in relaxing(x, n))


def asked(x, n):
    def forever():
        k = 0
        while True:
            x[0] += 1
            yield x[k] * 2
            k += 1

    steps = forever()
    return [next(steps) for _ in range(n)]


def filtered(x, n):
    def large():
        for k in range(n):
            x[0] += 1
            if x[k] > 5:
                yield x[k] * x[0]

    return sum(large())


def halved(x, k, *, by):
    x *= by
    return x[k] + 1


def helped(x, n):
    return sum(2 * halved(x, k, by=0.5) for k in range(n))


def delegated(x, n):
    def outer():
        yield from relaxing(x, n)

    return sum(outer())


WRITERS = [looped, counted, stacked, asked, filtered, helped]


@pytest.mark.parametrize("function", WRITERS)
def test_a_generator_may_compute_after_it_has_written(captured, function):
    captured(function, np.arange(40.0), 40)


@pytest.mark.parametrize("function", [*WRITERS, delegated])
def test_cpython_carries_on_in_the_middle_of_a_step(backend, function):
    def caught(x, n):
        try:
            return function(x, n)
        except IndexError as error:
            return str(error)

    assert_same_as_python(caught, np.arange(40.0), 45, backend=backend)


def test_a_step_that_cpython_finishes_still_gives_its_item(same):
    def grown(x, number):
        x += 1
        return number * 1000

    def powers(x):
        number = 1
        for _ in range(len(x)):
            number = grown(x, number)
            yield number

    same(lambda x: [(k, n % 7) for k, n in enumerate(powers(x))], np.zeros(20))


def test_a_generator_may_draw(captured):
    captured(lambda rng, n: sum(rng.normal() ** 2 for _ in range(n)), np.random.default_rng(0), 100)


def test_yield_inside_except(captured):
    def values(table, keys):
        for key in keys:
            try:
                yield table[key]
            except KeyError:
                yield 0
                yield -1

    captured(lambda x: sum(values({"a": x}, "aba")), np.ones(3))


def test_except_star_is_no_break_when_nothing_is_raised(captured):
    def guarded(x):
        try:
            return x * 2
        except* ValueError:
            pass

    captured(guarded, np.ones(3))


def test_tee_after_a_side_exit(same):
    def ahead(x, k):
        a, b, c = itertools.tee(v * 2 for v in x)
        first = next(b), next(b), next(c)
        x[0] = 5
        return first, k**40, list(a), list(b), list(c)

    same(ahead, np.arange(4.0), 9)


@pytest.mark.parametrize("items", [tuple(range(2000)), tuple((k, 0.5) for k in range(40)), "ab" * 600, b"ab" * 600])
def test_long_tuples_and_strings_are_read_as_the_graph_runs(backend, items):
    def tally(items):
        return sum(k for k, item in enumerate(items) if item == items[1]), items[-1] in items

    assert_same_as_python(tally, items, breaks=0, backend=backend)


def test_recorded_warnings_are_counted_in_order(backend):
    def recorded(x):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            before = len(caught)
            y = 1 / x
            divided = "yes" if caught else "no"
            warnings.warn("late", stacklevel=1)
        return y, before, divided, len(caught)

    for x in (np.zeros(3), np.ones(3)):
        assert_same_as_python(recorded, x, breaks=0, backend=backend)


def test_pairs_and_products_of_long_vectors(captured, same):
    def energy(x, scale):
        total, count = 0.0, 1
        for (i, j), (a, b) in zip(itertools.combinations(range(len(x)), 2), itertools.product(x, x)):
            x[i] += 1
            total, count = total + a * b / (j - i), count * scale
        return total, count

    captured(energy, np.arange(50.0), 1)
    same(energy, np.arange(50.0), 2)


@contextlib.contextmanager
def noting(log, what):
    try:
        yield
    finally:
        log.append(what)


@pytest.mark.parametrize("stop", [0, 1, 20, 99])
def test_a_generator_is_closed_only_on_the_paths_that_made_it(same, stop):
    def search(x, log):
        total = 0
        for v in x:
            total += v
            with noting(log, 7):
                if v == 0:
                    break
        return total

    same(search, np.arange(40.0) - stop, [])


@pytest.mark.parametrize("size", [3, 40])
def test_a_generator_that_is_dropped_in_a_branch_runs_its_finally(same, size):
    def items(log):
        try:
            yield 1
        finally:
            log.append("closed")

    def peek(x, log):
        total = 0
        for v in x:
            if v > 1:
                total += next(items(log))
        return total

    same(peek, np.arange(size), [])
