"""NumPy's most used functions, each inside a loop on short arrays and alone on long ones.

    python benchmarks/functions.py [NAME ...]

The order is that of the number of calls in the sources of SciPy, scikit-learn, scikit-image, pandas, xarray and
NetworkX. Those that only look at types are left out, and a few ufuncs stand for all. Ratios are of CPU time in the
loop, and of elapsed time alone.
"""

import copy
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import sot

#: `x` and `y` are vectors of floats, `k` one of small ints, `m` a square matrix, and `s` is in ascending order.
CALLS = """
array([x[0], y[1], 2.0]) | zeros(len(x)) | arange(len(x)) | sqrt(x) | sum(x) | abs(x) | log(x) | exp(x) | dot(x, y)
any(x > 2) | where(x > y, x, y) | isnan(x) | linspace(0, x[0], len(x)) | ones(len(x)) | all(x < 2) | concatenate([x, y])
max(x) | allclose(x, y) | mean(x) | sin(x) | full(len(x), x[0]) | unique(k) | maximum(x, y) | eye(len(m)) | min(x)
diag(m) | linalg.norm(x) | hstack([x, y]) | clip(x, 0.2, 0.7) | diff(x) | argsort(x) | stack([x, y]) | vstack([x, y])
argmax(x) | nonzero(x > y)[0] | nonzero(m > 0.5)[1] | repeat(x, 2) | sign(x) | sort(x) | tile(x, 2) | prod(x)
bincount(k) | round(x, 2) | power(x, y) | cumsum(x) | count_nonzero(k) | flatnonzero(x > y)
meshgrid(m[0], m[1])[0] | append(x, 1.0) | take(x, k) | isclose(x, y) | array_equal(x, y) | searchsorted(s, x)
argmin(x) | einsum('ij,j', m, m[0]) | flip(x)
pad(x, 1) | average(x, weights=y) | roll(x, 1) | delete(x, k[0]) | take_along_axis(x, k, 0) | std(x) | outer(m[0], m[1])
nextafter(x, y) | median(x) | putmask(x, x > 2, 0.5) | unravel_index(k[0], m.shape)[1] | var(x) | isin(k, [1, 3])
linalg.svd(m)[1] | linalg.det(m) | isreal(x) | nanmin(x) | resize(x, 20) | insert(x, k[0], 1.0) | percentile(x, 30)
logspace(0, x[0], len(x)) | cumprod(x) | angle(x) | triu(m) | setdiff1d(k, k[:3]) | block([x, y]) | ptp(x)
linalg.inv(m) | lexsort((x, k)) | column_stack([x, y]) | polyval(x[:3], y) | cumulative_sum(x) | linalg.qr(m)[1]
interp(x, s, y) | cross(x[:3], y[:3]) | cov(x, y) | trace(m) | linalg.solve(m, m[0]) | linalg.eigh(m)[0]
argpartition(x, 3) | partition(x, 3) | convolve(x, y[:3]) | corrcoef(x, y) | nanstd(x) | nanmedian(m, axis=1)
argwhere(x > y) | place(x, x > 2, [0.5]) | put(x, k[:2], 0.5) | fft.rfft(x) | fft.fft2(m) | linalg.lstsq(m, m[0])[0]
"""
LOOP = """
def function(x, y, k, m, s):
    total = 0.0
    for i in range(300):
        x[0] = m[0, 0] = 0.5 + i / 1000
        k[0] = i % 3
        result = np.{0}
        total += 0.0 if result is None else np.sum(result).real
    return total
"""
ALONE = "def function(x, y, k, m, s):\n    return np.{0}"


def ratio(source: str, length: int, order: int, clock: Callable[[], float]) -> float:
    scope: dict[str, Any] = {"np": np}
    exec(source, scope)
    rng = np.random.default_rng(0)
    x, y = rng.random((2, length)) + 0.01
    args = (x, y, rng.integers(0, length // 3, length), rng.random((order, order)), np.sort(y))

    def timed(function: Callable[..., Any]) -> float:
        given, start = copy.deepcopy(args), clock()
        function(*given)
        return clock() - start

    plain, jitted = scope["function"], sot.jit(scope["function"])
    slow, fast = map(min, zip(*((timed(plain), timed(jitted)) for _ in range(5))))
    return slow / fast


def main() -> None:
    print(f"{'times NumPy':36}{'in a loop':>10}{'alone':>8}")
    for call in (each.strip() for line in CALLS.split("\n") for each in line.split("|") if each):
        if call.partition("(")[0] in sys.argv or len(sys.argv) == 1:
            short = ratio(LOOP.format(call), 16, 3, time.process_time)
            print(
                f"{call:36}{short:10.1f}{ratio(ALONE.format(call), 100_000, 200, time.perf_counter):8.1f}", flush=True
            )


if __name__ == "__main__":
    main()
