"""`reduceat` and `repeat` by counts, as users write them."""

import numpy as np
import pytest

import sot
from sot.loops.fusion.grouping import fuse
from sot.loops.ir.kernel import Kernel
from sot.testing import assert_same_as_python
from tests.loops.stages import lines, stages_of, texts

RNG = np.random.default_rng(0)
X = RNG.normal(size=300) * 20
#: With rows that are empty, overlap, leave a gap, and end one short of a vector or one after.
STARTS = np.array([3, 3, 4, 19, 35, 52, 10, 200, 299, 0, 150])
COUNTS = RNG.integers(0, 40, 300) * RNG.integers(0, 2, 300)


@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "i8", "u1", "?", "c16"])
def test_every_dtype(dtype):
    def program(x, starts, counts):
        reduced = [f.reduceat(x, starts) for f in (np.add, np.maximum, np.fmin, np.logical_or)]
        return reduced, np.repeat(x, counts), x[::-1].repeat(counts), np.add.reduceat(x[::2], starts // 2)

    assert_same_as_python(program, abs(X).astype(dtype), STARTS, COUNTS, breaks=0)


@pytest.mark.parametrize("shape", [(300, 1), (300, 3), (300, 2, 21), (300, 0)])
def test_further_axes(shape):
    def program(x, starts, counts):
        across = np.add.reduceat(x.T, starts, axis=-1)
        return np.add.reduceat(x * 2, starts), np.minimum.reduceat(x, starts, 0), across, np.repeat(x, counts, 0) + 1

    assert_same_as_python(program, RNG.normal(size=shape), STARTS.astype(np.int32), COUNTS, breaks=0)


@pytest.mark.parametrize("rest", [(), (3,)])
def test_errors_are_numpys(rest, backend):
    x = np.ones((40, *rest))
    for starts in ([0, 40], [-1, 3], [0, 2**62]):
        assert_same_as_python(lambda x, i: np.add.reduceat(x, i) + 1, x, np.array(starts), backend=backend)
    assert_same_as_python(lambda x, i: np.add.reduceat(x, i), x[:0], np.array([0, 0]), backend=backend)
    for counts in ([1, -1, 2], [1, 2], [2], [1.0, 2.0, 3.0], [0, 0, 0], [0, 1, 0]):
        assert_same_as_python(lambda x, n: np.repeat(x, n, 0) * 2, x[:3], np.array(counts), backend=backend)


def test_special_values_and_their_warnings():
    x = np.array([-0.0, -0.0, np.inf, -np.inf, 1e308, 1e308, np.nan, 1.0, 0.0, 2.0])
    found = assert_same_as_python(lambda x, i: (np.add.reduceat(x, i), np.maximum.reduceat(x, i)), x, np.arange(5) * 2)
    assert np.signbit(found[0][0])
    # No lane beyond the end of a row may warn, and each within must.
    for y in (np.arange(1.0, 301), np.arange(300.0)):
        assert_same_as_python(lambda y, n: np.log(np.repeat(y, n)) / np.repeat(y, n), y, COUNTS + 1, breaks=0)
        assert_same_as_python(lambda y, i: np.add.reduceat(1 / y, i), y, STARTS, breaks=0)


@pytest.mark.parametrize("rest", [(), (3,), (20,)])
def test_long_sums_are_as_exact_as_pairwise_ones(rest):
    x, starts = np.full((200_000, *rest), 0.1, np.float32), np.array([0, 10, 150_000, 199_990, 199_995])
    x[[3, -7, -6, -3, -2]] = np.reshape([np.inf, 3e38, 3e38, np.nan, 1], (5, *[1] * len(rest)))
    found = assert_same_as_python(lambda x, i: np.add.reduceat(x, i), x, starts, breaks=0)
    np.testing.assert_allclose(found[1:3].T, np.broadcast_to([14_999, 4_999], (*rest, 2)), rtol=3e-7)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_nan_anywhere_in_a_row_is_its_extreme(dtype):
    def extremes(x, starts):
        rows = np.maximum.reduceat(x.ravel(), starts), np.minimum.reduceat(x.ravel(), starts)
        return rows, x.max(axis=1), (1 / x).min(axis=1), x.max()

    x = RNG.normal(size=(80, 70)).astype(dtype)
    x[np.arange(70), np.arange(70)], x[70:73] = np.nan, [[np.inf], [-np.inf], [0]]
    assert_same_as_python(extremes, x, np.arange(80) * 70, breaks=0)


def test_counts_from_data_loops_and_writes():
    def ranks(keys):
        unique, counts = np.unique(keys, return_counts=True)
        return np.arange(len(keys)) - np.repeat(np.cumsum(counts) - counts, counts), np.repeat(unique, counts)

    def relaxed(x, starts, counts, steps):
        for _ in range(steps):
            x -= 0.1 * np.repeat(np.add.reduceat(x, starts) / counts, counts)
            x[1:] = x[:-1] + np.repeat(starts, counts)[1:]

    def overwritten(x, counts):
        y = np.repeat(x, counts)
        counts[:] = 1
        x[:] = 0
        return y + 1

    assert_same_as_python(ranks, COUNTS, breaks=0)
    assert_same_as_python(relaxed, X, np.arange(0, 300, 10), np.full(30, 10), 20, breaks=0)
    assert_same_as_python(overwritten, X, COUNTS, breaks=0)


def test_a_softmax_over_rows_is_one_kernel():
    rows = sot.Ragged.from_lengths(RNG.normal(size=COUNTS.sum()), COUNTS)
    _, after = texts(fuse, lambda r: sot.nn.softmax(r * 2).values, rows, only=Kernel)
    assert after == lines("""
        %2 = kernel i0 in range(%0 - 1), i1 in range(%1) reduced:
          t0 = multiply(%4[i1], 2.0)
          t1 = exp(subtract(t0, maximum.reduce(t0)))
          only i1 from %3[i0] to %3[i0 + 1]
          %2[i1] = divide(t1, add.reduce(t1))
    """)


def test_users_own_code_fuses_with_its_neighbours():
    def norms(x, starts):
        return np.sqrt(np.add.reduceat(x * x, starts)) / np.maximum.reduceat(abs(x), starts)

    body = stages_of(norms, X, STARTS)["fuse"].body
    assert [len(each.stores) for each in body if isinstance(each, Kernel)] == [1]


@pytest.mark.parametrize("ufunc", [np.add, np.maximum, np.logaddexp])
def test_gradients(ufunc):
    def loss(x):
        rows = ufunc.reduceat(x, STARTS, axis=1)
        return np.sin(rows).sum() + np.sin(np.repeat(ufunc.reduceat(x[0], STARTS), COUNTS[:11])).sum()

    x, step = RNG.normal(size=(2, 2, 300))
    slope, step = sot.grad(loss), step * 1e-6
    assert (slope(x) * step).sum() == pytest.approx((loss(x + step) - loss(x - step)) / 2, rel=1e-5)
    curvature = sot.grad(lambda x: (slope(x) * step).sum())(x)
    np.testing.assert_allclose(curvature, (slope(x + step) - slope(x - step)) / 2, atol=1e-11)
