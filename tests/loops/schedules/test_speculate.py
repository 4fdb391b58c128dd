"""The user's iterations in lanes, with the ordinary loop to fall back on."""

import numpy as np

from sot.loops.ir.statements import Spmd
from sot.loops.schedules.speculate import speculate
from tests.loops.stages import changes, lines, texts


def test_rounds_store_at_their_end_and_a_failure_doubles_the_wait():
    def halve(x, out):
        for i in range(len(x)):
            out[i] = x[i] * 0.5

    before, after = texts(speculate, halve, np.ones(100), np.ones(100))
    assert before == lines("""
        for %0 in range(%1):
          safepoint  [exit=exit 0, work=4]
          %2 = %x[%0]
          %3 = multiply(%2, 0.5)
          %out[%0] = %3
        return exit 1()
    """)
    assert after == lines("""
        $patience = 1
        $position = 0
        if $position < %0:
          while True:
            safepoint  [exit=exit 0]
            %first = $position
            %last = (%first + min(%0 - %first, 524288)) - 8
            try:
              if $position <= %last:
                while $position < (%last + 7):
                  %start = min($position, %last)
                  %1 = %start
                  spmd<8> %1 += 1:
                    %2 = %x[%1]
                    %3 = multiply(%2, 0.5)
                    $held<8> = %3
                  commit:
                    if rarely 0 < ($position - %start):
                      %4 = %out[%1]
                      $held<8> = select(($position - %start) <= lane_numbers(), $held, %4)
                    %out[%1] = $held
                  $position = %start + 8
              $patience = 8
            except:
              $patience = min($patience * 2, 2048)
            charge(($position - %first) * 2)
            %begin = $position
            %end = %begin + umin(%0 - %begin, $patience)
            for %1 in range(%begin, %end):  [is_remainder]
              %2 = %x[%1]
              %3 = multiply(%2, 0.5)
              %out[%1] = %3
            charge((%end - %begin) * 4)
            $position = %end
            break if %0 <= %end
        return exit 1()
    """)


def test_a_store_in_a_branch_is_masked():
    def rectify(x):
        for i in range(len(x)):
            if x[i] < 0:
                x[i] = 0.0

    _, after = texts(speculate, rectify, np.ones(100), only=Spmd)
    assert after == lines("""
        spmd<8> %0 += 1:
          %1 = %x[%0]
          $held<8> = %1
          $written<8> = False
          %2 = $held
          %3 = less(%2, 0.0)
          %4 = cast(%3)
          if %4:
            $held<8>, $written<8> = 0.0, True
        commit:
          if rarely 0 < ($position - %start):
            $written<8> = $written & (($position - %start) <= lane_numbers())
          %x[%0] = $held  [mask=$written]
    """)


def test_an_iteration_that_loads_what_the_last_one_stored_stays_alone():
    def decay(x):
        for i in range(1, len(x)):
            x[i] = x[i - 1] * 0.5

    assert not changes(speculate, decay, np.ones(100))
