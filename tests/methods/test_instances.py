"""Attributes, methods and the making of instances."""

import abc
import collections
import copy
import dataclasses
import enum
import functools
import gc
import json
import pickle
import sys
import types
import typing
import weakref

import pytest

from tests.methods.native import assert_native, compiled, needs_known_layout

pytestmark = needs_known_layout


class Point:
    scale = 2

    def __init__(self, x, y=0.5):
        self.x = x
        self.y = y

    def norm(self):
        return self.x * self.x + self.y * self.y

    @property
    def double(self):
        return self.x * self.scale

    @double.setter
    def double(self, value):
        self.x = value / self.scale

    @staticmethod
    def half(value):
        return value / 2

    @classmethod
    def diagonal(cls, value):
        return cls(value, y=value)


class Heavy(Point):
    scale = 3

    def __init__(self, x, y=1.5, mass=2.0):
        super().__init__(x, y)
        self.mass = mass

    def norm(self):
        return self.mass * super().norm()

    @classmethod
    def diagonal(cls, value):
        return super().diagonal(value + 1)


class Slotted:
    __slots__ = ("x", "y")
    scale = 4
    __init__, norm, double = Point.__init__, Point.norm, Point.double
    half, diagonal = vars(Point)["half"], vars(Point)["diagonal"]


def exercise(points):
    total = 0.0
    for each in points:
        each.x += 0.25
        each.double = each.double + each.half(each.y)
        total += each.norm() + each.diagonal(total % 3).norm() * each.scale
    return total


def test_methods_and_attributes_of_several_classes():
    points = [cls(float(k)) for k in range(4) for cls in (Point, Heavy, Slotted)]
    shadowed, lacking, bare = Point(1.0), Point(1.0), Slotted(1.0)
    shadowed.norm, shadowed.scale = functools.partial(float, 7), 9
    del lacking.y, bare.y
    assert_native(exercise, (points,), ([Point(1)],), ([None],), ([lacking],), ([bare],), ([shadowed, *points],))


def with_combined_dict(point):
    return copy.deepcopy(point)


def with_split_dict(point):
    vars(point)
    return point


def with_parsed_keys(point):
    point.__dict__ = json.loads(json.dumps(dict(reversed(vars(point).items()))))
    return point


def with_many_keys(point):
    vars(point).update({f"key{k}": k for k in range(300)})
    return point


def with_odd_keys(point):
    vars(point)[1] = 2
    return point


FORMS = [lambda point: point, with_combined_dict, with_split_dict, with_parsed_keys, with_many_keys, with_odd_keys]


@pytest.mark.parametrize("profiled", FORMS[:3])
def test_every_form_of_storage(profiled, without_retracing):
    def grow(points):
        for each in points:
            each.x += each.norm()
            each.added = [each.y]

    native = compiled(grow)
    native([profiled(Point(float(k))) for k in range(30)])
    for form in [*FORMS[:-1], lambda point: pickle.loads(pickle.dumps(point)), FORMS[-1]]:
        assert native.calls.tier.departures == 0
        got, wanted = ([form(Point(float(k))) for k in range(3)] for _ in range(2))
        native(got), grow(wanted)
        assert [list(vars(each).items()) for each in got] == [list(vars(each).items()) for each in wanted]


@pytest.mark.parametrize("profiled", FORMS[:3])
def test_a_method_that_comes_to_be_shadowed(profiled, without_retracing):
    class Fresh(Point):
        pass

    def total(points):
        return [each.norm() for each in points]

    native = compiled(total)
    for _ in range(2):
        native([profiled(Fresh(float(k))) for k in range(30)])
    for form in FORMS:
        plain, shadowed = Fresh(1.0), Fresh(2.0)
        shadowed = form(shadowed)
        shadowed.norm = list
        assert native([form(plain), shadowed]) == [1.25, []]


def test_a_cycle_through_a_dict_is_collected():
    def tie(points):
        for each in points:
            each.x = each

    native = compiled(tie)
    for _ in range(3):
        points = [with_combined_dict(Point(1.0))]
        native(points)
        watched = weakref.ref(points.pop())
        gc.collect()
        assert watched() is None


class Link:
    made = 0
    registry: typing.ClassVar = [0]

    def __init__(self, value, rest=None):
        self.value, self.rest = value, rest
        Link.made += 1
        self.registry[0] += 1


def test_links_and_class_attributes_that_change():
    def chain(count):
        Link.made, Link.registry[0], head = 0, 0, None
        for k in range(count):
            head = Link(k, head)
        node, total = head, 0
        while node:
            total += node.value + node.made
            node = node.rest if node.rest != None and node != head.rest else None  # noqa: E711
        return head, total, Link.made, Link.registry[0]

    assert_native(chain, (20,), (0,), (1,))


def test_a_class_that_changes_between_calls(monkeypatch):
    def total(points):
        result = 0
        for each in points:
            result += each.norm() * each.scale + each.y
        return result

    native, points = compiled(total), [Heavy(2.0)]
    changes = [(Heavy, "scale", 5), (Point, "norm", lambda self: 1), (Point, "y", property(lambda self: 8))]
    for change in changes:
        native(points), native(points)
        monkeypatch.setattr(*change, raising=False)
        assert native(points) == total(points)


class Awake:
    def step(self):
        self.__class__ = Asleep
        return 1


class Asleep:
    def step(self):
        self.__class__ = Awake
        return 10


def test_an_instance_that_changes_its_class():
    def run(count):
        machine, total = Awake(), 0
        for _ in range(count):
            total += machine.step() + machine.step() * 2 + isinstance(machine, Awake)
        return total

    native = compiled(run)
    assert [native(9) for _ in range(4)] == [run(9)] * 4


class Colour(enum.Enum):
    RED = 1
    GREEN = 2


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 5


@dataclasses.dataclass
class Lamp:
    colour: Colour = Colour.RED
    level: Level = Level.LOW
    log: list = dataclasses.field(default_factory=list)


def test_enums():
    def switch(lamps):
        total = 0
        for lamp in lamps:
            lamp.colour = Colour.GREEN if lamp.colour is Colour.RED else Colour.RED
            total += lamp.colour.value + (lamp.colour == Colour.RED) + (lamp.level < Level.HIGH) + Colour.RED.value
            lamp.log.append(lamp.colour.name)
        return total, Lamp(level=Level.HIGH)

    assert_native(switch, ([Lamp(), Lamp(Colour.GREEN, Level.HIGH)],), ([Lamp(1)],), slow=["list"])


def test_members_that_are_ints():
    def tally(levels, counts):
        for level in levels:
            counts[level] += level * 2 + (7 - level) + int(level) + (level & Level.HIGH) + bool(level)
        return counts

    assert_native(tally, ([*Level, *Level], [0] * 6), ([Level.HIGH], [0]), ([Level.LOW], (1, 2)))


def test_members_as_keys():
    def tally(colours, counts):
        for colour in colours:
            counts[colour] += 1
            counts[colour, Level.LOW] = counts.get((colour, Level.LOW), 0) + 1
        return counts

    assert_native(tally, ([*Colour, *Colour], dict.fromkeys(Colour, 0)), ([Colour.RED], {"RED": 1}))


class Shape(abc.ABC):  # noqa: B024
    pass


def test_abstract_classes_that_gain_members():
    def count(values):
        return [(isinstance(each, Shape), isinstance(each, collections.abc.Sequence)) for each in values]

    values = [Point(1.0), [], Named(1.0)]
    assert_native(count, (values,))
    native = compiled(count)
    assert native(values) == native(values) == count(values)
    Shape.register(Point)
    assert native(values) == count(values)


@dataclasses.dataclass(frozen=True)
class Frozen:
    x: float
    y: float = 1.0


@dataclasses.dataclass(slots=True, frozen=True)
class FrozenSlots:
    x: float
    y: float = 1.0


@dataclasses.dataclass(slots=True)
class Checked:
    x: float
    y: float = 1.0

    def __post_init__(self):
        self.y += 1


class Named(typing.NamedTuple):
    x: float
    y: float = 1.0


class Extended(collections.namedtuple("Extended", "x y", defaults=[1.0])):
    pass


class Made:
    def __new__(cls, x, y=1.0):
        made = super().__new__(cls)
        made.first = x
        return made

    def __init__(self, x, y=1.0):
        self.x, self.y = x, y


T = typing.TypeVar("T")


class Abstract(abc.ABC, typing.Generic[T]):
    @abc.abstractmethod
    def norm(self): ...


class Concrete(Point, Abstract):
    pass


@pytest.mark.parametrize("cls", [Point, Heavy, Slotted, Frozen, FrozenSlots, Checked, Named, Extended, Made, Concrete])
def test_making_instances(cls):
    def make(count, start):
        kept, total = [], 0.0
        for k in range(count):
            passing = cls(start + k, total)
            total += passing.x - passing.y / 2
            if k % 3 == 0:
                kept.append(passing)
                kept.append(passing if cls is not Named else cls(y=1.0, x=2.0))
            kept.append(cls(total))
        return kept

    assert_native(make, (9, 0.5), (4, 1), (4, "text"), (3, float("nan")))


@pytest.mark.parametrize("cls", [Point, Slotted, Frozen, Named])
def test_an_instance_that_does_not_escape_is_not_made(cls):
    def add(count):
        total = cls(0.0, 0.0)
        for k in range(count):
            total = cls(total.x + k, total.y + cls(1.5).x)
        return total.x + total.y

    text = assert_native(add, (9,)).tier.units[-1][1].text
    assert "_new_instance" not in text and "_new_record" not in text


def nearer(value):
    return Point(value) if value > 2 else None


def test_an_optional_result_is_not_made():
    def add(values):
        total = 0.0
        for value in values:
            hit = nearer(value)
            if hit is not None and hit.x < 4:
                total += hit.x
        return total

    assert "_new_instance" not in assert_native(add, ([1.0, 3.0, 5.0],)).tier.units[-1][1].text


def test_a_procedure_that_is_passed_classes():
    def both(depth):
        return nest(Point, depth), nest(Slotted, depth), only(Heavy, depth)

    assert_native(both, (3,))


def nest(cls, depth):
    return cls(nest(cls, depth - 1) if depth else isinstance(depth, cls))


def only(cls, depth):
    return cls.diagonal(only(cls, depth - 1).x if depth else 0.0)


def test_named_tuples_are_tuples():
    def use(records):
        total = 0.0
        for each in records:
            x, y = each
            total += x + y + each[0] + each[-1] + len(each) + Named(x)[1] + bool(each)
            for part in each:
                total += part
        return total, hash(Named(total)) == hash((total, 1.0))

    assert_native(use, ([Named(1.0), Named(2.0, 3.0)],), ([tuple.__new__(Named, [1.0])],), slow=["hash"])


class Tree:
    def __init__(self, depth):
        self.left = Tree(depth - 1) if depth else None
        self.right = Tree(depth - 1) if depth else None
        self.me = self


def test_an_init_that_recurses():
    def grow(depth):
        return Tree(depth)

    assert_native(grow, (3,), (0,), (None,))


class Counted(type):
    calls = 0

    def __call__(cls, *args):
        Counted.calls += 1
        return super().__call__(*args)


class Metered(Point, metaclass=Counted):
    pass


class Mortal(Point):
    def __del__(self):
        Counted.calls += 1


class Returning:
    def __init__(self, x):
        return x or None


class Other:
    def __new__(cls, x):
        return Point(x) if x else object.__new__(Derived)


class Derived(Other):
    def __init__(self, x):
        Counted.calls += 1


@pytest.mark.parametrize("cls", [Metered, Mortal, Returning, Other, Abstract, Awake])
def test_classes_that_are_not_plain(cls):
    def make(values):
        for value in values:
            cls(value)

    def outcome(function, values):
        Counted.calls = 0
        try:
            function(values)
        except TypeError as error:
            return str(error), Counted.calls
        return Counted.calls

    native = compiled(make)
    for values in [[]] * (cls in (Abstract, Awake)) + [[0, 0]] * 3 + [[0, 1]] * 3:
        assert outcome(native, values) == outcome(make, values)


def test_a_frozen_instance_stays_frozen():
    def change(values):
        for value in values:
            made = Frozen(value)
            if value > 1:
                made.x = 0.0

    native = compiled(change)
    native([1.0])
    with pytest.raises(dataclasses.FrozenInstanceError, match="cannot assign to field 'x'"):
        native([1.0, 2.0])


class Disguised:
    __class__ = Point


def test_questions_about_classes():
    def ask(values):
        answers = []
        for each in values:
            answers.append((isinstance(each, Point), isinstance(each, (int, (Slotted, str))), type(each) is Heavy))
        return answers

    native = compiled(ask)
    many = [Point(1), Heavy(1), Slotted(1), 1, True, 1.5, "", None, (), [], Colour.RED, Level.LOW, Point]
    for values in (many[:3], many[:3], [1, 1.5], many, many, many, [Disguised()]):
        assert native(values) == ask(values)
    assert_native(ask, (many[:8],))
    assert_native(ask, ([1, 1.5],))


def test_attributes_that_may_be_absent():
    def ask(points):
        total = 0.0
        for each in points:
            total += hasattr(each, "mass") + getattr(each, "mass", 0.5) + hasattr(each, "norm") + hasattr(each, "y")
        return total

    lacking = Slotted(1.0)
    del lacking.y
    spaces = [types.SimpleNamespace(mass=1.0), types.SimpleNamespace()]
    assert_native(ask, ([Point(1.0), Heavy(1.0), Slotted(1.0), lacking, *spaces],), ([1],))


class Doubling:
    def __get__(self, owner, cls):
        return owner.held * 2

    def __set__(self, owner, value):
        owner.held = value


class Hooked:
    twice = Doubling()

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return 5

    @property
    def failing(self):
        raise AttributeError


def test_descriptors_and_hooks():
    def use(count):
        hooked, total = Hooked(), 0
        for k in range(count):
            hooked.twice = k
            total += hooked.twice + hooked.unknown + hooked.failing
        return total

    assert_native(use, (5,), slow=["getattr", "startswith", "AttributeError"])


def test_match():
    def classify(values):
        total = 0.0
        for value in values:
            match value:
                case Frozen(x, y=1.0):
                    total += x
                case Named(x, y) | Point(x=x, y=y):
                    total += x * y
                case float(number):
                    total -= number
                case [first, _]:
                    total += first
                case {"key": found}:
                    total += found
                case Colour.RED | None:
                    total += 100
        return total

    lacking = Point(1.0)
    del lacking.y
    values = [Frozen(2.0), Frozen(2.0, 3.0), Named(3.0, 4.0), Heavy(5.0), 0.5, [7.0, 1], None]
    others = [{"key": 1.0}, {}, lacking, Colour.RED, "ab"]
    assert_native(classify, (values[:-1],), (values,), (others,), slow=["eq", "len"])
    assert_native(classify, (others[:2],), slow=["eq", "len"])


def test_no_reference_is_leaked():
    def hold(item, count):
        last = None
        for _ in range(count):
            last = Point(item, Named(item, Slotted(item, last and last.x)))
            last.x = item
        return last

    native, item = compiled(hold), [0]
    native(item, 5)
    before = sys.getrefcount(item), sys.getrefcount(Point), sys.getrefcount(Named)
    for _ in range(3):
        native(item, 50)
    after = sys.getrefcount(item), sys.getrefcount(Point), sys.getrefcount(Named)
    assert after == before
