"""The peak of memory within one warm call of each benchmark, for NumPy and for sot, as `tracemalloc` counts it."""

import argparse
import copy
import sys
import tracemalloc
import warnings
from collections.abc import Callable
from typing import Any

import sot
from benchmarks.compare import SUITES

#: A peak also counts Python's own objects, which are no array memory.
_SLACK = 4096


def peak(function: Callable[..., Any], args: tuple[Any, ...]) -> int:
    args = copy.deepcopy(args)
    tracemalloc.start()
    function(*args)
    _, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return most


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only benchmarks whose name contains this")
    parser.add_argument("--scales", nargs="+", type=float, default=[1, 10], help="factors on the amount of work")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print("| kB |" + "".join(f" NumPy, size x{scale:g} | sot |" for scale in options.scales))
    print("| --- |" + " ---: | ---: |" * len(options.scales))
    above = []
    for name, case in [each for suite in SUITES.values() for each in suite.items() if options.k in each[0]]:
        peaks = []
        for scale in options.scales:
            plain, args = case.build(scale)
            jitted = sot.jit(plain)
            jitted(*copy.deepcopy(args))
            peaks += [peak(plain, args), peak(jitted, args)]
            if peaks[-1] > peaks[-2] + _SLACK:
                above.append(f"{name} at size x{scale:g}")
        print(f"| {name} | {' | '.join(f'{each / 1000:,.0f}' for each in peaks)} |", flush=True)
    print(f"\nAbove NumPy's: {', '.join(above) or 'none'}")
    sys.exit(bool(above))


if __name__ == "__main__":
    main()
