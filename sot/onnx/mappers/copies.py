"""Writes in which NumPy may read an element that it has written, as between vectors of different strides."""

from typing import Any

import numpy as np

from sot.graph import Slot, Value
from sot.onnx import shapes
from sot.onnx.errors import NoForm
from sot.onnx.mappers import integers
from sot.onnx.mappers.reductions import every
from sot.onnx.mappers.registry import Call, maps_call
from sot.onnx.tensors import Tensor, maximum, minimum, where

#: A chain of reads can be no longer than two to this power.
_DOUBLINGS = 40


def _reads_as_it_goes() -> bool:
    x = np.arange(6)
    x[::2] = x[:3]
    return bool(x[4] != 2)


@maps_call(np.may_share_memory)
def may_share_memory(call: Call, a: Any, b: Any, /) -> Tensor:
    """The tracer asks before a masked or indexed write, during which NumPy reads its operands."""
    if call.c.aliasing.may_be_one(call.node, *call.node.inputs):
        raise NoForm("for arrays that may be one, as where a write may change its own mask or source")
    return call.g.const(False)


@maps_call(np.copyto)
def copy_to(call: Call, dst: Any, src: Any, **options: Any) -> None:
    """NumPy reads here what it has just written, which a primitive never does."""
    c, mask = call.c, options.pop("where", None)
    is_uneven_copy = all(isinstance(x, Tensor) and x.ndim == 1 and x.dtype == dst.dtype for x in (dst, src))
    if options or not is_uneven_copy or call.node.as_call.args != (Slot(0), Slot(1)):
        raise NoForm("with these arguments")
    target, source = call.node.inputs[:2]
    count = shapes.dim(dst, 0)
    call.g.require((shapes.dim(src, 0) == count) | (shapes.dim(src, 0) == 1), "the array does not broadcast")
    mask = None if mask is None else shapes.expand(call.array(mask, bool), [count])
    if c.aliasing.may_be_one(call.node, target, source) and _reads_as_it_goes():
        written, read = (shapes.expand(_places(call, x, target), [count]) for x in (target, source))
        values = shapes.expand(src, [count])
        src = call.g.branch(count > 1, lambda: shapes.take(values, _origins(written, read, mask)), lambda: values)
    src = shapes.expand(src, [count])
    c.memory.write(target, src if mask is None else where(mask, src, dst))


def _places(call: Call, vector: Value, target: Value) -> Tensor:
    """Where its elements lie in the memory of the target's owner."""
    c, owner = call.c, call.c.aliasing.root(target)
    if c.aliasing.root(vector) is not owner or c.memory.is_pooled(owner) or not owner.array.is_dense:
        raise NoForm("between vectors of different strides that may overlap, where only the run knows how")
    sizes, order = shapes.dims(c.memory.contents[owner]), owner.array.layout.order
    axes = [*(axis for axis in range(len(sizes)) if axis not in order), *order]
    places = shapes.reshape(shapes.arange(shapes.product(call.g, sizes)), [sizes[axis] for axis in axes])
    places = shapes.transpose(places, np.argsort(axes).tolist())
    for step in c.memory.chains[vector]:
        places = step.read(places)
    return places


def _origins(written: Tensor, read: Tensor, mask: Tensor | None) -> Tensor:
    """For each element of the target, the element of the source whose old value it ends up with.

    NumPy copies the source first if the two run in opposite directions. Otherwise it goes up through memory, or down
    if the target begins within the source's reach.
    """
    g, count = written.g, shapes.dim(written, 0)
    step, pace = (shapes.take(x, 1) - shapes.take(x, 0) for x in (written, read))
    lowest, first = (minimum(shapes.take(x, 0), shapes.take(x, count - 1)) for x in (written, read))
    goes_down = (first < lowest) & (first + count * abs(pace) > lowest)
    own = shapes.arange(count)
    writer, rest = integers.truncating(read - shapes.take(written, 0), step)
    is_earlier = ((writer < own) ^ goes_down ^ (step < 0)) & (writer != own)
    is_stale = (rest == 0) & (writer >= 0) & (writer < count) & is_earlier & (step * pace >= 0)
    if mask is not None:
        is_stale = is_stale & shapes.take(mask, minimum(maximum(writer, 0), count - 1))
    rounds = where(every(~is_stale), 0, g.const(_DOUBLINGS))
    return g.repeat(rounds, [where(is_stale, writer, own)], lambda _, links: [shapes.take(links, links)])[0]
