"""Tracing does no work that the call would not do."""

import math
import tracemalloc

import numpy as np
import pytest

import sot
from sot.ops import stand_ins
from sot.testing import assert_same_as_python

X = np.linspace(0, 1, 200_000)
#: A tenth of what a copy of the mapped file would take.
SMALL = 8e6


def peak_of(call):
    """After a first trace, whose imports do not count."""
    sot.jit(lambda x: np.sort(x * 2), backend="numpy")(X[:9])
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


HUGE = """
np.kron(x, x)
np.sort(np.outer(x, x))
np.vander(x)
np.cov(x[:, None])
np.convolve(x, np.ones(n))
np.bincount((x * 1e12).astype(int))
np.bincount(np.array([10**11]))[0] or 1
np.repeat(x, (x * 1e6).astype(int))
np.einsum("i,j,k->ijk", x, x, x, optimize=True)
np.lib.stride_tricks.sliding_window_view(x, 100_000).copy()
np.median(np.broadcast_to(x, (10**6, len(x))))
np.ones((10**5, 10**5))
np.full(10**10, "a")
np.kaiser(10**10, 2.0)
np.triu_indices(10**5)
np.arange(0, 1, 1e-11)
np.arange("1000-01-01", "9000-01-01", dtype="M8[s]")
np.mgrid[0:1:100_000j, 0:1:100_000j]
np.array(range(10**10))
np.fft.fft(x, n)
np.histogram(x, n)
np.pad(x, n, "mean")
np.diff(x, n)
np.array_split(x, n)
np.unstack(x)
np.random.default_rng(0).permutation(n)
np.linalg.pinv([[np.inf, 1, 1], [1, 1, 1], [1, 1, 1]])
10**10**9
1 << 10**11
3**n
math.factorial(10**8)
math.comb(n, n // 2)
round(5, -(10**10))
"x" * n
"x" * 10**11
"x".ljust(10**11)
bytes(10**11)
f"{1:100000000000}"
f"{x[0]:{n}}"
"%*d" % (n, 1)
np.array([0] * n)
list(range(10**10))
""".strip().splitlines()


@pytest.mark.parametrize("head", ["if x[0] > 5", "for _ in range(int(x[0]))"])
@pytest.mark.parametrize("expression", HUGE)
def test_what_never_runs_costs_nothing(expression, head):
    namespace = {"np": np, "math": math}
    exec(f"def program(x, n):\n    {head}:\n        return {expression}\n    return x[1]", namespace)
    jitted = sot.jit(namespace["program"], backend="numpy")
    assert peak_of(lambda: jitted(X, 10**10)) < SMALL
    assert jitted(X, 10**10) == X[1] and jitted.cache_info()[2:] == (0, 0, 0)


def test_the_guards_do_not_raise_an_int_to_a_huge_power_for_an_arm_that_is_not_taken(backend):
    jitted = sot.jit(lambda x, n: (3**n, math.factorial(n)) if x[0] > 5 else x[1], backend=backend)
    assert [jitted(X, n) for n in (3, 10**10)] == [X[1]] * 2


def test_a_loop_that_runs_no_times_allocates_nothing(backend):
    def total(x, n, times):
        for _ in range(times):
            x = x + np.sort(np.ones((n, n))).sum() + (np.ones((n, n)) @ np.ones(n)).sum()
        return x

    assert_same_as_python(total, X[:20], 10**7, 0, breaks=0, backend=backend)


@pytest.fixture
def matrices(monkeypatch):
    """Those that reach LAPACK's `svd` or `eigvals`."""
    seen, lapack = [], np.linalg._linalg._umath_linalg

    class Spy:
        def __getattr__(self, name):
            routine = getattr(lapack, name)
            if not name.startswith(("svd", "eig")):
                return routine
            return lambda a, *args, **kwargs: (seen.append(a.copy()), routine(a, *args, **kwargs))[1]

    monkeypatch.setattr(np.linalg._linalg, "_umath_linalg", Spy())
    return seen


def test_an_arm_that_is_not_taken_sees_no_data(matrices, backend):
    def guarded(a, rows, s):
        if np.isfinite(a).all():
            return np.linalg.pinv(a), np.linalg.pinv(1 / (a - a)), np.linalg.svd(rows), np.linalg.svd([[s, 1], [1, 1]])
        return 0

    a = np.array([[np.nan, 77.0], [77.0, 77.0]])
    assert sot.check_no_breakgraph(sot.jit(guarded, backend=backend))(a, [[77.0, np.nan]] * 40, np.nan) == 0
    assert matrices and all((abs(each) < 77).all() for each in matrices)


def singular(a):
    return np.linalg.svd(a)[1].sum()


def spectral(a):
    return abs(np.linalg.eigvals(a)).max()


def both(a):
    return np.linalg.svd(a, compute_uv=False)[0], np.linalg.eigvals(a[:3, :3] - a[:3, :3].T)


@pytest.mark.parametrize(
    "run",
    [
        lambda a: sot.jit(singular)(a),
        lambda a: sot.jit(spectral)(a),
        lambda a: sot.jit(both)(a),
        lambda a: sot.explain(singular, a),
        lambda a: sot.grad(singular)(a),
    ],
    ids=["svd", "guessed wrong", "before a wrong guess", "explain", "grad"],
)
def test_a_first_call_does_heavy_work_once(run, matrices):
    a = np.random.default_rng(0).random((220, 220))
    run(a)
    assert [each.shape for each in matrices if each.size > 2000] == [a.shape]


@pytest.fixture
def mapped(tmp_path):
    return np.asarray(np.memmap(tmp_path / "data", float, "w+", shape=(10_000, 1000)))


def edit_then_sort(data, i):
    data[i, 0] = 1
    return np.sort(data[i])


@pytest.mark.parametrize("function", [lambda data, i: np.median(data[i]), edit_then_sort])
def test_an_argument_is_not_copied(function, mapped):
    assert peak_of(lambda: sot.jit(function, backend="numpy")(mapped, 5)) < SMALL


def test_an_argument_is_not_copied_for_a_gradient(mapped):
    gradient = sot.grad(sot.jit(lambda w, data: np.sort(w * data[5])[-1], backend="numpy"))
    gradient(np.ones(1000), mapped[:9])
    gradient.cache_clear()
    assert peak_of(lambda: gradient(np.ones(1000), mapped)) < SMALL


def test_an_argument_is_not_copied_for_an_export(mapped, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")

    def export(data):
        sot.export_onnx(lambda data: np.sort(data[5]), (data,), tmp_path / "m.onnx")

    export(mapped[:9])
    assert peak_of(lambda: export(mapped)) < SMALL
    mapped[5] = -np.arange(1000)
    (got,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"data": mapped})
    np.testing.assert_array_equal(got, np.arange(-999, 1))


def test_a_long_list_is_not_copied():
    def ends(items, i):
        items[i] = 0.5
        return np.median(items[i : i + 3])

    items = [1.0] * 2_000_000
    jitted = sot.jit(ends, backend="numpy")
    assert peak_of(lambda: jitted(items, 7)) < SMALL and jitted.cache_info()[2:] == (0, 0, 0)


def test_an_item_far_into_a_list_has_its_own_type(backend):
    rows = [[0] * 20 + ["text"] + [0.5] * 20 for _ in range(50)]
    assert_same_as_python(lambda rows, i: rows[i][20] * 2 + str(rows[i][30]), rows, 45, breaks=0, backend=backend)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, m, rng: np.partition(x, 150_000)[150_000],
        lambda x, m, rng: np.histogram(x, 5000, weights=x)[0],
        lambda x, m, rng: np.interp(x, x[::2], x[1::2]),
        lambda x, m, rng: np.linalg.lstsq(m, x[:400])[0],
        lambda x, m, rng: np.linalg.cholesky(m.T @ m + np.eye(300)).shape,
        lambda x, m, rng: np.percentile(m, [25, 50, 99.5], axis=0, keepdims=True),
        lambda x, m, rng: np.lib.stride_tricks.sliding_window_view(m, (350, 290))[3, 4],
        lambda x, m, rng: np.lib.stride_tricks.as_strided(x, (len(x) - 4, 5), x.strides * 2)[7],
        lambda x, m, rng: x.view(complex),
        lambda x, m, rng: np.arange(0.5, len(x), 1e-1)[-1],
        lambda x, m, rng: rng.choice(len(x), 500, replace=False, p=x / x.sum()),
        lambda x, m, rng: rng.integers(1000, 2000, m.shape),
        lambda x, m, rng: rng.triangular(x, x + 1, x + 2),
        lambda x, m, rng: rng.zipf(x + 2),
    ],
)
def test_stand_ins_suit_large_operands(function):
    jitted = sot.jit(function, backend="numpy")
    rng = np.random.default_rng(0)
    assert_same_as_python(jitted, X, rng.random((400, 300)), rng, breaks=0)
    assert jitted.cache_info().traces == 1


@pytest.mark.parametrize("first", [lambda a, k: np.cumulative_prod(a, axis=k), np.kron])
def test_an_axis_that_a_call_leaves_with_one_element_does_not_decide_an_order(first):
    def joined(a, k):
        return np.hstack([a, np.add(a, first(a, k), order="F")])

    assert_same_as_python(joined, np.ones((4, 1)), -1, breaks=0, backend="numpy")


def test_a_scale_keeps_order_equality_and_neighbours():
    scale = stand_ins.Scale(4, [1000, 1001, 10**6])
    assert [scale.size(n) for n in (0, 4, 500, 1000, 1001, 5000, 10**6, 10**9)] == [0, 4, 5, 6, 7, 8, 9, 10]
    assert (scale.number(-1000), scale.restore(7)) == (-6, 1001)
