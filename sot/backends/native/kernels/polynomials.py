"""Sizes, indices and addresses as polynomials, so that equal ones can be told at compile time."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from sot.graph import INT, ArrayType, Node, Op, Operand, Value, type_of
from sot.graph.layout import is_one


@dataclass(frozen=True, slots=True)
class Axis:
    """The counter of one of a kernel's loops. The outermost is number 0."""

    number: int


@dataclass(frozen=True, slots=True)
class Measure:
    """A size, or a stride in bytes, that is read from the array itself."""

    array: Value
    axis: int
    is_stride: bool


Atom: TypeAlias = Value | Axis | Measure
Monomial: TypeAlias = tuple[Atom, ...]


def _rank(atom: Atom) -> tuple[int, int]:
    if isinstance(atom, Axis):
        return -1, atom.number
    return (atom.id, -1) if isinstance(atom, Value) else (atom.array.id, 2 * atom.axis + atom.is_stride)


class Poly:
    """Its terms are sorted, which makes the code that is written for it the same in every process."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: Iterable[tuple[Monomial, int]]) -> None:
        total: dict[Monomial, int] = {}
        for monomial, weight in terms:
            total[monomial] = total.get(monomial, 0) + weight
        self.terms = tuple(sorted((term for term in total.items() if term[1]), key=lambda t: list(map(_rank, t[0]))))
        self._hash = hash(self.terms)

    @staticmethod
    def of(x: Poly | Atom | int) -> Poly:
        if isinstance(x, Poly):
            return x
        return Poly([((), x)] if isinstance(x, int) else [((x,), 1)])

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.terms == other.terms

    def __add__(self, other: Poly | int) -> Poly:
        return Poly(self.terms + Poly.of(other).terms)

    def __sub__(self, other: Poly | int) -> Poly:
        return self + Poly.of(other) * -1

    def __mul__(self, other: Poly | int) -> Poly:
        others = Poly.of(other).terms
        return Poly((tuple(sorted(a + b, key=_rank)), v * w) for a, v in self.terms for b, w in others)

    def __repr__(self) -> str:
        return " + ".join("*".join(map(repr, (weight, *monomial))) for monomial, weight in self.terms) or "0"

    @property
    def constant(self) -> int | None:
        return None if any(monomial for monomial, _ in self.terms) else sum(weight for _, weight in self.terms)

    def atoms(self) -> Iterator[Atom]:
        return (atom for monomial, _ in self.terms for atom in monomial)

    def axes(self) -> frozenset[int]:
        return frozenset(atom.number for atom in self.atoms() if isinstance(atom, Axis))

    def slope(self, number: int) -> Poly:
        """How much it grows with each step of that loop, in which it is linear."""
        first = (Axis(number),)
        return Poly((monomial[1:], weight) for monomial, weight in self.terms if monomial[:1] == first)

    def substitute(self, replacements: Mapping[Atom, Poly]) -> Poly:
        if not any(atom in replacements for atom in self.atoms()):
            return self
        total = ZERO
        for monomial, weight in self.terms:
            total += product(replacements.get(atom) or Poly.of(atom) for atom in monomial) * weight
        return total

    def estimate(self, hints: Mapping[Value, int]) -> int | None:
        """What it was when the graph was traced, if that is known."""
        named = {
            x: x.array.array.shape[x.axis] if isinstance(x, Measure) and not x.is_stride else x for x in self.atoms()
        }
        known = {atom: Poly.of(hints[x]) for atom, x in named.items() if isinstance(x, Value) and x in hints}
        return self.substitute(known).constant


ZERO, ONE = Poly.of(0), Poly.of(1)


def product(factors: Iterable[Poly]) -> Poly:
    total = ONE
    for factor in factors:
        total *= factor
    return total


def counter(number: int) -> Poly:
    return Poly.of(Axis(number))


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


_RING = (operator.add, operator.sub, operator.mul, operator.neg)
#: An int that would take more terms, or more atoms in one, stands for itself.
_MOST_TERMS = 6


class Sizes:
    """The ints of a graph as polynomials, with the equalities that checks have established so far."""

    def __init__(self, defined: Container[Value]) -> None:
        #: A size that nothing reads has no node, although types still name it.
        self._defined = defined
        self._forms: dict[Value, Poly] = {}
        self._equal: dict[Atom, Poly] = {}

    def fork(self) -> Sizes:
        """For a nested block, whose checks say nothing of what follows it."""
        inner = Sizes(self._defined)
        inner._forms, inner._equal = self._forms, dict(self._equal)
        return inner

    def learn(self, node: Node) -> None:
        """Takes in a node that has run. Nodes must come in order."""
        if node.op is Op.PYTHON and node.fn in _RING and _on_ints(node):
            a, b = [ZERO, *map(self._form, node.inputs)][-2:]
            form = a - b if node.fn is operator.neg else node.as_python.fn(a, b)
            if len(form.terms) <= _MOST_TERMS and all(_is_modest(*term) for term in form.terms):
                self._forms[node.output] = form
        elif node.op is Op.PYTHON and node.fn is operator.floordiv and _on_ints(node):
            if quotient := _exact_quotient(*map(self._form, node.inputs)):
                self._forms[node.output] = quotient
        elif node.op is Op.CHECK and isinstance(node.inputs[0], Value):
            test = node.inputs[0].node
            if test and test.op is Op.PYTHON and test.fn is operator.eq and _on_ints(test):
                self._equate(self(test.inputs[0]) - self(test.inputs[1]))

    def __call__(self, operand: Operand) -> Poly:
        return self.settled(self._form(operand))

    def settled(self, poly: Poly) -> Poly:
        return poly.substitute(self._equal)

    def shape(self, array: Value) -> tuple[Poly, ...]:
        return tuple(
            self(size) if type(size) is int or size in self._defined else Poly.of(Measure(array, axis, False))
            for axis, size in enumerate(array.array.shape)
        )

    def strides(self, array: Value) -> tuple[Poly, ...]:
        """In bytes. An axis with one element gets 0."""
        if not isinstance(kind := array.type, ArrayType):
            return ()
        shape = self.shape(array)
        strides = [ZERO if is_one(n) else Poly.of(Measure(array, axis, True)) for axis, n in enumerate(kind.shape)]
        step = Poly.of(kind.dtype.itemsize)
        for axis in kind.layout.order[::-1][: kind.layout.packed]:
            strides[axis], step = step, step * shape[axis]
        return tuple(strides)

    def _form(self, operand: Operand) -> Poly:
        if not isinstance(operand, Value):
            return Poly.of(int(operand))
        return self._forms.get(operand) or Poly.of(operand)

    def _equate(self, zero: Poly) -> None:
        atoms = sorted(zero.atoms(), key=_rank)
        weight = dict(zero.terms).get(tuple(atoms[-1:]))
        if atoms and weight in (1, -1) and atoms.count(atoms[-1]) == 1:
            solved = {atoms[-1]: Poly.of(atoms[-1]) - zero * weight}
            self._equal = {atom: poly.substitute(solved) for atom, poly in self._equal.items()} | solved


def _on_ints(node: Node) -> bool:
    return all(type_of(x) == INT for x in node.inputs)


def _exact_quotient(a: Poly, b: Poly) -> Poly | None:
    """Of one product by some of its factors, as in the size that a reshape works out for -1."""
    if len(a.terms) != 1 or len(b.terms) != 1:
        return None
    ((above, v),), ((below, w),) = a.terms, b.terms
    quotient = Poly([(tuple((Counter(above) - Counter(below)).elements()), v // w)])
    return quotient if quotient * b == a else None


def _is_modest(monomial: Monomial, weight: int) -> bool:
    return len(monomial) <= _MOST_TERMS and abs(weight) < 2**62
