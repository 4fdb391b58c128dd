"""Settles `abs(z) < bound` for complex `z` from the squares, and works out the magnitude only if those are close."""

from collections import Counter

import numpy as np

from sot.graph import Operand
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel
from sot.loops.ir.operands import Arithmetic, Expr, Fn, expr, same, select
from sot.loops.ir.terms import Term, TermKind

#: For each ordering, whether it holds of a first operand that is the smaller.
_ORDERINGS: dict[object, bool] = {np.less: True, np.less_equal: True, np.greater: False, np.greater_equal: False}
#: In units in the last place, which are far more than either way of working can be off.
_MARGIN = 64


def compared_magnitudes(kernel: Kernel) -> dict[Term, Term]:
    """Each magnitude whose only use is to be compared with a scalar, and that comparison."""
    terms, found = kernel.all_terms(), {}
    for term in terms:
        if term.node and term.node.ufunc in _ORDERINGS and not (term.mask or kernel.kept):
            size, bound = sorted(term.operands, key=lambda x: x.kind is TermKind.SCALAR)
            is_magnitude = size.node and size.node.ufunc is np.absolute and size.operands[0].dtype.char in "FD"
            if is_magnitude and size.axes and not size.mask and bound.kind is TermKind.SCALAR:
                found[size] = term
    uses = Counter((*kernel.roots(), *(x for term in terms for x in term.needs))) if found else Counter()
    return {
        size: term for size, term in found.items() if uses[size] == 1 and len({x.dtype for x in term.operands}) == 1
    }


def estimated(b: Builder, z: Operand, size: Term, comparison: Term) -> tuple[Arithmetic, Expr]:
    """Where the outcome is in doubt, and what it is elsewhere."""
    assert comparison.node
    is_first, limits = comparison.operands[0] is size, np.finfo(size.dtype)
    bound, extent = same(comparison.operands[is_first].source), 2.0 ** (limits.maxexp // 4)
    is_usual = b.let((bound > 1 / extent) & (bound < extent))
    bound = same(b.let(select(is_usual, bound, 1)))
    gap = b.register(expr(Fn.NORM, z, dtype=size.dtype) - bound * bound, "gap")
    is_clear = (expr(Fn.ABS, gap) > bound * bound * float(_MARGIN * limits.eps)) & (gap < np.inf)
    return b.register(~(is_clear & is_usual), "is_close"), gap < 0 if _ORDERINGS[
        comparison.node.ufunc
    ] == is_first else gap > 0
