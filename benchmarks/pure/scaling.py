"""Checks that ten times the objects or keys cost sot no more than they cost CPython, and that cycles are freed.

For each size, a fresh process gives the time that compiling adds to the first two calls, the best call, and the peak of
memory in a warm call as `tracemalloc` counts it. Exits with 1 if a target is missed.
"""

import argparse
import json
import sys
import tracemalloc
from collections.abc import Callable
from typing import Any

import psutil

import sot
from benchmarks.case import agree
from benchmarks.memory import GROWTH_MB
from benchmarks.pure.programs import build
from benchmarks.pure.worker import isolated, timed

#: The programs whose work is in proportion to their objects or keys.
NAMES = ("search_tree", "union_find", "flood_fill", "memoised_knapsack", "word_counts")
#: Room for noise: a factor on each growth, seconds of added time, and bytes of a peak.
_FACTOR, _SECONDS, _BYTES = 1.25, 0.25, 65536


class Link:
    def __init__(self, value: int) -> None:
        self.value = value
        self.next = self.previous = self


def rings(count: int, sample: Callable[[], None]) -> int:
    """Makes rings of objects, and lists and dicts that hold themselves, which only the collector can free."""
    total = 0
    for _ in range(5):
        for turn in range(count):
            head = Link(turn)
            for value in range(8):
                link = Link(value)
                link.previous, link.next = head, head.next
                head.next.previous = link
                head.next = link
            table = {"ring": head, "rows": [str(turn)]}
            table["rows"].append(table)
            total += head.previous.value + len(table["rows"])
        sample()
    return total


def peak(function: Callable[..., Any], args: tuple[Any, ...]) -> int:
    tracemalloc.start()
    function(*args)
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return most


def measure(name: str, scale: float) -> dict[str, float]:
    plain, args = build(name, scale)
    jitted = sot.jit(plain)
    slow, wanted = zip(*(timed(plain, args) for _ in range(3)))
    fast, found = zip(*(timed(jitted, args) for _ in range(5)))
    assert all(agree(wanted[0], each) for each in found), f"{name} is wrong"
    added = max(0, fast[0] - min(slow)) + max(0, fast[1] - max(min(slow), min(fast)))
    times = {"added": added, "plain time": min(slow), "sot time": min(fast)}
    return times | {"plain peak": peak(plain, args), "sot peak": peak(jitted, args)}


def long_run(scale: float) -> list[float]:
    """Resident megabytes after a warm-up, within one long call and then between many short ones."""
    jitted, process, sizes, count = sot.jit(rings), psutil.Process(), [], int(100_000 * scale)

    def sample() -> None:
        sizes.append(process.memory_info().rss / 2**20)

    for _ in range(4):
        assert jitted(count // 10, sample) == rings(count // 10, sample)
    del sizes[:-1]
    jitted(count, sample)
    for _ in range(count // 100):
        jitted(100, sample)
    return sizes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only programs whose name contains this; the long run is `cycles`")
    parser.add_argument("--scale", type=float, default=0.5, help="a factor on the smaller amount of work")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        print(json.dumps(long_run(options.scale) if options.one == "cycles" else measure(options.one, options.scale)))
        return 0

    def run(name: str, factor: int) -> Any:
        return isolated(sys.executable, "benchmarks.pure.scaling", "--one", name, "--scale", options.scale * factor)

    missed = []
    print("| size x1 → x10 | added, s | CPython, ms | sot, ms | CPython, MB | sot, MB |\n| --- |" + " ---: |" * 5)
    for name in [name for name in NAMES if options.k in name]:
        small, large = run(name, 1), run(name, 10)
        units = {"added": 1, "plain time": 1e3, "sot time": 1e3, "plain peak": 1e-6, "sot peak": 1e-6}
        cells = [f"{small[key] * unit:.2f} → {large[key] * unit:.2f}" for key, unit in units.items()]
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
        if large["added"] > _FACTOR * small["added"] + _SECONDS:
            missed.append(f"the added time of {name}")
        for what, slack in ("time", 0), ("peak", _BYTES):
            growth = large[f"plain {what}"] / small[f"plain {what}"]
            if large[f"sot {what}"] > _FACTOR * growth * small[f"sot {what}"] + slack:
                missed.append(f"the {what} of {name}")
    if options.k in "cycles":
        sizes = run("cycles", 1)
        print(f"\nA long run with cycles starts at {sizes[0]:.1f} MB and peaks at {max(sizes):.1f} MB")
        if max(sizes) - sizes[0] > GROWTH_MB:
            missed.append("flat memory with cycles")
    print(f"Missed: {'; '.join(missed) or 'nothing'}")
    return int(bool(missed))


if __name__ == "__main__":
    sys.exit(main())
