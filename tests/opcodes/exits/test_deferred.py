import contextlib
import itertools

import numpy as np
import pytest

import sot
from sot.psdb import check_no_breakgraph, check_no_fallback
from sot.testing import assert_same_as_python


def steps(x, kept=None):
    yield x + 1
    yield x + eval("2")


async def later(x, kept):
    return x


async def stream(x, kept):
    yield x


class Countdown:
    def __next__(self):
        return eval("1")


def primed(x, kept):
    next(generator := steps(x))
    return generator


LAZY = {
    "generator": steps,
    "coroutine": later,
    "async generator": stream,
    "expression": lambda x, kept: (row + 1 for row in x),
    "nested": lambda x, kept: (x + 1, {"rest": enumerate(steps(x))}),
    "stored": lambda x, kept: kept.append(steps(x)),
    "primed": primed,
    "on one path": lambda x, kept: steps(x) if x.sum() < 0 else None,
    "map": lambda x, kept: map(np.sin, x),
    "starmap": lambda x, kept: itertools.starmap(pow, [(x, 2)]),
    "sentinel": lambda x, kept: iter(lambda: x.sum(), 0),
    "iterator of one's own": lambda x, kept: Countdown(),
    "context manager": contextlib.contextmanager(steps),
}


@pytest.mark.parametrize("check", [check_no_breakgraph, check_no_fallback])
@pytest.mark.parametrize("kind", LAZY)
def test_a_check_refuses_work_that_is_left_for_later(check, kind):
    checked, kept = check(sot.jit(LAZY[kind], backend="numpy")), []
    for _ in range(2):
        with pytest.raises(sot.BreakGraphError, match=r"outlives the call|asynchronous"):
            checked(np.ones(2), kept)
    assert not kept


@pytest.mark.parametrize("check", [check_no_breakgraph, check_no_fallback])
def test_a_checked_generator_function_is_refused_under_jit_too(check):
    checked = check(steps)
    with pytest.raises(sot.BreakGraphError, match="outlives the call"):
        sot.jit(lambda x: sum(checked(x)), backend="numpy")(np.ones(2))


def test_breaks_are_not_counted_for_a_generator():
    assert_same_as_python(steps, np.ones(2), backend="numpy")
    with pytest.raises(AssertionError, match="cannot count breaks"):
        assert_same_as_python(steps, np.ones(2), breaks=0, backend="numpy")


def spent(x):
    rows = (row * 2 for row in x)
    return sum(rows), rows


@pytest.mark.parametrize("function", [spent, lambda x: next(steps(x)), lambda x: zip(x, x), lambda x: lambda: x])
def test_what_leaves_no_work_passes(function):
    checked = check_no_breakgraph(sot.jit(function, backend="numpy"))
    checked(np.ones(2))
    assert checked.cache_info().traces == 1
