"""What the passes may ask about the machine that a program is for. Each backend answers for its own."""

from typing import Protocol

from sot.graph import Node
from sot.loops.ir.operands import DType
from sot.loops.ir.statements import Compute


class Target(Protocol):
    @property
    def vector_bytes(self) -> int:
        """Of a register."""

    @property
    def dtypes(self) -> frozenset[DType]:
        """Those that its kernels can work on."""

    @property
    def can_stream(self) -> bool:
        """Whether it has stores that bypass the cache."""

    @property
    def product_threads(self) -> int:
        """How many are likely to share a product of matrices, or 0 if its bits may depend on the number of rows."""

    @property
    def raises(self) -> bool:
        """Whether work on arrays may raise, as for want of memory, with no exit from which CPython repeats it."""

    def computes(self, node: Node, lanes: int = 1) -> bool:
        """Whether it has code of its own for a `Compute` of the node."""

    def has_kernel(self, node: Node) -> bool:
        """Whether it can run a kernel of the shape that the node's work has."""

    def has_primitive(self, node: Node) -> bool:
        """Whether it has code for a product, a draw or a call, which is otherwise `Interpreted`."""

    def has_routine(self, node: Node) -> bool:
        """Whether it has code for the usual data of a call that is `Interpreted`."""

    def has_library_loop(self, node: Node) -> bool:
        """Whether its code can call the loop that NumPy or SciPy has for an element-wise node."""

    def casts_misfits(self, node: Node) -> bool:
        """For a cast from floats to integers: whether those that do not fit come out as they do in NumPy."""

    def may_fail(self, statement: Compute) -> bool:
        """Whether its code for a node on scalars has a check, or a rare case that it leaves to Python."""

    def cycles(self, node: Node) -> float:
        """Roughly, for an element of a full vector of doubles."""

    def scalar_cycles(self, node: Node) -> tuple[float, float]:
        """Roughly, for a node on scalars, and the share of them that it takes for each lane of a vector."""
