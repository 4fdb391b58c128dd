"""Moves the kernel that comes before a loop of scalar code into that loop, one element for each iteration.

By itself that loses the kernel's vectors. It lets a sweep that is written half with slices run as a wavefront.
"""

from sot.graph import Node, Op, Operand, ScalarType, Value
from sot.graph.attrs import UfuncAttrs
from sot.graph.polynomials import Poly
from sot.loops.analysis.dependences import laps
from sot.loops.analysis.places import resolved
from sot.loops.ir.kernel import Kernel, Launch
from sot.loops.ir.operands import Expr, Ref, axis, same, substitute
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import bound_in, walk
from sot.loops.ir.statements import Compute, For, Load, Statement, Store
from sot.loops.ir.target import Target
from sot.loops.ir.terms import Term, TermKind
from sot.loops.schedules.plans import Unsuited, is_light_map
from sot.loops.schedules.stretches import without_safepoint


def fused(outer: For, program: Program, target: Target) -> tuple[For, Expr]:
    """With the kernel and the loop that its body ends in as one, and the condition under which that does the same.

    It must then run in bands, since the inner loop has no commit points left.
    """
    match outer.body:
        case (*prefix, Launch(kernel), For() as inner) if is_light_map(kernel, target):
            scalar = [x for x in walk(inner.body) if isinstance(x, Load | Store)]
        case _:
            return outer, same(True)
    sizes = program.ranges.settled(kernel.sizes[0]), program.ranges.length(inner.stop)
    if not {outer.index, *bound_in(outer.body)}.isdisjoint(x for size in sizes for x in size.atoms()):
        raise Unsuited
    touched = [(resolved(x.element, program.ranges), isinstance(x, Store)) for x in scalar]
    steps = _one_element(kernel, inner.index, {x.array: x.group for x, _ in touched}, program)
    own = [(x.element, isinstance(x, Store)) for x in steps if isinstance(x, Load | Store)]

    def is_behind(early: Ref, late: Ref) -> bool:
        """Whether an access that came first would now come after one of an earlier iteration."""
        if not program.aliases.may_share(early.array, late.array):
            return False
        count = laps(early, late, {inner.index: 1})
        return count is None or count < 0 or (count == 0 and inner.index not in late.atoms())

    if any(is_behind(x, y) for x, stores in own for y, writes in touched if stores or writes):
        raise Unsuited
    if any(is_behind(x, y) for x, _ in own for y, writes in own if writes):
        raise Unsuited
    body = (*prefix, inner.but(body=(*steps, *without_safepoint(inner.body))))
    return outer.but(body=body), same(sizes[0]).eq(sizes[1])


def _one_element(kernel: Kernel, index: Value, groups: dict[Value, int | None], program: Program) -> list[Statement]:
    """Each step is a call of its ufunc on scalars, which warns in the same words as that on arrays."""
    values: dict[Term, Operand] = {}
    steps: list[Statement] = []

    def element(x: Term) -> Ref:
        indices = substitute(x.index, {axis(0): Poly.of(index)})
        found = resolved(Ref.of(x.source, indices), program.ranges)
        return found._replace(group=groups.get(found.array))

    for term in kernel.all_terms():
        values[term] = name = term.source if term.kind is TermKind.SCALAR else Value(ScalarType(term.dtype))
        if term.kind is TermKind.ELEMENT:
            steps.append(Load(name, element(term)))
        elif given := term.node:
            if given.op is not Op.UFUNC or len(given.outputs) > 1:
                raise Unsuited
            inputs, attrs = [values[x] for x in term.operands], UfuncAttrs(given.as_ufunc.ufunc)
            steps.append(
                Compute.of(Node(Op.UFUNC, inputs, [name], attrs, [], kernel.exit, given.location, given.errors))
            )
    return [*steps, *(Store(element(x), (values[stored.value],)) for x, stored in kernel.stores.items())]
