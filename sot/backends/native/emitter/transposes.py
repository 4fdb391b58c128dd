"""Turns columns into rows, a square of registers at a time."""

from functools import partial

import numpy as np

from sot.backends.native import elements
from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Vec, counting, i64, offset, prefetch, where
from sot.backends.native.support import shared


def transpose(itemsize: int, target: str, source: str, *numbers: Vec) -> None:
    """The numbers are the bytes from one row of the target to the next, and then as for `Fn.TRANSPOSE`."""
    arguments = [("ptr", target), ("ptr", source), *(x.argument for x in numbers)]
    shared.call(numbers[0].f, "void", f"sot.kernel.transpose.{itemsize}", arguments, partial(_write, itemsize))


def _write(itemsize: int, f: Function, target: str, source: str, *numbers: str) -> None:
    """The last squares overlap those before. Less than one goes element by element."""
    (pitch, gap, rows, columns), dtype = (i64(f, x) for x in numbers), np.dtype(f"i{itemsize}")
    lanes = f.cpu.vector_bytes // itemsize
    has_squares = (rows >= lanes) & (columns >= lanes)
    for side, stop in ((lanes, where(has_squares, columns, 0)), (1, where(has_squares, 0, columns))):
        with counting(stop.like(0), stop, side) as column, counting(rows.like(0), rows, side) as row:
            i, j = row.intrinsic("smin", rows - side), column.intrinsic("smin", columns - side)
            places = [offset(source, (j + k) * gap + i * itemsize) for k in range(side)]
            square = [Vec(f, dtype, side, str(elements.load(f, dtype, place, side))) for place in places]
            for place in places if side > 1 else ():
                prefetch(f, offset(place, gap * (2 * side)), level=2)
            for k, x in enumerate(_turned(square)):
                elements.store(f, dtype, offset(target, (i + k) * pitch + j * itemsize), x.text, side)
    f.do("ret void")


def _turned(square: list[Vec]) -> list[Vec]:
    """Each round interleaves the first half of the vectors with the second."""
    half, lanes = len(square) // 2, len(square)
    orders = [[start + k + side * lanes for k in range(half) for side in (0, 1)] for start in (0, half)]
    for _ in range(lanes.bit_length() - 1):
        square = [a.shuffle(order, b) for a, b in zip(square[:half], square[half:]) for order in orders]
    return square
