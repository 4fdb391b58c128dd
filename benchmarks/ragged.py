"""Softmax and mean over 100,000 ragged rows, against `reduceat`, Awkward and Numba: `python -m benchmarks.ragged`."""

import time

import awkward as ak
import numba
import numpy as np

import sot

ROWS = 100_000


def softmax(r):
    weights = np.exp(r - r.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True)


def mean(r):
    return r.mean(axis=1)


def softmax_reduceat(values, offsets):
    starts, lengths = offsets[:-1], np.diff(offsets)
    weights = np.exp(values - np.repeat(np.maximum.reduceat(values, starts), lengths))
    return weights / np.repeat(np.add.reduceat(weights, starts), lengths)


def mean_reduceat(values, offsets):
    return np.add.reduceat(values, offsets[:-1]) / np.diff(offsets)


def softmax_awkward(a):
    weights = np.exp(a - ak.max(a, axis=1, keepdims=True, mask_identity=False))
    return weights / ak.sum(weights, axis=1, keepdims=True)


def mean_awkward(a):
    return ak.mean(a, axis=1)


def softmax_loop(values, offsets):
    result = np.empty_like(values)
    for row in numba.prange(len(offsets) - 1):
        start, stop, largest, total = offsets[row], offsets[row + 1], -np.inf, 0.0
        for k in range(start, stop):
            largest = max(largest, values[k])
        for k in range(start, stop):
            result[k] = weight = np.exp(values[k] - largest)
            total += weight
        for k in range(start, stop):
            result[k] /= total
    return result


def mean_loop(values, offsets):
    result = np.empty(len(offsets) - 1)
    for row in numba.prange(len(result)):
        total = 0.0
        for k in range(offsets[row], offsets[row + 1]):
            total += values[k]
        result[row] = total / (offsets[row + 1] - offsets[row])
    return result


CASES = {
    "softmax": (softmax, softmax_reduceat, softmax_awkward, softmax_loop),
    "mean": (mean, mean_reduceat, mean_awkward, mean_loop),
}


def flat(result):
    return ak.to_numpy(ak.ravel(result)) if isinstance(result, ak.Array) else getattr(result, "values", result)


def best_time(function, args):
    """After a pause, in which the threads of the engine before go to sleep."""
    time.sleep(0.2)
    times = []
    for _ in range(10):
        began = time.perf_counter()
        function(*args)
        times.append(time.perf_counter() - began)
    return min(times)


def main():
    rng = np.random.default_rng(0)
    print("| ms | `reduceat` | Awkward | Numba | Numba, parallel | `reduceat`, jitted | `Ragged`, jitted | speed-up |")
    print(f"| --- |{' ---: |' * 7}")
    for name, (ragged, reduceat, awkward, loop) in CASES.items():
        compiled = numba.njit(loop), numba.njit(loop, parallel=True), sot.check_no_breakgraph(reduceat)
        for longest in (5, 20, 100):
            lengths = rng.integers(1, longest + 1, ROWS)
            r = sot.Ragged.from_lengths(rng.normal(size=lengths.sum()), lengths)
            parts = r.values, r.lod[0]
            runs = [(reduceat, parts), (awkward, [ak.unflatten(r.values, lengths)]), *((f, parts) for f in compiled)]
            runs.append((sot.check_no_breakgraph(ragged), [r]))
            for function, args in runs:
                np.testing.assert_allclose(flat(function(*args)), reduceat(*parts), rtol=1e-12, atol=1e-14)
            times = np.min([[best_time(*run) for run in runs] for _ in range(5)], axis=0)
            cells = " | ".join(f"{seconds * 1e3:.2f}" for seconds in times)
            print(f"| {name}, rows of 1 to {longest} | {cells} | {times[0] / times[-1]:.1f} |")


if __name__ == "__main__":
    main()
