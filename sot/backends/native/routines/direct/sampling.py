"""`choice`, and the draws that have arrays for parameters, or whose number only the run knows.

Nothing declines once the generator has moved.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from sot.backends.native.llvm.vectors import Local, Vec, i64, where
from sot.backends.native.routines import draws
from sot.backends.native.routines.direct.attempts import Attempt, Body
from sot.backends.native.routines.direct.operands import (
    FLOAT,
    INT,
    Given,
    Strided,
    covers,
    given,
    indices,
    integer,
    option,
    upto,
)
from sot.backends.native.routines.direct.searching import position_in
from sot.backends.native.support import shared
from sot.backends.native.support.draws import CHOOSING, TOLERANCE, Method, agrees_with_numpy, chooses_as_we_do
from sot.graph import Node, ObjectType, Value
from sot.loops.ir.operands import is_array

#: With more, NumPy's overhead no longer shows, and it lets other threads run.
_MOST_VALUES = 512


def _sizes(node: Node, size: Any) -> list[Given]:
    sizes = [] if size is None else list(map(integer, size if type(size) in (list, tuple) else [size]))
    covers(sizes and node.output.array.is_c_contiguous if is_array(node.output) else size is None)
    return sizes


def _result(t: Attempt, sizes: Sequence[Given]) -> Strided:
    return _limited(t, [t.number(size, INT) for size in sizes]).flattened()


def _limited(t: Attempt, shape: Sequence[Vec]) -> Strided:
    count = i64(t.f, 1)
    for size in shape:
        count *= size
        t.require(size.compare("ule", _MOST_VALUES) & (count <= _MOST_VALUES))
    return t.result(shape)


def _draw(t: Attempt, method: Method, generator: Value, out: Strided, parameters: Sequence[Vec]) -> None:
    result, name, kinds, write = method.routine
    arguments = [t.host.object(generator), out.data, *(x.text for x in (*out.shape, *parameters))]
    t.require(Vec(t.f, np.dtype(np.int8), 1, shared.call(t.f, result, name, list(zip(kinds, arguments)), write)).ne(0))


def distribution(node: Node, *args: Any, **kwargs: Any) -> Body:
    draw = draws.parse(node, takes_arrays=True)
    covers(draw and agrees_with_numpy(draw.method))
    assert draw
    if any(map(is_array, draw.parameters)):
        return _one_by_one(node, draw)
    sizes, dtypes = _sizes(node, draw.size), draw.method.distribution.parameter_dtypes

    def body(t: Attempt) -> None:
        out = _result(t, sizes)
        _draw(t, draw.method, draw.generator, out, [t.number(given(x), y) for x, y in zip(draw.parameters, dtypes)])

    return body


def _one_by_one(node: Node, draw: draws.Draw) -> Body:
    """Each element has parameters of its own. NumPy checks them all before its first draw."""
    operands, dtypes = list(map(given, draw.parameters)), draw.method.distribution.parameter_dtypes
    rank = node.output.array.ndim if is_array(node.output) else 0
    sizes = None if draw.size is None else _sizes(node, draw.size)
    covers(all(x.ndim <= rank for x in operands) and (not is_array(node.output) or node.output.array.is_c_contiguous))

    def body(t: Attempt) -> None:
        one, arrays = i64(t.f, 1), list(map(t.read, operands))
        shape = [t.number(size, INT) for size in sizes] if sizes else [one] * rank
        for x in () if sizes else arrays:
            for axis in range(-x.ndim, 0):
                shape[axis] = where(shape[axis].eq(1), x.shape[axis], shape[axis])
        arrays = [_stretched(t, x, shape) for x in arrays]
        out = _limited(t, shape)
        t.require(out.size > 0)
        for count in (one.like(0), one):
            with indices(t.f, shape) as index:
                place = Strided.dense(t.f, out.at(*index).data, out.dtype, [count])
                _draw(t, draw.method, draw.generator, place, [x[index].to(y) for x, y in zip(arrays, dtypes)])

    return body


def _stretched(t: Attempt, x: Strided, shape: Sequence[Vec]) -> Strided:
    for size, wanted in zip(x.shape[::-1], shape[::-1]):
        t.require(size.eq(1) | size.eq(wanted))
    strides = [where(size.eq(1), 0, stride) for size, stride in zip(x.shape, x.strides)]
    return Strided(t.f, x.data, x.dtype, tuple(shape), (*[i64(t.f, 0)] * (len(shape) - x.ndim), *strides))


def choice(node: Node, generator: Any, /, a: Any, size: Any = None, replace: Any = True, p: Any = None) -> Body:
    cls: Any = generator.type.cls if isinstance(generator, Value) and isinstance(generator.type, ObjectType) else None
    covers(cls in CHOOSING and node.fn is vars(cls)["choice"])
    option(replace, True)
    population, sizes, weights = given(a, "biuf"), _sizes(node, size), None if p is None else given(p, "f", 1)
    covers(population.ndim == 1 or integer(a))
    method = Method(cls, CHOOSING[cls][weights is not None])
    covers(agrees_with_numpy(method) and chooses_as_we_do(cls))

    def body(t: Attempt) -> None:
        items = t.read(population)
        count, out = items.shape[0] if items.ndim else items[()].to(INT), _result(t, sizes)
        t.require(count > 0)
        bounds = _cumulative(t, t.read(weights), count) if weights else None
        drawn = t.temporary(FLOAT if bounds else INT, out.shape)
        _draw(t, method, generator, drawn, [] if bounds else [count.like(0), count])
        with upto(out.shape[0]) as k:
            index = position_in(bounds, drawn[k], "right") if bounds else drawn[k]
            out[k] = items[index] if items.ndim else index

    return body


def _cumulative(t: Attempt, weights: Strided, count: Vec) -> Strided:
    t.require(weights.shape[0].eq(count) & (count <= 16 * _MOST_VALUES))
    bounds, total = t.temporary(FLOAT, [count]), Local(count.like(0, FLOAT))
    with t.quietly():
        with upto(count) as k:
            t.require(weights[k] >= 0)
            total.set(total.get() + weights[k].to(FLOAT))
            bounds[k] = total.get()
        t.require(abs(total.get() - 1) < TOLERANCE)
        with upto(count) as k:
            bounds[k] /= total.get()
    return bounds


ROUTINES: dict[str, Any] = defaultdict(lambda: distribution, choice=choice)
