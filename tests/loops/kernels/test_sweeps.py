"""Terms that two passes along a row need."""

import numpy as np

from sot.loops.ir.kernel import Kernel
from sot.loops.kernels.sweeps import keep_rows
from tests.loops.stages import changes, lines, texts


def test_a_costly_one_is_kept():
    def normalise(x):
        e = np.exp(x)
        return e / e.sum(axis=1, keepdims=True)

    before, after = texts(keep_rows, normalise, np.ones((20, 30)), only=Kernel)
    assert before == lines("""
        kernel i0 in range(%0), i1 in range(%1) reduced:
          t0 = exp(%x[i0, i1])
          %2[i0, i1] = divide(t0, add.reduce(t0))
    """)
    assert after == lines("""
        kernel i0 in range(%0), i1 in range(%1) reduced:
          t0 = exp(%x[i0, i1])  [kept in %row[i1]]
          %2[i0, i1] = divide(t0, add.reduce(t0))
    """)


def test_a_cheap_one_is_computed_again():
    def normalise(x):
        e = x + 1
        return e / e.sum(axis=1, keepdims=True)

    assert not changes(keep_rows, normalise, np.ones((20, 30)))
