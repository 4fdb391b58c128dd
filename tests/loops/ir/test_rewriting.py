"""Changed copies of blocks."""

from sot.loops.ir.builder import Builder
from sot.loops.ir.printer import format_block
from sot.loops.ir.rewriting import backward_slice, innermost, rewrite_block
from sot.loops.ir.statements import If
from tests.loops.stages import lines


def nested():
    b = Builder()
    with b.counting(0, 10, "i") as i:
        x = b.register(i + 1, "x")
        with b.when(x > 5):
            b.register(x * 2, "y")
    b.register(0, "z")
    return b.block


def test_a_rule_sees_what_lies_around_and_the_rest_is_not_copied():
    block = nested()
    new = rewrite_block(block, lambda each, around: () if innermost(around, If) else None)
    assert format_block(new) == lines("""
        for %i in range(10):
          %x = %i + 1
          if 5 < %x:
        %z = 0
    """)
    assert new[1] is block[1] and new[0].body[0] is block[0].body[0]
    assert rewrite_block(block, lambda each, around: None) is block


def test_a_slice_has_only_what_a_name_needs():
    b = Builder()
    x, _ = b.register(1, "x"), b.register(2, "y")
    z = b.register(x + 1, "z")
    assert format_block(backward_slice(b.block, [z])) == "%x = 1\n%z = %x + 1"
