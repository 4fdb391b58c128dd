"""All that the backend needs of a device. `gpu` answers through CuPy, and `simulator` on the CPU."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from sot.backends.native.llvm.ir import Module

#: The threads of a block.
BLOCK = 256
#: Starts so many blocks with these arguments, each of which is a signed 64-bit word. It need not wait for them.
Function: TypeAlias = Callable[[int, Sequence[int]], None]


class Code(NamedTuple):
    """The kernels of one graph, for any device."""

    #: For each entry it has a function `@name.thread`, which takes the thread's number and then the parameters.
    module: Module
    #: The LLVM types of each entry's parameters.
    entries: dict[str, list[str]]


class Allocation(Protocol):
    """Device memory, aligned for any element. It is freed with this object, after the work that has been started."""

    @property
    def ptr(self) -> int: ...


class Strided(NamedTuple):
    """An array on the device, which lies in `size` bytes from `start`, and begins `offset` bytes into those."""

    start: int
    size: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]


class Device(Protocol):
    """Everything happens in the order in which it is asked for."""

    def name(self) -> str:
        """Of the one that this thread uses, such as "gpu:0"."""

    def current(self) -> int:
        """The number of that one."""

    def allocate(self, size: int) -> Allocation:
        """Raises MemoryError if there is no room."""

    def zero(self, address: int, size: int) -> None: ...

    def upload(self, address: int, host: int, size: int) -> None:
        """The host may change its memory as soon as this returns."""

    def download(self, host: int, address: int, size: int) -> None:
        """Waits for the device."""

    def copy(self, target: int, source: int, size: int) -> None: ...

    def array(self, x: Strided, owner: object) -> Any:
        """One of the device's own class, which keeps the owner alive. NumPy's functions hand it to the library."""

    def locate(self, array: Any) -> tuple[int, Strided, object]:
        """Its device's number, where it lies in the memory that it shares with its views, and the owner of that."""

    def raising(self) -> AbstractContextManager[object]:
        """In it, the library's linear algebra raises where NumPy's does."""

    def load(self, code: Code) -> dict[str, Function]: ...
