"""The loop IR of a function after each pass, for a CPU with AVX2, whatever this one is."""

import copy
import itertools
import textwrap

import sot
from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.target import CpuTarget
from sot.graph import ExitKind
from sot.loops import pipeline
from sot.loops.ir.printer import LoopPrinter
from sot.loops.ir.rewriting import walk
from sot.loops.ir.verifier import verify

AVX2 = Cpu("x86_64-unknown-linux-gnu", "haswell", frozenset({"+avx", "+avx2", "+fma", "+f16c"}))


class _Printer(LoopPrinter):
    def way_out(self, exit):
        """What a side exit needs follows from the interpreter's frames."""
        return f"side exit {exit.index}" if exit.kind is ExitKind.SIDE else super().way_out(exit)


def graph_of(fn, *args):
    (graph,) = sot.explain(sot.jit(fn, backend="numpy"), *copy.deepcopy(args)).graphs
    return graph


def verified(stages):
    for name, program in stages.items():
        try:
            verify(program)
        except AssertionError as error:
            error.add_note(f"after {name}")
            raise
    return stages


def stages_of(fn, *args, cpu=AVX2):
    return verified(dict(pipeline.stages(graph_of(fn, *args), CpuTarget(cpu))))


def applied(stages):
    """The names of the passes that have changed something."""
    pairs = itertools.pairwise((name, text_of(program)) for name, program in stages.items())
    return {name for (_, before), (name, after) in pairs if before != after}


def texts(rewrite, fn, *args, only=None, cpu=AVX2):
    """The body before and after a pass, or of each only the outermost statements of some classes."""
    stages = stages_of(fn, *args, cpu=cpu)
    position = list(stages).index(rewrite.__name__)
    before, after = (text_of(program, only) for program in list(stages.values())[position - 1 : position + 1])
    assert before != after, f"{rewrite.__name__} has left this as it was:\n{before}"
    return before, after


def changes(rewrite, fn, *args, cpu=AVX2):
    return rewrite.__name__ in applied(stages_of(fn, *args, cpu=cpu))


def text_of(program, only=None):
    found, inside = [], set()
    for statement in walk(program.body, into_launches=True) if only else program.body:
        if statement not in inside and isinstance(statement, only or object):
            found.append(statement)
            inside.update(walk([statement], into_launches=True))
    return "\n".join(_Printer().statements(found, ""))


def lines(text):
    return textwrap.dedent(text).strip("\n")
