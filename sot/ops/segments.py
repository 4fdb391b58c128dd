"""`reduceat`, and `repeat` by counts. They stay calls, in the forms that `graph/segments.py` describes.

A model has no such calls, and gathers or scatters instead.
"""

from typing import Any

import numpy as np

from sot.intrinsics.segments import neutral, reduce_segments, repeat_segments
from sot.ops.builder import Builder, array_type
from sot.ops.calls import call
from sot.ops.creation import allocate, arange, axis_index, new_shape
from sot.ops.dispatch import lowers
from sot.ops.elementwise import FRESH, as_array, cast, primitive
from sot.ops.reductions import accumulator
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, is_array, unwrap

_INDEX = np.dtype(np.int64)
#: No sum of smaller counts overflows, for an array that fits in memory.
_MOST_REPEATS = 2**31


def _integers(g: Builder, x: Any) -> Any:
    """A vector that NumPy takes for indices or counts."""
    if not is_array(x) or x.ndim != 1 or x.dtype.kind not in "iu" or not np.can_cast(primitive(x.dtype), _INDEX):
        raise Unsupported
    return cast(g, x, _INDEX)


def _owners(g: Builder, offsets: Any, total: Any) -> Any:
    """For each position, the number of its segment."""
    return np.searchsorted(offsets[1:], arange(g, total), "right")


@lowers(reduce_segments, behaviour=FRESH)
def reduced(g: Builder, ufunc: Any, values: Any, offsets: Any) -> Any:
    dtype, shape = primitive(values.dtype), [offsets.shape[0] - 1, *values.shape[1:]]
    if g.is_exported:
        result = allocate(g, shape, dtype, None, neutral(ufunc, dtype))
        ufunc.at(result, _owners(g, offsets, values.shape[0]), values)
        return result
    return call(g, reduce_segments, [ufunc, values, offsets], {}, FRESH, [array_type(dtype, shape)])


@lowers(repeat_segments, behaviour=FRESH)
def repeated(g: Builder, items: Any, offsets: Any, total: Any) -> Any:
    if g.is_exported:
        return items[_owners(g, offsets, total)]
    kind = array_type(items.dtype, [total, *items.shape[1:]])
    return call(g, repeat_segments, [items, offsets, total], {}, FRESH, [kind])


@lowers(np.ufunc.reduceat, behaviour=FRESH)
def reduceat(g: Builder, ufunc: Any, array: Any, /, indices: Any, axis: Any = 0) -> Any:
    a, starts = as_array(g, array), _integers(g, indices)
    if axis_index(g, axis, a.ndim) or g.is_exported or not (a.ndim == 1 or a.value.array.is_c_contiguous):
        raise Unsupported
    a = cast(g, a, accumulator(ufunc, a, None))
    kind = array_type(a.dtype, [starts.shape[0], *a.shape[1:]])
    return call(g, np.ufunc.reduceat, [ufunc, a, starts], {}, FRESH, [kind])


def offsets_of(g: Builder, counts: Any) -> tuple[Any, Any]:
    """The offsets of segments of these lengths, and the last of them as a size."""
    offsets: Any = allocate(g, [counts.shape[0] + 1], _INDEX, None)
    offsets[0] = 0
    offsets[1:] = np.cumsum(counts)
    return offsets, new_shape(g, offsets[counts.shape[0]])[0]


def repeat_by_counts(g: Builder, a: Sym, repeats: Any, axis: Any) -> Any:
    counts, k = _integers(g, repeats), 0 if axis is None and a.ndim == 1 else axis
    if k is None or axis_index(g, k, a.ndim) or g.is_exported:
        raise Unsupported
    # One count alone would stand for all.
    rows, given = a.shape[0], counts.shape[0]
    if unwrap(rows) is not unwrap(given) and (g.hint(rows) is None or g.hint(given) is None):
        raise Unsupported
    primitive(a.dtype)
    g.require(rows == given)
    bits = np.bitwise_or.reduce(counts)
    g.require(a.apply(bool, (bits >= 0) & (bits < _MOST_REPEATS)), "a number of repeats is negative or huge")
    return repeated(g, a, *offsets_of(g, counts))
