import collections
import dataclasses

import numpy as np
import pytest

from sot.testing import assert_same_as_python


@dataclasses.dataclass
class Point:
    x: float
    y: float


def classify(subject):
    match subject:
        case None | True:
            return "singleton"
        case 0 | "zero":
            return "zero"
        case int(n) if n < 0:
            return -n
        case [first, *rest]:
            return first, rest
        case {"kind": kind, **others}:
            return kind, others
        case Point(0, y=y):
            return y
        case np.ndarray(ndim=1, shape=(size,)):
            return size
        case _:
            return "other"


@pytest.mark.parametrize(
    "subject",
    [
        *(None, 0, "zero", -3, 4, "text", (1, 2, 3), [], {"kind": 1, "a": 2}, {"a": 2}, Point(0, 2.5), Point(1, 1)),
        *(np.ones(3), np.ones((2, 2)), collections.defaultdict(int), collections.OrderedDict(kind=1)),
    ],
    ids=repr,
)
def test_match(subject):
    assert_same_as_python(classify, subject, breaks=0, backend="numpy")


def parameters(a, b=2, /, c=3, *rest, d, e=5, **named):
    return a, b, c, rest, d, e, named


@pytest.mark.parametrize(
    "function",
    [
        lambda x: parameters(*x, *[7], d=1, **{"a": 0}),
        lambda x: parameters(1, **collections.OrderedDict(d=x, c=0)),
        lambda x: parameters(1, d=1, **{"d": 2}),
        lambda x: parameters(1),
        lambda x: ([*x, 1], (*"ab", *range(2)), {*"a"}, {**{"a": 1}, "b": x, **{"a": 2}}),
        lambda x: [(a, rest, z) for a, *rest, z in [x]],
        lambda x: [a for a, b in [x]],
    ],
)
def test_unpacking(function):
    assert_same_as_python(function, np.arange(4), breaks=0, backend="numpy")
