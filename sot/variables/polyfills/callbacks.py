"""NumPy's functions that call back from C, or through iterators that cannot be traced, as plain loops.

A side exit resumes these in CPython, so each must behave as the original does for the arguments that it is given.
"""

from typing import Any

import numpy as np


def apply_along_axis(func1d: Any, axis: Any, arr: Any, *args: Any, **kwargs: Any) -> Any:
    array = np.asanyarray(arr)
    axis = np.lib.array_utils.normalize_axis_index(axis, array.ndim)
    lines = np.moveaxis(array, axis, -1)
    outer = lines.shape[:-1]
    count = 1
    for size in outer:
        count *= size
    if not count:
        raise ValueError("Cannot apply_along_axis when any iteration dimensions are 0")
    index = unravelled(0, outer)
    first = np.asanyarray(func1d(lines[index], *args, **kwargs))
    results = np.zeros_like(first, shape=outer + first.shape, subok=not isinstance(first, np.matrix))
    results[index] = first
    for position in range(1, count):
        index = unravelled(position, outer)
        results[index] = np.asanyarray(func1d(lines[index], *args, **kwargs))
    axes = tuple(range(results.ndim))
    return results.transpose(axes[:axis] + axes[len(outer) :] + axes[axis : len(outer)])


def unravelled(position: Any, shape: Any) -> Any:
    index: Any = (...,)
    for size in shape[::-1]:
        position, index = position // size, (position % size, *index)
    return index


def pad(array: Any, pairs: Any, function: Any, /, **kwargs: Any) -> Any:
    padded = np.pad(array, pairs)
    for axis in range(padded.ndim):
        lines = np.moveaxis(padded, axis, -1)
        count = 1
        for size in lines.shape[:-1]:
            count *= size
        for position in range(count):
            function(lines[unravelled(position, lines.shape[:-1])], pairs[axis], axis, kwargs)
    return padded


def fromiter(iter: Any, dtype: Any, count: Any = -1) -> Any:
    items = []
    if count:
        for item in iter:
            items.append(item)
            if len(items) == count:
                break
    return np.fromiter(items, dtype, count)


def under_errstate(func: Any, settings: Any, /, *args: Any, **kwargs: Any) -> Any:
    """What `@np.errstate(...)` makes of a function."""
    given = {} if type(settings._call).__name__ == "_unspecified" else {"call": settings._call}
    kinds = {"divide": settings._divide, "over": settings._over, "under": settings._under, "invalid": settings._invalid}
    with np.errstate(all=settings._all, **kinds, **given):
        return func(*args, **kwargs)


def sections(array: Any, count: Any, axis: Any) -> Any:
    """`np.array_split`, for a positive count."""
    each, extra = divmod(array.shape[axis], count)
    before, pieces = (slice(None),) * axis, []
    for k in range(count):
        start = k * each + min(k, extra)
        pieces.append(array[(*before, slice(start, start + each + (k < extra)))])
    return pieces


def correlated(generator: Any, shape: Any, factor: Any, mean: Any, final: Any, is_view: bool) -> Any:
    """The end of `multivariate_normal`, once its covariance has been checked and taken apart."""
    deviations = generator.standard_normal(shape) @ factor
    return (mean + deviations).reshape(final) if is_view else mean + deviations.reshape(final)
