"""Interchanges the loops of a band whose rows all add to the same elements, so that those stay in registers meanwhile.

In `out[j] += w[k] * x[k, j]` each element still gets its terms in the order of `k`.
"""

from sot.graph import Operand
from sot.loops.ir.builder import Builder
from sot.loops.ir.operands import Arithmetic, Expr, Register, Variable, bare
from sot.loops.ir.program import Program
from sot.loops.ir.statements import For, Let
from sot.loops.ir.target import Target
from sot.loops.schedules.bands import LoopPair, in_bands
from sot.loops.schedules.plans import Plan, Unsuited, plan_for
from sot.loops.schedules.rounds import Round

#: More rows would be more streams than the cache can follow.
_HEIGHT = 24


def tile(program: Program, target: Target) -> Program:
    return in_bands(program, lambda loop: tiles_of(loop, program, target))


def tiles_of(loop: For, program: Program, target: Target) -> "_Tiles | None":
    try:
        return _Tiles(LoopPair(loop, program), program, target)
    except Unsuited:
        return None


class _Tiles:
    lag = start = 0

    def __init__(self, pair: LoopPair, program: Program, target: Target) -> None:
        for stored in pair.stored:
            if pair.inside.intersection(stored.atoms()) != {pair.column}:
                raise Unsuited
            if any(x != stored and program.aliases.may_share(x.array, stored.array) for x in pair.touched):
                raise Unsuited
        if not pair.stored or not plan_for(pair.inner, program, target):
            raise Unsuited
        self.pair, self.top, self.bottom = pair, Register(name="top"), Register(name="bottom")
        rows = For(pair.row, self.top, self.bottom, pair.body, is_entered=True)
        self.plan = plan = Plan((rows,), {pair.column: 1}, (), program, target)
        plan.settle(program.ranges.interval(pair.column)[1] + 1)
        # Elements that must be fetched one by one cost far more than the stores that would be saved.
        if not all(plan.is_dense(x, -1, 0, 1) for x in plan.spots) or pair.may_fail(target):
            raise Unsuited

    def height(self, rows: Expr, width: Arithmetic) -> tuple[Operand, Operand]:
        return rows.min(_HEIGHT), width >= self.plan.lanes

    def advance(self, b: Builder, top: Arithmetic, height: Arithmetic, column: Variable, width: Arithmetic) -> None:
        b.add(Let(self.top, bare(top)), Let(self.bottom, top + height))
        with b.repeating(column < width):
            first = b.register(column.min(width - self.plan.lanes), "first")
            b.add(Let(self.pair.column, first), Round(self.plan, self.plan.body[0].blocks[0]).spmd(column - first))
            b.set(column, first + self.plan.lanes)
