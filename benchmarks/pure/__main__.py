"""Times ten pure-Python programs under CPython, sot and PyPy, beside rewrites for Numba, and checks every result.

Each program and engine gets a process of its own, and its best call counts. PyPy gets at least twelve calls to warm up.
Means are geometric. Exits with 1 if a result is wrong, or if sot is behind PyPy or 1.25 times as slow as the rewrites.
"""

import argparse
import sys
from statistics import geometric_mean

from benchmarks.case import agree
from benchmarks.pure.programs import PROGRAMS
from benchmarks.pure.worker import isolated

#: The most that sot's mean time may be, as a multiple of each peer's.
TARGETS = {"pypy": 1.0, "numba": 1.25}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", nargs="+", default=[""], help="only programs whose name contains one of these")
    parser.add_argument("--engines", nargs="+", default=["sot", *TARGETS], choices=["sot", *TARGETS])
    parser.add_argument("--scale", type=float, default=1, help="a factor on the amount of work")
    parser.add_argument("--seconds", type=float, default=1, help="how long each engine repeats a program, at least")
    parser.add_argument("--pypy", default="pypy3", help="the command that runs PyPy")
    parser.add_argument("--numba", default=sys.executable, help="a Python that has Numba")
    options = parser.parse_args()
    names = [name for name in PROGRAMS if any(word in name for word in options.k)]
    if not names:
        parser.error(f"-k matches none of {', '.join(PROGRAMS)}")

    def run(engine: str, name: str) -> dict[str, list]:
        python = {"pypy": options.pypy, "numba": options.numba}.get(engine, sys.executable)
        return isolated(python, "benchmarks.pure.worker", engine, name, options.scale, options.seconds)

    ratios: dict[str, list[float]] = {engine: [] for engine in options.engines}
    failures = []
    print(
        "| times as fast as CPython | CPython, s |" + "".join(f" {each} | first, second call, s |" for each in ratios)
    )
    print("| --- | ---: |" + " ---: | ---: |" * len(ratios))
    for name in names:
        plain = run("cpython", name)
        cells = [name, f"{min(plain['times']):.3f}"]
        for engine in ratios:
            measured = run(engine, name)
            times, right = measured["times"], agree(plain["results"], measured["results"])
            if not right:
                failures.append(f"{engine} is wrong on {name}")
            ratios[engine].append(min(plain["times"]) / min(times) if right else 1)
            cells += [f"{ratios[engine][-1]:.1f}" if right else "wrong", f"{times[0]:.2f}, {times[1]:.2f}"]
        print(f"| {' | '.join(cells)} |", flush=True)
    means = {engine: geometric_mean(each) for engine, each in ratios.items()}
    print("| mean | |" + "".join(f" {mean:.1f} | |" for mean in means.values()), end="\n\n")
    for peer, most in TARGETS.items():
        if {"sot", peer} <= means.keys():
            print(f"sot takes {means[peer] / means['sot']:.2f} times as long as {peer}")
            if means[peer] / means["sot"] > most:
                failures.append(f"more than {most:g} times as long as {peer}")
    print(f"Missed: {'; '.join(failures) or 'nothing'}")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
