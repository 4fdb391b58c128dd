"""Checks that resident memory stays flat in long runs, and that `import sot` is cheap.

    python benchmarks/memory.py [--scale 0.1] [--backend numpy]

Each case runs in its own process, and first warms up with a tenth of its work. Exits with 1 if a target is missed.
"""

import argparse
import gc
import os
import subprocess
import sys
import tempfile

import numpy as np
import psutil

import sot

#: An allocator's own drift. A leak of 8 bytes a call, 50 an exit or 2 KB a function would exceed it.
GROWTH_MB = 4
IMPORT_MS = 50
_TIME_IMPORT = "import time, numpy; t = time.perf_counter(); import sot; print(1000 * (time.perf_counter() - t))"


def calls(backend):
    jitted, x = sot.jit(lambda x, k: (x * k + 1, x[1:].sum(), x[::2]), backend=backend), np.ones(100)
    return lambda k: jitted(x, k), lambda: jitted.cache_info().hits


def side_exits(backend):
    # Otherwise a function that always exits would soon be left to CPython.
    @sot.psdb.check_no_fallback
    @sot.jit(backend=backend)
    def pick(x, indices):
        return (x * 2)[indices]

    x, indices = np.ones(100), np.array([0, 100])

    def step(k):
        try:
            pick(x, indices)
        except IndexError:
            return

    return step, lambda: pick.cache_info().exits


def functions(backend):
    x, traces = np.ones(100), 0

    def step(k):
        nonlocal traces
        jitted = sot.jit(eval(f"lambda x: x * {k}.5 + 1", {}), backend=backend)
        jitted(x)
        traces += jitted.cache_info().traces - jitted.cache_info().fallbacks

    return step, lambda: traces


#: Each gives a step, and a count of how often what it measures has really happened.
CASES = {"calls": (calls, 1_000_000), "side exits": (side_exits, 100_000), "functions": (functions, 2_000)}


def resident_mb():
    gc.collect()
    return psutil.Process().memory_info().rss / 2**20


def measure(name, backend, scale):
    make, count = CASES[name]
    (step, done), count = make(backend), int(count * scale)
    for k in range(count // 10 + 1):
        step(-k - 1)
    sizes, before = [resident_mb()], done()
    for quarter in range(4):
        for k in range(count * quarter // 4, count * (quarter + 1) // 4):
            step(k)
        sizes.append(resident_mb())
    assert done() - before == count, f"only {done() - before} of {count} steps were {name}"
    growth = sizes[-1] - sizes[0]
    print(f"{count:>9,} {name:11} {' '.join(f'{size:6.1f}' for size in sizes)} MB  {growth:+.1f} MB")
    return growth <= GROWTH_MB


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="a factor on the counts")
    parser.add_argument("--backend", default="native")
    parser.add_argument("--case", choices=CASES, help="run only this one, in this process")
    options = parser.parse_args()
    if options.case:
        return not measure(options.case, options.backend, options.scale)

    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"SOT_CACHE_DIR": cache}
        failed = [subprocess.call([sys.executable, *sys.argv, "--case", name], env=environment) for name in CASES]
        # An installed package has its bytecode, which the first of these runs writes.
        environment |= {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        runs = [subprocess.check_output([sys.executable, "-c", _TIME_IMPORT], env=environment) for _ in range(7)]
    took = min(map(float, runs))
    print(f"import sot adds {took:.0f} ms to NumPy's import")
    missed = any(failed) or took >= IMPORT_MS
    if options.scale < 1:
        print("The limit on growth is meant for the full counts, so a slow leak may pass here.")
    print(f"{'MISSED' if missed else 'met'}: growth of at most {GROWTH_MB} MB, and an import under {IMPORT_MS} ms")
    return missed


if __name__ == "__main__":
    sys.exit(int(main()))
