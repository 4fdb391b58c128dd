"""Rows that fill part of a vector. On AVX-512, LLVM 22 has miscompiled those that end two lanes into a register."""

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python
from tests.transforms.autodiff.differences import central_differences

ORDER, STEPS = np.array([4, 2, 8, 3, 6, 7, 5, 9, 1, 0]), 6


def simulate(a, b, m, s, order, n):
    c, t = np.sin(a * b), np.cos(s)
    if order[3] > 3:
        pass
    else:
        t = np.cos(b[c > 0.4321].sum())
    for i in range(n):
        a[i] = np.sin(a[i] + t)
        for j in range(n):
            b[:j] = np.sin(a[:j] * b.mean())
    for i in range(3):
        if order[i] > 3:
            m[1] = np.sin(np.sin(a[::-1] * np.sin(np.cos(m[1] + b[i]) * np.cos(np.sin(a * a[::-1]) + 0.7))) * b)
    for i in range(n):
        if order[i] % 2:
            m[:] = np.sin(m @ np.tri(10))
    return (c * b).sum() * b[3]


def test_the_last_lane_of_a_gradient():
    def function(x):
        a, b, m = x[:10].copy(), x[10:20].copy(), x[20:40].reshape(2, 10).copy()
        return np.concatenate([np.ones(1) * simulate(a, b, m, x[40], ORDER, STEPS), a, b[::3], m[1]])[15]

    x = np.append(np.random.default_rng(7008).uniform(0.2, 1, 40), 0.6)
    np.testing.assert_allclose(sot.grad(function)(x), central_differences(function, x), atol=1e-6)


@pytest.mark.parametrize("dtype", ["i8", "u8", "i4", "f8", "c16"])
def test_short_rows_at_any_stride(dtype):
    def function(x, out, n):
        a = x[:10]
        for i in range(n):
            out[i, :10] += a[::-1] * a
            out[i, 10:30:2] = a[::-1]
            out[i, 39:29:-1] += a + x[:20:2]

    assert_same_as_python(function, np.arange(20).astype(dtype), np.ones((300, 40), dtype), 300, breaks=0)
