"""What is known of the graph's Python ints: each as a linear sum of others, and its bounds.

This is what shows that `x[1:]` and `x[:-1]` have one length, so that no check is needed.
"""

import operator
from dataclasses import dataclass
from typing import Any

from sot.graph import INT, Op, Operand, Value, type_of
from sot.graph.types import INT_MAX, INT_MIN


@dataclass(frozen=True, slots=True)
class Linear:
    terms: frozenset[tuple[Value, int]]
    offset: int

    def plus(self, other: "Linear", factor: int = 1) -> "Linear":
        terms = dict(self.terms)
        for value, weight in other.terms:
            terms[value] = terms.get(value, 0) + weight * factor
        return Linear(frozenset(term for term in terms.items() if term[1]), self.offset + other.offset * factor)


ZERO = Linear(frozenset(), 0)
_MOST_TERMS = 8


class Integers:
    def __init__(self) -> None:
        self.sums: dict[Value, Linear] = {}
        self.bounds: dict[Value, tuple[int, int]] = {}
        #: Values that a guard has shown to equal an older value or a constant.
        self.equals: dict[Value, Operand] = {}
        #: The count of the loop that each index belongs to. An index exists only while it is below its count.
        self.below: dict[Value, Operand] = {}
        #: For `max(x, 0) // stride`, as the length of a range is, `x` and `stride`.
        self.lengths: dict[Value, tuple[Operand, int]] = {}

    def canonical(self, operand: Operand) -> Operand:
        while isinstance(operand, Value) and operand in self.equals:
            operand = self.equals[operand]
        return operand

    def linear(self, operand: Operand) -> Linear:
        operand = self.canonical(operand)
        if not isinstance(operand, Value):
            return Linear(frozenset(), int(operand))
        if operand not in self.sums:
            return Linear(frozenset({(operand, 1)}), 0)
        form = self.sums[operand]
        total = Linear(frozenset(), form.offset)
        for value, weight in form.terms:
            total = total.plus(self.linear(value), weight)
        return total

    def combine(self, fn: Any, operands: list[Operand]) -> Linear | None:
        """The result of an operation as a linear sum, if it is one."""
        if fn not in (operator.add, operator.sub, operator.mul, operator.neg, operator.pos):
            return None
        a, b = [ZERO, *map(self.linear, operands)][-2:]
        if fn is not operator.mul:
            form = a.plus(b, -1 if fn in (operator.sub, operator.neg) else 1)
            return form if len(form.terms) <= _MOST_TERMS else None
        if a.terms and b.terms:
            return None
        return ZERO.plus(a, b.offset) if a.terms else ZERO.plus(b, a.offset)

    def span(self, form: Linear) -> tuple[int, int]:
        low = high = form.offset
        for value, weight in form.terms:
            ends = [weight * end for end in self.bounds.get(value, (INT_MIN, INT_MAX))]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def least(self, form: Linear) -> Linear:
        """A lower bound in which each loop's index has been replaced by its worst value, innermost first."""
        while indices := [term for term in form.terms if term[0] in self.below]:
            index, weight = max(indices, key=lambda term: term[0].id)
            form = Linear(form.terms - {(index, weight)}, form.offset)
            if weight < 0:
                count = self.canonical(self.below[index])
                reach, stride = self.lengths.get(count, (count, 1))
                reach, stride = (count, 1) if weight % stride else (reach, stride)
                form = form.plus(self.linear(reach).plus(Linear(frozenset(), -stride)), weight // stride)
        return form

    def tight_span(self, form: Linear) -> tuple[int, int]:
        low, high = self.span(form)
        if any(value in self.below for value, _ in form.terms):
            lowest, highest = self.span(self.least(form))[0], -self.span(self.least(ZERO.plus(form, -1)))[0]
            # They cross in the body of a loop that never runs.
            if max(low, lowest) <= min(high, highest):
                return max(low, lowest), min(high, highest)
        return low, high

    def range_of(self, operand: Operand) -> tuple[int, int]:
        low, high = self.tight_span(self.linear(operand))
        own = self.bounds.get(operand, (INT_MIN, INT_MAX)) if isinstance(operand, Value) else (low, high)
        return max(low, own[0]), min(high, own[1])

    def compare(self, fn: Any, a: Operand, b: Operand) -> bool | None:
        """The outcome of a comparison, if the bounds settle it."""
        low, high = self.tight_span(self.linear(a).plus(self.linear(b), -1))
        (a_low, a_high), (b_low, b_high) = self.range_of(a), self.range_of(b)
        low, high = max(low, a_low - b_high), min(high, a_high - b_low)
        outcomes = {fn(difference, 0) for difference in (low, high, min(max(0, low), high))}
        return outcomes.pop() if len(outcomes) == 1 else None

    def bound(self, result: Value, fn: Any, operands: list[Operand]) -> None:
        """Records the bounds of a result that is not linear."""
        if len(operands) != 2:
            return
        (a_low, a_high), (b_low, b_high) = map(self.range_of, operands)
        if fn is max and b_low == b_high == 0:
            self.lengths[result] = operands[0], 1
        elif fn is operator.floordiv and b_low == b_high > 0:
            reach, stride = self.lengths.get(operands[0], (operands[0], 1))
            self.lengths[result] = reach, stride * b_low
        if fn in (min, max):
            self.bounds[result] = fn(a_low, b_low), fn(a_high, b_high)
        elif fn is operator.mod and b_low > 0:
            self.bounds[result] = 0, b_high - 1
        elif fn is operator.and_ and b_low >= 0:
            self.bounds[result] = 0, b_high
        elif fn is operator.floordiv and a_low >= 0 and b_low > 0:
            self.bounds[result] = a_low // b_high, a_high // b_low
        elif fn is operator.mul and a_low >= 0 and b_low >= 0:
            self.bounds[result] = min(a_low * b_low, INT_MAX), min(a_high * b_high, INT_MAX)

    def learn(self, condition: Value, outcome: bool) -> None:
        """Takes in the outcome of a guard, which holds throughout the graph."""
        node = condition.node
        if node is None or node.op is not Op.PYTHON or [type_of(x) for x in node.inputs] != [INT, INT]:
            return
        fn = node.attrs["fn"] if outcome else _OPPOSITES.get(node.attrs["fn"])
        a, b = map(self.canonical, node.inputs)
        if fn is operator.eq:
            older, newer = sorted((a, b), key=lambda x: x.id if isinstance(x, Value) else -1)
            if isinstance(newer, Value) and newer is not older:
                self.equals[newer] = older
        elif fn in (operator.lt, operator.le, operator.gt, operator.ge):
            small, large = (a, b) if fn in (operator.lt, operator.le) else (b, a)
            gap = int(fn in (operator.lt, operator.gt))
            (small_low, small_high), (large_low, large_high) = self.range_of(small), self.range_of(large)
            if isinstance(small, Value):
                self.bounds[small] = small_low, min(small_high, large_high - gap)
            if isinstance(large, Value):
                self.bounds[large] = max(large_low, small_low + gap), large_high


_OPPOSITES: dict[Any, Any] = {operator.eq: operator.ne, operator.lt: operator.ge, operator.gt: operator.le}
_OPPOSITES |= {after: before for before, after in _OPPOSITES.items()}
