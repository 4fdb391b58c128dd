"""A kernel that moves into the loop after it, for the sake of a wavefront."""

import pytest

from sot.loops.schedules.skew import skew
from tests.backends.native.compiler.test_loops import compiled_like_python, values
from tests.loops.stages import changes


def sweep(u, v, stop):
    for i in range(1, len(u) - 1):
        u[i, 1:-1] += u[i - 1, 2:] + u[i, 2:] + 1 / v[i, 1:-1]
        for j in range(1, stop):
            u[i, j] = (u[i, j] + u[i, j - 1]) / 5


def reads_behind(u):
    for i in range(1, len(u)):
        u[i, 1:] += u[i, :-1]
        for j in range(1, u.shape[1]):
            u[i, j] += u[i, j - 1] - u[i - 1, j]


def is_read_ahead(u):
    for i in range(1, len(u)):
        u[i, 1:-1] += u[i - 1, 1:-1]
        for j in range(1, u.shape[1] - 1):
            u[i, j] += u[i, j - 1] - u[i, j + 1]


def test_a_sweep_that_is_half_slices_runs_as_a_wavefront_if_the_lengths_agree():
    calls = [(values(20, 61), values(20, 61, spoil=x), stop) for x, stop in ((None, 60), (0, 60), (None, 50))]
    assert "skew" in compiled_like_python(sweep, *calls)


@pytest.mark.parametrize("function", [reads_behind, is_read_ahead])
def test_a_kernel_stays_if_its_order_would_show(function):
    assert not changes(skew, function, values(20, 61))
