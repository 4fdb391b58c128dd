"""What compiling costs as graphs grow, and what a loop that breaks in every iteration costs."""

import multiprocessing
import os
import resource
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import sot

STATEMENTS = {
    "element-wise": ["x = x * 0.5 + y", "y = np.abs(y - x)"],
    "writes": ["x[1:] += y[:-1]", "y[::2] *= 0.5"],
    "scalars": ["s = s * 0.5 + t", "t = abs(t - s)"],
}


def compile_cost(kind: str, operations: int) -> tuple[float, float]:
    """The seconds of a first call, and the megabytes by which it raises the peak of the process."""
    namespace: dict[str, Any] = {"np": np}
    args = np.ones(1000), np.ones(1000), 1.0, 2.0
    for count in (4, operations):
        body = "".join(f"    {line}\n" for line in STATEMENTS[kind] * (count // 4))
        exec(f"def program(x, y, s, t):\n{body}    return x, y, s, t", namespace)
        before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
        sot.check_no_breakgraph(namespace["program"])(*args)
    return time.perf_counter() - start, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def breaking_loop(x: np.ndarray, steps: int) -> float:
    total = 0.0
    for step in range(steps):
        total += x[step % 8] * os.getpid()
        sot.psdb.breakgraph()
    return total


def seconds(function: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as os.environ["SOT_CACHE_DIR"]:
        for kind in STATEMENTS:
            for operations in (500, 5000):
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    took, megabytes = pool.apply(compile_cost, (kind, operations))
                print(f"{kind:14}{operations:6} operations: {took:6.2f} s, {megabytes:5.0f} MB", flush=True)
        jitted, args = sot.jit(breaking_loop), (np.ones(8), 1_000_000)
        plain, compiled = map(min, zip(*((seconds(breaking_loop, *args), seconds(jitted, *args)) for _ in range(5))))
        print(f"a million iterations with a break in each: {compiled / plain:.2f} times Python's time")


if __name__ == "__main__":
    main()
