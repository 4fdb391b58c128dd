"""What the passes of the loop IR are told about the code that this backend can write for a CPU."""

from functools import cached_property

import numpy as np

from sot.backends.native import elements, routines
from sot.backends.native.elements.values import Element, constant, wrap
from sot.backends.native.host import opaque, sequences
from sot.backends.native.llvm.ir import Function, Module
from sot.backends.native.llvm.targets import Cpu
from sot.backends.native.llvm.vectors import Vec
from sot.backends.native.routines import sparse, tiled_products
from sot.backends.native.scalars import nodes
from sot.backends.native.support import ufunc_loops
from sot.backends.thread_limits import configured_threads
from sot.graph import Node
from sot.graph.mappings import refuse_mapped
from sot.graph.nodes import PYTHON_CALLS
from sot.graph.types import DTYPES
from sot.loops.ir.operands import dtype_of, is_array
from sot.loops.ir.statements import Compute, Facts


class CpuTarget:
    """A `Target`, for one graph."""

    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self.vector_bytes, self.can_stream, self.raises = cpu.vector_bytes, cpu.is_x86, False
        self.dtypes = frozenset(x for x in DTYPES if cpu.has_half or x != np.float16)
        self._cycles: dict[Node, float] = {}
        self._computed: dict[tuple[Node, int], bool] = {}

    @cached_property
    def product_threads(self) -> int:
        return configured_threads() * tiled_products.supports(np.dtype(float), self.cpu)

    def computes(self, node: Node, lanes: int = 1) -> bool:
        if (node, lanes) not in self._computed:
            self._computed[node, lanes] = nodes.supports(node, self.cpu, lanes)
        return self._computed[node, lanes]

    def has_kernel(self, node: Node) -> bool:
        return True

    def has_primitive(self, node: Node) -> bool:
        if node.op in PYTHON_CALLS:
            return node.fn is refuse_mapped or any(each.supports(node) for each in (opaque, sparse, sequences))
        return bool((module := routines.for_op(node.op)) and module.supports(node))

    def has_routine(self, node: Node) -> bool:
        return bool((module := routines.for_call(node)) and module.supports(node))

    def has_library_loop(self, node: Node) -> bool:
        return ufunc_loops.of_node(node) is not None

    def casts_misfits(self, node: Node) -> bool:
        return elements.casts_misfits(node, self.cpu)

    def may_fail(self, statement: Compute) -> bool:
        node, trial = statement.node, _Trial(self.cpu, statement)
        if not any(map(is_array, node.outputs)):
            nodes.emit(trial, node, [wrap(trial.f, x, constant(x.type(1)), 1) for x in map(dtype_of, node.inputs)])
        return trial.may_fail

    def cycles(self, node: Node) -> float:
        if node not in self._cycles:
            self._cycles[node] = elements.cost(node, self.cpu)
        return self._cycles[node]

    def scalar_cycles(self, node: Node) -> tuple[float, float]:
        return nodes.cost(node, self.cpu)


class _Trial:
    """`Lanes` for code that is thrown away, and only shows whether it has a check."""

    lanes, may_fail = 1, False

    def __init__(self, cpu: Cpu, statement: Compute) -> None:
        self.f, self.facts = Function(Module(cpu), ""), statement.facts or Facts.of_types(statement.node)

    def fail(self, mask: Vec) -> None:
        self.may_fail = True

    def unless(self, mask: Vec, result: Element) -> Element:
        self.may_fail = True
        return result

    def doubt(self, mask: Vec) -> None:
        pass
