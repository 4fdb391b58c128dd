"""Batching for examples that all take the same way, as the directions of a derivative do.

Every node keeps its place, so what is uniform runs once even where it writes to arrays inside a loop. There is no loop
over the examples to fall back on, so each node that varies must have a rule.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from sot.graph import UNDEF, Block, Node, Op, Operand, Value
from sot.graph.aliasing import is_array
from sot.graph.interference import Interference
from sot.graph.merges import merges_of
from sot.graph.regions import Region
from sot.ops import Builder, Sym
from sot.ops.sym import product
from sot.transforms.batching.rules import RULES
from sot.transforms.batching.schedule import is_spread, usual_arm
from sot.transforms.batching.transform import Batcher
from sot.transforms.batching.variance import Variance, is_plain

#: A stack with more elements than this would cost more in memory than its examples could share.
_LARGEST_STACK = 1 << 22


class _Lockstep(Variance):
    """Only what an example's own values reach varies. A branch on one of those counts as a single node."""

    def spread(self) -> None:
        before = None
        while before != (before := (len(self.values), len(self.nodes))):
            self._follow(self.block)
            self.values.update(x for x in self.defined if not self.memory.isdisjoint(self.aliases.roots(x)))

    def _follow(self, block: Block) -> None:
        for node in block.nodes:
            if self.is_in_lockstep(node) and node.blocks:
                for inner in node.blocks:
                    self._follow(inner)
                self.values.update(x for x, merge in merges_of(node) if any(map(self.varies, merge.feeds)))
                inside = (each for inner in node.blocks for each in inner.nodes)
                if any(map(self.varies, node.outputs)) or not self.nodes.isdisjoint(inside):
                    self.nodes.add(node)
            elif any(map(self.varies, (*node.reads(), *node.outputs))):
                self.nodes.add(node)
                self.values.update(node.outputs)
                self.memory.update(self.writes(node))

    def is_in_lockstep(self, node: Node) -> bool:
        return not (node.op is Op.COND and self.varies(node.inputs[0]))

    def has_rule(self, node: Node) -> bool:
        if not all(self.is_stackable(x) for x in (*node.reads(), *node.outputs) if self.varies(x)):
            return False
        if not node.blocks:
            if not any(map(self.varies, node.reads())):
                return is_spread(self, node)
            return node.op in RULES and RULES[node.op].covers(self, node)
        controls = [node.inputs[0], *node.blocks[0].results[:1]] if node.op is Op.LOOP else []
        if any(map(self.varies, controls)) or not all(is_plain(x) for x in node.outputs if self.varies(x)):
            return False
        return self.is_in_lockstep(node) or (usual_arm(node) is not None and not self.has_undefined(node))

    def has_undefined(self, node: Node) -> bool:
        return any(map(self.may_be_undefined, node.outputs))


def in_lockstep(g: Builder, example: Block, size: Any) -> list[Sym] | None:
    """Like `batch`. It adds nothing and gives None unless it covers the block, and the stacks stay small."""
    _bypass_needless_merges(example)
    v = _Lockstep(example, example.params[0], lambda node: True)
    if not all(map(v.has_rule, v.nodes)) or v.writes_outside() or not _stacks_are_small(g, v, size):
        return None
    # A merge may copy a stack, which no write must show.
    if any(write.conflicts and v.varies(write.target) for write in Interference(Region(example.nodes)).writes()):
        return None
    return _InOrder(g, size, v).results()


def _stacks_are_small(g: Builder, v: Variance, size: Any) -> bool:
    """Sizes that only the run knows are left out: they belong to parts of arrays that are known."""
    arrays = [x for x in sorted(v.values, key=lambda x: x.id) if is_array(x)]
    shapes = [[n for n in (size, *map(g.wrap, x.array.shape)) if g.hint(n) is not None] for x in arrays]
    largest = max(shapes, key=lambda shape: math.prod(map(g.hint, shape)), default=[])
    return g.hint(size) is not None and bool(product(largest) <= _LARGEST_STACK)


def _bypass_needless_merges(example: Block) -> None:
    """A loop around `x += y` carries `x`, although that stays the same array."""
    region = Region(example.nodes)

    def bypassed(operands: Sequence[Operand]) -> list[Operand]:
        return [region.same(x) if is_array(x) else x for x in operands]

    example.results = bypassed(example.results)
    for node in example.walk():
        node.inputs = bypassed(node.inputs)
        for block in node.blocks:
            block.results = bypassed(block.results)
    for node in (node for node in example.walk() if node.blocks):
        is_loop = node.op is Op.LOOP
        merges = zip(node.outputs, node.blocks[0].params[1:] if is_loop else node.outputs)
        kept = [True] * is_loop + [any(x is y for x, y in zip(pair, bypassed(pair))) for pair in merges]
        node.outputs = [*itertools.compress(node.outputs, kept[is_loop:])]
        node.inputs = [*itertools.compress(node.inputs, kept)] if is_loop else node.inputs
        for block in node.blocks:
            block.params, block.results = ([*itertools.compress(x, kept)] for x in (block.params, block.results))


class _InOrder(Batcher):
    def block(self, nodes: Sequence[Node], results: Sequence[Operand]) -> None:
        g, v, s = self.g, self.v, self.s
        if v.index not in s.of:
            s.of[v.index] = s.numbered(0)
        for node in nodes:
            g.location, g.errors = node.location, node.errors
            if node not in v.nodes:
                g.block.nodes.append(node)
            elif node.blocks and v.is_in_lockstep(node):
                self._region(node)
            else:
                s.of |= zip(node.outputs, self.node(node))

    def _region(self, node: Node) -> None:
        """Changes the node itself, so that its uniform values stay as they are."""
        v, s, is_loop = self.v, self.s, node.op is Op.LOOP
        merges = node.blocks[0].params[1:] if is_loop else node.outputs

        def handed(operands: Sequence[Operand]) -> list[Operand]:
            return [s.dense(x, y).value if v.varies(y) and x is not UNDEF else x for x, y in zip(operands, merges)]

        def stacked(values: Sequence[Value]) -> list[Value]:
            s.of |= {x: Sym(self.g, Value(s.type_for(x))) for x in values if v.varies(x)}
            return [s.of[x].value if v.varies(x) else x for x in values]

        node.inputs = [node.inputs[0], *handed(node.inputs[1:])]
        for block in node.blocks:
            nodes, block.nodes, block.params = block.nodes, [], stacked(block.params)
            with self.inside(block):
                self.block(nodes, block.results)
                block.results = [*block.results[:is_loop], *handed(block.results[is_loop:])]
        node.outputs = stacked(node.outputs)
        node.__post_init__()
        self.g.block.nodes.append(node)
