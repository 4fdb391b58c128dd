import contextlib
import io
import logging
import sys
import warnings

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

X = np.arange(3.0)
log = logging.getLogger("tests.output")


def strict(function, backend):
    return sot.check_no_breakgraph(sot.jit(function, backend=backend))


def test_prints_keep_their_order_with_writes(captured):
    def chatter(x):
        for i in range(len(x)):
            print(i, x, [x[i]], {"k": None}, sep="|", end=";")
            x[i] = -1
        sys.stdout.write(f"{x.sum()}\n")

    captured(chatter, np.arange(9.0))


def test_output_is_redirected(captured):
    def quiet(x):
        with contextlib.redirect_stdout(io.StringIO()) as buffer:
            print("inside", x)
        print("outside")
        return buffer.getvalue()

    captured(quiet, X)


def helper(level):
    warnings.warn(f"level {level}", UserWarning, stacklevel=level)


def noisy(x):
    for level in (1, 2, 3):
        helper(level)
    warnings.warn(DeprecationWarning("old"), stacklevel=1)
    return x + 1


def warned(function, *filters, calls=1):
    with warnings.catch_warnings(record=True) as caught:
        for action, module in filters:
            warnings.filterwarnings(action, module=module)
        for _ in range(calls):
            function(X)
    return [(str(each.message), each.category, each.filename, each.lineno) for each in caught]


@pytest.mark.parametrize("filters", [[("always", "")], [("default", "")], [("always", ""), ("ignore", ".*output")]])
def test_warnings_come_from_the_users_lines(filters, backend):
    assert warned(strict(noisy, backend), *filters, calls=2) == warned(noisy, *filters, calls=2)


def test_a_warning_that_is_an_error_is_raised_at_its_place(backend):
    def warn_between(seen):
        seen.append(1)
        warnings.warn("stop", stacklevel=1)
        seen.append(2)

    with warnings.catch_warnings(action="error"), pytest.raises(UserWarning, match="stop"):
        strict(warn_between, backend)(seen := [])
    assert seen == [1]


def test_catch_warnings(captured):
    def hushed(x):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.warn("unheard", stacklevel=1)
            return x / 0

    captured(hushed, X)


def test_recorded_warnings_are_seen_at_once(same):
    def count():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            warnings.warn("one", stacklevel=1)
            return len(caught)

    same(count)


def logged(x):
    log.debug("hidden %s", x)
    log.info("sum %.1f", x.sum(), extra={"step": 1})
    logging.getLogger("tests.output").log(logging.ERROR, "from the caller", stacklevel=2)
    logging.warning("root")


def test_log_records_are_those_of_a_plain_run(caplog, backend):
    def records(function, level):
        caplog.clear()
        with caplog.at_level(level, "tests.output"):
            function(X)
        return [(r.name, r.levelno, r.getMessage(), r.pathname, r.lineno, r.funcName) for r in caplog.records]

    jitted = strict(logged, backend)
    for level in (logging.INFO, logging.DEBUG, logging.ERROR):
        assert records(jitted, level) == records(logged, level)


def test_a_message_below_the_level_costs_nothing():
    assert not sot.explain(lambda x: log.debug("x is %s", x), X).numpy_calls


def test_a_handler_that_shares_a_list_with_the_function_sees_it_in_order(backend):
    events = []

    class Recorder(logging.Handler):
        def emit(self, record):
            events.append(record.msg)

    def work():
        events.append("before")
        log.error("logged")
        events.append("after")

    log.addHandler(handler := Recorder())
    try:
        sot.jit(work, backend=backend)()
    finally:
        log.removeHandler(handler)
    assert events == ["before", "logged", "after"]


step = 0


def test_a_handler_sees_the_globals_that_the_function_has_written(monkeypatch, backend):
    monkeypatch.setitem(globals(), "step", 0)
    monkeypatch.setattr(log, "filters", [lambda record: print(step)])

    def work():
        global step
        step = 1
        log.error("logged")

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        sot.jit(work, backend=backend)()
    assert printed.getvalue() == "1\n"


READERS = """list(f); tuple(f); sorted(f); set(f); max(f); "".join(f); "b\\n" in f; [*f]; [line for line in f]; next(f);
    list(map(len, f)); dict.fromkeys(f); any(f); np.fromiter(f, "U2"); np.array(list(f)); list(zip(f, f)); f.read()"""


@pytest.mark.parametrize("reader", [each.strip() for each in READERS.split(";")])
def test_a_stream_is_read_once(reader, backend):
    given = eval(f"lambda f: ({reader}, f.tell())")
    assert_same_as_python(given, io.StringIO("a\nb\nc\n"), backend=backend)
    made = eval(f"lambda: (lambda f: (f.write('a\\nb\\n'), f.seek(0), {reader}))(io.StringIO())")
    assert_same_as_python(made, backend=backend)
