"""Loops over lists, tuples and strings run without a callback for each item, and keep Python's meaning."""

import copy
import sys
from collections import namedtuple

import numpy as np
import pytest

import sot
from sot.backends import native
from sot.graph.nodes import PYTHON_CALLS
from sot.loops.ir import rewriting
from sot.loops.ir.statements import For, Interpreted, is_op
from sot.testing import assert_same_as_python

Pair = namedtuple("Pair", "x k")
PAIRS = [(i / 2, i) for i in range(50)]

pytestmark = pytest.mark.usefixtures("graphs_only")


def sweep(grid, width):
    for i in range(1, len(grid)):
        for j in range(width):
            grid[i][j] += grid[i - 1][-j]


def weigh(pairs):
    total, last = 0.0, pairs[0]
    for pair in pairs:
        total += pair[0] * pair[1]
        last = pair
    return total, last


def record(rows, n):
    for i in range(n):
        rows.append((i, (i / 2, None, "row"), np.float32(i)))
        rows[i // 2] = (i, True)


def walk(stack, n):
    total = 0
    for _ in range(n):
        k = stack.pop()
        total += k
        if k % 3 == 0:
            stack.append(k + 1)
    return total


def matches(a, b, n):
    count = 0
    for i in range(n):
        count += (a[i] == b[-i]) + (a[i] != "t")
    return count


def labels(x, names):
    made = []
    for i in range(len(x)):
        made.append(format(x[i], ".2f") + repr(x[i]) + str(i) + names[i].strip("n").upper().rjust(i))
    return made


def grid():
    return [[float(i + j) for j in range(40)] for i in range(40)]


@pytest.mark.parametrize(
    ("program", "args"),
    [
        (sweep, (grid(), 40)),
        (weigh, (PAIRS,)),
        (record, ([(0, True)] * 50, 2000)),
        (walk, (list(range(60)), 50)),
        (matches, ("kitten" * 9, "sitting" * 9, 50)),
        (labels, (np.float32([np.nan, 1e30, -0.0, 0.1] * 10), ["name"] * 40)),
    ],
)
def test_no_item_needs_a_callback(program, args):
    assert_same_as_python(program, *args, breaks=0)
    (graph,) = sot.explain(program, *copy.deepcopy(args)).graphs
    loops = (each for each in rewriting.walk(native.describe(graph).stages["lower"].body) if isinstance(each, For))
    inside = [each for loop in loops for each in rewriting.walk(loop.body)]
    assert any(is_op(each, *PYTHON_CALLS) for each in inside)
    assert not any(isinstance(each, Interpreted) for each in inside)


@pytest.mark.parametrize("odd", [[1.0, 2], Pair(1.0, 2), (1.0, 2, 3), (1.0,), (1, 2), (1.0, 2**70), None])
def test_an_item_of_another_kind_is_left_to_python(odd):
    assert_same_as_python(weigh, [*PAIRS, odd])


@pytest.mark.parametrize(
    ("program", "args"),
    [
        (sweep, (grid(), 41)),
        (sweep, ([*grid(), tuple(range(40))], 40)),
        (walk, (list(range(40)), 90)),
        (matches, ("kitten" * 9, "sitting" * 9, 60)),
        (labels, (np.arange(41), ["name"] * 40 + [b"name"])),
        (lambda names: [name.index("a") for name in names], (["name"] * 40 + ["none"],)),
    ],
)
def test_a_failure_comes_at_the_right_item(program, args):
    assert_same_as_python(program, *args)


def test_no_reference_is_lost_or_kept():
    def shuffle(rows, text, n):
        for i in range(n):
            rows[i] = rows[-1]
            rows.append((rows[0], i, text[i]))
            del rows[-1]

    row, text, jitted = [1.5], "ab" * 40, sot.psdb.check_no_fallback(shuffle)
    rows = [row] * 50
    counts = []
    for _ in range(100):
        with pytest.raises(IndexError):
            jitted(rows, text, 60)
        counts.append([sys.getrefcount(x) for x in (row, rows, text)])
    # Native guards, which are made within the first 50 calls, hold the text once more.
    assert counts[60:] == [counts[60]] * 40
    assert jitted.cache_info().exits == 100


def test_a_float_that_something_else_holds_is_not_changed_in_place():
    def double(rows):
        for i in range(len(rows)):
            for j in range(len(rows[i])):
                rows[i][j] = rows[i][j] * 2

    rows = np.arange(900.0).reshape(30, 30).tolist()
    rows[3], rows[5] = rows[2], [rows[4][0]] * 30
    kept, expected = list(rows[7]), copy.deepcopy(rows)
    double(expected)
    sot.check_no_breakgraph(double)(rows)
    assert rows == expected
    assert kept == [210.0 + j for j in range(30)]


def test_rows_that_a_loop_reads_outlive_their_place_and_are_released_at_the_end():
    def rotate(rows, fresh, n):
        best = rows[0]
        for i in range(n):
            row = rows[i % 3]
            rows[i % 3] = fresh[i]
            if row[0] > best[0]:
                best = row
        return best

    rows, fresh = ([[float(k * 7 % 11)] * 20 for k in range(40)] for _ in range(2))
    for n in (40, 41):
        assert_same_as_python(rotate, rows, fresh, n, breaks=0, backend="native")
    counts = [sys.getrefcount(row) for row in fresh]
    sot.check_no_breakgraph(rotate)(list(rows), fresh, 40)
    assert [sys.getrefcount(row) for row in fresh] == counts
