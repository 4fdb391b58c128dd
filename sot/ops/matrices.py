"""Diagonals, triangles, grids of indices, and matrices that are made of others."""

import itertools
import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from sot.ops import views
from sot.ops.builder import Builder
from sot.ops.creation import allocate, arange, new_shape
from sot.ops.dispatch import lowers
from sot.ops.elementwise import as_array, cast, primitive, same_size, strong, where, writable
from sot.ops.numbers import flag, python, to_index
from sot.ops.shapes import axis_indices
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, is_array, is_sequence, shape_of
from sot.ops.views import Span

_LARGEST_JOINED, _HIGHEST_POWER = 512 * 512, 64


def _rows_and_columns(g: Builder, rows: Any, columns: Any, k: Any) -> tuple[Any, Any]:
    """Two indices that are equal on the `k`th diagonal."""
    n, m = new_shape(g, (rows, rows if columns is None else columns))
    return arange(g, n)[:, None] + to_index(g, k), arange(g, m)[None, :]


@lowers(np.eye)
def eye(g: Builder, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return cast(g, np.equal(*_rows_and_columns(g, N, M, k)), primitive(dtype))


lowers(np.identity)(lambda g, n, dtype=None: eye(g, n, dtype=dtype))


@lowers(np.tri)
def tri(g: Builder, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    return cast(g, np.greater_equal(*_rows_and_columns(g, N, M, k)), primitive(dtype))


def triangle(upper: bool, g: Builder, m: Any, k: Any = 0) -> Sym:
    m = as_array(g, m)
    g.require(m.ndim > 0)
    rows, columns = _rows_and_columns(g, m.shape[-2:][0], m.shape[-1], k)
    return where(g, rows <= columns if upper else rows >= columns, m, m.dtype.type(0))


lowers(np.triu)(partial(triangle, True))
lowers(np.tril)(partial(triangle, False))


def _diagonal_span(g: Builder, rows: Any, columns: Any, offset: Any) -> Span:
    """Where a diagonal lies in a flattened matrix."""
    down, right = python(g, max, -offset, 0), python(g, max, offset, 0)
    length = python(g, max, python(g, min, rows - down, columns - right), 0)
    return Span(down * columns + right, columns + 1, length)


def _diagonal(g: Builder, a: Sym, offset: Any, axis1: Any, axis2: Any) -> Sym:
    axes, offset = axis_indices(g, (axis1, axis2), a.ndim), to_index(g, offset)
    a = views.transpose(g, a, [*(k for k in range(a.ndim) if k not in axes), *axes])
    if not a.value.array.is_c_contiguous:
        a, offset = a.swapaxes(-1, -2), -offset
    g.require(a.value.array.is_c_contiguous)
    *batch, rows, columns = a.shape
    flat = views.reshape(g, a, [*batch, rows * columns])
    return views.along(g, flat, len(batch), _diagonal_span(g, rows, columns, offset))


@lowers(np.diagonal, np.ndarray.diagonal)
def diagonal(g: Builder, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Sym:
    found = _diagonal(g, as_array(g, a), offset, axis1, axis2)
    return views.broadcast_to(g, found, found.shape)


@lowers(np.trace, np.ndarray.trace)
def trace(g: Builder, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return np.diagonal(as_array(g, a), offset, axis1, axis2).sum(-1, dtype)


lowers(np.linalg.diagonal)(lambda g, x, /, *, offset=0: np.diagonal(as_array(g, x), offset, -2, -1))
lowers(np.linalg.trace)(lambda g, x, /, *, offset=0, dtype=None: trace(g, x, offset, -2, -1, dtype))


@lowers(np.diag)
def diag(g: Builder, v: Any, k: Any = 0) -> Sym:
    v, k = as_array(g, v), to_index(g, k)
    if v.ndim == 2:
        return np.diagonal(v, k)  # type: ignore[return-value]
    g.require(v.ndim == 1)
    n = v.shape[0] + python(g, max, k, -k)
    result = allocate(g, (n, n), v.dtype, None, 0)
    span = _diagonal_span(g, n, n, k)
    views.view(g, result.reshape(-1), [Span(span.start, span.step, v.shape[0])])[...] = v
    return result


@lowers(np.fill_diagonal)
def fill_diagonal(g: Builder, a: Any, val: Any) -> None:
    if writable(a).ndim != 2 or is_sequence(val) or shape_of(val):
        raise Unsupported
    # NumPy converts the value even where there is nowhere to put it.
    value, index = cast(g, strong(g, val) if is_array(val) else val, a.dtype), arange(g, python(g, min, *a.shape))
    a[index, index] = value


def open_grid(lines: list[Sym]) -> tuple[Sym, ...]:
    """Each line along an axis of its own."""
    return tuple(
        x[tuple(slice(None) if k == axis else None for k in range(len(lines)))] for axis, x in enumerate(lines)
    )


def full_grid(g: Builder, lines: list[Sym]) -> Sym:
    result = allocate(g, [len(lines), *(x.shape[0] for x in lines)], lines[0].dtype, None)
    for k, line in enumerate(open_grid(lines)):
        result[k] = line
    return result


@lowers(np.indices)
def indices(g: Builder, dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    if not (is_sequence(dimensions) or shape_of(dimensions)) or not (shape := new_shape(g, dimensions)):
        raise Unsupported
    dtype = primitive(dtype)
    # Past what the dtype counts exactly, NumPy's steps wrap or round in ways of their own.
    for n in shape if dtype.itemsize < 4 else ():
        g.require(dtype.kind != "b" and n <= (2048 if dtype.kind == "f" else np.iinfo(dtype).max + 1))
    lines = [cast(g, arange(g, n), dtype) for n in shape]
    return open_grid(lines) if flag(sparse) else full_grid(g, lines)


@lowers(np.ix_)
def ix_(g: Builder, *args: Any) -> tuple[Sym, ...]:
    lines = [as_array(g, x) for x in args]
    if any(x.ndim != 1 or x.dtype.kind not in "iu" for x in lines):
        raise Unsupported
    return open_grid(lines)


def _along_axis(g: Builder, a: Any, index: Any, axis: Any) -> tuple[Any, ...]:
    """The subscript that takes `index` on one axis, and each position on the others."""
    if not is_array(a) or not is_array(index) or index.dtype.kind not in "iu" or index.ndim != a.ndim:
        raise Unsupported
    (k,) = axis_indices(g, [axis], a.ndim)
    return tuple(index if each == k else line for each, line in enumerate(open_grid([arange(g, n) for n in a.shape])))


@lowers(np.take_along_axis)
def take_along_axis(g: Builder, arr: Any, indices: Any, axis: Any) -> Any:
    return arr[_along_axis(g, arr, indices, axis)]


@lowers(np.put_along_axis)
def put_along_axis(g: Builder, arr: Any, indices: Any, values: Any, axis: Any) -> None:
    key = _along_axis(g, arr, indices, axis)
    arr[key] = values


@lowers(np.bincount)
def bincount(g: Builder, x: Any, /, weights: Any = None, minlength: Any = 0) -> Sym:
    if not is_array(x) or x.ndim != 1 or x.dtype.kind not in "iu" or g.hint(x.size) in (None, 0):
        raise Unsupported
    g.require(np.can_cast(x.dtype, np.intp))
    amounts, (least,) = np.intp(1) if weights is None else as_array(g, weights), new_shape(g, [minlength])
    if weights is not None:
        g.require(amounts.ndim == 1 and amounts.dtype.kind != "c")
        same_size(g, amounts.size, x.size)
        amounts = cast(g, amounts, np.dtype(float))
    g.require(to_index(g, x.min()) >= 0)
    counts = allocate(g, [python(g, max, to_index(g, x.max()) + 1, least)], amounts.dtype, None, 0)
    with g.ignoring("over", "invalid"):
        np.add.at(counts, x, amounts)
    return counts


@lowers(np.kron)
def kron(g: Builder, a: Any, b: Any) -> Any:
    g.require(g.runs_as_traced and is_array(a) and is_array(b) and 0 < a.ndim == b.ndim <= 2)
    g.require(all(x.value.array.is_c_contiguous or (x.size > 1) is True for x in (a, b)))
    pairs = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * b.ndim]
    return pairs.reshape([m * n for m, n in zip(a.shape, b.shape)])


@lowers(np.block)
def block(g: Builder, arrays: Any) -> Any:
    """Of rows of matrices. For a large result, NumPy chooses another order in memory unless they are in C's."""
    g.require(g.runs_as_traced and type(arrays) is list and {*map(type, arrays)} == {list} and all(arrays))
    blocks = [x for row in arrays for x in row]
    g.require(all(is_array(x) and x.ndim == 2 for x in blocks) and len({x.dtype for x in blocks}) == 1)
    if not all(x.value.array.is_c_contiguous for x in blocks):
        size = sum(x.size for x in blocks)
        g.require(g.hint(size) is not None and size <= _LARGEST_JOINED)
    return np.concatenate([np.concatenate(row, 1) for row in arrays])


@lowers(np.linalg.matrix_power)
def matrix_power(g: Builder, a: Any, n: Any) -> Any:
    """By NumPy's sequence of products, for a small constant."""
    g.require(g.runs_as_traced and is_array(a) and a.ndim == 2 and type(n) is int and 1 < n <= _HIGHEST_POWER)
    same_size(g, *a.shape)
    if n == 3:
        return a @ a @ a
    squares = itertools.accumulate(range(n.bit_length() - 1), lambda x, _: x @ x, initial=a)
    return reduce(operator.matmul, (x for bit, x in enumerate(squares) if n >> bit & 1))
