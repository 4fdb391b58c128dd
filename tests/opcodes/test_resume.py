"""Graph breaks: CPython runs one instruction inside real frames, and tracing resumes."""

import _thread
import contextlib
import functools
import gc
import operator
import textwrap
import traceback
import weakref

import numpy as np
import pytest

import sot
from sot.psdb import breakgraph, in_sot
from sot.testing import assert_same_as_python

X = np.arange(5.0)


def third(x):
    y = x * 2
    breakgraph()
    return y + 1


def second(x):
    return third(x - 1) * 3


def first(x):
    return second(x + 1) - x


def test_a_break_three_calls_deep_gives_two_graphs(backend):
    assert_same_as_python(first, X, breaks=1, backend=backend)
    report = sot.explain(first, X)
    assert len(report.graphs) == 2
    assert [(each.filename, each.lineno) for each in report.breaks] == [(__file__, third.__code__.co_firstlineno + 2)]


class Scaled:
    def __init__(self, x):
        breakgraph()
        self.x = x * 2

    @property
    def double(self):
        return third(self.x)

    def __add__(self, other):
        return third(self.x) + other

    def __setitem__(self, key, value):
        self.x[key] = third(value)

    def __enter__(self):
        return third(self.x)

    def __exit__(self, *error):
        breakgraph()


class Child(Scaled):
    def __add__(self, other):
        breakgraph()
        return super().__add__(other)


def in_arguments(x):
    return np.clip(x.sum(axis=0), third(x).min(), a_max=max(third(x)[0], 3, *[1, 2]))


def in_a_comprehension(x):
    k = "outer"
    return [third(x) + k for k in range(2)], k


def in_a_closure(x):
    total = x

    def add():
        nonlocal total
        total = third(total)

    add()
    add()
    return total


def in_try_and_finally(x):
    try:
        try:
            y = third(x)
        finally:
            x = x + 1
    except KeyError:
        return None
    return x, y


def in_special_methods(x):
    made = Child(x)
    made[0] = x[1]
    with made as entered:
        return made.double, made + 1, entered


def with_a_suspended_generator(x):
    def parts():
        yield x + 1
        yield x + 2

    source = parts()
    return next(source), third(x), next(source), list(source)


def with_an_unbound_variable(x):
    if x[0] > 0:
        late = 1
    breakgraph()
    return late


def with_no_variables(*_):
    return (lambda: (breakgraph(), 1))()


def with_an_iterator_that_is_shared(x):
    items = enumerate(x)
    for _ in range(2):
        next(items)
    breakgraph()
    return list(items)


def with_an_iterator_as_an_argument(x):
    return [object.__repr__(enumerate(x)).split()[0] for _ in range(2)]


def with_dead_and_live_locals(x):
    y = x + 1
    breakgraph()
    return sorted(locals())


@pytest.mark.parametrize(
    "program",
    [
        *(in_arguments, in_a_comprehension, in_a_closure, in_try_and_finally, in_special_methods),
        *(with_a_suspended_generator, with_an_unbound_variable, with_no_variables, with_an_iterator_that_is_shared),
        *(with_an_iterator_as_an_argument, with_dead_and_live_locals),
    ],
)
def test_frames_are_rebuilt(program):
    jitted = sot.jit(program, backend="numpy")
    assert_same_as_python(jitted, X)
    assert jitted.cache_info().breaks
    assert not jitted.cache_info().fallbacks


def test_tracing_resumes_inside_try_and_with():
    def program():
        with contextlib.nullcontext():
            try:
                breakgraph()
                inside = in_sot()
            finally:
                breakgraph()
        return inside, in_sot()

    assert sot.jit(program)() == (True, True)


def test_an_outer_handler_catches_what_the_broken_instruction_raises(backend):
    def inner(x):
        x += 1
        return open("/no/such/file")

    def outer(x):
        try:
            with contextlib.suppress(KeyError):
                inner(x)
        except FileNotFoundError as error:
            return x * 2, error.errno

    assert_same_as_python(outer, X, backend=backend)


def test_a_traceback_has_the_users_frames_and_lines(backend):
    def inner(x, k):
        x[0] = 7
        return x[k] * 2

    def outer(x, k):
        return inner(x, int(x[k])) + 1

    def lines(function):
        with pytest.raises(IndexError) as caught:
            function(np.array([1.0, 9.0]), 1)
        return [(each.name, each.lineno) for each in traceback.extract_tb(caught.tb) if each.name in ("inner", "outer")]

    assert lines(sot.jit(outer, backend=backend)) == lines(outer)
    assert len(lines(outer)) == 2


def test_an_object_that_only_a_dead_variable_holds_outlives_a_break():
    class Resource:
        def __del__(self):
            pass

    def program():
        resource = Resource()
        alive = weakref.ref(resource)
        breakgraph()
        gc.collect()
        return alive() is not None

    assert sot.jit(program)()


def test_an_errstate_block_is_open_during_a_break_inside_it():
    def program(x):
        with np.errstate(divide="ignore"):
            breakgraph()
            inside = 1 / x, np.geterr()["divide"]
        return inside, np.geterr()["divide"]

    assert_same_as_python(program, X)


def test_long_code_needs_extended_jumps():
    namespace = {"breakgraph": breakgraph}
    body = "".join(f"        v{k} = x + {k}\n" for k in range(300))
    exec(f"def program(x):\n    for _ in range(9):\n{body}        breakgraph()\n    return v0, v299", namespace)
    assert_same_as_python(namespace["program"], 1.5, breaks=1, backend="numpy")


def test_code_that_raises_unless_it_catches_is_no_side_exit():
    def program(table):
        try:
            table["missing"]
        except KeyError:
            return "caught"
        raise AssertionError

    assert_same_as_python(program, {}, breaks=0)


def test_a_closure_that_resumes_at_its_first_instruction_keeps_its_cells(backend):
    def attempt(function):
        try:
            function()
        except TypeError as error:
            return str(error), error.__traceback__ is None

    def outer(message):
        def again():
            raise

        def fails():
            try:
                raise TypeError(message)
            except TypeError:
                again()

        return attempt(fails)

    assert assert_same_as_python(outer, "wrong", backend=backend) == ("wrong", False)


def test_a_resumed_frame_shows_the_contents_of_its_cells():
    def program(x):
        y = x + 1
        return (lambda: x + y)(), eval("x + y"), locals()["y"]

    assert_same_as_python(program, X)


def test_a_dead_proxy_is_passed_to_a_library_unasked():
    def program(proxy):
        return X + 1, textwrap.indent("", "", proxy)

    assert sot.jit(program)(weakref.proxy(set()))[1] == ""


@pytest.mark.parametrize("quiet", [0, 1, 5, 40, 400])
def test_a_signal_at_the_jump_back_of_a_resumed_loop_reaches_its_handler(quiet):
    def run(x, tripwire):
        try:
            for _ in range(1000):
                breakgraph()
                x += 1
                _ = -tripwire
        except KeyboardInterrupt:
            return "caught"

    jitted = sot.jit(run, backend="numpy")
    for _ in range(3):
        # It is all C code, so CPython first looks for the signal at the end of the iteration.
        calls = map(operator.call, [*[int] * quiet, _thread.interrupt_main, *[int] * 1000])
        tripwire = type("Tripwire", (), {"__neg__": staticmethod(functools.partial(next, calls))})()
        try:
            outcome = jitted(np.zeros(3), tripwire)
        except KeyboardInterrupt:
            outcome = "escaped"
        assert outcome == "caught"
