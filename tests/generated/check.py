"""Runs generated programs with and without the JIT. As a command, it runs many:

python -m tests.generated.check --backend native --count 20000
"""

import argparse
import collections
import dataclasses
import linecache
import sys
import traceback
import types
from random import Random

import sot
from sot.runtime import settings
from sot.testing.differences import first_difference
from sot.testing.same import difference, observe
from tests.generated.programs import PRELUDE, make_arguments, pick_dtypes, write_program

FILENAME = "<generated program>"
library = sys.modules["generated_library"] = types.ModuleType("generated_library")
exec(PRELUDE, vars(library))


def check(random, backend, *, breaks=False, calls=2, depth=3):
    """Asserts that one program behaves the same both ways, and returns the counts of its jitted form."""
    source, dtypes = write_program(random, breaks, depth), pick_dtypes(random)
    linecache.cache[FILENAME] = len(source), None, source.splitlines(keepends=True), FILENAME
    code = compile(source, FILENAME, "exec")
    plain, traced = dict(vars(library)), dict(vars(library))
    for namespace in (plain, traced):
        exec(code, namespace)
    jitted = sot.jit(traced["program"], backend=backend)
    for call in range(calls):
        args = make_arguments(random, dtypes)
        want, got = observe(plain["program"], args), observe(jitted, args)
        (want_exact, want_rough), (got_exact, got_rough) = (_split(seen) for seen in (want, got))
        found = difference(want_exact, got_exact, ulps=0) or first_difference(want_rough, got_rough, "rough")
        found = found or first_difference(plain["COUNT"], traced["COUNT"], "COUNT")
        if found:
            raise AssertionError(f"call {call}: {found}\n{source}\narguments: {args}") from got.error
    return jitted.cache_info()


def _split(seen):
    if seen.error or type(seen.result[0]) is not tuple:
        return seen, None
    return dataclasses.replace(seen, result=seen.result[0]), seen.result[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="native")
    parser.add_argument("--first", type=int, default=0, help="the seed of the first program")
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--calls", type=int, default=2, help="how many sets of arguments each program gets")
    parser.add_argument("--depth", type=int, default=3, help="how deep statements nest")
    parser.add_argument("--breaks", action="store_true", help="force graph breaks at random places")
    options = parser.parse_args()
    settings.raise_faults = True
    totals = collections.Counter(programs=0, whole=0, differ=0)
    for seed in range(options.first, options.first + options.count):
        totals["programs"] += 1
        try:
            info = check(Random(seed), options.backend, breaks=options.breaks, calls=options.calls, depth=options.depth)
        except AssertionError:
            totals["differ"] += 1
            print(f"seed {seed}: {traceback.format_exc(limit=-4)}", flush=True)
        else:
            totals["whole"] += not (info.breaks or info.fallbacks)
    print("{programs} programs: {differ} differ, {whole} ran with no break or fallback".format(**totals))
    sys.exit(bool(totals["differ"]))


if __name__ == "__main__":
    main()
