"""Matrix and vector products."""

import itertools
import operator
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np

from sot.graph import Op
from sot.graph.layout import Layout, is_one, shared_order
from sot.ops import views
from sot.ops.builder import Builder, result_type
from sot.ops.calls import call
from sot.ops.creation import allocate, in_order, owned
from sot.ops.degenerate_sizes import stretched_size
from sot.ops.dispatch import lowers
from sot.ops.elementwise import (
    FRESH,
    as_array,
    cast,
    primitive,
    promote,
    repeat_ones,
    same_size,
    settle_ones,
    strong,
    where,
)
from sot.ops.numbers import static
from sot.ops.shapes import axis_indices
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, is_sequence, product, shape_of


@lowers(np.matmul, operator.matmul, behaviour=FRESH)
def matmul(g: Builder, a: Any, b: Any, /) -> Any:
    a, b = strong(g, a), strong(g, b)
    if not shape_of(a) or not shape_of(b):
        raise Unsupported
    dtype = primitive(np.matmul.resolve_dtypes((a.dtype, b.dtype, None))[-1])
    same_size(g, a.shape[-1], b.shape[-min(b.ndim, 2)])
    batch: tuple[Any, ...] = ()
    order: list[int] = []
    if a.ndim > 2 or b.ndim > 2:
        if min(a.ndim, b.ndim) > 2:
            if g.is_exported:
                columns = zip(a.shape[-3::-1], b.shape[-3::-1])
                sizes = [stretched_size(g, pair) for pair in columns][::-1]
                a, b = (repeat_ones(g, x, [*sizes, None, None]) for x in (a, b))
            a, b = (settle_ones(g, x, [(*other.shape[:-2], *x.shape[-2:])]) for x, other in ((a, b), (b, a)))
        batch, order = _batch(g, a, b)
    shape = (*batch, *a.shape[-2:-1], *b.shape[-1:] * (b.ndim > 1))
    kind = result_type(dtype, shape, [*order, *range(len(batch), len(shape))])
    return g.emit(Op.MATMUL, [cast(g, a, dtype), cast(g, b, dtype)], kind)


def _batch(g: Builder, a: Any, b: Any) -> tuple[tuple[Any, ...], list[int]]:
    """The broadcast shape of the leading axes, and the order in which the result has them."""
    rank = max(a.ndim, b.ndim) - 2
    shape: list[Any] = [1] * rank
    for x in (a, b):
        for axis, size in enumerate(x.value.array.shape[:-2], rank - x.ndim + 2):
            if not is_one(size):
                shape[axis] = g.wrap(size) if is_one(shape[axis]) else same_size(g, shape[axis], g.wrap(size))
    orders = [[k + rank - x.ndim + 2 for k in x.value.array.layout.order if k < x.ndim - 2] for x in (a, b)]
    return tuple(shape), list(shared_order(rank, orders))


@cache
def _reports_errors(function: Any) -> bool:
    huge = np.full(2, np.finfo(float).max)
    with np.errstate(over="raise"):
        try:
            function(huge, huge)
        except FloatingPointError:
            return True
    return False


def errors_of(g: Builder, function: Any) -> AbstractContextManager[None]:
    """Whether a product other than `matmul` warns of overflow depends on the version of NumPy."""
    return g.ignoring() if _reports_errors(function) else g.ignoring("over", "under", "invalid")


def _merged(g: Builder, x: Sym, groups: Sequence[int], *, may_warn: bool = False) -> Sym:
    """`x` with runs of axes, of these lengths, made one axis each. The last two are those of a matrix.

    What BLAS warns of depends on the layout, so if it `may_warn`, a copy is in C order like NumPy's.
    """
    sizes = iter(x.shape)
    shape = [product(itertools.islice(sizes, count)) for count in groups]
    if max(groups) <= 1:
        return x if len(shape) == x.ndim else views.reshape(g, x, shape)
    runs = [range(end - count, end) for count, end in zip(groups, itertools.accumulate(groups))]
    order = _order_of_runs(x, runs, may_warn) if g.runs_as_traced else list(range(len(runs)))
    if order == sorted(order):
        return views.reshape(g, in_order(g, x), shape)
    g.reorders = True
    moved = views.transpose(g, x, [axis for k in order for axis in runs[k]])
    merged = views.reshape(g, in_order(g, moved), [shape[k] for k in order])
    return views.transpose(g, merged, [order.index(k) for k in range(len(runs))])


def _order_of_runs(x: Sym, runs: list[range], may_warn: bool) -> list[int]:
    """One in memory that takes no copy, or else one for a copy whose inner loop is long and takes short steps."""
    kind, batch = x.value.array, len(runs) - 2

    def outermost_first(axes: Sequence[int]) -> list[int]:
        depths = [max((depth for depth, axis in enumerate(axes) if axis in run), default=-1) for run in runs]
        return sorted(range(len(runs)), key=depths.__getitem__)

    order = outermost_first(kind.layout.order)
    if order[-1] >= batch and kind.layout == Layout.dense(kind.shape, [axis for k in order for axis in runs[k]]):
        return order
    # A size is a constant only if it is small.
    order = outermost_first([] if may_warn else [k for k in kind.layout.order if type(kind.shape[k]) is not int])
    return [*range(batch), *(k for k in order if k >= batch)]


def contract(g: Builder, a: Sym, b: Sym, batch: int, inner: int) -> Any:
    """Sums over the last `inner` axes of `a` and those of `b` that follow the `batch` axes, which both begin with."""
    rows, columns = a.ndim - batch - inner, b.ndim - batch - inner
    for size, other in zip(a.shape[batch + rows :], b.shape[batch:]):
        same_size(g, size, other)
    shape = (*a.shape[: batch + rows], *b.shape[batch + inner :])
    left, right = ([count] * bool(count or batch) for count in (rows, columns))
    result = matmul(g, _merged(g, a, [*[1] * batch, *left, inner]), _merged(g, b, [*[1] * batch, inner, *right]))
    is_shaped = (left or [1], right or [1]) == ([1], [1])
    return result if is_shaped else views.reshape(g, in_order(g, result), shape)


def _facing(g: Builder, a: Any, b: Any, left: Any, right: Any) -> tuple[Sym, Sym, int]:
    """The operands with these axes moved last in one and first in the other, and how many those are."""
    a, b = as_array(g, a), as_array(g, b)
    left, right = axis_indices(g, left, a.ndim), axis_indices(g, right, b.ndim)
    g.require(len(left) == len(right) > 0)
    orders = (
        [*(k for k in range(a.ndim) if k not in left), *left],
        [*right, *(k for k in range(b.ndim) if k not in right)],
    )
    a, b = (x if order == sorted(order) else views.transpose(g, x, order) for x, order in zip((a, b), orders))
    return a, b, len(left)


def _over(g: Builder, function: Any, a: Any, b: Any, left: Any, right: Any) -> Any:
    """`np.dot` or `np.inner`, which sum over one axis of each."""
    first, second, inner = _facing(g, a, b, left, right)
    if max(first.ndim, second.ndim) <= 2:
        with errors_of(g, function):
            return owned(g, _blas_dot(g, first, second))
    # NumPy takes one product of vectors for each element, which sums in another order and so raises other flags.
    repeats = _reports_errors(function) and promote([first, second]).kind in "fc" and not (g.is_exported or g.gradients)
    with g.ignoring("over", "invalid") if repeats else errors_of(g, function):
        result = owned(g, contract(g, first, second, 0, inner))
    if repeats:
        warn_by_numpy(g, result, function, a, b)
    return result


def warn_by_numpy(g: Builder, result: Sym, function: Any, *args: Any, **kwargs: Any) -> None:
    """Where a result is not finite, NumPy makes the call again for its warnings."""
    with g.when(result.apply(operator.truth, np.isfinite(result).all()).value, False):
        call(g, function, args, kwargs, FRESH, [])


def _blas_dot(g: Builder, a: Sym, b: Sym) -> Any:
    """`np.dot` of vectors and matrices, which takes an operand of one element for a factor, and so sums nothing."""
    is_factor = [all(map(is_one, x.value.array.shape)) for x in (a, b)]
    dtype = promote([a, b])
    if dtype.char not in "fdFD" or not any(is_factor):
        return matmul(g, a, b)
    same_size(g, a.shape[-1], b.shape[0])
    a, b = cast(g, a, dtype), cast(g, b, dtype)
    first, second = (x[(0,) * x.ndim if lone else ...] for x, lone in zip((a, b), is_factor))
    if all(is_factor):
        shape = (1,) * (a.ndim + b.ndim - 2)
        return views.reshape(g, a, shape) * second if shape else first * second
    # For a factor of zero BLAS does nothing, so an infinity gives no NaN.
    factor, other = (first, second) if is_factor[0] else (second, first)
    other = where(g, (factor == 0) & ~np.isfinite(other), 0, other)
    return matmul(g, a, other) if is_factor[0] else matmul(g, other, b)


@lowers(np.dot, np.ndarray.dot, behaviour=FRESH)
def dot(g: Builder, a: Any, b: Any) -> Any:
    a, b = as_array(g, a), as_array(g, b)
    # Newer versions of NumPy warn that this is deprecated.
    g.require(a.ndim < 2 or b.ndim <= 2)
    return _over(g, np.dot, a, b, -1, -min(b.ndim, 2))


@lowers(np.inner)
def inner(g: Builder, a: Any, b: Any, /) -> Any:
    return _over(g, np.inner, a, b, -1, -1)


@lowers(np.tensordot, np.linalg.tensordot)
def tensordot(g: Builder, a: Any, b: Any, /, axes: Any = 2) -> Sym:
    if not is_sequence(axes):
        count = static(g, axes)
        axes = list(range(-count, 0)), list(range(count))
    g.require(len(axes) == 2)
    a, b, inner = _facing(g, a, b, *axes)
    for size, other in zip(a.shape[-inner:], b.shape):
        same_size(g, size, other)
    with errors_of(g, np.dot):
        left = _merged(g, a, [a.ndim - inner, inner], may_warn=True)
        matrix = _blas_dot(g, left, _merged(g, b, [inner, b.ndim - inner], may_warn=True))
    return views.reshape(g, matrix, (*a.shape[:-inner], *b.shape[inner:]))


@lowers(np.vdot)
def vdot(g: Builder, a: Any, b: Any, /) -> Any:
    with errors_of(g, np.vdot):
        return matmul(g, as_array(g, a).reshape(-1).conj(), as_array(g, b).reshape(-1))


@lowers(np.vecdot, np.linalg.vecdot, behaviour=FRESH)
def vecdot(g: Builder, a: Any, b: Any, /, *, axis: Any = -1) -> Any:
    a, b = as_array(g, a), as_array(g, b)
    g.require(type(axis) is int and axis == -1)
    # Which parts of an infinite complex sum are NaN is up to BLAS.
    g.require(min(a.ndim, b.ndim) > 0 and promote([a, b]).char not in "eFD")
    same_size(g, a.shape[-1], b.shape[-1])
    return (a * b).sum(-1, promote([a, b]))


lowers(np.linalg.matmul)(lambda g, x1, x2, /: matmul(g, x1, x2))


@lowers(np.outer, behaviour=FRESH)
def outer(g: Builder, a: Any, b: Any) -> Any:
    return ufunc_outer(g, np.multiply, as_array(g, a).reshape(-1), as_array(g, b).reshape(-1))


@lowers(np.ufunc.outer)
def ufunc_outer(g: Builder, ufunc: np.ufunc, a: Any, b: Any, /) -> Any:
    a, b = as_array(g, a), as_array(g, b)
    g.require(ufunc.nin == 2 and not ufunc.signature)
    return ufunc(a[(..., *[None] * b.ndim)], b)


@lowers(np.cross)
def cross(g: Builder, a: Any, b: Any) -> Any:
    a, b = as_array(g, a), as_array(g, b)
    dtype = promote([a, b])
    g.require(min(a.ndim, b.ndim) > 0 and dtype.kind in "ifc")
    g.require((a.shape[-1] == 3) & (b.shape[-1] == 3))
    a, b = cast(g, a, dtype), cast(g, b, dtype)
    parts = [a[..., i] * b[..., j] - a[..., j] * b[..., i] for i, j in ((1, 2), (2, 0), (0, 1))]
    result = allocate(g, [*shape_of(parts[0]), 3], dtype, None)
    for k, values in enumerate(parts):
        result[..., k] = values
    # NumPy's is a view.
    return result[...]
