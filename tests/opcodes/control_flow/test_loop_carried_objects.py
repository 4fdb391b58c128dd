"""Long loops that hand each iteration a new object. Each case must stay one loop, and agree with Python."""

import dataclasses
import itertools

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

X = np.sin(np.arange(50.0))


@dataclasses.dataclass(frozen=True)
class Point:
    at: float
    speed: float

    def moved(self, push):
        return Point(self.at + self.speed, self.speed * 0.5 + push)


class Box:
    __slots__ = ("held",)

    def __init__(self, held):
        self.held = held


def instance(x):
    first = point = Point(x[0], x[1])
    for v in x:
        point = point.moved(v)
    return point, first


def passed_in(x, point=Point(0.0, 1.0)):
    for v in x:
        point = point.moved(v)
    return point


def best_so_far(x):
    best = None
    for v in x:
        if best is None or v > best.at:
            best = Point(v, -v)
    return best


def two_generations(x):
    before, now = Box(x[0]), Box(x[1])
    for v in x:
        if v > -0.5:
            before, now = now, Box(now.held + before.held * v)
    return before, now, before is now


def nested(x):
    outer, state = Box(Point(x[0], x[0])), {"sum": x[0], "pair": [x[0], x[1]]}
    for v in x:
        outer.held = outer.held.moved(v)
        state = {"sum": state["sum"] + v, "pair": [state["pair"][1], v]}
    return outer, state


def aliased(x):
    now = kept = Box(x[0])
    for v in x:
        now.held += v
        if v > 0.9:
            kept = now
        now = Box(now.held)
    return now, kept, kept is now


def until(x):
    point = Point(x[1], x[2])
    while point.at < 40:
        point = point.moved(0.25)
    return point


def pairs(x):
    return sum(x[i] * x[j] for i in range(len(x)) for j in range(i))


def in_turn(x):
    def items():
        yield from x
        for k in range(len(x)):
            yield x[k] * k
        for v in (x[0], x[1]):
            yield -v

    return [v + 1 for v in items()]


def neighbours(x):
    return sum(x[i + d] * d for i in range(1, len(x) - 1) for d in (-1, 1))


def chained(x):
    total = 0.0
    for v in itertools.chain(x, x[::2], range(len(x))):
        total = total * 0.5 + v
    return total


def flattened(x):
    return max(itertools.chain.from_iterable(x[:k] * k for k in range(len(x))))


def teed(x):
    a, b = itertools.tee(x)
    next(b, None)
    return sum(q * p for p, q in zip(a, b))


OBJECTS = [instance, passed_in, best_so_far, two_generations, nested, until]
ITERATORS = [pairs, in_turn, neighbours, chained, flattened, teed]


@pytest.mark.parametrize("function", OBJECTS + ITERATORS)
def test_the_loop_stays_one(function):
    jitted = sot.jit(function, backend="numpy")
    for size in (50, 70):
        assert_same_as_python(jitted, np.cos(np.arange(float(size))), breaks=0)
    assert jitted.cache_info().traces == 1


def test_objects_that_may_be_one_stay_apart():
    assert_same_as_python(aliased, X, backend="numpy")


@pytest.mark.parametrize("stop", [7, 400])
def test_a_side_exit_rebuilds_the_objects_and_iterators(backend, stop):
    def run(x, stop, seen):
        point = Point(x[0], x[1])
        for k, v in enumerate(itertools.chain(x, (x[i] * j for i in range(len(x)) for j in range(i)))):
            point = point.moved(v)
            seen[0] += 1
            try:
                seen[1] = seen[2 * (k == stop)]
            except IndexError:
                point = Point(point.at, 0.0)
        return point

    assert_same_as_python(run, X, stop, np.zeros(2), backend=backend)
