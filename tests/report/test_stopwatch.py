"""The clock here moves only when a test says so."""

import contextlib
import inspect
import sys
import threading
import traceback
import types

import numpy as np
import pytest

import sot
from sot.backends.numpy.program import POLL
from sot.graph import Op
from sot.report import sampling, stopwatch
from sot.report.findings import Findings
from sot.runtime import watching


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(stopwatch, "time", types.SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr(stopwatch, "sampling", contextlib.nullcontext)
    return now


def by_line(function, report):
    lines, first = inspect.getsourcelines(function)
    return {(x.tier, lines[x.lineno - first].strip()): x.seconds for x in report.times if x.seconds}


def test_compiling_is_kept_apart(clock, monkeypatch):
    def compiled(entry):
        clock[0] += 5

    monkeypatch.setattr(watching, "after_traces", [compiled])
    jitted = sot.jit(lambda x: x * 2 + 1)
    first, second = (sot.explain(jitted, np.ones(1000)) for _ in range(2))
    assert (first.compile_seconds, second.compile_seconds) == (5, 0) and not any(x.seconds for x in first.times)
    assert "Compiling took 5.00 s more" in first.summary and "Compiling" not in second.summary


def test_what_native_code_calls_back_has_its_own_line(clock, monkeypatch):
    def program(x, n):
        for _ in range(n):
            x = np.tanh(x) + 1
            print("step")
        return np.linalg.svdvals(x)

    def write(text):
        clock[0] += text == "step"

    jitted = sot.jit(program)
    monkeypatch.setattr(sys, "stdout", types.SimpleNamespace(write=write, flush=int))
    report = sot.explain(jitted, np.ones((50, 50)), 30)
    assert by_line(program, report) == {("CPython", 'print("step")'): 30}
    assert report.verdict == "program() is compiled whole. Its 30.00 s went 100% to CPython."
    tiers = {(x.tier, len(x.lines) > 1) for x in report.times}
    assert tiers == {("CPython", False), ("NumPy", False), ("native", True)}


def test_a_graph_that_numpy_runs_is_not_called_native():
    def program(x):
        return np.tanh(x * 2 + 1).sum()

    def tiers(jitted):
        return {x.tier for x in sot.explain(jitted, np.ones(100_000)).times}

    assert tiers(sot.jit(program, backend="numpy")) == {"NumPy"}
    assert tiers(jitted := sot.jit(program)) == {"native"}
    with np.errstate(all="raise"):
        assert "NumPy" in tiers(jitted)


def test_samples_divide_what_cpython_runs_among_its_lines(clock, monkeypatch):
    takers = []

    @contextlib.contextmanager
    def by_hand(take):
        takers.append(take)
        yield

    def spend(seconds):
        clock[0] += seconds
        takers[0](sys._getframe(1), seconds)

    def program():
        for _ in range(2):
            spend(1)
        spend(6)

    monkeypatch.setattr(stopwatch, "sampling", by_hand)
    monkeypatch.setattr("sot.variables.state.limits.TRACES", 0)
    assert by_line(program, sot.explain(program)) == {("CPython", "spend(1)"): 2, ("CPython", "spend(6)"): 6}


@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="there are no samples without the GIL")
def test_the_sampler_sees_this_thread():
    seen, event = set(), threading.Event()

    def take(frame, seconds):
        seen.update(each.f_code.co_name for each, _ in traceback.walk_stack(frame))
        event.set()

    with sampling.sampling(take):
        assert event.wait(60)
    assert "test_the_sampler_sees_this_thread" in seen


def test_polls_divide_a_long_graph_among_its_loops(clock):
    def program(x, n):
        for _ in range(n):
            x[1:] += x[:-1]
        while x[0] < n:
            x[0] += 1
        return np.sin(x)

    report = sot.explain(program, np.zeros(100), 20)
    (entry,), (graph,) = report.entries, report.graphs
    first, second = (node.blocks[0].header for node in graph.walk() if node.op is Op.LOOP)
    watch = stopwatch.Stopwatch(Findings(program))
    watch.hear(watching.Calling(sot.jit(program)._driver))
    watch.hear(watching.Running(entry))
    # In ticks of the time between polls. The second loop's first poll is 5 late, and the end is far from its last.
    for ticks, event in [(1, first), (3, first), (6, second), (1, second), (2, None)]:
        clock[0] += ticks * POLL
        watch.hear(watching.Polled(event) if event else watching.Mark.END)
    watch.hear(watching.Ran(entry, None))
    rest, *loops = watch.times()
    assert by_line(program, types.SimpleNamespace(times=loops)) == {
        ("native", "for _ in range(n):"): pytest.approx(4 * POLL),
        ("native", "while x[0] < n:"): pytest.approx(2 * POLL),
    }
    assert rest.seconds == pytest.approx(7 * POLL) and max(rest.lines).lineno > max(loops[1].lines).lineno


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("declare", [sot.pure, sot.disable])
def test_an_opaque_call_is_cpythons_time(clock, declare, backend):
    @declare
    def slow(k):
        clock[0] += 1
        return 2.0

    def program(x, n):
        for k in range(n):
            x = np.tanh(x) + 1
            x *= slow(k)
        return x

    jitted, x = sot.jit(program, backend=backend), np.ones(20_000)
    jitted(x, 50)
    report = sot.explain(jitted, x, 50)
    assert by_line(program, report) == {("CPython", "x *= slow(k)"): 50}
    assert "compiled whole, and has CPython make calls at 1 line" in report.verdict and not report.numpy_calls
    assert [each.lineno for each in report.opaque_calls] == [report.times[0].lineno]
    assert "opaque call, made 50 times" in report.summary and "retraced" not in report.summary
    assert "opaque call" in report._repr_html_().partition("Trace 1")[0].rpartition("listing")[2]
