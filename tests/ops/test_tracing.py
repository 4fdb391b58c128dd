"""What tracing NumPy calls must and must not do, beyond giving NumPy's result."""

import threading
import warnings

import numpy as np
import pytest

import sot
from sot.graph import Op
from sot.ops.silencing import silence
from sot.testing import assert_same_as_python


def report_of(function, *args):
    return sot.explain(sot.jit(function, backend="numpy"), *args)


def ops_of(function, *args):
    (graph,) = report_of(function, *args).graphs
    return [node.op for node in graph.body.walk()]


FUSED = [
    lambda x: np.pad(x, 2, "reflect") + np.pad(x, (1, 3), "wrap") + np.pad(x, 2, "edge") + np.pad(x, 2),
    lambda x: np.roll(x, 1, 0) + np.roll(x, -1, 1) + np.flip(x) + np.round(x, 2) + np.nan_to_num(x),
    lambda x: np.gradient(x, 0.5)[0] + np.diff(x, prepend=0.0) + np.i0(x),
    lambda x: np.divide(1, x, out=np.zeros_like(x), where=np.isclose(x, 1) | np.isneginf(x)),
    lambda x: np.einsum("ij,kj->ik", x, x) + np.tensordot(x, x, (1, 1)) + np.inner(x, x) + np.eye(len(x)),
    lambda x: np.linalg.norm(x, axis=1) + np.trace(x) + np.triu(x).sum() + np.average(x, 1, x + 1) + np.nansum(x),
    lambda x: (
        np.tile(x, 2).sum() + np.repeat(x, 2).sum() + np.linspace(0, 1, len(x)) + np.array_split(x, 2, 1)[0].sum()
    ),
    lambda x: (np.putmask(y := x * 2, x > 1, x), np.place(y, x < 0.1, [0]), y + np.isreal(x))[2],
    lambda x: np.logspace(0, 1, len(x)) + np.cumulative_sum(x[:, 0]) + x[np.unravel_index(x.argmax(), x.shape)],
    lambda x: np.cov(x) + np.cov(x[0], x[1])[0, 1],
]


@pytest.mark.parametrize("function", FUSED)
def test_composites_leave_nothing_to_numpy(function):
    report = report_of(function, np.arange(120.0).reshape(10, 12) / 50)
    assert report.numpy_calls == [] and not report.breaks


@pytest.mark.parametrize("function", [*FUSED, lambda x: np.sort(x, 1) + np.fft.irfft(np.fft.rfft(x), x.shape[1])])
def test_many_sizes_need_few_traces(function):
    jitted = sot.jit(function, backend="numpy")
    for n in range(4, 104):
        x = np.arange(n * (n % 7 + 5.0)).reshape(n, -1) / n
        np.testing.assert_allclose(jitted(x), function(x), atol=1e-9)
    info = jitted.cache_info()
    assert info.traces <= 3 and info.exits == info.breaks == 0


def test_a_call_has_the_sizes_of_its_arguments():
    def smooth(a, b):
        return np.linalg.solve(a, b) + np.sort(b) + np.fft.fft(b).real + np.median(a, 0) + np.convolve(b, b, "same")

    assert Op.CHECK not in ops_of(smooth, np.eye(12), np.arange(12.0))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.unique(x * 0) + x,
        lambda x: x[x > 10] * x,
        lambda x: x.reshape(np.array([-1, 1]) * (x[1] > 0)) * x,
    ],
)
def test_a_size_of_one_that_data_give_broadcasts(function):
    assert_same_as_python(function, np.arange(12.0), breaks=0, backend="numpy")


def test_a_call_after_a_branch_has_the_type_that_the_arm_taken_gives():
    def roots(x):
        return np.emath.sqrt(x if x[0] > 0 else x - 1)

    for first in (0, 1):
        assert_same_as_python(roots, np.arange(12.0) + first, breaks=0, backend="numpy")


def test_a_list_that_a_loop_fills_has_any_length():
    def rows(x):
        found = [x[k] * 2 for k in range(len(x))]
        return np.stack(found) - x, found[5]

    assert_same_as_python(rows, np.ones((300, 2)), breaks=0, backend="numpy")


def test_indices_within_a_loops_range_need_no_check():
    def relax(d, n):
        for k in range(len(d)):
            d = np.minimum(d, d[:, k : k + 1] + d[k : k + 1, :])
        for i in range(1, n - 1):
            for j in range(0, i, 2):
                d[i, j] += d[i + 1, j + 1] - d[i - 1, j]
        return d

    d = np.arange(144.0).reshape(12, 12) % 7
    assert not {Op.INDEX, Op.CHECK, Op.COND} & set(ops_of(relax, d, 12))
    jitted = sot.jit(relax, backend="numpy")
    for n in (12, 0, 5, 13, 14, 12):
        assert_same_as_python(jitted, d, n)


def test_a_slice_of_one_at_a_position_from_data_broadcasts():
    def pick(x, positions):
        total = 0.0
        for k in positions:
            total += (x[k : k + 1] * x[:, None]).sum()
        return total

    assert_same_as_python(pick, np.arange(12.0), np.array([3, 11, 12, -2, -1] * 3), breaks=0, backend="numpy")


def test_tracing_neither_writes_nor_draws_nor_warns():
    def work(x, rng):
        x += rng.integers(0, 5, len(x))
        x.sort()
        return np.median(np.log(x - 3))

    class Traced(BaseException):
        pass

    def stop(graph):
        raise Traced

    x, rng = np.arange(12.0)[::-1].copy(), np.random.default_rng(0)
    with warnings.catch_warnings(record=True) as caught, pytest.raises(Traced):
        warnings.simplefilter("always")
        sot.jit(work, backend=stop)(x, rng)
    assert x[0] == 11 and rng.random() == np.random.default_rng(0).random() and not caught


def test_silence_leaves_other_threads_their_warnings():
    with warnings.catch_warnings(record=True) as caught, silence():
        warnings.simplefilter("always", append=True)
        warnings.warn("here", stacklevel=1)
        other = threading.Thread(target=warnings.warn, args=("there",))
        other.start()
        other.join()
    assert [str(each.message) for each in caught] == ["there"]


def test_a_call_that_raised_is_traced_again_for_other_numbers():
    jitted = sot.jit(lambda x, n: np.fft.fft(x, n), backend="numpy")
    with pytest.raises(ValueError):
        jitted(np.ones(4), -1)
    assert_same_as_python(jitted, np.ones(4), 3, breaks=0)


def test_masked_ufunc_does_not_warn_of_what_it_leaves_out(backend):
    def safe(x):
        return np.log(x, out=np.zeros_like(x), where=x > 0), np.divide(x, 0, out=x, where=x > 99)

    assert_same_as_python(safe, np.arange(-5.0, 7.0), breaks=0, backend=backend)


def test_a_slice_of_only_nans_warns_as_numpy_does():
    x = np.array([[np.nan, 1.0], [np.nan, 2.0]])
    for function, message in ((np.nanmean, "Mean of empty slice"), (np.nanmax, "All-NaN slice")):
        jitted = sot.jit(lambda x, function=function: function(x, 0), backend="numpy")
        with pytest.warns(RuntimeWarning, match=message):
            assert np.isnan(jitted(x)).tolist() == [True, False]
        assert jitted.cache_info().exits == 0


def test_other_peoples_ufuncs():
    special = pytest.importorskip("scipy.special")

    def mixed(x):
        return special.erf(x) + special.xlogy(x, x + 1), special.sici(x), special.gammaln(x, out=x, where=x > 1)

    assert report_of(mixed, np.arange(12.0)).numpy_calls == ["gammaln"]
    assert_same_as_python(mixed, np.arange(12.0), breaks=0, backend="numpy")


def test_a_generalised_ufunc_is_a_call_with_known_sizes():
    solve = np.linalg._umath_linalg.solve1
    assert Op.CHECK not in ops_of(lambda a, b: solve(a, b) * b, np.eye(12), np.arange(12.0))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: np.frompyfunc(abs, 1, 1)(x), "calls Python from C"),
        (lambda x: x[1:].setflags(write=True), "may be read-only"),
        (lambda x: x.resize(3, 4), "other code may hold"),
        (lambda x: np.vectorize(lambda e: e // 2, [float])([[1, 2.5]]), "one type"),
    ],
)
def test_breaks_say_why(function, reason):
    assert_same_as_python(function, np.arange(12.0), backend="numpy")
    assert any(reason in each.reason for each in report_of(function, np.arange(12.0)).breaks)


def test_a_strided_view_never_reaches_beyond_an_argument():
    def beyond(x):
        return np.lib.stride_tricks.as_strided(x, (12,), (8,)).sum()

    report = report_of(beyond, np.arange(12.0)[:2])
    assert report.result == 66 and "reaches outside" in report.breaks[0].reason


def test_a_batch_of_one_at_entry_stretches_in_a_product():
    def product(x, n):
        return np.ones((n, 3, 3)) @ x

    assert report_of(product, np.ones((12, 3, 3)), 1).numpy_calls == []
    assert_same_as_python(product, np.arange(108.0).reshape(12, 3, 3), 1, breaks=0, backend="numpy")


def test_views_of_temporaries_have_numpys_base(backend):
    def views(x, m):
        made = np.linspace(0, 1, len(x)), np.linspace(0, 1, 1), np.isclose(x, 2), np.cross(m, m[::-1])
        made += np.tensordot(m, m), np.tensordot(x, m, 1), np.linalg.norm(m, keepdims=True)
        return made, [each.base for each in made]

    made, bases = assert_same_as_python(
        views, np.arange(12.0), np.arange(36.0).reshape(12, 3), breaks=0, backend=backend
    )
    assert all(each.base is base for each, base in zip(made, bases))
    assert [each.flags.owndata for each in made] == [False, True, False, False, False, False, False]


def test_numpy_decides_on_a_subscript_at_its_limit():
    assert_same_as_python(lambda a: a[(np.array([0]),) * 64], np.ones((1,) * 64), backend="numpy")


def test_a_ufunc_with_no_result_writes_to_its_operands():
    add = pytest.importorskip("numpy._core._operand_flag_tests").inplace_add
    assert_same_as_python(lambda a: (add(a, 3), a + 1), np.arange(12), breaks=1, backend="numpy")


def assign(target, key, source):
    target[key] = source


@pytest.mark.parametrize(
    "write",
    [
        lambda x, m: assign(m, m[::-1], False),
        lambda x, m: assign(m, m[::-1], x[:1] < 5),
        lambda x, m: np.copyto(m, x > 5, where=m[::-1]),
        lambda x, m: assign(x, m, x[: m.sum()]),
        lambda x, m: assign(x, m, (x if x[0] else x + 1)[: m.sum()]),
        lambda x, m: assign(x, x, (x + 1) % 12),
    ],
)
def test_a_write_that_numpy_makes_while_it_reads(write, backend):
    assert_same_as_python(write, np.arange(12)[::-1].copy(), np.arange(12) % 5 > 0, breaks=0, backend=backend)


def test_equal_nans_do_not_change_the_order_of_isclose():
    a, b = np.broadcast_to(np.arange(12.0), (9, 12)), np.ones((9, 12), order="F")
    assert_same_as_python(lambda a, b: np.isclose(a, b, equal_nan=True), a, b, breaks=0, backend="numpy")


@pytest.mark.parametrize("first", [lambda x: 1, lambda x: x[0]])
def test_a_list_that_numpy_hands_back_is_the_same_list(first):
    def unchanged(x):
        items = [first(x), 2]
        return np.diff(items, n=0) is items

    assert assert_same_as_python(unchanged, np.arange(12), breaks=1, backend="numpy")


def test_i0_of_infinity_is_that_of_this_numpy(backend):
    assert_same_as_python(lambda x: np.i0(x), np.array([np.inf, -np.inf, 1.0, 9.0, np.nan]), breaks=0, backend=backend)


def test_nanmean_of_a_broadcast_array_has_numpys_order(backend):
    a = np.broadcast_to(np.arange(90.0).reshape(10, 9), (11, 10, 9))
    assert_same_as_python(lambda a: (np.nanmean(a, -1), np.nanmean(a)), a, breaks=0, backend=backend)
