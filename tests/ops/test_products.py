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


@pytest.mark.parametrize("function", [np.dot, np.inner])
@pytest.mark.parametrize("dtype", "fdD")
def test_a_product_of_stacks_warns_as_numpys_does(function, dtype, backend):
    jitted, rng = sot.jit(lambda a, b: function(a, b) is None, backend=backend), np.random.default_rng(0)
    for _ in range(60):
        a = rng.choice([1, -2, 0.5, np.nan, np.inf, -np.inf], (1, 2, 3)).astype(dtype)
        assert_same_as_python(jitted, a, rng.choice([0, 1, -1], (3, 3)).astype(dtype)[::-1].T, breaks=0)


@pytest.mark.parametrize("subscripts", ["ij,j->j", "ij,i->i", "ij,i->", "ij,jk->k", "ij,ik->i", "ij,ij->i", "ij,jk"])
@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray, lambda x: np.broadcast_to(x[0], x.shape)])
def test_einsum_has_numpys_infinities_where_that_takes_a_factor_out_of_a_sum(subscripts, layout, backend):
    a, b = np.array([[2.0, -1.0], [-1.0, 2.0]]), np.full((2,) * len(subscripts[3:].partition("-")[0]), np.inf)
    for second in (b, np.broadcast_to(np.inf, b.shape)):
        assert_same_as_python(lambda a, b: np.einsum(subscripts, a, b), layout(a), second, breaks=0, backend=backend)
