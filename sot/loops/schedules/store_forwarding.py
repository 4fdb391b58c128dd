"""Keeps in a variable what an iteration stores and the next one loads, since memory would make that wait."""

from sot.loops.analysis.dependences import laps
from sot.loops.analysis.places import resolved
from sot.loops.ir.builder import Builder
from sot.loops.ir.kernel import Nest
from sot.loops.ir.operands import Ref, Register, Variable, names_in, same, substitute
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import Around, bound_in, innermost, rewrite, rewrite_inside, walk
from sot.loops.ir.statements import Assign, Block, For, Let, Load, Statement, Store, Vector
from sot.loops.ir.target import Target


def forward_stores(program: Program, target: Target) -> Program:
    def rule(loop: Statement, around: Around) -> Block | None:
        if isinstance(loop, Vector):
            return (loop,)
        if not isinstance(loop, For) or not (loop.cost or innermost(around, Nest)):
            return None
        pairs = _forwarded(loop, program)
        return _rewritten(rewrite_inside(loop, rule), pairs) if pairs else None

    return rewrite(program, rule)


def _forwarded(loop: For, program: Program) -> dict[Load, Store]:
    """The loads that read what a store wrote one iteration earlier, each with that store."""

    def seen(element: Ref) -> Ref:
        return resolved(element, program.ranges) if element.group is not None else element

    found: dict[Load, Store] = {}
    for position, store in enumerate(loop.body):
        if not isinstance(store, Store) or not (loads := [x for x in loop.body[:position] if isinstance(x, Load)]):
            continue
        element = seen(store.element)
        behind = [x for x in loads if laps(seen(x.element), element, {loop.index: 1}) == -1]
        if behind and bound_in(loop.body).isdisjoint(names_in(element)) and _is_only_writer(store, loop, program):
            found |= dict.fromkeys(behind, store)
    return found


def _is_only_writer(store: Store, loop: For, program: Program) -> bool:
    array, others = store.element.array, (x for each in walk(loop.body) if each is not store for x in each.writes())
    return not any(x is array or program.aliases.may_share(x, array) for x in others)


def _rewritten(loop: For, pairs: dict[Load, Store]) -> Block:
    """The user's load may need the checks before it, so its first run stays where it is. A kernel's comes first."""
    b, kept = Builder(), {load: Variable(load.name.type, name="last") for load in pairs}
    with b.apart() as body:
        for statement in loop.body:
            if isinstance(statement, Load) and statement in kept:
                with b.when(same(loop.index).eq(loop.start) if loop.cost else False, rare=True):
                    b.set(kept[statement], _first(b, statement, loop))
                b.add(Let(statement.name, kept[statement]))
            else:
                b.add(statement, *(Assign((kept[x],), y.values) for x, y in pairs.items() if y is statement))
    with b.when(True if loop.cost else same(loop.start) < loop.stop):
        for load, variable in () if loop.cost else kept.items():
            b.set(variable, _first(b, load, loop))
        b.add(loop.but(body=tuple(body), is_entered=loop.is_entered or not loop.cost))
    return b.block


def _first(b: Builder, load: Load, loop: For) -> Register:
    return b.load(load.element if loop.cost else substitute(load.element, {loop.index: loop.start}))
