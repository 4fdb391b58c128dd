"""The inner loops of NumPy's and SciPy's ufuncs, called straight from native code."""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from sot.backends.native.llvm import symbols
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Local, counting, i64, offset, repeat, stack_array
from sot.backends.native.support import flags, shared
from sot.graph import Node, Op, type_of
from sot.graph.immutable import immutable
from sot.graph.types import DTYPES
from sot.graph.ufuncs import library_of


class _UfuncFields(ctypes.Structure):
    """How `PyUFuncObject` goes on after the object's header."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        *((name, ctypes.POINTER(ctypes.c_void_p)) for name in ("functions", "data")),
    )


@immutable()
class Loop:
    #: Two `ptr` constants: the loop, and what it wants as its last argument.
    function: str
    data: str

    def call(self, f: Function, pointers: Sequence[str], strides: Sequence[str], count: str | Sequence[str]) -> None:
        """Takes a `ptr` and an `i64` stride in bytes for each input and output, and adds to the flags already raised.

        For a generalised ufunc, the core's sizes follow the count, and its strides follow the others.
        """
        sizes = [count] if isinstance(count, str) else count
        arrays = stack_array(f, "ptr", pointers), stack_array(f, "i64", sizes), stack_array(f, "i64", strides)
        _run(f, *self.declared(f), *arrays)

    def call_for_lanes(
        self, f: Function, rows: str, row: int, dtypes: Sequence[np.dtype[Any]], uniform: Sequence[bool], lanes: str
    ) -> None:
        """Computes the elements whose bits are set in the `i64`, one by one. Each operand has a row of so many bytes.

        The loop is told of a stride of 0 for the operands that are `uniform`.
        """
        sizes = sum(dtype.itemsize << 8 * position for position, dtype in enumerate(dtypes))
        strides = sizes & ~sum(0xFF << 8 * position for position, same in enumerate(uniform) if same)
        arguments = [("ptr", x) for x in (*self.declared(f), rows)]
        arguments += [("i64", str(x)) for x in (row, sizes, strides, lanes)]
        shared.call(f, "void", "sot.run_lanes", arguments, _write_lanes)

    def declared(self, f: Function) -> tuple[str, str]:
        for symbol in (self.function, self.data):
            if symbol != "null":
                f.module.declare(symbol[1:], f"declare void {symbol}()")
        return self.function, self.data


def find(ufunc: np.ufunc, dtypes: Sequence[np.dtype[Any]]) -> Loop | None:
    """The loop for these dtypes of the inputs and then the outputs, which may be left out."""
    # The loops of NumPy and SciPy need no GIL and may run on any thread. Of other ufuncs we know neither.
    home = library_of(ufunc)
    return _find(home, ufunc, dtypes, partial(find, ufunc)) if home else None


def find_in(module: str, name: str, dtypes: Sequence[np.dtype[Any]]) -> Loop | None:
    """Likewise for a ufunc that only a private module of NumPy's has, and another version may lack."""
    ufunc = getattr(import_module(module), name, None)
    return _find(module, ufunc, dtypes, partial(find_in, module, name)) if isinstance(ufunc, np.ufunc) else None


def _find(home: str, ufunc: np.ufunc, dtypes: Sequence[np.dtype[Any]], finder: Callable[..., Any]) -> Loop | None:
    fields = _UfuncFields.from_address(id(ufunc) + object.__basicsize__)
    for position, signature in enumerate(ufunc.types):
        codes = signature.replace("->", "")
        offered = [np.dtype(code) for code in codes]
        if offered[: len(dtypes)] == list(dtypes) and DTYPES.issuperset(offered):
            if not fields.functions or not fields.functions[position]:
                return None
            name = f"sot.{home}.{ufunc.__name__}.{codes.replace('?', '_')}"
            data = fields.data[position] if fields.data else None
            again = partial(finder, tuple(offered))
            return Loop(
                "@" + symbols.register(name, fields.functions[position], again),
                "@" + symbols.register(f"{name}.data", data, again) if data else "null",
            )
    return None


def of_node(node: Node) -> Loop | None:
    dtypes = [type_of(x).dtype for x in (*node.inputs, *node.outputs)] if node.op is Op.UFUNC else []  # type: ignore[union-attr]
    return find(node.as_ufunc.ufunc, dtypes) if dtypes else None


def _run(f: Function, *pointers: str) -> None:
    shared.call(f, "void", "sot.run_loop", [("ptr", pointer) for pointer in pointers], _write_run)


def _write_run(f: Function, *pointers: str) -> None:
    _keeping_flags(f, *pointers)
    f.do("ret void")


def _write_lanes(f: Function, loop: str, data: str, rows: str, row: str, sizes: str, strides: str, lanes: str) -> None:
    """`sizes` and `strides` hold a byte for each operand."""
    pointers, steps = f.alloca("[8 x ptr]"), f.alloca("[8 x i64]")
    left = Local(i64(f, lanes))
    with repeat(f, lambda: left.get().ne(0).text):
        lane = left.get().intrinsic("cttz", left.get().like(True, bool))
        left.set(left.get() & (left.get() - 1))
        with counting(i64(f, 0), 8) as position:
            size, stride = ((i64(f, packed) >> position * 8) & 0xFF for packed in (sizes, strides))
            f.do(
                f"store ptr {offset(rows, position * i64(f, row) + lane * size)}, ptr {offset(pointers, position * 8)}"
            )
            f.do(f"store {stride}, ptr {offset(steps, position * 8)}")
        _keeping_flags(f, loop, data, pointers, stack_array(f, "i64", ["1"]), steps)
    f.do("ret void")


def _keeping_flags(f: Function, loop: str, data: str, *arrays: str) -> None:
    # Many loops end by clearing the flags, to be rid of the spurious ones that they raise.
    earlier = flags.read(f)
    f.do(f"call void {loop}({', '.join(f'ptr {argument}' for argument in (*arrays, data))})")
    flags.set_bits(f, earlier)
