"""Which array work runs once, beside loops that do far more. A kernel for it takes a thousand times what it saves."""

from collections.abc import Iterator

from sot.graph import Block, Graph, Node, Op
from sot.graph.costs import extents, hinted_elements, work_of
from sot.graph.nodes import VIEWS
from sot.loops.fusion.abilities import is_masked
from sot.loops.ir.operands import is_array

#: Fewer operations than this compile quickly anyway.
_MANY = 150
#: The most work of one, and how many times the work of them all the loops must have.
_SMALL, _DWARFED = 20_000, 20


def set_up_of(graph: Graph) -> set[Node]:
    """By the sizes of the trace. At others, NumPy still runs them as quickly as it would without the graph."""
    once = list(_outside_loops(graph.body))
    if not any(node.op is Op.LOOP for node in once):
        return set()
    on_arrays = (x for x in once if x.op not in (Op.LOOP, *VIEWS) and any(map(is_array, (*x.inputs, *x.outputs))))
    small = {node for node in on_arrays if 0 < work_of([node], graph.hints) <= _SMALL}
    if any(hinted_elements(x.array.shape, graph.hints) > _SMALL for x in filter(is_array, graph.inputs)):
        # A matrix whose sizes only the run knows may be as large.
        small = {x for x in small if all(len(shape) < 2 or hinted_elements(shape, graph.hints) for shape in extents(x))}
    # NumPy would take the mask of such a node for its `out`.
    small = {node for node in small if not is_masked(node)}
    in_loops = work_of((node for node in once if node.op is Op.LOOP), graph.hints)
    return small if len(small) >= _MANY and in_loops >= _DWARFED * work_of(small, graph.hints) else set()


def _outside_loops(block: Block) -> Iterator[Node]:
    for node in block.nodes:
        if node.op is Op.COND:
            yield from (inner for arm in node.blocks for inner in _outside_loops(arm))
        else:
            yield node
