import itertools as it
import operator

import numpy as np
import pytest

import sot

ITERATORS = {
    "accumulate": lambda: it.accumulate([1, 2, 3, 4], operator.mul, initial=2),
    "chain": lambda: it.chain("ab", [], (1, 2)),
    "from_iterable": lambda: it.chain.from_iterable(["ab", "cd"]),
    "combinations": lambda: it.combinations("abcd", 2),
    "combinations_with_replacement": lambda: it.combinations_with_replacement("abc", 2),
    "compress": lambda: it.compress("abcde", [1, 0, 1, 1, 1]),
    "count": lambda: it.count(3, 0.5),
    "cycle": lambda: it.cycle("abc"),
    "short cycle": lambda: it.cycle("a"),
    "dropwhile": lambda: it.dropwhile(lambda v: v < 2, [1, 2, 1, 3, 0]),
    "filterfalse": lambda: it.filterfalse(None, [0, 1, "", (), 0.0]),
    "islice": lambda: it.islice("abcdefghij", 1, 8, 2),
    "pairwise": lambda: it.pairwise("abcde"),
    "permutations": lambda: it.permutations("abc"),
    "product": lambda: it.product("ab", range(2), repeat=2),
    "repeat": lambda: it.repeat("a", 4),
    "starmap": lambda: it.starmap(pow, [(2, 3), (3, 2), (1, 1)]),
    "takewhile": lambda: it.takewhile(lambda v: v < 4, [1, 2, 3, 4, 1]),
    "zip_longest": lambda: it.zip_longest("abc", "d", fillvalue=0),
    "reversed dict": lambda: reversed({1: 2, 3: 4, 5: 6}),
    **({"batched": lambda: it.batched("abcdefg", 2)} if hasattr(it, "batched") else {}),
}


@pytest.mark.parametrize("name", ITERATORS)
def test_items(captured, name):
    make = ITERATORS[name]
    captured(lambda: tuple(it.islice(make(), 7)))


@pytest.mark.parametrize("name", ITERATORS)
def test_a_real_iterator_carries_on(name, backend):
    make = ITERATORS[name]

    def begin():
        iterator = make()
        return next(iterator), next(iterator), iterator

    *got, rest = (jitted := sot.jit(begin, backend=backend))()
    assert jitted.cache_info()[2:] == (0, 0, 0)
    *want, real = begin()
    assert (got, type(rest), list(it.islice(rest, 9))) == (want, type(real), list(it.islice(real, 9)))


def test_groupby(captured, same):
    captured(lambda: [(key, tuple(group)) for key, group in it.groupby("aaBbc", str.lower)])
    captured(lambda: [key for key, _ in it.groupby([1, 1, 2, 1])])
    same(lambda: [(sot.psdb.breakgraph(), key, list(group)) for key, group in it.groupby("aab")])


def test_islice_consumes_what_the_original_does(captured):
    def rest():
        source = iter(range(12))
        return tuple(it.islice(source, 1, 7, 4)), next(source)

    captured(rest)


def test_long_loops_stay_loops(backend):
    def visit(x):
        total = 0.0
        for i, j in it.product(range(x.shape[0]), range(x.shape[1])):
            total += x[i, j] * i
        for k in it.count():
            if x[0, k] > 150:
                return total + k

    x = np.arange(40_000.0).reshape(200, 200)
    report = sot.explain(sot.jit(visit, backend=backend), x)
    assert report.result == visit(x)
    assert not report.breaks
    assert sum(1 for _ in report.graphs[0].walk()) < 100


class Squares:
    def __len__(self):
        return 3

    def __getitem__(self, k):
        return (0, 1, 4)[k]


def test_an_object_is_iterated_by_index(captured):
    captured(lambda s: (tuple(s), 4 in s, tuple(reversed(s))), Squares())


@pytest.mark.parametrize("make", [lambda: {1: 2, 3: 4}, lambda: {1, 2}])
def test_a_collection_that_changes_during_a_loop_raises(same, make):
    def shrink():
        items = make()
        for _ in items:
            items.clear()

    same(shrink)


@pytest.mark.parametrize(
    "make", [lambda: it.count(np.int8(1)), lambda: it.islice("ab", "c"), lambda: it.islice("ab", 2**63)]
)
def test_arguments_that_a_model_does_not_cover_go_to_the_original(same, make):
    def first():
        try:
            return next(make())
        except Exception as error:
            return type(error)

    same(first)


def test_a_key_that_is_removed_and_put_back_during_a_loop_raises(same):
    def renew():
        items = {0: 0}
        for _ in items:
            del items[0]
            items[0] = 0

    same(renew)


def test_reversed_measures_its_sequence_once(backend):
    class Counting:
        def __init__(self):
            self.asked = 0

        def __len__(self):
            self.asked += 1
            return 3

        def __getitem__(self, index):
            return index

    sequence = Counting()
    assert next(sot.jit(lambda items: reversed(items), backend=backend)(sequence)) == 2
    assert sequence.asked == 1
