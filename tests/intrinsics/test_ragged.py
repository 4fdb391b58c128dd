import copy
import pickle
import warnings

import numpy as np
import pytest

import sot
from sot import Ragged, nn
from sot.testing import assert_same_as_python

pytestmark = pytest.mark.filterwarnings("error")
LENGTHS = [3, 0, 1, 40, 16, 0, 17, 2, 5, 8, 33, 0]


def ragged(*rest, lengths=LENGTHS, dtype=np.float64, seed=0):
    values = np.random.default_rng(seed).normal(size=(sum(lengths), *rest)) * 3
    return Ragged.from_lengths(values.astype(dtype), lengths)


def nested(*rest):
    inner = ragged(*rest)
    return Ragged(inner.values, [[0, 2, 2, 7, 12], inner.lod[0]])


def lod_of(r):
    return [level.tolist() for level in r.lod]


def softmax(r):
    weights = np.exp(r - r.max(axis=len(r.lod), keepdims=True))
    return weights / weights.sum(axis=len(r.lod), keepdims=True)


def test_the_parts_are_the_array_and_read_only_copies_of_the_offsets():
    values, offsets = np.arange(5.0), np.array([0, 2, 5])
    r = Ragged(values, [[0, 1, 2], offsets])
    offsets[1] = 99
    assert r.values is values and type(r.lod) is tuple and lod_of(r) == [[0, 1, 2], [0, 2, 5]]
    assert all(level.dtype == np.int64 and not level.flags.writeable for level in r.lod)
    assert (len(r), r.ndim, r.shape, r.lengths.tolist()) == (2, 3, (2, None, None), [2, 3])
    assert repr(r) == "Ragged([[[0.0, 1.0]], [[2.0, 3.0, 4.0]]], dtype=float64)"
    assert len(repr(ragged(lengths=[50] * 10_000))) < 1000


@pytest.mark.parametrize(
    ("lod", "complaint"),
    [
        ([[1, 5]], "level 0 .* start at 0"),
        ([[0, 1], []], "level 1 .* start at 0"),
        ([[0, 3], [0, 4, 2, 5]], "level 1 .* decreases from 4 to 2"),
        ([[0, 4]], "level 0 .* end at 5"),
        ([[0, 3], [0, 2, 5]], "level 0 .* end at 2"),
        ([[0, 2.5, 5]], "level 0 .* integers"),
        ([[0, 1], [[0, 5], [1]]], "level 1 .* integers"),
        ([np.array([0, 2**63, 5], np.uint64)], "level 0 .* decreases"),
        ([0, 2, 5], "level 0"),
        ([], "level 0"),
        (None, "level 0"),
    ],
)
def test_bad_offsets_name_their_level(lod, complaint):
    for make in (Ragged, sot.jit(lambda values, lod: Ragged(values, lod))):
        with pytest.raises(ValueError, match=complaint):
            make(np.arange(5.0), lod)


def test_the_constructors():
    for rows in ([[1, 2], [], [3]], [[[1], []], [], [[2, 3]]], [[], []], []):
        assert Ragged.from_list(rows).tolist() == rows
    r = Ragged.from_list([np.ones((2, 3), np.float32), [], np.ones((1, 3), np.float32)])
    assert (r.values.shape, r.dtype, lod_of(r)) == ((3, 3), np.float32, [[0, 2, 2, 3]])
    assert Ragged.from_list(nested(2)).tolist() == nested(2).tolist()
    assert lod_of(Ragged.from_lengths(np.arange(5), [[1, 1], [2, 3]])) == [[0, 1, 2], [0, 2, 5]]
    assert len(Ragged.from_lengths([], [])) == 0
    with pytest.raises(ValueError, match=r"level 1 .* equally deep"):
        Ragged.from_list([[1, [2]]])
    with pytest.raises(ValueError, match=r"level 0 .* negative"):
        Ragged.from_lengths([1], [2, -1])
    with pytest.raises(ValueError, match=r"level 0 .* 125, but there are 2"):
        ragged().with_values([1, 2])


def test_padding():
    r = Ragged.from_list([[[1], [2, 3]], []])
    assert r.to_padded(-1).tolist() == [[[1, -1], [2, 3]], [[-1, -1], [-1, -1]]]
    assert np.isnan(r.to_padded(np.nan)).sum() == 5
    assert ragged(2, dtype=np.float32).to_padded(0.5).dtype == np.float32
    assert Ragged.from_list([]).to_padded().shape == (0, 0)


@pytest.mark.parametrize("r", [ragged(), nested(2)])
def test_rows_are_views_whose_offsets_start_at_0(r):
    rows = r.tolist()
    for key in [0, -1, np.int64(3), *(slice(a, b) for a in (None, 1, -2, 50) for b in (None, 0, 3, -1))]:
        part = r[key]
        values = getattr(part, "values", part)
        assert part.tolist() == rows[key] and all(level[0] == 0 for level in getattr(part, "lod", ()))
        assert not values.size or np.shares_memory(values, r.values)
    assert r[::-2].tolist() == rows[::-2] and r[[3, 0, -1]].tolist() == [rows[3], rows[0], rows[-1]]
    assert r[np.arange(len(r)) > 1].tolist() == rows[2:] and r[0, 1].tolist() == rows[0][1]
    for key in (len(r), -len(r) - 1, 1.5, None, (slice(None), 0), (..., *[0] * r.values.ndim)):
        with pytest.raises(IndexError):
            r[key]
    assert [piece.tolist() for piece in sot.split(r, 3)] == [rows[k : k + 3] for k in range(0, len(r), 3)]
    assert [len(piece) for piece in sot.chunk(r, 2)] == [len(r) // 2] * 2
    with pytest.raises(ValueError, match="axis 1, which is ragged"):
        sot.split(r, 2, axis=1)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16, np.int8, np.bool_])
@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "any", "all"])
def test_a_reduction_is_that_of_each_row(name, dtype):
    for r in (ragged(dtype=dtype), ragged(3, dtype=dtype)):
        result, filled = getattr(r, name)(axis=1), r.lengths > 0
        want = np.array([getattr(row, name)(axis=0) for row in r if len(row)])
        slack = 200 * np.finfo(want.dtype).eps if want.dtype.kind == "f" else 0
        np.testing.assert_allclose(result[filled], want, atol=slack, rtol=0, strict=True)
        assert getattr(r, name)(axis=1, keepdims=True).shape == (len(r), 1, *r.shape[2:])
        np.testing.assert_allclose(getattr(np, name)(r), getattr(r.values, name)(), atol=slack)


def test_empty_rows_give_the_neutral_element(backend):
    def reduced(r):
        return np.stack([r.sum(1), r.max(1), r.min(1), r.mean(1)], 1)

    for rows in ([[], [2.0, 4.0], []], [[], []], [[]]):
        want = [[6, 4, 2, 3] if row else [0, -np.inf, np.inf, np.nan] for row in rows]
        for function in (reduced, sot.check_no_breakgraph(sot.jit(reduced, backend=backend))):
            np.testing.assert_array_equal(function(Ragged.from_list(rows)), want)


def test_broadcasting():
    r = nested()
    for row, want in zip((x for group in softmax(r) for x in group), ragged()):
        np.testing.assert_allclose(row, np.exp(want) / np.exp(want).sum())
    shifted = r + np.arange(4.0)[:, None, None]
    assert all(np.array_equal(shifted[k].values, r[k].values + k) for k in range(4))
    with pytest.raises(ValueError, match="differ in level 0"):
        ragged() + ragged(lengths=LENGTHS[::-1])
    for other in (np.ones((12, 2)), np.ones((5, 1)), np.ones((1, 1, 1)), ragged(1), np.ones(12)):
        with pytest.raises(ValueError, match="broadcast"):
            ragged() + other
    with pytest.raises(ValueError, match="axis 1 runs across rows"):
        r.sum(axis=1)
    for misuse in (np.asarray, np.sort, np.add.reduce, lambda r: np.add(r, 1, out=r.values), nn.Flatten()):
        with pytest.raises(TypeError, match=r"[Rr]agged"):
            misuse(r)


def added_up(r):
    total = 0.0
    for row in r:
        total += row.sum() * len(row)
    return total


def in_place(r):
    r *= 2
    r -= r.max(axis=len(r.lod), keepdims=True)
    return r


PROGRAMS = {
    "softmax": softmax,
    "operators": lambda r: (-r * r + 1, 2 / (abs(r) + 1), r > 0, np.float64(2) ** r, divmod(r, 2)),
    "arrays": lambda r: (r.values * r, r.values < r, np.where(r > 0, r, 0.5), np.clip(r, -1, 1), np.zeros_like(r)),
    "reductions": lambda r: [f(r, axis=len(r.lod)) for f in (np.sum, np.mean, np.max, np.min, np.std)],
    "totals": lambda r: (r.sum(), r.mean(), r.max(axis=-1), (r > 0).sum(axis=len(r.lod)), (r > 0).any(len(r.lod))),
    "rows": lambda r: (r[0], r[-2], r[1:3], r[3:1], len(r), r[::2], r[..., None]),
    "pieces": lambda r: (sot.split(r, 3), sot.chunk(r, 2), np.concatenate([r, r * 2])),
    "made": lambda r: (Ragged(r.values + 1, r.lod), Ragged.from_lengths(r.values, r.lengths).sum(axis=1)),
    "padded": lambda r: r.to_padded(-1.0),
    "iteration": added_up,
    "in place": in_place,
}


@pytest.mark.parametrize("r", [ragged(), nested(), ragged(5)], ids=["flat", "nested", "vectors"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_is_captured_whole(name, r):
    assert_same_as_python(PROGRAMS[name], r, breaks=0)


def test_filters_and_lists_are_captured():
    assert_same_as_python(lambda r: r[r > 0], ragged(), breaks=0)
    assert_same_as_python(lambda a, b: Ragged.from_list([a, b]).max(axis=1), np.ones(3), np.arange(20.0), breaks=0)


def test_one_trace_serves_all_offsets(backend):
    jitted = sot.check_no_breakgraph(sot.jit(lambda r: (softmax(r), r.mean(axis=1)), backend=backend))
    for seed in range(6):
        rng = np.random.default_rng(seed)
        r = ragged(lengths=rng.integers(seed % 2, 40, rng.integers(100, 30_000)))
        weights, means = jitted(r)
        assert weights.lod[0] is r.lod[0]
        np.testing.assert_allclose(weights.values, softmax(r).values, rtol=1e-13)
        np.testing.assert_allclose(means, r.mean(axis=1), atol=1e-14)
    assert jitted.cache_info()[1:] == (1, 0, 0, 0)


@pytest.mark.parametrize("key", [np.s_[1:], np.s_[-3:-1], np.s_[:7], np.s_[5:2], np.s_[-1000:1000], np.s_[1000:]])
def test_one_trace_serves_a_slice_of_any_number_of_rows(key):
    jitted = sot.check_no_breakgraph(sot.jit(lambda r: r[key], backend="numpy"))
    for count in range(100, 106):
        r = ragged(lengths=np.arange(count) % 5)
        assert jitted(r).tolist() == r[key].tolist() == r.tolist()[key]
    assert jitted.cache_info().traces <= 2


def test_layers_on_the_last_axis_keep_the_offsets():
    model = nn.Sequential(nn.Embedding(7, 4), nn.Linear(4, 6), nn.LayerNorm(6), nn.GELU(), nn.ELU(), nn.LogSoftmax())
    ids = nested().with_values(np.arange(125) % 7)
    result = model(ids)
    assert result.lod is ids.lod
    np.testing.assert_allclose(result.values, model(ids.values), rtol=1e-5)
    np.testing.assert_allclose(sot.check_no_breakgraph(model)(ids).values, result.values, rtol=1e-4)
    dropped = sot.check_no_breakgraph(nn.Dropout(seed=1))(result)
    np.testing.assert_array_equal(dropped.values, nn.Dropout(seed=1)(result.values))
    by_rows, flat = (sot.grad(lambda m, x: nn.cross_entropy(m(x), x % 6))(model, x) for x in (ids, ids.values))
    for name in flat:
        np.testing.assert_allclose(by_rows[name], flat[name], atol=1e-5)
    with pytest.raises(ValueError, match="Linear takes 125 features"):
        nn.Linear(125, 2)(ragged())


LOSSES = {
    "softmax": lambda r: (softmax(r) * r).sum(),
    "extremes": lambda r: np.tanh(r.max(axis=len(r.lod))).sum() + np.tanh(r.min(axis=len(r.lod))).sum(),
    "centred": lambda r: ((r - r.mean(axis=len(r.lod), keepdims=True)) ** 3).mean(),
    "rows": lambda r: np.sin(r[1:4]).sum() + (r.to_padded() ** 2).sum() + r[::2].sum(),
}


@pytest.mark.parametrize("r", [ragged(), nested(2)], ids=["flat", "nested"])
@pytest.mark.parametrize("name", LOSSES)
def test_a_gradient_agrees_with_finite_differences(name, r):
    def loss(values):
        return LOSSES[name](r.with_values(values))

    step = np.random.default_rng(1).normal(size=r.values.shape) * 1e-6
    by_rows = sot.grad(LOSSES[name])(r)
    gradient = by_rows.values
    assert lod_of(by_rows) == lod_of(r)
    assert (gradient * step).sum() == pytest.approx((loss(r.values + step) - loss(r.values - step)) / 2, rel=1e-5)


def test_copies_and_pickles():
    r = nested(2)
    for twin in (pickle.loads(pickle.dumps(r)), copy.deepcopy(r), r.copy()):
        assert twin.tolist() == r.tolist() and not np.shares_memory(twin.values, r.values)
        assert not twin.lod[0].flags.writeable


def test_an_overflow_in_a_row_warns_once():
    r = Ragged.from_list([[1e308, 1e308], [1.0], []])
    with warnings.catch_warnings(record=True, action="always") as seen:
        sot.jit(lambda r: r.sum(axis=1))(r)
    assert [str(each.message) for each in seen] == ["overflow encountered in reduceat"]


@pytest.mark.parametrize("wrap", [lambda f: f, sot.check_no_breakgraph])
def test_print_tensor_shows_the_offsets(wrap, capsys):
    r = Ragged(np.arange(5.0), [[0, 1, 2], [0, 2, 5]])
    assert wrap(lambda r: sot.print_tensor(r, message="m"))(r).tolist() == r.tolist()
    assert capsys.readouterr().out.startswith("  - message: m\n  - lod: {{0, 1, 2}{0, 2, 5}}\n  - place: cpu\n")
    wrap(lambda r: sot.print_tensor(r, lod=False))(r)
    assert capsys.readouterr().out.startswith("  - place: cpu\n  - shape: [5]\n")
    sot.grad(lambda x: sot.print_tensor(r.with_values(x), phase="backward").sum())(r.values)
    assert capsys.readouterr().out.startswith("  - lod: {{0, 1, 2}{0, 2, 5}}\n")


def test_arrow_shares_the_values():
    pa = pytest.importorskip("pyarrow")
    for r in (ragged(), nested(2, 3), Ragged.from_list([])):
        array = pa.array(r)
        array.validate(full=True)
        back = Ragged.from_arrow(array)
        assert array.to_pylist() == back.tolist() == r.tolist()
        assert not len(r) or np.shares_memory(back.values, r.values)
        assert Ragged.from_arrow(array[1:3]).tolist() == r.tolist()[1:3]
    assert Ragged.from_arrow(pa.chunked_array([[[1], []], [[2, 3]]])).tolist() == [[1], [], [2, 3]]
    for rows, place in (([[1], None], "level 0"), ([[1, None]], "the values")):
        with pytest.raises(ValueError, match=f"nulls, but there are 1 in {place}"):
            Ragged.from_arrow(pa.array(rows))
    with pytest.raises(TypeError, match="an array of int64"):
        Ragged.from_arrow(pa.array([1]))


def test_a_model_takes_the_parts(tmp_path):
    runtime, r, path = pytest.importorskip("onnxruntime"), ragged(), tmp_path / "rows.onnx"

    def weights(values, offsets):
        rows = Ragged(values, [offsets])
        return softmax(rows).values, rows.mean(axis=1)

    sot.export_onnx(weights, (r.values, r.lod[0]), path, dynamic_axes={"values": {0: "n"}, "offsets": {0: "rows"}})
    other = ragged(lengths=[0, 4, 1, 0])
    found = runtime.InferenceSession(path).run(None, {"values": other.values, "offsets": other.lod[0]})
    for got, want in zip(found, weights(other.values, other.lod[0])):
        np.testing.assert_allclose(got, want)
    with pytest.raises(sot.ExportError, match="r is a Ragged"):
        sot.export_onnx(softmax, (r,), path)
    with pytest.raises(sot.ExportError, match="Ragged"):
        sot.export_onnx(lambda values: r.with_values(values), (r.values,), path)
