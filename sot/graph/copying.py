"""A copy of a graph that shares no node, value or exit with it."""

from collections.abc import Container
from dataclasses import replace

from sot.graph.nodes import Block, Exit, Graph, Node, Operand, Value
from sot.graph.types import ArrayType


class Copier:
    def __init__(self, only: Container[Value] | None = None) -> None:
        #: If given, the values that are to be copied. The others are shared.
        self.only = only
        self.values: dict[Value, Value] = {}
        self.exits: dict[Exit, Exit] = {}

    def graph(self, graph: Graph) -> Graph:
        """Exits keep their `index` and lose their `plan`."""
        inputs, guards, body = self.operands(graph.inputs), self.block(graph.guards), self.block(graph.body)
        overlaps = [frozenset(self.operands(list(group))) for group in graph.overlaps]
        hints = {self.values[value]: hint for value, hint in graph.hints.items() if value in self.values}
        context = graph.context and self.value(graph.context)
        return Graph(graph.name, inputs, guards, body, list(self.exits.values()), overlaps, hints, context)

    def operands(self, operands: list[Operand]) -> list[Operand]:
        return [self.value(x) if isinstance(x, Value) else x for x in operands]

    def value(self, value: Value) -> Value:
        if self.only is not None and value not in self.only:
            return value
        if value not in self.values:
            kind = value.type
            if isinstance(kind, ArrayType):
                kind = replace(kind, shape=tuple(self.operands(list(kind.shape))))
            self.values[value] = Value(kind, value.name)
        return self.values[value]

    def exit(self, exit: Exit | None) -> Exit | None:
        if exit and exit not in self.exits:
            self.exits[exit] = Exit(exit.kind, self.operands(exit.values), None, exit.index)
        return exit and self.exits[exit]

    def block(self, block: Block) -> Block:
        params, header = self.operands(block.params), self.exit(block.header)
        return Block(params, [self.node(node) for node in block.nodes], self.operands(block.results), header)

    def node(self, node: Node) -> Node:
        inputs, blocks = self.operands(node.inputs), [self.block(block) for block in node.blocks]
        outputs, exit = self.operands(node.outputs), self.exit(node.exit)
        return Node(node.op, inputs, outputs, node.attrs, blocks, exit, node.location, node.errors, node.origin)
