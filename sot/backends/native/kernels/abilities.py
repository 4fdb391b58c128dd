"""Which nodes a kernel can do, and in what way."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sot.backends.native import elements
from sot.backends.native.kernels.terms import DType, dtype_of, step_of
from sot.backends.native.support import ufunc_loops
from sot.graph import ArrayType, Node, Op, Operand, Value, type_of
from sot.graph.aliasing import Aliases
from sot.graph.attrs import Attrs, UfuncAttrs
from sot.graph.effects import may_raise, may_warn
from sot.graph.layout import is_one, shared_order
from sot.graph.types import DTYPES

#: NumPy adds fewer elements than this one after the other.
_SHORT = 8
#: The most inputs and outputs of a ufunc in a kernel.
MOST_OPERANDS = 6
_MAPS = (Op.UFUNC, Op.WHERE, Op.CAST, Op.FILL, Op.IOTA)
_OTHERS = (Op.REDUCE, Op.ARGREDUCE, Op.SCAN, Op.COUNT, Op.GATHER, Op.COMPRESS, Op.WRITE, Op.SCATTER, Op.PLACE)


@dataclass(frozen=True, slots=True)
class Factored(Attrs):
    """A reshape that only splits axes, or adds and drops those of size 1."""

    #: The new axes that make up each old one.
    factors: tuple[tuple[int, ...], ...]


@dataclass(frozen=True, slots=True)
class InRange(Attrs):
    """A gather whose indices need no check."""


def is_array(operand: Operand) -> bool:
    return isinstance(operand, Value) and isinstance(operand.type, ArrayType)


def long_axes(operand: Operand) -> list[int]:
    """The axes that may have more than one element, in the order in which NumPy's iterator nests them."""
    if not isinstance(kind := type_of(operand), ArrayType):
        return []
    return [axis for axis in shared_order(kind.ndim, [kind.layout.order]) if not is_one(kind.shape[axis])]


def is_transparent(node: Node) -> bool:
    """Whether this is a view whose indices follow from its operand's by sums and products."""
    return node.op in (Op.VIEW, Op.TRANSPOSE, Op.BROADCAST) or isinstance(node.attrs, Factored)


def is_masked(node: Node) -> bool:
    """Whether a node of the graph does its `origin`'s work on a whole array, with the mask as its last input."""
    return node.origin is not None


def is_short_reduction(node: Node) -> bool:
    """Whether it is written out term by term."""
    if node.op is not Op.REDUCE:
        return False
    sizes = [node.inputs[0].array.shape[axis] for axis in node.as_reduce.axes]
    return all(type(size) is int for size in sizes) and 0 < math.prod(sizes) < _SHORT


def is_map(node: Node) -> bool:
    """Whether any element of the node's one array can be computed by itself, wherever it is needed."""
    if len(node.outputs) != 1 or not is_array(node.output):
        return False
    return (node.op in _MAPS and not may_fail(node)) or is_short_reduction(node)


def may_fail(node: Node) -> bool:
    return node.op is not Op.CAST and may_raise(node)


def is_fusable(node: Node, aliases: Aliases) -> bool:
    values = [*node.inputs, *node.outputs]
    if node.op not in (*_MAPS, *_OTHERS) or not any(map(is_array, values)):
        return False
    if is_masked(node):
        return True
    if not DTYPES.issuperset(map(dtype_of, values)) or (may_warn(node) and not _is_lenient(node)):
        return False
    dtype = dtype_of(values[0])
    if not all(elements.supports(step_of(node, Op.CAST, [x], x)) for x in set(map(dtype_of, values))):
        return False
    match node.op:
        case Op.UFUNC:
            return elements.supports(node) or (len(values) <= MOST_OPERANDS and own_loop(node) is not None)
        case Op.CAST:
            return is_array(node.inputs[0]) and is_array(node.output) and elements.supports(node)
        case Op.REDUCE | Op.SCAN | Op.ARGREDUCE:
            ufunc = node.ufunc or np.maximum
            return _combines(node, ufunc, dtype)
        case Op.COMPRESS:
            return bool(node.inputs[0].array.ndim == node.inputs[1].array.ndim)
        case Op.SCATTER | Op.PLACE:
            target, *others = node.inputs
            if any(aliases.may_share(target, other) for other in others):
                return False
            if node.op is Op.PLACE:
                return bool(target.array.ndim == others[1].array.ndim)
            return node.ufunc is None or _combines(node, node.ufunc, dtype)
    return True


def own_loop(node: Node) -> ufunc_loops.Loop | None:
    if node.op is not Op.UFUNC:
        return None
    return ufunc_loops.find(node.as_ufunc.ufunc, [dtype_of(x) for x in (*node.inputs, *node.outputs)])


def identity(ufunc: np.ufunc, dtype: DType) -> Any:
    """The scalar that leaves any other as it is."""
    if ufunc.identity is not None:
        return np.array(ufunc.identity).astype(dtype)[()]
    largest = ufunc in (np.maximum, np.fmax)
    if dtype.kind == "f":
        return dtype.type(np.nan if ufunc in (np.fmax, np.fmin) else -np.inf if largest else np.inf)
    if dtype.kind == "b":
        return np.bool_(not largest)
    return dtype.type(np.iinfo(dtype).min if largest else np.iinfo(dtype).max)


def _combines(node: Node, ufunc: np.ufunc, dtype: DType) -> bool:
    if (dtype.kind == "c" and ufunc.identity is None) or ufunc.resolve_dtypes((dtype, dtype, None)) != (dtype,) * 3:
        return False
    return elements.supports(step_of(node, Op.UFUNC, [dtype, dtype], dtype, UfuncAttrs(ufunc)))


def _is_lenient(node: Node) -> bool:
    """Whether the error state lets a warning come late, and has no use for underflow."""
    return all(action == "ignore" or (action == "warn" and kind != "under") for kind, action in node.errors)
