import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python


def product(a, b):
    return a @ b


def whole(shape, dtype=float):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(len(shape)).integers(-3, 4, shape).astype(dtype)


def assert_products(pairs):
    jitted = sot.check_no_breakgraph(product)
    for a, b in pairs:
        np.testing.assert_array_equal(jitted(a, b), a @ b, strict=True)
    assert jitted.cache_info().exits == 0


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4", "c16", "?"])
def test_vectors_of_every_length(dtype):
    data = whole((3, 10_000), dtype)
    lengths = [*range(9, 70), 2, 3, 5000]
    assert_products((data[0, :n], data[1, :n]) for n in lengths)
    assert_products((data[0, : 2 * n : 2], data[1, :n][::-1]) for n in lengths)
    assert_products((data[0, :n][::step], data[1, :n][::-1]) for n in lengths for step in (1, -1))


@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_matrices_small_and_large(dtype):
    sizes = [(9, 9, 9), (5, 6, 7), (2, 2, 19), (10, 2, 3), (40, 50, 60), (2, 300, 300)]
    assert_products((whole((m, k), dtype), whole((k, n), dtype)) for m, k, n in sizes)
    assert_products((whole((k, m), dtype).T, whole((k,), dtype)) for m, k, _ in sizes)
    assert_products((whole((k,), dtype), whole((k, 2 * n), dtype)[:, ::2]) for _, k, n in sizes)


@pytest.mark.parametrize(
    ("left", "right"),
    [((20, 3, 3), (20, 3, 3)), ((6, 1, 2, 9), (7, 9, 11)), ((8, 9, 3), (3,)), ((9,), (5, 9, 1)), ((4, 0), (0, 5))],
)
def test_batches_and_broadcasts(left, right):
    assert_products([(whole(left), whole(right))])


def test_tiny_complex_matrices():
    a, b = whole((5, 3, 2)) + 1j * whole((3, 2)), whole((2, 4)) * (2 - 3j)
    assert_products([(a, b)])
    assert_same_as_python(product, a * 1e200, b * 1e200, breaks=0)


def test_slices_in_a_loop():
    def forward(lower, b):
        x = np.zeros_like(b)
        for i in range(len(b)):
            x[i] = (b[i] - lower[i, :i] @ x[:i]) % 5
        return x

    assert_same_as_python(forward, whole((40, 40)), whole((40,)), breaks=0)


@pytest.mark.parametrize("shape", [(3,), (30,), (3, 3), (9, 9), (40, 40)])
def test_overflow_warns_and_a_nan_does_not(shape):
    jitted = sot.check_no_breakgraph(product)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert np.isnan(jitted(np.full(shape, np.nan), np.ones(shape))).all()
        assert not caught
        assert np.isinf(jitted(np.full(shape, 1e300), np.full(shape, 1e300))).all()
    assert [str(warning.message) for warning in caught] == ["overflow encountered in matmul"]


@pytest.mark.parametrize("dtype", ["f8", "f4", "i4"])
def test_few_results_of_operands_that_both_run_along_the_sum(dtype):
    sizes = [(12, 12, 2), (9, 19, 3), (2, 125, 4), (16, 9, 2)]
    assert_products((whole((m, k), dtype), whole((k,), dtype)) for m, k, _ in sizes)
    assert_products((whole((3, m, k), dtype), whole((n, k), dtype).T) for m, k, n in sizes)


def spaced(x):
    """The same values with gaps along both axes."""
    return np.repeat(np.repeat(x, 2, -1), 2, -2)[..., ::2, ::2]


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("arrange", [np.copy, lambda x: x.mT.copy().mT, spaced], ids=["rows", "columns", "spaced"])
def test_tiles_of_every_width_with_every_remainder(dtype, arrange):
    sizes = [(33 + n % 7, 9 + n, n) for n in range(9, 72)] + [(250, 129, 70), (65, 257, 530), (9, 300, 400)]
    stacks = [(whole((2**20 // (m * k * n) + 2, m, k), dtype), whole((k, n), dtype)) for m, k, n in sizes]
    assert_products((a, arrange(b + a[:, :1, :1])) for a, b in stacks)
    assert_products((arrange(a), arrange(b)) for a, b in stacks[::9])


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_blocks_and_layers_of_large_matrices(dtype):
    sizes = [(2, 600, 700), (13, 257, 1000), (900, 300, 11), (512, 40, 130), (1000, 9, 2), (9, 9, 3000), (3, 2000, 3)]
    pairs = [(whole((m, k), dtype), whole((k, n), dtype)) for m, k, n in sizes]
    for arrange in (np.copy, np.asfortranarray):
        assert_products((arrange(a), arrange(b)) for a, b in pairs)


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_matrix_times_its_transpose(dtype):
    matrices = [whole(shape, dtype) for shape in [(200, 33), (411, 300), (801, 40)]]
    assert_products((a, a.T) for a in matrices)
    assert_products((a.T, a) for a in (x.T.copy() for x in matrices))
    assert_products((a, a[:-9].T) for a in matrices)


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_stacks_of_stacks_with_any_steps(dtype):
    a, b = whole((9, 19, 12, 32), dtype).swapaxes(1, 2), whole((9, 12, 32, 19), dtype)[::-1]
    assert_products([(a, b), (a, a.mT), (a, b[:1]), (a[:, :1], b), (a[None], b[:2, None]), (a[:0], b[:0])])


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_a_large_matrix_and_a_vector(dtype):
    matrices = [whole(shape, dtype) for shape in [(1031, 67), (9, 9001), (300, 513), (9, 70, 131)]]
    assert_products((a, whole((a.shape[-1],), dtype)) for a in matrices)
    assert_products((whole((a.shape[-2],), dtype), a) for a in matrices)
    assert_products((a[::-1].T, whole((len(a), 1), dtype)) for a in matrices[:3])


def test_complex_matrices():
    def mixed(*shape):
        return whole(shape) + 1j * whole(shape)[::-1, ::-1]

    sizes = [(9 + n % 9, 9 + n, n) for n in range(9, 35)] + [(70, 301, 400), (500, 9, 9)]
    pairs = [(mixed(m, k), mixed(k, n)) for m, k, n in sizes]
    assert_products(pairs)
    assert_products((np.asfortranarray(a), spaced(b)) for a, b in pairs)
    a, b = pairs[0]
    a[3, 4], b[5, 6] = np.inf, 1e308j
    assert_same_as_python(product, a, b, breaks=0, backend="native")


def test_a_packed_matrix_is_not_used_once_it_has_changed():
    a, b = whole((300, 100)), whole((90, 100)).T
    jitted = sot.check_no_breakgraph(product)
    for _ in range(3):
        b += 1
        np.testing.assert_array_equal(jitted(a, b), a @ b)


def test_products_on_several_threads_of_the_program_at_once():
    jitted, pairs = sot.check_no_breakgraph(product), [(whole((200, 300)), whole((n, 300)).T) for n in range(90, 130)]
    jitted(*pairs[0])
    with ThreadPoolExecutor(4) as pool:
        for (a, b), result in zip(pairs, pool.map(jitted, *zip(*pairs))):
            np.testing.assert_array_equal(result, a @ b)


@pytest.mark.parametrize("dtype", ["f8", "c16", "i4"])
@pytest.mark.parametrize("shape", [(30, 20, 1, 40), (30, 20, 9, 40), (30, 1, 20, 10, 40)])
def test_a_stack_times_one_matrix(dtype, shape):
    a, b = whole(shape, dtype), whole((40, 50), dtype)
    assert_products([(a, b), (a, b[:, 0]), (a[::2], b), (a[..., ::-1, :], b), (a[..., :5, :], b), (b.T, a.mT)])


@pytest.mark.parametrize(
    "shapes",
    [
        [(500, 200), (200, 90)],
        [(70, 300), (300, 600)],
        [(99, 40, 30), (99, 30, 20)],
        [(900,), (900, 700)],
        [(700, 900), (900,)],
    ],
)
def test_threads_do_not_change_the_bits(shapes):
    threadpool_limits = pytest.importorskip("threadpoolctl").threadpool_limits
    a, b = (np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes)
    jitted, results = sot.check_no_breakgraph(product), []
    jitted(a, b)
    for threads in (1, 2, 3):
        with threadpool_limits({"sot": threads}):
            results.append(jitted(a, b).tobytes())
    assert len(set(results)) == 1
    exact = a.astype(float) @ b
    assert abs(jitted(a, b) - exact).max() <= 2 * abs(a @ b - exact).max()


@pytest.mark.parametrize("turned", [False, True])
def test_a_large_matrix_and_a_vector_warn_of_one_overflow(turned):
    a, x = np.ones((300, 300)), np.ones(300)
    a[-1, -1] = x[-1] = 1e200
    with pytest.warns(RuntimeWarning, match="overflow encountered in matmul"):
        assert np.isinf(sot.check_no_breakgraph(product)(a.T if turned else a, x)).sum() == 1


@pytest.mark.parametrize("place", [(0, 0), (-1, -1), (77, 130)])
def test_a_large_product_warns_of_one_overflow(place):
    threadpool_limits = pytest.importorskip("threadpoolctl").threadpool_limits
    a, b = np.ones((150, 140)), np.ones((140, 70))
    a[place] = np.nan
    assert_same_as_python(product, a, b, breaks=0, backend="native")
    a[place], b[place[1], -1] = 1e200, 1e200
    with threadpool_limits(1, "blas"), pytest.warns(RuntimeWarning, match="overflow encountered in matmul"):
        assert np.isinf(sot.check_no_breakgraph(product)(a, b)).sum() == 1
