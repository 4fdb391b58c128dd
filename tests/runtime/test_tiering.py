"""What CPython runs of a call that leaves its graph, and what is compiled all the same."""

import ctypes
import functools
import gc
import io
import itertools
import math
import sys
import time
from unittest import mock

import numpy as np
import pytest

import sot
from sot.psdb import breakgraph, check_no_fallback, in_sot
from sot.runtime import dispatch, hosting, notice, savings, tiering
from sot.testing import assert_same_as_python
from sot.variables.state import limits

CALLS = dispatch.PATIENCE + 2 * tiering.EXITS
SMALL, LARGE = np.linspace(1, 2, 8), np.linspace(1, 2, 50_000)


def cost(jitted, *args, **kwargs):
    """The breaks, side exits and fallbacks of one call."""
    before = jitted.cache_info()
    jitted(*args, **kwargs)
    return tuple(new - old for new, old in zip(jitted.cache_info(), before))[2:]


def warmed(function, *args, decorator=sot.jit, calls=CALLS, **kwargs):
    """Every call must give the same bits."""
    jitted = decorator(function)
    assert len({np.asarray(jitted(*args, **kwargs)).tobytes() for _ in range(calls)}) == 1
    return jitted


def breaking(x, n=1):
    breakgraph()
    return np.exp(x * 2 + n).sum()


@pytest.mark.parametrize("calls", [tiering.RUNS, CALLS])
def test_small_calls_that_break_go_to_cpython_and_large_ones_do_not(calls):
    jitted = warmed(breaking, SMALL, n=3, calls=calls)
    assert cost(jitted, SMALL, n=3) == cost(jitted, SMALL[:5], n=-7) == (0, 0, 1)
    assert jitted(SMALL, n=4) == breaking(SMALL, 4)
    assert [cost(jitted, LARGE, n=3) for _ in range(10)] == [(1, 0, 0)] * 10
    assert len(sot.explain(jitted, SMALL, n=3).breaks) == 1


def test_large_calls_do_not_decide_for_small_ones():
    jitted = warmed(breaking, LARGE, calls=6)
    assert [jitted(SMALL) for _ in range(6)] == [breaking(SMALL)] * 6
    assert cost(jitted, SMALL) == (0, 0, 1)


def test_the_arrays_of_an_instance_count_among_the_sizes():
    class Holder:
        def __init__(self, x):
            self.x = x

    jitted = warmed(lambda holder: breaking(holder.x), Holder(SMALL))
    assert (cost(jitted, Holder(SMALL)), cost(jitted, Holder(LARGE))) == ((0, 0, 1), (1, 0, 0))


def test_side_exits_on_most_calls_go_to_cpython_and_rare_ones_do_not():
    def pick(x, i):
        try:
            return (x + 1)[i[0]]
        except IndexError:
            return -1

    assert cost(warmed(pick, SMALL, np.array([9])), SMALL, np.array([9])) == (0, 0, 1)
    jitted = sot.jit(pick)
    for k in range(4 * CALLS):
        jitted(SMALL, np.array([0 if k % 4 else 9]))
    assert jitted.cache_info()[3:] == (CALLS, 0)


@pytest.mark.parametrize("rest", [lambda x: np.einsum("i,i", x, x), lambda x: x + in_sot()])
def test_graphs_that_may_give_other_bits_keep_their_calls(rest):
    def function(x):
        breakgraph()
        return rest(x)

    assert cost(warmed(function, SMALL), SMALL)[2] == 0


def test_a_checking_decorator_keeps_its_calls():
    assert cost(warmed(breaking, SMALL, decorator=check_no_fallback), SMALL) == (1, 0, 0)


def test_a_full_cache_counts_each_call_once(monkeypatch):
    monkeypatch.setattr(limits, "TRACES", 2)
    jitted = sot.jit(lambda x, kind: np.exp(x.astype(kind)))
    for kind in ["f8", "f4", *["f2", "f8"] * CALLS]:
        assert jitted(SMALL, kind).dtype == kind
    assert jitted.cache_info() == (CALLS, 2, 0, 0, CALLS)
    assert jitted._native_fallbacks > CALLS / 2


@pytest.mark.parametrize(
    ("function", "is_plain"),
    [
        (lambda x: np.sort(x), True),
        (lambda x: np.sort(x.argsort())[::2], True),
        (lambda x: x, True),
        (lambda x: np.sort(x) + 1, False),
        (lambda x: (np.sort(x), in_sot())[1], False),
        (lambda x: np.sort(x)[sum(k % 2 for k in (1, 2, 3) * 20) - 40], False),
    ],
)
def test_a_trace_that_gains_nothing_is_served_by_the_function(function, is_plain):
    jitted = warmed(function, SMALL)
    assert jitted._driver.caches[1].entries[0].gains_nothing == is_plain
    assert jitted.cache_info() == (CALLS - 1, 1, 0, 0, 0)


def work(x, seen):
    """A heavy step, which counts how often it runs compiled."""
    for k in range(len(x)):
        x[k] = 0.5 * x[k] + 1
    seen[0] += in_sot()


def over_an_outside_iterator(x, seen, steps):
    for _ in itertools.takewhile(bool, iter(io.BytesIO(b"x\n" * steps).readline, b"")):
        work(x, seen)


def with_a_break_at_the_top(x, seen, steps):
    for _ in range(steps):
        breakgraph()
        work(x, seen)


def among_light_fragments(x, seen, steps):
    table = {}
    for step in range(steps):
        table[str(eval("step"))] = eval("1")
        work(*[x, seen][: eval("2")])
        table.pop(str(eval("step")))


def with_a_break_among_the_arguments(x, seen, steps):
    class Worker:
        def run(self, x, seen):
            work(x, seen)

    worker = Worker()
    for _ in range(steps):
        breakgraph()
        worker.run(eval("x"), seen)


def in_a_rare_arm(x, seen, steps):
    for step in range(100 * steps):
        breakgraph()
        if step % 100 == 99:
            work(x, seen)


def after_an_overflow(x, seen, steps):
    seen[1] = len(str(steps**30))
    for _ in range(steps):
        work(x, seen)


def called_after_an_overflow(x, seen, steps):
    def repeat():
        for _ in range(steps):
            work(x, seen)

    seen[1] = steps**30 % 7
    repeat()


def with_a_side_exit_in_one_iteration(x, seen, steps):
    for step, factor in enumerate(np.arange(steps)):
        work(x, seen)
        seen[1] = (int(factor == 5) * 2**62 * (step + 4)) % 7


def with_an_exception_in_each_iteration(x, seen, steps):
    for step in range(steps):
        work(x, seen)
        try:
            seen[step + 5] = 1
        except IndexError:
            seen[1] += 1


def with_an_overflow_before_each_step(x, seen, steps):
    state = 1
    for _ in range(steps):
        state = (state * 6364136223846793005 + 1) % 2**64
        seen[1] += state % 7
        work(x, seen)


def with_an_exception_before_each_step(x, seen, steps):
    for step in range(steps):
        try:
            seen[step + 5] = 1
        except IndexError as error:
            seen[1] += len(str(error))
        work(x, seen)


def over_many_objects(x, seen, steps):
    for each in [functools.partial(work, x) for _ in range(steps)] + [eval("len")] * 2000:
        each(seen)


def in_a_comprehension(x, seen, steps):
    return [work(x, seen) for _ in range(steps) if eval("True")]


def inside_with(x, seen, steps):
    for _ in range(steps):
        with io.StringIO() as stream:
            stream.write("a")
            work(x, seen)


@pytest.mark.parametrize(
    "program",
    [
        *(over_an_outside_iterator, with_a_break_at_the_top, among_light_fragments, with_a_break_among_the_arguments),
        *(in_a_rare_arm, after_an_overflow, called_after_an_overflow, with_a_side_exit_in_one_iteration),
        *(with_an_exception_in_each_iteration, over_many_objects, in_a_comprehension, inside_with),
        *(with_an_overflow_before_each_step, with_an_exception_before_each_step),
    ],
)
def test_a_heavy_step_is_compiled_whatever_is_around_it(program):
    jitted, steps = sot.jit(program), 50
    program(expected := np.zeros(2000), marks := np.zeros(2, int), steps)
    for _ in range(tiering.RUNS + 2):
        jitted(x := np.zeros(2000), seen := np.zeros(2, int), steps)
        assert (x == expected).all() and seen.tolist() == [steps, marks[1]]


def test_a_light_loop_goes_to_cpython_and_what_follows_it_does_not():
    def program(x, seen, steps):
        for step in range(steps):
            breakgraph()
            seen[1] += step
        work(x, seen)

    with np.errstate(all="ignore"):
        report = sot.explain(program, np.zeros(2000), seen := np.zeros(2, int), 100_000)
    assert seen.tolist() == [1, sum(range(100_000))] and len(report.breaks) == 1
    runs = []
    token = sot.runtime.watching.observer.set(runs.append)
    sot.jit(program)(np.zeros(2000), seen, 100_000)
    sot.runtime.watching.observer.reset(token)
    assert sum(isinstance(event, sot.runtime.watching.Ran) for event in runs) < 100


def test_work_that_starts_small_and_grows_stays_compiled():
    def triangle(x, seen):
        for i in range(len(x)):
            breakgraph()
            work(x[:i], seen)

    sot.jit(triangle)(np.zeros(600), seen := np.zeros(1, int))
    assert seen[0] == 600


def test_a_loop_that_carries_a_huge_int_is_left_to_cpython():
    def factorial(n):
        product = 1
        for k in range(1, n):
            product *= k
        return product

    jitted = sot.jit(factorial)
    assert_same_as_python(jitted, 2000)
    assert jitted.cache_info().traces < 10 and not sot.explain(jitted, 2000).opaque_calls


def test_a_recursion_on_data_is_a_break_that_leaves_the_rest_compiled():
    def depth(parents, node):
        return 0 if parents[node] < 0 else 1 + depth(parents, parents[node])

    def program(x, seen, parents):
        seen[1] = depth(parents, len(parents) - 1)
        work(x, seen)

    sot.jit(program)(np.zeros(2000), seen := np.zeros(2, int), np.arange(-1, 200))
    assert seen.tolist() == [1, 200]


def test_a_fallback_does_not_read_a_long_list():
    jitted = sot.jit(lambda rows, x: x[rows[int(x[0])][0]] is x[np.array(rows)[0, 0]] * 1)
    jitted([(k, k) for k in range(2000)], np.zeros(3))
    (entry,) = jitted._driver.caches[2].entries
    assert entry.trace.graph or not any("satisfies" in str(guard) for guard in entry.trace.guards)


def test_a_jitted_generator_is_compiled_and_is_still_a_generator():
    def steps(x, seen, count):
        try:
            for step in range(count):
                work(x, seen)
                count = (yield step, x[0]) or count
            yield from "ab"
        except KeyError:
            yield "caught"
        finally:
            seen[1] += 1
        return count

    def use(function):
        x, seen = np.zeros(2000), np.zeros(2, int)
        whole, thrown, dropped = (function(x, seen, 10) for _ in range(3))
        results = [whole.__name__, next(whole), whole.send(7), *itertools.islice(whole, 10)]
        with pytest.raises(StopIteration) as stop:
            next(whole)
        results += [stop.value.value, next(thrown), thrown.throw(KeyError), list(thrown), next(dropped)]
        del dropped
        return results, seen

    (got, seen), (expected, _) = use(sot.jit(steps)), use(steps)
    assert got == expected and seen.tolist() == [12, 3]
    with pytest.raises(TypeError, match="count"):
        sot.jit(steps)(SMALL, None)


def test_a_light_generator_comes_to_be_the_plain_one():
    def count(n):
        yield from range(3)
        for k in range(n):
            yield k * 2

    jitted = sot.jit(count)
    assert all(list(jitted(50)) == list(count(50)) for _ in range(tiering.RUNS))
    assert jitted(50).gi_code is count.__code__


def test_a_callback_from_c_is_compiled_and_keeps_its_identity():
    def program(x, seen):
        def key(item):
            work(x, seen)
            return item

        cached = functools.reduce(max, eval("[key]"))
        return eval("min")([3, 1, 2], key=key), cached is key, eval("list")(eval("map")(abs, [1]))

    assert sot.jit(program)(np.zeros(2000), seen := np.zeros(1, int)) == (1, True, [1])
    assert seen[0] == 3


def test_a_callback_that_python_code_calls_plainly_is_compiled():
    integrate = pytest.importorskip("scipy.integrate")

    def program(x, seen):
        return integrate.solve_ivp(lambda t, y: work(x, seen) or -y, (0, 1), [1.0], method="LSODA").nfev

    assert sot.jit(program)(np.zeros(2000), seen := np.zeros(1, int)) == seen[0] > 10


def test_a_class_that_each_call_defines_is_not_traced_for_ever():
    jitted = sot.jit(with_a_break_among_the_arguments)
    traces = []
    for _ in range(12):
        jitted(x := np.zeros(2000), np.zeros(2, int), 3)
        traces.append(jitted.cache_info().traces)
        assert x[0] == 1.75
    assert traces[-1] == traces[5]


@pytest.mark.parametrize("function", sorted(savings._EXACT_IN_MATH, key=str), ids=lambda function: function.__name__)
def test_the_functions_of_math_that_count_as_exact_are(function):
    arity = 2 if function in (math.fmod, math.copysign, math.atan2) else 1

    def apply(x, out):
        for i in range(len(x)):
            out[i] = function(*(float(x[i]), 0.37)[:arity])

    assert_same_as_python(apply, np.random.default_rng(0).random(3000), np.zeros(3000), breaks=0, ulps=0)


def test_a_light_fragment_is_not_handed_back_for_ever_where_a_heavy_one_started(monkeypatch):
    def program(x, seen, is_heavy, steps):
        for _ in range(steps):
            breakgraph()
            if is_heavy[0]:
                work(x, seen)

    jitted, seen = sot.jit(program), np.zeros(1, int)
    jitted(np.zeros(2000), seen, [True], 5000)
    monkeypatch.setattr(hosting, "hand_over", spy := mock.Mock(wraps=hosting.hand_over))
    jitted(np.zeros(2000), seen, [False], 5000)
    assert spy.call_count < 100 and seen[0] == 5000


def test_big_ints_that_vary_share_a_trace():
    def program(x, seen, seed):
        seen[1] = seed % 1000
        work(x, seen)

    jitted, seen = sot.jit(program), np.zeros(2, int)
    for seed in range(2**70, 2**70 + 20):
        jitted(np.zeros(2000), seen, seed)
        assert seen[1] == seed % 1000
    assert seen[0] == 20 and jitted.cache_info().traces <= 3


def test_a_callback_may_raise_and_is_plain_again_afterwards():
    integrate = pytest.importorskip("scipy.integrate")
    x, seen = np.zeros(500), np.zeros(1, int)

    def integrand(t):
        work(x, seen)
        if t > 1.5:
            raise KeyError(t)
        return t * t

    jitted = sot.jit(lambda top: integrate.quad(integrand, 0, top)[0])
    assert jitted(1.0) == pytest.approx(1 / 3) and seen[0] == 21
    with pytest.raises(KeyError):
        jitted(2.0)
    seen[0] = 0
    assert integrate.quad(integrand, 0, 1)[0] == pytest.approx(1 / 3) and seen[0] == 0


def test_cpython_runs_a_loop_of_solvers_with_their_callbacks_compiled():
    integrate = pytest.importorskip("scipy.integrate")
    seen, made = np.zeros(1, int), []

    def sweep(tops):
        areas = []
        for top in tops:

            def integrand(t):
                seen[0] += in_sot()
                return (t * t + top * t - 3) * (t - top)

            made.append(integrand)
            areas.append(integrate.quad(integrand, 0, b=top)[0])
        return areas

    jitted, tops = sot.jit(sweep), np.linspace(1, 2, 50)
    results = [jitted(tops) for _ in range(5)]
    before, seen[0] = jitted.cache_info().breaks, 0
    results.append(jitted(tops))
    assert seen[0] == 21 * len(tops) and jitted.cache_info().breaks - before < 3
    assert integrate.quad(made[-1], 0, 1) and results == [sweep(tops)] * 6 and seen[0] == 21 * len(tops)


def test_a_slow_compile_says_so_on_a_terminal_alone(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    def slow(graph):
        deadline = time.monotonic() + (60 if stream.isatty() else 0.1)
        while not stream.getvalue().endswith("\n") and time.monotonic() < deadline:
            time.sleep(0.01)
        return sot.backends.resolve("numpy")(graph)

    monkeypatch.setattr(notice, "SECONDS", 0.01)
    for stream, count in ((Terminal(), 1), (io.StringIO(), 0)):
        monkeypatch.setattr("sys.stderr", stream)
        sot.jit(work, backend=slow)(np.zeros(9), np.zeros(1))
        assert stream.getvalue().count("compiling work()") == count


def test_a_loop_of_calls_goes_to_the_function_after_one_run():
    def gaps(stamps):
        count = 0
        for k in range(1, len(stamps) if len(stamps) < 100 else 1):
            count += stamps[k] - stamps[k - 1] > 2
        return count

    def windows(x):
        return [np.sort_complex(x[k : k + 3])[1] for k in range(20)]

    stamps = np.cumsum(np.arange(50) % 5).astype(np.clongdouble)
    for function, given in (gaps, stamps), (windows, np.cos(np.arange(30))):
        jitted, callers = sot.jit(function), []
        jitted(given)
        sys.setprofile(lambda frame, event, _, callers=callers: callers.append(frame.f_code))
        try:
            result = jitted(given)
        finally:
            sys.setprofile(None)
        assert function.__code__ in callers
        assert result == function(given)
        assert jitted.cache_info() == (1, 1, 0, 0, 0)
    assert jitted(given[:21]) == windows(given[:21])
    assert jitted.cache_info().traces == 2


def test_fragments_that_keep_meeting_new_keys_are_soon_left_to_cpython():
    def totals(rows):
        sums, counts = {}, {}
        for name, amount in rows:
            sums[name] = sums.get(name, 0.0) + amount
            counts[name, amount > 5] = counts.get((name, amount > 5), 0) + 1
        return {name: [total, sum(n for (key, _), n in counts.items() if key == name)] for name, total in sums.items()}

    rows, jitted = [(f"S{k * 7 % 150}", float(k % 11)) for k in range(3000)], sot.jit(totals)
    for _ in range(tiering.RUNS + 2):
        assert jitted(rows) == totals(rows)
    assert jitted.cache_info().traces < 20


def test_callbacks_leave_no_classes_for_the_collector():
    def weigh(x):
        for i in range(1, len(u)):
            u[i] = 0.5 * (u[i] + u[i - 1])
        return x + (time.time() < 0)

    u, jitted = np.ones(1000), sot.jit(lambda: sorted([6, 5, 4, 3, 1, 2], key=weigh))
    for _ in range(3):
        jitted()
    gc.collect()
    before = len(ctypes._CFuncPtr.__subclasses__())
    assert jitted() == [1, 2, 3, 4, 5, 6]
    assert len(ctypes._CFuncPtr.__subclasses__()) == before


def test_a_side_exit_before_the_work_of_a_loop_does_not_hide_that_work():
    made = sot.disable(lambda: type("Mortal", (), {"__del__": lambda self: None, "gain": 0.5})())

    def run(u):
        for _ in range(10):
            gain = made().gain
            for i in range(1, len(u)):
                u[i] = gain * (u[i] + u[i - 1])

    jitted = sot.jit(run)
    jitted(np.ones(5000))
    exits = jitted.cache_info().exits
    jitted(np.ones(5000))
    assert jitted.cache_info().exits > exits


def test_a_fragment_that_needs_trace_after_trace_leaves_the_loop_in_it_compiled():
    def run(u):
        seen, compiled = set(), 0
        for k in range(100):
            seen.add(k)
            for i in range(1, len(u)):
                u[i] = 0.5 * (u[i] + u[i - 1])
                compiled += in_sot()
        return compiled

    assert sot.jit(run)(np.ones(2001)) == 100 * 2000


def test_a_key_made_of_the_counter_leaves_the_loops_around_it_compiled():
    def run(u):
        history, compiled = {}, 0
        for k in range(60):
            for i in range(1, len(u)):
                u[i] = 0.5 * (u[i] + u[i - 1])
                compiled += in_sot()
            history[k] = u[3]
            for i in range(1, len(u)):
                u[i] = 0.25 * (u[i] + u[i - 1])
                compiled += in_sot()
        return compiled, list(history)

    assert sot.jit(run)(np.ones(2001)) == (2 * 60 * 2000, list(range(60)))


def test_a_key_made_of_two_counters_leaves_the_loop_after_it_compiled():
    def run(u):
        history, compiled = {}, 0
        for k in range(60):
            for j in range(2):
                history[k, j] = u[3]
                for i in range(1, len(u)):
                    u[i] = 0.5 * (u[i] + u[i - 1])
                    compiled += in_sot()
        return compiled, len(history)

    assert sot.jit(run)(np.ones(2001)) == (2 * 60 * 2000, 120)


def halves(x, depth):
    for _ in range(3):
        x = x * 1.01 + 1
    compiled = int(sot.psdb.in_sot())
    if len(x) < 2 or not depth:
        return compiled, 1
    below = [halves(x[x > x.min()], depth - 1)]
    return compiled + below[0][0], 1 + below[0][1]


def test_a_recursion_with_loops_is_compiled_at_each_level_up_to_a_depth():
    jitted, x = sot.jit(halves), np.arange(50_000.0)
    assert jitted(x, 20) == (21, 21)
    compiled, calls = jitted(x, 300)
    assert calls == 301 and 24 < compiled < 200
