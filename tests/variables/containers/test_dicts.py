import collections
import dataclasses
import enum

import numpy as np
import pytest

import sot


class Node:
    def __init__(self, value=0):
        self.value = value


@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    y: int


Pair = collections.namedtuple("Pair", "a b")


def test_objects_as_keys(captured):
    def tally(first, second):
        made = Node(5)
        counts = {first: 1, made: 2, (second, 0): 3, Point(1, 2): 4, Pair(1, 2): 5}
        counts[first] += counts[Point(1, 2)] + counts[1, 2]
        return list(counts.values()), second in counts, made in {made}, list(counts)[1].value

    captured(tally, Node(), Node())


def test_which_keys_are_one_object_is_guarded():
    jitted = sot.check_no_breakgraph(lambda table, key, other: (table.get(key), len({key, other})))
    a, b = Node(), Node()
    found = [jitted({a: 1}, a, b), jitted({a: 1}, b, b), jitted({b: 2}, b, a), jitted({b: 2}, a, b)]
    assert found == [(1, 2), (None, 1), (2, 2), (None, 2)]


def test_an_outside_dict_gets_the_very_key():
    table, key = {}, Node()
    sot.check_no_breakgraph(lambda table, key: table.setdefault(key, 1))(table, key)
    assert table == {key: 1}


def test_defaultdict_and_counter(captured):
    def group(words, totals):
        groups = collections.defaultdict(list)
        for word in words:
            groups[word[0]].append(word)
            totals[word[0]] += 1
        counts = collections.Counter(word[0] for word in words)
        return groups, counts, counts["z"], counts.most_common(), counts.most_common(1), counts + counts

    captured(group, ("ab", "cd", "ae"), collections.defaultdict(int, c=5))


def test_a_guard_does_not_fill_a_defaultdict(backend):
    jitted = sot.jit(lambda d: d.get("a"), backend=backend)
    empty = collections.defaultdict(int)
    assert [jitted(collections.defaultdict(int, a=1)), jitted(empty), empty] == [1, None, {}]


def test_ordered_dict(captured):
    def shuffle(d):
        d.move_to_end("a")
        d.move_to_end("c", last=False)
        return d.popitem(last=False), d == collections.OrderedDict(a=1, b=2), d == {"a": 1, "b": 2}

    captured(shuffle, collections.OrderedDict(a=1, b=2, c=3))


class Settings(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setitem__(self, key, value):
        super().__setitem__(key.lower(), value)


def test_a_subclass_of_dict(captured):
    def scale(settings, x):
        settings["Seen"] = True
        return x * settings.rate, Settings(a=1), (lambda **named: named)(**settings)

    captured(scale, Settings(rate=2.0), np.ones(3))


def test_two_arguments_that_are_one_mapping(backend):
    def write_then_read(a, b):
        a["k"] = 1
        return b.get("k")

    jitted, shared = sot.jit(write_then_read, backend=backend), collections.OrderedDict()
    assert [jitted(collections.OrderedDict(), collections.OrderedDict()), jitted(shared, shared)] == [None, 1]


def test_an_outside_set_is_guarded_by_what_was_asked():
    def visit(seen, key):
        new = key not in seen
        seen.add(key)
        return new

    jitted, seen = sot.check_no_breakgraph(visit), set()
    assert [jitted(seen, key) for key in "abab"] == [True, True, False, False]
    assert seen == {"a", "b"}


def test_set_operators_keep_pythons_order(captured):
    def mix(outside):
        made = {64, 8, 0} | outside
        made -= {8}
        return list(made), made ^ {1, 128}, {k % 3 for k in range(5)}, made >= outside, frozenset(made) & {0}

    captured(mix, {16, 32})


def test_data_is_looked_for_in_a_set(captured):
    captured(lambda x: (int(x[0]) in {1, 5}, x[1] in {2.0, 3.5}), np.array([5, 2]))


def test_a_window_slides_in_a_deque(captured):
    def smooth(x):
        window, out = collections.deque([x[0]] * 3, maxlen=3), np.empty_like(x)
        for i in range(len(x)):
            window.append(x[i])
            out[i] = sum(window) / 3
        return out

    captured(smooth, np.arange(50.0))


class Colour(enum.Enum):
    RED = 1
    BLUE = 2

    @property
    def warm(self):
        return self is Colour.RED


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


class Mode(enum.StrEnum):
    FAST = "fast"


@pytest.mark.parametrize(
    "function",
    [
        lambda c: (c.name, c.value, c.warm, c == Colour.BLUE, {Colour.RED: 1}[c], str(c), f"{c}", bool(c)),
        lambda c: (Colour(2), Colour["RED"], list(Colour), len(Colour), c in (Colour.BLUE,), isinstance(c, Colour)),
        lambda c: (Level.LOW + 1, Level.LOW < Level.HIGH, "abc"[Level.HIGH], int(Level.LOW), f"{Level.LOW}"),
        lambda c: (Mode.FAST == "fast", f"{Mode.FAST}", str(Mode.FAST)),
    ],
)
def test_enums(captured, function):
    captured(function, Colour.RED)


LABELS = np.arange(2000) % 3


@pytest.mark.parametrize("labels", [LABELS, LABELS[:50]])
def test_a_few_known_keys_are_looked_up_by_data(captured, labels):
    def tally(labels, weights):
        counts, total = {0: 0, 1: 0, 2: 0}, 0.0
        for label in labels:
            counts[label] += 1
            total += weights.get(label, 0.25) + (int(label) in weights)
        return counts, total, {0: "a", 1: "b"}[labels[1]]

    captured(tally, labels, {1: 2.0, 2: 0.5, 7: 1.0})


def test_a_key_from_data_that_is_not_there(same):
    def grow(labels):
        table = {0: 1}
        for label in labels:
            table[label] = table[0] + 1
        return table, table[labels[1] + 5]

    same(grow, LABELS)
    same(lambda labels: {0: 1}[labels[1]], LABELS)
