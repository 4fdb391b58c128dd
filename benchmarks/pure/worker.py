"""Times one program under one engine, and prints the times and results as JSON. PyPy runs this file too."""

import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.pure.programs import build

#: An engine that warms up gets at least this many calls, and more until `seconds` have passed.
_LEAST_CALLS = {"cpython": 3, "sot": 6, "pypy": 12, "numba": 6}


def timed(function, args):
    gc.collect()
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


def measure(engine, name, scale, seconds):
    """No program changes its arguments, so all calls share them."""
    function, args = build(name, scale)
    if engine == "sot":
        import sot

        function = sot.jit(function)
    elif engine == "numba":
        from benchmarks.pure.numba_rewrites import REWRITES

        function, args = REWRITES[name](*args)
    calls = [timed(function, args) for _ in range(2)]
    end = time.perf_counter() + seconds
    times, last = [took for took, _ in calls], None
    while len(times) < _LEAST_CALLS[engine] or time.perf_counter() < end:
        took, last = timed(function, args)
        times.append(took)
    return {"times": times, "results": [*(result for _, result in calls), last]}


def isolated(python, module, *arguments):
    """What a module prints last, as JSON, in a process of its own with an empty disk cache."""
    command = [python, "-m", module, *map(str, arguments)]
    with tempfile.TemporaryDirectory() as cache:
        environment = {**os.environ, "SOT_CACHE_DIR": cache}
        printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment, text=True)
    return json.loads(printed.splitlines()[-1])


if __name__ == "__main__":
    measured = measure(*sys.argv[1:3], *map(float, sys.argv[3:]))
    print(json.dumps(measured, default=lambda array: array.tolist()))
