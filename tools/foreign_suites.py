"""Runs other people's installed tests with each test function wrapped in `sot.jit`, and compares with a plain run.

    python tools/foreign_suites.py                  # everything
    python tools/foreign_suites.py test_with -v     # the modules whose names contain a word
    python tools/foreign_suites.py --every 10       # a tenth of the tests

Each module, or with `--every` each suite, runs under pytest in two fresh processes.
The script fails if an outcome differs, if a process dies, if
`sot` reports a fault of its own, or if fewer than 80% of the tests were traced.
"""

import argparse
import collections
import functools
import importlib.util
import inspect
import json
import logging
import os
import subprocess
import sys
import tempfile
import traceback
import types
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import pytest

CPYTHON = """grammar exceptions exception_variations raise with contextlib generators yield_from genexps scope patma
    slice list tuple dict set range class super property augassign binop bool compare contains decorators dictcomps
    dictviews enumerate extcall funcattrs index isinstance iter iterlen keywordonlyarg positional_only_arg listcomps
    named_expressions fstring richcmp sort defaultdict deque operator pow heapq bisect random array"""
NUMPY_CORE = "indexing indexerrors item_selection ufunc numeric shape_base function_base"
NUMPY_LIB = """function_base shape_base index_tricks twodim_base arraysetops arraypad stride_tricks type_check
    ufunclike histograms nanfunctions polynomial"""
MODULES = [
    *(f"test.test_{name}" for name in CPYTHON.split()),
    *(f"numpy._core.tests.test_{name}" for name in NUMPY_CORE.split()),
    *(f"numpy.lib.tests.test_{name}" for name in NUMPY_LIB.split()),
]

_FINALISED = "depends on when objects are finalised"
_FRAMES = "looks at frames"
#: The tests that may differ, each for something that the promise leaves open.
EXEMPT = {
    "test_exceptions::ExceptionTests::testExceptionCleanupState": _FINALISED,
    "test_exceptions::ExceptionTests::test_memory_error_cleanup": _FINALISED,
    "test_dict::DictTest::test_oob_indexing_dictiter_iternextitem": _FINALISED,
    "test_iter::TestCase::test_ref_counting_behavior": _FINALISED,
    "test_deque::TestBasic::test_container_iterator": _FINALISED,
    "test_dict::DictTest::test_splittable_popitem": "measures the memory of a dict",
    "test_patma::TestTracing::*": _FRAMES,
}
#: So may a test that calls this, since reference counts are left open too.
_COUNTS_REFERENCES = "getrefcount"
_NOT_RUN = {
    "test_recursion_in_except_handler": "takes time that doubles with each frame that is left below the limit",
    "test_reduce_mutating_builtins_iter": "deletes the builtin `iter`, which `sot` and its dependencies need too",
}

LEAST_TRACED = 0.8
_SECONDS_PER_PROCESS = 1800


class Recorder(logging.Handler):
    """The pytest plugin of a child process. It writes a line as each test starts, and another as it ends."""

    def __init__(self, path: Path, backend: str | None, done: set[str], most: int, every: int) -> None:
        super().__init__(logging.WARNING)
        self.path, self.backend, self.done, self.most, self.every = path, backend, done, most, every
        self.record: dict[str, Any] = {}
        logging.getLogger("sot").addHandler(self)
        logging.getLogger("sot").propagate = False

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info:
            self.record["fault"] = "".join(traceback.format_exception(record.exc_info[1], limit=-4))

    def write(self) -> None:
        with self.path.open("a") as lines:
            print(json.dumps(self.record), file=lines)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        """Of a test with many sets of parameters, an even sample runs."""
        groups = collections.defaultdict(list)
        for item in items:
            groups[_name(item).partition("[")[0]].append(item)
        sample = [item for group in groups.values() for item in group[:: -(-len(group) // self.most)]]
        items[:] = [
            item for item in sample[:: self.every] if _name(item) not in self.done and item.name not in _NOT_RUN
        ]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Iterator[None]:
        self.record = {"test": _name(item), "outcome": "crashed", "traced": False, "whole": False}
        self.write()
        result = yield
        self.write()
        return result  # type: ignore[no-any-return]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: Any) -> Iterator[None]:
        if self.backend:
            item.obj = self.wrapped(item.obj)
        return (yield)  # type: ignore[no-any-return]

    def wrapped(self, test: Callable[..., Any]) -> Callable[..., Any]:
        import sot

        if inspect.iscoroutinefunction(test):
            return test
        code = getattr(inspect.unwrap(test), "__code__", None)
        self.record["exempt"] = code is not None and _counts_references(code)
        jitted = sot.jit(test, backend=self.backend)

        @functools.wraps(test)
        def run(*args: Any, **kwargs: Any) -> Any:
            try:
                return jitted(*args, **kwargs)
            finally:
                counts = jitted.cache_info()
                self.record["traced"] = counts.traces > 0 and not counts.fallbacks
                self.record["whole"] = self.record["traced"] and not counts.breaks

        # unittest reads its marks from the method.
        return run if type(test) is not types.MethodType else functools.update_wrapper(run, test.__func__)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (report.when == "call" or not report.passed) and self.record["outcome"] != "failed":
            self.record.update(outcome=report.outcome, detail=report.longreprtext[-1500:])


def _counts_references(code: types.CodeType) -> bool:
    inner = (each for each in code.co_consts if isinstance(each, types.CodeType))
    return _COUNTS_REFERENCES in code.co_names or any(map(_counts_references, inner))


def _name(item: Any) -> str:
    return f"{item.module.__name__}::{item.nodeid.partition('::')[2]}"


def _read(path: Path) -> dict[str, dict[str, Any]]:
    records = map(json.loads, path.read_text().splitlines()) if path.exists() else ()
    return {record["test"]: record for record in records}


def run_child(modules: list[str], path: Path, options: argparse.Namespace) -> int:
    backend = None if options.plain else options.backend
    recorder = Recorder(path, backend, set(_read(path)), options.parameters, options.every)
    arguments = ["-q", "--tb=short", "--assert=plain", "-p", "no:cacheprovider", "-c", os.devnull, "-k", options.k]
    if modules[0].startswith("test."):
        # Only unittest's classes are tests there: the others are mixins.
        arguments += ["-o", "python_classes=", "-o", "python_functions="]
    return pytest.main([*arguments, "-m", "not slow", "--pyargs", *modules], [recorder])


def outcomes(modules: list[str], options: argparse.Namespace, plain: bool) -> dict[str, dict[str, Any]]:
    """The record of each test. After a crash, a new process takes the tests that remain."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "outcomes")
        command = [sys.executable, __file__, *modules, "--child", str(path), "--backend", options.backend]
        command += [
            "--parameters",
            str(options.parameters),
            "--every",
            str(options.every),
            "-k",
            options.k,
            *["--plain"] * plain,
        ]
        environment = {**os.environ, "PYTHONHASHSEED": "0", "PYTHONPATH": str(Path(__file__).resolve().parents[1])}
        while True:
            before = len(_read(path))
            try:
                child = subprocess.run(
                    command, cwd=folder, env=environment, capture_output=True, text=True, timeout=_SECONDS_PER_PROCESS
                )
            except subprocess.TimeoutExpired:
                if len(_read(path)) == before:
                    raise
                continue
            if child.returncode in (
                pytest.ExitCode.OK,
                pytest.ExitCode.TESTS_FAILED,
                pytest.ExitCode.NO_TESTS_COLLECTED,
            ):
                return _read(path)
            if len(_read(path)) == before:
                raise SystemExit(f"{modules} could not be run:\n{child.stdout[-2000:]}{child.stderr[-2000:]}")


@dataclass
class Tally:
    counts: collections.Counter[str] = field(default_factory=collections.Counter)
    problems: list[tuple[str, str]] = field(default_factory=list)

    def __str__(self) -> str:
        columns = ("ran", "traced", "unbroken", "exempt", "differ", "crashed", "faults")
        return "  ".join(f"{self.counts[column]:5} {column}" for column in columns)


def compare(modules: list[str], options: argparse.Namespace) -> Tally:
    wanted, found, tally = outcomes(modules, options, True), outcomes(modules, options, False), Tally()
    for name, want in wanted.items():
        got = found.get(name, {"outcome": "missing", "traced": False, "whole": False})
        if want["outcome"] == got["outcome"] == "skipped":
            continue
        tally.counts.update(ran=1, traced=got["traced"], unbroken=got["whole"])
        if "fault" in got:
            tally.counts["faults"] += 1
            tally.problems.append((f"{name}: a fault in sot", got["fault"]))
        if got["outcome"] == want["outcome"]:
            continue
        exempt = got.get("exempt") or any(fnmatch(name, f"*{pattern}") for pattern in EXEMPT)
        if exempt and got["outcome"] != "crashed":
            tally.counts["exempt"] += 1
        else:
            tally.counts["crashed" if got["outcome"] == "crashed" else "differ"] += 1
            tally.problems.append((f"{name}: {got['outcome']}, and {want['outcome']} in Python", got.get("detail", "")))
    return tally


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", help="run only the modules whose names contain one of these")
    parser.add_argument("-k", default="", help="run only the tests that match, as for pytest")
    parser.add_argument("-v", "--verbose", action="store_true", help="show how each test failed")
    parser.add_argument("-j", "--jobs", type=int, default=1, help="how many modules run at once")
    parser.add_argument("--backend", default="native", choices=["native", "numpy"])
    parser.add_argument("--parameters", type=int, default=4, help="the most sets of parameters for one test")
    parser.add_argument("--every", type=int, default=1, help="run only one test in this many")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--plain", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return run_child(options.words, options.child, options)

    chosen = [module for module in MODULES if any(word in module for word in options.words or [""])]
    modules, total = [module for module in chosen if _is_installed(module)], Tally()
    if missing := [module for module in chosen if module not in modules]:
        print("Not installed:", *missing)
    batches = collections.defaultdict(list)
    for module in modules:
        batches[module if options.every == 1 else module.partition(".")[0]].append(module)
    with ThreadPoolExecutor(options.jobs) as pool:
        for title, tally in zip(batches, pool.map(functools.partial(compare, options=options), batches.values())):
            print(f"{title:38}{tally}", flush=True)
            for headline, detail in tally.problems:
                print("    " + headline, *[detail] * options.verbose, sep="\n", flush=True)
            total.counts += tally.counts
            total.problems += tally.problems
    share = total.counts["traced"] / max(total.counts["ran"], 1)
    print(f"{'all':38}{total}\n{share:.1%} were traced")
    return int(bool(total.problems) or share < LEAST_TRACED)


if __name__ == "__main__":
    sys.exit(main())
