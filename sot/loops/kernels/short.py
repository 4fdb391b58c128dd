"""A kernel in a loop of the user's, on so few elements that to launch it would cost more than they do.

They are done one by one, and nothing is stored until all are. If any may warn, the kernel runs after all.
"""

from sot.graph.polynomials import ONE
from sot.loops.analysis.fp_errors import heeded, suspect, witnesses
from sot.loops.analysis.vector_width import estimate, kernel_lanes
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Kernel
from sot.loops.ir.operands import Ref, Variable, axis, same
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, is_in_loop, rewrite
from sot.loops.ir.statements import Block, Compute, Statement, Store
from sot.loops.ir.target import Target
from sot.loops.ir.terms import Term, TermKind
from sot.loops.kernels.collapse import collapsed
from sot.loops.kernels.steps import Steps

#: About as many terms can be computed one by one in the time that a launch takes.
_LAUNCH = 100
_MOST_TERMS = 24
#: Operations up to this cost are single instructions, with the same bits in a vector as alone.
_PLAIN = 2.5


def inline_short_kernels(program: Program, target: Target) -> Program:
    def rule(statement: Statement, around: Around) -> Block | None:
        if not isinstance(statement, Kernel) or not is_in_loop(around):
            return None
        if not (limit := _limit(kernel := collapsed(statement), program, target)):
            return None
        b = Builder()
        is_due = b.variable(~same(kernel.iterations).is_in_range(limit), "is_due")
        with b.when(~is_due):
            _attempt(b, kernel, limit, is_due)
        b.branch(is_due, [statement])
        return b.block

    return rewrite(program, rule)


def _limit(kernel: Kernel, program: Program, target: Target) -> int:
    """The length from which the launch is the better way. 0 if it always is, or is expected to be."""
    terms, size = [*kernel.all_terms(), *kernel.stores], kernel.iterations
    if len(kernel.loops) != 1 or kernel.outer is not None or kernel.serial or kernel.time_tile or kernel.extent != ONE:
        return 0
    if len(terms) > _MOST_TERMS or any(x.operands for x in kernel.stores) or not all(map(_is_plain, terms)):
        return 0
    # Vectors gain little on elements that must be fetched one by one.
    gathers = any(term.kind is TermKind.WRAP for term in terms)
    limit = max(kernel_lanes(kernel, target), _LAUNCH * (1 + 2 * gathers) // max(sum(bool(x.axes) for x in terms), 1))
    return limit if size.constant is None and (estimate(size, program.hints) or 0) < limit else 0


def _is_plain(term: Term) -> bool:
    return not (term.is_selected or term.kind is TermKind.REDUCE) and term.cost <= _PLAIN


def _attempt(b: Builder, kernel: Kernel, limit: int, is_due: Variable) -> None:
    steps, index = Steps(kernel, b), axis(kernel.loops[0])
    # New memory can be written at once, since the kernel would write it again.
    fresh = set(kernel.defines).difference(kernel.donors)
    waiting = {x: Ref.at(b.stack(x.dtype, limit, "waiting"), index) for x in kernel.stores if x.source not in fresh}
    with b.counting(0, kernel.iterations, index):
        steps.compute(kernel.all_terms())
        if kernel.errors is not None and heeded(kernel.errors):
            computed = [each for each in b.statements if isinstance(each, Compute)]
            b.set(is_due, is_due | suspect(witnesses(computed, (steps[x] for x in kernel.roots()))))
        b.add(*(Store(waiting.get(x) or steps.element(x), (steps[y.value],)) for x, y in kernel.stores.items()))
    if waiting:
        with b.when(~is_due), b.counting(0, kernel.iterations, index):
            for x, element in waiting.items():
                b.add(Store(steps.element(x), (b.load(element),)))
