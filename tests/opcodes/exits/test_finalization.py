"""A generator's `finally` runs where CPython drops the generator: no later, and no sooner."""

import contextlib
import itertools
import sys

import numpy as np
import pytest

import sot
from sot.psdb import breakgraph
from sot.testing import assert_same_as_python

X = np.arange(40.0)


def raised(x):
    """While it is under way, one element stands out."""
    for i in range(len(x)):
        kept = x[i]
        x[i] = kept + 1000
        try:
            yield i
        finally:
            x[i] = kept


def marked(x):
    try:
        x[0] = 1000
        yield 1
        yield 2
    finally:
        x[0] = -1


def by_break(x):
    for i in raised(x):
        if x[i] > 1010:
            break
    return x.sum()


def by_return(x):
    def find():
        for i in raised(x):
            if x[i] > 1010:
                return i

    return find(), x.sum()


def by_rebinding(x):
    steps = marked(x)
    next(steps)
    during = x.sum()
    steps = None
    return during, x.sum()


def by_del(x):
    steps = marked(x)
    next(steps)
    other = steps
    del steps
    during = x.sum()
    del other
    return during, x.sum()


def on_one_path(x):
    steps = marked(x)
    next(steps)
    if x[3] > 2:
        steps = None
    return x.sum()


def on_the_other_path(x):
    steps = marked(x)
    next(steps)
    if x[3] < 2:
        steps = None
    return x.sum()


def as_a_temporary(x):
    return next(marked(x)) + x.sum()


def by_any(x):
    return any(step for step in marked(x)), x.sum()


def by_zip(x):
    for _ in zip(range(1), marked(x)):
        pass
    return x.sum()


def by_islice(x):
    return list(itertools.islice(marked(x), 1)), x.sum()


def in_enumerate(x):
    for k, _ in enumerate(marked(x)):
        if k == 0:
            break
    return x.sum()


def from_a_list(x):
    held = [marked(x)]
    next(held[0])
    during = x.sum()
    held.clear()
    return during, x.sum()


def in_another_generator(x):
    def outer():
        for _ in marked(x):
            yield x.sum()
            break
        yield x.sum()

    return list(outer())


def through_yield_from(x):
    def outer():
        try:
            yield from marked(x)
        finally:
            x[0] = 7

    for _ in outer():
        break
    return x.sum()


def inner_first(x):
    def outer():
        try:
            for _ in marked(x):
                yield
        finally:
            x[0] = 7

    for _ in outer():
        break
    return x.sum()


def by_an_exception(x):
    try:
        for _ in marked(x):
            raise KeyError
    except KeyError:
        return x.sum()


def in_each_iteration(x):
    total = 0.0
    for k in range(len(x)):
        for _ in marked(x):
            break
        total += x[0] * k
    return total


def kept_by_a_dead_variable(x):
    steps = marked(x)
    next(steps)
    total = 0.0
    for k in range(len(x)):
        total += x[0] if x[k] > 5 else 1
    return total


def a_variable_of_the_closure(x):
    state = 0

    def counting():
        nonlocal state
        try:
            yield
        finally:
            state = 1

    for _ in zip(range(1), counting()):
        pass
    return state + x


def with_a_manager(x):
    @contextlib.contextmanager
    def scaled():
        x[1] = 50
        try:
            yield
        finally:
            x[1] = 1

    with scaled():
        total = 0.0
        for k in range(len(x)):
            pair = [x[k], x[1]]
            total += pair[0] * pair[1]
    return total, x.sum()


WHOLE = [
    *(by_break, by_return, by_rebinding, by_del, on_one_path, on_the_other_path, as_a_temporary, by_any, by_zip),
    *(by_islice, in_enumerate, from_a_list, in_another_generator, through_yield_from, inner_first),
    *(in_each_iteration, kept_by_a_dead_variable, a_variable_of_the_closure, with_a_manager),
]


@pytest.mark.parametrize("program", WHOLE)
def test_in_a_graph(program):
    assert_same_as_python(program, X, breaks=0)


def after_a_break(x):
    for _ in marked(x):
        breakgraph()
        break
    return x.sum()


def after_a_break_in_enumerate(x):
    for _ in enumerate(marked(x)):
        breakgraph()
        break
    return x.sum()


def in_a_loop_of_breaks(x):
    for i in raised(x):
        breakgraph()
        if i == 20:
            break
    return x.sum()


def kept_over_a_break(x):
    steps = marked(x)
    next(steps)
    breakgraph()
    during = x.sum()
    steps = None
    return during, x.sum()


def after_a_side_exit(x):
    for i in raised(x):
        if int(x[i]) ** 40 > 1020**40:
            break
    return x.sum()


def unwound_by_cpython(x):
    def look(i):
        x[-1] = 3
        return x[i + 35]

    try:
        for i in raised(x):
            look(i)
    except IndexError:
        return x.sum()


def kept_by_a_traceback(x):
    def fail():
        steps = marked(x)
        next(steps)
        raise KeyError

    try:
        fail()
    except KeyError:
        during = x.sum()
    return during, x.sum()


def that_computes_after_a_write(x):
    def twice():
        try:
            yield
        finally:
            x[0] = 5
            x[1:] += x[0]

    for _ in twice():
        break
    return x.sum()


@pytest.mark.parametrize(
    "program",
    [
        *(after_a_break, after_a_break_in_enumerate, in_a_loop_of_breaks, kept_over_a_break, after_a_side_exit),
        *(by_an_exception, unwound_by_cpython, kept_by_a_traceback, that_computes_after_a_write),
    ],
)
def test_where_cpython_takes_part(program):
    assert_same_as_python(program, X)


def logging(log):
    try:
        for k in range(5):
            yield 2 * k
    finally:
        log.append("closed")


@sot.disable
def started(log):
    next(made := logging(log))
    return made


note = sot.disable(list.append)


def work(x):
    for _ in range(50):
        x[1:] = 0.5 * (x[1:] + x[:-1])


def never_read_again(log, x):
    for k in range(40):
        held = logging(log)
        next(held)
        log.append(k)
        work(x)
    held = None


def deleted(log, x):
    for k in range(40):
        held = started(log)
        work(x)
        del held
        note(log, k)


def left_in_a_callee(log, x):
    def step(k):
        held = started(log)
        work(x)
        note(log, k)

    for k in range(40):
        step(k)
        started(log)
        note(log, -k)


@pytest.mark.parametrize("program", [never_read_again, deleted, left_in_a_callee])
def test_where_an_opaque_call_takes_or_makes_the_generator(program, backend):
    assert_same_as_python(program, [], np.ones(3000), backend=backend)


def test_a_loop_that_runs_such_a_generator_to_its_end_takes_no_exit(backend):
    class Logged(list):
        __iter__ = sot.disable(logging)

    def program(items, x):
        for _ in range(40):
            for _ in items:
                work(x)

    jitted, items = sot.jit(program, backend=backend), Logged()
    jitted(items, np.ones(3000))
    assert items.count("closed") == 40 and not jitted.cache_info().exits


def test_an_exception_in_the_finally_is_unraisable(monkeypatch):
    def failing():
        try:
            yield
        finally:
            raise KeyError

    def program(x):
        try:
            for _ in failing():
                break
        except KeyError:
            return None
        return x + 1

    seen = []
    monkeypatch.setattr(sys, "unraisablehook", lambda report: seen.append(report.exc_type))
    np.testing.assert_array_equal(sot.jit(program)(X), X + 1)
    assert seen == [KeyError]
