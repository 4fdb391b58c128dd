"""Branches that are cheaper to run both ways."""

import numpy as np

from sot.loops.schedules.if_conversion import convert_branches
from tests.loops.stages import changes, lines, texts


def test_slight_arms_are_masked_and_their_results_selected():
    def collatz(x):
        n = int(x[0])
        if n & 1:
            n = 3 * n + 1
        else:
            n //= 2
        x[0] = n
        x[1] = n

    before, after = texts(convert_branches, collatz, np.array([27, 0]))
    assert before == lines("""
        %0 = %x[0]
        %1 = cast!(%0)
        %2 = and_!(%1, 1)
        %3 = ne(%2, 0)
        if %3:
          %4 = mul(3, %1)
          %5 = add(%4, 1)
          $6 = %5
        else:
          %7 = floordiv!(%1, 2)
          $6 = %7
        %8 = $6
        %9 = cast!(%8)
        %x[0] = %9
        %x[1] = %9
        return exit 1()
    """)
    assert after == lines("""
        %0 = %x[0]
        %1 = cast!(%0)
        %2 = and_!(%1, 1)
        %3 = ne(%2, 0)
        %4 = mul(3, %1)  [mask=%3]
        %5 = add(%4, 1)  [mask=%3]
        %6 = floordiv!(%1, 2)  [mask=~%3]
        $7 = select(%3, %5, %6)
        %8 = $7
        %9 = cast!(%8)
        %x[0] = %9
        %x[1] = %9
        return exit 1()
    """)


def test_an_arm_that_divides_keeps_its_branch():
    def halving(x):
        n = int(x[0])
        if n & 1:
            n = 1000 // n
        else:
            n //= 2
        x[0] = n
        x[1] = n

    assert not changes(convert_branches, halving, np.array([27, 0]))
