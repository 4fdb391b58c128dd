import functools
import math
import pickle
import zlib

import numpy as np
import pytest

import sot
from sot import GradientError, custom_jvp, custom_vjp, grad, hessian, jacobian, jvp, stop_gradient, vjp
from sot.graph.nodes import PYTHON_CALLS

X, V = np.array([0.3, 0.7, 1.1]), np.array([1.0, 2.0, -0.5])


@pytest.fixture(autouse=True)
def on_numpy(monkeypatch):
    monkeypatch.setattr("sot.backends.default", lambda: "numpy")


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12)


def compiled(function):
    """Like a compiled routine, it cannot be traced."""

    def routine(*args):
        zlib.crc32(np.asarray(args[0]).tobytes())
        return function(*args)

    return sot.disable(routine)


def test_stop_gradient_makes_a_constant():
    def function(x):
        held = stop_gradient({"x": x, "first": float(x[0]), "count": 2})
        return np.sum(x * x * held["x"]) * held["first"] * held["count"]

    assert function(X) == sot.check_no_breakgraph(function)(X) == pytest.approx(0.6 * np.sum(X**3))
    close(grad(function)(X), 1.2 * X**2)
    close(jvp(function, (X,), (V,))[1], 1.2 * X**2 @ V)
    close(hessian(function)(X), np.diag(1.2 * X))
    close(grad(lambda x: np.sum(x + stop_gradient(np.unique(np.round(x, 1)) - x)))(X), [1, 1, 1])


@pytest.mark.parametrize("run", [lambda f: f, sot.check_no_breakgraph, lambda f: lambda x: jvp(f, (x,), (x,))[0]])
def test_stop_gradient_gives_a_copy(run):
    def function(x):
        held = stop_gradient(x)
        x[0] = 5
        return held

    close(run(function)(X.copy()), X)


def test_the_parameters_of_a_layer_are_not_lost_sight_of():
    model, x = sot.nn.Linear(3, 1), X.astype(np.float32)
    with pytest.raises(GradientError, match="cannot copy the floats in an object of type Linear"):
        grad(lambda model: stop_gradient(model)(x).sum())(model)
    for apply in (lambda x, model: model(x), compiled(lambda x, model: model(x))):
        f = custom_jvp(apply, nondiff_argnums=(1,))
        f.defjvp(lambda model, p, t: (model(*p), model(*t)))
        with pytest.raises(GradientError, match=r"the rule does not cover|sot\.disable"):
            grad(lambda model: f(x, model).sum())(model)


def sines(body=np.sin, slope=np.cos):
    """With rules that give twice the true slope, so that their use shows."""
    forward, reverse = custom_jvp(lambda x: body(x)), custom_vjp(lambda x: body(x))
    forward.defjvp(lambda primals, tangents: (forward(*primals), 2 * slope(*primals) * tangents[0]))
    reverse.defvjp(lambda x: (reverse(x), x), lambda x, ct: (2 * slope(x) * ct,))
    return {"jvp": forward, "vjp": reverse}


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
@pytest.mark.parametrize("opaque", ["nothing", "function", "both"])
def test_a_rule_serves_both_modes(kind, opaque, backend):
    f = sines(np.sin if opaque == "nothing" else compiled(np.sin), compiled(np.cos) if opaque == "both" else np.cos)[
        kind
    ]

    def on_backend(function):
        return sot.jit(function, backend=backend)

    close(sot.check_no_breakgraph(on_backend(lambda x: f(x * 1) + 1))(X), np.sin(X) + 1)
    close(grad(on_backend(lambda x: f(x * 1) @ V))(X), 2 * np.cos(X) * V)
    close(jvp(on_backend(f), (X,), (V,)), [np.sin(X), 2 * np.cos(X) * V])
    if backend == "native":
        return
    close(vjp(f, X)[1](V)[0], 2 * np.cos(X) * V)
    close(jacobian(f)(X), np.diag(2 * np.cos(X)))
    close(sot.vmap(grad(f))(X), 2 * np.cos(X))
    close(grad(lambda x: sot.vmap(f)(x).sum())(X), 2 * np.cos(X))
    assert grad(f)(0.5) == pytest.approx(2 * math.cos(0.5))
    second = hessian(lambda x: np.sum(f(x) ** 2))
    if opaque == "both":
        with pytest.raises(GradientError, match="cannot be traced, so it has no derivative of its own"):
            second(X)
    else:
        close(second(X), np.diag(8 * np.cos(X) ** 2 - 4 * np.sin(X) ** 2))
        assert grad(grad(f))(0.5) == pytest.approx(-2 * math.sin(0.5))


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
@pytest.mark.parametrize("body", [np.sin, compiled(np.sin)])
def test_in_a_loop_that_overwrites_its_argument(kind, body):
    f = sines(body)[kind]

    def function(x, n):
        y = x.copy()
        for _ in range(n):
            y[:] = f(y) / 2 if y[0] > 0 else y
        return y.sum()

    y, expected = X, np.ones(3)
    for _ in range(9):
        y, expected = np.sin(y) / 2, expected * np.cos(y)
    close(grad(function)(X, 9), expected)
    close(jvp(lambda x: function(x, 9), (X,), (V,))[1], expected @ V)


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_what_can_be_traced_leaves_no_call_in_the_graph(kind):
    f = sines()[kind]
    for function in (lambda x: f(x) + 1, grad(lambda x: f(x).sum()), lambda x: jvp(f, (x,), (x,))):
        (graph,) = sot.explain(function, X).graphs
        assert not [node for node in graph.walk() if node.op in PYTHON_CALLS]


@pytest.mark.parametrize("kind", ["jvp", "vjp"])
def test_a_rule_that_uses_the_result_holds_to_any_order(kind):
    exp = (custom_jvp if kind == "jvp" else custom_vjp)(compiled(np.exp))
    if kind == "jvp":
        exp.defjvp(lambda p, t: (y := exp(*p), 2 * y * t[0]))
    else:
        exp.defvjp(lambda x: (y := exp(x), y), lambda y, ct: (2 * y * ct,))
    assert grad(grad(grad(exp)))(0.5) == pytest.approx(8 * math.exp(0.5))


def test_the_rule_stands_at_a_point_that_the_function_treats_apart():
    @custom_jvp
    def step(x):
        return np.where(x == 0, 0.0, x)

    step.defjvp(lambda p, t: (step(*p), np.where(stop_gradient(p[0]) == 0, 7.0, 1.0) * t[0]))
    close(grad(lambda x: step(x).sum())(np.array([0.0, 1.0])), [7, 1])


def test_a_backward_function_need_not_be_linear():
    @custom_vjp
    def clipped(low, high, x):
        return x

    clipped.defvjp(lambda low, high, x: (x, (low, high)), lambda bounds, ct: (None, None, np.clip(ct, *bounds)))
    close(grad(lambda x: clipped(-0.25, 1.5, x) @ V)(X), [1, 1.5, -0.25])
    close(jacobian(lambda x: clipped(-1.0, 0.5, x))(X), np.eye(3) / 2)
    with pytest.raises(GradientError, match=r"the rule of clipped\(\) is not linear"):
        jvp(lambda x: clipped(-1.0, 1.0, x), (X,), (V,))


def test_trees_keywords_and_arguments_without_a_derivative():
    @functools.partial(custom_vjp, nondiff_argnums=(0,))
    def scaled(function, p, count, scale=2.0):
        return {"y": function(p["x"]) * scale * count, "n": count}

    def backward(function, count, ct):
        return {"x": function(ct["y"]) * count}, None, ct["y"].sum()

    scaled.defvjp(lambda function, p, count, scale: (scaled(function, p, count, scale), count), backward)
    found = grad(lambda x, s: scaled(np.negative, {"x": x}, scale=s, count=3)["y"] @ V, (0, 1))(X, 1.0)
    close([*found[0], found[1]], [*-3 * V, V.sum()])
    close(grad(lambda x: scaled(np.negative, {"x": x}, 1)["y"] @ V)(X), -V)

    power = custom_jvp(lambda x, n: x**n, nondiff_argnums=(1,))
    power.defjvp(lambda n, p, t: (power(p[0], n), 10 * n * t[0]))
    assert grad(power)(2.0, 3) == 30


def test_a_rule_may_be_defined_inside_the_function():
    def function(x, scale):
        @custom_vjp
        def reversed_gradient(x):
            return x

        reversed_gradient.defvjp(lambda x: (x, None), lambda _, ct: (-scale * ct,))
        return reversed_gradient(x) @ V

    close(grad(function)(X, 2.0), -2 * V)


def test_an_implicit_derivative_of_a_root_finder():
    optimize = pytest.importorskip("scipy.optimize")

    @custom_vjp
    def root(a):
        return optimize.brentq(lambda x: x**3 + x - a, 4, 5, xtol=1e-14)

    root.defvjp(lambda a: (x := root(a), x), lambda x, ct: (vjp(lambda x: x**3 + x, x)[1](1.0)[0] ** -1 * ct,))
    x = root(100.0)
    assert grad(lambda a: root(a * 10))(10.0) == pytest.approx(10 / (3 * x**2 + 1))
    assert hessian(root)(100.0) == pytest.approx(-6 * x / (3 * x**2 + 1) ** 3)


def test_a_rule_may_take_derivatives_itself_and_call_its_own_function():
    @functools.partial(custom_vjp, nondiff_argnums=(0,))
    def fixed_point(step, a, x):
        before, x = x, step(a, x)
        while abs(before - x) > 1e-12:
            before, x = x, step(a, x)
        return x

    def forward(step, a, x):
        x = fixed_point(step, a, x)
        return x, (a, x)

    def backward(step, residuals, ct):
        def adjoint_step(given, u):
            a, x, ct = given
            return ct + vjp(lambda x: step(a, x), x)[1](u)[0]

        a, x = residuals
        return vjp(lambda a: step(a, x), a)[1](fixed_point(adjoint_step, (a, x, ct), ct))[0], None

    def root(a):
        return fixed_point(lambda a, x: (x + a / x) / 2, a, a)

    fixed_point.defvjp(forward, backward)
    assert (grad(root)(4.0), grad(grad(root))(4.0)) == pytest.approx((1 / 4, -1 / 32))


def test_residuals_may_be_any_object():
    class Saved:
        def __init__(self, x):
            self.slope = compiled(np.cos)(x)

    f = custom_vjp(np.sin)
    f.defvjp(lambda x: (np.sin(x), Saved(x)), lambda saved, ct: (saved.slope * ct,))
    for size in (3, 5, 1):
        close(grad(lambda x: f(x).sum())(np.arange(size) / 2), np.cos(np.arange(size) / 2))


def test_a_backward_function_that_logs_sees_the_real_cotangent():
    seen = []

    def backward(_, ct):
        seen.append(ct)
        return (ct,)

    tap = custom_vjp(lambda x: x)
    tap.defvjp(lambda x: (x, None), backward)
    gradient = grad(lambda x: tap(x) @ V)
    gradient(X)
    seen.clear()
    close(gradient(X), V)
    close(seen, [V])


def with_backward(backward, forward=lambda x, y: (x * y, None)):
    def product(x, y):
        return x * y

    f = custom_vjp(product)
    f.defvjp(forward, backward)
    return grad(lambda x: f(x, x).sum())


def with_rule(rule):
    f = custom_jvp(np.sin)
    f.defjvp(rule)
    return lambda x: jvp(f, (x,), (x,))


def closes_over(x):
    f = custom_jvp(lambda y: x * y)
    f.defjvp(lambda p, t: (f(*p), x * t[0]))
    return f(x).sum()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            with_backward(lambda _, ct: (ct, ct[:2])),
            r"product\(\) returns for argument 1 has the shape \(2,\), where \(3,",
        ),
        (
            with_backward(compiled(lambda _, ct: (ct[:2], ct))),
            r"returns for argument 0 has the shape \(2,\), where \(3,",
        ),
        (with_backward(lambda _, ct: (ct, ct.sum())), r"for argument 1 has the shape \(\), where \(3,\) is due"),
        (with_backward(lambda _, ct: (ct, {"a": ct})), "for argument 1 is of type dict"),
        (with_backward(lambda _, ct: ct), r"backward function of product\(\) must return a tuple of length 2"),
        (with_backward(lambda _, ct: (ct,)), "but what it returns is of length 1"),
        (with_backward(lambda _, ct: (ct, ct), np.multiply), r"forward function of product\(\) must return a tuple"),
        (with_backward(lambda _, ct: 1 / 0), "ZeroDivisionError"),
        (with_rule(lambda p, t: (p[0], t[0][None])), r"rule of sin\(\) returns has the shape \(1, 3\), where \(3,\)"),
        (with_rule(lambda p, t: t[0]), r"the rule of sin\(\) must return a tuple of length 2"),
        (grad(custom_vjp(np.sum)), r"sum\(\) has no rule yet"),
        (grad(closes_over), "uses a differentiated value that the rule does not cover"),
    ],
)
def test_a_wrong_rule_gets_an_error_that_names_the_argument(function, message):
    with pytest.raises(GradientError, match=message):
        function(X)


def test_the_functions_own_exception_comes_through():
    f = sines(compiled(math.sqrt))["jvp"]
    with pytest.raises(ValueError, match=r"math domain error|nonnegative"):
        grad(f)(-1.0)


@custom_jvp
def doubled(x):
    """Twice."""
    return 2 * x


def test_it_looks_like_the_function_and_pickles():
    assert (doubled.__name__, doubled.__doc__, doubled(2)) == ("doubled", "Twice.", 4)
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(custom_vjp(np.sin, (0,)))).nondiff_argnums == (0,)
