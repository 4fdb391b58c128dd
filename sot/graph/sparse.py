"""SciPy's compiled products of a sparse matrix and a dense one. Each adds to its last argument."""

from typing import Any, NamedTuple

import numpy as np

from sot.graph.nodes import Node, Operand, type_of
from sot.graph.types import INT, ArrayType, ScalarType

MODULE = "scipy.sparse._sparsetools"
#: Those that `Product` describes, and the others.
_PLAIN = ("csr_matvec", "csr_matvecs", "csc_matvec", "csc_matvecs", "coo_matvec", "coo_matmat_dense")
KERNELS = (*_PLAIN, "dia_matvec", "dia_matvecs", "bsr_matvec", "bsr_matvecs")
_REAL = frozenset(map(np.dtype, "bBhHiIlLqQfd"))


class Product(NamedTuple):
    """`y += A @ x`, one entry of `A` after another. The dense ones are flat, and have `width` items in a row."""

    format: str
    #: Of the rows for "csr", the columns for "csc", and the entries for "coo".
    count: Operand
    width: Operand
    #: The pointers and the indices, or the rows and the columns.
    major: Operand
    minor: Operand
    data: Operand
    x: Operand
    y: Operand


def product_of(node: Node) -> Product | None:
    """None too for a result that is no float."""
    fn: Any = node.fn
    if getattr(fn, "__module__", None) != MODULE or fn.__name__ not in _PLAIN:
        return None
    *sizes, major, minor, data, x, y = node.arguments()[0]
    arrays = [kind for kind in map(type_of, (major, minor, data, x, y)) if isinstance(kind, ArrayType)]
    if len(arrays) < 5 or not all(type_of(size) in (INT, ScalarType(np.dtype(np.int64))) for size in sizes):
        return None
    *given, result = (kind.dtype for kind in arrays[2:])
    is_real = result in (np.float32, np.float64) and all(x in _REAL and np.can_cast(x, result) for x in given)
    is_flat = all(kind.ndim == 1 or kind.is_c_contiguous for kind in arrays)
    if not (is_real and is_flat and all(kind.dtype in (np.int32, np.int64) for kind in arrays[:2])):
        return None
    count = sizes[1] if fn.__name__.startswith("csc") else sizes[0]
    return Product(fn.__name__[:3], count, 1 if fn.__name__.endswith("vec") else sizes[-1], major, minor, data, x, y)
