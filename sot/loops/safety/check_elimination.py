"""Drops the checks of indices and of overflow that cannot fail, and what is known to equal something else."""

from sot.graph import UNDEF, Op, Operand, Value, type_of
from sot.graph.integers import limits
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, rewrite, rewrite_block
from sot.loops.ir.statements import (
    Assign,
    Block,
    Compute,
    Facts,
    Fail,
    If,
    Let,
    Statement,
    always_fails,
    interval_by_type,
)
from sot.loops.ir.target import Target


def eliminate_checks(program: Program, target: Target) -> Program:
    ranges = program.ranges

    def known(condition: Operand) -> Operand:
        return ranges.equals.get(condition, condition) if isinstance(condition, Value) else condition

    def rule(statement: Statement, around: Around) -> Block | None:
        if isinstance(statement, If) and type(outcome := known(statement.condition)) is bool:
            arm = rewrite_block(statement.blocks[not outcome], rule)
            if not statement.merges and not always_fails(arm):
                return arm
            undefined = (Assign(statement.merges, (UNDEF,) * len(statement.merges)),) * bool(statement.merges)
            never = (Fail(True),) if always_fails(arm) and always_fails(statement.blocks[outcome]) else undefined
            return (If(outcome, arm if outcome else never, never if outcome else arm, statement.merges),)
        if not isinstance(statement, Compute):
            return None
        node, is_safe = statement.node, statement.node in ranges.safe
        if node.op is Op.CHECK:
            return () if known(node.inputs[0]) is True else None
        equal = ranges.equals.get(node.outputs[0])
        if equal is not None and (node.op is not Op.INDEX or is_safe):
            return (Let(node.output, equal),)
        intervals = [ranges.interval(x) if limits(type_of(x)) else interval_by_type(x) for x in node.inputs]
        if equal is not None and intervals[0]:
            intervals[0] = max(intervals[0][0], 0), intervals[0][1]
        return (statement.but(facts=Facts(tuple(intervals), is_safe)),) if any(intervals) else None

    return rewrite(program, rule).but(guards=rewrite_block(program.guards, rule))
