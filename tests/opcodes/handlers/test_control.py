import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

X = np.arange(6.0)


def averager(seen):
    total = count = 0
    try:
        while True:
            try:
                value = yield total
            except KeyError:
                value = -total
            if value is None:
                return total / count
            total, count = total + value, count + 1
    finally:
        seen.append("closed")


def delegate(seen):
    yield from (1, 2)
    mean = yield from averager(seen)
    yield mean


def sends(x, seen):
    running = averager(seen)
    next(running)
    totals = [running.send(x[1]), running.send(x[2]), running.throw(KeyError)]
    try:
        running.send(None)
    except StopIteration as stop:
        return totals, stop.value


def closes(x, seen):
    running = averager(seen)
    next(running)
    return running.close(), running.close(), next(running, "spent")


def delegates(x, seen):
    outer = delegate(seen)
    return [next(outer), next(outer), next(outer), outer.send(x[3]), outer.throw(KeyError()), next(outer)]


def closes_through(x, seen):
    outer = delegate(seen)
    for _ in range(3):
        next(outer)
    outer.close()


def flatten(tree):
    for item in tree:
        if isinstance(item, tuple):
            yield from flatten(item)
        else:
            yield item


def recurses(x, seen):
    return tuple(flatten((1, (x[0], (2, ()), 3))))


def expressions(x, seen):
    squares = (v * v for v in x if v > 1)
    return next(squares), sum(squares), [a + b for a, b in zip((k for k in range(3)), x)]


def delegates_in_a_loop(x, seen):
    def doubled():
        yield from (v * 2 for v in x)

    return sum(doubled())


def fails_inside(x, seen):
    def failing():
        yield 1
        raise ValueError("inside")

    items = failing()
    try:
        seen.extend(items)
    except ValueError as error:
        return error.args, next(items, "spent")


def stop_becomes_an_error(x, seen):
    return list(next(iter(())) for _ in x)


def sent_too_early(x, seen):
    averager(seen).send(1)


@pytest.mark.parametrize(
    "function",
    [
        sends,
        closes,
        delegates,
        closes_through,
        recurses,
        expressions,
        delegates_in_a_loop,
        fails_inside,
        stop_becomes_an_error,
        sent_too_early,
    ],
)
def test_generators(function):
    assert_same_as_python(function, X, [], breaks=0, backend="numpy")


def test_a_generator_that_delegates_carries_on_in_cpython():
    def begin(seen):
        outer = delegate(seen)
        return [next(outer) for _ in range(3)], outer

    first, outer = (jitted := sot.jit(begin))(seen := [])
    assert jitted.cache_info()[2:] == (0, 0, 0)
    assert (first, outer.send(4), outer.gi_yieldfrom.__name__, next(outer), seen) == (
        [1, 2, 0],
        4,
        "averager",
        4,
        ["closed"],
    )
