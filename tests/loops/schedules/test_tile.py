"""Rows that add to the same elements."""

import numpy as np

from sot.loops.schedules.tile import tile
from tests.loops.stages import changes, lines, texts


def combine(w, x, out):
    for k in range(len(x)):
        for j in range(len(out)):
            out[j] += w[k] * x[k, j]


def test_the_rows_of_a_band_run_inside_the_lanes():
    before, after = texts(tile, combine, np.ones(40), np.ones((40, 50)), np.ones(50))
    assert before == lines("""
        for %0 in range(%1):
          safepoint  [exit=exit 0, work=3]
          %2 = add!(%0, 1)
          for %3 in range(%4):
            safepoint  [exit=exit 1, work=7]
            %5 = %out[%3]
            %6 = %w[%0]
            %7 = %x[%0, %3]
            %8 = multiply(%6, %7)
            %9 = add(%5, %8)
            %out[%3] = %9
        return exit 2()
    """)
    assert after == lines("""
        $row = 0
        %width = max(%0, 0)
        while $row < %1:
          %top = $row
          $done = 0
          safepoint  [exit=exit 0, work=3]
          %height = min(%1 - %top, 24)
          %is_wide = 8 <= %width
          for %side in range(int64(~%is_wide), 2):
            %end = select(%side == 0, 0, %width + (%height * 0))
            %rows = select($done < %end, %height, 0)
            for %depth in range(%rows):
              %2 = %top + %depth
              %3 = add!(%2, 1)
              %start = max($done - (%depth * 0), 0)
              %stop = min(%end - (%depth * 0), %width)
              for %4 in range(%start, %stop):  [is_remainder]
                %5 = %out[%4]
                %6 = %w[%2]
                %7 = %x[%2, %4]
                %8 = multiply(%6, %7)
                %9 = add(%5, %8)
                %out[%4] = %9
            if %side == 0:
              $done = %end
              try:
                %top1 = %top
                %bottom = %top + %height
                while $done < %width:
                  %first = min($done, %width - 8)
                  %4 = %first
                  spmd<8> %4 += 1:
                    %10 = %out[%4]  [is_checked]
                    $held<8> = %10
                    for %2 in range(%top1, %bottom):
                      %3 = add!(%2, 1)
                      %5 = $held
                      %6 = %w[%2]
                      %7 = %x[%2, %4]
                      %8 = multiply(%6, %7)
                      %9 = add(%5, %8)
                      $held<8> = %9
                  commit:
                    if rarely 0 < ($done - %first):
                      %11 = %out[%4]
                      $held<8> = select(($done - %first) <= lane_numbers(), $held, %11)
                    %out[%4] = $held
                  $done = %first + 8
          charge((%height * %width) * 7)
          $row = %top + %height
        return exit 2()
    """)


def test_rows_that_store_to_different_elements_keep_their_order():
    def outer(w, x, out):
        for k in range(len(x)):
            for j in range(x.shape[1]):
                out[k, j] = w[k] * x[k, j]

    assert not changes(tile, outer, np.ones(40), np.ones((40, 50)), np.ones((40, 50)))
