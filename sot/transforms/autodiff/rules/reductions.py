"""Rules for reductions, scans and matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.graph import Op
from sot.graph.layout import is_one
from sot.ops import Sym
from sot.ops.builder import array_type
from sot.ops.numbers import python
from sot.ops.sym import product, shape_of
from sot.transforms.autodiff.cotangents import sizes_of
from sot.transforms.autodiff.emitter import Emitter
from sot.transforms.autodiff.precision import are_many, doubled
from sot.transforms.autodiff.rules.table import RuleContext, conjugate, gradient_of
from sot.transforms.autodiff.zeros import contract, times, zero_where

#: A product of matrices with no more terms than this is quicker term by term than with a check afterwards.
_FEW_TERMS = 64


def with_axes(g: Emitter, x: Any, axes: Sequence[int], rank: int, keepdims: bool) -> Any:
    """The result of a reduction, or its cotangent, in a shape that broadcasts against the input."""
    if keepdims or not shape_of(x):
        return x
    return g.ranked(x, rank - len(axes))[tuple(None if axis in axes else slice(None) for axis in range(rank))]


def positions(g: Emitter, shape: Sequence[Any], axis: int) -> Sym:
    """Each element's index along one axis, in a shape that broadcasts to `shape`."""
    counted = g.emit(Op.IOTA, [], array_type(np.dtype(np.int64), [shape[axis]]))
    return counted[(slice(None), *[None] * (len(shape) - 1 - axis))]  # type: ignore[no-any-return]


def add_along(s: RuleContext, operand: Any, indices: Sym, ct: Any, axis: int) -> None:
    """The rule for taking `indices` along an axis of the operand."""
    key = [indices if a == axis else positions(s.g, indices.shape, a) for a in range(indices.ndim)]
    s.cotangents.scatter(operand, ct, key)


def _products_before(x: Sym) -> Sym:
    """For each element, the product of those before it on the last axis."""
    result = np.ones_like(x)
    result[..., 1:] = np.cumprod(x, axis=-1)[..., :-1]
    return result  # type: ignore[return-value]


def products_of_others(g: Emitter, x: Any, axes: Sequence[int]) -> Any:
    """There is no division, so zeros need no special case, in a second derivative either."""
    order = [*(a for a in range(x.ndim) if a not in axes), *axes]
    moved: Any = np.transpose(x, order)
    kept = moved.shape[: x.ndim - len(axes)]
    rows: Any = g.reshaped(moved, [*kept, product(moved.shape[len(kept) :])])
    others = _products_before(rows) * _products_before(rows[..., ::-1])[..., ::-1]
    return np.transpose(g.reshaped(others, moved.shape), np.argsort(order).tolist())


@gradient_of(Op.REDUCE)
def reduce(s: RuleContext, ct: Any) -> None:
    (x,), attrs = s.node.inputs, s.node.as_reduce
    ufunc, axes, keepdims = attrs.ufunc, attrs.axes, attrs.keepdims
    assert axes is not None
    rank = x.array.ndim
    ct = with_axes(s.g, ct, axes, rank, bool(keepdims))
    if ufunc is np.add:
        s.add(x, ct)
    elif ufunc is np.multiply:
        s.add(x, s.times(ct, conjugate(products_of_others(s.g, s.primal(x), axes))))
    else:
        best = with_axes(s.g, s.primal(s.node.output), axes, rank, bool(keepdims))
        hits = (s.primal(x) == best).astype(ct.dtype)
        s.add(x, among_ties(s, ct, hits, np.sum(hits, axis=tuple(axes), keepdims=True)))


def among_ties(s: RuleContext, ct: Any, hits: Any, ties: Any) -> Any:
    """Shares out the cotangent of an extreme. Nothing equals one that is NaN, so its gradient is NaN too."""
    share = zero_where(ct == 0, ct / ties)
    return times(share, hits) if s.is_below_steep else share * hits


@gradient_of(Op.SCAN)
def scan(s: RuleContext, ct: Any) -> None:
    (x,), ufunc, axis = s.node.inputs, s.node.as_scan.ufunc, s.node.as_scan.axis
    ct = s.spread(ct, x)
    if ufunc is np.add:
        backwards = (*[slice(None)] * axis, slice(None, None, -1))
        is_long = ct.dtype != doubled(ct.dtype) and are_many(s.g, [ct.shape[axis]])
        s.add(x, np.cumsum(ct[backwards], axis=axis, dtype=doubled(ct.dtype) if is_long else None)[backwards])
        return
    values, ct = np.moveaxis(conjugate(s.primal(x)), axis, -1), np.moveaxis(ct, axis, -1)
    if ufunc is np.multiply:
        result = s.times(_passed_back(s, ct, values[..., 1:]), _products_before(values))
    else:
        best = np.moveaxis(s.primal(s.node.output), axis, -1)
        stays, hits = best[..., 1:] == best[..., :-1], values == best
        # Each result is shared among the elements that have equalled it so far.
        ties = np.cumsum(hits, axis=-1)
        ties[..., 1:] = ties[..., 1:] - np.maximum.accumulate(np.where(stays, 0, ties[..., :-1]), axis=-1)
        shares = ct / np.maximum(ties, 1).astype(ct.dtype)
        result = np.where(hits, _passed_back(s, shares, stays.astype(ct.dtype)), 0)
    s.add(x, np.moveaxis(result, -1, axis))


def _passed_back(s: RuleContext, ct: Any, factors: Any) -> Any:
    """Along the last axis and from its end, adds to each element the next one times the factor between them."""
    later, last = s.g.copy(ct), ct.shape[-1] - 1
    with s.g.repeat(python(s.g, max, last, 0)) as k:
        later[..., last - k - 1] = later[..., last - k - 1] + s.times(later[..., last - k], factors[..., last - k - 1])
    return later


def times_matrix(s: RuleContext, ct: Any, factor: Any, *, factor_is_left: bool) -> Any:
    """The product of a cotangent and the transpose of a matrix, where zero wins."""
    turned = np.swapaxes(factor, -1, -2)
    a, b = (turned, ct) if factor_is_left else (ct, turned)
    if is_one(a.shape[-1]):
        return s.times(ct, turned)
    sizes = (*a.shape[-2:], b.shape[-1])
    if all(type(size) is int for size in sizes) and math.prod(sizes) <= _FEW_TERMS:
        left, right = a[..., None], b[..., None, :, :]
        return np.sum(s.times(right, left) if factor_is_left else s.times(left, right), axis=-2)
    # An element of the factor spoils a whole row or column of the product, so a look along the edge finds it.
    edge = (..., slice(1)) if factor_is_left else (..., slice(1), slice(None))
    witness = ... if s.is_below_steep else edge
    return contract(s.g, np.matmul, a, b, witness=witness, is_repeated=s.cotangents.parent is not None)


@gradient_of(Op.MATMUL)
def matmul(s: RuleContext, ct: Any) -> None:
    (a, b), output = s.node.inputs, s.node.output
    a_is_row, b_is_column = a.array.ndim == 1, b.array.ndim == 1
    if a_is_row and b_is_column:
        for x, other in ((a, b), (b, a)):
            if s.wants(x):
                s.add(x, s.times(ct, conjugate(s.primal(other))))
        return
    batch = sizes_of(output)[: len(sizes_of(output)) - 2 + a_is_row + b_is_column]
    ct = s.spread(ct, output)
    ct = ct if ct.value.array.is_dense else s.g.copy(ct)
    ct = ct[..., None] if b_is_column else ct[..., None, :] if a_is_row else ct
    if s.wants(a):
        right = conjugate(s.primal(b))
        result = times_matrix(s, ct, right[:, None] if b_is_column else right, factor_is_left=False)
        s.cotangents.add_summed(a, result[..., 0, :] if a_is_row else result, (*batch, *sizes_of(a)[-2:]))
    if s.wants(b):
        left = conjugate(s.primal(a))
        left = left[None] if a_is_row else left
        if b.array.ndim <= 2 < left.ndim:
            # One large product serves for the sum over the batch.
            left, ct = (s.g.reshaped(x, [product(x.shape[:-1]), x.shape[-1]]) for x in (left, ct))
            batch = ()
        result = times_matrix(s, ct, left, factor_is_left=True)
        s.cotangents.add_summed(b, result[..., 0] if b_is_column else result, (*batch, *sizes_of(b)[-2:]))
