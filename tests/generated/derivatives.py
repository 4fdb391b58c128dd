"""Compares forward mode, reverse mode and finite differences on generated programs. As a command, it runs many:

python -m tests.generated.derivatives --count 500
"""

import warnings
from random import Random
from unittest import mock

import numpy as np

import sot
from sot.transforms import jacobians
from tests.generated import arrays
from tests.generated.batches import Writer, run_checks
from tests.generated.check import library
from tests.transforms.autodiff import random_programs
from tests.transforms.autodiff.differences import central_differences


def in_mode(is_forward):
    return mock.patch.object(jacobians, "_is_forward", return_value=is_forward)


def compare(function, x, backend, source):
    """For a function from a vector to a vector. Gives whether differences could settle its Jacobian."""
    jitted, rng = sot.jit(function, backend=backend), np.random.default_rng(0)
    with in_mode(False):
        reverse = sot.jacobian(jitted)(x)
    with in_mode(True):
        forward = sot.jacobian(jitted)(x)
    direction, weights = rng.normal(size=x.size), rng.normal(size=len(reverse))
    tangent, cotangent = sot.jvp(jitted, (x,), (direction,))[1], sot.vjp(jitted, x)[1](weights)[0]
    slopes, value = central_differences(function, x).T, function(x)
    ahead = np.transpose([function(x + 1e-6 * unit) - value for unit in np.eye(x.size)]) / 1e-6
    if not np.allclose(ahead, slopes, rtol=1e-3, atol=1e-4 * (1 + np.abs(slopes).max())):
        return False
    scale = 1 + np.abs(reverse).max() + np.abs(value).max()
    for found, expected in ((forward, reverse), (tangent, reverse @ direction), (cotangent, weights @ reverse)):
        np.testing.assert_allclose(found, expected, rtol=1e-6, atol=1e-6 * scale, err_msg=source)
    np.testing.assert_allclose(reverse, slopes, rtol=1e-4, atol=1e-5 * scale, err_msg=source)
    return True


def _statements(seed):
    source, program, (a, b, m, s, order, n) = random_programs.random_program(seed, Writer)

    def function(x):
        """With what the program leaves in its arguments."""
        a, b, m = x[:10].copy(), x[10:20].copy(), x[20:40].reshape(2, 10).copy()
        return np.concatenate([np.ones(1) * program(a, b, m, x[40], order, n), a, b[::3], m[1]])

    return source, function, np.concatenate([a, b, m, s], axis=None)


def check_statements(seed, backend):
    source, function, x = _statements(seed)
    return compare(function, x, backend, source)


def check_hessian(seed, backend):
    source, function, x = _statements(seed)
    scalar = sot.jit(lambda x: np.sum(np.sin(function(x))), backend=backend)
    found, expected = sot.hessian(scalar)(x), central_differences(sot.grad(scalar), x)
    if not np.allclose(expected, expected.T, rtol=1e-5, atol=1e-5):
        return False
    np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, err_msg=source)
    return True


def check_chain(seed, backend):
    """A chain of NumPy calls, by the scale and the offset of each array of doubles that it takes."""
    random = Random(seed)
    source, example = arrays.write_program(random, random.randint(2, 4))
    is_double = [type(x) is np.ndarray and x.dtype == float for x in example]
    if "rng" in source or "random" in source or not any(is_double):
        return False
    exec(source, namespace := dict(vars(library)))
    program, given = namespace["program"], tuple(zip(example, is_double))

    def function(p):
        args = [x * p[0] + p[1] if varies else x.copy("K") if type(x) is np.ndarray else x for x, varies in given]
        results = [x for x in program(*args) if isinstance(x, np.ndarray | np.float64) and x.dtype == float]
        return np.concatenate([np.ravel(x) for x in [p, *results]])

    point = np.array([1.0123, 0.0456])
    with warnings.catch_warnings(action="ignore"):
        try:
            if not np.isfinite(central_differences(function, point)).all():
                return False
            sot.grad(sot.jit(lambda p: function(p).sum(), backend="numpy"))(point)
        except Exception:  # The moved elements do not suit the program, or it has no gradient.
            return False
        return compare(function, point, backend, source)


if __name__ == "__main__":
    checks = {"statements": check_statements, "hessians": check_hessian, "chains": check_chain}
    run_checks(__doc__, checks, "were smooth enough to compare")
