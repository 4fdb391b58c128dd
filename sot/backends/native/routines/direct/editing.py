"""`delete` and `insert` at one position of a short array."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from sot.backends.native.llvm.vectors import Vec, where
from sot.backends.native.routines.direct.attempts import Attempt, Body
from sot.backends.native.routines.direct.operands import INT, Given, Strided, axis_in, covers, given, integer, option
from sot.graph import Node

#: NumPy copies more elements sooner.
_LARGEST = 1024


def _position(t: Attempt, index: Given, length: Vec, stop: Vec) -> Vec:
    position = t.number(index, INT)
    t.require((position >= -length) & (position < stop))
    return where(position < 0, position + length, position)


def _part(x: Strided, axis: int, start: Vec, length: Vec) -> Strided:
    first = x.at(*[0] * axis, start).data
    return replace(x, data=first, shape=(*x.shape[:axis], length, *x.shape[axis + 1 :]))


def _copy(out: Strided, to: Vec, source: Strided, start: Vec, length: Vec, axis: int) -> None:
    _part(out, axis, to, length).fill(_part(source, axis, start, length))


def delete(node: Node, arr: Any, obj: Any, axis: Any = None) -> Body:
    x, index = given(arr, "biufc"), integer(obj)
    covers(x.ndim == 1 or (x.ndim and axis is not None))
    along = 0 if axis is None else axis_in(axis, x.ndim)

    def body(t: Attempt) -> None:
        source = t.read(x)
        length, zero = source.shape[along], source.size.like(0)
        t.require(source.size <= _LARGEST)
        k = _position(t, index, length, length)
        out = t.result(_part(source, along, zero, length - 1).shape)
        _copy(out, zero, source, zero, k, along)
        _copy(out, k, source, k + 1, length - 1 - k, along)

    return body


def insert(node: Node, arr: Any, obj: Any, values: Any, axis: Any = None) -> Body:
    x, index, item = given(arr, "biufc", 1), integer(obj), given(values, "biufc", 0)
    option(axis, None, 0, -1)
    covers(np.can_cast(item.dtype, x.dtype))

    def body(t: Attempt) -> None:
        source = t.read(x)
        (length,), zero = source.shape, source.size.like(0)
        t.require(length <= _LARGEST)
        k = _position(t, index, length, length + 1)
        out = t.result([length + 1])
        _copy(out, zero, source, zero, k, 0)
        out.at(k).fill(t.read(item))
        _copy(out, k + 1, source, k, length - k, 0)

    return body


ROUTINES: dict[str, Any] = {"delete": delete, "insert": insert}
