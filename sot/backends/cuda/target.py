"""What the passes of the loop IR are told about the code that this backend can write for a GPU."""

from sot.backends.cuda import elements, routines
from sot.graph import Node, Op
from sot.loops.fusion.abilities import long_axes
from sot.loops.ir.operands import is_array
from sot.loops.ir.statements import Compute


class GpuTarget:
    """A `Target`, for one graph. All that is no kernel is the host's, which runs it in Python."""

    vector_bytes, can_stream, raises, dtypes = 8, False, True, elements.DTYPES
    product_threads = 0

    def __init__(self, *, offloads_all: bool) -> None:
        self._offloads_all = offloads_all
        self._computed: dict[Node, bool] = {}

    def computes(self, node: Node, lanes: int = 1) -> bool:
        if node not in self._computed:
            is_on_arrays = any(map(is_array, (*node.inputs, *node.outputs)))
            self._computed[node] = elements.supports(node) if is_on_arrays else elements.supports_scalar(node)
        return self._computed[node]

    def has_kernel(self, node: Node) -> bool:
        """Not for work that must be done in order from end to end, which has a single thread, unless it is to."""
        match node.op:
            case Op.CALL:
                return False
            case Op.SCAN:
                is_wide = any(axis != node.as_scan.axis for axis in long_axes(node.output))
                return is_wide or (self._offloads_all and not routines.supports(node))
            case Op.SCATTER:
                return any(axis >= len(node.inputs) - 2 for axis in long_axes(node.inputs[0]))
        return True

    def has_primitive(self, node: Node) -> bool:
        return False

    def has_routine(self, node: Node) -> bool:
        return False

    def has_library_loop(self, node: Node) -> bool:
        return False

    def casts_misfits(self, node: Node) -> bool:
        return True

    def may_fail(self, statement: Compute) -> bool:
        return True

    def cycles(self, node: Node) -> float:
        return elements.cost(node)

    def scalar_cycles(self, node: Node) -> tuple[float, float]:
        return self.cycles(node), 1
