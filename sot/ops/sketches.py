"""Sketches: what the tracer keeps of a value in place of its contents."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sot.graph import ArrayType, Layout
from sot.graph.immutable import immutable
from sot.graph.layout import is_writable
from sot.ops.sym import MOST_PIECES

#: How many items of a list are looked at, and through how many lists within each other.
_MOST_ITEMS, _DEEPEST = 32, 4
_LONGEST_TEXT = 256


@immutable(slots=True)
class Sketch:
    """An array without its elements."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    layout: Layout
    writable: bool
    #: `np.flatiter` stands for an iterator over such an array.
    cls: type = np.ndarray
    #: The axes from the largest stride to the smallest, those with one element included.
    by_stride: tuple[int, ...] = ()
    is_view: bool = False
    is_aligned: bool = True

    @staticmethod
    def of(array: Any, restore: Callable[[int], int] = int) -> "Sketch":
        cls = type(array)
        array = array.base if cls is np.flatiter else array
        by_stride = sorted(range(array.ndim), key=lambda axis: (-abs(array.strides[axis]), array.shape[axis] == 1))
        kind = array.dtype, tuple(map(restore, array.shape)), Layout.of(array), is_writable(array)
        return Sketch(*kind, cls, tuple(by_stride), array.base is not None, array.flags.aligned)

    @property
    def type(self) -> ArrayType:
        return ArrayType(self.dtype, self.shape, self.layout, self.writable)

    @property
    def strides(self) -> tuple[int, ...]:
        """With gaps and repeats where the layout has them."""
        strides, step = [self.dtype.itemsize * (size == 1) for size in self.shape], self.dtype.itemsize
        for depth, axis in enumerate(reversed(self.layout.order)):
            strides[axis] = step + self.dtype.itemsize * (depth >= self.layout.packed)
            step = strides[axis] * max(self.shape[axis], 1)
        return tuple(strides)


@immutable(slots=True)
class Blank:
    """A number of which only the type counts. An int's `example` is a likely value."""

    example: Any


@immutable(slots=True)
class Sample:
    """Some items of a list of this length."""

    items: list[Any]
    length: int


def class_of_sketch(x: Any) -> type:
    return x.cls if type(x) is Sketch else type(x)


def sketched(result: Any, restore: Callable[[int], int] = int, depth: int = 0) -> Any:
    """What a call has returned, with a `Sketch` for each array. It is small, and keeps no array alive."""
    if isinstance(result, np.ndarray | np.flatiter):
        return Sketch.of(result, restore)
    if type(result) is list:
        # A list of arrays may be taken for as many results, unless it is seen to be too long.
        is_pieces = not depth and all(type(x) is np.ndarray for x in result)
        items = result[: MOST_PIECES + 1] if is_pieces else _some(result, depth)
        return [sketched(x, restore, depth + 1) for x in items]
    return _rebuilt(result, lambda x: sketched(x, restore, depth + 1))


def sampled(example: Any, current: Callable[[list[Any]], list[Any]], depth: int = 0) -> Any:
    """What a stand-in for an object is made from. The example may be the user's own, of which this reads little.

    `current` gives what a list holds by now.
    """
    if isinstance(example, np.ndarray):
        return Sketch.of(example)
    if type(example) is list:
        items = [sampled(x, current, depth + 1) for x in _some(current(example), depth)]
        return Sample(items, len(current(example)) if items else 0)
    if isinstance(example, float | complex | np.inexact):
        return Blank(example)
    return _rebuilt(example, lambda x: sampled(x, current, depth + 1))


def _some(items: list[Any], depth: int) -> list[Any]:
    if depth >= _DEEPEST:
        return []
    return items if len(items) <= _MOST_ITEMS else [*items[: _MOST_ITEMS - 1], items[-1]]


def _rebuilt(x: Any, part: Callable[[Any], Any]) -> Any:
    if is_tuple(x):
        return tuple.__new__(type(x), map(part, x))
    if isinstance(x, np.void):
        return x.copy()
    return type(x)(x[:_LONGEST_TEXT]) if type(x) in (str, bytes, np.str_, np.bytes_) else x


def is_tuple(x: Any) -> bool:
    """Whether it is a tuple or a named one."""
    return type(x) is tuple or (issubclass(type(x), tuple) and hasattr(type(x), "_fields"))
