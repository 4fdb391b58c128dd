import os
import subprocess
import sys
from pathlib import Path

TESTS = """
import numpy as np, pytest, sot

@sot.jit(backend="numpy")
def broken(x):
    sot.psdb.breakgraph()
    return x + 1

def test_plain():
    broken(np.ones(3))

@pytest.mark.no_breakgraph
def test_marked_and_cached():
    try:
        broken(np.ones(3))
    except Exception:
        pass

@pytest.mark.no_breakgraph
def test_whole():
    sot.jit(lambda x: x * 2, backend="numpy")(np.ones(3))

@pytest.mark.no_breakgraph(False)
def test_exempt():
    broken(np.ones(3))
"""


def run(folder, tests, *options):
    (folder / "test_it.py").write_text(tests)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "pytest_sot", "--strict-markers", *options]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout


def test_marker_summary_and_dump(tmp_path):
    out = run(tmp_path, TESTS, "--sot-dump=dump")
    assert "1 failed, 3 passed" in out and "FAILED test_it.py::test_marked_and_cached" in out
    assert "Hint: remove the call" in out
    assert "sot: 1 graph break" in out and "test_it.py:6: in broken: breakgraph() was called" in out
    assert "breakgraph() was called" in (tmp_path / "dump" / "index.html").read_text("utf-8")


def test_strict(tmp_path):
    out = run(tmp_path, TESTS, "--sot-strict")
    assert "2 failed, 2 passed" in out and "FAILED test_it.py::test_plain" in out


def test_what_cannot_be_checked_fails(tmp_path):
    tests = """
import asyncio, sot

def steps(x):
    yield x

async def later(x):
    return x

async def stream(x):
    yield x

def test_generator(): list(sot.jit(steps)(1))
def test_map(): list(sot.jit(lambda xs: map(abs, xs))([1]))
def test_coroutine(): asyncio.run(sot.jit(later)(1))
def test_async_generator(): sot.jit(stream)(1)
def test_used_up(): sot.jit(lambda x: list(steps(x)))(1)
"""
    out = run(tmp_path, tests, "--sot-strict")
    assert "4 failed, 1 passed" in out and "test_it.py::test_used_up" not in out


def test_a_run_without_sot_imports_nothing(tmp_path):
    tests = "import sys\ndef test_it(): assert 'pytest_sot' in sys.modules and not {'sot', 'numpy'} & set(sys.modules)"
    out = run(tmp_path, tests)
    assert "1 passed" in out and "sot:" not in out
