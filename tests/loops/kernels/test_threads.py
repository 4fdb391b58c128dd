"""Kernels on threads."""

import numpy as np

from sot.loops.ir.kernel import Kernel, Launch
from sot.loops.kernels.threads import set_paces, thread_kernels
from tests.loops.stages import changes, lines, texts


def test_the_outer_loop_is_shared_out():
    before, after = texts(thread_kernels, lambda x: -x[:, 1:], np.ones((20, 30)), only=Launch)
    assert before == lines("""
        launch:
          %0 = allocate()
          kernel i0 in range(%1), i1 in range(%2 - 1):
            %0[i0, i1] = negative(%x[i0, i1 + 1])
    """)
    assert after == lines("""
        launch:
          %0 = allocate()
          %worth = (-%1 + %1*%2) // 14286
          parallel %start, %length in range(%1):  [exit=exit 0, releases_gil=1 < %worth]
            kernel i0 in range(%start, %start + %length), i1 in range(%2 - 1):
              %0[i0, i1] = negative(%x[i0, i1 + 1])
    """)


def test_a_reduction_is_made_in_parts_which_are_then_reduced_in_order():
    _, after = texts(thread_kernels, lambda x: x.max(), np.ones(100), only=Launch)
    assert after == lines("""
        launch:
          %result = stack(16)
          %worth = %x.shape[0] // 16667
          %parts = stack(512)
          parallel %start, %length in range(%x.shape[0]):  [exit=exit 0, count=%chunks, releases_gil=1 < %worth]
            kernel i0 in range(%start, %start + %length) reduced:
              %parts[%chunk] = maximum.reduce(%x[i0])
          kernel i0 in range(%chunks) reduced in order:
            %result[] = maximum.reduce(%parts[i0])
          %0 = %result[0]
    """)


def test_a_tiny_kernel_stays_where_it_is():
    assert not changes(thread_kernels, lambda x: -x[:4].reshape(4), np.ones(100))


def test_a_loop_of_kernels_keeps_the_threads_awake():
    def swap(x, y, steps):
        for _ in range(steps):
            x[1:] = -y[:-1]
            y[1:] = -x[:-1]

    before, after = texts(set_paces, swap, np.ones(100), np.ones(100), 50, only=Kernel)
    assert before == lines("""
        kernel i0 in range(%0 - 1):
          %x[i0 + 1] = negative(%y[i0])
        kernel i0 in range(%0 - 1):
          %y[i0 + 1] = negative(%x[i0])
    """)
    assert after == lines("""
        kernel i0 in range(%0 - 1):  [pace=1.75]
          %x[i0 + 1] = negative(%y[i0])
        kernel i0 in range(%0 - 1):  [pace=1.75]
          %y[i0 + 1] = negative(%x[i0])
    """)
