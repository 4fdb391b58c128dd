"""Runs generated programs with and without the JIT. As a command, it runs many:

python -m tests.generated.check --backend native --count 20000
"""

import argparse
import collections
import dataclasses
import faulthandler
import functools
import linecache
import sys
import traceback
import types
from contextlib import contextmanager, nullcontext
from random import Random
from unittest import mock

import sot
from sot.backends.devices import placements
from sot.backends.numpy import program
from sot.graph.nodes import MIDWAY, Pause
from sot.runtime import polling, settings
from sot.testing.differences import first_difference
from sot.testing.same import difference, observe
from tests.generated import arrays, language, opaque, programs
from tests.generated.data.check import check_data
from tests.generated.data.writer import THEMES

FILENAME = "<generated program>"
library = sys.modules["generated_library"] = types.ModuleType("generated_library")
exec(language.PRELUDE, vars(library))
_SECONDS_PER_PROGRAM = 300


def _twice(source):
    """Two modules from the source, so that each side has its own globals."""
    linecache.cache[FILENAME] = len(source), None, source.splitlines(keepends=True), FILENAME
    code = compile(source, FILENAME, "exec")
    namespaces = dict(vars(library)), dict(vars(library))
    for namespace in namespaces:
        exec(code, namespace)
    return namespaces


def check(random, backend, *, breaks=False, opaque_calls=False, calls=2, depth=3):
    """Asserts that one program of statements behaves the same both ways, and returns the counts of its jitted form."""
    writer = random.choice([opaque.Writer] if opaque_calls else [programs.Writer, language.Writer])(random, breaks)
    source, dtypes = programs.write_program(writer, depth), programs.pick_dtypes(random)
    plain, traced = _twice(source)
    jitted = sot.jit(traced["program"], backend=backend)
    for call in range(calls):
        args = programs.make_arguments(random, dtypes)
        want, got = observe(plain["program"], args), observe(jitted, args)
        (want_exact, want_rough), (got_exact, got_rough) = (_split(seen) for seen in (want, got))
        found = difference(want_exact, got_exact, ulps=0) or first_difference(want_rough, got_rough, "rough")
        found = found or first_difference(*((x["COUNT"], x["state"]()) for x in (plain, traced)), "the globals")
        if found:
            raise AssertionError(f"call {call}: {found}\n{source}\narguments: {args}") from got.error
    return jitted.cache_info()


@contextmanager
def pausing():
    """The `numpy` backend polls in every iteration, and each run of a graph pauses at its third poll or later."""
    usual = polling._Poller.poll

    def poll(poller, exit):
        # A real poll follows some work. One that paused before any would keep the loop from ever ending.
        poller.polls = getattr(poller, "polls", 0) + 1
        if poller.polls > 2:
            usual(poller, exit)
            if exit != MIDWAY:
                raise Pause(resumes=True)

    with mock.patch.object(polling._Poller, "poll", poll), mock.patch.multiple(program, FIRST_POLL=-1, POLL=-1):
        yield


def _split(seen):
    if seen.error or type(seen.result[0]) is not tuple:
        return seen, None
    return dataclasses.replace(seen, result=seen.result[0]), seen.result[1]


def check_chain(random, backend):
    """The same for one chain of NumPy calls."""
    source, args = arrays.write_program(random, random.randint(2, 5))
    plain, traced = _twice(source)
    jitted = sot.jit(traced["program"], backend=backend)
    want, got = observe(plain["program"], args), observe(jitted, args)
    if found := difference(want, got):
        shown = [(x.dtype.str, x.shape, x.strides) if hasattr(x, "strides") and x.ndim else x for x in args]
        raise AssertionError(f"{found}\n{source}\narguments: {shown}") from got.error
    return jitted.cache_info()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="native")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first program")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--chains", action="store_true", help="chains of NumPy calls, instead of nested statements")
    parser.add_argument("--data", action="store_true", help="containers, objects and recursion, in pure Python")
    parser.add_argument("--themes", nargs="+", choices=THEMES, help="with --data, what every program is about")
    parser.add_argument("--shrink", action="store_true", help="with --data, cut a failing program down")
    parser.add_argument("--calls", type=int, default=2, help="how many sets of arguments statements get")
    parser.add_argument("--depth", type=int, default=3, help="how deep statements nest")
    parser.add_argument("--breaks", action="store_true", help="force graph breaks at random places in statements")
    parser.add_argument("--opaque", action="store_true", help="add opaque calls and callbacks that change things")
    parser.add_argument("--pauses", action="store_true", help="pause loops often, on the numpy backend")
    options = parser.parse_args()
    settings.raise_faults = True
    faulthandler.enable()
    totals = collections.Counter(programs=0, whole=0, differ=0)
    for seed in range(options.first, options.first + options.count):
        # After a crash or a hang, this is the last line.
        print(f"seed {seed}", end="\r", file=sys.stderr, flush=True)
        faulthandler.dump_traceback_later(_SECONDS_PER_PROGRAM, exit=True)
        totals["programs"] += 1
        placements.set(placed := {})
        try:
            if options.chains:
                info = check_chain(Random(seed), options.backend)
            elif options.data:
                jit = functools.partial(sot.jit, backend=options.backend)
                info = check_data(Random(seed), jit, themes=options.themes, shrink=options.shrink).cache_info()
            else:
                shape = {"breaks": options.breaks, "calls": options.calls, "depth": options.depth}
                with pausing() if options.pauses else nullcontext():
                    info = check(Random(seed), options.backend, opaque_calls=options.opaque, **shape)
        except AssertionError:
            totals["differ"] += 1
            print(f"seed {seed}: {traceback.format_exc(limit=-4)}", flush=True)
        else:
            totals["whole"] += not (info.breaks or info.fallbacks)
            totals.update(info._asdict())
            totals["on device"] += any(each.kind == "kernel" for each in placed.values())
    if options.backend == "cuda":
        print(f"{totals['on device']} ran kernels on the device")
    if options.data:
        print(", ".join(f"{totals[name]} {name}" for name in ("hits", "traces", "breaks", "exits", "fallbacks")))
    print("{programs} programs: {differ} differ, {whole} ran with no break or fallback".format(**totals))
    sys.exit(bool(totals["differ"]))


if __name__ == "__main__":
    main()
