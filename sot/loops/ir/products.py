"""The attributes with which `lowering/products.py` marks products of a matrix and a vector.

A *table* holds the results of several products that are quicker to work out together. Making one never warns. Its last
element is 1 if the others are valid, and else 0, as when one of the products would warn or the table is too short.
"""

from sot.graph.attrs import Attrs
from sot.graph.immutable import immutable

#: In how many parts `BothSides` sums down the columns, whatever the number of threads.
PARTS = 16
#: The product of two vectors is ours up to this length. From twice so many elements that are not dense, it has so many
#: chains of sums, which are added in pairs, and then one more for the elements that are left.
LONGEST_DOT, DOT_CHAINS = 4096, 4


@immutable(slots=True)
class Fused(Attrs):
    """matmul(matrix, vector): as a kernel, so that the matrix need not be stored."""


@immutable(slots=True)
class Short(Fused):
    """matmul(a, b): one is tiny, as a colour matrix or a rotation is, and each element is written out term by term."""


@immutable(slots=True)
class Tabled(Attrs):
    """matmul(a, b, table, position): the result is in the table from that position on, if that is valid."""


@immutable(slots=True)
class BothSides(Attrs):
    """matmul(matrix, x[, y]): a table of `y @ matrix`, and after `PARTS` times its length, of `matrix @ x`.

    Without `y`, that is `matrix @ x`. `x` is dense, as are the rows of the matrix once it is `transposed`.
    """

    transposed: bool


@immutable(slots=True)
class Batched(Attrs):
    """matmul(a, b, first, rows): a table of `a[first : first + rows] @ b`, with those `transposed` that are marked."""

    transposed: tuple[bool, bool]
