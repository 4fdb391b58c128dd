"""What a kernel computes for one element: a pure expression over memory as it was when the kernel began."""

from __future__ import annotations

import enum
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sot.graph import ArrayType, Layout, Node, Op, Operand, Value, type_of
from sot.graph.attrs import NO_ATTRS, Attrs
from sot.graph.constants import spelling
from sot.graph.polynomials import ZERO, Poly
from sot.loops.ir.operands import BOOL, INDEX, DType, axes_of, dtype_of, item_of
from sot.loops.ir.target import Target


class TermKind(enum.Enum):
    #: `source`, which is a number or a scalar from outside.
    SCALAR = enum.auto()
    #: The value of `index[0]`.
    COUNTER = enum.auto()
    #: The element of `source` at `index`, to whose leading entries the operands are added. A `source` that is no array
    #: is a result with one element. With a `mask`, it is the next element of `source` each time that is true.
    ELEMENT = enum.auto()
    #: Output number `output` of the element-wise `node`. Where there is a `mask` and it is false, it must not warn.
    APPLY = enum.auto()
    #: The operand combined by the ufunc `source` over the kernel's inner loops, on behalf of `node`. Bools that
    #: sum to an int are counted. With a second operand, it is that one's value where the first has its extreme.
    REDUCE = enum.auto()
    #: The operand as an index into an axis of size `index[0]`. If it is out of range the kernel fails, and gets 0.
    WRAP = enum.auto()


@dataclass(eq=False, slots=True)
class Term:
    """Equal terms are one object."""

    kind: TermKind
    dtype: DType
    operands: tuple[Term, ...] = ()
    source: Any = None
    index: tuple[Poly, ...] = ()
    mask: Term | None = None
    node: Node | None = None
    output: int = 0
    #: The loops with which it changes.
    axes: frozenset[int] = frozenset()
    #: How many passes over a row must be over before it is known.
    stage: int = 0
    #: Rough cycles for an element.
    cost: float = 0

    @property
    def needs(self) -> tuple[Term, ...]:
        return self.operands if self.mask is None else (*self.operands, self.mask)

    @property
    def is_selected(self) -> bool:
        return self.kind is TermKind.ELEMENT and self.mask is not None

    @property
    def is_position(self) -> bool:
        """Whether it finds an extreme, which it does along one loop."""
        return self.kind is TermKind.REDUCE and len(self.operands) > 1


def in_order(roots: Iterable[Term], known: Container[Term] = ()) -> list[Term]:
    """The roots and all that they need, operands first, stopping short of what is known."""
    done: dict[Term, None] = {}
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        term, ready = stack.pop()
        if ready:
            done[term] = None
        elif term not in done and term not in known:
            stack += [(term, True), *((x, False) for x in reversed(term.needs))]
    return list(done)


class Terms:
    """Makes terms, each once."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._made: dict[Hashable, Term] = {}
        self._orders: dict[tuple[Term, ...], list[Term]] = {}

    def needed_by(self, roots: tuple[Term, ...]) -> Sequence[Term]:
        """As `in_order`, which the passes ask of one kernel again and again."""
        if roots not in self._orders:
            self._orders[roots] = in_order(roots)
        return self._orders[roots]

    def scalar(self, operand: Operand) -> Term:
        return self._intern(Term(TermKind.SCALAR, dtype_of(operand), source=operand))

    def counter(self, position: Poly) -> Term:
        return self._intern(Term(TermKind.COUNTER, INDEX, index=(position,)))

    def element(self, array: Value, index: Iterable[Poly], offsets: Sequence[Term] = ()) -> Term:
        return self._intern(Term(TermKind.ELEMENT, item_of(array), tuple(offsets), array, tuple(index)))

    def selected(self, selection: Value, mask: Term, loops: int) -> Term:
        axes = frozenset(range(loops))
        return self._intern(Term(TermKind.ELEMENT, dtype_of(selection), (), selection, (ZERO,), mask, axes=axes))

    def apply(self, node: Node, operands: Sequence[Term], mask: Term | None = None, output: int = 0) -> Term:
        dtype = dtype_of(node.outputs[output])
        if node.op is Op.CAST and operands[0].dtype == dtype:
            return operands[0]
        return self._intern(Term(TermKind.APPLY, dtype, tuple(operands), mask=mask, node=node, output=output))

    def reduce(self, ufunc: np.ufunc, operand: Term, node: Node, position: Term | None = None) -> Term:
        dtype = INDEX if position else operand.dtype
        if ufunc is np.add and dtype == INDEX and operand.node and operand.node.op is Op.CAST:
            operand = operand.operands[0] if operand.operands[0].dtype == BOOL else operand
        operands = (operand, position) if position else (operand,)
        return self._intern(Term(TermKind.REDUCE, dtype, operands, ufunc, node=node))

    def wrap(self, operand: Term, size: Poly) -> Term:
        return self._intern(Term(TermKind.WRAP, INDEX, (operand,), index=(size,)))

    def derived(self, origin: Node, op: Op, dtype: DType, operands: Sequence[Term], attrs: Attrs = NO_ATTRS) -> Term:
        """A step in the work of `origin`, in whose name it warns."""
        return self.apply(step_of(origin, op, [x.dtype for x in operands], dtype, attrs), operands)

    def rewritten(
        self, roots: Iterable[Term], replaced: Mapping[Term, Term], indices: Mapping[Any, Poly] | None = None
    ) -> dict[Term, Term]:
        """What each term becomes when some terms, and some atoms of the indices, give way to others."""
        new = dict(replaced)
        for term in in_order(roots, replaced):
            new[term] = self.over(term, new, indices)
        return new

    def over(self, term: Term, new: Mapping[Term, Term], indices: Mapping[Any, Poly] | None = None) -> Term:
        """The same operation on other operands, or at another place."""
        index = tuple(entry.substitute(indices) for entry in term.index) if indices else term.index
        if index == term.index and all(new.get(x, x) is x for x in term.needs):
            return term
        return self.like(term, new, index, term.source, term.node)

    def like(
        self, term: Term, new: Mapping[Term, Term], index: tuple[Poly, ...], source: Any, node: Node | None
    ) -> Term:
        operands, mask = tuple([new.get(x, x) for x in term.operands]), term.mask and new.get(term.mask, term.mask)
        axes = term.axes if term.is_selected else frozenset()
        return self._intern(Term(term.kind, term.dtype, operands, source, index, mask, node, term.output, axes))

    def _intern(self, term: Term) -> Term:
        source = spelling(term.source) if isinstance(term.source, np.generic | int | float | complex) else term.source
        work = term.node and _signature(term.node)
        key = (term.kind, term.dtype, term.operands, source, term.index, term.mask, work, term.output, term.axes)
        if (found := self._made.get(key)) is not None:
            return found
        term.stage = max((x.stage for x in term.needs), default=0) + (term.kind is TermKind.REDUCE)
        if term.kind is not TermKind.REDUCE:
            term.axes = term.axes.union(*(x.axes for x in term.needs), *map(axes_of, term.index))
        if term.kind is TermKind.APPLY and term.node:
            term.cost = self.target.cycles(term.node)
        elif term.kind is not TermKind.SCALAR:
            term.cost = 2 if term.kind is TermKind.ELEMENT and term.operands else 0.5
        self._made[key] = term
        return term


def _signature(node: Node) -> Hashable:
    # NumPy takes other paths for a scalar operand than for an array of equal elements.
    scalars = tuple(is_uniform(node, k) for k in range(len(node.inputs)))
    return node.op, origin_of(node).op, node.ufunc or node.fn, node.errors, node.location, scalars


def is_uniform(node: Node, position: int) -> bool:
    """Whether NumPy's loop would get that operand with a stride of 0."""
    kind = type_of(node.inputs[position])
    return not isinstance(kind, ArrayType) or not kind.layout.order


def step_of(origin: Node, op: Op, inputs: Sequence[DType], result: DType, attrs: Attrs = NO_ATTRS) -> Node:
    """An element-wise node that is in no graph."""
    *operands, output = (Value(ArrayType(dtype, (2,), _VECTOR)) for dtype in (*inputs, result))
    return Node(op, operands, [output], attrs, location=origin.location, errors=origin.errors, origin=origin)


def origin_of(node: Node) -> Node:
    """The user's operation that a node is, or is a step of."""
    while node.origin:
        node = node.origin
    return node


_VECTOR = Layout((0,), 1)
