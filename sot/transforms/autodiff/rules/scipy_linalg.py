"""Rules for `scipy.linalg`. Each solves with the routine or the factors that the function used."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.ops.builder import array_type
from sot.ops.routines import Routine, routines
from sot.transforms.autodiff.matrices import adjoint, folded, lower, magnitude, rows_less_columns
from sot.transforms.autodiff.rules import linalg
from sot.transforms.autodiff.rules.calls import Call, differentiate_as, rule_for, run_routine
from sot.transforms.autodiff.rules.reductions import times_matrix
from sot.transforms.autodiff.zeros import zero_where

_SYMMETRIC = ("sym", "symmetric", "her", "hermitian", "pos", "positive definite")
#: How many diagonals `solve` reads below and above the main one, if it is told the structure. None is all.
_BANDS = {"diagonal": (0, 0), "tridiagonal": (1, 1), "lower triangular": (None, 0), "upper triangular": (0, None)}


def _band(a: Any, below: int | None, above: int | None) -> Any:
    offset = rows_less_columns(a)
    a = a if below is None else np.where(offset <= below, a, 0)
    return a if above is None else np.where(-offset <= above, a, 0)


def _triangle(a: Any, is_lower: bool, *, is_strict: bool = False) -> Any:
    return _band(a, None, -is_strict) if is_lower else _band(a, -is_strict, None)


def _solved(c: Call, name: str, b: Any, /, **given: Any) -> Any:
    """What is not finite may pass, since the result may not use it."""
    result = run_routine(c.g, f"linalg.{name}", b, b=b, check_finite=False, **given)
    return zero_where(np.all(b == 0, axis=-2, keepdims=True), result)


def _columns(c: Call, b: Any, *arrays: Any) -> list[Any]:
    """Arrays in the shape of a solution, as matrices."""
    return [x[..., None] if c.real(b).ndim == 1 else x for x in arrays]


def _give_side(c: Call, b: Any, by_b: Any) -> None:
    c.give(b, by_b[..., 0] if c.real(b).ndim == 1 else by_b)


def _outer(c: Call, by_b: Any, x: Any) -> Any:
    """The gradient by the matrix of a system, given that by its right side."""
    return times_matrix(c, -by_b, x, factor_is_left=False)


@rule_for(Routine("linalg.solve"))
def solve(c: Call, ct: Any, a: Any, b: Any, **options: Any) -> None:
    structure = c.option(options.get("assume_a"))
    is_lower, is_transposed = (bool(c.option(options.get(name, False))) for name in ("lower", "transposed"))
    if structure not in (*_SYMMETRIC, *_BANDS) and not is_transposed:
        return linalg.solve(c, ct, a, b)
    ct, x = _columns(c, b, ct, c.result())
    if structure in _SYMMETRIC:
        by_b = _solved(c, "solve", ct, a=c.real(a), assume_a=structure, lower=is_lower)
    else:
        matrix = _band(c.real(a), *_BANDS.get(structure, (None, None)))
        by_b = _solved(c, "solve", ct, a=matrix if is_transposed else adjoint(matrix))
    _give_side(c, b, by_b)
    if c.wants(a) and structure in _SYMMETRIC:
        c.give(a, folded(_outer(c, by_b, x), not is_lower))
    elif c.wants(a):
        by_a = _outer(c, by_b, x)
        c.give(a, _band(adjoint(by_a) if is_transposed else by_a, *_BANDS.get(structure, (None, None))))


@rule_for(Routine("linalg.solve_triangular"))
def solve_triangular(c: Call, ct: Any, a: Any, b: Any, **options: Any) -> None:
    is_transposed = c.option(options.get("trans", 0)) not in (0, "N")
    is_lower, is_unit = (bool(c.option(options.get(name, False))) for name in ("lower", "unit_diagonal"))
    ct, x = _columns(c, b, ct, c.result())
    given = {"trans": int(not is_transposed), "lower": is_lower, "unit_diagonal": is_unit}
    _give_side(c, b, by_b := _solved(c, "solve_triangular", ct, a=c.real(a), **given))
    if c.wants(a):
        by_a = _outer(c, by_b, x)
        c.give(a, _triangle(adjoint(by_a) if is_transposed else by_a, is_lower, is_strict=is_unit))


@rule_for(Routine("linalg.solve_banded"))
def solve_banded(c: Call, ct: Any, l_and_u: Any, ab: Any, b: Any, **options: Any) -> None:
    (below, above), bands = c.option(l_and_u), c.real(ab)
    if bands.ndim > 2 or ct.ndim > 2:
        raise c.missing("scipy.linalg.solve_banded() of a stack")
    ct, x = _columns(c, b, ct, c.result())
    columns = c.run(np.arange, bands.shape[1])
    rows = columns + c.run(np.arange, -above, below + 1)[:, None]
    is_inside, rows = (rows >= 0) & (rows < bands.shape[1]), np.clip(rows, 0, bands.shape[1] - 1)
    # Each diagonal of the transpose is one of these, shifted by its distance from the main one.
    sources = columns + c.run(np.arange, -below, above + 1)[:, None]
    turned = np.take_along_axis(bands[::-1], np.clip(sources, 0, bands.shape[1] - 1), 1)
    _give_side(c, b, by_b := _solved(c, "solve_banded", ct, l_and_u=(above, below), ab=turned))
    if c.wants(ab):
        c.give(ab, np.where(is_inside, -np.sum(c.times(by_b[rows], x), axis=-1), 0))


@rule_for(Routine("linalg.cho_solve"))
def cho_solve(c: Call, ct: Any, c_and_lower: Any, b: Any, **options: Any) -> None:
    factor, is_lower = c_and_lower
    matrix, is_lower = c.real(factor), bool(c.option(is_lower))
    ct, x = _columns(c, b, ct, c.result())
    _give_side(c, b, by_b := _solved(c, "cho_solve", ct, c_and_lower=(matrix, is_lower)))
    if c.wants(factor):
        low = lower(matrix if is_lower else adjoint(matrix))
        by_low = lower(_outer(c, by_b, adjoint(low) @ x) + adjoint(_outer(c, adjoint(low) @ by_b, x)))
        c.give(factor, by_low if is_lower else adjoint(by_low))


@rule_for(*routines("linalg", "cholesky cho_factor"))
def cholesky(c: Call, ct: Any, a: Any, **options: Any) -> None:
    """Outside its triangle, `cho_factor` leaves what it finds."""
    is_lower, leaves_rest = bool(c.option(options.get("lower", False))), type(ct) is list
    factor, ct = c.real(c.node.outputs[0]), ct[0] if leaves_rest else ct
    low, by_low = (lower(x if is_lower else adjoint(x)) for x in (factor, ct))
    result = lower(adjoint(low) @ by_low, 0.5)
    for _ in range(2):
        result = adjoint(_solved(c, "solve_triangular", result, a=low, lower=True, trans=1))
    result = folded(result, not is_lower)
    if leaves_rest:
        result = result + _triangle(np.where(factor == c.real(a), ct, 0), not is_lower, is_strict=True)
    c.give(a, c.unless_unused(result, ct))


def rows_after(pivots: Any) -> Any:
    """Which row of the matrix LAPACK's exchanges have put in each place."""
    rows = list(range(len(pivots)))
    for k, pivot in enumerate(pivots.tolist()):
        rows[k], rows[pivot] = rows[pivot], rows[k]
    return np.array(rows, np.int64)


def _factors(c: Call, packed: Any, pivots: Any) -> tuple[Any, Any, Any]:
    """The lower and the upper factor, and the order of the rows."""
    if packed.ndim > 2 or packed.shape[0] != packed.shape[1]:
        raise c.missing("the LU factors of a stack, or of a matrix that is not square")
    rows = c.g.invoke(rows_after, pivots, gives=array_type(np.dtype(np.int64), packed.shape[:1]))
    offset = rows_less_columns(packed)
    return np.where(offset > 0, packed, offset == 0), np.where(offset > 0, 0, packed), rows


@rule_for(Routine("linalg.lu_solve"))
def lu_solve(c: Call, ct: Any, lu_and_piv: Any, b: Any, **options: Any) -> None:
    packed, pivots, trans = c.real(lu_and_piv[0]), c.array(lu_and_piv[1]), bool(c.option(options.get("trans", 0)))
    ct, x = _columns(c, b, ct, c.result())
    _give_side(c, b, by_b := _solved(c, "lu_solve", ct, lu_and_piv=(packed, pivots), trans=int(not trans)))
    if c.wants(lu_and_piv[0]):
        low, up, rows = _factors(c, packed, pivots)
        left, right = (x[rows], by_b) if trans else (by_b[rows], x)
        by_low, by_up = -left @ adjoint(up @ right), -(adjoint(low) @ left) @ adjoint(right)
        c.give(lu_and_piv[0], c.unless_unused(np.where(rows_less_columns(packed) > 0, by_low, by_up), ct))


@rule_for(Routine("linalg.lu_factor"))
def lu_factor(c: Call, cts: list[Any], a: Any, **options: Any) -> None:
    packed, ct = c.real(c.node.outputs[0]), cts[0]
    low, up, rows = _factors(c, packed, c.raw(c.node.outputs[1]))
    is_low = rows_less_columns(packed) > 0
    inner = np.where(is_low, adjoint(low) @ np.where(is_low, ct, 0), np.where(is_low, 0, ct) @ adjoint(up))
    inner = _solved(c, "solve_triangular", inner, a=packed, lower=True, trans=1, unit_diagonal=True)
    c.give(a, adjoint(_solved(c, "solve_triangular", adjoint(inner), a=packed))[np.argsort(rows)])


@rule_for(Routine("linalg.expm"))
def expm(c: Call, ct: Any, A: Any) -> None:
    """The derivative along a direction is a corner of the exponential of a matrix with twice the size."""
    matrix = adjoint(c.array(A))
    if matrix.ndim != ct.ndim:
        raise c.missing("scipy.linalg.expm() of anything but matrices")
    size, largest = ct.shape[-1], magnitude(ct)
    # A large direction would cost accuracy in more squarings. A power of two has no derivative, and does not round.
    is_scaled = (largest > 0) & np.isfinite(largest)
    scale = np.exp2(np.frexp(np.where(is_scaled, largest, 1))[1].astype(largest.dtype))
    blocks = c.g.zeros(ct.dtype, [*ct.shape[:-2], 2 * size, 2 * size])
    blocks[..., :size, :size] = matrix
    blocks[..., size:, size:] = matrix
    blocks[..., :size, size:] = ct / scale
    c.give(A, c.unless_unused(run_routine(c.g, "linalg.expm", blocks, A=blocks)[..., :size, size:] * scale, ct))


@rule_for(Routine("linalg.inv"))
def inv(c: Call, ct: Any, a: Any, **options: Any) -> None:
    if c.option(options.get("assume_a")) not in (None, "gen", "general"):
        raise c.missing("scipy.linalg.inv() with assume_a")
    linalg.inv(c, ct, a)


@rule_for(Routine("linalg.det"))
def det(c: Call, ct: Any, a: Any, **options: Any) -> None:
    linalg.det(c, ct, a)


@rule_for(Routine("linalg.norm"))
def norm(c: Call, ct: Any, a: Any, check_finite: Any = True, **options: Any) -> None:
    differentiate_as(c, ct, np.linalg.norm, [a], options)


@rule_for(Routine("linalg.eigvalsh"))
def eigvalsh(c: Call, ct: Any, a: Any, lower: Any = True, check_finite: Any = True) -> None:
    differentiate_as(c, ct, np.linalg.eigvalsh, [a, "L" if c.option(lower) else "U"], {})


@rule_for(Routine("linalg.svdvals"))
def svdvals(c: Call, ct: Any, a: Any, check_finite: Any = True) -> None:
    differentiate_as(c, ct, np.linalg.svdvals, [a], {})
