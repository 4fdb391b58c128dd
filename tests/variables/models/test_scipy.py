"""SciPy's compiled routines inside graphs, and sparse products."""

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python
from sot.variables.models import scipy as model

pytest.importorskip("scipy")
from scipy import fft, interpolate, linalg, ndimage, signal, sparse, special  # noqa: F401 - the calls name them

SOS = signal.butter(2, 0.3, output="sos")
CALLS = """
    linalg.solve(a, v)
    linalg.solve_triangular(a, v, lower=True)
    linalg.solve_banded((1, 1), a[:3], v)
    linalg.cho_solve(linalg.cho_factor(a), v)
    linalg.lu_solve(linalg.lu_factor(a), v)
    linalg.eigh(a)[0]
    linalg.expm(a / 40)
    linalg.norm(v)
    linalg.lstsq(a[:, :4], v)[0]
    fft.irfft(fft.rfft(v), 12)
    fft.dct(a, norm="ortho", axis=0)
    ndimage.gaussian_filter(a, 1.5, mode="wrap")
    ndimage.convolve1d(a, [1.0, 2.0], axis=1, output=np.float32)
    ndimage.label(a > 0.5)[1]
    ndimage.zoom(a, 0.5)
    signal.sosfilt(SOS, v)
    signal.lfilter([1.0, 0.5], [1.0, 0.2], v, zi=np.zeros(1))[1]
    signal.fftconvolve(v, v[:3], "valid")
    special.spherical_jn(1, v)
    interpolate.splev(v, interpolate.splrep(np.arange(12.0), v))
""".strip().splitlines()


def operands():
    rng = np.random.default_rng(0)
    a = rng.random((12, 12))
    return a @ a.T / 12 + np.eye(12), rng.random(12)


@pytest.mark.parametrize("text", CALLS, ids=str.strip)
def test_a_routine_is_no_break(text):
    assert_same_as_python(eval(f"lambda a, v: 2 * {text.strip()}"), *operands(), breaks=0, backend="numpy", ulps=0)


def test_every_listed_routine_exists():
    missing = [(home, name) for home, names in model._ROUTINES.items() for name in names.split()]
    found = {each[1:] for each in model._table(tuple(model._ROUTINES)).values()}
    assert set(missing) == found


def test_a_loop_goes_on_through_them(backend):
    def run(a, v):
        for _ in range(20):
            a = ndimage.uniform_filter(a, 3) + np.eye(12)
            v = linalg.solve(a, v + 1) + fft.fft(v).real / 64
        return v

    assert_same_as_python(run, *operands(), breaks=0, backend=backend)


def test_the_exception_is_scipys(backend):
    assert_same_as_python(lambda a, v: linalg.cholesky(-a) + v, *operands(), backend=backend)


@pytest.mark.parametrize(
    "text",
    [
        "ndimage.gaussian_filter(w + 1, 1.0, output=w)",
        "ndimage.uniform_filter(w + 1, 3, w)",
        "linalg.solve_triangular(a, w, overwrite_b=True)",
        "fft.dct(w, overwrite_x=True)",
        "ndimage.generic_filter(w, lambda x: x.max(), 3, output=v)",
    ],
)
def test_a_routine_that_writes(text, backend):
    write = eval(f"lambda a, v, w: {text}")

    def run(a, v):
        for _ in range(10):
            w = v * 0.25
            before = w * 2
            write(a, v, w)
            v = w + before + v * 0.125
        return v

    assert_same_as_python(run, *operands(), backend=backend)


def test_a_replaced_routine_is_traced(monkeypatch):
    calls = []
    monkeypatch.setattr(linalg, "det", lambda a: calls.append(1) or 2.0)
    model._table.cache_clear()
    assert sot.jit(lambda a: linalg.det(a) + 1)(np.eye(2)) == 3 and calls == [1]
    model._table.cache_clear()


def products(matrix, x, wide):
    return matrix @ x, matrix.dot(wide), matrix.T @ (matrix @ x), (matrix @ wide[:, 0]) @ matrix, matrix @ wide[:, :1]


@pytest.mark.parametrize(
    ("cls", "dtype"),
    [
        *((cls, np.float64) for cls in ("csr_matrix", "csr_array", "csc_array", "coo_array", "dia_array")),
        *(
            ("csc_matrix", np.float32),
            ("coo_matrix", np.float32),
            ("csr_array", np.complex128),
            ("csr_array", np.int64),
        ),
    ],
)
def test_sparse_products_have_scipys_bits(cls, dtype):
    rng = np.random.default_rng(1)
    dense = (rng.normal(size=(14, 20)) * 10 * (rng.random((14, 20)) < 0.4)).astype(dtype)
    dense[3] = 0
    x, wide = (rng.normal(size=shape).astype(dtype) * 7 for shape in (20, (20, 3)))
    matrix, jitted = getattr(sparse, cls)(dense), sot.check_no_breakgraph(products)
    wanted = products(matrix, x, wide)
    for _ in range(2):
        for got, want in zip(jitted(matrix, x, wide), wanted, strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
    assert jitted.cache_info().exits == 0
    is_native = cls[:3] != "dia" and np.dtype(dtype).kind == "f"
    assert is_native == (not any("matvec" in name for name in sot.explain(jitted, matrix, x, wide).numpy_calls))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.uint64, np.float32, bool])
def test_a_matrix_of_another_dtype_than_its_operand(dtype):
    rng = np.random.default_rng(2)
    matrix, x = sparse.csr_array(rng.integers(-128, 128, (12, 12)).astype(dtype)), rng.random(24)[::2]
    np.testing.assert_array_equal(sot.check_no_breakgraph(lambda a, x: a @ x)(matrix, x), matrix @ x, strict=True)


def test_a_product_sees_changes_to_its_matrix(backend):
    def run(matrix, x):
        for _ in range(10):
            matrix.data *= 0.5
            x = x + matrix * x
        return x

    matrix = sparse.csr_matrix(operands()[0])
    np.testing.assert_array_equal(sot.jit(run, backend=backend)(matrix.copy(), np.ones(12)), run(matrix, np.ones(12)))


def test_a_product_of_the_wrong_size_raises(backend):
    with pytest.raises(ValueError, match="mismatch"):
        sot.jit(lambda matrix, x: matrix @ x, backend=backend)(sparse.csr_array(np.eye(12)), np.ones(11))
