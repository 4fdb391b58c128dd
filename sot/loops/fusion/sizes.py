"""The sizes of arrays with their products multiplied out, so that fusion can tell which loops and addresses agree."""

import operator
from collections.abc import Sequence

from sot.graph import INT, ArrayType, Node, Op, Value, type_of
from sot.graph.integers import Integers
from sot.graph.layout import is_one
from sot.graph.polynomials import ZERO, Poly, product
from sot.loops.ir.operands import Measure, Ref
from sot.loops.ir.program import Program
from sot.loops.ir.statements import Compute, Statement

_DEGREE = 6


class Sizes(Integers):
    """It learns as fusion goes through a block, so that an equality counts only after the check that shows it."""

    def __init__(self, program: Program) -> None:
        super().__init__(_DEGREE)
        self._defined, self.hints = program.defined, program.hints
        #: For a reshape that only splits axes, or adds and drops those of size 1: the new axes of each old one.
        self.factors: dict[Node, tuple[tuple[int, ...], ...]] = {}
        for statement in program.guards:
            self.take_in(statement)
        for node in program.graph.body.walk():
            if node.op is Op.PYTHON:
                self._define(node)
            elif node.op is Op.RESHAPE:
                self._factor(node)

    def take_in(self, statement: Statement) -> None:
        """After it has run."""
        if isinstance(statement, Compute) and statement.node.op is Op.CHECK:
            test = x.node if isinstance(x := statement.inputs[0], Value) else None
            if test and test.op is Op.PYTHON and test.fn is operator.eq and _on_ints(test):
                self.equate(*test.inputs)
        elif isinstance(statement, Compute) and statement.node.op is Op.PYTHON:
            self._define(statement.node)

    def is_transparent(self, node: Node) -> bool:
        """Whether this is a view whose indices follow from its operand's by sums and products."""
        return node.op in (Op.VIEW, Op.TRANSPOSE, Op.BROADCAST) or node in self.factors

    def shape(self, array: Value) -> tuple[Poly, ...]:
        return tuple(
            self.form(size) if type(size) is int or size in self._defined else Poly.of(Measure(array, axis))
            for axis, size in enumerate(array.array.shape)
        )

    def strides(self, array: Value) -> tuple[Poly, ...]:
        """In bytes. An axis with one element gets 0."""
        if not isinstance(kind := array.type, ArrayType):
            return ()
        shape, strides, step = self.shape(array), list(Ref.of(array, ()).strides), Poly.of(kind.dtype.itemsize)
        for axis in kind.layout.order[::-1][: kind.layout.packed]:
            strides[axis], step = step, step * shape[axis]
        return tuple(strides)

    def _define(self, node: Node) -> None:
        if _on_ints(node) and (form := self.combine(node.fn, node.inputs)):
            self.sums[node.output] = form

    def _factor(self, node: Node) -> None:
        old, new = (
            {axis: size for axis, size in enumerate(self.shape(x)) if not is_one(x.array.shape[axis])}
            for x in (node.inputs[0], node.output)
        )
        groups = factorise(list(old.values()), list(new.values()))
        if groups is not None and (len(old) == len(new) or node.inputs[0].array.is_c_contiguous):
            self.factors[node] = tuple(tuple(list(new)[k] for k in group) for group in groups)


def _on_ints(node: Node) -> bool:
    return all(type_of(x) == INT for x in node.inputs)


def flat(index: Sequence[Poly], sizes: Sequence[Poly]) -> Poly:
    """The position of an element in C order."""
    total = ZERO
    for i, size in zip(index, sizes):
        total = total * size + i
    return total


def factorise(coarse: Sequence[Poly], fine: Sequence[Poly]) -> list[range] | None:
    """For each coarse size, the run of fine ones whose product it is."""
    groups, start = [], 0
    for size in coarse:
        stop = next((k for k in range(start + 1, len(fine) + 1) if product(fine[start:k]) == size), None)
        if stop is None:
            return None
        groups.append(range(start, stop))
        start = stop
    return groups if start == len(fine) else None
