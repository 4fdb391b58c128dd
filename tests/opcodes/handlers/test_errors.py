import contextlib
import sys

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

X = np.arange(3.0)


class Diverged(ArithmeticError):
    def __init__(self, step, *, value):
        super().__init__(f"diverged at {step}")
        self.step, self.value = step, value


def own_class(x, seen):
    try:
        if x[1] > 0:
            raise Diverged(3, value=x * 2)
    except (KeyError, ArithmeticError) as error:
        return error.step, error.value, error.args, str(error), repr(error), isinstance(error, Diverged)
    else:
        return None
    finally:
        seen.append("finally")


def from_builtins(x, seen):
    for attempt in (lambda: {}["k"], lambda: int("x"), lambda: 1 // 0):
        try:
            attempt()
        except Exception as error:
            seen.append((type(error), str(error)))


def chained(x, seen):
    try:
        try:
            raise KeyError("inner")
        except KeyError as error:
            raise ValueError("outer") from error
    except ValueError as error:
        return error.__cause__.args, error.__suppress_context__


def reraised(x, seen):
    try:
        try:
            raise IndexError(1, 2)
        except IndexError:
            seen.append("inner")
            raise
        finally:
            seen.append("finally")
    except LookupError as error:
        return error.args


def not_raised(x, seen):
    return [(type(error), error.args) for error in (Diverged(1, value=2), StopIteration(5))]


def escapes(x, seen):
    try:
        x[0] = 5
        raise Diverged(1, value=None)
    finally:
        seen.append("finally")


@contextlib.contextmanager
def scope(seen):
    seen.append("enter")
    try:
        yield len(seen)
    except KeyError:
        seen.append("swallowed")
    finally:
        seen.append("leave")


def managed(x, seen):
    with scope(seen) as depth, contextlib.nullcontext(2) as two:
        return x * depth * two


def swallowed(x, seen):
    with scope(seen):
        {}["absent"]
    with contextlib.suppress(IndexError):
        [][0]
    return x + 1


def passes_through(x, seen):
    try:
        with scope(seen):
            raise ValueError("on")
    except ValueError as error:
        return error.args


def stacked(x, seen):
    with contextlib.ExitStack() as stack:
        stack.callback(print, "callback")
        return x + 1, sys.exc_info()


@pytest.mark.parametrize(
    "function",
    [own_class, from_builtins, chained, reraised, not_raised, escapes, managed, swallowed, passes_through, stacked],
)
def test_captured(function):
    assert_same_as_python(function, X, [], breaks=0, backend="numpy")


def test_a_caught_exception_that_leaves_has_its_traceback_and_context():
    def keep():
        try:
            try:
                {}[1]
            except KeyError:
                raise Diverged(1, value=2)
        except Diverged as error:
            return error

    got, want = sot.jit(keep, backend="numpy")(), keep()
    assert got.__traceback__.tb_lineno == want.__traceback__.tb_lineno
    assert (repr(got.__context__), vars(got)) == (repr(want.__context__), vars(want))


@pytest.mark.parametrize("failing", [lambda: max([]), lambda: [].index(1), lambda: object().x, lambda: len(1)])
def test_messages_are_cpythons(failing):
    def message():
        try:
            failing()
        except Exception as error:
            return str(error)

    assert_same_as_python(message, backend="numpy")


def test_a_break_inside_a_generators_block():
    def interrupted(x, seen):
        with scope(seen):
            sot.psdb.breakgraph()
            raise KeyError
        return x

    assert_same_as_python(interrupted, X, [], backend="numpy")
