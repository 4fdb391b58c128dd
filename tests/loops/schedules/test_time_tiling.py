"""A loop around one kernel, exchanged with it."""

import numpy as np

from sot.loops.ir.statements import For
from sot.loops.schedules.time_tiling import tile_time
from sot.testing import assert_same_as_python
from tests.backends.native.compiler.test_loops import compiled_like_python, values
from tests.loops.stages import changes, lines, texts


def horner(x, coefficients):
    y = x * 0
    for k in range(len(coefficients)):
        y = y * x + coefficients[k]
    return y


def test_the_scalars_run_ahead_and_one_kernel_does_a_batch_in_place():
    before, after = texts(tile_time, horner, np.ones(100), np.ones(50), only=For)
    assert before == lines("""
        for %0 in range(%1):
          %2 = $3
          safepoint  [exit=exit 1]
          %4 = %coefficients[%0]
          %6 = kernel i0 in range(%5):  [%6 in %2]
            %6[i0] = add(multiply(%2[i0], %x[i0]), %4)
          $3 = %6
    """)
    assert after == lines("""
        for %batch in range(%0):
          %1 = $position
          %2 = $3
          safepoint  [exit=exit 1]
          %length = min(max(min(50000000 // max(%4, 1), 64), 1), %0 - %1)
          %end = %length + %1
          %table = stack(512)
          for %5 in range(%1, %end):  [is_remainder]
            %6 = %coefficients[%5]
            %table[%5 - %1] = %6
          kernel i0 in range(%4):  [%length times]
            %2[i0] = add(multiply(%2[i0], %x[i0]), %6)
          $position, $3 = %end, %2
          break if %0 <= %end
    """)


def test_a_kernel_that_reads_its_neighbours_keeps_its_loop():
    def shifting(x, steps):
        y = x * 1
        for _ in range(steps):
            y = y[::-1] * x
        return y

    assert not changes(tile_time, shifting, np.ones(100), 50)


def test_a_recurrence_from_column_to_column_runs_on_a_few_rows_at_a_time():
    def smooth(y, x):
        for j in range(1, y.shape[1]):
            y[:, j] = y[:, j - 1] * 0.5 + 1 / x[:, j]

    calls = [(values(300, 70), values(300, 70, spoil=x)) for x in (None, 0)]
    assert "tile_time" in compiled_like_python(smooth, *calls)


def test_a_recurrence_that_reads_other_rows_keeps_its_loop():
    def slanting(y):
        for j in range(1, y.shape[1]):
            y[1:, j] = y[:-1, j - 1] * 0.5

    assert not changes(tile_time, slanting, np.ones((300, 70)))


def test_the_callers_array_is_not_overwritten():
    def powers(y, x, steps):
        for _ in range(steps):
            y = y * x
        return y

    assert not changes(tile_time, powers, np.ones(100), np.ones(100), 50)


def test_a_loop_that_is_taken_up_half_way():
    """Stepping its iterator has an exit that only the loop uses."""

    def scale(u, v, count):
        number = count**30 % 7
        for _ in range(count):
            np.multiply(u, 2.0, out=v)
            number = number * 5 + 3
        return number

    assert_same_as_python(scale, np.ones(19), np.zeros(19), 19)
