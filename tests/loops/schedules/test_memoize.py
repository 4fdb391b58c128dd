"""Reductions that a loop repeats."""

import numpy as np

from sot.loops.schedules.memoize import memoize
from tests.loops.stages import changes, lines, texts


def test_one_that_never_changes_runs_once_and_is_forgotten_after_a_while():
    def scale(x, out):
        for i in range(len(out)):
            out[i] = x.max()

    before, after = texts(memoize, scale, np.ones(100), np.ones(100))
    assert before == lines("""
        for %0 in range(%1):
          safepoint  [exit=exit 0, work=3]
          launch:
            %result = stack(16)
            kernel i0 in range(%x.shape[0]) reduced:
              %result[] = maximum.reduce(%x[i0])
            %2 = %result[0]
          %out[%0] = %2
        return exit 1()
    """)
    assert after == lines("""
        $first = 0
        $length = 0
        $credit = 0
        for %0 in range(%1):
          safepoint  [exit=exit 0, work=3]
          %is_known = ult(0, $length)
          %is_next = 0 == $length
          %memo = stack(16)
          if ~%is_known:
            launch:
              %result = stack(16)
              kernel i0 in range(%x.shape[0]) reduced:
                %result[] = maximum.reduce(%x[i0])
              %2 = %result[0]
            %memo[0] = %2
            $credit, $length = $credit + (max(%x.shape[0], 0) * 32), $length + int64(%is_next)
          %2 = %memo[0]
          %out[%0] = %2
        after its polls:
          $credit = max($credit - 1048576, 0)
          $length = select(0 < $credit, $length, 0)
        return exit 1()
    """)


def test_one_that_follows_from_the_inner_index_gets_a_table():
    def pairs(x, out):
        for i in range(len(out)):
            for j in range(len(x)):
                out[i, j] = x[j].max()

    _, after = texts(memoize, pairs, np.ones((10, 10)), np.ones((10, 10)))
    assert after == lines("""
        $first = 0
        $length = 0
        $credit = 0
        for %0 in range(%1):
          safepoint  [exit=exit 0, work=3]
          %2 = add!(%0, 1)
          for %3 in range(%4):
            safepoint  [exit=exit 1, work=3]
            $first = select($length == 0, %3, $first)
            %position = %3 - $first
            %is_known = ult(%position, $length)
            %is_next = (%position == $length) & (%position < 2048)
            %entry = select(%is_known | %is_next, %position, 2048)
            %memo = stack(16392)
            if ~%is_known:
              launch:
                %result = stack(16)
                kernel i0 in range(%5) reduced:
                  %result[] = maximum.reduce(%x[%3, i0])
                %6 = %result[0]
              %memo[%entry] = %6
              $credit, $length = $credit + (max(%5, 0) * 32), $length + int64(%is_next)
            %6 = %memo[%entry]
            %out[%0, %3] = %6
        after its polls:
          $credit = max($credit - 1048576, 0)
          $length = select(0 < $credit, $length, 0)
        return exit 2()
    """)


def test_one_whose_array_the_loop_writes_is_repeated():
    def raising(x):
        for i in range(len(x)):
            x[i] = x.max() + 1

    assert not changes(memoize, raising, np.ones(100))
