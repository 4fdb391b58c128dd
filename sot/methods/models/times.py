"""Comparisons and arithmetic of NumPy's dates and durations."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.models.numbers import ORDERS, with_in_place
from sot.methods.models.scalars import typed
from sot.methods.support import times
from sot.methods.support.times import TIMES, UNITS
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import model
from sot.methods.translation.values import Value

_DATE, _SPAN = TIMES
_NAMES: dict[type | None, tuple[str, str]] = {_DATE: ("datetime64", "M8"), _SPAN: ("timedelta64", "m8")}


def _counts(b: Builder, first: Value, second: Value) -> tuple[Value, Value, Value]:
    """Both in one unit, and that."""
    unit = b.call(times.finer_unit, first, second)
    return b.call(times.counted_in, first, unit), b.call(times.counted_in, second, unit), unit


def _compare(test: Any, b: Builder, first: Value, second: Value) -> Value:
    return typed(b, b.call(test, *_counts(b, first, second)[:2]), np.bool_)


for _order, _test in zip(ORDERS, p.INT_TESTS):
    for _cls in TIMES:
        model(_order, _cls, _cls)(partial(_compare, _test))


def _combine(routine: Any, fits: Any, cls: type, b: Builder, first: Value, second: Value) -> Value:
    x, y, unit = _counts(b, first, second)
    b.guard(b.call(fits, x, y))
    return b.call(times.new_time, b.const(cls), b.call(routine, x, y), unit, cls=cls)


for _cls in TIMES:
    model(with_in_place("add"), _cls, _SPAN)(partial(_combine, p.add, p.sum_fits, _cls))
    model(with_in_place("sub"), _cls, _SPAN)(partial(_combine, p.subtract, p.difference_fits, _cls))
model(with_in_place("sub"), _DATE, _DATE)(partial(_combine, p.subtract, p.difference_fits, _SPAN))


@model(with_in_place("truediv"), _SPAN, _SPAN)
def ratio(b: Builder, first: Value, second: Value) -> Value:
    x, y, _ = _counts(b, first, second)
    b.guard(b.call(p.unequal, y, 0))
    return typed(b, b.call(p.float_divide, x, y), np.float64)


@model(_SPAN, int, str)
def duration(b: Builder, count: Value, unit: Value, /) -> Value | None:
    return b.call(times.new_time, b.const(_SPAN), count, UNITS[unit.const], cls=_SPAN) if unit.const in UNITS else None


@model(tuple({cls.astype for cls in TIMES}), TIMES, str)
def in_unit(b: Builder, value: Value, dtype: Value, /) -> Value | None:
    names = {f"{stem}[{unit}]": unit for stem in _NAMES[value.cls] for unit in UNITS}
    if (unit := names.get(dtype.const)) is None or UNITS[unit] < UNITS["W"]:
        return None
    count = b.call(times.rounded_down, value, UNITS[unit])
    return b.call(times.new_time, b.const(value.cls), count, UNITS[unit], cls=value.cls)
