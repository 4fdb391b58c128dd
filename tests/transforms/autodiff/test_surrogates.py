"""First and second derivatives at and near the points that a function's source treats apart."""

import math

import numpy as np
import pytest

import sot
from sot import nn
from tests.transforms.autodiff.differences import gradient_of, hessian_of

SMALL = np.array([0, 1e-30, -1e-12, 1e-8, 1e-5, -1e-4])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("function", "curvature"), [(np.sinc, -(math.pi**2) / 3), (np.i0, 0.5)])
def test_even_functions_near_zero(function, curvature, dtype):
    x = SMALL.astype(dtype)
    value, found = sot.value_and_grad(sot.jit(lambda x: function(x).sum(), backend="numpy"))(x)
    assert value == function(x).sum()
    np.testing.assert_allclose(found, curvature * x, rtol=1e-6)
    np.testing.assert_allclose(np.diag(hessian_of(lambda x: function(x).sum(), x)), curvature, rtol=1e-6)


def test_sinc_of_a_number_and_in_a_loop(backend):
    def total(x, count):
        result = 0.0
        for k in range(count):
            result += np.sinc(x * k)
        return result

    second = sot.grad(gradient_of(total, backend))
    assert second(0.0, 10) == pytest.approx(-(math.pi**2) / 3 * 285)


def test_sinc_in_half_precision():
    x = np.float16([1e-3, 0.01])
    np.testing.assert_allclose(gradient_of(lambda x: np.sinc(x).sum())(x), -(math.pi**2) / 3 * x, rtol=2e-3)


@pytest.fixture
def special():
    return pytest.importorskip("scipy.special")


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ([0.3, -0.2, 1.1], [0.6, 0, 0.4]),
        ([0.3, -0.2, 1.1], [0.6, 0.4, 0]),
        ([0.3, -0.2, 1.1], [0.6, 0.4, 1e-14]),
        ([1, 1, 1], [0.2, 0.3, 0.5]),
        ([1, 1, 0], [1, -1, 2]),
        ([1, -np.inf, -np.inf], [2, 1, 0]),
        ([0, 1, 2], [1, -3, 0]),
    ],
)
def test_logsumexp_with_weights(special, a, b):
    def function(x):
        return special.logsumexp(x[0], b=x[1], return_sign=True)[0]

    x = np.array([a, b], float)
    by_b = np.exp(x[0]) / (x[1] @ np.exp(x[0]))
    first = np.concatenate([x[1] * by_b, by_b])
    direct = np.block([[np.diag(first[:3]), np.diag(by_b)], [np.diag(by_b), np.zeros((3, 3))]])
    np.testing.assert_allclose(gradient_of(function)(x).ravel(), first, rtol=1e-12, atol=1e-15)
    np.testing.assert_allclose(hessian_of(function, x).reshape(6, 6), direct - np.outer(first, first), atol=1e-12)


@pytest.mark.parametrize("options", [{}, {"axis": 0}, {"axis": -1, "keepdims": True}, {"axis": (0, 1), "b": 2.0}])
def test_logsumexp_at_ties_under_each_option(special, options):
    x = np.full((2, 3), 900, np.float32)
    value, found = sot.value_and_grad(sot.jit(lambda x: special.logsumexp(x, **options).sum(), backend="numpy"))(x)
    assert value == special.logsumexp(x, **options).sum()
    np.testing.assert_allclose(found, np.size(special.logsumexp(x, **options)) / 6, rtol=1e-6)


def test_logsumexp_of_a_list_and_of_a_number(special):
    assert gradient_of(lambda x: special.logsumexp([x, 0.0]) + special.logsumexp(x))(0.0) == pytest.approx(1.5)


def test_a_weight_of_zero_leaves_a_nan_out_of_logsumexp(special):
    found = gradient_of(lambda a: special.logsumexp(a, b=np.array([1.0, 0, 1])))(np.array([0, np.nan, 0]))
    np.testing.assert_allclose(found, [0.5, 0, 0.5])


@pytest.mark.parametrize("power", SMALL)
def test_box_cox_near_the_power_zero(special, power):
    def function(x):
        return special.boxcox(math.e, x)

    assert gradient_of(function)(power) == pytest.approx(1 / 2 + power / 3, rel=1e-7)
    assert sot.grad(gradient_of(function))(power) == pytest.approx(1 / 3 + power / 4, rel=1e-7)


@pytest.mark.parametrize(
    ("function", "slope", "curvature"),
    [
        (lambda x: np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x))), 0.5, 0.25),
        (lambda x: np.exp(np.minimum(0, x)) / (1 + np.exp(-np.abs(x))), 0.25, 0),
        (lambda x: np.maximum(x, 0) ** 2 + np.minimum(x, 0) ** 2, 0, 2),
        (lambda x: (top := np.maximum(x, 0)) + np.log(np.exp(x - top) + np.exp(-top)), 0.5, 0.25),
        (lambda x: nn.huber_loss(x, np.zeros(1)), 0, 1),
        (nn.softplus, 0.5, 0.25),
    ],
)
def test_kinks_that_cancel(function, slope, curvature):
    def total(x):
        return function(x).sum()

    assert gradient_of(total)(np.zeros(1)) == slope
    assert hessian_of(total, np.zeros(1)) == pytest.approx(curvature)


def test_a_gradient_that_is_differentiated_keeps_its_value_at_a_kink():
    value, _ = sot.value_and_grad(gradient_of(lambda x: np.abs(x) + 3 * np.maximum(x, 0)))(0.0)
    assert value == 1.5
