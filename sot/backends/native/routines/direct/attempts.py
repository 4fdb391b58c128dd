"""One call at run time: the memory that its routine works in, its results, and the way to NumPy if it declines."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import numpy as np

from sot.backends.native import elements
from sot.backends.native.elements.values import parts, wrap
from sot.backends.native.host import arrays, calls
from sot.backends.native.host.arrays import ArrayRef
from sot.backends.native.host.function import Host
from sot.backends.native.host.runtime import INHERITED
from sot.backends.native.llvm.vectors import Vec, i64
from sot.backends.native.routines.direct.operands import Given, Strided, given
from sot.backends.native.support import flags
from sot.graph import ArrayType, Exit, Layout, Node, Value
from sot.graph.effects import UNDERFLOW
from sot.loops.ir.operands import dtype_of, is_array

Body: TypeAlias = Callable[["Attempt"], None]

#: So many elements take long enough to release the GIL.
_BRIEF = 2**14


class Attempt:
    def __init__(self, host: Host, node: Node) -> None:
        self.host, self.f, self.node = host, host.f, node
        self._declined = host.f.fresh("declined")
        self._results: dict[int, Strided] = {}
        #: The offsets in the frame of the slots of temporaries.
        self._slots: list[int] = []

    def require(self, condition: Vec) -> None:
        self.f.leave_if((~condition).text, self._declined)

    @contextmanager
    def quietly(self) -> Iterator[None]:
        """Declines if what is inside raises a flag that NumPy would heed. It must store all that it computes."""
        flags.clear(self.f)
        yield
        self.require(Vec(self.f, np.dtype(np.int32), 1, flags.read(self.f)).binary("and", ~UNDERFLOW).eq(0))

    def unlock(self, work: Vec) -> None:
        self.host.release_gil_if((work > _BRIEF).text)

    # Operands.

    def read(self, x: Given, dtype: np.dtype[Any] | None = None) -> Strided:
        """It may be the argument itself."""
        f, dtype = self.f, dtype or x.dtype
        if x.is_array:
            array = self._strided(self.host.array(x.source), x.dtype)
            return array if dtype == x.dtype else self.copy(array, dtype)
        items = x.source if x.ndim else [x.source]
        row = Strided.dense(f, f.alloca(f"[{len(items) * dtype.itemsize} x i8]", 16), dtype, [i64(f, len(items))])
        for position, item in enumerate(map(given, items, ["biufc"] * len(items))):
            value = (
                elements.load(f, item.dtype, self.read(item).data) if item.is_array else self.host.scalar(item.source)
            )
            common = elements.convert(f, item.dtype, x.dtype, value)
            elements.store(f, dtype, row.at(position).data, elements.convert(f, x.dtype, dtype, common))
        return row if x.ndim else row.at(0)

    def flat(self, x: Given, dtype: np.dtype[Any] | None = None) -> Strided:
        return (self.read(x, dtype) if x.is_flat else self.copy(self.read(x), dtype)).flattened()

    def number(self, x: Given, dtype: np.dtype[Any]) -> Vec:
        return self.read(x)[()].to(dtype)

    # Memory.

    def temporary(self, dtype: np.dtype[Any], shape: Sequence[Vec], *, zeroed: bool = False) -> Strided:
        kind = ArrayType(dtype, (2,) * len(shape), Layout.dense((2,) * len(shape)))
        return Strided.dense(self.f, self._allocate(self._new_slot(), kind, shape, zeroed), dtype, shape)

    def copy(self, array: Strided, dtype: np.dtype[Any] | None = None) -> Strided:
        """In C's order."""
        made = self.temporary(dtype or array.dtype, array.shape)
        made.fill(array)
        return made

    def result(self, shape: Sequence[Vec], position: int = 0, *, is_view: bool = False) -> Strided:
        """The memory for an output, in the dtype and the layout of its type. A scalar has no axes."""
        f, value = self.f, self.node.outputs[position]
        if not is_array(value):
            assert not shape
            self._results[position] = Strided(f, f.alloca("[16 x i8]", 16), dtype_of(value), (), ())
            return self._results[position]
        for size, expected in zip(shape, value.array.shape, strict=True):
            if isinstance(expected, int):
                self.require(size.eq(expected))
        data = self._allocate(self._new_slot() if is_view else self.host.storage.slot(value), value.array, shape)
        made = self._strided(arrays.new(f, value.array, data, [size.text for size in shape]), dtype_of(value))
        self._results[position] = made
        if is_view:
            self.view(made, position)
        return made

    def view(self, part: Strided, position: int) -> None:
        """Makes an output a view of the latest temporary, where NumPy's result is a view too."""
        storage, frame, value = self.host.storage, self.host.frame, self.node.outputs[position]
        self._results[position] = part
        shape, strides = (tuple(x.text for x in each) for each in (part.shape, part.strides))
        storage.describe(0, frame.read("ptr", "%frame", self._slots[-1]), ArrayRef(part.data, shape, strides))
        dtype = frame.constant(value.array.dtype)
        storage.require(frame.call("sot.view", storage.slot(value), dtype, part.ndim, INHERITED, "%words"))

    def _new_slot(self) -> str:
        self._slots.append(self.host.frame.new_slot())
        return self.host.frame.at("%frame", self._slots[-1])

    def _allocate(self, slot: str, kind: ArrayType, shape: Sequence[Vec], zeroed: bool = False) -> str:
        data, failed = self.host.storage.new(slot, kind, [size.text for size in shape], zeroed)
        self.f.leave_if(failed, self._declined)
        return data

    def _strided(self, array: ArrayRef, dtype: np.dtype[Any]) -> Strided:
        shape, strides = (tuple(i64(self.f, x) for x in each) for each in array[1:])
        return Strided(self.f, array.data, dtype, shape, strides)

    # The end.

    def finish(self, exit: Exit | None) -> None:
        """Defines the outputs, as the routine or NumPy has made them."""
        f, storage, outputs, after = self.f, self.host.storage, self.node.outputs, self.f.fresh("called")
        ours = [self._registers(self._results[k], is_array(value)) for k, value in enumerate(outputs)]
        self._release()
        first = f.block
        f.do(f"br label %{after}")
        f.start(self._declined)
        self._release()
        storage.drop(outputs)
        calls.by_numpy(self.host, self.node, exit)
        second = f.block
        f.arrive(after)
        merged = [
            [f.let(f"phi {kind} [{x}, %{first}], [{y}, %{second}]") for (kind, x), y in zip(own, self._numpys(value))]
            for value, own in zip(outputs, ours)
        ]
        for value, (head, *rest) in zip(outputs, merged):
            if is_array(value):
                strides = rest[value.array.ndim :]
                storage.arrays[value] = arrays.described(f, value.array, head, rest.__getitem__, strides.__getitem__)
            else:
                storage.registers[value] = (head, rest[0]) if rest else head

    def _numpys(self, value: Value) -> list[str]:
        """The registers that the call of NumPy has defined, in the order of `_registers`."""
        if is_array(value):
            data, shape, strides = self.host.array(value)
            return [data, *shape, *strides]
        return [part.text for part in parts(self.host.element(value))]

    def _registers(self, made: Strided, as_array: bool) -> list[tuple[str, str]]:
        if as_array:
            return [("ptr", made.data), *(x.argument for x in (*made.shape, *made.strides))]
        element = wrap(self.f, made.dtype, elements.load(self.f, made.dtype, made.data), 1)
        return [part.argument for part in parts(element)]

    def _release(self) -> None:
        frame = self.host.frame
        for slot in self._slots:
            frame.call("sot.drop", "%frame", frame.at("%frame", slot))
