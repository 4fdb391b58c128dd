"""The one vectoriser, on a kernel's code and on the user's."""

import math

import numpy as np
import pytest

from sot.backends.native.target import CpuTarget
from sot.loops.ir.rewriting import rewrite
from sot.loops.ir.statements import Fail, If, Spmd, Vector
from sot.loops.schedules.vectorize import vectorize
from tests.loops.stages import AVX2, lines, stages_of, text_of, texts

X = np.ones(100)


def test_a_kernel_keeps_its_scalars_narrow():
    before, after = texts(vectorize, lambda x, k: np.maximum(-x, k[0]), X, X, only=Spmd | Vector)
    assert before == lines("""
        spmd<8> i0 += 1, %at += 1:
          %0 = %row[%at]
          %1 = negative(%0)
          %3 = maximum(%1, %2)
          %row1[%at] = %3
    """)
    assert after == lines("""
        vector<8>:
          %0<8> = %row[%at]
          %1<8> = negative(%0)
          %3<8> = maximum(%1, %2)
          %row1[%at] = %3
    """)


def test_a_branch_becomes_masks():
    def fold(x, out):
        for i in range(len(x)):
            y = x[i]
            out[i] = -y if y < 0 else y

    before, after = texts(vectorize, fold, X, X.copy(), only=Spmd | Vector)
    assert before == lines("""
        spmd<8> %0 += 1:
          %1 = %x[%0]
          %2 = less(%1, 0.0)
          %3 = cast(%2)
          if %3:
            %4 = negative(%1)
            $5 = %4
          else:
            $5 = %1
          %6 = $5
          $held<8> = %6
        commit:
          if rarely 0 < ($position - %start):
            %7 = %out[%0]
            $held<8> = select(($position - %start) <= lane_numbers(), $held, %7)
          %out[%0] = $held
    """)
    assert after == lines("""
        vector<8>:
          %0<8> = %x[%1]
          %2<8> = less(%0, 0.0)
          %3<8> = cast(%2)
          %4<8> = negative(%0)  [mask=%3]
          %mask<8> = ~%3
          $5<8> = select(%3, %4, %0)
          %6<8> = $5
          $held<8> = %6
          if rarely 0 < ($position - %start):
            %7<8> = %out[%1]
            $held<8> = select(($position - %start) <= lane_numbers(), $held, %7)
          %out[%1] = $held
    """)


def test_a_running_sum_is_done_lane_by_lane_in_order():
    def total(x):
        s = 0.0
        for i in range(len(x)):
            s += math.sqrt(x[i])
        return s

    _, after = texts(vectorize, total, X, only=Vector)
    assert after == lines("""
        vector<4>:
          %0<4> = %x[%1]
          %2<4> = cast(%0)
          %3<4> = sqrt(%2)
          %4 = $5
          %6 = add(%4, lane(%3, 0))
          %7 = add(%6, lane(%3, 1))
          %8 = add(%7, lane(%3, 2))
          %9 = add(%8, lane(%3, 3))
          $5 = %9
    """)


def test_an_inner_loop_goes_on_while_any_lane_is_in_it():
    def halvings(x, out):
        for i in range(len(x)):
            y = float(x[i])
            while True:
                y *= 0.5
                if y <= 1:
                    break
            out[i] = y

    _, after = texts(vectorize, halvings, X, X.copy(), only=Vector)
    assert after == lines("""
        vector<8>:
          %1 = add!(%0, 1)
          %2<8> = %x[%0]
          %3<8> = cast(%2)
          $4<8>, $5<8> = %3, 1.0
          $running<8> = True
          for %6 in count():
            %mask<8> = $running
            %7<8> = $4
            %8<8> = $5
            safepoint  [work=16]
            %9<8> = mul(%7, 0.5)  [mask=%mask]
            %10<8> = le(%9, 1)  [mask=%mask]
            %11<8> = not_(%10)  [mask=%mask]
            $4<8>, $5<8> = select(%mask, %9, $4), select(%mask, %9, $5)
            $running<8> = select(%mask, %11, False)
            break if ~any($running)
          %12<8> = $4
          %13<8> = $5
          %14<8> = cast(%13)
          $held<8> = %14
          %out[%0] = $held
    """)


@pytest.mark.parametrize(
    "features, lanes",
    [({"+avx", "+avx2"}, 8), ({"+avx", "+avx2", "+avx512f", "+avx512bw", "+avx512vl", "+avx512dq"}, 16), (set(), 4)],
)
def test_the_width_comes_from_the_target(features, lanes):
    _, after = texts(vectorize, lambda x: -x, X, only=Vector, cpu=AVX2._replace(features=frozenset(features)))
    assert after.startswith(f"vector<{lanes}>:")


def test_a_branch_whose_arms_both_fail_fails_for_any_lane():
    def clip(x, out):
        for i in range(len(x)):
            out[i] = x[i] * 3 if x[i] > 2 else x[i] - 1

    def failing(statement, around):
        is_choice = isinstance(statement, If) and statement.merges
        return (statement.but(then=(Fail(True),), otherwise=(Fail(True),)),) if is_choice else None

    program = rewrite(stages_of(clip, X, X.copy())["check_floats"], failing)
    text = text_of(vectorize(program, CpuTarget(AVX2)), Vector)
    assert text.count("fail if any(") == 2
