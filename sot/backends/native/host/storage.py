"""Where each value of a function lives: registers, descriptors of arrays, and the owners of memory and objects."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from typing import NamedTuple

from sot.backends.native import elements
from sot.backends.native.contract import ArrayRef, Registers
from sot.backends.native.host import arrays
from sot.backends.native.host.frame import Frame
from sot.backends.native.host.lifetimes import Lifetimes
from sot.backends.native.host.runtime import INHERITED
from sot.backends.native.llvm.vectors import i64
from sot.graph import UNDEF, ArrayType, Node, Op, Operand, Value

#: The most bytes that one array, and all arrays, may take on the stack.
_SMALL, _STACK = 1024, 32 << 10
#: The label of the block that raises `MemoryError`, for the few bytes whose lack no side exit could mend.
STARVED = "starved"


class Stacked(NamedTuple):
    """An array that has room on the stack: its bytes, and an `i1` for whether it is too large for that."""

    size: str
    on_heap: str


class Storage:
    def __init__(self, frame: Frame, lifetimes: Lifetimes) -> None:
        self.frame = frame
        self.f = frame.f
        self.lifetimes = lifetimes
        self.registers: dict[Value, Registers] = {}
        self.arrays: dict[Value, ArrayRef] = {}
        #: The inputs, as the caller's objects.
        self.given: dict[Value, str] = {}
        #: The offsets in the frame of the slots of holders.
        self.slots: dict[Value, int] = {}
        self.stacked: dict[Value, Stacked] = {}
        #: Objects that stay in their slots until the next iteration replaces them, or the call ends.
        self.lingering: set[Value] = set()
        self._stack_left = _STACK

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
        holder = self.lifetimes.holder(operand)
        if holder in self.given:
            return self.frame.at(self.given[holder], 1)
        return self.frame.read("ptr", "%frame", self.slots[holder])

    def drop(self, values: Iterable[Value]) -> None:
        for value in values:
            on_heap = self.stacked[value].on_heap if value in self.stacked else "true"
            if value in self.slots and on_heap != "false" and value not in self.lingering:
                with nullcontext() if on_heap == "true" else self.f.when(on_heap):
                    self.frame.call("sot.drop", "%frame", self.slot(value))

    def new(self, slot: str, kind: ArrayType, shape: Iterable[str], zeroed: bool = False) -> tuple[str, str]:
        """Memory from the heap, and an `i1` for whether there was none."""
        frame = self.frame
        frame.put(0, "i64", *shape)
        table = frame.statics.table([kind.dtype.itemsize, kind.ndim, *arrays.inner_first(kind)])
        data = frame.call("sot.new", slot, frame.constant(kind.dtype), table, "%words", int(zeroed))
        return data, self.f.let(f"icmp eq ptr {data}, null")

    def allocate(self, value: Value, zeroed: bool, is_repeated: bool) -> str:
        """Returns an `i1` for whether memory ran out.

        A small array goes on the stack if nothing keeps it. In a loop, so does one that turns out to be small.
        """
        kind, shape = value.array, self.integers(value.array.shape)
        least = math.prod(n for n in kind.shape if type(n) is int) * kind.dtype.itemsize
        is_fixed = all(type(n) is int for n in kind.shape)
        room = least if is_fixed else _SMALL
        may_stack = 0 < least <= _SMALL and room <= self._stack_left and value not in self.lifetimes.shared
        if not may_stack or not (is_fixed or (is_repeated and kind.ndim <= 2)):
            data, failed = self._on_heap(value, zeroed)
        else:
            self._stack_left -= room
            data, failed = self._on_stack(value, room, least, zeroed)
        self.arrays[value] = arrays.new(self.f, kind, data, shape)
        return failed

    def _on_stack(self, value: Value, room: int, least: int, zeroed: bool) -> tuple[str, str]:
        f, kind = self.f, value.array
        data, size, on_heap = f.alloca(f"[{room} x i8]", 32), i64(f, least), "false"
        if unknown := [i64(f, n) for n in self.integers(n for n in kind.shape if isinstance(n, Value))]:
            size = math.prod((n.intrinsic("umin", room + 1) for n in unknown), start=size)
            on_heap = (size > room).text
        self.stacked[value] = Stacked(size.text, on_heap)
        if zeroed:
            self.frame.call("llvm.memset.p0.i64", data, 0, size.intrinsic("umin", room).text, "false")
        if not unknown:
            return data, "false"
        before = f.block
        with f.when(on_heap):
            (heap, failed), inside = self._on_heap(value, zeroed), f.block
        return self._either(data, before, heap, failed, inside)

    def _on_heap(self, value: Value, zeroed: bool) -> tuple[str, str]:
        """In the place of its donor, if it has one and that turns out to have no other owner."""
        f, slot, shape = self.f, self.slot(value), self.integers(value.array.shape)
        donor = value.node.as_kernel.kernel.donors.get(value) if value.node and value.node.op is Op.KERNEL else None
        if zeroed or donor not in self.slots:
            return self.new(slot, value.array, shape, zeroed)
        recycled, before = self.frame.call("sot.recycle", slot, self.owner(donor)), f.block
        with f.when(f.let(f"xor i1 {recycled}, true")):
            (heap, failed), inside = self.new(slot, value.array, shape), f.block
        return self._either(self.arrays[donor].data, before, heap, failed, inside)

    def _either(self, data: str, before: str, heap: str, failed: str, inside: str) -> tuple[str, str]:
        data = self.f.let(f"phi ptr [{data}, %{before}], [{heap}, %{inside}]")
        return data, self.f.let(f"phi i1 [false, %{before}], [{failed}, %{inside}]")

    def view(self, node: Node) -> None:
        value, (base, *ints) = node.output, node.inputs
        shape = self.integers(value.array.shape)
        self.arrays[value] = view = arrays.view(self.f, node, self.arrays[base], self.integers(ints), shape)
        if self.lifetimes.holder(value) is value:
            self.describe(0, self.owner(base), view)
            mask = 0 if value in self.lifetimes.frozen else INHERITED
            dtype = self.frame.constant(value.array.dtype)
            self.require(self.frame.call("sot.view", self.slot(value), dtype, len(shape), mask, "%words"))

    def describe(self, position: int, owner: str, array: ArrayRef) -> int:
        """Puts a view in words, and returns the position after it."""
        return self.frame.put(self.frame.put(position, "ptr", owner, array.data), "i64", *array.shape, *array.strides)

    def require(self, made: str) -> None:
        self.frame.leave_if(self.f.let(f"xor i1 {made}, true"), STARVED)
