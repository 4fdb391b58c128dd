"""Fuses products of matrices with the work before and after them, a *band* of rows at a time.

Where each row of a large product goes only into the same row of what follows, the whole chain becomes a loop over
bands. Its temporaries then have the size of a band, and stay in the cache. Each row gets the same operations as before,
so hints may decide.
"""

import math
import operator
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from sot.graph import INT, Block, Graph, Layout, Node, Op, Operand, Size, Value
from sot.graph.aliasing import Aliases
from sot.graph.attrs import NO_ATTRS, CastAttrs, ViewAttrs
from sot.graph.layout import is_one
from sot.graph.nodes import VIEWS
from sot.loops.fusion.abilities import is_fusable, is_masked
from sot.loops.ir.operands import is_array
from sot.loops.ir.products import Fused
from sot.loops.ir.target import Target
from sot.loops.lowering.writer import Writer

#: The bytes of a thread's part of a band, and the rows with which it repays its reading of the right operand.
_BAND, _ROWS = 1 << 19, 48
#: A temporary must have so many bytes and such parts to gain, and a right operand no more bytes than this.
_LEAST_BYTES, _LEAST_PARTS, _LARGEST_RIGHT = 16 << 20, 8, 1 << 20
#: A narrower product may go to BLAS, whose sums depend on the number of rows.
_NARROWEST = 4
_LONGEST_CHAIN = 64


def band_products(graph: Graph, aliases: Callable[[], Aliases], target: Target) -> None:
    if not target.product_threads:
        return
    for block in [graph.body, *(inner for node in graph.body.walk() for inner in node.blocks)]:
        for seed in [node for node in block.nodes if _is_product(node)]:
            if seed in block.nodes and _bytes(graph.hints, seed.output, seed.inputs[0]) >= _LEAST_BYTES:
                _Chains(block, seed, graph.hints, aliases(), target).band_the_longest()


def _is_product(node: Node) -> bool:
    if node.op is not Op.MATMUL or node.attrs != NO_ATTRS:
        return False
    return min(x.array.ndim for x in node.inputs) > 1 and node.output.array.dtype.char in "fd"


def _bytes(hints: Mapping[Value, Any], *arrays: Value) -> int:
    """Of the largest, or 0 if that is not known."""
    shapes = (([hints.get(size, 0) if isinstance(size, Value) else size for size in x.array.shape], x) for x in arrays)
    return max((math.prod(shape) * x.array.dtype.itemsize for shape, x in shapes), default=0)


class _Chains:
    """Those around one product."""

    def __init__(self, block: Block, seed: Node, hints: dict[Value, Any], aliases: Aliases, target: Target) -> None:
        self.block, self.seed, self.hints, self.aliases, self.target = block, seed, hints, aliases, target
        self.uses = Counter(x for node in block.nodes for x in node.uses())
        self.uses.update(x for x in (*block.results, *(block.header.values if block.header else ())) if is_array(x))

    def by_rows(self, node: Node) -> list[int]:
        """The positions of the operands of which each row goes into that row of the result alone.

        The other operands are needed whole. It is empty if the node cannot run in bands.
        """
        if len(node.outputs) != 1 or not is_array(node.output) or node.exit not in (None, self.seed.exit):
            return []
        kind = node.output.array
        if kind.layout.order[:1] != (0,):
            return []
        alike = [k for k, x in enumerate(node.inputs) if is_array(x) and x.array.ndim == kind.ndim]
        alike = [k for k in alike if not is_one(node.inputs[k].array.shape[0])]
        if _is_product(node):
            is_cached = (kind.ndim > 2 and 1 in alike) or 0 < _bytes(self.hints, node.inputs[1]) <= _LARGEST_RIGHT
            return [k for k in alike if k == 0 or kind.ndim > 2] * is_cached
        if node.op in (Op.VIEW, Op.TRANSPOSE):
            return [0] * (node.as_view.axes[0] == ":" if node.op is Op.VIEW else node.as_transpose.axes[0] == 0)
        if is_masked(node) or not is_fusable(node, self.aliases, self.target):
            return []
        match node.op:
            case Op.UFUNC | Op.WHERE | Op.CAST | Op.FILL:
                return alike
            case Op.REDUCE:
                return [0] * (0 not in node.as_reduce.axes)
            case Op.ARGREDUCE:
                return [0] * (node.as_argreduce.axis != 0)
            case Op.MATMUL if isinstance(node.attrs, Fused):
                return [0] * (node.inputs[0].array.ndim == 2)
        return []

    def is_barrier(self, node: Node) -> bool:
        return bool(node.has_effect or node.blocks or node.op in (Op.RANDOM, Op.EXIT) or self.aliases.writes(node))

    def epilogue(self) -> list[Node]:
        """The product and what follows it, up to the first node that needs one of those whole."""
        chain, made = [self.seed], {self.seed.output}
        for node in self.block.nodes[self.block.nodes.index(self.seed) + 1 :]:
            if self.is_barrier(node) or len(chain) == _LONGEST_CHAIN:
                break
            if not made.isdisjoint(node.uses()):
                taken = {k for k, x in enumerate(node.inputs) if is_array(x) and x in made}
                if not taken or not taken <= set(self.by_rows(node)):
                    break
                chain.append(node)
                made.add(node.output)
        return chain

    def with_prologue(self, chain: list[Node]) -> list[Node]:
        """And the work whose rows only those nodes need."""
        found, taken = list[Node](), Counter[Value]()
        for node in reversed(self.block.nodes[: self.block.nodes.index(chain[-1]) + 1]):
            if self.is_barrier(node):
                break
            if node in chain or (self.by_rows(node) and 0 < taken[node.output] == self.uses[node.output]):
                found.append(node)
                taken.update(node.inputs[k] for k in self.by_rows(node))
        return found[::-1]

    def band_the_longest(self) -> None:
        whole = self.epilogue() if self.by_rows(self.seed) else []
        for length in range(len(whole), 0, -1):
            chain = self.with_prologue(whole[:length])
            inside = Counter(x for node in chain for x in node.inputs if is_array(x))
            kept = [node for node in chain if self.uses[node.output] > inside[node.output]]
            products = [node for node in chain if _is_product(node)]
            # Kernels store nothing between them, but a product's operands and result are in memory.
            spared = {node.output for node in chain if node not in kept and node.op not in VIEWS}
            spared &= {x for node in products for x in (node.inputs[0], node.output)}
            widest = max((node.output for node in chain if node.output in spared), key=self.bytes, default=None)
            if widest is None or not self.gains(widest) or any(node.op in VIEWS for node in kept):
                continue
            if 4 * _bytes(self.hints, *(node.output for node in products if node in kept)) <= self.bytes(widest):
                self.band(chain, [node.output for node in kept], widest)
                return

    def bytes(self, array: Value) -> int:
        return _bytes(self.hints, array)

    @property
    def least_rows(self) -> int:
        """For each thread, along the first axis. A band of a stack has whole matrices."""
        return _ROWS if self.seed.output.array.ndim == 2 else 2

    def gains(self, widest: Value) -> bool:
        """The threads have no say, so that the kernels are the same for any number."""
        rows = self.hints.get(size, 0) if isinstance(size := widest.array.shape[0], Value) else size
        return self.bytes(widest) >= _LEAST_BYTES and rows >= _LEAST_PARTS * self.least_rows

    def band(self, chain: list[Node], kept: list[Value], widest: Value) -> None:
        before, body = Writer(self.seed), Writer(self.seed)
        total, products = self.seed.output.array.shape[0], [node for node in chain if _is_product(node)]
        count = self.count(before, total, widest, products)
        height = before.number(operator.floordiv, before.number(operator.sub, total, 1), count)
        height = before.number(operator.add, height, 1)
        self.hints[height] = 2 * self.least_rows
        index, last = Value(INT), before.number(operator.sub, total, height)
        # The last band overlaps the one before, so that all have one height.
        top = body.number(min, body.number(operator.mul, index, height), last)

        def rows_of(array: Value) -> Value:
            kind, order = array.array, array.array.layout.order
            packed = min(kind.layout.packed, len(order) - order.index(0)) if 0 in order else kind.layout.packed
            kind = replace(kind, shape=(height, *kind.shape[1:]), layout=Layout(order, packed))
            return body.add(Op.VIEW, [array, top, 1, height], kind, ViewAttrs("s" + ":" * (kind.ndim - 1)))

        bands: dict[Value, Value] = {}
        for node in chain:
            inputs = list(node.inputs)
            for k in self.by_rows(node):
                inputs[k] = bands[inputs[k]] = bands.get(inputs[k]) or rows_of(inputs[k])
            if node in products and (right := inputs[1].array).ndim == 2 and not right.is_c_contiguous:
                # Each band would transpose it again.
                dense = replace(right, layout=Layout.dense(right.shape), writable=True)
                inputs[1] = before.add(Op.CAST, [inputs[1]], dense, CastAttrs())
            bands[node.output] = Value(replace(node.output.array, shape=(height, *node.output.array.shape[1:])))
            body.nodes.append(replace(node, inputs=inputs, outputs=[bands[node.output]]))
        for array in kept:
            before.nodes.append(Node(Op.EMPTY, [], [array], exit=before.exit, location=before.location))
            inputs = [rows_of(array), bands[array]]
            body.nodes.append(Node(Op.WRITE, inputs, [], exit=body.exit, location=body.location))
        block = Block([index], body.nodes, [True])
        loop = Node(Op.LOOP, [count], [], blocks=[block], exit=body.exit, location=body.location)
        end = self.block.nodes.index(chain[-1])
        others = [node for node in self.block.nodes[:end] if node not in chain]
        self.block.nodes[: end + 1] = [*others, *before.nodes, loop]

    def count(self, w: Writer, total: Size, widest: Value, products: list[Node]) -> Operand:
        """Of bands, for the sizes of a call."""
        row: Operand = widest.array.dtype.itemsize
        for size in widest.array.shape[1:]:
            row = w.number(operator.mul, row, size)
        rows = w.number(operator.floordiv, _BAND * self.target.product_threads, w.number(max, row, 1))
        count = w.number(operator.floordiv, total, w.number(max, rows, self.least_rows * self.target.product_threads))
        for node in products:
            count = w.only_if(count, _NARROWEST, node.output.array.shape[-1])
        return w.number(max, count, 1)
