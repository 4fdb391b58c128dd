"""A graph as a program."""

import numpy as np

from tests.loops.stages import lines, stages_of, text_of


def lowered(fn, *args):
    return text_of(stages_of(fn, *args)["lower"])


def test_what_a_loop_carries_and_a_branch_merges_is_in_variables():
    def largest(x):
        best = x[0]
        for i in range(len(x)):
            if x[i] > best:
                best = x[i]
        return best

    assert lowered(largest, np.ones(100)) == lines("""
        %0 = %x[0]
        $1 = %0
        for %2 in range(%3):
          %4 = $1
          safepoint  [exit=exit 0]
          %5 = %x[%2]
          %6 = greater(%5, %4)
          %7 = cast(%6)
          if %7:
            %8 = %x[%2]
            $9 = %8
          else:
            $9 = %4
          %10 = $9
          $1 = %10
        %11 = $1
        return exit 1(%11)
    """)


def test_array_work_and_calls_are_left_to_numpy_and_views_are_not():
    assert lowered(lambda x: np.partition(x.T + 1, 1), np.ones((5, 6))) == lines("""
        %0 = transpose(%x, axes=(1, 0))
        %1 = numpy add(%0, 1.0)
        %2 = call np.partition(%1, 1)
        return exit 1(%2)
    """)


def test_common_work_is_done_once():
    assert lowered(lambda x: np.exp(x) + np.exp(x), np.ones(100)) == lines("""
        %0 = numpy exp(%x)
        %1 = numpy add(%0, %0)
        return exit 1(%1)
    """)


def test_work_on_a_selection_is_done_in_place_under_its_mask():
    assert lowered(lambda x: np.sqrt(x[x > 0]).sum(), np.ones(100)) == lines("""
        %0 = numpy greater(%x, 0.0)
        %1 = numpy cast(%0)
        %2 = numpy cast(%x)
        %3 = numpy sqrt(%2, %1)
        %4 = numpy where(%1, %3, 0.0)
        %5 = numpy reduce(%4, ufunc=np.add, axes=(0,))
        return exit 1(%5)
    """)
