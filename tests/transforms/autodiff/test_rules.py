import math
import operator
import re

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from sot import grad
from sot.graph import Op
from sot.transforms.autodiff.rules import GRADIENTS, WITHOUT_RULE, partials
from tests.transforms.autodiff.differences import assert_gradient
from tests.transforms.autodiff.expressions import weighed


def test_every_primitive_has_a_gradient_rule_or_a_reason():
    assert set(Op) == GRADIENTS.keys() | WITHOUT_RULE.keys()
    assert GRADIENTS.keys().isdisjoint(WITHOUT_RULE)


def test_every_ufunc_that_gives_floats_has_partials():
    ufuncs = {x for x in vars(np).values() if isinstance(x, np.ufunc) and not x.signature}
    of_floats = {x.__name__ for x in ufuncs if any(re.match("d.*->d", loop) for loop in x.types)}
    assert of_floats <= partials.NUMPY.keys() | partials.PAIRS.keys()


def quick(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None, phases=[Phase.generate])


@st.composite
def views(draw, shape):
    """The shape of an array, and a function that takes a view of `shape` from it."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, -1, 2])) for _ in shape]
    key = (*(slice(None, None, step) for step in steps), 1, ...)
    base = (*(shape[axis] * abs(step) for axis, step in zip(order, steps)), 2)
    axes = tuple(np.argsort(order).tolist())
    return base, lambda x: x[key].transpose(axes)


@st.composite
def operands(draw, count, signature=None):
    """Arrays, and for each a function that takes a view of it. The views broadcast against each other."""
    options = {"signature": signature} if signature else {"num_shapes": count}
    shapes = draw(arrays.mutually_broadcastable_shapes(**options, max_dims=2, max_side=3)).input_shapes
    bases, takers = zip(*(draw(views(shape)) for shape in shapes))
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    return [rng.uniform(0.15, 0.85, base) for base in bases], takers


def check_elementwise(ufunc, rules, data):
    values, takers = data.draw(operands(ufunc.nin))
    # An input with no formula, such as an order, stays out of the arguments.
    fixed = {k: 2 for k, rule in enumerate(rules) if rule is partials.UNKNOWN or (k and ufunc is np.ldexp)}
    shift = float(ufunc is np.arccosh)

    def function(*xs):
        return weighed(ufunc(*[fixed[k] if k in fixed else takers[k](xs[k]) + shift for k in range(len(xs))]))

    assert_gradient(function, *values)


@pytest.mark.parametrize("name", sorted(partials.NUMPY.keys() - {"spacing"}))
@quick(2)
@given(data=st.data())
def test_numpy_ufunc(name, data):
    check_elementwise(getattr(np._core.umath, name), partials.NUMPY[name], data)


@pytest.mark.parametrize("name", partials.SCIPY)
def test_scipy_ufunc(name):
    ufunc = getattr(pytest.importorskip("scipy.special._ufuncs"), name)
    rng = np.random.default_rng(1)
    values = [2 if rule is partials.UNKNOWN else rng.uniform(0.15, 0.85, 3) for rule in partials.SCIPY[name]]
    assert_gradient(lambda *xs: np.sum(np.sin(ufunc(*xs))), *values)


@pytest.mark.parametrize(
    "name", [*sorted(partials.PYTHON.keys() - {"ulp", "fma", "round"}), "exp", "log", "fmod", "copysign"]
)
def test_function_of_python_floats(name):
    if "gamma" in name:
        pytest.importorskip("scipy")
    function = (
        {"float": float, "max": max, "min": min}.get(name) or getattr(math, name, None) or getattr(operator, name)
    )
    count = len(partials.PYTHON.get(name) or partials.NUMPY[name])
    assert_gradient(lambda *xs: function(*xs) * 1.5, *[1.7 if name == "acosh" else 0.7, 0.3][:count])


@pytest.mark.parametrize("reduction", [np.sum, np.prod, np.max, np.min, np.mean, np.cumsum, np.cumprod])
@quick(3)
@given(data=st.data())
def test_reduction(reduction, data):
    shape = data.draw(arrays.array_shapes(min_dims=1, max_dims=3, max_side=3))
    base, take = data.draw(views(shape))
    if reduction in (np.cumsum, np.cumprod):
        options = {"axis": data.draw(st.none() | st.integers(-len(shape), len(shape) - 1))}
    else:
        options = {"axis": data.draw(arrays.valid_tuple_axes(len(shape))), "keepdims": data.draw(st.booleans())}
    x = np.random.default_rng(0).uniform(0.5, 1.5, base)
    assert_gradient(lambda x: weighed(reduction(take(x), **options)), x)


@quick(10)
@given(operands(2, np.matmul.signature))
def test_matmul(drawn):
    values, (left, right) = drawn
    assert_gradient(lambda a, b: weighed(left(a) @ right(b)), *values)


@quick(5)
@given(operands(3))
def test_where(drawn):
    values, (first, second, third) = drawn
    assert_gradient(lambda c, a, b: weighed(np.where(first(c) > 0.5, second(a), third(b))), *values)


@quick(12)
@given(st.data())
def test_reads_and_writes_through_views(data):
    shape = data.draw(arrays.array_shapes(min_dims=1, max_dims=3, max_side=3))
    base, take = data.draw(views(shape))
    rng = np.random.default_rng(0)
    picks = st.lists(st.integers(-shape[0], shape[0] - 1), min_size=1, max_size=4).map(np.array)
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True) | picks | st.just(rng.random(shape) < 0.6))
    selected = np.shape(np.empty(shape)[key])
    source = data.draw(st.sampled_from([selected, selected[1:], ()]))

    def function(x, y):
        view = take(x)
        before = weighed(view * view)
        view[key] = np.sin(view[key]) * y[()] + 0.1
        view[key] += y[()]
        return before + weighed(x * x)

    assert_gradient(function, rng.random(base), rng.random(source))


def test_rosen():
    optimize = pytest.importorskip("scipy.optimize")
    x = np.random.default_rng(0).normal(size=50)
    np.testing.assert_allclose(grad(optimize.rosen)(x), optimize.rosen_der(x), rtol=0, atol=1e-10)


X = np.array([-1.0, 0.0, 4.0])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: np.where(x > 0, np.sqrt(x), 0).sum(), [0, 0, 0.25]),
        (lambda x: np.where(x > 0, x * np.log(x), x).sum(), [1, 1, math.log(4) + 1]),
        (lambda x: np.where(x != 0, 1 / x, 0).sum(), [-1, 0, -1 / 16]),
        (lambda x: np.log(x)[x > 0].sum() + np.sqrt(x)[2], [0, 0, 0.5]),
        (lambda x: np.where([True, False], np.array([[1, 2, 3], [np.nan, 0, 0]]) @ x, 0).sum(), [1, 2, 3]),
        (lambda x: np.prod(x), [0, -4, 0]),
        (lambda x: np.abs(x).sum() + np.maximum(x, 0).sum(), [-1, 0.5, 2]),
        (lambda x: np.linalg.norm(x * 0) + (x**0).sum(), [0, 0, 0]),
    ],
)
def test_points_where_a_naive_rule_gives_nan(function, expected):
    np.testing.assert_allclose(grad(function)(X), expected)


def test_a_cotangent_that_happens_to_be_zero_still_has_its_own_derivative():
    def function(x):
        return np.where(x > -1, np.sin(x), 0) ** 2

    assert grad(grad(function))(0.0) == pytest.approx(2)


@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
def test_scipy_function_that_is_traced(name):
    function = getattr(pytest.importorskip("scipy.special"), name)
    assert_gradient(lambda x: weighed(function(x, axis=1)), np.random.default_rng(0).normal(size=(3, 4)))
