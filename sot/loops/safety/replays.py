"""How a kernel finds its floating-point errors: a cheap test on values, and for a suspect step, NumPy's own loops.

Data with one NaN or infinity tend to have many, each of which would be a suspect. So after the first, or after a sum
that is not finite, a thread *relaxes* and lets values go untested. If the CPU's flags then show an error of a new kind,
it does all its part again *strictly*. For long arrays it starts relaxed, unless idle lanes could raise flags.
"""

import itertools
from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np

from sot.graph import Op, Operand, ScalarType, Value
from sot.graph.constants import spelling
from sot.loops.analysis.fp_errors import heeded, step_can_warn, suspect, term_can_warn, witnesses, worsened
from sot.loops.analysis.vector_width import estimate
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel, Launch, Nest, Status
from sot.loops.ir.operands import (
    BITS,
    BOOL,
    Expr,
    Fn,
    Ref,
    Register,
    Variable,
    bare,
    dtype_of,
    expr,
    names_in,
    same,
    substitute,
)
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, backward_slice, bound_in, rewrite_block, walk, with_blocks
from sot.loops.ir.statements import (
    CLEARED,
    Accumulate,
    Assign,
    Block,
    Break,
    Compute,
    Do,
    Flag,
    Let,
    Load,
    Method,
    Pack,
    Redo,
    Reduction,
    Replay,
    Spmd,
    Statement,
    Try,
    Unpack,
    Warn,
    WarnEach,
    Wrap,
)
from sot.loops.ir.target import Target
from sot.loops.ir.terms import TermKind, in_order
from sot.loops.kernels.steps import WORTH_SKIPPING

#: For this many elements, to clear and read the flags is cheaper than to test values.
_WORTH_FLAGS = 512
_FEW_STEPS = 10
#: The cycles of a division.
_DIVIDING = 2
#: A suspect sets the bit that relaxes, which changes nothing in a strict mood.
_ALERT, _RELAXED, _STRICT = 0, 1, 3
_PURE = (Let, Load, Compute, Wrap, Unpack, Flag)

#: Up to so many sites are reported one by one, which takes less code than a loop.
_FEW_SITES = 2


def with_replays(launch: Launch, program: Program, target: Target) -> Launch:
    """It ends by reporting what its status has."""
    errors, statuses = launch.kernel.errors, set[Status]()

    def rule(nest: Statement, around: Around) -> Block | None:
        if not isinstance(nest, Nest) or not nest.kernel.status or not any(map(term_can_warn, nest.kernel.all_terms())):
            return (nest,) if isinstance(nest, Nest) else None
        statuses.add(nest.kernel.status)
        return (_Checks(nest, nest.kernel.status, program, target).nest(),)

    if errors is None or not heeded(errors):
        return launch
    b = Builder()
    b.add(*rewrite_block(launch.body, rule))
    for status in statuses:
        sites = sorted({site for each in walk(b.block) for site in _sites(each)})
        with b.when(b.load(Ref.at(status.words)).ne(0), rare=True):
            if len(sites) > _FEW_SITES:
                b.add(WarnEach(tuple(status.nodes[k - 1] for k in sites), status.words, tuple(sites), launch.exit))
                continue
            for site in sites:
                bits = b.load(Ref.at(status.words, site))
                b.branch(bits.ne(0), [Warn(status.nodes[site - 1], bits, launch.exit)])
    return launch.but(body=b.block)


def _sites(statement: Statement) -> list[int]:
    if isinstance(statement, Replay):
        return [step.site for step in statement.steps if step.site]
    return [statement.effect.operands[1]] if isinstance(statement, Do) and statement.effect.fn is Fn.NOTE else []


class _Checks:
    """For one thread's part of a kernel."""

    def __init__(self, nest: Nest, status: Status, program: Program, target: Target) -> None:
        self.given, self.kernel, self.status, self.target, self.b = nest, nest.kernel, status, target, Builder()
        #: The errors that have been found, each of which stands for all later ones of its kind.
        self.found = self.b.variable(np.int32(0), "found")
        #: The mood, if the work can be done again, and the errors for whose sake it is being done again.
        self.mood: Variable | None = None
        self.sought = Variable(ScalarType(BITS), name="sought")
        self.is_long = (estimate(self.kernel.iterations, program.hints) or 0) >= _WORTH_FLAGS

    def nest(self) -> Nest:
        b, kernel, inside = self.b, self.kernel, list(walk(self.given.body))
        can_repeat = not kernel.in_place and not any(isinstance(each, Pack | Unpack) for each in inside)
        if not (kernel.part and can_repeat and any(isinstance(each, Spmd) for each in inside)):
            return Nest(kernel, (*b.block, *self.block(self.given.body, None)))
        at_once = self.is_long and not _has_idle_lanes(kernel)
        self.mood = mood = b.variable(_RELAXED if at_once else _ALERT, "mood")
        b.set(self.sought, -1)
        b.add(*[Do(expr(Fn.CLEAR_FLAGS))] * at_once)
        with b.apart() as attempts, b.repeating():
            b.add(*self.block(self.given.body, None), Break(mood.ne(_RELAXED)))
            b.set(mood, _STRICT)
            raised = expr(Fn.READ_FLAGS) | self.found >> CLEARED
            b.set(self.sought, raised & heeded(kernel.errors or ()) & ~self.found)
            b.do(Fn.CLEAR_FLAGS)
            b.add(Break(self.sought.eq(0), is_usual=True))
        return Nest(kernel, (*b.block, Try(tuple(attempts))))

    def block(self, block: Block, spmd: Spmd | None) -> Block:
        with self.b.apart() as done:
            position = 0
            for is_pure, group in itertools.groupby(block, _is_pure):
                position += len(statements := list(group))
                if is_pure:
                    self.run(statements, block[position:], spmd)
                for each in () if is_pure else statements:
                    if isinstance(each, Let):
                        self.conclude(each)
                    else:
                        around = each if isinstance(each, Spmd) else spmd
                        self.b.add(with_blocks(each, partial(self.block, spmd=around)))
        return tuple(done)

    def conclude(self, let: Let) -> None:
        b, (total,) = self.b, let.value.operands
        b.add(let)
        if _is_rounded(total):
            with b.when(expr(Fn.NOT_FINITE, let.name), rare=True):
                if self.mood:
                    b.set(self.mood, self.mood | _RELAXED)
                with b.when(self.mood.eq(_STRICT) if self.mood else True):
                    site = self.status.site_of(total.node)
                    b.do(Fn.NOTE, self.status.words, site, expr(Fn.ERRORS_OF, total, let.name))

    def run(self, statements: list[Statement], rest: Block, spmd: Spmd | None) -> None:
        """Statements with no effect between them, and then their test."""
        b, steps = self.b, [each for each in statements if isinstance(each, Compute)]
        floats = {x for step in steps for x in step.results if dtype_of(x).kind == "f" and dtype_of(x).itemsize > 2}
        b.add(*(self.fenced(x, floats) if isinstance(x, Compute) and self.mood else x for x in statements))
        adding = rest[0] if rest and isinstance(rest[0], Accumulate) else Accumulate((), (), ())
        sums = {total: x for total, x in zip(adding.reductions, adding.values) if _is_rounded(total)}
        if not sums and not any(map(step_can_warn, steps)):
            return
        others = (each for each in statements if not isinstance(each, Compute))
        leaving = {x for each in (*others, *rest) for x in each.uses()}
        addends = list(sums.values())
        watched = [step for step in witnesses(steps, leaving) if not any(x is step.results[0] for x in addends)]
        sign, sum_sign = suspect(watched), expr(Fn.ANY_SUSPECT, *addends) if addends else same(False)
        if self.mood and spmd:
            # What goes into a sum shows in the result.
            due = b.variable(False, "is_suspect")
            for condition, each in ((self.mood.ne(_RELAXED), sign), (self.mood.eq(_STRICT), sum_sign)):
                b.branch(condition, [] if bare(each) is False else [Assign((due,), (due | each,))])
            sign, sum_sign = same(due), same(False)
        # A variable would keep the shuffles of a cast between complex dtypes from cancelling.
        results = (x for step in steps if spmd and not _casts_complex(step) for x in step.results if x in leaving)
        live = {x: b.variable(x, "live", spmd.lanes if spmd else 1) for x in results}
        with b.when(sign | sum_sign, rare=True):
            for total, addend in sums.items():
                b.do(Fn.NOTICE, total, addend, adding.active.mask if adding.active else True)
            if any(map(step_can_warn, steps)):
                self.replay(statements, leaving, spmd, (*sums, *live.values()))
        b.add(*map(Let, live, live.values()))

    def fenced(self, step: Compute, floats: set[Value]) -> Compute:
        """LLVM would make `x == 0` of `sqrt(x) == 0`, and a choice of constants of `1 / sign(x)`, with no flag."""
        if dtype_of(step.results[0]) != BOOL and self.target.cycles(step.node) < _DIVIDING:
            return step
        inputs = (expr(Fn.OPAQUE, x) if isinstance(x, Value) and x in floats else x for x in step.inputs)
        return step.but(inputs=tuple(inputs))

    def replay(
        self, statements: list[Statement], leaving: set[Value], spmd: Spmd | None, live: tuple[Value, ...]
    ) -> None:
        b, steps, mood = self.b, [each for each in statements if isinstance(each, Compute)], self.mood if spmd else None
        risky = [step for step in steps if step_can_warn(step)]
        redone, given = _redone(steps, risky, self.status)
        b.do(Fn.BARRIER)
        if mood:
            is_due: Operand = b.let(mood.ne(_RELAXED), "is_due")
            b.set(mood, mood | _RELAXED)
        else:
            is_due = worsened(risky) if len(statements) <= _FEW_STEPS else True
            is_due = self.afresh(is_due, statements, leaving, spmd)
        with b.when(is_due):
            lanes, active = (spmd.lanes, spmd.active) if spmd else (1, None)
            span = (active.low, active.high) if active else (0, lanes)
            given = self.afresh(given, statements, leaving, spmd)
            b.add(Replay(redone, given, lanes, span, self.found, self.status.words, live))
            # The first attempt has stored all the results. In a scatter, later ones must again replace earlier ones.
            if self.mood and not any(target.operands for target in self.kernel.stores):
                b.fail_if((self.sought & ~self.found).eq(0))

    def afresh(self, operand: Operand, statements: list[Statement], leaving: set[Value], spmd: Spmd | None) -> Any:
        """Doing cheap work again spares the common path from holding every operand in a register until the end."""
        needed, inside, again = set(names_in(operand)), bound_in(statements), []
        for each in reversed(statements):
            if isinstance(each, Compute):
                is_cheap = self.target.cycles(each.node) < WORTH_SKIPPING and leaving.isdisjoint(each.results)
            else:
                is_cheap = spmd is not None and isinstance(each, Load) and inside.isdisjoint(each.reads())
            if is_cheap and not needed.isdisjoint(each.outputs):
                needed.update(each.reads())
                again.append(each)
        new = {x: Register(dtype_of(x)) for each in again for x in each.outputs}
        self.b.add(*(each.renamed(new) for each in reversed(again)))
        return substitute(operand, new)


def _redone(steps: list[Compute], risky: list[Compute], status: Status) -> tuple[tuple[Redo, ...], tuple[Operand, ...]]:
    """The risky steps and all that they need of the others, and the operands that come from elsewhere."""
    chosen = backward_slice(tuple(steps), (x for step in risky for x in step.results))
    made = [x for step in chosen for x in step.results]
    operands = (x for step in chosen for x in (*step.inputs, step.mask) if x is not None)
    given = {_key(x): x for x in operands if not (isinstance(x, Value) and x in made)}
    places = {key: k for k, key in enumerate((*given, *made))}
    redone = (
        Redo(
            step.node,
            tuple(places[_key(x)] for x in step.inputs),
            None if step.mask is None else places[_key(step.mask)],
            status.site_of(step.node) if step in risky else None,
        )
        for step in chosen
    )
    return tuple(redone), tuple(given.values())


def _key(operand: Operand) -> Hashable:
    return operand if isinstance(operand, Value) else spelling(operand)


def _is_pure(statement: Statement) -> bool:
    is_total = isinstance(statement, Let) and isinstance(statement.value, Expr) and statement.value.fn is Fn.TOTAL
    return isinstance(statement, _PURE) and not is_total


def _is_rounded(reduction: Reduction) -> bool:
    return reduction.method in (Method.ROUNDED, Method.COMPENSATED)


def _casts_complex(step: Compute) -> bool:
    return step.node.op is Op.CAST and dtype_of(step.inputs[0]).kind == "c"


def _has_idle_lanes(kernel: Kernel) -> bool:
    """Whether something that can warn is computed for elements that `where` or a mask then leaves out."""
    terms = kernel.all_terms()
    choices = (x.operands[1:] if x.node and x.node.op is Op.WHERE else [x] * bool(x.mask) for x in terms)
    idle = in_order((x for each in choices for x in each), {x for x in terms if x.kind is TermKind.REDUCE})
    return any(x.axes and term_can_warn(x) for x in idle)
