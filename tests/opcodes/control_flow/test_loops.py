import collections
import inspect
import tracemalloc

import numpy as np
import pytest

import sot
from sot.graph import Op
from sot.psdb import breakgraph
from sot.testing import assert_same_as_python


def count(report, op):
    return sum(node.op is op for graph in report.graphs for node in graph.walk())


def smooth(u, steps):
    for _ in range(steps):
        for i in range(1, len(u) - 1):
            u[i] = 0.5 * (u[i - 1] + u[i + 1])
    return u


def test_many_sizes_and_trip_counts_share_three_traces(backend):
    jitted = sot.check_no_breakgraph(sot.jit(smooth, backend=backend))
    for k in range(100):
        np.testing.assert_array_equal(jitted(np.arange(k + 1.0) ** 2, k), smooth(np.arange(k + 1.0) ** 2, k))
    assert jitted.cache_info().traces <= 3
    assert jitted.cache_info().exits == 0


def test_the_graph_is_the_same_for_a_thousand_iterations_and_a_million():
    def decay(x, steps):
        for _ in range(steps):
            x = x * 0.5 + 1.0
        return x

    few, many = (sot.explain(decay, 3.0, steps) for steps in (1000, 1_000_000))
    assert str(few.graphs[0]) == str(many.graphs[0])
    assert count(many, Op.LOOP) == 1
    assert many.result == 2.0


def over_array_rows(m):
    total = np.zeros(m.shape[1])
    for row in m:
        total += row
    return total


def over_zip_and_enumerate(m):
    total = 0
    for k, (a, b) in enumerate(zip(m[0], reversed(m[1])), 3):
        total += k * a - b
    return total, k


def over_ndindex(m):
    for i, j in np.ndindex(m.shape):
        m[i, j] += i * j


def with_else_and_continue(m):
    found = []
    for row in m:
        for value in row:
            if value % 3 == 0:
                continue
            if value > 100:
                break
        else:
            found.append(row[0])
    return found


def returning_from_deep_inside(m):
    for i in range(len(m)):
        j = 0
        while j < m.shape[1]:
            if m[i, j] > 57:
                return i, j
            j += 1
    return None


def changing_type(m):
    best, total = None, 0
    for value in m[3]:
        total = max(0.0, value - 35) + total
        if best is None or value > best:
            best = value
    return best, total


def shrinking(m):
    left, rounds = m.ravel(), 0
    while len(left) > 1:
        left = left[left > left.min()][::2]
        rounds += 1
    return left, rounds


def growing(m):
    joined = m[0]
    for row in m:
        joined = np.concatenate([joined, row[:3]])
    return joined


def swapping_buffers(m):
    front, back = m[0], m[1]
    for _ in range(len(m) + 1):
        back[1:] = front[:-1] * 0.5
        front, back = back, front
    return front, back


def over_a_generator(m):
    def odd(values):
        for value in values:
            if value % 2:
                yield value

    return sum(value * value for value in odd(m[2]))


def writing_objects(m):
    state = {"total": 0.0, "count": 0}
    for value in m[1]:
        state["total"] += value
        state["count"] += 1
    return state


@pytest.mark.parametrize(
    "program",
    [
        *(over_array_rows, over_zip_and_enumerate, over_ndindex, with_else_and_continue, returning_from_deep_inside),
        *(changing_type, shrinking, growing, swapping_buffers, over_a_generator, writing_objects),
    ],
)
def test_a_loop_stays_a_loop(program, backend):
    m = np.arange(120.0).reshape(12, 10)
    assert_same_as_python(program, m, breaks=0, backend=backend)
    assert count(sot.explain(sot.jit(program, backend="numpy"), m), Op.LOOP)


def test_a_long_list_is_read_at_run_time(backend):
    def total(values):
        result = 0.0
        for value in values:
            result += value * value
        return result

    jitted = sot.jit(total, backend=backend)
    for size in (100, 5000):
        assert_same_as_python(jitted, [k / 4 for k in range(size)], breaks=0)
    assert jitted.cache_info().traces == 1
    assert_same_as_python(jitted, [0.5] * 50 + [3, np.float32(2)] + [0.5] * 50)
    assert_same_as_python(jitted, [0.5] * 50 + ["text"])


def test_a_loop_is_unrolled_where_python_needs_its_index(backend):
    def apply_all(functions, x):
        for k in range(len(functions)):
            x = functions[k](x)
        return x

    assert_same_as_python(
        apply_all, [np.abs, np.negative, lambda v: v + 1] * 4, np.arange(5.0), breaks=0, backend=backend
    )


@pytest.mark.parametrize("bad", ["index", "zero", "overflow", "assert"])
def test_a_side_exit_carries_on_from_the_right_iteration(bad, backend):
    def program(out, steps, log):
        big = 1
        for k in range(len(steps)):
            out[k] += 1
            log.append(k)
            assert steps[k] != 7, k
            big *= int(steps[k])
            out[k] += out[steps[k] % 64] + 12 // int(steps[k])
        return big

    steps = np.ones(30, np.int64)
    steps[17:20] = {"index": 40, "zero": 0, "overflow": 2**40, "assert": 7}[bad]
    jitted = sot.jit(program, backend=backend)
    assert_same_as_python(jitted, np.zeros(30), np.ones(30, np.int64), [], breaks=0)
    assert_same_as_python(jitted, np.zeros(30), steps, [])
    assert jitted.cache_info()[2:] == (0, 2, 0)


def test_a_rare_arm_returns_to_compiled_code(backend):
    def simulate(x, steps, seen):
        for step in range(steps):
            x[step % len(x)] += 1.0
            if step % 1000 == 0:
                breakgraph()
                seen.append(sot.psdb.in_sot())
        return x.sum(), sot.psdb.in_sot()

    jitted, seen = sot.jit(simulate, backend=backend), []
    assert jitted(np.zeros(10), 100_000, seen) == (100_000, True)
    assert seen == [True] * 100
    assert jitted.cache_info().breaks == 100
    assert jitted.cache_info().traces == 2


def test_a_loop_that_breaks_in_every_iteration_is_left_to_cpython(backend):
    def program(x, steps, depths):
        x = x * 2.0
        for step in range(steps):
            depths.add(len(inspect.stack(0)) if step % 20_000 == 0 else 0)
            breakgraph()
        return x + step, sot.psdb.in_sot()

    jitted, depths = sot.jit(program, backend=backend), set()
    jitted(np.ones(3), 10, set())
    tracemalloc.start()
    result, traced_afterwards = jitted(np.ones(3), 100_000, depths)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.tolist() == [100_001] * 3
    assert traced_afterwards
    assert len(depths - {0}) == 1
    assert peak < 8_000_000
    assert jitted.cache_info().breaks <= 4 and not jitted.cache_info().fallbacks


def test_a_loop_that_breaks_often_is_handed_over_during_the_call(backend):
    def program(x):
        total = 0.0
        for value in x:
            if value > 0:
                breakgraph()
            total += value
        return total

    jitted = sot.jit(program, backend=backend)
    assert jitted(np.ones(5000)) == 5000
    assert jitted.cache_info().breaks < 200
    mostly_quiet = np.where(np.arange(400_000) % 2000 == 0, 1.0, -1.0)
    jitted.cache_clear()
    assert jitted(mostly_quiet) == mostly_quiet.sum()
    assert jitted.cache_info().breaks == 200


@pytest.mark.parametrize(("size", "steps", "breaks"), [(9, 20, 0), (9, 300, 1), (50_000, 40, 41)])
def test_a_loop_that_carries_new_deques(size, steps, breaks):
    def program(x, steps):
        state = collections.deque([x])
        for step in range(steps):
            state = collections.deque([state[0] * 0.5 + step])
        return state

    jitted = sot.jit(program, backend="numpy")
    assert_same_as_python(jitted, np.ones(size), steps, breaks=breaks)
    assert jitted.cache_info().traces <= 4


def test_the_body_of_a_breaking_loop_is_compiled_if_it_is_heavy(backend):
    def program(x, steps):
        for _ in range(steps):
            x = x * 0.5 + 1.0
            breakgraph()
        return x

    assert_same_as_python(program, np.ones(50_000), 9, breaks=9, backend=backend)


def test_nested_unrolling_that_would_pass_the_limit_is_given_up_early(monkeypatch):
    def matches(a, b):
        count = 0
        for x in a:
            for y in b:
                count += x == y
        return count

    # The plain limit would be met with a fallback, and another reason.
    monkeypatch.setattr("sot.variables.state.limits.INSTRUCTIONS", 20_000)
    monkeypatch.setattr("sot.opcodes.control_flow.loops._CHEAP_STEPS", 1000)
    report = sot.explain(sot.jit(matches, backend="numpy"), "ab" * 50, "bc" * 50)
    assert report.result == 2500
    assert [each.reason.split(" would")[0] for each in report.breaks] == ["unrolling this loop"]


def test_a_gradient_follows_a_long_unrolled_loop_that_ends_early(monkeypatch):
    def doubled(x):
        for letter in "abcdefghijklmnopqrstuvwxyz" * 38:
            if letter == "u":
                break
            x = x * 2
        return x.sum()

    monkeypatch.setattr("sot.variables.state.limits.INSTRUCTIONS", 2000)
    monkeypatch.setattr("sot.opcodes.control_flow.loops._CHEAP_STEPS", 100)
    assert sot.grad(doubled)(np.ones(3)).tolist() == [2.0**20] * 3


def test_a_peeled_iteration_does_not_mislead_about_the_items_of_a_list(backend):
    def power(x):
        exponents = [n := 4]
        while True:
            n /= 2
            exponents.append(n)
            if n <= 2:
                break
        x = x**2
        for n in exponents[-2::-1]:
            x = x**2 + n % 2
        return x

    assert_same_as_python(power, np.arange(20.0), breaks=0, backend=backend)


def test_a_deep_nest_of_short_loops_is_not_unrolled_whole():
    def nest(x, out):
        for a in range(len(x)):
            for b in range(4):
                for c in range(4):
                    for d in range(4):
                        for e in range(2):
                            for f in range(2):
                                out[a, b] += x[c, d] * x[e, f]

    (graph,) = sot.explain(sot.jit(nest, backend="numpy"), np.ones((4, 4)), np.ones((4, 4))).graphs
    assert sum(node.op.name == "STORE" for node in graph.body.walk()) == 16
