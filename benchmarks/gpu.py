"""The benchmarks with `device="cuda"`.

`check` compares each with NumPy, and says where its work ran. `time` times them beside CuPy, JAX and `torch.compile`.
`bandwidth` times a memory-bound chain beside a copy. The simulator's times mean nothing: they only show that this runs.
"""

import argparse
import copy
import signal
import statistics
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

import sot
from benchmarks import gpu_peers
from benchmarks.case import Case, agree
from benchmarks.compare import SUITES, timed
from sot.backends import cuda
from sot.backends.cuda import arrays, storage
from sot.backends.devices import placements
from sot.graph.trees import leaves, map_tree

_KINDS = ("kernel", "upload", "download", "cpu")
_ROUNDS = 3


def _row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def _header(*cells: str) -> None:
    _row(*cells)
    _row("---", *["---:"] * (len(cells) - 1))


def check(cases: dict[str, Case], scale: float, deadline: float) -> bool:
    """With NumPy's arrays in and out, and then with the device's."""
    _header(f"on {cuda.require().name()}", "agrees", "kernels", "uploads", "downloads", "on the CPU", "resident agrees")
    is_right = True
    for name, case in cases.items():
        if time.monotonic() > deadline:
            _row(name, "not run")
            continue
        plain, args = case.build(scale)
        want, counts = timed(plain, args)[1], Counter[str]()
        token = placements.set(placed := {})
        verdicts = [agree(want, timed(sot.jit(plain, device="cuda"), args)[1])]
        placements.reset(token)
        for each in placed.values():
            counts[each.kind] += each.count
        engine = gpu_peers.sot(name, plain)
        given = _put(engine, args)
        verdicts.append(agree(want, map_tree((engine.run(*given), given), engine.get)))
        is_right &= all(verdicts)
        first, second = ("yes" if verdict else "NO" for verdict in verdicts)
        _row(name, first, *(counts[kind] for kind in _KINDS), second)
    return is_right


def _put(engine: gpu_peers.Engine, args: tuple[Any, ...]) -> Any:
    def put(x: Any) -> Any:
        return engine.put(x) if type(x) is np.ndarray and arrays.can_hold(x) else copy.deepcopy(x)

    return map_tree(args, put)


class _OutOfTime(BaseException):
    pass


@contextmanager
def _within(seconds: float) -> Iterator[None]:
    def expire(*_: object) -> None:
        raise _OutOfTime

    before = signal.signal(signal.SIGALRM, expire)
    # It comes again, since an exception is lost if a finalizer is running.
    signal.setitimer(signal.ITIMER_REAL, min(seconds, 3600), 0.5)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)


def _best(run: Callable[[], object]) -> float:
    times = []
    for _ in range(_ROUNDS):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def _sample(engine: gpu_peers.Engine, result: Any) -> list[Any]:
    """Some of its elements, since to compare all would take longer than to compute them."""
    parts = (x.reshape(-1)[:: max(1, np.prod(x.shape) // 1000)] if getattr(x, "ndim", 0) else x for x in leaves(result))
    return [np.asarray(engine.get(x)) for x in parts if x is not None]


def _is_close(want: list[Any], got: list[Any]) -> bool:
    pairs = [(a, b) for a, b in zip(want, got) if a.dtype.kind in "biufc"]
    return len(want) == len(got) and all(a.shape == b.shape and np.allclose(a, b, 1e-3, 1e-6, True) for a, b in pairs)


def _measure(make: Callable[[], gpu_peers.Engine], args: tuple[Any, ...]) -> tuple[float, list[Any]]:
    engine = make()
    given = _put(engine, args)
    sample = _sample(engine, engine.run(*given))
    return _best(lambda: engine.run(*given)), sample


def compare(cases: dict[str, Case], scale: float, deadline: float) -> bool:
    """Each benchmark gets its share of the time that is left. A peer's result must be close to sot's."""
    engines = gpu_peers.installed()
    _header(f"ms on {cuda.require().name()}", *engines)
    ratios: dict[str, list[float]] = {peer: [] for peer in list(engines)[1:]}
    is_right = True
    for position, (name, case) in enumerate(cases.items()):
        if (left := deadline - time.monotonic()) <= 0:
            _row(name, "not run")
            continue
        due = time.monotonic() + min(left, 1.5 * left / (len(cases) - position))
        function, args = case.build(scale)
        cells, own = [], None
        for key, engine in engines.items():
            try:
                with _within(max(due - time.monotonic(), 0.5)):
                    seconds, sample = _measure(lambda: engine(name, function), args)  # noqa: B023
            except _OutOfTime:
                cells.append("out of time")
            except Exception as error:  # A peer may fail in any way.
                cells.append(type(error).__name__)
                is_right &= key != "sot"
            else:
                own = (seconds, sample) if key == "sot" else own
                is_alike = own is None or _is_close(own[1], sample)
                cells.append(f"{seconds * 1e3:.3g}" + " (differs)" * (not is_alike))
                if own and is_alike and key != "sot":
                    ratios[key].append(seconds / own[0])
            gpu_peers.free_memory()
        _row(name, *cells)
    means = (f"{statistics.geometric_mean(x):.2f} (of {len(x)})" if x else "" for x in ratios.values())
    _row("geometric mean of the time over sot's", "1", *means)
    return is_right


def _chain(out: Any, a: Any, b: Any) -> None:
    out[...] = np.maximum(2 * a + b, a - b) * 0.5


def bandwidth(scale: float) -> bool:
    """Both count the bytes that they read and those that they write."""
    device, size = cuda.require(), round(2_500_000 * scale)
    values = np.random.default_rng(0).random(size, np.float32)
    engine = gpu_peers.sot("chain", _chain)
    out, a, b = (engine.put(x) for x in (values, values, values[::-1]))
    engine.run(out, a, b)
    _chain(values[:1000], values[:1000], values[::-1][:1000])
    is_right = np.array_equal(engine.get(out[:1000]), values[:1000])
    target, source = (storage.locate(x)[0].start for x in (out, a))

    def copy_once() -> None:
        device.copy(target, source, values.nbytes)
        gpu_peers.wait()

    chain, copied = 3 * values.nbytes / _best(lambda: engine.run(out, a, b)), 2 * values.nbytes / _best(copy_once)
    _header(f"on {device.name()}", "agrees", "chain, GB/s", "copy, GB/s", "ratio")
    _row(
        f"{size:,} floats",
        "yes" if is_right else "NO",
        *(f"{x:.3g}" for x in (chain / 1e9, copied / 1e9, chain / copied)),
    )
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", default="check", choices=["check", "time", "bandwidth"])
    parser.add_argument("-k", nargs="+", default=[""], help="only benchmarks whose name contains one of these")
    parser.add_argument("--suites", nargs="+", default=list(SUITES), choices=SUITES)
    parser.add_argument("--scale", type=float, default=1, help="a factor on the amount of work")
    parser.add_argument("--seconds", type=float, default=float("inf"), help="start no benchmark after so long")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    listed = (item for suite in options.suites for item in SUITES[suite].items())
    cases = {name: case for name, case in listed if any(word in name for word in options.k)}
    if options.job == "bandwidth":
        sys.exit(not bandwidth(options.scale))
    job = check if options.job == "check" else compare
    sys.exit(not job(cases, options.scale, time.monotonic() + options.seconds))


if __name__ == "__main__":
    main()
