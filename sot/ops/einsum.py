"""`np.einsum`, as transposes, products and sums."""

import itertools
import math
import operator
import string
from collections.abc import Mapping
from functools import reduce
from typing import Any, TypeAlias

import numpy as np
from numpy._core import einsumfunc

from sot.graph.layout import is_one, shared_order
from sot.graph.trees import leaves
from sot.ops import views
from sot.ops.builder import Builder
from sot.ops.calls import has_happened
from sot.ops.creation import in_order, owned
from sot.ops.degenerate_sizes import stretched_size
from sot.ops.dispatch import lowers
from sot.ops.elementwise import as_array, cast, promote, repeat_ones, same_size
from sot.ops.formulas import unboxed
from sot.ops.products import contract, warn_by_numpy
from sot.ops.reductions import stride_order
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, product, shape_of

#: Labels for the axes of an ellipsis. They sort before the letters, as those axes come first in an implicit result.
_HIDDEN = string.digits
#: What a label is taken to have, and the elements that a product on the way may have whatever the operands'.
_USUAL_SIZE, _SPARE_ELEMENTS = 32, 1 << 22

#: An operand, with a label for each axis.
Factor: TypeAlias = tuple[Any, str]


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


def _by_matmul(g: Builder, first: Factor, second: Factor, order: str) -> Factor:
    """Summed over the labels that are not in `order`, and as far as may be with those in that order in memory."""
    free = [label for label in order if (label in first[1]) != (label in second[1])]
    if free and free[-1] in first[1] and g.runs_as_traced:
        first, second = second, first
    (a, left), (b, right) = first, second
    batch = "".join(label for label in order if label in left and label in right)
    rows, columns = ("".join(label for label in free if label in own) for own in (left, right))
    # In this order, the operand with more axes is the likelier to need no copy.
    x, term = max(first, second, key=lambda factor: len(factor[1]))
    in_memory = dict.fromkeys([*(term[k] for k in stride_order(x)), *term])
    summed = "".join(label for label in in_memory if label not in order)
    a, b = _aligned(g, a, left, batch + rows + summed), _aligned(g, b, right, batch + summed + columns)
    return contract(g, a, b, len(batch), len(summed)), batch + rows + columns


def sum_of_products(g: Builder, arrays: list[Sym], terms: list[str], result: str, order: str = "") -> Any:
    """The products first and then their sums, as in NumPy: summing sooner would change what infinities give.

    `order` has the labels of the result as they had best lie in memory.
    """
    summed = _summed_labels(terms, result)
    if len(arrays) == 2 and summed and all(label in term for label in summed for term in terms):
        left, right = map(set, terms)
        rows, columns, batch = left - right, right - left, left & right & set(result)
        # A stack of matrices times vectors is a kernel's work, but a model has no kernels.
        if (rows and columns) or (rows | columns and (g.is_exported or not batch)):
            order = order or "".join(sorted(result, key=lambda label: (label not in batch) + (label in columns)))
            return _aligned(g, *_by_matmul(g, (arrays[0], terms[0]), (arrays[1], terms[1]), order), result)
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


def _contracted(g: Builder, factors: list[Factor], wanted: str) -> Factor:
    """The product of one factor or two, summed over the labels that are not wanted."""
    arrays, terms = [], []
    for k, (x, term) in enumerate(factors):
        others = wanted + "".join(other for j, (_, other) in enumerate(factors) if j != k)
        alone = tuple(axis for axis, label in enumerate(term) if label not in others)
        arrays.append(as_array(g, x.sum(alone, x.dtype)) if alone else x)
        terms.append("".join(label for label in term if label in others))
    labels = "".join(label for label in dict.fromkeys("".join(terms)) if label in wanted)
    return as_array(g, sum_of_products(g, arrays, terms, labels)), labels


def in_pairs(g: Builder, factors: list[Factor], result: str, sizes: Mapping[str, int], room: Any = None) -> Any:
    """Two operands at a time: next, those whose product saves the most memory if the labels have these sizes.

    No product on the way may have more elements than `room`.
    """

    def wanted(pair: tuple[int, ...]) -> str:
        return result + "".join(term for k, (_, term) in enumerate(factors) if k not in pair)

    def growth(pair: tuple[int, ...]) -> int:
        first, second = ({*factors[k][1]} for k in pair)
        made, *used = (
            math.prod(map(sizes.__getitem__, x)) for x in ((first | second) & {*wanted(pair)}, first, second)
        )
        return int(made - sum(used))

    while len(factors) > 2:
        pair = min(itertools.combinations(range(len(factors)), 2), key=growth)
        made = _contracted(g, [factors[k] for k in pair], wanted(pair))
        g.require(room is None or product(made[0].shape) <= room)
        factors = [made, *(factor for k, factor in enumerate(factors) if k not in pair)]
    x, labels = _contracted(g, factors, result)
    return np.transpose(x, [labels.index(label) for label in result])


@lowers(np.einsum)
def einsum(g: Builder, subscripts: Any, /, *operands: Any, optimize: Any = False) -> Any:
    if type(subscripts) is not str or not operands:
        raise Unsupported
    arrays = [as_array(g, x) for x in operands]
    terms, result = parse(subscripts, [x.ndim for x in arrays])
    g.require(all(len(set(term)) == len(term) for term in terms))
    return _plain(g, arrays, terms, result) if optimize is False else _optimized(g, arrays, terms, result, optimize)


def _plain(g: Builder, arrays: list[Sym], terms: list[str], result: str) -> Any:
    if len(arrays) == 1 and len(result) == arrays[0].ndim:
        return unboxed(views.transpose(g, arrays[0], [terms[0].index(label) for label in result]))
    dtype, g.reorders = promote(arrays), True
    g.require(dtype.char != "e")
    arrays, order = matched(g, arrays, terms), _result_order(arrays, terms, result)
    summed, operands = _summed_labels(terms, result), [cast(g, x, dtype) for x in arrays]
    is_wide = bool(summed) and len(result + summed) > max(map(len, terms))
    is_matmul = len(terms) == 2 and all(label in term for label in summed for term in terms)
    with g.ignoring("over", "under", "invalid"):
        if g.runs_as_traced and is_wide and (dtype.kind == "c" or not is_matmul):
            total = _factored(g, list(zip(operands, terms)), result)
        else:
            g.require(dtype.kind != "c")
            g.require(dtype.kind != "f" or g.is_exported or bool(g.gradients) or not _may_factor(arrays, terms, result))
            total = sum_of_products(g, operands, terms, result, "".join(result[k] for k in order) * g.runs_as_traced)
    return owned(g, in_order(g, total, order)) if shape_of(total) else unboxed(total)


def _factored(g: Builder, factors: list[Factor], result: str) -> Any:
    """In far fewer steps than NumPy's one nest of loops, which is left those operands that could tell."""
    if factors[0][0].dtype.kind in "fc":
        # No product of such magnitudes overflows or underflows, in whichever order.
        limit = 2.0 ** (np.finfo(factors[0][0].dtype).maxexp * 3 // 4 // len(factors))
        parts = (part for x, _ in factors for part in ((np.real(x), np.imag(x)) if x.dtype.kind == "c" else (x,)))
        are_usual = [((abs(x) <= limit) & ((abs(x) >= 1 / limit) | (x == 0))).all() for x in parts]
        is_odd = factors[0][0].apply(operator.not_, reduce(operator.and_, are_usual))
        g.require(g.guesses is not None and not has_happened(g, is_odd, g.place("extreme operands")))
        g.require(is_odd.apply(operator.not_, is_odd))
    # The order of the sums must not hang on the sizes that happened to be traced.
    sizes = dict.fromkeys("".join(term for _, term in factors), _USUAL_SIZE)
    return in_pairs(g, factors, result, sizes, sum(product(x.shape) for x, _ in factors) * 4 + _SPARE_ELEMENTS)


def _optimized(g: Builder, arrays: list[Sym], terms: list[str], result: str, optimize: Any) -> Any:
    """NumPy's own steps, which decide the layout. Its older versions take others."""
    g.require(g.runs_as_traced and hasattr(einsumfunc, "bmm_einsum") and len(arrays) > 1)
    g.require(not any(isinstance(x, Sym) for x in leaves(optimize)))
    arrays, labels = matched(g, arrays, terms), sorted(set("".join(terms)))
    shapes = [(2,) * x.ndim for x in arrays]
    if len(arrays) > 2:
        # The path depends on the sizes, and on the letters that NumPy picks at random for an ellipsis.
        shapes = [tuple(map(g.hint, x.shape)) for x in arrays]
        g.require(None not in leaves(shapes) and set(labels).isdisjoint(_HIDDEN))
        g.require(g.guesses is not None and g.guesses.admits(g.site(), tuple(shapes), is_in_loop=False))
        for size in (size for x in arrays for size in x.shape):
            g.specialise(size)
    spare = (letter for letter in string.ascii_letters if letter not in labels)
    subscripts = f"{','.join(terms)}->{result}".translate(dict(zip(map(ord, _HIDDEN), spare)))
    stand_ins = [np.broadcast_to(0, shape) for shape in shapes]
    try:
        steps: Any = np.einsum_path(subscripts, *stand_ins, optimize=optimize, einsum_call=True)[1]  # type: ignore[arg-type]
    except (TypeError, ValueError, LookupError, RuntimeError):  # It will refuse `optimize` again, at the user's line.
        raise Unsupported from None
    g.reorders, operands = True, list(arrays)
    with g.ignoring("over", "invalid"):
        for positions, step, _ in steps:
            given, _, wanted = step.partition("->")
            taken = [as_array(g, arrays.pop(k)) for k in positions]
            arrays.append((_step if len(taken) == 2 else _plain)(g, taken, given.split(","), wanted))
    if arrays[0].dtype.kind in "fc":
        warn_by_numpy(g, arrays[0], np.einsum, subscripts, *operands, optimize=optimize)
    return arrays[0]


def _step(g: Builder, arrays: list[Sym], terms: list[str], result: str) -> Any:
    """Each of two operands is summed over its own labels, and then they are multiplied."""
    factors = []
    for x, term, other in zip(arrays, terms, terms[::-1]):
        # NumPy passes over an axis with one element, and may then take no product of matrices.
        g.require(not any(is_one(size) and label not in result for size, label in zip(x.value.array.shape, term)))
        kept = "".join(label for label in term if label in other + result)
        factors.append((x if kept == term else as_array(g, _plain(g, [x], [term], kept)), kept))
    (a, left), (b, right) = factors
    if set(left + right) <= set(result):
        g.require([left, right] == terms)
        return _aligned(g, a, left, result) * _aligned(g, b, right, result)
    order = "".join(label for label in sorted(left, key=lambda label: label not in right) if label in result)
    order += "".join(label for label in right if label not in left)
    total, labels = _by_matmul(g, (a, left), (b, right), order)
    total = in_order(g, as_array(g, total), [labels.index(label) for label in order])
    total = _aligned(g, total, labels, result)
    # Only where there is nothing to reshape or transpose does NumPy's own its memory.
    counts = [len(set(own) - set(other)) for own, other in ((left, right), (right, left))]
    is_direct = (
        order == result and counts == [1, 1] and len(result) <= 3 and not any(map(is_one, total.value.array.shape))
    )
    return owned(g, total) if is_direct else total[...]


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
