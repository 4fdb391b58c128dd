"""`sot.pure` and `sot.disable`."""

import copy
import functools
import inspect
import math
import pickle
import tomllib
import zlib
from pathlib import Path

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

DECORATORS = pytest.mark.parametrize("declare", [sot.pure, sot.disable])


@sot.pure
def checksum(x, start=0):
    """Its docstring."""
    return zlib.crc32(np.asarray(x).tobytes(), start) % 1000


@sot.disable
def is_traced():
    return sot.psdb.in_sot()


@sot.jit
@sot.pure
def inner_pure(x):
    return x + 1


@sot.disable
@sot.jit
def outer_disable(x):
    return x + 1


class Model:
    def __init__(self):
        self.scale = 2.0

    @sot.pure
    def apply(self, x):
        return x * self.scale * checksum(x)

    @sot.pure
    @staticmethod
    def static(x):
        return checksum(x)

    @classmethod
    @sot.pure
    def named(cls, x):
        return len(cls.__name__) + checksum(x)

    @property
    @sot.pure
    def code(self):
        return checksum(self.scale)


def test_the_version_is_the_packages():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    assert sot.__version__ == project["project"]["version"]


def test_outside_the_jit_they_are_the_function():
    assert checksum(1.0, start=2) == checksum.__wrapped__(1.0, 2)
    assert (checksum.__name__, checksum.__doc__) == ("checksum", "Its docstring.")
    assert list(inspect.signature(checksum).parameters) == ["x", "start"]
    assert Model().apply(1.0) == 2 * checksum(1.0) and Model().static(1.0) == checksum(1.0)


@DECORATORS
def test_they_refuse_what_cannot_be_called(declare):
    with pytest.raises(TypeError, match="given a int"):
        declare(3)


@pytest.mark.parametrize("function", [checksum, is_traced, inner_pure, outer_disable, Model.apply])
def test_they_pickle_by_name(function):
    assert pickle.loads(pickle.dumps(function)) is function is copy.deepcopy(function)


@DECORATORS
def test_they_pickle_around_another_name(declare):
    loaded = pickle.loads(pickle.dumps(declare(math.erf)))
    assert type(loaded) is type(declare(abs)) and loaded(0.5) == math.erf(0.5)


def test_a_pure_call_is_no_break(backend):
    def run(x, model):
        y = x * checksum(x, start=3) + model.apply(x) + model.static(x) + model.named(x) + model.code
        return y + sum(map(checksum, (x, y))) + functools.partial(checksum, start=1)(x) + Model().apply(x)

    assert_same_as_python(run, np.arange(5.0), Model(), breaks=0, backend=backend)
    np.testing.assert_array_equal(sot.check_no_breakgraph(run)(np.ones(3), Model()), run(np.ones(3), Model()))


@pytest.mark.parametrize(
    "result", [lambda x: (x * 2, (3, "a")), lambda x: (x.tolist(), [[1]]), lambda x: (np.float32(1), (None,))]
)
def test_the_results_of_a_pure_call(result, backend):
    declared = sot.pure(result)

    def run(x):
        first, second = declared(x)
        return x + first, second[0]

    assert_same_as_python(run, np.arange(5.0), breaks=0, backend=backend)


def test_a_pure_function_is_called_once_for_each_call(backend):
    calls = []

    @sot.pure
    def counted(x):
        calls.append(1)
        return np.sort(x)

    def run(x):
        for _ in range(10):
            x = counted(-x) + 1
        return x

    jitted = sot.jit(run, backend=backend)
    for _ in range(3):
        np.testing.assert_array_equal(jitted(np.arange(20.0)), run(np.arange(20.0)))
    assert len(calls) == 60 and jitted.cache_info()[2:] == (0, 0, 0)


def test_a_pure_method_sees_the_writes_to_its_object(backend):
    def run(x, model):
        for k in range(10):
            model.scale = float(k)
            x = model.apply(x) % 7
        return x

    assert_same_as_python(run, np.arange(5.0), Model(), breaks=0, backend=backend)


def test_a_pure_function_that_raises(backend):
    assert_same_as_python(lambda x: x + sot.pure(math.acosh)(x[0]), np.zeros(2), backend=backend)
    assert_same_as_python(sot.pure(math.acosh), 0.0, backend=backend)


def test_gradients_see_inside_a_pure_function():
    square = sot.pure(lambda x: (x * x).sum())
    np.testing.assert_array_equal(sot.grad(square)(np.arange(3.0)), [0, 2, 4])
    np.testing.assert_array_equal(sot.pure(sot.grad(square))(np.arange(3.0)), [0, 2, 4])


def test_nothing_is_traced_inside_a_disabled_function():
    jitted = sot.jit(lambda: sot.psdb.in_sot())
    for _ in range(100):
        assert jitted()
    calls_jitted = sot.disable(lambda: jitted())
    assert not any([is_traced(), calls_jitted(), sot.jit(calls_jitted)(), sot.jit(lambda: calls_jitted())()])
    assert jitted()


def test_the_callbacks_of_a_disabled_function_are_not_compiled():
    def callback(n):
        seen = False
        for _ in range(n):
            seen |= sot.psdb.in_sot()
        return seen

    apply = sot.disable(lambda fn: any(map(fn, [100] * 10)))
    assert not sot.jit(lambda: apply(callback))()
    assert not sot.jit(lambda fn: any(list(map(fn, iter([100] * 10)))))(sot.disable(callback))


def test_a_gradient_works_inside_a_disabled_function():
    assert sot.disable(sot.grad(lambda x: x * x))(3.0) == 6.0


def test_a_disabled_call_is_a_break_that_names_it():
    with pytest.raises(sot.BreakGraphError, match=r"is_traced.*sot\.disable"):
        sot.check_no_breakgraph(lambda: is_traced())()
    with pytest.raises(sot.GradientError, match=r"sot\.disable"):
        sot.grad(outer_disable)(1.0)
