"""Rules for the solvers, inverses and triangular factors of `np.linalg`. Most take stacks of matrices."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.graph import ArrayType, Op, Value
from sot.graph.layout import is_one
from sot.ops import Sym
from sot.ops.decompositions.norms import matrix_norm, singular_values
from sot.ops.elementwise import as_array
from sot.ops.numbers import python
from sot.ops.signals import Unsupported
from sot.ops.sym import product
from sot.transforms.autodiff.emitter import pick
from sot.transforms.autodiff.matrices import (
    adjoint,
    cofactors,
    counted,
    folded,
    lower,
    magnitude,
    may_exceed,
    rows_less_columns,
    truncated_inverse_gradient,
    with_complement,
)
from sot.transforms.autodiff.rules.calls import Call, rule_for, same_as
from sot.transforms.autodiff.rules.reductions import times_matrix
from sot.transforms.autodiff.rules.spectral import require_any_complement
from sot.transforms.autodiff.rules.table import conjugate
from sot.transforms.autodiff.singularities import function_name
from sot.transforms.autodiff.ties import TIE
from sot.transforms.autodiff.zeros import zero_where


def _per_matrix(c: Call, x: Any) -> Any:
    return c.g.ranked(x, 0)[..., None, None]


def _or_identity(is_singular: Any, matrix: Any) -> Any:
    return np.where(is_singular, rows_less_columns(matrix) == 0, matrix)


@rule_for("linalg.solve")
def solve(c: Call, ct: Any, a: Any, b: Any) -> None:
    matrix, x = c.array(a), c.result()
    is_vector = x.ndim == matrix.ndim - 1 and c.array(b).ndim == 1
    ct, x = (ct[..., None], x[..., None]) if is_vector else (ct, x)
    by_b = zero_where(np.all(ct == 0, axis=-2, keepdims=True), np.linalg.solve(adjoint(matrix), ct))
    c.give(b, by_b[..., 0] if is_vector else by_b)
    if c.wants(a):
        c.give(a, times_matrix(c, -by_b, conjugate(x), factor_is_left=False))


@rule_for("linalg.inv")
def inv(c: Call, ct: Any, a: Any) -> None:
    c.give(a, c.unless_unused(-adjoint(c.result()) @ ct @ adjoint(c.result()), ct))


@same_as("linalg.tensorinv")
def tensorinv(a: Any, ind: Any = 2) -> Any:
    ind = a.g.specialise(ind)
    inverse = np.linalg.inv(a.g.reshaped(a, [product(a.shape[:ind]), product(a.shape[ind:])]))
    return a.g.reshaped(inverse, [*a.shape[ind:], *a.shape[:ind]])


@same_as("linalg.cond")
def cond(x: Any, p: Any = None) -> Any:
    if (p := x.g.specialise(p)) not in (None, 2, -2):
        return matrix_norm(x.g, x, ord=p) * matrix_norm(x.g, np.linalg.inv(x), ord=p)
    values = singular_values(x)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


@rule_for("linalg.det")
def det(c: Call, ct: Any, a: Any) -> None:
    matrix, determinant = c.array(a), _per_matrix(c, c.result())
    inverse = np.linalg.inv(_or_identity(determinant == 0, matrix))
    is_odd = (determinant == 0) | np.isinf(determinant)
    if c.g.is_nested:
        # The derivative of the product below is a difference of terms that grow with the condition number.
        is_odd |= magnitude(inverse) * magnitude(matrix) > np.finfo(matrix.dtype).eps ** -0.5
    gradient = c.g.rarely(np.any(is_odd), conjugate(determinant) * adjoint(inverse), cofactors, matrix)
    c.give(a, c.times(_per_matrix(c, ct), gradient))


@rule_for("linalg.slogdet")
def slogdet(c: Call, cts: list[Any], a: Any) -> None:
    matrix = c.real(a)
    c.ignore(a)
    if cts[1] is not None:
        is_singular = _per_matrix(c, c.result(0)) == 0
        inverse = np.linalg.inv(_or_identity(is_singular, matrix))
        c.give(a, c.times(_per_matrix(c, cts[1]), np.where(is_singular, np.nan, adjoint(inverse))))


@rule_for("linalg.cholesky")
def cholesky(c: Call, ct: Any, a: Any, /, *, upper: Any = False) -> None:
    low, upper = c.real(c.node.output), bool(c.option(upper))
    low, ct = (adjoint(low), adjoint(ct)) if upper else (low, ct)
    half = np.linalg.solve(adjoint(low), lower(adjoint(low) @ lower(ct), 0.5))
    c.give(a, c.unless_unused(folded(np.linalg.solve(adjoint(low), adjoint(half)), upper), ct))


@rule_for("linalg.qr")
def qr(c: Call, cts: Any, a: Any, mode: Any = "reduced") -> None:
    matrix, mode = c.real(a), c.option(mode)
    if mode not in ("reduced", "complete", "r"):
        raise c.missing(f"np.linalg.qr() with mode={mode!r}")
    (q, r), cts = (np.linalg.qr(matrix), [None, cts]) if mode == "r" else ((c.result(0), c.result(1)), cts)
    by_q, by_r = (np.zeros_like(x) if ct is None else ct for x, ct in zip((q, r), cts))
    size = python(c.g, min, *matrix.shape[-2:])
    if mode == "complete" and may_exceed(matrix.shape[-2], size):
        require_any_complement(c, q, by_q, size)
        q, by_q, r, by_r = q[..., :size], with_complement(q, by_q, size), r[..., :size, :], by_r[..., :size, :]
    is_wide = may_exceed(matrix.shape[-1], size)
    if is_wide:
        rest, by_q = q @ by_r[..., size:], by_q + matrix[..., size:] @ adjoint(by_r[..., size:])
        r, by_r = r[..., :size], by_r[..., :size]
    by_r = adjoint(lower(adjoint(by_r)))
    turned = adjoint(q) @ by_q
    inner = r @ adjoint(by_r) + turned
    motion = q @ lower(inner - adjoint(inner), 0)
    motion = motion + (by_q - q @ turned) if may_exceed(matrix.shape[-2], size) else motion
    regular = _regular_part(c, r, matrix.shape[-2], np.any(by_q != 0, axis=-2) | np.any(by_r != 0, axis=-1))
    gradient = q @ by_r + adjoint(np.linalg.solve(regular, adjoint(motion)))
    gradient = np.concatenate([gradient, rest], axis=-1) if is_wide else gradient
    c.give(a, c.unless_unused(gradient, *cts))


def _regular_part(c: Call, r: Any, rows: Any, is_used: Any) -> Any:
    """From the first column that depends on those before it, the factors are arbitrary, and must not be used.

    The last column of a square `q` follows from the others.
    """
    on_diagonal = rows_less_columns(r) == 0
    is_null = on_diagonal & (np.abs(r) <= TIE * np.finfo(r.dtype).eps * np.sum(np.abs(r), axis=-2, keepdims=True))
    is_arbitrary = np.cumsum(np.any(is_null, axis=-2) & (counted(r, r.shape[-1]) < rows - 1), axis=-1) > 0
    c.g.refuse_if(
        np.any(is_arbitrary & is_used),
        "the columns of this matrix are linearly dependent, so its QR factors have no derivative",
        "leave the dependent columns out",
    )
    return np.where(is_null, 1, r)


@rule_for("linalg.pinv")
def pinv(c: Call, ct: Any, a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = None) -> None:
    c.ignore(rcond, rtol)
    matrix, cutoff = c.array(a), next((c.array(x) for x in (rcond, rtol) if x is not None), 0)
    if hermitian := c.option(hermitian):
        matrix = lower(matrix, 0.5) + adjoint(lower(matrix, 0.5))
    gradient = _through_pseudo_inverse(c, a, matrix, c.result(), ct, _per_matrix(c, cutoff))
    c.give(a, folded(gradient, upper=False) if hermitian else gradient)


@rule_for("linalg.lstsq")
def lstsq(c: Call, cts: list[Any], a: Any, b: Any, rcond: Any = None) -> None:
    if cts[3] is not None:
        raise c.missing("the singular values of np.linalg.lstsq()")
    c.ignore(rcond)
    g, matrix, given, x = c.g, c.array(a), c.array(b), c.result(0)
    by_x, is_vector = np.zeros_like(x) if cts[0] is None else cts[0], given.ndim == 1
    given, x, by_x = (each[:, None] if is_vector else each for each in (given, x, by_x))
    # These are the cutoffs that NumPy and LAPACK take.
    eps = np.finfo(float).eps
    cutoff = eps * python(g, max, *matrix.shape) if rcond is None else c.primal(rcond)
    cutoff = pick((cutoff <= 0) | (cutoff >= 1), eps / 2, cutoff)
    inverse = np.linalg.pinv(matrix, cutoff)
    by_a, by_b = 0, adjoint(inverse) @ by_x
    if c.wants(a):
        by_inverse = times_matrix(c, by_x, conjugate(given), factor_is_left=False)
        by_a = _through_pseudo_inverse(c, a, matrix, inverse, by_inverse, cutoff)
    if cts[1] is not None:
        # There is one for each column, or none.
        weights = g.zeros(cts[1].dtype, [x.shape[1]])
        weights[: cts[1].size] = cts[1]
        by_misfit = c.times(weights, 2 * (given - matrix @ x))
        by_a, by_b = by_a - times_matrix(c, by_misfit, conjugate(x), factor_is_left=False), by_b + by_misfit
    c.give(a, by_a)
    c.give(b, by_b[:, 0] if is_vector else by_b)


def _through_pseudo_inverse(c: Call, a: Any, matrix: Any, p: Any, ct: Any, cutoff: Any) -> Any:
    rank = np.real(np.sum(matrix * np.swapaxes(p, -1, -2), axis=(-2, -1), keepdims=True))
    is_cut = (rank + 0.5 < python(c.g, min, *matrix.shape[-2:])) & (magnitude(ct) != 0)
    if _is_free(c, a):
        c.g.refuse_if(
            np.any(is_cut & (cutoff < 1e4 * np.finfo(float).eps)),
            "this matrix lacks full rank, and its pseudo-inverse jumps when the least change raises the rank",
            "pass an rcond that is well above rounding, such as 1e-10, to hold the rank",
        )
    # At full rank, `p` is an inverse from one side.
    rows, columns = matrix.shape[-2:]
    is_tall = may_exceed(rows, columns)
    usual = -(adjoint(p) @ (ct @ adjoint(p)) if is_tall else (adjoint(p) @ ct) @ adjoint(p))
    if is_tall:
        outside = adjoint(ct) @ (p @ adjoint(p))
        usual = usual + (outside - matrix @ (p @ outside))
    if may_exceed(columns, rows):
        outside = (adjoint(p) @ p) @ adjoint(ct)
        usual = usual + (outside - (outside @ p) @ matrix)
    return c.g.rarely(np.any(is_cut), usual, truncated_inverse_gradient, matrix, ct, rank)


def _is_free(c: Call, x: Any) -> bool:
    """Whether a matrix is plainly made of arguments, one for each element, so that nothing holds its rank down."""
    region, activity = c.cotangents.region, c.cotangents.activity
    if not isinstance(x, Value) or not isinstance(x.type, ArrayType) or not c.wants(x):
        return False
    if (x := region.same(x)) in activity.leaves:
        return x not in region.writes
    node = region.makers.get(x)
    if node is None or x in region.writes:
        return False
    inputs, name = [each for each in node.inputs if c.wants(each)], function_name(node)
    if name in ("multiply", "divide"):
        is_plain = sum(isinstance(each, Value) and isinstance(each.type, ArrayType) for each in node.inputs) == 1
    else:
        is_plain = name in ("add", "negative") or (name == "subtract" and len(inputs) == 1)
    if name:
        long_axes = [sum(not is_one(n) for n in getattr(each.type, "shape", ())) for each in (x, *inputs)]
        return is_plain and len(set(long_axes)) == 1 and all(_is_free(c, each) for each in inputs)
    return node.op in (Op.VIEW, Op.TRANSPOSE, Op.RESHAPE, Op.CAST) and _is_free(c, node.inputs[0])


@same_as("polyfit")
def polyfit(x: Any, y: Any, deg: Any, rcond: Any = None, full: Any = False, w: Any = None, cov: Any = False) -> Any:
    """As in NumPy, each column is scaled to a length of 1 first."""
    if full or cov:
        raise Unsupported
    g = next(each.g for each in (x, y, w) if isinstance(each, Sym))
    x, y = (as_array(g, each) + 0.0 for each in (x, y))
    powers = [np.ones_like(x)]
    for _ in range(int(g.specialise(deg))):
        powers.append(powers[-1] * x)
    matrix, sides = np.stack(powers[::-1], axis=1), y if y.ndim > 1 else y[:, None]
    if w is not None:
        matrix, sides = (each * as_array(g, w)[:, None] for each in (matrix, sides))
    scale = np.sqrt(np.sum(np.abs(matrix) ** 2, axis=0))
    inverse = np.linalg.pinv(matrix / scale, x.size * np.finfo(x.dtype).eps.item() if rcond is None else rcond)
    coefficients = (inverse @ sides) / scale[:, None]
    return coefficients if y.ndim > 1 else coefficients[:, 0]
