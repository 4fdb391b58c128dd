"""Stores that bypass the cache."""

import numpy as np

from sot.backends.native.llvm.targets import Cpu
from sot.loops.ir.statements import Parallel
from sot.loops.kernels.streaming import stream_stores
from tests.loops.stages import changes, lines, texts


def outer(x):
    return np.maximum(x[:, None], x)


def test_a_huge_result_streams():
    before, after = texts(stream_stores, outer, np.ones(1500), only=Parallel)
    assert before == lines("""
        parallel %start, %length in range(%0):  [exit=exit 0, releases_gil=1 < %worth]
          kernel i0 in range(%start, %start + %length), i1 in range(%0):
            %1[i0, i1] = maximum(%x[i0], %x[i1])
    """)
    assert after == lines("""
        parallel %start, %length in range(%0):  [exit=exit 0, releases_gil=1 < %worth]
          %is_huge = 16777216 <= (8*%0*%0)
          kernel i0 in range(%start, %start + %length), i1 in range(%0):  [streams if %is_huge]
            %1[i0, i1] = maximum(%x[i0], %x[i1])
          fence()
    """)


def test_a_small_one_does_not():
    assert not changes(stream_stores, outer, np.ones(100))


def test_nor_does_any_on_a_target_without_such_stores():
    assert not changes(
        stream_stores, outer, np.ones(1500), cpu=Cpu("aarch64-unknown-linux-gnu", "generic", frozenset({"+neon"}))
    )
