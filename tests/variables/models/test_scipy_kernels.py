"""SciPy's Python code, traced down to its compiled functions."""

import tracemalloc

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

pytest.importorskip("scipy")
from scipy import fft, linalg
from scipy.spatial.distance import cdist

RNG = np.random.default_rng(0)
A, V = RNG.random((12, 12)) + 9 * np.eye(12), RNG.random(12)
BANDS = RNG.random((5, 12)) + np.array([0, 9, 19, 0, 0])[:, None]
CALLS = {
    "linalg.cho_solve(linalg.cho_factor(a), v)": "potrs",
    "linalg.cholesky(a, lower=True)[-1] * v": "potrf",
    "linalg.lu_solve(linalg.lu_factor(a), v, trans=1)": "getrs",
    "linalg.solve_triangular(a, v[:, None] * [1, 2j])[:, 1].imag": "trtrs",
    "linalg.solve_banded((1, 1), bands[:3], v)": "gtsv",
    "linalg.solve_banded((2, 2), bands, v)": "gbsv",
    "linalg.solveh_banded(bands[:2], v)": "ptsv",
    "v / linalg.norm(v)": "nrm2",
    "abs(fft.ifft(fft.fft(v) / 2))": "c2c",
    "fft.irfft(fft.rfft(a * v, axis=0), 12, axis=0)[1] / 9": "c2r",
    "fft.idct(fft.dst(v > 1, norm='ortho'), 3)": "dct",
}


def repeated(text):
    step = eval(f"lambda a, bands, v: {text}")

    def run(a, bands, v):
        for _ in range(9):
            v = step(a, bands, v) + 1
        return v

    return run


@pytest.mark.parametrize("text", CALLS)
def test_a_loop_calls_the_compiled_function_itself(text):
    run = repeated(text)
    jitted = sot.jit(run, backend="numpy")
    jitted(A, BANDS, V)
    report = sot.explain(jitted, A, BANDS, V)
    assert any(CALLS[text] in name for name in report.numpy_calls) and not (report.breaks or report.exits)
    assert_same_as_python(run, A.copy(order="F"), BANDS.copy(), V.copy(), backend="numpy", ulps=0)


@pytest.mark.parametrize("a", [-A, A * np.nan, A[:5], A.astype(int), A.astype(np.float32), A.tolist()])
def test_other_matrices(a):
    assert_same_as_python(repeated("linalg.cho_solve(linalg.cho_factor(a), v)"), a, BANDS, V, backend="numpy")


def test_the_attributes_of_a_routine_of_f2pys():
    routine = linalg.get_lapack_funcs("gbsv", (A,))
    assert_same_as_python(lambda: (routine.dtype, hasattr(routine, "prefix")), breaks=0)
    assert_same_as_python(lambda: (hasattr(routine, "_cpointer"), hasattr(routine, "nothing")))


@pytest.mark.parametrize(("metric", "columns"), [("euclidean", 3), ("sqeuclidean", 12), ("cityblock", 1)])
def test_distances_need_no_break(metric, columns, backend):
    x = A[:, :columns].copy()
    x[0, 0] = np.inf
    assert_same_as_python(lambda x, y: cdist(x, y, metric), x, x[::2], backend=backend, breaks=0, ulps=2)


def test_distances_of_wide_rows_take_only_the_room_of_the_result():
    x, jitted = RNG.random((100, 200)), sot.jit(lambda x: cdist(x, x), backend="numpy")
    jitted(x)
    tracemalloc.start()
    try:
        result, (_, peak) = jitted(x), tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 10 * result.nbytes and np.array_equal(result, cdist(x, x))


def test_other_distances_are_scipys():
    assert_same_as_python(lambda x: (cdist(x, x, w=V), cdist(x > 1, x), cdist(x, x, "cosine")), A, backend="numpy")


@pytest.mark.parametrize("y", [V**2, V * 0])
def test_a_statistic_that_may_warn(y):
    stats = pytest.importorskip("scipy.stats")
    assert_same_as_python(lambda x, y: stats.pearsonr(x, y).statistic, V, y, backend="numpy")


@pytest.mark.parametrize(("x", "n"), [(A.T.astype(int), None), (V * (1 + 2j), 14)])
def test_a_transform_that_overwrites_its_own_copy(x, n):
    def run(x):
        for k in range(20):
            y = fft.dct(x + k, n=n)
        return y, y.strides

    assert_same_as_python(run, x, backend="numpy", ulps=0)


def test_another_backend_of_the_transforms_is_heeded():
    class Zeros:
        __ua_domain__ = "numpy.scipy.fft"
        __ua_function__ = staticmethod(lambda method, args, kwargs: np.zeros(12, complex))

    jitted = sot.jit(repeated("fft.fft(v).real"), backend="numpy")
    assert (jitted(A, BANDS, V) != 1).all()
    with fft.set_backend(Zeros):
        assert (jitted(A, BANDS, V) == 1).all()


@pytest.mark.parametrize("count", [1, 3])
def test_the_nearest_of_a_few_centres(count):
    def nearest(x, centres):
        d = cdist(x, centres)
        first = d.argmin(1)
        d[:, 0] = 9
        return first, d.argmin(1), d

    x = A.reshape(-1, 2).copy()
    x[40, 0] = np.nan
    assert_same_as_python(nearest, x, x[:count], backend="numpy", breaks=0, ulps=2)
