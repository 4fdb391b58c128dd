"""Writes during which NumPy reads operands that overlap the target."""

import numpy as np
import pytest

import sot
from sot.testing import assert_same_as_python

X = np.arange(20)
MASK = X % 3 > 0


def assign(target, source):
    target[...] = source


def test_a_loop_carries_the_target_to_the_source(backend):
    def smear(a, mask, count):
        b = a.copy()
        for i in range(count):
            a[mask] = b[: mask.sum()]
            b = a
            a += i

    assert_same_as_python(smear, X, MASK, 12, backend=backend)


def test_swapped_buffers_take_no_side_exit(backend):
    @sot.jit(backend=backend)
    def swap(a, b, mask, count):
        for _ in range(count):
            a[mask] = b[: mask.sum()]
            a, b = b, a

    swap(X.copy(), X + 1, MASK, 12)
    assert swap.cache_info().exits == swap.cache_info().breaks == 0


def test_arguments_overlap_only_in_a_later_call(backend):
    def place(a, b, mask):
        a[mask] = b[: mask.sum()]

    jitted, want, got = sot.check_no_breakgraph(sot.jit(place, backend=backend)), X.copy(), X.copy()
    jitted(X.copy(), X, MASK)
    place(want[:], want[:], MASK)
    jitted(got[:], got[:], MASK)
    assert got.tolist() == want.tolist()


@pytest.mark.parametrize(
    "write",
    [
        lambda a: assign(a[::2], a[:10]),
        lambda a: assign(a[1:11], a[::2]),
        lambda a: assign(a[:16].reshape(4, 4)[:, 3], a[:16].reshape(4, 4)[1]),
        lambda a: assign((m := a[:16].reshape(4, 4))[:, 3], m.T[:, 1]),
        lambda a: assign(a.reshape(5, 4)[1:, 0], a.reshape(4, 5)[:, 3]),
        lambda a: np.copyto(a[::2], a[:10], where=a[:10] > 0),
    ],
)
def test_a_copy_between_vectors_whose_strides_differ(write, backend):
    def repeat(a, count):
        for _ in range(count):
            write(a)
            a *= 2

    assert_same_as_python(repeat, X, 12, breaks=0, backend=backend)


@pytest.mark.parametrize("rows", [4, 12])
def test_a_copy_between_columns_of_overlapping_arguments(rows, backend):
    def copy_column(a, b):
        for _ in range(len(a)):
            a[:, 1] = b[:, 1]
            b += 1

    jitted, size = sot.jit(copy_column, backend=backend), rows * rows
    want, got = np.arange(2 * size), np.arange(2 * size)
    for fn, x in ((copy_column, want), (jitted, got)):
        fn(x.reshape(rows, -1), x[:size].reshape(rows, -1))
    assert got.tolist() == want.tolist() and not jitted.cache_info().fallbacks


def test_a_copy_between_vectors_of_one_stride_is_no_call():
    def edges(u, v, count):
        for _ in range(count):
            u[:, 0], u[0], u[1, 1:], u[::-1, 2] = v[:, 1], u[1], u[1, :-1], u[:, 3]
            u, v = v, u

    assert sot.explain(edges, np.ones((12, 12)), np.ones((12, 12)), 12).numpy_calls == []
