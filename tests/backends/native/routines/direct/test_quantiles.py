import numpy as np
import pytest

rng = np.random.default_rng(0)
LARGE = np.finfo(float).max
ODD = [
    *(np.array(x * 5) for x in ([1.0, np.nan], [np.nan] * 2, [0.0, -0.0], [-0.0] * 2, [np.inf, -np.inf], [LARGE] * 2)),
    *(np.array(x * 5) for x in ([LARGE, -LARGE], [5e-324, 1e-323], [1.0, 2.0, np.inf], [])),
]


def vectors(dtype):
    for n in (9, 10, 96, 97, 98, 301, 2000):
        ramp = np.arange(n) % 120
        yield from (x.astype(dtype) for x in (rng.random(n) * 100, rng.integers(0, 2, n), ramp, ramp[::-1], ramp * 0))


@pytest.mark.parametrize("dtype", ["i1", "u8", "i8", "f4", "f8"])
def test_median(check, dtype):
    check(np.median, list(vectors(dtype)))


@pytest.mark.parametrize("dtype", ["u1", "i8", "f8"])
def test_quantiles(check, dtype):
    def call(x, q):
        return np.percentile(x, [0, 25, 100]), np.quantile(x, q), np.percentile(x, 37), np.quantile(x, [q[0], 0.5])

    check(call, [(x, rng.random(9)) for x in vectors(dtype)])


def test_every_rank_is_selected(check):
    x = rng.integers(0, 90, 400) / 7
    check(np.quantile, [(x, float(q)) for q in np.linspace(0, 1, 450)])


def test_a_sample_that_misleads(check):
    length, gap = 4000, int(4000**0.5 / 8) + 4
    x, k = rng.random(length), np.arange(length // gap)
    sampled = np.isin(np.arange(length), k * gap + ((k * 40503 & 0xFFFF) * gap >> 16))
    rows = [np.where(sampled, x + shift, x) for shift in (2, -2, np.nan)] + [np.where(x < 0.99, np.nan, x)]
    check(np.nanmedian, rows, [x * np.nan, np.copysign(0, x - 0.5)])


def test_unusual_data(check):
    for call in (np.median, np.nanmedian, lambda x: np.percentile(x, 60), lambda x: np.nanquantile(x, [0.1, 1])):
        check(call, [rng.random(20)[::-2]], [*ODD, np.array([-100, 100] * 5, np.int8), rng.random(9).astype("f4")])


def test_quantiles_out_of_range_raise(check):
    x = rng.random(12)
    check(np.percentile, [(x, 100.0), (x, 0.0)], [(x, 100.1), (x, -1e-9), (x, np.nan), (x, np.empty(0))])
    check(np.quantile, [], [(np.arange(12), 1)])


@pytest.mark.parametrize(("axis", "keepdims"), [(0, False), (1, True), (-1, False), (None, True), (None, False)])
def test_along_an_axis(check, axis, keepdims):
    def call(x, holes):
        options = {"axis": axis, "keepdims": keepdims}
        whole = np.median(x, **options), np.percentile(x, [10, 50.5], **options)
        return whole, np.nanmedian(holes, **options), np.nanpercentile(holes, 30, **options)

    x = rng.random((10, 130))
    holes = np.where(rng.random(x.shape) < 0.1, np.nan, x)
    check(call, [(x, holes), (x.T, holes.T)], [(holes, holes * np.where(np.arange(130) == 4, np.nan, 1))])


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_the_layout_of_a_result(check, axis):
    x = rng.random((9, 10, 11))
    check(lambda x: (np.median(x, axis), np.quantile(x, [0.2, 0.7], axis)), [x, x.T, x.transpose(1, 2, 0)])


def test_a_row_that_another_thread_declines(check):
    x = rng.random((400, 50))
    check(lambda x: np.median(x, axis=1), [x], [np.where(x == x[row, 3], np.nan, x) for row in (0, 399)])
