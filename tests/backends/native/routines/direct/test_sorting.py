import numpy as np
import pytest

rng = np.random.default_rng(0)
ODD = [np.array(x * 3) for x in ([1.0, np.nan, 0.5, np.nan], [0.0, -0.0, 1.0, -0.0], [np.inf, -np.inf, 2.0, 2.0])]


def tied(shape, dtype=float):
    return rng.integers(0, 7, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["?", "i1", "u2", "i4", "i8", "f4", "f8"])
def test_ties_fall_as_in_numpy(check, dtype):
    def call(x):
        return np.sort(x), np.argsort(x), x.argsort(kind="stable")

    check(call, [tied(n, dtype) for n in (9, 40, 300, 3000)], [tied(0, dtype)])


def test_nans_and_zeros_are_sorted_as_in_numpy(check):
    check(lambda x: (np.sort(x), np.argsort(x), np.sort(x, stable=True)), [*ODD, tied(50)[::-2]])


@pytest.mark.parametrize("axis", [0, 1, -1, None])
def test_sorting_along_an_axis(check, axis):
    x = tied((10, 300, 12))
    check(lambda x: (np.sort(x, axis), np.argsort(x, axis)), [x, x.T, x[:, ::-30]], [x[:0]])


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f4"])
def test_unique(check, dtype):
    def call(x):
        return np.unique(x), np.unique(x, True, True, True), np.unique(x, return_inverse=True), np.unique_counts(x)

    check(call, [tied(30, dtype), np.ones(12, dtype), tied(3000, dtype), tied((9, 9), dtype)[2:5, 1::2]])


def test_integers_from_a_small_range_are_counted(check):
    def call(x):
        return np.unique(x, True, True, True), np.unique_counts(x), np.setdiff1d(x, x[:20])

    x, limits = rng.integers(0, 250, 300) * 2 // 3 * 3 // 2, np.iinfo(np.int64)
    check(call, [x - 99, x + limits.min, limits.max - x, x * 9, np.r_[x, limits.min, limits.max]])


def test_a_long_stable_sort_keeps_the_order_of_nans_and_zeros(check):
    x = rng.choice([np.nan, -0.0, 0.0, np.inf, *rng.random(400)], 1500)
    check(
        lambda x: (np.sort(x), np.argsort(x), np.sort(x, stable=True), x.argsort(stable=True)),
        [x, x + 0, np.sort(x)],
    )


def test_unique_of_unusual_data(check):
    check(lambda x: np.unique(x, return_index=True, return_counts=True), [ODD[2]], [*ODD, np.empty(0), np.ones(1)])


def test_other_options_are_left_to_numpy(check):
    check(lambda x: (np.unique(x, axis=0), np.argsort(x, kind="heapsort"), np.sort(x + 1j)), [], [tied((9, 2))])


def test_lexsort(check):
    usual = [(tied(n, "i1"), tied(n), tied(n, "?")) for n in (9, 200)] + [(ODD[0], ODD[1][::-1], ODD[2])]
    check(lambda x, y, z: (np.lexsort((x, y)), np.lexsort([z, y, x])), usual, [(tied(9), tied(10), tied(9))])


def test_sets(check):
    def call(x, y):
        return np.union1d(x, y), np.intersect1d(x, y), np.setdiff1d(x, y)

    usual = [(tied(9), tied(12) + shift) for shift in (0, 4, -4, 9, -9)] + [
        (ODD[2], ODD[2]),
        (tied((9, 9), int), tied(9, "i1")),
    ]
    others = [(x, ODD[0]) for x in ODD] + [
        (tied(9), tied(0)),
        (tied(9, "i1"), tied(9, int) * 256),
        (tied(9, int), tied(9)),
    ]
    check(call, usual, others)
