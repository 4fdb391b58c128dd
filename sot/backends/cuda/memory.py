"""Where the elements of arrays are during one call.

Every array is a NumPy array, even one whose memory on the host is never touched, so views and aliases are NumPy's own.
A stretch of the host's addresses that kernels use has a *mirror* on the device, which is always up to date. The host is
up to date but for the *regions* that kernels have written. Only those are copied back, so whatever another thread
writes beside them stays.
"""

import bisect
import ctypes
import weakref
from collections.abc import Iterable
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sot.backends import devices
from sot.backends.cuda.interface import Allocation, Device
from sot.graph import Location

Array: TypeAlias = np.ndarray[Any, Any]

#: A mirror's addresses equal the host's modulo this, so every element is aligned.
ALIGNMENT = 16
#: After so many single elements with no kernel between them, the host gets the whole array.
_MOST_ELEMENTS = 8
_START, _STOP = attrgetter("start"), attrgetter("stop")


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


class _Mirror(weakref.ref[Array]):
    """It lasts as long as the array that owns the host's memory."""

    start: int
    stop: int
    allocation: Allocation
    #: From an address on the host to that on the device.
    shift: int
    written: set[Region]
    #: The owner, if the memory is not its own and so may outlast it.
    kept: Array | None
    name: str
    elements: int


class Memory:
    def __init__(self, device: Device) -> None:
        self.device, self.place = device, device.name()
        #: The line that transfers are put down to.
        self.location: Location | None = None
        #: In the order of their addresses. No two overlap.
        self._mirrors: list[_Mirror] = []
        self._dead: list[_Mirror] = []

    # For kernels. Arrays have elements.

    def mirror(self, array: Array, name: str, *, is_blank: bool = False) -> None:
        """This may move the mirrors of arrays that overlap this one."""
        region = region_of(array)
        start, stop, found = region.start, region.stop, self._overlapping(region)
        if found and found[0].start <= start and stop <= found[0].stop:
            found[0].elements = 0
            return
        for each in found:
            start, stop = min(start, each.start), max(stop, each.stop)
            self._release(each)
        owner = array
        while isinstance(owner.base, np.ndarray):
            owner = owner.base
        new = _Mirror(owner, self._dead.append)
        new.start, new.stop, new.name, new.written, new.elements = start, stop, name, set(), 0
        new.kept = None if owner.flags.owndata else owner
        new.allocation = self.device.allocate(stop - start + ALIGNMENT)
        new.shift = new.allocation.ptr + start % ALIGNMENT - start
        if not is_blank:
            self._upload(new, start, stop - start)
        bisect.insort(self._mirrors, new, key=_START)

    def on_device(self, address: int) -> int:
        return address + self._holding(address).shift

    def will_write(self, region: Region) -> None:
        self._holding(region.start).written.add(region)

    # For the host.

    def before_reading(self, *arrays: Any) -> None:
        for mirror in self._of(arrays):
            self._copy_back(mirror)

    def before_writing(self, *arrays: Any) -> None:
        for mirror in self._of(arrays):
            self._release(mirror)

    def before_reading_all(self) -> None:
        for mirror in list(self._mirrors):
            self._copy_back(mirror)

    def before_writing_all(self) -> None:
        self.before_reading_all()
        self._mirrors.clear()
        self._dead.clear()

    def load(self, element: Array) -> Any:
        """The scalar in a view without axes."""
        for mirror in self._of([element]):
            mirror.elements += 1
            if mirror.elements > _MOST_ELEMENTS:
                self._copy_back(mirror)
            elif mirror.written:
                copy = np.empty_like(element)
                self._download(mirror, address_of(copy), address_of(element), element.itemsize)
                return copy[()]
        return element[()]

    def store(self, element: Array, value: Any) -> None:
        for mirror in self._of([element]):
            mirror.elements += 1
            if mirror.elements > _MOST_ELEMENTS:
                self._release(mirror)
        element[()] = value
        for mirror in self._of([element]):
            self._upload(mirror, address_of(element), element.itemsize)

    # Mirrors.

    def _holding(self, address: int) -> _Mirror:
        return self._mirrors[bisect.bisect_right(self._mirrors, address, key=_START) - 1]

    def _overlapping(self, region: Region) -> list[_Mirror]:
        while self._dead:
            self._forget(self._dead.pop())
        first = bisect.bisect_right(self._mirrors, region.start, key=_STOP)
        return self._mirrors[first : bisect.bisect_left(self._mirrors, region.stop, key=_START)]

    def _of(self, arrays: Iterable[Any]) -> list[_Mirror]:
        """An array that is never used on this path may be None."""
        regions = (region_of(x) for x in arrays if self._mirrors and x is not None and x.size)
        return [mirror for region in regions for mirror in self._overlapping(region)]

    def _forget(self, mirror: _Mirror) -> None:
        position = bisect.bisect_left(self._mirrors, mirror.start, key=_START)
        if position < len(self._mirrors) and self._mirrors[position] is mirror:
            del self._mirrors[position], mirror.allocation

    def _release(self, mirror: _Mirror) -> None:
        self._copy_back(mirror)
        self._forget(mirror)

    def _copy_back(self, mirror: _Mirror) -> None:
        owner = mirror()
        if owner is None or not mirror.written:
            return
        start, stop = min(map(_START, mirror.written)), max(map(_STOP, mirror.written))
        if Region(start, stop - start, ()) in mirror.written:
            self._download(mirror, start, start, stop - start)
        else:
            staged, host = np.empty(stop - start, np.uint8), (ctypes.c_char * (stop - start)).from_address(start)
            self._download(mirror, address_of(staged), start, stop - start)
            for region in mirror.written:
                region.view(host, start)[...] = region.view(staged, start)
        mirror.written.clear()

    def _upload(self, mirror: _Mirror, start: int, size: int) -> None:
        self.device.upload(start + mirror.shift, start, size)
        devices.note("upload", self.place, mirror.name, self.location, size)

    def _download(self, mirror: _Mirror, target: int, start: int, size: int) -> None:
        self.device.download(target, start + mirror.shift, size)
        devices.note("download", self.place, mirror.name, self.location, size)
