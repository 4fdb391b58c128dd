import gc
import weakref

import numpy as np
import pytest

import sot
from sot.psdb import breakgraph, check_no_fallback
from sot.runtime import settings
from sot.testing import assert_same_as_python
from sot.variables.state import limits

X = np.arange(12.0)


def test_arithmetic_on_the_arguments_alone_is_native(monkeypatch):
    def horner(x, c):
        return (((x + c) * x + c) * x + c) * x + c * c

    monkeypatch.setattr("sot.backends.numpy.compile_graph", None)
    assert sot.check_no_breakgraph(horner)(0.3, 2) == horner(0.3, 2)


def test_counts():
    def program(x, k):
        breakgraph()
        return x[int(x[k])]

    jitted = sot.jit(program)
    assert [jitted(X, 1), jitted(X, 2)] == [1, 2]
    with pytest.raises(IndexError):
        jitted(X * 9, 3)
    assert jitted.cache_info()._asdict() == {"hits": 2, "traces": 2, "breaks": 3, "exits": 1, "fallbacks": 0}
    jitted.cache_clear()
    assert not any(jitted.cache_info())


def test_the_cache_keeps_no_argument_or_result_alive(backend):
    class Holder:
        pass

    def program(holder, x, callback):
        breakgraph()
        holder.y = callback(x)
        return holder.y * 2

    jitted, holder, x, callback = sot.jit(program, backend=backend), Holder(), X.copy(), lambda v: v + 1
    references = [weakref.ref(each) for each in (holder, x, callback, jitted(holder, x, callback), holder.y)]
    del holder, x, callback
    gc.collect()
    assert [reference() for reference in references] == [None] * 5


def with_a_loop(x, n):
    y = x * 2
    for i in range(n):
        if y[i] > 2:
            y[i] = x[0]
    return y


def with_a_closed_generator(x, n):
    def rows():
        try:
            yield from x
        finally:
            x[0] = n

    for row in rows():
        if row > 2:
            break
    x[1:] += x[:-1]
    return x.reshape(2, -1).sum(axis=1)


@pytest.mark.parametrize("program", [with_a_loop, with_a_closed_generator])
def test_the_call_that_traces_frees_its_arrays_without_a_collection(program, backend):
    x = np.arange(8.0)
    gc.disable()
    try:
        references = [weakref.ref(x), weakref.ref(sot.check_no_breakgraph(sot.jit(program, backend=backend))(x, 5))]
        del x
        assert [reference() is None for reference in references] == [True, True]
    finally:
        gc.enable()


def test_a_full_cache_keeps_serving_and_says_why_it_falls_back(monkeypatch):
    monkeypatch.setattr(limits, "TRACES", 3)
    jitted = sot.jit(lambda x, dtype: x.astype(dtype), backend="numpy")
    dtypes = [np.int8, np.int16, np.int32, np.int64]
    assert [jitted(X, dtype).dtype for dtype in dtypes * 2] == dtypes * 2
    assert jitted.cache_info() == (3, 3, 0, 0, 2)
    assert "limit on traces" in sot.explain(jitted, X, np.int64).breaks[0].reason


def deep(x, depth):
    return x if depth == 0 else deep(x, depth - 1) + 1


def interrupted(x):
    return breakgraph(), breakgraph(), breakgraph(), breakgraph(), breakgraph(), x


def twice_interrupted(x, _):
    return interrupted(interrupted(x)[-1])[-1]


def wide(x, functions):
    for function in functions:
        x = function(x)
    return x


@pytest.mark.parametrize(
    ("limit", "program", "argument", "wording"),
    [
        ("DEPTH", deep, 30, "limit on inlining"),
        ("UNROLLED", wide, [np.abs] * 30, "limit on unrolling"),
        ("RESUMPTIONS", twice_interrupted, None, "limit on resuming"),
        ("NODES", wide, [np.abs] * 30, "limit on size"),
        ("INSTRUCTIONS", wide, [np.abs] * 30, "limit on size"),
    ],
)
def test_past_a_limit_cpython_runs_and_explain_says_which(monkeypatch, limit, program, argument, wording):
    monkeypatch.setattr(limits, limit, 10)
    report = sot.explain(sot.jit(program, backend="numpy"), X, argument)
    np.testing.assert_array_equal(report.result, program(X, argument))
    assert any(wording in each.reason for each in report.breaks)


def fibonacci(n, breaks):
    if breaks and n == 0:
        breakgraph()
    return n if n < 2 else fibonacci(n - 1, breaks) + fibonacci(n - 2, breaks)


def test_a_large_recursion_is_given_up_at_once():
    assert_same_as_python(fibonacci, 7, False, breaks=0)
    report = sot.explain(fibonacci, 22, False)
    assert report.result == 17711
    assert "limit on recursion" in report.breaks[0].reason


def halved(x):
    label = " ".join(str(k) for k in (*"abcdefghijklmnopqrstuvwxyz",) for _ in (1, 2, 3))
    return halved(x / 2) if x.sum() > 1 else len(label)


def test_a_long_recursion_on_data_is_given_up_early(graphs_only):
    report = sot.explain(halved, np.ones(3))
    assert report.result == 155
    assert "limit on recursion that depends on data" in report.breaks[0].reason


def test_a_break_inside_a_recursion_needs_few_traces():
    jitted = sot.jit(fibonacci)
    assert jitted(12, True) == 144
    assert jitted.cache_info().traces <= 4


def broken_backend(graph):
    raise ZeroDivisionError("ours")


def test_a_fault_of_ours_is_logged_and_becomes_a_fallback(monkeypatch, caplog):
    monkeypatch.setattr(settings, "raise_faults", False)
    jitted = sot.jit(lambda x: x + 1, backend=broken_backend)
    assert_same_as_python(jitted, X)
    assert jitted.cache_info().fallbacks == 2
    assert caplog.text.count("ZeroDivisionError: ours") == 1
    with pytest.raises(ZeroDivisionError, match="ours"):
        sot.check_no_breakgraph(jitted)(X)


def test_a_backend_is_a_callable_from_graph_to_callable():
    seen = []

    def backend(graph):
        from sot.backends.numpy import compile_graph

        seen.append(str(graph))
        return compile_graph(graph)

    assert_same_as_python(lambda x: np.sqrt(x), X, breaks=0, backend=backend)
    assert len(seen) == 1
    assert "sqrt" in seen[0]


def rarely_breaks(x):
    if x.sum() < 0:
        breakgraph()
    return x


def test_an_arm_that_cannot_be_traced_is_a_break_and_names_its_line():
    checked = sot.check_no_breakgraph(rarely_breaks)
    for _ in range(2):
        with pytest.raises(sot.BreakGraphError) as caught:
            checked(X)
        error = caught.value
        assert (error.filename, error.lineno) == (__file__, rarely_breaks.__code__.co_firstlineno + 2)
        assert all(part in str(error) for part in (__file__, "    breakgraph()\n", error.reason, error.hint))
    assert check_no_fallback(rarely_breaks)(X) is X


def test_an_arm_that_raises_is_no_break():
    def program(x):
        if x.sum() < 0:
            raise LookupError(f"{open.__name__} {id(x)}")
        return x

    checked = sot.check_no_breakgraph(program)
    assert checked(X) is X
    with pytest.raises(LookupError, match="open"):
        checked(-X)


def test_a_checked_callee_raises_inside_a_lenient_caller():
    checked = sot.check_no_breakgraph(rarely_breaks)
    with pytest.raises(sot.BreakGraphError):
        sot.jit(lambda x: checked(x + 1))(X)


def test_only_a_whole_call_in_cpython_is_a_fallback():
    with pytest.raises(sot.BreakGraphError, match="breakgraph"):
        check_no_fallback(breakgraph)()


def test_sot_disable(monkeypatch):
    monkeypatch.setenv("SOT_DISABLE", "1")
    jitted = sot.check_no_breakgraph(lambda: (breakgraph(), sot.psdb.in_sot()))
    assert jitted() == (None, False)
    assert jitted.cache_info().traces == 0
