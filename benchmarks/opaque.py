"""What a call that only CPython can run costs inside a native loop, and what it costs in CPython's own."""

import io
import itertools
import logging
import os
import random
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import sot

ITERATIONS = 100_000
CALLS = [
    "time.perf_counter()",
    "total += random.random()",
    "total += pure(k)",
    "os.getpid()",
    "next(counter)",
    "disabled()",
    "text.write('x')",
    "print(k, file=text)",
    "log.info('step %d', k)",
    "state.total = total; os.getpid()",
]
LOOP = """
def loop(x, state, text):
    total = 0.0
    for k in range({}):
        {}
        {}
    return total
"""
WORK = "total += x[k & 63] * x[(k + 1) & 63] - 0.5 * total * x[(k + 2) & 63]"


class State:
    total = 0.0


def loop_of(call: str, work: str) -> Callable[..., Any]:
    log = logging.Logger("benchmark")
    log.addHandler(logging.NullHandler())
    names: dict[str, Any] = {"os": os, "random": random, "time": time, "log": log, "counter": itertools.count()}
    names |= {"pure": sot.pure(lambda k: 1.0), "disabled": sot.disable(lambda: None)}
    exec(LOOP.format(ITERATIONS, call, work), names)
    return names["loop"]  # type: ignore[no-any-return]


def nanoseconds(loop: Callable[..., Any]) -> float:
    """Of one iteration: the best of nine runs, in the process's CPU time."""
    times = []
    for _ in range(9):
        args, start = (np.ones(64), State(), io.StringIO()), time.process_time()
        loop(*args)
        times.append(time.process_time() - start)
    return min(times) / ITERATIONS * 1e9


def main() -> None:
    empty, native = nanoseconds(loop_of("pass", "pass")), nanoseconds(sot.jit(loop_of("pass", WORK)))
    for call in CALLS:
        jitted = sot.jit(loop_of(call, WORK))
        inside, plain = nanoseconds(jitted) - native, nanoseconds(loop_of(call, "pass")) - empty
        print(f"{call:34} CPython {plain:5.0f} ns, native loop {inside:5.0f} ns, {jitted.cache_info().breaks} breaks")


if __name__ == "__main__":
    main()
