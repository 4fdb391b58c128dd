"""Turns work on `x[mask]` into work on all of `x`, in which the elements that are left out do not count.

`out[m] = f(a[m])`, `x[m] += v` and `a[m].sum()` then need no selection to be stored.
"""

from collections.abc import Sequence

import numpy as np

from sot.graph import ArrayType, Block, Layout, Node, Op, Operand, Size, Value
from sot.graph.aliasing import Aliases
from sot.graph.attrs import NO_ATTRS, Attrs, ReduceAttrs, ViewAttrs
from sot.graph.layout import is_one
from sot.graph.ufuncs import neutral
from sot.loops.fusion.abilities import InRange, is_fusable, is_map, is_masked, long_axes
from sot.loops.ir.operands import INDEX, DType, dtype_of, is_array
from sot.loops.ir.target import Target


def lift_masks(block: Block, aliases: Aliases, target: Target) -> None:
    for node in block.nodes:
        for inner in node.blocks:
            lift_masks(inner, aliases, target)
    for count in [node for node in block.nodes if node.op is Op.COUNT]:
        lifting = _Lifting(count, aliases, target)
        if count in block.nodes and (nodes := lifting.run(block)) is not None:
            block.nodes = nodes


def gather_rows(block: Block) -> None:
    """Turns a selection of whole rows into one of their numbers, and a gather of those."""
    nodes = []
    for node in block.nodes:
        for inner in node.blocks:
            gather_rows(inner)
        if node.op is Op.COMPRESS and node.inputs[0].array.ndim > node.inputs[1].array.ndim == 1:
            x, mask = node.inputs
            shapes = mask.array.shape, node.output.array.shape[:1]
            every, chosen = (Value(ArrayType(INDEX, shape, Layout.dense(shape))) for shape in shapes)
            for op, inputs, output in ((Op.IOTA, [], every), (Op.COMPRESS, [every, mask], chosen)):
                nodes.append(Node(op, inputs, [output], NO_ATTRS, [], node.exit, node.location, node.errors))
            node.op, node.inputs, node.attrs = Op.GATHER, [x, chosen], InRange()
        nodes.append(node)
    block.nodes = nodes


class _Lifting:
    """For all the arrays that have one count as their first size, or for none."""

    def __init__(self, count: Node, aliases: Aliases, target: Target) -> None:
        self.count, self.aliases, self.target = count, aliases, target
        self.mask: Value = count.inputs[0]
        self.nodes: list[Node] = []
        self.lifted: dict[Value, Value] = {}
        self.masks: dict[int, Value] = {}
        self.is_stale = False

    def run(self, block: Block) -> list[Node] | None:
        start = block.nodes.index(self.count) + 1
        self.nodes = block.nodes[:start]
        # The mask may be written before the work on the selection is over.
        self.masks[1] = self.add(self.count, Op.CAST, [self.mask], self.spread(dtype_of(self.mask), ()))
        replaced: list[tuple[Node, Node]] = []
        for node in block.nodes[start:]:
            if node.exit and self.touches(node.exit.values):
                return None
            if not self.touches(list(node.uses())) and not self.selects(node):
                self.nodes.append(node)
            elif (self.is_stale and node.op in (Op.COMPRESS, Op.PLACE)) or not self.lift(node, replaced):
                return None
            self.is_stale |= not self.aliases.writes(node).isdisjoint(self.aliases.roots(self.mask))
        if not self.lifted or self.touches(block.results):
            return None
        for stand_in, node in replaced:
            stand_in.outputs, node.output.node = node.outputs, stand_in
        return self.nodes

    def touches(self, operands: Sequence[Operand]) -> bool:
        return any(is_array(x) and x in self.lifted for x in operands)

    def selects(self, node: Node) -> bool:
        makes = node.op in (Op.COMPRESS, Op.FILL) and node.output.array.shape[:1] == (self.count.output,)
        return makes and (node.op is Op.FILL or node.inputs[1] is self.mask)

    def lift(self, node: Node, replaced: list[tuple[Node, Node]]) -> bool:
        if node.op is Op.COMPRESS and self.selects(node) and not self.touches(node.inputs):
            self.define(node, Op.CAST, node.inputs[:1])
        elif node.op is Op.PLACE:
            target, source, mask = node.inputs
            if mask is not self.mask or self.touches([target]) or source.array.shape[0] is not self.count.output:
                return False
            self.add(node, Op.WRITE, [target, self.lifted[source], self.mask_for(source)], None)
        elif not is_fusable(node, self.aliases, self.target) or is_masked(node):
            return False
        elif node.op is Op.REDUCE:
            return self.lift_reduction(node, replaced)
        elif node.op is Op.WRITE and self.touches(node.inputs[:1]) and self.lines_up(node, node.inputs[0]):
            self.add(node, Op.WRITE, self.operands(node), None)
        elif is_map(node, self.target) and node.op is not Op.IOTA and self.lines_up(node, node.output):
            self.define(node, node.op, [*self.operands(node), self.mask_for(node.output)], node.attrs)
            self.nodes[-1].origin = node
        else:
            return False
        return True

    def lift_reduction(self, node: Node, replaced: list[tuple[Node, Node]]) -> bool:
        (x,), ufunc, dtype = node.inputs, node.as_reduce.ufunc, dtype_of(node.output)
        if is_array(node.output) or (ufunc is np.multiply and dtype.kind in "fc"):
            return False
        whole = self.lifted[x]
        padded = self.add(node, Op.WHERE, [self.mask_for(x), whole, neutral(ufunc, dtype)], whole.array)
        self.add(node, Op.REDUCE, [padded], None, ReduceAttrs(ufunc, tuple(range(whole.array.ndim)), keepdims=False))
        replaced.append((self.nodes[-1], node))
        return True

    def lines_up(self, node: Node, result: Value) -> bool:
        """Whether the count is the first size of the result, and of just those operands that have been lifted."""
        rank = result.array.ndim
        return result.array.shape[:1] == (self.count.output,) and all(
            x.array.ndim == rank if x in self.lifted else x.array.ndim < rank or is_one(x.array.shape[0])
            for x in filter(is_array, node.inputs)
        )

    def operands(self, node: Node) -> list[Operand]:
        return [self.lifted.get(x, x) if is_array(x) else x for x in node.inputs]

    def mask_for(self, selection: Value) -> Value:
        """The mask, with an axis added for each of the selection's after the first."""
        rank = selection.array.ndim
        if rank not in self.masks:
            kind, axes = self.spread(dtype_of(self.mask), (1,) * (rank - 1)), ":" * self.mask.array.ndim
            self.masks[rank] = self.add(self.count, Op.VIEW, [self.masks[1]], kind, ViewAttrs(axes + "n" * (rank - 1)))
        return self.masks[rank]

    def spread(self, dtype: DType, rest: Sequence[Size]) -> ArrayType:
        shape = (*self.mask.array.shape, *rest)
        order = [*long_axes(self.mask), *range(self.mask.array.ndim, len(shape))]
        return ArrayType(dtype, shape, Layout.dense(shape, order))

    def define(self, node: Node, op: Op, inputs: list[Operand], attrs: Attrs = NO_ATTRS) -> None:
        kind = node.output.array
        self.lifted[node.output] = self.add(node, op, inputs, self.spread(kind.dtype, kind.shape[1:]), attrs)

    def add(self, like: Node, op: Op, inputs: list[Operand], kind: ArrayType | None, attrs: Attrs = NO_ATTRS) -> Value:
        outputs = [Value(kind)] if kind else []
        self.nodes.append(Node(op, inputs, outputs, attrs, [], like.exit, like.location, like.errors))
        return (*outputs, *inputs)[0]
