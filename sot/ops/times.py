"""Scalars of `datetime64` and `timedelta64`. Each is a count of its unit, its *ticks*, and the graph computes on those.

Python's ints fail where they outgrow 64 bits, so whatever NumPy does on an overflow, it does itself after a side exit.
"""

import math
import operator
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from sot.graph import Op, ScalarType
from sot.graph.types import INT_MIN, is_number
from sot.ops import calendar
from sot.ops.builder import Builder
from sot.ops.dispatch import lowers_items
from sot.ops.elementwise import cast, primitive
from sot.ops.numbers import COMPARISONS, item, python, select, to_index
from sot.ops.operators import UFUNCS
from sot.ops.signals import Unsupported
from sot.ops.silencing import raising
from sot.ops.sym import Sym, class_of, dtype_of, is_array

NAT = INT_MIN
TICKS = np.dtype(np.int64)
_DAY = 86_400 * 10**9
_NANOSECONDS = {"W": 7 * _DAY, "D": _DAY, "h": _DAY // 24, "m": _DAY // 1440, "s": 10**9}
_NANOSECONDS |= {"ms": 10**6, "us": 10**3, "ns": 1}
_MONTHS = {"Y": 12, "M": 1}
#: Within these, NumPy converts without an overflow of its own: ticks in general, and days or months in the calendar.
_MOST_TICKS, _MOST_DAYS = 2**62, 2**40


def _kind(x: Any) -> str:
    """NumPy's letter for a number or a scalar."""
    if is_array(x) or not (is_number(x) or issubclass(class_of(x), np.generic) or class_of(x) in (int, float)):
        raise Unsupported
    return dtype_of(x).kind


def is_time_scalar(x: Any) -> bool:
    return class_of(x) in (np.datetime64, np.timedelta64)


def as_numpy_does(function: Callable[..., Any], *args: Any) -> Any:
    """The result where a 1 stands for each value of the graph. NumPy is left with what it refuses or warns of."""

    def specimen(x: Any) -> Any:
        if not isinstance(x, Sym):
            return x
        if is_time_scalar(x):
            return np.int64(NAT if _unit(x.dtype)[0] == "generic" else 1).view(x.dtype)
        return x.cls(1)

    try:
        with raising():
            return function(*map(specimen, args))
    except (TypeError, ValueError, ArithmeticError, Warning):
        raise Unsupported from None


def _unit(dtype: np.dtype[Any]) -> tuple[str, int]:
    return np.datetime_data(dtype)


def ticks_of(g: Builder, x: Any) -> Any:
    """As a Python int. An integer counts as a `timedelta64` with no unit."""
    if not is_time_scalar(x):
        return to_index(g, x)
    if not isinstance(x, Sym):
        return int(x.view(TICKS))
    node = x.value.node
    is_made = node is not None and node.op is Op.CAST
    return item(g, g.wrap(node.inputs[0]) if node and is_made else g.compute(Op.CAST, [x], ScalarType(TICKS)))


def from_ticks(g: Builder, ticks: Any, dtype: np.dtype[Any]) -> Any:
    count = cast(g, ticks, TICKS)
    if dtype.kind == "m" and not isinstance(count, Sym):
        return count.view(dtype)
    return g.compute(Op.CAST, [count], ScalarType(dtype))


def _converted(g: Builder, x: Any, target: np.dtype[Any]) -> tuple[Any, Any]:
    """Whether it is NaT, and its ticks in the unit of `target`, which are 0 if it is."""
    ticks = ticks_of(g, x)
    is_nat = ticks == NAT
    ticks = select(g, is_nat, 0, ticks)
    if not is_time_scalar(x) or _unit(x.dtype)[0] == "generic" or _unit(x.dtype) == _unit(target):
        return is_nat, ticks
    (old, old_count), (new, new_count) = _unit(x.dtype), _unit(target)
    lengths = _NANOSECONDS | _MONTHS
    if old not in lengths or new not in lengths:
        raise Unsupported
    source, wanted = lengths[old] * old_count, lengths[new] * new_count
    if (old in _MONTHS) == (new in _MONTHS):
        return is_nat, _scaled(g, ticks, Fraction(source, wanted))
    if x.dtype.kind == "m":
        raise Unsupported
    if old in _MONTHS:
        days = calendar.first_day(_within(g, ticks * source, _MOST_DAYS))
        return is_nat, _scaled(g, days, Fraction(_DAY, wanted))
    return is_nat, calendar.month_of(_within(g, _scaled(g, ticks, Fraction(source, _DAY)), _MOST_DAYS)) // wanted


def _within(g: Builder, ticks: Any, limit: int) -> Any:
    g.require((-limit < ticks) & (ticks < limit))
    return ticks


def _scaled(g: Builder, ticks: Any, ratio: Fraction) -> Any:
    g.require(max(ratio.numerator, ratio.denominator) < _MOST_TICKS)
    return _within(g, ticks * ratio.numerator, _MOST_TICKS) // ratio.denominator


def _or_nat(g: Builder, is_nat: Any, ticks: Any) -> Any:
    g.require((isinstance(ticks, Sym) or is_number(ticks)) and ticks != NAT)
    return select(g, is_nat, NAT, ticks)


def ticks_in(g: Builder, x: Any, convert: Callable[[Any], Any]) -> tuple[Any, np.dtype[Any]]:
    """The ticks and the dtype of `convert(x)`, which is one of NumPy's ways to make a time of a value."""
    result = as_numpy_does(convert, x)
    dtype = result.dtype
    if not isinstance(x, Sym):
        return ticks_of(g, result), dtype
    if not is_time_scalar(x) or x.dtype == dtype:
        return ticks_of(g, x), dtype
    if x.dtype.kind != dtype.kind:
        raise Unsupported
    is_nat, ticks = _converted(g, x, dtype)
    if not np.isnat(as_numpy_does(convert, np.int64(NAT).view(x.dtype))):
        # An older NumPy scales the NaT of a duration like a number.
        g.require(_not(g, is_nat))
    return _or_nat(g, is_nat, ticks), dtype


def _in_common(g: Builder, a: Any, b: Any, dtype: np.dtype[Any] | None = None) -> tuple[Any, Any, Any]:
    """Whether either is NaT, and the ticks of both in one unit."""
    dtypes = [x.dtype for x in (a, b) if is_time_scalar(x)]
    dtype = as_numpy_does(np.promote_types, dtypes[0], dtypes[-1]) if dtype is None else dtype
    (a_is_nat, x), (b_is_nat, y) = _converted(g, a, dtype), _converted(g, b, dtype)
    return a_is_nat | b_is_nat, x, y


def _not(g: Builder, condition: Any) -> Any:
    return python(g, operator.not_, condition)


def _compare(g: Builder, fn: Any, a: Any, b: Any, result: np.dtype[Any]) -> Any:
    g.require(_kind(a) + _kind(b) in ("MM", "mm", "mi", "im"))
    is_nat, x, y = _in_common(g, a, b)
    return cast(g, (is_nat | (x != y)) if fn is operator.ne else _not(g, is_nat) & fn(x, y), result)


def _combine(g: Builder, fn: Any, a: Any, b: Any, result: np.dtype[Any]) -> Any:
    """A sum, a difference, a minimum or a maximum."""
    g.require({_kind(a), _kind(b)} <= set("Mmi"))
    is_nat, x, y = _in_common(g, a, b, result)
    return from_ticks(g, _or_nat(g, is_nat, python(g, fn, x, y)), result)


def _scale(g: Builder, fn: Any, a: Any, b: Any, result: np.dtype[Any]) -> Any:
    """A duration times or over a number. NumPy rounds towards zero, for `//` too."""
    span, number = (a, b) if is_time_scalar(a) else (b, a)
    g.require(_kind(number) == "i" or dtype_of(number) == np.float64)
    (is_nat, ticks), number = _converted(g, span, result), item(g, number)
    if class_of(number) is float:
        scaled = python(g, operator.mul if fn is operator.mul else operator.truediv, python(g, float, ticks), number)
        ticks = python(g, int, _within(g, scaled, _MOST_TICKS))
    elif fn is operator.mul:
        ticks = ticks * number
    else:
        g.require(number != 0)
        size = abs(ticks) // abs(number)
        ticks = select(g, (ticks < 0) ^ (number < 0), -size, size)
    return from_ticks(g, _or_nat(g, is_nat, ticks), result)


def _divide(g: Builder, fn: Any, a: Any, b: Any, result: np.dtype[Any]) -> Any:
    if not is_time_scalar(b):
        g.require(fn is not operator.mod)
        return _scale(g, fn, a, b, result)
    g.require(is_time_scalar(a))
    is_nat, x, y = _in_common(g, a, b)
    y = select(g, is_nat, 1, y)
    g.require(y != 0)
    if fn is operator.truediv:
        return cast(g, select(g, is_nat, math.nan, python(g, float, x) / python(g, float, y)), result)
    if fn is operator.mod:
        return from_ticks(g, _or_nat(g, is_nat, x % y), result)
    g.require(_not(g, is_nat))
    return cast(g, x // y, result)


def _binary(rule: Callable[..., Any], fn: Any, function: Any, g: Builder, a: Any, b: Any, /) -> Any:
    g.require(any(map(is_time_scalar, (a, b))) and {_kind(a), _kind(b)} <= set("Mmif"))
    result = as_numpy_does(function, a, b)
    g.require(isinstance(result, np.generic))
    return rule(g, fn, a, b, result.dtype)


def _signed(fn: Any, g: Builder, x: Any, /) -> Any:
    g.require(class_of(x) is np.timedelta64)
    is_nat, ticks = _converted(g, x, x.dtype)
    return from_ticks(g, select(g, is_nat, NAT, ticks if fn is operator.pos else fn(ticks)), x.dtype)


_RULES = dict.fromkeys(COMPARISONS, _compare) | {operator.add: _combine, operator.sub: _combine, operator.mul: _scale}
_RULES |= dict.fromkeys((operator.truediv, operator.floordiv, operator.mod), _divide)
for _fn, _rule in _RULES.items():
    for _function in (_fn, UFUNCS[_fn]):
        lowers_items(_function)(partial(_binary, _rule, _fn, _function))
lowers_items(np.minimum)(partial(_binary, _combine, min, np.minimum))
lowers_items(np.maximum)(partial(_binary, _combine, max, np.maximum))
for _sign in (operator.neg, operator.pos, abs):
    lowers_items(_sign, UFUNCS[_sign])(partial(_signed, _sign))


@lowers_items(np.isnat)
def is_nat(g: Builder, x: Any, /) -> Any:
    g.require(is_time_scalar(x))
    return cast(g, ticks_of(g, x) == NAT, np.dtype(bool))


@lowers_items(operator.truth, bool)
def truth(g: Builder, x: Any, /) -> Any:
    g.require(class_of(x) is np.timedelta64)
    return ticks_of(g, x) != 0


@lowers_items(np.ndarray.astype, np.generic.astype)
def astype(g: Builder, x: Any, /, dtype: Any) -> Any:
    g.require(not isinstance(dtype, Sym) and _kind(x) in "Mmi")
    convert = operator.methodcaller("astype", dtype)
    result = as_numpy_does(convert, x)
    if is_time_scalar(result):
        return from_ticks(g, *ticks_in(g, x, convert))
    g.require(is_time_scalar(x) and type(result) in (np.int64, np.float64))
    return cast(g, cast(g, ticks_of(g, x), TICKS), primitive(result.dtype))


def reads_clock(x: Any) -> bool:
    """Whether NumPy may take a constant for the present moment."""
    return isinstance(x, str | bytes) and x.strip().lower() in ("now", "today", b"now", b"today")


def _construct(cls: type, g: Builder, x: Any, /, *unit: Any) -> Any:
    g.require(all(type(each) is str for each in unit) and not reads_clock(x))
    g.require(type(x) is str or _kind(x) in "Mmi")
    return from_ticks(g, *ticks_in(g, x, lambda y: cls(y, *unit)))


for _cls in (np.datetime64, np.timedelta64):
    lowers_items(_cls)(partial(_construct, _cls))
