"""Times NumPy, sot, Numba, Pythran, JAX and torch.compile side by side, and checks every result.

Each benchmark and engine gets a process of its own, in which NumPy and the engine take turns; the best times are
compared. A result counts only if it and the mutated arguments agree with NumPy's. Means are geometric.
"""

import argparse
import contextlib
import copy
import dataclasses
import json
import mmap
import os
import signal
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from subprocess import PIPE
from typing import Any

import numpy as np

from benchmarks import results
from benchmarks.case import agree
from benchmarks.kernels import KERNELS
from benchmarks.peers import CACHES, ENGINES
from benchmarks.programs import PROGRAMS
from benchmarks.whole import WHOLE
from benchmarks.workloads import WORKLOADS

SUITES = {"workloads": WORKLOADS, "programs": PROGRAMS, "kernels": KERNELS, "whole": WHOLE}
#: A suite, a benchmark, an engine and a scale.
Job = tuple[str, str, str, float]
#: The engines take turns with NumPy for about this many seconds, and for at least two rounds.
_SECONDS = 0.4
#: Every process gets the same options.
_clock = time.process_time if "--cpu-time" in sys.argv else time.perf_counter


def scatter(gibibytes: int) -> list[Any]:
    """Arrays that are never touched, with holes of a few pages between them, in which small mappings then land."""
    pairs = [(np.empty(128 << 20, np.uint8), mmap.mmap(-1, (1 + k % 8) * mmap.PAGESIZE)) for k in range(8 * gibibytes)]
    return [array for array, _ in pairs]


def timed(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[float, Any]:
    args = copy.deepcopy(args)
    start = _clock()
    result = function(*args)
    return _clock() - start, (result, args)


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
    for _ in range(min(7, max(2, int(_SECONDS / (slow + fast))))):
        if slow < _SECONDS:
            slow = min(slow, timed(plain, args)[0])
        fast = min(fast, *(timed(compiled, args)[0] for _ in range(min(max(int(slow / fast), 1), 5))))
    row = {"status": "ok", "numpy": slow, "time": fast, "first": first}
    if engine == "sot":
        _, _, breaks, exits, fallbacks = compiled.cache_info()
        row["whole"] = not (breaks or exits or fallbacks)
    return row


def restart(suite: str, name: str, engine: str, scale: float) -> dict[str, Any]:
    """The first call of a process that finds the disk cache filled."""
    warnings.simplefilter("ignore")
    case = SUITES[suite][name]
    plain, args = case.build(scale)
    timed(plain, args)
    return {"restart": timed(ENGINES[engine](name, case, plain), args)[0]}


def isolated(task: Callable[..., dict[str, Any]], job: Job, limit: float, caches: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.compare", *sys.argv[1:], "--one", json.dumps([task.__name__, *job])]
    environment = os.environ | dict.fromkeys(("SOT_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR", CACHES), caches)
    with subprocess.Popen(command, stdout=PIPE, stderr=PIPE, text=True, env=environment, process_group=0) as child:
        try:
            printed, errors = child.communicate(timeout=limit)
        except subprocess.TimeoutExpired:
            return {"status": "timeout"}
        finally:
            # The compilers that a peer started would disturb the next measurement.
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    if child.returncode:
        return {"status": "crashed", "detail": errors.strip().rpartition("\n")[2]}
    return json.loads(printed.splitlines()[-1])


def row_of(job: Job, limit: float, earlier: list[results.Row], kept: Path | None) -> results.Row:
    """An engine that failed at a smaller size is not tried again."""
    for row in earlier:
        if (row.suite, row.name, row.engine) == job[:3] and row.status != "ok":
            return dataclasses.replace(row, scale=job[3])
    with tempfile.TemporaryDirectory() as caches:
        measured = isolated(measure, job, limit, str(kept) if kept and job[2] != "sot" else caches)
        if job[2:] == ("sot", 1) and measured["status"] == "ok":
            measured |= isolated(restart, job, limit, caches)
    return results.Row(*job, **measured)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", nargs="+", default=[""], help="only benchmarks whose name contains one of these")
    parser.add_argument("--suites", nargs="+", default=list(SUITES), choices=SUITES)
    parser.add_argument("--engines", nargs="+", default=list(ENGINES), choices=ENGINES)
    parser.add_argument("--scales", nargs="+", type=float, default=[1, 10], help="factors on the amount of work")
    parser.add_argument("--scaled", nargs="+", choices=ENGINES, help="only these engines run at scales other than 1")
    parser.add_argument("--limit", type=float, default=90, help="seconds for one engine on one benchmark")
    parser.add_argument("--scatter", type=int, default=0, help="GiB of scattered arrays that each process holds")
    parser.add_argument("--cpu-time", action="store_true", help="count the time of all threads, for a busy machine")
    parser.add_argument("--out", type=Path, help="a folder for results.json, results.md and results.svg")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the peers' compiled code for later runs")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        _held = scatter(options.scatter)
        task, *job = json.loads(options.one)
        return print(json.dumps({"measure": measure, "restart": restart}[task](*job)))
    jobs = [
        (suite, name, engine, scale)
        for scale in sorted(options.scales)
        for suite in options.suites
        for name in SUITES[suite]
        for engine in options.engines
        if any(word in name for word in options.k) and (scale == 1 or engine in (options.scaled or options.engines))
    ]
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    rows: list[results.Row] = []
    for number, job in enumerate(jobs, 1):
        rows.append(row := row_of(job, options.limit, rows, options.keep))
        print(f"[{number}/{len(jobs)}] {row}", flush=True)
    print("\n" + results.table(rows))
    if options.out:
        results.save(rows, options.out)
    sys.exit(any(row.status != "ok" for row in rows if row.engine == "sot"))


if __name__ == "__main__":
    main()
