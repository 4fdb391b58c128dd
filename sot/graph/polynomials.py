"""Polynomials with whole coefficients, in which sizes, indices and addresses that are equal look equal."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Protocol, TypeAlias


class Atom(Protocol):
    """An unknown, such as a value of a graph. Atoms are ordered by age, which is the same in every process."""

    @property
    def id(self) -> float: ...


#: A product of atoms, oldest first.
Monomial: TypeAlias = tuple[Any, ...]


def _age(atom: Atom) -> float:
    return atom.id


class Poly:
    """`offset`, plus each monomial of `terms` times its weight. No weight is 0, and nothing changes once it is made."""

    __slots__ = ("_hash", "offset", "terms")

    def __init__(self, terms: dict[Monomial, int], offset: int = 0) -> None:
        self.terms, self.offset = terms, offset
        self._hash: int | None = None

    @staticmethod
    def of(x: Poly | Atom | int) -> Poly:
        if isinstance(x, Poly):
            return x
        return Poly({}, int(x)) if isinstance(x, int) else Poly({(x,): 1})

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.offset))
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Poly) and self.offset == other.offset and self.terms == other.terms

    def __repr__(self) -> str:
        return self.spelled(repr)

    def plus(self, other: Poly, factor: int = 1) -> Poly:
        terms = dict(self.terms) if other.terms else self.terms
        for monomial, weight in other.terms.items():
            if total := terms.pop(monomial, 0) + weight * factor:
                terms[monomial] = total
        return Poly(terms, self.offset + other.offset * factor)

    def __add__(self, other: Poly | int) -> Poly:
        return self.plus(other) if isinstance(other, Poly) else Poly(self.terms, self.offset + other)

    def __sub__(self, other: Poly | int) -> Poly:
        return self.plus(other, -1) if isinstance(other, Poly) else Poly(self.terms, self.offset - other)

    def __neg__(self) -> Poly:
        return ZERO.plus(self, -1)

    def __mul__(self, other: Poly | int) -> Poly:
        if not isinstance(other, Poly):
            return ZERO.plus(self, other)
        total = ZERO.plus(self, other.offset).plus(Poly(other.terms), self.offset)
        for a, weight in self.terms.items():
            total = total.plus(Poly({tuple(sorted(a + b, key=_age)): w for b, w in other.terms.items()}), weight)
        return total

    @property
    def constant(self) -> int | None:
        return None if self.terms else self.offset

    @property
    def atom(self) -> Any:
        """The atom that is all there is to it, or None."""
        match [*self.terms.items()]:
            case [((atom,), 1)] if not self.offset:
                return atom
        return None

    @property
    def degree(self) -> int:
        return max(map(len, self.terms), default=0)

    def atoms(self) -> Iterator[Any]:
        return (atom for monomial in self.terms for atom in monomial)

    def newest(self) -> Any:
        return max(self.atoms(), key=_age)

    def in_order(self) -> list[tuple[Monomial, int]]:
        """Its terms, such that what is written for them is the same in every process."""
        return sorted(self.terms.items(), key=lambda term: [*map(_age, term[0])])

    def weight(self, atom: Atom) -> int:
        """Of the term that is this atom alone."""
        return self.terms.get((atom,), 0)

    def slope(self, atom: Atom) -> Poly:
        """How much it grows with the atom, in which it is linear."""
        rests = {tuple(x for x in each if x != atom): weight for each, weight in self.terms.items() if atom in each}
        return Poly(rests, rests.pop((), 0))

    def without(self, atom: Atom) -> Poly:
        """What it is where the atom is 0."""
        return Poly({each: weight for each, weight in self.terms.items() if atom not in each}, self.offset)

    def substitute(self, replacements: Mapping[Any, Poly]) -> Poly:
        if not any(atom in replacements for monomial in self.terms for atom in monomial):
            return self
        total = Poly({}, self.offset)
        for monomial, weight in self.terms.items():
            total = total.plus(product(Poly.of(replacements.get(atom, atom)) for atom in monomial), weight)
        return total

    def over(self, divisor: Poly) -> Poly | None:
        """One product divided by some of its factors, as in the size that a reshape works out for -1."""
        both = [[*x.terms.items(), *[((), x.offset)] * bool(x.offset)] for x in (self, divisor)]
        if any(len(terms) != 1 for terms in both):
            return None
        ((above, v),), ((below, w),) = both
        quotient = product(map(Poly.of, (Counter(above) - Counter(below)).elements())) * (v // w)
        return quotient if quotient * divisor == self else None

    def spelled(self, name: Callable[[Any], str]) -> str:
        terms = [*self.in_order(), *[((), self.offset)] * bool(self.offset or not self.terms)]
        text = ""
        for monomial, weight in terms:
            factors = [*[str(abs(weight))] * (abs(weight) != 1 or not monomial), *map(name, monomial)]
            text += ((" - " if weight < 0 else " + ") if text else "-" * (weight < 0)) + "*".join(factors)
        return text


ZERO, ONE = Poly.of(0), Poly.of(1)


def product(factors: Iterable[Poly]) -> Poly:
    total = ONE
    for factor in factors:
        total = factor if total is ONE else total * factor
    return total
