"""SciPy's compiled distances between rows. Its sums are in the order of the columns, and it never warns."""

import functools
from typing import Any

import numpy as np

from sot.ops.builder import Builder
from sot.ops.creation import in_order
from sot.ops.elementwise import same_size
from sot.ops.reductions import COLUMNS

METRICS = ("euclidean", "sqeuclidean", "cityblock")
#: So many columns are added one by one.
_MOST_UNROLLED = 8
_SHORT_ROW = 16


def unrolled_columns(x: Any, y: Any) -> int:
    """0 if they are left to SciPy. A sum along them is no quicker, and unless fused takes a result's room for each."""
    return next((size for size in (x.shape[1], y.shape[1]) if type(size) is int and size <= _MOST_UNROLLED), 0)


def cdist(g: Builder, metric: str, x: Any, y: Any) -> Any:
    """Of matrices of doubles that have `unrolled_columns`."""
    same_size(g, x.shape[1], y.shape[1])
    if g.typical(y.shape[0]) < _SHORT_ROW <= (g.hint(x.shape[0]) or 0) // 2:
        # A few centres would fill no vector. The terms are the same either way round.
        columns = _distances(g, metric, y, x)
        result = in_order(g, columns.transpose())
        g.derived[result.value, COLUMNS] = columns
        return result
    return _distances(g, metric, x, y)


def _distances(g: Builder, metric: str, x: Any, y: Any) -> Any:
    term = np.abs if metric == "cityblock" else np.square
    with g.ignoring("invalid", "over", "under"):
        # Each column of `y` then lies in one piece.
        others = y.transpose().copy()
        total = functools.reduce(np.add, (term(x[:, k, None] - others[k]) for k in range(unrolled_columns(x, y))))
        return in_order(g, np.sqrt(total) if metric == "euclidean" else total)
