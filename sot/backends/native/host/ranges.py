"""What can be proved of a graph's integers, so that checks of overflow and of indices need not run."""

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sot.graph import BOOL, INT, UNDEF, Block, Graph, Node, Op, Operand, ScalarType, Type, Value, type_of
from sot.graph.types import INT_MAX, INT_MIN

Interval: TypeAlias = tuple[int, int]

#: No address space holds an axis of more distinct elements, and no `while` loop runs more often.
_LONGEST = 2**56
_MOST_TERMS = 8
#: How many times a proof may put a bound in place of a value, and how many of a value's bounds it tries.
_DEPTH, _BREADTH = 5, 2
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


class Linear(NamedTuple):
    terms: dict[Value, int]
    offset: int

    def plus(self, other: "Linear | int", factor: int = 1) -> "Linear":
        if isinstance(other, int):
            return Linear(self.terms, self.offset + other * factor)
        terms = dict(self.terms)
        for value, weight in other.terms.items():
            terms[value] = terms.get(value, 0) + weight * factor
        return Linear({value: weight for value, weight in terms.items() if weight}, self.offset + other.offset * factor)

    def without(self, value: Value) -> "Linear":
        return Linear({other: weight for other, weight in self.terms.items() if other is not value}, self.offset)


ZERO = Linear({}, 0)


def limits(kind: Type) -> Interval | None:
    """The range of an integer type."""
    if isinstance(kind, ScalarType) and kind.dtype.kind in "iu":
        size = 1 << 8 * kind.dtype.itemsize
        return (0, size - 1) if kind.dtype.kind == "u" else (-size // 2, size // 2 - 1)
    return (INT_MIN, INT_MAX) if kind == INT else None


def function_of(node: Node) -> Any:
    """The Python function that a node on scalars amounts to, overflow aside."""
    return node.fn if node.op is Op.PYTHON else _AS_OPERATORS.get(node.ufunc)


class Ranges:
    """One forward walk. Each integer is a linear sum of *atoms*, which have an interval and bounds in older atoms."""

    def __init__(self, graph: Graph) -> None:
        #: The nodes whose integer result always fits, and the `index` nodes that are always in range.
        self.safe: set[Node] = set()
        #: Values that always equal an older one, or a constant.
        self.equals: dict[Value, Operand] = {}
        self._forms: dict[Value, Linear] = {}
        self._intervals: dict[Value, Interval] = {}
        #: For each atom and sign, forms that hold that multiple of it and are never negative.
        self._bounds: dict[tuple[Value, int], list[Linear]] = {}
        #: For a `bool`, the forms that are not negative when it is false, and those when it is true.
        self._implies: dict[Value, tuple[list[Linear], list[Linear]]] = {}
        self._clamped: dict[Value, Linear] = {}
        self._learned: list[list[Linear]] = []
        self._inputs = set(graph.inputs)
        self._block(graph.guards)
        self._block(graph.body)

    def interval(self, operand: Operand) -> Interval:
        if not isinstance(operand, Value):
            return int(operand), int(operand)
        return self._intervals.get(operand) or limits(operand.type) or (0, 1)

    def form(self, operand: Operand) -> Linear:
        if not isinstance(operand, Value):
            return Linear({}, int(operand))
        return self._forms.get(operand) or Linear({operand: 1}, 0)

    def length(self, operand: Operand) -> Linear:
        """What a count equals if it is positive."""
        return self._clamped.get(operand) or self.form(operand)

    def _holds(self, form: Linear, depth: int = _DEPTH) -> bool:
        """Whether the form is never negative here."""
        if form.offset + sum(weight * self.interval(x)[weight < 0] for x, weight in form.terms.items()) >= 0:
            return True
        if not form.terms or not depth:
            return False
        newest = max(form.terms, key=lambda value: value.id)
        weight = form.terms[newest]
        bounds = self._bounds.get((newest, 1 if weight > 0 else -1), [])[-_BREADTH:]
        rest = form.without(newest).plus(weight * self.interval(newest)[weight < 0])
        return any(self._holds(form.plus(b, -abs(weight)), depth - 1) for b in bounds) or self._holds(rest, depth - 1)

    def _learn(self, form: Linear) -> None:
        if form.terms:
            common = math.gcd(*form.terms.values())
            form = Linear({value: weight // common for value, weight in form.terms.items()}, form.offset // common)
            newest = max(form.terms, key=lambda value: value.id)
            if abs(form.terms[newest]) == 1:
                bounds = self._bounds.setdefault((newest, form.terms[newest]), [])
                bounds.append(form)
                self._learned.append(bounds)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        mark = len(self._learned)
        yield
        while len(self._learned) > mark:
            self._learned.pop().pop()

    def _assume(self, condition: Operand, outcome: bool) -> None:
        for form in self._implies.get(condition, ([], []))[outcome]:
            self._learn(form)

    def _block(self, block: Block) -> None:
        for node in block.nodes:
            if node.op is Op.LOOP:
                self._loop(node)
            elif node.op is Op.COND:
                for outcome, inner in zip((True, False), node.blocks):
                    with self._scope():
                        self._assume(node.inputs[0], outcome)
                        self._block(inner)
                for value, *results in zip(node.outputs, *(b.results for b in node.blocks if not b.exits)):
                    self._either(value, results)
                if any(inner.exits for inner in node.blocks):
                    self._assume(node.inputs[0], node.blocks[1].exits)
            elif node.op is Op.CHECK:
                self._assume(node.inputs[0], True)
            elif len(node.outputs) == 1:
                self._node(node, node.outputs[0])

    def _loop(self, node: Node) -> None:
        (body,), count = node.blocks, node.inputs[0]
        index = body.params[0]
        self._intervals[index] = 0, max(self.interval(count)[1] - 1, 0)
        if count == INT_MAX:
            self._intervals[index] = 0, _LONGEST
        for param, initial, following in zip(body.params[1:], node.inputs[1:], body.results[1:]):
            if (step := _step(param, following)) is not None and initial is not UNDEF:
                self._forms[param] = self.form(initial).plus(self.form(index), step)
                (low, high), reach = self.interval(initial), step * self.interval(index)[1]
                self._intervals[param] = max(low + min(reach, 0), INT_MIN), min(high + max(reach, 0), INT_MAX)
            elif initial is not UNDEF and (fn := _scaling(param, following)) and self.interval(initial)[0] >= 0:
                low, high = self.interval(initial)
                self._intervals[param] = (low, INT_MAX) if fn in (operator.mul, operator.lshift) else (0, high)
        with self._scope():
            # The body runs only if the count is positive, and then it is what it was clamped from.
            self._learn(self.length(count).plus(self.form(index), -1).plus(-1))
            self._block(body)

    def _either(self, value: Value, operands: list[Operand]) -> None:
        if limits(value.type) and operands and all(isinstance(x, Value | int | np.integer) for x in operands):
            lows, highs = zip(*map(self.interval, operands))
            self._intervals[value] = min(lows), max(highs)

    def _same(self, value: Value, operand: Operand) -> None:
        self._forms[value], self._intervals[value] = self.form(operand), self.interval(operand)
        if type_of(operand) == value.type:
            self.equals[value] = operand

    def _node(self, node: Node, result: Value) -> None:
        inputs, fn = node.inputs, function_of(node)
        integers = all(limits(type_of(x)) for x in inputs)
        if node.op is Op.DIM:
            kind, is_input = inputs[0].array, inputs[0] in self._inputs
            spread = node.as_dim.axis in kind.layout.order and (kind.ndim == 1 or (is_input and 0 not in kind.shape))
            self._intervals[result] = 2 * is_input, _LONGEST if spread else INT_MAX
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
        result, form, last = node.output, self.form(index), self.form(size).plus(-1)
        if self._holds(form):
            self._same(result, index)
            if self._holds(last.plus(form, -1)):
                self.safe.add(node)
        low, high = self.interval(result)
        self._intervals[result] = max(low, 0), min(high, self.interval(size)[1] - 1)
        if node not in self.safe:
            self._learn(last.plus(self.form(result), -1))
        if result not in self.equals:
            self._learn(last.plus(form, -1))
            self._learn(form.plus(self.form(size)))

    def _comparison(self, fn: Any, result: Value, a: Linear, b: Linear) -> None:
        if fn in (operator.lt, operator.le, operator.gt, operator.ge):
            gap = b.plus(a, -1) if fn in (operator.lt, operator.le) else a.plus(b, -1)
            true = gap.plus(-(fn in (operator.lt, operator.gt)))
            false = ZERO.plus(true, -1).plus(-1)
            self._implies[result] = [false], [true]
            if result.type == BOOL and (self._holds(true) or self._holds(false)):
                self.equals[result] = self._holds(true)
        elif fn in (operator.eq, operator.ne):
            both = [a.plus(b, -1), b.plus(a, -1)]
            self._implies[result] = ([], both) if fn is operator.eq else (both, [])

    def _arithmetic(self, node: Node, fn: Any, result: Value) -> None:
        room = limits(result.type)
        assert room
        if len(node.inputs) > 2:
            return
        a, b = [0, *node.inputs][-2:]
        if fn in (min, max):
            self._extreme(fn, result, a, b)
            return
        low, high = _interval(fn, self.interval(a), self.interval(b)) or (room[0] - 1, room[1] + 1)
        form = self._combine(fn, a, b)
        above = low >= room[0] or (form and self._holds(form.plus(-room[0])))
        if above and (high <= room[1] or (form and self._holds(ZERO.plus(form, -1).plus(room[1])))):
            self.safe.add(node)
        elif node.op is not Op.PYTHON:
            return
        signs = [self.form(a), self.form(b)] if fn is operator.mul and not form else [form]
        if low < 0 <= high and all(each and self._holds(each) for each in signs):
            low = 0
        self._intervals[result] = max(low, room[0]), min(high, room[1])
        if form:
            self._forms[result] = form
        elif fn is operator.mod and self.interval(b)[0] >= 0:
            self._learn(self.form(b).plus(self.form(result), -1).plus(-1))
        elif fn in (operator.floordiv, operator.rshift) and low >= 0 and self.interval(a)[0] >= 0:
            self._learn(self.form(a).plus(self.form(result), -1))

    def _combine(self, fn: Any, a: Operand, b: Operand) -> Linear | None:
        left, right = self.form(a), self.form(b)
        if fn in (operator.add, operator.sub, operator.neg):
            form = left.plus(right, 1 if fn is operator.add else -1)
            return form if len(form.terms) <= _MOST_TERMS else None
        if fn is operator.mul and not (left.terms and right.terms):
            return ZERO.plus(left, right.offset) if left.terms else ZERO.plus(right, left.offset)
        return None

    def _extreme(self, fn: Any, result: Value, a: Operand, b: Operand) -> None:
        sign = 1 if fn is max else -1
        for winner, loser in ((a, b), (b, a)):
            if self._holds(ZERO.plus(self.form(winner), sign).plus(self.form(loser), -sign)):
                self._same(result, winner)
                return
        (a_low, a_high), (b_low, b_high) = self.interval(a), self.interval(b)
        self._intervals[result] = fn(a_low, b_low), fn(a_high, b_high)
        for x in (a, b):
            self._learn(ZERO.plus(self.form(result), sign).plus(self.form(x), -sign))
        if fn is max and self.interval(b) == (0, 0):
            self._clamped[result] = self.form(a)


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


def _interval(fn: Any, a: Interval, b: Interval) -> Interval | None:
    """Where the result lies if Python gives one. A single operand is `b`, with 0 for `a`."""
    if fn is operator.neg:
        fn = operator.sub
    if fn in (operator.floordiv, operator.mod) and b[0] >= 0:
        b = max(b[0], 1), max(b[1], 1)
        if fn is operator.mod:
            return 0, b[1] - 1
    elif fn in (operator.lshift, operator.rshift):
        b = min(max(b[0], 0), 64), min(max(b[1], 0), 64)
    elif fn is operator.and_:
        return (0, min(x[1] for x in (a, b) if x[0] >= 0)) if max(a[0], b[0]) >= 0 else None
    elif fn in (operator.or_, operator.xor):
        return (0, (1 << max(a[1], b[1]).bit_length()) - 1) if min(a[0], b[0]) >= 0 else None
    elif fn is abs:
        return 0, max(-b[0], b[1])
    elif fn not in (operator.add, operator.sub, operator.mul):
        return None
    corners = [fn(x, y) for x in a for y in b]
    return min(corners), max(corners)


#: For code that runs where the facts about it need not hold.
NO_FACTS = Ranges(Graph(""))
