"""A sum of cotangents neither stalls nor drifts, whatever the precision of its terms."""

import numpy as np
import pytest

from tests.transforms.autodiff.differences import gradient_of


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


def rebound(w, ones, count):
    total = 0.0
    for k in range(count):
        w = w * ones[0] / ones[0]
        total += (w * ones[k]).astype(float).sum()
    return total


def carried_as_scalar(w, ones, count):
    total, state = 0.0, w.sum()
    for k in range(count):
        state = state + (ones[k] - ones[0])
        total += float(state * ones[k])
    return total


def written_by_elements(w, ones, count):
    total, state, k = 0.0, w.copy(), 0
    while k < count and total < 1e9:
        state[k % 4] += ones[k] - ones[0]
        total += (state * ones[k]).astype(float).sum()
        k += 1
    return total


def swapped(w, ones, count):
    total, front, back = 0.0, w.copy(), np.empty_like(w)
    for k in range(count):
        back[...] = front
        front, back = back, front
        total += (front * ones[k]).astype(float).sum()
    return total


def written_before(w, ones, count):
    state = np.zeros_like(w)
    state += w
    return looped(state, ones, count)


def shared(w, ones, count):
    total, first, second = 0.0, w.copy(), w.copy()
    for k in range(count):
        either = first if ones[k] > 0 else second
        either += ones[k] - ones[0]
        total += (first * ones[k]).astype(float).sum()
    return total


WAYS = [broadcast, gathered, tiled, placed, looped, by_elements, carried, rebound, carried_as_scalar]
WAYS += [written_by_elements, swapped, written_before, shared, summed_on]


@pytest.mark.parametrize("function", WAYS)
def test_half_precision_does_not_stall(function):
    found = gradient_of(function)(np.ones(4, np.float16), np.ones(3000, np.float16), 3000)
    assert found.dtype == np.float16 and found.tolist() == [3000] * 4


@pytest.mark.parametrize("function", WAYS)
def test_single_precision_does_not_drift(function):
    """A running sum of these is off by a thousandth."""
    found = gradient_of(function, "native")(np.ones(4, np.float32), np.full(200_000, 0.1, np.float32), 200_000)
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, 20_000, rtol=1e-6)


def test_single_precision_does_not_stall():
    def total(state, count):
        result = 0.0
        for _ in range(count):
            state = state + np.float32(0)
            result += float(state)
        return result

    assert gradient_of(total, "native")(np.float32(1), 20_000_000) == 20_000_000


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(("count", "endpoint"), [(5, True), (4, False), (1, True), (0, True)])
def test_linspace_in_low_precision(dtype, count, endpoint, backend):
    def total(ends):
        return np.linspace(ends[0], ends[1], count, endpoint).sum()

    fractions = np.linspace(0, 1, count, endpoint).sum()
    assert gradient_of(total, backend)(np.array([1, 3], dtype)).tolist() == [count - fractions, fractions]


def test_a_cotangent_may_leave_the_range_of_half_precision_on_the_way():
    found = gradient_of(lambda x: (x * 1000 * 60).astype(float).sum() * 1e-9)(np.full(2, 1e-3, np.float16))
    np.testing.assert_allclose(found, 6e-5, rtol=1e-3)
