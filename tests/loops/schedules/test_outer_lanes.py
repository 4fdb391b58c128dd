"""Loops over columns, several of which are done at once."""

import numpy as np
import pytest

import sot
from sot.loops.ir.statements import Spmd
from sot.loops.schedules.outer_lanes import vectorize_outer
from sot.testing import assert_same_as_python
from tests.backends.native.compiler.test_loops import compiled_like_python, values
from tests.loops.stages import changes, lines, texts


def project_out(a, q, r):
    for j in range(a.shape[1]):
        r[j] = q @ a[:, j]
        a[:, j] -= q * r[j]


def scale_below(a, row, first):
    for j in range(a.shape[1]):
        a[row, j] = a[row, j] * 0.5 + a[0, 9]
        a[first:, j] /= a[row, j]


def test_a_round_computes_once_to_look_for_errors_and_again_to_store():
    def halve(a):
        for j in range(a.shape[1]):
            a[:, j] *= 0.5

    assert texts(vectorize_outer, halve, values(30, 21), only=Spmd)[1] == lines("""
        spmd<4> %0 += 1:
          for i0 in range(%1):
            %2 = %a[i0, %0]
            %3 = multiply(%2, 0.5)
          safepoint  [work=8*%1 + 4]
        commit:
          for i0 in range(%1):
            %4 = %a[i0, %0]
            %5 = multiply(%4, 0.5)
            %6 = %a[i0, %0]
            %7<4> = select(%is_new, %5, %6)
            %a[i0, %0] = %7
    """)


def test_the_lanes_have_the_bits_of_the_ordinary_loop():
    """A NaN in the first column leaves all of them to that."""
    jitted = sot.jit(project_out)
    assert changes(vectorize_outer, project_out, values(30, 21), values(30), values(21))
    for rows in (30, 7):
        clean, spoilt = ((values(rows, 21), values(rows), np.zeros(21)) for _ in range(2))
        spoilt[0][0, 0] = np.nan
        assert_same_as_python(jitted, *clean, breaks=0, ulps=16)
        jitted(*clean)
        jitted(*spoilt)
        np.testing.assert_array_equal(clean[0][:, 1:], spoilt[0][:, 1:])
        np.testing.assert_array_equal(clean[2][1:], spoilt[2][1:])


def test_columns_that_depend_on_each_other_or_warn_are_done_in_turn():
    calls = [(values(12, 37), row, 4) for row in (2, 6, 0, 1)]
    calls[-1][0][1, 20] = -2 * calls[-1][0][0, 9]
    assert "vectorize_outer" in compiled_like_python(scale_below, *calls)


@pytest.mark.parametrize("a", [values(21, 30).T, values(30, 21).astype(int)])
def test_dense_columns_and_integers_keep_their_loop(a):
    assert not changes(vectorize_outer, project_out, a, np.ones(30, a.dtype), np.ones(21, a.dtype))
