"""`np.einsum`, as transposes, products and sums."""

import operator
import string
from functools import reduce
from typing import Any

import numpy as np

from sot.graph.layout import is_one, shared_order
from sot.ops import views
from sot.ops.builder import Builder
from sot.ops.creation import in_order, owned
from sot.ops.degenerate_sizes import stretched_size
from sot.ops.dispatch import lowers
from sot.ops.elementwise import as_array, cast, promote, repeat_ones, same_size
from sot.ops.formulas import unboxed
from sot.ops.products import contract
from sot.ops.reductions import stride_order
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, shape_of

#: Labels for the axes of an ellipsis. They sort before the letters, as those axes come first in an implicit result.
_HIDDEN = string.digits


def parse(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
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
    if len(set(result)) < len(result):
        raise Unsupported
    return terms, result


def _aligned(g: Builder, x: Any, labels: str, wanted: str) -> Any:
    """`x` with its axes in the order of `wanted`, and one of size 1 for each label that it lacks."""
    if labels in ("", wanted):
        return x
    x = views.transpose(g, x, [labels.index(label) for label in wanted if label in labels])
    return x if x.ndim == len(wanted) else x[tuple(slice(None) if label in labels else None for label in wanted)]


def sum_of_products(g: Builder, arrays: list[Sym], terms: list[str], result: str) -> Any:
    """The products first and then their sums, as in NumPy: summing sooner would change what infinities give."""
    summed = _summed_labels(terms, result)
    if len(arrays) == 2 and summed and all(label in term for label in summed for term in terms):
        left, right = terms
        batch = "".join(label for label in result if label in left and label in right)
        rows, columns = ("".join(label for label in own if label not in batch + summed) for own in terms)
        # A stack of matrices times vectors is a kernel's work, but a model has no kernels.
        if (rows and columns) or (rows + columns and (g.is_exported or not batch)):
            a, b = (
                _aligned(g, arrays[0], left, batch + rows + summed),
                _aligned(g, arrays[1], right, batch + summed + columns),
            )
            return _aligned(g, contract(g, a, b, len(batch), len(summed)), batch + rows + columns, result)
    # Without fusion, a product larger than the operands and the result would take memory that NumPy does not.
    g.require(not summed or len(result + summed) == max(map(len, terms)))
    total = reduce(operator.mul, (_aligned(g, x, term, result + summed) for x, term in zip(arrays, terms)))
    if summed:
        return total.sum(tuple(range(-len(summed), 0)), total.dtype)
    # NumPy adds each product to a zero, which leaves no negative zero.
    return total + 0 if total.dtype.kind == "f" else total


def _summed_labels(terms: list[str], result: str) -> str:
    return "".join(sorted(set("".join(terms)) - set(result)))


def _stretched(g: Builder, arrays: list[Sym], terms: list[str]) -> list[Sym]:
    """With each axis of size 1 repeated to the size that its label has in the other operands."""
    met = [(label, size) for x, term in zip(arrays, terms) for label, size in zip(term, x.shape)]
    sizes = {label: stretched_size(g, [n for other, n in met if other == label]) for label, _ in met}
    return [repeat_ones(g, x, [sizes[label] for label in term]) for x, term in zip(arrays, terms)]


def matched(g: Builder, arrays: list[Sym], terms: list[str]) -> list[Sym]:
    """The operands, once each label is sure to have one size."""
    arrays, sizes = _stretched(g, arrays, terms) if g.is_exported else arrays, dict[str, Any]()
    for x, term in zip(arrays, terms):
        for label, size in zip(term, x.shape):
            sizes[label] = same_size(g, sizes.get(label, size), size)
    return arrays


@lowers(np.einsum)
def einsum(g: Builder, subscripts: Any, /, *operands: Any, optimize: Any = False) -> Any:
    if type(subscripts) is not str or not operands or optimize is not False:
        raise Unsupported
    arrays = [as_array(g, x) for x in operands]
    terms, result = parse(subscripts, [x.ndim for x in arrays])
    g.require(all(len(set(term)) == len(term) for term in terms))
    if len(arrays) == 1 and len(result) == arrays[0].ndim:
        return unboxed(views.transpose(g, arrays[0], [terms[0].index(label) for label in result]))
    dtype, g.reorders = promote(arrays), True
    g.require(dtype.char not in "eFD")
    arrays = matched(g, arrays, terms)
    g.require(dtype.kind != "f" or g.is_exported or bool(g.gradients) or not _may_factor(arrays, terms, result))
    with g.ignoring("over", "under", "invalid"):
        total = sum_of_products(g, [cast(g, x, dtype) for x in arrays], terms, result)
    return owned(g, in_order(g, total, _result_order(arrays, terms, result))) if shape_of(total) else unboxed(total)


def _may_factor(arrays: list[Sym], terms: list[str], result: str) -> bool:
    """Whether one of two operands is constant along a sum. NumPy may take it out of that, which infinities show."""
    if len(arrays) != 2:
        return False
    spans = [(x.value.array, term) for x, term in zip(arrays, terms)]
    first, second = ({term[k] for k in kind.layout.order if not is_one(kind.shape[k])} for kind, term in spans)
    return not (first ^ second) <= set(result)


def _result_order(arrays: list[Sym], terms: list[str], result: str) -> list[int]:
    """NumPy iterates over the result's axes and then the summed ones, sorted by the operands' strides."""
    labels = result + _summed_labels(terms, result)
    orders = [[labels.index(term[k]) for k in stride_order(x)] for x, term in zip(arrays, terms)]
    return [axis for axis in shared_order(len(labels), orders) if axis < len(result)]
