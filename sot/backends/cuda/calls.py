"""The state of one call of a graph on a device: its memory, and what its kernels have to report."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from types import FunctionType, TracebackType

import numpy as np

from sot.backends import devices
from sot.backends.cuda.interface import Allocation, Device, Function
from sot.backends.cuda.memory import Memory
from sot.backends.cuda.regions import Array, address_of
from sot.backends.cuda.residents import Residents
from sot.backends.cuda.status import FAILURE, Sites
from sot.backends.native.host import reports
from sot.graph import Location, Node, Op
from sot.graph.nodes import users_line
from sot.graph.printer import label

_WORD = np.dtype(np.int64)


def described(node: Node) -> str:
    return getattr(node.fn, "__name__", "call") if node.op is Op.CALL else label(node)


class Fault(BaseException):
    """Carries the device's exception past the side exit, after which CPython would quietly do the work itself."""

    def __init__(self, error: Exception) -> None:
        self.error = error

    def at(self, location: Location | None) -> Exception:
        """With a traceback that ends at the user's line. The frames that it is thrown into stand at a commit point."""
        if location is None:
            return self.error.with_traceback(None)
        filename, lineno, name = users_line(location)
        code = _idle.__code__.replace(co_filename=filename, co_firstlineno=lineno, co_name=name)
        # A generator's frame has no caller whose temporaries it could keep alive.
        return self.error.with_traceback(TracebackType(None, FunctionType(code, {})().gi_frame, -1, lineno))


def _idle() -> Iterator[None]:
    yield


class Call:
    def __init__(self, device: Device, functions: dict[str, Function], sites: Sites) -> None:
        self.device, self.functions, self.sites, self.memory = device, functions, sites, Memory(device)
        #: None unless an input lives on the device.
        self.residents: Residents | None = None
        #: How many kernels have run, and how many had at the latest commit point of each exit.
        self.stamp = 0
        self.commits: dict[int, int] = {}
        #: Whether a kernel that can warn has run since the last look.
        self.may_warn = False

    @cached_property
    def status(self) -> Allocation:
        allocation = self.device.allocate(self._status_bytes)
        self.device.zero(allocation.ptr, self._status_bytes)
        return allocation

    @property
    def _status_bytes(self) -> int:
        return _WORD.itemsize * (1 + len(self.sites.listed))

    def _read_status(self, count: int, what: str) -> Array:
        words = np.empty(count, _WORD)
        self.device.download(address_of(words), self.status.ptr, words.nbytes)
        devices.note("wait", self.memory.place, what, self.memory.location)
        return words

    def has_failed(self) -> bool:
        return bool(self._read_status(FAILURE + 1, "checks")[FAILURE])

    def index_is_out_of_range(self, lookups: Sequence[Location | None]) -> None:
        """After the side exit CPython raises that, unless it has CuPy's own arrays, which wrap around."""
        if self.residents and self.residents.are_native:
            lines = list(dict.fromkeys(users_line(x) for x in lookups if x))
            self.memory.location = next(iter(lines), None)
            elsewhere = "".join(f" or at {each.filename}:{each.lineno}" for each in lines[1:])
            raise Fault(IndexError(f"an index is out of bounds here{elsewhere}"))

    def undo_latest(self) -> None:
        """Forgets the failure and the warnings of the latest kernel, whose work the host is about to do."""
        words = self._read_status(1 + len(self.sites.listed), "checks")
        words[words == self.stamp] = 0
        self.device.upload(self.status.ptr, address_of(words), words.nbytes)

    def give_warnings(self, taken: int | None = None) -> None:
        """But for those of the work that CPython repeats after the side exit with this index."""
        if not self.may_warn:
            return
        self.may_warn, stamps = False, self._read_status(1 + len(self.sites.listed), "warnings")[1:]
        if stamps.any():
            self.device.zero(self.status.ptr, self._status_bytes)
        for position in sorted(np.flatnonzero(stamps).tolist(), key=stamps.__getitem__):
            node, bit, exit = self.sites.listed[position]
            if not (exit and exit.index == taken and stamps[position] > self.commits.get(taken, 0)):
                reports.warn(node, bit)
