"""Rules for the eigenvalues and eigenvectors of matrices that need not be symmetric."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.ops.eigenvalues import AlwaysComplex
from sot.transforms.autodiff.matrices import adjoint, magnitude, quotient, rows_less_columns
from sot.transforms.autodiff.rules.calls import Call, rule_for
from sot.transforms.autodiff.rules.table import conjugate


@rule_for("linalg.eig", AlwaysComplex(np.linalg.eig))
def eig(c: Call, cts: list[Any], a: Any) -> None:
    c.give(a, _gradient(c, c.array(a), c.result(0), c.result(1), *cts))


@rule_for("linalg.eigvals", AlwaysComplex(np.linalg.eigvals))
def eigvals(c: Call, ct: Any, a: Any) -> None:
    """With its vectors, LAPACK may round the values otherwise, so each is matched with the nearest."""
    matrix, values = c.array(a), c.result()
    kind = np.result_type(matrix.dtype, np.complex64)
    found, vectors = np.linalg.eig(c.g.converted(matrix, kind))
    nearest = np.argmin(np.abs(found[..., :, None] - values[..., None, :]), axis=-1)
    _require_apart(c, matrix, values, ct, None)
    c.give(a, _gradient(c, matrix, found, vectors, np.take_along_axis(ct, nearest, -1), None))


def _require_apart(c: Call, matrix: Any, values: Any, by_values: Any, by_vectors: Any) -> None:
    """Values that tie have no derivative unless they count alike, and their vectors have none."""
    eps = np.finfo(values.dtype).eps
    is_tied = np.abs(values[..., None, :] - values[..., :, None]) <= 1e3 * eps * magnitude(matrix)
    matters: Any = False
    if by_values is not None:
        difference = np.abs(by_values[..., None, :] - by_values[..., :, None])
        matters = difference > eps**0.5 * np.abs(by_values[..., None, :])
    if by_vectors is not None:
        matters = matters | np.any(by_vectors != 0, axis=-2, keepdims=True)
    c.g.refuse_if(
        np.any(is_tied & matters & (rows_less_columns(matrix) != 0)),
        "this matrix has tied eigenvalues, and the result tells them or their vectors apart",
        "use np.linalg.eigh if the matrix is symmetric, or a matrix that is off such a point",
    )


def _gradient(c: Call, matrix: Any, values: Any, vectors: Any, by_values: Any, by_vectors: Any) -> Any:
    _require_apart(c, matrix, values, by_values, by_vectors)
    on_diagonal, used = rows_less_columns(matrix) == 0, [x for x in (by_values, by_vectors) if x is not None]
    inner = 0 if by_values is None else np.where(on_diagonal, by_values[..., None, :], 0)
    if by_vectors is not None:
        turned = adjoint(vectors) @ _with_phases(vectors, by_vectors)
        # Each vector keeps a length of 1.
        stretch = np.sum(np.where(on_diagonal, np.real(turned), 0), axis=-2, keepdims=True)
        gaps = conjugate(values[..., None, :] - values[..., :, None])
        inner = inner + quotient(turned - (adjoint(vectors) @ vectors) * stretch, gaps)
    is_singular = c.g.ranked(np.linalg.slogdet(vectors)[0] == 0, 0)[..., None, None]
    inverse = np.linalg.inv(np.where(is_singular, on_diagonal, vectors))
    is_defective = is_singular | (
        np.max(np.abs(inverse), axis=(-2, -1), keepdims=True) > np.finfo(values.dtype).eps ** -0.4
    )
    c.g.refuse_if(
        np.any(is_defective),
        "this matrix is defective or nearly so, and its eigenvalues have no derivative",
        "use a matrix that is off such a point",
    )
    return c.unless_unused(adjoint(inverse) @ inner @ adjoint(vectors), *used)


def _with_phases(vectors: Any, ct: Any) -> Any:
    """LAPACK turns each complex vector so that its largest element is real."""
    if vectors.dtype.kind != "c":
        return ct
    largest = np.argmax(np.where(np.abs(np.imag(vectors)) <= 8 * np.finfo(vectors.dtype).eps, np.abs(vectors), 0), -2)
    is_largest = rows_less_columns(vectors)[:, :1] == largest[..., None, :]
    turn = np.sum(np.imag(np.conjugate(vectors) * ct), axis=-2, keepdims=True)
    return ct - 1j * np.where(is_largest, turn / np.where(is_largest, np.real(vectors), 1), 0)
