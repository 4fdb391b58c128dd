"""`matrix @ x` and `y @ matrix` in one pass over a matrix that is too large for the cache."""

from functools import partial
from typing import Any

import numpy as np

from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import BOOL, Local, Vec, counting, i64, prefetch, where
from sot.backends.native.routines.matrices import (
    Job,
    Matrices,
    Product,
    across,
    in_pairs,
    in_units,
    multiply_add,
    read,
    write_only,
)
from sot.backends.native.support import shared
from sot.loops.ir.products import PARTS

#: So many rows are read side by side, and each is asked for so many bytes ahead.
_HEIGHT, _AHEAD = 4, 2048


def multiply(dtype: np.dtype[Any], matrix: Matrices, m: Vec, n: Vec, table: str, *vectors: tuple[str, Vec]) -> Vec:
    """Fills the table as `BothSides` says, and returns whether any result is not finite.

    Each vector is a `ptr` and a stride. That of `x` must be dense.
    """
    f, is_chained, item, (y, stride) = m.f, len(vectors) == 1, m.like(dtype.itemsize), vectors[-1]
    # The product carries the matrix as `a`, `x` as `b` and the table as `c`.
    x, sums = (Matrices(data, m.like(0), n * item, item) for data in (vectors[0][0], table))
    arguments = [*Product(dtype, matrix, x, sums, m.like(1), m, n, n).arguments(), ("ptr", y), stride.argument]

    def write(f: Function, *names: str) -> None:
        address = i64(f, f.let(f"ptrtoint ptr {names[-2]} to i64"))
        f.do(f"ret {_write(Product.of_parameters(f, dtype, names[:-2]), address, i64(f, names[-1]), is_chained)}")

    name = f"sot.{'chained' if is_chained else 'both'}_products.{dtype.name}"
    return Vec(f, BOOL, 1, shared.call(f, "i1", name, arguments, write))


def _write(given: Product, y: Vec, stride: Vec, is_chained: bool) -> Vec:
    m, n, c = given.m, given.n, given.c
    has_failed = Job.run(given, [in_units(m, PARTS), y, stride], m.like(PARTS), partial(_write_part, is_chained))
    suspect = Local(has_failed)
    with m.f.when((~has_failed).text), counting(n.like(0), n) as j:
        write_only(total := in_pairs([read(given, c.at(part, j)) for part in range(PARTS)]), c.at(0, j), None)
        suspect.set(suspect.get() | ~total.isfinite())
    return suspect.get()


def _write_part(is_chained: bool, job: Job) -> Vec:
    """Where `y` is `matrix @ x`, each step adds the rows of the step before, which are still in the cache."""
    product, (share, address, stride), f = job.product, job.numbers, job.chunk.f
    n, lanes = product.n, f.cpu.vector_bytes // product.dtype.itemsize
    a, x, c = (each._replace(along=n.like(product.dtype.itemsize)) for each in (product.a, product.b, product.c))
    sums, dots = c.moved(job.chunk, 0), c.moved(PARTS, 0)
    y = dots if is_chained else x._replace(data=f.let(f"inttoptr {address} to ptr"), along=stride)
    top, lag, suspect = job.chunk * share, _HEIGHT * is_chained, Local(n.like(False, bool))
    bottom, whole = (top + share).intrinsic("smin", product.m), n & -lanes
    with counting(n.like(0), n) as j:
        write_only(product.zero(), sums.at(0, j), None)
    with counting(top, where(top < bottom, bottom + lag, top), _HEIGHT) as i:
        # Rows that are not this part's give way to ones that are, and add nothing.
        leading = [(i + r).intrinsic("smin", bottom - 1) for r in range(_HEIGHT)]
        trailing = [(i + (r - lag)).intrinsic("smax", top).intrinsic("smin", bottom - 1) for r in range(_HEIGHT)]
        factors = [where(row.eq(i + (r - lag)), read(product, y.at(0, row)), 0) for r, row in enumerate(trailing)]
        step = partial(_step, product, x, sums, [a.moved(row, 0) for row in leading])
        added = [(a.moved(row, 0), factor) for row, factor in zip(trailing, factors)]
        for row, many, few in zip(leading, step(added, n.like(0), whole, lanes), step(added, whole, n, 1)):
            write_only(total := across(many) + few, dots.at(0, row), None)
            suspect.set(suspect.get() | ~total.isfinite())
    return suspect.get()


def _step(
    product: Product,
    x: Matrices,
    sums: Matrices,
    rows: list[Matrices],
    added: list[tuple[Matrices, Vec]],
    start: Vec,
    stop: Vec,
    lanes: int,
) -> list[Vec]:
    """Over these columns: adds multiples of some rows to the sums, and returns the products of others with `x`."""
    totals = [Local(product.zero(lanes)) for _ in rows]
    with counting(start, stop, lanes) as j:
        factor = read(product, x.at(0, j), lanes)
        for row, total in zip(rows, totals):
            if lanes > 1:
                prefetch(j.f, row.at(0, j + _AHEAD // product.dtype.itemsize))
            total.set(multiply_add(read(product, row.at(0, j), lanes), factor, total.get()))
        addend = product.zero(lanes)
        for row, weight in added:
            addend = multiply_add(read(product, row.at(0, j), lanes), weight.splat(lanes), addend)
        write_only(read(product, sums.at(0, j), lanes) + addend, sums.at(0, j), None)
    return [total.get() for total in totals]
