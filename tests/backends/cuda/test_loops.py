import math

import numpy as np
import pytest

import sot
from sot.backends.cuda import iterations
from sot.testing import assert_same_as_python
from tests.backends.cuda.on_device import assert_on_device, count

rng = np.random.default_rng(0)
REFUSED = "a loop whose iterations fail a check or may overlap"


def escape_times(out, xs, ys):
    for i in range(len(ys)):
        y = ys[i]
        for j in range(len(xs)):
            z, n = 0j, 0
            while n < 30 and z.real * z.real + z.imag * z.imag < 4:
                z, n = z * z + complex(xs[j], y), n + 1
            out[i, j] = n
    return i, j, n


def test_nested_loops_are_one_kernel_and_leave_their_last_values(placed):
    args = np.zeros((20, 30), np.int32), np.linspace(-2, 1, 30), np.linspace(-1, 1, 20)
    assert_on_device(escape_times, *args)
    sot.jit(escape_times, device="cuda")(*args)
    assert count(placed, "kernel") == 1


def test_a_thread_runs_an_inner_sum_in_order_and_warns():
    def rows(out, m):
        for i in range(len(out)):
            total = 0.0
            for j in range(m.shape[1]):
                total += m[i, j] if m[i, j] > 0.5 else math.sqrt(m[i, j])
            out[i] = total / m[i, 0]

    m = rng.random((300, 20))
    m[7, 0] = 0
    assert_on_device(rows, np.zeros(300), m, ulps=0)


def test_a_failing_iteration_leaves_only_the_earlier_writes(placed):
    def look_up(x, table, k):
        x *= 2
        for i in range(len(x)):
            x[i] += 1 / table[k[i]]

    k = np.arange(600) % 19 + 1
    k[[300, 400]] = 20, 0
    assert_on_device(look_up, np.ones(600), np.arange(20.0), k, on_cpu=[REFUSED])


def test_a_long_while_loop_goes_back_to_the_host(monkeypatch):
    monkeypatch.setattr(iterations, "_MOST_ITERATIONS", 5)
    args = np.zeros((10, 10), np.int64), np.linspace(-2, 1, 10), np.linspace(-1, 1, 10)
    report = sot.explain(sot.jit(escape_times, device="cuda"), *args)
    assert REFUSED in report.summary and args[0].max() == 30


def shifted(a, b, row):
    for i in range(len(b)):
        a[i] = b[i] + a[row]


@pytest.mark.parametrize(
    ("start", "row", "on_grid"), [(300, 299, True), (300, 5, False), (300, -590, False), (1, 299, False)]
)
def test_iterations_that_meet_are_not_spread(start, row, on_grid, placed):
    x = rng.random(600)
    assert_same_as_python(
        sot.jit(shifted, device="cuda"), x, x[start : start + 200].copy() if start > 1 else x[1:201], row
    )
    assert bool(count(placed, "kernel")) == on_grid


def test_a_recurrence_is_spread_only_across_its_rows():
    def smooth(m):
        for i in range(m.shape[0]):
            for j in range(1, m.shape[1]):
                m[i, j] += 0.5 * m[i, j - 1]

    assert_on_device(smooth, rng.random((20, 30)), ulps=0)
