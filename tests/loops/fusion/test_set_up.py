"""Long set-up code on small arrays stays with NumPy, if the loops after it dwarf it."""

import numpy as np
import pytest

import sot
from sot.loops.fusion.grouping import fuse
from sot.testing import assert_same_as_python
from tests.loops.stages import texts


def simulate(x, operations, steps):
    for k in (1.5,) * 32 if operations else (1.5,):
        x = np.sqrt(x * k + 1) * 0.9 - 0.5
    for _ in range(steps):
        x[1:] = 0.5 * (x[1:] + x[:-1])
    return x


@pytest.mark.parametrize(
    ("size", "is_long", "steps", "is_left"),
    [(100, True, 5000, True), (100, False, 5000, False), (100, True, 50, False), (30_000, True, 5000, False)],
)
def test_only_long_small_set_up_is_left_to_numpy(size, is_long, steps, is_left):
    def program(x, steps):
        return simulate(x, is_long, steps)

    _, after = texts(fuse, program, np.linspace(1, 2, size), steps)
    assert ("numpy sqrt" in str(after)) == is_left
    assert "numpy multiply(0.5" not in str(after)


def test_its_results_are_numpys():
    assert_same_as_python(simulate, np.linspace(1, 2, 100), True, 5000, breaks=0, ulps=0)


def masked(x):
    x[x > 0.3] *= 2
    mask = x < 0.5
    x[mask] = np.sqrt(x[mask]) + 1
    return x


def segments(x):
    return np.repeat(np.add.reduceat(x.reshape(50, 2), np.arange(0, 50, 10)), np.full(5, 10), axis=0).ravel()


def rows(x):
    return x.reshape(50, 2)[np.arange(50) % 2 == 0].ravel()


@pytest.mark.parametrize("step", [masked, segments, rows])
def test_set_up_that_the_lowering_rewrites(step):
    def program(x):
        y = step(x)
        return y, simulate(y + 1, True, 5000)

    assert_same_as_python(program, np.linspace(0, 1, 100), breaks=0)
    jitted = sot.jit(program)
    jitted(np.linspace(0, 1, 100))
    assert jitted.cache_info().exits == 0
