"""Gaussian elimination with partial pivoting, written out for real matrices of a few rows.

It rounds otherwise than LAPACK, within the same bound. A matrix that is anywhere near singular, or of extreme scale,
goes to LAPACK, so that the same ones raise.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, reduce

from sot.backends.native.llvm.vectors import Vec, where
from sot.backends.native.routines.direct import gufuncs
from sot.backends.native.routines.direct.operands import FLOAT, Strided, upto
from sot.backends.native.support.ufunc_loops import Loop

#: Of a pivot beside the largest entry. And the range of that entry, in which no determinant overflows or underflows.
_LEAST_PIVOT, _RANGE = 2.0**-26, 2.0**200


class _Factors:
    def __init__(self, matrix: Strided, order: int, unless: Callable[[Vec], None]) -> None:
        rows = self.rows = [[matrix[i, j] for j in range(order)] for i in range(order)]
        # As integers, NaNs are the largest.
        largest = reduce(lambda a, b: a.intrinsic("smax", b), (abs(x).bits() for row in rows for x in row)).view(FLOAT)
        unless((largest > 1 / _RANGE) & (largest < _RANGE))
        #: Two rows, and whether they have changed places.
        self.swaps: list[tuple[int, int, Vec]] = []
        for k in range(order):
            for i in range(k + 1, order):
                self.swaps.append((k, i, is_larger := abs(rows[i][k]) > abs(rows[k][k])))
                pairs = [_swapped(is_larger, x, y) for x, y in zip(rows[k], rows[i])]
                rows[k], rows[i] = map(list, zip(*pairs))
            unless(abs(rows[k][k]) > largest * _LEAST_PIVOT)
            for row in rows[k + 1 :]:
                row[k] /= rows[k][k]
                row[k + 1 :] = [x - row[k] * y for x, y in zip(row[k + 1 :], rows[k][k + 1 :])]

    def determinant(self) -> Vec:
        first, *others = (row[k] for k, row in enumerate(self.rows))
        product = math.prod(others, start=first)
        return where(reduce(Vec.__xor__, (swap[2] for swap in self.swaps)), -product, product)

    def solve(self, column: list[Vec]) -> list[Vec]:
        for k, i, is_swapped in self.swaps:
            column[k], column[i] = _swapped(is_swapped, column[k], column[i])
        for i, row in enumerate(self.rows):
            for k in range(i):
                column[i] -= row[k] * column[k]
        for i, row in reversed(list(enumerate(self.rows))):
            for k in range(i + 1, len(row)):
                column[i] -= row[k] * column[k]
            column[i] /= row[i]
        return column


def _swapped(condition: Vec, x: Vec, y: Vec) -> tuple[Vec, Vec]:
    return where(condition, y, x), where(condition, x, y)


def _write(name: str, order: int, lapack: Loop, inner: gufuncs.Inner) -> None:
    f, doubtful, after = inner.f, inner.f.fresh("doubtful"), inner.f.fresh("after")

    def unless(condition: Vec) -> None:
        f.leave_if((~condition).text, doubtful)

    with inner.each() as operands:
        matrix, *_, out = operands
        factors = _Factors(matrix, order, unless)
        if name == "det":
            out[()] = factors.determinant()
        elif name == "inv":
            model = factors.rows[0][0]
            for j in range(order):
                for i, x in enumerate(factors.solve([model.like(i == j) for i in range(order)])):
                    out[i, j] = x
        else:
            with upto(out.shape[1]) as j:
                for i, x in enumerate(factors.solve([operands[1][i, j] for i in range(order)])):
                    unless(x.isfinite())
                    out[i, j] = x
        f.do(f"br label %{after}")
        f.start(doubtful)
        gufuncs.call_once(lapack, operands, out.shape if name == "solve" else matrix.shape[:1])
        f.arrive(after)


def loop(name: str, order: int, lapack: Loop) -> Loop:
    """It stands in for that loop of NumPy's."""
    cores = {"det": "mm,", "inv": "mm,mm", "solve": "mm,mn,mn"}[name]
    return gufuncs.ours(f"{name}{order}", cores, [FLOAT] * len(cores.split(",")), partial(_write, name, order, lapack))
