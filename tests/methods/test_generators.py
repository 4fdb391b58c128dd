"""`yield from`, and the iterators that become generators."""

import ast
import functools
import heapq
import itertools
import operator
from itertools import count

import pytest

from tests.methods.native import assert_native, needs_known_layout

pytestmark = needs_known_layout

TREE = (((None, 1, None), 2, None), 3, (None, 4, (None, 5, None)))


def walk(node, log):
    if node is not None:
        left, key, right = node
        yield from walk(left, log)
        log.append(key)
        yield key + 1
        yield from (each * 2 for each in range(key % 3))
        yield from walk(right, log)


def test_a_recursive_generator_drains_into_a_list(without_retracing):
    def run(tree, out):
        log = []
        out.extend(walk(tree, log))
        return sorted(walk(tree, log), reverse=True), log

    odd = [((TREE, key, TREE), 7, TREE) for key in (2**63 - 1, "a", 1.5)]
    calls = assert_native(run, (TREE, []), *[(each, [0]) for each in (None, *odd, (5, 1, None))])
    assert "@function1" in calls.tier.units[0][1].text


def test_a_recursive_generator_in_a_loop_stays_lazy():
    def run(tree):
        log = []
        for each in walk(tree, log):
            log.append(-each)
        return log

    assert_native(run, (TREE,), slow=["walk", "iter"])


def test_runaway_delegation():
    def down(count):
        yield count
        if count:
            yield from down(count - 1)

    def run(count):
        try:
            return list(down(count))
        except RecursionError:
            return None

    assert_native(run, (3,), (200,), (-1,))


def test_delegation_in_a_loop(without_retracing):
    def doubled(row):
        for each in row:
            yield each * 2

    def cells(rows):
        for row in rows:
            yield from row
            got = yield from doubled(row)
            yield got or 0

    def run(rows, last):
        total, source = 0, cells(rows)
        for each in source:
            total += each
            if each == last:
                break
        return total, [*source]

    cases = [([[1, 2], [], [2**62, 3]], last) for last in (1, 2, 4, 3, 9)]
    assert_native(run, ([[1, 2], [3]], 6), *cases, ([(1, 2.5)], 0), ([5], 0), ([[1, None]], 0), slow=["extend"])


def test_dropping_a_generator_closes_the_one_that_it_delegates_to():
    def outer(inner):
        yield from inner

    def run(values):
        inner = (each for each in values)
        for _ in outer(inner):
            break
        return [*inner]

    assert_native(run, ([1, 2, 3],), slow=["outer", "unknown", "iter", "extend"])


def halt(x, y=0):
    if x == 13:
        raise StopIteration
    return x + y


SOURCES = [
    "map(halt, xs), filter(halt, xs), takewhile(halt, xs), map(halt, xs, map(abs, xs)), filter(None, xs)",
    "accumulate(xs), accumulate(xs, halt), pairwise(xs), islice(xs, n), chain(xs, range(n))",
    "zip(count(n), xs), enumerate((x * 2 for x in xs), 1), zip(xs, range(n), strict=True)",
    "product(xs, 'ab'), product(range(n), repeat=3), combinations(xs, 2), combinations(xs, 3), permutations(xs, 2)",
]


@pytest.mark.parametrize("sources", SOURCES)
def test_adaptors(sources, without_retracing):
    calls = [ast.unparse(each) for each in ast.parse(sources).body[0].value.elts]
    loops = "".join(f"    for each in {each}: out.append(each)\n" for each in calls)
    exec(f"def run(xs, n, out):\n{loops}", names := {**vars(itertools), "halt": halt})
    lists = [[], [1], [0, 1], [1, 13, 2], [2**63 - 1, 2**63 - 1, 1], [1.5, 2], [1, None, 2], (1, 2, 3), 5]
    assert_native(names["run"], ([3, 0, -2], 3, []), *[(xs, n, []) for xs in lists for n in (-1, 0, 3)])


def test_an_adaptor_that_is_kept_is_the_real_one():
    def run(xs):
        doubled, pairs, serial = map(lambda x: 2 * x, xs), itertools.combinations(xs, 2), count()
        xs.append(9)
        for each in doubled:
            if each + next(serial) > 3:
                break
        return type(doubled), list(doubled), [*pairs], next(serial)

    assert_native(run, ([1, 2, 3],), slow=["list", "extend", "type"])


def test_consumers(without_retracing):
    def run(words, scores):
        x, y = map(float, words)
        folded = functools.reduce(lambda a, b: a * 2 + b, map(int, words))
        best = max(scores, key=scores.get), min(words, key=len)
        return x, y, folded, best, list(zip(words, words)), dict(zip(words, scores)), "".join(map(str.upper, words))

    cases = [(words, {1: 2}) for words in ([], ["1"], ["1", "2", "3"], ["1", "x"], ["nan", "1"], [1, 2])]
    cases += [(["1", "2"], scores) for scores in ({}, {1: 1, 2: "a"})]
    assert_native(run, (["10", "2"], {"a": 1, "b": 2}), *cases, slow=["reduce"])


def test_getters_as_keys(without_retracing):
    def run(pairs, table):
        pick = operator.itemgetter(1)
        best = heapq.nlargest(2, ((a, b * 2) for a, b in pairs), key=pick)
        return best, min(table.items(), key=pick), max(pairs, key=operator.itemgetter(0)), sorted(pairs, key=pick)

    others = [([], {1: 2}), ([(1, "a"), (2, 1)], {1: 2}), ([[1, 2]], {}), (["ab"], {1: 1.5, 2: 1})]
    assert_native(run, ([(1, 5), (3, 2), (2, 9)], {"a": 2, "b": 1}), *others, slow=["len", "sorted"])


def test_unpacking_takes_one_item_too_many_at_most(without_retracing):
    def run(rows, log):
        for row in rows:
            a, b = (log.append(each) or each + 1 for each in row)
            c, d = map(lambda each: 2 * each, row)
            log.append(a * b + c - d)

    rows = [[], [1], [1, 2, 3, 4], [1.5, 2**63 - 1], [1, None]]
    assert_native(run, ([[1, 2], [3, 4]], []), *[([row], []) for row in rows])
