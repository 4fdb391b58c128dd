"""An index of the nodes to differentiate: where each stands, and which buffer each array is a view of."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from sot.graph import UNDEF, ArrayType, Block, Location, Node, ObjectType, Op, Operand, Value
from sot.graph.effects import written
from sot.graph.layout import is_one
from sot.graph.nodes import VIEWS
from sot.ops import GraphBreak


class NotDifferentiable(GraphBreak):
    def __init__(self, reason: str, hint: str, location: Location | None) -> None:
        super().__init__(reason, hint)
        self.location = location


@dataclass(frozen=True)
class Merge:
    """A value that one of several others becomes: an output of a `cond` or a `loop`, or a parameter of a loop."""

    node: Node
    #: Where each of those others stands.
    places: list[tuple[list[Operand], int]]

    @property
    def feeds(self) -> list[Operand]:
        return [operands[k] for operands, k in self.places]


def merges_of(node: Node) -> Iterator[tuple[Value, Merge]]:
    ends = [block.results for block in node.blocks if not block.exits]
    if node.op is Op.COND:
        for k, output in enumerate(node.outputs):
            yield output, Merge(node, [(results, k) for results in ends])
    elif node.op is Op.LOOP:
        for k, values in enumerate(zip(node.blocks[0].params[1:], node.outputs), 1):
            merge = Merge(node, [(operands, k) for operands in (node.inputs, *ends)])
            yield from ((value, merge) for value in values)


def is_reference(operand: Operand) -> bool:
    """Whether this is something that can be changed and shared: an array or a list."""
    return isinstance(operand, Value) and (isinstance(operand.type, ArrayType) or operand.type == ObjectType(list))


def long_axes(kind: ArrayType) -> list[Operand]:
    return [size for size in kind.shape if not is_one(size)]


def _is_view(node: Node) -> bool:
    if node.op not in VIEWS or not isinstance(node.output.type, ArrayType):
        return False
    source, result = node.inputs[0].array, node.output.array
    sure = source.is_c_contiguous or len(long_axes(source)) < 2 or long_axes(source) == long_axes(result)
    return node.op is not Op.RESHAPE or sure


class Region:
    """A *root* is a value that is no view of another in the region. Values from outside are roots, at home in `top`.

    Blocks that end in an exit are left out, since no gradient is computed after them.
    """

    def __init__(self, nodes: list[Node]) -> None:
        self.top = Block(nodes=nodes)
        self.nodes: list[Node] = []
        self.owner: dict[Block, Node] = {}
        self.block_of: dict[Node, Block] = {}
        self.index: dict[Node, int] = {}
        #: Times in the order of the text. A node spans those of the nodes in its blocks.
        self.start: dict[Node, int] = {}
        self.end: dict[Node, int] = {}
        self.merges: dict[Value, Merge] = {}
        self.makers: dict[Value, Node] = {}
        self.views: dict[Value, Node] = {}
        self._homes: dict[Value, Block] = {}
        self._same: dict[Value, Value] = {}
        self._survey(self.top)
        self._see_through_merges()
        self.writes: dict[Value, list[Node]] = {}
        for node in self.nodes:
            for target in filter(is_reference, written(node)):
                self.writes.setdefault(self.root(target), []).append(node)

    def _survey(self, block: Block) -> None:
        self._homes.update(dict.fromkeys(block.params, block))
        for index, node in enumerate(block.nodes):
            self.block_of[node], self.index[node], self.start[node] = block, index, len(self.nodes)
            self.nodes.append(node)
            for inner in node.blocks:
                self.owner[inner] = node
                self._homes.update(dict.fromkeys(inner.params, inner))
                if not inner.exits:
                    self._survey(inner)
            self.end[node] = len(self.nodes) - 1
            self._homes.update(dict.fromkeys(node.outputs, block))
            self.makers.update(dict.fromkeys(node.outputs, node))
            self.merges.update(merges_of(node))
            if _is_view(node):
                self.views[node.output] = node

    def _see_through_merges(self) -> None:
        """Finds the merges that only ever take one value, as that of `x` in a loop around `x += 1` does."""
        while True:
            known = len(self._same)
            for value, merge in self.merges.items():
                if value in self._same:
                    continue
                feeds = [self.same(x) for x in merge.feeds if x is not UNDEF and self.same(x) is not value]
                only = feeds[0] if feeds and all(x is feeds[0] for x in feeds) else None
                if isinstance(only, Value) and self.is_visible(only, self.block_of[merge.node]):
                    self._same[value] = only
            if len(self._same) == known:
                return

    def same(self, operand: Operand) -> Operand:
        while isinstance(operand, Value) and operand in self._same:
            operand = self._same[operand]
        return operand

    def root(self, value: Value) -> Value:
        root: Value = self.same(value)
        while root in self.views:
            root = self.same(self.views[root].inputs[0])
        return root

    def home(self, value: Value) -> Block:
        return self._homes.get(value, self.top)

    def is_outside(self, value: Value) -> bool:
        return value not in self._homes

    def outwards(self, block: Block) -> Iterator[Block]:
        yield block
        while block is not self.top:
            yield (block := self.block_of[self.owner[block]])

    def is_visible(self, operand: Operand, block: Block) -> bool:
        """Whether something that is used in or below `block` is defined in or above it."""
        return not isinstance(operand, Value) or self.home(operand) in self.outwards(block)

    def around(self, node: Node, block: Block) -> list[Node]:
        """The node and those that enclose it, out to the one that stands in `block`."""
        chain = [node]
        while self.block_of[chain[-1]] is not block:
            chain.append(self.owner[self.block_of[chain[-1]]])
        return chain

    def inside(self, node: Node) -> list[Node]:
        return self.nodes[self.start[node] : self.end[node] + 1]

    def settled(self, value: Value) -> int:
        """The first index in a root's home at which it has its sizes and its last contents."""
        block = self.home(value)
        last = self.around(self.writes[value][-1], block)[-1] if value in self.writes else self.makers.get(value)
        return self.after(last) if last else _past_sizes(block, 0)

    def after(self, node: Node) -> int:
        """The first index at which the node has run, and its outputs have their sizes."""
        return _past_sizes(self.block_of[node], self.index[node] + 1)


def _past_sizes(block: Block, index: int) -> int:
    while index < len(block.nodes) and block.nodes[index].op is Op.DIM:
        index += 1
    return index
