"""Compares gradients with central differences of the plain function."""

import copy

import numpy as np

import sot
from sot import grad, value_and_grad

STEP = 1e-6


def floats_among(args):
    return tuple(k for k, x in enumerate(args) if np.asarray(x).dtype.kind == "f")


def _moved(args, k, shift):
    moved = copy.deepcopy(list(args))
    moved[k] = moved[k] + shift if isinstance(moved[k], np.ndarray) else moved[k] + float(shift)
    return moved


def assert_gradient(function, *args, backend="numpy", rtol=2e-5):
    """Also checks the value, what the call leaves in its arguments, and that it ran as one graph."""
    argnums, ours, theirs = floats_among(args), copy.deepcopy(args), copy.deepcopy(args)
    differentiated = value_and_grad(sot.jit(function, backend=backend), argnums)
    value, gradients = differentiated(*ours)
    np.testing.assert_allclose(value, function(*theirs), rtol=1e-11, atol=1e-13)
    for after, expected in zip(ours, theirs):
        np.testing.assert_allclose(after, expected, rtol=1e-11)
    assert differentiated.cache_info()[1:] == (1, 0, 0, 0)
    rng = np.random.default_rng(0)
    for k, gradient in zip(argnums, gradients):
        assert (type(gradient), np.shape(gradient)) == (type(args[k]), np.shape(args[k]))
        # An error in any element shows along a random direction.
        for direction in rng.uniform(-1, 1, (2, *np.shape(gradient))):
            ahead, behind = (function(*_moved(args, k, step * direction)) for step in (STEP, -STEP))
            slack = rtol * (np.abs(gradient).sum() / 10 + abs(value) / 100 + 0.01)
            assert abs(np.sum(gradient * direction) - (ahead - behind) / (2 * STEP)) <= slack, f"argument {k}"


def assert_second_derivative(function, *args):
    """Differentiates a function of the gradient. Its differences rest on first derivatives, which are tested apart."""
    first = grad(sot.jit(function, backend="numpy"), floats_among(args)[0])
    assert_gradient(lambda *values: np.sum(np.arctan(first(*values))), *args, rtol=1e-4)
