"""Calls that sort, search and count."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.onnx import shapes
from sot.onnx.errors import NoForm
from sot.onnx.mappers import floats, integers
from sot.onnx.mappers.indexing import accumulate_at
from sot.onnx.mappers.reductions import extreme, running_sum, some
from sot.onnx.mappers.registry import Call, maps_call
from sot.onnx.opsets import Need
from sot.onnx.tensors import BOOL, FLOAT64, INT32, INT64, UINT64, Tensor, isnan, maximum, minimum, where


def _ranking(x: Tensor, axis: int) -> Tensor:
    g, need = x.g, Need(11, "TopK sorts upwards")
    if 0 in x.shape:
        return x.cast(INT64)
    size = shapes.vector(g, [shapes.dim(x, axis)])
    return g.node("TopK", [x, size], [g.like(x), g.fresh(INT64, x.shape)], need, axis=axis, largest=0)[1]


def order(x: Tensor, axis: int) -> Tensor:
    """A stable `argsort`, with NaN last."""
    if x.dtype.kind != "f":
        return _ranking(x.ordered(), axis)
    by_value = _ranking(where(isnan(x), np.inf, x.widened()), axis)
    return shapes.take_along(by_value, _ranking(shapes.take_along(isnan(x).cast(INT32), by_value, axis), axis), axis)


def in_order(x: Tensor, axis: int) -> Tensor:
    return shapes.take_along(x, order(x, axis), axis)


@maps_call(np.argsort, np.ndarray.argsort)
def argsort(call: Call, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    return order(*call.along(a, axis))


@maps_call(np.sort)
def sort(call: Call, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Tensor:
    """The lowering stands aside in an export."""
    return in_order(*call.along(a, axis))


@maps_call(np.ndarray.sort)
def sort_in_place(call: Call, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> None:
    """The lowering stands aside in an export."""
    call.c.memory.write(call.node.inputs[0], in_order(*call.along(a, axis)))


def _before(a: Tensor, b: Tensor) -> Tensor:
    return (a < b) | (isnan(b) & ~isnan(a)) if a.dtype.kind == "f" else a < b


def search(table: Tensor, values: Tensor, side: str) -> Tensor:
    """`np.searchsorted`, by bisection of all the values at once."""
    g, size = table.g, shapes.dim(table, 0)
    padded = shapes.concat([table, g.const([0], table.dtype)], 0)

    def step(_: Tensor, low: Tensor, high: Tensor) -> Sequence[Tensor]:
        middle = (low + high) / 2
        pivot = shapes.take(padded, middle)
        right = (low < high) & (_before(pivot, values) if side == "left" else ~_before(values, pivot))
        return where(right, middle + 1, low), where(right, high, middle)

    steps = (floats.log((size + 1).cast(FLOAT64)) / np.log(2) + 2).cast(INT64)
    return g.repeat(steps, [shapes.full(bound, shapes.dims(values)) for bound in (g.const(0), size)], step)[0]


def _alike(call: Call, *arrays: Any) -> list[Tensor]:
    tensors = [call.array(x) for x in arrays]
    return [x.cast(np.result_type(*(y.dtype for y in tensors))) for x in tensors]


@maps_call(np.searchsorted, np.ndarray.searchsorted)
def searchsorted(call: Call, a: Any, v: Any, side: str = "left") -> Tensor:
    table, values = _alike(call, a, v)
    return search(table, values, side)


@maps_call(np.digitize)
def digitize(call: Call, x: Any, bins: Any, right: Any = False) -> Tensor:
    """The lowering stands aside in an export."""
    values, edges = _alike(call, x, bins)
    size, side = shapes.dim(edges, 0), "left" if call.constant(right) else "right"
    ends = shapes.concat([edges, call.g.const([0], edges.dtype)], 0)
    falling = shapes.take(ends, 0) > shapes.take(ends, maximum(size - 1, 0))
    found = search(where(falling, shapes.span(edges, 0, size - 1, size, -1), edges), values, side)
    return where(falling, size - found, found)


@maps_call(np.interp)
def interp(call: Call, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Tensor:
    at, xs, ys = (call.array(each, FLOAT64) for each in (x, xp, fp))
    last = shapes.dim(xs, 0) - 1
    call.g.require((last >= 0) & (shapes.dim(ys, 0) == last + 1), "xp and fp are empty or differ in length")
    low = maximum(search(xs, at, "right") - 1, 0)
    (x0, y0), (x1, y1) = ((shapes.take(xs, k), shapes.take(ys, k)) for k in (low, minimum(low + 1, last)))
    slope = (y1 - y0) / (x1 - x0)
    inside = slope * (at - x0) + y0
    inside = where(isnan(inside), where(y0 == y1, y0, slope * (at - x1) + y1), inside)
    below, above = (shapes.take(ys, k) if y is None else call.array(y, FLOAT64) for y, k in ((left, 0), (right, last)))
    inside = where(
        at < shapes.take(xs, 0), below, where(at > shapes.take(xs, last), above, where(at == x0, y0, inside))
    )
    return where(isnan(at) & (last > 0), at, inside)


@maps_call(np.isin)
def isin(call: Call, element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False) -> Tensor:
    """The lowering stands aside in an export."""
    values, table = call.array(element), call.array(test_elements)
    if {values.dtype.kind, table.dtype.kind} == {"i", "u"} and UINT64 in (values.dtype, table.dtype):
        # A float64 would round them. Equal bits are equal numbers unless the top one is set.
        values, table = values.cast(INT64), table.cast(INT64)
        comparable = values >= 0
    else:
        values, table = _alike(call, values, table)
        comparable = ~isnan(values)
    table = in_order(shapes.ravel(table), 0)
    found = (search(table, values, "left") < search(table, values, "right")) & comparable
    return found ^ call.array(invert, BOOL)


@maps_call(np.unique)
def unique(
    call: Call, ar: Any, return_index: Any = False, return_inverse: Any = False, return_counts: Any = False
) -> list[Tensor]:
    g, x = call.g, call.array(ar)
    ranking = order(shapes.ravel(x), 0)
    items, size = shapes.take(shapes.ravel(x), ranking), shapes.dim(ranking, 0)
    places = shapes.arange(size)
    first = (places == 0) | _before(shapes.take(items, maximum(places - 1, 0)), items)
    starts = shapes.positions(first)
    stops = shapes.span(shapes.concat([starts, shapes.vector(g, [size])], 0), 0, 1, shapes.dim(starts, 0))
    inverse = shapes.put_rows(places, ranking, running_sum(first.cast(INT64), 0) - 1)
    extras = [shapes.take(ranking, starts), shapes.reshape(inverse, shapes.dims(x)), stops - starts]
    wanted = call.constant((return_index, return_inverse, return_counts))
    return [shapes.take(items, starts), *(extra for extra, asked in zip(extras, wanted) if asked)]


@maps_call(np.bincount)
def bincount(call: Call, x: Any, /, weights: Any = None, minlength: Any = 0) -> Tensor:
    """The lowering needs an element, and checks every bin again, which a model takes twice as long for."""
    g, bins = call.g, call.array(x, INT64)
    g.require(~some(bins < 0), "a bin is negative")
    size = extreme(shapes.concat([bins + 1, shapes.vector(g, call.sizes(minlength))], 0), [0], largest=True)
    if weights is None or call.dtype.kind != "f":
        values = shapes.full(g.const(1), shapes.dims(bins))
    else:
        g.require(shapes.dim(bins, 0) > 0, "the array is empty, for which NumPy gives integers whatever the weights")
        values = call.array(weights, FLOAT64)
    return accumulate_at(np.add, shapes.full(g.const(0, values.dtype), [size]), maximum(bins, 0), values)


@maps_call(np.flatnonzero)
def flatnonzero(call: Call, a: Any) -> Tensor:
    """The lowering stands aside in an export."""
    return shapes.positions(shapes.ravel(call.array(a, BOOL)))


@maps_call(np.nonzero, np.ndarray.nonzero)
def nonzero(call: Call, a: Any, /) -> list[Tensor]:
    """The lowering stands aside in an export."""
    mask = call.array(a, BOOL)
    if not mask.ndim:
        raise NoForm("for an array with no axes")
    rest, indices = flatnonzero(call, mask), []
    for size in shapes.dims(mask)[:0:-1]:
        rest, index = integers.truncating(rest, size)
        indices.append(index)
    return [rest, *indices[::-1]]
