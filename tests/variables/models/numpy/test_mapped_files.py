"""Two mappings of one file are one memory at two addresses."""

import contextlib
import ctypes
import mmap
from multiprocessing import shared_memory

import numpy as np
import pytest

import sot
from sot.graph import mappings

SIZE = 200_000


def running(a, b):
    for i in range(1, 5000):
        a[i] = b[i - 1] + 1


def shifted(a, b):
    a[1:] = b[:-1] * 2 + 1


def updated(a, b):
    a[3:] += b[:-3]


def read_again(a, b):
    before = np.sqrt(b).sum()
    a[:] = 4
    return before, np.sqrt(b).sum()


def rows(a, b):
    a, b = a.reshape(2000, -1), b.reshape(2000, -1)
    for i in range(1, len(a)):
        for j in range(a.shape[1]):
            a[i, j] = b[i - 1, j] + 1


def by_numpy(path, stack):
    return [np.asarray(np.memmap(path, float, mode)) for mode in ("r+", "r")]


def by_mmap(path, stack):
    with open(path, "r+b") as file:
        return [np.frombuffer(mmap.mmap(file.fileno(), 0)) for _ in range(2)]


def by_ctypes(path, stack):
    return [np.ctypeslib.as_array((ctypes.c_double * SIZE).from_buffer(x.base)) for x in by_mmap(path, stack)]


def by_strides(path, stack):
    return [np.lib.stride_tricks.as_strided(x) for x in by_numpy(path, stack)]


def by_shared_memory(path, stack):
    first = shared_memory.SharedMemory(create=True, size=8 * SIZE)
    stack.callback(first.unlink)
    blocks = [first, shared_memory.SharedMemory(first.name)]
    stack.callback(blocks.clear)
    return [np.ndarray(SIZE, float, block.buf) for block in blocks]


@pytest.fixture
def mapped(tmp_path):
    names = (tmp_path / str(k) for k in range(100))

    def make(attach=by_numpy):
        np.zeros(SIZE).tofile(path := next(names))
        first, second = attach(path, stack)
        first[:] = np.arange(SIZE) % 7
        return first, second

    with contextlib.ExitStack() as stack:
        yield make


def agrees(jitted, make):
    mine, theirs = make(), make()
    np.testing.assert_allclose(jitted(*mine) or 0, jitted.__wrapped__(*theirs) or 0, rtol=1e-12)
    np.testing.assert_array_equal(mine, theirs)


@pytest.mark.parametrize("function", [running, shifted, updated, read_again, rows])
@pytest.mark.parametrize("attach", [by_numpy, by_mmap, by_ctypes, by_strides, by_shared_memory])
def test_a_write_shows_through_the_other_mapping(function, attach, mapped, backend):
    agrees(sot.jit(function, backend=backend), lambda: mapped(attach))


def test_a_trace_of_other_arrays_does_not_serve(mapped):
    jitted = sot.jit(read_again)
    ordinary = np.zeros(2 * SIZE)
    # Native code serves the later ones of these calls.
    for _ in range(60):
        jitted(ordinary[:SIZE], ordinary[SIZE:].copy())
    jitted(ordinary[:-1], ordinary[1:])
    for _ in range(5):
        agrees(jitted, lambda: (mapped(by_mmap)[0], mapped(by_mmap)[1]))
        agrees(jitted, lambda: mapped(by_mmap))


@pytest.mark.parametrize("has_table", [True, False])
def test_only_bytes_that_are_shared_leave_the_call_to_cpython(has_table, mapped, monkeypatch):
    if not has_table:
        monkeypatch.setattr(mappings, "_TABLE", "no such file")
    jitted, (a, b), (_, other) = sot.jit(running), mapped(), mapped()
    tail = np.asarray(np.memmap(a.base.filename, float, "r", offset=8 * 100_001))
    for pair in [(a, other), (a, a[:]), (a, np.ones(SIZE)), (a[:100_001], tail), (a[100_000:], b[:100_000])]:
        jitted(*pair)
    assert jitted.cache_info().fallbacks == 0
    jitted(a[:100_002], tail)
    assert jitted.cache_info().fallbacks == 1
    assert "two mappings" in sot.explain(running, a, b).breaks[0].reason


def test_reading_both_is_compiled(mapped):
    assert sot.check_no_breakgraph(lambda a, b: (a - b).max())(*mapped()) == 0


def test_owners_and_views_share_a_trace():
    jitted, x = sot.jit(shifted), np.zeros(40)
    for target in (x, x[5:][5:], np.frombuffer(bytearray(320))) * 30:
        jitted(target, np.ones(len(target)))
    assert jitted.cache_info()[1:] == (1, 0, 0, 0)


@pytest.mark.parametrize("is_warm", [False, True])
def test_arrays_in_a_long_list(is_warm, mapped, backend):
    def last_two(*arrays):
        return jitted([*(np.zeros(SIZE) for _ in range(40)), *arrays], np.array([40]))

    def in_list(items, at):
        return read_again(items[at[0]], items[at[0] + 1]), shifted(items[at[0]], items[at[0] + 1])

    jitted = sot.jit(in_list, backend=backend)
    if is_warm:
        last_two(np.zeros(SIZE), np.zeros(SIZE))
        assert jitted.cache_info()[2:] == (0, 0, 0)
    mine, theirs = mapped(by_mmap), mapped(by_mmap)
    mine[0][:], theirs[0][:] = np.arange(SIZE), np.arange(SIZE)
    np.testing.assert_allclose(last_two(*mine)[0], in_list(list(theirs), [0])[0])
    np.testing.assert_array_equal(mine, theirs)
