import collections
import dataclasses
import functools
import pickle
import subprocess
import sys

import numpy as np
import pytest

import sot
from sot import nn

RNG = np.random.default_rng(1)
A, B, V = RNG.normal(size=(4, 3)), RNG.normal(size=(3, 4)), RNG.normal(size=3)
Pair = collections.namedtuple("Pair", "low high")


@dataclasses.dataclass(frozen=True, slots=True)
class Body:
    position: object
    mass: object


@sot.vmap
def doubled(x):
    """Twice as much."""
    return 2 * x


def whole(fn, *axes):
    return sot.check_no_breakgraph(sot.vmap(fn, *axes))


def same(actual, expected):
    np.testing.assert_allclose(actual, expected, strict=True)


def test_axes_of_arguments_and_results():
    same(whole(lambda a, b, v: a * b + v, (0, 1, None))(A, B, V), A * B.T + V)
    same(whole(lambda a: a + 1, -1, -1)(A), A + 1)
    same(whole(lambda a: np.outer(a, a), 0, 1)(A), np.stack([np.outer(a, a) for a in A], 1))
    same(whole(lambda a, k, s: a * k * len(s), [0, None, None])(A, 2, "abc"), A * 6)
    same(whole(lambda a, *, b: a - b)(A, b=B.T), A - B.T)
    mapped, shared = whole(lambda a, v: (a @ v, v * 2), (0, None), (0, None))(A, V)
    same(mapped, A @ V)
    same(shared, V * 2)


def test_trees_and_dataclasses():
    def step(state, body):
        moved = Body(body.position + state["v"][0], body.mass * state["dt"])
        return {"body": moved, "range": Pair(moved.position.min(), [moved.position.max(), None])}

    axes = {"v": [1], "dt": None}, Body(0, 0)
    result = whole(step, axes)({"v": [B], "dt": 0.5}, Body(A, A[:, 0]))
    assert type(result["body"]) is Body and type(result["range"]) is Pair and result["range"].high[1] is None
    same(result["body"].position, A + B.T)
    same(result["body"].mass, A[:, 0] / 2)
    same(result["range"].high[0], (A + B.T).max(1))


def test_branches_may_each_make_their_own_containers():
    def signed(x):
        if x[0] > 0:
            return {"value": Body(x, 1)}
        return {"value": Body(-x, -1.5)}

    result = whole(signed)(A)["value"]
    same(result.position, A * np.sign(A[:, :1]))
    same(result.mass, np.where(A[:, 0] > 0, 1, -1.5))


def test_a_layer_is_shared():
    model = nn.Linear(3, 2)
    same(whole(model)(A), model(A))
    each = whole(sot.grad(lambda model, x: model(x).sum()), (None, 0))(model, A)
    same(each["bias"], np.ones((4, 2), each["bias"].dtype))


def test_one_trace_serves_every_size_and_none_is_allowed():
    mapped = sot.vmap(lambda x: x @ B)
    for size in (20, 30, 40):
        same(mapped(np.ones((size, 3))), np.ones((size, 3)) @ B)
    assert mapped.cache_info().traces == 1
    for _ in range(300):
        assert mapped(np.ones((0, 3))).shape == (0, 4)


def test_it_can_be_made_inside_a_jitted_function():
    distances = sot.check_no_breakgraph(lambda a: sot.vmap(lambda x: sot.vmap(lambda y: abs(x - y).sum())(a))(a))
    same(distances(A), abs(A[:, None] - A).sum(-1))


def test_effects_happen_in_the_order_of_the_loop(capsys):
    def noisy(x, rng, log, total):
        log.append(float(x[0]))
        total += x
        print(len(log))
        return x + rng.normal() * rng.random() + total

    plain, traced = ([np.random.default_rng(0), [], np.zeros(3)] for _ in range(2))
    same(sot.vmap(noisy, (0, None, None, None))(A, *traced), np.stack([noisy(x, *plain) for x in A]))
    assert traced[1] == plain[1] and capsys.readouterr().out.split() == list("12341234")
    same(traced[2], plain[2])


@pytest.mark.parametrize("effect", ["draw", "count", "item"])
def test_one_effect_alone_is_noticed(effect):
    def run(mapper):
        rng, state, count = np.random.default_rng(0), {"n": 0}, 0

        def fn(x):
            nonlocal count
            if effect == "count":
                count += 1
            if effect == "item":
                state["n"] += 1
            return x + count + state["n"] + (rng.normal() if effect == "draw" else 0)

        return mapper(fn)(A), count, state

    np.testing.assert_equal(run(sot.vmap), run(lambda fn: lambda a: np.stack([fn(x) for x in a])))


def test_error_states_and_cached_functions_are_no_effects():
    cached = functools.cache(lambda k: k + 1)

    def fn(x):
        with np.errstate(divide="ignore"):
            return np.log(x * 0) @ np.ones((3, 3)) * cached(1)

    cached(1)
    (graph,) = sot.explain(sot.vmap(fn), A).graphs
    assert "matmul" in str(graph) and "loop(" not in str(graph)
    assert cached.cache_info().hits == len(A)


def test_a_graph_break_leaves_the_result_as_it_is():
    def broken(x):
        sot.psdb.breakgraph()
        return x * 2, str(x[0] > 0)

    values, texts = sot.vmap(broken)(A)
    same(values, A * 2)
    assert texts.tolist() == [str(x > 0) for x in A[:, 0]]


def test_an_example_raises_its_own_exception():
    def root(x):
        if x < 0:
            raise ArithmeticError(f"{x} is negative")
        return x**0.5

    with pytest.raises(ArithmeticError, match=r"-2\.0 is negative"):
        sot.vmap(root)(np.array([1.0, -2.0, -3.0]))
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        sot.vmap(lambda x, k: (x @ B)[k])(A, np.array([0, 7, 1, 9]))
    with pytest.raises(ZeroDivisionError):
        sot.vmap(lambda x: 1 // 0)(A)
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        sot.vmap(np.log)(np.zeros((4, 3)))


@pytest.mark.parametrize(
    ("axes", "args", "message"),
    [
        ((0,), (A, B), "argument 0 has 4 along axis 0, but argument 1 has 3 along axis 0"),
        ((0,), (A, {"k": [Body(A, V)]}), r"but argument 1\['k'\]\[0\].mass has 3"),
        (((0, 2),), (A, B), r"argument 1 along axis 2, but it has shape \(3, 4\)"),
        ((0,), (A, 2.0), "argument 1 along axis 0, but it is of type float"),
        (((0,),), (A, A), "in_axes has 1 entries, but the call has 2 positional"),
        (((0, (0, 0)),), (A, A), "in_axes has a tuple of length 2 for argument 1, which is an array"),
        (((0, {"a": 0}),), (A, {"b": A}), r"keys \['a'\] for argument 1, which is a dict with the keys \['b'\]"),
        ((None,), (A, A), "needs an array to map over"),
        ((0, 2), (A, A), r"out_axes has 2 for the result, but its stack has shape \(4, 3\)"),
        ((0, (0, 0)), (A, A), "out_axes has a tuple of length 2 for the result"),
        ((0, None), (A, A), "out_axes has None for the result, but"),
    ],
)
def test_a_mismatch_names_the_argument(axes, args, message):
    mapped = sot.vmap(lambda a, b: a, *axes)
    for fn in (mapped, sot.jit(lambda *args: mapped(*args))):
        with pytest.raises(ValueError, match=message):
            fn(*args)


def test_results_that_cannot_be_stacked():
    with pytest.raises(ValueError, match="the result for index 1 has shape"):
        sot.vmap(lambda x: x[x > 0])(np.array([[1, 1], [1, 0]]))
    with pytest.raises(ValueError, match="index 1: it has another structure"):
        sot.vmap(lambda x: (x,) if x else x)(np.arange(3))


@pytest.mark.parametrize("args", [(3,), (abs, "0"), (abs, (0, 1.0)), (abs, {"x": 0}), (abs, 0, True)])
def test_bad_options_are_refused_at_once(args):
    with pytest.raises(TypeError, match=r"sot\.vmap takes|_axes must be"):
        sot.vmap(*args)


def test_it_is_a_decorator_like_the_others():
    class Scaler:
        factor = 3

        def scale(self, x):
            return self.factor * x

        scale = sot.vmap(scale, (None, 0))

    same(Scaler().scale(A), 3 * A)
    assert (doubled.__name__, doubled.__doc__) == ("doubled", "Twice as much.")
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    same(pickle.loads(pickle.dumps(sot.vmap(np.sum, 1)))(A), A.sum(0))


def test_a_plain_jitted_function_imports_none_of_it():
    code = "import sys, sot; sot.jit(lambda x: x + 1)(1); assert 'batching' not in str(sys.modules.keys())"
    subprocess.run([sys.executable, "-c", code], check=True)
