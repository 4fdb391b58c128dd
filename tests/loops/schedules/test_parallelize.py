"""Independent iterations on threads."""

import numpy as np

from sot.loops.ir.statements import Try
from sot.loops.schedules.parallelize import parallelize
from tests.loops.stages import changes, lines, texts


def halve(x, out):
    for i in range(len(x)):
        out[i] = x[i] * 0.5


def look_up(table, keys, out):
    for i in range(len(keys)):
        out[i] = table[keys[i]]


LONG = 200_000


def test_batches_run_on_threads_and_the_loop_does_what_is_left():
    before, after = texts(parallelize, halve, np.ones(LONG), np.ones(LONG))
    assert before == lines("""
        for %0 in range(%1):
          safepoint  [exit=exit 0, work=4]
          %2 = %x[%0]
          %3 = multiply(%2, 0.5)
          %out[%0] = %3
        return exit 1()
    """)
    assert after == lines("""
        $done = 0
        %work = int64(4.0)
        %threads = threads()
        %rows = min(max(udiv(8388608, %work), %threads * 2), %0)
        if ((((1 < %threads) & (0 < (%work * 2))) & (150000 <= (%rows * %work))) & ((0 < %0) & (%0 <= %out.shape[0]))) & (%work <= 16777216):
          try:
            $batch = %rows
            while True:
              %first = $done
              %size = min($batch, %0 - %first)
              break if %size <= 1
              safepoint  [work=2097153]
              parallel %start, %length in range(%size):
                %start1 = %first + %start
                %stop = %start1 + %length
                for %1 in range(%start1, %stop):
                  %2 = %x[%1]
                  %3 = multiply(%2, 0.5)
                  %out[%1] = %3
              $done = %first + %size
        %start2 = $done
        for %1 in range(%start2, %0):
          safepoint  [exit=exit 0, work=4]
          %2 = %x[%1]
          %3 = multiply(%2, 0.5)
          %out[%1] = %3
        return exit 1()
    """)


def test_a_batch_that_can_fail_is_undone_from_a_copy():
    _, after = texts(parallelize, look_up, np.ones(10), np.zeros(LONG, int), np.ones(LONG), only=Try)
    assert after == lines("""
        try:
          fail if int64(%copy) == 0
          $batch = %rows
          while True:
            %first = $done
            %size = min($batch, %0 - %first)
            break if %size <= 1
            safepoint  [work=2097153]
            %events = events()
            %failed = stack(4)
            move(&%copy[0], &%out[%first], %out.strides[0]*%size)
            zero(%failed, 4)
            parallel %start, %length in range(%size):
              try:
                %start1 = %first + %start
                %stop = %start1 + %length
                for %1 in range(%start1, %stop):
                  %2 = %keys[%1]
                  %3 = cast!(%2)
                  %5 = index(%3, %4)
                  %6 = %table[%5]
                  %out[%1] = %6
              except:
                note(%failed, 0, 1)
                release_all()
            %7 = %failed[0]
            %has_failed = %7 != 0
            if rarely %has_failed:
              move(&%out[%first], &%copy[0], %out.strides[0]*%size)
              rewind(%events)
            $batch = select(%has_failed, %size >> 2, $batch)
            $done = select(%has_failed, %first, %first + %size)
    """)


def test_a_short_loop_stays_on_one_thread():
    assert not changes(parallelize, halve, np.ones(100), np.ones(100))


def test_so_does_one_whose_iterations_depend_on_each_other():
    def running(x):
        for i in range(1, len(x)):
            x[i] += x[i - 1]

    assert not changes(parallelize, running, np.ones(LONG))
