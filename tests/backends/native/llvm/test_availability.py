"""Processes that can have no native code, or no more of it."""

import logging
import sys
import threading

import numpy as np
import pytest

import sot
from sot.backends import thread_limits
from sot.backends.native.llvm import availability
from sot.backends.native.llvm.linking import pages
from sot.runtime import dispatch, settings
from sot.testing import assert_same_as_python
from tests.backends.native.scripts import run_script

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits")

PRELUDE = """
import ctypes, mmap, sys
import numpy as np, sot

x = np.arange(100_000.0)

def check(k):
    function = eval(f"lambda x: (x * x + {k}).max()")
    jitted = sot.check_no_breakgraph(function)
    assert {jitted(x) for _ in range(60)} == {function(x)}
    return jitted

def skip():
    print("skip")
    sys.exit()
"""


def reasons(script, tmp_path):
    """Why the script's functions ran uncompiled, as its log has it."""
    done = run_script(script, prelude=PRELUDE, SOT_CACHE_DIR=str(tmp_path))
    if "skip" in done.stdout:
        pytest.skip("this kernel or emulator does not enforce it")
    return [line.removeprefix("sot runs functions uncompiled, because ") for line in done.stderr.splitlines()]


@linux_only
@pytest.mark.parametrize("before", ["None", "check(0)"])
def test_executable_memory_is_denied(before, tmp_path):
    script = f"""
        earlier = {before}
        MEMORY_DENY_WRITE_EXECUTE = 65
        if ctypes.CDLL(None).prctl(MEMORY_DENY_WRITE_EXECUTE, 1, 0, 0, 0):
            skip()
        check(0), check(1)
        assert earlier is None or earlier(x) == x[-1] ** 2
        assert (sot.grad(lambda x: (x * x).sum())(x) == 2 * x).all()
        assert "max" in str(sot.explain(lambda x: (x + 1).max(), x))
    """
    assert reasons(script, tmp_path) == ["the system refuses executable memory: Permission denied"]


@linux_only
@pytest.mark.parametrize(("before", "spare"), [("pass", 190), ("check(0)", 12)])
def test_addresses_run_short_and_come_back(before, spare, tmp_path):
    script = f"""
        import pathlib, resource
        sot.jit(abs)
        {before}
        used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
        usual = resource.getrlimit(resource.RLIMIT_AS)
        resource.setrlimit(resource.RLIMIT_AS, limit := (used + ({spare} << 20), usual[1]))
        if resource.getrlimit(resource.RLIMIT_AS) != limit:
            skip()
        check(1), check(2)
        resource.setrlimit(resource.RLIMIT_AS, usual)
        assert check(3)._table
    """
    assert reasons(script, tmp_path) == ["the process is short of memory"]


def test_llvmlite_is_missing(tmp_path):
    (reason,) = reasons("sys.modules['llvmlite'] = None; check(0), check(1)", tmp_path)
    assert reason.startswith("llvmlite cannot be loaded")


@pytest.mark.parametrize(("step", "failure"), [("_allocate", None), ("_protect", False)])
@pytest.mark.parametrize("granted", [0, 1])
def test_a_refusal_at_any_step_is_logged_once_and_does_not_last(step, failure, granted, monkeypatch, caplog):
    def program(x):
        return np.exp(x).max() + granted

    x, usual = np.arange(9.0), getattr(pages, step)
    assert_same_as_python(program, x, breaks=0)
    monkeypatch.setattr(availability, "_reported", {})
    for _ in range(2):
        calls = iter(range(granted))
        with monkeypatch.context() as patch:
            patch.setattr(pages, step, lambda *args: failure if next(calls, None) is None else usual(*args))
            assert_same_as_python(program, x, breaks=0)
    assert [record.levelno for record in caplog.records] == [logging.WARNING]
    assert_same_as_python(program, x, breaks=0)
    assert len(caplog.records) == 1


@pytest.mark.parametrize("error", [availability.CompilerError("no"), availability.Unavailable("no"), MemoryError()])
def test_calls_go_on_where_no_table_can_be_made(error, monkeypatch, caplog):
    def fail(self):
        raise error

    monkeypatch.setattr(availability, "_reported", {})
    monkeypatch.setattr(settings, "raise_faults", False)
    monkeypatch.setattr(dispatch.Dispatched, "_make_table", fail)
    jitted = sot.jit(lambda x: x + 1)
    assert [jitted(k) for k in range(200)] == list(range(1, 201))
    assert len(caplog.records) == 1


def test_no_helper_thread_takes_the_last_addresses(monkeypatch, tmp_path):
    monkeypatch.setenv("SOT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(availability, "has_room", lambda size: size < 256 << 20)
    monkeypatch.setattr(thread_limits.limit, "get", lambda: 4)
    monkeypatch.setattr(threading.Thread, "start", None)
    assert_same_as_python(lambda x: x * 3 + 1, np.arange(9.0), breaks=0)
