"""Norms of vectors and matrices, of every order."""

import math
from typing import Any

import numpy as np

from sot.ops.builder import Builder
from sot.ops.decompositions.statistics import axes_of, squared_magnitude
from sot.ops.decompositions.table import decomposes, floats
from sot.ops.numbers import flag


def singular_values(x: Any) -> Any:
    """A second derivative needs them from one call with their vectors."""
    return np.linalg.svd(x, full_matrices=False)[1]


def _extreme(ord: float, sizes: Any, axis: Any, keepdims: Any) -> Any:
    """The largest of no magnitudes is 0. A lower start shares no gradient with magnitudes that are 0."""
    if ord < 0:
        return np.min(sizes, axis, keepdims=keepdims)
    largest = np.max(sizes, axis, keepdims=keepdims, initial=-1)
    return np.where(largest < 0, 0, largest)


@decomposes("linalg.vector_norm")
def vector_norm(g: Builder, x: Any, /, *, axis: Any = None, keepdims: Any = False, ord: Any = 2) -> Any:
    x, ord = floats(g, x), g.specialise(ord)
    axes = axes_of(g, x, axis)
    if ord in (None, "fro", "f", 2):
        return np.sqrt(np.sum(squared_magnitude(x), axes, keepdims=keepdims))
    size = np.abs(x)
    if abs(ord) == math.inf:
        return _extreme(ord, size, axes, keepdims)
    terms = (size != 0).astype(size.dtype) if ord == 0 else size if ord == 1 else size**ord
    total = np.sum(terms, axes, keepdims=keepdims)
    return total if ord in (0, 1) else total ** (1 / ord)


@decomposes("linalg.norm")
def norm(g: Builder, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, ord = floats(g, x), g.specialise(ord)
    axes = axes_of(g, x, axis)
    if len(axes) == 1 or ord in (None, "fro", "f"):
        return vector_norm(g, x, axis=axes, keepdims=keepdims, ord=ord)
    if ord in (2, -2, "nuc"):
        values = singular_values(np.moveaxis(x, axes, (-2, -1)))
        result = np.expand_dims(np.sum(values, axis=-1) if ord == "nuc" else values[..., 0 if ord > 0 else -1], axes)
    else:
        summed, compared = axes if abs(ord) == 1 else axes[::-1]
        result = _extreme(ord, np.sum(np.abs(x), summed, keepdims=True), compared, True)
    return result if flag(keepdims) else np.squeeze(result, axes)


@decomposes("linalg.matrix_norm")
def matrix_norm(g: Builder, x: Any, /, *, keepdims: Any = False, ord: Any = "fro") -> Any:
    return norm(g, x, ord, (-2, -1), keepdims)
