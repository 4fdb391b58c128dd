"""Which values differ from one example to the next. The others are *uniform*, and are computed once."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from sot.graph import UNDEF, ArrayType, Block, Graph, Node, ObjectType, Op, Operand, ScalarType, Value
from sot.graph.aliasing import Aliases
from sot.graph.effects import written
from sot.graph.lists import LIST
from sot.graph.merges import closure, merges_of
from sot.graph.regions import Region
from sot.graph.types import DTYPES


class Variance:
    """An array also varies if something that varies is ever written to it.

    A branch or a loop runs *in lockstep*, once for all examples, if they all take the same way and it has a node that
    `gains` from that. In any other that varies, everything does.
    """

    def __init__(self, block: Block, index: Value, gains: Callable[[Node], bool]) -> None:
        self.block, self.index, self.gains = block, index, gains
        self.region = region = Region(block.nodes, with_exits=True)
        self.outside = dict.fromkeys(x for node in block.nodes for x in node.uses() if region.is_outside(x))
        self.aliases = Aliases(Graph("", list(self.outside), body=block))
        self.values, self.nodes = {index}, set[Node]()
        self._forced, self.memory = set[Node](), set[Value]()
        self.defined = [
            x for node in region.nodes for x in (*node.outputs, *(x for b in node.blocks for x in b.params))
        ]
        self._sizes = {size for x in self.defined for size in getattr(x.type, "shape", ()) if isinstance(size, Value)}
        #: For each root, the last of the outermost nodes that writes it.
        self._last_write = {x: k for k, node in enumerate(block.nodes) for x in self.writes(node)}
        self.spread()

    def spread(self) -> None:
        while True:
            before = len(self.values), len(self.nodes), len(self.memory)
            for position, node in enumerate(self.block.nodes):
                if self._visit(node, is_forced=False):
                    # Uniform nodes run first, so none may write what this one has used.
                    used = (root for x in node.uses() for root in self.roots(x))
                    self.memory.update(root for root in used if self._last_write.get(root, -1) >= position)
            self.values.update(x for x in self.defined if not self.memory.isdisjoint(self.aliases.roots(x)))
            if before == (len(self.values), len(self.nodes), len(self.memory)):
                break

    def varies(self, operand: Operand) -> bool:
        return isinstance(operand, Value) and operand in self.values

    def roots(self, operand: Operand) -> set[Value]:
        """Those that the block makes."""
        return {root for root in self.aliases.roots(operand) if root not in self.outside}

    def writes(self, node: Node) -> set[Value]:
        return {root for each in Block(nodes=[node]).walk() for x in written(each) for root in self.roots(x)}

    def writes_outside(self) -> bool:
        """To change a list is not to change the arrays in it."""
        targets = (x for node in self.region.nodes for x in written(node))
        pairs = ((x, root) for x in targets for root in self.aliases.roots(x) if root in self.outside)
        return any(x.type != LIST or isinstance(root.type, ObjectType) for x, root in pairs)

    def is_written(self, operand: Operand) -> bool:
        return any(root in self._last_write for root in self.roots(operand))

    def is_stackable(self, value: Value) -> bool:
        """Whether one array can hold it for all examples."""
        if isinstance(value.type, ArrayType | ScalarType):
            return value.type.dtype in DTYPES and not any(map(self.varies, getattr(value.type, "shape", ())))
        return not isinstance(value.type, ObjectType) and value not in self._sizes

    def may_be_undefined(self, value: Value) -> bool:
        def feeds(x: Value) -> list[Operand]:
            return merge.feeds if (merge := self.region.merges.get(x)) else []

        return any(feed is UNDEF for x in closure([value], feeds) for feed in feeds(x))

    def is_in_lockstep(self, node: Node) -> bool:
        return node not in self._forced

    def _visit(self, node: Node, *, is_forced: bool) -> bool:
        varies = is_forced or node in self.nodes or any(map(self.varies, (*node.reads(), *node.outputs)))
        if is_forced and node.blocks:
            self._forced.add(node)
        for block in node.blocks:
            self.values.update(block.params if node in self._forced else ())
            varies |= any([self._visit(inner, is_forced=node in self._forced) for inner in block.nodes])
            varies |= any(map(self.varies, block.results))
        if node.blocks and varies:
            self.values.update(x for x, merge in merges_of(node) if any(map(self.varies, merge.feeds)))
            if not self._may_keep_step(node):
                self._forced.add(node)
        if varies:
            self.nodes.add(node)
            self.values.update(node.outputs)
        return varies

    def _may_keep_step(self, node: Node) -> bool:
        controls = [node.inputs[0], *(node.blocks[0].results[:1] if node.op is Op.LOOP else ())]
        if any(map(self.varies, controls)) or any(block.exits for block in node.blocks):
            return False
        return self._can_copy(x for x, _ in merges_of(node)) and any(map(self.gains, self.region.inside(node)))

    def _can_copy(self, values: Iterable[Value]) -> bool:
        return all(
            self.is_stackable(x) and is_plain(x) and not self.is_written(x) and not self.may_be_undefined(x)
            for x in values
        )


def is_plain(value: Value) -> bool:
    """Whether a copy can have its layout, as that of a broadcast cannot."""
    return not (isinstance(value.type, ArrayType) and value.type.layout.repeated(value.type.shape))
