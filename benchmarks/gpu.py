"""Runs the benchmarks with `device="cuda"`, checks each result, and says where its work ran.

On a GPU it also times them beside NumPy, with NumPy arrays in and out, so transfers count. The simulator's times would
mean nothing, and are not shown.
"""

import argparse
import sys
import time
import warnings
from collections import Counter

import sot
from benchmarks.case import Case, agree
from benchmarks.compare import SUITES, timed
from sot.backends import cuda
from sot.backends.devices import placements

_KINDS = ("kernel", "upload", "download", "cpu")


def row(case: Case, scale: float, is_timed: bool) -> tuple[bool, list[object]]:
    plain, args = case.build(scale)
    slow, want = timed(plain, args)
    jitted, counts = sot.jit(plain, device="cuda"), Counter[str]()
    token = placements.set(placed := {})
    is_right = agree(want, timed(jitted, args)[1])
    placements.reset(token)
    for each in placed.values():
        counts[each.kind] += each.count
    speed = f"{slow / min(timed(jitted, args)[0] for _ in range(2)):.1f}" if is_timed else ""
    return is_right, ["yes" if is_right else "NO", *(counts[kind] for kind in _KINDS), speed]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", nargs="+", default=[""], help="only benchmarks whose name contains one of these")
    parser.add_argument("--suites", nargs="+", default=list(SUITES), choices=SUITES)
    parser.add_argument("--scale", type=float, default=1, help="a factor on the amount of work")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no benchmark after so long")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    place, deadline, wrong = cuda.require().name(), time.monotonic() + options.seconds, 0
    print(f"| on {place} | agrees | kernels | uploads | downloads | on the CPU | times NumPy |")
    print("| --- | --- |" + " ---: |" * 5)
    for name, case in (item for suite in options.suites for item in SUITES[suite].items()):
        if any(word in name for word in options.k):
            is_due = time.monotonic() < deadline
            is_right, cells = row(case, options.scale, place.startswith("gpu")) if is_due else (True, ["not run"])
            wrong += not is_right
            print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
