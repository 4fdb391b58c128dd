"""How many elements a kernel does at a time."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sot.graph import Op, Value
from sot.graph.polynomials import ONE, Poly
from sot.loops.analysis.fp_errors import term_can_warn
from sot.loops.ir.kernel import Kernel
from sot.loops.ir.operands import DType, Measure
from sot.loops.ir.target import Target
from sot.loops.ir.terms import Term, TermKind

_MOST_LANES = 32
_MANY_ROWS, _MANY_STEPS, _FEW_TERMS, _LONG_CHAIN = 100, 32, 16, 24
#: A stall takes about as long as so many steps.
_STALLED_STEPS = 4
#: The cost of the dearest complex operation that is no routine.
_COMPLEX_STEP = 8
#: The cost of a routine whose steps are too many for the CPU to overlap two calls.
_LONG_ROUTINE = 16


def part_size(dtype: DType) -> int:
    """The bytes of an element, or of one part of a complex one."""
    return dtype.itemsize // (2 if dtype.kind == "c" else 1)


def estimate(form: Poly, hints: Mapping[Value, Any]) -> int | None:
    """What it was when the graph was traced, if that is known."""
    named = {x: x.array.array.shape[x.axis] if type(x) is Measure and not x.is_stride else x for x in form.atoms()}
    known = {x: Poly.of(hints[size]) for x, size in named.items() if isinstance(size, Value) and size in hints}
    return form.substitute(known).constant


def only_moves(terms: Iterable[Term]) -> bool:
    return all(term.node is None or term.node.op is Op.CAST for term in terms)


def kernel_lanes(kernel: Kernel, target: Target) -> int:
    """No size of a particular call has a say, because the order of a sum follows from this."""
    terms, inner = kernel.all_terms(), kernel.inner_loops
    selects = any(term.is_selected for term in (*terms, *kernel.stores))
    if not inner or (inner[-1] in kernel.serial and not selects):
        return 1
    varying = [term for term in (*terms, *kernel.stores) if inner[-1] in term.axes]
    applied = [term for term in varying if term.kind is TermKind.APPLY]
    pairs = [term for term in varying if term.kind is TermKind.ELEMENT and term.dtype == np.complex128]
    if only_moves(terms) and not selects and not all(map(kernel.is_dense, pairs)):
        # A pair of doubles is a vector already.
        return 1
    positions = {term.operands[1] for term in terms if term.is_position}
    widest = max((part_size(term.dtype) for term in varying if term not in positions), default=8)
    if kernel.outer is None and not only_moves(terms) and _is_complex_arithmetic(varying):
        # The two parts fill two registers already, and more would spill.
        widest = 16
    is_foreign = any(term.node and not target.computes(term.node) for term in applied)
    lanes = (4 if is_foreign or selects or _waits(applied, kernel) else 2) * target.vector_bytes // widest
    # Each call of a library's loop has its price.
    lanes = min(lanes, _MOST_LANES * (2 if is_foreign and not selects else 1))
    size = kernel.sizes[inner[-1]].constant
    # A power of two fills whole registers.
    return lanes if size is None else min(lanes, 1 << max(size - 1, 0).bit_length())


def _is_complex_arithmetic(varying: list[Term]) -> bool:
    """In double precision, with no call of a routine, which wants two registers of a part, as a reduction does."""
    is_inline = all(x.cost <= (_COMPLEX_STEP if x.operands[0].dtype.kind == "c" else 2) for x in varying if x.node)
    return is_inline and any(x.dtype == np.complex128 for x in varying)


def _waits(applied: list[Term], kernel: Kernel) -> bool:
    """Whether the work is mostly long chains of steps that wait for each other: in a power, or in cheap terms."""
    depths: dict[Term, int] = {}
    for term in applied:
        depths[term] = 1 + max((depths.get(x, 0) for x in term.operands), default=0)
    cost = sum(term.cost for term in applied)
    # The rows of a reduction may be short.
    if not kernel.outer and 2 * sum(term.cost for term in applied if term.cost >= _LONG_ROUTINE) > cost:
        return True
    return cost < len(applied) and max(depths.values(), default=0) >= max(_LONG_CHAIN, len(applied) // 3)


def adapted(lanes: int, kernel: Kernel, reductions: Sequence[Term], hints: Mapping[Value, Any]) -> int:
    """If the result cannot tell: fewer for many short rows, and more where each step does little but test."""
    *others, last = (estimate(size, hints) for size in (ONE, *(kernel.sizes[k] for k in kernel.loops)))
    if lanes == 1 or kernel.segments or last is None or None in others or any(map(term_can_warn, reductions)):
        return lanes
    terms = kernel.all_terms()
    is_tested = kernel.in_place and not reductions and len(terms) <= _FEW_TERMS and any(map(term_can_warn, terms))
    if is_tested and last >= _MANY_STEPS * lanes and lanes < _MOST_LANES:
        return 2 * lanes
    # Each row of a recurrence loads what the one before has just stored, which stalls if the vectors overlap.
    if kernel.serial and lanes < last < _STALLED_STEPS * lanes and lanes // 4 <= last & -last < lanes:
        return last & -last
    if kernel.sizes[kernel.loops[-1]].constant is not None or last < 2 or math.prod(filter(None, others)) < _MANY_ROWS:
        return lanes
    if kernel.serial and last < 2 * lanes:
        return min(lanes, last & -last)
    return min(lanes, 1 << last.bit_length() - 1)
