"""Where floats are tested, in the user's scalar code, in lanes, and in kernels."""

import warnings

import numpy as np

import sot
from sot.loops.ir.kernel import Launch
from sot.loops.ir.statements import Spmd
from sot.loops.safety.fp_checks import check_floats
from tests.loops.stages import changes, lines, texts


def test_a_chain_is_tested_only_where_a_nan_could_get_lost():
    def chain(x):
        return np.exp(-(x[0] * x[1] + x[2])) * 2

    before, after = texts(check_floats, chain, np.ones(3))
    assert before == lines("""
        %0 = %x[0]
        %1 = %x[1]
        %2 = multiply(%0, %1)
        %3 = %x[2]
        %4 = add(%2, %3)
        %5 = negative(%4)
        %6 = exp(%5)
        %7 = multiply(%6, 2.0)
        return exit 1(%7)
    """)
    assert after == lines("""
        %0 = %x[0]
        %1 = %x[1]
        %2 = multiply(%0, %1)
        %3 = %x[2]
        %4 = add(%2, %3)
        %5 = negative(%4)
        %6 = exp(%5)
        %7 = multiply(%6, 2.0)
        if rarely suspect(%4, %7):
          record(%2, %4, %6, %7)
        return exit 1(%7)
    """)


def test_lanes_watch_a_running_sum_once_in_a_round():
    def squares(x):
        s = x[0]
        for i in range(len(x)):
            s += np.sqrt(x[i])
        return s

    before, after = texts(check_floats, squares, np.ones(100), only=Spmd)
    assert before == lines("""
        spmd<4> %0 += 1:  [carried=($1)]
          %2 = $1
          %3 = %x[%0]
          %4 = sqrt(%3)
          %5 = add(%2, %4)
          $1 = %5
    """)
    assert after == lines("""
        spmd<4> %0 += 1:  [carried=($1)]
          %2 = $1
          %3 = %x[%0]
          %4 = sqrt(%3)
          %5 = add(%2, %4)
          $1 = %5
        commit:
          watch($1)
    """)


def test_a_kernel_replays_a_suspect_step():
    before, after = texts(check_floats, lambda x: x[:4].reshape(4) * 2 + 1, np.ones(100), only=Launch)
    assert before == lines("""
        launch:
          %0 = allocate()
          %status = stack(12)
          zero(%status, 12)
          nest:
            %row = &%x[0]
            %row1 = &%0[0]
            %at = 0
            i0 = %at
            spmd<4> i0 += 1, %at += 1:
              %1 = %row[%at]
              %2 = multiply(%1, 2.0)
              %3 = add(%2, 1.0)
              %row1[%at] = %3
    """)
    assert after == lines("""
        launch:
          %0 = allocate()
          %status = stack(12)
          zero(%status, 12)
          nest:
            $found = 0
            %row = &%x[0]
            %row1 = &%0[0]
            %at = 0
            i0 = %at
            spmd<4> i0 += 1, %at += 1:
              %1 = %row[%at]
              %2 = multiply(%1, 2.0)
              %3 = add(%2, 1.0)
              $live<4> = %3
              if rarely any_suspect(%3):
                barrier()
                %4 = %row[%at]
                %5 = multiply(%4, 2.0)
                if any((not_finite(%5) & (~is_nan(%4) & (%4 != %5))) | (not_finite(%3) & (~is_nan(%5) & (%5 != %3)))):
                  %6 = %row[%at]
                  replay(multiply, add; %6, 2.0, 1.0)
              %3 = $live
              %row1[%at] = %3
          %7 = %status[0]
          if rarely %7 != 0:
            %8 = %status[1]
            if %8 != 0:
              warn(multiply, %8, exit 0)
            %9 = %status[2]
            if %9 != 0:
              warn(add, %9, exit 0)
    """)


def test_errors_that_are_ignored_are_not_looked_for():
    def quiet(x):
        with np.errstate(all="ignore"):
            return x * 2 + 1, x[0] * x[1]

    assert not changes(check_floats, quiet, np.ones(100))


def test_a_kernel_of_many_sites_warns_at_the_right_lines():
    def program(x):
        a = x * 1e308
        b = x + 1
        c = 1 / (x - 2)
        d = np.sqrt(b - 3)
        return (a > 0) & (c > d)

    def warnings_of(function):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            function(np.arange(100.0))
        return [(each.lineno, str(each.message)) for each in caught]

    expected = warnings_of(program)
    assert len(expected) == 3 and warnings_of(sot.check_no_breakgraph(program)) == expected
