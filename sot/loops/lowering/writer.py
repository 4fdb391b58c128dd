"""Adds nodes to a graph that has been traced."""

import operator
from collections.abc import Callable
from typing import Any

from sot.graph import BOOL, INT, Exit, Node, Op, Operand, Type, Value
from sot.graph.attrs import NO_ATTRS, Attrs, DimAttrs, PythonAttrs


class Writer:
    """New nodes, which leave by one exit."""

    def __init__(self, like: Node, exit: Exit | None = None) -> None:
        self.exit, self.location, self.nodes = exit or like.exit, like.location, list[Node]()

    def add(self, op: Op, inputs: list[Operand], kind: Type, attrs: Attrs = NO_ATTRS) -> Value:
        exit = None if op in (Op.DIM, Op.SELECT, Op.VIEW) else self.exit
        self.nodes.append(Node(op, inputs, [Value(kind)], attrs, [], exit, self.location))
        return self.nodes[-1].output

    def size(self, array: Value, axis: int) -> Value:
        return self.add(Op.DIM, [array], INT, DimAttrs(axis))

    def number(self, fn: Callable[..., Any], *inputs: Operand) -> Value:
        return self.add(Op.PYTHON, list(inputs), INT, PythonAttrs(fn))

    def only_if(self, number: Operand, low: Operand, high: Operand) -> Value:
        """The number if `low <= high`, and else 0."""
        return self.add(Op.SELECT, [self.add(Op.PYTHON, [low, high], BOOL, PythonAttrs(operator.le)), number, 0], INT)
