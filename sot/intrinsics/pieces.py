"""`split` and `chunk`, which cut an array, or the rows of a `Ragged`, into views."""

import operator
from typing import Any, TypeVar

import numpy as np

from sot import places
from sot.intrinsics.ragged import Ragged

Array = TypeVar("Array", np.ndarray[Any, Any], Ragged)

#: Up to this many pieces are each a view in the graph, and their number is guarded. More are cut by a loop.
_FEW = 32


def split(x: Array, size: int, axis: int = 0) -> list[Array]:
    """Views of `x` with `size` elements along `axis`; the last may have fewer. An empty axis gives one piece."""
    axis = _checked_axis("split", x, axis)
    return _cut(x, _checked_count("split", "size", size, x.shape[axis]), axis)


def chunk(x: Array, chunks: int, axis: int = 0) -> list[Array]:
    """`split` with a size of `ceil(length / chunks)`, which gives `chunks` views or fewer."""
    axis = _checked_axis("chunk", x, axis)
    chunks = _checked_count("chunk", "chunks", chunks, x.shape[axis])
    return _cut(x, (x.shape[axis] + chunks - 1) // chunks, axis)


def _checked_axis(function: str, x: Array, axis: int) -> int:
    if not (isinstance(x, (np.ndarray, np.generic, Ragged)) or places.is_on_device(x)):
        raise TypeError(f"{function}() returns views of an array, but was given a {type(x).__name__}")
    if x.ndim == 0:
        raise ValueError(f"{function}() needs an array with at least one axis, but was given a 0-d one")
    axis = _integer(function, "axis", axis)
    if not -x.ndim <= axis < x.ndim:
        raise np.exceptions.AxisError(axis, x.ndim, f"{function}()")
    if x.shape[axis] is None:
        raise ValueError(f"{function}() cannot cut axis {axis}, which is ragged; axis 0 cuts by rows")
    return axis % x.ndim


def _checked_count(function: str, name: str, count: int, length: int) -> int:
    count = _integer(function, name, count)
    if count < 1 and length:
        raise ValueError(f"{function}() needs {name} to be at least 1, not {count}")
    return max(count, 1)


def _integer(function: str, name: str, value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise TypeError(f"{function}() needs {name} to be an integer, not a {type(value).__name__}")
    return operator.index(value)


def _cut(x: Array, size: int, axis: int) -> list[Array]:
    if x.shape[axis] == 0:
        return [x[...]]
    count = (x.shape[axis] - 1) // size + 1
    before: Any = (slice(None),) * axis
    numbers = tuple(range(count)) if count <= _FEW else range(count)
    return [x[(*before, slice(k * size, (k + 1) * size))] for k in numbers]
