"""Tuples, starred arguments and dicts whose length depends on array data."""

import copy
import math
import operator

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

X = np.random.default_rng(0).random((40, 14))
LABELS = np.random.default_rng(0).integers(0, 20, 60)


def ends(items):
    first, *middle, last = items
    return first, middle, last


TRACED_ON_TUPLES = [
    lambda t: t,
    lambda t: (len(t), bool(t), t[0], t[-1], t[2:], sum(t), max(t), list(t), sorted(t), type(t)),
    lambda t: ((0, *t), t + (1.0,), t + t),
    lambda t: (t == (1, 2), t != [1], t[3] in t),
    lambda t: [x * 2 for x in reversed(t)],
    lambda t: np.array(t) * 2,
    lambda t: (math.hypot(*t), min(*t)),
    ends,
]
OTHERS_ON_TUPLES = [
    copy.deepcopy,
    hash,
    lambda t: t < t[1:],
    str,
    set,
    lambda t: {t: 1},
    lambda t: t * 2,
    lambda t: "%s" % t,  # noqa: UP031
    lambda t: t.index(t[2]),
    lambda t: t[1000],
    lambda t: isinstance(1, t),
    lambda t: operator.setitem(t, 0, 1),
    lambda t: list(zip(t, t[2:])),
    lambda t: (lambda *args: len(args))(*t),
]


@pytest.mark.parametrize("use", TRACED_ON_TUPLES + OTHERS_ON_TUPLES)
@pytest.mark.parametrize("make", [lambda x: tuple(x[x > 0.2]), lambda x: tuple(float(v) for v in x if v > 0.2)])
def test_a_tuple(make, use, backend):
    breaks = 0 if use in TRACED_ON_TUPLES else None
    assert_same_as_python(lambda x: use(make(x)), X[:3].ravel(), backend=backend, breaks=breaks)


def test_a_tuple_of_rows_shares_their_memory(backend):
    def doubled(x):
        rows = tuple(x[: int((x[:, 0] > 0.3).sum())])
        kept, twin = [rows for _ in range(40)], copy.deepcopy(rows)
        for row in kept[int(x[0, 0] * 9)]:
            row *= 2
        return x.sum(), twin

    assert_same_as_python(doubled, X, backend=backend)


def test_rows_of_any_length_in_a_loop(backend):
    def chosen(x):
        found, total = [], 0.0
        for row in x:
            found.append(tuple(row[row > 0.9]))
            first, *rest = row[row > 0.1]
            total += math.hypot(*row[row > 0.9]) + first * len(rest)
        return found, total

    assert_same_as_python(chosen, X, backend=backend, breaks=0)


@pytest.mark.parametrize("count", [0, 1])
@pytest.mark.parametrize("use", [ends, lambda row: max(*row)])
def test_too_few_items(use, count, backend):
    assert_same_as_python(lambda x: use(x[x > 0]), np.arange(1 - 20, count + 1.0), backend=backend)


def test_a_function_is_traced_for_each_number_of_arguments(backend):
    def blend(a, b=2.0, c=3.0):
        return a * b + c

    def total(x, counts):
        found = 0.0
        for row, count in zip(x, counts):
            found += blend(*row[:count])
        return found

    jitted, counts = sot.jit(total, backend=backend), LABELS % 3 + 1
    for _ in range(4):
        assert jitted(X, counts) == total(X, counts)
    assert jitted.cache_info().breaks == 0
    assert_same_as_python(total, X, counts + 1, backend=backend)


def weighted(keys):
    total = 0
    for position, key in enumerate(keys):
        total += position * key
    return total


def grown(keys):
    for key in keys:
        keys[key + 100] = 1


def shrunk(keys):
    total = np.zeros(5000)
    for key in keys:
        total += np.sin(total + key)
        if key == LABELS[3]:
            keys.popitem()


def counted(keys):
    for key in keys:
        keys[key] += key
    return keys


TRACED_ON_DICTS = [lambda d: d, lambda d: (len(d), bool(d), 3 in d, 30 in d, list(d), tuple(d), sorted(d)), weighted]
OTHERS_ON_DICTS = [
    *(grown, shrunk, counted, dict, str, copy.copy, max),
    *(lambda d: list(reversed(d)), lambda d: d == {}, lambda d: d | {1: 2}, lambda d: [*d.items()], lambda d: d[99]),
]


@pytest.mark.parametrize("use", TRACED_ON_DICTS + OTHERS_ON_DICTS)
@pytest.mark.parametrize("keys", [lambda x: x, lambda x: x.tolist()])
def test_a_dict_from_keys(keys, use, backend):
    breaks = 0 if use in TRACED_ON_DICTS else None
    assert_same_as_python(lambda x: use(dict.fromkeys(keys(x), 0)), LABELS, backend=backend, breaks=breaks)


@pytest.mark.parametrize("keys", [np.array(["b", "a", "b"] * 9), np.array([np.nan, 1.0] * 9), X, X[0, :0]])
def test_other_keys(keys, backend):
    assert_same_as_python(lambda x: list(dict.fromkeys(x)), keys, backend=backend, breaks=0)


def sweep(x, steps):
    results = {}
    for step in steps:
        results[float(step), "mean"] = (x * step).mean()
        x = x + results[float(step), "mean"]
    return results, len(results), list(results)


@pytest.mark.parametrize("steps", [X[:, 0], LABELS, np.array([1.0, np.nan, np.nan, 2.0] * 3)])
def test_a_loop_collects_its_results_in_a_dict(steps, backend):
    assert_same_as_python(sweep, X[0], steps, backend=backend, breaks=0)


def test_a_long_loop_is_not_unrolled_for_its_keys():
    def powers(x):
        return {f"x**{n}": x**n for n in range(200)}

    report = sot.explain(powers, X[0])
    assert not report.breaks and len(list(report.graphs[0].walk())) < 50
    assert_same_as_python(powers, X[0])


def test_a_missing_key_and_an_item_that_no_graph_holds():
    def lagged(x):
        seen = {}
        for n in range(20):
            seen[n] = x * n
            x = x + seen[n - (n == 12) * 13]
        return x

    def functions(x):
        made = {}
        for n in range(12):
            made[n] = abs
        return made[11](x)

    assert_same_as_python(lagged, X[0])
    assert sot.explain(functions, X[0]).breaks == []


def test_an_outside_dict_collects_them_through_opaque_calls():
    def fill(results, x):
        for k, row in enumerate(x):
            results[k] = np.sort(row * np.arange(500)[:, None], axis=None)[-9]

    assert sot.explain(fill, {}, X).breaks == []
    assert_same_as_python(fill, {}, X)


@pytest.mark.parametrize("split", [np.array_split, np.split])
@pytest.mark.parametrize(("count", "axis"), [(40, 0), (33, 0), (50, -1), (40, 2)])
def test_many_sections_are_a_list_of_views(split, count, axis, backend):
    def scale(x, count):
        pieces = split(x, count, axis=axis)
        for k, piece in enumerate(pieces):
            piece *= k
        return pieces

    assert_same_as_python(scale, X.copy(), count, backend=backend, breaks=0)


def test_a_loop_over_many_sections_stays_a_loop():
    report = sot.explain(lambda x: [piece.sum() for piece in np.array_split(x, len(x) // 4)], X.ravel())
    assert not report.breaks and len(list(report.graphs[0].walk())) < 100
