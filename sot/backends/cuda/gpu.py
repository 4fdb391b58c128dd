"""A `Device` through CuPy: its current device, its current stream and its memory pool. No other module imports it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import cupy
import numpy as np

from sot.backends.cuda import ptx
from sot.backends.cuda.interface import BLOCK, Allocation, Code, Function, Strided

_runtime = cupy.cuda.runtime
#: `cudaErrorNoDevice`.
_NO_DEVICE = 100


def problem() -> str | None:
    """Why no kernel can run, and what to do about it."""
    no_gpu = "an NVIDIA GPU, and the driver finds none: check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
    try:
        if not _runtime.getDeviceCount():
            return no_gpu
    except RuntimeError as error:
        if getattr(error, "status", None) == _NO_DEVICE:
            return no_gpu
        return f"NVIDIA's driver, which CuPy cannot use ({error}): install one for CUDA 12 or later"
    if (capability := int(cupy.cuda.Device().compute_capability)) < ptx.OLDEST:
        return f"a GPU of sm_{ptx.OLDEST} or later, and {name()} is sm_{capability}: choose another"
    return None


def name() -> str:
    return f"gpu:{_runtime.getDevice()}"


def allocate(size: int) -> Allocation:
    return cupy.cuda.alloc(size)  # type: ignore[no-any-return]


def zero(address: int, size: int) -> None:
    _runtime.memsetAsync(address, 0, size, cupy.cuda.get_current_stream().ptr)


def _transfer(target: int, source: int, size: int, direction: int) -> None:
    # The host's side may be pinned memory, for which not even an upload would wait.
    stream = cupy.cuda.get_current_stream()
    _runtime.memcpyAsync(target, source, size, direction, stream.ptr)
    stream.synchronize()


def upload(address: int, host: int, size: int) -> None:
    _transfer(address, host, size, _runtime.memcpyHostToDevice)


def download(host: int, address: int, size: int) -> None:
    _transfer(host, address, size, _runtime.memcpyDeviceToHost)


def copy(target: int, source: int, size: int) -> None:
    _runtime.memcpyAsync(target, source, size, _runtime.memcpyDeviceToDevice, cupy.cuda.get_current_stream().ptr)


def _array(x: Strided) -> Any:
    memory = cupy.cuda.UnownedMemory(x.start, x.size, None, _runtime.getDevice())
    return cupy.ndarray(x.shape, x.dtype, cupy.cuda.MemoryPointer(memory, x.offset), x.strides)


def matmul(a: Strided, b: Strided, result: Strided) -> bool:
    _array(result)[...] = product = cupy.matmul(_array(a), _array(b))
    return bool(cupy.isfinite(product).all())


def load(code: Code) -> dict[str, Function]:
    module = cupy.cuda.Module()
    module.load(ptx.assemble(code, int(cupy.cuda.Device().compute_capability)).encode())
    return {entry: partial(_launch, module.get_function(entry)) for entry in code.entries}


def _launch(function: Any, blocks: int, words: Sequence[int]) -> None:
    function((blocks,), (BLOCK,), tuple(map(np.int64, words)))
