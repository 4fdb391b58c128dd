"""Kernels against NumPy: values, identity, failures, and the errors of sums."""

import math
import tracemalloc

import numpy as np
import pytest

import sot
from sot.backends.native.support import threads
from sot.testing import assert_same_as_python

RNG = np.random.default_rng(0)


def whole_numbers(*shape, dtype=float):
    """Sums of these are exact in any order."""
    return RNG.integers(-9, 10, shape).astype(dtype)


def agree(fn, *calls, ulps=0):
    jitted = sot.jit(fn)
    for args in calls:
        assert_same_as_python(jitted, *args, breaks=0, ulps=ulps)


@pytest.mark.parametrize("step", [1, -1, 3, 11])
def test_every_length_in_place(step):
    def update(x, y):
        x += y * np.arange(len(x))
        return x.sum(), x.argmax(), np.count_nonzero(y > 0)

    sizes = [50, *range(9, 36), 100_003]
    agree(update, *((whole_numbers(n * abs(step))[::step], whole_numbers(n)) for n in sizes))


def test_rows_shorter_than_a_vector():
    def update(x, n):
        x[:, :n] += x[:, :n].sum(axis=1, keepdims=True)
        x[:, 20 : 20 + 2 * n : 2], x[:, 21 : 21 + 2 * n : 2] = 1, 2
        return x[:, :n][:, ::-1] * 2

    agree(update, *((whole_numbers(20, 60, dtype="f4"), n) for n in (18, *range(17))))


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "f2", "f4", "c16"])
def test_dtypes(dtype):
    def mix(x, y):
        x[1:] += y[:-1]
        return np.where(x == y, x, x + y).astype(x.dtype), x.sum(axis=0), x.sum(axis=1), x.cumsum(axis=1), x[y != 0]

    agree(mix, (whole_numbers(13, 37, dtype="i8").astype(dtype), whole_numbers(37, 13, dtype="i8").astype(dtype).T))


def test_short_last_axes():
    def normalise(points):
        points /= np.sqrt((points * points).sum(axis=1, keepdims=True))
        return points.sum(axis=0), points.argmin(axis=1)

    agree(normalise, (RNG.random((1001, 3)),))


def test_overlapping_writes_read_first():
    def shift(a, b, k):
        a[1:] = a[:-1] + b[1:]
        b -= b[k] * b[:, k : k + 1]
        a[...] = a.T

    x = whole_numbers(41, 40)
    agree(shift, (x[1:], whole_numbers(40, 40), 3), (x[1:], x[:-1], 3))


def test_equal_results_stay_two_arrays():
    def twins(x):
        a, b, c = np.sqrt(x), np.sqrt(x), np.sqrt(x)
        c[0] = 0
        return a, b, c, x.copy()

    agree(twins, (np.arange(30.0),))


@pytest.mark.parametrize("density", [0, 0.02, 1])
def test_sparse_masks_of_elements_and_of_rows(density):
    def update(x, elements, rows):
        x[elements] = x[elements] * 2 + 1
        x[rows] -= 3
        return x[elements].sum(), x[rows].sum()

    agree(update, (whole_numbers(200, 45), RNG.random((200, 45)) < density, RNG.random(200) < density))


def test_a_mask_that_changes_is_not_taken_for_the_old_one():
    def move(x, y, mask):
        chosen = x[mask] + 1
        mask[:] = mask[::-1]
        y[mask] = chosen

    agree(move, (np.arange(30.0), np.zeros(30), np.arange(30) < 7))


def test_a_failed_check_leaves_earlier_writes_and_makes_no_later_ones():
    def lookup(out, x, indices):
        out += 1
        out[indices] = x[indices] ** (indices + 1)
        out += 1

    agree(lookup, *((np.zeros(30, int), np.arange(30), np.r_[np.arange(20), last]) for last in (-1, 30, -2)))


def test_a_recurrence_that_fails_midway_has_made_the_earlier_iterations():
    def accumulate(total, x, weights, order):
        y = x + 0
        for k in order:
            y = y * 0.5 + x
            total += weights[k] * y
        return y

    good = RNG.integers(0, 20, 150)
    calls = [(np.zeros(5000), RNG.random(5000), RNG.random(20), order) for order in (good, np.r_[good, 20, good])]
    agree(accumulate, *calls)


@pytest.mark.parametrize("holes", [[], [0], [77, 40], [99]])
def test_extremes_with_nans(holes):
    x = whole_numbers(30, 100)
    x[3, holes] = np.nan
    agree(lambda x: (x.max(), x.min(1), x.max(0), np.fmax.reduce(x, 1), x.argmax(1), x.argmin(0), x.argmin()), (x,))


def test_scans_and_columns_add_in_numpys_order():
    agree(lambda x: (x.sum(0), x.cumsum(0), x.cumsum(1), (x + 0.5).prod(1)), (RNG.random((300, 700)),))


def test_reductions_of_nothing():
    agree(lambda x, n: (x[:n].sum(0), x[:, :n].sum(1), x[:n].cumsum(0), x[:n].any()), (whole_numbers(20, 30), 0))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_long_sum_is_accurate_and_the_same_for_any_number_of_threads(dtype):
    x, total, pool = np.full(1_000_003, 0.1, dtype), sot.jit(lambda x: x.sum()), threads.the_pool()
    limit, noise = pool.get_limit(), RNG.normal(size=len(x)).astype(dtype)
    try:
        results = {(total(x), total(noise)) for count in (1, 2, 8) if not pool.set_limit(count)}
    finally:
        pool.set_limit(limit)
    assert len(results) == 1
    assert math.isclose(total(x), float(x[0]) * len(x), rel_tol=4 * np.finfo(dtype).eps)


def test_a_ufunc_without_a_rule_runs_inside_the_kernel():
    special = pytest.importorskip("scipy.special")
    agree(lambda x: special.j0(x * 2) + 1, (RNG.random(1000),), (RNG.random(11),))


def test_a_chain_allocates_only_its_result():
    chain = sot.jit(lambda x, y: np.sqrt(abs(((x + y) * x - 1) / (y + 2))) * 3 + x - y)
    x, y = RNG.random((2, 2_000_000))
    chain(x, y)
    tracemalloc.start()
    try:
        chain(x, y)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 1.1 * x.nbytes


def test_nans_of_either_sign_are_different_constants():
    agree(lambda x: (np.copysign(x, -np.nan), np.copysign(x, np.nan)), (np.ones(20),))


def test_a_scatter_whose_indices_are_all_one_constant():
    def pile(weights):
        totals = np.zeros(10)
        np.add.at(totals, np.zeros(len(weights), np.uint8), weights)
        return totals

    agree(pile, (whole_numbers(1000),))


def test_an_empty_array_that_is_read_in_another_order():
    def contract(a, m):
        return np.einsum("ijk,ij->ik", a.clip(max=-3.0), m)

    assert_same_as_python(contract, np.ones((3, 5, 0)), np.ones((3, 5)), breaks=0)


@pytest.mark.parametrize("exponent", [-1, 2])
def test_a_kernel_on_arrays_with_no_axes_fails_after_the_effects_before_it(exponent):
    def power(base, exponent, counts):
        counts += 1
        return base ** np.int64(exponent)

    jitted = sot.jit(power)
    assert_same_as_python(jitted, np.array(True), exponent, np.zeros(3), breaks=0)
    assert jitted.cache_info().exits == 2 * (exponent < 0)
