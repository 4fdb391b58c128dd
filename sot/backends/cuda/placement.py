"""Chooses, for each call of a graph, between the device and the CPU. The choice follows from sizes, never the clock."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from sot.backends import Compiled, devices, native
from sot.backends import numpy as reference
from sot.backends.cuda import costs
from sot.backends.cuda.host import Executable
from sot.backends.cuda.interface import Device
from sot.backends.cuda.target import GpuTarget
from sot.backends.native.host import strictness
from sot.graph import INT, Block, Exit, ExitKind, Graph, Node, Op, Value
from sot.graph.aliasing import is_array
from sot.graph.polynomials import Poly
from sot.loops import pipeline
from sot.loops.fusion.grouping import fuse
from sot.loops.ir.kernel import Kernel
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import walk
from sot.loops.lowering.statements import lower

#: A kernel's arguments have room for so many words.
_MOST_WORDS = 512
_STRICT = "an error state or a warning filter needs NumPy's exact errors"


def stages(graph: Graph) -> dict[str, Program]:
    """Empty for a graph that is left to NumPy."""
    if not native.takes(graph):
        return {}
    target = GpuTarget()
    lowered = lower(pipeline.simplify(graph, target), target)
    return {"lower": lowered, "fuse": fuse(lowered, target)}


def obstacle(graph: Graph, found: dict[str, Program]) -> str | None:
    """Why no call can run on the device, given the graph's stages."""
    if not all(strictness.is_lenient(node.errors) for node in graph.walk()):
        return _STRICT
    if not (found and any(isinstance(each, Kernel) for each in walk(found["fuse"].body))):
        return "it has no work that the device can do"
    return None


class Placed:
    """A graph, with what is compiled of it for either place when that is first chosen."""

    def __init__(self, graph: Graph, device: Device, *, offloads_all: bool) -> None:
        self.graph, self.device, self.offloads_all = graph, device, offloads_all
        self.location = next((node.location for node in graph.body.walk() if node.location), None)
        self.stages = stages(graph)
        self.obstacle = obstacle(graph, self.stages)
        #: What served the latest call, or None for the device.
        self.tier: Compiled | None = None
        if self.obstacle or not self._gains(self.stages["fuse"].hints):
            self.tier = self._on_cpu
        else:
            self.executable.load(device)

    @cached_property
    def executable(self) -> Executable:
        return Executable(self.stages["fuse"])

    @cached_property
    def _on_cpu(self) -> Compiled:
        return native.compile_graph(self.graph)

    @cached_property
    def _gain(self) -> Poly:
        return costs.gain(self.stages["fuse"].body)

    @cached_property
    def _ints(self) -> list[Value]:
        """Those that follow from the inputs."""
        graph = self.stages["fuse"].graph
        return [x for x in (*graph.inputs, *(x for node in graph.guards.nodes for x in node.outputs)) if x.type == INT]

    @cached_property
    def _measure(self) -> Compiled:
        graph = self.stages["fuse"].graph
        leave = Node(Op.EXIT, [], [], exit=Exit(ExitKind.RETURN, list(self._ints), index=0))
        return reference.compile_graph(Graph(graph.name, graph.inputs, graph.guards, Block([], [leave])))

    @cached_property
    def _apart(self) -> list[tuple[int, int]]:
        """The positions of inputs that the kernels take not to overlap."""
        program = self.stages["fuse"]
        arrays = [(k, x) for k, x in enumerate(program.graph.inputs) if is_array(x)]
        written = [(k, x) for k, x in arrays if x in program.aliases.written]
        return [(j, k) for j, x in written for k, y in arrays if not program.aliases.may_share(x, y)]

    def _gains(self, known: Mapping[Value, Any]) -> bool:
        return self.offloads_all or costs.estimate(self._gain, known) > 0

    def _reason_to_stay(self, inputs: Sequence[Any]) -> str | None:
        """It is empty if the graph does not serve these inputs."""
        if self.obstacle:
            return self.obstacle
        if (ints := self._measure(*inputs)) is None:
            return ""
        if not self._gains(dict(zip(self._ints, ints[1:]))):
            return "its work is too small or too sequential"
        if strictness.judge():
            return _STRICT
        if any(np.may_share_memory(inputs[j], inputs[k]) for j, k in self._apart):
            return "it writes an argument that may overlap another"
        if any(len(types) > _MOST_WORDS for types in self.executable.code.entries.values()):
            return "a kernel has too many operands"
        return None

    def run(self, *inputs: Any) -> Any:
        reason = self._reason_to_stay(inputs)
        self.tier = self._on_cpu if reason else None
        if reason is None:
            return self.executable.run(self.device, inputs)
        outcome = self.tier(*inputs) if self.tier else None
        if outcome:
            devices.note("cpu", "cpu", f"all of {self.graph.name}(), because {reason}", self.location)
        return outcome
