"""Makes a kernel's loops fewer and longer, so that vectors have long rows to run along."""

import itertools

from sot.graph.polynomials import ONE, ZERO, Poly
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel
from sot.loops.ir.operands import axis, same
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, rewrite
from sot.loops.ir.statements import Block, Statement
from sot.loops.ir.target import Target
from sot.loops.ir.terms import TermKind

#: A last axis up to this constant size is written out, so that the vectors can run along the axis before it.
_UNROLLED = 4


def collapse(program: Program, target: Target) -> Program:
    def rule(statement: Statement, around: Around) -> Block | None:
        if not isinstance(statement, Kernel):
            return None
        b, has_work = Builder(), statement.extent == ONE or same(statement.extent) > 0
        b.branch(has_work, [collapsed(statement).but(extent=ONE)])
        return b.block

    return rewrite(program, rule)


def collapsed(kernel: Kernel) -> Kernel:
    return _unrolled(merged(kernel))


def merged(kernel: Kernel) -> Kernel:
    """Two loops are one where every address runs on from the end of the inner into the next round of the outer.

    An index then runs past the end of its axis.
    """
    sizes, positions = list(kernel.sizes), _positions(kernel) if len(kernel.loops) > 1 else set()
    for a, b in itertools.pairwise(kernel.loops):
        alike = (a in kernel.serial) == (b in kernel.serial) and not a < (kernel.outer or 0) <= b
        if (
            alike
            and not (kernel.segments and a == 1)
            and all(x.slope(axis(a)) == x.slope(axis(b)) * kernel.sizes[b] for x in positions)
        ):
            sizes[a], sizes[b] = ONE, sizes[a] * sizes[b]
    left = kernel.but(sizes=tuple(sizes)).loops
    gone = {axis(number): ZERO for number in range(len(sizes)) if number not in left}
    return kernel.rewritten({}, gone).but(sizes=tuple(sizes)) if gone else kernel


def _positions(kernel: Kernel) -> set[Poly]:
    terms = [*kernel.all_terms(), *kernel.stores]
    addresses = {kernel.address(term) for term in terms if term.kind is TermKind.ELEMENT}
    return addresses | {term.index[0] for term in terms if term.kind is TermKind.COUNTER}


def _unrolled(kernel: Kernel) -> Kernel:
    if len(kernel.loops) < 2 or kernel.outer is not None or (last := kernel.loops[-1]) in kernel.serial:
        return kernel
    count = kernel.sizes[last].constant
    if count is None or not 0 < count <= _UNROLLED:
        return kernel
    copies = [kernel.rewritten({}, {axis(last): Poly.of(i)}) for i in range(count)]
    return kernel.but(
        sizes=(*kernel.sizes[:last], ONE, *kernel.sizes[last + 1 :]),
        stores={target: store for each in copies for target, store in each.stores.items()},
        checks=[term for each in copies for term in each.checks],
        casts=[term for each in copies for term in each.casts],
    )
