"""A sum of cotangents neither stalls nor drifts, whatever the precision of its terms."""

import numpy as np
import pytest

from tests.autodiff.differences import gradient_of


def broadcast(w, ones, count):
    return (ones[:, None] * w).astype(float).sum()


def gathered(w, ones, count):
    return (w[(np.arange(4 * count) % 4)].astype(float) * ones[0]).sum()


def tiled(w, ones, count):
    return (np.resize(w, (count, 4)) * ones[:, None]).astype(float).sum()


def placed(w, ones, count):
    rows = np.zeros((count, 4), w.dtype)
    rows[ones > 0] = w
    return (rows * ones[:, None]).astype(float).sum()


def looped(w, ones, count):
    total = 0.0
    for k in range(count):
        total += (w * ones[k]).astype(float).sum()
    return total


def by_elements(w, ones, count):
    total, first = 0.0, w[0]
    for k in range(count):
        total += float(first * ones[k]) + float(w[1] * ones[k]) + float(w[2] * ones[k]) + float(w[3] * ones[k])
    return total


def summed_on(w, ones, count):
    rows = np.zeros((count, 4), w.dtype)
    rows[0] = w
    return (np.cumsum(rows, axis=0) * ones[:, None]).astype(float).sum()


def carried(w, ones, count):
    total, state = 0.0, w.copy()
    for k in range(count):
        state[...] = state * 1
        total += (state * ones[k]).astype(float).sum()
    return total


WAYS = [broadcast, gathered, tiled, placed, looped, by_elements]


@pytest.mark.parametrize("function", [*WAYS, summed_on, carried])
def test_half_precision_does_not_stall(function):
    found = gradient_of(function)(np.ones(4, np.float16), np.ones(3000, np.float16), 3000)
    assert found.dtype == np.float16 and found.tolist() == [3000] * 4


@pytest.mark.parametrize("function", WAYS)
def test_single_precision_does_not_drift(function):
    """A running sum of these is off by a thousandth."""
    found = gradient_of(function, "native")(np.ones(4, np.float32), np.full(200_000, 0.1, np.float32), 200_000)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, 20_000, rtol=1e-6)


def test_a_cotangent_may_leave_the_range_of_half_precision_on_the_way():
    found = gradient_of(lambda x: (x * 1000 * 60).astype(float).sum() * 1e-9)(np.full(2, 1e-3, np.float16))
    np.testing.assert_allclose(found, 6e-5, rtol=1e-3)
