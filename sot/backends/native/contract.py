"""What the code for one node, or for a kernel of several, may ask of the function that it is written into."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from sot.backends.native.llvm.ir import Function
from sot.graph import Node, Operand, Value

#: A number or a scalar in registers, of its `register_type`: one register, or two for a complex one.
Registers: TypeAlias = str | tuple[str, str]

#: NumPy's bits for floating-point errors.
DIVIDE, OVERFLOW, UNDERFLOW, INVALID = 1, 2, 4, 8


@dataclass(frozen=True)
class ArrayRef:
    """A `ptr` to the first element, and an `i64` for each size and each stride in bytes. Any may be a literal.

    The stride of an axis whose size is the constant 1 means nothing.
    """

    data: str
    shape: tuple[str, ...]
    strides: tuple[str, ...]


class Host(Protocol):
    """The one function that a graph becomes. It owns all memory, and frees it after the last node that uses it."""

    f: Function
    #: What values were when the graph was traced. They may steer choices of speed, never results.
    hints: dict[Value, int]
    #: How many of the user's loops lie around the node.
    depth: int

    @property
    def polled_frame(self) -> str:
        """The `ptr` that `sot.poll` takes, or null away from Python's thread."""

    def scalar(self, operand: Operand) -> Registers:
        """A number, a NumPy scalar or a size."""

    def array(self, value: Value) -> ArrayRef: ...

    def object(self, value: Value) -> str:
        """A borrowed `ptr` to the Python object that the value is. It takes the GIL, which may have been released."""

    def define(self, value: Value, registers: Registers) -> None:
        """Gives an output that is a number or a scalar its value."""

    def allocate(self, value: Value, node: Node, *, zeroed: bool = False) -> ArrayRef:
        """Gives an output new memory in the layout of its type. Running out takes the node's exit."""

    def scratch(self, size: str, node: Node) -> str:
        """A `ptr` to `size` bytes, aligned for any element, which last until the end of the node."""

    def free_scratch(self) -> None:
        """Ends that memory early, as a branch that has asked for some must."""

    def fail_if(self, condition: str, node: Node) -> None:
        """Takes the node's exit if the `i1` is true."""

    def without_gil(self, condition: str) -> AbstractContextManager[None]:
        """Releases the GIL if the `i1` is true. It stays so until something needs it."""

    def warn(self, bits: str, node: Node) -> None:
        """Reports the floating-point errors in the `i32` as the node's, under its error state."""
