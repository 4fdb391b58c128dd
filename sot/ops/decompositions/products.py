"""Products of tensors."""

import itertools
import math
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


#: An operand of `einsum`, with a label for each axis.
_Factor = tuple[Any, str]


def _on_diagonals(g: Builder, x: Any, term: str) -> _Factor:
    while twice := next((label for label in term if term.count(label) > 1), None):
        first, last = term.index(twice), term.rindex(twice)
        same_size(g, x.shape[first], x.shape[last])
        x, term = diagonal(g, x, 0, first, last), term[:first] + term[first + 1 : last] + term[last + 1 :] + twice
    return x, term


def _without_stretched_axes(g: Builder, factors: list[_Factor]) -> list[_Factor]:
    def is_unit(size: Any) -> bool:
        return is_one(unwrap(size)) or (g.hint(size) == 1 and bool(size == 1))

    long = {label for x, term in factors for label, size in zip(term, x.shape) if not is_unit(size)}
    results = []
    for x, term in factors:
        kept = [label for label, size in zip(term, x.shape) if label not in long or not is_unit(size)]
        results.append((x[(*(slice(None) if label in kept else 0 for label in term), ...)], "".join(kept)))
    return results


def _contracted(g: Builder, factors: list[_Factor], wanted: str) -> _Factor:
    """The product of one factor or two, summed over the labels that are not wanted."""
    arrays, terms = [], []
    for k, (x, term) in enumerate(factors):
        others = wanted + "".join(other for j, (_, other) in enumerate(factors) if j != k)
        alone = tuple(axis for axis, label in enumerate(term) if label not in others)
        arrays.append(as_array(g, x.sum(alone, x.dtype)) if alone else x)
        terms.append("".join(label for label in term if label in others))
    labels = "".join(label for label in dict.fromkeys("".join(terms)) if label in wanted)
    return as_array(g, lowering.sum_of_products(g, arrays, terms, labels)), labels


@decomposes("einsum")
def einsum(g: Builder, subscripts: Any, /, *operands: Any, optimize: Any = False, dtype: Any = None) -> Any:
    """Two operands at a time: next, those whose product saves the most memory."""
    g.require(type(subscripts) is str)
    arrays = _working(g, operands, dtype)
    terms, result = lowering.parse(subscripts, [x.ndim for x in arrays])
    factors = _without_stretched_axes(g, [_on_diagonals(g, x, term) for x, term in zip(arrays, terms)])
    arrays, terms = map(list, zip(*factors))
    factors = list(zip(lowering.matched(g, arrays, terms), terms))
    sizes = {label: g.typical(size) for x, term in factors for label, size in zip(term, x.shape)}

    def wanted(pair: tuple[int, ...]) -> str:
        return result + "".join(term for k, (_, term) in enumerate(factors) if k not in pair)

    def growth(pair: tuple[int, ...]) -> int:
        first, second = ({*factors[k][1]} for k in pair)
        made, *used = (
            math.prod(map(sizes.__getitem__, x)) for x in ((first | second) & {*wanted(pair)}, first, second)
        )
        return int(made - sum(used))

    while len(factors) > 2:
        pair = min(itertools.combinations(range(len(factors)), 2), key=growth)
        made = _contracted(g, [factors[k] for k in pair], wanted(pair))
        factors = [made, *(factor for k, factor in enumerate(factors) if k not in pair)]
    x, labels = _contracted(g, factors, result)
    return np.transpose(x, [labels.index(label) for label in result])
