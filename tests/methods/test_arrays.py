import heapq
import itertools
import math
import warnings

import numpy as np
import pytest

from tests.methods.native import assert_native, needs_known_layout
from tests.methods.test_numbers import formulas

pytestmark = needs_known_layout


@pytest.fixture(autouse=True)
def warnings_raise():
    with warnings.catch_warnings(), np.errstate(all="warn"):
        warnings.simplefilter("error")
        yield


def test_elements_of_each_dtype_and_layout(without_retracing):
    def relax(grid, order, step):
        for k in range(len(order)):
            row = order[k]
            grid[row, -1] = grid[row][0] + step
            grid[0][row] = grid[row, row] > step
        return grid

    base = np.arange(9).reshape(3, 3)
    grids = [base.astype(each) for each in "i8 i4 u1 f8 f4 ? >i8 u8 O".split()] + [base.T, base[0], base[None]]
    cases = [(grid, np.array([0, -1, 1]), step) for grid in grids for step in (1, 255, -1, 0.5, 2**63 - 3)]
    for usual in (base, base * 0.5):
        assert_native(relax, (usual, np.array([0, 2]), 1), *cases, (base, np.array([3]), 1))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (np.float64, np.float64),
        (np.int64, int),
        (np.uint8, int),
        (np.int32, np.int64),
        (np.int64, float),
        (np.bool_, np.uint8),
        (np.float32, float),
    ],
)
def test_scalars_compute_and_warn_as_in_numpy(first, second, without_retracing):
    def edges(cls):
        if cls in (float, np.float64):
            return [cls(each) for each in (0, 0.1, -1.5, 1e308, 1e-308, np.inf, np.nan)]
        if cls is np.float32:
            return [cls(each) for each in (0, 0.1, 3e38, 2e-38, np.inf, np.nan)]
        if cls in (int, np.bool_):
            return [cls(each) for each in (0, -1, 3, 256, 2**62)]
        return [cls(each) for each in (0, 3, np.iinfo(cls).min, np.iinfo(cls).max)]

    symbols = "+ - * / < ==".split() + "// % & << >>".split() * (not {first, second} & {float, np.float64})
    texts = [f"a {symbol} b" for symbol in symbols] + ["float(a)", "not a", "max(b, b)"]
    pairs = itertools.product(edges(first), edges(second))
    cases = [([pair], range(k, k + 1)) for pair in pairs for k in range(len(texts))]
    assert_native(formulas(*texts), ([(first(7), second(1))], range(len(texts))), *cases)


def test_sizes(without_retracing):
    def sizes(arrays):
        found = []
        for each in arrays:
            found.append(each.shape[1])
            rows, columns = each.shape
            found.append((rows, columns, len(each)))
        return found

    assert_native(sizes, ([np.ones((2, 3))],), *[([np.ones(shape)],) for shape in ((), 4, (0, 5), (1, 2, 3))])


def test_scalars_as_items_keys_and_priorities(without_retracing):
    def tally(labels, weights, counts):
        heap = []
        for k, label in enumerate(labels):
            counts[label] = counts.get(label, 0) + k
        for label, weight in zip(labels, weights):
            heapq.heappush(heap, (weight, label))
            counts[weight, label] = label in counts
        return counts, heapq.heappop(heap), heap

    labels, weights = np.array([3, -1, 3, 2**62]), np.array([0.5, 2.0, 0.5, -0.0])
    tables = [{3: 1, -1.0: 2}, {(2, -1): 0, 2**62: 1}, {(3,): 1, "3": 2}]
    others = [(weights, labels, {}), (labels, weights * np.nan, {}), (labels.astype("i4"), weights, {3: 0})]
    assert_native(
        tally, (labels, weights, {}), *[(labels, weights, each) for each in tables], *others, (np.array(1), 0, {})
    )


def test_tuples_of_scalars_compare_to_numpys_bool():
    def ordered(pairs):
        return [first < second for first, second in pairs]

    assert_native(ordered, ([((1, 2), (1, 3))],), ([((np.int64(1),), (np.int64(2),))],))


def described_views(*arrays):
    return [(x.ctypes.data, x.shape, x.strides, x.flags.num, id(x.base)) for x in arrays]


def test_views_are_those_that_numpy_makes(without_retracing):
    def views(grid, k):
        found = []
        for row in grid:
            x, y, *_ = tuple(row)
            first, second = row[:2]
            row[k] = x + second
            found += row, row[k::2], grid[:, k][::-1], grid.T[k][5:2], (y, first, row.size, row.shape, row[1:].tolist())
        return found

    base = np.arange(6.0).reshape(2, 3)
    others = [(grid, 1) for grid in (base.T, base.astype("i1"), base[None], base[0], base[:, :1])]
    calls = assert_native(views, (base, 1), (base, -3), (base, 3), *others)
    owner = np.arange(12.0)
    for grid in (owner[::-2].reshape(2, 3), base):
        made = calls.call(views, (grid, 1), {})
        assert described_views(*made[:4]) == described_views(*views(grid, 1)[:4])
    with pytest.raises(ValueError, match="read-only"):
        calls.call(views, (np.broadcast_to(base[0], (2, 3)), 1), {})


def test_a_view_outlasts_an_exit_and_a_change_of_its_owner(without_retracing):
    def halves(grid, steps):
        found = []
        for step in steps:
            row = grid[1]
            grid.resize(grid.shape[::-1])
            found.append(row[-1] + step)
            row[0] = step
        return found, row

    assert_native(halves, (np.arange(6.0).reshape(2, 3), [1, 2]), (np.ones((2, 3)), [1, 2**70]))


def test_an_array_with_a_view_is_not_resized():
    def shrink(sizes):
        for size in sizes:
            grid = np.ones((2, 2))
            row = grid[1]
            grid.resize((size, 2))
            total = row[0]
        return total

    calls = assert_native(shrink, ([2, 2],), slow=["ones"])
    with pytest.raises(ValueError, match="cannot resize"):
        calls.call(shrink, ([1],), {})


def test_an_array_with_no_view_is_resized():
    def grow(sizes):
        own, held = np.ones(2), [np.ones(2)]
        for size in sizes:
            own.resize(size)
            held[0].resize(size)
        return own, held

    assert_native(grow, ([2, 2],), ([3, 9, 1],), slow=["ones"])


def test_a_row_is_set_from_a_tuple(without_retracing):
    def place(grid, points):
        for k, (x, y) in enumerate(points):
            grid[k] = x, y
        return np.zeros(9), np.ones(len(points), dtype=bool), np.searchsorted(grid[0], 2.0, side="right")

    grids = [np.ones((2, 3)), np.ones((2, 2), int), np.ones(2), np.ones((2, 2, 2)), np.ones((2, 2), object)]
    assert_native(place, (np.ones((2, 2)).T, [(1.0, 2.0), (3.0, 4.0)]), *[(each, [(0.5, 1.5)]) for each in grids])


def test_vectors_are_filled_and_copied(without_retracing):
    def shift(grid, value):
        for k in range(len(grid)):
            grid[k, 1::2] = value
            grid[0, k] = value
            grid[k, 1:] = grid[k, :-1]
            grid[:, k] = grid[:, 0]
        return value in grid[1], sorted(grid[0]), [each for each in reversed(grid[1])]

    def crossed(grid):
        for k in range(len(grid)):
            grid[:, k] = grid[0]

    base = np.arange(64.0).reshape(8, 8)
    grids = [base.astype(each) for each in "f4 i2 u1 ? f2".split()] + [base.T, base[:2], base[0]]
    assert_native(shift, (base, 0.5), *itertools.product(grids, [-0.5, 0.1, 300.0, 1e300, np.nan]))
    assert_native(crossed, (np.ones((1, 1)),), (base,))


def test_windows_and_the_places_of_what_is_not_zero(without_retracing):
    def look(grid, corners):
        found = []
        for k in corners:
            window = grid[k : k + 2, ::-2]
            found += window.sum(), 3 in window, window.any(), np.nonzero(grid[k]), window.argmax(), window.max()
        return found

    grid = np.array([[0, 3, 250], [0, 0, 0], [9, 0, 3]], np.uint8)
    assert_native(look, (grid, [0, 1]), (grid.T, [2]), (grid, [3]), (grid.astype("i1"), [0]), (grid * 0.5, [0]))


def test_unsigned_words_keep_their_top_bit(without_retracing):
    def mix(words, step):
        state, seen = words[0], {-1: 0, 5: 1}
        for word in words:
            state = (~state ^ word << 7) >> 1 | word
            seen[state] = seen.get(word, 0) + (state > word)
        return seen, state + step if step else state

    words = np.array([2**64 - 1, 5, 2**63, 77], np.uint64)
    assert_native(mix, (words, 0), (words, 1), (words, 0.5))


def test_places_in_an_array(without_retracing):
    def places(grid, count):
        found = [place for place in np.ndindex(grid.shape)]
        for i, j, k in np.ndindex(2, count, 2):
            found.append(i + j + k)
        for place, value in np.ndenumerate(grid):
            found.append((place, value * count, np.hypot(*grid[0])))
        return found

    assert_native(places, (np.eye(2), 2), (np.eye(2), -1), (np.eye(2), 1.0), (np.ones(2), 0), (np.ones((0, 2)), 1))


def test_tables_are_searched(without_retracing):
    def look_up(knots, values, points):
        return [(np.interp(x, knots, values), np.digitize(x, knots), knots.searchsorted(x)) for x in points]

    tables = [[0, 1, 1], [2, 1, 0], [0, 2, 1], [0, 1, np.inf], [0, np.nan, 1], [0, 1]]
    points, values = [-1.0, 0.0, 0.3, 1.0, 1.7, 9.0], np.array([0.1, 0.7, -3])
    others = [(np.array(each, float), values, [x]) for each in tables for x in (*points, np.nan)]
    assert_native(look_up, (np.array([0, 0.9, 2]), values, points), *others)


def test_an_int_or_a_float_decides_the_class():
    def scaled(counts):
        return [(count * (0.5 if count & 1 else 2), np.abs(-1 if count & 1 else 1.0)) for count in counts]

    assert_native(scaled, (np.arange(4),))


def test_dates_and_durations(without_retracing):
    def gaps(times, limit):
        found, last = {}, times[0]
        for time in times:
            gap = time - last
            found[time] = gap > limit, gap / limit, time + np.timedelta64(90, "m"), time.astype("M8[D]") in found
            last = time
        return sorted(found.items(), key=lambda each: each[0])

    counts, limit = np.array([9, -5, 9, 2**40]), np.timedelta64(1, "h")
    others = [(counts[:3].astype(f"M8[{unit}]"), limit) for unit in "Y W D ms ps 2D".split()]
    others += [(counts.astype("M8[s]"), np.timedelta64(count, "ns")) for count in (1, 0, "NaT")]
    assert_native(gaps, (counts.astype("M8[s]"), limit), *others, (np.array(["NaT"], "M8[s]"), limit))


def test_a_tuple_as_an_index(without_retracing):
    def visit(grid, places):
        for place in places:
            grid[place] += 1

    keys = [(2, 0), (0,), (0, 0, 0), (np.int64(-1), 1), (True, 0), (slice(None), 1)]
    assert_native(visit, (np.eye(2), [(0, 1), (-1, -2)]), *[(np.eye(2), [key]) for key in keys])


@pytest.mark.parametrize("usual", [np.arange(1.0, 4), [1, 2, 3]])
def test_reductions_of_a_vector(usual, without_retracing):
    texts = [f"np.{name}(a)" for name in "max min sum prod any all argmax argmin mean median std count_nonzero".split()]
    texts += ["a[b:].sum()", "sum(a)", "max(a)"] if type(usual) is np.ndarray else ["np.array(a)"]
    rng = np.random.default_rng(0)
    edges = [[], [0.0, -0.0], [-0.0], [1, np.nan, 2], [1e308] * 2, [1e-200, 0.0], [2**62] * 3, [[1.0, 2.0]], [True, 2]]
    edges += [(rng.normal(size=size) * 9).astype(cls).tolist() for size in (9, 300) for cls in (int, float)]
    edges += [np.array(each) for each in edges] + [rng.random(60)[::-2], np.arange(3, dtype=">f8"), np.array(1.0)]
    cases = [([(each, 1)], range(k, k + 1)) for each in edges for k in range(len(texts))]
    assert_native(formulas(*texts), ([(usual, 1)], range(len(texts))), *cases)


@pytest.mark.parametrize("cls", [np.float64, np.float32])
def test_functions_of_single_numbers(cls, without_retracing):
    texts = "np.sqrt(a); np.exp(a); np.hypot(a, b); np.maximum(a, b); np.isnan(a); np.clip(a, b, 2); a ** b; a % b"
    texts += "; round(a, 1); np.round(a, -1); max(a, b, 1); np.float32(b); np.int8(a); np.isclose(b, 0.1); a.item()"
    texts = texts.split("; ")
    values = [0.0, -0.0, -1.5, 0.1, 0.25, -800.0, 3e38, 2e-38, np.inf, np.nan]
    pairs = itertools.product(map(cls, values), [0.0, 0.1, -3.0, 1e300, np.nan])
    cases = [([pair], range(k, k + 1)) for pair in pairs for k in range(len(texts))]
    assert_native(formulas(*texts), ([(cls(7), 2.0)], range(len(texts))), *cases)


def test_an_error_that_is_ignored_takes_no_exit():
    def decay(values):
        return [(np.exp(-1e4 * value), value * 1e-320, value / 0, np.log(0 * value)) for value in values]

    with np.errstate(all="ignore"):
        calls = assert_native(decay, (np.array([0.3, 2.0]),))
    with np.errstate(all="ignore", under="raise"), pytest.raises(FloatingPointError, match="in exp"):
        calls.call(decay, (np.array([0.3]),), {})


def test_scalars_of_other_dtypes_are_sorted_and_found(without_retracing):
    def arrange(values, others):
        heap, seen = [], set(others)
        for k, value in enumerate(values):
            heapq.heappush(heap, (value, k))
            seen.add(value)
        return heapq.heappop(heap), heap, len(seen), sorted([*others, *values]), 1 if heap[0] < heap[1] else 0

    values = np.array([3, 0.1, 2**24, 3])
    others = [[0.1, 3], [2**24 + 1, True], [np.float64(0.1), np.int8(3)], [np.uint64(2**63)], [None]]
    cases = [(values.astype(dtype), each) for dtype in "f4 f8 i4 u8 ?".split() for each in others]
    assert_native(arrange, (values.astype("f4"), [1.0]), *cases, slow=["extend"])


def test_complex_scalars(without_retracing):
    texts = "a + b; b - a; a * b; b * a; -a; abs(a); a.conjugate(); a * a; a.imag; a.real * 1j".split("; ")
    parts = [0.0, -0.0, 0.1, -1e200, 1e-200, np.nan]
    firsts = [np.complex128(complex(*each)) for each in zip(parts * 2, sorted(parts[:4] * 3))]
    cases = [([(x, y)], range(k, k + 1)) for x in firsts for y in parts for k in range(len(texts))]
    assert_native(formulas(*texts), ([(np.complex128(0.3 - 0.7j), 1.1)], range(len(texts))), *cases)


def test_complex_elements(without_retracing):
    def turn(values, order):
        for k in order:
            values[k] = values[k - 1] * (0.6 + 0.8j) + values[k]

    values = np.array([0.1 + 2j, -3j, 7])
    assert_native(turn, (values, [0, 1, 2]), (values.astype("c8"), [0]), (values * np.nan, [1]), (values.real, [1]))


def test_a_power_that_casts_both_scalars_rounds_as_the_ufunc_does():
    def powers(counts, singles):
        return [(n**2.5, 1.07**n, x**n, np.float64(x) ** n) for n, x in zip(counts, singles)]

    assert_native(powers, (np.arange(1, 301), np.linspace(0.5, 1.5, 300, dtype=np.float32)))


@pytest.mark.parametrize("rounding", [math.floor, math.ceil])
def test_math_rounds_an_int_of_numpy_as_a_float(rounding):
    def rounded(counts):
        return [rounding(each) for each in counts]

    assert_native(rounded, (np.arange(3),), (np.array([2**60 + 1, -(2**53) - 1]),))
