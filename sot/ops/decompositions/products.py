"""Products of tensors."""

import operator
from typing import Any

import numpy as np

from sot.graph.layout import is_one
from sot.ops import einsum as lowering
from sot.ops import products
from sot.ops.builder import Builder
from sot.ops.decompositions.arranging import diagonal
from sot.ops.decompositions.table import decomposes, dtype_named
from sot.ops.elementwise import as_array, cast, promote, same_size
from sot.ops.numbers import static
from sot.ops.sym import is_sequence, shape_of, unwrap

decomposes(operator.imatmul)(products.matmul)
decomposes("linalg.cross")(products.cross)


def _working(g: Builder, operands: Any, dtype: Any = None) -> list[Any]:
    """In their common dtype, with sums of `float16` in single precision."""
    arrays = [as_array(g, x) for x in operands]
    dtype = promote(arrays) if dtype is None else dtype_named(dtype)
    return [cast(g, x, np.dtype(np.float32) if dtype == np.float16 else dtype) for x in arrays]


@decomposes("tensordot linalg.tensordot")
def tensordot(g: Builder, a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = _working(g, [a, b])
    if not is_sequence(axes) and not shape_of(axes):
        axes = range(-static(g, axes), 0), range(static(g, axes))
    left, right = (list(x) if type(x) is range or is_sequence(x) or shape_of(x) else [x] for x in axes)
    return products.tensordot(g, a, b, (left, right)) if left else products.tensordot(g, a[..., None], b[None], 1)


@decomposes("dot ndarray.dot")
def dot(g: Builder, a: Any, b: Any) -> Any:
    a, b = _working(g, [a, b])
    return tensordot(g, a, b, (-1, -min(b.ndim, 2))) if a.ndim and b.ndim else a * b


@decomposes("inner")
def inner(g: Builder, a: Any, b: Any, /) -> Any:
    a, b = _working(g, [a, b])
    return tensordot(g, a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@decomposes("vecdot linalg.vecdot")
def vecdot(g: Builder, a: Any, b: Any, /, *, axis: Any = -1) -> Any:
    a, b = (np.moveaxis(x, axis, -1) for x in _working(g, [a, b]))
    same_size(g, a.shape[-1], b.shape[-1])
    return np.sum(a.conj() * b, -1, a.dtype)


def _on_diagonals(g: Builder, x: Any, term: str) -> lowering.Factor:
    while twice := next((label for label in term if term.count(label) > 1), None):
        first, last = term.index(twice), term.rindex(twice)
        same_size(g, x.shape[first], x.shape[last])
        x, term = diagonal(g, x, 0, first, last), term[:first] + term[first + 1 : last] + term[last + 1 :] + twice
    return x, term


def _without_stretched_axes(g: Builder, factors: list[lowering.Factor]) -> list[lowering.Factor]:
    def is_unit(size: Any) -> bool:
        return is_one(unwrap(size)) or (g.hint(size) == 1 and bool(size == 1))

    long = {label for x, term in factors for label, size in zip(term, x.shape) if not is_unit(size)}
    results = []
    for x, term in factors:
        kept = [label for label, size in zip(term, x.shape) if label not in long or not is_unit(size)]
        results.append((x[(*(slice(None) if label in kept else 0 for label in term), ...)], "".join(kept)))
    return results


@decomposes("einsum")
def einsum(g: Builder, subscripts: Any, /, *operands: Any, optimize: Any = False, dtype: Any = None) -> Any:
    g.require(type(subscripts) is str)
    arrays = _working(g, operands, dtype)
    terms, result = lowering.parse(subscripts, [x.ndim for x in arrays])
    factors = _without_stretched_axes(g, [_on_diagonals(g, x, term) for x, term in zip(arrays, terms)])
    arrays, terms = map(list, zip(*factors))
    factors = list(zip(lowering.matched(g, arrays, terms), terms))
    sizes = {label: g.typical(size) for x, term in factors for label, size in zip(term, x.shape)}
    return lowering.in_pairs(g, factors, result, sizes)
