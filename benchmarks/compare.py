"""Times NumPy, sot, Numba, JAX and torch.compile side by side, and checks every result.

Each benchmark and engine gets a process of its own, in which NumPy and the engine take turns; the best times are
compared. A result counts only if it and the mutated arguments agree with NumPy's. Means are geometric.
"""

import argparse
import copy
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import results
from benchmarks.case import agree
from benchmarks.peers import ENGINES
from benchmarks.programs import PROGRAMS
from benchmarks.workloads import WORKLOADS

SUITES = {"workloads": WORKLOADS, "programs": PROGRAMS}
#: The engines take turns with NumPy for about this many seconds, and for at least two rounds.
_SECONDS = 1.0


def timed(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[float, Any]:
    args = copy.deepcopy(args)
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, (result, args)


def measure(suite: str, name: str, engine: str, scale: float) -> dict[str, Any]:
    warnings.simplefilter("ignore")
    case = SUITES[suite][name]
    plain, args = case.build(scale)
    slow, want = timed(plain, args)
    try:
        compiled = ENGINES[engine](name, case, plain)
        first, got = timed(compiled, args)
        fast, again = timed(compiled, args)
    except ModuleNotFoundError as error:
        return {"status": "missing", "detail": str(error)}
    except Exception as error:  # A peer may refuse a program in any way.
        return {"status": "refused", "detail": type(error).__name__}
    if not (agree(want, got) and agree(want, again)):
        return {"status": "wrong"}
    del want, got, again
    rounds = min(7, max(2, int(_SECONDS / (slow + fast))))
    for k in range(rounds):
        if k == 0 or slow < _SECONDS:
            slow = min(slow, timed(plain, args)[0])
        fast = min(fast, *(timed(compiled, args)[0] for _ in range(3 if fast < slow / 2 else 1)))
    row = {"status": "ok", "numpy": slow, "time": fast, "first": first}
    if engine == "sot":
        _, _, breaks, exits, fallbacks = compiled.cache_info()
        row["whole"] = not (breaks or exits or fallbacks)
    return row


def isolated(suite: str, name: str, engine: str, scale: float, limit: float, caches: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.compare", "--one", json.dumps([suite, name, engine, scale])]
    environment = os.environ | {"SOT_CACHE_DIR": caches, "TORCHINDUCTOR_CACHE_DIR": caches}
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=limit, env=environment)
    except subprocess.TimeoutExpired:
        return {"status": "timeout"}
    if done.returncode:
        return {"status": "crashed", "detail": done.stderr.strip().rpartition("\n")[2]}
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", nargs="+", default=[""], help="only benchmarks whose name contains one of these")
    parser.add_argument("--suites", nargs="+", default=list(SUITES), choices=SUITES)
    parser.add_argument("--engines", nargs="+", default=list(ENGINES), choices=ENGINES)
    parser.add_argument("--scales", nargs="+", type=float, default=[1, 10], help="factors on the amount of work")
    parser.add_argument("--limit", type=float, default=90, help="seconds for one engine on one benchmark")
    parser.add_argument("--out", type=Path, help="a folder for results.json, results.md and results.svg")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        return print(json.dumps(measure(*json.loads(options.one))))
    jobs = [
        (suite, name, engine, scale)
        for scale in options.scales
        for suite in options.suites
        for name in SUITES[suite]
        for engine in options.engines
        if any(word in name for word in options.k)
    ]
    rows: list[results.Row] = []
    for number, job in enumerate(jobs, 1):
        with tempfile.TemporaryDirectory() as caches:
            measured = isolated(*job, options.limit, caches)
        rows.append(row := results.Row(*job, **measured))
        print(f"[{number}/{len(jobs)}] {row}", flush=True)
    print("\n" + results.table(rows))
    if options.out:
        results.save(rows, options.out)
    sys.exit(any(row.status != "ok" for row in rows if row.engine == "sot"))


if __name__ == "__main__":
    main()
