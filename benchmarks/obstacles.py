"""What one thing that only CPython can run costs the work around it, and first calls on awkward programs.

python -m benchmarks.obstacles [WORD]
"""

import csv
import io
import logging
import sys
import time
from dataclasses import dataclass

import numpy as np
from scipy import integrate, linalg, sparse
from tqdm import tqdm

import sot

SIDE, STEPS = 400, 20


def step(u):
    """A sweep of Gauss-Seidel."""
    for i in range(1, u.shape[0] - 1):
        for j in range(1, u.shape[1] - 1):
            u[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
    return u[5, 5]


def no_obstacle(u):
    for _ in range(STEPS):
        step(u)
    return u


def progress_bar(u):
    for _ in tqdm(range(STEPS), file=io.StringIO()):
        step(u)
    return u


def clock(u):
    for _ in range(STEPS):
        began = time.perf_counter()
        step(u)
        if time.perf_counter() - began > 60:
            break
    return u


def log_and_file(u):
    rows = csv.writer(io.StringIO())
    for k in range(STEPS):
        rows.writerow([k, step(u)])
        logging.getLogger("sweeps").debug("sweep %d", k)
    return u


def big_int(u):
    seed = len(u)
    for _ in range(30):
        seed = seed * 1_000_003 + 1
    for _ in range(STEPS):
        step(u)
    return u, seed


def callback(u):
    return integrate.quad(lambda t: t + 0 * step(u), 0, 1)[0]


def scipy_routine(u):
    factors = linalg.lu_factor(np.eye(8) + 0.01)
    for _ in range(STEPS):
        step(u)
        u[0, :8] = linalg.lu_solve(factors, u[1, :8])
    return u


BAND = sparse.diags_array([0.25, 0.5, 0.25], offsets=[-1, 0, 1], shape=(SIDE, SIDE)).tocsr()


def sparse_product(u):
    for _ in range(STEPS):
        step(u)
        u[0] = BAND @ u[1]
    return u


def generator(u):
    for _ in range(STEPS):
        yield step(u)


def best(function, make, runs=7):
    times = []
    for _ in range(runs):
        args = make()
        began = time.perf_counter()
        result = function(*args)
        if isinstance(result, type(generator(None))):
            list(result)
        times.append(time.perf_counter() - began)
    return times[0], min(times)


def row(function, make):
    (_, plain), (first, warm) = best(function, make, 2), best(sot.jit(function), make, 12)
    print(
        f"| {function.__name__} | {plain * 1e3:.1f} | {warm * 1e3:.2f} | {plain / warm:.2f} | {first:.2f} |",
        flush=True,
    )


def depth(values, low, high):
    if high - low < 2:
        return 1
    middle = low + 1 + int(values[low] * (high - low - 1))
    return 1 + max(depth(values, low, middle), depth(values, middle, high))


@dataclass
class Body:
    x: float
    v: float = 0.0


def pairs(bodies, steps):
    for _ in range(steps):
        for a in bodies:
            for b in bodies:
                if a is not b:
                    a.v += 1e-3 * (b.x - a.x) / (abs(b.x - a.x) ** 3 + 1)
        for a in bodies:
            a.x += 1e-2 * a.v


def in_turn(bodies, steps):
    for _ in range(steps):
        for a in bodies:
            a.v -= 1e-2 * a.x
            a.x += 1e-2 * a.v


def growing_filter(readings):
    state, cover = np.zeros(2), np.eye(2)
    for k, reading in enumerate(readings):
        if k % 3 == 0 and len(state) < 100:
            state, cover = np.append(state, reading), linalg.block_diag(cover, np.eye(1))
        gain = cover[:, -1] / (cover[-1, -1] + 0.1)
        state = state + gain * (reading - state[-1])
        cover = cover - np.outer(gain, cover[-1]) + 0.01 * np.eye(len(state))
    return state


def long_list(rows):
    return sorted(set(rows))[0]


def bodies(count):
    return [Body(float(x)) for x in np.random.default_rng(0).normal(size=count)]


def main():
    word, rng = "".join(sys.argv[1:]), np.random.default_rng(0)
    grid, values = rng.random((SIDE, SIDE)), rng.random(20_000)
    rows = [(int(x), float(x)) for x in rng.integers(0, 1000, 60_000)]
    around = no_obstacle, progress_bar, clock, log_and_file, big_int, callback, scipy_routine, sparse_product, generator
    cases = dict.fromkeys(around, lambda: (grid.copy(),)) | {
        depth: lambda: (values, 0, len(values)),
        pairs: lambda: (bodies(30), 100),
        in_turn: lambda: (bodies(1000), 200),
        growing_filter: lambda: (values[:600],),
        long_list: lambda: (rows,),
    }
    print("| | CPython, ms | sot, ms | times as fast | first call, s |\n| --- | ---: | ---: | ---: | ---: |")
    for function, make in cases.items():
        if word in function.__name__:
            row(function, make)


if __name__ == "__main__":
    main()
