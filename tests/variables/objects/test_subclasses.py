"""Instances of subclasses of `list`, and of subclasses of `tuple` that have a `__dict__`."""

import collections
import pickle

import numpy as np
import pytest

import sot
from sot.psdb import breakgraph
from sot.testing import assert_same_as_python


class Point(collections.namedtuple("Point", "x y")):
    def norm(self):
        return np.hypot(self.x, self.y)


class Result(tuple):
    def __new__(cls, statistic, pvalue, *, df):
        self = super().__new__(cls, (statistic, pvalue))
        self.df = df
        return self


class Stack(list):
    def __init__(self, items=(), name="stack"):
        super().__init__(items)
        self.name = name

    def top(self):
        return self[-1]


class Bare(list):
    __slots__ = ()


class Loud(list):
    """Nothing but the program itself may call what it overrides."""

    def __getitem__(self, key):
        print("get", key)
        return super().__getitem__(key)

    def __setitem__(self, key, value):
        print("set")
        super().__setitem__(key, value)

    def __iter__(self):
        print("iter")
        return super().__iter__()

    def append(self, item):
        print("append")
        super().append(item)

    def extend(self, items):
        print("extend")
        super().extend(items)


class Backwards(tuple):
    def __getitem__(self, key):
        return super().__getitem__(-1 - key)

    def __eq__(self, other):
        return "mine"

    __hash__ = None


def read_point(p, x):
    a, b = p
    match p:
        case [first, _]:
            a = a + first
    return x * p.norm() + a - b, p[1:], len(p), 4.0 in p, p.index(4.0), list(reversed(p)), p._asdict(), max(p)


def combine_points(p, x):
    q = p._replace(y=5.0)
    q.weight = x * 2
    return q, q.weight, p == q, p < q, (3.0, 4.0) != p, p + q, (1,) + p, repr(q), p is q


@pytest.mark.parametrize("use", [read_point, combine_points])
def test_a_named_tuple_with_a_dict(captured, use):
    captured(use, Point(3.0, 4.0), np.arange(3.0))
    captured(lambda x: use(Point(3.0, y=4.0), x), np.arange(3.0))


def test_a_tuple_is_made_with_its_attributes():
    def test(x):
        return Result(x.mean(), 0.5, df=len(x) - 1)

    result = sot.check_no_breakgraph(test)(np.arange(5.0))
    assert (type(result), tuple(result), vars(result)) == (Result, (2.0, 0.5), {"df": 4})


def test_a_tuple_may_hold_itself():
    def tie():
        p = Point([], 1)
        p.x.append(p)
        p.me = p
        return p

    p = sot.check_no_breakgraph(tie)()
    assert p.x[0] is p and p.me is p


def test_a_tuple_keeps_what_it_overrides(captured, same):
    captured(lambda t: (t[0], [*t], tuple.__getitem__(t, 0)), Backwards((1, 2)))
    same(lambda t: (t == (1, 2), (1, 2) == t), Backwards((1, 2)))


def test_a_loop_hands_on_new_instances(captured, backend):
    def walk(x):
        p, s = Point(0.0, 0.0), Stack([0.0])
        for v in x:
            p = Point(p.y, p.x + float(v)) if v > 3 else p
            s = Stack([s.top() + float(v)])
        return p, s

    captured(walk, np.arange(100.0), backend=backend)


def change(items, x):
    items.append(x * 2)
    items.insert(0, 7)
    items += [8, 9]
    items.extend(items)
    items[1] = items.pop()
    del items[2:4]
    items.reverse()
    return items, items[1:3], len(items), bool(items), [*items], list(reversed(items)), items.copy(), [0] + items


def search(items, x):
    items.sort(reverse=True)
    items.remove(2)
    return items == [3, 1], items < type(items)([4]), 3 in items, items.index(1), items.count(3), sum(items) * x


@pytest.mark.parametrize("cls", [Stack, Bare])
@pytest.mark.parametrize("use", [change, search])
def test_a_subclass_of_list(captured, use, cls):
    captured(use, cls([1, 2, 3]), np.arange(3.0))
    captured(lambda x: use(cls([1, 2, 3]), x), np.arange(3.0))


def test_a_list_keeps_what_it_overrides(same):
    def use(items, x):
        items.append(x + 1)
        items += [2]
        items[0] = items[1]
        return items, [each for each in items], items.pop()

    same(use, Loud([1]), np.ones(2))
    same(lambda x: use(Loud([1]), x), np.ones(2))


def test_a_list_is_filled_from_itself(same):
    def use(items):
        items[:1] = items
        list.extend(items, items)

    same(use, Loud([1, 2]))


def test_two_arguments_may_be_one_list(backend):
    def push(a, b):
        a.append(1)
        return len(b)

    jitted, one = sot.jit(push, backend=backend), Bare()
    assert [jitted(Bare(), Bare()), jitted(one, one), jitted(Bare(), Bare([1, 2]))] == [0, 1, 2]


@pytest.mark.parametrize("cls", [Stack, Loud])
def test_a_loop_over_a_list_carries_on_after_a_break(same, cls):
    def use(items, x):
        for item in items:
            x = x + item
            breakgraph()
            if item == 1:
                items.append(5)
        return x, items, list(zip(iter(items), reversed(items)))

    same(use, cls([1, 2]), np.ones(50_000))
    same(lambda x: use(cls([1, 2]), x), np.ones(50_000))


def test_a_list_whose_length_depends_on_data_is_left_to_python(same):
    def keep(items, x):
        for v in x:
            if v > 2:
                items.append(v)
        return items, items[-1]

    same(keep, Stack(), np.arange(50.0))
    same(lambda x: keep(Stack(), x), np.arange(50.0))
    same(lambda items: sum(items), Bare(range(100)))


class Slotted(tuple):
    __slots__ = ()


class Overstated(tuple):
    def __len__(self):
        return 99


Corner = collections.namedtuple("Corner", "x y z")


@pytest.mark.parametrize("instance", [Slotted((1, 2, 3)), Overstated((1, 2, 3)), Corner(1, 2, 3)])
@pytest.mark.parametrize("start", [iter, tuple.__iter__, lambda items: iter(tuple.__new__(type(items), items))])
def test_the_iterator_of_a_subclass_of_tuple_pickles_with_its_instance(instance, start):
    def begun(items):
        iterator = start(items)
        next(iterator)
        return iterator

    want, got = begun(instance), sot.check_no_breakgraph(begun)(instance)
    assert type(got.__reduce__()[1][0]) is type(instance) and pickle.dumps(got) == pickle.dumps(want)
    assert list(got) == [2, 3]


def test_a_loop_over_a_subclass_of_tuple_goes_on_after_a_break(backend):
    def total(x, items):
        for item in items:
            breakgraph()
            x = np.sin(x * item)
        return x

    jitted = sot.jit(total, backend=backend)
    assert_same_as_python(jitted, np.ones(30_000), Overstated((1, 2, 3)))
    assert jitted.cache_info().traces > 1
