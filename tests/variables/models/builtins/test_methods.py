"""Every method of the built-in containers, on a small list and on one that is only read as the graph runs."""

import collections

import numpy as np
import pytest

LIST = {
    "append": lambda a: a.append(4),
    "clear": lambda a: a.clear(),
    "copy": lambda a: a.copy(),
    "count": lambda a: a.count(1),
    "extend": lambda a: (a.extend((7, 8)), a.extend(k for k in range(3)), a.extend([0])),
    "index": lambda a: (a.index(1), a.index(1, 2), a.index(1, -3, 1000)),
    "insert": lambda a: a.insert(-1, 9),
    "pop": lambda a: (a.pop(), a.pop(0)),
    "remove": lambda a: a.remove(1),
    "reverse": lambda a: a.reverse(),
    "sort": lambda a: (a.sort(), a.sort(key=lambda v: v % 3, reverse=True)),
}
TUPLE = {"count": lambda t: t.count(1), "index": lambda t: t.index(1, 2)}
DICT = {
    "clear": lambda d: d.clear(),
    "copy": lambda d: d.copy(),
    "fromkeys": lambda d: d.fromkeys("xy", 0),
    "get": lambda d: (d.get("a"), d.get("z", 5)),
    "items": lambda d: (list(d.items()), ("a", 1) in d.items(), list(reversed(d.items()))),
    "keys": lambda d: (list(d.keys()), d.keys() & {"a"}, d.keys() == {"a", "b"}, d.keys().isdisjoint("q")),
    "pop": lambda d: (d.pop("a"), d.pop("a", None)),
    "popitem": lambda d: d.popitem(),
    "setdefault": lambda d: (d.setdefault("a", 7), d.setdefault("c", []).append(1)),
    "update": lambda d: d.update([("c", 3)], a=0),
    "values": lambda d: (sum(d.values()), 2 in d.values()),
}
SET = {
    "add": lambda s: (s.add(9), s.add(1)),
    "clear": lambda s: s.clear(),
    "copy": lambda s: s.copy(),
    "difference": lambda s: s.difference([1], {2}),
    "difference_update": lambda s: s.difference_update([1]),
    "discard": lambda s: (s.discard(1), s.discard(77)),
    "intersection": lambda s: s.intersection(range(3)),
    "intersection_update": lambda s: s.intersection_update({1, 16}),
    "isdisjoint": lambda s: s.isdisjoint([5]),
    "issubset": lambda s: s.issubset(range(20)),
    "issuperset": lambda s: s.issuperset({1}),
    "pop": lambda s: s.copy().pop(),
    "remove": lambda s: s.remove(8),
    "symmetric_difference": lambda s: s.symmetric_difference([1, 24]),
    "symmetric_difference_update": lambda s: s.symmetric_difference_update([1, 24]),
    "union": lambda s: list(s.union([32, 40])),
    "update": lambda s: s.update([32], {"a": 1}),
}
DEQUE = {
    "append": lambda q: (q.append(4), q.append(5)),
    "appendleft": lambda q: q.appendleft(0),
    "clear": lambda q: q.clear(),
    "copy": lambda q: list(q.copy()),
    "count": lambda q: q.count(2),
    "extend": lambda q: q.extend("abc"),
    "extendleft": lambda q: q.extendleft("abc"),
    "index": lambda q: q.index(2),
    "insert": lambda q: q.insert(1, 8),
    "maxlen": lambda q: q.maxlen,
    "pop": lambda q: q.pop(),
    "popleft": lambda q: q.popleft(),
    "remove": lambda q: q.remove(2),
    "reverse": lambda q: q.reverse(),
    "rotate": lambda q: q.rotate(-1),
}
STR = {
    **dict.fromkeys((name for name in dir(str) if not name.startswith("_")), ()),
    **dict.fromkeys("center ljust rjust zfill".split(), (20,)),
    **dict.fromkeys("count endswith find index partition removeprefix removesuffix rfind rindex".split(), ("a",)),
    **dict.fromkeys("rpartition startswith join".split(), ("a",)),
    "format_map": ({"k": 1},),
    "maketrans": ("ab", "cd"),
    "replace": ("a", "bb"),
    "translate": ({97: "z"},),
}


@pytest.mark.parametrize(
    ("cls", "table"), [(list, LIST), (tuple, TUPLE), (dict, DICT), (set, SET), (collections.deque, DEQUE), (str, STR)]
)
def test_every_method_is_covered(cls, table):
    assert set(table) == {name for name in dir(cls) if not name.startswith("_")}


@pytest.mark.parametrize("name", LIST)
@pytest.mark.parametrize("items", [[3, 1, 2, 1, 0], [*range(40), 1, 1]], ids=["short", "long"])
def test_list(captured, name, items):
    captured(LIST[name], items)


@pytest.mark.parametrize("name", TUPLE)
def test_tuple(captured, name):
    captured(TUPLE[name], (1, 2, 3, 1))


class Table(dict):
    pass


@pytest.mark.parametrize("name", DICT)
@pytest.mark.parametrize("make", [dict, collections.OrderedDict, Table, lambda d: collections.defaultdict(int, d)])
def test_dict(captured, name, make):
    captured(DICT[name], make({"a": 1, "b": 2}))


@pytest.mark.parametrize("name", SET)
def test_set(captured, name):
    def on_a_new_set():
        items = {8, 1, 2}
        items.add(16)
        return SET[name](items), list(items), items

    captured(on_a_new_set)
    captured(SET[name], {8, 1, 2, 16})


@pytest.mark.parametrize("name", DEQUE)
def test_deque(captured, name):
    captured(lambda q: (DEQUE[name](q), list(q)), collections.deque([1, 2, 3], 4))


def test_str(captured):
    def apply_all(text):
        return [getattr(text, name)(*args) for name, args in STR.items()]

    captured(apply_all, " a banana\tsplit\n")


@pytest.mark.parametrize("name", [name for name in STR if name != "maketrans"])
def test_str_made_from_data(captured, name):
    captured(lambda x: getattr(f"a {x.sum()}", name)(*STR[name]), np.ones(3))


@pytest.mark.parametrize(
    "failing",
    [
        lambda: [].pop(),
        lambda: [1].remove(2),
        lambda: (1,).index(2),
        lambda: {}.popitem(),
        lambda: {1}.remove(2),
        lambda: {[]: 1},
        lambda: "a".index("b"),
        lambda: [1, "a"].sort(),
        lambda: collections.deque().pop(),
    ],
)
def test_errors_are_pythons_own(captured, failing):
    captured(failing)


def test_a_run_time_list_is_repeated_in_place(captured):
    def twice(items):
        items *= 2
        return len(items)

    captured(twice, list(range(40)))


def test_popping_an_item_of_another_type_loses_nothing(same):
    def drain(stack):
        total = 0
        while stack:
            total += stack.pop()
        return total

    same(drain, [1, 2.5, *range(40)])
