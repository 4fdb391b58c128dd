"""What compiling costs as graphs grow, and what a loop that breaks in every iteration costs."""

import itertools
import multiprocessing
import os
import random
import resource
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import sot

#: Each line has two operations, with a float `{c}` and an int `{k}` that differ from line to line.
STATEMENTS = {
    "element-wise": ["x = x * {c} + y", "y = np.abs(y - x)"],
    "writes": ["x[{k}:] += y[:-{k}]", "y[::2] *= {c}"],
    "reductions": ["s = (x * s).max()", "t += y[{k}:].sum()", "y = y - y.mean()"],
    "scalars": ["s = s * {c} + t", "t = abs(t - s)"],
    "mixed": ["x[{k}:] += np.sin(y[:-{k}])", "s = x.mean()", "y = y * {c} - s", "t = t * {c} + x[{k}]"],
}


def generated(kind: str, operations: int) -> Callable[..., Any]:
    choices, namespace = random.Random(0), dict[str, Any](np=np)
    lines = itertools.islice(itertools.cycle(STATEMENTS[kind]), operations // 2)
    body = "".join(f"    {line.format(c=choices.uniform(0.1, 0.5), k=choices.randint(1, 9))}\n" for line in lines)
    exec(f"def program(x, y, s, t):\n{body}    return x, y, s, t", namespace)
    return namespace["program"]  # type: ignore[no-any-return]


def compile_cost(kind: str, operations: int) -> tuple[float, float, float]:
    """The seconds of a first call, the megabytes by which it raises the peak of the process, and the later speed-up."""

    def timed(function: Callable[..., Any]) -> float:
        return seconds(function, np.ones(1000), np.ones(1000), 1.0, 2.0)

    jitted = sot.check_no_breakgraph(plain := generated(kind, operations))
    before, first = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, timed(jitted)
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024
    return first, megabytes, min(timed(plain) for _ in range(5)) / min(timed(jitted) for _ in range(5))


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


def in_new_process(kind: str, operations: int) -> tuple[float, float, float]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(compile_cost, (kind, operations))


def main() -> None:
    for kind, operations in itertools.product(STATEMENTS, (500, 5000)):
        with tempfile.TemporaryDirectory() as os.environ["SOT_CACHE_DIR"]:
            (took, megabytes, gain), (again, *_) = (in_new_process(kind, operations) for _ in range(2))
        first = f"{took:5.2f} s and {megabytes:3.0f} MB, {again:5.3f} s in a later process"
        print(f"{kind:14}{operations:5} operations: {first}, then {gain:4.1f} times as fast", flush=True)
    with tempfile.TemporaryDirectory() as os.environ["SOT_CACHE_DIR"]:
        jitted, args = sot.jit(breaking_loop), (np.ones(8), 1_000_000)
        plain, compiled = map(min, zip(*((seconds(breaking_loop, *args), seconds(jitted, *args)) for _ in range(5))))
        print(f"a million iterations with a break in each: {compiled / plain:.2f} times Python's time")


if __name__ == "__main__":
    main()
