"""How a kernel's loops are arranged: which merge, which is unrolled, which has vectors, and which is shared out."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from sot.backends.native import elements
from sot.backends.native.elements.values import part_dtype
from sot.backends.native.kernels.abilities import identity
from sot.backends.native.kernels.kernel import Kernel, Store
from sot.backends.native.kernels.polynomials import ONE, Atom, Axis, Poly, counter, product
from sot.backends.native.kernels.suspicion import can_warn
from sot.backends.native.kernels.terms import BOOL, DType, Kind, Term, walk
from sot.backends.native.llvm import engine
from sot.graph import ArrayType, Layout, Op, Value

#: A last axis up to this constant size is written out, so that the vectors can run along the axis before it.
_UNROLLED = 4
_MOST_LANES = 32
_MANY_ROWS = 100
_LONG_CHAIN = 24
_MANY_STEPS = 32
#: An axis with fewer elements is not worth sharing out between threads, if there is another.
_FEW = 16
#: A term that costs this many cycles is kept for a later pass over the row, rather than computed again.
_WORTH_KEEPING = 2
#: The cost of the dearest complex operation that is no routine.
_COMPLEX_STEP = 8


@dataclass
class Pass:
    """One run along a row."""

    reductions: list[Term]
    stores: dict[Term, Term] = field(default_factory=dict)
    checks: list[Term] = field(default_factory=list)
    #: What is read from a row's buffer instead of being computed.
    kept: dict[Term, Term] = field(default_factory=dict)

    def roots(self) -> list[Term]:
        stored = (x for target, value in self.stores.items() for x in (*target.needs, value))
        return [*stored, *(x for term in self.reductions for x in term.operands), *self.checks]

    def masks(self) -> list[Term]:
        """Terms of which one must be true for an element to change anything. Empty if there are none such."""
        found: dict[Term, None] = {}
        sums = ((None, term.operands[0], term) for term in self.reductions)
        for target, value, reduction in (*((x, value, None) for x, value in self.stores.items()), *sums):
            if target and target.mask:
                found[target.mask] = None
                continue
            if reduction and reduction.is_position and value.dtype == BOOL and reduction.source is np.maximum:
                found[value] = None
                continue
            while value.node and value.node.op is Op.WHERE:
                found[value.operands[0]], value = None, value.operands[2]
            if value is not target and not (reduction and _changes_nothing(value, reduction)):
                return []
        selections = (term for term in walk(self.roots()) if term.is_selected)
        return [] if self.checks or any(term.mask not in found for term in selections) else list(found)


def _changes_nothing(x: Term, reduction: Term) -> bool:
    is_plain = len(reduction.operands) == 1 and x.dtype == reduction.dtype
    return is_plain and x.kind is Kind.SCALAR and repr(x.source) == repr(identity(reduction.source, x.dtype))


class Nest:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel = replace(kernel, strides=dict(kernel.strides))
        #: The size of each loop that remains, by its number.
        self.sizes = {number: size for number, size in enumerate(kernel.sizes) if size != ONE}
        self._merge_loops()
        self._unroll()
        self.outer = [number for number in self.sizes if number < (kernel.outer or 0)]
        self.inner = [number for number in self.sizes if number not in self.outer]
        self.terms = walk(kernel.roots())
        self.lanes = self._choose_lanes()
        #: Arrays as long as a row, of which each thread has its own.
        self.buffers: list[Value] = []
        self.passes = self._make_passes()
        self.row_stores = {target: store.value for target, store in kernel.stores.items() if store.per_row}
        self.split = self._choose_split()

    @property
    def cost(self) -> float:
        """Rough cycles for an iteration."""
        size = max((part_dtype(term.dtype).itemsize for term in self.terms if term.axes), default=8)
        total = sum(term.cost for term in self.terms if term.axes) + len(self.kernel.stores)
        return max(total, 1) * (size / 8 if self.lanes > 1 else 2)

    def is_dense(self, x: Term) -> bool:
        """Whether it is an element, and the innermost loop's next one lies right after it."""
        is_plain = x.kind is Kind.ELEMENT and not x.needs
        return is_plain and self.kernel.address(x).slope(self.inner[-1]).constant == x.dtype.itemsize

    @property
    def only_moves(self) -> bool:
        return all(term.node is None or term.node.op is Op.CAST for term in self.terms)

    @property
    def is_one_step(self) -> bool:
        size = product(self.sizes.values()).constant
        return len(self.sizes) <= 1 and size is not None and size <= self.lanes and not self.outer

    def lanes_for(self, each: Pass, hints: Mapping[Value, int]) -> int:
        """If the result cannot tell: fewer for many short rows, and more where each step does little but test."""
        *others, last = (size.estimate(hints) for size in (ONE, *self.sizes.values()))
        if self.lanes == 1 or last is None or None in others or any(map(can_warn, each.reductions)):
            return self.lanes
        is_tested = self.kernel.in_place and not each.reductions and any(map(can_warn, self.terms))
        if is_tested and last >= _MANY_STEPS * self.lanes and len(self.terms) <= _FEW and self.lanes < _MOST_LANES:
            return 2 * self.lanes
        if self.sizes[self.inner[-1]].constant is not None or last < 2 or math.prod(filter(None, others)) < _MANY_ROWS:
            return self.lanes
        if self.kernel.serial and last < 2 * self.lanes:
            # Each row loads what the one before has just stored, which stalls if the vectors overlap.
            return min(self.lanes, last & -last)
        return min(self.lanes, 1 << last.bit_length() - 1)

    def handed_on(self, each: Pass) -> dict[Term, Term]:
        """For each element that is read just one iteration after it was stored, the value that is stored."""
        last, reads = self.inner[-1], set(walk(each.roots()))
        back: dict[Atom, Poly] = {Axis(last): counter(last) - 1}
        targets = (x for x in each.stores if last in x.axes and not x.needs)
        earlier = {self.kernel.terms.over(x, {}, back): each.stores[x] for x in targets}
        return {x: value for x, value in earlier.items() if x in reads and last in self.kernel.serial}

    def scattered(self, each: Pass) -> list[Term]:
        """The targets whose indices are looked up anew in each iteration of the innermost loop."""
        return [x for x in each.stores if any(not i.axes.isdisjoint(self.inner[-1:]) for i in x.operands)]

    def _positions(self) -> list[Poly]:
        terms = [*walk(self.kernel.roots()), *self.kernel.stores]
        addresses = [self.kernel.address(term) for term in terms if term.kind is Kind.ELEMENT]
        return addresses + [term.index[0] for term in terms if term.kind is Kind.COUNTER]

    def _merge_loops(self) -> None:
        """Two loops are one where every address runs on from the end of the inner into the next round of the outer."""
        kernel, numbers = self.kernel, list(self.sizes)
        positions = set(self._positions()) if len(numbers) > 1 else set()
        for a, b in itertools.pairwise(numbers):
            alike = (a in kernel.serial) == (b in kernel.serial) and not a < (kernel.outer or 0) <= b
            if alike and all(x.slope(a) == x.slope(b) * kernel.sizes[b] for x in positions):
                self.sizes[b] *= self.sizes.pop(a)

    def _unroll(self) -> None:
        kernel, last = self.kernel, list(self.sizes)[-2:]
        if len(last) < 2 or kernel.outer is not None or last[1] in kernel.serial:
            return
        count = self.sizes[last[1]].constant
        if count is None or not 0 < count <= _UNROLLED:
            return
        stores, checks = dict[Term, Store](), list[Term]()
        for i in range(count):
            place: dict[Atom, Poly] = {Axis(last[1]): Poly.of(i)}
            new = kernel.terms.rewritten([*kernel.roots(), *kernel.stores], {}, place)
            stores |= {new[target]: store._replace(value=new[store.value]) for target, store in kernel.stores.items()}
            checks += [new[term] for term in kernel.checks]
        kernel.stores, kernel.checks = stores, checks
        del self.sizes[last[1]]

    def _choose_lanes(self) -> int:
        """No size of a particular call has a say, because the order of a sum follows from this."""
        selects = any(term.is_selected for term in (*self.terms, *self.kernel.stores))
        if not self.inner or (self.inner[-1] in self.kernel.serial and not selects):
            return 1
        varying = [term for term in (*self.terms, *self.kernel.stores) if self.inner[-1] in term.axes]
        applied = [term for term in varying if term.kind is Kind.APPLY and term.node]
        pairs = [term for term in varying if term.kind is Kind.ELEMENT and term.dtype == np.complex128]
        if self.only_moves and not selects and not all(map(self.is_dense, pairs)):
            # A pair of doubles is a vector already.
            return 1
        positions = {term.operands[1] for term in self.terms if term.is_position}
        widest = max((part_dtype(term.dtype).itemsize for term in varying if term not in positions), default=8)
        if self._is_complex_arithmetic(varying):
            # The two parts fill two registers already, and more would spill.
            widest = 16
        is_foreign = any(term.node and not elements.supports(term.node) for term in applied)
        lanes = min(
            (4 if is_foreign or selects or self._waits(applied) else 2) * engine.vector_bytes() // widest, _MOST_LANES
        )
        size = self.sizes[self.inner[-1]].constant
        # A power of two fills whole registers.
        return lanes if size is None else min(lanes, 1 << max(size - 1, 0).bit_length())

    def _is_complex_arithmetic(self, varying: list[Term]) -> bool:
        """In double precision, with no reduction and no call of a routine, which both want two registers of a part."""
        is_inline = all(x.cost <= (_COMPLEX_STEP if x.operands[0].dtype.kind == "c" else 2) for x in varying if x.node)
        has_doubles = any(x.dtype == np.complex128 for x in varying)
        return has_doubles and is_inline and self.kernel.outer is None and not self.only_moves

    @staticmethod
    def _waits(applied: list[Term]) -> bool:
        """Whether the work is mostly one long chain of cheap steps, each of which waits for the one before."""
        depths: dict[Term, int] = {}
        for term in applied:
            depths[term] = 1 + max((depths.get(x, 0) for x in term.operands), default=0)
        is_cheap = sum(term.cost for term in applied) < len(applied)
        return is_cheap and max(depths.values(), default=0) >= max(_LONG_CHAIN, len(applied) // 3)

    def _make_passes(self) -> list[Pass]:
        reductions = [term for term in self.terms if term.kind is Kind.REDUCE]
        stores = {target: store.value for target, store in self.kernel.stores.items() if not store.per_row}
        stages = [*(term.stage - 1 for term in reductions), *(x.stage for x in (*stores.values(), *self.kernel.checks))]
        passes = [Pass([x for x in reductions if x.stage == k + 1]) for k in range(max(stages, default=-1) + 1)]
        if passes:
            # Nothing is overwritten until all has been read.
            passes[-1].stores, passes[-1].checks = stores, self.kernel.checks
        if self.outer and self.inner:
            self._keep_costly_terms(passes, set(reductions))
        return passes

    def _keep_costly_terms(self, passes: Sequence[Pass], reductions: set[Term]) -> None:
        costly: dict[Term, Pass] = {}
        elements_of: dict[Term, Term] = {}
        for each in passes:
            terms = walk(each.roots(), reductions | costly.keys())
            for term in dict.fromkeys(x for x in (*each.roots(), *(x for t in terms for x in t.needs)) if x in costly):
                if term not in elements_of:
                    elements_of[term] = self._buffer(term.dtype)
                    costly[term].stores[elements_of[term]] = term
                each.kept[term] = elements_of[term]
            for term in terms:
                inherits = any(costly.get(x) is each for x in term.needs)
                if self.inner[-1] in term.axes and (term.cost >= _WORTH_KEEPING or inherits):
                    costly[term] = each

    def _buffer(self, dtype: DType) -> Term:
        sizes = [self.sizes[number] for number in self.inner]
        self.buffers.append(buffer := temporary(dtype))
        self.kernel.strides[buffer] = dense_strides(sizes, dtype)
        return self.kernel.terms.element(buffer, map(counter, self.inner))

    def _choose_split(self) -> int | None:
        has_position = any(term.is_position for term in self.terms)
        if not self.outer and (has_position or (self.kernel.serial and self.row_stores)):
            return None
        free = [number for number in self.outer or self.inner if number not in self.kernel.serial]
        many = (number for number in free if not 0 <= (self.sizes[number].constant or -1) < _FEW)
        return next(many, free[0] if free else None)


def temporary(dtype: DType) -> Value:
    """Stands for memory of the kernel's own."""
    return Value(ArrayType(np.dtype(dtype), (), Layout((), 0)))


def dense_strides(sizes: Sequence[Poly], dtype: DType) -> tuple[Poly, ...]:
    return tuple(product(sizes[k + 1 :]) * dtype.itemsize for k in range(len(sizes)))
