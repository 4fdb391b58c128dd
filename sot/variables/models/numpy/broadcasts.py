"""`np.broadcast_arrays`, whose results warn when they are written to, as no view of a graph does.

They are plain broadcasts as long as the graph only reads their elements.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.graph import Value
from sot.graph.nodes import CALLS
from sot.ops import views
from sot.variables.containers.sequences import TupleVar, is_numeric
from sot.variables.state.base import Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.boxes import viewed_by
from sot.variables.values.calls import apply
from sot.variables.values.graph_values import TensorVar


class _StandIns(set[Value]):
    """The plain broadcasts."""


@traces(np.broadcast_arrays)
def broadcast_arrays(tr: Tracer, /, *args: Var, **kwargs: Var) -> Var:
    g, is_plain = tr.g, all(map(is_numeric, args))
    if is_plain and not kwargs and g.runs_as_traced and (Lesson.REAL_BROADCASTS, None) not in tr.lessons:
        arrays = [apply(tr, np.asarray, [x]) for x in args]
        is_known = all(isinstance(x, TensorVar) for x in arrays)
        if is_known and (shape := _common_shape(tr, [x.lower(tr) for x in arrays])) is not None:
            return TupleVar([_stretched(tr, x, shape) for x in arrays])
    return apply(tr, np.broadcast_arrays, args, kwargs)


def _common_shape(tr: Tracer, arrays: list[Any]) -> list[Any] | None:
    """None unless the trace knows which sizes are 1, and that the others agree."""
    shape = []
    for axis in range(-max((x.ndim for x in arrays), default=0), 0):
        sizes = [x.shape[axis] for x in arrays if x.ndim >= -axis and (x.shape[axis] == 1) is not True]
        if any(tr.g.hint(size) in (None, 0, 1) or size == 1 or size != sizes[0] for size in sizes):
            return None
        shape.append(sizes[0] if sizes else 1)
    return shape


def _stretched(tr: Tracer, var: Var, shape: list[Any]) -> Var:
    x = var.lower(tr)
    if x.ndim == len(shape) and all(map(tr.g.decide, (m == n for m, n in zip(x.shape, shape)))):
        return var
    made = views.broadcast_to(tr.g, x, shape)
    tr.notes(_StandIns).add(made.value)
    return tr.lift(made)


def review(tr: Tracer) -> None:
    """Restarts the trace with NumPy's own, if CPython or a call could get hold of one or of a view of it."""
    if not (stand_ins := tr.notes(_StandIns)):
        return
    pending: list[Any] = []
    for node in tr.g.graph.body.walk():
        exits = (node.exit, *(block.header for block in node.blocks))
        pending += [x for exit in exits if exit for x in exit.values]
        pending += node.inputs if node.op in CALLS else ()
    if not viewed_by(pending, tr.g.graph).isdisjoint(stand_ins):
        tr.learn(Lesson.REAL_BROADCASTS, None)
