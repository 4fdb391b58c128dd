"""Work on the segments into which offsets cut the first axis of an array. In a graph each function is one call.

The offsets are int64. They start at 0, never decrease, and end at the length of that axis.
"""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]


def neutral(ufunc: np.ufunc, dtype: np.dtype[Any]) -> Any:
    """The scalar that leaves any other as it is, for a ufunc that `reduce` takes."""
    if ufunc.identity is not None:
        return np.array(ufunc.identity).astype(dtype)[()]
    largest = ufunc in (np.maximum, np.fmax)
    if dtype.kind in "fc":
        return dtype.type(np.nan if ufunc in (np.fmax, np.fmin) else -np.inf if largest else np.inf)
    if dtype.kind == "b":
        return np.bool_(not largest)
    if dtype.kind not in "iu":
        raise ValueError(f"an empty row of {dtype} has no {ufunc.__name__}")
    return dtype.type(np.iinfo(dtype).min if largest else np.iinfo(dtype).max)


def reduce_segments(ufunc: np.ufunc, values: Array, offsets: Array) -> Array:
    """Reduces each segment in the dtype of the values. Unlike `reduceat`, an empty one gives the neutral element."""
    starts, dtype = offsets[:-1], values.dtype.type
    filled = starts < offsets[1:]
    if filled.all():
        result: Array = np.ascontiguousarray(ufunc.reduceat(values, starts, 0, dtype))
    else:
        result = np.full((len(starts), *values.shape[1:]), neutral(ufunc, values.dtype), values.dtype)
        result[filled] = ufunc.reduceat(values, starts[filled], 0, dtype)
    if ufunc is np.add and result.dtype.kind in "fc":
        result += 0  # As in `np.sum`, a sum of negative zeros is 0.0.
    return result


def repeat_segments(items: Array, offsets: Array, total: int) -> Array:
    """Fills each segment with its item. `total` is the last offset, which a trace thus knows without reading it."""
    return items.repeat(offsets[1:] - offsets[:-1], 0)
