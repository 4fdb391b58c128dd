"""Copies named arrays into parameters, and to and from safetensors files: each all at once or not at all."""

from __future__ import annotations

import contextlib
import itertools
import os
import stat
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from sot.nn.layer import Array

#: The format has no checksum of its own, so a flipped bit in the data would load unnoticed.
_CHECKSUM = "sot.crc32"
_PROBLEMS_SHOWN = 10


def untransposed(array: Array) -> Array:
    """The array whose `.T` this one is, or else itself. Parameters with the same result are one shared parameter."""
    base = array.base
    if type(base) is not np.ndarray or array.ndim < 2 or (array.dtype, array.shape[::-1]) != (base.dtype, base.shape):
        return array
    return base if array.flags.f_contiguous and base.flags.c_contiguous else array


def assign(parameters: Mapping[str, Array], state: Mapping[str, Any], strict: bool, failure: str) -> None:
    """Copies `state` into `parameters`, or raises a `ValueError` that begins with `failure`."""
    if not isinstance(state, Mapping):
        raise TypeError(f"{failure}: expected a mapping from names to arrays, not a {type(state).__name__}")
    given = {name: np.asarray(state[name]) for name in parameters if name in state}
    problems = [f"{name!r} {why}" for name, value in given.items() if (why := _misfit(parameters[name], value))]
    if strict:
        # Other libraries store a shared parameter under only one of its names.
        covered = {id(untransposed(parameters[name])) for name in given}
        problems += [f"{name!r} is missing" for name, x in parameters.items() if id(untransposed(x)) not in covered]
        problems += [f"{name!r} is not a parameter" for name in state if name not in parameters]
    if not problems:
        # Copies, since the values may be the parameters themselves under other names.
        problems = _store(parameters, {name: value.astype(parameters[name].dtype) for name, value in given.items()})
    if problems:
        more = [f"and {len(problems) - _PROBLEMS_SHOWN} more"] * (len(problems) > _PROBLEMS_SHOWN)
        raise ValueError(f"{failure}: {'; '.join(problems[:_PROBLEMS_SHOWN] + more)}")


def _misfit(parameter: Array, value: Array) -> str | None:
    if value.shape != parameter.shape:
        return f"has shape {value.shape} instead of {parameter.shape}"
    if not np.can_cast(value.dtype, parameter.dtype, "same_kind"):
        return f"has dtype {value.dtype}, which does not convert to {parameter.dtype}"
    if not np.can_cast(value.dtype, parameter.dtype):
        with np.errstate(all="ignore"):
            narrowed = value.astype(parameter.dtype)
        if np.any(np.isinf(narrowed) != np.isinf(value) if parameter.dtype.kind in "fc" else narrowed != value):
            return f"has values that do not fit {parameter.dtype}"
    return None if parameter.flags.writeable else "is a read-only array"


def _store(parameters: Mapping[str, Array], values: Mapping[str, Array]) -> list[str]:
    """Stores the values, unless parameters that share memory are given different ones. Returns what is wrong."""
    pairs = [(a, b) for a, b in itertools.combinations(values, 2) if np.may_share_memory(parameters[a], parameters[b])]
    before = {name: parameters[name].copy() for name in {name for pair in pairs for name in pair}}
    # Views can overlap in any way, so the test is to write them and see what stays.
    for name in before:
        parameters[name][...] = values[name]
    lost = {name for name in before if parameters[name].tobytes() != values[name].tobytes()}
    for name, value in (before if lost else values).items():
        parameters[name][...] = value
    return [f"{a!r} and {b!r} are shared, but their values differ" for a, b in pairs if lost & {a, b}]


def _safetensors() -> ModuleType:
    try:
        import safetensors.numpy
    except ModuleNotFoundError as error:
        raise ImportError("saving and loading weights needs safetensors: pip install 'sot-jit[safetensors]'") from error
    return safetensors


def _checksum(arrays: Mapping[str, Array]) -> str:
    import zlib

    total = 0
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(repr((name, array.dtype.name, array.shape)).encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def write(parameters: Mapping[str, Array], path: str | os.PathLike[str]) -> None:
    safetensors = _safetensors()
    # safetensors reads an array's memory as it lies, whatever the strides.
    arrays = {name: np.asarray(x, x.dtype.newbyteorder("<"), order="C") for name, x in parameters.items()}
    for name, array in arrays.items():
        if array.dtype.kind not in "biufc" or array.itemsize > 8:
            raise ValueError(f"cannot save {name!r}: safetensors has no dtype {array.dtype}")
    _replace(os.path.realpath(path), safetensors.numpy.save(arrays, {_CHECKSUM: _checksum(arrays)}))


def _replace(path: str, data: bytes) -> None:
    folder = os.path.dirname(path)
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"cannot save {path!r}: there is no folder {folder!r}")
    partial = os.path.join(folder, f".{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(partial, stat.S_IMODE(os.stat(path).st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(partial)


def read(path: str | os.PathLike[str]) -> dict[str, Array]:
    safetensors, name = _safetensors(), os.fspath(path)
    open(name, "rb").close()  # Python's errors name the file and the cause.
    try:
        with safetensors.safe_open(name, framework="numpy") as file:
            arrays, metadata = {key: file.get_tensor(key) for key in file.keys()}, file.metadata()  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise ValueError(f"{name!r} is damaged, or is not a safetensors file: {error}") from error
    except (TypeError, AttributeError) as error:
        raise ValueError(f"{name!r} holds a dtype that NumPy lacks: {error}") from error
    if metadata and _CHECKSUM in metadata and metadata[_CHECKSUM] != _checksum(arrays):
        raise ValueError(f"{name!r} is damaged: its contents do not match its checksum")
    return arrays
