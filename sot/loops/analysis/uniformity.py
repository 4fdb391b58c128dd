"""How the values of some iterations differ, if each iteration has a lane."""

import enum
import operator
from collections.abc import Iterable, Mapping, Sequence

from sot.graph import Node, Op, Operand, Value
from sot.graph.polynomials import ZERO, Poly
from sot.graph.ranges import function_of
from sot.loops.analysis.fp_errors import heeded
from sot.loops.ir.operands import (
    ACROSS_LANES,
    INDEX,
    Expr,
    Ref,
    Register,
    Variable,
    dtype_of,
    growth,
    is_array,
    lanes_of,
    poly,
)
from sot.loops.ir.statements import Assign, Block, Compute, For, If, Let, Unpack

_LARGEST_STEP = 2**32


class Spread(enum.IntEnum):
    UNIFORM = 0
    #: An integer that grows by a constant step.
    AFFINE = 1
    VARYING = 2
    #: It depends on what the loop carries, so it is computed lane by lane after everything else.
    SERIAL = 3


class Uniformity:
    def __init__(self, body: Block, steps: Mapping[Value, int], carried: Iterable[Variable] = ()) -> None:
        self.steps = dict(steps)
        self._spreads = dict.fromkeys(steps, Spread.AFFINE) | dict.fromkeys(carried, Spread.SERIAL)
        #: Whether any work needs what the loop carries.
        self.is_serial = False
        self._block(body)

    def of(self, *operands: Operand) -> Spread:
        return max(map(self._of, operands), default=Spread.UNIFORM)

    def _of(self, x: Operand) -> Spread:
        if isinstance(x, Value):
            return self._spreads.get(x, Spread.VARYING if lanes_of(x) > 1 else Spread.UNIFORM)
        if isinstance(x, Expr):
            return Spread.UNIFORM if x.fn in ACROSS_LANES else _widened(self.of(*x.operands, *[_WIDE] * (x.lanes > 1)))
        if isinstance(x, Ref):
            spread = self.of(*x.atoms())
            return Spread.UNIFORM if spread is Spread.AFFINE and x.distance(self.steps) == ZERO else _widened(spread)
        return self.of(*x.atoms()) if isinstance(x, Poly) else Spread.UNIFORM

    def step(self, operand: Operand) -> int:
        return self.steps.get(operand, 0) if isinstance(operand, Value) else 0

    def _block(self, block: Block) -> None:
        for statement in block:
            match statement:
                case Let(name, value):
                    is_sum = isinstance(value, Value | Poly) and self.of(value) is Spread.AFFINE
                    self._define([name], self.of(value), growth(poly(value), self.steps).constant if is_sum else None)
                case Compute(node, inputs, results):
                    spread = self.of(*inputs, statement.mask)
                    self._define(results, spread, self._affine_step(node, inputs) if spread is Spread.AFFINE else None)
                    self.is_serial |= spread is Spread.SERIAL
                case If(condition, merges=merges):
                    self._if(statement, self.of(condition), merges)
                case For(body=body, carried=carried):
                    self._define(carried, Spread.VARYING)
                    self._block(body)
                case Unpack(name):
                    self._define([name], Spread.VARYING)
                case _ if statement.BINDS:
                    self._define(statement.outputs, self.of(*(getattr(statement, name) for name in statement.READS)))

    def _if(self, statement: If, condition: Spread, merges: tuple[Variable, ...]) -> None:
        for arm in statement.blocks:
            self._block(arm)
        given = [last.values for arm in statement.blocks for last in arm[-1:] if merges and isinstance(last, Assign)]
        for variable, *values in zip(merges, *given):
            self._define([variable], max(condition, self.of(*values)))
        self.is_serial |= max(condition, self.of(*merges)) is Spread.SERIAL

    def _define(self, names: Iterable[Value], spread: Spread, step: int | None = None) -> None:
        for name in names:
            is_affine = spread is Spread.AFFINE and step is not None and abs(step) <= _LARGEST_STEP
            self._spreads[name] = spread if is_affine else _widened(spread)
            if is_affine and step is not None:
                self.steps[name] = step

    def _affine_step(self, node: Node, inputs: Sequence[Operand]) -> int | None:
        """An index or a remainder counts as its operand: where that is out of range, the lanes fail."""
        if not node.outputs or any(is_array(x) or dtype_of(x) != INDEX for x in (*node.inputs, *node.outputs)):
            return None
        if node.op is Op.UFUNC and not (node.as_ufunc.operator and heeded(node.errors)):
            return None
        fn, (a, b) = function_of(node), [0, *inputs][-2:]
        if node.op is Op.INDEX or (fn is operator.mod and isinstance(b, Value)):
            return self.step(a) if self.of(b) is Spread.UNIFORM else None
        if node.op is Op.CAST or fn is operator.add:
            return self.step(a) + self.step(b)
        if fn in (operator.sub, operator.neg):
            return self.step(a) - self.step(b)
        if fn is operator.mul and not (isinstance(a, Value) and isinstance(b, Value)):
            return self.step(a) * int(b) if isinstance(a, Value) else self.step(b) * int(a)
        return None


_WIDE = Register(lanes=2)


def _widened(spread: Spread) -> Spread:
    return Spread.VARYING if spread is Spread.AFFINE else spread
