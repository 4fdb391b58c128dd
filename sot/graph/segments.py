"""The calls that work on segments of an array's first axis, and that a backend may have its own code for."""

from typing import Any, NamedTuple

import numpy as np

from sot.graph.nodes import Node, Op, Value
from sot.graph.types import ArrayType
from sot.intrinsics.segments import neutral, reduce_segments, repeat_segments


class Segmented(NamedTuple):
    #: What reduces each segment. Without one, each item of `values` fills its segment.
    ufunc: np.ufunc | None
    values: Value
    bounds: Value
    #: Whether the bounds are offsets, which cut the whole axis. If not, they are the unchecked indices of `reduceat`.
    covers: bool


def segmented(node: Node) -> Segmented | None:
    """None too unless the sizes of the result are known before the call."""
    fn = node.fn if node.op is Op.CALL else None
    if not (fn is reduce_segments or fn is repeat_segments or fn is np.ufunc.reduceat) or node.probe:
        return None
    (args, kwargs), covers = node.arguments(), fn is not np.ufunc.reduceat
    if len(args) != 3 or kwargs or len(node.outputs) != 1:
        return None
    ufunc, values, bounds = (None, *args[:2]) if fn is repeat_segments else args
    if not all(isinstance(x, Value) and isinstance(x.type, ArrayType) for x in (values, bounds, node.output)):
        return None
    result = node.output.array
    is_sized = all(not isinstance(size, Value) or size in node.inputs for size in result.shape)
    is_plain = result.dtype == values.array.dtype and bounds.array.dtype == np.int64 and bounds.array.ndim == 1
    return Segmented(ufunc, values, bounds, covers) if is_sized and is_plain and result.is_c_contiguous else None


def initial_of(node: Node, ufunc: np.ufunc, dtype: np.dtype[Any]) -> Any:
    """What a reduction starts from. `reduceat` starts from its first element, so a sum of negative zeros is one."""
    keeps_sign = node.fn is np.ufunc.reduceat and ufunc is np.add and dtype.kind in "fc"
    return -neutral(ufunc, dtype) if keeps_sign else neutral(ufunc, dtype)
