"""Calls that only CPython can run stay inside the graph's loops, and whatever they do is seen as in CPython."""

import contextlib
import csv
import heapq
import io
import itertools
import os
import random
import re
import signal
import sys
import threading
import time
import traceback
import types
import warnings
import weakref
from collections import deque

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

N = 40


def start():
    return np.linspace(0.0, 1.0, 50)


def agrees(fn, *args, backend, stays=True):
    """With `stays`, a warm call must not leave its graph in each iteration."""
    jitted = sot.jit(fn, backend=backend)
    assert_same_as_python(jitted, *args)
    before = jitted.cache_info()
    assert_same_as_python(jitted, *args)
    _, traces, breaks, exits, fallbacks = (new - old for new, old in zip(jitted.cache_info(), before))
    if stays:
        assert breaks + exits <= 10 and not (fallbacks or traces), jitted.cache_info()
        graphs = (entry.trace.graph for cache in jitted._driver.caches.values() for entry in cache.entries)
        loops = (node for graph in graphs if graph for node in graph.walk() if node.op.name == "LOOP")
        assert any(not loop.blocks[0].exits and any(x.has_effect for x in loop.blocks[0].walk()) for loop in loops)
    return jitted


class Box:
    def __init__(self, **fields):
        vars(self).update(fields)


class Slotted:
    __slots__ = ("gain", "total")

    def __init__(self):
        self.gain, self.total = 1.0, 0.0


def clocked(x):
    longest = 0.0
    for _ in range(N):
        began = time.perf_counter()
        x = x * 0.5 + 1
        longest = max(longest, time.perf_counter_ns() * 1e-9 - began)
    return x, -1 < longest < 1000


def tabled(x):
    out = io.StringIO()
    writer = csv.writer(out)
    for k in range(N):
        x = x * 0.5 + k
        writer.writerow([k, float(x[3])])
    return x, out.getvalue()


def drawn(x):
    random.seed(3)
    for _ in range(N):
        x = x * random.random() + random.gauss(0, 1) + random.randrange(5)
    return x


def matched(x, lines, pattern=re.compile(r"(\d+)")):
    for k in range(N):
        found = pattern.search(lines[k])
        if found is not None:
            x = x + int(found.group(1))
        if not found:
            x = x * 0.5
        x = np.sqrt(x * x + 1)
    return x


def heaped(x, heap):
    for k in range(N):
        x = x * 0.5 + k % 7
        heapq.heappush(heap, (float(x[k]), k))
        if k > 9:
            value, index = heapq.heappop(heap)
            x[index] += value
    return x


def locked(x):
    lock = threading.Lock()
    for k in range(N):
        with lock, opaquely(io.BytesIO) as buffer:
            x = x * 0.5 + buffer.write(b"a" * 3) + lock.locked()
        x = x + k + lock.locked() + buffer.closed
    return x


def read(x):
    for a, b in csv.reader(opaquely(io.StringIO, "1,2.5\n" * N)):
        x = np.sqrt(x * x + int(a)) * 0.5 + float(b)
    return x


def stepped(x):
    for k, (a, b) in enumerate(itertools.pairwise(opaquely(iter, range(N)))):
        x = x * 0.5 + a * b - k
    return x


def nested(x):
    for k in range(N):
        for value in opaquely(iter, (k, 2, 3)):
            x = x * 0.5 + value
    return x


def spread(x):
    for k in range(N):
        x = x * 0.5 + opaquely(max, *(k, 3), **{"key": abs}) + opaquely(int, "11", base=2)
    return x


def mixed_results(x):
    for k in range(N):
        found = opaquely([None, 2, 0.5, np.ones(50)].__getitem__, k % 4)
        x = x * 0.5 if found is None else x + found
    return x


def foreign_operators(x):
    for k in range(N):
        made = opaquely(dict, a=k)
        made["b"] = -opaquely(Box, v=k).v
        x = x * 0.5 + made["a"] - 2 * made["b"] + ("c" not in made) + len(made)
    return x


@sot.disable
def opaquely(fn, /, *args, **kwargs):
    return fn(*args, **kwargs)


@pytest.mark.parametrize(
    ("fn", "args"),
    [
        *((fn, ()) for fn in (clocked, tabled, drawn, locked, read, stepped, nested, spread, foreign_operators)),
        (matched, ([f"a{k}" if k % 3 else "b" for k in range(N)],)),
        (heaped, ([],)),
    ],
    ids=lambda x: getattr(x, "__name__", ""),
)
def test_the_loop_stays_in_the_graph(fn, args, backend):
    agrees(fn, start(), *args, backend=backend)


def test_results_of_several_types(backend):
    agrees(mixed_results, start(), backend=backend, stays=False)


def test_a_progress_bar(backend):
    tqdm = pytest.importorskip("tqdm").tqdm

    def run(x):
        bar = tqdm(range(N), file=io.StringIO())
        for k in bar:
            x = x * 0.5 + k
            if k % 8 == 0:
                bar.set_postfix(k=k)
        with tqdm(total=N, file=io.StringIO()) as other:
            for _ in range(N):
                x = np.sqrt(x)
                other.update(1)
        return x, other.n

    agrees(run, start(), backend=backend)


def test_a_progress_bar_inside_enumerate(backend):
    tqdm = pytest.importorskip("tqdm").tqdm

    def run(x, rows):
        for k, row in enumerate(tqdm(rows, file=io.StringIO())):
            x = x * 0.5 + row * k
            if k > 30:
                break
        return x

    agrees(run, start(), np.ones((N, 50)), backend=backend)


def test_the_call_that_learns_the_types_has_the_same_bits():
    def run(x):
        for k in range(N):
            x = np.exp(-x) * opaquely(float, k + 1)
            x = np.sin(x) + opaquely(abs, 2)
            x = np.log(x) ** 1.7
        return x

    jitted = sot.jit(run)
    first, *later = (jitted(np.linspace(0, 1, 500)).tobytes() for _ in range(3))
    assert later == [first] * 2


def test_a_numba_function_that_writes(backend):
    numba = pytest.importorskip("numba")

    @numba.njit
    def smooth(u):
        for i in range(1, len(u)):
            u[i] = 0.5 * (u[i] + u[i - 1])
        return u[-1]

    def run(x):
        for _ in range(N):
            y = x * 0.5 + 1
            x = y * smooth(y) * 0.25 + y
        return x

    agrees(run, start(), backend=backend)


# What the call sees.


def test_it_sees_the_writes_before_it(backend):
    module = types.ModuleType("settings")

    def run(x, box, slotted, table, seen):
        count = 0
        look = sot.disable(lambda: seen.append((box.t, box.u[0], slotted.total, table["k"], module.k, count, x[1])))
        inner = sot.disable(look)
        for k in range(N):
            box.t += 0.5
            box.u = box.u * 0.5 + k
            slotted.total += k
            table["k"] = module.k = k
            count += 2
            x += 1
            inner()
        return count

    agrees(run, start(), Box(t=0.0, u=start()), Slotted(), {"k": 0}, [], backend=backend)


def test_it_sees_lists_that_grow(backend):
    def run(x, history, recent, seen):
        for k in range(N):
            x = x * 0.5 + k
            history.append(k)
            opaquely(seen.extend, history[-2:])
            seen.append(opaquely(len, history))
            if k == 20:
                recent.append(k)
            seen.append(opaquely(len, recent))

    agrees(run, start(), [], deque(), [], backend=backend, stays=False)


def test_an_object_that_it_is_given_stays_one_object(backend):
    def run(x):
        kept = []
        for k in range(N):
            row, box = [k], Box(v=k)
            opaquely(kept.append, row)
            opaquely(setattr, box, "v", -k)
            row.append(1)
            x = x * 0.5 + box.v
        return x, kept

    agrees(run, start(), backend=backend, stays=False)


# What it changes.

GAIN = 1.0


def gained(x):
    return x * GAIN


def halved(x):
    return x / 2


def reshape(array):
    array.shape = (5, 10)


CHANGES = {
    "global": lambda s: globals().update(GAIN=3.0),
    "type of global": lambda s: globals().update(GAIN=2),
    "function": lambda s: globals().update(gained=halved),
    "code": lambda s: setattr(gained, "__code__", halved.__code__),
    "builtin": lambda s: globals().update(abs=lambda x: 7),
    "attribute": lambda s: setattr(s, "gain", -1.0),
    "written attribute": lambda s: setattr(s, "t", 100.0),
    "attribute that is never read": lambda s: setattr(s, "last", "mine"),
    "namespace": lambda s: setattr(s, "__dict__", vars(s) | {"gain": 0.25}),
    "class": lambda s: setattr(s, "__class__", type("Other", (Box,), {"gain": property(lambda self: 5.0)})),
    "slot": lambda s: setattr(s.slotted, "gain", 4.0),
    "written slot": lambda s: setattr(s.slotted, "total", -4.0),
    "item": lambda s: s.items.__setitem__(0, 9.0),
    "length": lambda s: s.items.append(2.0),
    "keys": lambda s: s.table.update(b=2.0),
    "set": lambda s: s.flags.add("on"),
    "elements": lambda s: s.array.fill(2.0),
    "array": lambda s: setattr(s, "array", np.ones(50, np.float32)),
    "shape": lambda s: reshape(s.array),
    "error state": lambda s: np.seterr(divide="raise"),
    "filters": lambda s: warnings.simplefilter("error"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_rest_of_the_loop_sees_a_change(change, backend, monkeypatch):
    original, code = gained, gained.__code__

    @sot.disable
    def meddle(state, k):
        if k == 17:
            CHANGES[change](state)

    @sot.disable
    def reset():
        globals().update(GAIN=1.0, gained=original)
        globals().pop("abs", None)
        original.__code__ = code
        np.seterr(divide="warn")
        warnings.simplefilter("always")

    def run(x):
        reset()
        s = opaquely(Box, gain=1.0, t=0.0, slotted=Slotted(), items=[1.0], table={"a": 1.0}, flags=set(), array=start())
        try:
            for k in range(N):
                s.t += 1
                s.last = k
                s.slotted.total += s.slotted.gain
                meddle(s, k)
                x = gained(x) * 0.25 + s.gain + s.t + sum(s.items) + sum(s.table.values()) + ("on" in s.flags) + abs(k)
                x += s.array.max() + len(s.array)
                if k == 17:
                    last = opaquely(getattr, s, "last")
                if k == 30 and change in ("error state", "filters"):
                    x / 0
        except (FloatingPointError, RuntimeWarning):
            x = -x
        return x, s.t, last, s.slotted.total

    try:
        with warnings.catch_warnings():
            agrees(run, start(), backend=backend, stays=False)
    finally:
        with warnings.catch_warnings():
            reset()


def test_it_writes_to_arrays_that_it_was_given_earlier(backend):
    kept = []

    @sot.disable
    def meddle(array):
        if kept:
            kept.pop()[:] += 1
        kept.append(array)

    def run(x):
        opaquely(kept.clear)
        for _ in range(N):
            y = x * 2
            before = x + 1
            meddle(y)
            x, old = y, x
            y += (old - before) * 0.25
            y *= 0.25
        return x

    agrees(run, start(), backend=backend)


def test_a_result_may_be_an_argument(backend):
    def run(x):
        for k in range(N):
            before = x * 2
            same = opaquely(np.asarray, x)
            same[::-1] += x
            x -= before * 0.75 - k
        return x

    agrees(run, start(), backend=backend)


@sot.disable
def count(box):
    box.n += 1
    globals()["COUNT"] = box.n


def reads_it(x, box):
    for _ in range(N):
        count(box)
        x = x * 0.5 + box.n
    return x


def writes_it(x, box):
    for _ in range(N):
        box.n *= -1
        count(box)
        x = np.sqrt(x * x + 1) * 0.5 + box.n
    return x


def returns_it(x, box):
    for _ in range(N):
        count(box)
        x = x * 0.5 + 1
    return x, box.n, COUNT


COUNT = 0


@pytest.mark.parametrize("fn", [reads_it, writes_it, returns_it])
def test_a_change_in_every_iteration(fn, backend):
    agrees(fn, start(), Box(n=0), backend=backend)


@pytest.mark.parametrize("is_result", [False, True])
def test_it_reshapes_an_array_that_it_knows(is_result, backend):
    def run(x, box):
        for k in range(N):
            y = x * 0.5 + 1
            opaquely(setattr, box, "kept", y)
            y = opaquely(np.asarray, y) if is_result else y
            x = x * 0.5 + len(y)
            meddle(box, k)
            x = x + len(y)
        return x

    meddle = sot.disable(lambda box, k: reshape(box.kept) if k == 17 else None)
    agrees(run, start(), Box(), backend=backend, stays=False)


def test_it_reshapes_an_item_of_a_long_list(backend):
    def run(x, rows):
        for k in range(N):
            row = rows[k]
            meddle(rows, k)
            x = x * 0.5 + len(row)
        return x

    meddle = sot.disable(lambda rows, k: reshape(rows[k]) if k == N - 2 else None)
    agrees(run, start(), [start() for _ in range(3 * N)], backend=backend, stays=False)


def test_a_call_keeps_nothing_alive(backend):
    def run(x, box):
        for k in range(N):
            box.t += 1
            x = x * 0.5 + opaquely(Box, v=k, held=box).v
        return x

    jitted, x, box = sot.jit(run, backend=backend), start(), Box(t=0)
    jitted(x, box)
    links = weakref.ref(x), weakref.ref(box)
    del x, box
    assert [link() for link in links] == [None, None]


def test_a_result_lives_as_long_as_its_variable(backend):
    def run(x):
        for _ in range(N):
            made = opaquely(Box)
            link = opaquely(weakref.ref, made)
            x = x * 0.5 + (opaquely(link) is None)
        return x

    agrees(run, start(), backend=backend)


class Mortal:
    def __init__(self, log, name):
        self.log, self.name = log, name

    def __del__(self):
        self.log.write(f"[{self.name} ends]")


def with_finalize(log, name):
    weakref.finalize(made := Box(), log.write, f"[{name} ends]")
    return made


@pytest.mark.parametrize("make", [Mortal, with_finalize])
def test_a_result_is_finalized_where_it_is_dropped(make, backend):
    def run(x):
        log = io.StringIO()
        for k in range(N):
            opaquely(make, log, k)
            log.write("a")
            _made = opaquely(make, log, -k)
            x = np.sqrt(x * 0.5 + 1)
            log.write("b")
            _made = None
            log.write("c")
        return x, log.getvalue()

    agrees(run, np.ones(20_000), backend=backend, stays=False)


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_file_that_is_dropped_unclosed_is_written_at_once(tmp_path, backend):
    def run(x, path):
        total = 0
        for k in range(N):
            open(path, "w").write("a" * k)
            x = np.sqrt(x * 0.5 + 1)
            total += os.path.getsize(path)
        return x, total

    jitted = sot.jit(run, backend=backend)
    assert [jitted(np.ones(20_000), str(tmp_path / "out"))[1] for _ in range(3)] == [sum(range(N))] * 3


def test_a_file_in_a_with_statement_costs_no_exit(tmp_path, backend):
    def run(x, path):
        for _ in range(N):
            x = np.sqrt(x * 0.5 + 1)
            with open(path, "w") as file:
                file.write("a")
        return x

    agrees(run, np.ones(20_000), str(tmp_path / "out"), backend=backend)


@pytest.mark.parametrize("size", [3, 10_000])
def test_it_resizes_an_array_that_the_graph_has_made(size, backend):
    grow = sot.disable(lambda a: a.resize(len(a) + 100, refcheck=False))

    def run(x):
        a = np.ones(size)
        for _ in range(N):
            x = np.sqrt(x * 0.5 + len(a))
            grow(a)
            a[-1] = x[0]
        return x, a

    agrees(run, np.ones(20_000), backend=backend, stays=False)


def test_it_changes_the_error_state_of_scipy(backend):
    special = pytest.importorskip("scipy.special")

    def run(x):
        for k in range(N):
            x = np.sqrt(x * 0.5 + 1)
            with special.errstate(singular="raise"):
                special.gammaln(np.array([20.0 - k]))

    jitted = sot.jit(run, backend=backend)
    for _ in range(3):
        with pytest.raises(special.SpecialFunctionError):
            jitted(np.ones(20_000))


# What it raises.


@sot.disable
def fail_at(k, box, error):
    box.calls += 1
    if k == 25:
        box.t = -1
        raise error


@pytest.mark.parametrize("cls", [ValueError, StopIteration, KeyboardInterrupt])
def test_an_exception_is_the_same_with_the_same_traceback(cls, backend):
    def inner(x, k, box, error):
        fail_at(k, box, error)
        return x * 0.5 + k

    def run(x, box, error):
        for k in range(N):
            box.t += 1
            x[:] = inner(x, k, box, error)

    def outcome(fn):
        x, box, error = start(), Box(t=0, calls=0), cls("why")
        try:
            try:
                raise KeyError
            except KeyError:
                fn(x, box, error)
        except cls as caught:
            frames = [(x.name, x.lineno) for x in traceback.extract_tb(caught.__traceback__)]
            inside = frames[[name for name, _ in frames].index("run") :]
            return x.tolist(), vars(box), caught is error, type(caught.__context__), inside

    jitted = sot.jit(run, backend=backend)
    assert outcome(jitted) == outcome(jitted) == outcome(run)
    assert jitted.cache_info().breaks == 0


def test_handlers_catch_it_and_the_loop_goes_on(backend):
    def run(x, box):
        for k in range(N):
            try:
                fail_at(k, box, ValueError)
                x = x * 0.5 + opaquely(dict, a=1)["a" if k != 30 else "b"]
            except ValueError:
                x = -x
            except KeyError as error:
                box.t = error.args
            finally:
                x = x + 1
        return x

    agrees(run, start(), Box(t=0, calls=0), backend=backend)


@pytest.mark.parametrize("manager", [contextlib.suppress(KeyError), threading.Lock(), None])
def test_a_context_manager_sees_the_exception(manager, backend):
    def run(x, box):
        for k in range(N):
            x[:] = x * 0.5 + k
            with opaquely(lambda: manager):
                fail_at(k, box, KeyError)

    agrees(run, start(), Box(t=0, calls=0), backend=backend, stays=False)


def test_draws_that_do_not_fit_64_bits(backend):
    def run(x, generator):
        for k in range(N):
            x = x * 0.5 + generator.getrandbits(40 + k) % 1000
        return x, generator.random()

    agrees(run, start(), random.Random(1), backend=backend, stays=False)


def test_an_iterator_that_raises(backend):
    def run(x):
        with contextlib.suppress(ZeroDivisionError):
            for value in opaquely(map, (1.0).__truediv__, range(N, -2, -1)):
                x = x * 0.5 + value
        return x

    agrees(run, start(), backend=backend)


def test_a_warning_names_the_line_of_the_call(backend):
    def run(x):
        for k in range(N):
            x = x * 0.5 + k
            opaquely(warnings.warn, f"at {k}", stacklevel=3)
        return x

    agrees(run, start(), backend=backend)


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signal")
def test_a_signal_handler_runs_inside_the_call(backend):
    box = Box(t=0, seen=[])

    def run(x):
        for k in range(N):
            box.t = k
            x = x * 0.5 + k
            signal.raise_signal(signal.SIGUSR1)
            box.t = -1

    old = signal.signal(signal.SIGUSR1, lambda *_: box.seen.append(box.t))
    try:
        sot.jit(run, backend=backend)(start())
    finally:
        signal.signal(signal.SIGUSR1, old)
    assert box.seen == list(range(N))


def test_flushed_writes_do_not_pause_a_long_loop(backend):
    def run(x, box):
        for _ in range(N):
            box.t += 1
            x = x * 0.5 + 1
            time.sleep(0.002)

    jitted = sot.jit(run, backend=backend)
    jitted(start(), box := Box(t=0))
    assert box.t == N and jitted.cache_info()[1:] == (1, 0, 0, 0)


# What stays a break.


def test_the_checks_still_refuse_it():
    with pytest.raises(sot.BreakGraphError, match="perf_counter"):
        sot.check_no_breakgraph(clocked)(start())


def test_a_call_that_reads_its_callers_frame(backend):
    def run(x):
        for k in range(N):
            x = x * 0.5 + eval("k") + len(str(locals()["k"])) + k
        return x

    assert agrees(run, start(), backend=backend, stays=False).cache_info().breaks


def test_a_loop_of_nothing_but_such_calls_is_left_to_cpython(graphs_only):
    def run(heap):
        for k in range(N):
            heapq.heappush(heap, k)

    report = sot.explain(run, [])
    assert "heappush" in report.breaks[0].reason
