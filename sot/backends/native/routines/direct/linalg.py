"""`np.linalg` and `polyfit` on small matrices, by the loops that NumPy has around LAPACK.

Those raise the invalid flag where NumPy raises `LinAlgError`. As in NumPy, they work in double precision.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sot.backends.native.llvm.vectors import Local, Vec, i64, where
from sot.backends.native.routines.direct import elimination, gufuncs
from sot.backends.native.routines.direct.attempts import Attempt, Body
from sot.backends.native.routines.direct.operands import (
    FLOAT,
    INT,
    Given,
    Strided,
    covers,
    given,
    indices,
    integer,
    option,
    upto,
)
from sot.backends.native.support import flags, ufunc_loops
from sot.backends.native.support.ufunc_loops import Loop
from sot.graph import Node
from sot.graph.routines import eliminated_order
from sot.loops.ir.operands import dtype_of

#: Beside the work on a matrix of more rows, or a fit to more points, NumPy's own time does not show.
_LARGEST, _MOST_POINTS = 64, 2048

_EPSILON = float(np.finfo(FLOAT).eps)

_lapack = partial(gufuncs.numpys, "numpy.linalg._umath_linalg")


def _matrices(a: Any) -> Given:
    x = given(a, "iufc")
    covers(x.ndim > 1)
    return x


def _double(*dtypes: np.dtype[Any]) -> np.dtype[Any]:
    return np.result_type(FLOAT, *dtypes)


def _read(t: Attempt, x: Given, dtype: np.dtype[Any], *, square: bool = True) -> Strided:
    *_, m, n = t.read(x).shape
    t.require((m > 0) & (m <= _LARGEST) & (m.eq(n) if square else (n > 0) & (n <= _LARGEST)))
    return t.read(x, dtype)


@contextmanager
def _results(t: Attempt, *shapes: Sequence[Vec]) -> Iterator[list[Strided]]:
    """In double precision, which is rounded afterwards if need be."""
    final = [t.result(shape, k) for k, shape in enumerate(shapes)]
    wide = [x if x.dtype == _double(x.dtype) else t.temporary(_double(x.dtype), x.shape) for x in final]
    yield wide
    for x, y in zip(final, wide):
        if x is not y:
            with t.quietly():
                x.fill(y)
                if not x.ndim:
                    flags.pin(t.f, bits := f"i{8 * x.dtype.itemsize}", t.f.let(f"load {bits}, ptr {x.data}"))


def _quickest(node: Node, name: str, lapack: Loop) -> tuple[Loop, int | None]:
    """The loop, and its grain if it is worth sharing."""
    order = eliminated_order(node)
    return (elimination.loop(name, order, lapack), 1) if order else (lapack, None)


def _of_square(name: str, ranks: Sequence[int], node: Node, a: Any) -> Body:
    """Each result has so many axes of the matrix's order."""
    x = _matrices(a)
    dtype = _double(x.dtype)
    lapack = _lapack(name, dtype, *(_double(dtype_of(each)) for each in node.outputs))

    def body(t: Attempt) -> None:
        matrix, (loop, grain) = _read(t, x, dtype), _quickest(node, name, lapack)
        with _results(t, *(matrix.shape[: x.ndim - 2 + rank] for rank in ranks)) as results:
            gufuncs.run(t, loop, [(matrix, 2), *zip(results, ranks)], matrix.shape[-1:], grain)

    return body


def cholesky(node: Node, a: Any, /, *, upper: Any = False) -> Body:
    return _of_square("cholesky_up" if option(upper, False, True) else "cholesky_lo", [2], node, a)


def _symmetric(name: str, ranks: Sequence[int], node: Node, a: Any, UPLO: Any = "L") -> Body:
    return _of_square(f"{name}_{'lo' if option(UPLO, 'L', 'U') == 'L' else 'up'}", ranks, node, a)


def solve(node: Node, a: Any, b: Any) -> Body:
    x, y = _matrices(a), given(b, "iufc")
    covers(y.ndim in (1, 2, x.ndim) or (x.ndim == 2 and y.ndim))
    dtype = _double(x.dtype, y.dtype)
    lapack = _lapack("solve", dtype, dtype, dtype)

    def body(t: Attempt) -> None:
        matrix, right, (loop, grain) = _read(t, x, dtype), t.read(y, dtype), _quickest(node, "solve", lapack)
        columns = right if y.ndim > 1 else right.widened()
        t.require(
            columns.shape[-2].eq(matrix.shape[-1]) & (columns.shape[-1] > 0) & (columns.shape[-1] <= _MOST_POINTS)
        )
        for size, other in zip(matrix.shape[:-2], columns.shape[:-2]):
            t.require(size.eq(other))
        with _results(t, [*(matrix.shape[:-2] or columns.shape[:-2]), *right.shape[-2:]]) as (out,):
            operands = [matrix, columns, out if y.ndim > 1 else out.widened()]
            gufuncs.run(t, loop, [(each, 2) for each in operands], columns.shape[-2:], grain)

    return body


def svd(node: Node, a: Any, full_matrices: Any = True, compute_uv: Any = True) -> Body:
    x, is_full, has_vectors = _matrices(a), option(full_matrices, False, True), option(compute_uv, False, True)
    dtype, name = _double(x.dtype), "svd" + ("_f" if is_full else "_s") * has_vectors
    loop = _lapack(name, dtype, *(_double(dtype_of(each)) for each in node.outputs))

    def body(t: Attempt) -> None:
        matrix = _read(t, x, dtype, square=False)
        *batch, m, n = matrix.shape
        k = m.intrinsic("smin", n)
        _require_finite(t, matrix)
        cores = [[m, m if is_full else k], [k], [n if is_full else k, n]] if has_vectors else [[k]]
        with _results(t, *([*batch, *core] for core in cores)) as results:
            gufuncs.run(t, loop, [(matrix, 2), *zip(results, map(len, cores))], [m, n, k])

    return body


def _require_finite(t: Attempt, x: Strided) -> None:
    """LAPACK prints a complaint about other values, which must not come twice."""
    real = replace(x.widened(), dtype=FLOAT)
    real = replace(real, shape=(*x.shape, i64(t.f, x.dtype.itemsize // 8)), strides=(*x.strides, i64(t.f, 8)))
    with indices(t.f, real.shape) as index:
        t.require(real[index].isfinite())


def pinv(node: Node, a: Any, rcond: Any = None) -> Body:
    x, cutoff = given(a, ndim=2), given(1e-15 if rcond is None else rcond, "f", 0)
    loop, product = _lapack("svd_s", *[FLOAT] * 4), ufunc_loops.find(np.matmul, [FLOAT] * 3)
    covers(dtype_of(node.output) == FLOAT and node.output.array.is_c_contiguous and product)

    def body(t: Attempt) -> None:
        assert product
        matrix = _read(t, x, FLOAT, square=False)
        m, n = matrix.shape
        k = m.intrinsic("smin", n)
        # The strides of an axis of one element would decide which routine of BLAS multiplies.
        t.require(k > 1)
        _require_finite(t, matrix)
        u, s, vt = (t.temporary(FLOAT, shape) for shape in ([m, k], [k], [k, n]))
        gufuncs.run(t, loop, [(matrix, 2), (u, 2), (s, 1), (vt, 2)], [m, n, k])
        with t.quietly(), upto(k) as j:
            is_large = s[j] > t.number(cutoff, FLOAT) * s[0]
            factor = where(is_large, 1 / s[j].unless(~is_large, 1), 0)
            with upto(m) as i:
                u[i, j] *= factor
        gufuncs.run(t, product, [(vt.moved(0), 2), (u.moved(0), 2), (t.result([n, m]), 2)], [n, k, m])

    return body


def qr(node: Node, a: Any, mode: Any = "reduced") -> Body:
    x = given(a, ndim=2)
    option(mode, "reduced")
    reflect, accumulate = _lapack("qr_r_raw", FLOAT, FLOAT), _lapack("qr_reduced", FLOAT, FLOAT, FLOAT)

    def body(t: Attempt) -> None:
        factors = t.copy(_read(t, x, x.dtype, square=False), FLOAT)
        m, n = factors.shape
        scales = t.temporary(FLOAT, [k := m.intrinsic("smin", n)])
        gufuncs.run(t, reflect, [(factors, 2), (scales, 1)], [m, n, k])
        with _results(t, [m, k], [k, n]) as (q, r):
            gufuncs.run(t, accumulate, [(factors, 2), (scales, 1), (q, 2)], [m, n, k])
            with indices(t.f, r.shape) as (i, j):
                r[i, j] = where(j < i, 0, factors[i, j])

    return body


def _lstsq_loop() -> Loop:
    return _lapack("lstsq", *[FLOAT] * 5, np.dtype(np.intc), FLOAT)


def _least_squares(t: Attempt, a: Strided, b: Strided, rcond: Vec, x: Strided, residuals: Strided, s: Strided) -> Vec:
    """Fills the last three, and returns the rank."""
    cutoff, rank = (Strided(t.f, t.f.alloca("i64"), each, (), ()) for each in (FLOAT, np.dtype(np.intc)))
    cutoff[()], (m, n) = rcond, a.shape
    operands = [(each, each.ndim) for each in (a, b, cutoff, x, residuals, rank, s)]
    gufuncs.run(t, _lstsq_loop(), operands, [m, n, b.shape[1], m.intrinsic("smin", n)])
    return rank[()]


def lstsq(node: Node, a: Any, b: Any, rcond: Any = None) -> Body:
    x, y, cutoff = given(a, ndim=2), given(b), None if rcond is None else given(rcond, ndim=0)
    covers(y.ndim in (1, 2) and dtype_of(node.outputs[0]) == FLOAT)
    _lstsq_loop()

    def body(t: Attempt) -> None:
        m, n = t.read(x).shape
        t.require((m > 0) & (m <= _MOST_POINTS) & (n > 0) & (n <= _LARGEST))
        matrix, right = t.read(x, FLOAT), t.read(y, FLOAT)
        columns = right if y.ndim > 1 else right.widened()
        t.require(columns.shape[0].eq(m) & ((count := columns.shape[1]) > 0) & (count <= _LARGEST))
        _require_finite(t, matrix)
        _require_finite(t, right)
        out, residuals = t.result([n, *right.shape[1:]]), t.temporary(FLOAT, [count])
        rcond = t.number(cutoff, FLOAT) if cutoff else m.intrinsic("smax", n).to(FLOAT) * _EPSILON
        singular = t.result([m.intrinsic("smin", n)], 3)
        rank = _least_squares(t, matrix, columns, rcond, out if y.ndim > 1 else out.widened(), residuals, singular)
        t.result([], 2)[()] = rank
        t.result([where(rank.to(INT).eq(n) & (m > n), count, 0)], 1).fill(residuals)

    return body


def polyfit(node: Node, x: Any, y: Any, deg: Any) -> Body:
    """Least squares for the Vandermonde matrix, with each column scaled to a length of 1."""
    places, heights, degree = given(x, ndim=1), given(y, ndim=1), integer(deg)
    covers(np.float32 not in (places.dtype, heights.dtype))
    _lstsq_loop()

    def body(t: Attempt) -> None:
        f, xs, ys, order = t.f, t.read(places), t.read(heights), t.number(degree, INT) + 1
        (count,), one = xs.shape, i64(f, 1)
        # NumPy would sum a single column in pairs.
        t.require(
            (order > 1) & (order <= _LARGEST) & (order <= count) & (count <= _MOST_POINTS) & ys.shape[0].eq(count)
        )
        powers, rows = t.temporary(FLOAT, [count, order]), t.temporary(FLOAT, [i64(f, 4), count], zeroed=True)
        scales, targets, singular = map(rows.at, range(3))
        with t.quietly():
            with upto(count) as i:
                place, power = xs[i].to(FLOAT) + 0.0, Local(one.like(1, FLOAT))
                targets[i] = ys[i].to(FLOAT) + 0.0
                t.require(place.isfinite() & targets[i].isfinite())
                with upto(order) as k:
                    power.set(power.get() * where(k.eq(0), 1.0, place))
                    powers[i, order - 1 - k] = power.get()
                    scales[order - 1 - k] += power.get() * power.get()
            with upto(order) as k:
                scales[k] = scale = scales[k].sqrt()
                with upto(count) as i:
                    powers[i, k] /= scale
        out, rcond = t.result([order], is_view=True), count.to(FLOAT) * _EPSILON
        rank = _least_squares(t, powers, targets.widened(), rcond, out.widened(), rows.at(3), singular)
        t.require(rank.to(INT).eq(order))
        with t.quietly(), upto(order) as k:
            out[k] /= scales[k]

    return body


ROUTINES: dict[str, Any] = {
    "inv": partial(_of_square, "inv", [2]),
    "det": partial(_of_square, "det", [0]),
    "slogdet": partial(_of_square, "slogdet", [0, 0]),
    "eigh": partial(_symmetric, "eigh", [1, 2]),
    "eigvalsh": partial(_symmetric, "eigvalsh", [1]),
    **{x.__name__: x for x in (cholesky, solve, svd, qr, pinv, lstsq, polyfit)},
}
