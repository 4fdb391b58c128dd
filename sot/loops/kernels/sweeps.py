"""The runs along a row that a kernel takes, since what needs a reduction must wait until that is over."""

import numpy as np

from sot.graph import Op
from sot.graph.constants import spelling
from sot.graph.ufuncs import neutral
from sot.loops.ir.kernel import Kernel, dense_strides
from sot.loops.ir.operands import BOOL, Buffer, counter
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import rewrite
from sot.loops.ir.target import Target
from sot.loops.ir.terms import Term, TermKind, in_order

#: A term that costs this many cycles is kept for a later sweep, rather than computed again.
_WORTH_KEEPING = 2


class Sweep:
    def __init__(self, reductions: list[Term]) -> None:
        self.reductions = reductions
        self.stores: dict[Term, Term] = {}
        self.checks: list[Term] = []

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
        selections = (term for term in in_order(self.roots()) if term.is_selected)
        return [] if self.checks or any(term.mask not in found for term in selections) else list(found)


def _changes_nothing(x: Term, reduction: Term) -> bool:
    is_plain = len(reduction.operands) == 1 and x.dtype == reduction.dtype and x.kind is TermKind.SCALAR
    return is_plain and spelling(x.source) == spelling(neutral(reduction.source, x.dtype))


def sweeps_of(kernel: Kernel) -> list[Sweep]:
    reductions = [term for term in kernel.all_terms() if term.kind is TermKind.REDUCE]
    checks = kernel.checks + kernel.casts
    stores = {target: store.value for target, store in kernel.stores.items() if not store.per_row}
    stages = [*(term.stage - 1 for term in reductions), *(x.stage for x in (*stores.values(), *checks))]
    sweeps = [Sweep([x for x in reductions if x.stage == k + 1]) for k in range(max(stages, default=-1) + 1)]
    if sweeps:
        # Nothing is overwritten until all has been read.
        sweeps[-1].stores, sweeps[-1].checks = stores, checks
    return sweeps


def keep_rows(program: Program, target: Target) -> Program:
    """Gives a buffer as long as a row to each costly term that two sweeps need, as the exponentials of a softmax."""
    return rewrite(program, lambda each, _: _with_buffers(each) if isinstance(each, Kernel) else None)


def _with_buffers(kernel: Kernel) -> list[Kernel] | None:
    if not (kernel.outer_loops and (inner := kernel.inner_loops)):
        return None
    reductions = {term for term in kernel.all_terms() if term.kind is TermKind.REDUCE}
    costly: dict[Term, Sweep] = {}
    kept, strides = dict[Term, Term](), dict(kernel.strides)
    for sweep in sweeps_of(kernel):
        terms = in_order(sweep.roots(), reductions | costly.keys())
        for term in (*sweep.roots(), *(x for each in terms for x in each.needs)):
            if term in costly and term not in kept:
                buffer = Buffer(term.dtype, "row")
                strides[buffer] = dense_strides([kernel.sizes[k] for k in inner], term.dtype)
                kept[term] = kernel.terms.element(buffer, (counter(k) - kernel.range_of(k)[0] for k in inner))
        for term in terms:
            inherits = any(costly.get(x) is sweep for x in term.needs)
            if inner[-1] in term.axes and (term.cost >= _WORTH_KEEPING or inherits):
                costly[term] = sweep
    return [kernel.but(kept=kept, strides=strides)] if kept else None
