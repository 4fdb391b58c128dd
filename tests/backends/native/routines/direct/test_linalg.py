from fractions import Fraction

import numpy as np
import pytest
from numpy.linalg import cholesky, det, eigh, eigvalsh, inv, pinv, slogdet, solve, svd

import sot

rng = np.random.default_rng(0)


def definite(*shape, dtype=float):
    x = rng.normal(size=(*shape, shape[-1]))
    return (10 * x @ x.mT + 30 * np.eye(shape[-1])).astype(dtype)


def degenerate(n):
    x = rng.normal(size=(n, n))
    yield from (np.zeros((n, n)), np.ones((n, n)), np.arange(n * n * 1.0).reshape(n, n), x[[0, *range(n - 1)]])
    yield from (x * 1e-200, x * 1e200, x * 1e-310, x * np.logspace(0, 30, n), x[:, 1:] @ x[1:])
    yield from (np.where(x == x[1, 0], odd, x) for odd in (np.nan, np.inf))


@pytest.mark.parametrize("n", [2, 3, 4])
def test_elimination_is_as_accurate_as_lapack(check, n):
    matrices = [rng.normal(size=(n, n)), np.eye(n)[::-1].copy(), rng.normal(size=(500, n, n)), definite(2, 3, n).mT]
    check(lambda a, b: (inv(a), det(a), solve(a, b), solve(a, a)), [(a, rng.random(n)) for a in matrices], rtol=1e-10)


def test_the_residuals_of_elimination_are_rounding_errors():
    a, b = rng.normal(size=(3000, 4, 4)) * np.logspace(0, 5, 4), rng.normal(size=(3000, 4, 1))
    x = sot.jit(lambda a, b: solve(a, b))(a, b)
    assert not np.array_equal(x, solve(a, b))
    exact = np.vectorize(Fraction)
    residuals = abs(exact(a[:99]) @ exact(x[:99]) - exact(b[:99])).astype(float).max((1, 2))
    assert (residuals < 4 * np.finfo(float).eps * (abs(a) @ abs(x))[:99].max((1, 2))).all()


@pytest.mark.parametrize("n", [2, 3, 4, 6])
@pytest.mark.parametrize("function", [inv, det, lambda a: solve(a, a[0])])
def test_degenerate_matrices_are_lapacks(check, function, n):
    check(function, [], list(degenerate(n)))


def test_one_singular_matrix_in_a_stack(check):
    stack = definite(3000, 3)
    stack[-1] = 1
    check(inv, [], [stack])
    check(det, [stack], rtol=1e-12)


@pytest.mark.parametrize("dtype", ["i8", "f4", "f8", "c8", "c16"])
def test_lapacks_own_results(check, dtype):
    def call(a):
        factors = cholesky(a), cholesky(a, upper=True), eigh(a), eigvalsh(a, "U"), svd(a), svd(a[..., :3], False)
        return factors, svd(a, compute_uv=False), inv(a), det(a), slogdet(a), solve(a, a[..., :2])

    check(call, [definite(5, dtype=dtype), definite(2, 6, dtype=dtype).mT])


@pytest.mark.parametrize("dtype", ["i4", "f4"])
def test_elimination_in_other_dtypes(check, dtype):
    check(lambda a: (inv(a), det(a), solve(a, [1, 2, 3])), [definite(3, dtype=dtype)], rtol=1e-6)


def test_a_result_that_overflows_single_precision(check):
    check(det, [], [np.eye(3, dtype="f4") * 1e20])


@pytest.mark.parametrize("function", [cholesky, eigh, slogdet, pinv])
def test_failures_are_numpys(check, function):
    matrices = [x for x in degenerate(3) if function is not pinv or not np.isinf(x).any()]
    check(function, [definite(3)], [*matrices, np.ones((3, 2)), np.ones((0, 0)), np.ones((1, 1))])


def test_shapes_of_solve(check):
    a, b = definite(9, 10), rng.random((9, 10, 11))
    usual = [(a, b), (a[0], b), (a, b[0]), (a, b[0, :, 0]), (a[0, ::-1], b[0] + 1j)]
    check(solve, usual, [(a, b[:1]), (a[:1], b), (a, b[:, :9]), (a, np.r_[b, b]), (a[:, :9], b), (a[:0], b[:0])])


def test_a_field_of_records(check):
    records = np.zeros(9, [("flag", "f8"), ("matrix", "c16", (5,))])
    records["matrix"] = rng.random((9, 5))
    check(lambda x: slogdet(x[:5]), [], [records["matrix"]])


def test_pinv(check):
    matrices = [rng.random(shape) for shape in ((3, 3), (12, 9), (9, 30))]
    check(
        lambda a: (pinv(a), pinv(a, 0.1)),
        [*matrices, np.ones((9, 9)), np.zeros((9, 9)), matrices[1].T],
        [np.ones((9, 1))],
    )


def test_polyfit(check):
    x, y = rng.normal(size=(2, 40))
    usual = [(x, y, 1), (x, y, 5), (x[:9], y[:9], 8), (np.arange(40), y, 2), (x[::-2], np.arange(20), 3)]
    others = [
        (x, y, 0),
        (x, y, -1),
        (x, y[:20], 2),
        (x * 0 + 1, y, 2),
        (x[:9], y[:9], 12),
        (x, y * np.inf, 2),
        (x * 1e-200, y, 0),
    ]
    check(np.polyfit, usual, [*others, (x.astype("f4"), y, 2), (x[:0], y[:0], 1)])


def test_gradients_and_batches_go_through():
    def loss(a, b):
        total = 0.0
        for k in range(len(b)):
            total += (b[k] @ solve(a, b[k])) + np.log(det(a)) + inv(a)[0, 1] + np.median(a[0] * b[k])
        return total

    a, b, direction = definite(3), rng.random((40, 3)), rng.random((3, 3))
    slope = (loss(a + 1e-6 * direction, b) - loss(a - 1e-6 * direction, b)) / 2e-6
    assert np.vdot(sot.grad(loss)(a, b), direction) == pytest.approx(slope, rel=1e-6)
    stack = definite(20, 3)
    np.testing.assert_allclose(sot.vmap(loss, (0, None))(stack, b), [loss(each, b) for each in stack], rtol=1e-12)


@pytest.mark.parametrize("dtype", ["i8", "f4", "f8"])
def test_qr(check, dtype):
    matrices = [(9 * rng.normal(size=shape)).astype(dtype) for shape in ((3, 3), (12, 9), (9, 30))]
    check(np.linalg.qr, [*matrices, matrices[1].T, 0 * matrices[0]], list(degenerate(3)))


def test_lstsq(check):
    a, b = rng.random((30, 9)), rng.random((30, 10))
    usual = [(a, b), (a, b[:, 0]), (a[:9], b[:9]), (a.T, b[:9, 1]), (np.ones((30, 9), int), b)]
    check(
        lambda a, b: (np.linalg.lstsq(a, b), np.linalg.lstsq(a, b, 0.3)),
        usual,
        [(a, b[:20]), (a, b * np.nan), (a[:0], b[:0])],
    )
