"""Sorts in place, and along an axis so short that a few comparisons do, as for the corners of each cell of a mesh."""

from typing import Any

import numpy as np

from sot.ops.builder import Builder
from sot.ops.calls import Behaviour
from sot.ops.creation import allocate, axis_index
from sot.ops.dispatch import lowers
from sot.ops.elementwise import operand, order_of, where, writable
from sot.ops.sym import Sym, is_array

#: By the length of the axis, the pairs that are put in order one after the other.
_NETWORKS = {2: [(0, 1)], 3: [(0, 1), (1, 2), (0, 1)], 4: [(0, 1), (2, 3), (0, 2), (1, 3), (1, 2)]}
#: For a longer vector, a copy costs more than the call of NumPy's method.
_SHORT = 1024


@lowers(np.sort)
def sort(g: Builder, a: Any, axis: Any = -1) -> Sym:
    g.require(
        g.runs_as_traced and is_array(a) and a.ndim > 1 and operand(g, a).dtype.kind in "iuf" and axis is not None
    )
    axis = axis_index(g, axis, a.ndim)
    g.require(type(length := a.shape[axis]) is int and length in _NETWORKS and isinstance(a.size, Sym))
    if is_float := a.dtype.kind == "f":
        # Which of two zeros comes first is NumPy's to say.
        g.require(not ((a == 0) & np.signbit(a)).any())
    places = [(*[slice(None)] * axis, k) for k in range(length)]
    items = [a[place] for place in places]
    for i, j in _NETWORKS[length]:
        x, y = items[i], items[j]
        is_swapped = (y < x) | np.isnan(x) if is_float else y < x
        items[i], items[j] = where(g, is_swapped, y, x), where(g, is_swapped, x, y)
    result = allocate(g, a.shape, a.dtype, order_of(a))
    for place, item in zip(places, items):
        result[place] = item
    return result


@lowers(np.ndarray.sort, behaviour=Behaviour(writes=(0,), void=True))
def sort_in_place(g: Builder, a: Any, /, axis: Any = -1, **options: Any) -> None:
    g.require(g.runs_as_traced and writable(a).ndim > 0 and a.dtype.kind in "iuf" and axis is not None)
    g.require(all(type(x) is str for x in options.values()))
    g.require(options in ({}, {"kind": "stable"}, {"kind": "mergesort"}))
    g.require(bool(options) or a.ndim > 1 or (g.hint(a.size) or 0) <= _SHORT)
    a[...] = np.sort(a, axis_index(g, axis, a.ndim), **options)
