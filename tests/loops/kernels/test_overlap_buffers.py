"""Writes that may overlap what they read."""

import numpy as np

from sot.loops.ir.kernel import Launch
from sot.loops.kernels.overlap_buffers import buffer_overlaps
from tests.loops.stages import lines, texts


def test_neighbours_always_go_through_a_buffer():
    def smooth(x):
        x[1:-1] = np.maximum(x[2:], x[:-2])

    before, after = texts(buffer_overlaps, smooth, np.ones(100), only=Launch)
    assert before == lines("""
        launch:
          kernel i0 in range(%0 - 2):  [may overlap]
            %x[i0 + 1] = maximum(%x[i0 + 2], %x[i0])
    """)
    assert after == lines("""
        launch:
          %0 = 8*%1 - 16
          %2 = allocate()
          %buffer = &%2[0]
          kernel i0 in range(%1 - 2):
            %buffer[i0] = maximum(%x[i0 + 2], %x[i0])
          kernel i0 in range(%1 - 2):
            %x[i0 + 1] = %buffer[i0]
          release(%2)
    """)


def test_a_shift_is_one_move():
    def shift(x):
        x[1:] = x[:-1]

    _, after = texts(buffer_overlaps, shift, np.ones(100), only=Launch)
    assert after == lines("""
        launch:
          %bytes = max(8*%0 - 8, 0)
          if 262144 < %bytes:
            release_gil()
          move(&%x[1], &%x[0], %bytes)
    """)


def test_a_broadcast_source_is_copied_instead():
    def at_least(x, k):
        np.maximum(x, x[k], out=x)

    _, after = texts(buffer_overlaps, at_least, np.ones((20, 30)), 3, only=Launch)
    assert after == lines("""
        launch:
          %0 = 8*%1
          %2 = allocate()
          %copy = &%2[0]
          kernel i1 in range(%1):  [if %3*%1]
            %copy[0, i1] = %x[%k, i1]
          kernel i0 in range(%3), i1 in range(%1):
            %x[i0, i1] = maximum(%x[i0, i1], %copy[0, i1])
          release(%2)
    """)


def test_otherwise_the_run_decides():
    def negate(x, k):
        x[:k] = -x[-k:]

    _, after = texts(buffer_overlaps, negate, np.ones(100), 30, only=Launch)
    assert after == lines("""
        launch:
          %is_buffered = (0 < %k) & ((min(%k - 1, 0) < (((-%k + %0) + max(%k - 1, 0)) + 1)) & (((-%k + %0) + min(%k - 1, 0)) < (max(%k - 1, 0) + 1)))
          %1 = select(%is_buffered, 8*%k, 0)
          %2 = allocate()
          %buffer = &%2[0]
          %target = select(%is_buffered, %buffer, &%x[0])
          kernel i0 in range(%k):
            %target[i0] = negative(%x[i0 - %k + %0])
          if %is_buffered:
            kernel i0 in range(%k):
              %x[i0] = %target[i0]
          release(%2)
    """)
