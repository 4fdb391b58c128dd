"""Python's operators and numeric builtins, on any mix of numbers, scalars and arrays."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from sot.ops.builder import Builder
from sot.ops.calls import Behaviour
from sot.ops.dispatch import apply, lowers
from sot.ops.elementwise import FRESH, cast, elementwise, operand, primitive, promote
from sot.ops.numbers import MATH, item, python, to_index
from sot.ops.signals import Unsupported
from sot.ops.sym import Sym, class_of, dtype_of, is_array, is_python_number, shape_of

UFUNCS: dict[Callable[..., Any], np.ufunc] = {
    operator.add: np.add,
    operator.sub: np.subtract,
    operator.mul: np.multiply,
    operator.truediv: np.true_divide,
    operator.floordiv: np.floor_divide,
    operator.mod: np.remainder,
    operator.pow: np.power,
    operator.lshift: np.left_shift,
    operator.rshift: np.right_shift,
    operator.and_: np.bitwise_and,
    operator.or_: np.bitwise_or,
    operator.xor: np.bitwise_xor,
    operator.lt: np.less,
    operator.le: np.less_equal,
    operator.eq: np.equal,
    operator.ne: np.not_equal,
    operator.gt: np.greater,
    operator.ge: np.greater_equal,
    operator.neg: np.negative,
    operator.pos: np.positive,
    operator.invert: np.invert,
    abs: np.absolute,
}
#: Each augmented operator, and the plain one that serves where the left side is immutable.
IN_PLACE: dict[Callable[..., Any], Callable[..., Any]] = {
    getattr(operator, f"i{name.rstrip('_')}"): getattr(operator, name)
    for name in "add sub mul truediv floordiv mod pow lshift rshift and_ or_ xor matmul".split()
}
_ORDERINGS = (operator.lt, operator.le, operator.gt, operator.ge)


def arithmetic(fn: Callable[..., Any], g: Builder, *args: Any, out: Any = None) -> Any:
    if all(map(is_python_number, args)):
        return python(g, fn, *args)
    # An `np.float64` is a `float`, so Python's `complex` takes it before NumPy is asked.
    if [class_of(x) for x in args] == [complex, np.float64] and fn not in _ORDERINGS:
        return python(g, fn, args[0], item(g, args[1]))
    if not any(map(is_array, args)) and any(type(x) in (list, tuple) for x in args) and fn is operator.mul:
        raise Unsupported
    if fn is operator.pow and is_array(args[0]) and (shortcut := _power_shortcut(g, *args)):
        return elementwise(g, shortcut, args[:1], [out])
    return elementwise(g, UFUNCS[fn], args, [out], scalar_operator=_scalar_operator(fn, args))


def _scalar_operator(fn: Callable[..., Any], args: Sequence[Any]) -> Callable[..., Any] | None:
    """NumPy's scalars have operators of their own, but call the ufunc for bools and where neither dtype holds both."""
    scalars = [x for x in args if not is_python_number(x)]
    if not scalars or not all(issubclass(class_of(x), np.number | np.bool_) and x.dtype.kind != "m" for x in scalars):
        return None
    return fn if scalars[0].dtype.kind != "b" and promote(args) in [x.dtype for x in scalars] else None


#: An older NumPy takes shortcuts for its own scalars too, so that the dtype depends on the exponent's value.
_SHORTCUTS_FOR_SCALARS = (np.ones(1, np.float32) ** np.float64(2)).dtype == np.float32


def _power_shortcut(g: Builder, base: Sym, exponent: Any) -> np.ufunc | None:
    """The ufunc that `array ** number` uses in place of `power`."""
    inexact = base.dtype.kind in "fc"
    if _SHORTCUTS_FOR_SCALARS and not (is_python_number(exponent) or shape_of(exponent)):
        g.require(g.is_exported or bool(g.gradients) or promote([base, exponent]) == base.dtype)
    if class_of(exponent) not in (int, float) or g.hint(exponent) is None:
        if class_of(exponent) is int and base.dtype.kind == "b":
            raise Unsupported
        return None
    if (class_of(exponent) is int or base.dtype.kind == "f") and exponent == 2:
        return np.square
    if inexact and class_of(exponent) is int and exponent == -1:
        return np.reciprocal
    return np.sqrt if inexact and class_of(exponent) is float and exponent == 0.5 else None


def in_place(plain: Callable[..., Any], g: Builder, target: Any, other: Any) -> Any:
    """The tracker of an immutable left side calls the plain operator instead."""
    if plain is operator.matmul:
        raise Unsupported
    return arithmetic(plain, g, target, other, out=target)


for _fn in UFUNCS:
    lowers(_fn, behaviour=FRESH)(partial(arithmetic, _fn))
for _fn, _plain in IN_PLACE.items():
    lowers(_fn, behaviour=Behaviour(writes=(0,), updates=True))(partial(in_place, _plain))


@lowers(divmod, behaviour=FRESH)
def quotient_and_remainder(g: Builder, a: Any, b: Any, /) -> Any:
    if is_python_number(a) and is_python_number(b):
        return python(g, operator.floordiv, a, b), python(g, operator.mod, a, b)
    return elementwise(g, np.divmod, [a, b], scalar_operator=_scalar_operator(divmod, [a, b]))


@lowers(pow)
def power(g: Builder, base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return arithmetic(operator.pow, g, base, exp)
    if not all(class_of(x) is int for x in (base, exp, mod)):
        raise Unsupported
    return python(g, pow, base, exp, mod)


@lowers(operator.truth)
def truth(g: Builder, x: Any, /) -> Any:
    if is_array(x) and x.ndim:
        for size in x.shape:
            g.require(size == 1)
        x = x[(0,) * x.ndim]
    if class_of(x) in (str, bytes, list):
        raise Unsupported
    return python(g, operator.truth, item(g, x))


@lowers(operator.not_)
def negation(g: Builder, x: Any, /) -> Any:
    return python(g, operator.not_, apply(g, operator.truth, [x], {}))


lowers(bool)(truth)
lowers(operator.index)(to_index)


def _real(g: Builder, x: Any) -> Any:
    if not is_python_number(x) and isinstance(x, Sym | np.generic) and x.dtype.kind == "c":
        raise Unsupported
    return item(g, x)


def convert(cls: type, g: Builder, x: Any, /) -> Any:
    number = _real(g, x)
    return number if class_of(number) is cls else python(g, cls, number)


lowers(int)(partial(convert, int))
lowers(float)(partial(convert, float))


@lowers(complex)
def make_complex(g: Builder, real: Any, imag: Any = None) -> Any:
    return python(g, complex, *(item(g, x) for x in (real, imag) if x is not None))


@lowers(round)
def rounded(g: Builder, number: Any, ndigits: Any = None) -> Any:
    if is_array(number) or dtype_of(operand(g, number)).kind not in "iuf":
        raise Unsupported
    if ndigits is None:
        return python(g, round, item(g, number))
    if class_of(ndigits) is not int or class_of(number) not in (float, np.float64):
        raise Unsupported
    return python(g, round, number, ndigits) if class_of(number) is float else np.round(number, ndigits)


def mathematics(fn: Callable[..., Any], g: Builder, *args: Any) -> Any:
    if fn is math.trunc and not all(is_python_number(x) or class_of(x) is np.float64 for x in args):
        raise Unsupported
    if fn in (math.gcd, math.lcm, math.isqrt, math.factorial, math.comb, math.perm) and np.bool_ in map(class_of, args):
        raise Unsupported
    if fn in (math.floor, math.ceil):
        # These take one of NumPy's ints as a float.
        args = tuple(convert(float, g, x) if issubclass(class_of(x), np.integer) else x for x in args)
    return python(g, fn, *((item if fn.__module__ == "cmath" else _real)(g, x) for x in args))


for _fn in MATH:
    lowers(_fn)(partial(mathematics, _fn))


def scalar(cls: type, g: Builder, x: Any, /) -> Any:
    """`np.float32(x)` and its kin."""
    x, dtype = operand(g, x) if isinstance(x, Sym | np.generic) or is_python_number(x) else None, primitive(cls)
    if x is None or (is_array(x) and not x.ndim) or promote([x]).kind == "c" != dtype.kind:
        raise Unsupported
    return cast(g, x, dtype)


for _cls in dict.fromkeys(np.dtype(code).type for code in "?bBhHiIlLqQefdFD"):
    lowers(_cls)(partial(scalar, _cls))
