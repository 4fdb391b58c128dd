"""Statements as they are written and printed."""

import numpy as np

from sot.loops.ir.builder import Builder
from sot.loops.ir.operands import Register, same, select
from sot.loops.ir.printer import format_block
from tests.loops.stages import lines


def test_blocks_nest_and_constants_fold():
    b, n = Builder(), Register(name="n")
    total = b.variable(0, "total")
    with b.counting(0, n + 0, "i") as i, b.when(same(2) < 3):
        with b.when(~~(i > 4) & True, rare=True):
            b.set(total, select(True, total + i * 1, 7))
        with b.when(same(3) < 2):
            b.fail_if(True)
        b.fail_if((total < 0) & False)
    assert format_block(b.block) == lines("""
        $total = 0
        for %i in range(%n):
          if rarely 4 < %i:
            $total = $total + %i
    """)


def test_a_python_number_takes_the_dtype_of_the_other_operand_and_lanes_spread():
    x = Register(np.dtype(np.float32), lanes=8) * 2 + Register(np.dtype(np.float32))
    assert (x.dtype, x.lanes, type(x.operands[0].operands[1])) == (np.float32, 8, np.float32)
    assert ((x < 1).dtype, (x < 1).any().lanes) == (bool, 1)
