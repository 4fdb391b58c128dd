"""A `Device` through CuPy: its current device, its current stream and its memory pool. No other module imports it."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import cupy
import cupyx
import numpy as np

from sot.backends.cuda import ptx
from sot.backends.cuda.interface import BLOCK, Allocation, Code, Function, Strided
from sot.backends.cuda.regions import Region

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
    return f"gpu:{current()}"


def current() -> int:
    return int(_runtime.getDevice())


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


def array(x: Strided, owner: object) -> Any:
    memory = cupy.cuda.UnownedMemory(x.start, x.size, owner, current())
    return cupy.ndarray(x.shape, x.dtype, cupy.cuda.MemoryPointer(memory, x.offset), x.strides)


def locate(array: Any) -> tuple[int, Strided, object]:
    data, memory = array.data, array.data.mem
    # The size of another library's memory may be unknown, and a negative stride may reach below its start.
    own = (
        Region.of(data.ptr, array.itemsize, zip(array.strides, array.shape)) if array.size else Region(data.ptr, 0, ())
    )
    start, stop = min(memory.ptr, own.start), max(memory.ptr + memory.size, own.stop)
    return (
        data.device_id,
        Strided(start, stop - start, data.ptr - start, array.shape, array.strides, array.dtype),
        memory,
    )


def raising() -> Any:
    return cupyx.errstate(linalg="raise")


def load(code: Code) -> dict[str, Function]:
    module = cupy.cuda.Module()
    module.load(ptx.assemble(code, int(cupy.cuda.Device().compute_capability)).encode())
    return {entry: partial(_launch, module.get_function(entry)) for entry in code.entries}


def _launch(function: Any, blocks: int, words: Sequence[int]) -> None:
    function((blocks,), (BLOCK,), tuple(map(np.int64, words)))
