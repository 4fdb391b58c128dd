"""The temporaries of a block that NumPy would have freed, so that work which is put off does not raise the peak."""

from collections.abc import Container

from sot.backends.native.kernels.abilities import is_array, is_map, long_axes
from sot.graph import Block, Node, Op, Value
from sot.graph.aliasing import Aliases
from sot.graph.nodes import VIEWS


class Crowding:
    def __init__(self, block: Block, fusable: Container[Node], aliases: Aliases) -> None:
        #: The nodes whose results are stored whatever follows, and may be large.
        self.allocating = {node for node in block.nodes if _allocates(node, node in fusable)}
        made = {x for node in self.allocating for x in node.outputs if is_array(x)}
        #: For each of those results, the position of the last node that needs it.
        self.last: dict[Value, int] = {}
        for position, node in enumerate(block.nodes):
            self.last |= {x: position for x in map(aliases.base, node.uses()) if x in made}
        self.last |= {aliases.base(x): len(block.nodes) for x in block.results if isinstance(x, Value)}
        #: The element-wise nodes that are smaller than the temporaries which they would keep alive if inlined.
        self.freeing: set[Node] = set()
        held: dict[Value, set[Value]] = {x: {x} for x in made}
        for position, node in enumerate(block.nodes):
            if node in fusable and is_map(node):
                rank = len(long_axes(node.output))
                sources = (x for operand in filter(is_array, node.inputs) for x in held.get(aliases.base(operand), ()))
                held[node.output] = found = {x for x in sources if len(long_axes(x)) >= rank}
                size = sum(x.array.dtype.itemsize for x in found if self.last.get(x, 0) <= position)
                if size > node.output.array.dtype.itemsize:
                    self.freeing.add(node)
                    held[node.output] = {node.output}

    def is_spent(self, array: Value, position: int) -> bool:
        return self.last.get(array, position) < position


def _allocates(node: Node, is_fusable: bool) -> bool:
    if node.op in VIEWS or (is_fusable and node.op not in (Op.SCAN, Op.COMPRESS)):
        return False
    return any(isinstance(size, Value) for x in filter(is_array, node.outputs) for size in x.array.shape)
