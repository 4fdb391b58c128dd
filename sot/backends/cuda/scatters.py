"""Scatters of single elements, in NumPy's order.

The updates are sorted by their addresses, stably. Then one thread applies all those of one element, in turn.
"""

from typing import Any

import numpy as np

from sot.backends import devices
from sot.backends.cuda import elements
from sot.backends.cuda.arguments import words
from sot.backends.cuda.calls import Call
from sot.backends.cuda.emitter import STAMP, STATUS, THREADS, Address, Thread
from sot.backends.cuda.interface import BLOCK, Code
from sot.backends.cuda.regions import address_of, region_of, suits_library
from sot.backends.cuda.status import Sites
from sot.backends.native import elements as shared
from sot.backends.native.elements.values import parts, store, unwrap, wrap
from sot.backends.native.llvm.vectors import Vec, counting, i64, offset
from sot.graph import Exit, Node, Op
from sot.loops.fusion.abilities import long_axes
from sot.loops.ir.operands import INDEX, Buffer, dtype_of, is_array

#: For each that a scatter can have, the kinds of dtype that it has plain code for.
_UFUNCS: dict[Any, str] = {None: "biufc", np.add: "biufc", np.maximum: "biuf", np.minimum: "biuf"}


def supports(node: Node) -> bool:
    if node.op is not Op.SCATTER:
        return False
    target, source, *indices = node.inputs
    dtype = dtype_of(target)
    if any(axis >= len(indices) for axis in long_axes(target)) or not any(map(is_array, indices)):
        return False
    return dtype in elements.DTYPES and dtype_of(source) == dtype and dtype.kind in _UFUNCS.get(node.ufunc, "")


class Scatter:
    """To make one is to add its function to the code."""

    def __init__(self, node: Node, exit: Exit | None, code: Code, sites: Sites) -> None:
        self.node, self.dtype = node, dtype_of(node.inputs[0])
        self.target, self.keys, self.values = (
            Buffer(self.dtype, "x"),
            Buffer(INDEX, "keys"),
            Buffer(self.dtype, "values"),
        )
        thread = Thread(code, sites, (), exit)
        with thread.writing():
            self._write(thread)
        self.entry = thread.entry

    def _write(self, thread: Thread) -> None:
        f, dtype, ufunc = thread.f, self.dtype, self.node.ufunc

        def key(position: Vec) -> Vec:
            return parts(thread.load(INDEX, thread.item(self.keys, position)))[0]

        own, done = key(thread.number), f.fresh("done")
        is_first = thread.number.eq(0) | key((thread.number - 1).intrinsic("smax", i64(f, 0))).ne(own)
        pointer = offset(thread.parameter(Address(self.target)), own)
        with f.when(is_first.text):
            with counting(thread.number, thread.atom(THREADS)) as turn:
                f.leave_if(key(turn).ne(own).text, done, None)
                new = value = thread.load(dtype, thread.item(self.values, turn))
                if ufunc:
                    old = thread.load(dtype, pointer)
                    new = wrap(f, dtype, shared.apply(f, ufunc, dtype, [unwrap(old), unwrap(value)]), 1)
                    if dtype.kind in "fc" and ufunc is np.add:
                        thread.watch(self.node, ufunc.__name__, [old, value], new, None)
                store(f, dtype, pointer, unwrap(new))
            f.arrive(done)

    def __call__(self, call: Call, target: Any, source: Any, *indices: Any) -> tuple[()] | None:
        """None if NumPy must do it."""
        memory, arrays = call.memory, [x for x in (target, source, *indices) if type(x) is np.ndarray]
        if not all(map(suits_library, arrays)):
            return None
        for array in arrays:
            memory.mirror(array, "an array")
        places: Any = 0
        is_outside: Any = False
        for index, size, stride in zip(indices, target.shape, target.strides):
            index = memory.view(index).astype(INDEX) if type(index) is np.ndarray else int(index)
            is_outside = is_outside | (index < -size) | (index >= size)
            places = places + index % size * stride
        devices.note("wait", memory.place, "checks", memory.location)
        if is_outside.any():
            call.index_is_out_of_range([memory.location])
            return None
        order = np.argsort(places.ravel(), 0, "stable")
        keys = places.ravel()[order]
        if type(source) is np.ndarray:
            shape = (*places.shape, *target.shape[len(indices) :])
            values = np.broadcast_to(memory.view(source), shape).ravel()[order]
        else:
            values = np.full_like(keys, source, self.dtype)
        call.stamp += 1
        names = {STAMP: call.stamp, STATUS: call.status.ptr, THREADS: keys.size}
        names[self.target] = memory.on_device(address_of(target))
        for buffer, array in ((self.keys, keys), (self.values, values)):
            _, at, _ = call.device.locate(array)
            names[buffer] = at.start + at.offset
        memory.will_write(region_of(target))
        call.may_warn |= self.node.ufunc is np.add
        call.functions[self.entry.name](-(-keys.size // BLOCK), words(call, self.entry, names))
        devices.note("kernel", memory.place, "scatter", memory.location)
        return ()
