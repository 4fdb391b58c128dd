"""The bytes that an array's elements take up."""

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]


class Region(NamedTuple):
    """Runs of `length` bytes, which repeat as the pairs of a stride and a count say."""

    start: int
    length: int
    repeats: tuple[tuple[int, int], ...]

    @staticmethod
    def of(first: int, length: int, axes: Iterable[tuple[int, int]]) -> "Region":
        """For elements of that length along axes, each a stride and a count above 0."""
        repeats: list[tuple[int, int]] = []
        for stride, count in sorted(axes, key=lambda axis: abs(axis[0])):
            first += min(stride, 0) * (count - 1)
            if abs(stride) <= length and not repeats:
                length += abs(stride) * (count - 1)
            elif count > 1:
                repeats.append((abs(stride), count))
        return Region(first, length, tuple(repeats))

    @property
    def stop(self) -> int:
        return self.start + self.length + sum(stride * (count - 1) for stride, count in self.repeats)

    def view(self, buffer: Any, start: int) -> Array:
        """Its bytes, in a buffer that stands for the memory from `start` on."""
        strides, shape = zip(*self.repeats[::-1], (1, self.length))
        return np.ndarray(shape, np.uint8, buffer, self.start - start, strides)


def address_of(array: Array) -> int:
    return int(array.ctypes.data)


def region_of(array: Array) -> Region:
    return Region.of(address_of(array), array.itemsize, zip(array.strides, array.shape))


def span_of(array: Array) -> Region:
    """With the gaps between its elements."""
    region = region_of(array)
    return Region(region.start, region.stop - region.start, ())


def owner_of(array: Array) -> Array:
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array


def suits_library(array: Array) -> bool:
    """It has elements, each at a multiple of its size. NumPy aligns a complex number as its parts, and CUDA whole."""
    return bool(array.size) and not any(x % array.itemsize for x in (address_of(array), *array.strides))
