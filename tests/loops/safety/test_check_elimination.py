"""Checks that cannot fail. A `!` marks an operation that has none left."""

import numpy as np

from sot.loops.ir.statements import For
from sot.loops.safety.check_elimination import eliminate_checks
from tests.loops.stages import lines, texts


def test_an_index_that_a_branch_has_tested_needs_none():
    def count(keys, counts):
        for i in range(len(keys)):
            k = int(keys[i])
            if 0 <= k < len(counts):
                counts[k] = k + 1

    before, after = texts(eliminate_checks, count, np.arange(100), np.arange(50), only=For)
    assert before == lines("""
        for %0 in range(%1):
          safepoint  [exit=exit 0, work=11]
          %2 = %keys[%0]
          %3 = cast(%2)
          %4 = le(0, %3)
          if %4:
            %6 = lt(%3, %5)
            if %6:
              %7 = add(%3, 1)
              %8 = index(%3, %5)
              %9 = cast(%7)
              %counts[%8] = %9
    """)
    assert after == lines("""
        for %0 in range(%1):
          safepoint  [exit=exit 0, work=11]
          %2 = %keys[%0]
          %3 = cast!(%2)
          %4 = le(0, %3)
          if %4:
            %6 = lt(%3, %5)
            if %6:
              %7 = add!(%3, 1)
              %8 = %3
              %9 = cast!(%7)
              %counts[%8] = %9
    """)


def test_one_that_may_pass_the_end_keeps_its_check():
    def count(keys, counts):
        for i in range(len(keys)):
            k = int(keys[i])
            if 0 <= k <= len(counts):
                counts[k] = 0

    _, after = texts(eliminate_checks, count, np.zeros(100, int), np.arange(50), only=For)
    assert after == lines("""
        for %0 in range(%1):
          safepoint  [exit=exit 0, work=9]
          %2 = %keys[%0]
          %3 = cast!(%2)
          %4 = le(0, %3)
          if %4:
            %6 = le(%3, %5)
            if %6:
              %7 = index(%3, %5)
              %counts[%7] = 0
    """)
