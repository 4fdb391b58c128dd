"""`export_onnx` as its user meets it: names, dynamic axes, guards, errors and the file."""

import collections
import copy
import dataclasses
import functools
import importlib.util
import os

import numpy as np
import pytest

import sot
from sot import ExportError, export_onnx
from tests.onnx.exported import Exported, RunFailed, check, onnx, refusal

X = np.arange(12.0).reshape(3, 4)
TWO_LABELS = {"x": {0: "n"}, "y": {0: "m"}}
ROWS = {"x": {0: "n"}}
TABLE = np.arange(4.0)
Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass
class Summary:
    total: float
    bounds: Pair


@pytest.mark.parametrize(
    ("fn", "names"),
    [
        (lambda x: x, ["output"]),
        (lambda x: (x + 1, None, [x, 2.5]), ["output_0", "output_2.0", "output_2.1"]),
        (lambda x: {"x": -x, "table": TABLE, "n": len(x)}, ["x_out", "table", "n"]),
        (lambda x: Pair(x.min(), x.max()), ["low", "high"]),
        (lambda x: x.fill(1), ["x_out"]),
        (lambda x: np.negative(x, out=x)[0], ["output", "x_out"]),
    ],
)
def test_outputs_are_named(fn, names):
    assert check(fn, X).outputs == names


def test_a_dataclass_gives_its_fields():
    model = Exported(lambda x: Summary(x.sum(), Pair(x.min(), x.max())), X)
    assert dict(zip(model.outputs, model(X))) == {"total": 66, "bounds.low": 0, "bounds.high": 11}


def test_inputs_are_named():
    def fn(image, params, unused, gain, *rest, bias=1.0):
        return image * params["w"][0] * gain + rest[0] + bias

    model = check(fn, X, {"w": [X + 1, X + 2]}, X + 3, np.float32(2), True)
    assert model.inputs == ["image", "params.w.0", "params.w.1", "unused", "gain", "rest.0"]
    assert [each.type for each in model.session.get_inputs()[-2:]] == ["tensor(float)", "tensor(bool)"]


def test_strings_and_numbers_in_containers_are_constants():
    model = Exported(lambda x, how, options: getattr(x, how)(options["axis"]), X, "sum", {"axis": 1})
    assert (model.inputs, model(X)[0].tolist()) == (["x"], [6, 22, 38])


def test_one_example_for_two_arguments_gives_two_inputs():
    Exported(lambda a, b: a - b * TABLE, TABLE, TABLE).check(TABLE + 1, TABLE * 3)


@pytest.mark.parametrize("wrap", [sot.jit, functools.partial, lambda f: functools.partial(f, k=2)])
def test_wrapped_functions(wrap):
    assert Exported(wrap(lambda x, k=2: x * k), X)(X)[0].tolist() == (X * 2).tolist()


def test_a_cached_helper_is_no_effect():
    window = functools.lru_cache(lambda n: np.arange(n) * 2.0)
    for _ in ("a miss", "a hit"):
        check(lambda x: x * window(4), X)


def test_a_branch_on_any_input_is_an_if():
    def fn(x, k, negate):
        y = x**k if k > 1 else x / k
        if x.sum() > 0 and len(x) != 2:
            y = y + 1
        return -y if negate else y

    model = Exported(fn, X, 2.0, False, dynamic_axes=ROWS)
    assert "If" in model.ops
    for args in ((X, 3.0, True), (-X, 0.5, False), (X[:2], 2.0, False), (X[:0], 0.0, True)):
        model.check(*args)


def test_loops_stay_loops():
    def fn(x, n):
        steps = 0
        for i in range(n):
            if i == 700:
                break
            while x[i % 3, 0] < i:
                x, steps = x + 1.5, steps + 1
        return x, steps

    model = Exported(fn, X, 1000)
    assert model.ops.count("Loop") == 2
    model.check(X, 1000).check(X, 20).check(X, 0).check(X, -4)


def test_a_scalar_whose_type_depends_on_the_path_takes_the_wider():
    model = Exported(lambda x: max(0, x.sum()), X)
    assert [model(x)[0].tolist() for x in (X / 4, -X)] == [16.5, 0.0]


def test_a_result_whose_kind_depends_on_the_path():
    check(lambda x: x.copy() if x[0, 1] > 0 else x[:1].T, X).check(-X)
    assert "number of axes depends" in refusal(lambda x: x if x[0, 1] > 0 else x[0], X)
    assert "structure of the result depends" in refusal(lambda x: (x, x) if x[0, 1] > 0 else None, X)


def test_where_python_raises_the_run_fails_and_names_the_line():
    def fn(x, n):
        for i in range(n):
            if x[0, 1] * i > 5:
                raise ValueError("too large")
        return x

    model = check(fn, X, 6)
    with pytest.raises(RunFailed, match=f"raises at test_export.py:{fn.__code__.co_firstlineno + 2}"):
        model(X, 7)


@pytest.mark.parametrize("example", [0, 1, 2, 3])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x: x.T.reshape(-1) * len(x),
        lambda x: (x[1:] - x[:-1], x[::-2], x[:2], x[-2:], x.sum(0), x.cumsum(0), x.cumprod(0), x @ x.T),
        lambda x: np.concatenate([x, np.zeros_like(x)]) + np.arange(2 * len(x))[:, None],
        lambda x: (np.sort(x, 0), x[x > 2], np.unique(x), x.astype(int).sum(0), np.tril(x)),
        lambda x: np.array([row.sum() for row in x]),
    ],
)
def test_a_dynamic_axis_takes_every_size_whatever_the_example_had(fn, example):
    model = Exported(fn, X[:example], dynamic_axes=ROWS)
    for size in (0, 1, 2, 9):
        model.check(np.resize(X, (size, 4)))


def test_labels_reach_the_outputs():
    model = Exported(lambda x: x.T * 2, X, dynamic_axes={"x": {0: "n", -1: "m"}})
    assert [model.session.get_inputs()[0].shape, model.session.get_outputs()[0].shape] == [["n", "m"], ["m", "n"]]


def test_sizes_that_the_graph_does_not_cover_fail_the_run():
    for labels, rows in (("nn", 1), ("nm", 2)):
        model = check(lambda x, y: x + y, X, X + 1, dynamic_axes={"x": {0: labels[0]}, "y": {0: labels[1]}})
        with pytest.raises(RunFailed):
            model(X, X[:rows])


def assigned(x, y):
    x[:] = y
    x *= y
    return np.add(x, 1, out=x, where=y > 1)


@pytest.mark.parametrize("example", [1, 3])
@pytest.mark.parametrize(
    "fn",
    [
        lambda x, y: (x + y, np.where(x > 3, y, x), np.clip(x, y, 9), x - x[:1]),
        lambda x, y: (x.T * y.T).reshape(-1),
        lambda x, y: x[:, None] @ y[..., None],
        lambda x, y: np.einsum("ij,ij->i", x, y),
        lambda x, y: np.broadcast_arrays(x, y),
        lambda x, y: np.ones(np.broadcast_shapes(x.shape, y.shape)),
        lambda x, y: np.broadcast_to(y, x.shape),
        lambda x, y: X[x[:, 0].astype(int) % 3, y[:, 0].astype(int) % 4],
        lambda x, y: x * y[y[:, 0] >= 0],
        lambda x, y: x.max(initial=0, where=y > 4),
        assigned,
        sot.grad(lambda x, y: np.sin(x * y).sum(), argnums=(0, 1)),
    ],
)
def test_a_dynamic_size_of_1_broadcasts(fn, example):
    model = Exported(fn, np.resize(X, (5, 4)), np.resize(X, (5 if example > 1 else 1, 4)), dynamic_axes=TWO_LABELS)
    for rows in [(5, 5), (5, 1), (1, 5), (1, 1), (0, 1), (1, 0), (2, 3)]:
        args = [np.resize(X + k, (n, 4)) for k, n in enumerate(rows)]
        try:
            fn(*copy.deepcopy(args))
        except (ValueError, IndexError):
            with pytest.raises(RunFailed):
                model(*args)
        else:
            model.check(*args)


@pytest.mark.parametrize(
    "fn", [lambda x: x.squeeze().sum(0), lambda x: np.max(np.squeeze(x), -1), lambda x: np.nansum(x.squeeze(), 0)]
)
def test_a_reduction_after_a_squeeze_of_dynamic_axes(fn):
    model = Exported(lambda x: fn(x).sum(), X, dynamic_axes={"x": {0: "n", 1: "m"}})
    for x in (X, X[:1], X[:, :1], X[1:2, 1:2]):
        model.check(x)


def test_an_axis_that_a_squeeze_has_dropped_fails_the_run():
    model = check(lambda x: np.nansum(x.squeeze(), 1).sum(), X, dynamic_axes={"x": {0: "n", 1: "m"}})
    with pytest.raises(RunFailed):
        model(X[:1])


def test_a_write_to_an_input_whose_sizes_nothing_else_needs():
    check(lambda x, s: x.fill(s), X, 2.0, dynamic_axes=ROWS).check(X[:1], 3.0)


def test_an_opset_is_exported_only_if_onnxruntime_loads_it():
    newest = onnx.defs.onnx_opset_version()
    for opset in range(newest - 3, newest + 1):
        try:
            check(np.tanh, X, opset=opset)
        except sot.ExportError as error:
            assert f"cannot load opset {opset}" in str(error) and isinstance(error, ValueError)


def test_a_fixed_dynamic_size_is_an_error_with_its_line():
    def reshaped(x):
        y = x + 1
        return y.reshape(2, 6)  # here

    def broadcast(x):
        return x * np.ones((3, 1))  # here

    def unpacked(x):
        a, b, c = x  # here
        return a + b + c

    def asserted(x):
        if len(x) != 3:  # here
            raise ValueError
        return x

    for fn in (reshaped, broadcast, unpacked, asserted):
        assert "dynamic" in refusal(fn, X, dynamic_axes=ROWS)
        check(fn, X)


def test_a_number_that_python_needs_is_an_error_with_its_line():
    assert "bind it with a lambda" in refusal(lambda x, axis: x.sum(axis), X, 1)


def test_breaks_and_effects_are_errors_with_their_lines():
    log = []

    def breaks(x):
        if x.sum() < 0:
            os.getpid()  # here
        return x

    def prints(x):
        print(x)  # here
        return x

    def logs(x):
        log.append(1)  # here
        return x

    def changes_a_global(x):
        TABLE[0] = x[1, 1]  # here
        return x

    def raises(x):
        y = x + 1
        return y[3]  # here

    assert "graph break" in refusal(breaks, X)
    assert "effect" in refusal(prints, X)
    assert "Python effect: this changes log" in refusal(logs, X)
    assert "changes TABLE" in refusal(changes_a_global, X)
    assert "raises" in refusal(raises, X)
    assert "holds a str" in refusal(lambda x: (x, "label"), X)
    assert "returns no array" in refusal(lambda x: None, X)
    assert (log, TABLE[0]) == ([], 0)


def test_an_error_state_that_raises_is_refused():
    def fn(x):
        with np.errstate(divide="raise"):
            return 1 / x  # here

    assert "an error state that raises" in refusal(fn, X)


def test_one_error_lists_all_that_the_opset_is_too_low_for():
    def fn(x, i):
        y = np.cumsum(x[0])  # here
        z = np.tanh(y)
        return z, i & 3

    message, first = refusal(fn, X, np.arange(3), opset=9), fn.__code__.co_firstlineno
    assert "opset 9 is too low for this function, which needs opset 18" in message
    assert "add.accumulate needs opset 11, from which ONNX has CumSum" in message
    assert "bitwise_and needs opset 18" in message
    assert [f"line {first + k}" in message for k in (1, 2, 3)] == [True, False, True]


def test_the_opset_rises_above_the_default_where_it_must(monkeypatch):
    monkeypatch.setattr("sot.onnx.opsets.DEFAULT", 9)
    assert [check(fn, X).opset for fn in (np.tanh, np.rint)] == [9, 11]


def test_a_failed_export_leaves_the_earlier_file_and_the_arguments(tmp_path, monkeypatch):
    path, x = tmp_path / "model.onnx", X.copy()
    export_onnx(lambda x: np.sort(np.negative(x, out=x)), (x,), path)
    earlier = path.read_bytes()
    with pytest.raises(ExportError):
        export_onnx(lambda x: print(x), (x,), path)

    def fail(*args, **kwargs):
        raise OSError(28, "No space left on device")

    for name in ("onnx.checker.check_model", "os.fsync"):
        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
            patch.setattr(name, fail)
            export_onnx(lambda x: x + 1, (x,), path)
    assert (list(tmp_path.iterdir()), path.read_bytes(), x.tolist()) == ([path], earlier, X.tolist())
    onnx.checker.check_model(path, full_check=True)


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        ({"fn": 3}, TypeError, "fn must be callable"),
        ({"args": {"x": X}}, TypeError, "args must be a tuple"),
        ({"args": (X, X)}, TypeError, "does not fit the function"),
        ({"args": ()}, TypeError, "missing"),
        ({"args": (X + 1j,)}, ExportError, "argument x has no ONNX form for complex128"),
        ({"args": (np.ma.array(X),)}, TypeError, "x is a MaskedArray"),
        ({"opset": 6}, ValueError, "opset must be from 7"),
        ({"opset": "18"}, TypeError, "opset must be an int"),
        ({"seed": -1}, ValueError, "seed must not be negative"),
        ({"dynamic_axes": {"y": {0: "n"}}}, ValueError, "names 'y', but the array arguments are"),
        ({"dynamic_axes": {"x": {2: "n"}}}, ValueError, "axis 2 of x"),
        ({"dynamic_axes": {"x": [0]}}, TypeError, "must map axes to labels"),
        ({"dynamic_axes": {"x": {0: "n", 1: "n"}}}, ValueError, "sizes 3 and 4"),
        ({"path": "missing/model.onnx"}, FileNotFoundError, "missing/model.onnx"),
    ],
)
def test_bad_arguments(change, error, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(error, match=words):
        export_onnx(**{"fn": lambda x: x, "args": (X,), "path": "model.onnx"} | change)
    assert not list(tmp_path.iterdir())


def test_a_missing_package_is_named_with_its_install_command(monkeypatch, tmp_path):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"pip install onnx onnxruntime"):
        export_onnx(np.tanh, (X,), tmp_path / "model.onnx")


def test_an_error_inside_a_library_names_the_users_line(tmp_path):
    source = "def breaks(x):\n    return x + os.getpid()\ndef transforms(x):\n    return np.fft.fft(x).real\n"
    source += "def ranks(x):\n    return np.sort(x)\ndef calls(f, x):\n    return f(x)\n"
    library = {"__name__": "library", "np": np, "os": os}
    exec(compile(source, str(tmp_path / "site-packages" / "library.py"), "exec"), library)

    def fn(name, x):
        y = x + 1
        return library[name](y)  # here

    assert "library.py:2" in refusal(fn, "breaks", X)
    assert "fft" in refusal(fn, "transforms", X)
    assert "too low" in refusal(fn, "ranks", X, opset=9)

    def calls_back(x):
        def inner(y):
            return np.fft.fft(y).real  # here

        return library["calls"](inner, x)

    refusal(calls_back, X)
    with pytest.raises(ExportError) as caught:
        Exported(library["calls"], library["transforms"], X)
    assert caught.value.lineno == 4


def test_an_example_that_the_model_would_fail_on_is_refused():
    axes = TWO_LABELS
    assert "equal sizes" in refusal(lambda x, y: x.T @ y, X, X[:1], dynamic_axes=axes)
    check(lambda x, y: x + y, X[:1], X[:1], dynamic_axes=axes).check(X, X)
