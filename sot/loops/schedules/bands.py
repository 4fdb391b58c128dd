"""Two loops, one directly inside the other, whose iterations may be run in another order, a band of rows at a time.

Lower rows are begun early, so a band has no commit point within it, and nothing in the loops may be able to fail.
"""

from collections.abc import Callable
from typing import Protocol

from sot.graph import Op, Operand
from sot.loops.analysis.dependences import runs_to_its_end
from sot.loops.analysis.places import resolved
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Launch
from sot.loops.ir.operands import INDEX, Arithmetic, Expr, Variable, bare, same, select
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, bound_in, rewrite, roots_written, walk
from sot.loops.ir.statements import (
    Assign,
    Block,
    Charge,
    Compute,
    For,
    If,
    Let,
    Load,
    Spmd,
    Statement,
    Store,
    Try,
    is_op,
)
from sot.loops.ir.target import Target
from sot.loops.schedules.plans import Unsuited
from sot.loops.schedules.stretches import before_safepoint, hoisted, without_safepoint

_MOST_STATEMENTS = 200


class LoopPair:
    def __init__(self, outer: For, program: Program, applies: Operand = True) -> None:
        """Raises `Unsuited` unless the loop is the outer one of such a pair."""
        *prefix, inner = without_safepoint(outer.body) or (outer,)
        if not isinstance(inner, For) or inner is outer or not (_is_plain(outer) and _is_plain(inner)):
            raise Unsuited
        ranges, aliases = program.ranges, program.aliases
        #: Where the pair stands for another loop, whether it does so in this call.
        self.applies = applies
        self.outer, self.prefix, self.inner = outer, tuple(prefix), inner
        self.row, self.column, self.inside = outer.index, inner.index, {outer.index, *bound_in(outer.body)}
        #: How many iterations the inner loop has, if that is positive.
        self.width = ranges.length(inner.stop)
        #: All that one element needs.
        self.body = (*prefix, *without_safepoint(inner.body))
        everything = list(walk(self.body))
        if sum(not isinstance(each, Let | Assign) for each in everything) > _MOST_STATEMENTS:
            raise Unsuited
        if not self.inside.isdisjoint(self.width.atoms()) or not all(map(_is_scalar, everything)):
            raise Unsuited
        written = roots_written(inner.body, aliases)
        if any(x.writes() or (isinstance(x, Load) and aliases.roots(x.element.array) & written) for x in walk(prefix)):
            raise Unsuited
        if before_safepoint(outer) is None:
            raise Unsuited
        self.touched = [resolved(each.element, ranges) for each in everything if isinstance(each, Load | Store)]
        stores = (each for each in everything if isinstance(each, Store))
        self.stored = list(dict.fromkeys(resolved(each.element, ranges) for each in stores))

    def may_fail(self, target: Target) -> bool:
        return any(target.may_fail(each) for each in walk(self.body) if isinstance(each, Compute))


def _is_scalar(statement: Statement) -> bool:
    return isinstance(statement, Load | Store | If | Compute | Let | Assign) or is_op(statement, Op.VIEW, Op.TRANSPOSE)


def _is_plain(loop: For) -> bool:
    return loop.cost is not None and not loop.is_remainder and not loop.carried and runs_to_its_end(loop)


class Band(Protocol):
    """A form in lanes for some rows. The ordinary loop does what lies before `start`, and after where it stops."""

    pair: LoopPair
    #: How many columns each row is behind the one above it, and the top row's column in the first round.
    lag: int
    start: int

    def height(self, rows: Expr, width: Arithmetic) -> tuple[Operand, Operand]:
        """How many of the rows that are left to take next, and whether the lanes are for them."""

    def advance(self, b: Builder, top: Arithmetic, height: Arithmetic, column: Variable, width: Arithmetic) -> None:
        """Moves the top row's `column` on, until too few are left or a round fails."""


def in_bands(program: Program, band_of: Callable[[For], Band | None]) -> Program:
    def rule(loop: Statement, around: Around) -> Block | None:
        if not isinstance(loop, For):
            return (loop,) if isinstance(loop, Launch | Spmd) else None
        if not (band := band_of(loop)):
            return None
        b = Builder()
        b.branch(band.pair.applies, _banded(band), [loop])
        return b.block

    return rewrite(program, rule)


def _banded(band: Band) -> Block:
    """One copy of the ordinary loop does first the corner left of the lanes' part, and then all right of it."""
    b, pair = Builder(), band.pair
    outer, inner = pair.outer, pair.inner
    assert outer.cost and inner.cost
    row, width = b.variable(outer.start, "row"), b.let(same(pair.width).max(0), "width")
    with b.repeating(row < outer.stop):
        top, done = b.register(row, "top"), b.variable(0, "done")
        b.add(*hoisted(outer, top, outer.cost.weight))
        height, is_wide = map(b.let, band.height(same(outer.stop) - top, width), ("height", "is_wide"))
        with b.counting((~is_wide).to(INDEX), 2, "side") as side:
            end = b.let(select(side.eq(0), band.start, width + height * band.lag), "end")
            with b.counting(0, b.let(select(done < end, height, 0), "rows"), "depth") as depth:
                b.add(Let(pair.row, top + depth), *pair.prefix)
                start = bare(b.let((done - depth * band.lag).max(0), "start"))
                stop = bare(b.let((end - depth * band.lag).min(width), "stop"))
                b.add(inner.but(start=start, stop=stop, body=without_safepoint(inner.body), is_remainder=True))
            with b.when(side.eq(0)):
                b.set(done, end)
                with b.apart() as attempt:
                    band.advance(b, top, height, done, width)
                b.add(Try(tuple(attempt)))
        b.add(Charge(height * width * inner.cost.weight))
        b.set(row, top + height)
    return b.block
