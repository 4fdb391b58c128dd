"""Array work in the loop IR: a kernel, which says what to store for each point of a range, and what becomes of one."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

from sot.graph import Exit, Node, Operand, Value
from sot.graph.polynomials import ONE, ZERO, Poly, product
from sot.loops.ir.operands import BITS, Axis, Buffer, DType, Register, axis, names_in
from sot.loops.ir.statements import Block, Part, Statement, statement
from sot.loops.ir.terms import Term, TermKind, Terms, in_order, origin_of

#: With more cycles than this for an element, one more pass through memory hardly shows.
_LENGTHY = 50


class Stored(NamedTuple):
    value: Term
    #: Whether it is stored once for each row, rather than in the inner loops.
    per_row: bool = False
    #: Whether it reads what earlier iterations stored, as a scan does.
    recurrent: bool = False


class TimeTile(NamedTuple):
    rounds: Value
    #: For each number or scalar that differs between the rounds, the array that holds its values.
    tables: dict[Value, Value]


@dataclass(frozen=True)
class Segments:
    """In each iteration of loop 0, loop 1 runs from `start` up to `stop`, as far as those lie within its size."""

    start: Term
    stop: Term
    #: Whether loop 1 thus takes each of its values once.
    covers: bool
    #: From `expand` on, the names of where a segment begins and how long it is.
    first: Register = field(default_factory=partial(Register, name="first"), compare=False)
    length: Register = field(default_factory=partial(Register, name="length"), compare=False)


class Status:
    """What a running kernel has to tell the host: that it failed, or which of its operations met which errors.

    It has a word for each *site*, which is one ufunc on one line of the user's. Word 0 has the bits of all.
    """

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.words = Buffer(BITS, "status")
        self._sites: dict[Hashable, int] = {}
        #: The node of each site, from word 1 on.
        self.nodes: list[Node] = []
        for node in map(origin_of, nodes):
            if self._sites.setdefault(site_key(node), len(self.nodes) + 1) > len(self.nodes):
                self.nodes.append(node)

    def site_of(self, node: Node) -> int:
        return self._sites[site_key(origin_of(node))]


def site_key(node: Node) -> Hashable:
    return node.op, node.ufunc, node.location, node.errors


@statement
class Kernel(Statement):
    """Until `expand`. Each iteration reads all that it needs, and then stores. None reads what another stores.

    Only `fuse` changes one, while it is making it.
    """

    terms: Terms
    #: One for each loop, outermost first. A loop of size 1 is none, unless it is one of the two that `segments` need.
    sizes: tuple[Poly, ...]
    #: By the element that they go to.
    stores: dict[Term, Stored]
    #: With reductions, how many of the loops pick the row. The others run along it.
    outer: int | None = None
    #: Loops that must run in order, on one thread. Except for a selection, that means one element at a time.
    serial: frozenset[int] = frozenset()
    #: Set if the rows differ in length. Then `outer` is 1.
    segments: Segments | None = None
    #: If this is 0 there is nothing to do, whatever the sizes say.
    extent: Poly = ONE
    #: Terms that can fail, and so are computed even if nothing uses them.
    checks: list[Term] = field(default_factory=list)
    #: Pairs of an array's size and a number of indices into it. The kernel fails if only the first is 0.
    lookups: list[tuple[Poly, Poly]] = field(default_factory=list)
    #: Elements that are read and may lie among those of the one store, which then goes through a buffer.
    collisions: list[Term] = field(default_factory=list)
    #: The arrays and scalars that come into being here.
    defines: list[Value] = field(default_factory=list)
    #: The graph's nodes whose work it does.
    nodes: list[Node] = field(default_factory=list)
    exit: Exit | None = None
    #: The error state of all that can warn, if anything can.
    errors: tuple[tuple[str, str], ...] | None = None
    #: Whether it writes memory that its exit can see.
    commits: bool = False
    #: Whether it may write memory that it reads, so that no element can be done twice.
    in_place: bool = False
    #: Casts of floats that NumPy must see if one does not fit. It then runs all the `nodes` again.
    casts: list[Term] = field(default_factory=list)
    #: For a new array, an operand that dies here and whose memory it takes, unless that has another owner.
    donors: dict[Value, Value] = field(default_factory=dict)
    #: Whether its exit can be taken when it is half done.
    can_stop: bool = False
    strides: dict[Value, tuple[Poly, ...]] = field(default_factory=dict)
    #: Every name from outside that it needs.
    inputs: tuple[Value, ...] = ()

    # What schedules add.
    #: Set if it stands for many iterations of a loop around it.
    time_tile: TimeTile | None = None
    #: In a loop whose work can all be shared out, the rough cycles for an iteration of its costliest kernel.
    pace: float = 0
    #: Whether what it `defines` has its memory by now.
    is_allocated: bool = False
    status: Status | None = None
    #: Terms that one pass along a row leaves for a later one, each with its element of a buffer.
    kept: dict[Term, Term] = field(default_factory=dict)
    #: Set if it is the body of a `Parallel`. Then loop number `split`, if there is one, runs over that part alone.
    part: Part | None = None
    split: int | None = None
    #: Whether its stores bypass the cache.
    streams: Operand = False

    @property
    def outputs(self) -> list[Value]:
        return self.defines

    def reads(self) -> Iterable[Value]:
        return self.inputs

    def writes(self) -> list[Value]:
        """The arrays from outside that it writes."""
        return [x for x in dict.fromkeys(target.source for target in self.stores) if x not in self.defines]

    @property
    def loops(self) -> list[int]:
        return [number for number, size in enumerate(self.sizes) if size != ONE or (self.segments and number < 2)]

    @property
    def outer_loops(self) -> list[int]:
        return [number for number in self.loops if number < (self.outer or 0)]

    @property
    def inner_loops(self) -> list[int]:
        return [number for number in self.loops if number >= (self.outer or 0)]

    @property
    def iterations(self) -> Poly:
        return product(self.sizes[1:]) + self.sizes[0] if self.segments else product(self.sizes)

    @property
    def rounds(self) -> Poly:
        return Poly.of(self.time_tile.rounds) if self.time_tile else ONE

    def range_of(self, number: int) -> tuple[Poly, Poly]:
        """Where a loop starts, and how many iterations it has."""
        if self.part and number == self.split:
            return Poly.of(self.part.start), Poly.of(self.part.length)
        if self.segments and number == 1:
            return Poly.of(self.segments.first), Poly.of(self.segments.length)
        return ZERO, self.sizes[number]

    @property
    def bounds(self) -> list[Term]:
        return [self.segments.start, self.segments.stop] if self.segments else []

    def roots(self) -> list[Term]:
        needs = [x for target, store in self.stores.items() for x in (*target.needs, store.value)]
        return [*self.bounds, *needs, *self.checks, *self.casts]

    def all_terms(self) -> Sequence[Term]:
        return self.terms.needed_by(tuple(self.roots()))

    def loads(self) -> list[Term]:
        return [term for term in self.all_terms() if term.kind is TermKind.ELEMENT]

    def mentions(self) -> list[Value]:
        """Every array, scalar and size that it names."""
        terms = [*self.all_terms(), *self.stores]
        polys = [self.extent, *self.sizes, *(x for term in terms for x in term.index), *self.lookups]
        polys += [self.strides.get(term.source, ()) for term in terms if term.kind is TermKind.ELEMENT]
        names = dict.fromkeys((*(term.source for term in terms), *names_in(tuple(polys))))
        return [x for x in names if isinstance(x, Value) and type(x) is not Axis]

    def address(self, element: Term) -> Poly:
        """In bytes from the start of the array, leaving out the operands."""
        return sum((i * stride for i, stride in zip(element.index, self.strides[element.source])), ZERO)

    def stride_of(self, element: Term, number: int) -> Poly:
        """In bytes, from one iteration of that loop to the next."""
        slopes = (i.slope(axis(number)) for i in element.index)
        return sum((slope * stride for slope, stride in zip(slopes, self.strides[element.source])), ZERO)

    def is_dense(self, x: Term) -> bool:
        """Whether it is an element, and the innermost loop's next one lies right after it."""
        is_plain = x.kind is TermKind.ELEMENT and not x.needs
        return is_plain and self.stride_of(x, self.loops[-1]).constant == x.dtype.itemsize

    def is_outer_product(self, *absorbed: Kernel) -> bool:
        """Whether it may have far more iterations than any of its arrays has elements."""
        varying = {k for k, size in enumerate(self.sizes) if size.constant is None and (k or not self.segments)}
        elements = (x for each in (self, *absorbed) for x in (*each.loads(), *each.stores))
        return len(varying) > 1 and not any(varying <= x.axes for x in elements)

    def is_lengthy(self, *absorbed: Kernel) -> bool:
        """Whether it may take far longer than a pass through its arrays, so that Ctrl-C must be able to stop it."""
        if all(size.constant is not None for size in self.sizes):
            return False
        terms = in_order([x for each in (self, *absorbed) for x in each.roots()])
        return self.is_outer_product(*absorbed) or sum(term.cost for term in terms if term.axes) > _LENGTHY

    def rewritten(self, replaced: Mapping[Term, Term], indices: Mapping[Any, Poly] | None = None) -> Kernel:
        """With others in the place of some terms that it reads, and of some atoms of all its indices."""
        new = self.terms.rewritten(self.roots(), replaced, indices)
        stores = {self.terms.over(x, new, indices): y._replace(value=new[y.value]) for x, y in self.stores.items()}
        return self.but(stores=stores, checks=[new[x] for x in self.checks], casts=[new[x] for x in self.casts])


def dense_strides(sizes: Sequence[Poly], dtype: DType) -> tuple[Poly, ...]:
    return tuple(product(sizes[k + 1 :]) * dtype.itemsize for k in range(len(sizes)))


@statement
class Launch(Statement):
    """All that is done for a kernel as fusion left it: checks, memory, loops and warnings. Its names outlast it."""

    NESTS = ("body",)
    kernel: Kernel
    body: Block
    exit: Exit | None = None

    @property
    def outputs(self) -> list[Value]:
        return self.kernel.defines

    def reads(self) -> Iterable[Value]:
        return self.kernel.reads()

    def uses(self) -> Iterator[Value]:
        return self.kernel.uses()

    def writes(self) -> list[Value]:
        return self.kernel.writes()


@statement
class Nest(Statement):
    """The loops that a kernel has been expanded to."""

    NESTS = ("body",)
    kernel: Kernel
    body: Block


@dataclass(frozen=True, eq=False)
class Signature:
    """What the callers of a subroutine know of it."""

    parameters: tuple[Register, ...]
    #: In whose names its body warns. Each caller has its own in their places.
    nodes: tuple[Node, ...]


@statement
class Subroutine(Statement):
    """Defines a function, for the statements after it in its block. The body knows no names but the parameters."""

    NESTS = ("body",)
    signature: Signature
    body: Block


@statement
class Invoke(Statement):
    """Runs a subroutine. It fails where that would take any exit."""

    READS = ("arguments",)
    signature: Signature
    arguments: tuple[Operand, ...]
    nodes: tuple[Node, ...]
    exit: Exit | None = None
