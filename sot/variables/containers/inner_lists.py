"""A list that the graph takes out of another at run time may be one whose contents the trace takes to be known."""

from __future__ import annotations

import operator

from sot.graph import Node, ObjectType, Operand, Value
from sot.graph.nodes import PYTHON_CALLS
from sot.variables.concrete.questions import holds_plain_data
from sot.variables.containers.sequences import ListVar
from sot.variables.state.tracer import Tracer

_LIST = ObjectType(list)


def review(tr: Tracer) -> None:
    """Restarts the trace with such a list read at run time too, if a change to one could go unseen in the other."""
    if not any(value.type == _LIST for value in tr.inputs):
        return
    calls = [node for node in tr.g.graph.body.walk() if node.op in PYTHON_CALLS]
    if not any(map(_takes_a_list_out, calls)):
        return
    written = any(_may_be_inner(tr, node.inputs[k]) for node in calls for k in node.as_call.writes)
    for real, var in tr.outside.values():
        if isinstance(var, ListVar) and (written or var in tr.changed) and not var.pinned and holds_plain_data(real):
            var.spill(tr)


def _takes_a_list_out(node: Node) -> bool:
    is_item = node.fn is operator.getitem and type(node.as_call.args[1]) is not slice
    return is_item and any(value.type == _LIST for value in node.outputs)


def _may_be_inner(tr: Tracer, target: Operand) -> bool:
    """A list that is an input is guarded against being another, and one that any other call gives is new."""
    if not isinstance(target, Value) or target.type != _LIST or target in tr.inputs:
        return False
    return target.node is None or target.node.op not in PYTHON_CALLS or _takes_a_list_out(target.node)
