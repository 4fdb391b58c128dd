"""Formulas on a `Series`, a `DataArray` and a masked array, against the library: `python -m benchmarks.wrappers`."""

import time
import timeit

import numpy as np
import pandas as pd
import xarray as xr

import sot

FORMULAS = {
    "a + 1": lambda a, b: a + 1,
    "a > b": lambda a, b: a > b,
    "-a": lambda a, b: -a,
    "a.sum()": lambda a, b: a.sum(),
    "a.std()": lambda a, b: a.std(),
    "(a - b) / (a + b)": lambda a, b: (a - b) / (a + b),
    "(a - a.mean()) / a.std()": lambda a, b: (a - a.mean()) / a.std(),
    "np.sqrt(a**2 + b**2).mean()": lambda a, b: np.sqrt(a**2 + b**2).mean(),
    "6.1 * b * np.exp(17.6 * a / (a + 243))": lambda a, b: 6.1 * b * np.exp(17.6 * a / (a + 243)),
}
WRAPPERS = {
    "Series": lambda x: pd.Series(x),
    "DataArray": lambda x: xr.DataArray(x, {"t": np.arange(x.size)}),
    "masked": lambda x: np.ma.masked_greater(x, 0.9),
}


def best_times(functions, args, number):
    rounds = [[timeit.timeit(lambda f=f: f(*args), number=number) / number for f in functions] for _ in range(15)]
    return map(min, zip(*rounds))


def main():
    rng, first = np.random.default_rng(0), 0.0
    for size, number in ((100, 40), (1_000_000, 1)):
        print(f"\n| {size:,} elements | {' | '.join(WRAPPERS)} |\n| --- |{' ---: |' * len(WRAPPERS)}")
        for text, formula in FORMULAS.items():
            cells = []
            for wrap in WRAPPERS.values():
                args, jitted, began = [wrap(rng.random(size)) for _ in "ab"], sot.jit(formula), time.perf_counter()
                jitted(*args)
                first = max(first, time.perf_counter() - began)
                plain, compiled = best_times((formula, jitted), args, number)
                cells.append(f"{plain / compiled:.2f}" + f" (+{(compiled - plain) * 1e6:.1f} µs)" * (compiled > plain))
            print(f"| `{text}` | {' | '.join(cells)} |")
    print(f"\nThe longest first call took {first:.1f} s.")


if __name__ == "__main__":
    main()
