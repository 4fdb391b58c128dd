"""New arrays: constructors, copies and joins."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sot.graph import Layout, Op
from sot.graph.layout import shared_order
from sot.graph.trees import leaves
from sot.ops.builder import Builder, array_type
from sot.ops.cases import position_in
from sot.ops.dispatch import lowers
from sot.ops.elementwise import (
    FRESH,
    as_array,
    cast,
    copy,
    fitted,
    operand,
    order_of,
    primitive,
    same_size,
    strong,
    write,
)
from sot.ops.numbers import static, strict_index, to_index
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, class_of, dtype_of, is_array, shape_of
from sot.ops.views import Span, is_contiguous, range_length, view

#: A literal with more run-time elements than this is left to NumPy.
_MOST_ELEMENTS = 256
_REQUIREMENTS = (
    *"CFWAE",
    "C_CONTIGUOUS",
    "CONTIGUOUS",
    "F_CONTIGUOUS",
    "FORTRAN",
    "WRITEABLE",
    "ALIGNED",
    "ENSUREARRAY",
)


def sizes(g: Builder, shape: Any) -> list[Any]:
    """A shape argument as a list of ints."""
    items = list(shape) if type(shape) in (tuple, list) or len(shape_of(shape)) == 1 else [shape]
    if any(class_of(size) is bool for size in items):
        raise Unsupported
    return [to_index(g, size) for size in items]


def new_shape(g: Builder, shape: Any) -> list[Any]:
    result = sizes(g, shape)
    for size in result:
        g.require(size >= 0)
    return result


def axis_index(g: Builder, axis: Any, rank: int) -> int:
    axis = position_in(g, strict_index(g, axis), rank)
    if not -rank <= axis < rank:
        raise Unsupported
    return int(axis % rank)


def memory_order(order: Any, rank: int, like: Any = None) -> Sequence[int]:
    """The order of axes that an `order` argument asks for."""
    if isinstance(order, Sym):
        raise Unsupported
    if order in ("C", "c"):
        return range(rank)
    if order in ("F", "f"):
        return range(rank)[::-1]
    if order in ("K", None) and like is not None and len(shape_of(like)) == rank:
        return [*(a for a in range(rank) if a not in order_of(like)), *order_of(like)]
    raise Unsupported


def allocate(g: Builder, shape: Sequence[Any], dtype: Any, order: Sequence[int] | None, value: Any = None) -> Sym:
    kind = array_type(dtype, shape, order)
    if value is None:
        return g.emit(Op.EMPTY, [], kind)
    return g.emit(Op.FILL, [fitted(g, value, dtype, shape)], kind)


def constant(value: Any, g: Builder, shape: Any, dtype: Any = None, order: Any = "C") -> Sym:
    shape = new_shape(g, shape)
    return allocate(g, shape, primitive(dtype), memory_order(order, len(shape)), value)


def constant_like(value: Any, g: Builder, a: Any, /, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Sym:
    a = strong(g, a)
    reshaped, shape = shape is not None, shape_of(a) if shape is None else new_shape(g, shape)
    if reshaped and order == "K":
        # An axis with one element has no place in a layout, yet may be longer in the new array.
        plain = len(shape) != len(shape_of(a)) or len(shape) < 2 or a.value.array.is_c_contiguous
        g.require(plain or all((size > 1) is True for size in a.shape))
        order = "C" if plain else order
    return allocate(g, shape, primitive(a.dtype if dtype is None else dtype), memory_order(order, len(shape), a), value)


for _value, _plain, _like in (
    (None, np.empty, np.empty_like),
    (0, np.zeros, np.zeros_like),
    (1, np.ones, np.ones_like),
):
    lowers(_plain, behaviour=FRESH)(partial(constant, _value))
    lowers(_like, behaviour=FRESH)(partial(constant_like, _value))


@lowers(np.full, behaviour=FRESH)
def full(g: Builder, shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Sym:
    value = operand(g, fill_value)
    dtype = dtype_of(value) if dtype is None else dtype
    return constant(value if class_of(value) is int else strong(g, value), g, shape, dtype, order)


@lowers(np.full_like, behaviour=FRESH)
def full_like(g: Builder, a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Sym:
    value = operand(g, fill_value)
    return constant_like(value if class_of(value) is int else strong(g, value), g, a, dtype, order, shape=shape)


@lowers(np.arange, behaviour=FRESH)
def arange(g: Builder, /, *bounds: Any, dtype: Any = None) -> Any:
    if not 1 <= len(bounds) <= 3 or not all(class_of(x) in (int, np.int64) for x in bounds):
        raise Unsupported
    ints = [to_index(g, x) for x in bounds]
    start, stop, step = (0, ints[0], 1) if len(ints) == 1 else (*ints, 1)[:3]
    g.require(step != 0)
    dtype = primitive(np.int64 if dtype is None else dtype)
    # In other dtypes NumPy's steps round or wrap in ways of their own, unless they count up from 0.
    if dtype != np.int64 and (len(ints) > 1 or dtype not in (np.float64, np.float32, np.int32)):
        raise Unsupported
    result = g.emit(Op.IOTA, [], array_type(np.dtype(np.int64), [range_length(g, start, stop, step)]))
    result = result if (step == 1) is True else result * step
    return cast(g, result if (start == 0) is True else result + start, dtype)


def _nested_shape(g: Builder, nested: Any) -> tuple[Any, ...]:
    if type(nested) not in (list, tuple):
        return shape_of(nested)
    shapes = [_nested_shape(g, item) for item in nested] or [()]
    if len(set(map(len, shapes))) > 1:
        raise Unsupported
    for shape in shapes[1:]:
        for a, b in zip(shapes[0], shape):
            same_size(g, a, b)
    return (len(nested), *shapes[0])


def _from_nested(g: Builder, nested: Any, dtype: Any) -> Sym:
    items = leaves(nested)
    if not any(isinstance(x, Sym) for x in items) or len(items) > _MOST_ELEMENTS:
        raise Unsupported
    if any(type(x) is range or class_of(x) is list for x in items):
        raise Unsupported
    dtypes = [dtype_of(operand(g, x)) for x in items]
    result = allocate(g, _nested_shape(g, nested), primitive(np.result_type(*dtypes) if dtype is None else dtype), None)

    def put(index: tuple[int, ...], item: Any) -> None:
        if type(item) in (list, tuple):
            for k, inner in enumerate(item):
                put((*index, k), inner)
        else:
            result[index] = item

    put((), nested)
    return result


def _has_order(a: Sym, order: Any) -> bool:
    """Whether `a` lies as `order` asks. Where only the run can tell, NumPy must."""
    return order in ("K", None) or is_contiguous(a, memory_order(order, a.ndim))


def is_fortran(a: Sym) -> bool:
    """Whether `a` is contiguous in Fortran's order and not in C's."""
    if a.ndim < 2 or list(a.value.array.layout.order) == sorted(a.value.array.layout.order):
        return False
    return is_contiguous(a, range(a.ndim)[::-1]) and not is_contiguous(a, range(a.ndim))


def owned(g: Builder, x: Any) -> Any:
    """A result that owns its memory, as NumPy's does: a view is copied."""
    return copy(g, x, x.dtype) if is_array(x) and g.roots.get(x.value) is not x.value else x


def in_order(g: Builder, x: Any, order: Sequence[int] | None = None) -> Any:
    """A new array, or a copy of it if its axes do not lie in `order`, or in C order."""
    if not is_array(x) or x.value.array.layout == Layout.dense(x.value.array.shape, order):
        return x
    return copy(g, x, x.dtype, range(x.ndim) if order is None else order)


@lowers(np.array)
def array(
    g: Builder,
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: Any = False,
    ndmin: Any = 0,
) -> Sym:
    if isinstance(copy, Sym):
        copy = bool(copy)
    if is_array(object):
        result = _convert(g, object, dtype, order, copy)
    elif copy is False or order not in ("K", "C", None) or (class_of(object) is list and isinstance(object, Sym)):
        raise Unsupported
    elif type(object) in (list, tuple):
        result = _from_nested(g, object, dtype)
    else:
        value = operand(g, object) if type(object) is not range else None
        if value is None:
            raise Unsupported
        result = as_array(g, cast(g, value, primitive(dtype_of(value) if dtype is None else dtype)))
    missing = static(g, ndmin) - result.ndim
    return result[(None,) * missing] if missing > 0 else result


def _convert(g: Builder, a: Sym, dtype: Any, order: Any, copies: bool | None) -> Sym:
    if not copies and dtype is None and order in ("K", None):
        return a
    primitive(a.dtype)
    dtype = primitive(a.dtype if dtype is None else dtype)
    if not copies and dtype == a.dtype and _has_order(a, order):
        return a
    if copies is False:
        raise Unsupported
    return copy(g, a, dtype, memory_order(order, a.ndim, a))


@lowers(np.asarray, np.asanyarray)
def asarray(g: Builder, a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, device: Any = None) -> Sym:
    if device not in (None, "cpu"):
        raise Unsupported
    return array(g, a, dtype, copy=copy, order=order)


@lowers(np.ascontiguousarray)
def ascontiguousarray(g: Builder, a: Any, dtype: Any = None) -> Sym:
    return array(g, a, dtype, copy=None, order="C", ndmin=1)


@lowers(np.asfortranarray)
def asfortranarray(g: Builder, a: Any, dtype: Any = None) -> Sym:
    return array(g, a, dtype, copy=None, order="F", ndmin=1)


@lowers(np.require)
def require(g: Builder, a: Any, dtype: Any = None, requirements: Any = None) -> Sym:
    """Arrays of the graph are aligned, and of no subclass."""
    g.require(g.runs_as_traced and is_array(a) and type(requirements) in (str, list, tuple, type(None)))
    # NumPy 2.6 warns of several in one string.
    g.require(type(requirements) is not str or len(requirements) <= 1)
    g.require(all(type(each) is str and each in _REQUIREMENTS for each in requirements or ()))
    wanted = {each[0] for each in requirements or ()}
    g.require(not wanted >= {"C", "F"} and ("W" not in wanted or a.value.array.writable))
    order = next(iter(wanted & {"C", "F"}), None)
    # Without an order, NumPy would convert in that of `order="A"`.
    g.require(not wanted or order is not None or dtype is None or a.ndim < 2 or primitive(dtype) == a.dtype)
    return array(g, operand(g, a), dtype, copy=None, order=order)


@lowers(np.copy, behaviour=FRESH)
def copy_function(g: Builder, a: Any, order: Any = "K", subok: Any = False) -> Sym:
    return array(g, a, order=order)


@lowers(np.ndarray.copy, behaviour=FRESH)
def copy_method(g: Builder, a: Any, /, order: Any = "C") -> Any:
    return _convert(g, a, None, order, True) if is_array(a) else a


@lowers(np.ndarray.astype)
def astype(g: Builder, a: Any, /, dtype: Any, order: Any = "K", *, copy: Any = True) -> Any:
    if not is_array(a):
        return cast(g, operand(g, a), primitive(dtype))
    return _convert(g, a, primitive(dtype), order, bool(copy) or None)


@lowers(np.astype)
def astype_function(g: Builder, x: Any, dtype: Any, /, *, copy: Any = True) -> Any:
    g.require(is_array(x))
    return astype(g, x, dtype, copy=copy)


@lowers(np.concatenate, behaviour=FRESH)
def concatenate(g: Builder, arrays: Any, /, axis: Any = 0) -> Sym:
    if type(arrays) not in (list, tuple) or not 0 < len(arrays) <= _MOST_ELEMENTS:
        raise Unsupported
    parts = [operand(g, x) for x in arrays]
    if not all(map(shape_of, parts)):
        raise Unsupported
    if axis is None:
        parts, axis = [x.reshape(-1) for x in parts], 0
    rank = parts[0].ndim
    if any(x.ndim != rank for x in parts):
        raise Unsupported
    axis, shape = axis_index(g, axis, rank), list(parts[0].shape)
    for x in parts[1:]:
        shape = [a + b if k == axis else same_size(g, a, b) for k, (a, b) in enumerate(zip(shape, x.shape))]
    dtype = primitive(np.result_type(*(x.dtype for x in parts)))
    result = allocate(g, shape, dtype, _joined_order(parts, rank))
    start = 0
    for x in parts:
        spans = [Span(start, 1, x.shape[axis]) if k == axis else Span(0, 1, size) for k, size in enumerate(shape)]
        write(g, view(g, result, spans), x)
        start = start + x.shape[axis]
    return result


def _joined_order(parts: list[Sym], rank: int) -> list[int]:
    """As `shared_order`, but NumPy sorts these axes from the outermost, which settles open cases otherwise."""
    mirrored = shared_order(rank, ([rank - 1 - a for a in reversed(order_of(x))] for x in parts))
    return [rank - 1 - a for a in reversed(mirrored)]


@lowers(np.stack, behaviour=FRESH)
def stack(g: Builder, arrays: Any, axis: Any = 0) -> Sym:
    if type(arrays) not in (list, tuple) or not arrays:
        raise Unsupported
    parts = [as_array(g, x) for x in arrays]
    axis = axis_index(g, axis, parts[0].ndim + 1)
    if any(x.ndim != parts[0].ndim for x in parts):
        raise Unsupported
    return concatenate(g, [x[(slice(None),) * axis + (None,)] for x in parts], axis)
