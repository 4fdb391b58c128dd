"""Values to Python objects, through tables that the runtime reads, and objects back to values."""

from collections.abc import Sequence
from typing import NamedTuple

from sot.backends.native import elements
from sot.backends.native.host import arrays
from sot.backends.native.host.frame import NONE, Frame
from sot.backends.native.host.runtime import Box
from sot.backends.native.host.storage import STARVED, Storage
from sot.backends.native.llvm.vectors import i64, offset
from sot.graph import UNDEF, NumberType, Operand, ScalarType, Value
from sot.graph.nodes import CALLS
from sot.loops.ir.operands import dtype_of, is_array, is_object

_NUMBERS: dict[type, Box] = {bool: Box.BOOL, int: Box.INT, float: Box.FLOAT, complex: Box.COMPLEX}


class Row(NamedTuple):
    """How the runtime makes one object from the words at `position`."""

    code: Box
    position: int
    constant: int
    rank: int


def number_row(frame: Frame, value: Value, position: int) -> tuple[Row, int]:
    """For a number or a scalar: its row, and the position after its words."""
    dtype, kind = dtype_of(value), value.type
    dtype = kind.dtype if isinstance(kind, ScalarType) else dtype
    code = _NUMBERS[kind.cls] if isinstance(kind, NumberType) else Box.SCALAR
    return Row(code, position, frame.statics.index(dtype), 0), position + -(-dtype.itemsize // 8)


class Boxes:
    """The rows of one table, and the stores that fill the words for them.

    Unless `lasting`, the objects are gone before the next node, so an array may be a mere window on the memory.
    """

    def __init__(self, storage: Storage, lasting: bool = True) -> None:
        self.storage = storage
        self.frame = storage.frame
        self.lasting = lasting
        self.rows: list[int] = []
        self.position = 0
        self._copies: dict[Value, tuple[str, str]] = {}

    def table(self, extra: int = 0) -> str:
        return self.frame.statics.table([len(self.rows) // 4, extra, *self.rows])

    def copy_from_stack(self, operands: Sequence[Operand]) -> None:
        """Moves to the heap, for an exit, what the operands need of the stack. It must come before any row."""
        storage, frame = self.storage, self.frame
        holders = {storage.owners.holder(x) for x in operands if is_array(x)}
        for value in sorted(holders & storage.stacked.keys(), key=lambda value: value.id):
            slot, array, (size, on_heap) = storage.slot(value), storage.arrays[value], storage.stacked[value]
            with frame.f.when(frame.f.let(f"xor i1 {on_heap}, true")):
                data, failed = storage.new(slot, value.array, array.shape)
                frame.f.leave_if(failed, STARVED)
                frame.call("llvm.memmove.p0.p0.i64", data, array.data, size, "false")
            self._copies[value] = array.data, frame.read("ptr", frame.read("ptr", slot), "start")

    def integer(self, register: str) -> None:
        self._row(Box.INT, NONE, 0, self.frame.put(self.position, "i64", register))

    def add(self, operand: Operand) -> None:
        storage, frame, index = self.storage, self.frame, self.frame.statics.index
        if not isinstance(operand, Value):
            self._row(Box.CONSTANT, index(None if operand is UNDEF else operand), 0, self.position)
        elif is_object(operand) or (is_array(operand) and self._has_object(operand)):
            self._row(Box.OWNER, NONE, 0, frame.put(self.position, "ptr", storage.owner(operand)))
        elif is_array(operand):
            self._view(operand)
        else:
            elements.store(frame.f, dtype_of(operand), frame.word(self.position), storage.scalar(operand))
            row, self.position = number_row(frame, operand, self.position)
            self.rows += row

    def _has_object(self, value: Value) -> bool:
        if self.lasting:
            return self.storage.owners.holder(value) is value
        return value in self.storage.given or (value.node is not None and value.node.op in CALLS)

    def _view(self, value: Value) -> None:
        storage, f = self.storage, self.frame.f
        array = storage.arrays[value]
        if copy := self._copies.get(storage.owners.holder(value)):
            own, first = (f.let(f"ptrtoint ptr {pointer} to i64") for pointer in (array.data, copy[0]))
            array = array._replace(data=offset(copy[1], i64(f, own) - i64(f, first)))
        end = storage.describe(self.position, storage.owner(value) if self.lasting else "null", array)
        code = Box.READ_ONLY_VIEW if value in storage.owners.frozen else Box.VIEW
        self._row(code, self.frame.statics.index(value.array.dtype), value.array.ndim, end)

    def _row(self, code: Box, constant: int, rank: int, end: int) -> None:
        self.rows += Row(code, self.position, constant, rank)
        self.position = end


def unbox(storage: Storage, value: Value, pointer: str) -> None:
    """Reads an object that is known to have the value's type. Whoever calls keeps the object alive."""
    frame, f = storage.frame, storage.f
    if is_array(value):
        sizes, strides = frame.read("ptr", pointer, "shape"), frame.read("ptr", pointer, "strides")
        storage.arrays[value] = arrays.described(
            f,
            value.array,
            frame.read("ptr", pointer, "data"),
            lambda axis: frame.read("i64", sizes, 8 * axis),
            lambda axis: frame.read("i64", strides, 8 * axis),
        )
    elif value.type == NumberType(int):
        storage.registers[value] = frame.call("PyLong_AsLongLong", pointer)
    elif value.type == NumberType(bool):
        storage.registers[value] = f.let(f"icmp eq ptr {pointer}, {frame.symbol('_Py_TrueStruct')}")
    elif not is_object(value):
        storage.registers[value] = elements.load(f, dtype_of(value), frame.at(pointer, "value"))
