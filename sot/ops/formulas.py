"""Functions that are short element-wise formulas, computed in NumPy's own order so that the bits are the same."""

import inspect
import itertools
import math
import operator
from functools import cache, partial
from typing import Any

import numpy as np

from sot.ops.builder import Builder
from sot.ops.calls import Behaviour, call
from sot.ops.creation import arange, asarray, axis_index, in_order, is_fortran, new_shape
from sot.ops.dispatch import apply, lowers
from sot.ops.elementwise import (
    as_array,
    cast,
    elementwise,
    operand,
    order_of,
    part,
    primitive,
    promote,
    strong,
    where,
)
from sot.ops.numbers import flag, python, static
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, class_of, dtype_of, is_array, is_python_number, is_sequence, shape_of

#: A longer polynomial is left to NumPy, since each term adds to the graph.
_MOST_TERMS = 32


def _of_kind(g: Builder, x: Any, kinds: str) -> Sym:
    array = as_array(g, x)
    if array.dtype.kind not in kinds:
        raise Unsupported
    return array


def unboxed(x: Any) -> Any:
    """The scalar in a 0-d array, and anything else as it is."""
    return x[()] if is_array(x) and not x.ndim else x


def is_infinity(sign: int, g: Builder, x: Any) -> Any:
    return _of_kind(g, x, "f") == sign * math.inf


lowers(np.isposinf)(partial(is_infinity, 1))
lowers(np.isneginf)(partial(is_infinity, -1))


@lowers(np.isreal)
def isreal(g: Builder, x: Any) -> Any:
    z = _of_kind(g, x, "biufc")
    g.require(g.runs_as_traced and is_array(x) and z.ndim and z.value.array.is_c_contiguous)
    return (part(g, z, "imag") if z.dtype.kind == "c" else np.zeros_like(z)) == 0


@lowers(np.nan_to_num)
def nan_to_num(g: Builder, x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    x = result = _of_kind(g, x, "f")
    limits = np.finfo(x.dtype)
    values = nan, limits.max if posinf is None else posinf, limits.min if neginf is None else neginf
    g.require(copy is True or (copy is False and g.runs_as_traced and x.ndim > 0 and x.value.array.writable))
    if any(shape_of(operand(g, value)) or dtype_of(value).kind == "c" for value in values):
        raise Unsupported
    for mask, value in zip((np.isnan(x), x == math.inf, x == -math.inf), values):
        result = where(g, mask, cast(g, value, x.dtype), result)
    if copy:
        return unboxed(in_order(g, result, order_of(x)))
    x[...] = result
    return x


@lowers(np.ediff1d)
def ediff1d(g: Builder, ary: Any) -> Any:
    flat = _of_kind(g, ary, "iufc").reshape(-1)
    return flat[1:] - flat[:-1]


@lowers(np.vander)
def vander(g: Builder, x: Any, N: Any, increasing: Any = False) -> Any:
    x = _of_kind(g, x, "if")
    g.require(g.runs_as_traced and x.ndim == 1 and type(N) is int and 1 < N <= _MOST_TERMS)
    x = cast(g, x, promote([x, np.int64(0)]))
    # NumPy warns in the name of `accumulate`, so it makes a call that has a reason to.
    with g.ignoring("over"):
        powers = [np.ones_like(x), *itertools.accumulate([x] * (N - 1), operator.mul)]
    with g.when(x.apply(operator.truth, np.isinf(powers[-1]).any()).value):
        call(g, np.vander, [x, N], {}, Behaviour(), [])
    return in_order(g, np.stack(powers if flag(increasing) else powers[::-1], 1))


def _closeness(g: Builder, a: Any, b: Any, rtol: Any, atol: Any, equal_nan: Any) -> Any:
    """A Python bool where all four are Python numbers, so that a test of settings can be a guard."""
    x, y, rtol, atol = given = [
        value if is_python_number(value) else as_array(g, value)
        for value in map(partial(operand, g), (a, b, rtol, atol))
    ]
    if any(shape_of(value) or dtype_of(value).kind not in "iuf" for value in (rtol, atol)):
        raise Unsupported
    for tolerance in (rtol, atol):
        g.require(apply(g, math.isfinite, [tolerance], {}))
    y = cast(g, y, promote([y, 1.0])) if is_array(y) else python(g, float, y) if class_of(y) is not complex else y
    in_python = all(class_of(value) in (int, float) for value in given)

    def test(name: str, value: Any) -> Any:
        return apply(g, getattr(math if in_python else np, name), [value], {})

    with g.ignoring("invalid"):
        near = apply(g, operator.le if in_python else np.less_equal, [abs(x - y), atol + rtol * abs(y)], {})
        result = near & test("isfinite", y) | (x == y)
        if not flag(equal_nan):
            return result
        # NumPy does this in place, which keeps the order.
        return in_order(g, result | test("isnan", x) & test("isnan", y), order_of(result))


@lowers(np.isclose)
def isclose(g: Builder, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    result = strong(g, _closeness(g, a, b, rtol, atol, equal_nan))
    return result[()] if is_array(result) else result


@lowers(np.allclose)
def allclose(g: Builder, a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: Any = False) -> Any:
    result = _closeness(g, a, b, rtol, atol, equal_nan)
    return apply(g, bool, [result.all() if is_array(result) else result], {})


@lowers(np.array_equal)
def array_equal(g: Builder, a1: Any, a2: Any) -> Any:
    a, b = as_array(g, a1), as_array(g, a2)
    if a.ndim != b.ndim or not all(m == n for m, n in zip(a.shape, b.shape)):
        return False
    return apply(g, bool, [np.all(a == b)], {})


@lowers(np.round, np.around, np.ndarray.round)
def round_to(g: Builder, a: Any, decimals: Any = 0) -> Any:
    a, places = _of_kind(g, a, "f"), static(g, decimals)
    if not places:
        return np.rint(a)
    # Powers of ten up to here are exact.
    g.require(abs(places) <= 22)
    scale = 10.0 ** abs(places)
    result = np.rint(a * scale) / scale if places > 0 else np.rint(a / scale) * scale
    return in_order(g, result, range(a.ndim)[:: -1 if is_fortran(a) else 1])


@cache
def _i0_keeps_infinity() -> bool:
    """Older versions of NumPy give NaN."""
    with np.errstate(all="ignore"):
        return bool(np.isinf(np.i0(np.inf)))


@lowers(np.i0)
def i0(g: Builder, x: Any) -> Any:
    """Both of NumPy's series on every element, with a harmless argument where the other one applies."""
    series = [inspect.unwrap(np.i0).__globals__.get(name) for name in ("_i0_1", "_i0_2")]
    x = _of_kind(g, x, "biuf")
    if None in series or not x.ndim:
        raise Unsupported
    x = abs(x if x.dtype.kind == "f" else cast(g, x, np.dtype(float)))
    small = x <= 8.0
    near = series[0](where(g, small, x, 8.0))
    if _i0_keeps_infinity():
        near, small = where(g, small, near, x), small | np.isinf(x)
    return where(g, small, near, series[1](where(g, small, 8.0, x)))


@lowers(np.select)
def select(g: Builder, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    if not (is_sequence(condlist) and is_sequence(choicelist) and len(condlist) == len(choicelist) > 0):
        raise Unsupported
    choices = [operand(g, x) for x in (*choicelist, default)]
    dtype = promote([strong(g, x) if class_of(x) is bool else x for x in choices])
    result = cast(g, choices[-1], dtype)
    for condition, choice in zip(condlist[::-1], choices[-2::-1]):
        result = where(g, _of_kind(g, condition, "b"), cast(g, choice, dtype), result)
    return in_order(g, result)


@lowers(np.sinc)
def sinc(g: Builder, x: Any) -> Any:
    x = _of_kind(g, x, "f")
    g.require(x.dtype != np.float16)
    y = math.pi * where(g, x == 0, 1e-20, x)
    return np.sin(y) / y


@lowers(np.angle)
def angle(g: Builder, z: Any, deg: Any = False) -> Any:
    z = as_array(g, z)
    result = np.arctan2(*((part(g, z, "imag"), part(g, z, "real")) if z.dtype.kind == "c" else (0, z)))
    return result * (180 / math.pi) if flag(deg) else result


@lowers(np.unwrap)
def unwrap(g: Builder, p: Any, discont: Any = None, axis: Any = -1, *, period: Any = 2 * math.pi) -> Any:
    p = _of_kind(g, p, "f")
    g.require(g.runs_as_traced and p.ndim > 0 and {class_of(period), class_of(discont)} <= {int, float, type(None)})
    # From 2.6 on it is a generalised ufunc, whose result has another order.
    g.require(p.ndim == 1 or np.lib.NumpyVersion(np.__version__) < "2.6.0.dev0")
    axis = axis_index(g, axis, p.ndim)
    steps, high, later = np.diff(p, axis=axis), period / 2, (*[slice(None)] * axis, slice(1, None))
    wrapped = (steps - -high) % period + -high
    wrapped = where(g, (wrapped == -high) & (steps > 0), high, wrapped)
    corrections = where(g, abs(steps) < (high if discont is None else discont), 0, wrapped - steps)
    result = p.copy("K")
    result[later] = p[later] + corrections.cumsum(axis)
    return result


@lowers(np.asarray_chkfinite)
def asarray_chkfinite(g: Builder, a: Any, dtype: Any = None, order: Any = None) -> Any:
    g.require(g.runs_as_traced and is_array(a))
    result = asarray(g, operand(g, a), dtype, order)
    if result.dtype.kind in "fc":
        g.require(apply(g, bool, [np.isfinite(result).all()], {}))
    return result


@lowers(np.polyval)
def polyval(g: Builder, p: Any, x: Any) -> Any:
    p, x = as_array(g, p), as_array(g, x)
    if p.ndim != 1 or not 0 < (g.hint(p.shape[0]) or 0) <= _MOST_TERMS:
        raise Unsupported
    total = np.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


@lowers(np.linspace)
def linspace(g: Builder, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, *, dtype: Any = None) -> Any:
    ends = [operand(g, start), operand(g, stop)]
    working = promote([*ends, 1.0])
    final = working if dtype is None else primitive(dtype)
    if any(map(shape_of, ends)) or working != np.float64 or final.kind != "f" or is_sequence(num) or shape_of(num):
        raise Unsupported
    first, last = (unboxed(cast(g, x, working)) for x in ends)
    (count,) = new_shape(g, num)
    intervals = count - flag(endpoint)
    delta, index = elementwise(g, np.subtract, [last, first]), arange(g, count, dtype=working)
    if intervals < 1:
        return cast(g, index * delta + first, final)
    step = elementwise(g, np.true_divide, [delta, intervals])
    # No count of 64 bits makes the step of such a constant underflow.
    tiny = np.False_ if type(delta) is np.float64 and abs(delta) > 1e-280 else elementwise(g, np.equal, [step, 0])
    scaled = index * step if tiny is np.False_ else where(g, tiny, index / intervals * delta, index * step)
    result = where(g, index == intervals, last, scaled + first) if flag(endpoint) else scaled + first
    # NumPy works in place on a view.
    return cast(g, result[...], final)


@lowers(np.logspace)
def logspace(g: Builder, start: Any, stop: Any, num: Any = 50, endpoint: Any = True, base: Any = 10.0) -> Any:
    g.require(g.runs_as_traced and class_of(base) in (int, float))
    return np.power(base, linspace(g, start, stop, num, endpoint))
