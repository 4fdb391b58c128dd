"""At a point that a mask treats apart, the gradient is the limit of those around, if there is one."""

import math

import numpy as np
import pytest

import sot
from sot import nn
from sot.transforms.autodiff import limits
from sot.transforms.autodiff.reruns import Rerun
from tests.transforms.autodiff.differences import central_differences, gradient_of, hessian_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def exprel(x):
    return np.where(x == 0, 1, np.expm1(x) / x)


def assigned(x):
    result, others = np.ones_like(x), x != 0
    result[others] = np.expm1(x[others]) / x[others]
    return result


def of_number(x):
    if x == 0:
        return 1.0
    return math.expm1(x) / x


def three_ways(x):
    if x > 0:
        return math.expm1(x) / x
    return -math.expm1(x) / abs(x) if x < 0 else 1.0


def by_indices(x):
    result, others = np.ones_like(x), np.nonzero(x)
    result[others] = np.expm1(x[others]) / x[others]
    return result


#: Each is `expm1(x) / x`.
SPELLINGS = {
    "where": exprel,
    "assigned": assigned,
    "indices": by_indices,
    "if": lambda x: np.array([of_number(each) for each in x]),
    "three ways": lambda x: np.array([three_ways(each) for each in x]),
    "truth": lambda x: np.array([math.expm1(each) / each if each else 1.0 for each in x]),
    "divide": lambda x: np.divide(np.expm1(x), x, out=np.ones_like(x), where=x != 0),
    "thin": lambda x: np.where(abs(x) < 1e-8, 1, np.expm1(x) / x),
    "thin square": lambda x: np.where(x * x < 1e-7, 1, np.expm1(x) / x),
    "isclose": lambda x: np.where(np.isclose(x + 1, 1, rtol=0), 1, np.expm1(x) / x),
    "nan_to_num": lambda x: np.nan_to_num(np.expm1(x) / x, nan=1),
    "replaced": lambda x: np.expm1(y := np.where(x == 0, 1e-20, x)) / y,
    "nudged": lambda x: np.expm1(x + 1e-20) / (x + 1e-20),
}


def exprel_derivative(x, order):
    return sum(x**k / (math.factorial(k) * (k + order + 1)) for k in range(20))


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_at_and_near_the_point(name):
    def total(x):
        return SPELLINGS[name](x).sum()

    first = gradient_of(total)
    second = gradient_of(lambda x: first(x).sum())
    for x in np.array([[0, 0.5, 0], [1e-12, -0.3, -1e-30], [1e-7, 1, 0]]):
        np.testing.assert_allclose(first(x), exprel_derivative(x, 1), rtol=1e-9)
        np.testing.assert_allclose(second(x), exprel_derivative(x, 2), rtol=1e-7)


@pytest.mark.parametrize("name", ["where", "assigned", "if"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_in_native_code(name, dtype):
    x = np.array([0, 0.5, 1e-5, *[0] * 9], dtype)
    found = gradient_of(lambda x: SPELLINGS[name](x).sum(), "native")(x)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, exprel_derivative(x, 1), rtol=1e-6)


def test_leaves_of_every_kind():
    def total(tree):
        return assigned(tree["a"]).sum() + of_number(tree["b"][0]) + 2 * of_number(tree["b"][1]) + tree["c"].sum()

    found = gradient_of(total)({"a": np.zeros((3, 4)).T[::2], "b": (0.0, np.float32(0)), "c": np.ones(2, np.float16)})
    np.testing.assert_allclose(found["a"], np.full((2, 3), 0.5))
    assert found["b"] == (pytest.approx(0.5), 1) and [*map(type, found["b"])] == [float, np.float32]
    assert found["c"].tolist() == [1, 1]


def test_the_parameters_of_a_layer():
    model, x = nn.Linear(2, 3), np.float32([[1, 2], [3, 4]])
    model.weight[...] = model.bias[...] = 0
    found = gradient_of(lambda model, x: assigned(model(x)).sum())(model, x)
    np.testing.assert_allclose(found["bias"], 1, rtol=1e-6)
    assert found["weight"].sum() == pytest.approx(15)


def rotation(w):
    angle, k = np.linalg.norm(w), np.array([[0, -w[2], w[1]], [w[2], 0, -w[0]], [-w[1], w[0], 0]])
    if angle < 1e-8:
        return np.eye(3)
    return np.eye(3) + np.sin(angle) / angle * k + (1 - np.cos(angle)) / angle**2 * k @ k


def newton(a):
    x = 1.0
    while abs(x * x - a) > 1e-13:
        x = (x + a / x) / 2
    return x


def skipping(x):
    total = 0.0
    for k in range(len(x)):
        if x[k] != 0:
            total += (k + 1) * x[k]
    return total


def without_largest(a, b):
    a = np.where(b == 0, -np.inf, a)
    top = a.max()
    lead, rest = np.sum(b * (a == top)), np.sum(b * np.exp(np.where(a == top, -np.inf, a) - top))
    return np.log1p(rest / lead) + np.log(lead) + top


@pytest.mark.parametrize(
    ("function", "point", "expected"),
    [
        (lambda w: rotation(w)[1, 0] + 2 * rotation(w)[0, 2], [0, 0, 0], [0, 2, 1]),
        (lambda w: rotation(w)[1, 0], [1e-10, 0, 0], [0, 5e-11, 1]),
        (lambda x: x[0] if x[0] == x[1] else (x[0] - x[1]) / np.log(x[0] / x[1]), [300, 300], [0.5, 0.5]),
        (lambda x: x[0] if x[0] == x[1] else (x[0] - x[1]) / np.log(x[0] / x[1]), [1e-9, 1e-9], [0.5, 0.5]),
        (lambda x: np.where(x.sum() == 0, 0, x.prod() / x.sum()), [1e-12, 3e-12], [9 / 16, 1 / 16]),
        (lambda x: exprel(-1e12 * x).sum(), [0], [-5e11]),
        (lambda x: np.where(x == 0, 1e3, np.tanh(1e3 * x) / x * (1 + x)).sum(), [0], [1e3]),
        (lambda x: np.where(x == 0, 1 / 6, (np.expm1(x) - x - x * x / 2) / x**3).sum(), [0], [1 / 24]),
        (
            lambda x: np.sum(exprel(x) * exprel(x) + x * (x != 0) + np.where(x == 1, 2, (x * x - 1) / (x - 1))),
            [0, 1],
            [3, 2 * math.e],
        ),
        (lambda x: np.where(x == 0, 0, np.sqrt(x)).sum() ** 2, [0], [1]),
        (lambda x: np.sin(r := np.linalg.norm(x)) * x[0] / np.maximum(r, 1e-12), [0, 0], [1, 0]),
        (lambda x: np.sum(np.sign(x) * np.log1p(abs(x))), [0], [1]),
        (lambda x: np.where(x >= 0, 1 / (1 + (e := np.exp(-abs(x)))), e / (1 + e)).sum(), [0], [0.25]),
        (lambda x: np.where(x > 0, x, np.expm1(np.minimum(x, 0))).sum(), [0], [1]),
        (lambda x: np.hypot(x[0], x[1]) * np.cos(np.arctan2(x[1], x[0])), [0, 0], [1, 0]),
        (lambda x: newton(x[0]), [1], [0.5]),
        (skipping, [0, 1, 0, 0, 0, 0, 0, 0, 0, 0], range(1, 11)),
        (lambda b: without_largest(np.arange(3.0), b), [1, 1, 0], np.exp([0, 1, 2]) / (1 + math.e)),
        (lambda b: without_largest(np.array([0.0, 0, 40]), b), [1, 1, 0], np.exp([0, 0, 40]) / 2),
        (lambda b: without_largest(np.array([0.0, 0, 30]), b), [1, 1, 1e-60], np.exp([0, 0, 30]) / 2),
        (lambda a: without_largest(a, np.array([1.0, 3])), [2, 2], [0.25, 0.75]),
    ],
)
def test_limit(function, point, expected):
    np.testing.assert_allclose(gradient_of(function)(np.array(point, float)), expected, rtol=1e-7, atol=1e-12)


def test_a_payment_at_the_rate_zero():
    financial = pytest.importorskip("numpy_financial")

    def payment(x):
        return financial.pmt(x[0], 360, x[1])

    x = np.array([0, 2e5])
    np.testing.assert_allclose(gradient_of(payment)(x), [-2e5 * 361 / 720, -1 / 360], rtol=1e-8)
    np.testing.assert_allclose(hessian_of(payment, x)[0], [-2e5 * (360**2 - 1) / 2160, -361 / 720], rtol=1e-6)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: np.where(x != 0, 1 / x, 0), [0, 0]),
        (lambda x: np.where(x == 0, 5, np.expm1(x) / x), [0, 0]),
        (lambda x: np.where(x == 0, 0, x * np.log(x)), [0, 0]),
        (lambda x: np.where(x > 0, np.sqrt(x), 0), [0, 0]),
        (lambda x: np.where(x == 0, 0, abs(x)), [0, 0]),
        (lambda x: np.where(x > 0, x, 0) / (2 + x), [0, 0]),
        (lambda x: np.where(abs(x) < 0.01, 1, np.expm1(x) / x), [0, 0]),
        (lambda x: x / np.where((norm := np.linalg.norm(x)) == 0, 1, norm), [1, 1]),
        (lambda x: np.where(x.sum() == 0, 0, x.prod() / x.sum()), [0, 0]),
        (lambda x: x[0] * (x[1] != 0), [0, 0]),
        (lambda x: x.max() + (x[0] == 0) * 0.0, [0.5, 0.5]),
        # What the one element does leaves the other its limit.
        (lambda x: exprel(x[0]) + np.maximum(x[1], 0) * 3, [0.5, 1.5]),
        (lambda x: exprel(x[0]) + np.where(x[1] != 0, 1 / x[1], 0), [0.5, 0]),
    ],
)
def test_a_jump_a_kink_or_an_interval_is_as_it_is_written(function, expected):
    np.testing.assert_allclose(gradient_of(lambda x: np.sum(function(x)))(np.zeros(2)), expected, rtol=1e-10)


@pytest.mark.parametrize(
    "function", [lambda x: np.where(x == 0, 0, x + x * abs(x) ** 0.5), lambda x: np.sqrt(x) * np.expm1(np.sqrt(x))]
)
def test_a_limit_that_is_reached_too_slowly_is_refused(function):
    with pytest.raises(sot.GradientError, match="treats a point apart") as caught:
        gradient_of(lambda x: function(x).sum())(np.zeros(1))
    assert caught.value.filename == __file__


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_writes_prints_and_draws_happen_once(backend, dtype, capsys):
    def total(x, state, log, rng):
        state += 1
        log.append(len(log))
        print("once")
        x *= state * rng.random(3, dtype) * len(log)
        return assigned(sot.print_tensor(x, phase="forward", name="seen")).sum()

    state, log, rng, twin = np.ones(3, dtype), [0], np.random.default_rng(0), np.random.default_rng(0)
    found = gradient_of(total, backend)(np.zeros(3, dtype), state, log, rng)
    np.testing.assert_allclose(found, 2 * twin.random(3, dtype), rtol=1e-6)
    assert (state.tolist(), log, rng.random()) == ([2] * 3, [0, 1], twin.random())
    printed = capsys.readouterr().out
    assert printed.count("once") == printed.count("seen") == 1


def test_a_loop_that_would_not_end_nearby():
    def total(x):
        y = x[1]
        while y < 1:
            y += 0.25 - x[0] * 1e3
        return exprel(x[0]) * x[1] + 0 * y

    np.testing.assert_allclose(gradient_of(total)(np.array([0, 0.1])), [0.05, 1], rtol=1e-8)


def test_in_a_jitted_loop(backend):
    @sot.check_no_breakgraph
    def descend(x, steps):
        for _ in range(steps):
            x = x - sot.grad(lambda x: assigned(x).sum())(x)
        return x

    assert sot.jit(descend, backend=backend)(np.zeros(2), 2) == pytest.approx(-0.5 - exprel_derivative(-0.5, 1))


@pytest.fixture
def reruns(monkeypatch):
    calls, original = [], Rerun.__call__
    monkeypatch.setattr(Rerun, "__call__", lambda *args: calls.append(args[0]) or original(*args))
    return calls


RANDOM = np.random.default_rng(0).normal(size=(40, 60))
PADDED = RANDOM * (np.arange(40) < 20)[:, None]


@pytest.mark.parametrize(
    ("function", "point", "most"),
    [
        (exprel, RANDOM, 0),
        (lambda x: without_largest(x, np.ones(60)), RANDOM[0], 0),
        (lambda x: newton(x[0] + 3), np.ones(1), 0),
        (lambda x: np.sqrt(((x[:, None] - x) ** 2).sum(-1)), RANDOM[:, :2], 0),
        (lambda x: np.where(x > 0, x, 0), PADDED, 0),
        (exprel, PADDED, 0),
        (lambda x: np.where(x == 0, 1, np.sin(x) / x), PADDED, 0),
        (lambda x: np.where(x != 0, 1 / x, 0), PADDED, 0),
        (lambda x: -np.where(x == 0, 0, x * np.log(x)) * RANDOM, abs(PADDED), 0),
        (lambda x: assigned(np.maximum(x, 0)), RANDOM, 1),
        (lambda w: assigned(PADDED @ w), RANDOM[0] / 9, 1),
        (lambda x: np.where(x != 0, RANDOM / x, 0), PADDED, 4),
        (assigned, PADDED, 7),
        (lambda x: np.where(x != 0, 1 / x, 0), RANDOM * 1e-10, 2),
    ],
)
def test_how_often_the_function_runs_again(reruns, function, point, most):
    assert np.isfinite(gradient_of(lambda x: np.sum(function(x)))(point)).all()
    assert len(reruns) <= most


def test_many_points_at_once():
    assert np.count_nonzero(PADDED == 0) > limits._MANY
    x = PADDED / 4
    np.testing.assert_allclose(gradient_of(lambda x: assigned(x).sum())(x), exprel_derivative(x, 1), rtol=1e-7)


def test_curvature_alone_takes_no_extrapolation(monkeypatch):
    sizes, extrapolate = [], limits.extrapolate
    monkeypatch.setattr(limits, "extrapolate", lambda x, rtol: sizes.append(x.shape[-1]) or extrapolate(x, rtol))
    x = np.append(np.linspace(0.001, 0.01, 3000), np.zeros(5))
    found = gradient_of(lambda x: assigned(300 * x).sum())(x)
    np.testing.assert_allclose(found, 300 * exprel_derivative(300 * x, 1), rtol=1e-7)
    assert 0 < max(sizes) <= 6


def test_a_weight_of_zero_beside_a_network_with_kinks():
    def loss(p):
        scores = np.maximum(RANDOM @ p[3:].reshape(60, 3), 0).mean(0)
        return without_largest(scores, p[:3])

    p = np.concatenate([[0.5, 0, 0.5], RANDOM[:3].ravel()])
    np.testing.assert_allclose(gradient_of(loss)(p), central_differences(loss, p), rtol=1e-5, atol=1e-8)
