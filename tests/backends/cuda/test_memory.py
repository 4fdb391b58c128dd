import signal
import threading
from contextlib import nullcontext

import numpy as np
import pytest

import sot
from sot.backends import cuda
from sot.backends.cuda.memory import region_of
from tests.backends.cuda.on_device import assert_on_device, count

rng = np.random.default_rng(0)


def diffuse(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.1 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])


def test_a_stencil_of_100_steps_makes_one_transfer_each_way(placed):
    got = (want := rng.random((30, 40))).copy()
    diffuse(want, 100)
    sot.jit(diffuse, device="cuda")(got, 100)
    np.testing.assert_array_equal(got, want)
    assert [count(placed, kind) for kind in ("upload", "kernel", "download", "wait", "cpu")] == [1, 100, 1, 1, 0]


def test_temporaries_and_totals_stay_on_the_device(placed):
    def iterate(x, w, steps):
        for _ in range(steps):
            y = np.empty_like(x)
            y[:-1], y[-1:] = x[1:], x[:1]
            x = y * w / y.max()
        return x

    x, w = rng.random(500), rng.random(500)
    np.testing.assert_array_equal(sot.jit(iterate, device="cuda")(x, w, 20), iterate(x, w, 20))
    assert [count(placed, kind) for kind in ("upload", "download", "wait")] == [2, 1, 1]


def test_single_elements_move_alone(placed):
    def step(u, steps):
        for _ in range(steps):
            u[1:] = u[:-1] * 0.5
            u[0] = u[-1] + 1

    got = (want := rng.random(1000)).copy()
    step(want, 20)
    sot.jit(step, device="cuda")(got, 20)
    np.testing.assert_array_equal(got, want)
    assert sum(each.bytes for each in placed) == 8000 + 20 * 16 + 7992


def test_only_written_elements_come_back(monkeypatch):
    m, device = np.zeros((20, 20)), cuda.require()
    download = device.download

    def download_after_another_thread(*args):
        m[:, 1::2] = 7
        download(*args)

    def fill(m):
        m[::-1, ::2] += 1

    monkeypatch.setattr(device, "download", download_after_another_thread)
    sot.jit(fill, device="cuda")(m)
    assert m.tolist() == [[1, 7] * 10] * 20


@pytest.mark.parametrize("key", [np.s_[:], np.s_[::-1, 1:], np.s_[1::2, ::-3], np.s_[:, 2], np.s_[2:3, ::-1]])
def test_a_region_is_the_bytes_of_its_view(key):
    want, got = np.zeros((2, 5, 7), np.int16)
    want[key] = -1
    region_of(got[key]).view(got, got.ctypes.data)[...] = 255
    np.testing.assert_array_equal(got, want)


def test_arguments_that_overlap():
    def update(a, b):
        a += 1
        b *= 2
        return a + b

    x = rng.random(900)
    assert_on_device(update, x[:600], x[300:], ulps=0)
    jitted = sot.jit(update, device="cuda")
    jitted(x[:600].copy(), x[300:].copy())
    sot.testing.assert_same_as_python(jitted, x[:600], x[300:], ulps=0)


def test_python_sees_and_changes_what_is_on_the_device(placed):
    seen, x = [], np.zeros(50)

    @sot.disable
    def look():
        seen.append(x[3])
        x[3] += 10

    def run(x):
        for _ in range(3):
            x += 1
            look()

    sot.jit(run, device="cuda")(x)
    assert seen == [1, 12, 23] and x[3] == 33 and count(placed, "kernel") == 3


def test_running_out_of_memory_raises_and_loses_nothing(monkeypatch):
    def grow(x, log):
        x += 1
        log.append("added")
        x[0] = 5
        return x[:, None] * x

    device, x, log = cuda.require(), np.zeros(400), []
    allocate = device.allocate
    monkeypatch.setattr(device, "allocate", lambda size: allocate(size if size < 100_000 else 1 << 50))
    with pytest.raises(MemoryError):
        sot.jit(grow, device="cuda")(x, log)
    assert x.tolist() == [5] + [1] * 399 and log == ["added"]


@pytest.mark.parametrize("grow", [np.outer, lambda x, y: x[:, None] @ y[None]])
def test_no_kernel_that_may_run_out_of_memory_overtakes_a_write(monkeypatch, grow):
    def write_and_grow(x, y):
        y[:] = x + 1
        return grow(x, x)

    device, y = cuda.require(), np.zeros(400)
    allocate = device.allocate
    monkeypatch.setattr(device, "allocate", lambda size: allocate(size if size < 100_000 else 1 << 50))
    # CuPy allocates a product by itself.
    with pytest.raises(MemoryError) if grow is np.outer or device.name() == "simulator:0" else nullcontext():
        sot.jit(write_and_grow, device="cuda")(np.ones(400), y)
    assert y.tolist() == [2] * 400


def test_a_loop_frees_its_temporaries(monkeypatch):
    def iterate(x, steps):
        for _ in range(steps):
            x = np.partition(x * 0.5, 3) + 1
        return x

    device, live, most = cuda.require(), set(), []
    allocate = device.allocate

    class Counted:
        def __init__(self, size):
            self.own = allocate(size)
            self.ptr = self.own.ptr
            live.add(id(self))
            most.append(len(live))

        def __del__(self):
            live.remove(id(self))

    monkeypatch.setattr(device, "allocate", Counted)
    sot.jit(iterate, device="cuda")(rng.random(100), 50)
    assert len(most) > 100 and max(most) <= 6 and not live


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs SIGALRM")
@pytest.mark.usefixtures("no_collections")
def test_a_signal_handler_sees_the_arrays_and_can_change_them():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread has handlers")

    def spin(x, most):
        for i in range(most):
            x += 1
            if x[0] < 0:
                return i

    def handler(*_):
        if x[1]:
            x[0] = -1e9

    x, jitted = np.zeros(50), sot.jit(spin, device="cuda")
    jitted(x.copy(), 20)
    before = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
    try:
        last = jitted(x, 100_000)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before)
    assert last is not None and x[1] == last + 1
