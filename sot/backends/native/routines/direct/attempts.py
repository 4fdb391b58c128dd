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
from sot.backends.native.llvm.vectors import Vec, i64
from sot.backends.native.routines.direct.operands import Given, Strided, given
from sot.backends.native.support import flags
from sot.graph import ArrayType, Exit, Layout, Node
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
        self._slots.append(self.host.frame.new_slot())
        kind = ArrayType(dtype, (2,) * len(shape), Layout.dense((2,) * len(shape)))
        data = self._allocate(self.host.frame.at("%frame", self._slots[-1]), kind, shape, zeroed)
        return Strided.dense(self.f, data, dtype, shape)

    def copy(self, array: Strided, dtype: np.dtype[Any] | None = None) -> Strided:
        """In C's order."""
        made = self.temporary(dtype or array.dtype, array.shape)
        made.fill(array)
        return made

    def result(self, shape: Sequence[Vec], position: int = 0, *, zeroed: bool = False) -> Strided:
        """The memory for an output, in the dtype and the layout of its type. A scalar has no axes."""
        f, value = self.f, self.node.outputs[position]
        if is_array(value):
            for size, expected in zip(shape, value.array.shape, strict=True):
                if isinstance(expected, int):
                    self.require(size.eq(expected))
            data = self._allocate(self.host.storage.slot(value), value.array, shape, zeroed)
            made = self._strided(arrays.new(f, value.array, data, [size.text for size in shape]), dtype_of(value))
        else:
            assert not shape
            made = Strided(f, f.alloca("[16 x i8]", 16), dtype_of(value), (), ())
        self._results[position] = made
        return made

    def _allocate(self, slot: str, kind: ArrayType, shape: Sequence[Vec], zeroed: bool) -> str:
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
        for value, own in zip(outputs, ours):
            if is_array(value):
                theirs = storage.arrays[value]
                others = [theirs.data, *theirs.shape, *theirs.strides]
            else:
                scalar = storage.registers[value]
                others = [scalar] if isinstance(scalar, str) else list(scalar)
            merged = [
                x if x == y else f.let(f"phi {kind} [{x}, %{first}], [{y}, %{second}]")
                for (kind, x), y in zip(own, others, strict=True)
            ]
            if is_array(value):
                rank = value.array.ndim
                sizes, strides = merged[1 : rank + 1], merged[rank + 1 :]
                storage.arrays[value] = ArrayRef(merged[0], tuple(sizes), tuple(strides))
            else:
                storage.registers[value] = merged[0] if len(merged) == 1 else (merged[0], merged[1])
        for value in filter(is_array, outputs):
            # What the type says of sizes and strides stays constant.
            data, sizes_, strides_ = storage.arrays[value]
            storage.arrays[value] = arrays.described(f, value.array, data, sizes_.__getitem__, strides_.__getitem__)

    def _registers(self, made: Strided, as_array: bool) -> list[tuple[str, str]]:
        if as_array:
            return [("ptr", made.data), *(x.argument for x in (*made.shape, *made.strides))]
        element = wrap(self.f, made.dtype, elements.load(self.f, made.dtype, made.data), 1)
        return [part.argument for part in parts(element)]

    def _release(self) -> None:
        frame = self.host.frame
        for slot in self._slots:
            frame.call("sot.drop", "%frame", frame.at("%frame", slot))
