"""Outer-loop vectorisation: a loop that works on one column after another does several at once, one in each lane.

In a loop over `a[:, j] -= q * (q @ a[:, j])` the elements of a column lie far apart, and those of neighbouring columns
side by side. A round first computes all that its iterations would, and stores nothing. If no check has failed and every
result is finite, it then stores. Otherwise the ordinary loop takes over, with the same bits.
"""

import operator
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

from sot.graph import Node, Op, Operand, Value
from sot.graph.attrs import NO_ATTRS
from sot.graph.nodes import MIDWAY
from sot.graph.polynomials import ONE, ZERO, Poly
from sot.loops.analysis.dependences import runs_to_its_end
from sot.loops.analysis.places import byte_range, overlap, resolved
from sot.loops.analysis.uniformity import Spread, Uniformity
from sot.loops.analysis.vector_width import estimate
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel, Launch
from sot.loops.ir.operands import (
    Expr,
    Fn,
    Measure,
    Ref,
    Register,
    axis,
    bare,
    dtype_of,
    expr,
    growth,
    is_counted,
    poly,
    same,
    select,
    substitute,
)
from sot.loops.ir.products import DOT_CHAINS, LONGEST_DOT
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, bound_in, rewrite
from sot.loops.ir.statements import (
    Block,
    Compute,
    For,
    Let,
    Load,
    Primitive,
    Safepoint,
    Spmd,
    Statement,
    Store,
    Try,
    Watch,
    is_op,
)
from sot.loops.ir.target import Target
from sot.loops.kernels.steps import Steps
from sot.loops.schedules.plans import Unsuited, is_light_map
from sot.loops.schedules.stretches import without_safepoint

_MOST_STATEMENTS = 60
#: From so many registers' worth of columns on, a round takes two.
_WIDE = 12
#: The counter along a column.
_ROW = axis(0)


def vectorize_outer(program: Program, target: Target) -> Program:
    def rule(loop: Statement, around: Around) -> Block | None:
        if isinstance(loop, Launch | Spmd):
            return (loop,)
        if not isinstance(loop, For) or not loop.cost or loop.is_remainder or loop.carried:
            return None
        if len(loop.body) > _MOST_STATEMENTS or not runs_to_its_end(loop):
            return None
        try:
            return _Columns(loop, program, target).block()
        except Unsuited:
            return None

    return rewrite(program, rule)


class _Access(NamedTuple):
    element: Ref
    #: How many values `_ROW` takes, or None for a single element.
    length: Operand
    #: The position of its statement in the body.
    turn: int
    stores: bool = False


class _Columns:
    def __init__(self, loop: For, program: Program, target: Target) -> None:
        self.loop, self.program, self.target = loop, program, target
        self.body, self.commit, self.accesses = Builder(), Builder(), list[_Access]()
        self.inside = bound_in(loop.body)
        arrays = [x for each in loop.body if isinstance(each, Launch) or is_op(each, Op.MATMUL) for x in each.reads()]
        sizes = {dtype_of(x).itemsize for x in arrays if dtype_of(x).kind == "f"}
        if not sizes:
            raise Unsuited
        self.register_lanes = target.vector_bytes // max(sizes)
        count = estimate(program.ranges.length(loop.stop), program.hints) or 0
        self.lanes = self.register_lanes * (2 if count >= _WIDE * self.register_lanes else 1)
        #: The lanes that the round before has not done, and what the single elements that have been stored hold.
        self.is_new, self.held = Register(dtype_of(True), self.lanes, "is_new"), dict[Ref, Operand]()
        self.turn = 0

    def block(self) -> Block:
        """The last round overlaps the one before."""
        b, loop, lanes = Builder(), self.loop, self.lanes
        spmd, position = self.spmd(), b.variable(loop.start, "position")
        with b.apart() as attempt, b.repeating(position < loop.stop):
            b.add(Let(loop.index, position.min(same(loop.stop) - lanes)))
            b.add(Let(self.is_new, expr(Fn.LANE_NUMBERS, lanes=lanes) >= position - loop.index), spmd)
            b.set(position, same(loop.index) + lanes)
        b.branch(same(loop.stop) - loop.start >= lanes, [Try(tuple(attempt))])
        b.add(loop.but(start=b.register(position, "start"), is_remainder=True, is_entered=False))
        return b.block

    def spmd(self) -> Spmd:
        for statement in without_safepoint(self.loop.body):
            self.add(statement)
            self.turn += 1
        spreads = Uniformity(self.body.block, {self.loop.index: 1})
        self.require_gain(spreads)
        for store in (x for x in self.accesses if x.stores):
            for other in self.accesses:
                self.separate(store, other, spreads.steps)
        work = sum((poly(x.length) for x in self.accesses if x.length is not None), ONE) * self.lanes
        # Nothing that the loop's exit needs is in place, so the ordinary loop has to poll again.
        self.body.add(Safepoint(MIDWAY, None, work))
        steps = {self.loop.index: 1}
        return Spmd(self.lanes, steps, self.body.block, self.commit.block, register_lanes=self.register_lanes)

    # The statements of an iteration.

    def add(self, statement: Statement) -> None:
        match statement:
            case Compute() | Let() if not any(map(is_counted, statement.outputs)):
                self.body.add(statement)
            case Load(name, given):
                element = self.touch(given, None)
                self.body.add(Let(name, self.held[element]) if element in self.held else Load(name, element))
            case Store(given, (value,)):
                self.held[element := self.touch(given, None, stores=True)] = value
                self.store(element, value)
            case Primitive(node) if node.op is Op.MATMUL:
                self.dot(node)
            case Launch(kernel):
                self.map(kernel)
            case _ if not is_op(statement, Op.VIEW, Op.TRANSPOSE):
                raise Unsuited

    def touch(self, given: Ref, length: Operand, *, stores: bool = False) -> Ref:
        element = resolved(given, self.program.ranges)._replace(group=None)
        if element.array in self.inside or element.dtype.char not in "fd":
            raise Unsuited
        self.accesses.append(_Access(element, length, self.turn, stores))
        return element

    def store(self, element: Ref, value: Operand) -> None:
        b = self.commit
        b.add(Store(element, (b.register(select(self.is_new, value, b.load(element))),)))

    def dot(self, node: Node) -> None:
        """In the order of the routine for two vectors that are not dense."""
        b, (x, y), lanes = self.body, node.inputs[:2], self.lanes
        if node.attrs != NO_ATTRS or (x.array.ndim, y.array.ndim) != (1, 1):
            raise Unsuited
        if not isinstance(size := x.array.shape[0], Value) or not isinstance(y.array.shape[0], Value):
            raise Unsuited
        if size not in self.program.defined and x in self.inside:
            raise Unsuited
        length = bare(Poly.of(size if size in self.program.defined else Measure(x, 0)))
        pair = [self.touch(Ref.of(each, (poly(_ROW),)), length) for each in (x, y)]
        apart = (expr(Fn.ABS, each.distance({_ROW: 1})).ne(each.dtype.itemsize) for each in pair)
        b.fail_if((same(length) > LONGEST_DOT) | ~reduce(operator.or_, apart))
        *chains, rest = (b.variable(x.array.dtype.type(0), "total", lanes) for _ in range(DOT_CHAINS + 1))
        steps = b.register(select(same(length) < 2 * DOT_CHAINS, 0, same(length) // DOT_CHAINS), "steps")
        for totals, start, stop in ((chains, 0, steps), ([rest], b.register(steps * DOT_CHAINS), length)):
            with b.counting(start, stop, "row") as row:
                for k, total in enumerate(totals):
                    factors = [b.load(substitute(each, {_ROW: poly(row) * len(totals) + k})) for each in pair]
                    b.set(total, expr(Fn.MULTIPLY_ADD, *factors, total))
        b.add(Let(node.output, _in_pairs([*map(same, chains)]) + rest), Watch((node.output,)))

    def map(self, kernel: Kernel) -> None:
        if not is_light_map(kernel, self.target) or kernel.collisions:
            raise Unsuited
        terms, length = kernel.all_terms(), bare(kernel.sizes[0])
        for x in kernel.loads():
            self.touch(Steps(kernel, self.body).element(x), length)
        for b in (self.body, self.commit):
            with b.counting(0, length, _ROW):
                (steps := Steps(kernel, b)).compute(terms)
                for x, stored in kernel.stores.items() if b is self.commit else ():
                    self.store(self.touch(steps.element(x), length, stores=True), steps[stored.value])

    # What the lanes need.

    def require_gain(self, spreads: Uniformity) -> None:
        columns = [x for x in self.accesses if x.length is not None]
        if any(spreads.of(*x.element.atoms()) is Spread.VARYING for x in self.accesses):
            raise Unsuited
        if spreads.of(*(x.length for x in columns)) is not Spread.UNIFORM:
            raise Unsuited
        gaps = [x.element.distance(spreads.steps) for x in columns]
        if all(gap == ZERO for gap in gaps) or any(
            gap.constant not in (0, x.element.dtype.itemsize) for x, gap in zip(columns, gaps)
        ):
            raise Unsuited
        for each in self.body.block:
            is_wide = isinstance(each, Compute) and spreads.of(*each.results or each.inputs) is Spread.VARYING
            if isinstance(each, Compute) and is_wide and not self.target.computes(each.node, 2):
                raise Unsuited

    def separate(self, store: _Access, other: _Access, steps: dict[Value, int]) -> None:
        """No lane may touch what another stores, nor load what it has yet to store itself."""
        x, y = store.element, other.element
        if not self.program.aliases.may_share(x.array, y.array):
            return
        pairs = zip(x.indices, y.indices)
        is_own = any(i == j and growth(i, steps).constant and _ROW not in i.atoms() for i, j in pairs)
        if x.array is not y.array or (other is store and not is_own):
            raise Unsuited
        is_forwarded = x == y and store.length is None and other.length is None
        if not (is_own and (other.stores or other.turn <= store.turn or is_forwarded)):
            spans = zip(self.spans(store, steps), self.spans(other, steps))
            self.body.fail_if(reduce(operator.and_, (overlap(*pair) for pair in spans)))

    def spans(self, access: _Access, steps: dict[Value, int]) -> Iterator[tuple[Expr, Expr]]:
        """Along each axis, the indices that a round has."""
        rows = ZERO if access.length is None else poly(access.length) - 1
        for index in access.element.indices:
            first = expr(Fn.LANE, substitute(index, {_ROW: 0}), 0)
            yield byte_range(first, [growth(index, steps) * (self.lanes - 1), index.slope(_ROW) * rows], 1)


def _in_pairs(terms: list[Expr]) -> Expr:
    half = len(terms) // 2
    return _in_pairs(terms[:half]) + _in_pairs(terms[half:]) if half else terms[0]
