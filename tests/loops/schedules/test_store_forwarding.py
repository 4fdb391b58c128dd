"""What one iteration stores and the next loads."""

import numpy as np

from sot.loops.ir.kernel import Nest
from sot.loops.ir.statements import While
from sot.loops.schedules.store_forwarding import forward_stores
from tests.loops.stages import changes, lines, texts


def test_only_the_first_iteration_loads_it():
    def decay(x):
        for i in range(1, len(x)):
            x[i] = -x[i - 1]

    before, after = texts(forward_stores, decay, np.ones(100), only=While)
    assert before == lines("""
        while True:
          if rarely $fuel < 1048576:
            if rarely poll(0, True):
              %0 = $position
              side exit 0
            $fuel = 2097152
          %begin = $position
          %end = %begin + umin(%1 - %begin, 209715)
          for %0 in range(%begin, %end):
            %2 = add!(%0, 1)
            %3 = %x[%0]
            %4 = negative(%3)
            %x[%2] = %4
          $fuel = $fuel - ((%end - %begin) * 5)
          $position = %end
          break if %1 <= %end
    """)
    assert after == lines("""
        while True:
          if rarely $fuel < 1048576:
            if rarely poll(0, True):
              %0 = $position
              side exit 0
            $fuel = 2097152
          %begin = $position
          %end = %begin + umin(%1 - %begin, 209715)
          for %0 in range(%begin, %end):
            %2 = add!(%0, 1)
            if rarely %0 == %begin:
              %3 = %x[%0]
              $last = %3
            %4 = $last
            %5 = negative(%4)
            %x[%2] = %5
            $last = %5
          $fuel = $fuel - ((%end - %begin) * 5)
          $position = %end
          break if %1 <= %end
    """)


def test_a_scan_loads_it_before_its_loop():
    before, after = texts(forward_stores, lambda x: x.cumsum(), np.arange(100), only=Nest)
    assert before == lines("""
        nest:
          %0 = %x[0]
          %1[0] = %0
        nest:
          for i0 in range(%2 - 1):
            %3 = %1[i0]
            %4 = %x[i0 + 1]
            %5 = add(%3, %4)
            %1[i0 + 1] = %5
    """)
    assert after == lines("""
        nest:
          %0 = %x[0]
          %1[0] = %0
        nest:
          if 0 < (%2 - 1):
            %3 = %1[0]
            $last = %3
            for i0 in range(%2 - 1):
              %4 = $last
              %5 = %x[i0 + 1]
              %6 = add(%4, %5)
              %1[i0 + 1] = %6
              $last = %6
    """)


def test_another_store_to_the_array_prevents_it():
    def disturbed(x, k):
        for i in range(1, len(x)):
            x[i] = -x[i - 1]
            x[k] = 0.0

    assert not changes(forward_stores, disturbed, np.ones(100), 5)
