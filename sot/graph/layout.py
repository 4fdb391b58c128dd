"""How an array lies in memory, as far as the graph needs to know before it runs."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sot.graph.immutable import immutable


def is_one(size: object) -> bool:
    """Whether a size is known to be 1 before the graph runs."""
    return type(size) is int and size == 1


@immutable(slots=True)
class Layout:
    """`order` lists axes from the largest absolute stride to the smallest.

    It leaves out axes whose size is the constant 1 and axes whose stride is 0. The last `packed` axes of `order`
    are contiguous in memory, with positive strides. The others may have any stride, contiguous ones too.
    """

    order: tuple[int, ...]
    packed: int

    @staticmethod
    def dense(shape: Sequence[object], order: Iterable[int] | None = None) -> "Layout":
        """The layout of a new array whose axes lie in `order`, or in C order."""
        axes = tuple(a for a in (range(len(shape)) if order is None else order) if not is_one(shape[a]))
        return Layout(axes, len(axes))

    @staticmethod
    def of(array: np.ndarray[Any, Any]) -> "Layout":
        if array.flags.c_contiguous:
            return Layout.dense(array.shape)
        shape, strides = array.shape, array.strides
        order = sorted((a for a in range(array.ndim) if shape[a] != 1 and strides[a]), key=lambda a: -abs(strides[a]))
        packed, step = 0, array.itemsize
        for axis in reversed(order):
            if strides[axis] != step:
                break
            packed, step = packed + 1, step * shape[axis]
        return Layout(tuple(order), packed)

    def repeated(self, shape: Sequence[object]) -> tuple[int, ...]:
        """The axes with a stride of 0."""
        return tuple(a for a, size in enumerate(shape) if a not in self.order and not is_one(size))

    def describes(self, array: np.ndarray[Any, Any]) -> bool:
        """Whether `array` keeps this layout's promises. An axis that now has one element keeps any."""
        if array.size == 0:
            return True
        actual = Layout.of(array)
        packed = self.order[len(self.order) - self.packed :]
        return actual.order == tuple(a for a in self.order if array.shape[a] != 1) and actual.packed >= sum(
            array.shape[a] != 1 for a in packed
        )


def shared_order(rank: int, orders: Iterable[Sequence[int]]) -> tuple[int, ...]:
    """The order of axes that NumPy's iterator picks for operands that lie in `orders`.

    An axis moves inwards past another only if every operand that has both agrees, so C order wins a dispute.
    """
    depths = [{axis: depth for depth, axis in enumerate(order)} for order in orders]
    inward: list[int] = []
    for axis in reversed(range(rank)):
        place = len(inward)
        for index in reversed(range(len(inward))):
            votes = [d[axis] > d[inward[index]] for d in depths if axis in d and inward[index] in d]
            if not all(votes):
                break
            if votes:
                place = index
        inward.insert(place, axis)
    return tuple(reversed(inward))


#: Of an array's `flags.num`, the bits in `WRITE_FLAGS` are `WRITEABLE` if it can be written without a warning. The
#: other bit marks a result of `np.broadcast_arrays`, of which even `flags.writeable` warns.
WRITEABLE = 0x400
WRITE_FLAGS = WRITEABLE | -(1 << 31)
ALIGNED, C_ALIGNED = 0x100, 0x101


def is_writable(array: np.ndarray[Any, Any]) -> bool:
    """Whether a graph may write to it."""
    return array.flags.num & WRITE_FLAGS == WRITEABLE and not _overlaps_itself(array)


def _overlaps_itself(array: np.ndarray[Any, Any]) -> bool:
    """Whether two indices might name the same memory, as in a broadcast or a sliding window."""
    if array.flags.forc:
        return False
    extent = array.itemsize
    for stride, size in sorted((abs(stride), size) for stride, size in zip(array.strides, array.shape) if size > 1):
        if stride < extent:
            return True
        extent += stride * (size - 1)
    return False
