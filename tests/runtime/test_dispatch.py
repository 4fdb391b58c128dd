import pickle
import sys
import warnings
from collections import namedtuple

import numpy as np
import pytest

import sot
from sot.graph import Interrupted
from sot.runtime import dispatch
from sot.runtime.watching import observer

SCALE = 2.0
MISSED = object()


class TableAlone(dispatch.Dispatched):
    def __init__(self, jitted):
        self._driver = jitted._driver
        self._start_dispatch(native=True)
        self._tabulate()

    def __call__(self, *args, **kwargs):
        return MISSED


def tabled(function, *args, backend="numpy", **kwargs):
    """A jitted function with a table for this call, and a function that asks the table alone."""
    jitted = sot.jit(function, backend=backend)
    jitted(*args, **kwargs)
    return jitted, TableAlone(jitted)


def arrays():
    block = np.arange(240.0).reshape(4, 6, 10)
    frozen = block[0].copy()
    frozen.flags.writeable = False
    return [
        block[0],
        pickle.loads(pickle.dumps(block[1])),
        block[0].T,
        block[0, :, ::2],
        block[0, :, 1:],
        block[0, ::-1],
        block[0, :, ::-1],
        block[:, 0].T,
        block[0, :1],
        block[0, :0],
        block[0, 0],
        frozen,
        frozen.T,
        np.broadcast_to(block[0, 0], (6, 10)),
        np.lib.stride_tricks.as_strided(block, (6, 10), (16, 8)),
        np.frombuffer(bytearray(481), offset=1).reshape(6, 10),
        block[0].astype(np.int64),
        block[0].view(np.ma.MaskedArray),
    ]


def assert_table_agrees_with_guards(function, candidates):
    for example in candidates:
        jitted, table = tabled(function, example)
        (entry,) = jitted._driver.caches[1].entries
        for other in candidates:
            assert (table(other) is not MISSED) == (type(entry.attempt((other,))) is tuple), (example, other)


def test_layouts():
    assert_table_agrees_with_guards(lambda x: x + 1, arrays())


def test_constants_and_containers():
    class Point:
        def __init__(self, x):
            self.x = x

    def describe(x):
        if isinstance(x, dict):
            return list(x), "a" in x
        if isinstance(x, list):
            return len(x), x[0] is x[-1]
        return x.x + 1 if isinstance(x, Point) else f"{x}"

    shared, bare = Point(1), Point(1)
    del bare.x
    values = [0.0, -0.0, 1.5, 1, True, 2**70, "a", None, (1, 2), (1, 2.0), {}, {"a": 1, "b": 2}, {"b": 2, "a": 1}]
    assert_table_agrees_with_guards(describe, [*values, [shared, shared], [shared, bare], shared, Point(2**64)])
    assert tabled(describe, shared)[1](bare) is MISSED


def test_an_object_anywhere_in_a_long_list():
    class Sly(float):
        pass

    floats, rows = [0.5] * 40, [np.zeros(2)] * 40
    _, table = tabled(lambda items: np.shape(items), floats)
    for items in (floats, [1, *floats], [], [np.float32(1)] * 40):
        assert table(items) == np.shape(items)
    for items in ([Sly()] * 40, [Sly(), *floats], [*floats, Sly()]):
        assert table(items) is MISSED
    _, table = tabled(lambda items: np.shape(items), rows)
    for items in (rows, [*rows, np.zeros(2, int)], [(1, 2)] * 40):
        assert table(items) == np.shape(items)
    for items in ([*rows, np.zeros(2, object)], [(1, 2)] * 40 + [(1, Sly())], [[1, 2]] * 40 + [[1, Sly()]]):
        assert table(items) is MISSED


Pair = namedtuple("Pair", "low high")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.fill(x[0]),
        lambda x: (),
        lambda x: (x + 1,),
        lambda x: (x + 1, x.max()),
        lambda x: ((y := x + 1), y),
        lambda x: (x + 1, x),
        lambda x: (x + 1, None, 2.0),
        lambda x: ((x + 1,), x + 2),
        lambda x: Pair(x.min(), x.max()),
        lambda x: (x + 1, x + 2) if x[0] else None,
    ],
)
def test_each_form_of_result(function):
    jitted, table = tabled(function, np.ones(3))
    for x in (np.ones(3), np.zeros(3)):
        assert repr(table(x)) == repr(jitted(x)) == repr(function(x))
    assert jitted.cache_info()[1:] == (1, 0, 0, 0)


def test_keywords_globals_and_counts(monkeypatch):
    def scaled(x, *, shift=0.0, **rest):
        return x * SCALE + shift + len(rest)

    x = np.arange(3.0)
    _, table = tabled(scaled, x, shift=1.0, other=None)
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert table(x, shift=5.0, other=None).tolist() == [6, 9, 12]
    assert table._native_hits == 1
    assert table(x, other=None, shift=5.0) is table(x, shift=5.0) is table(x) is table() is MISSED
    scaled.__code__ = scaled.__code__.replace()
    assert table(x, shift=5.0, other=None) is MISSED


def test_exits_errors_and_observers():
    def pick(x, i):
        return x[i[0]], 1

    x = np.arange(3.0)
    _, table = tabled(pick, x, np.array([0]))
    assert table(x, np.array([2])) == (2.0, 1)
    with pytest.raises(IndexError, match="index 7"):
        table(x, np.array([7]))
    token = observer.set(print)
    assert table(x, np.array([2])) is MISSED
    observer.reset(token)


def test_an_interruption_is_raised_where_the_graph_stopped():
    def interrupted(graph):
        exit = next(exit for exit in graph.exits if exit.kind.name == "SIDE")
        assert not exit.values or all(value in graph.inputs for value in exit.values)

        def run(*inputs):
            outcome = (exit.index, *(inputs[graph.inputs.index(value)] for value in exit.values))
            if inputs[0][0]:
                raise Interrupted(outcome, KeyboardInterrupt())
            return outcome

        return run

    _, table = tabled(lambda x: x + 1, np.zeros(3), backend=interrupted)
    with pytest.raises(KeyboardInterrupt):
        table(np.ones(3))


def test_calls_keep_no_references(backend):
    x, other = np.ones(8), np.ones(8, int)
    _, table = tabled(lambda a, b: a * b + a, x, x, backend=backend)
    result = x + x
    before = sys.getrefcount(x), sys.getrefcount(other), sys.getrefcount(result)
    for _ in range(100):
        assert table(x, other) is MISSED
        result = table(x, x)
    assert result.tolist() == [2.0] * 8
    assert (sys.getrefcount(x), sys.getrefcount(other), sys.getrefcount(result)) == before


def test_a_jitted_function_goes_native_and_counts_as_before():
    jitted, x = sot.jit(lambda a, b: a * b + a), np.ones(8)
    calls = 2 * dispatch.PATIENCE
    assert all(jitted(x, x).sum() == 16 for _ in range(calls))
    assert jitted._native_hits >= dispatch.PATIENCE
    assert jitted.cache_info()[:2] == (calls - 1, 1)
    assert len(sot.explain(jitted, x, x).graphs) == 1
    assert jitted(x, 3).sum() == 32
    jitted.cache_clear()
    jitted(x, x)
    assert jitted.cache_info()[:2] == (0, 1)


def test_a_guard_on_a_constant_with_no_truth_value():
    mode = np._CopyMode.IF_NEEDED
    jitted, table = tabled(lambda x, copy: x + (copy is mode), np.ones(2), mode)
    assert table(np.ones(2), mode).tolist() == jitted(np.ones(2), mode).tolist() == [2, 2]


@pytest.mark.parametrize("calls", [1, 60])
def test_an_array_that_warns_of_writes_does_so_only_when_it_is_written(calls):
    def wary():
        return np.broadcast_arrays(np.ones(20), np.ones((1, 20)))[0]

    def write(a):
        a[0, 0] = 2.0

    read, write = sot.check_no_breakgraph(lambda a: a + 1), sot.jit(write)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(calls):
            write(np.ones((1, 20)))
            assert (read(wary()) == 2).all()
    assert read.cache_info().traces == 1
    with pytest.warns(DeprecationWarning, match="broadcast_arrays"):
        write(written := wary())
    assert written[0, 0] == 2
