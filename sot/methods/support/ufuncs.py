# mypy: disable-error-code="empty-body"
"""Runs the inner loop of a ufunc, which gives its very bits. An error that NumPy would report declines."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import stack_array
from sot.backends.native.support import flags, ufunc_loops
from sot.methods.lowlevel.primitives import scratch, set_word, word
from sot.methods.lowlevel.routines import Address, Fails, Routine, routine, spread, written
from sot.methods.support.fp_errors import are_ignored, buffer_size
from sot.methods.support.objects import PyErr_Occurred

#: The bytes between operands. A loop takes another path for those that are within a vector's width of each other.
_APART = 128
#: There a reduction takes one buffer's length at a time, even where it needs no buffer.
_GOES_BY_BUFFERS = np.lib.NumpyVersion(np.__version__) < "2.3.0"


def running(loop: ufunc_loops.Loop, may_raise: bool, *, has_core: bool = False) -> Callable[[int, int, int], bool]:
    """The routine takes the row of the operands' addresses, their count of elements and the row of their strides.

    For a ufunc that `has_core` dimensions, a row of sizes takes the place of the count.
    """

    def write(f: Function, places: str, count: str, strides: str) -> str:
        function, data = loop.declared(f)
        first, last = (f.let(f"inttoptr i64 {each} to ptr") for each in (places, strides))
        sizes = f.let(f"inttoptr i64 {count} to ptr") if has_core else stack_array(f, "i64", [count])
        flags.clear(f)
        f.do(f"call void {function}(ptr {first}, ptr {sizes}, ptr {last}, ptr {data})")
        return f.let(f"zext i32 {flags.read(f)} to i64")

    @written(write)
    def raised_by(places: int, count: int, strides: int) -> int: ...

    @routine()
    def run(places: int, count: int, strides: int) -> bool:
        raised = raised_by(places, count, strides)
        return (not raised or are_ignored(raised)) and not (may_raise and PyErr_Occurred())

    return run


@cache
def on_scalars(ufunc: np.ufunc, classes: tuple[type, ...]) -> Routine | None:
    """`classes` are those of the operands and the result. It takes a `cell` for the result, and the operands' bits."""
    dtypes = [np.dtype(cls) for cls in classes]
    if (loop := ufunc_loops.find(ufunc, dtypes)) is None:
        return None
    run, count, size = running(loop, dtypes[-1].kind != "f"), ufunc.nin, dtypes[-1].itemsize

    @routine(fails=Fails.DECLINES)
    def apply(out: int, row: int, _: int) -> bool:
        room, places, strides = scratch(_APART // 8 * (count + 1)), scratch(count + 1), scratch(count + 1)
        for k in range(count + 1):
            set_word(room, _APART * k, word(row, 8 * k) if k < count else 0)
            set_word(places, 8 * k, room + _APART * k)
            set_word(strides, 8 * k, 0 if k < count else size)
        is_done = run(places, 1, strides)
        set_word(out, 0, word(room, _APART * count))
        return is_done

    return spread(apply, ["int"] * count)


@cache
def reducing(ufunc: np.ufunc, cls: type) -> Callable[..., bool]:
    """It takes a cell, the bits to start from, and the place, length and stride of a vector."""
    loop = ufunc_loops.find(ufunc, [np.dtype(cls)] * 3)
    assert loop
    run = running(loop, False)

    @routine(fails=Fails.DECLINES)
    def reduce(out: int, start: int, data: Address, count: int, stride: int) -> bool:
        places, strides = scratch(3), scratch(3)
        set_word(out, 0, start)
        for k in range(3):
            set_word(places, 8 * k, data if k == 1 else out)
            set_word(strides, 8 * k, stride if k == 1 else 0)
        most = buffer_size() if _GOES_BY_BUFFERS else count
        while count:
            part = most if most < count else count
            if not (part and run(places, part, strides)):
                return False
            data, count = data + part * stride, count - part
            set_word(places, 8, data)
        return True

    return reduce
