"""Python may need a number that NumPy works out from constants and sizes."""

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python


def run(function, calls, backend="numpy"):
    jitted = sot.jit(function, backend=backend)
    for args in calls:
        assert_same_as_python(jitted, *args, breaks=0)
    return jitted.cache_info()


def test_a_shape_that_is_worked_out_in_arrays_serves_every_size(backend):
    def total(x, axis):
        shape = np.ones(x.ndim, int)
        shape[:] = x.shape
        kept = tuple(np.insert(np.delete(shape, np.atleast_1d(axis)), axis, 1))
        return x.sum(axis).reshape(kept)

    info = run(total, [(np.ones((n, n + 1)), axis) for axis in (0, 1) for n in (10, 11, 15)], backend)
    assert (info.traces, info.exits) == (2, 0)


def test_a_size_that_has_a_bearing_is_fixed():
    def odd(x):
        return tuple(np.nonzero(np.arange(len(x)) % 4)[0])

    info = run(odd, [(np.ones(n),) for n in (10, 14, 10)])
    assert (info.traces, info.exits) == (2, 0)


def test_a_size_that_only_seems_to_have_no_bearing_is_checked():
    def large(x):
        sizes = np.array(x.shape)
        return tuple(np.compress(sizes > 20, sizes))

    jitted = sot.jit(large, backend="numpy")
    assert [jitted(np.ones(n)) for n in (30, 40, 10)] == [(30,), (40,), ()]
    assert (jitted.cache_info().breaks, jitted.cache_info().exits) == (0, 1)


def test_a_condition_on_constants_is_no_branch():
    def scale(x):
        ranks = np.array([x.ndim, 1])
        ranks[1:] -= 1
        return x * 2 if np.all(ranks <= 1) else np.load("no such file")

    run(scale, [(np.ones(10),)])
    assert not sot.explain(scale, np.ones(10)).breaks


def in_a_loop(x):
    state, total = np.zeros(2), 0.0
    for item in x:
        if state[0] > 0:
            total += item
        state[0] = item
    return total


def in_a_branch(x):
    state = np.zeros(2)
    if x[0] > 0:
        state[1:] = 1
    return x + 1 if state[1] else x


def from_data(x):
    state = np.zeros(2)
    np.add(x[:1], 0, out=state[1:])
    return x + 1 if state[1] > 0 else x


def under_another_name(x):
    state, other = np.zeros(2), np.zeros(2)
    (state if x[0] > 0 else other)[0] = 1
    return x + 1 if state[0] else x


@pytest.mark.parametrize("function", [in_a_loop, in_a_branch, from_data, under_another_name])
def test_what_data_may_change_stays_a_branch(function):
    info = run(function, [(sign * np.cos(np.arange(20.0)),) for sign in (1, -1)])
    assert (info.traces, info.exits) == (1, 0)


def test_the_work_still_warns():
    assert_same_as_python(lambda x: x + 1 if (np.ones(2) / np.zeros(2))[0] > 0 else x, np.ones(3), breaks=0)


def test_scipys_statistics_are_whole():
    stats = pytest.importorskip("scipy.stats")
    x = np.cos(np.arange(50.0))
    stats.sem(x)
    assert run(lambda x: stats.sem(x), [(x,), (x[:30],)]).exits == 0
