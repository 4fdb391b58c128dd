import math

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

NAN = float("nan")


def floats():
    return [k + 0.5 for k in range(40)]


@pytest.mark.parametrize("items", [floats(), [(k, k + 0.5) for k in range(40)], list(np.arange(40.0))])
def test_an_item_that_is_only_moved_is_the_very_object(backend, items):
    def shuffle(items, extra):
        kept = [item for item in items if item != items[3]]
        kept[0], kept[1] = kept[1], kept[0]
        kept.append(extra)
        return kept, items[5]

    jitted = sot.jit(shuffle, backend=backend)
    (kept, one), (want, _) = jitted(items, items[3]), shuffle(items, items[3])
    assert [*map(id, kept)] == [*map(id, want)]
    assert one is items[5]
    info = jitted.cache_info()
    assert (info.breaks, info.exits, info.fallbacks) == (0, 0, 0)


def wrapped(items, nan, x):
    return [(v,) for v in items] == [(v,) for v in items], [v for v in items] == items, [nan] in [[v] for v in items]


def searched(items, nan, x):
    return nan in items, items[-1] in items, items.count(nan), items.index(nan), items[-1:] == [nan]


def computed(items, nan, x):
    made, found = [], 0
    for v in x:
        y = float(v) * nan
        made.append(y)
        found += y in made
    return found, nan in made


def carried(items, nan, x):
    last = 0.0
    for v in items:
        last = v
    x[0] = 1
    return last in items, last is items[-1]


def chosen(items, nan, x):
    best = nan
    for k, v in enumerate(x):
        best = best if v > 0 else 1.0
        x[k] = 2
    return best in items


def identical(items, nan, x):
    first, pair = items[0], (nan, 1)
    items.append(pair)
    return first is items[0], items[-1] is pair


def split_by_a_branch(items, nan, x):
    y = float(x[0]) * nan
    first, second = (y, y) if x[1] > 0 else (1.0, 2.0)
    x[0] = 2
    return first in [second]


def split_by_a_loop(items, nan, x):
    first, second = 1.0, 2.0
    for k in range(len(x)):
        first = second = float(x[k]) * nan
    x[0] = 2
    return first in (second,)


SEARCHES = [wrapped, searched, computed, carried, chosen, identical, split_by_a_branch, split_by_a_loop]


@pytest.mark.parametrize("function", SEARCHES)
def test_identity_decides_as_in_python(backend, function):
    got = sot.jit(function, backend=backend)([*floats(), NAN], NAN, np.ones(20))
    assert got == function([*floats(), NAN], NAN, np.ones(20))


def test_a_nan_that_nothing_could_tell_from_a_copy_takes_no_exit(backend):
    def clean(items, x):
        return sum(v for v in items if not math.isnan(v)), [v * 2 for v in x], [v for v in items]

    assert_same_as_python(clean, [NAN, *floats()], np.full(20, np.nan), breaks=0, backend=backend)
