"""What a report says of causes, side exits, loops and callbacks. `breakgraph` stands for whatever breaks."""

import inspect
import pickle
import re
import sys
import threading
import types

import numpy as np
import pytest

import sot
from sot.psdb import breakgraph

X = np.linspace(0, 1, 2000)
LIBRARY = """
import functools
from sot.psdb import breakgraph

def checked(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(x)
    return wrapper

def _inner(x):
    breakgraph()
    x = x + 1
    breakgraph()
    return x

@checked
def outer(x):
    return _inner(x) * 2

def apply(function, x):
    return function(x) + 1

def power(n):
    total = 1
    for _ in range(n):
        total = total * 3
    return total
"""


@pytest.fixture
def library(tmp_path):
    path = tmp_path / "site-packages" / "outsider" / "core.py"
    path.parent.mkdir(parents=True)
    path.write_text(LIBRARY)
    module = types.ModuleType("outsider.core")
    exec(compile(LIBRARY, str(path), "exec"), vars(module))
    return module


def line(function, text):
    lines, first = inspect.getsourcelines(function)
    (found,) = (number for number, each in enumerate(lines, first) if text in each)
    return found


def explained(function, *args):
    return sot.explain(sot.jit(function, backend="numpy"), *args)


@pytest.mark.parametrize("size", [10, 50_000])
def test_a_library_is_one_cause_at_each_line_of_the_users(library, size):
    def program(x):
        y = library.outer(x)
        return library.outer(y + 1) - library.outer(y)

    report = explained(program, np.ones(size))
    places = [(__file__, line(program, "y = ")), (__file__, line(program, "return"))]
    assert [(each.filename, each.lineno) for each in report.breaks] == places
    first = report.breaks[0]
    assert first.reason.startswith("outer() of outsider cannot be traced") and "sot.pure" in first.hint
    assert first.library.filename.endswith("core.py") and first.library.function == "_inner"
    assert re.search(r"in _inner\(\) at outsider.core.py:12, breakgraph\(\) was called", report.summary)
    assert report.summary.count(first.hint) == 1
    assert {each.filename for each in report.times} == {__file__}


def test_a_callback_has_its_own_line(library):
    def callback(x):
        breakgraph()
        return x

    (found,) = explained(lambda x: library.apply(callback, x), X).breaks
    assert (found.filename, found.lineno, found.library) == (__file__, line(callback, "breakgraph"), None)


def test_a_librarys_function_that_is_jitted_keeps_its_lines(library):
    first = explained(library.outer, X).breaks[0]
    assert (first.filename, first.lineno, first.library) == (library.apply.__code__.co_filename, 12, None)


def test_the_error_names_the_users_line(library):
    def program(x):
        return library.outer(x)

    with pytest.raises(sot.BreakGraphError) as caught:
        sot.check_no_breakgraph(program)(X)
    for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
        assert (error.filename, error.lineno) == (__file__, line(program, "return"))
        assert error.source == "return library.outer(x)" and re.search(r"in _inner\(\) at .*core.py:12", str(error))


def test_a_whole_call_has_a_verdict_first_and_its_graph_last():
    def smooth(x, n):
        for _ in range(n):
            x = np.tanh(x) + 1
        return x

    report = sot.explain(smooth, X, 100)
    text = str(report)
    assert text.startswith("smooth() is compiled whole. Its ") and text.startswith(report.verdict)
    assert text.index("time by line") < text.index("graph smooth") and text.endswith(str(report.graphs[0]))
    assert text.startswith(report.summary) and "graph smooth" not in report.summary
    assert report.breaks == report.exits == report.loops == []


def test_a_long_graph_is_cut_short():
    def chain(x):
        for k in (1, 2, 3, 4, 5, 6, 7, 8) * 4:
            x = np.tanh(x * k + 1)
        return x

    report = explained(chain, X)
    assert len(str(report).splitlines()) < 80 < len(str(report.graphs[0]).splitlines())
    assert "more lines" in str(report).splitlines()[-1]


def test_an_overflow_is_a_side_exit_and_its_hint_mends_it():
    def checksum(n, mask):
        total = 1
        for k in range(n):
            total = (total * 31 + k) & mask if mask else total * 31 + k
        return total

    report = explained(checksum, 500, 0)
    assert report.result == checksum(500, 0) and not report.breaks
    assert (report.exits[0].lineno, report.exits[0].filename) == (line(checksum, "* 31"), __file__)
    assert "64 bits" in report.exits[0].reason and "&" in report.exits[0].hint and "side exit" in report.verdict
    (loop,) = report.loops
    assert loop.lineno == line(checksum, "for k") and f"side exit at line {report.exits[0].lineno}" in loop.reason
    assert not explained(checksum, 500, 2**32 - 1).exits


def test_a_side_exit_in_a_library_has_the_users_line(library):
    def program(n):
        return library.power(n)

    found = explained(program, 100).exits[0]
    assert (found.filename, found.lineno, found.library.function) == (__file__, line(program, "return"), "power")


def test_a_rare_break_leaves_its_loop_compiled():
    def program(x, n):
        for k in range(n):
            x = np.tanh(x) + 1
            if k == 30:
                breakgraph()
        return x

    report = explained(program, X, 100)
    (loop,) = report.loops
    assert (loop.lineno, loop.is_whole, loop.switches) == (line(program, "for k"), False, 1)
    assert f"break at line {line(program, 'breakgraph')}" in loop.reason and "back 1 time," in report.summary


def counting(n):
    total = 0
    for k in range(n):
        breakgraph()
        total += k
    return total


def waiting(n):
    total = 0
    while total < n:
        breakgraph()
        total += 1
    return total


@pytest.mark.parametrize(("program", "head"), [(counting, "for k"), (waiting, "while")])
def test_a_light_loop_that_breaks_runs_in_cpython(program, head):
    report = sot.explain(program, 5000)
    (loop,) = report.loops
    assert (loop.lineno, loop.is_whole) == (line(program, head), True) and loop.switches < 100
    assert "too little to repay compiling" in loop.reason and "loop: ran in CPython" in report.summary


def test_a_fallback_lists_the_loops_that_it_must_run(monkeypatch):
    def program(x, rare):
        for _ in range(9):
            x = x + 1
        if rare:
            for k in range(9):
                x = x + k
        return x

    monkeypatch.setattr("sot.variables.state.limits.TRACES", 0)
    report = explained(program, X, False)
    assert report.verdict.startswith("program() ran in CPython") and {x.tier for x in report.times} == {"CPython"}
    assert [(loop.lineno, loop.is_whole) for loop in report.loops] == [(line(program, "for _"), True)]


def test_compiled_callbacks_are_counted():
    integrate = pytest.importorskip("scipy.integrate")

    def slope(y, t):
        result = np.empty_like(y)
        for k in range(len(y)):
            result[k] = y[k - 1] - y[k]
        return result

    def program(y):
        return integrate.odeint(slope, y, np.arange(3.0), full_output=True)

    report = sot.explain(program, np.arange(50.0))
    assert f"slope() at test_explain.py:{line(slope, 'def')} {report.result[1]['nfe'][-1]} times" in report.summary
    assert any(each.tier == "native" and each.lineno == line(slope, "for k") for each in report.times)


def test_it_says_when_ordinary_calls_skip_their_traces():
    def small(x):
        breakgraph()
        return x + 1

    jitted, x = sot.jit(small), np.ones(3)
    assert "plain function" not in sot.explain(jitted, x).summary
    for _ in range(20):
        jitted(x)
    report = sot.explain(jitted, x)
    assert "ordinary calls go to the plain function" in report.summary and len(report.breaks) == 1


def test_a_generator_is_as_a_plain_call_makes_it():
    def steps(x):
        for _ in range(3):
            yield np.tanh(x * 2).sum()

    jitted = sot.jit(steps, backend="numpy")
    report = sot.explain(jitted, X)
    assert "generator function" in report.verdict
    assert list(report.result) == list(steps(X)) and jitted.cache_info().traces


def test_it_leaves_nothing_behind_and_calls_once():
    def failing(calls):
        calls.append(threading.active_count())
        raise KeyError("mine")

    before, calls = sys.getswitchinterval(), []
    with pytest.raises(KeyError, match="mine"):
        sot.explain(failing, calls)
    assert calls == [threading.active_count()] and sys.getswitchinterval() == before
    assert not sys.modules["sot.backends.native.host.callbacks"].HEARD


def test_it_says_when_sot_is_off(monkeypatch):
    monkeypatch.setenv("SOT_DISABLE", "1")
    assert "SOT_DISABLE" in sot.explain(lambda x: x + 1, X).verdict


def test_the_page_starts_with_the_summary(tmp_path):
    report = sot.explain(counting, 500)
    for page in (report.save(tmp_path).read_text("utf-8"), report._repr_html_()):
        assert page.index(report.verdict) < page.index("loop: ran in CPython") < page.index("Trace 1")


def test_the_page_marks_the_line_that_calls_a_library(library, tmp_path):
    def program(x):
        return library.apply(np.tanh, x)

    page = sot.explain(program, np.ones(50_000)).save(tmp_path).read_text("utf-8")
    assert f'<span class="lineno">{line(program, "return")}</span><span class="mark" title="fused' in page
    assert '<details class="listing"><summary title="' + library.apply.__code__.co_filename in page


def test_explaining_inside_a_jitted_function_is_one_break():
    def program(x):
        return sot.explain(lambda y: np.tanh(y).sum(), x)

    outer = explained(program, X)
    assert outer.result.verdict.startswith("<lambda>() is compiled whole")
    assert (outer.breaks[0].lineno, outer.breaks[0].filename) == (line(program, "return"), __file__)


def test_the_text_has_one_paragraph_for_a_line_and_a_limit_on_those(monkeypatch):
    monkeypatch.setattr("sot.report.summary._PLACES", 3)
    namespace = {"breakgraph": breakgraph}
    exec("def program(x):\n" + "    breakgraph(); eval('0')\n" * 5, namespace)
    report = explained(namespace["program"], X)
    paragraphs = [each for each in report.summary.split("\n\n") if each.startswith("<string>:")]
    assert [each.count(": break, taken 1 time") for each in paragraphs] == [2, 2, 2] and len(report.breaks) == 10
    assert "and 2 lines where CPython spent less" in report.summary


def test_the_hints_for_a_library_can_be_followed(library):
    def program(x, call):
        return np.tanh(call(x * 2)).sum()

    (found,) = explained(program, X, library.outer).breaks
    assert "sot.pure" in found.hint and "sot.disable" in found.hint
    pure, disabled = (explained(program, X, declare(library.outer)) for declare in (sot.pure, sot.disable))
    assert pure.result == disabled.result == program(X, library.outer) and not (pure.breaks or pure.exits)
    assert [each.library for each in disabled.breaks] == [None]


def test_an_opaque_call_that_changes_what_the_graph_uses_is_a_side_exit():
    def program(x, rate):
        for _ in range(20):
            x = np.tanh(x * rate[0])
            halve(rate)
        return x

    @sot.disable
    def halve(rate):
        rate[0] /= 2

    (found,) = explained(program, np.ones(20_000), [1.0]).exits
    assert found.lineno == line(program, "halve(rate)") and "opaque call changed" in found.reason
    assert "in an array" in found.hint and not explained(program, np.ones(20_000), np.ones(1)).exits


def test_a_gradient_names_the_users_line_or_else_the_librarys_and_no_declaration(library):
    def loss(x):
        return library.outer(x).sum()

    for function, place in ((loss, (__file__, line(loss, "return"))), (library.outer, (None, 12))):
        with pytest.raises(sot.GradientError) as caught:
            sot.grad(function)(1.0 * X)
        error = caught.value
        assert (error.filename, error.lineno) == (place[0] or library.apply.__code__.co_filename, place[1])
        assert "sot.pure" not in error.hint
