"""Kernels as plain loops."""

import numpy as np

from sot.loops.ir.kernel import Kernel, Nest
from sot.loops.ir.statements import Parallel
from sot.loops.kernels.expansion import expand
from tests.loops.stages import lines, texts


def test_what_does_not_change_along_a_row_is_done_before_it():
    before, after = texts(
        expand, lambda x, k: np.maximum(x, -k[:, None]), np.ones((20, 30)), np.ones(20), only=Kernel | Nest
    )
    assert before == lines("""
        kernel i0 in range(%start, %start + %length), i1 in range(%0):
          %1[i0, i1] = maximum(%x[i0, i1], negative(%k[i0]))
    """)
    assert after == lines("""
        nest:
          for i0 in range(%start, %start + %length):
            if 0 < %0:
              %1 = %k[i0]
              %2 = negative(%1)
              for i1 in range(%0):  [lanes=8]
                %3 = %x[i0, i1]
                %4 = maximum(%3, %2)
                %5[i0, i1] = %4
    """)


def test_what_needs_a_reduction_takes_a_second_sweep():
    before, after = texts(expand, lambda x: x == x.max(axis=1, keepdims=True), np.ones((20, 30)), only=Kernel | Nest)
    assert before == lines("""
        kernel i0 in range(%start, %start + %length), i1 in range(%0) reduced:
          %1[i0, i1] = equal(%x[i0, i1], maximum.reduce(%x[i0, i1]))
    """)
    assert after == lines("""
        nest:
          for i0 in range(%start, %start + %length):
            reset(%maximum)
            if 0 < %0:
              for i1 in range(%0):  [lanes=8]
                %1 = %x[i0, i1]
                %maximum <- %1
            %2 = total(%maximum)
            if 0 < %0:
              for i1 in range(%0):  [lanes=8]
                %3 = %x[i0, i1]
                %4 = equal(%3, %2)
                %5[i0, i1] = %4
    """)


def test_a_search_stops_when_it_has_found_something():
    _, after = texts(expand, lambda x: (x > 2).any(), np.ones(100), only=Parallel)
    assert after == lines("""
        parallel %start, %length in range(%0):  [exit=exit 0, count=%chunks, releases_gil=1 < %worth]
          nest:
            reset(%logical_or)
            if 0 < %length:
              for i0 in range(%start, %start + %length):  [lanes=8]
                %1 = %x[i0]
                %2 = greater(%1, 2.0)
                %logical_or <- %2
                break if is_settled(%logical_or)
            %3 = total(%logical_or)
            %parts[%chunk] = %3
    """)
