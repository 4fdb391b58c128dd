"""Has NumPy run a graph of very many short kernels until its calls show that compiling may repay.

That is done only where native code gives NumPy's very bits, so that no result shows which of them has run.
"""

import itertools
from functools import cache
from typing import Any

from sot.backends import Backend, Compiled, native
from sot.backends import numpy as reference
from sot.graph import Graph, Op
from sot.graph.costs import work_of
from sot.opcodes.results import Trace
from sot.runtime.savings import is_exact

#: Each of these ends a kernel.
_ENDS_KERNEL = frozenset({Op.WRITE, Op.SCATTER, Op.PLACE, Op.REDUCE, Op.SCAN})
#: NumPy does this much work in about a tenth of the time that a kernel takes to compile.
_WORK_PER_KERNEL = 1_000_000
#: Fewer are compiled in a few seconds.
_MANY_KERNELS = 1000


def calls_to_wait(trace: Trace, graph: Graph) -> int:
    """0 for a graph that is to be compiled at once."""
    if len(graph.body.nodes) < _MANY_KERNELS:
        return 0
    nodes = list(graph.body.walk())
    kernels = sum(node.op in _ENDS_KERNEL for node in nodes)
    if kernels < _MANY_KERNELS or any(node.op is Op.LOOP for node in nodes) or not is_exact(trace):
        return 0
    return kernels * _WORK_PER_KERNEL // work_of(graph.body.nodes, graph.hints)


def postponed(graph: Graph, calls: int, compile: Backend) -> Compiled:
    """Code that is on disk is used from the start."""
    if stored := native.stored(graph):
        return stored
    light, heavy, count = reference.compile_graph(graph), cache(lambda: compile(graph)), itertools.count()

    def run(*inputs: Any) -> Any:
        return light(*inputs) if next(count) < calls else heavy()(*inputs)

    return run
