"""Wavefronts."""

import numpy as np

from sot.loops.ir.statements import Try
from sot.loops.schedules.skew import skew
from tests.loops.stages import changes, lines, texts


def paths(table):
    for i in range(1, table.shape[0]):
        for j in range(1, table.shape[1]):
            table[i, j] = table[i - 1, j] + table[i, j - 1]


def test_each_row_lags_one_column_and_its_neighbours_come_from_registers():
    before, _ = texts(skew, paths, np.ones((40, 50)))
    assert before == lines("""
        for %0 in range(%1):
          safepoint  [exit=exit 0, work=3]
          %2 = add!(%0, 1)
          for %3 in range(%4):
            safepoint  [exit=exit 1, work=6]
            %5 = add!(%3, 1)
            %6 = %table[%0, %5]
            %7 = %table[%2, %3]
            %8 = add(%6, %7)
            %table[%2, %5] = %8
        return exit 2()
    """)
    _, after = texts(skew, paths, np.ones((40, 50)), only=Try)
    assert after == lines("""
        try:
          %0 = %top
          %1 = $done - 1
          spmd<8> %0 += 1, %1 += -1:
            %2 = %table[%0 + 1, %1 + 1]  [is_checked]
            $past<8> = %2
          while $done < %width:
            %1 = $done
            spmd<8> %0 += 1, %1 += -1:
              %3 = add!(%0, 1)
              %4 = add!(%1, 1)
              %5 = %table[%0, %1 + 1]  [recall=($past, -1)]
              %6 = %table[%0 + 1, %1]  [recall=($past, 0)]
              %7 = add(%5, %6)
              $held<8> = %7
            commit:
              %table[%0 + 1, %1 + 1] = $held
            $past<8>, $done = $held, $done + 1
    """)


def test_a_row_that_does_not_wait_for_itself_needs_no_wavefront():
    def downwards(table):
        for i in range(1, table.shape[0]):
            for j in range(table.shape[1]):
                table[i, j] = table[i - 1, j] * 0.5

    assert not changes(skew, downwards, np.ones((40, 50)))


def test_rows_that_can_fail_keep_their_order():
    def looking_up(table, costs):
        for i in range(1, table.shape[0]):
            for j in range(1, table.shape[1]):
                table[i, j] = costs[table[i - 1, j] & table[i, j - 1]]

    assert not changes(skew, looking_up, np.zeros((40, 50), int), np.zeros(5, int))
