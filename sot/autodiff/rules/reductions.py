"""Rules for reductions, scans and matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.autodiff.cotangents import sizes_of
from sot.autodiff.emitter import Emitter
from sot.autodiff.rules.table import Step, conjugate, gradient_of
from sot.graph import Op
from sot.graph.layout import is_one
from sot.ops import Sym
from sot.ops.builder import array_type
from sot.ops.numbers import python
from sot.ops.sym import product, shape_of


def with_axes(g: Emitter, x: Any, axes: Sequence[int], rank: int, keepdims: bool) -> Any:
    """The result of a reduction, or its cotangent, in a shape that broadcasts against the input."""
    if keepdims or not shape_of(x):
        return x
    return g.ranked(x, rank - len(axes))[tuple(None if axis in axes else slice(None) for axis in range(rank))]


def positions(g: Emitter, shape: Sequence[Any], axis: int) -> Sym:
    """Each element's index along one axis, in a shape that broadcasts to `shape`."""
    counted = g.emit(Op.IOTA, [], array_type(np.dtype(np.int64), [shape[axis]]))
    return counted[(slice(None), *[None] * (len(shape) - 1 - axis))]  # type: ignore[no-any-return]


def add_along(s: Step, operand: Any, indices: Sym, ct: Any, axis: int) -> None:
    """The rule for taking `indices` along an axis of the operand."""
    key = [indices if a == axis else positions(s.g, indices.shape, a) for a in range(indices.ndim)]
    with s.cotangents.adding_to(operand) as shadow:
        s.g.add(Op.SCATTER, [shadow, ct, *key], [], ufunc=np.add)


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
def reduce(s: Step, ct: Any) -> None:
    (x,), (ufunc, axes, keepdims) = s.node.inputs, map(s.node.attrs.get, ("ufunc", "axes", "keepdims"))
    assert axes is not None
    rank = x.array.ndim
    ct = with_axes(s.g, ct, axes, rank, bool(keepdims))
    if ufunc is np.add:
        s.add(x, ct)
    elif ufunc is np.multiply:
        s.add(x, s.unless_unused(ct, ct * conjugate(products_of_others(s.g, s.primal(x), axes))))
    else:
        best = with_axes(s.g, s.primal(s.node.output), axes, rank, bool(keepdims))
        hits = (s.primal(x) == best).astype(x.array.dtype)
        s.add(x, s.unless_unused(ct, hits * (ct / np.sum(hits, axis=tuple(axes), keepdims=True))))


@gradient_of(Op.SCAN)
def scan(s: Step, ct: Any) -> None:
    g, (x,), ufunc, axis = s.g, s.node.inputs, s.node.attrs["ufunc"], s.node.attrs["axis"]
    ct = s.spread(ct, x)
    if ufunc is np.add:
        backwards = (*[slice(None)] * axis, slice(None, None, -1))
        s.add(x, np.cumsum(ct[backwards], axis=axis)[backwards])
    elif ufunc is np.multiply:
        factors, later = np.moveaxis(conjugate(s.primal(x)), axis, -1), g.copy(np.moveaxis(ct, axis, -1))
        last = later.shape[-1] - 1
        with g.repeat(python(g, max, last, 0)) as k:
            later[..., last - k - 1] = later[..., last - k - 1] + later[..., last - k] * factors[..., last - k]
        s.add(x, np.moveaxis(later * _products_before(factors), -1, axis))
    else:
        records = np.where(s.primal(x) == s.primal(s.node.output), positions(g, ct.shape, axis), 0)
        add_along(s, x, ct.apply(np.ufunc.accumulate, np.maximum, records, axis), ct, axis)


def _product(a: Any, b: Any) -> Any:
    return a * b if is_one(a.shape[-1]) else a @ b


def _times_factor(s: Step, ct: Any, factor: Any, factor_is_left: bool) -> Any:
    """A product that ignores what is not finite in the rows or columns that only an unselected arm of `where` used."""

    def times(matrix: Any) -> Any:
        turned = np.swapaxes(matrix, -1, -2)
        return _product(turned, ct) if factor_is_left else _product(ct, turned)

    def careful() -> Any:
        used = np.any(ct != 0, axis=-1 if factor_is_left else -2, keepdims=True)
        return times(np.where(used | np.isfinite(factor), factor, 0))

    result = times(factor)
    if not s.cotangents.activity.reaches_where(s.node.output):
        return result
    # One such element spoils a whole row or column of the product, so a look along its edge finds it.
    edge = result[..., :1] if factor_is_left else result[..., :1, :]
    return s.g.either(np.all(np.isfinite(edge)), result, careful)


@gradient_of(Op.MATMUL)
def matmul(s: Step, ct: Any) -> None:
    (a, b), output = s.node.inputs, s.node.output
    a_is_row, b_is_column = a.array.ndim == 1, b.array.ndim == 1
    if a_is_row and b_is_column:
        for x, other in ((a, b), (b, a)):
            if s.wants(x):
                s.add(x, s.unless_unused(ct, ct * conjugate(s.primal(other))))
        return
    batch = sizes_of(output)[: len(sizes_of(output)) - 2 + a_is_row + b_is_column]
    ct = s.spread(ct, output)
    ct = ct if ct.value.array.is_dense else s.g.copy(ct)
    ct = ct[..., None] if b_is_column else ct[..., None, :] if a_is_row else ct
    if s.wants(a):
        right = conjugate(s.primal(b))
        result = _times_factor(s, ct, right[:, None] if b_is_column else right, False)
        s.cotangents.add_summed(a, result[..., 0, :] if a_is_row else result, (*batch, *sizes_of(a)[-2:]))
    if s.wants(b):
        left = conjugate(s.primal(a))
        left = left[None] if a_is_row else left
        if b.array.ndim <= 2 < left.ndim:
            # One large product serves for the sum over the batch.
            left, ct = (s.g.reshaped(x, [product(x.shape[:-1]), x.shape[-1]]) for x in (left, ct))
            batch = ()
        result = _times_factor(s, ct, left, True)
        s.cotangents.add_summed(b, result[..., 0] if b_is_column else result, (*batch, *sizes_of(b)[-2:]))
