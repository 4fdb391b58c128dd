"""Runs a script in a process of its own, whose surroundings it may change for good."""

import os
import subprocess
import sys
import textwrap


def run_script(script, *, prelude="", check=True, **environment):
    """Returns the finished process. Warnings are errors, and no setting of threads is inherited."""
    inherited = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", prelude + textwrap.dedent(script)],
        env=inherited | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"} | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert not (check and done.returncode), done.stderr
    return done
