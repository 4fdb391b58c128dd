import abc
import collections.abc
import copy
import dataclasses
import functools
import gc
import inspect
import operator
import re
import threading
import types
import typing
import weakref

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

X = np.arange(3.0)


class Positive:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner=None):
        return self if instance is None else getattr(instance, self.name)

    def __set__(self, instance, value):
        setattr(instance, self.name, abs(value))


class Shape(abc.ABC):
    made = 0
    side = Positive()

    def __init__(self, side):
        self.side = side

    @property
    def double(self):
        return self.side * 2

    @double.setter
    def double(self, value):
        self.side = value / 2

    @abc.abstractmethod
    def area(self):
        return self.side**2

    @classmethod
    def unit(cls):
        return cls(1.0)

    @staticmethod
    def corners():
        return 4

    @functools.cached_property
    def grid(self):
        return np.ones(2) * self.side


class Square(Shape):
    def area(self):
        return super().area() + super().double * 0


def test_properties_descriptors_and_super(captured):
    def use(outside, x):
        square = Square.unit()
        square.double = -6.0
        outside.side = x[1]
        return square, square.area() * x, outside.grid, outside.grid is outside.grid, Square.corners(), vars(square)

    captured(use, Square(2.0), X)


def test_an_abstract_class_cannot_be_made(captured):
    captured(lambda: Shape(1))


class Slotted:
    __slots__ = ("a", "b")


def test_slots(captured):
    def use(outside, x):
        made = Slotted()
        if x[0] > 0:
            made.a = outside.a = x
        made.b = 2
        del made.b
        return hasattr(made, "a"), hasattr(made, "b"), getattr(outside, "a", None)

    for x in (X, X + 1):
        captured(use, Slotted(), x)


@functools.total_ordering
class Vector:
    __array_ufunc__ = None

    def __init__(self, v):
        self.v = v

    def __add__(self, other):
        return Vector(self.v + other.v) if isinstance(other, Vector) else NotImplemented

    def __rmul__(self, k):
        return Vector(k * self.v)

    def __iadd__(self, other):
        self.v = self.v + other
        return self

    def __neg__(self):
        return Vector(-self.v)

    def __eq__(self, other):
        return isinstance(other, Vector) and self.v == other.v

    def __lt__(self, other):
        return self.v < other.v

    def __call__(self, k):
        return self.v * k

    def __float__(self):
        return float(self.v)

    def __repr__(self):
        return f"Vector({self.v})"


def test_operators(captured):
    def use(a, x):
        b = -(a + 2 * a)
        a += 1
        return b, (x * a).v, a != b, a >= b, a == 1, a(2), float(a), f"{a} {[a]}"

    captured(use, Vector(1.5), X)


@pytest.mark.parametrize("failing", [lambda a: a + 1, lambda a: None < a.v, lambda a: a @ a, lambda a: a[0]])
def test_unsupported_operators_raise(same, failing):
    same(failing, Vector(1.5))


@dataclasses.dataclass(frozen=True, order=True)
class Options:
    rate: float
    steps: int = 3
    tags: list = dataclasses.field(default_factory=list)


@dataclasses.dataclass(slots=True)
class State:
    x: np.ndarray
    total: float = dataclasses.field(init=False)

    def __post_init__(self):
        self.total = self.x.sum()


class Interval(typing.NamedTuple):
    low: float
    high: float = 1.0

    def width(self):
        return self.high - self.low


@pytest.mark.parametrize(
    "function",
    [
        lambda o, x: (Options(0.5) == o, o < Options(9.0), repr(o), State(x * o.rate).total),
        lambda o, x: (dataclasses.replace(o, steps=5), [field.name for field in dataclasses.fields(o)]),
        lambda o, x: (dataclasses.asdict(o), dataclasses.astuple(State(x)), dataclasses.is_dataclass(o)),
        lambda o, x: setattr(o, "rate", 1),
        lambda o, x: ((i := Interval(x[0]))._replace(high=4.0).width(), i._asdict(), [*i], i == (0.0, 1.0)),
        lambda o, x: (Interval._make([1, 2]), Interval._fields, str(Interval(1, 2)), Interval(1, 2) + (3,)),
        lambda o, x: (copy.copy(o), copy.copy([x]), copy.copy(x), copy.deepcopy({"a": [x, x], "o": o, "t": (1, [])})),
        lambda o, x: types.SimpleNamespace(a=x, b=o.rate),
        lambda o, x: (typing.cast(list[int], x), typing.cast(typing.Optional[float], 1), int | None),  # noqa: UP045
        lambda o, x: (isinstance([], collections.abc.Sequence), isinstance(o, collections.abc.Hashable)),
        lambda o, x: (operator.attrgetter("rate", "steps.real")(o), operator.methodcaller("sum", axis=0)(x)),
        lambda o, x: functools.partial(functools.partial(np.clip, x), a_max=1.0)(a_min=o.rate),
    ],
)
def test_the_standard_library(captured, function):
    captured(function, Options(0.5, tags=["a"]), X)


def test_outside_partials_and_getters(captured):
    first, scaled = operator.itemgetter(0), functools.partial(np.multiply, 2.0)
    captured(lambda x: scaled(first(x)), X)


def test_a_decorator_is_applied_while_tracing():
    def counted(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            wrapper.calls += 1
            return function(*args, **kwargs)

        wrapper.calls = 0
        return wrapper

    def build(x):
        @counted
        def double(v):
            """Twice."""
            return 2 * v

        return double(x), double

    result, double = sot.check_no_breakgraph(build)(3)
    assert (result, double(1), double.calls, double.__name__, double.__doc__) == (6, 2, 2, "double", "Twice.")


def test_changes_to_a_class_are_noticed(backend):
    class Base:
        def value(self):
            return 1

    class Derived(Base):
        pass

    jitted, instance = sot.jit(lambda o: o.value(), backend=backend), Derived()
    found = [jitted(instance)]
    for owner, value in ((Base, lambda self: 2), (Derived, lambda self: 3), (instance, lambda: 4)):
        owner.value = value
        found.append(jitted(instance))
    assert found == [1, 2, 3, 4]


def test_tracing_runs_no_user_code(backend):
    calls = []

    def spy(name, result):
        return lambda *args: (calls.append(name), result)[1]

    class Nosy:
        __hash__, __eq__, __repr__ = spy("hash", hash("k")), spy("eq", False), spy("repr", "")
        __class__ = property(spy("class", int))

    class Hooked(abc.ABC):  # noqa: B024
        __subclasshook__ = classmethod(spy("hook", False))

    def use(nosy, table):
        return [nosy], table.get("k"), nosy in table, isinstance(nosy, int), issubclass(float, Hooked), f"{nosy!r}"

    observed = []
    for function in (use, sot.jit(use, backend=backend)):
        table = {Nosy(): 1}
        Hooked._abc_caches_clear()
        calls.clear()
        function(Nosy(), table)
        observed.append(list(calls))
    assert observed[0] == observed[1]


def test_the_cache_keeps_no_argument_or_result_alive(backend):
    class Box:
        def get(self):
            return self.x

    def use(box, table, method, closure, x):
        table[box] = 1
        made = Box()
        made.x = method() + closure() + x
        return made, {box}

    jitted, box, x = sot.jit(use, backend=backend), Box(), np.ones(3)
    box.x = np.ones(3)
    result = jitted(box, {}, box.get, (lambda held: lambda: held.x)(box), x)
    references = [weakref.ref(each) for each in (box, box.x, x, result[0], result[0].x)]
    del box, x, result
    gc.collect()
    assert [reference() for reference in references] == [None] * 5
    assert jitted.cache_info()[1:] == (1, 0, 0, 0)


def test_a_method_of_a_c_class_is_bound_at_a_break(same):
    pattern = re.compile("a")
    same(lambda text: pattern.sub("b", text), "banana")


def test_super_does_not_look_into_a_cell_that_is_passed_as_self(same):
    class Base:
        def method(self):
            return super()

    inner = Base()
    cell = (lambda: inner).__closure__[0]
    same(lambda: Base.method(cell))


def test_a_class_method_that_wraps_a_descriptor_binds_as_in_python(same):
    class Tagging:
        def __get__(self, instance, owner):
            return lambda *args: "bound"

        def __call__(self, *args):
            return "called"

    class Holder:
        it = classmethod(Tagging())

    same(lambda: Holder.it(), breaks=0)


def test_a_wrapper_may_look_at_the_signature(captured):
    def scaled(x, by=2, *, axis=None):
        return x * by

    def wrapper(x):
        parameters = inspect.signature(scaled).parameters
        return scaled(x, parameters["by"].default), list(parameters), "axis" in parameters

    captured(wrapper, np.ones(3))


def test_a_mapping_proxy_shows_later_changes(captured):
    def viewed(table):
        view = types.MappingProxyType(table)
        table["b"] = 2
        return view["b"], view.get("c"), len(view), list(view.items())

    captured(viewed, {"a": 1})


def test_each_thread_sees_its_own_local_attributes(backend):
    local = threading.local()

    @sot.jit(backend=backend)
    def counted():
        local.calls = getattr(local, "calls", 0) + 1
        return local.calls

    found = [counted(), counted()]
    thread = threading.Thread(target=lambda: found.extend([counted(), counted()]))
    thread.start()
    thread.join()
    assert [*found, counted()] == [1, 2, 1, 2, 3]
    assert counted.cache_info().breaks == counted.cache_info().fallbacks == 0


def test_the_names_of_a_class(captured):
    class Settings:
        size = 3

    def names():
        return "size" in vars(Settings), Settings.__dict__["size"], [name for name in vars(Settings) if name[0] != "_"]

    captured(names)
    captured(lambda: vars(type)["__mro__"].__get__(Settings))
    captured(lambda: vars(type)["__mro__"].__get__(None))
    assert type(sot.jit(lambda: vars(Settings))()) is types.MappingProxyType


def test_an_array_or_a_number_takes_no_attribute():
    def named(x):
        try:
            x.name = "result"
        except AttributeError:
            return x, "plain"
        return x, "named"

    for x in (np.ones(3), np.float64(1), 1.5, (1, 2), [1]):
        assert_same_as_python(named, x, breaks=0)


def test_the_argument_spec_of_a_function():
    import inspect

    def plain(a, b=[], /, c=2, *rest, d, e=5, **more): ...
    def annotated(a: int): ...

    for function in (plain, annotated, lambda: 0):
        assert_same_as_python(lambda: tuple(inspect.getfullargspec(function)), backend="numpy")
