"""The CUDA backend: the loop IR's kernels run on a GPU, or in its simulator, and control stays on the host.

The compiler's imports are put off, since decorating a function only asks whether there is a device.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

from sot.backends import Compiled
from sot.backends.cuda.discovery import offloads_all, require
from sot.graph import Graph

if TYPE_CHECKING:
    from sot.loops.ir.program import Program

__all__ = ["compile_graph", "describe", "require"]


class Description(NamedTuple):
    #: The loop IR as it is lowered and as it is fused.
    stages: "dict[str, Program]"
    llvm: str
    ptx: str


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

    plan = placement.plan(graph, offloads_all=offloads_all())
    if plan.obstacle:
        return None
    code = Executable(plan.program, plan.spreads, has_residents=bool(graph.resident)).code
    return Description(plan.stages, str(ptx.module_of(code)), ptx.assemble(code))
