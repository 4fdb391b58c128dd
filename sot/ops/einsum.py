"""`np.einsum`, as transposes, products and sums."""

import string
from typing import Any

import numpy as np

from sot.graph.layout import shared_order
from sot.ops import views
from sot.ops.builder import Builder
from sot.ops.creation import in_order
from sot.ops.dispatch import lowers
from sot.ops.elementwise import as_array, cast, promote, same_size
from sot.ops.formulas import unboxed
from sot.ops.products import contract
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, shape_of

#: Labels for the axes of an ellipsis. They sort before the letters, as those axes come first in an implicit result.
_HIDDEN = string.digits


def _parse(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """The labels of each operand and of the result."""
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    if len(terms) != len(ranks) or not set("".join([*terms, right]).replace("...", "")) <= set(string.ascii_letters):
        raise Unsupported
    spare = [rank - len(term) + 3 if "..." in term else 0 for term, rank in zip(terms, ranks)]
    hidden = _HIDDEN[: max(spare)]
    terms = [term.replace("...", hidden[len(hidden) - count :], 1) for term, count in zip(terms, spare)]
    used = "".join(terms)
    once = "".join(sorted(label for label in used if used.count(label) == 1 and label not in hidden))
    result = right.replace("...", hidden, 1) if arrow else hidden + once
    if list(map(len, terms)) != ranks or "." in used or not set(hidden) <= set(result) <= set(used):
        raise Unsupported
    if any(len(set(term)) < len(term) for term in (*terms, result)):
        raise Unsupported
    return terms, result


def _aligned(g: Builder, x: Any, labels: str, wanted: str) -> Any:
    """`x` with its axes in the order of `wanted`, and one of size 1 for each label that it lacks."""
    if not labels:
        return x
    x = views.transpose(g, x, [labels.index(label) for label in wanted if label in labels])
    return x[tuple(slice(None) if label in labels else None for label in wanted)]


def _summed(x: Any, labels: str, needed: str) -> tuple[Any, str]:
    axes = tuple(k for k, label in enumerate(labels) if label not in needed)
    return x.sum(axes, x.dtype) if axes else x, "".join(label for label in labels if label in needed)


def _pair(g: Builder, a: Any, left: str, b: Any, right: str, needed: str) -> tuple[Any, str]:
    """The product of two operands, summed over the labels that nothing else needs."""
    (a, left), (b, right) = _summed(a, left, needed + right), _summed(b, right, needed + left)
    batch, inner = ("".join(k for k in left if k in right and (k in needed) == kept) for kept in (True, False))
    rows, columns = ("".join(k for k in own if k not in batch + inner) for own in (left, right))
    if inner and rows + columns and (not batch or (rows and columns)):
        a, b = _aligned(g, a, left, batch + rows + inner), _aligned(g, b, right, batch + inner + columns)
        return contract(g, a, b, len(batch), len(inner)), batch + rows + columns
    labels = batch + rows + columns + inner
    return _summed(_aligned(g, a, left, labels) * _aligned(g, b, right, labels), labels, needed)


@lowers(np.einsum)
def einsum(g: Builder, subscripts: Any, /, *operands: Any) -> Any:
    if type(subscripts) is not str or not operands:
        raise Unsupported
    arrays = [as_array(g, x) for x in operands]
    terms, result = _parse(subscripts, [x.ndim for x in arrays])
    if len(arrays) == 1 and len(result) == arrays[0].ndim:
        return unboxed(views.transpose(g, arrays[0], [terms[0].index(label) for label in result]))
    dtype, sizes = promote(arrays), {}
    g.require(dtype != np.float16)
    for x, term in zip(arrays, terms):
        for label, size in zip(term, x.shape):
            sizes[label] = same_size(g, sizes.get(label, size), size)
    with g.ignoring("over", "under", "invalid"):
        total, labels = cast(g, arrays[0], dtype), terms[0]
        for k in range(1, len(arrays)):
            total, labels = _pair(
                g, total, labels, cast(g, arrays[k], dtype), terms[k], result + "".join(terms[k + 1 :])
            )
        total, labels = _summed(total, labels, result)
        # NumPy adds each product to a zero, which leaves no negative zero.
        total = total + 0 if dtype.kind in "fc" and set(terms[-1]) <= set(result) and len(arrays) > 1 else total
    if labels != result:
        total = views.transpose(g, total, [labels.index(label) for label in result])
    return in_order(g, total, _result_order(arrays, terms, result)) if shape_of(total) else unboxed(total)


def _result_order(arrays: list[Sym], terms: list[str], result: str) -> list[int]:
    """NumPy iterates over the result's axes and then the summed ones, sorted by the operands' strides."""
    labels = result + "".join(sorted(set("".join(terms)) - set(result)))
    orders = [[labels.index(term[k]) for k in x.value.array.layout.order] for x, term in zip(arrays, terms)]
    return [axis for axis in shared_order(len(labels), orders) if axis < len(result)]
