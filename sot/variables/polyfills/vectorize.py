"""`np.vectorize` as a plain loop. A side exit resumes it in CPython, so it must behave as the original does."""

from typing import Any

import numpy as np


def _column(x: Any, shape: Any, order: Any) -> Any:
    """The items of a list reach the callback as they are, where an array would give them all one type."""
    if np.isscalar(x):
        return x
    if type(x) in (list, tuple) and np.ndim(x) == 1:
        return x[:]
    return _flat(np.broadcast_to(x, shape).copy(order), order)


def _item(column: Any, position: int) -> Any:
    if type(column) is np.ndarray:
        return column[position].item()
    return column[position % len(column)] if type(column) in (list, tuple) else column


def _flat(array: Any, order: str) -> Any:
    return (array.T if order == "F" else array).reshape(-1)


def vectorized(otypes: Any, cache: Any, order: Any, func: Any, args: Any) -> Any:
    """For numbers and arrays of them, which NumPy would go through in this order."""
    cached = otypes is None and bool(cache)
    if otypes is None:
        if 0 in [np.size(x) for x in args]:
            raise ValueError("cannot call `vectorize` on size 0 inputs unless `otypes` is set")
        sample = func(*[np.asarray(x)[(0,) * np.ndim(x)] for x in args])
        otypes = [np.asarray(x).dtype.char for x in (sample if isinstance(sample, tuple) else (sample,))]
    shape = np.broadcast_shapes(*[np.shape(x) for x in args])
    columns: Any = [_column(x, shape, order) for x in args]
    results = [np.empty(shape, kind if np.dtype(kind).kind in "biufc" else object, order) for kind in otypes]
    flat = [_flat(result, order) for result in results]
    unfit: dict[int, Any] = {}
    if cached:
        _store(flat, unfit, 0, sample)
    for position in range(cached, len(flat[0])):
        _store(flat, unfit, position, func(*[_item(x, position) for x in columns]))
    for number in sorted(unfit):
        flat[number][0] = unfit[number]
    converted = tuple([np.asanyarray(result, dtype=kind) for result, kind in zip(results, otypes)])
    return converted if len(converted) > 1 else converted[0]


def _store(flat: Any, unfit: dict[int, Any], position: int, values: Any) -> None:
    """NumPy converts only after the last call, so the first value of each result that raises is put aside."""
    for number, value in zip(range(len(flat)), tuple(values) if len(flat) > 1 else (values,), strict=True):
        try:
            flat[number][position] = value
        except (OverflowError, TypeError, ValueError):
            unfit.setdefault(number, value)


def input_dimensions(update_sizes: Any, args: Any, input_core_dims: Any) -> Any:
    """The original broadcasts views that reach outside their memory."""
    sizes: dict[str, int] = {}
    leading = []
    for arg, core_dims in zip(args, input_core_dims):
        update_sizes(sizes, arg, core_dims)
        leading.append(arg.shape[: arg.ndim - len(core_dims)])
    return np.broadcast_shapes(*leading), sizes
