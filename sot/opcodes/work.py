"""Estimates of what a graph saves, in units of about one array element. They steer choices of speed only."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sot.graph import ArrayType, ExitKind, Node, Op, Value
from sot.graph.nodes import VIEWS

#: What it costs to leave a graph and enter the next.
BREAK_COST = 20_000
#: CPython spends as long on one operation as NumPy does on some dozens of elements.
_OPERATION = 50
_UNKNOWN_SIZE = 1000


@dataclass
class Pace:
    """A loop that is being traced: its index, and the work of one iteration once that is known."""

    index: Value
    work: int = 0


def work_of(nodes: Iterable[Node], hints: Mapping[Value, Any]) -> int:
    """A loop that has a break counts as one iteration. How many more it ran, its exit can tell."""

    def size(extent: Any) -> int:
        return int(hints.get(extent, _UNKNOWN_SIZE) if isinstance(extent, Value) else min(extent, 1 << 20))

    def elements(shape: Sequence[Any]) -> int:
        """An array whose sizes only the run knows is not taken to be larger for having more axes."""
        known = [extent for extent in shape if not isinstance(extent, Value) or extent in hints]
        return math.prod(map(size, known)) * (_UNKNOWN_SIZE if len(known) < len(shape) else 1)

    total = 0
    for node in nodes:
        if node.op is Op.LOOP:
            (body,) = node.blocks
            breaks = any(inner.exit and inner.exit.kind is ExitKind.BREAK for inner in body.walk())
            total += work_of(body.nodes, hints) * (1 if breaks else size(node.inputs[0]))
        elif node.op is Op.COND:
            total += max(work_of(block.nodes, hints) for block in node.blocks)
        elif node.op in VIEWS or node.op in (Op.LOAD, Op.STORE):
            total += _OPERATION
        elif node.op not in (Op.CALL, Op.DIM, Op.EXIT):
            shapes = [x.type.shape for x in node.inputs if isinstance(x, Value) and isinstance(x.type, ArrayType)]
            total += max([_OPERATION, *map(elements, shapes)])
    return total
