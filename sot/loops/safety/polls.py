"""Has long work look for signals and for what other threads have changed.

Each function counts its work down in `fuel`, and a safepoint polls when that is used up. One whose exit would repeat
work polls later than the others, and if that raises, leaves so little fuel that the next of them polls too.
"""

import copy
from collections.abc import Mapping
from typing import Any

from sot.graph import Exit, Op, Operand, Value
from sot.graph.nodes import MIDWAY
from sot.loops.analysis.costs import FUEL, shapes, work_done
from sot.loops.analysis.vector_width import estimate
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Launch
from sot.loops.ir.operands import Expr, Fn, Register, Variable, bare, expr
from sot.loops.ir.program import CommitPoint, Program
from sot.loops.ir.rewriting import Around, is_in_loop, rewrite_block, walk
from sot.loops.ir.statements import (
    Assign,
    Block,
    Charge,
    Fail,
    For,
    LoopCost,
    Opaque,
    Parallel,
    Safepoint,
    Statement,
    is_op,
)
from sot.loops.ir.target import Target
from sot.loops.schedules.stretches import in_stretches, is_steady

#: A batch on threads that takes longer is given up, so that a signal does not wait for it.
_BATCH_NANOSECONDS = 60_000_000
#: The exit of a poll is most of the code of a launch. So past this many, of those that were brief in the trace only
#: one in every few has a poll.
_MANY_STEPS, _BRIEF, _STRIDE = 64, 1 << 14, 8


def poll(program: Program, target: Target) -> Program:
    points = dict(program.commit_points)
    body = _Polls(points, program.hints, None, is_host=True).function(program.body)
    return program.but(body=body, commit_points=points)


class _Polls:
    """Of one function. A worker has no way to poll. It watches the clock if it has a deadline."""

    def __init__(
        self, points: dict[Exit, CommitPoint], hints: Mapping[Value, Any], deadline: Register | None, *, is_host: bool
    ) -> None:
        self.points, self.hints, self.deadline, self.is_host = points, hints, deadline, is_host
        self.fuel, self.is_counted = Variable(name="fuel"), is_host or deadline is not None
        self.long_steps = 0

    def function(self, body: Block) -> Block:
        has_loops = any(isinstance(each, For | Safepoint | Charge) for each in walk(body))
        start = [Assign((self.fuel,), (2 * FUEL,))] * (has_loops and self.is_counted)
        return *start, *rewrite_block(body, self.rule)

    def rule(self, statement: Statement, around: Around) -> Block | None:
        b = Builder()
        match statement:
            case For(cost=LoopCost(weight)) if self.is_counted and is_steady(statement):
                with in_stretches(b, statement, max(FUEL // weight, 1), is_entered=True):
                    pass
                return rewrite_block(b.block, self.rule, around)
            case Parallel(body=body, is_bounded=is_bounded):
                deadline = None if is_bounded else b.register(expr(Fn.NOW) + _BATCH_NANOSECONDS, "deadline")
                b.add(statement.but(body=_Polls(self.points, self.hints, deadline, is_host=False).function(body)))
            case Safepoint(work=work) | Charge(work):
                self.charge(b, work)
                if isinstance(statement, Safepoint) and self.is_counted:
                    self.safepoint(b, statement, around)
            case Launch() | Opaque():
                self.before_long_step(b, statement, around)
                b.add(statement)
                self.charge(b, work_done(statement) if is_in_loop(around) else 0)
            case _:
                return None
        return b.block

    def charge(self, b: Builder, work: Operand) -> None:
        if self.is_counted and not (type(work := bare(work)) is int and not work):
            b.set(self.fuel, self.fuel - work)

    def safepoint(self, b: Builder, safepoint: Safepoint, around: Around) -> None:
        reserve = FUEL if safepoint.reported != MIDWAY and not self.deadline else 0
        with b.when(self.fuel < reserve, rare=True):
            if self.deadline:
                b.fail_if(~(self.deadline - expr(Fn.NOW)).is_in_range(_BATCH_NANOSECONDS + 1))
            elif safepoint.prelude and safepoint.exit:
                # The names of this exit are bound elsewhere than where the loop takes it.
                exit = copy.copy(safepoint.exit)
                self.points[exit] = self.points[safepoint.exit]
                b.branch(_raises(safepoint), [*safepoint.prelude, Fail(True, exit)], rare=True)
            else:
                b.fail_if(_raises(safepoint), safepoint.exit)
            b.set(self.fuel, reserve + FUEL)
            b.add(*(x for loop in around if isinstance(loop, For) and self.is_host for x in loop.after_polls))

    def before_long_step(self, b: Builder, statement: Statement, around: Around) -> None:
        """For several steps that may each be long, with no head of a loop between them."""
        is_step = isinstance(statement, Launch) or is_op(statement, Op.MATMUL)
        if is_step and self.is_host and any(isinstance(x, Value) for shape in shapes(statement) for x in shape):
            self.long_steps += 1
            if self.long_steps > 1 and statement.exit and not self.is_spared(statement):
                with b.when(self.fuel < -16 * FUEL if is_in_loop(around) else True, rare=True):
                    b.fail_if(expr(Fn.POLL_IF_RELEASED), statement.exit)

    def is_spared(self, step: Statement) -> bool:
        if self.long_steps <= _MANY_STEPS or not self.long_steps % _STRIDE or not isinstance(step, Launch):
            return False
        return (estimate(step.kernel.iterations, self.hints) or _BRIEF) < _BRIEF


def _raises(safepoint: Safepoint) -> Expr:
    return expr(Fn.POLL, safepoint.reported, safepoint.is_eager)
