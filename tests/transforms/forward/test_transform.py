"""Forward mode as such. `assert_gradient` also compares it with reverse mode, for each rule and each program."""

import math
import re
import tracemalloc

import numpy as np
import pytest

import sot
from sot.graph import Op
from sot.graph.aliasing import is_array
from sot.graph.nodes import PYTHON_CALLS
from sot.transforms.autodiff.rules import GRADIENTS
from sot.transforms.autodiff.rules.calls import LIST_RULES
from sot.transforms.forward.lists import LINEAR
from sot.transforms.forward.rules import TANGENTS, WITHOUT_RULE
from tests.generated.derivatives import in_mode
from tests.transforms.autodiff import programs
from tests.transforms.autodiff.differences import assert_right_where_smooth, central_differences
from tests.transforms.autodiff.expressions import EXPRESSIONS, from_expression
from tests.transforms.autodiff.test_special_points import POINTS, arguments

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
X = np.array([0.1, 0.2, 0.3])


def on_numpy(function):
    return sot.jit(function, backend="numpy")


def tangent_of(function, x, direction):
    return sot.jvp(on_numpy(function), (x,), (direction,))[1]


def test_every_primitive_has_a_forward_rule_or_a_reason():
    assert set(Op) == TANGENTS.keys() | WITHOUT_RULE.keys()
    assert TANGENTS.keys() == GRADIENTS.keys()


def test_every_call_on_lists_with_a_reverse_rule_has_a_forward_one():
    assert {key for key in LIST_RULES if not isinstance(key, Op)} <= LINEAR.keys()


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_call(expression):
    """At each special point a partial derivative that exists is right, unless it goes through degenerate factors."""
    function, names = from_expression(expression)
    jacobian = sot.jacobian(on_numpy(lambda *args: np.ones(1) * function(*args)), tuple(range(len(names))))
    ranks = bool(re.search("max|min|sort|partition|median|quantile|percentile|ptp|inf", expression))
    may_refuse = bool(re.search("eigh|svd|spectral|shrunk|qr", expression))
    with in_mode(True):
        if "pinv(a + 1j" in expression:
            with pytest.raises(sot.GradientError, match="complex"):
                jacobian(*arguments(POINTS[0], names))
            return
        assert assert_right_where_smooth(function, jacobian, arguments(POINTS[0], names), ranks=ranks)
        for point in POINTS[2:4]:
            try:
                assert_right_where_smooth(function, jacobian, arguments(point, names), ranks=ranks)
            except sot.GradientError:
                assert may_refuse


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (lambda x: 1.0 if x == 0 else math.expm1(x) / x, 0.0, 0.5),
        (lambda x: np.where(x == 0, 1, np.expm1(x) / x), np.zeros(3), [0.5] * 3),
        (lambda x: np.where(x == 0, 1j, np.expm1(1j * x) / x), np.zeros(2), [-0.5] * 2),
        (lambda x: np.where(x != 0, 1 / x, 0), np.array([0.0, 2.0]), [0, -0.25]),
        (lambda x: np.cbrt(x**3), np.zeros(2), [1, 1]),
        (lambda x: 1 / (1 + np.exp(-x)), np.array([-1000.0, 0.0]), [0, 0.25]),
        (lambda x: np.where(x > 0, np.log(x), 0), np.array([-1.0, 2.0]), [0, 0.5]),
        (lambda x: np.sqrt(x) * np.array([0.0, 1.0]), np.array([0.0, 4.0]), [0, 0.25]),
        (lambda x: np.array([[0.0, 1.0]]) @ np.sqrt(x), np.array([0.0, 4.0]), [0.25]),
        (np.linalg.norm, np.zeros(3), 0),
        (np.sinc, np.zeros(2), [0, 0]),
        (lambda x: np.maximum(x, 0), np.array([0.0, 1.0]), [0.5, 1]),
    ],
)
def test_special_points_are_as_in_reverse_mode(function, x, expected):
    np.testing.assert_allclose(tangent_of(function, x, np.ones(np.shape(x))), expected, atol=1e-7)


@pytest.mark.parametrize("is_forward", [False, True])
def test_an_infinite_slope_stays_in_its_own_element_of_a_jacobian(is_forward):
    with in_mode(is_forward):
        assert sot.jacobian(on_numpy(np.sqrt))(np.array([0.0, 4.0])).tolist() == [[np.inf, 0], [0, 0.25]]


def test_a_hessian_at_a_tie_that_a_library_treats_apart():
    special = pytest.importorskip("scipy.special")
    np.testing.assert_allclose(sot.hessian(on_numpy(special.logsumexp))(np.zeros(4)), np.eye(4) / 4 - 1 / 16, atol=1e-5)


def test_a_jacobian_gets_past_tied_eigenvalues():
    def root(a):
        w, v = np.linalg.eigh((a + a.T) / 2)
        return (v * np.sqrt(w)) @ v.T

    np.testing.assert_allclose(sot.jacobian(on_numpy(root))(np.eye(2))[0, 1], [[0, 0.25], [0.25, 0]], atol=1e-6)


def written_item(x):
    items = []
    for _ in range(40):
        items.append(x := x * 0.9)
    items[3][0] *= items[4][1]
    x[1] *= x[2]
    return np.array(items).sum(axis=0)


def broadcast_items(x):
    items, total = [], np.zeros(3)
    for k in range(40):
        items.append(np.broadcast_to(np.sin(x * k), (2, 3)))
    for k in range(40):
        total += (items[k] * items[39 - k]).sum(axis=0)
    return total


def edited_list(x):
    items = []
    for k in range(40):
        items.append(float(x[k % 3]) * k)
    items.insert(1, 2.0)
    items.reverse()
    del items[0]
    return np.array(items[:5]) * items.pop()


@pytest.mark.parametrize("function", [written_item, broadcast_items, edited_list])
def test_the_tangent_of_a_list_follows_it(function):
    np.testing.assert_allclose(tangent_of(function, X, X), X @ central_differences(function, X), rtol=1e-6, atol=1e-8)


def test_the_tangent_of_a_broadcast_argument_is_not_one():
    def function(x):
        return x * 2 if x[0, 0] > 0 else x

    direction = np.arange(6.0).reshape(2, 3)
    for sign, factor in ((1, 2), (-1, 1)):
        np.testing.assert_equal(tangent_of(function, np.broadcast_to(sign * X, (2, 3)), direction), factor * direction)


def test_a_loop_stays_one_loop_with_no_call():
    u, rate, steps = programs.PROGRAMS[programs.heat]
    along = on_numpy(lambda u: sot.jvp(lambda r: programs.heat(u, r, steps), (rate,), (1.0,)))
    ops = [node.op for node in sot.explain(along, u.copy()).graphs[0].walk()]
    assert ops.count(Op.LOOP) == 1 and PYTHON_CALLS.isdisjoint(ops)


def test_memory_does_not_grow_with_the_steps():
    def function(x):
        while x[0] > 1e-3:
            x = np.tanh(x) * 0.99
        return x

    x = np.full(5000, 0.5)
    tangent_of(function, x, x)
    tracemalloc.start()
    try:
        tangent_of(function, x, x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 25 * x.nbytes


def test_a_jacobian_with_a_shared_matrix_is_one_product():
    w = np.ones((30, 20))
    ops = [
        node.op for node in sot.explain(on_numpy(sot.jacobian(lambda x: np.tanh(w @ x))), np.ones(20)).graphs[0].walk()
    ]
    assert Op.MATMUL in ops and Op.LOOP not in ops


@pytest.mark.parametrize("is_forward", [False, True])
def test_the_directions_of_a_jacobian_share_the_functions_own_work(is_forward, backend):
    def function(x):
        x = x.copy()
        for k in range(40):
            x += 0.01 * np.sin(np.roll(x, 1)) if x[0] > 0.11 else 0.02 * x
            x[k % 3] *= math.cos(x[1] / 9)
        return x

    jacobian = sot.jacobian(sot.jit(function, backend=backend))
    with in_mode(is_forward):
        np.testing.assert_allclose(jacobian(X), central_differences(function, X).T, rtol=1e-6, atol=1e-8)
        (graph,) = sot.explain(on_numpy(jacobian), X).graphs
    loops = [node for node in graph.walk() if node.op is Op.LOOP]
    assert not any(inner.op is Op.LOOP for loop in loops for inner in loop.blocks[0].walk())
    assert {
        node.output.array.ndim for node in graph.walk() if node.ufunc in (np.sin, np.cos) and is_array(node.output)
    } == {1}


def test_directions_whose_stacks_would_be_large_take_turns():
    def function(x):
        for _ in range(40):
            x = np.sin(x)
        return x

    (graph,) = sot.explain(
        on_numpy(sot.jacobian(lambda p, x: function(np.sum(p) * x)[:50])), np.ones(50), np.ones(90_000)
    ).graphs
    assert not any(is_array(x) and x.array.ndim == 2 for node in graph.walk() if node.ufunc for x in node.outputs)
