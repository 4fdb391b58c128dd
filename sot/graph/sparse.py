"""SciPy's compiled products of a sparse matrix and a dense one. Each adds to its last argument."""

from typing import Any, NamedTuple

from sot.graph.nodes import Node, Operand

MODULE = "scipy.sparse._sparsetools"
#: Those that `Product` describes, and the others.
_PLAIN = ("csr_matvec", "csr_matvecs", "csc_matvec", "csc_matvecs", "coo_matvec", "coo_matmat_dense")
KERNELS = (*_PLAIN, "dia_matvec", "dia_matvecs", "bsr_matvec", "bsr_matvecs")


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
    fn: Any = node.fn
    if getattr(fn, "__module__", None) != MODULE or fn.__name__ not in _PLAIN:
        return None
    *sizes, major, minor, data, x, y = node.arguments()[0]
    count = sizes[1] if fn.__name__.startswith("csc") else sizes[0]
    return Product(fn.__name__[:3], count, 1 if fn.__name__.endswith("vec") else sizes[-1], major, minor, data, x, y)
