"""Traces the function of a `vmap` for one example, and has the batching pass make the nodes for all.

That is right if the function has no effects: after a failure, CPython can then run the whole loop. If it has any, or a
graph break, the trace starts again and follows the loop itself.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.graph import INT, Block, Node, ObjectType, Op, Operand, Value
from sot.graph.nodes import next_id
from sot.graph.types import DTYPES
from sot.ops import GraphBreak, Sym
from sot.ops.signals import Exited, Fork, Unsupported, WouldRaise
from sot.ops.sym import dtype_of, is_array, unwrap
from sot.transforms.batching import batch, can_batch
from sot.variables.containers.sequences import TupleVar
from sot.variables.models.batching.mapping import stacked
from sot.variables.objects.functions import OutsideFunction
from sot.variables.state.base import Invoke, Outcome, Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import UnionVar, options_of
from sot.variables.values.graph_values import GraphVar


class _NeedsLoop(GraphBreak):
    def __init__(self) -> None:
        super().__init__("the examples must be computed one after another")


def as_scalar(leaf: Any, dtype: np.dtype[Any]) -> Any:
    return dtype.type(leaf)


def as_array(leaf: Any, dtype: np.dtype[Any]) -> Any:
    return np.array(leaf, dtype, order="C")


@traces(stacked)
def _trace_stacked(tr: Tracer, example: Var, size: Var, /) -> Outcome:
    g, site = tr.g, tr.evaluator.site()
    if (Lesson.MAP_IN_LOOP, site) in tr.lessons:
        return Invoke(OutsideFunction(stacked, None), [example, size])  # type: ignore[arg-type]
    began, heap, block = next_id(), dict(tr.heap.entries), Block([Value(INT)])
    try:
        structure = _trace_example(tr, example, size.lower(tr), block)
    except GraphBreak:
        tr.learn(Lesson.MAP_IN_LOOP, site)
    changes = {
        handle: handle.repeated(tr, heap.get(handle) or handle.initial(tr), contents, size.lower(tr))
        for handle, contents in list(tr.heap.entries.items())
        if contents is not heap.get(handle) and (handle.source or handle.born < began)
    }
    if None in changes.values() or not (variance := can_batch(block)):
        tr.learn(Lesson.MAP_IN_LOOP, site)
    tr.heap.update((handle, contents) for handle, contents in changes.items() if contents)
    try:
        stacks = batch(g, variance, size.lower(tr))
    except (Fork, GraphBreak, Unsupported, WouldRaise):
        # A rule has met a dtype that primitives do not compute with, or a call whose type only a run would tell.
        tr.learn(Lesson.MAP_IN_LOOP, site)
    g.reorders = True
    return TupleVar([structure, TupleVar([*map(tr.lift, stacks)])])


def _trace_example(tr: Tracer, example: Var, size: Any, block: Block) -> Var:
    """Fills the block, and gives the structure of its results."""
    g, (index,) = tr.g, block.params
    g.integers.count_up(index, unwrap(size))
    g.examples.record_merge(index, [0])
    exit = block.header = g.side_exit()
    outer, commit, defers_writes, mark, effects = g.block, g.commit, g.defers_writes, g.known.mark(), len(g.effects)
    g.block, g.defers_writes, g.derived = block, True, {}
    try:
        structure, leaves = _decided(tr.call(example, [tr.lift(Sym(g, index))])).parts()
        _require_constant(structure)
        block.results = [_as_operand(tr, leaf) for leaf in _decided(leaves).parts()]
    except Exited:
        if not can_batch(block):
            raise _NeedsLoop from None
        # No path reaches the end of the function, yet a run must get as far as they do.
        outer.nodes += [Node(Op.LOOP, [unwrap(size)], [], blocks=[block], exit=exit), Node(Op.EXIT, [], [], exit=exit)]
        raise
    finally:
        g.block, g.defers_writes = outer, defers_writes
        g.known.rewind(mark)
    if g.commit is not commit:
        raise _NeedsLoop
    del g.effects[effects:]
    return structure


def _decided(var: Var) -> Var:
    if isinstance(var, UnionVar):
        raise _NeedsLoop
    return var


def _require_constant(*structures: Var) -> None:
    for each in structures:
        if isinstance(_decided(each), GraphVar):
            raise _NeedsLoop
        _require_constant(*each.parts())


def _numeric(tr: Tracer, var: Var) -> Any:
    var = var.resolve(tr)
    x = var.lower(tr) if isinstance(var, GraphVar) or getattr(var, "is_numeric", False) else None
    if x is None or (isinstance(x, Sym) and isinstance(x.value.type, ObjectType)) or dtype_of(x) not in DTYPES:
        raise _NeedsLoop
    return x


def _as_operand(tr: Tracer, leaf: Var) -> Operand:
    """Where branches give different types, the leaf takes that of their stack."""
    options = [_numeric(tr, each) for each in options_of(leaf)]
    if len(options) > 1:
        convert = as_array if any(map(is_array, options)) else as_scalar
        dtype = tr.lift(np.result_type(*map(dtype_of, options)))
        return unwrap(_numeric(tr, _decided(tr.call(OutsideFunction(convert, None), [leaf, dtype]))))  # type: ignore[arg-type]
    return unwrap(options[0])
