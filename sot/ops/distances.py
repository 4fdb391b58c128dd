"""SciPy's compiled distances between rows. Its sums are in the order of the columns, and it never warns."""

import functools
from typing import Any

import numpy as np

from sot.ops.builder import Builder
from sot.ops.creation import in_order
from sot.ops.elementwise import same_size
from sot.ops.reductions import COLUMNS
from sot.ops.sym import is_array

METRICS = ("euclidean", "sqeuclidean", "cityblock")
#: So many columns are added one by one.
_MOST_UNROLLED = 8
_SHORT_ROW = 16


def cdist(g: Builder, metric: str, x: Any, y: Any) -> Any:
    g.require(all(is_array(each) and each.ndim == 2 and each.dtype == np.float64 for each in (x, y)))
    same_size(g, x.shape[1], y.shape[1])
    if g.typical(y.shape[0]) < _SHORT_ROW <= (g.hint(x.shape[0]) or 0) // 2:
        # A few centres would fill no vector. The terms are the same either way round.
        columns = _distances(g, metric, y, x)
        result = in_order(g, columns.transpose())
        g.derived[result.value, COLUMNS] = columns
        return result
    return _distances(g, metric, x, y)


def _distances(g: Builder, metric: str, x: Any, y: Any) -> Any:
    columns, term = (
        x.shape[1] if type(x.shape[1]) is int else y.shape[1],
        np.abs if metric == "cityblock" else np.square,
    )
    with g.ignoring("invalid", "over", "under"):
        # Each column of `y` then lies in one piece.
        others = y.transpose().copy()
        if type(columns) is int and 0 < columns <= _MOST_UNROLLED:
            total = functools.reduce(np.add, (term(x[:, k, None] - others[k]) for k in range(columns)))
        else:
            total = in_order(g, term(x.transpose()[:, :, None] - others[:, None])).sum(0)
        return in_order(g, np.sqrt(total) if metric == "euclidean" else total)
