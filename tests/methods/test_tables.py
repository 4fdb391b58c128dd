"""Dicts and sets."""

import collections
import dataclasses
import enum
import gc
import math
import random
import sys
import weakref
from collections import Counter, OrderedDict, defaultdict

import pytest

from tests.methods.native import assert_native, needs_known_layout

pytestmark = needs_known_layout
Pair = collections.namedtuple("Pair", "x y")
MIXED = [1, 1.0, True, -1, -2, 2**61 - 1, 2**61, -(2**63), 2**70, 0.5, -0.0, 0, math.inf, 1e300, "", "a", "é", "ab"]
MIXED += [b"a" * 2, None, (), (1, 2), (1.0, 2), Pair(1, 2), ("a", (1, None)), int]


class Loud:
    """It equals 1, and counts how often it is asked."""

    def __init__(self):
        self.asked = 0

    def __hash__(self):
        return 1

    def __eq__(self, other):
        self.asked += 1
        return other == 1


def steps(count, span):
    rng = random.Random(count)
    return [(rng.randrange(6), rng.randrange(-span, span)) for _ in range(count)]


KEYS = {
    "int": lambda k: k * 1024 + 1,
    "wide": lambda k: k << 50,
    "float": lambda k: k / 4,
    "tuple": lambda k: (k & 7, k >> 3),
    "nested": lambda k: ("a", (k / 2, None), k),
    "any": lambda k: MIXED[k % len(MIXED)],
}


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_a_dict_changes_as_in_cpython(key):
    def churn(table, steps):
        total = 0
        for action, k in steps:
            if action < 2:
                table[key(k)] = table.get(key(k), 1000) + k
            elif action == 2:
                total += table.setdefault(key(k), k)
            elif action == 3:
                total += table.pop(key(k), 7)
            elif key(k) in table:
                total += table[key(k)] + len(table)
                if action == 4:
                    del table[key(k)]
        return total

    seeded = dict.fromkeys(MIXED, 5)
    assert_native(churn, ({}, steps(3000, 300)), (seeded, steps(500, 12)), ({"a": 1}, steps(50, 9)))


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
def test_a_set_changes_as_in_cpython_and_keeps_its_order(key):
    def churn(steps):
        members, seen = set(), []
        for action, k in steps:
            if action < 3:
                members.add(key(k))
            elif action == 3:
                members.discard(key(k))
            elif key(k) in members:
                members.remove(key(k))
        for each in members:
            seen.append(each)
        return seen, len(members), not members

    assert_native(churn, (steps(3000, 200),), (steps(400, 9),), ([],))


def test_a_table_with_wide_indices():
    def fill(count):
        table = {}
        for k in range(count):
            table[k * 7] = k
        for k in range(0, count, 2):
            del table[k * 7]
        return len(table), table[7], 14 in table

    assert_native(fill, (100,), (50_000,))


def test_errors_and_keys_that_run_code_are_left_to_cpython():
    def look(table, members, keys):
        total = 0
        for key in keys:
            total += table[key]
            members.remove(key)
        return total

    nan = math.nan
    assert_native(
        look,
        ({1: 2, 3: 4}, {1, 3}, [1, 3]),
        ({1: 2}, {1}, [5]),
        ({1: 2}, set(), [1]),
        ({1: 2}, {1}, [[]]),
        ({Loud(): 2}, {Loud()}, [1]),
        ({1: 2}, {1}, [Loud()]),
        ({nan: 2}, {nan}, [nan]),
        ({nan: 2}, {nan}, [float("nan")]),
    )


@pytest.mark.parametrize("factory", [int, float, lambda: 5])
def test_a_defaultdict_supplies_values(factory):
    def count(table, steps):
        for action, k in steps:
            table[action, k] += k
        return len(table)

    assert_native(count, (defaultdict(factory), steps(400, 20)), (defaultdict(), steps(3, 3)))


def test_a_factory_runs_once_and_may_change_a_global():
    namespace = {"LEVEL": 0, "__name__": "levels"}
    exec(
        "def raised():\n global LEVEL\n LEVEL += 1\n return 0\n"
        "def total(table, count):\n found = 0\n for k in range(count): found += table[k] + LEVEL\n return found",
        namespace,
    )
    calls = assert_native(namespace["total"], (defaultdict(int), 50))
    assert calls.call(namespace["total"], (defaultdict(namespace["raised"]), 4), {}) == 1 + 2 + 3 + 4


def test_a_store_into_the_globals_is_seen():
    namespace = {"LEVEL": 0, "__name__": "levels"}
    exec(
        "def total(table, count):\n found = 0\n for k in range(count):\n  table['LEVEL'] = k\n  found += LEVEL\n"
        " return found",
        namespace,
    )
    calls = assert_native(namespace["total"], ({}, 50))
    assert calls.call(namespace["total"], (namespace, 5), {}) == 10


def test_globals_that_are_data():
    namespace = {"TABLE": [1, 2], "__name__": "data"}
    exec(
        "def total(count):\n global found\n found = 0\n for k in range(count): found += TABLE[k & 1]\n return found",
        namespace,
    )
    calls = assert_native(namespace["total"], (1000,))
    namespace.update(dict.fromkeys(map(str, range(50))), TABLE=[10, 20])
    assert calls.call(namespace["total"], (4,), {}) == namespace["found"] == 60
    del namespace["TABLE"]
    with pytest.raises(NameError):
        calls.call(namespace["total"], (4,), {})


def test_subclasses_keep_their_own_methods():
    def count(table, words):
        for word in words:
            table[word] += 1
        return table["none"], len(table)

    words = ["a", "bc", "a", "é"] * 20
    assert_native(count, (Counter(), words), (OrderedDict.fromkeys(words, 0), words), ({}, words))


def test_constant_names_in_dicts_of_any_layout():
    def total(rows):
        found = 0.0
        for row in rows:
            row["sum"] = row["x"] + row.get("y", 0.5)
            found += row["sum"]
        return found

    holder = Loud()
    holder.x = 1.0
    rows = [{"x": 1.0, "y": 2.0}, {"y": 1.0, "x": 3.0}, {0: 0, "x": 2.0}, dict.fromkeys("abcdefghx", 4.0)] * 9
    calls = assert_native(total, (rows,), ([{"y": 1.0}],))
    assert calls.call(total, ([vars(holder)],), {}) == holder.sum == 1.5


def test_iteration_literals_and_comprehensions():
    def walk(table):
        seen = []
        for key, value in table.items():
            seen.append({"key": key, value: [value], "key": value})  # noqa: F601
        for value in table.values():
            for each in {value, 8, value + 8}:
                seen.append(each)
        return seen, {key: 1 for key in table}, [k for k in {key & 3 for key in table.keys()}], 3 in table.keys()

    holed = {k: k * k for k in range(40)}
    del holed[0], holed[7]
    assert_native(walk, (holed,), ({},), ({1: 2, 2: 2.5, 3: 4},), ({1: []},))


@pytest.mark.parametrize("cls", [dict.fromkeys, set])
def test_iteration_goes_on_after_an_exit_and_notices_changes(cls):
    def walk(table, victim):
        total = 0
        for key in table:
            total += key
            if key == victim:
                table.clear()
        return total

    assert_native(walk, (cls(range(50)), -1), (cls([1, 2.5, 3, 2**70]), -1), (cls(range(9)), 4))


def test_keys_that_change_during_iteration():
    def shift(table, limit):
        for key in table:
            if key < limit:
                del table[key]
                table[key + 100] = 0

    assert_native(shift, ({1: 1, 200: 2}, 0), ({1: 1, 2: 2}, 5))


def test_cycles_are_collected_and_no_reference_is_lost():
    def link(nodes, word):
        for node in nodes:
            table = {0: 0}
            table[0] = (node, word)
            table[word, 1] = word
            node.table = table

    word = "".join(["wo", "rd"])
    calls = assert_native(link, ([Loud() for _ in range(40)], "word"), slow=["setattr"])
    nodes, before = [Loud()], sys.getrefcount(word)
    calls.call(link, (nodes, word), {})
    reference = weakref.ref(nodes.pop())
    gc.collect()
    assert (reference(), sys.getrefcount(word)) == (None, before)


Colour = enum.Enum("Colour", "RED GREEN BLUE CYAN PINK GREY TEAL")


def test_members_of_an_enum_as_keys():
    def tally(colours):
        plain, paired = {}, defaultdict(int)
        for colour in colours:
            plain[colour] = plain.get(colour, 0) + 1
            paired[colour, 1] += 1
        return plain, paired

    calls = assert_native(tally, (list(Colour) * 9,))
    plain, paired = calls.call(tally, (list(Colour),), {})
    assert all(plain[colour] == paired[colour, 1] == 1 for colour in Colour)


def test_making_counters():
    def count(rows):
        return [(Counter(row), Counter((x & 1, x > 2) for x in row)) for row in rows]

    assert_native(count, ([[1, 2, 1, 5], []] * 20,), ([[1, True, Loud()]],), ([[[]]],))


def test_an_ordered_dict():
    def touch(cache, keys):
        for key in keys:
            if key in cache:
                cache.move_to_end(key)
        return cache.get(3)

    cache = OrderedDict.fromkeys(range(5), 1)
    shadowed = cache.copy()
    shadowed.move_to_end = abs
    assert_native(touch, (cache, [1, 7, 3] * 9), (shadowed, [1]), slow=["move_to_end"])


def test_a_defaultdict_of_lists():
    def group(steps):
        groups = defaultdict(list)
        for action, k in steps:
            groups[k].append(action)
        return groups

    assert_native(group, (steps(400, 50),))


@pytest.mark.parametrize("cls", [dict.fromkeys, set, list, collections.deque])
def test_a_finaliser_may_empty_what_a_loop_is_reading(cls):
    class Saboteur:
        def __init__(self, victims):
            self.victims = victims

        def __del__(self):
            for each in self.victims:
                each.clear()

    def walk(items, supply):
        last, total = None, 0
        for item in items:
            total += len(item)
            last = supply.pop()
        return total, last is None

    def run(call, count):
        items = cls([str(k) * 9 for k in range(200)])
        try:
            return call(items, [Saboteur([items] * (k == count)) for k in range(200)])[0]
        except RuntimeError:
            return 0

    calls = assert_native(walk, (cls("abcdefgh" * 9), [Saboteur([]) for _ in range(99)]))
    assert run(lambda *args: calls.call(walk, args, {}), -1) == run(walk, -1)
    # When a finaliser runs is not promised, so only a crash or a long walk would be wrong.
    assert run(lambda *args: calls.call(walk, args, {}), 190) < 200


def test_copies_and_updates():
    def merge(rows, extra):
        seen = []
        for row in rows:
            copied = row.copy()
            copied.update(extra)
            seen.append((dict(row), copied, {**row, "z": 1, **extra}))
        return seen

    assert_native(merge, ([{"a": k, "z": 0} for k in range(30)], {1: 2}), ([{Loud(): 1}], {1: 2}), ([{}], 5))


class Labelled(dict):
    def __init__(self, label):
        self["label"] = label


def test_lists_of_a_dict_and_other_ways_to_make_one(without_retracing):
    def run(table, word):
        table.pop("b", None)
        made = dict(size=len(table), within=len(table) in range(6, 0, -2), word=word[::-1])
        return list(table), sum(table.values()), max(table.values(), default=-1), made, dict(Labelled(word).items())

    others = [({}, ""), ({"a": 1.5, "b": 2, 3: 4, 5: 6}, "é!"), ({1: "a"}, "a")]
    assert_native(run, ({"a": 1, "b": 2, "c": 3}, "abc"), *others, slow=["dict"])


@dataclasses.dataclass(frozen=True)
class Site:
    place: tuple
    level: int = 0


@dataclasses.dataclass(frozen=True)
class Twin(Site):
    pass


def test_dataclasses_as_keys(without_retracing):
    def visit(rows, known):
        counts, groups, seen = dict(known), defaultdict(list), set()
        for place, level in rows:
            site = Site(place, level)
            counts[site] = counts.get(site, 0) + 1
            groups[site].append(site in seen)
            seen.add(site)
        return counts, list(groups.items()), len(seen)

    # -1 and -2 have the same hash.
    rows = [((k % 5 - 3, "a"), -(k % 3)) for k in range(99)]
    odd = [(1, 1.0), (1, True), (math.nan, 0), ([], 0), (Site(1), 0)]
    others = [([row, (1, 1), row], {}) for row in odd] + [(rows, {Twin(*rows[0]): 5, rows[1]: 1})]
    assert_native(visit, (rows, {}), *others)
