"""Compiled calls while other threads replace what they read. Without the GIL, a slip here is a crash."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sot
from sot.backends.native.support.interpreter import FREE_THREADED

pytestmark = pytest.mark.skipif(not FREE_THREADED, reason="`tools/platforms free-threaded` runs these")


def meanwhile(change, *calls, rounds=100):
    """Makes each call so many times on a thread of its own, while this one keeps changing things."""

    def repeat(call):
        for _ in range(rounds):
            call()

    with ThreadPoolExecutor(len(calls)) as executor:
        futures = [executor.submit(repeat, call) for call in calls]
        while not all(future.done() for future in futures):
            change()
    for future in futures:
        future.result()


def churn(items, make):
    """Frees the first items, gives their memory to strings of another length, and moves the list."""
    for k in range(20_000):
        items[k % 4] = make(k % 400)
        other = str(10_000 + k)
    items.extend(items[:1] * 500_000)
    del items[2000:]


def test_the_items_of_a_list_are_read_and_written():
    @sot.check_no_breakgraph
    def total_length(words, n):
        total = 0
        for i in range(n):
            total += len(words[i % 4])
        return total

    @sot.check_no_breakgraph
    def relabel(words, n):
        for i in range(n):
            words[i % 4] = str(100 + i % 900)

    def read():
        assert total_length(words, 100_000) == 300_000

    words = ["abc"] * 2000
    read(), relabel(words, 5000)
    meanwhile(lambda: churn(words, lambda k: str(100 + k)), read, lambda: relabel(words, 5000))
    assert {len(word) for word in words} == {3}


def test_a_guard_looks_through_a_list():
    jitted, numbers = sot.jit(lambda numbers: np.array(numbers).max()), [0.5] * 2000

    def call():
        try:
            assert 0.5 <= jitted(numbers) < 400
        except RuntimeError as error:
            # NumPy's own complaint about such a list.
            assert "Inconsistent object" in str(error)

    for _ in range(60):
        call()
    meanwhile(lambda: churn(numbers, lambda k: k + 0.5), call, rounds=3000)


def test_tables_and_filters_are_replaced():
    jitted, x = sot.jit(lambda x: (x * 2).sum()), np.arange(9.0)

    def call():
        assert {jitted(x) for _ in range(1000)} == {72}

    def change():
        jitted._tabled = None
        jitted._tabulate()
        warnings.resetwarnings()
        warnings.filterwarnings("ignore", category=UserWarning)

    call()
    with warnings.catch_warnings():
        meanwhile(change, call, call, call)
    assert jitted.cache_info()[:2] == (300_999, 1)


def test_threads_reach_a_callback_at_once():
    x = np.arange(9.0)[::-1]
    with ThreadPoolExecutor(4) as executor:
        for _ in range(10):
            jitted = sot.check_no_breakgraph(lambda x: np.sort(x * 2)[0] + 1)
            assert set(executor.map(jitted, [x] * 8)) == {1}
