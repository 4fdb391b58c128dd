"""Which calls go to the method compiler, and what users see of it."""

import functools
import heapq
import math
import random
import signal
import time
import unicodedata
from collections import Counter, deque

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python
from tests.methods.native import needs_known_layout

pytestmark = needs_known_layout


def served(function, *args):
    jitted = sot.jit(function)
    jitted(*args)
    return jitted._driver.methods is not None


def fib(n):
    return n if n < 2 else fib(n - 1) + fib(n - 2)


def smallest(items, count):
    heap = []
    for item in items:
        heapq.heappush(heap, item)
    return [heapq.heappop(heap) for _ in range(count)]


def flood(grid, start):
    steps, frontier = np.full(grid.shape, -1), deque([start])
    steps[start] = 0
    while frontier:
        y, x = frontier.popleft()
        for place in ((y + 1, x), (y, x + 1)):
            if max(place) < len(grid) and not grid[place] and steps[place] < 0:
                steps[place] = steps[y, x] + 1
                frontier.append(place)
    return steps


def orbit(x, steps):
    for _ in range(steps):
        x = 3.9 * x * (1 - x)
    return x


def timed_orbit(x, steps):
    time.perf_counter()
    return orbit(x, steps)


def smooth_and_count(u, steps):
    for _ in range(steps):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
    counts = Counter()
    for value in u.tolist():
        counts[int(value * 10)] += 1
    return counts


def quicksort(a):
    if len(a) < 2:
        return a
    return np.concatenate([quicksort(a[a < a[0]]), a[a == a[0]], quicksort(a[a > a[0]])])


def votes(rows):
    counts = Counter()
    for row in rows:
        counts[np.argmax(row)] += 1
    return counts


def valleys(heights):
    stack, depths = [], Counter()
    for height in heights:
        stack.append(height)
        if len(stack) > 2:
            depths[round(stack[-1] - stack[-3], 1)] += 1
            del stack[-3:-1]
    return depths


def areas(corners, faces):
    found = {}
    for a, b, c in faces:
        area = np.linalg.norm(np.cross(corners[b] - corners[a], corners[c] - corners[a]))
        found[min(a, b)] = found.get(min(a, b), 0.0) + area
    return found


def paths(grid, row):
    if row == len(grid):
        return 1
    total = 0
    for column in range(3):
        if grid[row, column : column + 2].sum() < 1:
            total += paths(grid, row + 1)
    return total


SCORES = np.random.default_rng(0).random((60, 4))
WORDS = [f"w{k % 17}" for k in range(100)]


@pytest.mark.parametrize(
    ("function", "args"),
    [
        (fib, (12,)),
        (quicksort, (SCORES[:, 0],)),
        (votes, (SCORES,)),
        (paths, (np.tile(SCORES[:7], 20), 0)),
        (valleys, (SCORES[:, 0],)),
        (areas, (SCORES[:, :3], np.argsort(SCORES, axis=0)[:, :3])),
        (smallest, (WORDS, 5)),
        (flood, (np.eye(9, k=2, dtype=bool), (0, 0))),
    ],
)
def test_recursion_and_tables_have_no_break(function, args):
    assert served(function, *args)
    assert_same_as_python(function, *args, breaks=0)
    checked = sot.check_no_breakgraph(function)
    for _ in range(60):
        np.testing.assert_equal(checked(*args), function(*args))
    assert checked.cache_info()[1:] == (1, 0, 0, 0)


def test_loops_of_numbers_keep_their_graphs():
    assert not served(orbit, 0.3, 1000)
    assert not served(timed_orbit, 0.3, 1000)


def test_the_rest_of_a_frame_follows_its_work_on_arrays():
    u, jitted = np.linspace(0, 1, 500) ** 2, sot.jit(smooth_and_count)
    for _ in range(8):
        assert jitted(u.copy(), 50) == smooth_and_count(u.copy(), 50)
    report = sot.explain(jitted, u, 50)
    assert report.graphs and "method compiler" in report.summary
    assert jitted._driver.methods.tier.units and not jitted.cache_info().fallbacks


def test_long_arrays_keep_their_graphs_beside_a_table():
    def peaks(u):
        counts = Counter()
        for _ in range(5):
            u = np.sqrt(u * u + 1)
            counts[int(u.max())] += 1
        return counts

    assert not served(peaks, np.ones(10_000))


def test_a_loop_of_opaque_calls_after_a_break_is_routed():
    def shuffled(costs, seed):
        rng, route, total = random.Random(seed), list(range(len(costs))), 0.0
        for _ in range(200):
            i, j = sorted(rng.sample(range(len(route)), 2))
            route = route[:i] + route[i:j][::-1] + route[j:]
            total += np.sqrt(costs[route[0]])
        return route, total

    jitted, costs = sot.jit(shuffled), np.arange(50.0)
    assert [jitted(costs, seed) for seed in range(6)] == [shuffled(costs, seed) for seed in range(6)]
    assert jitted._driver.methods.tier.units and not jitted.cache_info().fallbacks


def test_a_search_that_fills_a_small_array_is_routed():
    def latin(square):
        def fill(cells):
            if not cells:
                return True
            y, x = cells[0]
            for value in range(1, 6):
                if value not in square[y] and value not in square[:, x]:
                    square[y, x] = value
                    if fill(cells[1:]):
                        return True
                    square[y, x] = 0
            return False

        fill(list(zip(*np.where(square == 0))))
        return square.tolist()

    jitted = sot.jit(latin)
    assert [jitted(np.diag([1, 3, 5, 2, 4])) for _ in range(3)] == [latin(np.diag([1, 3, 5, 2, 4]))] * 3
    assert jitted._driver.methods.tier.units and not jitted.cache_info().breaks


def test_calls_whose_graphs_gain_nothing_go_on_in_the_method_compiler():
    def reached(links):
        seen, queue = {0}, deque([0])
        while queue:
            for other in np.nonzero(links[:, queue.popleft()])[0]:
                if other not in seen:
                    seen.add(other)
                    queue.append(other)
        return len(seen)

    jitted, links = sot.jit(reached), np.random.default_rng(0).random((100, 100)) < 0.05
    assert [jitted(links) for _ in range(24)] == [reached(links)] * 24
    assert jitted._driver.methods.tier.units and not jitted._driver.bypassed


def test_a_frame_is_routed_for_a_break_in_its_callee():
    def push(heap, value):
        heapq.heappush(heap, -value)
        return len(heap)

    def largest(u):
        for _ in range(50):
            u[1:] += u[:-1] / 64
        heap, sizes = [], 0
        for k in range(len(u)):
            sizes += push(heap, u[k])
        return heap, sizes

    jitted = sot.jit(largest)
    for size in (200, 200, 200, 300):
        assert jitted(np.arange(float(size))) == largest(np.arange(float(size)))
    assert jitted._driver.methods.tier.units


def test_arrays_in_the_place_of_lists_get_a_graph():
    def total(rows):
        found = 0
        for row in rows:
            found = found + row[0] * row[1]
        return found

    jitted = sot.jit(total)
    assert jitted([(k, 2) for k in range(50)]) == 2450
    assert sot.explain(jitted, np.ones((50, 2))).graphs


@sot.jit
def ackermann(m, n):
    return n + 1 if not m else ackermann(m - 1, ackermann(m, n - 1) if n else 1)


def test_a_decorated_function_calls_itself_natively():
    ackermann.cache_clear()
    assert [ackermann(2, 30) for _ in range(3)] == [63] * 3
    assert ackermann.cache_info() == (2, 1, 0, 0, 0)
    with pytest.raises(RecursionError):
        ackermann(-1, 1)


def test_a_check_names_what_cpython_runs():
    def drain(words, sinks):
        for word in words:
            sinks[len(word) % 1]()

    with pytest.raises(sot.BreakGraphError, match="perf_counter") as caught:
        sot.check_no_breakgraph(drain)(WORDS, [time.perf_counter])
    assert caught.value.lineno == drain.__code__.co_firstlineno + 2


def test_loops_that_keep_leaving_native_code_end_in_cpython(monkeypatch):
    monkeypatch.setattr("sot.methods.running.tier._SEARCH", 1000)

    def classes(words):
        for word in words:

            class Word:
                text = word

        return Word.text

    jitted = sot.jit(classes)
    assert [jitted(WORDS * 20) for _ in range(40)] == [WORDS[-1]] * 40
    assert jitted.cache_info().fallbacks and "keep leaving" in sot.explain(jitted, WORDS).summary


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
@pytest.mark.usefixtures("no_collections")
@pytest.mark.parametrize("function", [fib, lambda n: sum(len(WORDS[k % 9]) for k in range(1 << n) if k not in {0})])
def test_a_signal_handler_stops_native_code(function):
    def stop(*_):
        raise TimeoutError

    jitted, previous = sot.jit(function), signal.signal(signal.SIGALRM, stop)
    try:
        jitted(6)
        with pytest.raises(TimeoutError):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            jitted(60)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert jitted(6) == function(6)


def test_a_warning_names_the_users_line():
    def shrink(table, scale):
        for key in table:
            table[key] = table[key] / scale

    jitted = sot.jit(shrink)
    jitted(dict.fromkeys(range(50), np.float32(1)), 2)
    with pytest.warns(RuntimeWarning, match="divide") as caught:
        jitted(dict.fromkeys(range(50), np.float32(1)), 0)
    assert {(each.filename, each.lineno) for each in caught} == {(__file__, shrink.__code__.co_firstlineno + 2)}


@pytest.mark.parametrize("decorators", ["@sot.jit\n@functools.cache", "@functools.cache\n@sot.jit"])
def test_a_cached_recursion_is_native_in_either_order(decorators):
    names = {"sot": sot, "functools": functools, "__name__": "paths"}
    body = "def paths(i, j): return 1 if not i * j else (paths(i - 1, j) + paths(i, j - 1)) % 1009"
    exec(f"{decorators}\n{body}", names)
    layers = [names["paths"], names["paths"].__wrapped__]
    jitted, cached = layers if decorators.startswith("@sot") else layers[::-1]
    for _ in range(3):
        cached.cache_clear()
        assert names["paths"](90, 90) == math.comb(180, 90) % 1009
        assert cached.cache_info().misses == 91 * 91 - 1
    assert jitted.cache_info()[2:] == (0, 0, 0) and jitted.cache_info().hits < 5


def test_a_decorated_method_calls_itself_natively():
    class Stairs:
        @sot.jit
        def ways(self, n):
            return 1 if n < 2 else self.ways(n - 1) + self.ways(n - 2)

    assert [Stairs().ways(15) for _ in range(3)] == [987] * 3
    assert Stairs.ways.cache_info() == (2, 1, 0, 0, 0)


def test_code_that_loses_its_trial_goes_to_the_plain_function(monkeypatch):
    def copies(words):
        return [unicodedata.normalize("NFC", word) for word in words]

    clock = iter([0, 2, 0, 2, 0, 1, 0, 2, 0, 1])
    monkeypatch.setattr("sot.runtime.method_calls.time.thread_time", lambda: next(clock))
    jitted = sot.jit(copies)
    assert [jitted(WORDS) for _ in range(8)] == [copies(WORDS)] * 8
    assert jitted.cache_info().fallbacks == 2 and "slower" in sot.explain(jitted, WORDS).summary


def test_a_call_is_routed_when_it_starts_again_after_a_wrong_guess():
    def counting(count, least):
        for k in range(count):
            if k != 2:
                yield max(least, k) if k > least else k
        return count

    def transposing(n, xs, ys, grid):
        a, b, fuel, log = 1, n, 60, []
        stream = counting(n, 1)
        for i in range(n):
            for _ in xs:
                if (fuel := fuel - 1) < 0:
                    break
                grid = [list(row) for row in zip(*grid[:4], [1, 2, 3], [4, 5, 6])]
            stream = counting(2, sum(map(sum, grid)))
            if any(x > n for x in xs):
                if a < b:
                    a, b = b, sum(y * 2 for y in ys)
                else:
                    log.append(grid[7 % len(grid)][i % 3] - 2)
        return stream, log, fuel, a, b, grid

    args = 7, [-4, -4, -4, -4, 8], [12, 7, -4], [[k, 6, 2 * k] for k in range(8)]
    assert sot.jit(transposing)(*args)[1:] == transposing(*args)[1:]
