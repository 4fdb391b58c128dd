"""Has one of the user's loops try to do its iterations in lanes, and go one by one for a while where that fails."""

from sot.loops.analysis.costs import FUEL
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Launch
from sot.loops.ir.operands import same
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, rewrite, rewrite_inside, walk
from sot.loops.ir.statements import Assign, Block, Break, Charge, For, Let, Spmd, Statement, Try, Update
from sot.loops.ir.target import Target
from sot.loops.schedules.plans import Plan, plan_for
from sot.loops.schedules.rounds import Round, early_tests
from sot.loops.schedules.stretches import in_stretches

#: Each failure doubles the wait for the next try, up to this many rounds.
_LONGEST_WAIT = 256


def speculate(program: Program, target: Target) -> Program:
    def rule(loop: Statement, around: Around) -> Block | None:
        if isinstance(loop, Launch | Spmd):
            return (loop,)
        if isinstance(loop, Update):
            return loop.steps
        plan = plan_for(loop, program, target) if isinstance(loop, For) else None
        return _in_lanes(loop, plan) if plan and isinstance(loop, For) else None

    return rewrite(program, rule)


def _in_lanes(loop: For, plan: Plan) -> Block:
    assert loop.cost
    b, lanes, work = Builder(), plan.lanes, max(loop.cost.weight // 2, 1)
    ordinary = rewrite_inside(loop, lambda each, _: each.steps if isinstance(each, Update) else None)
    patience = b.variable(1, "patience")
    with in_stretches(b, ordinary, patience, is_remainder=True) as position:
        first = b.register(position, "first")
        # It goes on until a poll is due.
        last = b.let(first + (same(loop.stop) - first).min(max(FUEL // work, lanes)) - lanes, "last")
        with b.apart() as attempt:
            b.add(*([Let(loop.index, first), *early_tests(plan)] if plan.early_tests else ()))
            # On what it has stored, an iteration that is done again might never leave a `while` loop.
            if plan.carried or plan.updates or any(isinstance(each, Break) for each in walk(plan.body)):
                with b.repeating(position <= last):
                    b.add(Let(loop.index, position), Round(plan).spmd())
                    b.set(position, position + lanes)
            else:
                # The last round overlaps the one before, unless hardly any iterations are left for it.
                with b.when(position <= last), b.repeating(position < last + (lanes - lanes // 8)):
                    start = b.register(position.min(last), "start")
                    b.add(Let(loop.index, start), Round(plan).spmd(position - start))
                    b.set(position, start + lanes)
            b.set(patience, lanes)
        b.add(Try(tuple(attempt), (Assign((patience,), ((patience * 2).min(_LONGEST_WAIT * lanes),)),)))
        if not loop.cost.is_brief:
            b.add(Charge((position - first) * work))
    return b.block
