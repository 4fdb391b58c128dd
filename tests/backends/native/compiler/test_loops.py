import math

import numpy as np
import pytest

import sot
from sot.backends import native
from sot.backends.native.support import threads
from tests.backends.native.host.outcomes import outcome
from tests.loops.stages import applied, verified


def compiled_like_python(function, *calls):
    """Checks each call bit for bit, and returns the names of the passes that applied to the first graph."""
    graphs = []

    def backend(graph):
        graphs.append(graph)
        return native.compile_graph(graph)

    jitted = sot.jit(function, backend=backend)
    for args in calls:
        np.testing.assert_equal(outcome(jitted, args), outcome(function, args))
    assert jitted.cache_info().breaks == jitted.cache_info().fallbacks == 0
    return applied(verified(native.describe(graphs[0]).stages))


def values(*shape, spoil=None):
    x = np.random.default_rng(sum(shape)).uniform(0.5, 2, shape)
    if spoil is not None:
        x.flat[x.size * 2 // 3] = spoil
    return x


def smooth(u, v):
    n = len(u)
    for i in range(n):
        v[i] = u[i - 1] - 2 / u[i] + u[(i + 1) % n]


def clip_some(u, v):
    for i in range(len(u)):
        if u[i] > 1.7:
            v[i] = math.sqrt(u[i] - 1.7)
        elif i > 0 and u[i - 1] < 1:
            v[i] += math.sqrt(u[i])


def escape(u, v):
    for i in range(len(u)):
        z, n = complex(u[i], 0.1) * 0.2, 0
        while n < 30 and z.real * z.real + z.imag * z.imag < 4:
            z = z * z + float(u[i]) * 0.2
            n += 1
        v[i] = n


def energy(u, v):
    total, best, where = 0.0, -1.0, -1
    for i in range(len(v)):
        x = float(u[i])
        term = math.sqrt(x * x + 1) / (math.sqrt(x) + 3) / (x + 2)
        total += term
        if term > best:
            best, where = term, i
    return total, best, where


def reverse_and_refuse(u, v):
    for i in range(len(u)):
        if u[i] < 0:
            raise ValueError("negative")
        v[len(u) - 1 - i] = np.sqrt(u[i]) / (u[i] + 1) / u[i]


@pytest.mark.parametrize("function", [smooth, clip_some, escape, energy, reverse_and_refuse])
def test_lanes_leave_what_is_unusual_to_the_ordinary_loop(function):
    calls = [(values(75, spoil=spoil), values(75)) for spoil in (None, 0.0, -1.0, np.nan, np.inf, 1e308)]
    calls += [(values(3), values(3)), (values(75), values(50)), (values(50), values(75))]
    assert "speculate" in compiled_like_python(function, *calls)


def test_lanes_mind_stores_that_later_iterations_load():
    def shifted(x, gap):
        for i in range(20, 60):
            x[i + gap[0]] = x[i] * 0.5 + 1

    def by_shift(x, gaps):
        gap = int(gaps[0])
        for i in range(20, 60):
            x[i + gap] = x[i] * 0.5 + 1

    calls = [(values(90), np.array([gap])) for gap in (-25, -9, -1, 0, 1, 3, 7, 8, 15, 16, 40)]
    compiled_like_python(shifted, *calls)
    assert "speculate" in compiled_like_python(by_shift, *calls)


def histogram(x, weights, totals):
    for value, weight in zip(x, weights):
        if value < 1.9:
            totals[int((value - 0.7) / 0.3)] += weight


def deposit(x, weights, totals):
    for i in range(len(x)):
        cell = math.floor(x[i] / 0.5)
        totals[cell] += weights[i]
        totals[cell + 1] -= weights[i]
        x[i] = x[i] / 3


@pytest.mark.parametrize("function", [histogram, deposit])
def test_scattered_sums_are_added_in_order_and_undone_if_one_warns(function):
    spoils = (None, -1.0, -40.0, np.nan, -np.inf, -1e17, -1e300)
    calls = [(values(75, spoil=spoil), values(75), values(6)) for spoil in spoils]
    calls += [(values(75), values(75, spoil=spoil), values(6)) for spoil in (np.nan, np.inf)]
    calls += [(values(75), values(75) * 2e307, values(6)), (values(75), values(75), values(2))]
    calls += [(values(75), values(75), values(12)[::-2])]
    calls += [(values(75), np.full(75, 9, dtype), np.full(6, 50, dtype)) for dtype in (np.int8, np.uint8, np.float32)]
    assert "speculate" in compiled_like_python(function, *calls)


def test_a_histogram_that_the_loop_also_reads_stays_out_of_lanes():
    x = values(75)
    assert "speculate" not in compiled_like_python(histogram, (x, values(75), x))


def test_floats_of_any_size_become_ints_in_lanes():
    def rounded(x, out):
        for i in range(len(x)):
            out[i] = int(x[i] / 2) + math.floor(x[i] / 4) - round(x[i] / 8)

    edges = [sign * (2.0**power + step) for power in range(50, 57) for step in (-1, 0, 1) for sign in (1, -1)]
    calls = [(x, np.zeros(len(x), np.int64)) for x in (np.arange(-40.0, 40), np.array(edges), values(75, spoil=np.nan))]
    assert "speculate" in compiled_like_python(rounded, *calls)


@pytest.mark.parametrize("exponent", ["2", "0.5", "3", "0", "-1"])
def test_a_power_hides_no_warning_of_its_base(exponent):
    powers = eval(f"lambda x: sum((x[i] * 1e10) ** {exponent} for i in range(len(x)))")
    compiled_like_python(powers, *((values(40, spoil=spoil),) for spoil in (None, 1e300, -1e300, 1e200, -1.0)))


def test_a_recurrence_stays_out_of_lanes():
    def sweep(x):
        for i in range(1, len(x) - 1):
            x[i] = 0.5 * (x[i - 1] + x[i + 1])

    assert "speculate" not in compiled_like_python(sweep, (values(40),), (values(40, spoil=np.inf),), (values(2),))


def test_integers_overflow_in_lanes_as_they_do_alone():
    def scale(a, b, c):
        for i in range(len(a)):
            b[i] = a[i] + a[i] - 3
            c[i] = a[i] + b[i]

    plain, large = np.arange(70, dtype=np.int32), np.arange(70, dtype=np.int32)
    large[41] = 2**30 + 7
    assert "speculate" in compiled_like_python(scale, *((a, plain * 0, plain * 0) for a in (plain, large)))


def test_a_check_in_an_arm_that_is_not_taken_does_not_count():
    def halve(n):
        steps = 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
        return steps

    jitted = sot.jit(halve)
    assert (jitted(2**62), jitted.cache_info().exits) == (62, 0)
    assert (jitted(2**62 + 1), jitted.cache_info().exits > 0) == (halve(2**62 + 1), True)


def test_counters_are_followed_past_the_ends_of_an_array():
    def walk(x, start, steps):
        j, total = int(start[0]), 0.0
        for _ in range(steps):
            total += float(x[j] - x[j + 1])
            j -= 2
        return j, total

    starts = (30, 9, -1, 39, 2**63 - 1, -(2**63))
    compiled_like_python(walk, *((values(40), np.array([start]), n) for start in starts for n in (12, 50)))


@pytest.fixture
def two_threads():
    pool = threads.the_pool()
    before = pool.get_limit()
    pool.set_limit(2)
    yield
    pool.set_limit(before)


def accumulate(a, b, out):
    for i in range(len(a)):
        for k in range(a.shape[1]):
            scale = math.sqrt(a[i, k])
            for j in range(b.shape[1]):
                out[i][j] += scale / b[k, j] * a[i, k]


def test_threads_stop_at_the_right_iteration_and_warn_as_one_would(two_threads):
    calls = [(values(40, 24, spoil=spoil), values(24, 30), values(40, 30)) for spoil in (None, -1.0, 1e308)]
    a = values(40, 24, spoil=-1.0)
    a[-1, 0] = 1e308
    assert "parallelize" in compiled_like_python(accumulate, *calls, (a, values(24, 30), values(40, 30)))


def test_threads_check_the_rows_that_all_iterations_read(two_threads):
    def eliminate(a, pivots):
        k = int(pivots[0])
        for i in range(1, len(a)):
            for j in range(a.shape[1]):
                a[i, j] = (a[i, j] - 0.5 * a[k, j]) * 0.25 + a[k, j] * a[k, j] * 0.125

    assert "parallelize" in compiled_like_python(eliminate, *((values(160, 150), np.array([k])) for k in (0, 70)))


def test_rows_that_depend_on_each_other_stay_on_one_thread():
    def downwards(a):
        for i in range(1, len(a)):
            for j in range(a.shape[1]):
                a[i, j] = (a[i, j] - 0.5 * a[i - 1, j]) * 0.25 + a[i, j] * a[i, j] * 0.125

    assert "parallelize" not in compiled_like_python(downwards, (values(160, 150),))


def test_lists_are_read_and_grown_whatever_their_items():
    def running(items):
        totals, total = [], 0
        for item in items:
            total += item
            totals.append(total)
        return totals

    numbers = list(range(300))
    compiled_like_python(running, (numbers,), ([*numbers, 2**70, 1],), ([*numbers, 0.5, 1],))


def test_the_last_round_overlaps_and_updates_no_element_twice():
    def bump(u, v):
        for i in range(len(u)):
            u[i] += 1
            if u[i] > 2:
                v[i] *= 2

    assert "speculate" in compiled_like_python(bump, *((values(n), values(n)) for n in (45, 17, 31, 63)))
