"""Named arrays in safetensors files. A file is replaced whole or not at all."""

from __future__ import annotations

import contextlib
import os
import stat
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np

from sot import places
from sot.nn.ties import Array

#: The format has no checksum of its own, so a flipped bit in the data would load unnoticed.
_CHECKSUM = "sot.crc32"
#: Files of format 1 have the checksum and no number.
_FORMAT = "sot.format"
FORMAT = 2
#: The dtypes of safetensors that NumPy lacks, as `ml_dtypes` names them.
_NARROW = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}


def is_narrow(dtype: np.dtype[Any]) -> bool:
    return dtype.name in _NARROW.values()


def _safetensors() -> ModuleType:
    try:
        import safetensors.numpy
    except ModuleNotFoundError as error:
        raise ImportError("saving and loading weights needs safetensors: pip install safetensors") from error
    return safetensors


def _checksum(tensors: Mapping[str, tuple[str, Array]]) -> str:
    """Each tensor is the name of its dtype, and an array with its bits."""
    import zlib

    total = 0
    for name, (dtype, array) in sorted(tensors.items()):
        total = zlib.crc32(repr((name, dtype, array.shape)).encode(), total)
        total = zlib.crc32(array.reshape(-1).view(np.uint8).data, total)
    return f"{total:08x}"


def write(parameters: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    safetensors = _safetensors()
    parameters = {name: places.to_host(x) for name, x in parameters.items()}
    # safetensors reads an array's memory as it lies, whatever the strides.
    arrays = {name: np.asarray(x, x.dtype.newbyteorder("<"), order="C") for name, x in parameters.items()}
    for name, array in arrays.items():
        if (array.dtype.kind not in "biufc" and not is_narrow(array.dtype)) or array.itemsize > 8:
            raise ValueError(f"cannot save {name!r}: safetensors has no dtype {array.dtype}")
    checksum = _checksum({name: (array.dtype.name, array) for name, array in arrays.items()})
    _replace(os.path.realpath(path), safetensors.numpy.save(arrays, {_CHECKSUM: checksum, _FORMAT: str(FORMAT)}))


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


def read(path: str | os.PathLike[str]) -> tuple[dict[str, Array], int | None]:
    """The arrays, and the format if `write` wrote them. Floats that NumPy lacks come as float32, which holds them."""
    safetensors, name = _safetensors(), os.fspath(path)
    with open(name, "rb") as stream:  # Python's errors name the file and the cause.
        try:
            with safetensors.safe_open(name, framework="numpy") as file:
                codes = {key: file.get_slice(key).get_dtype() for key in file.keys()}  # noqa: SIM118
                arrays = {key: file.get_tensor(key) for key, code in codes.items() if code not in _NARROW}
                metadata = file.metadata() or {}
            raw = dict(safetensors.deserialize(stream.read())) if len(arrays) < len(codes) else {}
        except safetensors.SafetensorError as error:
            raise ValueError(f"{name!r} is damaged, or is not a safetensors file: {error}") from error
        except (TypeError, AttributeError) as error:
            raise ValueError(f"{name!r} holds a dtype that NumPy lacks: {error}") from error
    tensors = {key: (array.dtype.name, array) for key, array in arrays.items()}
    for key in codes.keys() - arrays.keys():
        bits = np.frombuffer(raw[key]["data"], "<u2" if codes[key] == "BF16" else "u1").reshape(raw[key]["shape"])
        tensors[key], arrays[key] = (_NARROW[codes[key]], bits), _widened(bits, codes[key], name)
    if _CHECKSUM not in metadata:
        return arrays, None
    if metadata[_CHECKSUM] != _checksum(tensors):
        raise ValueError(f"{name!r} is damaged: its contents do not match its checksum")
    return arrays, FORMAT if _FORMAT in metadata else 1


def _widened(bits: Array, code: str, name: str) -> Array:
    if code == "BF16":
        # It is the upper half of a float32.
        return np.asarray(bits.astype(np.uint32) << np.uint32(16)).view(np.float32)
    try:
        import ml_dtypes
    except ModuleNotFoundError as error:
        raise ImportError(f"{name!r} holds {code} floats, which need ml_dtypes: pip install ml_dtypes") from error
    return np.asarray(bits.view(getattr(ml_dtypes, _NARROW[code])), np.float32)
