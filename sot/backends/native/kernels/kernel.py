"""A kernel: stores of terms over a nest of loops. Two become one where that cannot change what either reads."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sot.backends.native.kernels.polynomials import ONE, Axis, Measure, Poly, Sizes, counter, factorise, flat
from sot.backends.native.kernels.terms import Kind, Term, Terms, walk
from sot.graph import Exit, Node, Op, Value
from sot.graph.aliasing import Aliases
from sot.graph.attrs import KernelAttrs

#: Beyond these, compile time and register spills grow faster than the saving in memory traffic.
_MOST_TERMS, _MOST_STREAMS = 600, 40
#: With more cycles than this for an element, one more pass through memory hardly shows.
_LENGTHY = 50


class Store(NamedTuple):
    value: Term
    #: Whether it is made once for each row, rather than in the inner loops.
    per_row: bool = False
    #: Whether it reads what earlier iterations stored, as a scan does.
    recurrent: bool = False


class Repetition(NamedTuple):
    rounds: Value
    #: For each number or scalar that differs between the rounds, the array that holds its values.
    tables: dict[Value, Value]


@dataclass(eq=False)
class Kernel:
    """Each iteration reads all that it needs, and then stores. No iteration reads what another stores."""

    terms: Terms
    #: One for each loop, outermost first.
    sizes: tuple[Poly, ...]
    #: By the element that they go to.
    stores: dict[Term, Store]
    #: With reductions, how many of the loops pick the row. The others run along it.
    outer: int | None = None
    #: Loops that must run in order, on one thread. Except for a selection, that means one element at a time.
    serial: frozenset[int] = frozenset()
    #: If this is 0 there is nothing to do, whatever the sizes say.
    extent: Poly = ONE
    #: Terms that can fail, and so are computed even if nothing uses them.
    checks: list[Term] = field(default_factory=list)
    #: Pairs of an array's size and a number of indices into it. The kernel fails if only the first is 0.
    lookups: list[tuple[Poly, Poly]] = field(default_factory=list)
    #: Elements that are read and may lie among those of the one store, which then takes a detour through a temporary.
    collisions: list[Term] = field(default_factory=list)
    #: The arrays and scalars that come into being here.
    defines: list[Value] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    exit: Exit | None = None
    #: The error state of all that can warn, if anything can.
    errors: tuple[tuple[str, str], ...] | None = None
    #: Whether it writes memory that its exit can see.
    commits: bool = False
    #: Whether it may write memory that it reads, so that no element can be done twice.
    in_place: bool = False
    #: For each new array, the operands whose memory it could take if nothing needed them afterwards.
    twins: dict[Value, list[Value]] = field(default_factory=dict)
    #: The one of these that dies here, and that it does take, unless that has another owner.
    donors: dict[Value, Value] = field(default_factory=dict)
    #: Whether its exit can be taken when it is half done.
    can_stop: bool = False
    #: In a loop whose work can all be shared out, the rough cycles for an iteration of its costliest kernel.
    pace: float = 0
    #: Set if it stands for many iterations of a loop around it.
    repetition: Repetition | None = None
    strides: dict[Value, tuple[Poly, ...]] = field(default_factory=dict)

    def __repr__(self) -> str:
        rows = "" if self.outer is None else f", {self.outer} outer"
        return (
            f"<{len(self.sizes)} loops{rows}{', detour' * bool(self.collisions)}{', repeated' * bool(self.repetition)}>"
        )

    def roots(self) -> list[Term]:
        needs = (x for target, store in self.stores.items() for x in (*target.needs, store.value))
        return [*needs, *self.checks]

    def reads(self) -> list[Term]:
        return [term for term in walk(self.roots()) if term.kind is Kind.ELEMENT]

    def targets(self) -> list[Value]:
        """The arrays from outside that it writes."""
        return [x for x in dict.fromkeys(target.source for target in self.stores) if x not in self.defines]

    def is_outer_product(self, *absorbed: Kernel) -> bool:
        """Whether it may have far more iterations than any of its arrays has elements."""
        varying = {k for k, size in enumerate(self.sizes) if size.constant is None}
        elements = (x for each in (self, *absorbed) for x in (*each.reads(), *each.stores))
        return len(varying) > 1 and not any(varying <= x.axes for x in elements)

    def is_lengthy(self, *absorbed: Kernel) -> bool:
        """Whether it may take far longer than a pass through its arrays, so that Ctrl-C must be able to stop it."""
        if all(size.constant is not None for size in self.sizes):
            return False
        terms = walk([x for each in (self, *absorbed) for x in each.roots()])
        return self.is_outer_product(*absorbed) or sum(term.cost for term in terms if term.axes) > _LENGTHY

    def mentions(self) -> list[Value]:
        """Every array, scalar and size that it names."""
        terms = [*walk(self.roots()), *self.stores]
        polys = [
            self.extent,
            *self.sizes,
            *(x for term in terms for x in term.index),
            *(x for pair in self.lookups for x in pair),
        ]
        polys += [x for term in terms if term.kind is Kind.ELEMENT for x in self.strides.get(term.source, ())]
        atoms = (atom.array if isinstance(atom, Measure) else atom for poly in polys for atom in poly.atoms())
        return [x for x in dict.fromkeys((*(term.source for term in terms), *atoms)) if isinstance(x, Value)]

    def as_node(self) -> Node:
        count, tables = self.repetition or (None, {})
        inputs = [
            tables.get(value, value) for value in (*self.mentions(), count) if value and value not in self.defines
        ]
        attrs = KernelAttrs(self.nodes, tuple(map(inputs.index, self.targets())), self)
        return Node(Op.KERNEL, inputs, self.defines, attrs, exit=self.exit, location=self.nodes[-1].location)

    def address(self, element: Term) -> Poly:
        """In bytes from the start of the array, leaving out the operands."""
        return Poly(
            term for i, stride in zip(element.index, self.strides[element.source]) for term in (i * stride).terms
        )

    def find_collisions(self, aliases: Aliases) -> None:
        """For a kernel with one store."""
        for target, store in self.stores.items():
            shared = [x for x in self.reads() if aliases.may_share(x.source, target.source)]
            if not store.recurrent:
                self.collisions = [x for x in shared if x is not target and not self._apart(x, target)]

    def settle(self, sizes: Sizes, aliases: Aliases) -> None:
        """Once it takes on no more work, with what is known of sizes where it runs."""
        self.sizes = tuple(map(sizes.settled, self.sizes))
        reads = self.reads()
        self.strides = {x.source: sizes.strides(x.source) for x in (*reads, *self.stores)}
        self.in_place = any(aliases.may_share(x.source, target) for target in self.targets() for x in reads)
        stored = Counter(target.source for target in self.stores)
        self.twins = {
            x.source: self._twins(x, reads, sizes)
            for x in self.stores
            if x.source in self.defines and stored[x.source] == 1 and x.axes and not x.needs
        }

    def _twins(self, target: Term, reads: list[Term], sizes: Sizes) -> list[Value]:
        """The arrays of the target's form of which each iteration reads only the element that it would overwrite."""

        def form(array: Value) -> object:
            return array.array.dtype, array.array.layout, sizes.shape(array)

        others = {x.source for x in reads if x.needs or x.index != target.index}.union(self.targets())
        return [x.source for x in reads if x.source not in others and form(x.source) == form(target.source)]

    def take_donors(self, dying: Container[Value]) -> None:
        for value in self.defines:
            free = (x for x in self.twins.get(value, ()) if x in dying and x not in self.donors.values())
            if (donor := next(free, None)) and any(isinstance(size, Value) for size in value.array.shape):
                self.donors[value], self.in_place = donor, True

    def absorb(self, later: Kernel, sizes: Sizes, aliases: Aliases) -> bool:
        """Takes on the work of a kernel that would run next, if that is sound."""
        self.sizes = tuple(map(sizes.settled, self.sizes))
        self._refine(later.sizes)
        later._refine(self.sizes)
        later._refine(self.sizes[: self.outer or 0])
        per_row = later.sizes != self.sizes
        if not self._fits(later, per_row):
            return False
        ours, theirs = walk(self.roots()), walk(later.roots())
        reads = [term for term in theirs if term.kind is Kind.ELEMENT]
        earlier_reads = [term for term in ours if term.kind is Kind.ELEMENT]
        if len({*ours, *theirs}) > _MOST_TERMS or len({*reads, *earlier_reads, *self.stores}) > _MOST_STREAMS:
            return False
        if (self.commits or later.commits) and self.is_lengthy(later):
            return False
        if any(self._clashes(self.stores, [*reads, *later.stores], later, aliases)):
            return False
        # A new array may never be stored, so every read of it must take the value that the kernel has at hand.
        if any(x.source in self.defines and x not in self.stores for x in reads):
            return False
        # A scalar or a size is known only once the kernel is over.
        sized = (size for value in later.defines for size in getattr(value.type, "shape", ()))
        if {*later.mentions(), *sized}.difference(x.source for x in (*reads, *later.stores)).intersection(self.defines):
            return False
        collisions = list(self._clashes(later.stores, earlier_reads, later, aliases))
        if (collisions or later.collisions) and not self._can_detour(later, collisions):
            return False
        new = self.terms.rewritten(later.roots(), {target: store.value for target, store in self.stores.items()})
        for target, store in later.stores.items():
            store = store._replace(value=new[store.value], per_row=store.per_row or per_row)
            self.stores[self.terms.over(target, new)] = store
        self.checks += [new[term] for term in later.checks]
        self.collisions = [*collisions, *later.collisions]
        self.lookups += later.lookups
        self.defines += later.defines
        self.nodes = list(dict.fromkeys(self.nodes + later.nodes))
        self.outer = later.outer if self.outer is None else self.outer
        self.errors = later.errors if self.errors is None else self.errors
        self.serial |= later.serial
        self.commits |= later.commits
        return True

    def _refine(self, sizes: tuple[Poly, ...]) -> None:
        """Splits loops so that they have these sizes, if they can."""
        if len(sizes) <= len(self.sizes) or self.serial or self.collisions:
            return
        if (groups := factorise(self.sizes, sizes)) is None:
            return
        if len(groups[-1]) > 1 and any(term.is_position for term in walk(self.roots())):
            return
        places = (flat([counter(k) for k in group], [sizes[k] for k in group]) for group in groups)
        new = self.terms.rewritten([*self.roots(), *self.stores], {}, {Axis(k): x for k, x in enumerate(places)})
        self.stores = {new[target]: store._replace(value=new[store.value]) for target, store in self.stores.items()}
        self.checks = [new[term] for term in self.checks]
        self.sizes, self.outer = sizes, self.outer and groups[self.outer - 1].stop

    def _fits(self, later: Kernel, per_row: bool) -> bool:
        if self.collisions or self.extent != later.extent or len({self.errors, later.errors} - {None}) > 1:
            return False
        if (self.checks or later.checks) and (self.commits or later.commits):
            return False
        if per_row:
            is_plain = later.outer is None and not (later.serial or later.checks)
            return bool(self.outer) and is_plain and later.sizes == self.sizes[: self.outer]
        outers = {self.outer, later.outer} - {None}
        if len(outers) > 1 or (outers == {0} and any(x.source in self._totals() for x in later.reads())):
            return False
        serial = self.serial | later.serial
        # Running in order must cost neither side its vectors.
        return not serial or (not outers and len(self.sizes) - 1 not in serial and serial == (self.serial or serial))

    def _totals(self) -> set[Value]:
        return {target.source for target, store in self.stores.items() if store.per_row}

    def _can_detour(self, later: Kernel, collisions: list[Term]) -> bool:
        ((target, store),) = later.stores.items()
        is_plain = self.outer is None and not self.serial and not store.recurrent and not target.needs
        return (
            is_plain
            and not self.targets()
            and target.source not in self.defines
            and not any(x.needs for x in collisions)
        )

    def _clashes(
        self, stores: dict[Term, Store], others: list[Term], later: Kernel, aliases: Aliases
    ) -> Iterator[Term]:
        """Those of the others that may be an element which is stored in another iteration."""
        for other in others:
            for target, store in stores.items():
                if other.source is target.source or aliases.may_share(other.source, target.source):
                    recurs = store.recurrent or (other in later.stores and later.stores[other].recurrent)
                    same = other is target and not recurs and not target.needs
                    if not same and not self._apart(other, target):
                        yield other

    def _apart(self, a: Term, b: Term) -> bool:
        """Whether no iteration's `a` is any iteration's `b`."""
        if a.source is not b.source or a.needs or b.needs:
            return False
        return any(self._never_equal(i, j) for i, j in zip(a.index, b.index))

    def _never_equal(self, i: Poly, j: Poly) -> bool:
        origin = {Axis(number): Poly.of(0) for number in range(len(self.sizes))}
        gap = least = most = (i - j).substitute(origin)  # type: ignore[arg-type]
        period = 0
        for poly, sign in ((i, 1), (j, -1)):
            for number in poly.axes():
                if (slope := (poly.slope(number) * sign).constant) is None:
                    return False
                reach, period = (self.sizes[number] - 1) * slope, math.gcd(period, slope)
                least, most = (least, most + reach) if slope > 0 else (least + reach, most)
        return (least.constant or 0) > 0 or (most.constant or 0) < 0 or bool(period and (gap.constant or 0) % period)
