import heapq
import itertools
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
    ],
)
def test_scalars_compute_and_warn_as_in_numpy(first, second, without_retracing):
    def edges(cls):
        if cls in (float, np.float64):
            return [cls(each) for each in (0, -1.5, 1e308, 1e-308, np.inf, np.nan)]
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
