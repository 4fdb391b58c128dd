from unittest import mock

import numpy as np
import pytest

import sot
from sot.backends import native
from sot.backends.native import outlining
from sot.graph.attrs import Outlined

RNG = np.random.default_rng(0)
BLOCKS = [(RNG.normal(size=(10, 12)) / 3, RNG.normal(size=(12, 10)) / 3, RNG.normal(size=10)) for _ in range(6)]
X = RNG.normal(size=(9, 10))


def loss(blocks, x):
    for first, second, bias in blocks:
        h = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True) @ first
        x = x + np.where(abs(h) < 1e-9, 1, np.sin(h) / h) @ second + np.log(abs(bias))
    return np.mean(x * x)


@pytest.fixture(scope="module")
def gradient():
    """The function, and the graphs that were compiled for it."""
    function = sot.grad(loss, (0, 1))
    with (
        mock.patch.object(native, "_MANY_NODES", 0),
        mock.patch.object(outlining, "_LEAST_NODES", 10),
        mock.patch.object(native, "_compile_whole", wraps=native._compile_whole) as compile_whole,
    ):
        function(BLOCKS, X)
    return function, [each.args[0] for each in compile_whole.call_args_list]


def assert_as_on_numpy(function, *args):
    (blocks, x), (expected_blocks, expected_x) = (
        function(*args),
        sot.grad(sot.jit(loss, backend="numpy"), (0, 1))(*args),
    )
    for actual, expected in zip([x, *sum(blocks, ())], [expected_x, *sum(expected_blocks, ())], strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)


def test_like_blocks_are_compiled_once(gradient):
    function, (*parts, whole) = gradient
    calls = [node.fn for node in whole.walk() if isinstance(node.fn, Outlined)]
    assert len(parts) == len(set(calls)) == 2 and len(calls) >= 8
    assert_as_on_numpy(function, BLOCKS, X)
    assert_as_on_numpy(function, BLOCKS, np.concatenate([X, X + 1]))


def test_a_part_warns_and_raises_as_the_function_does(gradient):
    blocks = [(*each[:2], each[2] * (k != 3)) for k, each in enumerate(BLOCKS)]
    with pytest.warns(RuntimeWarning) as caught:
        gradient[0](blocks, X)
    assert any("divide by zero encountered in log" in str(each.message) for each in caught)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError, match="divide by zero"):
        gradient[0](blocks, X)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_part_counts_the_points_that_a_mask_treats_apart(gradient):
    blocks = [(each[0] * (np.arange(12) != 5 if k == 3 else 1), *each[1:]) for k, each in enumerate(BLOCKS)]
    with mock.patch("sot.transforms.autodiff.limits._Point") as point:
        point.return_value.gradient.return_value = None
        gradient[0](BLOCKS, X)
        assert not point.called
        gradient[0](blocks, X)
        assert point.called
