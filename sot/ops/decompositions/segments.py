"""`reduceat` along any axis, as work on segments."""

from typing import Any

import numpy as np

from sot.ops import segments
from sot.ops.builder import Builder
from sot.ops.creation import allocate, arange, axis_index
from sot.ops.decompositions.table import decomposes
from sot.ops.elementwise import as_array, cast


@decomposes("ufunc.reduceat")
def reduceat(g: Builder, ufunc: Any, array: Any, /, indices: Any, axis: Any = 0, dtype: Any = None) -> Any:
    """The stretches may overlap or leave gaps, so they are first laid end to end."""
    a: Any = as_array(g, array)
    starts = cast(g, as_array(g, indices), np.dtype(np.int64))
    axis, dtype = axis_index(g, axis, a.ndim), ufunc.reduce(np.ones((1, 1), a.dtype), dtype=dtype).dtype
    g.require(a.apply(bool, np.all((starts >= 0) & (starts < a.shape[axis]))), "an index of reduceat is out of range")
    stops: Any = allocate(g, starts.shape, starts.dtype, None, a.shape[axis])
    stops[:-1] = starts[1:]
    offsets, total = segments.offsets_of(g, np.maximum(stops - starts, 1))
    positions = segments.repeated(g, starts - offsets[:-1], offsets, total) + arange(g, total)
    return np.moveaxis(segments.reduced(g, ufunc, cast(g, np.moveaxis(a, axis, 0)[positions], dtype), offsets), 0, axis)
