"""Which nodes a kernel can do, and in what way."""

import math
from functools import lru_cache

import numpy as np

from sot.graph import ArrayType, Node, Op, Operand, type_of
from sot.graph.aliasing import Aliases
from sot.graph.attrs import Attrs, UfuncAttrs
from sot.graph.effects import may_raise, may_warn
from sot.graph.layout import is_one, shared_order
from sot.graph.segments import Segmented, segmented
from sot.graph.ufuncs import REDUCIBLE
from sot.loops.ir.operands import DType, dtype_of, is_array
from sot.loops.ir.products import Fused, Short
from sot.loops.ir.statements import MOST_OPERANDS
from sot.loops.ir.target import Target
from sot.loops.ir.terms import step_of

#: NumPy adds fewer elements than this one after the other.
_SHORT = 8
_MAPS = (Op.UFUNC, Op.WHERE, Op.CAST, Op.FILL, Op.IOTA)
_OTHERS = (Op.REDUCE, Op.ARGREDUCE, Op.SCAN, Op.COUNT, Op.GATHER, Op.COMPRESS, Op.WRITE, Op.SCATTER, Op.PLACE)


def long_axes(operand: Operand) -> list[int]:
    """The axes that may have more than one element, in the order in which NumPy's iterator nests them."""
    if not isinstance(kind := type_of(operand), ArrayType):
        return []
    return [axis for axis in _nesting(kind.ndim, kind.layout.order) if not is_one(kind.shape[axis])]


@lru_cache
def _nesting(rank: int, order: tuple[int, ...]) -> tuple[int, ...]:
    return shared_order(rank, [order])


class InRange(Attrs):
    """Of a gather whose indices need no check."""

    __slots__ = ()


def is_masked(node: Node) -> bool:
    """Whether a node of the graph does its `origin`'s work on a whole array, with the mask as its last input."""
    return node.origin is not None


def is_short_reduction(node: Node) -> bool:
    """Whether it is written out term by term."""
    if node.op is not Op.REDUCE:
        return False
    sizes = [node.inputs[0].array.shape[axis] for axis in node.as_reduce.axes]
    return all(type(size) is int for size in sizes) and 0 < math.prod(sizes) < _SHORT


def is_written_out(node: Node) -> bool:
    return is_short_reduction(node) or isinstance(node.attrs, Short)


def is_map(node: Node, target: Target) -> bool:
    """Whether any element of the node's one array can be computed by itself, wherever it is needed."""
    if len(node.outputs) != 1 or not is_array(node.output):
        return False
    return (node.op in _MAPS and not may_fail(node) and not needs_fitting(node, target)) or is_written_out(node)


def may_fail(node: Node) -> bool:
    return node.op is not Op.CAST and may_raise(node)


def needs_fitting(node: Node, target: Target) -> bool:
    """Whether it is a cast whose floats must fit the integers, for the target to give what NumPy gives."""
    is_truncation = node.op is Op.CAST and dtype_of(node.inputs[0]).kind in "fc" and dtype_of(node.output).kind in "iu"
    return is_truncation and not target.casts_misfits(node)


def is_fusable(node: Node, aliases: Aliases, target: Target) -> bool:
    values = [*node.inputs, *node.outputs]
    if work := segmented(node):
        return fuses_segments(node, work, target)
    if isinstance(node.attrs, Fused):
        return _is_lenient(node)
    if node.op not in (*_MAPS, *_OTHERS) or not any(map(is_array, values)):
        return False
    if is_masked(node):
        return True
    if not target.has_kernel(node):
        return False
    if not target.dtypes.issuperset(map(dtype_of, values)) or (may_warn(node) and not _is_lenient(node)):
        return False
    dtype = dtype_of(values[0])
    match node.op:
        case Op.UFUNC:
            return target.computes(node) or (len(values) <= MOST_OPERANDS and target.has_library_loop(node))
        case Op.CAST:
            return is_array(node.inputs[0]) and is_array(node.output) and target.computes(node)
        case Op.REDUCE | Op.SCAN | Op.ARGREDUCE:
            return _combines(node, node.ufunc or np.maximum, dtype, target)
        case Op.COMPRESS:
            return bool(node.inputs[0].array.ndim == node.inputs[1].array.ndim)
        case Op.SCATTER | Op.PLACE:
            written, *others = node.inputs
            if any(aliases.may_share(written, other) for other in others):
                return False
            if node.op is Op.PLACE:
                return bool(written.array.ndim == others[1].array.ndim)
            return node.ufunc is None or _combines(node, node.ufunc, dtype, target)
    return True


def is_compensated(work: Segmented) -> bool:
    """Whether it sums floats, and has further axes for its vectors to run along."""
    kind = work.values.array
    return work.ufunc is np.add and kind.dtype.kind == "f" and not all(map(is_one, kind.shape[1:]))


def fuses_segments(node: Node, work: Segmented, target: Target) -> bool:
    dtype = dtype_of(work.values)
    # Pairs of floats have no masked loads, and an index into an axis whose size is the constant 1 would be lost.
    if dtype.kind == "c" or any(is_one(x.array.shape[0]) for x in (work.values, node.output)):
        return False
    if dtype not in target.dtypes or not target.has_kernel(node):
        return False
    if work.ufunc is None:
        return True
    # The order of a product shows in its overflows, and that of a sum of halves in all its digits.
    is_rounded = dtype.kind == "f" and (work.ufunc is np.multiply or (work.ufunc is np.add and dtype == np.float16))
    # NumPy leaves a row of bools at the first that settles it.
    is_search = dtype.kind == "b"
    if is_rounded or is_search or work.ufunc not in REDUCIBLE:
        return False
    return _is_lenient(node) and _combines(node, work.ufunc, dtype, target)


def _combines(node: Node, ufunc: np.ufunc, dtype: DType, target: Target) -> bool:
    if (dtype.kind == "c" and ufunc.identity is None) or ufunc.resolve_dtypes((dtype, dtype, None)) != (dtype,) * 3:
        return False
    return target.computes(step_of(node, Op.UFUNC, [dtype, dtype], dtype, UfuncAttrs(ufunc)))


def _is_lenient(node: Node) -> bool:
    """Whether the error state lets a warning come late, and has no use for underflow."""
    return all(action == "ignore" or (action == "warn" and kind != "under") for kind, action in node.errors)
