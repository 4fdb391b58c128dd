"""Kernels of one operation."""

import numpy as np

from sot.loops.ir.statements import Parallel
from sot.loops.kernels.library_calls import call_libraries
from tests.loops.stages import changes, lines, texts


def test_numpys_loop_runs_between_two_looks_at_the_flags():
    before, after = texts(call_libraries, lambda x: x * 2, np.ones(1000), only=Parallel)
    assert before == lines("""
        parallel %start, %length in range(%0):  [exit=exit 0, releases_gil=1 < %worth]
          kernel i0 in range(%start, %start + %length):
            %1[i0] = multiply(%x[i0], 2.0)
    """)
    assert after == lines("""
        parallel %start, %length in range(%0):  [exit=exit 0, releases_gil=1 < %worth]
          nest:
            %scalar = stack(8)
            %scalar[0] = 2.0
            clear_flags()
            if 0 < %length:
              %row = &%x[%start]
              %row1 = &%1[%start]
              library_loop(multiply, (%row[0], %scalar[0], %row1[0]), %length)
            %errors = read_flags() & 11
            if rarely %errors != 0:
              note(%status, 1, %errors)
    """)


def test_a_copy_is_a_move():
    _, after = texts(call_libraries, lambda x: x.copy(), np.ones(1000), only=Parallel)
    assert after == lines("""
        parallel %start, %length in range(%0):  [exit=exit 0, releases_gil=1 < %worth]
          nest:
            %row = &%1[%start]
            %row1 = &%x[%start]
            move(%row, %row1, max(%length, 0) * 8)
    """)


def test_a_short_array_is_not_worth_the_call():
    assert not changes(call_libraries, lambda x: x * 2, np.ones(100))
