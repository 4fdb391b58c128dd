"""`np.r_`, `np.c_`, `np.mgrid` and `np.ogrid`, which take their arguments as a subscript."""

from typing import Any

import numpy as np

from sot.ops.builder import Builder
from sot.ops.calls import Behaviour, call
from sot.ops.creation import arange, concatenate
from sot.ops.elementwise import as_array, cast, operand, promote
from sot.ops.matrices import full_grid, open_grid
from sot.ops.result_shapes import Given, Shapes
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, class_of

TRICKS = (np.r_, np.c_, np.mgrid, np.ogrid)


def subscript(g: Builder, trick: Any, key: Any) -> Any:
    try:
        return _grid(g, trick, key) if trick in (np.mgrid, np.ogrid) else _joined(g, trick, key)
    except Unsupported:
        shapes = _open_shapes if trick is np.ogrid and type(key) is tuple else None
        return call(g, trick.__getitem__, [key], {}, Behaviour(fresh=True, shapes=shapes))


def _open_shapes(g: Builder, given: Given) -> Shapes:
    """Each line of an open grid has one element along the other axes, whatever its ends are."""
    axes = range(len(given[0]))
    return [[None if axis == own else 1 for axis in axes] for own in axes]


def _line(g: Builder, key: Any) -> Sym:
    if type(key) is not slice:
        raise Unsupported
    bounds = 0 if key.start is None else key.start, key.stop, 1 if key.step is None else key.step
    if any(class_of(bound) is not int for bound in bounds):
        raise Unsupported
    line: Sym = arange(g, *bounds)
    return line


def _grid(g: Builder, trick: Any, key: Any) -> Any:
    if type(key) is not tuple or not key:
        return _line(g, key)
    lines = [_line(g, item) for item in key]
    for line in lines:
        # Where a range would be empty, NumPy's count of points can be negative, which is an error.
        g.require(line.size > 0)
    return open_grid(lines) if trick is np.ogrid else full_grid(g, lines)


def _joined(g: Builder, trick: Any, key: Any) -> Sym:
    items = [_line(g, x) if type(x) is slice else operand(g, x) for x in (key if type(key) is tuple else [key])]
    g.require(len(items) > 0)
    dtype = promote(items)
    parts = [np.atleast_1d(as_array(g, cast(g, x, dtype))) for x in items]
    if trick is np.r_:
        return concatenate(g, parts, 0)
    return concatenate(g, [x[:, None] if x.ndim == 1 else x for x in parts], -1)
