"""What NumPy runs from inside a graph: its results are checked, and the caller's error state comes back."""

import signal
import warnings
import weakref

import numpy as np
import pytest

import sot
from sot.graph.types import ArrayType, conforms
from sot.testing import assert_same_as_python

ROW = np.arange(3.0)


def firsts(rows):
    total = 0.0
    for row in rows:
        row[0] += 1
        total += row[-1] * len(row)
    return total


def frozen():
    row = ROW.copy()
    row.flags.writeable = False
    return row


@pytest.mark.parametrize(
    ("odd", "exits"),
    [
        (lambda: np.arange(5.0), 0),
        (lambda: ROW.astype(ROW.dtype.newbyteorder().newbyteorder()), 0),
        (lambda: ROW.astype(np.float32), 1),
        (lambda: np.arange(6.0)[::2], 1),
        (lambda: np.ones((3, 1)), 1),
        (lambda: [1.0, 2.0], 1),
    ],
)
def test_a_result_of_another_type_is_left_to_python(odd, exits):
    plain, given = ([*(ROW.copy() for _ in range(40)), odd()] for _ in range(2))
    jitted = sot.jit(firsts)
    assert jitted(given) == firsts(plain)
    assert np.array_equal(given[-1], plain[-1])
    assert jitted.cache_info()[2:] == (0, exits, 0)


def layouts():
    block = np.arange(240.0).reshape(4, 6, 10)
    yield from (block[0], block[0].T, block[0, :, ::2], block[0, :, 1:], block[0, ::-1], block[0, :, ::-1])
    yield from (block[:, 0].T, block[0, :1], block[0, :, :1], block[0, :0], block[0, ::2].T, block[0, 0], block)
    yield np.broadcast_to(block[0, 0], (6, 10))
    yield np.lib.stride_tricks.as_strided(block, (6, 10), (16, 8))
    yield np.frombuffer(bytearray(481), offset=1).reshape(6, 10)


@pytest.mark.parametrize("position", [0, 1, 2, 3, 6, 13])
def test_native_code_takes_just_the_arrays_that_conform(position):
    def sizes(items):
        total = 0
        for item in items:
            total += item.size
        return total

    example = list(layouts())[position]
    jitted = sot.psdb.check_no_fallback(sizes)
    (graph,) = sot.explain(jitted, [example] * 40).graphs
    (kind,) = (x.type for node in graph.walk() for x in node.outputs if isinstance(x.type, ArrayType))
    for other in layouts():
        before = jitted.cache_info().exits
        assert jitted([example] * 40 + [other]) == 40 * example.size + other.size
        assert (jitted.cache_info().exits == before) == conforms(other, kind), (other.shape, other.strides)
    assert len(jitted._driver.caches[1].entries) == 1


def test_a_read_only_result_is_not_written():
    rows = [*(ROW.copy() for _ in range(40)), frozen()]
    with pytest.raises(ValueError, match="read-only"):
        sot.check_no_breakgraph(firsts)(rows)
    assert [row[0] for row in rows] == [1] * 40 + [0]


def medians(x, n):
    total = 0.0
    for i in range(n):
        total += np.median(x[i % 2 :]) * x[i]
    return total


@pytest.mark.parametrize("n", [5, 9])
def test_the_error_state_is_back_after_a_return_or_an_exit(n):
    x = np.array([np.inf, -np.inf, np.inf, -np.inf, 0, 1])
    with np.errstate(invalid="ignore"):
        before = np.geterr(), np.geterrcall()
        assert_same_as_python(medians, x, n, breaks=0, backend="native")
        assert (np.geterr(), np.geterrcall()) == before


def test_warnings_that_wait_are_given_under_the_callers_state():
    def recorded(x):
        middle = np.median(x) + 1
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return middle * np.median(x)

    assert_same_as_python(recorded, np.array([np.inf, -np.inf]), breaks=0, backend="native")


@pytest.mark.parametrize("position", [100, -1])
@pytest.mark.parametrize(("action", "count"), [("warn", 1), ("ignore", 0)])
def test_a_finalizer_between_callbacks_warns_in_the_same_call(action, count, position):
    def replace(rows, x):
        for i in range(len(rows)):
            with np.errstate(divide="ignore"):
                row = np.unique(x)
            rows[i] = row

    jitted = sot.check_no_breakgraph(replace)
    jitted([ROW.copy() for _ in range(200)], ROW)
    rows = [ROW.copy() for _ in range(200)]
    weakref.finalize(rows[position], lambda: np.float64(1) / 0)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with np.errstate(divide=action):
            jitted(rows, ROW)
        assert [each.filename for each in caught] == [__file__] * count
        jitted(rows, ROW)
        assert len(caught) == count


def test_a_finalizer_sees_the_callers_error_state():
    def replace(rows, x):
        for i in range(len(rows)):
            rows[i] = np.unique(x)

    jitted, seen = sot.check_no_breakgraph(replace), []
    jitted([ROW.copy() for _ in range(200)], ROW)
    rows = [ROW.copy() for _ in range(200)]
    for k in (0, 100, -1):
        weakref.finalize(rows[k], lambda: seen.append(np.geterr()))
    jitted(rows, ROW)
    assert seen == [np.geterr()] * 3


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs a timer")
@pytest.mark.usefixtures("no_collections")
def test_a_signal_handler_in_native_code_sees_the_callers_state():
    def spin(x, n):
        total = np.median(x)
        for _ in range(n):
            total = total * 0.5 + 1
        return total

    def stop(*_):
        raise TimeoutError(np.geterr())

    jitted, previous = sot.check_no_breakgraph(spin), signal.signal(signal.SIGVTALRM, stop)
    try:
        jitted(ROW, 100)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
        with pytest.raises(TimeoutError) as caught:
            jitted(ROW, 10**15)
    finally:
        signal.signal(signal.SIGVTALRM, previous)
    assert caught.value.args == (np.geterr(),)
