"""Fewer and longer loops."""

import numpy as np

from sot.loops.ir.kernel import Kernel
from sot.loops.kernels.collapse import collapse
from tests.loops.stages import changes, lines, texts


def test_dense_axes_become_one():
    before, after = texts(collapse, lambda x: -x, np.ones((20, 30)), only=Kernel)
    assert before == lines("""
        kernel i0 in range(%0), i1 in range(%1):
          %2[i0, i1] = negative(%x[i0, i1])
    """)
    assert after == lines("""
        kernel i1 in range(%0*%1):
          %2[0, i1] = negative(%x[0, i1])
    """)


def test_axes_with_gaps_stay_apart():
    assert not changes(collapse, lambda x: -x[:, 1:], np.ones((20, 30)))


def test_a_short_last_axis_is_written_out():
    before, after = texts(collapse, lambda x: -x.reshape(-1, 4)[:, :2], np.ones(100), only=Kernel)
    assert before == lines("""
        kernel i0 in range(%0), i1 in range(2):
          %2[i0, i1] = negative(%1[i0, i1])
    """)
    assert after == lines("""
        kernel i0 in range(%0):
          %2[i0, 0] = negative(%1[i0, 0])
          %2[i0, 1] = negative(%1[i0, 1])
    """)
