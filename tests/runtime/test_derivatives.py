import dataclasses
import math
import pickle
import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest

import sot
from sot import GradientError, grad, hessian, jacobian, jvp, nn, value_and_grad, vjp
from tests.transforms.autodiff.differences import central_differences

X, V = np.array([0.3, -0.7, 1.1]), np.array([1.0, 2.0, -0.5])
A = np.arange(12.0).reshape(4, 3) / 7


@pytest.fixture(autouse=True)
def on_numpy(monkeypatch):
    monkeypatch.setattr("sot.backends.default", lambda: "numpy")


def close(found, expected, tolerance=1e-6):
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def differences(function, x):
    """With the result's axes first."""
    slopes = central_differences(function, x)
    return np.moveaxis(slopes, range(x.ndim), range(-x.ndim, 0))


def layer(x):
    return np.tanh(A @ x) * x[0]


def settles(x):
    """Writes, a branch, and a loop that ends by the data."""
    y = x.copy()
    while np.abs(y).max() > 0.2:
        y[1:] = 0.7 * np.sin(y[1:]) + 0.05 * y[:-1]
        y[0] *= 0.5 if y[2] > 0.5 else 0.8
    return y * x


def energy(x):
    return np.sum(settles(x) ** 2 * np.cos(x[::-1]))


@pytest.mark.parametrize("function", [layer, settles])
def test_every_derivative_agrees_with_differences(function, backend):
    jitted, expected = sot.jit(function, backend=backend), differences(function, X)
    value, tangent = jvp(jitted, (X,), (V,))
    close(value, function(X))
    close(tangent, expected @ V)
    value, pullback = vjp(jitted, X)
    for cotangent in (value, np.ones_like(value)):
        close(pullback(cotangent), (cotangent @ expected,))
    close(jacobian(jitted)(X), expected)


def test_hessian(backend):
    close(hessian(sot.jit(energy, backend=backend))(X), differences(grad(energy), X))


@pytest.mark.parametrize("shape", [(), (1,), (2,), (2, 3), (5, 4)])
@pytest.mark.parametrize("result", [(), (1,), (3,), (4, 3)])
def test_the_axes_of_the_result_come_first(shape, result):
    rng = np.random.default_rng(0)
    weights, x = rng.normal(size=result + shape), rng.normal(size=shape)
    axes = tuple(range(-len(shape), 0))

    def function(x):
        return np.sum(weights * np.sin(x), axis=axes)

    close(jacobian(function)(x), weights * np.cos(x))
    unit = np.eye(x.size).reshape(shape * 2)
    close(hessian(function)(x), (-weights * np.sin(x)).reshape(result + shape + (1,) * len(shape)) * unit)


def test_one_trace_serves_other_sizes_and_the_sizes_choose_the_mode():
    def function(x, w):
        return np.sin(w @ x)

    found = jacobian(function)
    for rows, columns, traces in [(30, 10, 1), (40, 12, 1), (12, 40, 2), (10, 50, 2), (20, 20, 2)]:
        x, w = np.linspace(0, 1, columns), np.random.default_rng(0).normal(size=(rows, columns))
        close(found(x, w), np.cos(w @ x)[:, None] * w)
        assert found.cache_info().traces == traces


def test_the_structure_of_the_result_lies_around_that_of_the_arguments():
    def function(p, s):
        return {"sum": p["a"].sum() * s, "both": (p["a"] * p["b"][0], None)}

    found = jacobian(function, (0, 1))({"a": X, "b": [2.0]}, 3.0)
    close(found["sum"][0]["a"], [3, 3, 3])
    assert found["sum"][0]["b"] == [0] and found["sum"][1] == pytest.approx(X.sum())
    close(found["both"][0][0]["a"], 2 * np.eye(3))
    close(found["both"][0][0]["b"][0], X)
    assert found["both"][1] is None
    (aa, ab), (ba, bb) = hessian(lambda a, b: np.sum(a**2) * b**3, (0, 1))(X, 2.0)
    close(aa, 16 * np.eye(3))
    close([ab, ba], [24 * X] * 2)
    assert bb == pytest.approx(12 * X @ X)


def test_types_follow_the_values():
    single = X.astype(np.float32)
    assert jvp(np.sin, (single,), (V,))[1].dtype == jacobian(np.sin)(single).dtype == np.float32
    assert vjp(np.sin, single)[1](V)[0].dtype == hessian(lambda x: np.sum(x**3))(single).dtype == np.float32
    assert jvp(math.sin, (0.0,), (2,)) == (0.0, 2.0) and type(jvp(math.sin, (0.0,), (2,))[1]) is float
    assert type(vjp(math.sin, 0.0)[1](1.0)[0]) is type(hessian(math.exp)(0.0)) is float
    close(jvp(lambda x: np.exp(1j * x), (X,), (V,))[1], 1j * np.exp(1j * X) * V)
    close(jacobian(lambda x: np.fft.fft(x)[:1])(X), np.ones((1, 3), complex))
    close(jvp(lambda x: (x > 0, np.argmax(x)), (X,), (V,))[1][0], np.zeros(3))


def test_branches_may_give_results_of_different_types():
    def function(x):
        return (0, x[::-1]) if x[0] < 0 else (x[0] ** 2, x * 2)

    close(np.hstack(jvp(function, (X,), (V,))[1]), [0.6, *2 * V])
    close(np.hstack(jvp(function, (-X,), (V,))[1]), [0, *V[::-1]])


def test_a_result_whose_size_depends_on_the_data():
    def function(x):
        return x[x > 0] ** 2

    close(jacobian(function)(X), [[0.6, 0, 0], [0, 0, 2.2]])
    close(jacobian(function)(-np.abs(X)), np.zeros((0, 3)))
    close(vjp(function, X)[1](np.ones(2))[0], [0.6, 0, 2.2])


def test_a_list_that_a_loop_builds_counts_as_an_array():
    def path(x, n):
        steps = []
        for _ in range(n):
            steps.append(x := np.sin(x))
        return steps

    close(jacobian(path)(X, 40), differences(lambda x: np.array(path(x, 40)), X))


def noisy(x, rng, log):
    print("once")
    x *= rng.normal(size=x.shape)
    log += 1
    return x**2


@pytest.mark.parametrize("kind", ["jvp", "vjp", "forward", "reverse"])
def test_writes_prints_and_draws_are_those_of_one_call(kind, capsys, backend):
    x, rng, log = X.copy(), np.random.default_rng(0), np.zeros(1)
    count = 1 if kind == "reverse" else 3
    function = sot.jit(lambda x: noisy(x, rng, log)[:count], backend=backend)
    if kind == "jvp":
        found = jvp(function, (x,), (x,))[1] / X
    elif kind == "vjp":
        pullback = vjp(function, x)[1]
        found = pullback(np.ones(3))[0] / 2 + pullback(np.ones(3))[0] / 2
    else:
        found = jacobian(function)(x).sum(axis=1)
    draws = np.random.default_rng(0).normal(size=4)
    close(found, (2 * X * draws[:3] ** 2)[:count])
    close(x, X * draws[:3])
    assert (capsys.readouterr().out, log[0], rng.normal()) == ("once\n", 1, draws[3])


def test_a_pullback_keeps_what_the_function_saw():
    x, weights = X.copy(), V.copy()
    _, pullback = vjp(lambda x: weights * x**2, x)
    x[:] = weights[:] = 9
    _, later = vjp(lambda x: weights * x**2, x)
    close(pullback(np.ones(3))[0], 2 * V * X)
    close(later(np.ones(3))[0], [162] * 3)


def test_a_pullback_can_be_transformed_in_turn():
    expected, (_, pullback) = differences(layer, X), vjp(layer, X)
    close(sot.vmap(pullback)(np.eye(4))[0], expected)
    close(sot.check_no_breakgraph(lambda f, ct: f(ct)[0] * 2)(pullback, np.ones(4)), 2 * expected.sum(axis=0))
    close(jacobian(pullback)(np.ones(4))[0], expected.T)
    escaped = sot.check_no_breakgraph(lambda x: vjp(layer, x[1:]))(np.append(0, X))[1]
    close(escaped(np.ones(4))[0], expected.sum(axis=0))


NESTS = {
    "jvp of grad": lambda x: jvp(grad(energy), (x,), (V,))[1],
    "grad of jvp": lambda x: grad(lambda x: jvp(energy, (x,), (V,))[1])(x),
    "vjp of grad": lambda x: vjp(grad(energy), x)[1](V)[0],
    "grad of vjp": lambda x: grad(lambda x: vjp(energy, x)[1](1.0)[0] @ V)(x),
    "jvp of vjp": lambda x: jvp(lambda x: vjp(energy, x)[1](1.0)[0], (x,), (V,))[1],
    "jacobian of jvp": lambda x: jacobian(lambda x: jvp(energy, (x,), (V,))[1] * np.ones(3))(x)[0],
    "jacobian of jacobian": lambda x: jacobian(jacobian(lambda x: energy(x) * np.ones(2)))(x)[1] @ V,
    "vmap of jvp": lambda x: sot.vmap(lambda v: jvp(grad(energy), (x,), (v,))[1])(np.eye(3)) @ V,
    "vmap of hessian": lambda x: sot.vmap(hessian(energy))(np.stack([2 * x, x]))[1] @ V,
    "hessian of vmap": lambda x: hessian(lambda x: sot.vmap(energy)(np.stack([x, x])).mean())(x) @ V,
    "jit inside": lambda x: hessian(sot.jit(energy))(x) @ V if x is X else hessian(energy)(x) @ V,
}


@pytest.mark.parametrize("name", NESTS)
def test_they_nest(name):
    expected = differences(grad(energy), X) @ V
    close(NESTS[name](X), expected)
    close(sot.check_no_breakgraph(NESTS[name])(X.copy()), expected) if name != "jit inside" else None


def test_inner_and_outer_perturbations_are_not_confused():
    assert jvp(lambda x: x * jvp(lambda y: x + y, (x,), (1.0,))[1], (2.0,), (1.0,)) == (2, 1)
    assert jvp(lambda x: jvp(lambda y: y**3, (x,), (x,))[1], (2.0,), (1.0,)) == (24, 36)
    close(jacobian(hessian(lambda x: np.sum(x**4)))(X)[[0, 1, 2], [0, 1, 2], [0, 1, 2]], 24 * X)


def test_a_new_closure_for_each_call_needs_no_new_trace():
    from sot.runtime.derivatives import Jvp, _product

    for scale in (1.5, 2.5, 3.5, 4.5):
        function = grad(lambda x: np.sum(scale * x**3))
        close(jvp(function, (X,), (V,))[1], 6 * scale * X * V)
    assert _product(Jvp, function, False).cache_info().traces == 1


def test_has_aux():
    def function(x):
        return np.sum(x**2), {"twice": 2 * x, "name": "text" if x[0] > 0 else None}

    def check(aux):
        close(aux["twice"], 2 * X)
        assert aux["name"] == "text"

    for derive, expected in ((grad, 2 * X), (jacobian, 2 * X), (hessian, 2 * np.eye(3))):
        found, aux = derive(function, has_aux=True)(X)
        close(found, expected)
        check(aux)
    (value, aux), gradient = sot.check_no_breakgraph(lambda x: value_and_grad(function, has_aux=True)(x))(X)
    close([value, *gradient], [X @ X, *2 * X])
    check(aux)
    check(jvp(function, (X,), (V,), has_aux=True)[2])
    check(vjp(function, X, has_aux=True)[2])
    close(grad(lambda x: grad(function, has_aux=True)(x)[1]["twice"].sum())(X), [2, 2, 2])


@dataclasses.dataclass(frozen=True)
class Spring:
    stiffness: float
    rest: np.ndarray
    steps: int = 2
    name: str = "spring"

    def __post_init__(self):
        assert self.stiffness > 0

    def force(self, x):
        return -self.stiffness * (x - self.rest) * self.steps


@dataclasses.dataclass(slots=True)
class State:
    position: np.ndarray
    spring: Spring


def test_dataclasses_are_arguments_and_results():
    state = State(X, Spring(3.0, V))
    found = grad(lambda s: s.spring.force(s.position) @ X)(state)
    assert (type(found), type(found.spring), found.spring.steps, found.spring.name) == (State, Spring, None, None)
    close([found.spring.stiffness, *found.spring.rest, *found.position], [-2 * (X - V) @ X, *6 * X, *-6 * X])

    def moved(s):
        return State(s.position + s.spring.force(s.position), s.spring)

    value, tangent = jvp(moved, (state,), (State(V, Spring(1.0, np.zeros(3))),))
    assert value.spring.steps == 2 and tangent.spring.stiffness == 1
    close(tangent.position, -5 * V - 2 * (X - V))
    close(jacobian(moved)(state).position.spring.rest, 6 * np.eye(3))
    close(vjp(moved, state)[1](State(V, None))[0].position, -5 * V)


def test_what_the_function_sets_in_a_dataclass_is_set_in_the_callers():
    def function(s):
        s.position = s.position * 2
        return s.position.sum()

    state = State(X, spring := Spring(1.0, V))
    close(grad(function)(state).position, [2, 2, 2])
    close(state.position, 2 * X)
    assert state.spring is spring


def test_a_layer_has_the_keys_of_its_state():
    model = nn.Linear(3, 2)
    inputs = A.astype(model.weight.dtype)
    found = jacobian(lambda m: m(inputs))(model)
    close(found["bias"], np.broadcast_to(np.eye(2), (4, 2, 2)))
    tangents = {"weight": np.zeros_like(model.weight), "bias": np.array([1.0, 2.0])}
    close(jvp(lambda m: m(inputs), (model,), (tangents,))[1], [[1, 2]] * 4)
    close(vjp(lambda m: m(inputs), model)[1](np.ones((4, 2)))[0]["bias"], [4, 4])
    close(hessian(lambda m: np.sum(m(inputs) ** 2))(model)["bias"]["bias"], 8 * np.eye(2))


def test_ragged_arrays_keep_their_rows():
    rows, tangent = (sot.Ragged.from_lengths(x, [2, 1]) for x in (X, V))
    found = jvp(lambda r: r * r, (rows,), (tangent,))[1]
    close(found.values, 2 * X * V)
    back = vjp(lambda r: r.sum(axis=1), rows)[1](np.array([1.0, 2.0]))[0]
    close(back.values, [1, 1, 2])
    assert found.lod[0].tolist() == back.lod[0].tolist() == [0, 2, 3]
    close(jacobian(lambda r: r.max(axis=1))(rows), [[1, 0, 0], [0, 0, 1]])


@pytest.mark.parametrize("lengths", [[1, 2], [1, 1, 1], [[2], [2, 1]]])
def test_a_ragged_tangent_needs_the_same_rows(lengths):
    rows, same, other = (sot.Ragged.from_lengths(X, each) for each in ([2, 1], [2, 1], lengths))
    pullback = vjp(np.sin, rows)[1]
    close(pullback(same)[0].values, X * np.cos(X))
    with pytest.raises(GradientError, match=r"tangents\[0\] has other offsets"):
        jvp(np.sin, (rows,), (other,))
    with pytest.raises(GradientError, match="the cotangent has other offsets"):
        pullback(other)


def test_a_function_may_be_jitted_inside_a_derivative():
    close(grad(lambda a: sot.jit(sot.vmap(np.sin))(a).sum())(A), np.cos(A))
    close(hessian(lambda x: sot.jit(backend="numpy")(lambda y: y @ y)(x))(X), 2 * np.eye(3))
    close(sot.jit(lambda x: sot.jit(np.sin)(x))(X), np.sin(X))


Pair = namedtuple("Pair", "a b")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jvp(np.sin, X, V), "primals must be a tuple or a list"),
        (lambda: jvp(np.sin, (X,), V), "tangents must be a tuple or a list"),
        (lambda: jvp(np.add, (X, X), (V,)), "primals has 2 items, but tangents has 1"),
        (lambda: jvp(np.add, (X, X), (V, V[:2])), r"tangents\[1\] has the shape \(2,\), where \(3,\) is due"),
        (lambda: jvp(np.sin, (X,), (1.0,)), r"tangents\[0\] has the shape \(\), where \(3,\) is due"),
        (lambda: jvp(np.sin, (X,), (1j * V,)), r"tangents\[0\] is an array of complex128"),
        (lambda: jvp(np.sin, (1,), (1.0,)), r"primals\[0\] is of type int"),
        (lambda: jvp(len, ({"a": X},), ({"b": V},)), r"tangents\[0\] is a dict with the keys \['b'\], where a dict"),
        (lambda: jvp(len, (Pair(X, [1.0]),), ((V, [1.0, 2.0]),)), r"tangents\[0\]\[1\] is a list of length 2"),
        (lambda: jvp(id, (State(X, None),), (State(A, None),)), r"tangents\[0\].position has the shape \(4, 3\)"),
        (lambda: vjp(layer, X)[1](V), r"the cotangent has the shape \(3,\), where \(4,\) is due"),
        (lambda: vjp(lambda x: (x, x), X)[1](V), "the cotangent is of type ndarray, where a tuple of length 2"),
        (lambda: sot.jit(lambda x: vjp(lambda x: x[x > 0], x)[1](V))(X), r"the cotangent has the shape \(3,\)"),
        (lambda: vjp(np.add, X, np.arange(3)), "argument 1 is an array of int64"),
        (lambda: vjp(lambda x: 1j * x, X), "the result is complex"),
        (lambda: jacobian(lambda x: (x, "text"))(X), r"the result\[1\] is of type str"),
        (lambda: jacobian(lambda x: (x,) if x[0] > 0 else x)(X), "structure of the result depends on a branch"),
        (lambda: jacobian(lambda x: x if x[0] > 0 else x[0])(X), "a branch decides how many axes"),
        (lambda: hessian(np.sum, 1)(X), "argnums asks for argument 1"),
        (lambda: jacobian(np.unique)(X), r"no gradient rule for np.unique\(\)"),
        (lambda: grad(np.sum, has_aux=True)(X), "with has_aux the function must return a pair"),
        (lambda: grad(lambda x: (x.sum(), x))(X), "pass has_aux=True"),
        (lambda: grad(lambda s: s.stiffness * 1.0)(Spring(2, X)), "argument 0.stiffness is of type int"),
    ],
)
def test_errors_name_the_argument(call, message):
    with pytest.raises(GradientError, match=message):
        call()


@pytest.mark.parametrize(
    "derive", [jacobian, hessian, lambda f: lambda x: jvp(f, (x,), (x,)), lambda f: lambda x: vjp(f, x)]
)
def test_the_functions_own_exception_comes_through(derive):
    with pytest.raises(IndexError):
        derive(lambda x: x[[int(x[0] * 100), 0]])(X)
    with pytest.raises(TypeError, match="was given a int"):
        derive(3)(X)


def test_a_jacobian_exports(tmp_path):
    pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    sot.export_onnx(jacobian(layer), (X,), tmp_path / "jacobian.onnx")
    session = runtime.InferenceSession(tmp_path / "jacobian.onnx")
    close(session.run(None, {session.get_inputs()[0].name: X})[0], differences(layer, X))


def test_they_pickle():
    close(pickle.loads(pickle.dumps(jacobian(layer)))(X), differences(layer, X))


def test_they_drop_into_scipy():
    optimize, integrate = (pytest.importorskip(f"scipy.{name}") for name in ("optimize", "integrate"))
    gradient = grad(optimize.rosen)
    for method, second in (
        ("trust-exact", {"hess": hessian(optimize.rosen)}),
        ("trust-constr", {"hessp": lambda x, p: jvp(gradient, (x,), (p,))[1]}),
    ):
        close(optimize.minimize(optimize.rosen, X, jac=gradient, method=method, **second).x, np.ones(3), 1e-3)

    def residuals(p, t, y):
        return p[0] * np.exp(-p[1] * t) - y

    t = np.linspace(0, 1, 9)
    close(optimize.least_squares(residuals, [1, 1], jacobian(residuals), args=(t, 2 * np.exp(-3 * t))).x, [2, 3])

    def oscillator(t, y, mu):
        return [y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]]

    ours, theirs = (
        integrate.solve_ivp(oscillator, (0, 1), [2, 0], "Radau", args=(50,), jac=jac)
        for jac in (jacobian(oscillator, 1), None)
    )
    close(ours.y[:, -1], theirs.y[:, -1], 1e-4)


def test_a_plain_jitted_function_imports_no_transformation():
    code = "import sot, sys; sot.jit(lambda x: x + 1, backend='numpy')(1.0); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "sot.runtime.driver" in loaded
    assert not [x for x in loaded if x.startswith(("sot.transforms", "sot.variables.models.derivatives"))]
