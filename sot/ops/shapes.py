"""Functions that only rearrange axes, and questions about shapes and dtypes."""

import operator
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sot.graph import BOOL
from sot.graph.layout import is_one, is_writable
from sot.graph.trees import map_tree
from sot.ops import views
from sot.ops.builder import Builder
from sot.ops.calls import Behaviour, call, has_happened
from sot.ops.creation import allocate, axis_index, new_shape, sizes
from sot.ops.degenerate_sizes import may_stretch, stretched_size
from sot.ops.dispatch import lowers
from sot.ops.elementwise import FRESH, as_array, copy, operand, same_size, write
from sot.ops.numbers import flag, static, to_index
from sot.ops.parameters import named
from sot.ops.signals import GraphBreak, NeedsValue, Unsupported, WouldRaise
from sot.ops.sketches import Sketch
from sot.ops.sym import Sym, class_of, is_array, is_python_number, is_sequence, product, shape_of, unwrap

_WIDEST_WINDOW = 8


def axis_indices(g: Builder, axes: Any, rank: int) -> tuple[int, ...]:
    result = tuple(axis_index(g, axis, rank) for axis in (axes if type(axes) in (tuple, list) else [axes]))
    if len(set(result)) < len(result):
        raise Unsupported
    return result


@lowers(np.lib.array_utils.normalize_axis_index)
def normalize_axis_index(g: Builder, axis: Any, ndim: Any, msg_prefix: Any = None) -> int:
    return axis_index(g, axis, static(g, ndim))


@lowers(np.lib.array_utils.normalize_axis_tuple)
def normalize_axis_tuple(g: Builder, axis: Any, ndim: Any, argname: Any = None, allow_duplicate: Any = False) -> Any:
    rank, axes = static(g, ndim), list(axis) if type(axis) in (tuple, list, range) else [axis]
    return tuple(axis_index(g, k, rank) for k in axes) if flag(allow_duplicate) else axis_indices(g, axes, rank)


@lowers(np.shape)
def shape(g: Builder, a: Any) -> tuple[Any, ...]:
    return shape_of(a if is_array(a) else operand(g, a))


@lowers(np.ndim)
def ndim(g: Builder, a: Any) -> int:
    return len(shape(g, a))


@lowers(np.size)
def size(g: Builder, a: Any, axis: Any = None) -> Any:
    extents = shape(g, a)
    return product(extents) if axis is None else extents[axis_index(g, axis, len(extents))]


def by_type(function: Callable[..., Any], g: Builder, *args: Any, **kwargs: Any) -> Any:
    """Asks a function that looks at types alone, with zeros for the values."""

    def zero(x: Any) -> Any:
        if not isinstance(x, Sym):
            return x
        return (
            np.zeros((1,) * x.ndim, x.dtype)
            if x.is_array
            else x.cls(0)
            if is_python_number(x)
            else np.zeros((), x.dtype)[()]
        )

    args, kwargs = map_tree((args, kwargs), zero)
    try:
        return function(*args, **kwargs)
    except (TypeError, ValueError):
        raise WouldRaise from None


for _function in named("result_type iscomplexobj isrealobj isscalar common_type iterable can_cast finfo iinfo"):
    lowers(_function)(partial(by_type, _function))


@lowers(np.reshape)
def reshape(g: Builder, a: Any, /, shape: Any, order: Any = "C") -> Sym:
    a, target = as_array(g, a), sizes(g, shape)
    if order not in ("C", "F"):
        raise Unsupported
    unknown = [k for k, extent in enumerate(target) if (extent >= 0) is not True and _is_negative(g, extent)]
    rest = product(extent for k, extent in enumerate(target) if k not in unknown)
    for k, extent in enumerate(target):
        g.require(extent == -1 if unknown[:1] == [k] else extent >= 0)
    if unknown:
        g.require(rest > 0)
        target[unknown[0]] = _quotient(a.shape, [extent for k, extent in enumerate(target) if k not in unknown])
    same_size(g, product(target), a.size)
    # A size that is 1 in this call may be meant to broadcast.
    target = [1 if g.hint(extent) == 1 and extent == 1 else extent for extent in target]
    return views.reshape(g, a, target) if order == "C" else _reshape_by_columns(g, a, target)


def _is_negative(g: Builder, extent: Any) -> bool:
    """Whether to expect that. Outside loops, a run may say so."""
    is_watched = g.hint(extent) is None and g.may_watch()
    return bool(g.typical(extent) < 0) or (is_watched and has_happened(g, extent < 0, g.place("is negative")))


def _reshape_by_columns(g: Builder, a: Sym, target: list[Any]) -> Sym:
    """Where NumPy copies, the result's `base` is that copy, with the old shape. So it must be known whether it does."""
    old, new = ([size for size in shape if not is_one(unwrap(size))] for shape in (a.shape, target))
    keeps_axes = len(old) == len(new) and all((m == n) is True for m, n in zip(old, new))
    if len(old) > 1 and not keeps_axes and not transpose(g, a).value.array.is_c_contiguous:
        order = list(a.value.array.layout.order)
        is_crossed = a.value.array.writable and order != sorted(order, reverse=True)
        if len(new) > 1 or not is_crossed or views.is_contiguous(a, range(a.ndim)[::-1]):
            raise Unsupported
        a = a.copy("F")
    return transpose(g, views.reshape(g, transpose(g, a), target[::-1]))


def _quotient(extents: tuple[Any, ...], divisors: list[Any]) -> Any:
    """The product of some sizes over that of others, with those that they share cancelled."""
    remaining, rest = list(extents), []
    for divisor in divisors:
        match = next((k for k, extent in enumerate(remaining) if (extent == divisor) is True), None)
        if match is None:
            rest.append(divisor)
        else:
            del remaining[match]
    return product(remaining) // product(rest)


@lowers(np.ndarray.reshape)
def reshape_method(g: Builder, a: Any, /, *shape: Any, order: Any = "C") -> Any:
    if not is_array(a) or not shape:
        raise Unsupported
    return reshape(g, a, shape[0] if len(shape) == 1 else shape, order)


@lowers(np.generic.reshape)
def reshape_scalar(g: Builder, a: Any, /, *shape: Any) -> Any:
    result = reshape_method(g, as_array(g, a), *shape)
    return result if result.ndim else result[()]


@lowers(np.ravel, np.ndarray.ravel)
def ravel(g: Builder, a: Any, order: Any = "C") -> Sym:
    a = as_array(g, a)
    if order == "F":
        a = transpose(g, a)
    elif order != "C" and not (order in ("K", "A") and a.value.array.is_c_contiguous):
        raise Unsupported
    if views.is_contiguous(a, range(a.ndim)):
        return views.reshape(g, a, [a.size])
    result = allocate(g, [a.size], a.dtype, None)
    write(g, views.reshape(g, result, a.shape), a)
    return result


@lowers(np.ndarray.flatten, behaviour=FRESH)
def flatten(g: Builder, a: Any, /) -> Sym:
    a = as_array(g, a)
    return copy(g, reshape(g, a, -1), a.dtype)


@lowers(np.transpose)
def transpose(g: Builder, a: Any, axes: Any = None) -> Sym:
    a = as_array(g, a)
    permutation = range(a.ndim)[::-1] if axes is None else axis_indices(g, axes, a.ndim)
    if len(permutation) != a.ndim:
        raise Unsupported
    return views.transpose(g, a, permutation)


@lowers(np.ndarray.transpose)
def transpose_method(g: Builder, a: Any, /, *axes: Any) -> Any:
    if not is_array(a):
        raise Unsupported
    return transpose(g, a, axes[0] if len(axes) == 1 else axes or None)


@lowers(np.swapaxes, np.ndarray.swapaxes)
def swapaxes(g: Builder, a: Any, axis1: Any, axis2: Any) -> Sym:
    a = as_array(g, a)
    i, j = axis_index(g, axis1, a.ndim), axis_index(g, axis2, a.ndim)
    return views.transpose(g, a, [j if axis == i else i if axis == j else axis for axis in range(a.ndim)])


@lowers(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(g: Builder, x: Any, /) -> Sym:
    return swapaxes(g, x, -2, -1)


@lowers(np.rollaxis)
def rollaxis(g: Builder, a: Any, axis: Any, start: Any = 0) -> Sym:
    rank = len(shape_of(a))
    axis, start = axis_index(g, axis, rank), static(g, start)
    g.require(-rank <= start <= rank)
    start += rank * (start < 0)
    return moveaxis(g, a, axis, start - (axis < start))


@lowers(np.moveaxis)
def moveaxis(g: Builder, a: Any, source: Any, destination: Any) -> Sym:
    if not is_array(a):
        raise Unsupported
    sources, destinations = axis_indices(g, source, a.ndim), axis_indices(g, destination, a.ndim)
    if len(sources) != len(destinations):
        raise Unsupported
    moved, rest = dict(zip(destinations, sources)), (axis for axis in range(a.ndim) if axis not in sources)
    return views.transpose(g, a, [moved[axis] if axis in moved else next(rest) for axis in range(a.ndim)])


@lowers(np.expand_dims)
def expand_dims(g: Builder, a: Any, axis: Any) -> Any:
    a = as_array(g, a)
    rank = a.ndim + (len(axis) if type(axis) in (tuple, list) else 1)
    added = axis_indices(g, axis, rank)
    return a[(*(None if k in added else slice(None) for k in range(rank)), ...)]


@lowers(np.squeeze, np.ndarray.squeeze)
def squeeze(g: Builder, a: Any, axis: Any = None) -> Any:
    if not is_array(a):
        raise Unsupported
    if axis is None:
        dropped = tuple(k for k, extent in enumerate(a.shape) if is_one(extent) or extent == 1)
    else:
        dropped = axis_indices(g, axis, a.ndim)
    for k in dropped:
        g.require(a.shape[k] == 1)
    return a[(*(0 if k in dropped else slice(None) for k in range(a.ndim)), ...)] if dropped else a


@lowers(np.broadcast_to)
def broadcast_to(g: Builder, array: Any, shape: Any, subok: Any = False) -> Sym:
    x, sizes = as_array(g, array), new_shape(g, shape)
    if g.is_exported and any(may_stretch(g, *pair) for pair in zip(x.shape[::-1], sizes[::-1])):
        raise Unsupported
    return views.broadcast_to(g, x, sizes)


@lowers(len)
def length(g: Builder, a: Any, /) -> Any:
    if not shape_of(a):
        raise Unsupported
    return a.shape[0]


@lowers(np.lib.stride_tricks.as_strided)
def as_strided(g: Builder, x: Any, shape: Any = None, strides: Any = None, *args: Any, **kwargs: Any) -> Any:
    """What else it could alias is not known, so the view may reach beyond `x` only within a new array."""
    x = as_array(g, x)
    like, step = g.examples.sketch(x.value), max(x.dtype.itemsize, 1)
    sizes = like.shape if shape is None else [max(n, 0) for n in _likely_ints(g, shape)]
    steps = like.strides if strides is None else [-(-n // step) * step for n in _likely_ints(g, strides)]
    writable = like.writable and all(g.hint(flag) for flag in (*args[1:], kwargs.get("writeable", True)))
    # No element of this view is ever touched.
    view = np.lib.stride_tricks.as_strided(np.empty(1, x.dtype), sizes, [*steps, *[0] * len(sizes)][: len(sizes)])
    example = replace(Sketch.of(view), writable=writable and is_writable(view))
    behaviour = Behaviour(shapes=lambda g, given: [[_window(g, n) for n in shape]] if is_sequence(shape) else [])
    result = call(g, np.lib.stride_tricks.as_strided, [x, shape, strides, *args], kwargs, behaviour, example=example)
    whole = Sym(g, g.roots.get(x.value, x.value))
    if whole.value is not x.value:
        result.value.node.inputs.append(whole.value)
    if g.guesses:
        outside = call(g, _reaches_outside, [result, whole], {}, Behaviour(fresh=True), [BOOL])
        if has_happened(g, outside, g.place("reaches outside")):
            raise GraphBreak("as_strided() makes a view that reaches outside its array", "pass it the whole array")
        g.require(outside.apply(operator.not_, outside))
    return result


def _window(g: Builder, size: Any) -> Any:
    """A size of a strided view, as a constant if it is a small one that the trace can work out."""
    if class_of(size) not in (int, np.int64):
        return None
    size = to_index(g, size)
    if isinstance(size, Sym) and g.hint(size) is None and 1 < (g.typical(size) or 0) <= _WIDEST_WINDOW:
        with suppress(NeedsValue):
            return static(g, size)
    return size if type(size) is int and size > 1 else None


def _likely_ints(g: Builder, ints: Any) -> list[int]:
    if is_array(ints) and ints.ndim == 1:
        return [3] * min(g.typical(ints.shape[0]), 32)
    likely = [g.typical(n) for n in ints] if is_sequence(ints) else g.typical(ints)
    return [int(n) if isinstance(n, int | np.integer) else 3 for n in (likely if is_sequence(likely) else [likely])]


def _reaches_outside(view: Any, whole: Any) -> bool:
    (low, high), (start, end) = map(np.lib.array_utils.byte_bounds, (view, whole))
    return bool(view.size) and (low < start or high > end)


@lowers(np.broadcast_shapes)
def broadcast_shapes(g: Builder, *args: Any) -> tuple[Any, ...]:
    shapes = [new_shape(g, each) for each in args]
    result: list[Any] = [1] * max(map(len, shapes), default=0)
    for each in shapes:
        for axis, extent in enumerate(each, len(result) - len(each)):
            if g.is_exported and (size := stretched_size(g, [result[axis], extent])) is not None:
                for n in (result[axis], extent):
                    g.require((n == 1) | (n == size))
                result[axis] = size
            elif (g.is_exported and not is_one(extent)) or extent != 1:
                result[axis] = extent if is_one(result[axis]) else same_size(g, result[axis], extent)
    return tuple(result)


@lowers(np.min_scalar_type)
def min_scalar_type(g: Builder, a: Any, /) -> Any:
    if not isinstance(a, Sym):
        raise Unsupported
    return a.dtype if a.ndim else np.min_scalar_type(g.specialise(a[()] if a.is_array else a))


@lowers(np.ndarray.view)
def plain_view(g: Builder, a: Any, /, dtype: Any = np.ndarray, type: Any = np.ndarray) -> Any:
    """Libraries take one to be rid of a subclass."""
    g.require(g.runs_as_traced and is_array(a) and dtype is np.ndarray and type is np.ndarray)
    return operand(g, a)[...]
