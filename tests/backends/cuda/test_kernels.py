import math
import warnings

import numpy as np
import pytest

import sot
from sot.backends.cuda.elements import DTYPES, FUNCTIONS
from sot.loops.kernels.grid import widths
from tests.backends.cuda.on_device import assert_on_device, count

rng = np.random.default_rng(0)
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 1e30, -1e-30, 3e38, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_arithmetic_has_numpys_bits_and_warnings(dtype):
    def arithmetic(a, b, k):
        return a * b + a, a / b - k, np.sqrt(a), a // b, a % b, np.maximum(a, b), a < b, np.where(a > 1, a**2, -b)

    values = np.array([*SPECIAL, *rng.normal(size=20)], dtype)
    assert_on_device(arithmetic, values[:, None], values, 0.1, ulps=0)


def test_integers_bools_and_complex_numbers():
    def mixed(i, j, z, k, w, flag):
        return i // j, i % j, i << 2, (i > j) ^ flag, i * k, i.astype(np.uint8), z + w, z.conj() - i, z.real * 2

    i, j = np.array([-(2**31), -7, 0, 9] * 5, np.int32), np.arange(-1, 19, dtype=np.int32)
    z = rng.normal(size=40).astype(np.float32).view(np.complex64)
    assert_on_device(mixed, i, j, z, np.int8(-3), np.complex64(1 - 2j), np.True_, ulps=0)


def test_floats_become_integers_as_in_numpy():
    jitted = sot.jit(lambda x: ((x * 2).astype(np.int64), x.astype(np.int32)), device="cuda")
    sot.testing.assert_same_as_python(jitted, np.array([*SPECIAL, 2.0**31, -(2.0**31), 2.0**62]), breaks=0)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions_are_within_four_ulp_of_numpys(dtype, placed):
    ufuncs = [getattr(np, name) for name in FUNCTIONS]

    def functions(x, y):
        return [ufunc(*(x, y)[: ufunc.nin]) for ufunc in ufuncs]

    x, y = (np.array([*SPECIAL, *rng.normal(size=3000) * 3], dtype) for _ in range(2))
    for ufunc, want, got in zip(ufuncs, functions(x, y), sot.jit(functions, device="cuda")(x, y)):
        finite = np.isfinite(want)
        np.testing.assert_array_equal(got[~finite], want[~finite], ufunc.__name__)
        assert np.all(abs(got - want)[finite] <= 4 * np.spacing(abs(want[finite]))), ufunc.__name__
    assert count(placed, "kernel") and not count(placed, "cpu")


def test_a_write_reads_the_old_values():
    def shift(a, m):
        a[1:] += a[:-1]
        a[::-1] = a
        m -= m[3]
        m[...] = m.T

    assert_on_device(shift, rng.random(1500), rng.random((40, 40)), ulps=0)


def test_reductions_with_their_consumers():
    def normalise(x):
        e = np.exp(x - x.max(axis=1, keepdims=True))
        x -= x.mean(axis=1, keepdims=True)
        return e / e.sum(axis=1, keepdims=True), x.argmin(axis=1), (x > 0).sum(), (x > 9).any()

    assert_on_device(normalise, rng.random((9, 700)) + 5, ulps=200)


def test_the_first_extreme_or_nan_is_found(placed):
    x, find = np.zeros(70_000), sot.jit(lambda x: (x.argmax(), x.argmin()), device="cuda")
    assert find(x) == (0, 0)
    x[[60_001, 9000, 8999]] = 1
    assert find(x) == (8999, 0)
    x[[69_999, 30_000]] = np.nan
    assert find(x) == (30_000, 30_000)
    assert count(placed, "kernel") >= 3


def test_a_long_sum_is_accurate_and_the_same_on_every_run(placed):
    x, total = rng.random(300_000).astype(np.float32), sot.jit(lambda x: x.sum(), device="cuda")
    assert len(widths(1, x.size, in_order=False)) > 2
    (result,) = {total(x) for _ in range(3)}
    assert abs(float(result) - math.fsum(x.tolist())) <= np.spacing(result)
    assert count(placed, "kernel") == 3


def test_sums_down_columns_scans_and_products_have_numpys_order():
    assert_on_device(lambda m: (m.sum(axis=0), m.cumsum(axis=1), m.prod(axis=1)), rng.random((50, 300)) + 0.5, ulps=0)


def test_gathers_masks_and_scatters_of_rows():
    def index(x, m, k):
        x[x > 0.5] = 0
        np.add.at(m, k, x[k][:, None])
        return m[k[::-1]]

    assert_on_device(index, rng.random(30), rng.random((30, 300)), rng.integers(-30, 30, 100), ulps=0)


@pytest.mark.parametrize("shape", [(3, 5), (70, 90)])
def test_selections_keep_their_order(shape):
    def select(x, mask, values):
        chosen = (x * 2).T[mask.T]
        x[mask] = values[::-1]
        return chosen, x[x > 9]

    mask = rng.random(shape) > 0.6
    assert_on_device(select, rng.random(shape), mask, rng.random(mask.sum()), ulps=0)


def test_what_has_no_kernel_runs_on_the_cpu_between_kernels():
    def steps(x):
        y = x * 2
        y.sort()
        return np.sinc(y[:1]).size, np.nextafter(y + 1, 0) * 3

    report = sot.explain(sot.jit(steps, device="cuda"), x := rng.random(100))
    np.testing.assert_array_equal(report.result[1], steps(x)[1])
    assert "on the CPU: nextafter" in report.summary and count(report.placements, "kernel") >= 2


def test_gradients(placed):
    def loss(w, x):
        return (np.tanh(x * w) ** 2).sum()

    w, x = rng.random(20), rng.random((30, 20))
    want = sot.grad(loss)(w, x)
    assert not placed
    np.testing.assert_allclose(sot.grad(sot.jit(loss, device="cuda"))(w, x), want, rtol=1e-13)
    assert count(placed, "kernel")


def test_an_index_out_of_range_raises_at_its_line_after_the_earlier_writes(placed):
    def look_up(x, k):
        x += 1
        y = np.log(x[k] - 1)
        x += 1
        return y

    x = np.arange(100.0)
    with warnings.catch_warnings(record=True) as shown, pytest.raises(IndexError, match="index 100 is out") as caught:
        warnings.simplefilter("always")
        sot.jit(look_up, device="cuda")(x, np.arange(1, 101))
    assert caught.traceback[-1].lineno + 1 == look_up.__code__.co_firstlineno + 2
    assert x.tolist() == list(range(1, 101)) and not shown and count(placed, "kernel") == 2


def test_warnings_of_earlier_iterations_outlast_an_error():
    def divide(x, k):
        for i in range(3):
            x[:] = x[k + i] / (i * 1.0)

    assert_on_device(divide, np.ones(20), np.arange(20) % 19)


def test_a_strict_error_state_gets_numpys_exception(placed):
    invert = sot.jit(lambda x: 1 / x, device="cuda")
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        invert(np.zeros(20))
    assert not count(placed, "kernel") and "error state" in next(iter(placed)).what


def test_products_stay_on_the_device(placed):
    def network(x, w, v):
        hidden = np.maximum(x[::-1] @ w.T, 0) @ v
        return hidden @ hidden

    args = rng.random((30, 20)), rng.random((10, 20)), rng.random(10)
    assert_on_device(network, *args)
    sot.jit(network, device="cuda")(*args)
    assert (count(placed, "upload"), count(placed, "download")) == (3, 1)


def test_numpy_repeats_a_product_that_is_not_finite():
    assert_on_device(lambda a: a @ a, np.full((20, 20), 1e200), on_cpu=["matmul"])


@pytest.mark.skipif(np.dtype(np.float16) not in DTYPES, reason="the simulator needs a CPU that converts float16")
def test_float16():
    def arithmetic(a, b, k):
        a[0] += 1
        return a * b + k, a / b, a // b, a % b, np.sqrt(a), np.maximum(a, b), a < b, (a * np.float64(1.1)).astype("e")

    def totals(m):
        return m.sum(axis=0), m.cumsum(axis=0), m.max(), m.argmin(axis=1), m.sum(axis=1), np.exp(m), m.mean()

    values = np.array([0.0, -0.0, 65504, 6e-8, np.inf, np.nan, *rng.normal(size=30)], np.float16)
    assert_on_device(arithmetic, values[:, None].copy(), values, 0.1, ulps=0)
    assert_on_device(lambda k: (k * 1000).astype(np.float16), np.arange(99), ulps=0)
    assert_on_device(totals, rng.random((50, 300)).astype(np.float16), ulps=1)
