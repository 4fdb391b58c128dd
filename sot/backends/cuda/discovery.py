"""Finds the device that the environment asks for, or says what is missing."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sot.backends.cuda.interface import Device

_EXTRA = "install the extra, as in `pip install '.[cuda]'` in a clone of sot"


def require() -> "Device":
    """Raises if there is none, with what is missing and the remedy."""
    offloads_all()
    if os.environ.get("SOT_CUDA_SIMULATOR", "").strip().lower() not in ("", "0", "false", "no", "off"):
        from sot.backends.cuda import simulator

        return simulator
    try:
        import_module("cupy")
    except ImportError as error:
        raise _missing(f"CuPy, which cannot be imported: {_EXTRA}") from error
    from sot.backends.cuda import gpu, ptx

    if problem := gpu.problem():
        raise _missing(problem)
    if ptx.libdevice() is None:
        raise _missing(f"libdevice, from the package nvidia-cuda-nvcc-cu12: {_EXTRA}")
    return gpu


def _missing(what: str) -> RuntimeError:
    return RuntimeError(f"device='cuda' needs {what}. Without a GPU, use device='cpu', or set SOT_CUDA_SIMULATOR=1.")


def offloads_all() -> bool:
    setting = os.environ.get("SOT_CUDA_OFFLOAD", "").strip().lower()
    if setting not in ("", "auto", "all"):
        raise ValueError(f"SOT_CUDA_OFFLOAD must be 'auto' or 'all', not {setting!r}")
    return setting == "all"
