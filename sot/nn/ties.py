"""Which parameters are one: an array is tied to another if all its elements are that one's, by whatever view."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from sot import places

Array: TypeAlias = np.ndarray[Any, Any]

if TYPE_CHECKING:
    from numpy.typing import NDArray


def root_of(array: Array) -> Array:
    """The array that it is a view of in the end. `as_strided` and `frombuffer` put other objects in between."""
    holder: Any = array.base
    while holder is not None:
        array = holder if isinstance(holder, np.ndarray) else array
        holder = holder.obj if type(holder) is memoryview else getattr(holder, "base", None)
    return array


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def offset_of(array: Array) -> int:
    """In bytes, from the first element of its root."""
    root = root_of(array)
    is_whole = root is array or (array.nbytes == root.nbytes and array.flags.forc and root.flags.forc)
    return 0 if is_whole else address_of(array) - address_of(root)


class Placement(NamedTuple):
    """Where an array's elements lie, in bytes from some origin."""

    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @staticmethod
    def of(array: Array, origin: int = 0) -> Placement:
        return Placement(address_of(array) - origin, array.shape, array.strides, array.itemsize)

    @property
    def axes(self) -> list[tuple[int, int]]:
        """The stride and size of each axis that has more than one element, from the shortest stride up."""
        return sorted((abs(stride), size) for stride, size in zip(self.strides, self.shape) if size > 1)

    @property
    def bounds(self) -> tuple[int, int]:
        low = self.start + sum(min(stride * (size - 1), 0) for stride, size in zip(self.strides, self.shape))
        return low, low + sum(stride * (size - 1) for stride, size in self.axes) + self.itemsize

    @property
    def has_repeats(self) -> bool:
        """Whether an element may appear twice, as in a broadcast or in sliding windows."""
        reach = self.itemsize
        for stride, size in self.axes:
            if stride < reach:
                return True
            reach += stride * (size - 1)
        return False

    @property
    def is_dense(self) -> bool:
        low, high = self.bounds
        return not self.has_repeats and high - low == self.itemsize * np.prod(self.shape)

    def positions(self) -> NDArray[np.intp]:
        steps = zip(np.indices(self.shape, sparse=True), self.strides)
        return np.asarray(self.start + sum(k * stride for k, stride in steps))

    def contains(self, other: Placement) -> bool:
        (low, high), (first, last) = self.bounds, other.bounds
        if first < low or high < last or self.itemsize != other.itemsize:
            return False
        if (first, other.axes) == (low, self.axes):
            return True
        if self.is_dense:
            return not any(n % self.itemsize for n in (first - low, *(stride for stride, _ in other.axes)))
        return bool(np.isin(other.positions(), self.positions()).all())


def neighbours(arrays: Sequence[Array]) -> list[list[int]]:
    """Groups of the positions of arrays whose ranges of addresses meet. An empty array is in none."""
    spans = {k: np.lib.array_utils.byte_bounds(array) for k, array in enumerate(arrays) if array.size}
    groups: list[list[int]] = []
    reach = 0
    for k in sorted(spans, key=spans.__getitem__):
        if spans[k][0] >= reach:
            groups.append([])
        groups[-1].append(k)
        reach = max(reach, spans[k][1])
    return [sorted(group) for group in groups if len(group) > 1]


def owners_of(arrays: Sequence[Array]) -> tuple[int, ...]:
    """For each array, the position of the one that an update should go through: the first that has most of them."""
    arrays = list(map(places.twin_of, arrays))
    firsts: dict[int, int] = {}
    same = [firsts.setdefault(id(array), k) for k, array in enumerate(arrays)]
    if all(array.base is None for array in arrays):
        return tuple(same)
    distinct, owners = list(firsts.values()), {}
    for group in neighbours([arrays[k] for k in distinct]):
        placed = {distinct[k]: Placement.of(arrays[distinct[k]]) for k in group}
        chosen: list[int] = []
        for k in sorted(placed, key=lambda k: (placed[k].has_repeats, -arrays[k].size, not arrays[k].flags.writeable)):
            alike = (j for j in chosen if arrays[j].dtype == arrays[k].dtype and placed[j].contains(placed[k]))
            owners[k] = next(alike, k)
            chosen += [k] * (owners[k] == k and not placed[k].has_repeats)
    return tuple(owners.get(k, k) for k in same)
