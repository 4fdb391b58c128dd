"""The way from a graph to machine code: the passes of the loop IR for this CPU, the emitter, and LLVM."""

import math

from sot.backends.native.emitter import entry
from sot.backends.native.llvm import engine
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.programs import ENTRY, Executable
from sot.backends.native.target import CpuTarget
from sot.graph import Graph, Value
from sot.loops import pipeline
from sot.loops.analysis.costs import shapes
from sot.loops.ir.kernel import Launch
from sot.loops.ir.program import Program
from sot.loops.ir.rewriting import walk
from sot.loops.ir.statements import For, Interpreted

#: Hasty code costs less than a nanosecond more for each line, which is lost in the time for this many elements.
_ELEMENTS_PER_LINE = 100
#: In a function that is too long to be optimised, a launch hides as much as this many do.
_ELEMENTS_PER_LAUNCH = 6000
#: LLVM's time grows faster than a function does, so one with more lines than this is not optimised.
_LONGEST, _LONGEST_WITH_LOOPS = 6000, 20_000
#: So few lines are not split into modules. Each has a cost of its own.
_SHORT = 1000


def build(graph: Graph, cpu: Cpu) -> Executable:
    program = pipeline.schedule(graph, CpuTarget(cpu))
    frame = entry.write(graph, program, cpu)
    module, effort = frame.statics.module, _effort(program, frame.f)
    kernels = [name for name in module.definitions if name.startswith("kernel.")]
    if effort is engine.Effort.TIDY and sum(str(each).count("\n") for each in module.definitions.values()) < _SHORT:
        kernels = []
    return Executable(engine.load(module, [ENTRY], effort, kernels), frame.statics.constants)


def describe(graph: Graph, cpu: Cpu) -> tuple[dict[str, Program], str]:
    """The program after each pass, and its LLVM text."""
    stages = dict(pipeline.stages(graph, CpuTarget(cpu)))
    return stages, str(entry.write(graph, [*stages.values()][-1], cpu).statics.module)


def _effort(program: Program, f: Function) -> engine.Effort:
    """Scalar loops need LLVM's loop passes. Kernels come with their invariants hoisted, in functions of their own."""
    costs = [each.cost for each in walk(program.body) if isinstance(each, For) and each.cost]
    if is_long := len(f.lines) > (_LONGEST_WITH_LOOPS if costs else _LONGEST):
        f.header += " noinline optnone"
    launches = sum(isinstance(each, Launch) for each in walk(program.body)) * is_long
    if not costs and _work_in_kernels(program) + _ELEMENTS_PER_LAUNCH * launches >= _ELEMENTS_PER_LINE * len(f.lines):
        return engine.Effort.HASTY
    return engine.Effort.THOROUGH if any(cost.is_even and not cost.is_brief for cost in costs) else engine.Effort.TIDY


def _work_in_kernels(program: Program) -> int:
    """How many elements they had when the graph was traced, or 0 if the function may have long loops itself."""
    total = 0
    for statement in walk(program.body):
        ranges = [] if isinstance(statement, Interpreted) else shapes(statement)
        if ranges and not isinstance(statement, Launch):
            return 0
        sizes = ([program.hints.get(x, 1) if isinstance(x, Value) else x for x in shape] for shape in ranges)
        total += max(map(math.prod, sizes), default=0)
    return total
