"""Linear algebra at degenerate points: the true gradient, or an error when the graph runs."""

import numpy as np
import pytest

import sot
from sot import GradientError
from tests.transforms.autodiff.differences import central_differences, gradient_of, hessian_of
from tests.transforms.autodiff.expressions import shrunk, spectral, sym

RNG = np.random.default_rng(0)
WEIGHTS = RNG.normal(size=(4, 4))
TURN = np.linalg.qr(RNG.normal(size=(4, 4)))[0]


def with_eigenvalues(*values):
    return (TURN * values) @ TURN.T


def divided_differences(values, function, slope):
    """The gradient of the weighted function of `with_eigenvalues(*values)`."""
    w = np.array(values, float)
    gaps, is_close = w[:, None] - w, np.abs(w[:, None] - w) < 1e-6
    quotients = (function(w)[:, None] - function(w)) / np.where(is_close, 1, gaps)
    return TURN @ (np.where(is_close, slope((w[:, None] + w) / 2), quotients) * (TURN.T @ sym(WEIGHTS) @ TURN)) @ TURN.T


def by_diag(m, function):
    w, v = np.linalg.eigh(m)
    return v @ np.diag(function(w)) @ v.T


def by_loop(m, function):
    w, v = np.linalg.eigh(m)
    total = np.zeros_like(m)
    for k in range(len(w) + int(w[0] > 1e9)):
        total += function(w[k]) * np.outer(v[:, k], v[:, k])
    return total


def by_writes(m, function):
    w, v = np.linalg.eigh(m)
    w[w < -1] = -1
    w[:] = function(w)
    return np.einsum("ij,j,kj->ik", v, w, v)


def by_mask(m, function):
    w, v = np.linalg.eigh(m)
    kept = w > -1
    return (v[:, kept] * function(w[kept])) @ v[:, kept].T


def by_branch(m, function):
    w, v = np.linalg.eigh(m)
    if w.min() < -1:
        raise ValueError
    return (v * function(w)) @ v.T if w[0] > 0 else m


@pytest.mark.parametrize("form", [spectral, by_diag, by_loop, by_writes, by_mask, by_branch, shrunk])
def test_a_function_of_a_matrix_at_and_near_ties(form):
    gradient = gradient_of(lambda m: np.sum(WEIGHTS * form(sym(m), np.log)))
    for gap in (0, 1e-15, 1e-13, 1e-11, 1e-9, 1e-7, 1e-5):
        for values in ([1, 1, 1, 1 + gap], [0.01, 2, 2 + gap, 50], [1e-4, 1e-4 + gap / 1e4, 1, 1]):
            expected = divided_differences(values, np.log, np.reciprocal)
            np.testing.assert_allclose(gradient(with_eigenvalues(*values)), expected, atol=2e-5 * abs(expected).max())


@pytest.mark.parametrize("scale", [0, 1e-13, 1e-6, 1e6])
def test_any_scale(scale):
    unit = max(scale, 1)
    gradient = gradient_of(lambda m: np.sum(WEIGHTS * spectral(sym(m), lambda w: np.exp(w / unit) * unit)))
    expected = divided_differences([scale / unit] * 2 + [2 * scale / unit] * 2, np.exp, np.exp)
    np.testing.assert_allclose(gradient(with_eigenvalues(1, 1, 2, 2) * scale), expected, atol=1e-6)


@pytest.mark.parametrize(("dtype", "size", "error"), [(np.float64, 60, 1e-8), (np.float32, 40, 1e-6)])
def test_the_root_of_the_identity(backend, dtype, size, error):
    weights = np.random.default_rng(0).normal(size=(size, size)).astype(dtype)
    found = gradient_of(lambda m: np.sum(weights * spectral(sym(m), np.sqrt)), backend)(np.eye(size, dtype=dtype))
    assert found.dtype == dtype
    np.testing.assert_allclose(found, sym(weights) / 2, atol=error)


def test_cotangents_that_are_all_zero_can_hide_a_gradient():
    """The logarithms are 0, and so is the diagonal of the weights."""
    weights = 1 - np.eye(3)
    np.testing.assert_allclose(
        gradient_of(lambda m: np.sum(weights * spectral(sym(m), np.log)))(np.eye(3)), weights, atol=1e-9
    )


def test_a_function_that_cancels_on_its_own():
    gradient = gradient_of(lambda m: np.sum(WEIGHTS * spectral(sym(m), lambda w: np.sqrt(w) - 1)))
    np.testing.assert_allclose(gradient(np.eye(4) + 1e-13 * WEIGHTS), sym(WEIGHTS) / 2, atol=1e-7)


@pytest.mark.parametrize("shape", [(20, 50), (60, 50)])
def test_whitening_in_single_precision_where_small_values_crowd(shape):
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=shape) * np.geomspace(1, 0.01, shape[1]), rng.normal(size=shape)
    gradient = gradient_of(lambda x, w: np.sum(w * (x @ spectral(x.T @ x / len(x), lambda w: (w + 1e-4) ** -0.5))))
    expected = gradient(x, weights)
    np.testing.assert_allclose(gradient(np.float32(x), np.float32(weights)), expected, atol=5e-3 * abs(expected).max())


def in_a_loop(stack):
    out = np.zeros_like(stack)
    for k in range(len(stack)):
        out[k] = spectral(stack[k] @ stack[k].T, np.sqrt)
    return np.sum(np.sin(out + WEIGHTS))


def one_after_another(stack):
    root = spectral(stack[0] @ stack[0].T, np.sqrt)
    return np.sum(WEIGHTS * spectral(root @ sym(stack[1]) @ root, np.sqrt))


def nearest_rotation(stack):
    u, _, vt = np.linalg.svd(stack[0, :3, :3] * [1, 1, 0] + (stack[1, :3, :3] - np.eye(3)))
    return np.sum(WEIGHTS[:3, :3] * (u @ np.diag([1, 1, np.sign(np.linalg.det(u @ vt))]) @ vt))


def leading_vector(stack):
    return np.sum(WEIGHTS[0] * np.linalg.eigh(sym(stack[0]) + np.outer(TURN[0], TURN[0]))[1][:, -1] ** 2)


@pytest.mark.parametrize("function", [in_a_loop, one_after_another, nearest_rotation, leading_vector])
def test_programs(function):
    stack = np.array([np.eye(4)] * 9 + [np.eye(4) + WEIGHTS / 9])
    np.testing.assert_allclose(gradient_of(function)(stack), central_differences(function, stack), atol=1e-6)


def printed_between(m):
    w, v = np.linalg.eigh(m)
    return np.sum(WEIGHTS * ((sot.print_tensor(v, phase="forward") * np.log(w)) @ v.T))


@pytest.mark.parametrize(
    ("function", "point", "reason"),
    [
        (lambda m: np.linalg.eigh(m)[1][:, 0] @ WEIGHTS[0], np.eye(4), "equal eigenvalues"),
        (lambda m: np.sum(WEIGHTS * np.linalg.eigh(m)[1] ** 2), np.eye(4), "equal eigenvalues"),
        (lambda m: np.linalg.eigvalsh(m)[-1], with_eigenvalues(1, 2, 3, 3), "equal eigenvalues"),
        (lambda m: np.linalg.eigvalsh(m).max(), np.eye(4), "equal eigenvalues"),
        (lambda m: np.sum(WEIGHTS * spectral(m, np.abs)), with_eigenvalues(0, 0, 1, 2), "equal eigenvalues"),
        (printed_between, np.eye(4), "equal eigenvalues"),
        (lambda m: np.linalg.norm(m, 2), TURN, "singular values"),
        (lambda m: np.linalg.cond(m), with_eigenvalues(1e-17, 1, 2, 3), "singular values"),
        (lambda m: np.sum(WEIGHTS * shrunk(m, np.ones_like)), with_eigenvalues(0, 1, 2, 3), "singular values"),
        (lambda m: np.sum(WEIGHTS * np.linalg.pinv(m)), np.diag([0.0, 1, 2, 3]), "lacks full rank"),
        (lambda m: np.linalg.lstsq(m, WEIGHTS[0])[0].sum(), np.ones((4, 4)), "lacks full rank"),
        (lambda m: np.sum(WEIGHTS * np.linalg.qr(m)[0]), np.ones((4, 4)), "linearly dependent"),
    ],
)
def test_what_has_no_gradient_is_refused_when_the_graph_runs(function, point, reason):
    gradient, usual = gradient_of(function), with_eigenvalues(1, 2, 3, 4)
    before = gradient(usual)
    with pytest.raises(GradientError, match=reason) as raised:
        gradient(point)
    assert "linalg" in raised.value.source
    np.testing.assert_array_equal(gradient(usual), before)
    assert gradient.cache_info().exits


def test_vectors_that_only_complete_a_basis_are_refused():
    with pytest.raises(GradientError, match="complete the basis"):
        gradient_of(lambda m: np.linalg.svd(m)[0][:, -1] @ WEIGHTS[0])(WEIGHTS[:, :2].copy())


def test_a_refusal_leaves_the_effects_of_one_call_and_can_be_caught(backend):
    def largest(m, log):
        log.append("called")
        m += 1
        return np.linalg.eigvalsh(m - 1)[-1]

    @sot.jit(backend=backend)
    def step(m, log):
        try:
            return sot.grad(largest)(m, log)
        except GradientError as error:
            return error.reason

    m, log = np.eye(2), []
    assert "equal eigenvalues" in step(m, log)
    assert (m.tolist(), log) == ([[2, 1], [1, 2]], ["called"])


def test_a_singular_value_of_zero_is_like_abs():
    nuclear = gradient_of(lambda m: np.linalg.norm(m, "nuc"))
    np.testing.assert_allclose(nuclear(with_eigenvalues(0, 0, 1, 2)), with_eigenvalues(0, 0, 1, 1), atol=1e-12)
    assert not gradient_of(lambda m: np.linalg.norm(m, 2))(np.zeros((3, 2))).any()


def test_a_pseudo_inverse_whose_rank_cannot_change():
    def function(factor):
        return np.sum(WEIGHTS * np.linalg.pinv(np.concatenate([factor, factor], axis=1)))

    factor = WEIGHTS[:, :2].copy()
    np.testing.assert_allclose(gradient_of(function)(factor), central_differences(function, factor), atol=1e-6)


@pytest.mark.parametrize(
    ("function", "point"),
    [
        (lambda m: np.sum(np.log(np.linalg.eigvalsh(m))), np.eye(3)),
        (lambda m: np.sum(np.linalg.eigh(m)[0] ** 2), np.eye(3)),
        (lambda m: np.sum(np.linalg.svd(m, compute_uv=False) ** 2), np.diag([1.0, 1, 0])),
        (lambda m: np.linalg.norm(m, "nuc"), np.eye(3)),
        (np.linalg.det, np.arange(9.0).reshape(3, 3) / 7),
        (np.linalg.det, np.ones((3, 3))),
    ],
)
def test_second_derivatives_of_functions_of_the_values(function, point):
    np.testing.assert_allclose(
        hessian_of(function, point), central_differences(gradient_of(function), point), atol=1e-6
    )


def test_the_second_derivative_through_tied_vectors_is_refused():
    with pytest.raises(GradientError, match="only the first derivative"):
        hessian_of(lambda m: np.sum(WEIGHTS * spectral(m, np.exp)), np.eye(4))


@pytest.mark.parametrize("rank", [np.sort, lambda x: np.partition(x, 1), np.maximum.accumulate, np.median])
def test_two_elements_that_tie_share_the_gradient(rank):
    def function(x):
        return np.sum(rank(x) * np.arange(1.0, 4))

    x = np.array([2.0, 2, 1])
    np.testing.assert_allclose(gradient_of(function)(x), central_differences(function, x), atol=1e-6)


def test_a_quantile_has_a_slope_at_an_element():
    gradient = gradient_of(lambda q: np.quantile(np.array([1.0, 3, 5]), q))
    assert [gradient(q) for q in (0.0, 0.5, 1.0)] == [4, 4, 4]
