"""Norms and condition numbers, as formulas in operations that have rules."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.autodiff.rules.calls import same_as
from sot.autodiff.rules.table import conjugate


def _axes(x: Any, axis: Any) -> tuple[int, ...]:
    axes = range(x.ndim) if axis is None else axis if type(axis) is tuple else (axis,)
    return tuple(x.g.specialise(each) % x.ndim for each in axes)


def _singular_values(x: Any) -> Any:
    """A second derivative needs them from one call with their vectors."""
    return np.linalg.svd(x, full_matrices=False)[1]


@same_as("linalg.vector_norm")
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    ord, options = x.g.specialise(ord), {"axis": _axes(x, axis), "keepdims": keepdims}
    if ord in (None, "fro", "f", 2):
        return np.sqrt(np.sum(np.real(x * conjugate(x)), **options))
    if abs(ord) == np.inf:
        return (np.max if ord > 0 else np.min)(np.abs(x), **options)
    total = np.sum(np.abs(x) ** ord, **options)
    return total if ord in (0, 1) else total ** (1 / ord)


@same_as("linalg.norm")
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    ord, axes = x.g.specialise(ord), _axes(x, axis)
    if len(axes) == 1 or ord in (None, "fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if ord in (2, -2, "nuc"):
        values = _singular_values(np.moveaxis(x, axes, (-2, -1)))
        result = np.expand_dims(np.sum(values, axis=-1) if ord == "nuc" else values[..., 0 if ord > 0 else -1], axes)
    else:
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        result = (np.max if ord > 0 else np.min)(np.sum(np.abs(x), summed, keepdims=True), compared, keepdims=True)
    return result if keepdims else np.squeeze(result, axes)


@same_as("linalg.matrix_norm")
def matrix_norm(x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


@same_as("linalg.cond")
def cond(x: Any, p: Any = None) -> Any:
    if (p := x.g.specialise(p)) not in (None, 2, -2):
        return matrix_norm(x, ord=p) * matrix_norm(np.linalg.inv(x), ord=p)
    values = _singular_values(x)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
