"""Generated programs, exported once and run on several sets of arguments. As a command, it runs many:

python -m tests.onnx.test_generated COUNT [FIRST]
"""

import collections
import copy
import linecache
import re
import sys
import warnings
from random import Random

import numpy as np

from sot import ExportError
from tests.generated import programs
from tests.onnx.exported import Exported, RunFailed

#: Effects on Python objects, printing and draws; complex numbers and ints past 64 bits; and a second kind of result.
_LEFT_OUT = re.compile(r"\b(log|print|COUNT|rng|z|complex|return)\b|<< 61|^big|^(table|data)\[.*\] =")
_ALIASES = [
    *("u = v", "v = u if $c else v", "u = grid[$i % len(m)]", "v = grid[::-1][0][::-1]", "a = b if $c else a[::-1]"),
    *(
        "u *= 0.5",
        "v[$k] = u[$k]",
        "grid.T[$k] += 1",
        "grid.reshape(-1)[::2] -= 1",
        "u[np.argsort(v, kind='stable') // 2] = v",
    ),
]
_FRAME = """\
def whole(values):
    return np.floor(np.clip(values * 1.0, -8, 8)).astype(np.float64) + 0.0

def program(a, b, m, p, q, flag):
    n, i, j, x, y, w, best, rough, big, total = len(a), 0, p, 0, 1.5, q, None, 0.0, 1, 0
    u, v, grid, kept, box = a * 1.0, np.ones(n), np.zeros(m.shape), [], Box(q)
    data, table = [0.5, -2.0, 3.25], {{"k": 1}}
    def add(amount):
        nonlocal total
        total = total + amount
{}
    return i, j, float(x), float(y), float(w), float(total), u.astype(float), v.astype(float), a * 1.0 + b[0], grid
"""


class Writer(programs.Writer):
    def pick(self, *options):
        extra = _ALIASES if options == tuple(programs.STATEMENTS) else []
        return super().pick(*(x for x in [*options, *extra] if not _LEFT_OUT.search(str(x))))

    def write(self, indent, template):
        super().write(indent, template.replace("log.append", "abs"))


def arguments(random, dtypes, n, rows):
    rng = np.random.default_rng(random.getrandbits(32))
    arrays = [
        (rng.integers(0 if np.dtype(dtype).kind in "ub" else -6, 9, shape) / (4 if "f" in dtype else 1)).astype(dtype)
        for dtype, shape in zip(dtypes, [n, n, (rows, n)])
    ]
    return *arrays, random.randint(0, 7), random.choice([0.25, 3.0, -1.5]), random.random() < 0.5


def raises(program, args):
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            program(*copy.deepcopy(args))
    except (ArithmeticError, LookupError, ValueError, TypeError, AssertionError):
        return True
    return False


def outcome(seed):
    """Whether it agrees, raises under NumPy too, or is refused. A wrong model is an error."""
    random = Random(seed)
    writer = Writer(random, breaks=False)
    writer.block(1, 2, 4)
    source, filename = programs.PRELUDE + _FRAME.format("\n".join(writer.lines)), f"<program {seed}>"
    linecache.cache[filename] = len(source), None, source.splitlines(keepends=True), filename
    namespace = {"__name__": __name__}
    exec(compile(source, filename, "exec"), namespace)
    program, dtypes, dynamic = namespace["program"], programs.pick_dtypes(random), seed % 2
    sizes = [(random.randint(2, 12), random.randint(1, 4)) for _ in range(3)]
    cases = [arguments(random, dtypes, *(size if dynamic else sizes[0])) for size in sizes]
    if raises(program, cases[0]):
        return "raises"
    axes = {"a": {0: "n"}, "b": {0: "n"}, "m": {0: "rows", 1: "n"}} if dynamic else None
    try:
        model = Exported(program, *cases[0], dynamic_axes=axes)
        for args in cases:
            if not raises(program, args):
                model.check(*args, slack=10)
            else:
                np.testing.assert_raises(RunFailed, model, *args)
    except ExportError as error:
        return f"refused: {error.reason}"
    except Exception as error:
        error.add_note(source.partition("total + amount\n")[2])
        raise
    return "agrees"


def test_most_programs_export_and_all_of_those_agree():
    outcomes = [outcome(seed) for seed in range(10)]
    assert outcomes.count("agrees") >= 0.8 * (len(outcomes) - outcomes.count("raises")) > 5


def main(count, first=0):
    totals = collections.Counter()
    for seed in range(first, first + count):
        try:
            totals[outcome(seed)] += 1
        except Exception as error:
            totals["WRONG"] += 1
            print(f"seed {seed}: {error!r:.600}", *getattr(error, "__notes__", ()), sep="\n", flush=True)
    print(*(f"{n:5} {what}" for what, n in totals.most_common()), sep="\n")
    sys.exit(totals["WRONG"] > 0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
