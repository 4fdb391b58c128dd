"""A trace goes through bytes and does the same, here and in another process, unless what it names has changed."""

import collections
import dataclasses
import enum
import functools
import itertools
import logging
import os
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest

import sot
from sot import psdb
from sot.graph.names import Nameless
from sot.report.trace_text import format_trace
from sot.runtime import cache, serialization
from sot.testing import assert_same_as_python

X = np.linspace(1.0, 2.0, 12)
SCALE = 1.5
Point = collections.namedtuple("Point", "x y")
log = logging.getLogger(__name__)


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


@dataclasses.dataclass
class Body:
    position: np.ndarray
    steps: int = 0

    @property
    def reach(self):
        return np.abs(self.position).max()

    def move(self, by=0.5):
        self.position += by * SCALE
        self.steps += 1
        return self.reach


class Slotted:
    __slots__ = ("count", "unset")

    def __init__(self):
        self.count = 0


@functools.lru_cache
def weight(k):
    return k + 0.5


def doubled(function):
    @functools.wraps(function)
    def wrapper(x):
        return 2 * function(x)

    return wrapper


@doubled
def squared(x):
    return x * x


def relax(u, steps):
    for _ in range(steps):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
    return u.max()


def objects(x):
    made = Body(x.copy())
    made.move()
    made.me = made
    return made.steps, Point(x[0], Colour.RED), {"body": [made.position]}, (lambda y: y + made.steps)(x)


def slots(holder, x):
    holder.count += 1
    return hasattr(holder, "unset"), x + holder.count


def window(recent, seen, x):
    recent.append(x[0])
    seen.add("x")
    return recent.popleft(), "y" in seen


def either(x):
    return (x, x.sum()) if x[0] > 0 else None


def library_calls(x):
    with np.errstate(divide="ignore"):
        y = np.linalg.solve(np.eye(3) + 1, x[:3]) / 0.0
    np.cumsum(x, out=x)
    return np.add.reduce(np.sort(x)), y, squared(x), weight(2), np.r_[x, 1.0], x.astype(np.float32)


def output(x):
    print("total", x.sum())
    log.debug("hidden")
    warnings.warn("look", stacklevel=1)


def lazily(x):
    pairs = (a * b for a, b in itertools.pairwise(x))
    first = next(pairs)
    for k, item in enumerate(x[:2]):
        psdb.breakgraph()
        first += k * item
    return first + sum(pairs)


def overflows(n):
    total = 1
    for k in range(1, n):
        total *= k
    return total


def opaque(holder, x):
    for k in range(20):
        holder.x = x = np.sqrt(x * x + k) + os.getpid() % 1
    return x


PROGRAMS = [
    (relax, X, 20),
    (Body.move, Body(X)),
    (objects, X),
    (slots, Slotted(), X),
    (window, collections.deque([1.0, 2.0]), {"a"}, X),
    (either, X),
    (either, -X),
    (library_calls, X),
    (output, X),
    (lazily, X),
    (overflows, 30),
    (opaque, Body(X), X),
]


@pytest.fixture
def stored(monkeypatch):
    """Every trace is replaced by what its bytes give. These are the bytes."""
    usual, found = cache.trace, []

    def trace(name, start, *args, **kwargs):
        traced, function = usual(name, start, *args, **kwargs), getattr(start, "function", None)
        found.append(serialization.dumps(traced, function))
        loaded = serialization.loads(found[-1], function)
        assert loaded.graph and loaded.graph is not traced.graph and format_trace(loaded) == format_trace(traced)
        return loaded

    monkeypatch.setattr(cache, "trace", trace)
    return found


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program[0].__name__)
def test_a_trace_does_the_same_after_a_round_trip(program, stored, backend):
    weight(2)
    assert_same_as_python(*program, backend=backend, breaks=None if program[0] in (lazily, overflows, opaque) else 0)
    named = set(re.findall(rb"sot\.variables\.(\w+)", b"".join(stored)))
    assert stored and named <= {b"concrete", b"polyfills"}


def test_a_loaded_trace_still_has_its_guards(stored, monkeypatch):
    jitted, body = sot.jit(Body.move, backend="numpy"), Body(np.zeros(3))
    assert (jitted(body), jitted(body), len(stored)) == (0.75, 1.5, 1)
    monkeypatch.setattr(Body, "reach", property(squared.__wrapped__))
    with pytest.raises(TypeError, match="unsupported operand"):
        jitted(body)
    assert body.steps == 3


def test_a_long_graph_needs_no_deep_stack(stored):
    def chain(x):
        for k in (0.0,) * 1000:
            x = x * 0.5 + k
        return x

    assert_same_as_python(chain, X, backend="numpy", breaks=0)
    assert stored


def test_an_object_with_no_name_is_refused(stored):
    class Local:
        size = 2

    with pytest.raises(Nameless, match="Local"):
        sot.jit(lambda holder, x: x * holder.size, backend="numpy")(Local(), X)


MODULE = """
import dataclasses
import numpy as np

@dataclasses.dataclass
class State:
    level: float

def decay(x, rate=0.5):
    return np.exp(-rate * x)

def step(state, x):
    state.level += 1.0
    return State(state.level), [decay(x)]
"""
SAVE = """
import pathlib, numpy as np, model
from sot.opcodes.trace import Call, trace
from sot.runtime.serialization import dumps

traced = trace("step", Call(model.step, ()), [model.State(0.0), np.ones(20)], set())
pathlib.Path("trace").write_bytes(dumps(traced, model.step))
"""
LOAD = """
import pathlib, sys, numpy as np, model
from sot import backends
from sot.runtime import guard_code, polling, serialization, taking

trace = serialization.loads(pathlib.Path("trace").read_bytes(), model.step)
positions = polling.Monitor(trace).positions
attempt = guard_code.compile_attempt(trace.guards, trace.inputs, backends.resolve("numpy")(trace.graph))
outcome = attempt([state := model.State(4.0), np.zeros(30)])
made, (y,) = taking.taker(trace.graph.exits[outcome[0]].plan, positions)(outcome)
print(state, made, y.sum(), [name for name in ("sot.variables.state.base", "sot.ops") if name in sys.modules])
"""


def test_another_process_runs_a_trace_unless_its_source_has_changed(tmp_path):
    def run(script, module):
        (tmp_path / "model.py").write_text(module)
        paths = os.pathsep.join([str(tmp_path), os.path.dirname(sot.__path__[0])])
        environment = {**os.environ, "PYTHONPATH": paths, "PYTHONDONTWRITEBYTECODE": "1"}
        done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, capture_output=True)
        return (done.stdout + done.stderr).decode().strip().rpartition("\n")[2]

    assert run(SAVE, MODULE) == ""
    assert run(LOAD, MODULE) == "State(level=5.0) State(level=5.0) 30.0 []"
    assert run(LOAD, MODULE.replace("-rate * x", "+rate * x")).endswith("Stale: model.decay.__code__ has changed")
    assert run(LOAD, MODULE.replace("level: float", "level: int; more: int = 0")).endswith("model.State has changed")
