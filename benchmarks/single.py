"""Single operations from one element to ten million, a memory-bound chain, and the cost of a tiny call."""

import math
import os
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from scipy.special import erf

import sot

OPERATIONS: dict[str, Callable[..., Any]] = {
    "np.exp(x)": lambda x: np.exp(x),
    "x + 1.0": lambda x: x + 1.0,
    "x.sum()": lambda x: x.sum(),
    "x.max()": lambda x: x.max(),
    "x @ x": lambda x: x @ x,
    "np.cumsum(x)": lambda x: np.cumsum(x),
    "np.sort(x)": lambda x: np.sort(x),
    "x[x > 0.999]": lambda x: x[x > 0.999],
    "x.astype(np.float32)": lambda x: x.astype(np.float32),
    "k // 7": lambda k: k // 7,
    "x[k]": lambda x, k: x[k],
    "np.add.at(x, k, 1.0)": lambda x, k: np.add.at(x, k, 1.0),
    "z * z": lambda z: z * z,
    "z.sum()": lambda z: z.sum(),
    "m.sum(axis=0)": lambda m: m.sum(axis=0),
    "m.argmax(axis=1)": lambda m: m.argmax(axis=1),
    "m.T.copy()": lambda m: m.T.copy(),
}
#: How each parameter is drawn, for about this many elements.
OPERANDS: dict[str, Callable[[np.random.Generator, int], Any]] = {
    "x": lambda rng, size: rng.random(size),
    "k": lambda rng, size: rng.integers(0, size, size),
    "z": lambda rng, size: rng.random(2 * size).view(complex),
    "m": lambda rng, size: rng.random((math.isqrt(size),) * 2),
}
#: Programs in which little can be compiled, so that what `sot` adds shows. Each takes a vector of 1,000.
OVERHEADS: dict[str, Callable[..., Any]] = {
    "np.nonzero(x > 0.5)": lambda x: np.nonzero(x > 0.5),
    "(x + 1.0, x)": lambda x: (x + 1.0, x),
    "scipy.special.erf(x[:1])": lambda x: erf(x[:1]),
    "[np.sort(x[i : i + 21])[3] for i in range(300)]": lambda x: [np.sort(x[i : i + 21])[3] for i in range(300)],
    "[np.median(x[i : i + 21]) for i in range(300)]": lambda x: [np.median(x[i : i + 21]) for i in range(300)],
    '[f"{v:.2f}" for v in x]': lambda x: [f"{v:.2f}" for v in x],
    "{int(v * 1e6): v for v in x}": lambda x: {int(v * 1e6): v for v in x},
    "np.ma.masked_greater(x, 0.9).std()": lambda x: np.ma.masked_greater(x, 0.9).std(),
}
SIZES = (1, 1000, 100_000, 10_000_000)


def best(*calls: Callable[[], Any]) -> list[float]:
    """The least seconds that each call takes, over rounds in which they take turns."""
    timers = [timeit.Timer(call) for call in calls]
    for timer in timers:
        timer.timeit(1)
        # Native dispatch begins within 50 calls, which only a quick call can feel.
        timer.timeit(60 * (timer.timeit(1) < 0.001))
    number = math.ceil(0.004 / timers[0].timeit(1))
    return [min(times) for times in zip(*([timer.timeit(number) / number for timer in timers] for _ in range(7)))]


def against_numpy(function: Callable[..., Any], *args: Any) -> list[float]:
    return best(partial(function, *args), partial(sot.jit(function), *args))


def cell(function: Callable[..., Any], *args: Any) -> str:
    plain, jitted = against_numpy(function, *args)
    return f"{plain / jitted:.2f}" + (f" (+{(jitted - plain) * 1e6:.1f} µs)" if plain < 0.95 * jitted else "")


def share_of_copy_bandwidth(rng: np.random.Generator) -> float:
    """The chain reads one array and writes another, as a copy does."""
    source, target = rng.random(20_000_000), np.zeros(20_000_000)
    threads = int(os.environ.get("SOT_NUM_THREADS") or os.cpu_count() or 1)
    pieces = np.array_split(target, threads), np.array_split(source, threads)

    @sot.jit
    def chain(target: np.ndarray, x: np.ndarray) -> None:
        target[:] = (x * 2.0 + 1.0) * x - 3.0

    with ThreadPoolExecutor(threads) as pool:
        copy, fused = best(lambda: list(pool.map(np.copyto, *pieces)), partial(chain, target, source))
    return copy / fused


def main() -> None:
    rng = np.random.default_rng(0)
    print(f"| times as fast as NumPy | {' | '.join(f'{size:,}' for size in SIZES)} |")
    print("| --- |" + " ---: |" * len(SIZES))
    for name, function in OPERATIONS.items():
        cells = []
        for size in SIZES:
            cells.append(cell(function, *(OPERANDS[each](rng, size) for each in signature(function).parameters)))
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    print("\n| times as fast as NumPy | 1,000 |\n| --- | ---: |")
    for name, function in OVERHEADS.items():
        print(f"| `{name}` | {cell(function, rng.random(1000))} |", flush=True)
    plain, jitted = against_numpy(lambda a, b: a * b + a, rng.random(8), rng.random(8))
    print(f"\na * b + a on 8 elements: NumPy {plain * 1e9:.0f} ns, sot {jitted * 1e9:.0f} ns")
    print(f"a memory-bound chain: {share_of_copy_bandwidth(rng):.0%} of the bandwidth of a copy on the same threads")


if __name__ == "__main__":
    main()
