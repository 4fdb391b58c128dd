"""Chooses, for each call of a graph, between the device and the CPU. The choice follows from sizes, never the clock."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from sot.backends import Compiled, devices, native
from sot.backends import numpy as reference
from sot.backends.cuda import coherence, costs, routines, scatters
from sot.backends.cuda.calls import Call
from sot.backends.cuda.host import Executable
from sot.backends.cuda.interface import Device
from sot.backends.cuda.status import Sites
from sot.backends.cuda.target import GpuTarget
from sot.backends.native.host import strictness
from sot.graph import INT, Block, Exit, ExitKind, Graph, Node, Op, Value
from sot.graph.aliasing import Aliases, is_array
from sot.graph.nodes import PYTHON_CALLS
from sot.graph.polynomials import Poly
from sot.loops import pipeline
from sot.loops.fusion.grouping import fuse
from sot.loops.ir.kernel import Kernel
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import walk
from sot.loops.ir.statements import For
from sot.loops.lowering.statements import lower
from sot.loops.schedules.spread import Spread, find_spreads

#: A kernel's arguments have room for so many words.
_MOST_WORDS = 512
_NO_WORK = "it has no work that the device can do"
_STRICT = "an error state or a warning filter needs NumPy's exact errors"


class Plan(NamedTuple):
    stages: dict[str, Program]
    spreads: dict[For, Spread]
    #: Why no call can run on the device.
    obstacle: str | None = None

    @property
    def program(self) -> Program:
        return self.stages["fuse"]


def plan(graph: Graph, *, offloads_all: bool) -> Plan:
    if strictness.may_turn_strict(graph) or not all(strictness.is_lenient(node.errors) for node in graph.walk()):
        return Plan({}, {}, _STRICT)
    if not (graph.resident or native.takes(graph) or any(map(_is_offered, graph.body.walk()))):
        return Plan({}, {}, _NO_WORK)
    target = GpuTarget(offloads_all=offloads_all)
    lowered = lower(pipeline.simplify(graph, target), target)
    program = fuse(lowered, target)
    spreads = find_spreads(program, target)
    has_work = spreads or any(isinstance(each, Kernel) for each in walk(program.body))
    has_work = has_work or bool(graph.resident) or any(map(_is_offered, program.graph.body.walk()))
    return Plan({"lower": lowered, "fuse": program}, spreads, None if has_work else _NO_WORK)


def _is_offered(node: Node) -> bool:
    return routines.supports(node) or scatters.supports(node)


class Placed:
    """A graph, with what is compiled of it for either place when that is first chosen."""

    def __init__(self, graph: Graph, device: Device, *, offloads_all: bool) -> None:
        self.graph, self.device, self.offloads_all = graph, device, offloads_all
        self.location = next((node.location for node in graph.body.walk() if node.location), None)
        self.plan = plan(graph, offloads_all=offloads_all)
        #: What served the latest call, or None for the device.
        self.tier: Compiled | None = None
        if self.plan.obstacle or not self._gains(self.plan.program.hints):
            self.tier = self._on_cpu
        else:
            executable = self.executable
            # The call meets the device's error again, and raises it. From here it would be a fallback to CPython.
            with suppress(RuntimeError, MemoryError):
                executable.load(device)

    @cached_property
    def executable(self) -> Executable:
        return Executable(self.plan.program, self.plan.spreads, has_residents=bool(self.graph.resident))

    @cached_property
    def _on_cpu(self) -> Compiled:
        graph = self.graph
        if not graph.resident:
            return native.compile_graph(graph)
        if any(node.op in PYTHON_CALLS for node in graph.body.walk()):
            # Its calls may meet the arrays on the device, so each operation must get what it needs when it runs.
            run = coherence.Coherent(graph, has_residents=True).function("run", f"<sot graph {graph.name}>")
        else:
            written = Aliases(graph).written
            run = coherence.staged(
                native.compile_graph(graph), [k for k in graph.resident if graph.inputs[k] in written], graph.resident
            )
        return lambda *inputs: coherence.run(Call(self.device, {}, Sites()), graph, run, inputs)

    @cached_property
    def _gain(self) -> Poly:
        return costs.gain(self.plan.program.body, self.plan.spreads)

    @cached_property
    def _ints(self) -> list[Value]:
        """Those that follow from the inputs."""
        graph = self.plan.program.graph
        return [x for x in (*graph.inputs, *(x for node in graph.guards.nodes for x in node.outputs)) if x.type == INT]

    @cached_property
    def _measure(self) -> Compiled:
        graph = self.plan.program.graph
        leave = Node(Op.EXIT, [], [], exit=Exit(ExitKind.RETURN, list(self._ints), index=0))
        return reference.compile_graph(Graph(graph.name, graph.inputs, graph.guards, Block([], [leave])))

    @cached_property
    def _apart(self) -> list[tuple[int, int]]:
        """The positions of inputs that the kernels take not to overlap."""
        program = self.plan.program
        arrays = [(k, x) for k, x in enumerate(program.graph.inputs) if is_array(x)]
        written = [(k, x) for k, x in arrays if x in program.aliases.written]
        return [(j, k) for j, x in written for k, y in arrays if not program.aliases.may_share(x, y)]

    @cached_property
    def _follows_its_data(self) -> bool:
        """Small work on arrays that live on the device would wait for their transfers anyway."""
        return bool(self.graph.resident) and not costs.is_sequential(self.plan.program.body, self.plan.spreads)

    def _gains(self, known: Mapping[Value, Any]) -> bool:
        return self.offloads_all or self._follows_its_data or costs.estimate(self._gain, known) > 0

    def _reason_to_stay(self, inputs: Sequence[Any]) -> str | None:
        """It is empty if the graph does not serve these inputs."""
        if self.plan.obstacle:
            return self.plan.obstacle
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
        self.tier = tier = self._on_cpu if reason else None
        if reason is None:
            return self.executable.run(self.device, self.graph, inputs)
        outcome = tier(*inputs) if tier else None
        if outcome:
            devices.note("cpu", "cpu", f"all of {self.graph.name}(), because {reason}", self.location)
        return outcome
