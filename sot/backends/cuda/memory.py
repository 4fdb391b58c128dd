"""Where the elements of arrays are during one call.

Every array is a NumPy array, even one whose memory on the host is never touched, so views and aliases are NumPy's own.
A stretch of the host's addresses that kernels use has a *mirror* on the device, which is always up to date. The host is
up to date but for the *regions* that kernels have written. Only those are copied back, so whatever another thread
writes beside them stays.

The mirror of a twin is its array's own storage. Such a *resident* mirror is never dropped, and the host gets its
elements only if it asks for them.
"""

import bisect
import ctypes
import weakref
from collections.abc import Iterable
from operator import attrgetter
from typing import Any

import numpy as np

from sot.backends import devices
from sot.backends.cuda import storage
from sot.backends.cuda.interface import Device
from sot.backends.cuda.regions import Array, Region, address_of, owner_of, region_of, span_of
from sot.backends.cuda.storage import Storage
from sot.graph import Location

#: A mirror's addresses equal the host's modulo this, so every element is aligned.
ALIGNMENT = 16
#: After so many single elements with no kernel between them, the host gets the whole array.
_MOST_ELEMENTS = 8
_START, _STOP = attrgetter("start"), attrgetter("stop")


class _Mirror(weakref.ref[Array]):
    """It lasts as long as the array that owns the host's memory."""

    start: int
    stop: int
    storage: Storage
    #: From an address on the host to that on the device.
    shift: int
    written: set[Region]
    #: The owner, if the memory is not its own and so may outlast it.
    kept: Array | None
    name: str
    elements: int = 0
    is_resident = False
    #: Of a resident one: what code outside the graph can write on the device, and what the host has written since it
    #: was last brought up to date.
    shared: set[Region]
    dirty: set[Region]
    #: Whether an object on the host may hold a view of its twin.
    is_exposed = False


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
            self._flush(found[0])
            return
        for each in found:
            start, stop = min(start, each.start), max(stop, each.stop)
            self._release(each)
        memory = storage.allocate(self.device, stop - start + ALIGNMENT)
        new = self._new(owner_of(array), name, Region(start, stop - start, ()), memory, start % ALIGNMENT)
        if not is_blank:
            self._upload(new, start, stop - start)
        bisect.insort(self._mirrors, new, key=_START)

    def _new(self, owner: Array, name: str, span: Region, memory: Storage, offset: int) -> _Mirror:
        new = _Mirror(owner, self._dead.append)
        new.start, new.stop, new.name = span.start, span.stop, name
        new.storage, new.shift = memory, memory.start + offset - span.start
        new.written, new.shared, new.dirty = set(), set(), set()
        new.kept = None if owner.flags.owndata else owner
        return new

    def view(self, array: Array) -> Any:
        """As an array of the device's own class, for its library. It has a mirror."""
        mirror = self._holding(span_of(array).start)
        offset = address_of(array) + mirror.shift - mirror.storage.start
        return mirror.storage.view(offset, array.shape, array.strides, array.dtype)

    def take(self, array: Array, result: Any) -> None:
        """Gives a new array the values of one that the library has made, with no copy if they lie alike."""
        if (array.dtype, array.strides) == (result.dtype, result.strides) and not self._of([array]):
            bisect.insort(
                self._mirrors,
                self._new(owner_of(array), "a result", span_of(array), *storage.locate(result)),
                key=_START,
            )
        else:
            self.mirror(array, "a result", is_blank=True)
            self.view(array)[...] = result
        self.will_write(region_of(array))

    def on_device(self, address: int) -> int:
        return address + self._holding(address).shift

    def will_write(self, region: Region) -> None:
        self._holding(region.start).written.add(region)

    # For arrays that live on the device.

    def reside(self, twin: Array, memory: Storage, name: str) -> None:
        if not (found := self._of([twin])):
            found = [self._new(memory.root, name, span_of(memory.root), memory, 0)]
            found[0].is_resident = True
            bisect.insort(self._mirrors, found[0], key=_START)
        found[0].shared.add(span_of(twin))
        found[0].written.add(span_of(twin))

    def make_resident(self, array: Array) -> tuple[Storage, int]:
        """Gives its mirror a life beyond the call. Returns that, and the offset of the array's first element there."""
        owner = owner_of(array)
        self.mirror(owner, "a result")
        (mirror,) = self._of([owner])
        if not mirror.is_resident:
            mirror.is_resident = True
            mirror.shared.add(span_of(owner))
        return mirror.storage, address_of(array) + mirror.shift - mirror.storage.start

    def is_resident(self, array: Array) -> bool:
        return any(mirror.is_resident for mirror in self._of([array]))

    def expose(self, *arrays: Any) -> None:
        for mirror in self._of(arrays):
            mirror.is_exposed = True

    def stop_exposing(self) -> None:
        for mirror in self._mirrors:
            mirror.is_exposed = False

    def place_of(self, array: Array) -> str:
        return f"gpu:{self.device.current()}" if self._of([array]) else "cpu"

    # For the host.

    def before_reading(self, *arrays: Any) -> None:
        for mirror in self._of(arrays):
            self._copy_back(mirror)

    def before_writing(self, *arrays: Any) -> None:
        for array in arrays:
            for mirror in self._of([array]):
                self._release(mirror)
                mirror.dirty.add(span_of(array))

    def before_reading_all(self) -> None:
        for mirror in list(self._mirrors):
            if mirror.is_exposed or not mirror.is_resident:
                self._copy_back(mirror)

    def before_writing_all(self) -> None:
        """What lives on the device may be written there."""
        self.before_reading_all()
        self._mirrors = [mirror for mirror in self._mirrors if mirror.is_resident]
        for mirror in self._mirrors:
            self._flush(mirror)
            mirror.written |= mirror.shared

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
                mirror.dirty |= mirror.shared
        element[()] = value
        for mirror in self._of([element]):
            if mirror.elements <= _MOST_ELEMENTS:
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
            del self._mirrors[position], mirror.storage

    def _release(self, mirror: _Mirror) -> None:
        self._copy_back(mirror)
        if not mirror.is_resident:
            self._forget(mirror)

    def _flush(self, mirror: _Mirror) -> None:
        for region in mirror.dirty if mirror() is not None else ():
            self._upload(mirror, region.start, region.length)
        mirror.dirty.clear()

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
