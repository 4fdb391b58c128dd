"""Arrays that the trace has made read-only.

The real flag changes only at an exit. Until then the graph must neither write to such an array nor make a writable
view of it. Where it cannot be sure of that it breaks, and the next graph finds the real flag.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from sot.graph import ArrayType, Node, ObjectType, Op, Operand, Value
from sot.graph.effects import written
from sot.graph.nodes import CALLS, VIEWS
from sot.ops.signals import GraphBreak

if TYPE_CHECKING:
    from sot.ops.builder import Builder

_HINT = "change the flag last, or outside the jitted function"


def frozen(g: Builder) -> tuple[Value, ...]:
    return g.known.get(frozen) or ()


def freeze(g: Builder, array: Value) -> None:
    if g.block is not g.graph.body:
        raise GraphBreak("this makes an array read-only inside a loop or a branch on data", _HINT)
    g.known[frozen] = (*frozen(g), array)


def may_be_frozen(g: Builder, x: Operand) -> bool:
    """Whether `x` could be one of those arrays, and so have another flag than the real one."""
    is_array = isinstance(x, Value) and isinstance(x.type, ArrayType)
    return is_array and any(_may_be_one_object(g, x, y) for y in frozen(g))


def _may_be_one_object(g: Builder, x: Value, y: Value) -> bool:
    """A view is an object of its own, which keeps the flag that its base had."""
    _, later = sorted((x, y), key=lambda value: -1 if g.is_entry(value) else value.id)
    return x is y or g.is_entry(later) or _is_unknown(g, later)


def _is_unknown(g: Builder, x: Value) -> bool:
    """Whether the array comes from a merge or a call, which may have handed on any other."""
    return not (x in g.roots or (x.node and x.node.op in VIEWS))


def refuse_if_frozen(g: Builder, x: Operand) -> None:
    if may_be_frozen(g, x):
        raise GraphBreak("this depends on whether an array is one that has been made read-only", _HINT)


def heed(g: Builder, node: Node) -> None:
    """Checks a node that is about to be added. A view of a frozen array is taken through a read-only one."""
    if node.op in VIEWS and node.op is not Op.BROADCAST:
        x = node.inputs[0]
        if x in frozen(g) and (node.op is not Op.RESHAPE or x.array.is_c_contiguous):
            node.inputs[0] = g.emit(Op.BROADCAST, [x], replace(x.array, writable=False)).value
            node.output.type = replace(node.output.array, writable=False)
        else:
            refuse_if_frozen(g, x)
    may_alias = node.op in CALLS and not node.as_call.fresh
    hands_on = may_alias and any(isinstance(value.type, ArrayType | ObjectType) for value in node.outputs)
    for x in node.inputs if hands_on else written(node):
        refuse_if_frozen(g, x)
