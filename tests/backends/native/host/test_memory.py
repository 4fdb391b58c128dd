import gc
import pickle
import sys
import tracemalloc
import weakref

import numpy as np
import pytest

import sot
from sot.backends.native.host import runtime
from sot.testing import assert_same_as_python

LARGE = 100_000


def counter(name):
    return runtime.load().counter(name)


def test_a_result_owns_its_data_like_any_array():
    x = np.arange(float(LARGE))
    result = sot.jit(lambda x: x * 2 + 1)(x)
    assert result.flags.owndata and result.base is None
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(result)), x * 2 + 1)
    result.resize(2 * LARGE, refcheck=False)
    np.testing.assert_array_equal(result, np.append(x * 2 + 1, np.zeros(LARGE)))
    result.resize(3, refcheck=False)
    assert result.tolist() == [1, 3, 5]


def test_tracemalloc_sees_a_large_result():
    double, x = sot.jit(lambda x: x * 2 + 1), np.ones(LARGE)
    double(x)
    tracemalloc.start()
    try:
        result = double(x)
        held = tracemalloc.get_traced_memory()[0]
        del result
        assert held - tracemalloc.get_traced_memory()[0] >= x.nbytes
    finally:
        tracemalloc.stop()


def test_identity_and_bases_are_numpys():
    def shuffle(a, b, steps):
        new = a + b
        tail = new[1:]
        rest = a
        for _ in range(steps):
            a, b = b, a
            rest = rest[1:]
        return a, b, new, tail, tail if a[0] > 0 else new[:-1], rest

    x, y = np.ones(9), np.full(9, 2.0)
    a, b, new, tail, chosen, rest = sot.check_no_breakgraph(shuffle)(x, y, 5)
    assert a is y and b is x and chosen is tail
    assert tail.base is new and rest.base is x and len(rest) == 4


def test_views_keep_their_base_read_only():
    x = np.arange(6.0)
    x.flags.writeable = False
    sliced, repeated = sot.jit(lambda x: (x[1:], np.broadcast_to(x + 1, (2, 6))[0]))(x)
    assert not sliced.flags.writeable and not repeated.flags.writeable


def test_an_exit_moves_a_small_array_and_its_views_off_the_stack():
    def count(keys):
        totals = np.zeros(4)
        upper = totals[2:]
        try:
            for key in keys:
                totals[key] += 1
        except IndexError:
            upper += 10
        return totals.sum(), upper.base is totals

    assert_same_as_python(count, np.array([0, 3, 3, 1, 9, 2]), backend="native")


@pytest.mark.parametrize("size", [5, 500])
def test_an_exit_finds_a_temporary_on_the_stack_or_on_the_heap(size):
    def pick(x, keys):
        try:
            for key in keys:
                sums = np.cumsum(x)
                tail = sums[2:]
                x[0] += 1
                x[1] = tail[key]
        except IndexError:
            return tail * 1, tail.base is sums
        return None

    assert_same_as_python(pick, np.ones(size), np.array([0, 1, 2, 1, 0, 999]), backend="native")


@pytest.mark.parametrize("position", [0, 5 * LARGE])
def test_no_exit_leaks(position):
    def work(x, keys):
        kept = []
        for key in keys:
            x = np.sort(x * 2)[::-1] + 1
            kept.append(x[1:])
            x[key] = 0
        return len(kept)

    jitted, x, keys = sot.jit(work), np.ones(LARGE), np.array([1, 2, position, 3])

    def attempt():
        try:
            return jitted(x, keys)
        except IndexError:
            return None

    attempt()
    gc.collect()
    before = counter("used").value, sys.getrefcount(x)
    assert [attempt() for _ in range(3)] == [None if position else 4] * 3
    gc.collect()
    assert (counter("used").value, sys.getrefcount(x)) == before


def test_a_call_that_raises_leaves_nothing_behind():
    def invert(x):
        y = x * 2
        x[0, 0] = x[0, 0]
        return np.linalg.inv(y) + 1

    jitted, singular = sot.jit(invert), np.zeros((100, 100))
    jitted(np.eye(100))
    gc.collect()
    before = counter("used").value
    with pytest.raises(np.linalg.LinAlgError):
        jitted(singular)
    gc.collect()
    assert jitted.cache_info().exits == 1 and counter("used").value == before


def test_arrays_are_freed_after_their_last_use():
    def relax(x, steps):
        for _ in range(steps):
            x = np.cumsum(x) / len(x)
        return x

    jitted, x = sot.jit(relax), np.ones(LARGE)
    jitted(x, 20)
    counter("peak").value = before = counter("used").value
    jitted(x, 20)
    assert x.nbytes <= counter("peak").value - before < 3.1 * x.nbytes


def test_the_pool_reuses_blocks_within_its_bound():
    fill = sot.jit(lambda n: np.zeros(n) + 1)
    addresses = [fill(LARGE).ctypes.data for _ in range(3)]
    assert len(set(addresses)) == 1
    empty = sot.jit(lambda n: np.empty(n, np.uint8))
    blocks = [empty(runtime.POOL_BYTES // 3) for _ in range(6)]
    del blocks
    assert 0 < counter("pooled").value <= runtime.POOL_BYTES
    empty(runtime.POOL_BYTES // 10)
    assert counter("pooled").value <= runtime.POOL_BYTES // 9 + runtime.POOL_SLACK


def test_reused_memory_is_cleared_for_zeros():
    sot.jit(lambda n: np.ones(n))(LARGE)
    assert not sot.jit(lambda n: np.zeros(n))(LARGE).any()


def test_a_failed_allocation_raises_and_frees_the_rest():
    def grow(x, sizes):
        y = np.cumsum(x)
        x[0] = 5
        return np.ones(sizes[0]), y

    jitted, x = sot.jit(grow), np.ones(LARGE)
    jitted(x.copy(), np.array([4]))
    gc.collect()
    before = counter("used").value
    with pytest.raises(MemoryError):
        jitted(x, np.array([2**56]))
    gc.collect()
    assert x[0] == 5 and counter("used").value == before


def test_inputs_that_start_to_overlap_get_another_trace():
    def shift(source, target):
        target[:] = source * 2 + 1

    jitted, memory = sot.jit(shift), np.arange(40.0)
    jitted(np.ones(30), np.ones(30))
    expected = memory.copy()
    shift(expected[:30], expected[10:])
    jitted(memory[:30], memory[10:])
    np.testing.assert_array_equal(memory, expected)
    assert jitted.cache_info().traces == 2


def test_a_call_keeps_nothing_alive():
    jitted, x = sot.jit(lambda x: np.sort(x * 2)[1:] + x[1:]), np.ones(5)
    references = [weakref.ref(x), weakref.ref(jitted(x))]
    del x
    gc.collect()
    assert [reference() for reference in references] == [None, None]
