"""What goes around a kernel."""

import numpy as np

from sot.loops.kernels.launches import launch
from tests.loops.stages import lines, texts


def test_results_get_memory_and_failures_a_status():
    before, after = texts(launch, lambda x, keys: (x[keys], keys.max()), np.ones(100), np.arange(50))
    assert before == lines("""
        %1, %2 = kernel i0 in range(%0) reduced:
          t0 = wrap(%keys[i0], %x.shape[0])
          check t0
          %1[i0] = %x[t0]
          %2[] = maximum.reduce(%keys[i0])
        return exit 1(%1, %2)
    """)
    assert after == lines("""
        launch:
          side exit 0 if (%x.shape[0] == 0) & (%0 != 0)
          %1 = allocate()
          %result = stack(16)
          %status = stack(12)
          zero(%status, 12)
          kernel i0 in range(%0) reduced:
            t0 = wrap(%keys[i0], %x.shape[0])
            check t0
            %1[i0] = %x[t0]
            %result[] = maximum.reduce(%keys[i0])
          %2 = %status[0]
          side exit 0 if (%2 & 256) != 0
          %3 = %result[0]
        return exit 1(%1, %3)
    """)


def test_zeros_need_no_kernel():
    _, after = texts(launch, lambda x: np.zeros_like(x), np.ones(100))
    assert after == lines("""
        launch:
          %0 = allocate()  [zeroed]
        return exit 1(%0)
    """)


def test_numpy_does_the_work_again_if_a_float_does_not_fit():
    before, after = texts(launch, lambda x: np.negative(x).astype(np.uint32) >> 1, np.zeros(100))
    assert before == lines("""
        %1 = kernel i0 in range(%0):
          t0 = uint32(negative(%x[i0]))
          check t0
          %1[i0] = right_shift(t0, 1)
        return exit 1(%1)
    """)
    assert after == lines("""
        launch:
          %0 = allocate()
          %status = stack(16)
          zero(%status, 16)
          kernel i0 in range(%1):
            t0 = uint32(negative(%x[i0]))
            check t0
            %0[i0] = right_shift(t0, 1)
          %2 = %status[0]
          if rarely (%2 & 512) != 0:
            zero(%status, 16)
            %3 = numpy negative(%x)
            %4 = numpy cast(%3)
            %5 = numpy right_shift(%4, 1)
            numpy write(%0, %5)
        return exit 1(%0)
    """)
