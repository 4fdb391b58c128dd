"""`DeviceArray`: what a layer holds on a device. Outside the JIT, each operation on one is CuPy's."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from sot import places
from sot.backends import devices
from sot.backends.cuda import storage
from sot.backends.cuda.discovery import require
from sot.backends.cuda.interface import Device
from sot.backends.cuda.proxies import Proxy, map_results
from sot.backends.cuda.regions import Array, address_of, region_of, span_of
from sot.backends.cuda.storage import Storage, device_of, locate, native, twin_of
from sot.backends.native.host import strictness
from sot.graph.trees import leaves, map_tree
from sot.graph.types import DTYPES
from sot.places import is_on_device

#: CuPy wraps an index that is out of range, so NumPy first makes these calls on an array whose elements have no bytes.
_LOOKUPS = {"getitem", "take", "take_along_axis"}
#: These keep an array without axes an array. Any other result without axes is a NumPy scalar.
_KEEP_ARRAYS = {
    *"astype broadcast_to copy imag real reshape squeeze T transpose view where".split(),
    *(f"{kind}_like" for kind in ("empty", "full", "ones", "zeros")),
}
#: CuPy's would add in no fixed order, or keep any one of the values for an index that is repeated.
_SCATTERS = {"at", "put", "put_along_axis"}


class DeviceArray(Proxy):
    """An array on a device that mixes with NumPy's arrays, as CuPy's own does not. `inner` is that one."""

    __slots__ = ()

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    @property
    def device(self) -> str:
        return locate(self)[0].place

    @property
    def flags(self) -> Any:
        return twin_of(self).view().flags

    @property
    def __cuda_array_interface__(self) -> Any:
        return self.inner.__cuda_array_interface__

    def __cupy_get_ndarray__(self) -> Any:
        return self.inner

    def __dlpack__(self, **options: Any) -> Any:
        return self.inner.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.inner.__dlpack_device__()

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]

    def to_device(self, device: str, /) -> Any:
        """As in the array API."""
        return self if device == self.device or places.checked(device) == "cuda" else self.get()

    def get(self) -> Array:
        """A copy on the host."""
        return download(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"an array on {self.device} cannot become a NumPy array without a copy")
        array = np.asarray(download(self), dtype)
        # Whoever writes to what `np.asarray` gave means the original.
        array.flags.writeable = bool(copy)
        return array

    def __repr__(self) -> str:
        text = np.array2string(self.get(), separator=", ", prefix="DeviceArray(")
        return f"DeviceArray({text}, dtype={self.dtype}, device={self.device!r})"

    def __str__(self) -> str:
        return str(self.get())

    def __format__(self, spec: str) -> str:
        return format(self.get(), spec)

    def __contains__(self, item: object) -> bool:
        return bool((self == item).any())

    def __reduce__(self) -> tuple[Any, ...]:
        return view, (*locate(self), self.shape, self.strides, self.dtype)

    def apply(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        name, device = function.__name__, device_of(self)
        is_scatter = name in _SCATTERS or (function is operator.setitem and _has_indices(args[1]))
        # A device raises no floating-point errors.
        if is_scatter or strictness.judge():
            return _on_host(device, function, args, kwargs)
        if name in _LOOKUPS and "out" not in kwargs and (name != "getitem" or _has_indices(args[1])):
            rest, options = map_tree((args[1:], kwargs), lambda x: download(x) if is_on_device(x) else x)
            function(np.empty(np.shape(args[0]), "V0"), *rest, **options)
        try:
            return _on_device(device, function, args, kwargs)
        except (TypeError, NotImplementedError, AttributeError):
            # CuPy lacks the function or an option. If the call is at fault, NumPy says so.
            pass
        return _on_host(device, function, args, kwargs)


def _has_indices(key: Any) -> bool:
    if isinstance(key, tuple):
        return any(map(_has_indices, key))
    return isinstance(key, list) or ((is_on_device(key) or isinstance(key, np.ndarray)) and key.dtype.kind in "iu")


def _on_device(device: Device, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    given: dict[int, Any] = {}

    def operand(x: Any) -> Any:
        there = native(upload(x, device) if isinstance(x, np.ndarray) else x)
        given[id(there)] = x
        return there

    def wrapped(x: Any) -> Any:
        if not is_on_device(x):
            return x
        if id(x) in given:
            # It is `out`.
            return _written_back(given[id(x)], x)
        keeps = function.__name__ in _KEEP_ARRAYS or any(each is ... for each in leaves(list(args[1:])))
        return DeviceArray(x) if x.ndim or keeps else download(x)[()]

    operands, options = map_tree((tuple(args), kwargs), operand)
    with device.raising():
        result = function(*operands, **options)
    if result is None and operands:
        _written_back(args[0], operands[0])
    return map_results(result, wrapped)


def _written_back(target: Any, there: Any) -> Any:
    if isinstance(target, np.ndarray) and target.flags.writeable:
        target[...] = download(there)
    return target


def _on_host(device: Device, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    devices.note("cpu", "cpu", function.__name__, None)
    given = leaves((tuple(args), kwargs))
    with on_host(filter(is_on_device, given)) as twins:
        operands, options = map_tree((tuple(args), kwargs), lambda x: twin_of(x) if is_on_device(x) else x)
        result = function(*operands, **options)

    def placed(x: Any) -> Any:
        if original := storage.original_of(x):
            return original.array
        if type(x) is not np.ndarray or x.dtype not in DTYPES or any(x is each for each in given):
            return x
        for memory in (locate(storage.original_of(twin).array)[0] for twin in twins):  # type: ignore[union-attr]
            if x.base is memory.root:
                return view(memory, address_of(x) - address_of(memory.root), x.shape, x.strides, x.dtype)
        return upload(x, device)

    return map_results(result, placed)


@contextmanager
def on_host(arrays: Iterable[Any]) -> Iterator[list[Array]]:
    """Gives their twins the values, and afterwards gives them what has changed in the twins."""
    twins = [twin_of(array) for array in arrays]
    filled = [(twin, storage.original_of(twin).array) for twin in twins]  # type: ignore[union-attr]
    before = [download(array) for _, array in filled]
    for twin, values in zip(twins, before):
        twin[...] = values
    try:
        yield twins
    finally:
        for (twin, array), values in zip(filled, before):
            if twin.tobytes() != values.tobytes():
                native(array)[...] = upload(twin, device_of(array)).inner


def view(memory: Storage, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> DeviceArray:
    """Pickles name this function."""
    return DeviceArray(memory.view(offset, shape, strides, dtype))


def adopt(array: Any) -> DeviceArray:
    return array if type(array) is DeviceArray else DeviceArray(array)


def can_hold(array: Array) -> bool:
    return array.dtype in DTYPES and type(array) in (np.ndarray, np.memmap)


def upload(array: Array, device: Device | None = None) -> DeviceArray:
    if not can_hold(array):
        raise TypeError(f"a device cannot hold a {type(array).__name__} of {array.dtype}")
    dense = np.asarray(array if array.flags.forc else array.copy("K"))
    memory = storage.holding(dense.ravel("K").view(np.uint8), device or require())
    devices.note("upload", memory.device.name(), "an array", None, memory.size)
    return view(memory, 0, dense.shape, dense.strides, dense.dtype)


def download(array: Any) -> Array:
    twin = twin_of(array)
    if not twin.size:
        return twin.copy()
    region = region_of(twin)
    if region.repeats or region.length != twin.nbytes:
        return download(native(array).copy("C"))
    (memory, offset), content = locate(array), np.empty(region.length, np.uint8)
    first = address_of(twin) - span_of(twin).start
    memory.device.download(address_of(content), memory.start + offset - first, content.size)
    devices.note("download", memory.device.name(), "an array", None, content.size)
    return np.ndarray(twin.shape, twin.dtype, content, first, twin.strides).copy("K")
