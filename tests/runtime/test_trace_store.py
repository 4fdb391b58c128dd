"""Later processes use stored traces, and never one that an edit has outdated."""

import json
import logging
import os
import pickle
import re
import shutil
import subprocess
import sys
import textwrap
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import sot
from sot.runtime import cache, settings

#: Prints, for each function in `CALLS`, whether it was right, a hash of its result, and whether it was traced.
RUN = """
import hashlib, json, logging, pickle, sys
import numpy as np
import model, sot

class Log(logging.Handler):
    def emit(self, record):
        said.append(record.getMessage().split()[0] if record.levelno == logging.DEBUG else "warned")

logging.getLogger("sot").addHandler(Log())
logging.getLogger("sot").setLevel(logging.DEBUG)
found = {}
for name, arguments in model.CALLS.items():
    function, said = getattr(model, name), []
    result, expected = sot.jit(function)(*arguments()), function(*arguments())
    assert np.allclose(result, expected, rtol=1e-12) and "warned" not in said, (name, result, expected)
    found[name] = {"traced": "traced" in said, "bits": hashlib.sha256(pickle.dumps(result)).hexdigest()}
heavy = [name for name in ("sot.opcodes.trace", "sot.ops", "sot.loops", "llvmlite.binding") if name in sys.modules]
print(json.dumps([found, heavy]))
"""
HEAD = """
import abc, collections, dataclasses, enum, functools, math, os
import numpy as np

class Calls(dict):
    def __call__(self, function):
        self[function.__name__] = lambda: [np.linspace(0.1, 1, SIZE)]
        return function

CALLS, SIZE = Calls(), 100
"""


@pytest.fixture
def run(tmp_path):
    def run(source, *, root=Path(sot.__path__[0]).parent, cache="cache", **variables):
        (tmp_path / "model.py").write_text(HEAD + textwrap.dedent(source))
        paths = os.pathsep.join([str(tmp_path), str(tmp_path / "site-packages"), str(root)])
        variables |= {"PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": "1", "SOT_CACHE_DIR": str(tmp_path / cache)}
        command = [sys.executable, "-c", RUN]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def traced(report):
    return {name for name, found in report[0].items() if found["traced"]}


def bits(report):
    return {name: found["bits"] for name, found in report[0].items()}


PLAIN = """
@CALLS
def fused(x):
    return (np.exp(x) * x + 1).sum()

@CALLS
def loop(x):
    total = 0.0
    for k in range(len(x)):
        total += math.sin(x[k]) if isinstance(k, collections.abc.Hashable) else 0
    return total

@CALLS
def routines(x):
    return np.sort(x * np.finfo(x.dtype).eps)[::2] + np.random.default_rng(1).normal()
"""


def test_a_later_process_needs_neither_the_tracer_nor_the_compiler(run):
    cold, warm = run(PLAIN), run(PLAIN)
    assert (len(traced(cold)), traced(warm), bits(warm)) == (3, set(), bits(cold))
    assert warm[1] == ([] if sys.platform == "linux" else ["llvmlite.binding"])


#: Each `<old|new>` is an edit that keeps the lines where they are.
EDITS = """
SCALE, NAME, TABLE, WAVE, INFO = <2.0|3.0>, "<a|b>", {"k": (1, <2|3>)}, np.<sin|cos>, np.finfo(np.float<32|64>)
Pair = collections.namedtuple("Pair", "<a b|b a>")
PAIR = Pair(1.0, 5.0)

def inner(x): return x <+|-> 1
def with_default(x, k=<2|3>): return x * k
def with_keyword(x, *, k=<2|3>): return x * k
def make(k): return lambda x: x * k
def one(x): return x + 1
def two(x): return x + 2
@functools.cache
def remembered(k): return k * <2|3>
closed, chosen = make(<2|3>), <one|two>
<|abs = lambda x: x + 7>

class Level(enum.Enum):
    HIGH = <1|2>

class Base(abc.ABC): pass
class Other: pass
class Body:
    mass = <2|3>
    def push(self, x): return x <*|/> 4
Base.register(<Body|Other>)
BODY = Body()

class Sized:
    def <size|__len__>(self): return 0
class First: k = 1
class Second: k = 2
class Child(<First|Second>): pass
SIZED, Alias = Sized(), <First|Second>

@CALLS
def itself(x): return x * <2|3>
@CALLS
def own_default(x, k=<2|3>): return x * k
@CALLS
def callee(x): return inner(x) * 2
@CALLS
def default(x): return with_default(x) + 1
@CALLS
def keyword(x): return with_keyword(x) + 1
@CALLS
def closure(x): return closed(x) + 1
@CALLS
def other_callee(x): return chosen(x) * 2
@CALLS
def number(x): return x * SCALE + 1
@CALLS
def text(x): return x * 2 + ord(NAME)
@CALLS
def table(x): return x * 2 + sum(TABLE["k"])
@CALLS
def ufunc(x): return WAVE(x) + 1
@CALLS
def limits(x): return x * 2 + INFO.bits
@CALLS
def field(x): return x * 2 + PAIR.a
@CALLS
def builtin(x): return abs(x) * 2
@CALLS
def member(x): return x * 2 + Level.HIGH.value
@CALLS
def registered(x): return x * 2 + isinstance(BODY, Base)
@CALLS
def attribute(x): return x * 2 + BODY.mass
@CALLS
def method(x): return BODY.push(x) + 1
@CALLS
def new_method(x): return x * 2 + bool(SIZED)
@CALLS
def base(x): return x * 2 + Child.k
@CALLS
def alias(x): return x * 2 + Alias.k
@CALLS
def after_a_break(x):
    y = x * 2
    os.getpid()
    return inner(y) * SCALE
stepped = np.vectorize(lambda v: v * <2|3>, otypes=[float])
@CALLS
def vectorized(x): return stepped(x) + 1
@CALLS
def cached(x): return x * 2 + remembered(5)
"""


def version(source, which):
    return re.sub(r"<([^<>|]*)\|([^<>|]*)>", lambda match: match[which], source)


def test_no_edit_brings_back_old_code(run):
    old, again, new = (run(version(EDITS, which)) for which in (1, 1, 2))
    assert traced(again) == set() and bits(again) == bits(old)
    assert [name for name in bits(old) if bits(old)[name] == bits(new)[name]] == []


def test_what_follows_from_a_hash_is_not_stored(run):
    source = """
        @CALLS
        def hashed(x): return x * 2 + hash("word") % 1000
        @CALLS
        def ordered(x): return x * 2 + int("".join(set("123456789")))
        @CALLS
        def frozen(x): return x * 2 + int("".join([k for k in frozenset("123456789")]))
        @CALLS
        def shown(x): return x * 2 + int(str(frozenset("123456789"))[12])
    """
    assert [len(traced(run(source, PYTHONHASHSEED=seed))) for seed in "12"] == [4, 4]


def test_a_function_of_numpy_is_replaced_before_the_tracer_is_imported(run):
    source = """
        @CALLS
        def mean(x): return np.mean(x) + x.sum()
        <|np.mean = lambda x: 100.0>
    """
    assert bits(run(version(source, 1))) != bits(run(version(source, 2)))


def test_other_sizes_get_what_a_cold_cache_would_give(run):
    run(PLAIN)
    larger = PLAIN + "SIZE = 5000"
    warm = run(larger)
    assert (len(traced(warm)), bits(warm)) == (3, bits(run(larger, cache="another")))


def test_a_package_is_upgraded(run, tmp_path):
    (package := tmp_path / "site-packages" / "package").mkdir(parents=True)
    (package / "work.py").write_text("def twice(x): return x * 2")
    source = """
        import package.work
        @CALLS
        def uses(x): return package.work.twice(x) + 1
    """
    reports = []
    for release in ("1.0", None, "1.1"):
        if release:
            (package / "__init__.py").write_text(f"__version__ = {release!r}")
        reports.append(traced(run(source)))
    assert reports == [{"uses"}, set(), {"uses"}]


def test_sot_is_upgraded(run, tmp_path):
    shutil.copytree(sot.__path__[0], copy := tmp_path / "copy" / "sot")
    source = "@CALLS\ndef small(x): return x * 2 + 1"
    assert [traced(run(source, root=copy.parent)) for _ in range(2)] == [{"small"}, set()]
    with open(copy / "variables" / "tracer.py", "a") as file:
        file.write("# A fix.\n")
    assert traced(run(source, root=copy.parent)) == {"small"}


@pytest.fixture
def traces(tmp_path, monkeypatch):
    """With the store open in this process: the names of the functions that are traced."""
    monkeypatch.setenv("SOT_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(settings, "raise_faults", False)
    usual, names = cache.trace, []
    monkeypatch.setattr(
        cache, "trace", lambda name, *args, **kwargs: names.append(name) or usual(name, *args, **kwargs)
    )
    return names


X = np.linspace(0, 1, 50)


def scaled(x, k):
    return x * k + 1


def applies(function, x):
    return function(x) * 2


def test_a_function_that_is_an_argument_needs_no_name(traces):
    for body in ("x + 1", "x + 1", "x - 1"):
        function = eval(f"lambda x: {body}")
        assert np.array_equal(sot.jit(applies)(function, X), applies(function, X))
    assert traces == ["applies"] * 2


def _damage(path):
    path.write_bytes(path.read_bytes()[:-1] + b"?")


@pytest.mark.parametrize("harm", [_damage, Path.unlink, lambda path: path.chmod(0o666)])
def test_a_damaged_or_foreign_entry_costs_a_trace(harm, traces, tmp_path):
    for _ in range(2):
        assert np.array_equal(sot.jit(scaled)(X, 2.0), scaled(X, 2.0))
    assert traces == ["scaled"]
    for path in list(tmp_path.rglob("*.sot-code")):
        if b"sot.runtime.trace_store" in path.read_bytes():
            harm(path)
    assert np.array_equal(sot.jit(scaled)(X, 2.0), scaled(X, 2.0))
    assert traces == ["scaled"] * 2 or sys.platform == "win32"


def shifted(x, y):
    x[:] = y * 2 + 1
    return x


def test_arrays_that_overlap_in_another_way_get_their_own_trace(traces):
    for start in (20, 1, 20, 1):
        mine, plain, jitted = X.copy(), X.copy(), sot.jit(shifted)
        assert np.array_equal(
            jitted(mine[start : start + 20], mine[:20]), shifted(plain[start : start + 20], plain[:20])
        )
        assert jitted.cache_info().fallbacks == 0
    assert len(traces) == 2


def picks(x, k):
    return (x * 2)[k] + np.sort(x)[0]


def test_a_stored_trace_takes_its_side_exit(traces):
    sot.jit(picks)(X, np.array([1, 2]))
    with pytest.raises(IndexError):
        sot.jit(picks)(X, np.array([1, 50]))
    assert traces[0] == "picks"


def roots(a):
    return np.linalg.eigvals(a) * 2


def test_a_stored_guess_that_turns_out_wrong_is_replaced(traces):
    real, turning = np.diag([1.0, 2.0]), np.array([[0.0, 1.0], [-1.0, 0.0]])
    sot.jit(roots)(real)
    jitted = sot.jit(roots)
    for _ in range(4):
        assert np.array_equal(jitted(turning), roots(turning))
    before = jitted.cache_info().exits
    jitted(turning)
    assert jitted.cache_info().exits == before


def tally(n):
    counts = {}
    for k in range(n):
        counts[k * k % 7] = counts.get(k * k % 7, 0) + 1
    return counts


@pytest.mark.parametrize(("function", "argument"), [(zlib.crc32, b"text"), (tally, 1000)])
def test_a_verdict_is_stored(function, argument, traces, caplog):
    np.testing.assert_equal(sot.jit(function)(argument), function(argument))
    caplog.clear()
    with caplog.at_level(logging.DEBUG, "sot"):
        np.testing.assert_equal((jitted := sot.jit(function))(argument), function(argument))
    (entry,) = jitted._driver.first_entries()
    assert caplog.messages[0].startswith("loaded") and entry.trace.graph is None


def test_copies_of_a_function_share_what_follows_a_break(traces, monkeypatch):
    cloudpickle = pytest.importorskip("cloudpickle")
    monkeypatch.setattr(settings, "raise_faults", True)
    source, counts = "import os\ndef task(x):\n    y = x * 2\n    os.getpid()\n    return y * K + 1", []
    for factor in (2.0, 3.0, 4.0):
        exec(source, names := {"__name__": "__main__", "K": factor})
        assert np.array_equal(pickle.loads(cloudpickle.dumps(sot.jit(names["task"])))(X), names["task"](X))
        counts.append(len(traces))
    assert counts == [2, 2, 2]


def test_copies_of_a_function_share_a_trace_but_not_their_globals(traces, monkeypatch):
    cloudpickle = pytest.importorskip("cloudpickle")
    monkeypatch.setattr(settings, "raise_faults", True)
    source = "import numpy as np\ndef inner(x): return np.abs(x) {} K\ndef task(x): return inner(x) + 1"
    for operator, factor, size in (("*", 2.0, 100), ("*", 2.0, 100), ("*", 3.0, 200), ("-", 3.0, 200)):
        exec(source.format(operator), names := {"__name__": "__main__", "K": factor})
        copy, x = pickle.loads(cloudpickle.dumps(sot.jit(names["task"]))), np.arange(float(size))
        assert np.array_equal(copy(x), names["task"](x))
    assert traces == ["task"] * 2


def test_copies_in_several_threads_wait_for_one_trace(traces, monkeypatch):
    cloudpickle = pytest.importorskip("cloudpickle")
    counted = cache.trace
    # The first thread lets the others come as far as they can.
    monkeypatch.setattr(cache, "trace", lambda *args, **kwargs: time.sleep(0.05) or counted(*args, **kwargs))
    exec("def shifted(x): return x * 3 + 7", names := {"__name__": "__main__"})
    sent = cloudpickle.dumps(sot.jit(names["shifted"]))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: pickle.loads(sent)(X), range(4)))
    assert np.array_equal(results, [X * 3 + 7] * 4) and traces == ["shifted"]
