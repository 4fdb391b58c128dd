"""A little of all that differs between platforms, which is quick enough for an emulator. See `tools/platforms`."""

import ctypes

import numpy as np
import pytest

import sot
from sot.backends import thread_limits
from sot.backends.native.llvm import engine
from sot.backends.native.llvm.availability import CompilerError
from sot.backends.native.support import threads
from sot.testing import assert_same_as_python
from tests.backends.native.host.outcomes import outcome
from tests.backends.native.llvm.test_aborts import module_of

MISFITS = [1.5, -1.0, -2.5, 300.0, 3e9, -3e9, 1e19, 1e30, -np.inf, np.nan]


@pytest.fixture(autouse=True)
def native_only(caplog):
    yield
    assert not caplog.get_records("call")


def test_a_loop_of_kernels():
    def diffuse(u, steps):
        for _ in range(steps):
            u[1:-1] += 0.25 * (u[2:] - 2 * u[1:-1] + u[:-2])
        return u.max()

    assert_same_as_python(diffuse, np.random.default_rng(0).random(4000), 100, breaks=0)


def test_scalars_lists_callbacks_and_libm():
    def program(x, z, words):
        total = 0.0
        for i in range(len(x)):
            total += x[i] ** x[-i] + abs(z[i]) + len(words[i % 3])
        return total, np.sort(x * 2)[0]

    x = np.linspace(0.5, 2, 40)
    assert_same_as_python(program, x, (x + 1j).astype(np.complex64), ["a", "bc", "def"] * 700, breaks=0)


def test_kernels_share_out_their_work_and_warn():
    assert_same_as_python(lambda x: (np.log(x) * x).sum(), np.arange(200_000.0), breaks=0)
    if thread_limits.limit.get() > 1:
        started = threads._started().address("sot.pool") + threads.pool.OFFSETS["started"]
        assert ctypes.c_int64.from_address(started).value > 0


def test_floats_that_do_not_fit_become_what_numpy_makes_of_them():
    def casts(x):
        return [(x * 1).astype(dtype) for dtype in (np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64)]

    jitted = sot.check_no_breakgraph(casts)
    for value in MISFITS:
        for size in (2, 9, 67):
            np.testing.assert_equal(outcome(jitted, [np.full(size, value)]), outcome(casts, [np.full(size, value)]))
    assert jitted.cache_info().exits == 0


def test_and_so_do_scalars():
    def casts(x):
        return [x[0].astype(dtype) for dtype in (np.uint8, np.int16, np.int32, np.uint32, np.int64, np.uint64)]

    jitted = sot.check_no_breakgraph(casts)
    for value in MISFITS:
        np.testing.assert_equal(outcome(jitted, [np.full(2, value)]), outcome(casts, [np.full(2, value)]))


def test_a_test_for_nan_raises_no_flag():
    z = np.resize([complex(np.nan, 1), complex(1, np.nan), 1j, complex(np.inf, 0)], 67)
    assert_same_as_python(lambda z: (np.isnan(z), np.isfinite(z), np.where(np.isnan(z), 0, z.real) * 2), z, breaks=0)


def test_hot_calls_need_no_python():
    jitted = sot.jit(lambda x, k: x[k] + 1)
    assert [jitted(np.arange(100), k) for k in range(100)] == list(range(1, 101))
    assert jitted._native_hits > 0


def test_llvm_cannot_end_the_process():
    with pytest.raises(CompilerError, match="aborted"):
        engine.load(module_of(1, fatal=True)[0], ["answer"])
