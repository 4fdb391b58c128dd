"""Ranges of any step and dtype, and between arrays."""

import math
from typing import Any

import numpy as np

from sot.ops import creation, matrices
from sot.ops.builder import Builder
from sot.ops.decompositions.table import decomposes, dtype_named
from sot.ops.elementwise import as_array, cast, promote
from sot.ops.numbers import flag, item, python, static
from sot.ops.sym import shape_of


@decomposes("arange")
def arange(g: Builder, /, *bounds: Any, dtype: Any = None) -> Any:
    g.require(0 < len(bounds) <= 3 and all(x is not None for x in bounds))
    given = [as_array(g, x) for x in ((0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])]
    dtype = promote([np.int64(0), *given]) if dtype is None else dtype_named(dtype)
    start, stop, step = (cast(g, x, np.dtype(float)) for x in given)
    count = python(g, max, python(g, math.ceil, item(g, (stop - start) / step)), 0)
    # NumPy takes the step to be the difference between the first two elements, as the dtype holds them.
    first, second = cast(g, given[0], dtype), cast(g, given[0] + given[2], dtype)
    return first + cast(g, creation.arange(g, count), dtype) * np.subtract(second, first)


@decomposes("linspace")
def linspace(
    g: Builder, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None, axis: Any = 0
) -> Any:
    ends, (count,) = [as_array(g, start), as_array(g, stop)], creation.new_shape(g, num)
    low, high = (cast(g, x, promote([*ends, np.float64(0)])) for x in ends)
    gaps = python(g, max, count - flag(endpoint), 1)
    step = (high - low) / gaps
    index = creation.arange(g, count, dtype=float)[(..., *[None] * len(shape_of(step)))]
    samples = np.moveaxis(np.where(index == gaps, high, index * step + low), 0, static(g, axis))
    return np.floor(samples) if dtype is not None and dtype_named(dtype).kind in "iu" else samples


@decomposes("indices")
def indices(g: Builder, dimensions: Any, dtype: Any = int, sparse: Any = False) -> Any:
    return matrices.indices(g, dimensions, int, sparse)
