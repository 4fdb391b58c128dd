"""How much work nodes do, in operations on elements. Such estimates steer choices of speed, and never a result.

`loops/analysis/costs.py` goes on from here, with what only the loop IR and its target can tell.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from sot.graph.nodes import PYTHON_CALLS, VIEWS, ExitKind, Graph, Node, Op, Value
from sot.graph.opaque import overhead
from sot.graph.routines import family_of, gains_with_size
from sot.graph.segments import segmented
from sot.graph.types import ArrayType, Size

#: What it costs to leave a graph and enter the next.
BREAK_COST = 20_000
#: CPython spends as long on one operation as NumPy does on some dozens of elements.
INTERPRETED = 50
#: What NumPy spends on one operation besides its elements.
DISPATCH = 600
#: What compiled code spends on a call of Python.
CALLBACK = 500
_PER_NANOSECOND = 3
_UNKNOWN_SIZE = 1000
_BOOKKEEPING = frozenset({Op.EXIT, Op.DIM, Op.CHECK, Op.INDEX, Op.PYTHON, Op.SELECT, *VIEWS})


def extents(node: Node) -> list[tuple[Size, ...]]:
    """The shapes whose elements the node itself may go through."""
    if node.blocks or node.op in _BOOKKEEPING or node.op in (Op.LOAD, Op.STORE, Op.EMPTY):
        return []
    operands = [*node.inputs[node.op in (Op.GATHER, Op.SCATTER) :], *(() if node.op in PYTHON_CALLS else node.outputs)]
    return list(dict.fromkeys(x.type.shape for x in operands if isinstance(x, Value) and isinstance(x.type, ArrayType)))


def hinted_elements(shape: Sequence[Size], hints: Mapping[Value, Any]) -> int:
    """How many there were when the graph was traced, or 0 if only the run knew."""
    return math.prod(hints.get(size, 0) if isinstance(size, Value) else size for size in shape)


def _size(extent: Size, hints: Mapping[Value, Any]) -> int:
    return int(hints.get(extent, _UNKNOWN_SIZE) if isinstance(extent, Value) else min(extent, 1 << 20))


def work_of(nodes: Iterable[Node], hints: Mapping[Value, Any]) -> int:
    """What it saves to run the nodes compiled. A loop that has a break counts as one iteration: its exit has more."""

    size = partial(_size, hints=hints)

    def elements(shape: Sequence[Size]) -> int:
        """An array whose sizes only the run knows is not taken to be larger for having more axes."""
        known = [extent for extent in shape if not isinstance(extent, Value) or extent in hints]
        return math.prod(map(size, known)) * (_UNKNOWN_SIZE if len(known) < len(shape) else 1)

    total = 0
    for node in nodes:
        if node.op is Op.LOOP:
            (body,) = node.blocks
            breaks = any(inner.exit and inner.exit.kind is ExitKind.BREAK for inner in body.walk())
            total += work_of(body.nodes, hints) * (1 if breaks or body.exits else size(node.inputs[0]))
        elif node.op is Op.COND:
            total += max(work_of(block.nodes, hints) for block in node.blocks)
        elif node.op not in (*PYTHON_CALLS, Op.DIM, Op.EXIT) or segmented(node) or gains_with_size(node):
            total += max([INTERPRETED, *(DISPATCH + elements(shape) for shape in extents(node))])
        elif family_of(node):
            total += DISPATCH
    return total


def excess_of_opaque_calls(nodes: Sequence[Node], hints: Mapping[Value, Any]) -> float:
    """How much more the nodes spend on going to Python and back than they save. An arm is taken to be seldom run."""

    def spent(nodes: Iterable[Node]) -> float:
        total = 0.0
        for node in nodes:
            if node.op is Op.LOOP:
                total += spent(node.blocks[0].nodes) * _size(node.inputs[0], hints)
            elif node.op is Op.COND:
                total += sum(spent(block.nodes) for block in node.blocks if not block.exits) / 4
            elif node.op is Op.CALL and not family_of(node):
                total += CALLBACK if (time := overhead(node)) is None else _PER_NANOSECOND * time
        return total

    return spent(nodes) - work_of(nodes, hints)


def has_long_routine(graph: Graph) -> bool:
    """Whether native code would gain by one of its calls of NumPy alone."""
    return any(gains_with_size(node) and work_of([node], graph.hints) > BREAK_COST for node in graph.body.walk())


def is_worth_compiling(graph: Graph) -> bool:
    """Native code cannot win where all the work is left to NumPy anyway, outside any loop."""
    work = [node for node in graph.body.walk() if node.op not in _BOOKKEEPING]
    is_all_numpys = work and all(node.op in PYTHON_CALLS and not segmented(node) for node in work)
    return not is_all_numpys or has_long_routine(graph)
