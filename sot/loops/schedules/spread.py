"""Finds the user's loops over single elements whose iterations can each have a thread of a GPU's grid."""

from itertools import pairwise
from typing import NamedTuple

from sot.graph import Op, Value
from sot.loops.analysis.dependences import Independence, prove_independent, runs_to_its_end
from sot.loops.ir import statements as s
from sot.loops.ir.operands import is_counted, is_time_scalar
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import bound_in, walk
from sot.loops.ir.target import Target


class Level(NamedTuple):
    loop: s.For
    proof: Independence


#: Loops within each other, outermost first. A thread runs the outermost's body with one iteration of each.
Spread = tuple[Level, ...]


def find_spreads(program: Program, target: Target) -> dict[s.For, Spread]:
    """By the outermost loop."""
    found: dict[s.For, Spread] = {}

    def search(block: s.Block) -> None:
        for each in block:
            if isinstance(each, s.For) and (spread := _spread(each, program)) and _suits_a_thread(each, target):
                found[each] = spread
            else:
                for inner in each.blocks:
                    search(inner)

    search(program.body)
    return found


def _spread(loop: s.For, program: Program) -> Spread:
    if not (level := _level(loop, program)):
        return ()
    levels = (level, *_inner_levels(level, level, program))
    return next((levels[:depth] for depth in range(len(levels), 0, -1) if _starts_afresh(levels[:depth])), ())


def _starts_afresh(spread: Spread) -> bool:
    """Whether no iteration reads what its loop carries, but to hand it to an inner one, which is sure to replace it."""
    loops = [level.loop for level in spread]
    params = {x for loop in loops for each in loop.body[: len(loop.carried)] for x in each.outputs}
    handing = {outer.body[outer.body.index(inner) - 1] for outer, inner in pairwise(loops) if inner.carried}
    return not any(x in params for each in walk(loops[0].body) if each not in handing for x in each.reads())


def _level(loop: s.For, program: Program) -> Level | None:
    if not (runs_to_its_end(loop) and _is_scalar(loop)):
        return None
    proof = prove_independent(loop, program.ranges, program.aliases)
    return proof and Level(loop, proof)


def _needs_host(x: Value) -> bool:
    """A time, which a device would hand back as an integer, or a field that may be unaligned."""
    node = x.node if isinstance(x, Value) else None
    is_field = node is not None and node.op is Op.FIELD
    return is_time_scalar(x) or bool(
        node and is_field and node.inputs[0].array.dtype.alignment < x.array.dtype.alignment
    )


def _is_scalar(loop: s.For) -> bool:
    plain = (s.Compute, s.Load, s.Store, s.Let, s.Assign, s.If, s.For, s.Break, s.Fail, s.Safepoint)
    statements = list(walk(loop.body))
    named = (x for each in statements for x in (each.variables if isinstance(each, s.Assign) else each.outputs))
    if any(_needs_host(x) for each in statements for x in (*each.reads(), *each.outputs)):
        return False
    return all(isinstance(x, plain) or s.is_op(x, Op.DIM) for x in statements) and not any(map(is_counted, named))


def _suits_a_thread(loop: s.For, target: Target) -> bool:
    statements = list(walk(loop.body))
    dtypes = {each.element.dtype for each in statements if isinstance(each, s.Load | s.Store)}
    nodes = (each.node for each in statements if isinstance(each, s.Compute))
    return target.dtypes.issuperset(dtypes) and all(map(target.computes, nodes))


def _inner_levels(outermost: Level, around: Level, program: Program) -> Spread:
    """Every thread repeats what comes before an inner loop, and what follows it gets the values of one iteration."""
    body, aliases = around.loop.body, program.aliases
    position = max((k for k, each in enumerate(body) if not isinstance(each, s.Let | s.Assign)), default=0)
    if not (isinstance(loop := body[position], s.For) and (level := _level(loop, program))) or level.proof.fixed:
        return ()
    for each in walk(body[:position]):
        is_changed = isinstance(each, s.Load) and any(
            aliases.may_share(each.element.array, x) for x in level.proof.written
        )
        if is_changed or isinstance(each, s.Store | s.For):
            return ()
    needed = [*(x for rows in level.proof.written.values() for x in rows.shift.atoms())]
    needed += [loop.stop] if isinstance(loop.stop, Value) else []
    if not bound_in([outermost.loop]).isdisjoint(needed):
        return ()
    return level, *_inner_levels(outermost, level, program)
