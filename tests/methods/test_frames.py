"""Calls, closures, generators, globals and exits."""

import gc
import sys
import threading
import traceback
import weakref

import pytest

from sot.methods.running import tier
from tests.methods.native import assert_native, compiled, needs_known_layout

pytestmark = needs_known_layout


def is_even(n):
    return True if n == 0 else is_odd(n - 1)


def is_odd(n):
    return False if n == 0 else is_even(n - 1)


def depth(n):
    return 0 if n == 0 else 1 + depth(n - 1)


def factorial(n):
    return 1 if n < 2 else n * factorial(n - 1)


def test_mutual_recursion():
    assert_native(is_even, (10,), (301,), (2.0,), (None,))


def test_a_result_outgrows_64_bits_deep_in_a_recursion():
    assert_native(factorial, (10,), (30,), (25,), (5,), (40,))


def test_runaway_recursion_raises():
    run = compiled(depth)
    assert run(5) == 5
    with pytest.raises(RecursionError, match="maximum recursion depth"):
        run(-1)
    assert run(500) == 500


def test_recursion_deeper_than_the_threads_stack():
    run, found, limit = compiled(depth), [], sys.getrecursionlimit()
    run(5)
    sys.setrecursionlimit(300_000)
    size = threading.stack_size(512 << 10)
    try:
        (thread := threading.Thread(target=lambda: found.append(run(200_000)))).start()
        thread.join()
    finally:
        threading.stack_size(size)
        sys.setrecursionlimit(limit)
    assert found == [200_000]


def test_closures_defaults_and_keywords():
    def count(items, step=1):
        total = 0

        def add(x, times=2, *more):
            nonlocal total
            total += x * times + len(more)

        for item in items:
            add(item)
            add(times=step, x=item)
            add(item, 1, None, None)
        return total, add

    assert_native(count, ([1, 2, 3],), ([1.5], 2), (["a"],), ([2**63],))


def pairs(n):
    for i in range(n):
        for j in range(i):
            yield i, 10 // (j - 4)


def test_a_generator_goes_on_after_an_exit():
    def gather(n, stop):
        found, source = [], pairs(n)
        for i, j in source:
            found.append(i * j)
            if i == stop:
                found.append(str(i))
                break
        for i, j in source:
            found.append(j)
        return found

    assert_native(gather, (4, -1), (4, 2), (7, -1), (7, 3))


def test_a_traceback_has_each_frame_once():
    def inner(items, k):
        return items[k] + len(items[k : k + 1])

    def outer(items, n):
        for k in range(n):
            inner(items, k)

    def lines(function, *args):
        with pytest.raises(Exception) as caught:
            function(*args)
        return [(x.name, x.lineno) for x in traceback.extract_tb(caught.tb) if x.name in ("inner", "outer")]

    run = compiled(outer)
    run([1, 2], 2)
    for args in (([1, 2], 3), ([1, None], 2)):
        assert lines(run, *args) == lines(outer, *args) != []


def test_a_handler_sees_the_state_at_the_error():
    def parse(texts):
        good = bad = 0
        for text in texts:
            try:
                good += 1
                good += float.fromhex(text)
            except ValueError:
                bad += 1
        return good, bad

    assert_native(parse, (["1", "2"],), (["1", "x", "3"],), ([None],), slow=["fromhex"])


SCALE = 2


def rescale(value):
    globals()["SCALE"] = value


def test_a_global_that_changes_during_a_call(monkeypatch):
    def scaled(n, at):
        total = 0
        rescale(2)
        for k in range(n):
            rescale(2 if k < at else k)
            total += SCALE
        return total

    monkeypatch.setitem(globals(), "SCALE", 2)
    assert_native(scaled, (5, 9), (5, 3), (5, 9), (9, 1), slow=["rescale"])


def test_a_callee_that_is_given_other_code():
    def double(x):
        return 2 * x

    def total(n):
        found = 0
        for k in range(n):
            found += double(k)
        return found

    run = compiled(total)
    assert run(4) == run(4) == 12
    double.__code__ = (lambda x: 3 * x).__code__
    assert run(4) == 18


def test_a_long_first_call_goes_native_half_way(monkeypatch):
    def total(n):
        found = []
        for i in range(n):
            for j in range(50):
                found.append(i * j)
        return found[n * 51 if n % 2 else 7], len(found)

    monkeypatch.setattr(tier, "HOT", 500)
    monkeypatch.setattr(tier, "_SEARCH", 200)
    run = compiled(total)
    assert run(400) == total(400)
    assert run.calls.tier.compiled == 1
    with pytest.raises(IndexError) as caught:
        compiled(total)(401)
    assert [x.line for x in traceback.extract_tb(caught.tb) if x.name == "total"] == [
        "return found[n * 51 if n % 2 else 7], len(found)"
    ]


def test_no_reference_is_kept_or_lost():
    class Token:
        pass

    def shuffle(items, n):
        last = None
        for k in range(n):
            items[0], items[1] = items[1], items[0]
            last = (items[k % 2], last if k % 3 else None)
        return items[n]

    run, token = compiled(shuffle), Token()
    before = sys.getrefcount(token)
    for n in (7, 7, 3, 9):
        run([token] * 8 + [Token()] * 2, n)
    with pytest.raises(IndexError):
        run([token, token], 5)
    gc.collect()
    assert sys.getrefcount(token) == before
    alive = weakref.ref(token)
    del token
    assert alive() is None


def test_a_loop_sees_another_thread():
    def wait(flags):
        spins = 0
        while not flags[0]:
            spins += 1
        return flags[0]

    run = compiled(wait)
    for _ in range(2):
        flags = [0]
        threading.Timer(0.01, flags.__setitem__, (0, 5)).start()
        assert run(flags) == 5
    assert run.calls.tier.units and not run.calls.tier.ticks


def test_exceptions_that_are_caught_stay_native():
    def tally(words, table):
        seen = []
        for word in words:
            try:
                table[word] += 1
            except KeyError:
                table[word] = 0
            try:
                seen.append(10 // int(word))
            except (ValueError, ZeroDivisionError) as error:
                seen.append((str(error), error.__traceback__.tb_lineno, error.__context__, sys.exception() is error))
                if word == "again":
                    raise
            finally:
                seen.append(sys.exception())
        return seen

    def handling(words, table):
        try:
            raise OSError("outer")
        except OSError:
            return tally(words, table)

    slow = ["getattr", "str", "exception", "unknown"]
    assert_native(
        tally, (["1", "x", "0", "1"], {}), (["again"], {}), ([None], {}), ([[]], {}), (["1"], None), slow=slow
    )
    run = compiled(handling)
    assert [repr(run(["x", "2"], {})) for _ in range(3)] == [repr(handling(["x", "2"], {}))] * 3
    assert sys.exception() is None
