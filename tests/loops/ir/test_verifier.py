"""Programs that are not well formed."""

import numpy as np
import pytest

from sot.loops.ir.operands import BOOL, Register, Variable
from sot.loops.ir.statements import Assign, Break, For, If, Let
from sot.loops.ir.verifier import InvalidProgram, verify
from tests.loops.stages import stages_of


def verify_body(*statements):
    verify(stages_of(lambda x: -x, np.ones(100))["lower"].but(body=statements))


def test_a_name_that_only_one_arm_binds():
    x, flag = Register(), Register(BOOL)
    verify_body(Let(flag, True), If(flag, (Let(x, 1), Let(Register(), x))))
    with pytest.raises(InvalidProgram, match="not bound"):
        verify_body(Let(flag, True), If(flag, (Let(x, 1),)), Let(Register(), x))


def test_an_index_after_its_loop():
    with pytest.raises(InvalidProgram, match="not bound"):
        verify_body(For(i := Register(), 0, 5, ()), Let(Register(), i))


def test_lanes_that_do_not_match():
    with pytest.raises(InvalidProgram, match="wrong number of lanes"):
        verify_body(Let(wide := Register(lanes=4), 1), Assign((Variable(lanes=2),), (wide,)))


def test_a_break_outside_a_loop():
    with pytest.raises(InvalidProgram, match="in no loop"):
        verify_body(Break(True))
