"""A warning is shown as often as in Python, though a side exit has CPython repeat the operation."""

import warnings

import numpy as np
import pytest

import sot


def shown(function, *args):
    with warnings.catch_warnings(record=True) as caught, pytest.raises(IndexError):
        warnings.simplefilter("always")
        function(*args)
    return [each.category for each in caught]


def straight(x, z, at):
    return (1 / x)[0] + z.astype(float)[0] + np.nanmedian(x * np.nan) + x[at[3]]


def in_a_loop(x, z, at):
    for i in at:
        x[0] = z.astype(float)[1]
        x[1] = z.astype(float)[i]


def cleared(x):
    x[0] = 0
    return x + 1


def after_a_write_in_a_callee(x, z, at):
    return cleared(x) + z.astype(float) + x[at[3]]


def raising(x, z, at):
    y = z.astype(float) * 2
    if x[1] > 0:
        y = y + z.astype(float)
    if y[1] > 0:
        raise IndexError


@pytest.mark.parametrize("function", [straight, in_a_loop, after_a_write_in_a_callee, raising])
def test_as_often_as_in_python(function, backend):
    def arguments():
        return np.arange(12.0), np.arange(12) + 1j, np.array([0, 1, 2, 99, *range(8)])

    jitted, want = sot.psdb.check_no_fallback(sot.jit(function, backend=backend)), shown(function, *arguments())
    for _ in range(2):
        assert sorted(shown(jitted, *arguments()), key=str) == sorted(want, key=str) != []
    assert jitted.cache_info().exits >= 2 and not jitted.cache_info().breaks
