"""Cuts a loop into stretches, so that it pays for its work, and polls, once for each instead of in every iteration."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sot.graph import Op, Operand
from sot.loops.ir.builder import Builder
from sot.loops.ir.operands import Fn, Variable, bare, expr, same
from sot.loops.ir.statements import Block, Break, Charge, Compute, For, Let, Safepoint, Statement, always_fails, is_op


def safepoint_of(loop: For) -> Safepoint | None:
    return next((each for each in loop.body if isinstance(each, Safepoint)), None)


def without_safepoint(block: Block) -> Block:
    return tuple(each for each in block if not isinstance(each, Safepoint))


def before_safepoint(loop: For) -> Block | None:
    """The statements that its exit needs, if they can be run once more outside the loop."""
    safepoint = safepoint_of(loop)
    prefix = loop.body[: loop.body.index(safepoint)] if safepoint else ()
    return prefix if all(map(_is_sure, prefix)) else None


def _is_sure(statement: Statement) -> bool:
    if isinstance(statement, Compute):
        is_safe = statement.exit is None or (statement.facts is not None and statement.facts.is_safe)
        return statement.node.op is Op.PYTHON and is_safe
    return isinstance(statement, Let) or is_op(statement, Op.DIM)


def hoisted(loop: For, position: Operand, work: Operand = 0) -> list[Safepoint]:
    """The loop's safepoint, if it has one, for use outside it when that iteration is next."""
    safepoint, prefix = safepoint_of(loop), before_safepoint(loop)
    assert prefix is not None
    return [safepoint.but(work=work, prelude=(Let(loop.index, bare(position)), *prefix))] if safepoint else []


def is_steady(loop: For) -> bool:
    """Whether it has a safepoint that can be hoisted, and all its iterations cost the same."""
    if not (loop.cost and loop.cost.is_even and safepoint_of(loop)) or always_fails(loop.body):
        return False
    return not any(isinstance(each, Break) for each in loop.body) and before_safepoint(loop) is not None


@contextmanager
def in_stretches(b: Builder, loop: For, longest: Operand, **fields: Any) -> Iterator[Variable]:
    """What is written inside comes before each stretch, and may move the position on."""
    assert loop.cost
    position, stop, pays_at_once = b.variable(loop.start, "position"), same(loop.stop), is_steady(loop)
    with b.when(position < stop), b.repeating():
        b.add(*(hoisted(loop, position) if pays_at_once else ()))
        yield position
        begin = b.register(position, "begin")
        end = b.register(begin + expr(Fn.UMIN, stop - begin, longest), "end")
        body = without_safepoint(loop.body) if pays_at_once else loop.body
        b.add(loop.but(start=begin, stop=end, body=body, **fields))
        if pays_at_once:
            b.add(Charge((end - begin) * loop.cost.weight))
        b.set(position, end)
        b.add(Break(end >= stop, is_usual=True))
