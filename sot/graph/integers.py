"""What is known of a graph's integers: each as a polynomial in older ones, its interval, and inequalities between them.

The tracer keeps one of these as it goes, which shows that `x[1:]` and `x[:-1]` have one length. `ranges` fills one for
a finished graph, to prove that checks cannot fail, and fusion has one in which products of sizes are multiplied out.
"""

import math
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from sot.graph.nodes import Op, Operand, Value, type_of
from sot.graph.polynomials import ZERO, Poly
from sot.graph.types import BOOL, INT, INT_MAX, INT_MIN, ScalarType, Type

#: The least and the greatest value.
Interval: TypeAlias = tuple[int, int]

#: An int that would take more terms stands for itself.
_MOST_TERMS = 8
#: How many times a proof may put a bound in place of a value, and how many of a value's bounds it tries.
_DEPTH, _BREADTH = 5, 2
_RING = (operator.add, operator.sub, operator.mul, operator.neg, operator.pos)
_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)


def limits(kind: Type) -> Interval | None:
    """The range of an integer type."""
    if isinstance(kind, ScalarType) and kind.dtype.kind in "iu":
        size = 1 << 8 * kind.dtype.itemsize
        return (0, size - 1) if kind.dtype.kind == "u" else (-size // 2, size // 2 - 1)
    return (INT_MIN, INT_MAX) if kind == INT else None


def interval_of(fn: Any, a: Interval, b: Interval) -> Interval | None:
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
    elif fn not in (operator.add, operator.sub, operator.mul, min, max):
        return None
    corners = [fn(x, y) for x in a for y in b]
    return min(corners), max(corners)


def implications(fn: Any, a: Poly, b: Poly) -> tuple[list[Poly], list[Poly]]:
    """The forms that are not negative where the comparison is false, and those where it is true."""
    if fn in _ORDERINGS:
        true = (b - a if fn in (operator.lt, operator.le) else a - b) - (fn in (operator.lt, operator.gt))
        return [-true - 1], [true]
    both = [a - b, b - a]
    return ([], both) if fn is operator.eq else (both, []) if fn is operator.ne else ([], [])


class Integers:
    """A value's *form* is a polynomial in *atoms*, the values that have no other. Proofs need a `degree` of 1."""

    def __init__(self, degree: int = 1) -> None:
        self.degree = degree
        self.sums: dict[Value, Poly] = {}
        self.bounds: dict[Value, Interval] = {}
        #: Values that are known to equal an older value or a constant.
        self.equals: dict[Value, Operand] = {}
        #: For `max(x, 0) // stride`, as the length of a range is, `x` and `stride`.
        self._lengths: dict[Value, tuple[Operand, int]] = {}
        #: Forms that are never negative, by their newest atom and whether its weight is positive.
        self._facts: dict[tuple[Value, bool], list[Poly]] = {}
        self._undo: list[Callable[[], object]] = []

    # Forms.

    def canonical(self, operand: Operand) -> Operand:
        while isinstance(operand, Value) and operand in self.equals:
            operand = self.equals[operand]
        return operand

    def form(self, operand: Operand) -> Poly:
        operand = self.canonical(operand)
        if not isinstance(operand, Value):
            return Poly({}, int(operand))
        return self.settled(self.sums[operand]) if operand in self.sums else Poly({(operand,): 1})

    def settled(self, form: Poly) -> Poly:
        """With all that has been learned of its atoms since it was made."""
        stale = {atom: self.form(atom) for atom in form.atoms() if atom in self.sums or atom in self.equals}
        return form.substitute(stale) if stale else form

    def length(self, count: Operand) -> Poly:
        """What a count equals if it is positive."""
        reach, stride = self._lengths.get(self.canonical(count), (count, 1))
        return self.form(reach if stride == 1 else count)

    def combine(self, fn: Any, operands: list[Operand]) -> Poly | None:
        """The form of an operation's result, if it has one."""
        if fn not in _RING and not (fn is operator.floordiv and self.degree > 1):
            return None
        a, b = [ZERO, *map(self.form, operands)][-2:]
        if fn is operator.floordiv:
            return a.over(b)
        if fn is operator.mul and a.degree + b.degree > self.degree:
            return None
        form = a * b if fn is operator.mul else a - b if fn in (operator.sub, operator.neg) else a + b
        return form if len(form.terms) <= _MOST_TERMS else None

    # Proofs.

    def interval(self, operand: Operand) -> Interval:
        """What is known of the operand by itself."""
        if not isinstance(operand, Value):
            return int(operand), int(operand)
        return self.bounds.get(operand) or limits(operand.type) or (0, 1)

    def holds(self, form: Poly) -> bool:
        """Whether the form is never negative."""
        return self._lowest(form, 0, _DEPTH) >= 0

    def range_of(self, operand: Operand) -> Interval:
        (low, high), own = self._span(self.form(operand)), self.interval(operand)
        return max(low, own[0]), min(high, own[1])

    def compare(self, fn: Any, a: Operand, b: Operand) -> bool | None:
        """The outcome of a comparison, if what is known settles it."""
        if not (gap := self.form(a) - self.form(b)).terms:
            return bool(fn(gap.offset, 0))
        low, high = self._span(gap)
        (a_low, a_high), (b_low, b_high) = self.range_of(a), self.range_of(b)
        low, high = max(low, a_low - b_high), min(high, a_high - b_low)
        outcomes = {fn(difference, 0) for difference in (low, high, min(max(0, low), high))}
        return outcomes.pop() if len(outcomes) == 1 else None

    def least(self, form: Poly) -> Poly:
        """A lower bound in which each atom of which there are facts has its worst value, the newest first."""
        while bounded := [x for x in form.atoms() if (x, True) in self._facts or (x, False) in self._facts]:
            atom = max(bounded, key=lambda x: x.id)
            form = next(self._eliminated(form, atom), None) or self._at_its_end(form, atom)
        return form

    def _span(self, form: Poly) -> Interval:
        plain = self._by_intervals(form), -self._by_intervals(opposite := -form)
        if not any((x, True) in self._facts or (x, False) in self._facts for x in form.atoms()):
            return plain
        low, high = self._lowest(form, math.inf, _DEPTH), -self._lowest(opposite, math.inf, _DEPTH)
        # They cross in the body of a loop that never runs.
        return (low, high) if low <= high else plain

    def _by_intervals(self, form: Poly) -> int:
        return form.offset + sum(weight * self.interval(x)[weight < 0] for (x,), weight in form.terms.items())

    def _lowest(self, form: Poly, enough: float, depth: int) -> int:
        """A lower bound, by eliminating one atom after another. The search ends at one that is `enough`."""
        best = self._by_intervals(form)
        if best >= enough or not form.terms or not depth:
            return best
        smaller = [*self._eliminated(form, atom := form.newest())]
        for each in (*smaller, self._at_its_end(form, atom)):
            if (best := max(best, self._lowest(each, enough, depth - bool(smaller)))) >= enough:
                break
        return best

    def _eliminated(self, form: Poly, atom: Value) -> Iterator[Poly]:
        """Lower bounds without the atom, by the latest facts first."""
        weight = form.weight(atom)
        for fact in map(self.settled, self._facts.get((atom, weight > 0), [])[: -_BREADTH - 1 : -1]):
            if (own := fact.weight(atom)) * weight > 0 and not weight % own:
                yield form.plus(fact, -weight // own)

    def _at_its_end(self, form: Poly, atom: Value) -> Poly:
        weight = form.weight(atom)
        return form.without(atom) + weight * self.interval(atom)[weight < 0]

    # Learning.

    @contextmanager
    def scope(self) -> Iterator[None]:
        """What is assumed or equated inside is forgotten afterwards."""
        mark = len(self._undo)
        yield
        while len(self._undo) > mark:
            self._undo.pop()()

    def assume(self, form: Poly) -> None:
        """Takes in that the form is not negative."""
        if form.terms:
            common = math.gcd(*form.terms.values())
            form = Poly({each: weight // common for each, weight in form.terms.items()}, form.offset // common)
            facts = self._facts.setdefault((newest := form.newest(), form.weight(newest) > 0), [])
            facts.append(form)
            self._undo.append(facts.pop)

    def equate(self, a: Operand, b: Operand) -> None:
        """Takes in that they are equal, if that can be solved for the newest atom."""
        zero = self.form(a) - self.form(b)
        if zero.terms and (weight := zero.slope(atom := zero.newest()).constant) in (1, -1):
            solved = Poly.of(atom).plus(zero, -(weight or 0))
            if atom not in solved.atoms():
                self.sums[atom] = solved
                self._undo.append(partial(self.sums.pop, atom))

    def count_up(self, index: Value, count: Operand) -> None:
        """Takes in a loop's index, which exists only while it is below the count."""
        self.bounds[index] = 0, max(self.range_of(count)[1] - 1, 0)
        reach, stride = self._lengths.get(self.canonical(count), (count, 1))
        if stride > 1:
            self.assume(self.form(count) - Poly.of(index) - 1)
        self.assume(self.form(reach) - (Poly.of(index) + 1) * stride)

    def bound(self, result: Value, fn: Any, operands: list[Operand]) -> None:
        """Records the bounds of a Python int that has no form."""
        if len(operands) == 2:
            a, b = map(self.range_of, operands)
            self.note_length(result, fn, operands[0], b)
            if (found := interval_of(fn, a, b)) and found[0] <= INT_MAX and found[1] >= INT_MIN:
                self.bounds[result] = max(found[0], INT_MIN), min(found[1], INT_MAX)

    def note_length(self, result: Value, fn: Any, a: Operand, b: Interval) -> None:
        if fn is max and b == (0, 0):
            self._lengths[result] = a, 1
        elif fn is operator.floordiv and b[0] == b[1] > 0:
            reach, stride = self._lengths.get(a, (a, 1))
            self._lengths[result] = reach, stride * b[0]

    def learn(self, condition: Value, outcome: bool) -> None:
        """Takes in the outcome of a guard, which holds throughout the graph."""
        node = condition.node
        if node is None or node.op is not Op.PYTHON or [*map(type_of, (*node.inputs, condition))] != [INT, INT, BOOL]:
            return
        fn, operands = node.fn, [*map(self.canonical, node.inputs)]
        if fn is (operator.eq if outcome else operator.ne):
            older, newer = sorted(operands, key=lambda x: x.id if isinstance(x, Value) else -1)
            if isinstance(newer, Value) and newer is not older:
                self.equals[newer] = older
        elif fn in _ORDERINGS:
            small, large = operands[:: 1 if (fn in (operator.lt, operator.le)) == outcome else -1]
            gap = int((fn in (operator.lt, operator.gt)) == outcome)
            (small_low, small_high), (large_low, large_high) = self.range_of(small), self.range_of(large)
            if isinstance(small, Value):
                self.bounds[small] = small_low, min(small_high, large_high - gap)
            if isinstance(large, Value):
                self.bounds[large] = max(large_low, small_low + gap), large_high
