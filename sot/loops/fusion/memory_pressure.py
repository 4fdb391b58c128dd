"""The temporaries of a block that NumPy would have freed, so that work which is put off does not raise the peak."""

from collections.abc import Container

from sot.graph import Node, Op, Value
from sot.graph.aliasing import Aliases
from sot.graph.nodes import VIEWS
from sot.loops.fusion.abilities import is_map, long_axes
from sot.loops.ir.operands import Variable, is_array
from sot.loops.ir.statements import Block, For, If, Let, Statement, node_of
from sot.loops.ir.target import Target


class MemoryPressure:
    def __init__(self, block: Block, fusable: Container[Node], aliases: Aliases, target: Target) -> None:
        #: The statements whose results are stored whatever follows, and may be large.
        self.allocating = {statement for statement in block if _allocates(statement, node_of(statement) in fusable)}
        merged = {x for statement in self.allocating for x in _variables(statement)}
        makers = (each for each in block if each in self.allocating or (isinstance(each, Let) and each.value in merged))
        made = {x for statement in makers for x in statement.outputs if is_array(x)}
        #: For each of those results, the position of the last statement that needs it.
        self.last: dict[Value, int] = {}
        for position, statement in enumerate(block) if made else ():
            self.last |= {x: position for x in map(aliases.base, statement.uses()) if x in made}
        #: The element-wise nodes that are smaller than the temporaries which they would keep alive if inlined.
        self.freeing: set[Node] = set()
        held: dict[Value, set[Value]] = {x: {x} for x in made}
        for position, node in enumerate(map(node_of, block)) if made else ():
            if node and node in fusable and is_map(node, target):
                rank = len(long_axes(node.output))
                sources = (x for operand in filter(is_array, node.inputs) for x in held.get(aliases.base(operand), ()))
                held[node.output] = found = {x for x in sources if len(long_axes(x)) >= rank}
                size = sum(x.array.dtype.itemsize for x in found if self.last.get(x, 0) <= position)
                if size > node.output.array.dtype.itemsize:
                    self.freeing.add(node)
                    held[node.output] = {node.output}

    def is_spent(self, array: Value, position: int) -> bool:
        return self.last.get(array, position) < position


def _variables(statement: Statement) -> tuple[Variable, ...]:
    return statement.carried if isinstance(statement, For) else statement.merges if isinstance(statement, If) else ()


def _allocates(statement: Statement, is_fusable: bool) -> bool:
    node = node_of(statement)
    if node and (node.op in VIEWS or (is_fusable and node.op not in (Op.SCAN, Op.COMPRESS))):
        return False
    results = node.outputs if node else _variables(statement)
    return any(isinstance(size, Value) for x in results if is_array(x) for size in x.array.shape)
