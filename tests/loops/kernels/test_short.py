"""Kernels on a few elements, in a loop."""

import numpy as np

from sot.loops.ir.kernel import Launch
from sot.loops.kernels.short import inline_short_kernels
from tests.loops.stages import changes, lines, texts


def halve_rows(x):
    for i in range(len(x)):
        x[i] *= 0.5


def test_a_few_elements_are_done_in_line_unless_one_may_warn():
    before, after = texts(inline_short_kernels, halve_rows, np.ones((100, 12)), only=Launch)
    assert before == lines("""
        launch:
          %status = stack(12)
          zero(%status, 12)
          kernel i0 in range(%0):  [pace=1.75]
            %x[%1, i0] = multiply(%x[%1, i0], 0.5)
    """)
    assert after == lines("""
        launch:
          %status = stack(12)
          zero(%status, 12)
          $is_due = ~ult(%0, 33)
          if ~$is_due:
            %waiting = stack(264)
            for i0 in range(%0):
              %1 = %x[%2, i0]
              %3 = multiply(%1, 0.5)
              $is_due = $is_due | any_suspect(%3)
              %waiting[i0] = %3
            if ~$is_due:
              for i0 in range(%0):
                %4 = %waiting[i0]
                %x[%2, i0] = %4
          if $is_due:
            kernel i0 in range(%0):  [pace=1.75]
              %x[%2, i0] = multiply(%x[%2, i0], 0.5)
    """)


def test_long_rows_are_launched():
    assert not changes(inline_short_kernels, halve_rows, np.ones((100, 500)))
