import collections
import inspect
import math
import pickle
import time
import warnings

import numpy as np
import pytest

import sot
from sot import GradientError, grad, nn, value_and_grad
from sot.variables.state import limits


def on_numpy(function):
    return sot.jit(function, backend="numpy")


def square(x):
    """Sums squares."""
    return (x * x).sum()


def test_the_result_looks_like_the_function():
    gradient = grad(square)
    assert (gradient.__name__, gradient.__wrapped__, gradient.__doc__) == ("square", square, "Sums squares.")
    assert inspect.signature(gradient) == inspect.signature(square)
    for _ in range(3):
        assert gradient(np.ones(3)).tolist() == [2, 2, 2]
    assert gradient.cache_info() == (2, 1, 0, 0, 0)
    assert pickle.loads(pickle.dumps(grad(np.sin)))(0.0) == 1


@pytest.mark.parametrize("decorator", [sot.jit, sot.check_no_breakgraph, sot.psdb.check_no_fallback])
def test_it_stacks_with_the_other_decorators(decorator):
    for gradient in (decorator(grad(square)), grad(decorator(square))):
        assert gradient(np.ones(2)).tolist() == [2, 2]
        assert gradient.cache_info() == (0, 1, 0, 0, 0)


def test_explain_shows_one_graph():
    report = sot.explain(value_and_grad(square), np.ones(2))
    assert (len(report.graphs), report.breaks, report.result[0]) == (1, [], 2)


@pytest.mark.parametrize(
    "x", [1.5, np.float32(1.5), np.array(1.5), np.ones((2, 3), np.float32).T, np.ones(4, np.float16)[::2], np.ones(0)]
)
def test_a_gradient_has_the_type_of_its_argument(x):
    result = grad(on_numpy(lambda x: np.sum(x * x)))(x)
    assert (type(result), np.shape(result), np.result_type(result)) == (type(x), np.shape(x), np.result_type(x))
    np.testing.assert_array_equal(result, 2 * x)


def test_gradients_share_no_memory():
    a, b = grad(on_numpy(lambda a, b, c: ((a + b) * c).sum()), (0, 1))(*(x := np.ones((3, 4))))
    assert a.flags.writeable and not np.shares_memory(a, b) and not np.shares_memory(a, x)


def test_containers():
    Pair = collections.namedtuple("Pair", "scale shift")

    def function(p, x, *, power):
        return sum(((w * x) ** power).sum() for w in p["weights"]) * p["pair"].scale + p["pair"].shift

    w = np.ones(2)
    found = grad(on_numpy(function))({"weights": [w, w], "pair": Pair(3.0, 1.0), "unused": (w, None)}, w, power=2)
    assert found["pair"] == Pair(4.0, 1.0) and type(found["pair"]) is Pair
    assert [each.tolist() for each in found["weights"]] == [[6, 6], [6, 6]]
    assert found["unused"][0].tolist() == [0, 0] and found["unused"][1] is None


def test_a_long_list_of_floats():
    gradient = grad(on_numpy(lambda xs: sum(x * x for x in xs)))
    for count in (33, 34):
        assert gradient([float(k) for k in range(count)]) == [2.0 * k for k in range(count)]


def test_other_uses_of_the_same_array_are_constants():
    x = np.array([1.0, 2.0])
    assert grad(on_numpy(lambda a, b: (a * b * x).sum()))(x, x).tolist() == [1, 4]


def test_changes_to_a_container_reach_the_caller():
    def function(p):
        p["calls"] = p["scale"] * 2
        p["w"] *= 2
        return p["w"].sum() * p["scale"]

    p = {"w": (w := np.ones(2)), "scale": 3.0}
    found = grad(on_numpy(function))(p)
    assert (found["w"].tolist(), found["scale"]) == ([6, 6], 4)
    assert p["w"] is w and w.tolist() == [2, 2] and p["calls"] == 6


def test_a_layer_with_a_shared_parameter():
    model = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
    model[2].weight = model[0].weight
    x = np.linspace(-1, 1, 6).reshape(2, 3)
    found = grad(on_numpy(lambda model: square(model(x))))(model)
    assert list(found) == list(model.state_dict())

    def function(w):
        return square(np.tanh(x @ w + model[0].bias) @ w + model[2].bias)

    expected = grad(on_numpy(function))(model[0].weight)
    for key in ("0.weight", "2.weight"):
        np.testing.assert_allclose(found[key], expected, rtol=1e-5)


def test_a_training_step_is_one_graph(backend):
    def loss(model, x, y):
        return nn.mse_loss(model(x), y)

    @sot.jit(backend=backend)
    def step(model, x, y):
        value, gradients = value_and_grad(loss)(model, x, y)
        for name, parameter in model.named_parameters():
            parameter -= 0.3 * gradients[name]
        return value

    model, x = nn.Linear(2, 1), np.random.default_rng(0).normal(size=(20, 2))
    losses = [step(model, x, x @ [[2.0], [-1.0]]) for _ in range(100)]
    assert losses[-1] < 1e-8 and step.cache_info() == (99, 1, 0, 0, 0)


def test_a_gradient_inside_a_compiled_loop():
    gradient = grad(square)

    @on_numpy
    def descend(x, steps):
        for _ in range(steps):
            x -= 0.25 * gradient(x)
        return x

    assert descend(np.ones(2), 10).tolist() == [2**-10] * 2
    assert descend.cache_info() == (0, 1, 0, 0, 0)


def test_nesting_keeps_its_variables_apart():
    assert grad(on_numpy(lambda x: x * grad(lambda y: x + y)(1.0)))(1.0) == 1
    assert grad(on_numpy(lambda x: x * grad(lambda y: x * y)(x)))(3.0) == 6
    assert grad(grad(grad(on_numpy(lambda x: math.sin(x) * x))))(0.5) == pytest.approx(
        -3 * math.sin(0.5) - 0.5 * math.cos(0.5)
    )


def test_a_branch_on_a_float_argument_needs_no_new_trace():
    gradient = grad(on_numpy(lambda x: x * x if x > 0 else -x))
    assert [gradient(2.0), gradient(-2.0), gradient.cache_info().traces] == [4, -1, 1]


def test_effects_happen_once(capsys):
    log, rng = [], np.random.default_rng(0)

    def function(x, steps):
        for _ in range(steps):
            x = x * rng.normal(1, 0.1, 2)
            print("step")
        log.append(x)
        return x.sum()

    found = grad(on_numpy(function))(np.ones(2), 6)
    expected = np.random.default_rng(0).normal(1, 0.1, (6, 2)).prod(axis=0)
    np.testing.assert_allclose([found, *log], [expected, expected])
    assert capsys.readouterr().out == "step\n" * 6


def test_draws_are_differentiated_with_their_noise_fixed():
    found = grad(on_numpy(lambda p, rng: rng.normal(p[0], p[1]) + rng.uniform(p[2], p[3])))(
        (0.5, 2.0, 1.0, 3.0), np.random.default_rng(0)
    )
    rng = np.random.default_rng(0)
    noise, fraction = rng.normal(), rng.uniform()
    assert found == pytest.approx((1, noise, 1 - fraction, fraction))


@pytest.mark.parametrize(
    ("phase", "data"), [("forward", ["1.0 2.0"]), ("backward", ["2.0 4.0"]), ("both", ["1.0 2.0", "2.0 4.0"])]
)
def test_print_tensor(capsys, phase, data):
    found = grad(on_numpy(lambda x: square(sot.print_tensor(x, phase=phase))))(np.array([1.0, 2.0]))
    assert found.tolist() == [2, 4]
    assert [line[11:-1] for line in capsys.readouterr().out.splitlines() if "data" in line] == data


def test_the_reverse_sweep_gives_no_warning():
    with warnings.catch_warnings(), np.errstate(all="raise"):
        warnings.simplefilter("error")
        assert grad(lambda x: np.sqrt(x).sum())(np.zeros(2)).tolist() == [np.inf, np.inf]


def test_it_works_when_the_jit_is_disabled(monkeypatch):
    monkeypatch.setenv("SOT_DISABLE", "1")
    assert sot.jit(grad(square))(np.ones(1)) == 2


def test_a_full_cache_starts_afresh(monkeypatch):
    monkeypatch.setattr(limits, "TRACES", 2)
    gradient = grad(on_numpy(square))
    assert [gradient(np.ones((1,) * rank)).ndim for rank in range(1, 6)] == [1, 2, 3, 4, 5]


# Errors.


def breaks(x):
    y = x * 2
    time.localtime()  # here
    return y.sum()


def lacks_a_rule(x):
    y = np.unique(x)  # here
    return y.sum()


def goes_through_text(x):
    return float(str(x[0]))  # here


def goes_through_bits(x):
    return x.view(np.int64).view(np.float64).sum()  # here


def gives_an_array(x):
    return x * 2  # here


def gives_nothing(x):  # here
    x.sum()


def writes_to_a_listed_array(x):
    states = []
    for _ in range(len(x) * 3):
        x *= 2  # here
        states.append(x)
    return np.array(states).sum()


def catches(x):  # here
    try:
        return x[int(x[0] * 100)]
    except IndexError:
        return x[0]


@pytest.mark.parametrize("under_jit", [False, True])
@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (breaks, "time"),
        (lacks_a_rule, "no gradient rule for np.unique"),
        (goes_through_text, "no gradient rule for"),
        (goes_through_bits, "bits of floats"),
        (gives_an_array, r"shape \(2\), but a gradient needs a real scalar"),
        (gives_nothing, "NoneType"),
        (writes_to_a_listed_array, "a list, .* may also refer to"),
        (catches, "left its graph"),
    ],
)
def test_errors_name_the_line(function, reason, under_jit):
    gradient = grad(on_numpy(function))
    with pytest.raises(GradientError, match=reason) as raised:
        (on_numpy(lambda x: gradient(x) + 1) if under_jit else gradient)(np.array([1.0, 2.0]))
    assert raised.value.filename == __file__ and raised.value.source.endswith("# here")
    assert f"line {raised.value.lineno}" in str(raised.value)


@pytest.mark.parametrize("x", [1, True, np.arange(3), np.int32(1), 1j, "1", [1.0, 2], {"n": np.ones(2, bool)}])
def test_arguments_that_are_not_floats(x):
    with pytest.raises(TypeError, match=r"argument 0.* but a gradient needs floats") as raised:
        grad(square)(x)
    assert raised.value.source == "def square(x):"


def test_an_error_inside_a_library_names_the_users_function_too():
    library = eval(compile("lambda x: np.unique(x)", "library.py", "eval"))

    def function(x):
        return library(x).sum()

    with pytest.raises(GradientError, match=rf"(?s)library.py.*function\(\).*line {function.__code__.co_firstlineno}"):
        grad(function)(np.ones(2))


def test_bad_argnums():
    for argnums in ("0", (), 1.0, True):
        with pytest.raises(TypeError, match="argnums"):
            grad(square, argnums)
    with pytest.raises(GradientError, match="asks for argument 1, but the call has 1"):
        grad(square, 1)(np.ones(2))
    with pytest.raises(TypeError, match="given a NoneType"):
        grad(None)


def test_a_singular_matrix_has_a_determinant_with_a_gradient():
    np.testing.assert_allclose(grad(on_numpy(np.linalg.det))(np.array([[1.0, 2], [2, 4]])), [[4, -2], [-2, 1]])


def test_a_missing_rule_off_the_path_is_no_error():
    assert grad(on_numpy(lambda x: x.sum() * len(np.unique(x))))(np.ones(3)).tolist() == [1, 1, 1]


@pytest.mark.parametrize("under_jit", [False, True])
def test_the_functions_own_exception_and_writes_are_those_of_one_call(backend, under_jit):
    def function(x, index):
        for k in index:
            x[k] += 1
            if x[k] > 5:
                raise ValueError("too large")
        return square(x)

    gradient = grad(sot.jit(function, backend=backend))
    gradient = sot.jit(gradient, backend=backend) if under_jit else gradient
    x = np.zeros(3)
    with pytest.raises(IndexError, match="index 7"):
        gradient(x, np.array([0, 1, 0, 0, 7, 1]))
    assert x.tolist() == [3, 1, 0]
    with pytest.raises(ValueError, match="too large"):
        gradient(x, np.array([1, 0, 0, 0, 2, 2]))
    assert x.tolist() == [6, 2, 0]


def test_arguments_that_overlap_and_are_written(backend):
    def function(a, b):
        a *= b
        return square(b) + square(a)

    gradient, x = grad(sot.jit(function, backend=backend)), np.ones(4)
    assert gradient(np.ones(3), np.ones(3)).tolist() == [2, 2, 2]
    for a, b in [(x[:3], x[1:]), (y := np.ones(3), y)]:
        with pytest.raises(GradientError, match="shares memory"):
            gradient(a, b)


def test_an_exit_after_the_gradient_does_not_go_back_into_the_function(backend):
    def function(x):
        x += 1
        return square(x)

    @sot.jit(backend=backend)
    def pick(x, index):
        found = grad(function)(x)
        try:
            return found[index[0]]
        except IndexError:
            return found[0]

    assert pick(x := np.zeros(2), np.array([5])) == 2
    assert x.tolist() == [1, 1]


def test_disjoint_views_of_one_array_may_be_written():
    def function(a, b):
        a *= b
        return square(a)

    x = np.full((2, 2), 2.0)
    assert sot.check_no_breakgraph(on_numpy(lambda x: grad(function)(x[0], x[1])))(x).tolist() == [16, 16]
    assert x.tolist() == [[4, 4], [2, 2]]
