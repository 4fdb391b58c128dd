import functools
import gc
import inspect
import subprocess
import sys
import threading
import typing
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import sot
from sot.report.profile import Profile


def scale(x: "np.ndarray", factor: float = 2.0, *, shift: int = 0) -> np.ndarray:
    """Scales."""
    return x * factor + shift


@pytest.mark.parametrize("decorator", [sot.jit, sot.check_no_breakgraph, lambda f: sot.jit(sot.check_no_breakgraph(f))])
def test_a_function_keeps_what_describes_it(decorator):
    jitted = decorator(scale)
    for name in ("__name__", "__qualname__", "__doc__", "__module__", "__annotations__"):
        assert getattr(jitted, name) == getattr(scale, name)
    assert jitted.__wrapped__ is scale
    assert inspect.signature(jitted) == inspect.signature(scale)
    assert typing.get_type_hints(jitted) == typing.get_type_hints(scale)


class Spring:
    def __init__(self, k):
        self.k = k

    @sot.check_no_breakgraph
    def force(self, x):
        return -self.k * self.halved(x)

    @sot.jit
    @staticmethod
    def halved(x):
        return x / 2

    @classmethod
    @sot.jit
    def named(cls, x):
        return cls.__name__, x + 1

    @property
    @sot.jit
    def stiffness(self):
        return self.k * 2

    @sot.jit
    @functools.cache  # noqa: B019
    def cached(self):
        return self.k


def test_methods():
    x, spring = np.ones(3), Spring(4.0)
    assert spring.force(x)[0] == -2 and Spring.force(Spring(2.0), x=x)[0] == -1
    assert (spring.named(1), spring.stiffness, spring.cached()) == (("Spring", 2), 8, 4)
    assert list(inspect.signature(spring.force).parameters) == ["x"]
    assert spring.force.cache_info().traces == 2


def test_the_cache_holds_no_instance():
    spring = Spring(1.0)
    spring.force(np.ones(3))
    reference = weakref.ref(spring)
    del spring
    gc.collect()
    assert reference() is None


def test_many_threads_compile_and_call_at_once(backend):
    def work(x):
        y = np.sort(x * 2)
        sot.psdb.breakgraph()
        return y + 1

    shared, barrier, filters = sot.jit(work, backend=backend), threading.Barrier(8), list(warnings.filters)

    def run(k):
        own, x = sot.jit(work, backend=backend), np.arange(50, dtype="fd"[k % 2]) + k
        barrier.wait()
        return all((f(x) == work(x)).all() for _ in range(25) for f in (shared, own))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(run, range(8)))
    finally:
        sys.setswitchinterval(interval)
    info = shared.cache_info()
    assert info.traces <= 4 and info.breaks + info.fallbacks == 200
    assert warnings.filters == filters


def test_a_failed_allocation_raises_and_frees(backend):
    @sot.jit(backend=backend)
    def outer(x, log, n):
        held = np.cumsum(x)
        log += 1
        return held, np.ones((n, n)) * held[-1]

    process = pytest.importorskip("psutil").Process()
    x, log = np.ones(1_000_000), np.zeros(1)
    outer(x, log, 20)
    before = process.memory_info().rss
    for _ in range(20):
        with pytest.raises(MemoryError):
            outer(x, log, 2**29)
    gc.collect()
    assert process.memory_info().rss - before < 5 * x.nbytes
    assert log[0] == 21
    assert outer(x, log, 20)[1][0, 0] == len(x)


def test_importing_sot_loads_no_tracer():
    listing = subprocess.check_output([sys.executable, "-c", "import sys, sot; print(*sys.modules)"], text=True)
    heavy = {"sot.graph", "sot.ops", "sot.variables", "sot.opcodes", "bytecode", "llvmlite", "scipy", "onnx"}
    assert "sot.nn" in listing.split() and not heavy & set(listing.split())


def test_disabled(monkeypatch):
    monkeypatch.setenv("SOT_DISABLE", "1")
    jitted = sot.jit(sot.psdb.in_sot)
    assert not jitted() and not any(jitted.cache_info())


def test_mistakes():
    with pytest.raises(TypeError, match="given 3 of type int"):
        sot.jit(3)
    with pytest.raises(ValueError, match="unknown backend 'gpu'"):
        sot.jit(backend="gpu")


def test_counts_and_watchers_see_the_calls_that_native_code_dispatches():
    jitted, x = sot.jit(scale), np.ones(3)
    for _ in range(200):
        jitted(x)
    assert jitted.cache_info()[:2] == (199, 1)
    with Profile() as profile:
        jitted(x)
    assert [row.calls for row in profile.rows.values()] == [1]
    assert len(sot.explain(jitted, x).graphs) == 1
    jitted.cache_clear()
    jitted(x)
    assert jitted.cache_info()[:2] == (0, 1)
