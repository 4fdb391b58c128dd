"""Where an array lives. A device's backend is imported only once an array is there, or is to go there."""

import os
import sys
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from importlib import import_module
from typing import Any

import numpy as np

DEVICES = ("cpu", "cuda")
_ARRAYS, _STORAGE = "sot.backends.cuda.arrays", "sot.backends.cuda.storage"
#: By module and name, so that nothing need be imported to tell them.
_CLASSES = frozenset({("cupy", "ndarray"), (_ARRAYS, "DeviceArray"), ("sot.backends.cuda.simulator", "Array")})

#: While a graph runs on a device: from one of its NumPy arrays to the place that has the elements.
locator: ContextVar[Callable[[Any], str] | None] = ContextVar("sot locator", default=None)
#: By `id`, the arrays that stay on the host when their layer moves.
pinned: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()


def checked(device: object, setting: str = "device") -> str:
    """One of `DEVICES`. The place that an array reports will do, if that is the current GPU."""
    if isinstance(device, str) and device.startswith("gpu:") and device == f"gpu:{on_device().require().current()}":
        return "cuda"
    if not isinstance(device, str) or device not in DEVICES:
        raise ValueError(
            f"unknown {setting} {device!r}: use 'cpu' or 'cuda'. CuPy's current device chooses among GPUs."
        )
    return device


def default() -> str:
    return checked(os.environ.get("SOT_DEVICE", "").strip().lower() or "cpu", "SOT_DEVICE")


def is_device_class(cls: type) -> bool:
    return cls is not np.ndarray and (str(cls.__module__), cls.__name__) in _CLASSES


def is_on_device(x: object) -> bool:
    return is_device_class(type(x))


def place_of(x: object) -> str:
    """Such as "cpu" or "gpu:0"."""
    if is_on_device(x):
        return import_module(_STORAGE).locate(x)[0].place  # type: ignore[no-any-return]
    return locate(x) if type(x) is np.ndarray and (locate := locator.get()) else "cpu"


def twin_of(x: Any) -> Any:
    """For an array on a device, a NumPy array that lies in memory as it does, and has none of its values."""
    return import_module(_STORAGE).twin_of(x) if is_on_device(x) else x


def is_twin(x: object) -> bool:
    return _STORAGE in sys.modules and sys.modules[_STORAGE].original_of(x) is not None


def pin(x: object) -> None:
    if isinstance(x, np.ndarray):
        pinned[id(x)] = x


def on_device() -> Any:
    """The module with what else can be done with arrays there."""
    return import_module(_ARRAYS)


def to_host(x: Any) -> Any:
    """A copy of an array on a device. Anything else is returned as it is."""
    return on_device().download(x) if is_on_device(x) else x


def adopted(x: Any) -> Any:
    """An array on a device as one that mixes with NumPy's. Anything else is returned as it is."""
    return on_device().adopt(x) if is_on_device(x) else x


def as_array(x: Any, convert: Callable[[Any], Any] = np.asarray) -> Any:
    """Like `convert`, but an array on a device stays there."""
    return adopted(x) if is_on_device(x) else convert(x)
