import array
import collections
import dataclasses
import datetime
import decimal
import functools
import io
import itertools
import random
import re
import threading
import types
import warnings

import numpy as np
import pytest

import sot
from sot.psdb import breakgraph, in_sot
from sot.testing import assert_same_as_python


@dataclasses.dataclass(slots=True)
class Slotted:
    items: collections.deque


def mutates(x):
    x[1, 2] += in_sot()


def prints(x):
    print("same")
    print(in_sot())


def raises(x):
    if not in_sot():
        raise KeyError("plain")


def warns(x):
    if not in_sot():
        warnings.warn("plain", stacklevel=1)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: {"a": [x + in_sot()]}, r"result\['a'\]\[0\]\[0, 0\] is np.float64\(1.0\) .* \(6 of 6 elements"),
        (lambda x: x.astype("f4" if in_sot() else "f8"), r"result is float32\[2, 3\] instead of float64"),
        (lambda x: x.copy("F" if in_sot() else "C"), "result has c_contiguous=False"),
        (lambda x: x[0] if in_sot() else x[0].copy(), r"result shares memory with args\[0\]"),
        (lambda x: -0.0 if in_sot() else 0.0, r"result is np.float64\(-0.0\)"),
        (lambda x: 1 if in_sot() else True, "result is a int instead of a bool"),
        (lambda x: Slotted(collections.deque([x + in_sot()])), r"result.items\[0\]\[0, 0\]"),
        (mutates, r"args\[0\]\[1, 2\] is np.float64\(1.0\)"),
        (prints, r"line 2 of the printed text is 'True\\n' instead of 'False\\n'"),
        (raises, "raised nothing, and Python raises KeyError"),
        (warns, "UserWarning"),
    ],
)
def test_the_first_difference_is_named(function, message):
    with pytest.raises(AssertionError, match=message):
        assert_same_as_python(function, np.zeros((2, 3)), backend="numpy")


def test_breaks_are_counted_and_named():
    def broken(x):
        breakgraph()
        return x

    assert_same_as_python(broken, 1, breaks=1)
    with pytest.raises(AssertionError, match=r"(?s)expected 0 breaks.*test_same.py:\d+: breakgraph\(\) was called"):
        assert_same_as_python(broken, 1, breaks=0)


def test_the_arguments_are_left_alone_and_their_copies_overlap_alike():
    def bump(a, *, b):
        a += 1
        return b.sum()

    x = np.zeros(4)
    assert assert_same_as_python(bump, x[:3], kwargs={"b": x[1:]}, breaks=0, backend="numpy") == 2
    assert not x.any()


class Counter:
    count = 0

    def step(self, by):
        self.count += by + in_sot() * (by == 0)
        return by


def test_the_instance_is_treated_as_an_argument():
    counter = Counter()
    assert_same_as_python(counter.step, 2, breaks=0, backend="numpy")
    assert_same_as_python(sot.jit(sot.nn.Dropout(), backend="numpy"), np.ones(50), breaks=0)
    assert counter.count == 0
    with pytest.raises(AssertionError, match=r"self\.count is 1 instead of 0"):
        assert_same_as_python(counter.step, 0, backend="numpy")


def test_an_argument_that_cannot_be_copied():
    with pytest.raises(TypeError, match="cannot be copied"):
        assert_same_as_python(id, threading.Lock())


def yields(x):
    flag = in_sot()
    return (x + flag for _ in itertools.count())


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (yields, r"list\(result\)\[0\]\[0\]"),
        (lambda x: ValueError(in_sot()), r"result.args\[0\]"),
        (lambda x: {"a": x + in_sot()}.values(), r"list\(result\)\[0\]\[0\]"),
        (lambda x: {"a": x + in_sot()}.items(), r"list\(result\)\[0\]\[1\]\[0\]"),
        (lambda x: np.float32 if in_sot() else np.float64, "result is float32 instead of float64"),
        (lambda x: np.array([(np.nan, in_sot())], "f8,i4"), r"result\['f1'\]\[0\]"),
        (lambda x: random.Random(in_sot()), "the state of result"),
        (lambda x: io.StringIO(str(in_sot())), r"result.getvalue\(\)"),
        (lambda x: (in_sot() and random.random(), None)[1], "the module random"),
    ],
)
def test_results_that_do_not_compare_by_themselves(function, message):
    with pytest.raises(AssertionError, match=message):
        assert_same_as_python(function, np.zeros(2), backend="numpy")


def test_modules_the_standard_generator_and_iterators_are_no_obstacle():
    assert_same_as_python(lambda xp, x: xp.sin(x) * random.random(), np, np.ones(2), backend="numpy")
    assert list(assert_same_as_python(lambda n: iter(range(n)), 1500, backend="numpy")) == list(range(1500))


class Tagged(np.ndarray):
    pass


class Labelled(dict):
    pass


def labelled(value, label):
    value.label = label
    return value


def returning(value):
    yield 0
    return value


def printing(value):
    yield print(value)


def library(name):
    return pytest.importorskip(name)


#: Each makes an object that differs with an int.
OBJECTS = {
    "series": lambda k: library("pandas").Series([1.0, k]),
    "frame": lambda k: library("pandas").DataFrame({"a": [1, 2], "b": ["x", str(k)]}),
    "index": lambda k: library("pandas").Series([1.0], index=[k]),
    "name": lambda k: library("pandas").Series([1.0], name=k),
    "attrs": lambda k: (frame := library("pandas").DataFrame(), frame.attrs.update(k=k))[0],
    "multi-index": lambda k: library("pandas").MultiIndex.from_tuples([(1, k)]),
    "categorical": lambda k: library("pandas").Categorical(["a"], ordered=bool(k)),
    "nullable": lambda k: library("pandas").array([None, k], "Int64"),
    "dates": lambda k: library("pandas").date_range("2020", periods=2, tz=["UTC", "Europe/London"][k]),
    "timestamp": lambda k: library("pandas").Timestamp(k),
    "groupby": lambda k: library("pandas").DataFrame({"a": [1], "b": [k]}).groupby("a"),
    "xarray": lambda k: library("xarray").DataArray([1.0, k], coords={"t": [3, 4]}),
    "coordinate": lambda k: library("xarray").Dataset({"a": ("t", [1.0])}, coords={"t": [k]}),
    "csr": lambda k: library("scipy.sparse").csr_array([[1.0 + k]]),
    "dok": lambda k: library("scipy.sparse").dok_array(np.array([[1.0 + k]])),
    "lil": lambda k: library("scipy.sparse").lil_array([[1.0 + k]]),
    "rotation": lambda k: library("scipy.spatial.transform").Rotation.from_rotvec([0, 0, k]),
    "tree": lambda k: library("scipy.spatial").cKDTree([[0.0, k]]),
    "mask": lambda k: np.ma.array([1.0, 2.0], mask=[0, k]),
    "under a mask": lambda k: np.ma.array([1.0, k], mask=[0, 1]),
    "fill value": lambda k: np.ma.array([1.0], fill_value=k),
    "subclass of ndarray": lambda k: labelled(np.ones(1).view(Tagged), k),
    "subclass of dict": lambda k: labelled(Labelled(), k),
    "bit generator": lambda k: np.random.PCG64(k),
    "polynomial": lambda k: np.poly1d([1, k]),
    "array": lambda k: array.array("i", [k]),
    "memoryview": lambda k: memoryview(bytes([k])),
    "time zone": lambda k: datetime.datetime(2020, 1, 1, k, tzinfo=datetime.timezone(datetime.timedelta(hours=k))),
    "decimal": lambda k: decimal.Decimal(["1.0", "1.00"][k]),
    "match": lambda k: re.match("a*", "a" * k),
    "deque": lambda k: collections.deque(maxlen=k),
    "proxy": lambda k: types.MappingProxyType({"a": np.full(2, k)}),
    "slice": lambda k: slice(np.full(2, k)),
    "range": lambda k: range(0, 1, 1 + k),
    "type in a set": lambda k: {[1, 1.0][k]},
    "type of a key": lambda k: {[1, np.int64(1)][k]: 0},
    "cause": lambda k: (error := ValueError(), setattr(error, "__cause__", KeyError(k)))[0],
    "read-only": lambda k: (x := np.ones(1), x.setflags(write=k))[0],
    "closure": lambda k: lambda: k,
    "code": lambda k: [lambda x: x + 1, lambda x: x + 2][k],
    "class": lambda k: type("Made", (), {"k": k}),
    "dask": lambda k: library("dask.array").full(2, k),
    "partial": lambda k: functools.partial(np.add, np.full(2, k)),
    "method": lambda k: np.full(2, k).sum,
    "jitted": lambda k: sot.jit(lambda: k),
    "nested generator": lambda k: [(k for _ in range(2))],
    "nested map": lambda k: Slotted(map(abs, [k])),
    "returned by a generator": returning,
    "printed by a generator": lambda k: {"a": printing(k)},
    "late item": lambda k: itertools.chain(range(5000), [k]),
    "many views": lambda k: [*(np.ones(1) for _ in range(70)), (x := np.ones(1)), x.copy() if k else x[:]],
}


@pytest.mark.parametrize("kind", OBJECTS)
def test_no_state_is_passed_over(kind):
    make = OBJECTS[kind]
    make(0)

    def run(by):
        return eval("make(k)", {"make": make, "k": int(in_sot()) * by})

    assert_same_as_python(run, 0, backend="numpy")
    with pytest.raises(AssertionError, match="on the first call"):
        assert_same_as_python(run, 1, backend="numpy")


async def later():
    return 1


async def stream():
    yield 1


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (later, "result is a coroutine, which cannot be compared"),
        (stream, "result is a async_generator, which cannot be compared"),
        (lambda: [threading.Lock()], r"result\[0\] is a lock, whose state cannot be read"),
        (itertools.count, "result goes on after 10,001 items"),
    ],
)
def test_what_cannot_be_compared_fails(function, message):
    with pytest.raises(AssertionError, match=message):
        assert_same_as_python(function, backend="numpy")


def test_an_outside_array_is_compared_as_each_call_left_it():
    buffer = np.zeros(2)

    def fill(value):
        buffer[:] = value * in_sot()
        return buffer

    assert_same_as_python(fill, 0, backend="numpy")
    with pytest.raises(AssertionError, match=r"result\[0\]"):
        assert_same_as_python(fill, 1, backend="numpy")


def test_an_inner_generator_may_change_an_argument_and_comes_back_unused():
    def bumps(x, by):
        by = by * in_sot() + 1
        return 1, (x.__iadd__(by).size for _ in range(2))

    assert list(assert_same_as_python(bumps, np.zeros(3), 0, backend="numpy")[1]) == [3, 3]
    with pytest.raises(AssertionError, match=r"args\[0\]\[0\]"):
        assert_same_as_python(bumps, np.zeros(3), 1, backend="numpy")


def test_a_layer_with_a_jitted_sublayer_is_compared_by_its_state():
    model = sot.nn.Sequential(sot.jit(sot.nn.Linear(2, 2), backend="numpy"), sot.nn.Dropout())
    assert_same_as_python(model, np.ones((3, 2), np.float32), breaks=0, backend="numpy")
