import functools
import math

import pytest

from tests.methods.native import assert_native, compiled, needs_known_layout, outcome

pytestmark = needs_known_layout


def wrapped(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@wrapped
@wrapped
def scaled(x, /, by=2, *, plus=0):
    return x * by + plus


def test_wrappers_make_nothing():
    def total(values):
        return sum(scaled(x) + scaled(x, 3) + scaled(x, plus=1, by=x) for x in values)

    calls = assert_native(total, ([1, 2],), ([1.5, 1 << 70],), ([None],), slow=["sum", "chain"])
    assert "new_dict" not in calls.tier.units[0][1].text


def test_sequences_and_dicts_of_the_run(without_retracing):
    def apply(rows, options):
        return [(scaled(*row, **options), math.hypot(*row, *[1.0] * (2 - len(row)))) for row in rows]

    rows = [[(1, 2, 3)], [()], ["ab"], [{1: 2}], [5], [[1.5], [2, 1]]]
    options = [{}, {"by": 3}, {"other": 1}, {1: 2}, {"x": 1}, [("plus", 1)], {"".join("plus"): 0.5}]
    cases = [(each, {"plus": 1}) for each in rows] + [([(1,), (1, 2)], each) for each in options]
    assert_native(apply, ([(1.0,), (2.0, 3.0)], {"plus": 1}), *cases, slow=["hypot"])


def test_a_dict_of_keywords(without_retracing):
    def options(first, **named):
        found = named.pop("b", 0), named.get("a"), named.get("z", 5), "b" in named, len(named), not named
        return found, first + 1, named, named

    def run(values):
        return [(options(x, b=x, a=2, c=x), options(first=x), options(1, a=x, **{"d": x})) for x in values]

    assert_native(run, ([1, 2],), ([2**63 - 1],), (["a"],))


def test_a_keyword_that_comes_twice():
    def run(count, named):
        return [scaled(k, by=1, **named) for k in range(count)]

    assert_native(run, (2, {"plus": 1}), (2, {"by": 1}))


def test_partials(without_retracing):
    def run(function, count):
        return [function(k, plus=1) for k in range(count)]

    others = [functools.partial(scaled, 1, 2), functools.partial(scaled, plus=3), functools.partial(dict, by=2), scaled]
    natively = compiled(run)
    for function in [functools.partial(scaled, by=2.5), functools.partial(scaled, by=7), *others]:
        assert outcome(lambda: natively(function, 3), ()) == outcome(lambda: run(function, 3), ())
    assert not natively.calls.tier.units[0][1].opaque


class Boxed:
    def __init__(self, first, second):
        self.total = first + second


@pytest.mark.parametrize("callee", [max, Boxed])
def test_an_error_in_spreading_names_the_callee(callee):
    def spread(rows):
        return [callee(*row) for row in rows]

    rows = [(1, 2), None]
    assert outcome(compiled(spread), (rows,)) == outcome(spread, (rows,))
