"""Commit points that no write calls for: to let go of memory, to keep long work from being repeated, and for handlers.

An exit keeps alive the arrays of its commit point, even those that the program has dropped since. Before a step that
fuses with nothing, a later commit point costs no speed, and the old arrays are freed before the step allocates.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from sot.graph import ArrayType, Block, Exit, Node, Op, Operand, Value
from sot.graph.costs import work_of
from sot.graph.nodes import LOOKUPS, PYTHON_CALLS
from sot.opcodes.exits import snapshots
from sot.opcodes.exits.commits import can_commit
from sot.opcodes.frames import Role
from sot.ops import GraphBreak
from sot.ops.builder import Builder, Commit
from sot.variables.state.lessons import Restart

if TYPE_CHECKING:
    from sot.opcodes.evaluator import Evaluator, Savepoint

#: Their operands are in memory.
_APART = (*PYTHON_CALLS, Op.MATMUL)
#: So are their results, however they are used.
_STORED = (*_APART, Op.SCAN, Op.LOOP, Op.COND)
#: In elements.
_LONG = 10**7


def release_early(ev: Evaluator, before: Savepoint) -> None:
    """For an instruction that has just run: makes its start a commit point, if that frees an array or saves work."""
    g, old = ev.tr.g, before.commit
    nodes = g.block.nodes[before.nodes :]
    if ev.tr.twins and any(node.op in LOOKUPS for node in nodes) and _has_handlers(ev):
        _commit_for_handlers(ev, nodes, before)
        return
    if not (old and any(node.exit for node in nodes) and _is_pure(ev, before)):
        return
    # If a guess is wrong, long work before its call must not be done again.
    if any(map(_is_costly, nodes)) and _is_long(g.block.nodes[: before.nodes], g, old):
        commit_at(ev, before)
        return
    making = [node for node in nodes if any(x.id > before.time for x in _arrays(g, node.outputs))]
    if not any(node.exit for node in making) or any(node.blocks or node.op is Op.EXIT for node in nodes):
        return
    operands = _arrays(g, (x for node in making for x in node.inputs))
    follows_call = any(x.id > old.time and x.node and x.node.op in PYTHON_CALLS for x in operands)
    if not (follows_call or any(node.op in (*_APART, Op.SCAN) for node in making)):
        return
    if not (held := _arrays(g, old.exit.values)) or not (exit := _exit_at(ev, before)):
        return
    kept = _arrays(g, exit.values)
    stored = held | _arrays(g, (x for node in making if node.op in _APART for x in node.inputs))
    if held <= kept or any(x.node and x.node.op not in _STORED for x in kept - stored):
        return
    _commit(g, nodes, exit, before)


def commit_at(ev: Evaluator, before: Savepoint) -> None:
    """Makes the start of the current instruction a commit point, if it can be one."""
    g = ev.tr.g
    if not ev.nesting and _is_pure(ev, before) and (exit := _exit_at(ev, before)):
        _commit(g, list(Block(nodes=g.block.nodes[before.nodes :]).walk()), exit, before)


def _has_handlers(ev: Evaluator) -> bool:
    return any(frame.flow.code.co_exceptiontable for frame in ev.frame.outwards())


def _commit_for_handlers(ev: Evaluator, nodes: list[Node], before: Savepoint) -> None:
    """CuPy wraps an index that is out of range. So the graph raises, at its commit point, which must be this one."""
    if _is_pure(ev, before):
        commit_at(ev, before)
    elif ev.tr.g.commit is None and not ev.nesting and _keeps_objects(ev, before) and (exit := _exit_at(ev, before)):
        for node in nodes:
            node.exit = node.exit and exit


def _is_pure(ev: Evaluator, before: Savepoint) -> bool:
    g = ev.tr.g
    is_private = all(root > before.time for root in g.effects[before.effects :]) and g.commit is before.commit
    return is_private and _keeps_objects(ev, before)


def _keeps_objects(ev: Evaluator, before: Savepoint) -> bool:
    heap = ev.tr.heap
    return ev.tr.g.block is before.block and heap is before.heap and heap.mark() == before.heap_mark


def _is_long(nodes: list[Node], g: Builder, commit: Commit) -> bool:
    """Whether the work since a commit point may take longer than another trace would."""
    since = [node for node in nodes if any(x.id > commit.time for x in node.outputs)]
    called = (x for node in since if node.op in _APART for x in node.reads() if isinstance(x.type, ArrayType))
    sizes = (math.prod(g.examples.sketch(x).shape) for x in called)
    return work_of(since, g.hints) > _LONG or any(size**1.5 > _LONG for size in sizes)


def _is_costly(node: Node) -> bool:
    return bool(node.probe and node.probe.is_costly)


def _commit(g: Builder, nodes: list[Node], exit: Exit, before: Savepoint) -> None:
    for node in nodes:
        node.exit = node.exit and exit
    g.commit, g.commits_ended = Commit(lambda: exit), g.commits_ended + 1
    g.commit.time = before.time


def _arrays(g: Builder, operands: Iterable[Operand]) -> set[Value]:
    """The graph's own arrays that these are or view, if they may be large."""
    roots = (g.roots.get(x, x) for x in operands if isinstance(x, Value) and isinstance(x.type, ArrayType))
    own = (x for x in roots if isinstance(x.type, ArrayType) and not g.is_entry(x))
    return {x for x in own if any(isinstance(size, Value) for size in x.array.shape)}


def _exit_at(ev: Evaluator, before: Savepoint) -> Exit | None:
    """None unless the state can be rebuilt as it is. Saving memory is not worth a break, nor a slower trace."""
    tr, frame = ev.tr, ev.frame.copy()
    frame.stack = list(before.stack)
    is_users = all(each.role is Role.ORDINARY and not each.hidden for each in frame.outwards())
    if not (is_users and can_commit(frame)) or ev.is_differentiating():
        return None
    known = set(tr.lessons)
    try:
        return snapshots.resuming(tr, frame, dict(tr.heap.entries))
    except (GraphBreak, Restart):
        for lesson in tr.lessons.keys() - known:
            del tr.lessons[lesson]
        return None
