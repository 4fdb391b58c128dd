"""Calls that no primitive can stand for: on lists of any length, and with sizes that may be 1 and stretch."""

from functools import partial
from typing import Any

import numpy as np

from sot.onnx import shapes
from sot.onnx.errors import NoForm
from sot.onnx.mappers.reductions import keeping
from sot.onnx.mappers.registry import Call, ListRef, maps_call
from sot.onnx.tensors import Tensor


@maps_call(np.array, np.asarray, np.asanyarray, np.ascontiguousarray, np.asfortranarray)
def array(call: Call, a: Any, dtype: Any = None, **options: Any) -> Tensor:
    """No primitive makes an array of a list whose length only the run knows."""
    x = call.array(a, call.dtype)
    return keeping(x, range(call.node.output.array.ndim - x.ndim), True)


@maps_call(np.broadcast_to)
def broadcast_to(call: Call, array: Any, shape: Any) -> Tensor:
    """ONNX stretches a size that is 1 only at run time. Primitives would have to gather."""
    x, sizes = call.array(array), call.sizes(shape)
    for size, target in zip(shapes.dims(x)[::-1], sizes[::-1]):
        call.g.require((size == target) | (size == 1), "the array does not broadcast")
    return shapes.expand(x, sizes)


def join(new_axis: bool, call: Call, arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Tensor:
    """No primitive joins a list whose length only the run knows, and writes would copy once for each part."""
    if axis is None:
        raise NoForm("with axis=None")
    axis = call.constant(axis)
    if isinstance(arrays, ListRef):
        return call.joined(arrays, axis, new_axis=new_axis)
    if isinstance(arrays, Tensor):
        raise NoForm("for the rows of one array")
    parts = [call.array(x, call.dtype) for x in arrays]
    axis = call.axis(axis, parts[0].ndim + new_axis)
    return shapes.concat([keeping(x, [axis], new_axis) for x in parts], axis)


maps_call(np.concatenate)(partial(join, False))
maps_call(np.stack)(partial(join, True))
