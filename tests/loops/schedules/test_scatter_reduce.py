"""Additions at places that the data decide."""

import numpy as np

from sot.loops.ir.statements import Spmd
from sot.loops.schedules.scatter_reduce import scatter_reduce
from sot.loops.schedules.speculate import speculate
from tests.loops.stages import changes, lines, texts


def histogram(x, counts):
    for i in range(len(x)):
        counts[int(x[i] * 10)] += 1.0


def test_a_load_an_addition_and_a_store_become_one_update():
    before, after = texts(scatter_reduce, histogram, np.zeros(100), np.zeros(10))
    assert before == lines("""
        for %0 in range(%1):
          safepoint  [exit=exit 0, work=9]
          %2 = %x[%0]
          %3 = multiply(%2, 10.0)
          %4 = cast(%3)
          %5 = int(%4)
          %7 = index(%5, %6)
          %8 = %counts[%7]
          %9 = add(%8, 1.0)
          %counts[%7] = %9
        return exit 1()
    """)
    assert after == lines("""
        for %0 in range(%1):
          safepoint  [exit=exit 0, work=9]
          %2 = %x[%0]
          %3 = multiply(%2, 10.0)
          %4 = cast(%3)
          %5 = int(%4)
          %7 = index(%5, %6)
          %counts[%7] += 1.0
        return exit 1()
    """)


def test_the_lanes_find_the_addresses_and_add_in_order():
    _, after = texts(speculate, histogram, np.zeros(100), np.zeros(10), only=Spmd)
    assert after == lines("""
        spmd<8> %0 += 1:
          %spare = stack(8)
          %spare[0] = 0.0
          $addresses<8> = int64(&%spare[0])
          $amounts<8> = 0.0
          $is_due = False
          %1 = %x[%0]
          %2 = multiply(%1, 10.0)
          %3 = cast(%2)
          %4 = int(%3)
          %6 = index(%4, %5)
          $addresses<8>, $amounts<8>, $is_due = int64(&%counts[0]) + (%6 * 8), 1.0, True
        commit:
          if $is_due:
            scatter_add(($addresses, $amounts, add, 1))
    """)


def test_an_address_that_is_known_early_is_left_to_the_ordinary_loop():
    def count(keys, counts):
        for i in range(len(keys)):
            counts[keys[i]] += 1.0

    assert not changes(scatter_reduce, count, np.zeros(100, int), np.zeros(10))
