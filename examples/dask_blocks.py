"""Jitted functions on a Dask cluster: a chain of element-wise work by blocks, and a stencil by overlapping blocks.

    pip install 'dask[array,distributed]'
    python examples/dask_blocks.py

It starts two worker processes on this machine. For a real cluster, give `Client` the address of its scheduler.
Functions in a script travel with each task, and are traced again there, so blocks should be large. A function that the
workers can import is traced once in each.
"""

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster

import sot

STEPS = 8


@sot.jit
def wind_chill(celsius, wind):
    power = wind**0.16
    return 13.12 + 0.6215 * celsius - 11.37 * power + 0.3965 * celsius * power


@sot.jit
def diffuse(field):
    field = field.copy()
    for _ in range(STEPS):
        around = field[:-2, 1:-1] + field[2:, 1:-1] + field[1:-1, :-2] + field[1:-1, 2:]
        field[1:-1, 1:-1] += 0.2 * (around - 4 * field[1:-1, 1:-1])
    return field


def main(size=2000):
    rng = np.random.default_rng(0)
    celsius, wind = rng.uniform(-30, 5, (size, size)), rng.uniform(5, 60, (size, size))
    blocks = [da.from_array(x, chunks=size // 2) for x in (celsius, wind)]
    # `meta` spares Dask a trial call on empty arrays, which would be one more trace.
    meta = np.empty((0, 0))
    felt = da.map_blocks(wind_chill, *blocks, meta=meta)
    # Each step looks one cell further, so a block needs that many of its neighbours'.
    smooth = felt.map_overlap(diffuse, depth=STEPS, boundary="none", meta=meta)

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        result = smooth.compute()

    expected = diffuse.__wrapped__(wind_chill.__wrapped__(celsius, wind))
    np.testing.assert_allclose(result, expected, rtol=0, atol=1e-12)
    print(f"{smooth.npartitions} blocks on 2 workers agree with NumPy; the mean is {result.mean():.2f} °C")


if __name__ == "__main__":
    main()
