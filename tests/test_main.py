import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = """
import sys, threading, numpy as np, sot
import sibling

@sot.jit(backend="numpy")
def step(x):
    sot.psdb.breakgraph()
    return x + 1

step(np.ones(3))
threading.Timer(0.05, lambda: [step(np.ones(3)) for _ in range(4)]).start()
print(__name__, sys.argv)
sys.exit(3)
"""


def run(folder, *arguments):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, "-m", "sot", *arguments]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_table_arguments_status_and_dump(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "job.py").write_text(SCRIPT)
    (tmp_path / "src" / "sibling.py").touch()
    done = run(tmp_path, "--dump", "out", "src/job.py", "--dump", "-h")
    assert done.returncode == 3
    assert "__main__ ['src/job.py', '--dump', '-h']" in done.stdout
    assert re.search(r"step +src.job.py:5 +5 +2 +[\d.]+ m?s +[\d.]+ m?s +1\n", done.stdout)
    assert "job.py:7: break in step, taken 5 times: breakgraph() was called" in done.stdout
    assert {"index.html", "002-step.py"} <= set(os.listdir(tmp_path / "out"))


@pytest.mark.parametrize(("source", "error"), [("1 / 0", "ZeroDivisionError"), ("def", "SyntaxError")])
def test_an_error_is_shown_as_python_shows_it(tmp_path, source, error):
    (tmp_path / "job.py").write_text(source)
    done = run(tmp_path, "job.py")
    assert done.returncode == 1 and error in done.stderr and "__main__.py" not in done.stderr
    assert "no jitted function was called" in done.stdout


def test_a_missing_script(tmp_path):
    done = run(tmp_path, "nothing.py")
    assert done.returncode == 2 and "there is no script 'nothing.py'" in done.stderr


def test_a_script_that_ends_in_a_deleted_folder(tmp_path):
    source = "import os, sot\nsot.jit(lambda: 1, backend='numpy')()\n"
    (tmp_path / "job.py").write_text(source + "os.mkdir('gone'); os.chdir('gone'); os.rmdir('../gone')")
    assert re.search(r"<lambda> +job.py:2 ", run(tmp_path, "job.py").stdout)
