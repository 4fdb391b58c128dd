"""Every rule against finite differences: at ordinary points, and at zeros, ties and repeated values."""

import functools
import inspect
import itertools
import re
from unittest import mock

import numpy as np
import pytest

import sot
from sot.transforms.autodiff.rules import GRADIENTS, calls, partials, spectral
from tests.transforms.autodiff.differences import assert_right_where_smooth
from tests.transforms.autodiff.expressions import EXPRESSIONS, SHAPES, from_expression

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def ordinary(rng, shape):
    return rng.uniform(0.3, 1.2, shape) + (np.diag([3.0, 4, 5, 6]) if shape[-2:] == (4, 4) else 0)


def with_zeros(rng, shape):
    return ordinary(rng, shape) * (
        (rng.random(shape) < 0.6) | (np.eye(4, dtype=bool) if shape[-2:] == (4, 4) else False)
    )


def with_ties(rng, shape):
    return rng.integers(-1, 3, shape).astype(float)


def with_spectrum(values, rng, shape):
    """Matrices with these singular values. A square one is symmetric."""
    if len(shape) == 1:
        return np.array(values, float)
    left, right = (np.linalg.qr(rng.normal(size=(*shape[:-2], n, n)))[0] for n in shape[-2:])
    return (left * values[: shape[-2]]) @ (left if shape[-2] == shape[-1] else right[..., : shape[-2]]).mT


POINTS = [
    ordinary,
    with_zeros,
    with_ties,
    lambda rng, shape: np.zeros(shape),
    lambda rng, shape: np.ones(shape),
    lambda rng, shape: np.broadcast_to(np.eye(*shape[-2:]), shape).copy() if shape[1:] else np.ones(shape),
    functools.partial(with_spectrum, [2, 2, 0.7, 0.7]),
    functools.partial(with_spectrum, [2, 1 + 1e-12, 1, 0.3]),
    functools.partial(with_spectrum, [2, 0.7, 0, 0]),
]


def arguments(point, names):
    rng = np.random.default_rng(0)
    return [point(rng, SHAPES[name]) for name in names]


def on_numpy(function, count):
    return sot.grad(sot.jit(function, backend="numpy"), tuple(range(count)))


def own_signature(rule):
    """Of the parameters that stand for the call's."""
    signature = inspect.signature(getattr(rule, "formula", rule))
    return signature.replace(parameters=list(signature.parameters.values())[0 if hasattr(rule, "formula") else 2 :])


@functools.cache
def traced(expression):
    """The function, its gradient, its parameters' names, and the rules that were applied, with the keywords of each."""
    (function, names), seen = from_expression(expression), set()

    def recording(rule, is_call):
        def record(*args, **kwargs):
            given = own_signature(rule).bind(*args[2:], **kwargs).arguments if is_call else ()
            seen.update([rule, *((rule, name) for name in given)])
            return rule(*args, **kwargs)

        return functools.wraps(rule)(record)

    gradient = on_numpy(function, len(names))
    with (
        mock.patch.dict(GRADIENTS, {op: recording(rule, False) for op, rule in GRADIENTS.items()}),
        mock.patch.dict(calls.CALL_RULES, {key: recording(rule, True) for key, rule in calls.CALL_RULES.items()}),
    ):
        gradient(*arguments(ordinary, names))
    return function, gradient, names, seen


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_call(expression):
    function, gradient, names, _ = traced(expression)
    ranks = bool(re.search("max|min|sort|partition|median|quantile|percentile|ptp|inf", expression))
    smooth = [assert_right_where_smooth(function, gradient, arguments(point, names), ranks=ranks) for point in POINTS]
    assert smooth[0]


def test_the_calls_cover_every_rule_and_each_of_its_keywords():
    seen = set().union(*(traced(expression)[-1] for expression in EXPRESSIONS))
    # Only a second derivative at a tie gets to this one, and is refused.
    rules = {rule: key for key, rule in calls.CALL_RULES.items() if rule is not spectral.at_degenerate_point}
    # These have tests of their own, with SciPy or with ragged arrays.
    rules = {
        rule: key
        for rule, key in rules.items()
        if not re.search("scipy_|multilinear|eigenvalues|segments", rule.__module__)
    }
    assert [
        key for rule, key in [*rules.items(), *((rule, op) for op, rule in GRADIENTS.items())] if rule not in seen
    ] == []

    def shared(rule):
        """Rules that are made from one formula share its keywords."""
        formula = getattr(rule, "formula", rule)
        return getattr(formula, "func", formula)

    given = {(shared(each[0]), each[1]) for each in seen if type(each) is tuple}
    missing = [
        (key, name)
        for rule, key in rules.items()
        for name, parameter in own_signature(rule).parameters.items()
        if parameter.default is not parameter.empty and (shared(rule), name) not in given
    ]
    assert missing == []


#: Beside a sample of the rest, since second derivatives take long to trace.
_TWICE = r"^np.sinc|np.abs\(v|svdvals|det\(s|rcond=0.23\)$|np.tanh\)$"


def check_second_derivative(function, gradient, points, ranks=True):
    """Of the gradient along a fixed direction. It may be refused, but not at the first point."""
    rng = np.random.default_rng(1)
    weights = [rng.uniform(0.5, 1, np.shape(x)) for x in points[0]]

    def along(*args):
        return sum(np.sum(x * w) for x, w in zip(gradient(*args), weights))

    second = on_numpy(along, len(weights))
    for args in points:
        if assert_right_where_smooth(function, gradient, args, ranks=ranks):
            try:
                assert_right_where_smooth(along, second, args, ranks=ranks)
            except sot.GradientError:
                assert args is not points[0]


@pytest.mark.parametrize("expression", [x for k, x in enumerate(EXPRESSIONS) if k % 24 == 0 or re.search(_TWICE, x)])
def test_second_derivative_of_call(expression):
    function, gradient, names, _ = traced(expression)
    check_second_derivative(function, gradient, [arguments(point, names) for point in POINTS])


UFUNCS = [
    *(("numpy._core.umath", name) for name in sorted({*partials.NUMPY, *partials.PAIRS} - {"spacing"})),
    *(("scipy.special._ufuncs", name) for name in partials.SCIPY),
]


@pytest.mark.parametrize(("module", "name"), UFUNCS, ids=[f"{module[:5]}.{name}" for module, name in UFUNCS])
def test_ufunc(module, name):
    ufunc = getattr(pytest.importorskip(module), name)
    rules = partials.PAIRS[name][0] if name in partials.PAIRS else partials.SCIPY.get(name) or partials.NUMPY[name]
    # An input with no formula, such as an order, is a constant.
    fixed = {k: 2 for k, rule in enumerate(rules) if rule is partials.UNKNOWN or (k and ufunc is np.ldexp)}
    free = [k for k in range(ufunc.nin) if k not in fixed]

    def function(x):
        result = ufunc(*[fixed[k] if k in fixed else x[free.index(k)] for k in range(ufunc.nin)])
        return result[0] + 2 * result[1] if ufunc.nout == 2 else result

    # A remainder by a tiny number is too fine for the differences.
    is_brief = len(free) == 3 or name in ("fmod", "remainder", "divmod")
    values = [0.0, 1.0, -1.0, 2.0, 0.5, 1e-9][: 4 if is_brief else None]
    usual = np.array([0.3, 0.7, 0.9][: len(free)]) + (name == "arccosh")
    points = [[usual], *([np.array(x)] for x in itertools.product(values, repeat=len(free)))]
    gradient = on_numpy(function, 1)
    assert assert_right_where_smooth(function, gradient, points[0])
    check_second_derivative(function, gradient, points, ranks=name == "clip")
