"""The way from a graph to LLVM's text: through the passes of the loop IR for this CPU, and then the emitter."""

from sot.backends.native.emitter import entry
from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.target import CpuTarget
from sot.graph import Graph
from sot.loops import pipeline
from sot.loops.ir.program import Program


def write(graph: Graph, cpu: Cpu) -> entry.Written:
    return entry.write(graph, pipeline.schedule(graph, CpuTarget(cpu)), cpu)


def describe(graph: Graph, cpu: Cpu) -> tuple[dict[str, Program], str]:
    """The program after each pass, and its LLVM text."""
    stages = dict(pipeline.stages(graph, CpuTarget(cpu)))
    return stages, str(entry.write(graph, [*stages.values()][-1], cpu).statics.module)
