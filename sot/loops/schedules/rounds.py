"""One round of a plan, as an `Spmd` that can fail without a trace: what it stores waits in variables until its end."""

from collections.abc import Iterator

from sot.graph import Operand, ScalarType
from sot.graph.nodes import MIDWAY
from sot.graph.polynomials import ZERO
from sot.loops.analysis.places import byte_range, overlap
from sot.loops.ir.builder import Builder
from sot.loops.ir.operands import INDEX, Expr, Fn, Ref, Register, Variable, expr, same, select
from sot.loops.ir.rewriting import Around, rewrite_block, rewrite_inside, walk
from sot.loops.ir.statements import (
    Addends,
    Assign,
    Block,
    Fail,
    For,
    If,
    Let,
    Load,
    Safepoint,
    ScatterAdd,
    Spmd,
    Statement,
    Store,
    Update,
)
from sot.loops.schedules.plans import Plan


class Round:
    def __init__(self, plan: Plan, certain: Block | None = None) -> None:
        """The stores that lie directly in `certain`, or else in the plan's body, are sure to happen."""
        self.plan, self.b = plan, Builder()
        #: For the stored elements, what they hold now, and in which lanes they have been written, if not in all.
        self.held: dict[Ref, Variable] = {}
        self._written: dict[Ref, Variable] = {}
        self._certain = {each.element for each in certain or plan.body if isinstance(each, Store)}
        #: Where the first lane is of each element that must be shown to lie apart from another.
        self._starts = {x: self.b.variable(0, "start") for x in dict.fromkeys(x for pair in plan.tests for x in pair)}
        self._addends = {update: self._idle(update) for update in plan.updates}
        self._is_due = self.b.variable(False, "is_due") if plan.updates else None

    def spmd(self, repeated: Operand = 0) -> Spmd:
        """So many lanes at its start stand for iterations that are over, and store nothing."""
        plan, b, commit = self.plan, self.b, Builder()
        for statement in plan.body:
            for inner in walk([statement]):
                if isinstance(inner, Load | Store) and plan.spots[inner.element].is_stored:
                    self._open(inner.element, statement)
            b.add(*rewrite_block((statement,), self._rule))
        for pair in plan.tests:
            b.fail_if(overlap(*(_bytes(plan, x, self._starts[x]) for x in pair)))
        commit.branch(self._is_due or False, [ScatterAdd(tuple(self._addends.values()))])
        with commit.when(same(repeated) > 0, rare=True):
            is_new = expr(Fn.LANE_NUMBERS, lanes=plan.lanes) >= repeated
            for x, held in self.held.items():
                if written := self._written.get(x):
                    commit.set(written, written & is_new)
                else:
                    commit.set(held, select(is_new, held, commit.load(x)))
        commit.add(*(Store(x, (held,), mask=self._written.get(x)) for x, held in self.held.items()))
        return Spmd(plan.lanes, plan.steps, b.block, commit.block, plan.carried, register_lanes=plan.register_lanes)

    def _idle(self, update: Update) -> Addends:
        """A lane that is off adds zero to a spare zero."""
        b, lanes, zero = self.b, self.plan.lanes, update.element.dtype.type(0)
        spare = Ref.at(b.stack(zero.dtype, 1, "spare"))._replace(group=update.element.group)
        b.add(Store(spare, (zero,)))
        addresses = b.variable(spare.address.to(INDEX), "addresses", lanes)
        return Addends(addresses, b.variable(zero, "amounts", lanes), update.ufunc, spare.group)

    def _open(self, element: Ref, statement: Statement) -> None:
        """Before the statement of the body itself in which it is first touched."""
        if element not in self.held:
            b, lanes = self.b, self.plan.lanes
            self.held[element] = held = Variable(ScalarType(element.dtype), lanes, "held")
            if not isinstance(statement, Store):
                b.add(Load(name := Register(element.dtype), element, is_checked=bool(statement.NESTS)))
                b.set(held, name)
            if element not in self._certain:
                self._written[element] = b.variable(False, "written", lanes)
            b.add(*self._located(element))

    def _located(self, element: Ref) -> Block:
        start = self._starts.get(element)
        return (Assign((start,), (expr(Fn.LANE, element.address.to(INDEX), 0),)),) if start else ()

    def _rule(self, statement: Statement, around: Around) -> Block | None:
        match statement:
            case Load(name, element) if element in self.held:
                return (Let(name, self.held[element]),)
            case Load(_, element):
                return statement, *self._located(element)
            case Store(element, values) if element in self._written:
                return (Assign((self.held[element], self._written[element]), (*values, True)),)
            case Store(element, values):
                return (Assign((self.held[element],), values),)
            case Update(element, amount) if self._is_due:
                addresses, amounts, *_ = self._addends[statement]
                first = Ref.of(element.array, (ZERO,) * len(element.indices)).address.to(INDEX)
                address = sum((same(i) * stride for i, stride in zip(element.indices, element.strides)), first)
                return (Assign((addresses, amounts, self._is_due), (address, amount, True)),)
            case Safepoint(work=work):
                # Nothing that the exit needs is in place, so the ordinary loop has to poll again.
                return (Safepoint(MIDWAY, None, work * (self.plan.lanes // 2)),)
            case If() if any(isinstance(each, Update) for each in walk([statement])):
                return (rewrite_inside(statement, self._rule).but(skips=True),)
            case For():
                return (rewrite_inside(statement, self._rule).but(cost=None),)
        return None


def early_tests(plan: Plan) -> Iterator[Fail]:
    """For before the first round, once the plan's indices are bound."""
    for pair in plan.early_tests:
        yield Fail(overlap(*(_bytes(plan, x, x.address.to(INDEX)) for x in pair)))


def _bytes(plan: Plan, element: Ref, start: Operand) -> tuple[Expr, Expr]:
    return byte_range(start, [(plan.spots[element].stride or ZERO) * (plan.lanes - 1)], element.dtype.itemsize)
