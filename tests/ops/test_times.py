"""Scalars of `datetime64` and `timedelta64`, against NumPy's."""

import itertools
import operator
import warnings

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python
from tests.native_loops import assert_native_loops

NAT = -(2**63)
TICKS = [0, 1, -1, 7, -7, 59, -61, 365, 11_016, -25_508, 1_600_000_123, NAT, 2**62, 2**63 - 1, NAT + 1]
UNITS = ["Y", "M", "3M", "W", "D", "h", "15m", "s", "ms", "ns", "ps"]
BINARY = [
    *(getattr(operator, name) for name in "add sub mul truediv floordiv mod lt le eq ne gt ge".split()),
    *(np.minimum, np.maximum, np.subtract, np.less),
]


def times(dtype, ticks=TICKS):
    return np.array(ticks).view(dtype)


def outcome(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = function(*args)
        except (TypeError, ValueError, ArithmeticError) as error:
            return type(error), str(error)
    text = (result.dtype, result.tobytes()) if isinstance(result, np.generic) else result
    return type(result), text, {str(each.message) for each in caught}


def check_items(function, *arrays, backend="numpy"):
    """For every choice of an item from each array."""

    def on_items(arrays, places):
        return function(*[array[k] for array, k in zip(arrays, places)])

    jitted = sot.jit(on_items, backend=backend)
    for places in itertools.product(*map(range, map(len, arrays))):
        given = arrays, places
        assert outcome(jitted, *given) == outcome(on_items, *given), [a[k].tobytes() for a, k in zip(*given)]
    assert jitted.cache_info().breaks == 0


@pytest.mark.parametrize("function", BINARY, ids=lambda function: function.__name__)
@pytest.mark.parametrize(
    "dtypes", ["M8[s] M8[m]", "M8[M] M8[D]", "M8[Y] m8[h]", "m8[D] M8[D]", "m8[s] m8[15m]", "m8[M] m8[D]", "m8[s] i8"]
)
def test_operators(function, dtypes):
    check_items(function, *(times(dtype, TICKS[:5] + TICKS[-5:]) for dtype in dtypes.split()))


@pytest.mark.parametrize("function", [operator.mul, operator.truediv, operator.floordiv, lambda a, b: b * a])
def test_durations_and_floats(function, backend):
    check_items(function, times("m8[s]"), np.array([0.0, 0.3, -2.5, 1e30, np.inf, np.nan]), backend=backend)


@pytest.mark.parametrize("kind", "Mm")
@pytest.mark.parametrize(
    "function", [operator.neg, abs, bool, np.isnat, lambda x: x.astype(int), lambda x: x.astype(float)]
)
def test_functions_of_one(function, kind, backend):
    check_items(function, times(f"{kind}8[h]"), backend=backend)


@pytest.mark.parametrize("kind", "Mm")
@pytest.mark.parametrize("source", UNITS)
def test_conversions(kind, source):
    def stored(x, dtype):
        out = np.zeros(2, dtype)
        out[1] = x
        return out[1]

    for unit in UNITS[UNITS.index(source) % 2 :: 2]:
        dtype, given = np.dtype(f"{kind}8[{unit}]"), times(f"{kind}8[{source}]")
        check_items(lambda x, dtype=dtype: x.astype(dtype), given)
        check_items(lambda x, dtype=dtype: stored(x, dtype), given)
        check_items(lambda x, dtype=dtype, unit=unit: dtype.type(x, unit), given)


def test_the_calendar(backend):
    def months(days):
        month, first = np.empty(len(days), "M8[M]"), np.empty_like(days)
        for i, day in enumerate(days):
            month[i] = day.astype("M8[M]")
            first[i] = month[i]
        return month, first

    days = np.concatenate([np.arange(-26_000, -25_000), np.arange(10_500, 11_500), np.arange(-900_000, 900_000, 997)])
    assert_native_loops(months, days.view("M8[D]"), backend=backend)


def test_a_scan_with_gaps_and_missing_stamps(backend):
    def scan(stamps, limit, start):
        waited, last, longest = np.zeros(len(stamps), "m8[ms]"), start, np.timedelta64(0, "s")
        for i, stamp in enumerate(stamps):
            if np.isnat(stamp) or stamp < np.datetime64("2021-03-01T00:10"):
                waited[i] = "NaT"
                continue
            waited[i] = min(stamp - last, limit) + np.timedelta64(i, "ms")
            longest, last = max(longest, stamp - last), stamp
        return waited, last, longest, longest / np.timedelta64(1, "m")

    stamps = np.datetime64("2021-03-01T00:00:00") + np.arange(50).astype("m8[s]") * np.arange(50)
    stamps[::7] = "NaT"
    assert_native_loops(scan, stamps, np.timedelta64(1, "m"), stamps[1], backend=backend)


def test_independent_iterations_on_rows(backend):
    def shifted(stamps, out):
        for i in range(len(stamps)):
            row = stamps[i]
            out[i] = row[1] - row[0] if row[1] > row[0] else -(row[1] - row[0]) // 2

    stamps = np.random.default_rng(0).integers(0, 10**6, (300, 2)).view("M8[s]")
    assert_native_loops(shifted, stamps, np.zeros(300, "m8[s]"), backend=backend)


def test_an_overflow_in_a_loop_is_numpys(backend):
    def total(spans, sums):
        running = spans[0]
        for i, span in enumerate(spans):
            running += span
            sums[i] = running
        return running

    assert_same_as_python(total, times("m8[ns]", [2**60] * 12), np.zeros(12, "m8[ns]"), backend=backend)


def test_times_in_lists_keep_their_units(backend):
    def collected(stamps):
        kept = []
        for stamp in stamps:
            if stamp > stamps[0]:
                kept.append(stamp if len(kept) % 2 else stamp.astype("M8[m]"))
        return kept, [kept[k] - stamps[0] for k in range(len(kept))]

    assert_same_as_python(collected, times("M8[s]", range(0, 4000, 70)), backend=backend)


def test_the_clock_is_read_in_each_call():
    (graph,) = sot.explain(lambda x: x[0] < np.datetime64("now"), times("M8[s]")).graphs
    assert any(node.fn is np.datetime64 for node in graph.walk())


def test_another_byte_order(backend):
    assert_same_as_python(lambda x: x[3] - x[4], times("M8[s]").astype(">M8[s]"), backend=backend, breaks=0)
