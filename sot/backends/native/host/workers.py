"""A function that a thread runs for one chunk of some work, away from Python."""

from collections.abc import Callable
from typing import Generic, TypeVar

from sot.backends.native.elements.values import Registers, parts
from sot.backends.native.host.arrays import ArrayRef
from sot.backends.native.host.frame import Frame
from sot.backends.native.host.function import Host
from sot.backends.native.host.runtime import FIELDS
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import i64, offset
from sot.graph import Exit, Value
from sot.loops.ir.operands import Measure, is_array

_T = TypeVar("_T")


class _Captured(dict[Value, _T], Generic[_T]):
    def __init__(self, capture: Callable[[Value], _T]) -> None:
        self.capture = capture

    def __missing__(self, value: Value) -> _T:
        return self.capture(value)


class Worker(Host):
    """It reads from `%context` whatever it turns out to need of the function that starts it.

    The first word there is the length of a chunk. A kernel needs nothing else. The user's code has a frame of its own
    for its temporaries, and notes warnings in the host's.
    """

    def __init__(self, outer: Host, *, is_kernel: bool) -> None:
        header = "internal void @NAME(ptr %context, i64 %chunk, i64 %worker) nounwind" + " noinline" * is_kernel
        frame = Frame(outer.frame.statics, Function(outer.f.module, header), reports_to="%host")
        super().__init__(outer.program, frame)
        self.outer, self.is_kernel = outer, is_kernel
        #: By the outer function's register: its type and its name here.
        self._words: dict[str, tuple[str, str]] = {}
        self.storage.registers, self.storage.arrays = _Captured(self._scalar), _Captured(self._array)
        self.share = i64(self.f, self.f.let("load i64, ptr %context"))
        for own, given in () if is_kernel else (("%constants", "%constants"), ("%seen", "%seen"), ("%host", "%frame")):
            self._capture("ptr", given, own)

    def finish(self) -> tuple[str, str]:
        """Returns its name, and a `ptr` to its context, which is filled in the outer function."""
        f, outer = self.f, self.outer.f
        f.do("ret void")
        if not self.is_kernel:
            words = FIELDS["slots"] // 8 + self.frame.slots
            f.allocas += [
                f"  %frame = alloca [{words} x i64], align 16",
                f"  store [{words} x i64] zeroinitializer, ptr %frame",
            ]
            self.frame.close()
        context = outer.alloca(f"[{1 + len(self._words)} x i64]")
        for position, (register, (kind, _)) in enumerate(self._words.items(), 1):
            outer.do(f"store {kind} {register}, ptr {offset(context, i64(outer, 8 * position))}")
        return f.module.define_once("kernel" if self.is_kernel else "iterations", str(f)), context

    def pointer(self, array: Value) -> str:
        is_outer = is_array(array) and array not in self.storage.arrays
        return self._capture("ptr", self.outer.pointer(array)) if is_outer else super().pointer(array)

    def measure(self, measure: Measure) -> str:
        is_outer = measure.array not in self.storage.arrays
        return self._capture("i64", self.outer.measure(measure)) if is_outer else super().measure(measure)

    def release_gil_if(self, condition: str) -> None:
        pass

    def way_out(self, exit: Exit | None) -> str:
        assert self.handlers, "a worker can take no exit"
        return self.handlers[-1]

    def _capture(self, kind: str, register: str, name: str = "") -> str:
        if "%" not in register:
            return register
        if register not in self._words:
            position = 1 + len(self._words)
            self._words[register] = kind, (name := name or f"%word{position}")
            self.f.allocas.append(f"  %place{position} = getelementptr i64, ptr %context, i64 {position}")
            self.f.allocas.append(f"  {name} = load {kind}, ptr %place{position}")
        return self._words[register][1]

    def _scalar(self, value: Value) -> Registers:
        first, *second = (self._capture(*part.argument) for part in parts(self.outer.element(value)))
        return (first, second[0]) if second else first

    def _array(self, value: Value) -> ArrayRef:
        array = self.outer.array(value)
        shape, strides = (tuple(self._capture("i64", x) for x in each) for each in (array.shape, array.strides))
        return ArrayRef(self._capture("ptr", array.data), shape, strides)
