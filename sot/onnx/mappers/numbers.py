"""Python's own numbers. Where Python would raise, or an int would outgrow 64 bits, the run fails."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph import FLOAT, Node, Op
from sot.graph.types import INT_MAX
from sot.onnx.errors import NoForm
from sot.onnx.mappers import floats, integers
from sot.onnx.mappers.primitives import require_fit
from sot.onnx.mappers.registry import maps
from sot.onnx.mappers.ufuncs import UFUNCS
from sot.onnx.tensors import BOOL, FLOAT64, INT64, Tensor, isfinite, isinf, isnan, maximum, where

if TYPE_CHECKING:
    from sot.onnx.convert import Converter


def _table(module: Any, pairs: str) -> dict[Any, Callable[..., Any]]:
    """From words of the form `python=numpy`, or one word where both have that name."""
    names = (word.partition("=") for word in pairs.split())
    return {getattr(module, ours): UFUNCS[getattr(np, theirs or ours)] for ours, _, theirs in names}


def _is_close(a: Tensor, b: Tensor) -> Tensor:
    return (a == b) | (isfinite(a) & isfinite(b) & (abs(a - b) <= 1e-9 * maximum(abs(a), abs(b))))


def _gcd(*xs: Tensor) -> Tensor:
    result = abs(reduce(integers.gcd, xs))
    result.g.require(result >= 0, "an int outgrows 64 bits")
    return result


def _isqrt(n: Tensor) -> Tensor:
    n.g.require(n >= 0, "math domain error")
    root = floats.sqrt(n.cast(FLOAT64)).cast(INT64)
    return root - (n - root * root < 0).cast(INT64)


#: These compute in float64, and Python raises where they make NaN or an infinity.
_MATH = _table(
    math,
    """sqrt cbrt exp exp2 expm1 log2 log10 log1p sin cos tan sinh cosh tanh asin=arcsin acos=arccos atan=arctan
    atan2=arctan2 asinh=arcsinh acosh=arccosh atanh=arctanh pow=power fmod fabs copysign ldexp""",
) | {
    math.log: lambda x, *base: floats.log(x) / floats.log(*base) if base else floats.log(x),
    math.erf: floats.erf,
    math.erfc: floats.erfc,
}
#: These compute in the widest of the types of their operands and result.
_PLAIN = (
    _table(
        operator,
        """add sub=subtract mul=multiply truediv=divide floordiv=floor_divide mod=remainder pow=power neg=negative
        pos=positive invert abs=absolute lshift=left_shift rshift=right_shift and_=bitwise_and or_=bitwise_or
        xor=bitwise_xor lt=less le=less_equal eq=equal ne=not_equal gt=greater ge=greater_equal not_=logical_not
        index=positive""",
    )
    | _table(math, "isnan isinf isfinite degrees radians floor ceil trunc")
    | dict.fromkeys((int, float, bool, operator.truth), lambda x: x)
    | {
        abs: abs,
        min: lambda *xs: reduce(lambda a, b: where(b < a, b, a), xs),
        max: lambda *xs: reduce(lambda a, b: where(b > a, b, a), xs),
        round: lambda x: floats.rint(x) if x.dtype == FLOAT64 else x,
        math.hypot: lambda *xs: reduce(floats.hypot, xs, xs[0].g.const(0.0)),
        math.isclose: lambda a, b: _is_close(a.cast(FLOAT64), b.cast(FLOAT64)),
        math.isqrt: _isqrt,
        math.gcd: _gcd,
    }
)
FUNCTIONS: dict[Any, Any] = _MATH | _PLAIN

#: What each operation on ints would give without wrapping, roughly.
_UNWRAPPED: dict[Any, Callable[..., Tensor]] = {
    **{fn: fn for fn in (operator.add, operator.sub, operator.mul, operator.neg, abs)},
    operator.pow: floats.power,
    operator.lshift: floats.ldexp,
    operator.floordiv: operator.truediv,
}


def _bound(fn: Any, magnitudes: list[int]) -> int:
    """Of the magnitude of an operation on ints."""
    if fn in (operator.add, operator.sub):
        return sum(magnitudes)
    if fn is operator.mul:
        return math.prod(magnitudes)
    if fn in (operator.neg, abs, min, max, int, operator.floordiv, operator.rshift):
        return max(magnitudes)
    return magnitudes[1] if fn is operator.mod else 2**63


@maps(Op.PYTHON)
def python(c: Converter, node: Node) -> Tensor:
    fn, g, operands = node.as_python.fn, c.g, c.all(node.inputs)
    if fn not in FUNCTIONS or (fn is round and len(operands) > 1):
        raise NoForm
    target = np.dtype(node.output.type.cls)  # type: ignore[union-attr]
    dtype = np.result_type(target, *(x.dtype for x in operands))
    xs = [x.cast(FLOAT64 if fn in _MATH else dtype) for x in operands]
    if fn in (operator.truediv, operator.floordiv, operator.mod):
        g.require(xs[1].cast(BOOL), "division by zero")
    elif fn in (operator.lshift, operator.rshift):
        g.require(xs[1] >= 0, "negative shift count")
    result: Tensor = FUNCTIONS[fn](*xs)
    if fn in _MATH or (fn is operator.pow and node.output.type == FLOAT):
        invalid = reduce(operator.and_, (~isnan(x) for x in xs), isnan(result))
        overflow = reduce(operator.and_, map(isfinite, xs), isinf(result))
        g.require(~(invalid | overflow), "math domain or range error")
    elif target == INT64 and dtype == FLOAT64:
        require_fit(result, target)
    elif target == INT64:
        bound = _bound(fn, [c.magnitude(x) for x in node.inputs])
        c.magnitudes[node.output] = min(bound, 2**63)
        if bound > INT_MAX and fn in _UNWRAPPED and not (fn is operator.floordiv and xs[1].known not in (None, -1)):
            # Wrapping moves a result by a multiple of 2**64, far more than floats round it.
            error = _UNWRAPPED[fn](*(x.cast(FLOAT64) for x in xs)) - result.cast(FLOAT64)
            g.require(abs(error) < 2.0**62, "an int outgrows 64 bits")
    return result.cast(target)
