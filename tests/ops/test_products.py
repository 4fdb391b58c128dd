import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

SHAPES = [((1,), (1,)), ((1, 1), (1,)), ((1, 1), (1, 1)), ((3, 1), (1,)), ((1,), (1, 3)), ((1, 1), (1, 3))]


def products(a, b):
    return np.dot(a, b), np.inner(a, b.T), np.tensordot(a, b, 1), a @ b


@pytest.mark.parametrize("dtype", "deF")
@pytest.mark.parametrize(("left", "right"), SHAPES)
def test_an_operand_of_one_element_keeps_numpys_zeros_and_nans(left, right, dtype, backend):
    jitted = sot.jit(products, backend=backend)
    for x, y in [(-1, 0), (np.inf, 0), (0, np.inf), (0, np.nan), (2, 3)]:
        assert_same_as_python(jitted, np.full(left, x, dtype), np.full(right, y, dtype), breaks=0, ulps=0)
    assert not sot.explain(jitted, np.ones(left, dtype), np.ones(right, dtype)).numpy_calls or dtype == "e"


def test_a_factor_of_zero_has_a_gradient():
    gradient = sot.grad(lambda factor, row: np.dot(factor, row).sum())
    assert gradient(np.zeros(1), np.array([[1.0, 2.0, 4.0]])) == [7.0]


@pytest.mark.parametrize("function", [np.vecdot, np.vdot, np.dot, np.matmul])
def test_an_infinite_complex_product_has_numpys_nans(function, backend):
    a, b = np.array([1j, -0.5 - 1j, 0.75 + 1j]), np.array([0.75, np.inf, -np.inf])
    assert_same_as_python(lambda a, b: function(a, b), a, b, breaks=0, backend=backend)
