"""Where long work looks for signals."""

import numpy as np
import pytest

from sot.loops.safety import polls
from sot.loops.safety.polls import poll
from tests.loops.stages import lines, texts


def test_an_even_loop_pays_once_for_each_stretch():
    def decay(x):
        for i in range(1, len(x)):
            x[i] = -x[i - 1]

    before, after = texts(poll, decay, np.ones(100))
    assert before == lines("""
        for %0 in range(%1):
          safepoint  [exit=exit 0, work=5]
          %2 = add!(%0, 1)
          %3 = %x[%0]
          %4 = negative(%3)
          %x[%2] = %4
        return exit 1()
    """)
    assert after == lines("""
        $fuel = 2097152
        $position = 0
        if $position < %0:
          while True:
            if rarely $fuel < 1048576:
              if rarely poll(0, True):
                %1 = $position
                side exit 0
              $fuel = 2097152
            %begin = $position
            %end = %begin + umin(%0 - %begin, 209715)
            for %1 in range(%begin, %end):
              %2 = add!(%1, 1)
              %3 = %x[%1]
              %4 = negative(%3)
              %x[%2] = %4
            $fuel = $fuel - ((%end - %begin) * 5)
            $position = %end
            break if %0 <= %end
        return exit 1()
    """)


def test_a_while_loop_pays_in_each_iteration():
    def halve(y):
        while True:
            y *= 0.5
            if y <= 1:
                return y

    before, after = texts(poll, halve, 100.0)
    assert before == lines("""
        $0, $1 = %y, undef
        for %2 in count():
          %3 = $0
          %4 = $1
          safepoint  [exit=exit 0, work=4]
          %5 = mul(%3, 0.5)
          %6 = le(%5, 1)
          %7 = not_(%6)
          $0, $1 = %5, %5
          break if ~%7
        %8 = $0
        %9 = $1
        return exit 1(%9)
    """)
    assert after == lines("""
        $fuel = 2097152
        $0, $1 = %y, undef
        for %2 in count():
          %3 = $0
          %4 = $1
          $fuel = $fuel - 4
          if rarely $fuel < 1048576:
            side exit 0 if poll(0, True)
            $fuel = 2097152
          %5 = mul(%3, 0.5)
          %6 = le(%5, 1)
          %7 = not_(%6)
          $0, $1 = %5, %5
          break if ~%7
        %8 = $0
        %9 = $1
        return exit 1(%9)
    """)


def test_there_is_a_poll_between_two_long_steps():
    _, after = texts(poll, lambda x: x == x.max(), np.ones(100))
    outermost = [line for line in after.splitlines() if not line.startswith(" ")]
    assert outermost[:3] == ["launch:", "side exit 0 if poll_if_released()", "launch:"]


@pytest.mark.parametrize(("size", "count"), [(100, 3), (100_000, 7)])
def test_few_of_many_brief_steps_have_a_poll(size, count, monkeypatch):
    def centred(x):
        for _ in (0, 1, 2, 3, 4, 5, 6):
            x = x - x.max()
        return x

    monkeypatch.setattr(polls, "_MANY_STEPS", 2)
    monkeypatch.setattr(polls, "_STRIDE", 4)
    _, after = texts(poll, centred, np.ones(size))
    assert after.count("poll_if_released") == count
