"""The few functions, beyond NumPy's own, that generated source calls."""

from typing import Any

import numpy as np

from sot.graph.types import INT_MAX, INT_MIN, Type, conforms


class Failed(Exception):
    """A check of the graph's own did not hold."""


def check(condition: bool) -> None:
    if not condition:
        raise Failed


def int64(value: Any) -> Any:
    check(type(value) is int and INT_MIN <= value <= INT_MAX)
    return value


def typed(value: Any, expected: Type) -> Any:
    check(conforms(value, expected))
    return value


def index(i: int, size: int) -> int:
    check(-size <= i < size)
    return i + size if i < 0 else i


def span(start: int, step: int, length: int) -> slice:
    stop = start + step * length
    return slice(start, stop if stop >= 0 else None, step) if length else slice(0, 0)


def empty(shape: tuple[int, ...], dtype: Any, order: tuple[int, ...]) -> Any:
    """An array that owns its memory, with its axes in `order` from outermost to innermost."""
    strides, step = [0] * len(shape), np.dtype(dtype).itemsize
    for axis in reversed(order):
        strides[axis], step = step, step * max(shape[axis], 1)
    return np.ndarray(shape, dtype, strides=strides if all(shape) else None)


def with_dtype(array: Any, dtype: Any) -> Any:
    """The array, or a copy of it, with this very object for its dtype."""
    return array if array.dtype is dtype else array.astype(dtype)


def filled(target: Any, source: Any) -> Any:
    np.copyto(target, source, casting="unsafe")
    return target


def scatter(target: Any, source: Any, indices: tuple[Any, ...], ufunc: np.ufunc | None) -> None:
    """Checks every index before the first write."""
    for positions, size in zip(indices, target.shape):
        check(np.size(positions) == 0 or bool(-size <= np.min(positions) and np.max(positions) < size))
    if ufunc is None:
        target[indices] = source
        return
    old = target[indices]
    try:
        ufunc.at(target, indices, source)
    except (FloatingPointError, RuntimeWarning):
        # NumPy raises once it has written, and CPython is about to repeat the call.
        target[indices] = old
        raise
