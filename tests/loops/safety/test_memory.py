"""Where arrays go, and when they are released."""

import numpy as np

from sot.loops.safety.memory import manage_memory
from tests.loops.stages import lines, texts


def test_an_array_is_released_after_its_last_use():
    before, after = texts(manage_memory, lambda x: np.partition(np.partition(x, 1)[::2], 1), np.ones(100))
    assert before == lines("""
        %1 = call np.partition(%x, 1)
        %3 = view(%1, 0, 2, %2, axes='s')
        %4 = call np.partition(%3, 1)
        return exit 1(%4)
    """)
    assert after == lines("""
        %1 = call np.partition(%x, 1)
        %3 = view(%1, 0, 2, %2, axes='s')
        release(%1)
        %4 = call np.partition(%3, 1)
        release(%3)
        return exit 1(%4)
    """)


def test_each_arm_releases_what_dies_in_the_branch():
    def pick(x):
        y = np.partition(x, 1)
        if x[1] > 0:
            z = y[0]
        else:
            z = x[0]
        return -z, z, x[2]

    _, after = texts(manage_memory, pick, np.ones(100))
    assert after == lines("""
        %1 = call np.partition(%x, 1)
        %2 = %x[1]
        %3 = greater(%2, 0.0)
        %4 = cast(%3)
        if %4:
          %5 = %1[0]
          release(%1)
          $6 = %5
        else:
          release(%1)
          %7 = %x[0]
          $6 = %7
        %8 = $6
        %9 = negative(%8)
        %10 = %x[2]
        return exit 1(%9, %8, %10)
    """)


def test_a_small_array_that_nothing_keeps_is_on_the_stack():
    def scratch(k):
        room = np.empty(4)
        room[k] = 1.0
        return room[k]

    before, after = texts(manage_memory, scratch, 2)
    assert before == lines("""
        %0 = empty()
        %0[%k] = 1.0
        %1 = %0[%k]
        return exit 1(%1)
    """)
    assert after == lines("""
        %0 = allocate()  [room=32]
        %0[%k] = 1.0
        %1 = %0[%k]
        release(%0)
        return exit 1(%1)
    """)
