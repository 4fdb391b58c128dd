"""Where each value of a function lives: registers, descriptors of arrays, and the owners of memory and objects."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from typing import NamedTuple

from sot.backends.native import elements
from sot.backends.native.elements.values import Registers
from sot.backends.native.host import arrays
from sot.backends.native.host.arrays import ArrayRef
from sot.backends.native.host.frame import Frame
from sot.backends.native.host.runtime import INHERITED
from sot.backends.native.llvm.vectors import i64
from sot.graph import UNDEF, ArrayType, Node, Operand, Value
from sot.loops.analysis.stack import least_bytes
from sot.loops.ir.program import Owners
from sot.loops.ir.statements import Allocate

#: The label of the block that raises `MemoryError`, for the few bytes whose lack no side exit could mend.
STARVED = "starved"


class Stacked(NamedTuple):
    """An array that has room on the stack: its bytes, and an `i1` for whether it is too large for that."""

    size: str
    on_heap: str


class Storage:
    def __init__(self, frame: Frame, owners: Owners) -> None:
        self.frame = frame
        self.f = frame.f
        self.owners = owners
        self.registers: dict[Value, Registers] = {}
        self.arrays: dict[Value, ArrayRef] = {}
        #: The inputs, as the caller's objects.
        self.given: dict[Value, str] = {}
        #: The offsets in the frame of the slots of holders.
        self.slots: dict[Value, int] = {}
        self.stacked: dict[Value, Stacked] = {}

    def scalar(self, operand: Operand) -> Registers:
        return self.registers[operand] if isinstance(operand, Value) else elements.constant(operand)

    def integers(self, operands: Iterable[Operand]) -> list[str]:
        return [str(self.scalar(x)) for x in operands]

    def slot(self, value: Value) -> str:
        if value not in self.slots:
            self.slots[value] = self.frame.new_slot()
        return self.frame.at("%frame", self.slots[value])

    def owner(self, operand: Operand) -> str:
        """What keeps the operand alive, borrowed."""
        if operand is UNDEF:
            return "null"
        if not isinstance(operand, Value):
            return self.frame.at(self.frame.constant(operand), 1)
        holder = self.owners.holder(operand)
        if holder in self.given:
            return self.frame.at(self.given[holder], 1)
        return self.frame.read("ptr", "%frame", self.slots[holder])

    def drop(self, values: Iterable[Value]) -> None:
        for value in values:
            on_heap = self.stacked[value].on_heap if value in self.stacked else "true"
            if value in self.slots and on_heap != "false":
                with nullcontext() if on_heap == "true" else self.f.when(on_heap):
                    self.frame.call("sot.drop", "%frame", self.slot(value))

    def new(self, slot: str, kind: ArrayType, shape: Iterable[str], zeroed: bool = False) -> tuple[str, str]:
        """Memory from the heap, and an `i1` for whether there was none."""
        frame = self.frame
        frame.put(0, "i64", *shape)
        table = frame.statics.table([kind.dtype.itemsize, kind.ndim, *arrays.inner_first(kind)])
        data = frame.call("sot.new", slot, frame.constant(kind.dtype), table, "%words", int(zeroed))
        return data, self.f.let(f"icmp eq ptr {data}, null")

    def allocate(self, new: Allocate) -> str:
        """Returns an `i1` for whether memory ran out."""
        data, failed = self._on_stack(new) if new.room else self._on_heap(new)
        self.arrays[new.array] = arrays.new(self.f, new.array.array, data, self.integers(new.array.array.shape))
        return failed

    def _on_stack(self, new: Allocate) -> tuple[str, str]:
        f, kind, room = self.f, new.array.array, new.room
        data, size, on_heap = f.alloca(f"[{room} x i8]", 32), i64(f, least_bytes(kind)), "false"
        if unknown := [i64(f, n) for n in self.integers(n for n in kind.shape if isinstance(n, Value))]:
            size = math.prod((n.intrinsic("umin", room + 1) for n in unknown), start=size)
            on_heap = (size > room).text
        self.stacked[new.array] = Stacked(size.text, on_heap)
        if new.zeroed:
            self.frame.call("llvm.memset.p0.i64", data, 0, size.intrinsic("umin", room).text, "false")
        if not unknown:
            return data, "false"
        before = f.block
        with f.when(on_heap):
            (heap, failed), inside = self._on_heap(new), f.block
        return self._either(data, before, heap, failed, inside)

    def _on_heap(self, new: Allocate) -> tuple[str, str]:
        """In the place of its donor, if it has one and that turns out to have no other owner."""
        f, kind, slot, shape = self.f, new.array.array, self.slot(new.array), self.integers(new.array.array.shape)
        if new.zeroed or new.donor is None or new.donor not in self.slots:
            return self.new(slot, kind, shape, new.zeroed)
        recycled, before = self.frame.call("sot.recycle", slot, self.owner(new.donor)), f.block
        with f.when(f.let(f"xor i1 {recycled}, true")):
            (heap, failed), inside = self.new(slot, kind, shape), f.block
        return self._either(self.arrays[new.donor].data, before, heap, failed, inside)

    def _either(self, data: str, before: str, heap: str, failed: str, inside: str) -> tuple[str, str]:
        data = self.f.let(f"phi ptr [{data}, %{before}], [{heap}, %{inside}]")
        return data, self.f.let(f"phi i1 [false, %{before}], [{failed}, %{inside}]")

    def view(self, node: Node) -> None:
        value, (base, *ints) = node.output, node.inputs
        shape = self.integers(value.array.shape)
        self.arrays[value] = view = arrays.view(self.f, node, self.arrays[base], self.integers(ints), shape)
        if self.owners.holder(value) is value:
            self.describe(0, self.owner(base), view)
            mask = 0 if value in self.owners.frozen else INHERITED
            dtype = self.frame.constant(value.array.dtype)
            self.require(self.frame.call("sot.view", self.slot(value), dtype, len(shape), mask, "%words"))

    def describe(self, position: int, owner: str, array: ArrayRef) -> int:
        """Puts a view in words, and returns the position after it."""
        return self.frame.put(self.frame.put(position, "ptr", owner, array.data), "i64", *array.shape, *array.strides)

    def require(self, made: str) -> None:
        self.f.leave_if(self.f.let(f"xor i1 {made}, true"), STARVED)
