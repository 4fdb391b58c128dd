"""The inner loops of NumPy's and SciPy's ufuncs, called straight from native code."""

import ctypes
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sot.backends.native import flags, shared, symbols
from sot.backends.native.ir import Function
from sot.backends.native.vectors import stack_array
from sot.graph.types import DTYPES

#: The loops of these modules need no GIL and may run on any thread. Of other ufuncs we know neither.
_HOMES = {"numpy": "numpy._core.umath", "scipy": "scipy.special._ufuncs"}


class _UfuncFields(ctypes.Structure):
    """How `PyUFuncObject` goes on after the object's header."""

    _fields_ = (
        *((name, ctypes.c_int) for name in ("nin", "nout", "nargs", "identity")),
        *((name, ctypes.POINTER(ctypes.c_void_p)) for name in ("functions", "data")),
    )


@dataclass(frozen=True)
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
        for symbol in {self.function, self.data} - {"null"}:
            f.module.declare(symbol[1:], f"declare void {symbol}()")
        shared.call(f, "void", "sot.run_loop", [("ptr", x) for x in (self.function, *arrays, self.data)], _write_runner)


def find(ufunc: np.ufunc, dtypes: Sequence[np.dtype[Any]]) -> Loop | None:
    """The loop for these dtypes of the inputs and then the outputs, which may be left out."""
    home = home_of(ufunc)
    if home is None:
        return None
    fields = _UfuncFields.from_address(id(ufunc) + object.__basicsize__)
    for position, signature in enumerate(ufunc.types):
        codes = signature.replace("->", "")
        offered = [np.dtype(code) for code in codes]
        if offered[: len(dtypes)] == list(dtypes) and DTYPES.issuperset(offered):
            if not fields.functions or not fields.functions[position]:
                return None
            name = f"sot.{home}.{ufunc.__name__}.{codes.replace('?', '_')}"
            data = fields.data[position] if fields.data else None
            return Loop(
                "@" + symbols.register(name, fields.functions[position]),
                "@" + symbols.register(f"{name}.data", data) if data else "null",
            )
    return None


def home_of(ufunc: np.ufunc) -> str | None:
    """Which of the two libraries the ufunc is from, if any."""
    for home, module in _HOMES.items():
        if getattr(sys.modules.get(module), ufunc.__name__, None) is ufunc:
            return home
    return None


def _write_runner(f: Function, loop: str, *arguments: str) -> None:
    # Many loops end by clearing the flags, to be rid of the spurious ones that they raise.
    earlier = flags.read(f)
    f.do(f"call void {loop}({', '.join(f'ptr {argument}' for argument in arguments)})")
    flags.set_bits(f, earlier)
    f.do("ret void")
