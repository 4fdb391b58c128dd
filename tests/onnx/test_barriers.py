"""A default session rewrites the model. Its results must stay NumPy's to the bit, where that is promised."""

import numpy as np
import pytest

from tests.onnx.exported import Exported

ONE, THIRD = np.ones(1, np.int8), np.float32(1 / 3)


def in_a_branch(x, s):
    return x * (1 / s) if x[0] > 0 else x


def shifted(x):
    """A product of matrices with one term in each sum, so that no order can matter."""
    return x @ np.eye(len(x), k=1, dtype=x.dtype)


FUNCTIONS = {
    "reciprocal": lambda x, s: (1 / s) * x,
    "reciprocal on the right": lambda x, s: x * np.reciprocal(s),
    "power": lambda x, s: x * s**-1,
    "one from outside": lambda x, s: (ONE / s) * x,
    "in a branch": in_a_branch,
    "of integers": lambda x, s: (1 // s.astype(int)) * (x * 9).astype(int),
    "scaled product": lambda x, s: shifted(x) * 0.1,
    "divided product": lambda x, s: shifted(x) / 3,
    "scaled operand": lambda x, s: shifted(x / 7) + shifted(s * 0.3),
    "scaled twice": lambda x, s: shifted(x * THIRD) * 0.7,
    "scaled transpose": lambda x, s: (x[None] / 7).T @ s[None],
    "narrowed": lambda x, s: x.astype(np.float16).astype(x.dtype) + s.astype(np.float32).astype(x.dtype),
    "truncated": lambda x, s: x.astype(np.int32).astype(x.dtype) + (s * 99).astype(int).astype(np.int8).astype(int),
    "chain": lambda x, s: (x * s + x) * s / 3,
}


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_default_session_keeps_the_bits(name, dtype):
    x, s = np.random.default_rng(0).uniform(1, 9, (2, 100)).astype(dtype)
    (got,) = Exported(FUNCTIONS[name], x, s)(x, s)
    np.testing.assert_array_equal(got, FUNCTIONS[name](x, s), strict=True)
