"""A scatter that looks ahead."""

import numpy as np

from sot.loops.ir.kernel import Nest
from sot.loops.schedules.prefetch import prefetch
from tests.loops.stages import lines, texts


def put(x, keys):
    x[keys] = 1.0


def test_a_large_target_is_asked_for_early():
    both = texts(prefetch, put, np.ones(1 << 20), np.arange(100), only=Nest)
    before, after = (lines(text.split("nest:")[-1]) for text in both)
    assert before == lines("""
        for i0 in range(%keys.shape[0]):
          %2 = %keys[i0]
          %3 = wrap(%2, %x.shape[0], %status1)
          %x[%3] = 1.0
    """)
    assert after == lines("""
        if 0 < %keys.shape[0]:
          %2 = %keys[0]
          $coming = %2
          for i0 in range(%keys.shape[0]):
            %3 = $coming
            %ahead = min(i0 + 1, %keys.shape[0] - 1)
            %4 = %keys[%ahead]
            $coming = %4
            if 4194304 <= (8*%x.shape[0]):
              %ahead1 = min(i0 + 32, %keys.shape[0] - 1)
              %5 = %keys[%ahead1]
              %6 = select(%5 < 0, %5 + %x.shape[0], %5)
              prefetch(%x[%6], True)
            %7 = wrap(%3, %x.shape[0], %status1)
            %x[%7] = 1.0
    """)


def test_a_small_one_is_not():
    _, after = texts(prefetch, put, np.ones(1000), np.arange(100))
    assert "$coming" in after and "prefetch" not in after
