"""The values that the operations of a pandas `Series` give."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from sot import ops
from sot.ops.elementwise import cast
from sot.ops.numbers import COMPARISONS, item
from sot.ops.operators import IN_PLACE, UFUNCS
from sot.ops.sym import class_of, dtype_of, is_array
from sot.variables.models.wrappers import labelled, missing
from sot.variables.models.wrappers.labelled import FP_ERRORS, aligned, chosen, kind_of, quietly, require_all
from sot.variables.models.wrappers.operations import Operation, Rule, exported, is_real
from sot.variables.models.wrappers.trackers import Wrapped

_SHIFTS = (operator.lshift, operator.rshift)
_LOGICAL = (operator.and_, operator.or_, operator.xor)
#: pandas hands these ufuncs to its operators.
_OPERATORS = {ufunc: function for function, ufunc in UFUNCS.items() if function not in (*_SHIFTS, operator.invert)}


def arithmetic(operation: Operation, function: Any, *operands: Any) -> Any:
    g, values = operation.g, aligned(operation, *operands)
    kinds = set(map(kind_of, values))
    if function in _LOGICAL:
        g.require(kinds == {"b"} or kinds <= {"i", "u"})
    elif function not in COMPARISONS:
        values = [item(g, x) if issubclass(class_of(x), np.number) else x for x in values]
    if function is operator.neg and kinds == {"b"}:
        function = operator.invert
    result = quietly(operation, function, *values)
    if (function is operator.floordiv and result.dtype != float) or (function is operator.mod and kinds <= {*"biu"}):
        # A zero would give the result another dtype.
        require_all(operation, values[1] != 0)
    return result


def in_place(operation: Operation, function: Any, target: Wrapped, other: Any) -> Any:
    result = arithmetic(operation, IN_PLACE[function], target, other)
    if not np.shares_memory(np.asarray(operation.specimen), operation.samples[target]):
        return result
    target.data[...] = result
    return target.data


def ufunc(operation: Operation, function: np.ufunc, *operands: Any) -> Any:
    if function in _OPERATORS:
        return arithmetic(operation, _OPERATORS[function], *operands)
    return labelled.ufunc(operation, function, *operands)


def _by_name(function: Any, is_reflected: bool, operation: Operation, x: Wrapped, other: Any) -> Any:
    return arithmetic(operation, function, *((other, x) if is_reflected else (x, other)))


def require_holds(g: ops.Builder, dtype: np.dtype[Any], value: Any) -> None:
    """That pandas would put the value into an array of this dtype, and not choose a wider one."""
    g.require(is_real(value) and (kind_of(value) == "b") == (dtype.kind == "b"))
    if dtype_of(value) == dtype or (
        dtype.kind == "f" and np.promote_types(dtype_of(value), dtype) == dtype and is_array(value)
    ):
        return
    g.require(not is_array(value))
    number = item(g, value)
    if dtype.kind == "f":
        with g.ignoring(*FP_ERRORS), np.errstate(all="ignore"):
            g.require((item(g, cast(g, number, dtype)) == number) | (number != number))
    else:
        g.require(class_of(number) is int)
        g.require((number >= int(np.iinfo(dtype).min)) & (number <= min(int(np.iinfo(dtype).max), 2**63 - 1)))


def _replacing(operation: Operation, is_kept: Any, x: Any, other: Any) -> Any:
    operation.g.require(is_array(is_kept) and is_kept.ndim == 1 and is_kept.dtype == bool)
    if other is np.nan and x.dtype.kind in "iu":
        # With nothing to replace, the ints would stay ints.
        require_all(operation, ~is_kept.all())
    else:
        operation.g.require(operation.dtype == x.dtype)
        require_holds(operation.g, x.dtype, other)
    return chosen(operation, is_kept, x, other)


def where(operation: Operation, x: Wrapped, cond: Any, other: Any = np.nan) -> Any:
    return _replacing(operation, *aligned(operation, cond, x, other))


def mask(operation: Operation, x: Wrapped, cond: Any, other: Any = np.nan) -> Any:
    cond, data, other = aligned(operation, cond, x, other)
    operation.g.require(kind_of(cond) == "b")
    return _replacing(operation, np.logical_not(cond), data, other)


def fillna(operation: Operation, x: Wrapped, value: Any) -> Any:
    operation.g.require(not is_array(value) and x.data.dtype.kind == "f")
    data, value = aligned(operation, x, value)
    return _replacing(operation, ~np.isnan(data), data, value)


def clip(operation: Operation, x: Wrapped, lower: Any = None, upper: Any = None) -> Any:
    operation.g.require(x.data.dtype.kind != "b" and (lower is not None or upper is not None))
    data = x.data
    lower, upper = (each if each is None else aligned(operation, x, each)[1] for each in (lower, upper))
    if lower is not None and upper is not None and not is_array(lower) and not is_array(upper) and upper < lower:
        lower, upper = upper, lower
    for bound, is_beyond in ((lower, operator.lt), (upper, operator.gt)):
        if bound is not None:
            # With no bounds at all pandas hands back the series itself.
            require_all(operation, np.any(bound == bound) if is_array(bound) else bound == bound)
            data = _replacing(operation, ~is_beyond(data, bound), data, bound)
    return data


def between(operation: Operation, x: Wrapped, left: Any, right: Any, inclusive: Any = "both") -> Any:
    data, left, right = aligned(operation, x, left, right)
    inclusive = operation.constant(inclusive)
    above = data >= left if inclusive in ("both", "left") else data > left
    return above & (data <= right if inclusive in ("both", "right") else data < right)


def astype(operation: Operation, x: Wrapped, dtype: Any) -> Any:
    """pandas refuses to make ints of NaNs, and unsigned ones of negative numbers."""
    if operation.dtype.kind in "iu" and x.data.dtype.kind == "f":
        require_all(operation, np.isfinite(x.data) & ((x.data >= 0) | (operation.dtype.kind == "i")))
    operation.g.require(type(dtype) is not str or dtype.islower())
    return labelled.converted(operation, x, dtype)


def _require_more_than(operation: Operation, x: Wrapped, least: Any, skipna: Any) -> None:
    """With fewer values the result is a NaN of another type."""
    require_all(operation, missing.count(x.data, labelled.skipped(operation, x, skipna), None) > least)


def _finite_if_unboxed(operation: Operation, result: Any) -> Any:
    """bottleneck gives Python's floats, but pandas does not ask it for infinite ones."""
    if type(operation.specimen) is float:
        require_all(operation, ~np.isinf(result))
    return result


def _reduction(name: str, operation: Operation, x: Wrapped, axis: Any = 0, skipna: Any = True) -> Any:
    operation.constant(axis)
    if name == "mean" or type(operation.specimen) is float:
        _require_more_than(operation, x, 0, skipna)
    return _finite_if_unboxed(operation, labelled.REDUCTIONS[name](operation, x, None, skipna))


def _spread(name: str, operation: Operation, x: Wrapped, *, skipna: Any = True, ddof: Any = None) -> Any:
    if ddof is None:
        ddof = int(operation.function not in (np.var, np.std))
    _require_more_than(operation, x, operation.constant(ddof), skipna)
    wide = Wrapped(cast(operation.g, x.data, np.dtype(float)))
    return _finite_if_unboxed(operation, labelled.spread(name, operation, wide, None, skipna, ddof))


def _truth(name: str, operation: Operation, x: Wrapped) -> Any:
    return getattr(missing.filled(operation.g, x.data, missing.nans(x.data), int(name == "all")), name)()


def _running(ufunc: np.ufunc, neutral: float, operation: Operation, x: Wrapped) -> Any:
    g, nans = operation.g, missing.nans(x.data)
    return missing.filled(g, ufunc.accumulate(missing.filled(g, x.data, nans, neutral)), nans, np.nan)


def shift(operation: Operation, x: Wrapped, periods: Any = 1) -> Any:
    g, size = operation.g, x.data.size
    g.require(type(periods := operation.constant(periods)) is int and periods != 0)
    g.require(size > abs(periods))
    result = np.empty_like(x.data, operation.dtype)
    kept, moved = (slice(-periods), slice(periods, None)) if periods > 0 else (slice(-periods, None), slice(periods))
    result[moved] = x.data[kept]
    result[slice(periods) if periods > 0 else slice(periods, None)] = np.nan
    return result


def diff(operation: Operation, x: Wrapped, periods: Any = 1) -> Any:
    """Ints would be subtracted as such."""
    operation.g.require(x.data.dtype.kind == "f")
    return quietly(operation, operator.sub, x.data, shift(operation, x, periods))


def pct_change(operation: Operation, x: Wrapped, periods: Any = 1) -> Any:
    if x.data.dtype.kind == "f" and operation.warns_of_nans(x):
        require_all(operation, ~np.isnan(x.data))
    return quietly(
        operation, operator.sub, quietly(operation, operator.truediv, x.data, shift(operation, x, periods)), 1
    )


_NAMED = {name: getattr(operator, name) for name in "add sub mul truediv floordiv mod pow".split()}
_NAMED |= {"div": operator.truediv}
METHODS: dict[str, Rule] = {
    **labelled.METHODS,
    **{rule.__name__: rule for rule in (where, mask, fillna, clip, between, astype, shift, diff, pct_change)},
    **{name: partial(_reduction, name) for name in labelled.REDUCTIONS},
    **{name: partial(_spread, name) for name in ("var", "std")},
    **{name: partial(_truth, name) for name in ("any", "all")},
    **{name: partial(_by_name, function, False) for name, function in _NAMED.items()},
    **{f"r{name}": partial(_by_name, function, True) for name, function in _NAMED.items()},
    **{function.__name__: partial(_by_name, function, False) for function in COMPARISONS},
    "to_numpy": exported,
    "isna": labelled.is_missing,
    "notna": labelled.is_present,
    "abs": lambda operation, x: abs(x.data),
    "count": lambda operation, x: labelled.count(operation, x, None),
    "cumsum": partial(_running, np.add, 0.0),
    "cumprod": partial(_running, np.multiply, 1.0),
    "cummax": partial(_running, np.maximum, -np.inf),
    "cummin": partial(_running, np.minimum, np.inf),
}
