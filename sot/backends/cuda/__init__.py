"""The CUDA backend: the loop IR's kernels run on a GPU, or in its simulator, and control stays on the host.

The compiler's imports are put off, since decorating a function only asks whether there is a device.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

from sot.backends import Compiled
from sot.graph import Graph

if TYPE_CHECKING:
    from sot.backends.cuda.interface import Device
    from sot.loops.ir.program import Program

_EXTRA = "install the extra, as in `pip install '.[cuda]'` in a clone of sot"


class Description(NamedTuple):
    #: The loop IR as it is lowered and as it is fused.
    stages: "dict[str, Program]"
    llvm: str
    ptx: str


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


def compile_graph(graph: Graph) -> Compiled:
    from sot.backends.cuda.placement import Placed

    placed = Placed(graph, require(), offloads_all=offloads_all())

    def run(*inputs: Any) -> Any:
        return placed.run(*inputs)

    vars(run)["placed"] = placed
    return run


def describe(graph: Graph) -> Description | None:
    """What the device would run, whatever the sizes. None for a graph that stays on the CPU."""
    from sot.backends.cuda import placement, ptx
    from sot.backends.cuda.host import Executable

    plan = placement.plan(graph)
    if plan.obstacle:
        return None
    code = Executable(plan.program, plan.spreads).code
    return Description(plan.stages, str(ptx.module_of(code)), ptx.assemble(code))
