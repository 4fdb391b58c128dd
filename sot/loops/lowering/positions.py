"""Turns `argmax` down an outer axis into two reductions, whose vectors run along the rows.

The first finds each extreme, and the second the least position that has it, or that has a NaN.
"""

import numpy as np

from sot.graph import ArrayType, Graph, Layout, Node, Op, Operand, Size, Value
from sot.graph.attrs import NO_ATTRS, Attrs, ReduceAttrs, UfuncAttrs, ViewAttrs
from sot.graph.types import INT_MAX
from sot.loops.fusion.abilities import long_axes
from sot.loops.ir.operands import BOOL, INDEX, DType
from sot.loops.ir.target import Target
from sot.loops.lowering.writer import Writer

#: Along a shorter row, a last vector that overlaps would stall, unless the row is a multiple of so many lanes.
_WIDE, _LANES = 64, 8


def search_columns(graph: Graph, target: Target) -> None:
    """The sizes that were seen choose the way, which no result can tell."""

    def gains(node: Node) -> bool:
        x, axis = node.inputs[0], node.as_argreduce.axis
        if not x.array.is_c_contiguous or long_axes(x)[-1:] <= [axis] or axis not in long_axes(x):
            return False
        size = x.array.shape[long_axes(x)[-1]]
        columns = graph.hints.get(size, 1) if isinstance(size, Value) else size
        is_wide = columns >= _WIDE or (columns > _LANES and columns % _LANES == 0)
        return is_wide and (x.array.dtype.kind in "iu" or x.array.dtype.char in "fd")

    blocks = (graph.body, *(inner for node in graph.body.walk() for inner in node.blocks))
    for block in blocks if target.vector_bytes > INDEX.itemsize else ():
        for node in [each for each in block.nodes if each.op is Op.ARGREDUCE and gains(each)]:
            block.nodes[(position := block.nodes.index(node)) : position] = _rewritten(node)


def _rewritten(node: Node) -> list[Node]:
    """Makes it the second reduction, and returns what comes before that."""
    (x,), attrs, w = node.inputs, node.as_argreduce, Writer(node)
    # Nothing else may have read the size of the axis that goes.
    axis = attrs.axis
    shape = tuple(w.size(x, k) if k == axis and isinstance(n, Value) else n for k, n in enumerate(x.array.shape))

    def add(op: Op, inputs: list[Operand], dtype: DType, sizes: tuple[Size, ...], attrs: Attrs = NO_ATTRS) -> Value:
        return w.add(op, inputs, ArrayType(dtype, sizes, Layout.dense(sizes)), attrs)

    extreme = ReduceAttrs(np.maximum if attrs.largest else np.minimum, (axis,), keepdims=True)
    best = add(Op.REDUCE, [x], x.array.dtype, (*shape[:axis], 1, *shape[axis + 1 :]), extreme)
    is_found = add(Op.UFUNC, [x, best], BOOL, shape, UfuncAttrs(np.equal))
    if x.array.dtype.kind == "f":
        is_nan = add(Op.UFUNC, [x], BOOL, shape, UfuncAttrs(np.isnan))
        is_found = add(Op.UFUNC, [is_found, is_nan], BOOL, shape, UfuncAttrs(np.logical_or))
    column = tuple(size if k == axis else 1 for k, size in enumerate(shape))
    letters = ViewAttrs("n" * axis + ":" + "n" * (len(shape) - axis - 1))
    numbers = add(Op.VIEW, [add(Op.IOTA, [], INDEX, (shape[axis],))], INDEX, column, letters)
    node.inputs = [add(Op.WHERE, [is_found, numbers, np.int64(INT_MAX)], INDEX, shape)]
    node.op, node.attrs = Op.REDUCE, ReduceAttrs(np.minimum, (axis,), attrs.keepdims)
    return w.nodes
