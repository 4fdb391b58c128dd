"""Recursion through `functools.lru_cache`."""

import functools
import gc

import pytest

from sot.methods.running import tier
from tests.methods.native import assert_native, compiled, needs_known_layout

pytestmark = needs_known_layout


@functools.cache
def steps(number, unit=1):
    if number == 13.5:
        raise ValueError(number)
    return 0 if number <= 1 else unit + steps(number // 2 if number % 2 == 0 else 3 * number + 1)


def test_a_global_cache():
    def total(numbers):
        steps.cache_clear()
        return [steps(number) for number in numbers], steps.cache_info()

    others = [([1, 1.0, True, 6.0, 6],), ([[1]],), ([4, 13.5],), ([1 << 70],)]
    assert_native(total, (list(range(40)),), *others, slow=["getattr", "cache_clear", "cache_info", "unknown"])


@pytest.mark.parametrize(("size", "typed"), [(None, False), (None, True), (4, False), (0, False)])
def test_a_cache_in_a_closure(size, typed):
    def count(rows, columns, size, typed):
        @functools.lru_cache(size, typed)
        def paths(row, column):
            return 1 if row == rows or column == columns else paths(row + 1, column) + paths(row, column + 1)

        return paths(0, 0), paths(0.0, 0), paths.cache_info()

    native = compiled(count)
    for kind in [(None, False)] * 2 + [(size, typed)] * 2:
        assert native(5, 6, *kind) == count(5, 6, *kind)
    assert "@function1" in native.calls.tier.units[0][1].text


def test_the_first_call_is_compiled_as_it_runs(monkeypatch):
    def total(count):
        return sum([steps(number) for number in range(count)]), steps.cache_info()

    monkeypatch.setattr(tier, "HOT", 2000)
    monkeypatch.setattr(tier, "_SEARCH", 200)
    steps.cache_clear()
    native = compiled(total)
    got = native(9000)
    assert any(point is not native.calls._start.point for point, _ in native.calls.tier.units)
    steps.cache_clear()
    assert got == total(9000)


def test_the_cache_gets_its_function_back():
    def fail(number):
        return steps(number)

    with pytest.raises(ValueError, match=r"13\.5"):
        compiled(fail)(13.5)
    assert steps.__wrapped__ in gc.get_referents(steps)


def test_an_argument_with_no_hash(without_retracing):
    @functools.cache
    def size(value, _):
        return 1

    def total(values):
        return [size(value, 0) for value in values]

    assert_native(total, ([(1, 2)],), ([(1, [])],))


class Stairs:
    @functools.cache  # noqa: B019
    def ways(self, count):
        return 1 if count < 2 else self.ways(count - 1) + self.ways(count - 2)


def test_a_cached_method():
    def climb(count):
        return Stairs().ways(count)

    assert_native(climb, (30,), (120,))


SEEN = []


@functools.lru_cache(8)
def bounded(number):
    SEEN.append(number)
    return 0 if number <= 1 else 1 + bounded(number // 2 if number % 2 == 0 else 3 * number + 1)


def test_a_bounded_cache_drops_the_least_recent(without_retracing):
    def total(numbers):
        bounded.cache_clear()
        SEEN.clear()
        return [bounded(number) for number in numbers], SEEN.copy(), bounded.cache_info()

    others = [([6, 6.0, True, 12],), ([5, 1 << 70, 5, 3 << 61],), ([4, None],), ([[]],)]
    assert_native(total, ([*range(12), 3, 6],), *others, slow=["getattr", "cache_clear", "cache_info", "unknown"])
