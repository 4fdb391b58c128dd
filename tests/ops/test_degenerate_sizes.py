"""Sizes that the data make 0 or 1."""

import warnings

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python


def warned(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        function(*args)
    return {str(each.message) for each in caught}


def narrowing_writes(x, ends, huge):
    part = x[: ends[0]]
    part[...] = huge
    part[...] = huge.reshape(())
    np.copyto(part, huge[0])
    np.add(huge, huge, out=part)
    np.divide(huge[0], 0, out=part)
    x[x < ends[0]] = huge
    x[np.arange(ends[0])] = huge
    return np.full(ends[0], huge[0], np.float32)


def test_a_write_to_no_elements_does_not_warn(backend):
    jitted = sot.jit(narrowing_writes, backend=backend)
    for end in (3, 0):
        args = np.ones(12, np.float32), np.array([end, 0]), np.array([1e300])
        assert_same_as_python(jitted, *args, breaks=0)
        assert bool(warned(jitted, *args)) == bool(end)


def test_a_slice_that_an_argument_empties_does_not_warn():
    @sot.jit(backend="numpy")
    def assign(target, source, n):
        target[:n] = source

    for n in (4, 0):
        assert_same_as_python(assign, np.zeros((12, 3), int), np.array([np.nan]), n, breaks=0)


def selected(x, k):
    return x[x >= k] * x


def stored(x, k):
    y = np.zeros((len(x), 2))
    y[:] = x[:, None][x >= k]
    return y


def after_a_branch(x, k):
    y = x[1:] if x[0] > 0 else x[x >= k]
    return np.where(y > 3, y, x)


def after_a_loop(x, k):
    y = x
    while y[0] < k:
        y = y[1:]
    return y + x[x >= 11 - k]


@pytest.mark.parametrize("function", [selected, stored, after_a_branch, after_a_loop])
@pytest.mark.parametrize("limits", [(0, 11, 5), (11, 0)])
def test_a_size_of_one_stretches_in_any_call(function, limits, backend):
    jitted = sot.jit(function, backend=backend)
    for k in limits:
        assert_same_as_python(jitted, np.arange(12.0), k, breaks=0)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x[x > k].mean(),
        lambda x, k: x[x[:, 0] > k].mean(0),
        lambda x, k: (x[x > k].std(), x[x[:, 0] > k].var(0, ddof=1)),
    ],
)
def test_statistics_of_an_empty_selection(function, backend):
    jitted, x = sot.jit(function, backend=backend), np.arange(36).reshape(12, 3)
    for k in (5, 31, 99):
        assert_same_as_python(jitted, x, k, breaks=0)
        assert warned(jitted, x, k) == warned(function, x, k)
