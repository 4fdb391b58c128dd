"""Every primitive and every call that has a mapper, at its lowest opset and at the default."""

import operator

import numpy as np
import pytest

import sot
from sot.graph import Op
from sot.ops.dispatch import LOWERINGS
from sot.runtime.exporting.arguments import Arguments
from sot.runtime.exporting.capture import capture
from tests.onnx.exported import Exported, RunFailed, check, check_at_both_opsets, refusal

from sot.onnx import mappers  # isort: skip

rng = np.random.default_rng(0)
X = rng.normal(size=(4, 5))
CUBE = rng.normal(size=(2, 3, 4))
V = np.array([3.0, -1.0, 2.0, 3.0, 0.0, 7.5])
NAN = np.array([[1.0, np.nan, -np.inf, 1.0], [np.nan, np.nan, np.nan, np.nan], [np.inf, 2.0, -3.0, 2.0]])
BIG = np.array([[2**62 + 1, 2**62 + 3, 5], [3**39, -7, 2**53 + 1]])
AT = np.array([1, -1, 1, 0, 3, 1])


def assigned(x, key, value):
    x[key] = value


def at(ufunc):
    return lambda x, i, v: ufunc.at(x, i, v)


def listed(x, n):
    sums, rows = [], []
    for i in range(n):
        sums.append(x[i].sum())
        rows.append(x[i, : i + 1] * 2)
    return np.array(sums), np.concatenate(rows), len(rows), rows[-1], sums[0], rows.pop(), sums.pop(), len(sums)


def halved_until_small(x):
    """Its gradient keeps a list as its tape, since the number of iterations is not known beforehand."""
    while np.abs(x).max() > 0.5:
        x = np.sin(x) * 0.5
    return x.sum()


#: A function, its arguments, and the lowest opset that it must have.
PRIMITIVES = {
    "where": (lambda x: np.where(x > 0, x, 2), [X], 9),
    "fill": (lambda x: (np.full((2, 4, 5), x), np.ones((50, 50)), np.empty((0, 2))), [X], 8),
    "iota": (lambda n: np.arange(2, n, 3), [11], 11),
    # CPython copies a short end of a function into each arm, and the arrays would then never meet.
    "dim": (lambda x, whole: (len(x if whole else x[1:]) + len(x)) * 2 - len(x), [X, False], 11),
    "literal": (lambda x: x + np.array([1, 2, 3, 4, 5]), [X], 7),
    "slices": (lambda x: (x[1:3, None, -2], x[..., :-1], x[9:], x[-9:2]), [X], 7),
    "steps": (lambda x: (x[::-1], x[3:0:-2, ::2], x[-9::-1], x[:-9:-1]), [X], 10),
    "moving slices": (lambda x, i, k: (x[i:], x[i::k], x[:i:-1], x[:, i], x[i, k]), [X, -3, -2], 11),
    "transpose": (lambda x: (x.T, x.transpose(1, 2, 0), x.T.reshape(4, 6), x.ravel()), [CUBE], 7),
    "broadcast": (lambda x: np.broadcast_to(x[:, :1], (2, 4, 3)), [X], 8),
    "store": (lambda x, i: assigned(x, (i, 2), x[1, 1]), [X, -1], 11),
    "write": (lambda x: assigned(x, np.s_[1:3, 1:], x[:2, :-1]), [X], 7),
    "strided write": (lambda x: assigned(x, np.s_[::-2, 1::2], x[0, :2]), [X], 11),
    "masked write": (lambda x: assigned(x, x > 0, 0), [X], 9),
    "gather": (lambda x, i: (x[i], x[:, i], x[i, i], x[i[:, None], i], x[i[:0]]), [X, AT], 9),
    "scatter of repeated indices": (lambda x, i, v: assigned(x, (i, i), v), [X, AT, V], 18),
    "scatter of rows": (lambda x, i, v: assigned(x, i, v[:, None]), [X, AT, V], 18),
    "scatter of one value": (lambda x, i: assigned(x, i, 1), [X, AT], 11),
    "add.at": (at(np.add), [X, AT, V[:5]], 16),
    "maximum.at": (at(np.maximum), [V, AT, NAN.ravel()[:6]], 18),
    "minimum.at": (at(np.minimum), [AT * 2, AT, -AT], 18),
    "compress": (lambda x: (x[x > 0], x[x[:, 0] > 0], x[:, x[0] > 0], x[x > 9], (x > 0).sum()), [X], 9),
    "place": (lambda x: assigned(x, x > 0, np.sqrt(x[x > 0])), [X], 11),
    "sum": (lambda x: (x.sum(), x.sum((0, 2), keepdims=True), x.prod(1), x.mean(0), x.std(-1)), [CUBE], 7),
    "exact sums": (lambda x: (x.sum(), x.sum(0), x.prod(1), x.max(), x.astype("u8").min(1), x.cumsum(1)), [BIG], 11),
    "long float32 sum": (lambda x: x.sum(), [np.full(2_000_000, 0.1, np.float32)], 7),
    "empty axes": (lambda x: (x.sum(0), x.prod(0), x.max(1), x.any(0), x.all(), x.T @ x, x.cumsum(0)), [X[:0]], 11),
    "empty means": (lambda x: (x.mean(0), x.var(), x.max(0, initial=1), x.astype(int).sum(0)), [X[:0]], 9),
    "NaN wins": (lambda x: (x.max(1), x.min(0), x.max(), x.argmax(1), x.argmin(0), x.argmin()), [NAN], 9),
    "NaN loses": (lambda x: (np.fmax.reduce(x, 1), np.fmin.reduce(x, 0)), [NAN], 9),
    "truth": (lambda x: ((x > 0).any(1), (x > -1).all(0), (x > 0).max(), (x > 0).argmax(1)), [X], 7),
    "bits": (lambda x: (np.bitwise_and.reduce(x, 1), np.bitwise_xor.reduce(x, None)), [BIG], 18),
    "scans": (lambda x: (x.cumsum(1), x.cumprod(0), np.maximum.accumulate(x, 1)), [NAN], 11),
    "matmul": (lambda x, c: (x @ x.T, x.T @ x[:, 0], x[:, 0] @ x, x[0] @ x[1], c @ x, c @ x[:, 0]), [X, CUBE], 7),
    "scaled matmul": (lambda x: ((x @ x.T) * 0.1, (x / 3) @ x.T, x.T @ (0.7 * x), x @ x.T / 7), [X], 7),
    "integer matmul": (lambda x: (x @ x.T, x.astype("i1") @ x.T.astype("i1"), (x > 5) @ (x.T < 5)), [BIG], 9),
    "lists": (listed, [X, 3], 13),
    "tapes": (lambda x: sot.grad(halved_until_small)(x), [V], 14),
}

#: The tracer makes primitives of many of these, for most arguments. `left_to_numpy` stops it.
CALLS = {
    "sort": (lambda x: (np.sort(x), np.sort(x, None), np.argsort(x, 0, "stable"), x.argsort(kind="stable")), [NAN]),
    "sort in place": (lambda x: x[1:].sort(0), [BIG.T.copy()]),
    "search": (lambda x, v: (np.searchsorted(np.sort(v), x), np.sort(v).searchsorted(v, "right")), [NAN, V]),
    "digitize": (lambda x: (np.digitize(x, [-1, 0, 1.0]), np.digitize(x, [2.0, 1, 0], True)), [NAN]),
    "interp": (lambda x, v: (np.interp(x, [-1, 0, 2.0], v[:3]), np.interp(x, [0.0, 1], v[:2], -5, 5)), [X, V]),
    "isin": (lambda x, v: (np.isin(x, v), np.isin(v, x, invert=True)), [NAN, V]),
    "median": (lambda x, n: (np.median(x), np.median(x, 1, keepdims=True), np.median(n, 1)), [X, NAN]),
    "quantiles": (lambda x: (np.quantile(x, [0, 0.3, 1], 1), np.percentile(x, 85, keepdims=True)), [X]),
    "unique": (lambda x, v: (np.unique(x), np.unique(v, True, True, True)), [NAN, V]),
    "bincount": (lambda i, v: (np.bincount(abs(i)), np.bincount(abs(i), v, minlength=9)), [AT, V]),
    "nonzero": (lambda x: (np.nonzero(x > 0), np.where(x > 9), np.argwhere(x > 0), np.flatnonzero(x < 0)), [CUBE]),
    "compress": (lambda x: (np.compress(x[0] > 0, x, 1), np.extract(x > 0, x)), [X]),
    "ranges": (lambda a, n: (np.arange(a, 2, 0.3), np.linspace(a, 2, n), np.linspace(a, 9, n, dtype=int)), [-0.5, 7]),
    "matrices": (lambda n: (np.eye(n, 4, 1), np.identity(n, int), np.tri(n), np.indices((n, 2))), [3]),
    "triangles": (lambda x: (np.tril(x, 1), np.triu(x), np.triu(x[0], -1)), [X]),
    "diagonals": (lambda x, c: (np.diag(x, 1), np.diag(x[0], -2), np.diagonal(c, -1, 2, 1), np.trace(x)), [X, CUBE]),
    "take_along_axis": (lambda x, i: np.take_along_axis(x, i[None], 1), [X, AT]),
    "repeat": (lambda v, i, n: (np.repeat(v, abs(i)), np.repeat(v, n), np.tile(v, (n, 2)), np.roll(v, n)), [V, AT, 2]),
    "pad": (lambda x: [np.pad(x, (3, 1), m) for m in ("constant", "edge", "wrap", "reflect", "symmetric")], [X]),
    "einsum": (
        lambda x, c: (np.einsum("...j,jK", c, x), np.einsum("ij,ij->i", x, x), np.einsum("ii", x[:, :4])),
        [X, CUBE],
    ),
    "products": (lambda x, c: (np.tensordot(c, x, 1), np.dot(c, x), np.inner(x, x), np.vdot(x, x)), [X, CUBE]),
    "ufunc with where": (lambda x, k: np.divide(k, x, out=np.ones_like(x), where=x > 0), [X.astype("f4"), 0.1]),
    "append": (lambda x: (np.append(x, 300), np.append(x, [[1, 2]], 0)), [np.eye(2, dtype=np.uint8)]),
    "broadcast together": (lambda x: np.broadcast_arrays(x[:, :1], x[0]), [X]),
    "joins": (lambda x, v: (np.concatenate([x, x > 0], 1), np.stack([v, -v], -1), np.broadcast_to(v, (2, 6))), [X, V]),
    "shapes": (lambda x: (np.reshape(x, (2, -1)), x.flatten("F"), np.array([x[0], x[1]], ndmin=3)), [X]),
    "round": (lambda x, i: (np.round(x, 2), np.round(x * 99, -1), np.round(i), np.round(i * 15, -1)), [X, AT]),
    "signed and unsigned": (lambda i: (i.astype("u8") > i, i == i.astype("u8")), [AT]),
    "outer": (lambda x, i: np.subtract.outer(x, i), [X, AT]),
    "norm": (lambda x: [np.linalg.norm(x), *[np.linalg.norm(x, p, 1) for p in (0, 1, 2, 3, np.inf)]], [X]),
    "convolve": (
        lambda v: [np.convolve(v[:n], v[:4], mode) for mode in ("full", "same", "valid") for n in (3, 6)],
        [V],
    ),
    "skipping NaN": (lambda x: [f(x, 1) for f in (np.nansum, np.nanprod, np.nanmax, np.nanmean, np.nanstd)], [NAN]),
    "masked": (lambda x: (x.sum(0, where=x > 0), x.mean(where=x > 0), x.min(1, where=x > 0, initial=9)), [X]),
    "strided": (lambda x: (x[:, 1:].T.reshape(2, -1), x[:, ::2].ravel(), np.ascontiguousarray(x[:, ::2])), [X]),
    "constants": (lambda x: x[:2, :2] @ np.linalg.inv(np.array([[1.0, 2], [3, 4]])), [X]),
}


@pytest.mark.parametrize("name", PRIMITIVES)
def test_primitive(name):
    fn, args, lowest = PRIMITIVES[name]
    assert check_at_both_opsets(fn, *args).opset == lowest
    if lowest > 7:
        with pytest.raises(RuntimeError, match=f"needs opset {lowest}, from which"):
            Exported(fn, *args, opset=lowest - 1)


@pytest.fixture
def left_to_numpy(monkeypatch):
    for function in mappers.CALLED.keys() & LOWERINGS.keys():
        if function not in (len, operator.getitem, np.where) and getattr(function, "__module__", "") != "_operator":
            monkeypatch.delitem(LOWERINGS, function)


@pytest.mark.parametrize("name", CALLS)
def test_call(name, left_to_numpy):
    fn, args = CALLS[name]
    check_at_both_opsets(fn, *args)


@pytest.mark.parametrize(
    "name", [name for name in {**PRIMITIVES, **CALLS} if "empty" not in name and "long" not in name]
)
def test_with_every_axis_dynamic(name):
    fn, args, *_ = PRIMITIVES.get(name) or CALLS[name]
    names = fn.__code__.co_varnames
    axes = {n: {k: f"n{size}" for k, size in enumerate(np.shape(x))} for n, x in zip(names, args) if np.ndim(x)}
    try:
        model = Exported(fn, *args, dynamic_axes=axes)
    except RuntimeError as error:
        assert "fixes the dynamic axis" in str(error)
    else:
        model.check(*args)


def test_padding_wider_than_the_array():
    check_at_both_opsets(lambda x: [np.pad(x, (11, 6), mode) for mode in ("wrap", "reflect", "symmetric")], X)


def test_these_cases_reach_every_mapper(request):
    def code(mapper):
        return getattr(mapper, "func", mapper)

    def traced(cases):
        return [node for fn, args, *_ in cases.values() for node in capture(fn, Arguments(fn, args, {}))[0].walk()]

    nodes = traced(PRIMITIVES)
    request.getfixturevalue("left_to_numpy")
    nodes += traced(CALLS)
    reached = {code(mappers.CALLED.get(node.fn if node.op is Op.CALL else node.op)) for node in nodes}
    missed = {code(x) for x in mappers.CALLED.values()} - reached
    assert {x.__module__ for x in missed} == {"sot.onnx.mappers.draws", "sot.onnx.mappers.copies"}, missed
    assert mappers.MAPPERS.keys() - {node.op for node in nodes} == {Op.RANDOM, Op.PART, Op.LIST_SET}


def test_every_primitive_has_a_mapper_or_a_reason():
    assert set(Op) == mappers.MAPPERS.keys() | mappers.WITHOUT_MAPPER.keys()
    assert mappers.MAPPERS.keys().isdisjoint(mappers.WITHOUT_MAPPER)


@pytest.mark.parametrize("index", [4, -5])
def test_an_index_out_of_range_fails_the_run(index):
    for fn in (operator.getitem, lambda x, i: assigned(x, i, 0), lambda x, i: x[i, i]):
        for good, bad in ((0, index), (np.array([0]), np.array([index]))):
            with pytest.raises(RunFailed, match=r"out of range|invalid index"):
                check(fn, X, good)(X, bad)


def test_what_has_no_form_is_refused():
    assert "np.linalg.eigvalsh() has no ONNX form" in refusal(lambda x: np.linalg.eigvalsh(x), X[:, :4])
    assert "no ONNX form for complex128" in refusal(lambda x: abs(x * 1j), X)
    assert "no ONNX form with these arguments" in refusal(lambda x: np.quantile(x, 0.5, method="lower"), X)
    assert "no ONNX form" in refusal(lambda x, axis: np.sort(x, axis), X, 0)


def test_the_extreme_norms_of_an_empty_axis():
    columns = {"x": {1: "n"}}
    (largest,) = check(lambda x: np.linalg.norm(x, np.inf, axis=1), X, dynamic_axes=columns)(X[:, :0])
    assert largest.tolist() == [0] * len(X)
    with pytest.raises(RunFailed, match="empty"):
        check(lambda x: np.linalg.norm(x, -np.inf, axis=1), X, dynamic_axes=columns)(X[:, :0])


@pytest.mark.filterwarnings("error")
def test_exporting_the_mean_of_a_selection_does_not_warn_that_it_may_be_empty():
    check(lambda x: x[x > 3].mean(), np.arange(100.0))


def test_the_weighted_bins_of_no_elements_are_integers_or_fail_the_run():
    def weighted(i, w):
        return np.bincount(i, w, 3)

    check(weighted, AT[:0], V[:0])
    model = check(weighted, abs(AT), V, dynamic_axes={"i": {0: "n"}, "w": {0: "n"}})
    with pytest.raises(RunFailed, match="NumPy gives integers"):
        model(AT[:0], V[:0])
    check(lambda i: np.bincount(i, minlength=3), abs(AT), dynamic_axes={"i": {0: "n"}}).check(AT[:0])


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f4"])
def test_the_sum_of_a_generator_has_the_dtype_of_its_terms(dtype):
    check(lambda x: sum(each for each in x), np.ones(40, dtype))


def test_the_sum_of_a_generator_of_bools_is_an_integer_for_any_length():
    check(lambda x: sum(each > 0 for each in x), V, dynamic_axes={"x": {0: "n"}}).check(V[:0]).check(V[:2])


def test_taking_along_an_axis_is_one_operator_unless_the_indices_broadcast():
    order = np.argsort(X, 1)
    assert "GatherElements" in check(lambda x, i: np.take_along_axis(x, i - 5, 1), X, order).ops
    assert "GatherElements" not in check(lambda x, i: np.take_along_axis(x, i, 1), X, order[:1]).ops
