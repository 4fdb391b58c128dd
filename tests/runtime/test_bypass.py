import itertools

import numpy as np
import pytest

import sot
from sot.psdb import breakgraph, check_no_fallback, in_sot
from sot.runtime import bypass, dispatch
from sot.variables.state import limits

DETOURS = 64
CALLS = dispatch.PATIENCE + 2 * DETOURS
SMALL = np.arange(8.0)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Each reading takes a microsecond, and adding to the list makes time pass."""
    ticks, passed = itertools.count(), []
    monkeypatch.setattr(bypass, "DETOURS", DETOURS)
    monkeypatch.setattr(bypass, "perf_counter", lambda: next(ticks) * 2.0**-20 + sum(passed))
    return passed


def cost(jitted, *args, **kwargs):
    """The breaks, side exits and fallbacks of one call."""
    before = jitted.cache_info()
    jitted(*args, **kwargs)
    return tuple(new - old for new, old in zip(jitted.cache_info(), before))[2:]


def warmed(function, *args, decorator=sot.jit, **kwargs):
    jitted, expected = decorator(function), None
    for _ in range(CALLS):
        result = jitted(*args, **kwargs)
        expected = result if expected is None else expected
        assert np.array_equal(result, expected)
    return jitted


def breaking(x, n=1):
    breakgraph()
    return x * 2 + n


def test_small_calls_that_break_go_to_cpython_and_large_ones_do_not():
    jitted = warmed(breaking, SMALL, n=3)
    assert cost(jitted, SMALL, n=3) == cost(jitted, SMALL[:5], n=-7) == (0, 0, 1)
    assert jitted(SMALL, n=4).tolist() == breaking(SMALL, 4).tolist()
    for x, n in [(np.ones(1000), 3), (SMALL, 10**6), (SMALL.astype(int), 3)]:
        assert cost(jitted, x, n=n) == (1, 0, 0)
    assert len(sot.explain(jitted, SMALL, n=3).breaks) == 1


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


@pytest.mark.parametrize("rest", [np.exp, np.sum, lambda x: x @ x, lambda x: x * 1j, lambda x: x + in_sot()])
def test_graphs_that_may_give_other_bits_keep_their_calls(rest):
    def function(x):
        breakgraph()
        return rest(x)

    assert cost(warmed(function, SMALL), SMALL) == (1, 0, 0)


def test_a_checking_decorator_keeps_its_calls():
    assert cost(warmed(breaking, SMALL, decorator=check_no_fallback), SMALL) == (1, 0, 0)


def test_calls_that_turn_slow_go_back_to_graphs_that_give_the_same_bits(clock):
    state = {"seconds": 0.0, "rest": np.negative}

    def function(x):
        breakgraph()
        clock.append(state["seconds"]) if state["seconds"] else None
        return state["rest"](x)

    jitted = warmed(function, SMALL)
    state["seconds"] = 1.0
    costs = [cost(jitted, SMALL) for _ in range(9)]
    assert (costs[0], costs[-1]) == ((0, 0, 1), (1, 0, 0))
    breaks = jitted.cache_info().breaks
    state["rest"] = lambda x: x + in_sot()
    assert (jitted(SMALL).tolist(), jitted.cache_info().breaks) == (SMALL.tolist(), breaks + 1)


def test_cpython_keeps_calls_while_it_is_quicker_and_each_is_counted(clock):
    def function(x):
        breakgraph()
        return x + 1

    jitted = sot.jit(function)
    call = jitted._driver.call
    jitted._driver.call = lambda *args, **kwargs: clock.append(2.0**-16) or call(*args, **kwargs)
    for _ in range(2 * CALLS):
        jitted(SMALL)
    info = jitted.cache_info()
    assert info.breaks + info.fallbacks == 2 * CALLS
    assert info.breaks < CALLS
    assert jitted._served[dispatch.Served.BYPASSED] > CALLS / 2


def test_calls_with_much_else_to_do_stay_compiled(monkeypatch):
    monkeypatch.setattr(bypass, "_NEGLIGIBLE", 1e-7)
    jitted = warmed(breaking, SMALL)
    assert (jitted.cache_info().fallbacks, jitted._bypasses.open) == (0, [])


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
