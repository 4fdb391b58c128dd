"""Shadows for arrays that are truly shared: written under one name and used under another, by the run's choice.

Only the forward code knows which memory each of them is. So it makes their shadows itself, and takes the same views
of them and passes them through the same merges.
"""

from __future__ import annotations

from dataclasses import replace

from sot.graph import Block, Exit, Node, Op, Operand, Value
from sot.graph.regions import Region
from sot.ops.builder import array_type
from sot.transforms.autodiff.emitter import axis_order
from sot.transforms.autodiff.precision import dtype_for


class Twins:
    def __init__(self, region: Region, shared: set[Value], wide: set[Value], abort: Exit) -> None:
        """Adds the nodes to the region's blocks, after which the region is out of date."""
        self.region, self.shared, self.wide, self.abort = region, shared, wide, abort
        self.of: dict[Value, Value] = {}
        outside = [self._zeros(root) for root in sorted(shared, key=lambda x: x.id) if region.is_outside(root)]
        self._extend(region.top)
        region.top.nodes[:0] = outside

    def _zeros(self, root: Value) -> Node:
        kind, dtype = root.array, dtype_for(root, is_wide=root in self.wide)
        self.of[root] = twin = Value(array_type(dtype, kind.shape, axis_order(kind)))
        return Node(Op.FILL, [dtype.type(0)], [twin], exit=self.abort)

    def _new(self, value: Value) -> Value:
        dtype = dtype_for(value, is_wide=self.region.root(value) in self.wide)
        self.of[value] = twin = Value(replace(value.array, dtype=dtype))
        return twin

    def _twin(self, operand: Operand) -> Value:
        return self.of[self.region.same(operand)]

    def _extend(self, block: Block) -> None:
        region = self.region
        nodes: list[Node] = []
        waiting: list[Value] = []
        for node in block.nodes:
            if node.op is not Op.DIM:
                nodes += map(self._zeros, waiting)
                waiting = []
            nodes.append(node)
            if node.blocks:
                self._extend_merges(node)
            elif node.outputs and node.outputs[0] in region.views:
                if region.root(node.output) in self.shared:
                    inputs = [self._twin(node.inputs[0]), *node.inputs[1:]]
                    nodes.append(Node(node.op, inputs, [self._new(node.output)], node.attrs, [], node.exit))
            else:
                waiting += [value for value in node.outputs if value in self.shared]
        block.nodes = [*nodes, *map(self._zeros, waiting)]

    def _extend_merges(self, node: Node) -> None:
        slots = [k for k, output in enumerate(node.outputs) if output in self.shared]
        offset = int(node.op is Op.LOOP)
        if node.op is Op.LOOP:
            node.inputs += [self._twin(node.inputs[k + 1]) for k in slots]
            node.blocks[0].params += [self._new(node.blocks[0].params[k + 1]) for k in slots]
        for block in node.blocks:
            if not block.exits:
                self._extend(block)
                block.results = [*block.results, *(self._twin(block.results[k + offset]) for k in slots)]
        node.outputs = [*node.outputs, *(self._new(node.outputs[k]) for k in slots)]
        node.__post_init__()
