"""The data and the masks that the operations of `np.ma` give. What lies under a mask is NumPy's too."""

from __future__ import annotations

import operator
import sys
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from sot import ops
from sot.graph import Value
from sot.ops import Builder, Sym
from sot.ops.creation import in_order
from sot.ops.elementwise import cast, order_of, same_size, strong
from sot.ops.numbers import COMPARISONS
from sot.ops.operators import IN_PLACE, UFUNCS
from sot.ops.sym import class_of, dtype_of, is_array, shape_of
from sot.variables.models.wrappers import missing
from sot.variables.models.wrappers.labelled import FP_ERRORS, require_all
from sot.variables.models.wrappers.operations import Operation, Rule, is_real, sample
from sot.variables.models.wrappers.trackers import Wrapped
from sot.variables.state.base import Handle
from sot.variables.state.lessons import Lesson
from sot.variables.state.tracer import Tracer
from sot.variables.state.unions import options_of
from sot.variables.values.graph_values import GraphVar

_DIVISIONS = (np.divide, np.floor_divide, np.remainder, np.fmod)
UPDATES = (operator.iadd, operator.isub, operator.imul)
_TINY = np.finfo(float).tiny


def split(g: Builder, x: Any) -> Wrapped:
    """`np.ma` makes an array of a Python number, so that its dtype counts."""
    if isinstance(x, Wrapped):
        return x
    g.require(is_real(x))
    return Wrapped(strong(g, x))


def _zeros(g: Builder, shape: Any) -> Any:
    return ops.apply(g, np.zeros, [shape, bool], {}) if shape else np.False_


def full_mask(g: Builder, x: Wrapped) -> Any:
    return _zeros(g, shape_of(x.data)) if x.mask is None else x.mask


def masked(data: Any, mask: Any, has_mask: Any = np.True_) -> Wrapped:
    return Wrapped(data) if mask is None else Wrapped(data, None, mask, has_mask)


def shrunk(data: Any, mask: Any) -> Wrapped:
    """With `nomask` if nothing is masked."""
    return masked(data, mask, mask is not None and mask.any())


def _either(a: Any, b: Any) -> Any:
    return np.True_ if a is np.True_ or b is np.True_ else a if b is np.False_ else b if a is np.False_ else a | b


def _union(g: Builder, *operands: Wrapped) -> Any:
    """A new mask, unless there is one operand. None if none has a mask."""
    return (
        reduce(np.logical_or, [full_mask(g, x) for x in operands])
        if any(x.mask is not None for x in operands)
        else None
    )


def _with_masks(outside: Any, *operands: Wrapped) -> Any:
    return reduce(np.logical_or, [x.mask for x in operands if x.mask is not None], outside)


def _keeping(g: Builder, result: Any, mask: Any, under: Any) -> Any:
    """As `np.copyto(result, under, casting="unsafe", where=mask)`."""
    with g.ignoring(*FP_ERRORS):
        return missing.filled(g, result, mask, cast(g, under, result.dtype))


def outside_domain(g: Builder, ufunc: np.ufunc, *values: Any) -> Any:
    with g.ignoring(*FP_ERRORS):
        if ufunc in _DIVISIONS:
            with np.errstate(all="ignore"):
                return np.absolute(strong(g, values[0])) * _TINY >= np.absolute(strong(g, values[1]))
        domain = sys.modules["numpy.ma.core"].ufunc_domain.get(ufunc)
        return domain and domain(*values)


def function(operation: Operation, ufunc: np.ufunc, *operands: Any) -> Wrapped:
    """That of `np.ma` for a ufunc, such as `np.ma.log` or `np.ma.add`."""
    g, given = operation.g, [split(operation.g, x) for x in operands]
    g.require(len(given) == ufunc.nin and any(shape_of(x.data) for x in given))
    values = [x.data for x in given]
    with g.ignoring("divide", "invalid"):
        result = ufunc(*values)
    outside = outside_domain(g, ufunc, *values)
    if outside is None:
        mask, has_mask = _union(g, *given), reduce(_either, [x.has_mask for x in given])
    else:
        mask, has_mask = _with_masks(~np.isfinite(result) | outside, *given), np.True_
    if ufunc in _DIVISIONS:
        result, under = missing.filled(g, result, mask, result.dtype.type(0)), np.multiply(mask, values[0])
        result = in_order(g, result + under, order_of(result)) if np.can_cast(under.dtype, result.dtype) else result
    elif ufunc.nin == 2 or np.can_cast(dtype_of(values[0]), result.dtype, "same_kind"):
        result = _keeping(g, result, mask, values[0])
    return masked(result, mask, has_mask)


def ufunc(operation: Operation, function: Any, *operands: Any) -> Wrapped:
    """One of NumPy's own ufuncs or operators, whose result the masked array then wraps."""
    g, given = operation.g, [split(operation.g, x) for x in operands]
    values = [x.data if isinstance(x, Wrapped) else x for x in operands]
    result, function = ops.apply(g, function, values, {}), UFUNCS.get(function, function)
    mask = reduce(np.logical_or, [full_mask(g, x) for x in given])
    if len(given) == 1 and isinstance(given[0].has_mask, Sym):
        _share(operation, given[0])
    if (outside := outside_domain(g, function, *values)) is not None:
        fill = sys.modules["numpy.ma.core"].ufunc_fills[function]
        outside, fill = (outside, fill[-1]) if function in _DIVISIONS else (outside | mask, fill)
        result, mask = _keeping(g, result, outside, fill), mask | outside
    return masked(result, mask) if len(given) == 1 else shrunk(result, mask)


class _Shared(list[Value]):
    """The masks that a result shares with an operand, though it would have a new one if that had `nomask`."""


def _share(operation: Operation, x: Wrapped) -> None:
    if (Lesson.INTERPRET, _Shared) in operation.tr.lessons:
        require_all(operation, x.has_mask)
    else:
        operation.tr.notes(_Shared).append(x.mask.value)


def review(tr: Tracer) -> None:
    """Only a write to such a mask could show that it is shared."""
    g = tr.g
    if any(-1 in g.effects or g.roots.get(mask) in g.writes for mask in tr.notes(_Shared)):
        tr.learn(Lesson.INTERPRET, _Shared)


def power(operation: Operation, a: Any, b: Any) -> Wrapped:
    g, base, exponent = operation.g, split(operation.g, a), split(operation.g, b)
    mask = _union(g, base, exponent)
    with g.ignoring("divide", "invalid"):
        result = np.power(base.data, exponent.data)
    result = result if mask is None else np.where(mask, base.data, result)
    if result.dtype.kind != "f":
        return shrunk(result, mask)
    invalid = ~np.isfinite(result)
    assert operation.labels
    result = _keeping(g, result, invalid, operation.specimen.view().fill_value)
    return shrunk(result, invalid if mask is None else mask | invalid)


def compare(operation: Operation, function: Any, a: Any, b: Any) -> Wrapped:
    g, left, right = operation.g, split(operation.g, a), split(operation.g, b)
    result, mask = function(left.data, right.data), _union(g, left, right)
    if mask is not None and function in (operator.eq, operator.ne):
        result = np.where(mask, function(full_mask(g, left), full_mask(g, right)), result)
    return shrunk(result, mask)


def arithmetic(operation: Operation, fn: Any, *operands: Any) -> Wrapped:
    if fn in COMPARISONS:
        return compare(operation, fn, *operands)
    if issubclass(class_of(operands[0]), np.generic):
        # A NumPy scalar does not defer to a masked array, as a plain array does.
        return ufunc(operation, UFUNCS[fn], *operands)
    if fn is operator.pow:
        return power(operation, *operands)
    is_own = fn in (operator.add, operator.sub, operator.mul, operator.truediv, operator.floordiv)
    return function(operation, UFUNCS[fn], *operands) if is_own else ufunc(operation, fn, *operands)


def in_place(operation: Operation, fn: Any, target: Wrapped, other: Any) -> Wrapped:
    """Where both have masks, the tracker has merged those first."""
    g, given, plain = operation.g, split(operation.g, other), IN_PLACE[fn]
    g.require(fn in UPDATES and target.data.value.array.writable)
    mask, has_mask = target.mask, target.has_mask
    if given.mask is not None and mask is None:
        mask = in_order(g, _zeros(g, target.data.shape) | given.mask, None)
        has_mask = mask.any()
    else:
        g.require(given.mask is None)
    neutral = dtype_of(given.data).type(plain is operator.mul)
    ops.apply(g, fn, [target.data, given.data if mask is None else np.where(mask, neutral, given.data)], {})
    return masked(target.data, mask, has_mask)


# Masking.


def masked_where(operation: Operation, condition: Any, a: Any) -> Wrapped:
    g, chosen, x = operation.g, split(operation.g, condition), split(operation.g, a)
    g.require(is_array(x.data) and is_array(chosen.data) and chosen.data.ndim == x.data.ndim > 0)
    for sizes in zip(chosen.data.shape, x.data.shape):
        same_size(g, *sizes)
    mask = _with_masks(chosen.data != 0 if chosen.data.dtype != bool else np.copy(chosen.data), chosen, x)
    mask = in_order(g, mask, None if x.mask is None else order_of(x.data))
    return masked(np.copy(x.data), mask, x.has_mask if x.has_mask is np.True_ else _either(x.has_mask, mask.any()))


def masked_by(comparison: Any, operation: Operation, x: Any, value: Any) -> Wrapped:
    g = operation.g
    if comparison is operator.eq:
        # It becomes the fill value.
        operation.constant(value)
    g.require(not isinstance(value, Wrapped))
    return masked_where(operation, comparison(split(g, x).data, split(g, value).data), x)


def masked_between(is_inside: bool, operation: Operation, x: Any, v1: Any, v2: Any) -> Wrapped:
    operation.g.require(all(is_real(each) and not is_array(each) for each in (v1, v2)))
    data, (low, high) = split(operation.g, x).data, (v2, v1) if v2 < v1 else (v1, v2)
    return masked_where(operation, (data >= low) & (data <= high) if is_inside else (data < low) | (data > high), x)


def masked_invalid(operation: Operation, a: Any) -> Wrapped:
    return replace(masked_where(operation, ~np.isfinite(split(operation.g, a).data), a), has_mask=np.True_)


def array(operation: Operation, data: Any, mask: Any = None, *, fill_value: Any = None) -> Wrapped:
    """It shares the data and the mask that it is given."""
    g = operation.g
    operation.constant(fill_value)
    g.require(is_array(data) and data.ndim > 0)
    if mask is None or mask is np.False_:
        return masked(data[...], None if operation.specimen._mask is np.False_ else _zeros(g, data.shape))
    if type(mask) is bool:
        return masked(data[...], _zeros(g, data.shape) | mask)
    g.require(is_array(mask) and mask.ndim == data.ndim)
    for sizes in zip(mask.shape, data.shape):
        same_size(g, *sizes)
    return masked(data[...], cast(g, mask, np.dtype(bool)))


def where(operation: Operation, condition: Any, x: Any, y: Any) -> Wrapped:
    g = operation.g
    chosen, first, second = (split(g, each) for each in (condition, x, y))
    is_first = missing.filled(g, chosen.data, chosen.mask, dtype_of(chosen.data).type(0))
    data = np.where(is_first, first.data, second.data)
    mask = np.where(is_first, full_mask(g, first), full_mask(g, second))
    return shrunk(data, _with_masks(mask, chosen))


def extreme_of_two(comparison: np.ufunc, operation: Operation, a: Any, b: Any) -> Wrapped:
    return where(operation, function(operation, comparison, a, b), a, b)


# Methods.


def _is_visible(tr: Tracer, array: Sym) -> bool:
    """Whether anything but the current instruction may still read or write its memory."""
    if (root := tr.g.roots.get(array.value)) is None or not tr.evaluator.is_unconditional():
        return True
    heap = tr.heap.entries
    pending, seen = [*tr.evaluator.still_needed(), *(handle for handle in heap if handle.source)], set()
    while pending:
        if (var := pending.pop()) not in seen:
            seen.add(var)
            pending += [heap[var]] if isinstance(var, Handle) and var in heap else [*var.parts(), *options_of(var)]
    holders = (var for var in seen if isinstance(var, GraphVar) and issubclass(var.cls, np.ndarray | list))
    return any(tr.g.roots.get(var.operand, None if var.source else root) is root for var in holders)


def filled(operation: Operation, x: Wrapped, fill_value: Any = None) -> Any:
    """With nothing masked it is a view of the data, which shows only while something else has those."""
    g = operation.g
    g.require(fill_value is None or (is_real(fill_value) and not is_array(fill_value)))
    assert operation.specimen is not None
    if x.mask is None or (_is_visible(operation.tr, x.data) and not x.mask.any()):
        return x.data[...]
    if fill_value is None:
        fill_value = operation.specimens[x].view().fill_value
    g.require(x.data.dtype.kind == "f" or not isinstance(fill_value, Sym) or dtype_of(fill_value) == x.data.dtype)
    return _keeping(g, x.data, x.mask, fill_value)


def clip(operation: Operation, x: Wrapped, min: Any = None, max: Any = None) -> Wrapped:
    operation.g.require(x.data.dtype.kind == "f" and (min is not None or max is not None))
    if min is None or max is None:
        return ufunc(operation, np.maximum if max is None else np.minimum, x, min if max is None else max)
    return ufunc(operation, np._core.umath.clip, x, min, max)  # type: ignore[attr-defined]


def _rearranged(name: str, operation: Operation, x: Wrapped, *args: Any) -> Wrapped:
    args = operation.constant(args)
    return masked(getattr(x.data, name)(*args), None if x.mask is None else getattr(x.mask, name)(*args), x.has_mask)


def astype(operation: Operation, x: Wrapped, dtype: Any) -> Wrapped:
    operation.g.require(x.data.ndim == 1 or x.data.value.array.is_c_contiguous)
    return masked(x.data.astype(operation.dtype), None if x.mask is None else x.mask.copy(), x.has_mask)


def compressed(operation: Operation, x: Wrapped) -> Any:
    """With `nomask` it is a view."""
    if x.mask is None:
        return x.data.ravel()
    require_all(operation, x.has_mask)
    return x.data[~x.mask]


def cumsum(operation: Operation, x: Wrapped, axis: Any = None) -> Wrapped:
    data = missing.filled(operation.g, x.data, x.mask, x.data.dtype.type(0)).cumsum(operation.constant(axis))
    return masked(data, None if x.mask is None else x.mask.copy().reshape(data.shape), x.has_mask)


def _reduced(operation: Operation, x: Wrapped, data: Any, axis: Any, keepdims: Any) -> Wrapped:
    """A single result would be `np.ma.masked` if all are."""
    if x.mask is None:
        return Wrapped(data)
    mask = x.mask.all(axis, keepdims=keepdims)
    if not is_array(mask):
        require_all(operation, ~mask)
        return Wrapped(data)
    return masked(data, in_order(operation.g, mask, None), x.has_mask)


def _folded(name: str, operation: Operation, x: Wrapped, axis: Any = None, *, keepdims: Any = False) -> Wrapped:
    g, dtype, (axis, keepdims) = operation.g, x.data.dtype, operation.constant((axis, keepdims))
    core = sys.modules["numpy.ma.core"]
    neutral = {"min": core.minimum_fill_value(dtype), "max": core.maximum_fill_value(dtype)}.get(
        name, name in ("prod", "all")
    )
    data = getattr(missing.filled(g, x.data, x.mask, dtype.type(neutral)), name)(axis, keepdims=keepdims)
    result = _reduced(operation, x, data, axis, keepdims)
    if name in ("min", "max") and result.mask is not None:
        with np.errstate(all="ignore"):
            under = np.asarray(core.default_fill_value(dtype)).astype(dtype)[()]
        return replace(result, data=_keeping(g, data, result.mask, under))
    return result


def count(operation: Operation, x: Wrapped, axis: Any = None, keepdims: Any = False) -> Any:
    """With no mask and no axis it is a Python int."""
    axis, keepdims = operation.constant((axis, keepdims))
    if axis is None and not keepdims and x.mask is not None:
        require_all(operation, x.has_mask)
    return missing.count(x.data, x.mask, axis, keepdims)


def _mean(operation: Operation, x: Wrapped, axis: Any, keepdims: bool) -> Wrapped:
    data = x.data if x.data.dtype.kind == "f" else x.data.astype(float)
    total, number = (
        _folded("sum", operation, replace(x, data=data), axis, keepdims=keepdims),
        missing.count(x.data, x.mask, axis, keepdims),
    )
    if not is_array(total.data):
        return Wrapped(total.data * 1.0 / number)
    return function(operation, np.divide, function(operation, np.multiply, total, 1.0), number)


def _variance(operation: Operation, x: Wrapped, axis: Any, keepdims: bool, ddof: int) -> Wrapped:
    g, freedom = operation.g, missing.count(x.data, x.mask, axis, keepdims) - ddof
    deviations = function(operation, np.subtract, x, _mean(operation, x, axis, True))
    squares = replace(deviations, data=np.square(missing.filled(g, deviations.data, deviations.mask, 0)))
    total = _folded("sum", operation, squares, axis, keepdims=keepdims)
    if not is_array(total.data):
        require_all(operation, (freedom > 0) & np.isfinite(total.data))
        return Wrapped(total.data / freedom)
    return shrunk(
        function(operation, np.divide, total, freedom).data, x.mask.all(axis, keepdims=keepdims) | (freedom <= 0)
    )


def _statistic(
    name: str, operation: Operation, x: Wrapped, axis: Any = None, *, keepdims: Any = False, **ddof: Any
) -> Wrapped:
    """`mean`, `var` or `std`. For an array with `nomask` they are NumPy's own, which differ for what is not finite."""
    g, (axis, keepdims, ddof) = operation.g, operation.constant((axis, keepdims, ddof))
    g.require(ddof.keys() <= ({"ddof"} if name != "mean" else set()) and type(ddof.get("ddof", 0)) is int)
    g.reorders |= x.data.dtype != float
    bare = operation.variant(replace(x, mask=None), sample(x.data.dtype, x.data.ndim))
    bare_has_mask = np.bool_(np.ma.getmask(bare) is not np.False_)
    if x.mask is None:
        with g.ignoring(*FP_ERRORS):
            data = getattr(x.data, name)(axis, keepdims=keepdims, **ddof)
        require_all(operation, np.isfinite(data))
        return masked(data, _zeros(g, data.shape) if bare_has_mask else None)
    result = (
        _mean(operation, x, axis, keepdims)
        if name == "mean"
        else _variance(operation, x, axis, keepdims, ddof.get("ddof", 0))
    )
    if name == "std":
        result = function(operation, np.sqrt, result) if is_array(result.data) else Wrapped(np.sqrt(result.data))
    if x.has_mask is np.True_:
        return result
    is_alike = np.isfinite(result.data) if result.mask is None else ~result.mask & np.isfinite(x.data).all()
    require_all(operation, x.has_mask | (is_alike.all() if bare.dtype == result.data.dtype else np.False_))
    return (
        result
        if result.mask is None
        else replace(result, has_mask=np.where(x.has_mask, result.has_mask, bare_has_mask)[()])
    )


METHODS: dict[str, Rule] = {
    **{rule.__name__: rule for rule in (filled, clip, count, astype, compressed, cumsum)},
    **{name: partial(_folded, name) for name in ("sum", "prod", "min", "max", "any", "all")},
    **{name: partial(_statistic, name) for name in ("mean", "var", "std")},
    **{name: partial(_rearranged, name) for name in ("copy", "transpose", "flatten")},
}
#: The functions of `np.ma` that are no ufuncs.
FUNCTIONS: dict[str, Rule] = {
    **{rule.__name__: rule for rule in (masked_where, masked_invalid, array, where, power)},
    **{f"masked_{UFUNCS[each].__name__}": partial(masked_by, each) for each in COMPARISONS},
    "masked_array": array,
    "masked_inside": partial(masked_between, True),
    "masked_outside": partial(masked_between, False),
    "maximum": partial(extreme_of_two, np.greater),
    "minimum": partial(extreme_of_two, np.less),
}
