"""Compares gradients, and the tangents of forward mode, with central differences of the plain function."""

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


def assert_gradient(function, *args, backend="numpy", rtol=2e-5, may_retrace=False):
    """Also checks the value, what the call leaves in its arguments, and that it ran as one graph."""
    argnums, ours, theirs = floats_among(args), copy.deepcopy(args), copy.deepcopy(args)
    differentiated = value_and_grad(sot.jit(function, backend=backend), argnums)
    value, gradients = differentiated(*ours)
    np.testing.assert_allclose(value, function(*theirs), rtol=1e-11, atol=1e-13)
    for after, expected in zip(ours, theirs):
        np.testing.assert_allclose(after, expected, rtol=1e-11)
    assert may_retrace or differentiated.cache_info()[1:] == (1, 0, 0, 0)
    rng = np.random.default_rng(0)
    for k, gradient in zip(argnums, gradients):
        assert (type(gradient), np.shape(gradient)) == (type(args[k]), np.shape(args[k]))
        # An error in any element shows along a random direction.
        for direction in rng.uniform(-1, 1, (2, *np.shape(gradient))):
            ahead, behind = (function(*_moved(args, k, step * direction)) for step in (STEP, -STEP))
            slack = rtol * (np.abs(gradient).sum() / 10 + abs(value) / 100 + 0.01)
            assert abs(np.sum(gradient * direction) - (ahead - behind) / (2 * STEP)) <= slack, f"argument {k}"
    assert_tangent(function, args, gradients, backend, may_retrace)


def assert_tangent(function, args, gradients, backend, may_retrace):
    """Forward mode gives what the gradients do, leaves the same in the arguments, and runs as one graph."""
    argnums, ours, theirs = floats_among(args), copy.deepcopy(args), copy.deepcopy(args)
    rng = np.random.default_rng(1)
    tangents = [rng.uniform(-1, 1, np.shape(args[k])) for k in argnums]

    def along(args, tangents):
        def of_floats(*floats):
            given = dict(enumerate(args)) | dict(zip(argnums, floats))
            return function(*given.values())

        return sot.jvp(of_floats, [args[k] for k in argnums], tangents)

    jitted = sot.check_no_breakgraph(sot.jit(along, backend=backend))
    value, tangent = jitted(tuple(ours), tuple(tangents))
    np.testing.assert_allclose(value, function(*theirs), rtol=1e-11, atol=1e-13)
    for after, expected in zip(ours, theirs):
        np.testing.assert_allclose(after, expected, rtol=1e-11)
    assert may_retrace or jitted.cache_info()[1:] == (1, 0, 0, 0)
    terms = np.concatenate([gradient * each for gradient, each in zip(gradients, tangents)], axis=None)
    assert abs(tangent - terms.sum()) <= 1e-7 * np.abs(terms).sum() + 1e-12


def assert_second_derivative(function, *args, **options):
    """Differentiates a function of the gradient. Its differences rest on first derivatives, which are tested apart."""
    first = grad(sot.jit(function, backend="numpy"), floats_among(args)[0])
    assert_gradient(lambda *values: np.sum(np.arctan(first(*values))), *args, rtol=1e-4, **options)


def _slope(function, args, direction):
    """The derivative along a direction, or None if the two sides differ or do not settle."""

    def at(step):
        try:
            return function(*(x + step * d for x, d in zip(args, direction)))
        except (ValueError, ZeroDivisionError):
            return np.nan

    middle, step = at(0), 1e-5
    ahead, behind = ((4 * at(h) - at(2 * h) - 3 * middle) / (2 * h) for h in (step, -step))
    close = (at(step / 10) - at(-step / 10)) / (step / 5)
    return (
        close if max(abs(ahead - close), abs(behind - close)) < 1e-6 * (1 + abs(close)) and abs(close) < 1e4 else None
    )


def assert_right_where_smooth(function, gradient, args, *, ranks=False):
    """Each partial derivative that exists must be right. An error or a NaN is allowed only where one does not.

    Returns whether the function is smooth at this point. One that `ranks` its inputs need only be right if so, since
    three that tie share a gradient although no one of them can move it.
    """
    rng, ends = np.random.default_rng(0), np.cumsum([np.size(x) for x in args])
    flat = [*np.eye(ends[-1]), *rng.uniform(-1, 1, (2, ends[-1]))]
    directions = [[part.reshape(np.shape(x)) for part, x in zip(np.split(d, ends[:-1]), args)] for d in flat]
    slopes = [_slope(function, args, direction) for direction in directions]
    is_smooth = None not in slopes and np.allclose(np.array(flat) @ slopes[:-2], slopes, rtol=1e-5, atol=1e-5)
    if slopes.count(None) == len(slopes) or (ranks and not is_smooth):
        return False
    try:
        found = np.concatenate([np.ravel(x) for x in gradient(*args)])
    except sot.GradientError:
        if is_smooth:
            raise
        return False
    pairs = [(x, slope) for x, slope in zip(found, slopes) if slope is not None and (is_smooth or np.isfinite(x))]
    np.testing.assert_allclose(*np.reshape(pairs, (-1, 2)).T, rtol=1e-5, atol=1e-5, err_msg=f"at {args}")
    return is_smooth


def gradient_of(function, backend="numpy"):
    return grad(sot.jit(function, backend=backend))


def _units(x):
    return np.eye(x.size, dtype=x.dtype).reshape(-1, *x.shape)


def hessian_of(function, x):
    first = gradient_of(function)
    row = gradient_of(lambda x, unit: np.sum(first(x) * unit))
    return np.reshape([row(x, unit) for unit in _units(x)], x.shape * 2)


def central_differences(function, x):
    slopes = np.array([(function(x + STEP * unit) - function(x - STEP * unit)) / (2 * STEP) for unit in _units(x)])
    return slopes.reshape(x.shape + slopes.shape[1:])
