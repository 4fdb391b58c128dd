"""Reductions, scans and the statistics that are made of them."""

import operator
from functools import partial
from typing import Any

import numpy as np

from sot.graph import Op
from sot.graph.attrs import ArgReduceAttrs, ReduceAttrs, ScanAttrs
from sot.graph.layout import shared_order
from sot.graph.ufuncs import REDUCIBLE, neutral
from sot.ops.builder import Builder, array_type, result_type
from sot.ops.calls import Behaviour, call
from sot.ops.creation import axis_index
from sot.ops.degenerate_sizes import may_be_degenerate
from sot.ops.dispatch import lowers
from sot.ops.elementwise import (
    FRESH,
    as_array,
    as_mask,
    cast,
    elementwise,
    operand,
    primitive,
    promote,
    stretch,
    strong,
)
from sot.ops.indexing import count
from sot.ops.numbers import flag, python
from sot.ops.shapes import axis_indices, reshape
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, class_of, is_array, is_python_number, product, shape_of

EMPTY = "the array is empty"
_NOT_GIVEN = object()
#: In `Builder.derived`: the transpose of which a matrix with short rows is a copy.
COLUMNS = "columns"


def _axes(g: Builder, a: Any, axis: Any) -> tuple[int, ...]:
    if type(axis) is list:
        raise Unsupported
    return tuple(sorted(range(a.ndim) if axis is None else axis_indices(g, axis, a.ndim)))


def accumulator(ufunc: np.ufunc, a: Any, dtype: Any) -> np.dtype[Any]:
    """NumPy widens small integers for sums and products, and shows which way on one element."""
    if ufunc not in REDUCIBLE:
        raise Unsupported
    try:
        sample = np.zeros((1, 1), a.dtype)
        return primitive(ufunc.reduce(sample, dtype=None if dtype is None else primitive(dtype)).dtype)
    except TypeError:
        raise Unsupported from None


def _reduced_type(dtype: Any, a: Sym, axes: tuple[int, ...], keepdims: bool, order: Any) -> Any:
    kept = [axis for axis in range(a.ndim) if keepdims or axis not in axes]
    shape = [1 if axis in axes else a.shape[axis] for axis in kept]
    return result_type(dtype, shape, [kept.index(axis) for axis in order if axis in kept])


def stride_order(a: Sym) -> tuple[int, ...]:
    """The order of axes that a result takes from `a`. A new array with no elements has no strides to tell one."""
    return () if any(a.g.hint(size) == 0 and size == 0 for size in a.shape) else a.value.array.layout.order


@lowers(np.ufunc.reduce, behaviour=FRESH)
def reduce(
    g: Builder,
    ufunc: Any,
    array: Any,
    /,
    axis: Any = 0,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = _NOT_GIVEN,
    where: Any = True,
) -> Any:
    if initial is not _NOT_GIVEN:
        return _from_initial(g, ufunc, array, axis, dtype, keepdims, initial, where)
    if dtype is not None and not np.can_cast(strong(g, array).dtype, primitive(dtype), "same_kind"):
        raise Unsupported
    if where is not True:
        a = as_array(g, array)
        dtype = accumulator(ufunc, a, dtype)
        # A complex infinity times 1 is not itself.
        g.require(ufunc.identity is not None and np.can_cast(a.dtype, dtype) and dtype.kind != "c")
        array = np.where(stretch(g, as_mask(g, where), a.shape), a, neutral(ufunc, dtype))
    if type(array) in (tuple, list) and array and all(class_of(x) is int for x in array) and axis is None:
        return _of_sizes(g, ufunc, array, dtype, keepdims)
    a = strong(g, array)
    dtype, axes = accumulator(ufunc, a, dtype), _axes(g, a, axis)
    if not shape_of(a):
        return cast(g, _only(g, a, ufunc), dtype)
    if ufunc.identity is None:
        for k in axes:
            g.require(a.shape[k] > 0, EMPTY)
    kind = _reduced_type(dtype, a, axes, flag(keepdims), shared_order(a.ndim, [stride_order(a)]))
    return g.emit(Op.REDUCE, [cast(g, a, dtype)], kind, ReduceAttrs(ufunc, axes, flag(keepdims)))


def _from_initial(
    g: Builder, ufunc: Any, array: Any, axis: Any, dtype: Any, keepdims: Any, initial: Any, where: Any
) -> Any:
    """For a minimum or a maximum, which is the same in any order."""
    a: Any = as_array(g, array)
    if (
        ufunc not in (np.maximum, np.minimum)
        or (where is True and not g.runs_as_traced)
        or dtype is not None
        or a.dtype.kind == "c"
    ):
        raise Unsupported
    if not (is_python_number(initial) or issubclass(class_of(initial), np.number)) or promote([a, initial]) != a.dtype:
        raise Unsupported
    g.require(a.ndim > 0 and all(has_elements(g, a.shape[k]) for k in _axes(g, a, axis)))
    start = cast(g, operand(g, initial), a.dtype)
    if where is not True:
        a = np.where(stretch(g, as_mask(g, where), a.shape), a, neutral(ufunc, a.dtype))
    return elementwise(g, ufunc, [start, reduce(g, ufunc, a, axis, keepdims=keepdims)])


def has_elements(g: Builder, size: Any) -> bool:
    """Whether that is known, if need be by a guard."""
    return (size > 0) is True or (g.hint(size) is not None and bool(size > 0))


def _only(g: Builder, a: Any, ufunc: np.ufunc) -> Any:
    """The one element. A sum starts from 0, which turns -0.0 into 0.0."""
    a = a[()] if is_array(a) else a
    return elementwise(g, np.add, [a, 0]) if ufunc is np.add and a.dtype.kind in "fc" else a


def _of_sizes(g: Builder, ufunc: np.ufunc, items: Any, dtype: Any, keepdims: Any) -> Any:
    """`np.prod(x.shape)` and its kin, on scalars, so that the result can size an array."""
    if ufunc not in (np.add, np.multiply, np.maximum, np.minimum) or flag(keepdims):
        raise Unsupported
    if dtype is not None and primitive(dtype) != np.int64:
        raise Unsupported
    total = strong(g, items[0])
    for x in items[1:]:
        total = elementwise(g, ufunc, [total, x])
    return total


def total(ufunc: Any, g: Builder, a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    if not set(options) <= {"keepdims", "initial", "where"}:
        raise Unsupported
    return reduce(g, ufunc, a, axis, dtype, **options)


def extreme(ufunc: Any, g: Builder, a: Any, axis: Any = None, **options: Any) -> Any:
    return total(ufunc, g, a, axis, None, **options)


lowers(np.sum, np.ndarray.sum, behaviour=FRESH)(partial(total, np.add))
lowers(np.prod, np.ndarray.prod, behaviour=FRESH)(partial(total, np.multiply))
lowers(np.max, np.amax, np.ndarray.max, behaviour=FRESH)(partial(extreme, np.maximum))
lowers(np.min, np.amin, np.ndarray.min, behaviour=FRESH)(partial(extreme, np.minimum))
lowers(np.any, np.ndarray.any, behaviour=FRESH)(partial(extreme, np.logical_or))
lowers(np.all, np.ndarray.all, behaviour=FRESH)(partial(extreme, np.logical_and))


@lowers(np.ptp, behaviour=FRESH)
def ptp(g: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(g, a)
    return elementwise(g, np.subtract, [np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims)])


def divide_by_count(g: Builder, summed: Any, n: Any) -> Any:
    """NumPy divides by an int64, so in double precision, and rounds the result back."""
    # The operator shows only in the wording of the warning for 0 / 0.
    wording = operator.truediv if class_of(n) is int and (n > 0) is not True and g.hint(n) is None else None
    return cast(g, elementwise(g, np.true_divide, [summed, strong(g, n)], scalar_operator=wording), summed.dtype)


def _divisor(g: Builder, n: Any, sizes: list[Any], method: str) -> Any:
    """A count of elements, or 0 if it is less. Then `method` runs on an array with none, for its warning."""
    if not any(may_be_degenerate(g, size) for size in sizes) or not isinstance(lacking := n <= 0, Sym):
        g.require(n > 0)
        return n
    with g.when(lacking.value):
        call(g, getattr(np.empty((0, 0)), method), [0], {}, Behaviour(), [])
    return python(g, max, n, 0)


@lowers(np.mean, np.ndarray.mean, behaviour=FRESH)
def mean(g: Builder, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(g, a)
    sizes = [a.shape[k] for k in _axes(g, a, axis)]
    if dtype is not None and primitive(dtype).kind not in "fc":
        raise Unsupported
    half = dtype is None and a.dtype == np.float16
    dtype = dtype if dtype is not None else np.float32 if half else np.float64 if a.dtype.kind in "biu" else None
    summed = reduce(g, np.add, a, axis, dtype, keepdims=keepdims)
    result = divide_by_count(g, summed, _divisor(g, product(sizes), sizes, "mean"))
    return cast(g, result, a.dtype) if half else result


@lowers(np.var, np.ndarray.var, behaviour=FRESH)
def var(g: Builder, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    a = as_array(g, a)
    if a.dtype.char in "eFD" or class_of(ddof) is not int or not a.ndim:
        raise Unsupported
    sizes = [a.shape[k] for k in _axes(g, a, axis)]
    freedom = _divisor(g, product(sizes) - ddof, sizes, "var")
    summed = reduce(g, np.add, a, axis, np.float64 if a.dtype.kind in "biu" else None, keepdims=True)
    centred = a - divide_by_count(g, summed, product(sizes))
    return divide_by_count(g, reduce(g, np.add, centred * centred, axis, keepdims=keepdims), freedom)


@lowers(np.std, np.ndarray.std, behaviour=FRESH)
def std(g: Builder, a: Any, axis: Any = None, *, ddof: Any = 0, keepdims: Any = False) -> Any:
    return np.sqrt(var(g, a, axis, ddof=ddof, keepdims=keepdims))


def position(largest: bool, g: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    a = as_array(g, a)
    if axis is None and not flag(keepdims):
        a, axis = a if a.ndim == 1 else reshape(g, a, -1), 0
    axis = axis_index(g, axis, a.ndim)
    if axis == 1 and not flag(keepdims) and (columns := g.derived.get((a.value, COLUMNS))) is not None:
        a, axis = columns, 0
    g.require(a.shape[axis] > 0, EMPTY)
    kind = _reduced_type(np.dtype(np.intp), a, (axis,), flag(keepdims), range(a.ndim))
    return g.emit(Op.ARGREDUCE, [a], kind, ArgReduceAttrs(largest, axis, flag(keepdims)))


lowers(np.argmax, np.ndarray.argmax, behaviour=FRESH)(partial(position, True))
lowers(np.argmin, np.ndarray.argmin, behaviour=FRESH)(partial(position, False))


@lowers(np.ufunc.accumulate, behaviour=FRESH)
def accumulate(g: Builder, ufunc: Any, array: Any, /, axis: Any = 0, dtype: Any = None) -> Sym:
    a = as_array(g, array)
    dtype, axis = accumulator(ufunc, a, dtype), axis_index(g, axis, a.ndim)
    kind = array_type(dtype, a.shape, shared_order(a.ndim, [a.value.array.layout.order]))
    return g.emit(Op.SCAN, [cast(g, a, dtype)], kind, ScanAttrs(ufunc, axis))


def running(ufunc: Any, g: Builder, a: Any, axis: Any = None, dtype: Any = None) -> Sym:
    a = as_array(g, a)
    if axis is None:
        a, axis = a if a.ndim == 1 else reshape(g, a, -1), 0
    return accumulate(g, ufunc, a, axis, dtype)


lowers(np.cumsum, np.ndarray.cumsum, behaviour=FRESH)(partial(running, np.add))
lowers(np.cumprod, np.ndarray.cumprod, behaviour=FRESH)(partial(running, np.multiply))


def cumulative(ufunc: Any, g: Builder, x: Any, /, *, axis: Any = None, dtype: Any = None) -> Sym:
    x = as_array(g, x)
    g.require(g.runs_as_traced and (x.ndim == 1 or (x.ndim > 1 and axis is not None)))
    return running(ufunc, g, x, axis, dtype)


lowers(np.cumulative_sum, behaviour=FRESH)(partial(cumulative, np.add))
lowers(np.cumulative_prod, behaviour=FRESH)(partial(cumulative, np.multiply))


@lowers(np.count_nonzero, behaviour=FRESH)
def count_nonzero(g: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    mask = cast(g, as_array(g, a), np.dtype(bool))
    if axis is not None or flag(keepdims):
        return reduce(g, np.add, mask, axis, np.intp, keepdims=keepdims)
    # It is a Python int or a NumPy scalar, depending on the version.
    return count(g, mask) if class_of(np.count_nonzero(np.zeros(1))) is int else strong(g, count(g, mask))
