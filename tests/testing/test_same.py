import collections
import dataclasses
import io
import itertools
import random
import threading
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
