"""What loops are taken to cost."""

import re

import numpy as np

from sot.loops.analysis.costs import weigh_loops
from sot.loops.kernels.threads import thread_kernels
from tests.loops.stages import lines, texts


def test_a_safepoint_pays_for_an_iteration_and_a_brief_loop_has_none():
    def rows(x):
        for i in range(len(x)):
            for j in range(40):
                x[i, j] = 0.0

    before, after = texts(weigh_loops, rows, np.ones((100, 40)))
    assert before == lines("""
        for %0 in range(%1):
          safepoint  [exit=exit 0]
          %2 = add(%0, 1)
          for %3 in range(40):
            safepoint  [exit=exit 1]
            %x[%0, %3] = 0.0
        return exit 2()
    """)
    assert after == lines("""
        for %0 in range(%1):
          safepoint  [exit=exit 0, work=82]
          %2 = add(%0, 1)
          for %3 in range(40):
            %x[%0, %3] = 0.0
        return exit 2()
    """)


def test_a_dearer_function_makes_for_shorter_chunks():
    def elements_in_a_chunk(fn):
        return int(re.search(r"%worth = %\d+ // (\d+)", texts(thread_kernels, fn, np.ones(100))[1])[1])

    assert elements_in_a_chunk(lambda x: np.sin(x)) < elements_in_a_chunk(lambda x: -x) / 2
