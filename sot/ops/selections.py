"""Functions that pick elements by a condition, or say where it holds."""

import itertools
import operator
from functools import partial, reduce
from typing import Any

import numpy as np

from sot.graph import Op
from sot.ops.builder import Builder, array_type
from sot.ops.calls import Behaviour
from sot.ops.creation import axis_index, in_order, owned
from sot.ops.dispatch import lowers
from sot.ops.elementwise import as_array, cast, operand, promote, same_size, strong, where, writable, write
from sot.ops.indexing import POSITIONS, count, stored, truths
from sot.ops.numbers import flag, item
from sot.ops.overlap import read_late
from sot.ops.sym import Sym, class_of, is_array, is_python_number, is_sequence, shape_of

_INDEX = np.dtype(np.int64)
#: Each element is tested against so many choices, members or edges at most.
_MOST_CHOICES = 12


def _require_shape(g: Builder, x: Sym, shape: tuple[Any, ...]) -> None:
    """NumPy also takes other shapes, so a difference must not be an exit."""
    g.require(x.ndim == len(shape))
    for size, expected in zip(x.shape, shape):
        g.require((size == expected) is True or g.hint(size) == g.hint(expected) is not None)
        same_size(g, size, expected)


@lowers(np.nonzero, np.ndarray.nonzero)
def nonzero(g: Builder, a: Any, /) -> tuple[Sym, ...]:
    """A subscript of these positions selects by the mask instead, and then they may never be worked out."""
    g.require(g.runs_as_traced and is_array(a) and a.ndim > 0)
    mask, positions = operand(g, a).astype(bool), []
    for axis, size in enumerate(mask.shape):
        line = g.emit(Op.IOTA, [], array_type(_INDEX, [size]))[(..., *[None] * (mask.ndim - 1 - axis))]
        positions.append((np.broadcast_to(line, mask.shape) if mask.ndim > 1 else line)[mask][:, None])
    # NumPy's are the columns of one table.
    table, axes = positions[0], g.emit(Op.IOTA, [], array_type(_INDEX, [mask.ndim]))
    for axis, column in enumerate(positions[1:], 1):
        table = in_order(g, where(g, axes == axis, column, table))
    columns = tuple(table[:, axis] for axis in range(mask.ndim))
    g.derived |= {(column.value, POSITIONS): (mask, axis) for axis, column in enumerate(columns)}
    return columns


@lowers(np.flatnonzero)
def flatnonzero(g: Builder, a: Any) -> Sym:
    g.require(is_array(a))
    return nonzero(g, a if a.ndim == 1 else a.reshape(-1))[0]


@lowers(np.argwhere)
def argwhere(g: Builder, a: Any) -> Any:
    a = as_array(g, a)
    g.require(a.ndim > 0)
    return np.stack(np.nonzero(a)).transpose()


@lowers(np.extract)
def extract(g: Builder, condition: Any, arr: Any) -> Any:
    mask, values = truths(g, as_array(g, condition)), as_array(g, arr)
    if not (mask.ndim and mask.ndim == values.ndim and all((m == n) is True for m, n in zip(mask.shape, values.shape))):
        mask, values = (x if x.ndim == 1 else x.reshape(-1) for x in (mask, values))
        g.require(bool(mask.size == values.size))
    return values[mask]


@lowers(np.compress)
def compress(g: Builder, condition: Any, a: Any, axis: Any = None) -> Any:
    """Of a vector, or of whole rows."""
    mask, values = as_array(g, condition), as_array(g, a)
    g.require(g.runs_as_traced and values.ndim > 0)
    g.require(values.ndim == 1 if axis is None else axis_index(g, axis, values.ndim) == 0)
    _require_shape(g, mask, values.shape[:1])
    return in_order(g, owned(g, values[truths(g, mask)]))


lowers(np.ndarray.compress)(lambda g, a, /, condition, axis=None: compress(g, condition, a, axis))


def _write_where(g: Builder, a: Any, condition: Any, values: Any, *, is_packed: bool) -> None:
    """`values` is one number. Or it has the shape of the array, or if it `is_packed` one for each true condition."""
    target, given, values = writable(a), as_array(g, condition), operand(g, values)
    g.require(g.runs_as_traced)
    if not target.ndim:
        g.require((given.size == 1) is True)
        target, given = target[None], given.reshape(1)
        values = values.reshape(-1) if shape_of(values) else values
    if is_python_number(values):
        g.require(promote([target, values]) == target.dtype)
    else:
        g.require(np.can_cast(values.dtype, target.dtype))
    _require_shape(g, given, target.shape)
    mask = truths(g, given)
    if is_packed and len(shape_of(values)) == 1:
        # NumPy repeats too few values, and drops those that are left over.
        g.require(bool(values.shape[0] == count(g, mask)))
    elif shape_of(values):
        _require_shape(g, values, target.shape)
        g.require(not is_packed)
    with read_late(g, target, [mask, values]):
        if is_packed and shape_of(values):
            g.add(Op.PLACE, [target, cast(g, values, target.dtype), mask], [])
        else:
            write(g, target, stored(g, values, target.dtype), mask)


@lowers(np.putmask, behaviour=Behaviour(writes=(0,), void=True))
def putmask(g: Builder, a: Any, /, mask: Any, values: Any) -> None:
    _write_where(g, a, mask, values, is_packed=False)


@lowers(np.place, behaviour=Behaviour(writes=(0,), void=True))
def place(g: Builder, arr: Any, mask: Any, vals: Any) -> None:
    _write_where(g, arr, mask, vals[0] if is_sequence(vals) and len(vals) == 1 else vals, is_packed=True)


def _few_numbers(g: Builder, x: Any, table: Any) -> list[Any]:
    """Those of a short list, in the dtype in which NumPy compares them with the array."""
    g.require(
        g.runs_as_traced and is_array(x) and x.ndim > 0 and is_sequence(table) and 0 < len(table) <= _MOST_CHOICES
    )
    g.require(operand(g, x).dtype.kind in "iuf" and all(class_of(each) in (int, float) for each in table))
    dtype = promote([x, *(strong(g, each) for each in table)])
    g.require(x.dtype != np.uint64 and len(set(map(class_of, table))) == 1)
    return [cast(g, each, dtype) for each in table]


@lowers(np.digitize)
def digitize(g: Builder, x: Any, bins: Any, right: Any = False) -> Any:
    """Among a few constants that ascend."""
    g.require(is_sequence(bins) and all(type(edge) in (int, float) and abs(edge) < 2**53 for edge in bins))
    edges = _few_numbers(g, x, np.array(bins).tolist())
    g.require(all(a <= b for a, b in itertools.pairwise(edges)))
    first, *others = (cast(g, ~(x <= edge if flag(right) else x < edge), _INDEX) for edge in edges)
    return in_order(g, sum(others, first))


@lowers(np.isin)
def isin(g: Builder, element: Any, test_elements: Any, *, invert: Any = False) -> Any:
    found = reduce(operator.or_, (element == each for each in _few_numbers(g, element, test_elements)))
    # NumPy's is a view.
    return in_order(g, ~found if flag(invert) else found)[...]


@lowers(np.choose, np.ndarray.choose)
def choose(g: Builder, a: Any, /, choices: Any) -> Any:
    index = as_array(g, a)
    length = len(choices) if is_sequence(choices) else next(iter(shape_of(choices)), None)
    g.require(g.runs_as_traced and index.ndim > 0 and np.can_cast(index.dtype, _INDEX))
    g.require(type(length) is int and 1 < length <= _MOST_CHOICES)
    given = list(map(partial(operand, g), choices))
    # Versions of NumPy differ in whether Python's numbers are weak here.
    g.require(not any(map(is_python_number, given)) or promote(given) == promote([as_array(g, x) for x in given]))
    result, *others = (cast(g, x, promote(given)) for x in given)
    g.require(item(g, ((index >= 0) & (index < length)).all()))
    for k, choice in enumerate(others, 1):
        result = where(g, index == k, choice, result)
    return in_order(g, result)
