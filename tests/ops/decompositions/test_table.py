"""Each line of programs.txt is exported and differentiated, and no consumer has a copy of what `ops` knows."""

import ast
import copy
import functools
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import sot
from sot.graph.printer import name_of
from sot.ops.decompositions import DECOMPOSITIONS
from sot.ops.dispatch import BEHAVIOURS, LOWERINGS
from sot.transforms.autodiff.rules.calls import CALL_RULES
from tests.ops.test_against_numpy import function_of, programs_of
from tests.transforms.autodiff.differences import assert_right_where_smooth
from tests.transforms.autodiff.expressions import weighed

LINES = [line for line in Path(__file__).with_name("programs.txt").read_text().splitlines() if line[:1] not in "#"]
#: ONNX has no singular values and no complex numbers.
NOT_EXPORTED = ("norm(S, ", "complex")


def arguments(names, n=4, p=3, q=5):
    """In Fortran's order, for which the lowerings refuse most."""
    rng = np.random.default_rng(n)
    shapes = {"v": n, "w": n, "u": p, "M": (n, p), "N": (p, q), "T": (n, p, q), "S": (n, n), "c": (1, p)}
    given = {name: np.asfortranarray(rng.uniform(-1, 2, shape)) for name, shape in shapes.items()}
    given |= {name: np.asfortranarray(rng.uniform(-1, 2, (n, p))) for name in "ab"}
    given |= {"m": np.arange(n * p).reshape(n, p) % 5 > 0, "i": rng.integers(-n, n, q)}
    return [(given | {"s": 0.75, "t": 1.5, "k": 1, "n": n, "x": -1})[name] for name in names]


def cases(line):
    """Each function with its parameters' names. A model cannot take the axis `x` as an input."""
    for statements in programs_of(line):
        text = "; ".join(map(ast.unparse, statements))
        yield text, *function_of(ast.parse(text.replace(", x", ", -1")).body)


def common(function):
    return getattr(function, "func", function)


@functools.cache
def exported(line):
    """Checks the line's models, and returns the decompositions that they use."""
    from tests.onnx.exported import check

    used = set()

    def recording(formula):
        return functools.wraps(formula)(
            lambda *args, **kwargs: [formula(*args, **kwargs), used.add(common(formula))][0]
        )

    with mock.patch.dict(DECOMPOSITIONS, {key: recording(formula) for key, formula in DECOMPOSITIONS.items()}):
        for text, function, names in cases(line):
            if not any(part in text for part in NOT_EXPORTED):
                check(function, *arguments(names), slack=4)
    return used


@pytest.mark.parametrize("line", LINES)
def test_export(line):
    exported(line)


def test_the_lines_reach_every_decomposition():
    assert set(map(common, DECOMPOSITIONS.values())) == set().union(*map(exported, LINES))


@pytest.mark.parametrize("line", LINES)
def test_gradient(line):
    for text, function, names in cases(line):
        given = arguments(names)
        free = [k for k, x in enumerate(given) if type(x) is np.ndarray and x.dtype.kind == "f"]

        def loss(*arrays):
            values = list(given)
            for k, x in zip(free, arrays):
                values[k] = x
            result = function(*values)
            return sum([weighed(1.0 * y) for y in (result if type(result) in (tuple, list) else [result])])

        with warnings.catch_warnings(action="ignore"):
            # Differences cannot follow a result in single precision.
            if free and "f4" not in text and np.isfinite(loss(*(point := [given[k] for k in free]))):
                gradient = sot.grad(sot.jit(loss, backend="numpy"), tuple(range(len(free))))
                assert assert_right_where_smooth(loss, gradient, copy.deepcopy(point)), text


def beside_ops(table):
    """The functions of a consumer's table that `ops` has in other terms too. A draw has no other terms."""
    known = (function for function in table if function in LOWERINGS or function in DECOMPOSITIONS)
    return {name_of(function): common(table[function]) for function in known if not BEHAVIOURS[function].effect}


def test_a_gradient_rule_stands_beside_a_lowering_only_for_the_reason_that_it_states():
    kept = beside_ops(CALL_RULES)
    numpys = {"np.array", "np.asarray", "np.asanyarray", "np.bincount", "ufunc.at", "ufunc.reduce"}
    numpys |= {
        "np.cov",
        "np.cumulative_sum",
        "np.logspace",
        "np.corrcoef",
        "np.unwrap",
        "np.vander",
        "np.kron",
        "np.linalg.matrix_power",
        "np.sort",
        "ndarray.sort",
        "ndarray.view",
    }
    assert kept.keys() == {*numpys, "reduce_segments", "repeat_segments"}
    assert all(rule.__doc__ for rule in kept.values())


def test_a_mapper_stands_beside_a_lowering_only_for_the_reason_that_it_states():
    kept = beside_ops(pytest.importorskip("sot.onnx.mappers", exc_type=ImportError).CALLED)
    conversions = "array asarray asanyarray ascontiguousarray asfortranarray"
    others = "concatenate stack broadcast_to copyto bincount digitize isin flatnonzero nonzero sort"
    assert kept.keys() == {
        "ndarray.nonzero",
        "ndarray.sort",
        *(f"np.{name}" for name in f"{conversions} {others}".split()),
    }
    assert all(mapper.__doc__ for mapper in kept.values())


def test_the_largest_of_an_empty_selection_has_no_gradient():
    assert sot.grad(lambda x: x[x > 5].max(initial=0) + x.sum())(np.ones(3)).tolist() == [1, 1, 1]


@pytest.mark.parametrize("code", "ilq")
def test_gradients_take_each_of_the_equal_integer_types(code):
    """Two of them are equal on every platform. On Windows one of those is the type of the exponent of `frexp`."""

    def function(x, k):
        mantissa, exponent = np.frexp(x)
        return np.sum(np.ldexp(x, k) + x * k + x**k + np.ldexp(mantissa, exponent + 1) + mantissa * exponent)

    x, k = np.array([0.7, 1.3, 5.0]), np.array([1, 2, 3], code)
    expected = 2.0**k + k + k * x ** (k - 1) + 2 + np.frexp(x)[1] / 2.0 ** np.frexp(x)[1]
    np.testing.assert_allclose(sot.grad(function)(x, k), expected)


@pytest.mark.parametrize("function", [np.multiply, np.matmul, np.dot, np.vecdot, functools.partial(np.einsum, "ij,ij")])
def test_a_gradient_raises_numpys_error_for_sizes_that_do_not_fit(function):
    with pytest.raises(ValueError, match=r"broadcast|mismatch|not aligned"):
        sot.grad(lambda x, y: function(x, y).sum())(np.ones((20, 30)), np.ones((21, 31)))
