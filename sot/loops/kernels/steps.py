"""The statements that compute a kernel's terms for one element."""

import copy
from collections.abc import Iterable, Mapping

import numpy as np

from sot.graph import Operand
from sot.loops.analysis.vector_width import only_moves, part_size
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel
from sot.loops.ir.operands import Buffer, DType, Expr, Ref, Register, Variable, bare, dtype_of, poly, same, select
from sot.loops.ir.statements import FAILED, MISFIT, Compute, Flag, Load, Pack, Store, Unpack, Wrap
from sot.loops.ir.terms import Term, TermKind
from sot.loops.kernels.magnitudes import compared_magnitudes, estimated

#: A masked operation that costs this many cycles gets harmless operands in the idle lanes, and is skipped if all are.
WORTH_SKIPPING = 3


class Steps:
    """It knows what has been computed so far. `inside` gives one for a nested block."""

    def __init__(self, kernel: Kernel, b: Builder) -> None:
        self.kernel, self.b = kernel, b
        self.values: dict[Term, Operand] = {}
        #: The terms that are read from a row's buffer instead of being computed.
        self.kept: Mapping[Term, Term] = {}
        #: How many elements of each selection have gone by.
        self.cursors: dict[Term, Variable] = {}
        #: Whether the parts of complex numbers are taken apart. Where they are not, LLVM can see that for itself.
        self.splits = not only_moves(terms := kernel.all_terms()) or any(x.dtype.kind != "c" for x in terms)
        self.magnitudes = compared_magnitudes(kernel)
        #: For the comparison of each of those, what `estimated` has given.
        self.estimates: dict[Term, tuple[Operand, Operand]] = {}

    def inside(self) -> "Steps":
        inner = copy.copy(self)
        inner.values = dict(self.values)
        return inner

    def __getitem__(self, term: Term) -> Operand:
        return self.values[term]

    def compute(self, terms: Iterable[Term]) -> None:
        """They must come after their operands."""
        for term in terms:
            if term not in self.values:
                self.values[term] = self._value(self.kept.get(term, term))

    def element(self, term: Term) -> Ref:
        offsets = [poly(self[x]) for x in term.operands]
        indices = tuple(i + offsets[k] if k < len(offsets) else i for k, i in enumerate(term.index))
        return Ref(term.source, indices, self.kernel.strides[term.source])

    def store(self, stores: Mapping[Term, Term]) -> None:
        for target, value in stores.items():
            if target.mask:
                self.b.add(Pack(self.element(target), self.cursors[target], self[target.mask], self[value]))
        for target, value in stores.items():
            if not target.mask:
                self.b.add(Store(self.element(target), (self[value],), splits=self.splits))

    def _value(self, term: Term) -> Operand:
        if term.kind is TermKind.SCALAR:
            return term.source
        if term.kind is TermKind.COUNTER:
            return self.b.register(term.index[0])
        if term.kind is TermKind.APPLY:
            return self._apply(term)
        name = Register(term.dtype)
        if term.kind is TermKind.WRAP:
            self.b.add(Wrap(name, self[term.operands[0]], bare(term.index[0]), self._status))
        elif term.mask:
            self.b.add(Unpack(name, self.element(term), self.cursors[term], self[term.mask]))
        else:
            self.b.add(Load(name, self.element(term), splits=self.splits))
        return name

    def _apply(self, term: Term) -> Operand:
        node, inputs, mask = term.node, tuple(self[x] for x in term.operands), term.mask and self[term.mask]
        assert node
        if term in self.kernel.checks and node.ufunc is np.power:
            self.b.add(Flag(same(inputs[1]) < 0, FAILED, self._status))
        if term in self.kernel.casts:
            self.b.add(Flag(_misfits(same(inputs[0]), term.dtype), MISFIT, self._status))
        if comparison := self.magnitudes.get(term):
            mask, _ = self.estimates[comparison] = estimated(self.b, inputs[0], term, comparison)
        results = tuple(Register(dtype_of(x)) for x in node.outputs)
        self.b.add(Compute(node, inputs, results, mask=mask, skips=mask is not None and term.cost >= WORTH_SKIPPING))
        if term in self.estimates:
            is_close, outcome = self.estimates[term]
            return self.b.register(select(is_close, results[0], outcome))
        return results[term.output]

    @property
    def _status(self) -> Buffer:
        assert self.kernel.status
        return self.kernel.status.words


def _misfits(x: Expr, dtype: DType) -> Expr:
    """Whether the whole part of `x` is out of the integer's range, or so near its ends that the floats cannot tell."""
    room, x = np.iinfo(dtype), x.to(f"f{max(part_size(x.dtype), 4)}")
    return ~((x > float(room.min - 1)) & (x < float(room.max + 1)))
