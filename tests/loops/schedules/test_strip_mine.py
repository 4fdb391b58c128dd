"""A kernel's innermost loop in steps of a vector."""

import numpy as np
import pytest

from sot.loops.ir.kernel import Nest
from sot.loops.ir.statements import Spmd
from sot.loops.schedules.strip_mine import strip_mine
from sot.testing import assert_same_as_python
from tests.loops.stages import lines, texts


def test_the_last_step_overlaps_and_a_short_row_is_padded():
    before, after = texts(strip_mine, lambda x: -x, np.ones(100), only=Nest)
    assert before == lines("""
        nest:
          if 0 < %length:
            for i0 in range(%start, %start + %length):  [lanes=8]
              %0 = %x[i0]
              %1 = negative(%0)
              %2[i0] = %1
    """)
    assert after == lines("""
        nest:
          if 0 < %length:
            %row = &%x[%start]
            %row1 = &%0[%start]
            %is_short = %length < 8
            %padded = stack(64)
            %padded1 = stack(64)
            if rarely %is_short:
              pad(%padded[0], %row[0], %length, 8)
            %row2 = select(%is_short, &%padded[0], %row)
            %row3 = select(%is_short, &%padded1[0], %row1)
            $done = 0
            %spare = %length - 8
            %final = max(%spare, 0)
            while True:
              %done1 = $done
              %first = min(%done1, %final)
              %at = %first
              i0 = %start + %at
              spmd<8> i0 += 1, %at += 1:
                %1 = %row2[%at]
                %2 = negative(%1)
                %row3[%at] = %2
              $done = %done1 + 8
              break if ~($done < %length)
            if rarely %is_short:
              copy_row(%row1[0], %padded1[0], %length, 1)
    """)


def test_a_constant_row_that_fits_is_one_step():
    _, after = texts(strip_mine, lambda x: -x[:3].reshape(3), np.ones(100), only=Nest)
    assert after == lines("""
        nest:
          %row = &%x[0]
          %row1 = &%0[0]
          %at = 0
          i0 = %at
          spmd<4> i0 += 1, %at += 1:  [length=3]
            %1 = %row[%at]
            %2 = negative(%1)
            %row1[%at] = %2
    """)


def test_in_place_the_lanes_that_are_done_keep_their_results():
    def negate(x):
        np.negative(x, out=x)

    _, after = texts(strip_mine, negate, np.ones(100), only=Spmd)
    assert after == lines("""
        spmd<8> i0 += 1, %at += 1:
          %0 = %row[%at]
          %1 = negative(%0)
          $result<8> = %1
          if rarely %spare < %done:
            %2 = %row[%at]
            $result<8> = select(ult(lane_numbers() - int8(opaque(%done) - opaque(%first)), int8(min(%length - opaque(%first), 8)) - int8(opaque(%done) - opaque(%first))), $result, %2)
          %row[%at] = $result
    """)


def shares(x, y):
    ratios = x / y
    return ratios / (1 / x).sum(1, keepdims=True), (x * np.log2(y)).max(1)


def scaled_in_place(x, y):
    x /= (x * y).sum(1, keepdims=True)


@pytest.mark.parametrize("function", [shares, scaled_in_place])
def test_many_short_rows_have_masks_and_numpys_warnings(function):
    x, y = 2.0 ** np.random.default_rng(0).integers(-3, 4, (2, 120, 11))
    assert_same_as_python(function, x, y, breaks=0, backend="native", ulps=0)
    y[77] = 0
    assert_same_as_python(function, x, y, breaks=0, backend="native", ulps=0)
