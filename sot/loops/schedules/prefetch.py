"""Has a scatter look ahead: it asks early for the elements of a large target, and reads its next indices first.

A CPU may hold back a load until it knows where earlier stores go. The indices never share memory with the target.
"""

from sot.graph import Operand, Value
from sot.graph.polynomials import product
from sot.loops.analysis.fp_errors import step_can_warn
from sot.loops.analysis.vector_width import estimate
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Nest
from sot.loops.ir.operands import Fn, Ref, Register, dtype_of, poly, same, select, substitute
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, backward_slice, bound_in, innermost, rewrite
from sot.loops.ir.statements import Block, Compute, For, Let, Load, Statement, Store, Wrap
from sot.loops.ir.target import Target

#: A scatter over this many bytes waits for memory, unless it asks so many iterations before.
_FAR, _DISTANCE = 4 << 20, 32


def prefetch(program: Program, target: Target) -> Program:
    def rule(loop: Statement, around: Around) -> Block | None:
        if not isinstance(loop, For) or loop.lanes > 1 or not innermost(around, Nest):
            return None
        moving, wraps = {loop.index}, dict[Value, Wrap]()
        for each in loop.body:
            moving.update(each.outputs if not moving.isdisjoint(each.reads()) else ())
            wraps |= {each.name: each} if isinstance(each, Wrap) else {}
        moving.intersection_update(wraps)
        stores = [x.element for x in loop.body if isinstance(x, Store) and not moving.isdisjoint(x.element.atoms())]
        return _looking_ahead(loop, stores, wraps, program) if stores else None

    return rewrite(program, rule)


def _looking_ahead(loop: For, targets: list[Ref], wraps: dict[Value, Wrap], program: Program) -> Block:
    b, loaded = Builder(), {each.element for each in loop.body if isinstance(each, Load)}
    needed = backward_slice(loop.body, (x for element in targets if element not in loaded for x in element.atoms()))
    inside = bound_in(loop.body)
    early = [x for x in needed if isinstance(x, Load) and loop.index in x.reads() and inside.isdisjoint(x.reads())]
    with b.when(same(loop.start) < loop.stop):
        coming = {x: b.variable(b.load(substitute(x.element, {loop.index: loop.start})), "coming") for x in early}
        with b.counting(loop.start, loop.stop, loop.index, is_entered=True):
            b.add(*(Let(load.name, variable) for load, variable in coming.items()))
            following = _ahead(b, loop, 1) if early else {}
            for load, variable in coming.items():
                b.set(variable, b.load(substitute(load.element, following)))
            for element in targets:
                _request(b, loop, element, [wraps[x] for x in element.atoms() if x in wraps], program)
            b.add(*(each for each in loop.body if each not in coming))
    return b.block


def _ahead(b: Builder, loop: For, distance: int) -> dict[Value, Operand]:
    """So many iterations further on, or else at the last."""
    return {loop.index: b.register((same(loop.index) + distance).min(same(loop.stop) - 1), "ahead")}


def _request(b: Builder, loop: For, element: Ref, wraps: list[Wrap], program: Program) -> None:
    size = product(poly(x.size) for x in wraps) * element.dtype.itemsize
    needed = backward_slice(loop.body, element.atoms())
    can_warn = any(isinstance(x, Compute) and step_can_warn(x) for x in needed)
    if can_warn or (estimate(size, program.hints) or _FAR) < _FAR:
        return
    with b.when(same(size) >= _FAR):
        new = _ahead(b, loop, _DISTANCE)
        for each in needed:
            new |= {x: Register(dtype_of(x)) for x in each.outputs}
            if isinstance(each, Wrap) and each in wraps:
                # An index out of range only wastes the request.
                index = same(substitute(each.index, new))
                b.add(Let(new[each.name], select(index < 0, index + each.size, index)))
            else:
                b.add(each.renamed(new))
        b.do(Fn.PREFETCH, substitute(element, new), True)
