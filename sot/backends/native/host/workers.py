"""The function in which a thread runs a chunk of a loop's iterations, away from Python."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

from sot.backends.native.contract import ArrayRef, Registers
from sot.backends.native.elements.values import Element, parts
from sot.backends.native.host import control, costs
from sot.backends.native.host.frame import Frame
from sot.backends.native.host.function import HostFunction
from sot.backends.native.host.runtime import FIELDS
from sot.backends.native.host.widening import Unsuited
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Vec, i64
from sot.backends.native.support import threads
from sot.graph import Exit, Node, Value

#: The first words of the context. What the worker needs of the host's registers follows them.
_FIRST, _STOP, _SHARE, _DEADLINE, _FAILED, _FIXED = range(0, 48, 8)
#: A batch that takes longer is undone, so that a signal does not wait for it.
_NANOSECONDS = 60_000_000
_ABORT = "abort"

_T = TypeVar("_T")


class _Captured(dict[Value, _T], Generic[_T]):
    def __init__(self, capture: Callable[[Value], _T]) -> None:
        self.capture = capture

    def __missing__(self, value: Value) -> _T:
        self[value] = found = self.capture(value)
        return found


class Task(HostFunction):
    """It has a frame of its own for its temporaries, and notes warnings in the host's."""

    def __init__(self, host: HostFunction, loop: Node, is_bounded: bool) -> None:
        """Raises `Unsuited` if the loop turns out to need Python."""
        self.name = host.f.fresh("iterations")
        f = Function(host.f.module, f"internal void @{self.name}(ptr %context, i64 %chunk, i64 %worker) nounwind")
        super().__init__(host.facts, Frame(host.frame.statics, f, reports_to="%host"))
        self.host, self.is_bounded = host, is_bounded
        self.can_fail = self.threads = False
        self.captures: dict[str, tuple[str, int]] = {}
        self.storage.registers, self.storage.arrays = _Captured(self._scalar), _Captured(self._array)
        for own, outer in (("%constants", "%constants"), ("%seen", "%seen"), ("%host", "%frame")):
            self._capture("ptr", outer, own)
        self._write(loop)
        f.module.definitions[self.name] = f
        self.context = host.f.alloca(f"[{_FIXED + 8 * len(self.captures)} x i8]")

    def _write(self, loop: Node) -> None:
        f, frame = self.f, self.frame
        first, stop, share = (i64(f, frame.read("i64", "%context", field)) for field in (_FIRST, _STOP, _SHARE))
        start = first + share * i64(f, "%chunk")
        carried = control.Merged(self, loop.blocks[0].params[1:])
        control.iterate(self, loop, carried, start, (start + share).intrinsic("smin", stop))
        f.do("ret void")
        f.start(_ABORT)
        f.do(f"store atomic i64 1, ptr {frame.at('%context', _FAILED)} monotonic, align 8")
        for value in self.storage.slots:
            frame.call("sot.drop", "%frame", self.storage.slot(value))
        f.do("ret void")
        size = FIELDS["slots"] + 8 * frame.slots
        f.allocas += [
            f"  %frame = alloca [{size} x i8], align 16",
            f"  store [{size // 8} x i64] zeroinitializer, ptr %frame",
        ]
        frame.close()

    def _capture(self, kind: str, register: str, name: str = "") -> str:
        if "%" not in register:
            return register
        name = name or "%outer." + register[1:]
        if register not in self.captures:
            self.captures[register] = kind, (position := _FIXED + 8 * len(self.captures))
            self.f.allocas.append(f"  {name}.at = getelementptr i8, ptr %context, i64 {position}")
            self.f.allocas.append(f"  {name} = load {kind}, ptr {name}.at")
        return name

    def _scalar(self, value: Value) -> Registers:
        first, *second = (self._capture(*part.argument) for part in parts(self.host.element(value)))
        return (first, second[0]) if second else first

    def _array(self, value: Value) -> ArrayRef:
        array = self.host.array(value)
        shape, strides = (tuple(self._capture("i64", x) for x in each) for each in (array.shape, array.strides))
        return ArrayRef(self._capture("ptr", array.data), shape, strides)

    # In the host's function.

    def fill(self) -> None:
        for register, (kind, position) in self.captures.items():
            self.host.f.do(f"store {kind} {register}, ptr {self.host.frame.at(self.context, position)}")

    def run(self, first: Vec, stop: Vec, share: Vec) -> Vec:
        """Returns whether a worker failed."""
        f, frame = self.host.f, self.host.frame
        deadline = first if self.is_bounded else i64(f, frame.call("sot.now")) + _NANOSECONDS
        for field, value in zip(
            (_FIRST, _STOP, _SHARE, _DEADLINE, _FAILED), (first, stop, share, deadline, first.like(0))
        ):
            f.do(f"store {value}, ptr {frame.at(self.context, field)}")
        threads.parallel(f, self.name, self.context, ((stop - first - 1).binary("udiv", share) + 1).text)
        return i64(f, frame.read("i64", self.context, _FAILED)).ne(0)

    # What differs from the host.

    def way_out(self, exit: Exit | None) -> str:
        self.can_fail = True
        return _ABORT

    @property
    def polled_frame(self) -> str:
        return "null"

    def poll(self, loop: Node, iterations: int, escape: Callable[[], str] | None = None, midway: bool = False) -> None:
        if not self.is_bounded:
            self.fuel.set(left := self.fuel.get() - costs.weight(loop.blocks[0]) * iterations)
            with self.frame.rarely((left < 0).text):
                remaining = i64(self.f, self.frame.read("i64", "%context", _DEADLINE)) - i64(
                    self.f, self.frame.call("sot.now")
                )
                self.frame.leave_if(remaining.compare("ugt", _NANOSECONDS).text, self.way_out(None))
                self.fuel.set(left.like(control.FUEL))

    def unless(self, mask: Vec, result: Element, node: Node) -> Element:
        self.fail(mask, node)
        return result

    def by_numpy(self, node: Node) -> None:
        raise Unsuited

    @contextmanager
    def without_gil(self, condition: str) -> Iterator[None]:
        yield
