import math
import os
import signal
import threading
import warnings

import numpy as np
import pytest

import sot
from sot.backends import native
from sot.graph import INT, Block, Exit, ExitKind, Graph, Node, Op, Value
from sot.graph.attrs import NO_ATTRS


def heard(function, *args):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            function(*args)
        except IndexError as error:
            caught.append(warnings.WarningMessage(error, IndexError, "", 0))
    return [(str(each.message), each.filename, each.lineno) for each in caught]


def ratios(a, b, keys):
    out = np.zeros(len(a))
    for i in range(len(a)):
        scaled = a[i] * 1e200
        out[keys[i]] = scaled / b[i]
    return out


@pytest.mark.parametrize("top, bottom", [(1.0, 0.0), (0.0, 0.0), (1e200, 1.0), (1.0, 1e-200), (np.nan, 0.0)])
def test_scalar_warnings_name_the_operation_and_the_line(top, bottom):
    a, b = np.ones(40), np.ones(40)
    a[17], b[17] = top, bottom
    assert heard(sot.check_no_breakgraph(ratios), a, b, np.arange(40)) == heard(ratios, a, b, np.arange(40))


@pytest.mark.parametrize("zero_at", [3, 17])
def test_a_side_exit_neither_repeats_nor_loses_a_warning(zero_at):
    a, b, keys = np.ones(40), np.ones(40), np.arange(40)
    b[zero_at], keys[17] = 0, 99
    assert len(expected := heard(ratios, a, b, keys)) == 2
    assert heard(sot.jit(ratios), a, b, keys) == expected


def test_a_side_exit_does_not_repeat_the_warning_of_an_array():
    def pick(x, keys):
        return np.sort(np.log(x))[keys[0]]

    assert heard(sot.jit(pick), np.zeros(5), np.array([9])) == heard(pick, np.zeros(5), np.array([9]))


def test_a_side_exit_does_not_repeat_the_warning_of_a_loop_that_it_goes_back_past():
    def total(a, keys):
        s = a[0] * 2
        for i in range(len(a)):
            s += 1 / a[i]
        return s + a[keys[0]]

    for key, size in ((1, 20), (99, 20), (9999, 2000)):
        args = np.arange(float(size)), np.array([key])
        assert heard(sot.jit(total), *args) == heard(total, *args)


def test_guarded_divisions_and_python_floats_never_warn():
    def careful(x, out):
        product = 1e300
        for i in range(len(x)):
            if x[i] != 0:
                out[i] = 8 / x[i]
            product = product * 1e300 - math.inf
        return product

    assert heard(sot.check_no_breakgraph(careful), np.arange(50.0) % 3, np.zeros(50)) == []


def test_error_states_inside_and_outside_count():
    def both(x):
        with np.errstate(divide="ignore"):
            quiet = 1 / x[0]
        with np.errstate(invalid="warn"):
            loud = x[0] / x[1]
        return quiet, loud, 2 / x[1]

    jitted = sot.jit(both)
    for state in ("warn", "ignore", "warn"):
        with np.errstate(all=state, under="ignore"):
            assert heard(jitted, np.zeros(2)) == heard(both, np.zeros(2)) != []


@pytest.mark.parametrize("by_filter", [False, True])
def test_a_strict_caller_gets_the_error_at_the_right_iteration(by_filter):
    def invert(x):
        for i in range(len(x)):
            x[i] = 1 / x[i]

    jitted, x = sot.jit(invert), np.array([2.0, 4.0, 0.0, 8.0])
    with warnings.catch_warnings(), np.errstate(divide="warn" if by_filter else "raise"):
        warnings.simplefilter("ignore")
        jitted(np.ones(4))
        warnings.simplefilter("error" if by_filter else "ignore", RuntimeWarning)
        with pytest.raises(RuntimeWarning if by_filter else FloatingPointError):
            jitted(x)
    assert x.tolist() == [0.5, 0.25, 0.0, 8.0]


def spin(progress, other):
    while progress[0] >= 0:
        progress[0] += 1
        other[0] += 1


def count(progress, other):
    for _ in range(10**15):
        progress[0] += 1
        other[0] += 1


def stuck_in_lanes(progress, other):
    for i in range(len(other)):
        x = other[i]
        while x < 1:
            x = x * x * x * x
        progress[i] = x


def sort_again(progress, other):
    while np.sort(other)[0] >= 0:
        pass


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
@pytest.mark.parametrize("endless", [spin, count, stuck_in_lanes, sort_again])
def test_a_signal_from_another_thread_stops_an_endless_loop(endless):
    """The other thread could not send it if the loop held the GIL."""

    class Stop(Exception):
        pass

    def handler(*_):
        raise Stop

    progress, other, jitted = np.zeros(20_000), np.zeros(20_000), sot.check_no_breakgraph(endless)
    native = threading.Event()

    def backend(graph):
        compiled = sot.backends.resolve("native")(graph)
        native.set()
        return compiled

    def send():
        native.wait(30)
        threading.Event().wait(0.1)
        os.kill(os.getpid(), signal.SIGUSR1)

    previous, sender = signal.signal(signal.SIGUSR1, handler), threading.Thread(target=send)
    sender.start()
    try:
        with pytest.raises(Stop):
            sot.jit(jitted, backend=backend)(progress, other)
    finally:
        sender.join()
        signal.signal(signal.SIGUSR1, previous)
    np.testing.assert_array_equal(progress, other)


def test_an_exit_that_is_first_used_deep_in_loops_names_only_those_around_all_its_uses():
    def loop(exit, *nodes):
        return Node(Op.LOOP, [9], [], NO_ATTRS, [Block([Value(INT)], list(nodes), [True])], exit)

    shared, outermost, middle, innermost = (Exit(ExitKind.SIDE, [k]) for k in range(4))
    deep = loop(middle, loop(innermost, Node(Op.CHECK, [False], [], exit=shared)))
    outer = loop(outermost, deep, Node(Op.CHECK, [False], [], exit=shared))
    graph = Graph("nest", body=Block([], [outer, Node(Op.EXIT, [], [], exit=Exit(ExitKind.RETURN, []))]))
    graph.number_exits()
    assert native.compile_graph(graph)() == (shared.index, 0)


@pytest.mark.parametrize("operand", [np.zeros(3), np.float64(0)])
def test_a_warning_meets_the_filters_that_were_set_when_it_arose(operand):
    def quiet_then_loud(x):
        for k in range(len(operand.shape) + 9):
            with warnings.catch_warnings():
                if k < 4:
                    warnings.simplefilter("ignore")
                y = 1 / x
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return y, x / x

    assert (
        set(heard(sot.check_no_breakgraph(quiet_then_loud), operand)) == set(heard(quiet_then_loud, operand)) != set()
    )


def test_a_filter_that_the_function_sets_makes_the_error_exact():
    def invert(x):
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            for i in range(len(x)):
                x[i] = 1 / x[i]

    jitted, x = sot.check_no_breakgraph(invert), np.array([2.0, 4.0, 0.0, 8.0] * 3)
    with warnings.catch_warnings(), pytest.raises(RuntimeWarning):
        warnings.simplefilter("ignore")
        jitted(x)
    assert x[:4].tolist() == [0.5, 0.25, 0.0, 8.0]


@pytest.mark.parametrize("size", [10, 100_000])
def test_the_error_state_of_scipy_is_obeyed(size):
    special = pytest.importorskip("scipy.special")

    def poles(x, out):
        out[0] = 1.0
        out[1:] = special.gamma(x) + 1

    jitted, x = sot.check_no_breakgraph(poles), np.r_[np.ones(size), -2.0]
    jitted(x, np.zeros(size + 2))
    out = np.zeros(size + 2)
    with special.errstate(all="raise"), pytest.raises(special.SpecialFunctionError):
        jitted(x, out)
    assert out.tolist() == [1.0] + [0.0] * (size + 1)
    with special.errstate(all="warn"):
        assert heard(jitted, x, out) == heard(poles, x, out) != []
