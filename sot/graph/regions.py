"""An index of a run of nodes: where each stands, and which buffer each array is a view of."""

from collections.abc import Iterator

from sot.graph.aliasing import is_reference, is_view
from sot.graph.effects import written
from sot.graph.merges import Merge, merges_of
from sot.graph.nodes import UNDEF, Block, Node, Op, Operand, Value


class Region:
    """A *root* is a value that is no view of another in the region. Values from outside are roots, at home in `top`.

    Blocks that end in an exit are left out, unless it is made `with_exits`.
    """

    def __init__(self, nodes: list[Node], *, with_exits: bool = False) -> None:
        self.top = Block(nodes=nodes)
        self.with_exits = with_exits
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
                if self.covers(inner):
                    self._survey(inner)
            self.end[node] = len(self.nodes) - 1
            self._homes.update(dict.fromkeys(node.outputs, block))
            self.makers.update(dict.fromkeys(node.outputs, node))
            if node.blocks:
                self.merges.update(merges_of(node))
            if is_view(node):
                self.views[node.output] = node

    def _see_through_merges(self) -> None:
        """Finds the merges that only ever take one value, as that of `x` in a loop around `x += 1` does."""
        for value, merge in sorted(self.merges.items(), key=lambda item: self.start[item[1].node]):
            only = self._only_feed(value, merge.node)
            if isinstance(only, Value) and self.is_visible(only, self.block_of[merge.node]):
                self._same[value] = only

    def _only_feed(self, value: Value, node: Node) -> Operand | None:
        """Follows a merge back through the others of its node and of those inside it."""
        pending, seen, only = [value], {value}, None
        while pending:
            for feed in self.merges[pending.pop()].feeds:
                if feed is UNDEF:
                    continue
                merge = self.merges.get(feed) if isinstance(feed, Value) else None
                if merge and self.start[node] <= self.start[merge.node] <= self.end[node]:
                    pending += [feed] * (feed not in seen)
                    seen.add(feed)
                elif only is None:
                    only = self.same(feed)
                elif only is not self.same(feed):
                    return None
        return only

    def covers(self, block: Block) -> bool:
        return self.with_exits or not block.exits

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
