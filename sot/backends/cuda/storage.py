"""The memory of the arrays that live on a device, and their *twins*.

A twin is a NumPy array with the shape, strides and dtype of such an array, in memory of the host's that is not touched
until the host needs the values. Twins overlap just as their arrays do. So the tracer, the guards and the search for
tied parameters look at twins, and need know nothing of devices.
"""

import weakref
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from sot.backends.cuda.discovery import require
from sot.backends.cuda.interface import Device, Strided
from sot.backends.cuda.regions import Array, address_of


class Storage:
    """One stretch of a device's memory. Copies and pickles keep it whole, so that views stay views."""

    def __init__(self, device: Device, ordinal: int, start: int, size: int, owner: object) -> None:
        self.device, self.place, self.start, self.size, self.owner = device, f"gpu:{ordinal}", start, size, owner

    @cached_property
    def root(self) -> Array:
        """What its twins are views of."""
        return np.empty(self.size, np.uint8)

    def view(self, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: np.dtype[Any]) -> Any:
        """An array of the device's own class."""
        return self.device.array(Strided(self.start, self.size, offset, shape, strides, dtype), self.owner)

    def download(self) -> Array:
        host = np.empty(self.size, np.uint8)
        self.device.download(address_of(host), self.start, self.size)
        return host

    def __reduce__(self) -> tuple[Any, ...]:
        return holding, (self.download(),)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Storage":
        made = allocate(self.device, self.size)
        self.device.copy(made.start, self.start, self.size)
        return made


def allocate(device: Device, size: int) -> Storage:
    allocation = device.allocate(max(size, 1))
    return Storage(device, device.current(), allocation.ptr, size, allocation)


def holding(content: Array, device: Device | None = None) -> Storage:
    """With a copy of these contiguous bytes. Pickles name this function."""
    made = allocate(device or require(), content.size)
    made.device.upload(made.start, address_of(content), content.size)
    return made


_STORAGES: weakref.WeakValueDictionary[tuple[int, int, int], Storage] = weakref.WeakValueDictionary()


def native(array: Any) -> Any:
    """The array of the device's own class that it is or wraps."""
    return array.inner if type(array).__name__ == "DeviceArray" else array


def device_of(array: Any) -> Device:
    module = "gpu" if type(native(array)).__module__ == "cupy" else "simulator"
    return import_module(f"sot.backends.cuda.{module}")


def locate(array: Any) -> tuple[Storage, int]:
    """With the offset of its first element there."""
    device = device_of(array)
    ordinal, at, owner = device.locate(native(array))
    storage = Storage(device, ordinal, at.start, at.size, owner)
    return _STORAGES.setdefault((ordinal, at.start, at.size), storage), at.offset


class Original(NamedTuple):
    array: Any
    storage: Storage
    twin: weakref.ref[Array]


#: By the `id` of the array, and by that of its twin. Both last as long as the twin, which keeps the array alive.
_TWINS: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
_ORIGINALS: dict[int, Original] = {}


def twin_of(array: Any) -> Array:
    twin = _TWINS.get(id(array))
    if twin is None or (twin.shape, twin.dtype) != (array.shape, array.dtype):
        storage, offset = locate(array)
        at = (offset, array.strides) if array.size else ()
        twin = _TWINS[id(array)] = np.ndarray(array.shape, array.dtype, storage.root, *at)
        key, originals = id(twin), _ORIGINALS
        originals[key] = Original(array, storage, weakref.ref(twin, lambda _: originals.pop(key)))
    return twin


def original_of(twin: object) -> Original | None:
    return _ORIGINALS.get(id(twin))
