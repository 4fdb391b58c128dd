"""Formulas on stacks of matrices. They take `Sym`s while a gradient is traced, and arrays while its graph runs."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.ops import Sym


def adjoint(a: Any) -> Any:
    """The conjugate transpose."""
    return np.swapaxes(np.conjugate(a) if a.dtype.kind == "c" else a, -1, -2)


def counted(like: Any, size: Any) -> Any:
    return like.apply(np.arange, size) if isinstance(like, Sym) else np.arange(size)


def may_exceed(size: Any, other: Any) -> bool:
    """True, too, where only the run will tell."""
    exceeds = size > other
    return (isinstance(exceeds, Sym) and exceeds.g.hint(exceeds) is None) or bool(exceeds)


def rows_less_columns(a: Any) -> Any:
    return counted(a, a.shape[-2])[:, None] - counted(a, a.shape[-1])


def lower(a: Any, diagonal: float = 1) -> Any:
    """The lower triangle, with the diagonal scaled."""
    offset = rows_less_columns(a)
    return np.where(offset > 0, a, np.where(offset == 0, a * diagonal, 0))


def folded(symmetric: Any, upper: bool) -> Any:
    """The gradient by a matrix of which only one triangle is read."""
    result = lower(symmetric + adjoint(symmetric), 0.5)
    return adjoint(result) if upper else result


def magnitude(a: Any) -> Any:
    """A norm of each matrix, in a shape that broadcasts against them."""
    return np.sum(np.abs(a), axis=(-2, -1), keepdims=True)


def quotient(numerator: Any, denominator: Any) -> Any:
    """It is 0 where the denominator is."""
    return np.where(denominator == 0, 0, numerator / np.where(denominator == 0, 1, denominator))


def with_complement(basis: Any, ct: Any, size: Any) -> Any:
    """The cotangent of the first columns of an orthogonal matrix, with that of the others, which must follow them."""
    return ct[..., :size] - basis[..., size:] @ (adjoint(ct[..., size:]) @ basis[..., :size])


def eigh_gradient(factors: Any, cts: Any) -> Any:
    """By the symmetric matrix. The term of a pair of equal eigenvalues is left out."""
    (values, vectors), (by_values, by_vectors) = factors, cts
    left = None if by_values is None else vectors * by_values[..., None, :]
    if by_vectors is not None:
        turned = adjoint(vectors) @ by_vectors
        rotation = vectors @ quotient((turned - adjoint(turned)) * 0.5, values[..., None, :] - values[..., :, None])
        left = rotation if left is None else left + rotation
    return left @ adjoint(vectors)


def svd_gradient(factors: Any, cts: Any) -> Any:
    """The terms that would divide by 0 are left out."""
    (u, s, vt), (by_u, by_s, by_vt) = factors, cts
    size, row, column = s.shape[-1], s[..., None, :], s[..., :, None]
    sides = [(u, by_u), (adjoint(vt), None if by_vt is None else adjoint(by_vt))]
    thin = [basis[..., :size] for basis, _ in sides]
    terms = [] if by_s is None else [(thin[0] * by_s[..., None, :]) @ adjoint(thin[1])]
    for k, (basis, ct) in enumerate(sides):
        if ct is None:
            continue
        ct = with_complement(basis, ct, size) if may_exceed(basis.shape[-1], size) else ct
        turned = adjoint(thin[k]) @ ct
        term = thin[k] @ (quotient(turned - adjoint(turned), row - column) * quotient(row, row + column))
        if may_exceed(basis.shape[-2], size):
            term = term + quotient(ct - thin[k] @ turned, row)
        terms.append(thin[0] @ adjoint(term) if k else term @ adjoint(thin[1]))
    return sum(terms[1:], terms[0])


def cofactors(matrix: Any) -> Any:
    """The gradient of the determinant, with no inverse."""
    is_finite = np.isfinite(magnitude(matrix))
    u, s, vt = np.linalg.svd(np.where(is_finite, matrix, rows_less_columns(matrix) == 0))
    others = np.prod(np.where(rows_less_columns(matrix) == 0, 1, s[..., None, :]), axis=-1)
    phase = np.conjugate(np.linalg.det((u @ vt)[..., None, :, :]))[..., None]
    return np.where(is_finite, phase * (u * others[..., None, :]) @ vt, np.nan)


def truncated_inverse_gradient(matrix: Any, ct: Any, rank: Any) -> Any:
    """Of the pseudo-inverse from the `rank` largest singular values. The vectors that are dropped still move."""
    u, s, vt = np.linalg.svd(matrix, full_matrices=False)
    kept = counted(s, s.shape[-1]) + 0.5 < rank[..., 0]
    inverses = np.where(kept, 1 / np.where(kept, s, 1), 0)
    (row, column), (f_row, f_column) = ((x[..., None, :], x[..., :, None]) for x in (s, inverses))
    one_kept = kept[..., None, :] != kept[..., :, None]
    # Divided differences of the function that inverts a singular value or drops it.
    even = np.where(one_kept, (f_row - f_column) / np.where(one_kept, row - column, 1), -f_row * f_column)
    odd = np.where(one_kept, (f_row + f_column) / np.where(one_kept, row + column, 1), f_row * f_column)
    left, right = adjoint(ct) @ adjoint(vt), adjoint(u) @ adjoint(ct)
    turned = adjoint(u) @ left
    inner = (even * (turned + adjoint(turned)) + odd * (turned - adjoint(turned))) * 0.5
    return (u @ inner + (left - u @ turned) * f_row**2) @ vt + (u * f_row**2) @ (right - turned @ vt)
