"""The engines that are compared on a GPU, each with its data there from first to last.

Under the simulator, JAX and PyTorch use the CPU, and the simulator's arrays stand in for CuPy's.
"""

import importlib.util
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from sot import jit, places
from sot.backends import cuda
from sot.backends.cuda import arrays, storage


class Engine(NamedTuple):
    #: Returns when the device has finished.
    run: Callable[..., Any]
    #: From a NumPy array to one of the engine's, and back.
    put: Callable[[Any], Any]
    get: Callable[[Any], Any]


def on_gpu() -> bool:
    return cuda.require().name().startswith("gpu")


def wait() -> None:
    storage.allocate(cuda.require(), 1).download()


def _through_cupy(function: Callable[..., Any]) -> Engine:
    def run(*args: Any) -> Any:
        result = function(*args)
        wait()
        return result

    return Engine(run, lambda x: arrays.upload(x).inner, places.to_host)


def sot(name: str, function: Callable[..., Any]) -> Engine:
    return _through_cupy(jit(function, device="cuda"))


def cupy(name: str, function: Callable[..., Any]) -> Engine:
    """The same code, in whose package `np` is CuPy meanwhile."""
    package = str(function.__module__).partition(".")[0]
    modules = [x for key, x in list(sys.modules.items()) if key.partition(".")[0] == package != "numpy"]
    users = [x for x in modules if vars(x).get("np") is np and on_gpu()]

    def swapped(*args: Any) -> Any:
        with ExitStack() as stack:
            for module in users:
                stack.enter_context(mock.patch.dict(vars(module), np=sys.modules["cupy"]))
            return function(*args)

    return _through_cupy(swapped)


def jax(name: str, function: Callable[..., Any]) -> Engine:
    """A rewrite where there is one."""
    # It would take three quarters of the device's memory.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", True)
    from benchmarks.jax_rewrites import REWRITES

    device = jax.devices("gpu" if on_gpu() else "cpu")[0]
    compiled = jax.jit(REWRITES.get(name, (lambda *args: (function(*args),), ()))[0])
    return Engine(
        lambda *args: jax.block_until_ready(compiled(*args))[0],
        lambda x: jax.device_put(x, device),
        lambda x: np.asarray(x) if isinstance(x, jax.Array) else x,
    )


def torch(name: str, function: Callable[..., Any]) -> Engine:
    import torch

    # All functions share the code of the wrapper, and so its limit on compiling.
    torch.compiler.reset()
    device = torch.device("cuda" if on_gpu() else "cpu")
    compiled = torch.compile(torch.compiler.wrap_numpy(function))

    # With a default device, the arrays that the function makes are there, but less of NumPy can be traced.
    contexts = [nullcontext(), device]

    def run(*args: Any) -> Any:
        try:
            with contexts[0]:
                result = compiled(*args)
        except RuntimeError:
            if len(contexts) == 1:
                raise
            del contexts[0]
            return run(*args)
        if device.type == "cuda":
            torch.cuda.synchronize()
        return result

    return Engine(
        run,
        lambda x: torch.tensor(x, device=device),
        lambda x: x.cpu().numpy() if isinstance(x, torch.Tensor) else x,
    )


def installed() -> dict[str, Callable[[str, Callable[..., Any]], Engine]]:
    peers = (engine for engine in (jax, torch) if importlib.util.find_spec(engine.__name__))
    return {engine.__name__: engine for engine in (sot, cupy, *peers)}


def free_memory() -> None:
    """Each engine has a pool of its own."""
    if "cupy" in sys.modules and on_gpu():
        sys.modules["cupy"].get_default_memory_pool().free_all_blocks()
    if "torch" in sys.modules:
        sys.modules["torch"].cuda.empty_cache()
