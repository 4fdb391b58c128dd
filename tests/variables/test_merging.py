"""A number or a tuple from outside that a branch or a loop carries comes back as the same object."""

import collections
import types

import numpy as np
import pytest

import sot
from sot.psdb import breakgraph

Box = collections.namedtuple("Box", "low high")
NOT_FOUND = (-1, -1)
DEFAULTS = [(7, 0.5), Box(7, 0.5), 0.5, np.nan, np.float64(0.5), 1000, 2j]
#: Nothing is above 5; an early item is; only the last one is.
DATA = [np.zeros(100), np.where(np.arange(100) == 3, 9.0, 0), np.where(np.arange(100) == 99, 9.0, 0)]


def anew(default):
    """An equal object that is another one."""
    if isinstance(default, tuple):
        return Box(*default) if isinstance(default, Box) else (default[0], default[1])
    return default * 2 // 2 if type(default) is int else default * 2 / 2


def branch(x, default):
    return anew(default) if x.max() > 5 else default


def early_return(x, default):
    for v in x:
        if v > 5:
            return anew(default)
    return default


def carried(x, default):
    best = default
    for v in x:
        if v > 5:
            best = anew(default)
    return best


def given_in_the_loop(x, default):
    best = anew(default)
    for v in x:
        if v > 5:
            best = default
    return best


def nested(x, default):
    best = default
    for row in x.reshape(10, 10):
        for v in row:
            if v > 5:
                best = anew(best)
                break
    return best


@pytest.mark.parametrize("default", DEFAULTS, ids=repr)
@pytest.mark.parametrize("function", [branch, early_return, carried, given_in_the_loop, nested])
def test_a_default_is_told_from_an_equal_result(function, default, backend):
    jitted = sot.jit(function, backend=backend)
    for x in DATA:
        assert (jitted(x, default) is default) == (function(x, default) is default)
    info = jitted.cache_info()
    assert (info.breaks, info.exits, info.fallbacks) == (0, 0, 0)


def test_a_sentinel_is_returned_itself(backend):
    def find(grid):
        for i in range(grid.shape[0]):
            for j in range(grid.shape[1]):
                if grid[i, j] > 5:
                    return i, j
        return NOT_FOUND

    def mean(x):
        return float(x.sum()) if x.max() > 5 else np.nan

    find, mean = sot.jit(find, backend=backend), sot.jit(mean, backend=backend)
    assert find(DATA[0].reshape(10, 10)) is NOT_FOUND and find(DATA[1].reshape(10, 10)) == (0, 3)
    assert mean(DATA[0]) is np.nan and mean(DATA[1]) == 9


def test_an_attribute_that_no_iteration_sets_keeps_its_object(backend):
    def track(state, x):
        for k, v in enumerate(x):
            if v > 5:
                state.last = k, k

    state, jitted = types.SimpleNamespace(last=NOT_FOUND), sot.jit(track, backend=backend)
    jitted(state, DATA[0])
    assert state.last is NOT_FOUND
    jitted(state, DATA[2])
    assert state.last == (99, 99)


def test_identity_is_compared_after_a_break(same):
    def is_default(x, default):
        best = carried(x, default)
        breakgraph()
        return best is default

    for default in DEFAULTS:
        same(is_default, DATA[0], default)


def test_arguments_that_change_places_in_a_loop(captured, backend):
    def rotate(n, a, b, c, d, e, f, g, h, i, j):
        for _ in range(n):
            a, b, c, d, e, f, g, h, i, j = b, c, d, e, f, g, h, i, j, a + 1
        return a, b, c, d, e, f, g, h, i, j

    for n in (0, 3, 100):
        captured(rotate, n, *range(1000, 1010), backend=backend)
