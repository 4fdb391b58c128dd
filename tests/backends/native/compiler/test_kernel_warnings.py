"""Kernels warn of what NumPy warns of, at the same line, and of nothing else."""

import warnings

import numpy as np
import pytest

import sot

INF, NAN = np.inf, np.nan


def warned(fn, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fn(*(x.copy() for x in args))
    return {(str(each.message), each.lineno if each.filename == __file__ else None) for each in caught}


def in_place(x, y):
    x -= 1
    x /= y


def twice_would_be_wrong(x, y):
    x -= 0.5
    np.sqrt(x, out=x)
    x -= 5


def masked(x, y):
    chosen = y > 0
    x[chosen] = np.log(y[chosen]) / y[chosen]


def partly_silenced(x, y):
    with np.errstate(all="ignore"):
        ratio = x / y
    return ratio - ratio


def in_a_loop(x, y):
    for _ in range(len(y) % 5 + 20):
        x *= y


CASES = {
    "division": (lambda x, y: x / y, 1.0, 0.0, True),
    "lost in a comparison": (lambda x, y: x * y > 0, 1e200, 1e200, True),
    "lost in a quotient": (lambda x, y: 1 / (x * y), 1e200, 1e200, True),
    "hidden by a NaN": (lambda x, y: x + y * y, NAN, 1e200, True),
    "NaN operand": (lambda x, y: np.maximum(np.sqrt(x * y + 1) / y, 1) < x, NAN, 2.0, False),
    "infinite operand": (lambda x, y: np.exp(x - y) * y, -INF, 2.0, False),
    "in place": (in_place, 1.0, 0.0, True),
    "overlapping last step": (twice_would_be_wrong, NAN, 1.0, False),
    "idle lanes": (masked, NAN, -1.0, False),
    "active lanes": (masked, 1.0, INF, True),
    "error state": (partly_silenced, 1.0, 0.0, True),
    "repeated": (in_a_loop, 1.0, 1e30, True),
    "integers": (lambda x, y: x.astype(int) // y.astype(int), 1.0, 0.0, True),
    "cast to an integer": (lambda x, y: x.astype(np.int32), NAN, 1.0, True),
    "cast to a float": (lambda x, y: x.astype(np.float32), 1e200, 1.0, True),
    "complex": (lambda x, y: (x + 0j) / y, 1.0, 0.0, True),
    "complex order": (lambda x, y: x + 0j < y, NAN, 1.0, True),
    "next float": (lambda x, y: np.nextafter(x, y), np.finfo(float).max, INF, True),
    "sum overflows": (lambda x, y: np.add.reduce(np.minimum(x, 1.5) * 1e308), 1.0, 1.0, True),
    "sum of an infinity": (lambda x, y: np.add.reduce(x), INF, 1.0, False),
    "sum of both infinities": (lambda x, y: np.add.reduce(np.where(y > 1, x, -INF)), INF, 2.0, True),
    "scan": (lambda x, y: np.add.accumulate(np.minimum(x, 1.5) * 1e308), 1.0, 1.0, True),
    "constant": (lambda x, y: np.ones_like(x) / 0 + y, 1.0, 1.0, True),
}


@pytest.mark.parametrize("name", CASES)
def test_warnings_are_numpys(name):
    fn, a, b, warns = CASES[name]
    jitted = sot.jit(fn)
    for size, position in ((37, 36), (37, 30), (11, 0), (100_003, 70_001)):
        x, y = np.ones(size), np.ones(size)
        x[position], y[position] = a, b
        expected = warned(fn, x, y)
        assert bool(expected) == warns
        assert warned(jitted, x, y) == expected
    assert jitted.cache_info()[2:] == (0, 0, 0)


def test_an_error_after_many_nans_is_found():
    def ratio(x, y):
        return np.sqrt(x * x + 1) * 2 / y + x

    x, y = np.full(5000, NAN), np.ones(5000)
    x[-1], y[-1] = 1, 0
    assert warned(sot.jit(ratio), x, y) == warned(ratio, x, y) != set()
