import numpy as np
import pytest

import sot
from sot.backends.native.target import CpuTarget
from sot.graph import Op
from sot.loops import pipeline
from sot.loops.ir.products import Batched, BothSides, Fused, Short
from sot.testing import assert_same_as_python
from tests.loops.stages import AVX2, graph_of, stages_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def whole(*shape, dtype=float):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-2, 3, shape).astype(dtype)


def rewrites(function, *args):
    stages_of(function, *args)
    nodes = pipeline.simplify(graph_of(function, *args), CpuTarget(AVX2)).body.walk()
    return {type(node.attrs) for node in nodes if node.op is Op.MATMUL} & {Batched, BothSides, Fused, Short}


def assert_same(function, *args, kind, breaks=0):
    assert rewrites(function, *args) == ({kind} if kind else set())
    assert_same_as_python(function, *args, breaks=breaks, backend="native", ulps=0)


def chained(a, x, y):
    return a.T @ (a @ x)


def apart(a, x, y):
    return y @ a, a @ x


def updating(a, x, y):
    total = np.ones(len(y))
    total += a @ x
    return total, a.T @ y


@pytest.mark.parametrize("function", [chained, apart, updating])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_two_products_take_one_pass(function, dtype):
    jitted = sot.check_no_breakgraph(function)
    for m, n in [(20, 30), (700, 403), (257, 1100), (5001, 67), (1030, 256)]:
        args = whole(m, n + 3, dtype=dtype)[:, 3:], whole(n, dtype=dtype), whole(2 * m, dtype=dtype)[::-2]
        np.testing.assert_equal(jitted(*args), function(*args))
    assert_same(function, *args, kind=BothSides)


def test_a_matrix_in_fortran_order():
    args = whole(403, 700).T, whole(403), whole(700)
    assert_same(apart, *args, kind=BothSides)
    assert_same(chained, *args, kind=None)


def test_a_write_between_two_products_keeps_them_apart():
    def into_vector(a, x, y):
        y += a @ x
        return y @ a

    def into_matrix(a, x, y):
        a[:, 0] = a @ x
        return y @ a

    for function in (into_vector, into_matrix):
        assert_same(function, whole(700, 403), whole(403), whole(700), kind=None)


@pytest.mark.parametrize("function", [chained, apart])
@pytest.mark.parametrize("value", [np.nan, np.inf, 1e308])
def test_two_products_warn_as_each_would(function, value):
    a = np.ones((700, 403))
    a[-1, -1] = value
    with pytest.importorskip("threadpoolctl").threadpool_limits(1, "blas"):
        assert_same(function, a, np.ones(403), np.full(700, 2.0), kind=BothSides)


def test_the_second_product_fails_at_its_own_place():
    def late(a, x, y, chosen, out):
        z = y[chosen]
        out[:] = a @ x
        return z @ a

    for length in (700, 699, 701):
        args = whole(700, 403), whole(403), whole(800), np.arange(800) < length, np.zeros(700)
        assert_same_as_python(late, *args, backend="native", ulps=0)


def covariance(x, w, m):
    out = np.zeros((m, m))
    for i in range(m):
        out[i:m, i] = out[i, i:m] = x[:, i] @ x[:, i:m]
    return out


def above_diagonal(x, w, m):
    out = np.zeros((m, m))
    for i in range(m - 1):
        out[i, i + 1 :] = x[:, i] @ x[:, i + 1 :]
    return out


def growing(x, w, m):
    total = 0.0
    for i in range(1, len(x)):
        total += (x[:i] @ x[i]).max()
    return total


def recurrent(x, w, m):
    state = np.zeros(len(w))
    for row in x:
        state = (w @ row + state) % 7
    return state


def transposed(x, w, m):
    return [(x[i] @ w.T).max() for i in range(len(x))]


def band(x, w, m):
    total = 0.0
    for i in range(m):
        total += (x[:, i] @ x[:, i : i + m // 9]).sum()
    return total


@pytest.mark.parametrize("function", [covariance, above_diagonal, growing, recurrent, transposed, band])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_loop_of_products_becomes_one(function, dtype):
    jitted = sot.check_no_breakgraph(function)
    for k, m in [(40, 30), (10, 12), (150, 131), (17, 16)]:
        args = whole(k, m, dtype=dtype), whole(50, m, dtype=dtype), m
        np.testing.assert_equal(jitted(*args), function(*args))
    assert_same(function, *args, kind=Batched)
    assert_same(function, whole(40, 60, dtype=dtype)[::-1, ::2], whole(30, 50, dtype=dtype).T, 30, kind=Batched)


@pytest.mark.parametrize("m", [0, 20, 31, 45])
def test_a_loop_may_be_shorter_or_longer_than_its_matrix(m):
    assert_same_as_python(covariance, whole(40, 30), None, m, backend="native", ulps=0)


def test_a_loop_that_changes_an_operand_or_may_end_early_is_left_alone():
    def eliminate(x, w):
        for i in range(len(x) - 1):
            x[i + 1] = (x[i] @ w) % 3

    def learn(x, w):
        for row in x:
            w[0] = (row @ w) % 3

    def search(x, w):
        for i in range(len(x)):
            if (x[i] @ w).max() > 30:
                break
        return i

    for function in (eliminate, learn, search):
        assert_same(function, whole(40, 30), whole(30, 30), kind=None)


def test_only_products_that_the_loop_makes_can_warn():
    x = np.ones((40, 30))
    x[:, -1] = 2.0**600
    assert_same(above_diagonal, x, None, 30, kind=Batched)
    assert_same(covariance, x, None, 30, kind=Batched)
    x[:, -1] = np.nan
    assert_same(covariance, x, None, 30, kind=Batched)


def scaled(a, x):
    return 2 * a @ x + 1


@pytest.mark.parametrize("shape", [(40, 30), (9, 10), (20, 3000)])
def test_a_matrix_that_is_only_multiplied_is_not_stored(shape):
    assert_same(scaled, whole(*shape), whole(shape[1]), kind=Fused)
    assert_same(lambda a, x: x @ abs(a).T, whole(*shape), whole(shape[1]), kind=Fused)
    assert_same(lambda y, x: abs(y[:, None] - x) @ x, whole(shape[0]), whole(shape[1]), kind=Fused)


@pytest.mark.parametrize("values", [(1e308, 1), (1e200, 1e200), (np.inf, 0), (np.nan, 1), (8e307, 1)])
def test_a_fused_product_warns_in_its_own_name(values):
    a, x = np.ones((40, 30)), np.ones(30)
    a[7, :3], x[:3] = values
    assert_same(scaled, a, x, kind=Fused)


def test_a_fused_product_may_overwrite_its_operands():
    def step(a, x):
        x[:] = 2 * a @ x
        a[:, 0] = abs(a) @ x

    assert_same(step, whole(30, 30), whole(30), kind=Fused)


@pytest.mark.parametrize("function", [chained, apart, lambda a, x, y: scaled(a, x), lambda a, x, y: growing(a, x, y)])
def test_the_bits_depend_neither_on_threads_nor_on_the_first_call(function):
    threadpool_limits = pytest.importorskip("threadpoolctl").threadpool_limits
    rng = np.random.default_rng(0)
    small, large = ([rng.random(shape) for shape in ((m, n), n, m)] for m, n in ((11, 10), (700, 403)))
    results = []
    for threads, first in ((1, small), (3, large)):
        jitted = sot.check_no_breakgraph(function)
        with threadpool_limits({"sot": threads}):
            jitted(*first)
            results.append(jitted(*large))
    np.testing.assert_equal(*results)


def test_a_tiny_matrix_is_written_out():
    def transformed(pixels, m):
        return (pixels @ m.T + 1) @ m[:, 0], m @ pixels[0].T, m[0] @ pixels[1].T

    assert_same(transformed, pixels := whole(9, 37, 3), whole(4, 3), kind=Short)
    pixels[0, 5] = np.inf
    assert_same(transformed, pixels, whole(4, 3), kind=Short)
