"""What can be proved of a finished graph's integers, so that checks of overflow and of indices need not run."""

import operator
from typing import Any

import numpy as np

from sot.graph.integers import Integers, implications, interval_of, limits
from sot.graph.nodes import UNDEF, Block, Graph, Node, Op, Operand, Value, type_of
from sot.graph.polynomials import Poly
from sot.graph.types import BOOL, INT, INT_MAX, INT_MIN

#: No address space holds an axis of more distinct elements, and no `while` loop runs more often.
_LONGEST = 2**56
_AS_OPERATORS: dict[Any, Any] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.negative: operator.neg,
    np.bitwise_and: operator.and_,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
}


def function_of(node: Node) -> Any:
    """The Python function that a node on scalars amounts to, overflow aside."""
    return node.fn if node.op is Op.PYTHON else _AS_OPERATORS.get(node.ufunc)


class Ranges(Integers):
    """One forward walk. Afterwards the forms, bounds and equalities remain, each true wherever its value exists."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        #: The nodes whose integer result always fits, and the `index` nodes that are always in range.
        self.safe: set[Node] = set()
        #: For a `bool`, the forms that are not negative when it is false, and those when it is true.
        self._implies: dict[Value, tuple[list[Poly], list[Poly]]] = {}
        self._inputs = set(graph.inputs)
        with self.scope():
            self._block(graph.guards)
            self._block(graph.body)

    def _given(self, condition: Operand, outcome: bool) -> None:
        for form in self._implies.get(condition, ([], []))[outcome]:
            self.assume(form)

    def _block(self, block: Block) -> None:
        for node in block.nodes:
            if node.op is Op.LOOP:
                self._loop(node)
            elif node.op is Op.COND:
                for outcome, inner in zip((True, False), node.blocks):
                    with self.scope():
                        self._given(node.inputs[0], outcome)
                        self._block(inner)
                for value, *results in zip(node.outputs, *(b.results for b in node.blocks if not b.exits)):
                    self._either(value, results)
                if any(inner.exits for inner in node.blocks):
                    self._given(node.inputs[0], node.blocks[1].exits)
            elif node.op is Op.CHECK:
                self._given(node.inputs[0], True)
            elif len(node.outputs) == 1:
                self._node(node, node.outputs[0])

    def _loop(self, node: Node) -> None:
        (body,), count = node.blocks, node.inputs[0]
        index = body.params[0]
        with self.scope():
            self.count_up(index, _LONGEST + 1 if count == INT_MAX else count)
            for param, initial, following in zip(body.params[1:], node.inputs[1:], body.results[1:]):
                if initial is not UNDEF:
                    self._carried(param, initial, following, index)
            self._block(body)

    def _carried(self, param: Value, initial: Operand, following: Operand, index: Value) -> None:
        if (step := _step(param, following)) is not None:
            self.sums[param] = self.form(initial).plus(self.form(index), step)
            (low, high), reach = self.interval(initial), step * self.interval(index)[1]
            self.bounds[param] = max(low + min(reach, 0), INT_MIN), min(high + max(reach, 0), INT_MAX)
        elif (fn := _scaling(param, following)) and self.interval(initial)[0] >= 0:
            low, high = self.interval(initial)
            self.bounds[param] = (low, INT_MAX) if fn in (operator.mul, operator.lshift) else (0, high)

    def _either(self, value: Value, operands: list[Operand]) -> None:
        if limits(value.type) and operands and all(isinstance(x, Value | int | np.integer) for x in operands):
            lows, highs = zip(*map(self.interval, operands))
            self.bounds[value] = min(lows), max(highs)

    def _same(self, value: Value, operand: Operand) -> None:
        self.sums[value], self.bounds[value] = self.form(operand), self.interval(operand)
        if type_of(operand) == value.type:
            self.equals[value] = operand

    def _node(self, node: Node, result: Value) -> None:
        inputs, fn = node.inputs, function_of(node)
        integers = all(limits(type_of(x)) for x in inputs)
        if node.op is Op.DIM:
            kind, is_input = inputs[0].array, inputs[0] in self._inputs
            spread = node.as_dim.axis in kind.layout.order and (kind.ndim == 1 or (is_input and 0 not in kind.shape))
            self.bounds[result] = 2 * is_input, _LONGEST if spread else INT_MAX
        elif node.op is Op.INDEX:
            self._index(node, *inputs)
        elif node.op is Op.SELECT:
            if type(outcome := self.equals.get(inputs[0])) is bool and limits(result.type):
                self._same(result, inputs[2 - outcome])
            else:
                self._either(result, inputs[1:])
        elif node.op is Op.CAST and integers and (room := limits(result.type)):
            low, high = self.interval(inputs[0])
            if room[0] <= low and high <= room[1]:
                self.safe.add(node)
                self._same(result, inputs[0])
        elif fn and integers and limits(result.type):
            self._arithmetic(node, fn, result)
        elif fn and integers and len(inputs) == 2:
            self._comparison(fn, result, *map(self.form, inputs))
        elif (node.op is Op.CAST or fn in (operator.truth, operator.not_)) and inputs[0] in self._implies:
            false, true = self._implies[inputs[0]]
            if result.type == BOOL:
                self._implies[result] = (true, false) if fn is operator.not_ else (false, true)

    def _index(self, node: Node, index: Operand, size: Operand) -> None:
        result, form, last = node.output, self.form(index), self.form(size) - 1
        if self.holds(form):
            self._same(result, index)
            if self.holds(last - form):
                self.safe.add(node)
        low, high = self.interval(result)
        self.bounds[result] = max(low, 0), min(high, self.interval(size)[1] - 1)
        if node not in self.safe:
            self.assume(last - self.form(result))
        if result not in self.equals:
            self.assume(last - form)
            self.assume(form + self.form(size))

    def _comparison(self, fn: Any, result: Value, a: Poly, b: Poly) -> None:
        false, true = self._implies[result] = implications(fn, a, b)
        if result.type == BOOL and false and true and (self.holds(true[0]) or self.holds(false[0])):
            self.equals[result] = self.holds(true[0])

    def _arithmetic(self, node: Node, fn: Any, result: Value) -> None:
        room = limits(result.type)
        assert room
        if len(node.inputs) > 2:
            return
        a, b = [0, *node.inputs][-2:]
        if fn in (min, max):
            self._extreme(fn, result, a, b)
            return
        low, high = interval_of(fn, self.interval(a), self.interval(b)) or (room[0] - 1, room[1] + 1)
        form = self.combine(fn, node.inputs)
        above = low >= room[0] or (form and self.holds(form - room[0]))
        if above and (high <= room[1] or (form and self.holds(-form + room[1]))):
            self.safe.add(node)
        elif node.op is not Op.PYTHON:
            return
        signs = [self.form(a), self.form(b)] if fn is operator.mul and not form else [form]
        if low < 0 <= high and all(each and self.holds(each) for each in signs):
            low = 0
        self.bounds[result] = max(low, room[0]), min(high, room[1])
        if form:
            self.sums[result] = form
        elif fn is operator.mod and self.interval(b)[0] >= 0:
            self.assume(self.form(b) - self.form(result) - 1)
        elif fn in (operator.floordiv, operator.rshift) and low >= 0 and self.interval(a)[0] >= 0:
            self.assume(self.form(a) - self.form(result))
        self.note_length(result, fn, a, self.interval(b))

    def _extreme(self, fn: Any, result: Value, a: Operand, b: Operand) -> None:
        sign = 1 if fn is max else -1
        for winner, loser in ((a, b), (b, a)):
            if self.holds((self.form(winner) - self.form(loser)) * sign):
                self._same(result, winner)
                return
        (a_low, a_high), (b_low, b_high) = self.interval(a), self.interval(b)
        self.bounds[result] = fn(a_low, b_low), fn(a_high, b_high)
        for x in (a, b):
            self.assume((self.form(result) - self.form(x)) * sign)
        self.note_length(result, fn, a, self.interval(b))


def _step(param: Value, following: Operand) -> int | None:
    """The constant that an iteration adds to a Python int that the loop carries."""
    node = following.node if isinstance(following, Value) and param.type == INT else None
    sign = {operator.add: 1, operator.sub: -1}.get(node.as_python.fn) if node and node.op is Op.PYTHON else None
    return sign * node.inputs[1] if node and sign and node.inputs[0] is param and type(node.inputs[1]) is int else None


def _scaling(param: Value, following: Operand) -> Any:
    """The function by which an iteration multiplies or divides such an int by a positive constant, if it does."""
    node = following.node if isinstance(following, Value) and param.type == INT else None
    fn = node.fn if node and node.op is Op.PYTHON else None
    if not node or fn not in (operator.mul, operator.lshift, operator.floordiv, operator.rshift):
        return None
    a, b = node.inputs[:: -1 if fn is operator.mul and node.inputs[1] is param else 1]
    return fn if a is param and type(b) is int and b > 0 else None
