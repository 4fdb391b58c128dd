"""Times a gradient beside its jitted function, for each workload and program that has one.

    python -m benchmarks.gradients [name ...]

The function is the sum of squares of a case's floats, as a function of its first array of floats, which it copies if it
writes to it. The exit status says whether the targets hold: each gradient takes at most 4 times as long as its
function, that of a sum over all pairs needs no array of pairs, and that of a deep network is ready within 3 s.
"""

import copy
import os
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

import sot
from benchmarks.programs import PROGRAMS
from benchmarks.workloads import WORKLOADS
from sot import nn

MOST_TIMES, MOST_SECONDS, BLOCKS, POINTS = 4, 3, 24, 3000
#: These have no derivative.
LEFT_OUT = {"unpack_4bit", "clip_histograms", "edit_distance", "mandelbrot", "crc32", "asian_option", "shortest_paths"}


def pair_energy(x: Any) -> Any:
    apart = x[:, None, :] - x[None, :, :]
    return np.sum(1 / np.sqrt(np.sum(apart * apart, axis=-1) + 0.01))


def _is_floats(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic) and x.dtype.kind == "f"


def as_loss(function: Callable[..., Any], args: tuple[Any, ...]) -> tuple[Callable[..., Any], int]:
    after = copy.deepcopy(args)
    function(*after)
    changed = tuple(_is_floats(x) and not np.array_equal(x, y, equal_nan=True) for x, y in zip(args, after))

    def loss(*given: Any) -> Any:
        own = [x.copy() if is_changed else x for x, is_changed in zip(given, changed)]
        result = function(*own)
        parts = list(result.values()) if type(result) is dict else result if type(result) is tuple else [result]
        parts = [np.asarray(x) for x in parts if x is not None] or [
            x for x, is_changed in zip(own, changed) if is_changed
        ]
        return sum([np.sum(x * x) for x in parts])

    return loss, next(k for k, x in enumerate(args) if _is_floats(x))


def _seconds(function: Callable[..., Any], *args: Any) -> float:
    start = time.perf_counter()
    function(*args)
    return time.perf_counter() - start


def compare(name: str, loss: Callable[..., Any], argnum: int, args: tuple[Any, ...]) -> float:
    """The two take turns, so that a busy machine slows them alike."""
    sides = sot.jit(loss), sot.grad(loss, argnum)
    first, *rounds = ([_seconds(side, *args) for side in sides] for _ in range(7))
    plain, gradient = map(min, zip(*rounds))
    print(f"{name:<22}{plain * 1e3:10.2f}{gradient * 1e3:10.2f}{gradient / plain:7.1f}{first[1]:9.1f}", flush=True)
    return gradient / plain


def deep_network() -> float:
    def block() -> nn.Layer:
        return nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64))

    def loss(blocks: Any, x: Any) -> Any:
        for each in blocks:
            x = x + each(x)
        return np.mean(x * x)

    blocks, x = nn.Sequential(*(block() for _ in range(BLOCKS))), np.ones((32, 64), np.float32).cumsum(1) / 64
    return _seconds(sot.grad(loss), blocks, x)


def bytes_for_each_pair() -> float:
    gradient, x = sot.grad(pair_energy), np.random.default_rng(0).normal(size=(POINTS, 3))
    gradient(x[:100].copy())
    tracemalloc.start()
    gradient(x)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / POINTS**2


def main(names: list[str]) -> int:
    missed = []
    if not names or "deep_network" in names:
        print(f"first gradient of {BLOCKS} blocks: {(seconds := deep_network()):.1f} s")
        missed += ["deep_network"] * (seconds > MOST_SECONDS)
    print(f"{'ms a call':<22}{'function':>10}{'gradient':>10}{'ratio':>7}{'first, s':>9}")
    ratios = {}
    if not names or "pairs" in names:
        ratios["pairs"] = compare("pairs", pair_energy, 0, (np.random.default_rng(0).normal(size=(POINTS, 3)),))
        print(f"{'':<22}{(size := bytes_for_each_pair()):.2f} bytes for each pair")
        missed += ["memory of pairs"] * (size >= 1)
    for name, case in (WORKLOADS | PROGRAMS).items():
        if name in names or not (names or name in LEFT_OUT):
            function, args = case.build()
            try:
                ratios[name] = compare(name, *as_loss(function, args), args)
            except sot.GradientError as error:
                print(f"{name:<22}{error.reason}")
    missed += [name for name, ratio in ratios.items() if ratio > MOST_TIMES]
    print(f"geometric mean {statistics.geometric_mean(ratios.values() or [1]):.1f}")
    print(f"targets missed: {', '.join(missed)}" if missed else "the targets hold")
    return bool(missed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["SOT_CACHE_DIR"]:
        sys.exit(main(sys.argv[1:]))
