"""Heat spreads through a plate until it settles. The function is plain NumPy; `sot.jit` is all that is added."""

import time

import numpy as np

import sot


def settle(plate, tolerance):
    for step in range(1, 5000):
        inner = 0.25 * (plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:])
        change = np.abs(inner - plate[1:-1, 1:-1]).max()
        plate[1:-1, 1:-1] = inner
        if change < tolerance:
            return step
    return None


def spread(plate):
    return plate.max() - plate.min()


def hot_edge():
    plate = np.zeros((200, 200))
    plate[0] = 100.0
    return plate


def timed(function):
    plate = hot_edge()
    start = time.perf_counter()
    steps = function(plate, 0.01)
    return time.perf_counter() - start, steps, plate


if __name__ == "__main__":
    fast = sot.jit(settle)
    (plain_time, steps, expected), (first_time, *_), (jit_time, jit_steps, plate) = map(timed, (settle, fast, fast))
    assert jit_steps == steps and np.array_equal(plate, expected)
    print(f"NumPy: {plain_time * 1e3:7.1f} ms for {steps} steps")
    print(f"sot:   {jit_time * 1e3:7.1f} ms, {plain_time / jit_time:.1f} times as fast, with the same bits")
    print(f"The first call, which compiles, took {first_time:.2f} s.\n")
    print(sot.explain(fast, hot_edge(), 0.01).summary)
    print("\nIn full, a report ends with the graph. This is that of a shorter function:\n")
    print(*sot.explain(spread, plate).graphs)
