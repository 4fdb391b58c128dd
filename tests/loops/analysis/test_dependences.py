"""What iterations can do to each other."""

import itertools
import math

import numpy as np

from sot.graph import ArrayType, Layout, Value
from sot.loops.analysis.dependences import laps, prove_independent
from sot.loops.ir.operands import Ref, Register, poly
from sot.loops.ir.statements import For
from tests.loops.stages import stages_of

X, ROW = Value(ArrayType(np.dtype(float), (100, 100), Layout((0, 1), 2))), Register(name="i")


def element(row, column):
    return Ref.of(X, (poly(row), poly(column)))


def test_laps_agree_with_trying_every_count():
    i = poly(ROW)
    for step, (a, b, c, d) in itertools.product((1, 2, -1), itertools.product(range(-2, 3), repeat=4)):
        meetings = (n for n in range(-9, 10) if (a, b) == (c + n * step, d + 2 * n * step))
        assert laps(element(i + a, i * 2 + b), element(i + c, i * 2 + d), {ROW: step}) == next(meetings, math.inf)


def test_laps_are_unknown_where_another_name_comes_in():
    assert laps(element(ROW, 0), element(ROW, Register()), {ROW: 1}) is None


def proof_for(fn, *args):
    program = stages_of(fn, *args)["eliminate_checks"]
    return prove_independent(next(x for x in program.body if isinstance(x, For)), program.ranges, program.aliases)


def test_a_row_that_all_iterations_read_is_left_for_the_run_to_check():
    def eliminate(a, k):
        for i in range(k + 1, len(a)):
            a[i, 0] -= a[k, 0]

    proof = proof_for(eliminate, np.ones((20, 30)), 3)
    assert [rows.axis for rows in proof.written.values()] == [0] and len(proof.fixed) == 1


def test_a_row_that_the_next_iteration_reads_is_a_dependence():
    def running(a):
        for i in range(1, len(a)):
            a[i, 0] += a[i - 1, 0]

    assert proof_for(running, np.ones((20, 30))) is None
