"""The rules for SciPy's routines and for sparse products, against finite differences."""

import numpy as np
import pytest

import sot
from sot.ops.routines import Routine
from sot.transforms.autodiff.rules.calls import CALL_RULES
from tests.transforms.autodiff.differences import assert_gradient, assert_second_derivative
from tests.transforms.autodiff.expressions import weighed

pytest.importorskip("scipy")
from scipy import fft, linalg, ndimage, signal, sparse

RNG = np.random.default_rng(3)
SOS, (NUMERATOR, DENOMINATOR) = signal.butter(3, 0.3, output="sos"), signal.butter(2, 0.3)
PATTERN = RNG.normal(size=(4, 6)) * (RNG.random((4, 6)) < 0.6)
CSR = sparse.csr_array(PATTERN)
#: What each name stands for in an expression. It is differentiated by all of these that it has.
VALUES = {
    "A": RNG.normal(size=(4, 4)) + 4 * np.eye(4)[[2, 0, 3, 1]],
    "P": RNG.normal(size=(4, 4)) / 3 + 3 * np.eye(4),
    "B": RNG.normal(size=(4, 3)),
    "v": RNG.normal(size=4),
    "u": RNG.normal(size=6),
    "x": RNG.normal(size=15),
    "X": RNG.normal(size=(6, 7)),
    "K": RNG.normal(size=(3, 2)),
    "k": RNG.normal(size=3),
    "b": NUMERATOR,
    "a": DENOMINATOR * 1.3,
    "z": RNG.normal(size=2),
    "data": CSR.data,
}
MATRICES = {
    f"{kind}_{form}": getattr(sparse, f"{kind}_{form}")(PATTERN)
    for kind in ("csr", "csc", "coo", "dia")
    for form in ("array", "matrix")
}
MATRICES["bsr_array"] = sparse.bsr_array(PATTERN, blocksize=(2, 3))
MODES = ("reflect", "constant", "nearest", "mirror", "wrap")

EXPRESSIONS = [
    *(f"{name} @ {side}" for name in MATRICES for side in ("u", "X")),
    *("v @ csr_array", "csr_array.T @ B", "csr_matrix * u", "csr_array.dot(u[::-1])", "csc_array @ X[:, :1]"),
    "sparse.csr_array((data, CSR.indices, CSR.indptr), shape=(4, 6)) @ X",
    "sparse.csc_array((data, CSR.indices, CSR.indptr), shape=(6, 4)) @ v",
    *("linalg.solve(A, v)", "linalg.solve(A, B, overwrite_b=False)", "linalg.solve(A, B, transposed=True)"),
    *("linalg.solve(P, v, assume_a='pos')", "linalg.solve(P, B, lower=True, assume_a='sym')"),
    *(f"linalg.solve_triangular(P, {rest})" for rest in ("v", "B, 'T'", "B, lower=True", "v, 1, True, True")),
    *("linalg.cho_solve(linalg.cho_factor(P), v)", "linalg.cho_solve(linalg.cho_factor(P, lower=True), B)"),
    *("linalg.cho_solve((P, True), v)", "linalg.cho_factor(P)[0]", "linalg.cholesky(P)", "linalg.cholesky(P, True)"),
    *("linalg.lu_solve(linalg.lu_factor(A), v)", "linalg.lu_solve(linalg.lu_factor(A), B, trans=1)"),
    *("linalg.lu_factor(A)[0]", "linalg.solve_banded((1, 1), P[:3] + 3, v)", "linalg.solve_banded((2, 1), A + 3, B)"),
    *("linalg.expm(A / 3)", "linalg.expm(np.stack([A, P]) / 4)", "linalg.inv(A)", "linalg.det(P / 3)"),
    *(
        "linalg.eigvalsh(P, lower=False)",
        "linalg.svdvals(B)",
        "(z[0] * CSR) @ u",
        "signal.filtfilt(*signal.butter(2, 0.2), x)",
        "signal.sosfiltfilt(signal.butter(2, 0.2, output='sos'), x)",
        "linalg.norm(v)",
        "linalg.norm(B, 1, axis=0)",
    ),
    *(
        f"fft.{name}(X)"
        for name in "fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn".split()
    ),
    *("fft.rfft(x, 20, norm='ortho', workers=1)", "fft.fft(X, 4, 0)", "fft.rfftn(X, s=(4, 8), axes=(1, 0))"),
    *(f"fft.{name}(x, {kind}) / 9" for name in ("dct", "idct", "dst", "idst") for kind in (1, 2, 3, 4)),
    *(f"fft.{name}(X, {kind}, norm='ortho')" for name in ("dctn", "idctn", "dstn", "idstn") for kind in (1, 2, 3)),
    *(
        "fft.dct(X, n=9, axis=0, norm='forward')",
        "fft.dctn(X, 3, (4, 9)) / 9",
        "fft.dst(x, norm='ortho', orthogonalize=False)",
    ),
    *(f"ndimage.{name}(X, K, mode={mode!r})" for name in ("convolve", "correlate") for mode in MODES),
    *(
        f"ndimage.{name}(X, {rest})"
        for name in ("convolve1d", "correlate1d")
        for rest in ("v, 0, origin=1", "k, origin=-1")
    ),
    *(
        "ndimage.convolve(X, A, origin=(1, -1))",
        "ndimage.correlate1d(v, x)",
        "ndimage.correlate(X, [[1, 2]], cval=3, mode='constant')",
    ),
    *(f"ndimage.gaussian_filter(X, 1.5, mode={mode!r})" for mode in MODES),
    *(
        "ndimage.gaussian_filter(X, (0, 2), (0, 1), mode=['wrap', 'mirror'])",
        "ndimage.gaussian_filter1d(X, 1, 0, 2, radius=2)",
    ),
    *("ndimage.gaussian_filter(X, 1, axes=(1,), truncate=2.0)", "ndimage.uniform_filter(X, (2, 5), origin=(0, 1))"),
    *("ndimage.uniform_filter1d(x, 4)", "ndimage.laplace(X)", "ndimage.sobel(X, 0)", "ndimage.prewitt(X, mode='wrap')"),
    *("ndimage.gaussian_laplace(X, 0.8)", "ndimage.gaussian_gradient_magnitude(X, 0.8)"),
    *(
        f"signal.{name}({pair}, {mode!r})"
        for name in ("convolve", "correlate", "convolve2d", "correlate2d")
        for pair, mode in (("X, K", "full"), ("X, K", "same"), ("K, X", "same"), ("X, A", "valid"), ("K, X", "valid"))
    ),
    *("signal.fftconvolve(x, v, 'same')", "signal.oaconvolve(x, k)", "signal.fftconvolve(X, k[None], 'same', axes=1)"),
    *(
        "signal.convolve2d(X, K, 'same', 'wrap')",
        "signal.correlate2d(X, K, boundary='symm')",
        "signal.correlate(k, x, 'same')",
    ),
    *("signal.lfilter(b, a, x)", "signal.lfilter(k, 2, X, 0)", "signal.lfilter([1], [1, -0.5], x)"),
    *(
        "signal.lfilter(b, a, x, zi=z)[0]",
        "signal.lfilter(b, a, x, zi=z)[1]",
        "np.concatenate(signal.lfilter(b, a[:2], x, zi=z))",
    ),
    *(
        "signal.sosfilt(SOS, X, axis=0)",
        "signal.sosfilt(SOS * np.append(k, [1, 1, 1]), x)",
        "signal.sosfiltfilt(SOS, x)",
    ),
    *("signal.filtfilt(b, a, x)", "signal.filtfilt(b, a, X, 0, 'even', 3)", "signal.filtfilt(b, a, x, padtype=None)"),
    *(
        "signal.savgol_filter(x, 5, 2)",
        "signal.savgol_filter(X, 4, 2, 1, axis=0)",
        "signal.savgol_filter(x, 7, 3, mode='mirror')",
    ),
    *("signal.detrend(X, 0)", "signal.detrend(x, type='constant')", "signal.hilbert(x)", "signal.hilbert(X, axis=0)"),
    *("np.linalg.eig(A)[0]", "np.linalg.eig(A)[1]", "np.linalg.eig(P + P.T).eigenvectors", "np.linalg.eigvals(A)"),
    *("np.linalg.eig(A + 1j * P)[1]", "np.linalg.eigvals(np.stack([A, P]))"),
    *(
        "np.polyfit(u, X[:, 0], 2)",
        "np.polyfit(np.arange(6), X, 1, w=u)",
        "np.polyval(np.polyfit([0, 1, 2, 4], v, 2), k)",
    ),
]


def function_of(expression):
    names = [name for name in VALUES if name in compile(expression, "", "eval").co_names]
    function = eval(f"lambda {', '.join(names)}: scalar({expression})", globals() | MATRICES)
    return function, [VALUES[name] for name in names]


def scalar(y):
    return weighed(np.real(y)) + weighed(2 * np.imag(y)) if np.iscomplexobj(y) else weighed(y)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_gradient(expression):
    function, args = function_of(expression)
    assert_gradient(function, *args, may_retrace="eig" in expression or "sosfiltfilt" in expression)


@pytest.mark.parametrize("expression", EXPRESSIONS[::7])
def test_second_derivative(expression):
    function, args = function_of(expression)
    assert_second_derivative(function, *args, may_retrace="eig" in expression or "sosfiltfilt" in expression)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_forward_mode(expression):
    function, args = function_of(expression)
    tangents = tuple(np.random.default_rng(0).uniform(-1, 1, x.shape) for x in args)
    ahead, behind = (function(*(x + step * dx for x, dx in zip(args, tangents))) for step in (1e-6, -1e-6))
    _, slope = sot.jvp(sot.jit(function, backend="numpy"), tuple(args), tangents)
    assert slope == pytest.approx((ahead - behind) / 2e-6, rel=1e-5, abs=1e-6)


def test_every_rule_has_an_expression():
    names = {key.name for key in CALL_RULES if isinstance(key, Routine)}
    tried = "\n".join(EXPRESSIONS)
    assert len(names) > 50 and [name for name in names if f"{name}(" not in tried] == []


def test_routines_in_a_loop_with_writes(backend):
    def diffuse(x, rate):
        x, factor = x.copy(), linalg.lu_factor(np.eye(6) + rate * np.tri(6))
        for _ in range(9):
            x += rate * ndimage.laplace(x)
            x[:4] -= rate * (CSR @ x)
            x = linalg.lu_solve(factor, x, overwrite_b=True)
        return weighed(x)

    assert_gradient(diffuse, VALUES["u"], 0.1, backend=backend)


def test_single_precision_stays_so():
    def function(x, a):
        y = ndimage.gaussian_filter(signal.convolve(x, a[0], "same"), 1) + fft.dct(x)
        return np.sum(
            linalg.cho_solve(linalg.cho_factor(a), linalg.expm(a / 9) @ signal.lfilter([1], [1, 0.5], y)) ** 2
        )

    gradient = sot.grad(sot.jit(function, backend="numpy"), (0, 1))
    args = VALUES["v"], VALUES["P"]
    for single, double in zip(gradient(*(x.astype(np.float32) for x in args)), gradient(*args)):
        assert single.dtype == np.float32
        np.testing.assert_allclose(single, double, rtol=1e-3, atol=1e-4)


def test_a_routine_without_a_rule_may_work_on_constants():
    assert_gradient(lambda x: weighed(x * ndimage.median_filter(PATTERN, 3)[0]), VALUES["u"])


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("ndimage.median_filter(X, 3)", r"no gradient rule for scipy\.ndimage\.median_filter\(\)"),
        (
            "ndimage.gaussian_filter(X, z[0] ** 2)",
            r"no gradient rule for argument 2 of scipy\.ndimage\.gaussian_filter",
        ),
        ("ndimage.convolve(X, K, mode='constant', cval=1.0)", "whose cval is not 0"),
        ("signal.convolve(x, 1j * v)", "of complex numbers"),
        ("np.linalg.eig(np.eye(4) + 0 * A)[1]", "tied eigenvalues"),
        ("np.sum(np.linalg.eigvals(np.eye(4, k=1) + 0 * A) ** 2)", "defective"),
    ],
)
def test_what_has_no_rule_is_an_error(expression, reason):
    function, args = function_of(expression)
    with pytest.raises(sot.GradientError, match=reason):
        sot.grad(sot.jit(function, backend="numpy"), range(len(args)))(*args)


def test_eigenvalues_may_turn_complex_between_calls():
    gradient = sot.grad(sot.jit(lambda a: np.real(np.sum(np.linalg.eig(a)[0] ** 2)), backend="numpy"))
    for a in [np.array([[1.0, 2], [0.5, 3]]), np.array([[1.0, -2], [3, 1]])] * 20:
        np.testing.assert_allclose(gradient(a), 2 * a.T)
