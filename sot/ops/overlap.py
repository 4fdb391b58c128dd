"""Whether two arrays may share memory.

Primitives read all before they write, as most of NumPy does. A few of its masked and indexed writes read as they go,
so with overlapping operands those are left to it.
"""

from typing import Any

import numpy as np

from sot.graph import ArrayType, Op, Value
from sot.graph.nodes import CALLS, VIEWS
from sot.ops.builder import Builder
from sot.ops.sym import is_array


def _origins(array: Value) -> set[Value]:
    """The arrays whose memory it may have, itself included."""
    found: set[Value] = set()
    pending: list[Any] = [array]
    while pending:
        value = pending.pop()
        if isinstance(value, Value) and isinstance(value.type, ArrayType) and value not in found:
            found.add(value)
            if (node := value.node) and node.blocks:
                place = node.outputs.index(value) + (node.op is Op.LOOP)
                pending += [
                    x for each in (node.inputs, *(b.results for b in node.blocks)) for x in each[place : place + 1]
                ]
            elif node and (node.op in VIEWS or (node.op in CALLS and not node.attrs["fresh"])):
                pending += node.inputs
    return found


def may_overlap(g: Builder, a: Any, b: Any) -> bool:
    """Arguments count as they are in this call. What a loop carries counts as an array of its own inside it."""
    if not (is_array(a) and is_array(b)):
        return False
    first, second, given = _origins(a.value), _origins(b.value), g.examples.inputs
    pairs = ((given[x], given[y]) for x in first & given.keys() for y in second & given.keys())
    return not first.isdisjoint(second) or any(np.may_share_memory(x, y) for x, y in pairs)
