"""Runs both arms of a branch, where they are so little integer arithmetic that this beats a misprediction.

The optimiser would keep the branch, because of the checks in the arms.
"""

import operator

from sot.graph import UNDEF, Operand, type_of
from sot.graph.integers import limits
from sot.graph.ranges import function_of
from sot.loops.ir.kernel import Launch
from sot.loops.ir.operands import bare, same, select
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, rewrite
from sot.loops.ir.statements import Assign, Block, Compute, If, Statement, Vector, always_fails
from sot.loops.ir.target import Target

_MOST_STATEMENTS = 4
_SLIGHT = {getattr(operator, name) for name in "add sub mul neg and_ or_ xor lshift rshift".split()}


def convert_branches(program: Program, target: Target) -> Program:
    def rule(statement: Statement, around: Around) -> Block | None:
        if isinstance(statement, Launch | Vector):
            return (statement,)
        return _converted(statement) if isinstance(statement, If) and _is_slight(statement) else None

    return rewrite(program, rule)


def _is_slight(branch: If) -> bool:
    if not branch.merges or not all(limits(x.type) for x in branch.merges) or any(map(always_fails, branch.blocks)):
        return False
    work, results = [each for arm in branch.blocks for each in arm[:-1]], [_results(arm) for arm in branch.blocks]
    is_defined = not any(x is UNDEF for each in results for x in each)
    return 0 < len(work) <= _MOST_STATEMENTS and is_defined and all(map(_is_one_instruction, work))


def _is_one_instruction(statement: Statement) -> bool:
    """Or two, which cannot trap whatever their operands."""
    if not isinstance(statement, Compute):
        return False
    if not all(limits(type_of(x)) for x in (*statement.inputs, *statement.results)):
        return False
    fn, last = function_of(statement.node), statement.inputs[-1]
    return fn in _SLIGHT or (fn in (operator.floordiv, operator.mod) and type(last) is int and last in (2, 4, 8, 16))


def _results(arm: Block) -> tuple[Operand, ...]:
    last = arm[-1]
    assert isinstance(last, Assign)
    return last.values


def _converted(branch: If) -> Block:
    taken = same(branch.condition)
    work = (each.but(mask=bare(mask)) for arm, mask in zip(branch.blocks, (taken, ~taken)) for each in arm[:-1])
    choices = (bare(select(taken, *pair)) for pair in zip(*map(_results, branch.blocks)))
    return *work, Assign(branch.merges, tuple(choices))
