"""Which values keep memory or objects alive, which need an identity, and where each is last used."""

from collections.abc import Iterable

from sot.graph import ArrayType, Block, ExitKind, Graph, Node, ObjectType, Op, Operand, ScalarType, Value, type_of
from sot.graph.layout import is_one
from sot.graph.nodes import CALLS, VIEWS
from sot.graph.types import DTYPES


def is_array(operand: Operand) -> bool:
    return isinstance(operand, Value) and isinstance(operand.type, ArrayType)


def is_object(operand: Operand) -> bool:
    """Whether only Python can look into it."""
    kind = type_of(operand)
    return isinstance(kind, ObjectType) or (isinstance(kind, ScalarType) and kind.dtype not in DTYPES)


def is_view(node: Node) -> bool:
    """Whether the node is sure to give a view. Any other reshape is left to NumPy."""
    if node.op not in VIEWS or not is_array(node.inputs[0]):
        return False
    if node.op is not Op.RESHAPE:
        return True
    old, new = node.inputs[0].array, node.output.array
    before, after = ([size for size in kind.shape if not is_one(size)] for kind in (old, new))
    return old.is_c_contiguous or len(before) <= 1 or before == after


class Lifetimes:
    """A value's *holder* is the one whose owner keeps it alive.

    That is the value itself, except for a view that nobody could tell from a copy of it: one that is never passed to
    Python and never meets another value in a region's result. Such a view is only some registers.
    """

    def __init__(self, graph: Graph) -> None:
        nodes = list(graph.body.walk())
        escaping: set[Value] = set()
        for node in nodes:
            if node.blocks or node.op in CALLS or (node.op is Op.RESHAPE and not is_view(node)):
                escaping.update(_values(node.inputs))
            for block in node.blocks:
                escaping.update(_values(block.results))
        self._holders: dict[Value, Value] = {}
        #: The views that are read-only whatever their holder is.
        self.frozen: set[Value] = set()
        bases: dict[Value, Value] = {}
        for node in filter(is_view, nodes):
            base, view = node.inputs[0], node.output
            bases[view] = bases.get(base) or base
            if view not in escaping:
                self._holders[view] = self.holder(base)
            if node.op is Op.BROADCAST or base in self.frozen:
                self.frozen.add(view)
        returned = (x for node in nodes if node.exit and node.exit.kind is ExitKind.RETURN for x in node.exit.values)
        #: The new arrays whose memory must be on the heap.
        self.shared = {bases.get(value, value) for value in (*escaping, *_values(returned))}

    def holder(self, value: Value) -> Value:
        return self._holders.get(value, value)

    def holders(self, operands: Iterable[Operand]) -> set[Value]:
        return {self.holder(value) for value in _values(operands)}

    def last_uses(self, block: Block, given: Iterable[Value]) -> list[list[Value]]:
        """Of the holders that the block makes or is `given` to release: those that die at its start, after each node,
        and with its results."""
        last = dict.fromkeys(_values(given), 0)
        for position, node in enumerate(block.nodes, 1):
            for value in _values(node.outputs):
                if self.holder(value) is value:
                    last[value] = position
            if last:
                last.update(dict.fromkeys(self.holders(node.uses()) & last.keys(), position))
        if block.header:
            for value in self.holders(block.header.values) & last.keys():
                last[value] = max(last[value], block.header_position() + 1)
        last.update(dict.fromkeys(self.holders(block.results) & last.keys(), len(block.nodes) + 1))
        dying: list[list[Value]] = [[] for _ in range(len(block.nodes) + 2)]
        for value, position in last.items():
            dying[position].append(value)
        return dying


def _values(operands: Iterable[Operand]) -> Iterable[Value]:
    return (x for x in operands if is_array(x) or is_object(x))
