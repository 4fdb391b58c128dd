"""Which values of a graph may share memory: through views, regions, calls and overlapping inputs."""

from collections.abc import Iterable

from sot.graph.effects import written
from sot.graph.nodes import CALLS, VIEWS, Block, Graph, Node, Op, Operand, Value
from sot.graph.types import ArrayType, ObjectType


def holds_memory(operand: Operand) -> bool:
    return isinstance(operand, Value) and isinstance(operand.type, ArrayType | ObjectType)


def stored_to(node: Node) -> list[Value]:
    """The arrays and objects that the node itself changes, be it a primitive or a kernel."""
    return [node.inputs[index] for index in node.as_kernel.writes] if node.op is Op.KERNEL else written(node)


class Aliases:
    """A value's *roots* are the inputs and new arrays whose memory it may use. An object uses that of all it holds.

    Inputs that `graph.overlaps` does not group are taken to be apart: whoever runs the graph must check that of the
    inputs that it writes. Guards see to those that overlap at other addresses, as `mappings` finds them.
    """

    def __init__(self, graph: Graph) -> None:
        self._roots: dict[Value, frozenset[Value]] = {}
        self._bases: dict[Value, Value] = {}
        self._times: dict[Value, int] = {}
        self._new: set[Value] = set()
        self._flows: list[tuple[Value, Value]] = []
        inputs = [value for value in graph.inputs if holds_memory(value)]
        for value in inputs:
            group = [other for group in graph.overlaps if value in group for other in group]
            self._define(value, inputs if isinstance(value.type, ObjectType) else [value, *group])
        self._survey(graph.body)
        self._spread()
        #: The roots that something in the graph may write.
        self.written: frozenset[Value] = frozenset().union(*map(self.writes, graph.body.nodes))

    def roots(self, operand: Operand) -> frozenset[Value]:
        return self._roots.get(operand, frozenset()) if isinstance(operand, Value) else frozenset()

    def base(self, value: Value) -> Value:
        """The value that is no view, and of which this one is a view or, through a reshape, perhaps a copy."""
        return self._bases.get(value, value)

    def is_new(self, value: Value) -> bool:
        """Whether the value's node gives it memory that nothing else has."""
        return value in self._new

    def may_share(self, a: Operand, b: Operand) -> bool:
        """For two values that are in scope at one point."""
        if self.roots(a).isdisjoint(self.roots(b)):
            return False
        older, newer = sorted((self.base(a), self.base(b)), key=self._times.__getitem__)
        # In a loop, an array that was carried in has the root of this iteration's new one, but not its memory.
        return older is newer or newer not in self._new or isinstance(older.type, ObjectType)

    def writes(self, node: Node) -> frozenset[Value]:
        """The roots that the node, or any node in its blocks, may write."""
        nodes = [node, *(inner for block in node.blocks for inner in block.walk())]
        return frozenset(root for each in nodes for target in stored_to(each) for root in self.roots(target))

    def _define(self, value: Value, roots: Iterable[Value] = ()) -> None:
        if holds_memory(value):
            self._roots[value], self._times[value] = frozenset(roots), len(self._times)

    def _flow(self, sources: Iterable[Operand], targets: Iterable[Operand]) -> None:
        self._flows += [pair for pair in zip(sources, targets) if all(map(holds_memory, pair))]

    def _survey(self, block: Block) -> None:
        for value in block.params:
            self._define(value)
        for node in block.nodes:
            for inner in node.blocks:
                self._survey(inner)
            for value in filter(holds_memory, node.outputs):
                self._define(value, () if node.blocks or node.op in VIEWS else [value])
                if node.op in VIEWS:
                    self._bases[value] = self.base(node.inputs[0])
                elif not node.blocks and (node.op not in CALLS or _gives_new_array(node, value)):
                    self._new.add(value)
            self._connect(node)

    def _connect(self, node: Node) -> None:
        if node.op in VIEWS:
            self._flow(node.inputs, node.outputs)
        elif node.op is Op.COND:
            for block in node.blocks:
                self._flow(block.results, node.outputs)
        elif node.op is Op.LOOP:
            (body,) = node.blocks
            self._flow(node.inputs, body.params)
            self._flow(body.results, body.params)
            self._flow(body.params[1:], node.outputs)
        elif node.op in CALLS:
            holders = [value for value in written(node) if isinstance(value.type, ObjectType)]
            for value in (*holders, *(value for value in node.outputs if value not in self._new)):
                sources = [*node.inputs, *node.outputs]
                self._flow(sources, [value] * len(sources))

    def _spread(self) -> None:
        # What is put into an object can be reached through every other name for that object.
        self._flows += [(b, a) for a, b in self._flows if _is_object(a) and _is_object(b)]
        changed = True
        while changed:
            changed = False
            for source, target in self._flows:
                if not self._roots[source] <= self._roots[target]:
                    self._roots[target] |= self._roots[source]
                    changed = True


def _is_object(operand: Operand) -> bool:
    return isinstance(operand, Value) and isinstance(operand.type, ObjectType)


def _gives_new_array(node: Node, value: Value) -> bool:
    return node.as_call.fresh and isinstance(value.type, ArrayType)
