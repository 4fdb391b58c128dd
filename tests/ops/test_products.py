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


def operands_of(subscripts, dtype=float, **sizes):
    """Small whole numbers, whose sums are exact in any order."""
    rng, sizes = np.random.default_rng(0), dict(zip("abcdij", range(9, 15))) | sizes
    return [
        rng.integers(-3, 4, [sizes[k] for k in term]).astype(dtype) for term in subscripts.split("->")[0].split(",")
    ]


def einsum_of(subscripts, optimize, backend):
    return sot.jit(lambda *operands: np.einsum(subscripts, *operands, optimize=optimize), backend=backend)


needs_steps = pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="NumPy takes other steps")


@needs_steps
@pytest.mark.parametrize(
    "subscripts", ["abi,icd->acbd", "acd,bdia->bai", "ab,bc->ca", "abc,cd->a", "a,b->ba", "ai,ijb,jc->cab", "ab,ab->"]
)
def test_an_optimized_einsum_has_numpys_layout(subscripts):
    jitted, operands = einsum_of(subscripts, True, "numpy"), operands_of(subscripts)
    for arranged in (operands, [x.copy("F") for x in operands]):
        assert_same_as_python(jitted, *arranged, breaks=0)
        assert "matmul" in str(sot.explain(jitted, *arranged).graphs[0]) or subscripts == "a,b->ba"


@needs_steps
def test_an_optimized_einsum_follows_the_path_for_each_size():
    jitted = einsum_of("ab,bc,cd->ad", "optimal", "numpy")
    for a in range(9, 40, 3):
        assert_same_as_python(jitted, *operands_of("ab,bc,cd", a=a, d=48 - a))
    assert jitted.cache_info().traces <= 5
    assert not jitted.cache_info().fallbacks


@pytest.mark.parametrize("optimize", ["quick", ["einsum_path", (0, 5)], 1.5j])
def test_einsum_refuses_a_bad_path_as_numpy_does(optimize):
    assert_same_as_python(einsum_of("ab,bc,cd", optimize, "numpy"), *operands_of("ab,bc,cd"))


@pytest.mark.parametrize(
    ("subscripts", "dtype"), [("abc,bi,ci->ai", "d"), ("ai,bj,ij->ab", "f"), ("ab,ibj->iaj", "D"), ("ab,bc,ca->", "b")]
)
def test_einsum_multiplies_in_pairs(subscripts, dtype):
    jitted, operands = einsum_of(subscripts, False, "numpy"), operands_of(subscripts, dtype)
    assert_same_as_python(jitted, *operands, breaks=0)
    assert "einsum" not in str(sot.explain(jitted, *operands).numpy_calls)


@pytest.mark.parametrize("scales", [(1e300, 1e-200, 1e-200), (1e200, 1e200, 1e-300), (1, np.inf, 1), (np.nan, 1, 1)])
def test_einsum_keeps_numpys_order_where_another_would_leave_the_range(scales, backend):
    jitted, operands = einsum_of("ai,bj,ij->ab", False, backend), [abs(x) + 1 for x in operands_of("ai,bj,ij")]
    jitted(*operands)
    for _ in range(3):
        assert_same_as_python(jitted, *(x * scale for x, scale in zip(operands, scales)))
    assert jitted.cache_info().exits <= 1


def test_tensordot_copies_no_operand_whose_axes_lie_together():
    report = sot.explain(lambda a, b: np.tensordot(a, b, (0, 0)), *operands_of("abc,ad"))
    assert "matmul" in str(report.graphs[0])
    assert "copy" not in str(report.graphs[0])
