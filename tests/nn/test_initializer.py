import numpy as np
import pytest

import sot
from sot import nn
from sot.graph import Op
from sot.nn import initializer as init
from sot.testing import assert_same_as_python

RANDOM = [init.Normal, init.Uniform, init.XavierNormal, init.XavierUniform, init.KaimingNormal, init.KaimingUniform]


@pytest.mark.parametrize("cls", RANDOM)
def test_a_view_is_filled_in_place(cls, backend):
    def fill(initializer, x):
        initializer(x[::2, 1:])
        return x

    x = assert_same_as_python(fill, cls(seed=0), np.zeros((4, 5), np.float32), breaks=0, backend=backend)
    assert x.dtype == np.float32 and x[::2, 1:].all() and np.count_nonzero(x) == 8


@pytest.mark.parametrize("dtype", ["f2", "f4", "i8", "?", "c16"])
def test_constant_is_one_write(dtype, backend):
    x, constant = np.zeros((3, 4), dtype), init.Constant(2.0)
    (graph,) = sot.explain(sot.jit(lambda x: constant(x), backend=backend), x).graphs
    np.testing.assert_array_equal(x, np.full((3, 4), 2.0).astype(dtype), strict=True)
    assert [node.op for node in graph.body.nodes if node.op not in (Op.CAST, Op.VIEW, Op.EXIT)] == [Op.WRITE]


@pytest.mark.parametrize("cls", [init.Constant, *RANDOM])
def test_one_can_be_made_in_a_jitted_function(cls):
    options = {} if cls is init.Constant else {"seed": 3}
    assert_same_as_python(lambda x: cls(**options)(x), np.ones((3, 4)), breaks=0)


@pytest.mark.parametrize(
    ("initializer", "shape", "mean", "variance"),
    [
        (init.Normal(1, 2, seed=0), (200, 100), 1, 4),
        (init.Uniform(0, 6, seed=0), (200, 100), 3, 3),
        (init.XavierNormal(seed=0), (200, 100), 0, 2 / 300),
        (init.XavierUniform(2, seed=0), (200, 100), 0, 8 / 300),
        (init.KaimingNormal(seed=0), (200, 100), 0, 2 / 200),
        (init.KaimingUniform(1, seed=0), (100, 20, 3, 3), 0, 1 / 180),
    ],
)
def test_moments(initializer, shape, mean, variance):
    x = initializer(np.empty(shape))
    assert x.mean() == pytest.approx(mean, abs=0.03 * variance**0.5)
    assert x.var() == pytest.approx(variance, rel=0.04)


def test_seeds():
    a, b, c = (init.Normal(seed=seed)(np.empty(5)) for seed in (1, np.random.default_rng(1), 2))
    assert (a == b).all() and (a != c).all()
    np.random.seed(0)
    first, second = nn.Linear(3, 3), nn.Linear(3, 3)
    np.random.seed(0)
    assert (nn.Linear(3, 3).weight == first.weight).all() and (first.weight != second.weight).all()


def test_mistakes():
    with pytest.raises(ValueError, match="must be a number, not None"):
        init.Constant(None)
    with pytest.raises(ValueError, match="std"):
        init.Normal(0, -1)
    with pytest.raises(TypeError, match="given a list"):
        init.Constant()([1.0])
