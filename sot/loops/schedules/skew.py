"""Runs a band of rows as a wavefront, where each element waits for its neighbours, as in a sweep or a table.

Each row has a lane, and lags some columns behind the row above, so that every element is computed from the same values
as before.
"""

from typing import NamedTuple

from sot.graph import Operand, ScalarType, Value
from sot.loops.analysis.dependences import laps
from sot.loops.ir.builder import Builder
from sot.loops.ir.operands import Arithmetic, Expr, Ref, Register, Variable, bare, select
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, rewrite_block
from sot.loops.ir.statements import Assign, Block, For, Let, Load, Recall, Spmd, Statement
from sot.loops.ir.target import Target
from sot.loops.schedules.bands import LoopPair, in_bands
from sot.loops.schedules.loop_fusion import fused
from sot.loops.schedules.plans import Plan, Unsuited, plan_for
from sot.loops.schedules.rounds import Round

_MOST_LANES, _MOST_LAG, _FEWEST_ROUNDS = 8, 4, 4
#: For how many rounds what has been stored stays in registers.
_OLDEST = 3
#: Rough cycles that an element waits for the one before it, in the ordinary loop.
_WAIT = 5


def skew(program: Program, target: Target) -> Program:
    def front_of(loop: For) -> _Wavefront | None:
        try:
            loop, applies = fused(loop, program, target)
            return _Wavefront(LoopPair(loop, program, applies), program, target)
        except Unsuited:
            return None

    return in_bands(program, front_of)


class _Distance(NamedTuple):
    """From one iteration of the pair to another."""

    rows: int
    columns: int


class _Wavefront:
    """In one round, lane `r` is `r` rows down and `r * lag` columns back."""

    def __init__(self, pair: LoopPair, program: Program, target: Target) -> None:
        distances = {
            (x, stored): distance
            for stored in pair.stored
            for x in pair.touched
            if program.aliases.may_share(x.array, stored.array) and (distance := _distance(x, stored, pair))
        }
        waits = any(rows == 0 and columns for rows, columns in distances.values())
        if not waits or plan_for(pair.inner, program, target):
            raise Unsuited
        # An earlier row must touch an element in an earlier round.
        self.lag = lag = max([0, *(-columns // rows + 1 for rows, columns in distances.values() if rows)])
        self.pair, self.plan = pair, Plan(pair.body, {pair.row: 1, pair.column: -lag}, (), program, target)
        if lag > _MOST_LAG or self.plan.wide_cost > self.plan.narrow_cost + _WAIT or pair.may_fail(target):
            raise Unsuited
        self.plan.lanes = lanes = min(2 * self.plan.register_lanes, _MOST_LANES)
        #: For a loaded element, the stored one that it is, how many rounds ago, and how many lanes up.
        self.recalled: dict[Ref, tuple[Ref, int, int]] = {}
        for (loaded, stored), (rows, columns) in distances.items():
            age, is_only = -columns - lag * rows, sum(other.array is stored.array for other in pair.stored) == 1
            if is_only and 0 < age <= _OLDEST and -lanes < rows <= 0:
                self.recalled[loaded] = stored, age, -rows
        self.start = lag * (lanes - 1) + max((age for _, age, _ in self.recalled.values()), default=0)

    def height(self, rows: Expr, width: Arithmetic) -> tuple[Operand, Operand]:
        is_worthwhile = (rows >= self.plan.lanes) & (width > 2 * self.start + _FEWEST_ROUNDS)
        return select(is_worthwhile, self.plan.lanes, 1), is_worthwhile

    def advance(self, b: Builder, top: Arithmetic, height: Arithmetic, column: Variable, width: Arithmetic) -> None:
        plan, pair, past = self.plan, self.pair, dict[tuple[Ref, int], Variable]()
        b.add(Let(pair.row, bare(top)))
        for stored, oldest, _ in self.recalled.values():
            for age in (age for age in range(1, oldest + 1) if (stored, age) not in past):
                past[stored, age], name = Variable(ScalarType(stored.dtype), plan.lanes, "past"), Register(stored.dtype)
                body = (Load(name, stored, is_checked=True), Assign((past[stored, age],), (name,)))
                b.add(Let(pair.column, column - age), Spmd(plan.lanes, plan.steps, body))
        with b.repeating(column < width):
            b.add(Let(pair.column, column), self.from_registers((now := Round(plan)).spmd(), past))
            earlier = tuple(past[stored, age - 1] if age > 1 else now.held[stored] for stored, age in past)
            b.add(Assign((*past.values(), column), (*earlier, column + 1)))

    def from_registers(self, spmd: Spmd, past: dict[tuple[Ref, int], Variable]) -> Spmd:
        """Takes from there what it can, since the elements of the lanes lie far apart in memory."""
        plan, loaded = self.plan, dict[Ref, Value]()

        def recall(element: Ref) -> Recall | None:
            if element in self.recalled:
                stored, age, up = self.recalled[element]
                return Recall(past[stored, age], -up)
            if plan.is_dense(element, 0, 1) or plan.spots[element].stride is None:
                return None
            for other, name in loaded.items():
                if (count := laps(element, other, plan.spreads.steps)) is not None and abs(count) < plan.lanes:
                    return Recall(name, int(count))
            return None

        def rule(load: Statement, around: Around) -> Block | None:
            if not isinstance(load, Load):
                return None
            found = recall(load.element)
            if not around and not plan.spots[load.element].is_stored:
                loaded[load.element] = load.name
            return (load.but(recall=found),)

        return spmd.but(body=rewrite_block(spmd.body, rule))


def _distance(element: Ref, stored: Ref, pair: LoopPair) -> _Distance | None:
    """To the one iteration that stores what is now this element. None if there is none."""
    if element.array is not stored.array:
        raise Unsuited
    found, meets = dict[Value, int](), True
    for own, form in zip(element.indices, stored.indices):
        gap, moving = own - form, pair.inside.intersection(form.atoms())
        if gap.terms or len(moving) > 1:
            raise Unsuited
        for index in moving:
            meets &= found.setdefault(index, gap.offset // form.weight(index)) * form.weight(index) == gap.offset
        meets &= bool(moving) or not gap.offset
    if found.keys() != {pair.row, pair.column}:
        raise Unsuited
    return _Distance(found[pair.row], found[pair.column]) if meets else None
