"""NumPy's ufuncs, and its other functions of single elements, on numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from sot.methods.lowlevel import primitives as p
from sot.methods.models import scalars
from sot.methods.models.scalars import ANY_NUMBER, as_likely, cast, plain, typed
from sot.methods.support import mathematics as m
from sot.methods.support import scalars as support
from sot.methods.support.fp_errors import is_silent
from sot.methods.support.scalars import FLOATS, KINDS, WHOLE
from sot.methods.translation import operations
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import model
from sot.methods.translation.values import Number, Value

#: On floats these are exact, and raise no flag.
_INSTRUCTIONS: dict[Any, Any] = {
    np.absolute: p.magnitude,
    np.fabs: p.magnitude,
    np.floor: p.floor,
    np.ceil: m.ceiling,
    np.rint: m.nearest,
    np.isfinite: m.is_finite,
}
_AS_IN_MATH: dict[Any, Any] = {np.isnan: math.isnan, np.isinf: math.isinf}
#: What a Python number becomes as an array.
_STRONG: dict[type | None, type] = {int: np.int64, float: np.float64, bool: np.bool_}


def loop_classes(ufunc: np.ufunc, values: Sequence[Value]) -> tuple[type, ...] | None:
    """Those of the operands and the result, if they are the same whichever a `Number` is."""
    found = set()
    for either in (int, float):
        classes = [either if each.cls is Number else each.cls for each in values]
        given = [cls if cls in (int, float) else np.dtype(cls) for cls in classes]
        try:
            found.add(tuple(each.type for each in ufunc.resolve_dtypes((*given, None))))
        except TypeError:
            return None
    loop = found.pop()
    is_plain = all(cls is not np.bool_ or each.cls in (bool, np.bool_) for each, cls in zip(values, loop))
    return loop if is_plain and not found and KINDS.keys() >= set(loop) else None


def apply(ufunc: np.ufunc, b: Builder, /, *values: Value) -> Value | None:
    if len(values) != ufunc.nin or not (loop := loop_classes(ufunc, values)):
        return None
    operands, cls = [cast(b, *pair) for pair in zip(values, loop)], loop[-1]
    if loop[0] in FLOATS:
        if ufunc in _INSTRUCTIONS:
            return typed(b, b.call(_INSTRUCTIONS[ufunc], *operands), cls)
        if ufunc in _AS_IN_MATH:
            return typed(b, operations.apply(b, _AS_IN_MATH[ufunc], plain(b, *operands)), cls)
        if ufunc is np.square:
            return scalars.arithmetic(operator.mul, b, *operands * 2)
        if ufunc is np.sqrt:
            root = b.call(support.root, *operands)
            b.guard(b.call(is_silent, root, *operands, 1.0, -1.0))
            return typed(b, b.call(support.narrowed, root) if cls is np.float32 else root, cls)
    return scalars.through_loop(b, ufunc, operands, cls)


ELEMENTWISE = {each for each in vars(np).values() if type(each) is np.ufunc and each.nout == 1 and not each.signature}
for _ufunc in ELEMENTWISE:
    model(_ufunc, *[ANY_NUMBER] * _ufunc.nin)(partial(apply, _ufunc))


def _as_array(b: Builder, value: Value) -> Value | None:
    return None if value.cls is Number else cast(b, value, _STRONG[value.cls]) if value.cls in _STRONG else value


@model(np.clip, ANY_NUMBER, ANY_NUMBER, ANY_NUMBER)
def clip(b: Builder, value: Value, low: Value, high: Value, /) -> Value | None:
    strong = _as_array(b, value)
    return strong and apply(np._core.umath.clip, b, strong, low, high)  # type: ignore[attr-defined]


@model((np.round, np.around), (float, *FLOATS))
@model(tuple({cls.round for cls in FLOATS}), FLOATS)
def rounded(b: Builder, value: Value, /, decimals: Value | None = None) -> Value | None:
    places, strong = as_likely(b, decimals or b.const(0), (int, *WHOLE)), _as_array(b, value)
    return places and strong and scalars.to_decimals(b, strong, places)


@model(np.isclose, (float, np.float64), (int, float, np.float64))
def is_close(
    b: Builder, first: Value, second: Value, /, rtol: Value | None = None, atol: Value | None = None
) -> Value | None:
    relative = as_likely(b, rtol or b.const(1e-5), (int, float))
    absolute = as_likely(b, atol or b.const(1e-8), (int, float))
    if not (relative and absolute):
        return None
    answer = b.call(support.closeness, plain(b, first), plain(b, second), relative, absolute)
    return typed(b, b.call(p.low_bit, answer), np.bool_)
