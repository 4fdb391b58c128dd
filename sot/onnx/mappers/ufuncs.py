"""NumPy's ufuncs, and the common ones of `scipy.special`, with NumPy's meaning for every real dtype."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from sot.graph import Node, Op
from sot.graph.ufuncs import library_of
from sot.onnx import shapes
from sot.onnx.errors import NoForm
from sot.onnx.mappers import floats, integers
from sot.onnx.mappers.registry import maps
from sot.onnx.tensors import (
    BOOL,
    FLOAT32,
    FLOAT64,
    INT64,
    UINT64,
    Tensor,
    elementwise,
    isfinite,
    isinf,
    isnan,
    maximum,
    minimum,
    signbit,
    where,
)

if TYPE_CHECKING:
    from sot.onnx.convert import Converter

#: Takes operands in the dtypes of the ufunc's loop. Its results are cast to the loop's afterwards.
Rule: TypeAlias = Callable[..., Any]


def _single(rule: Rule) -> Rule:
    """For floats. NumPy too computes float16 in float32."""
    return lambda *xs: rule(*(x.widened() for x in xs))


def _double(rule: Rule, float32: str = "") -> Rule:
    """Computes in float64, unless `float32` names the operator that runtimes have for narrower floats."""

    def apply(*xs: Tensor) -> Any:
        if float32 and xs[0].dtype != FLOAT64:
            return elementwise(float32, None, xs[0].cast(FLOAT32))
        return rule(*(x.cast(FLOAT64) for x in xs))

    return apply


def _by_kind(of_floats: Rule, of_integers: Rule) -> Rule:
    return lambda *xs: _single(of_floats)(*xs) if xs[0].dtype.kind == "f" else of_integers(*xs)


def _logical(rule: Rule) -> Rule:
    return lambda *xs: rule(*(x.cast(BOOL) for x in xs))


def _comparison(compare: Rule) -> Rule:
    def apply(a: Tensor, b: Tensor) -> Any:
        if a.dtype == b.dtype:
            return compare(a, b)
        # One is an int64 and the other a uint64.
        signed, outcome = (a, compare(-1, 0)) if a.dtype == INT64 else (b, compare(0, -1))
        return where(signed < 0, outcome, compare(a.cast(UINT64), b.cast(UINT64)))

    return apply


def _same(x: Tensor) -> Tensor:
    return x


def _integer_power(base: Tensor, exponent: Tensor) -> Tensor:
    if exponent.dtype.kind == "i":
        negative = shapes.positions(shapes.ravel(exponent < 0)) if exponent.ndim else None
        fine = exponent >= 0 if negative is None else shapes.dim(negative, 0) == 0
        base.g.require(fine, "an integer is raised to a negative power")
    return integers.power(base, exponent)


def _sign(x: Tensor) -> Tensor:
    unit = (x > 0).cast(x.dtype) - (x < 0).cast(x.dtype)
    return where(isnan(x), x, unit) if x.dtype.kind == "f" else unit


def _heaviside(x: Tensor, at_zero: Tensor) -> Tensor:
    return where(isnan(x), x, where(x != 0, (x > 0).cast(x.dtype), at_zero))


def _modf(x: Tensor) -> tuple[Tensor, Tensor]:
    return floats.copysign(where(isinf(x), 0, x - floats.trunc(x)), x), floats.trunc(x)


def _times(factor: float) -> Rule:
    return _single(lambda x: x * factor)


UFUNCS: dict[Any, Rule] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.divide: operator.truediv,
    np.negative: operator.neg,
    np.positive: _same,
    np.conjugate: _same,
    np.absolute: abs,
    np.fabs: abs,
    np.sign: _sign,
    np.square: lambda x: x * x,
    np.reciprocal: _by_kind(lambda x: 1 / x, lambda x: 1 / x.cast(FLOAT64)),
    np.floor_divide: _by_kind(lambda a, b: floats.divmod(a, b)[0], lambda a, b: integers.flooring(a, b)[0]),
    np.remainder: _by_kind(lambda a, b: floats.divmod(a, b)[1], lambda a, b: integers.flooring(a, b)[1]),
    np.divmod: _by_kind(floats.divmod, integers.flooring),
    np.fmod: _by_kind(floats.fmod, lambda a, b: integers.truncating(a, b)[1]),
    np.power: _by_kind(floats.power, _integer_power),
    np.float_power: floats.power,
    np.gcd: integers.gcd,
    np.lcm: integers.lcm,
    np.maximum: maximum,
    np.minimum: minimum,
    np.fmax: lambda a, b: where((a < b) | isnan(a), b, a),
    np.fmin: lambda a, b: where((b < a) | isnan(a), b, a),
    np._core.umath.clip: lambda x, low, high: minimum(maximum(x, low), high),  # type: ignore[attr-defined]
    np.less: _comparison(operator.lt),
    np.less_equal: _comparison(operator.le),
    np.greater: _comparison(operator.gt),
    np.greater_equal: _comparison(operator.ge),
    np.equal: _comparison(operator.eq),
    np.not_equal: _comparison(operator.ne),
    np.logical_and: _logical(operator.and_),
    np.logical_or: _logical(operator.or_),
    np.logical_xor: _logical(operator.xor),
    np.logical_not: _logical(operator.invert),
    np.bitwise_and: integers.bitwise("BitwiseAnd", np.bitwise_and, operator.and_),
    np.bitwise_or: integers.bitwise("BitwiseOr", np.bitwise_or, operator.or_),
    np.bitwise_xor: integers.bitwise("BitwiseXor", np.bitwise_xor, operator.xor),
    np.invert: lambda x: ~x if x.dtype == BOOL else -x - 1,
    np.left_shift: integers.left_shift,
    np.right_shift: integers.right_shift,
    np.bitwise_count: integers.bit_count,
    np.isnan: isnan,
    np.isinf: isinf,
    np.isfinite: isfinite,
    np.signbit: _single(signbit),
    np.copysign: _single(floats.copysign),
    np.heaviside: _heaviside,
    np.floor: _by_kind(floats.floor, _same),
    np.ceil: _by_kind(floats.ceil, _same),
    np.trunc: _by_kind(floats.trunc, _same),
    np.rint: _single(floats.rint),
    np.modf: _single(_modf),
    np.ldexp: _double(floats.ldexp),
    np.frexp: _double(floats.frexp),
    np.sqrt: _single(floats.sqrt),
    np.cbrt: _double(floats.cbrt),
    np.hypot: _double(floats.hypot),
    np.exp: _single(floats.exp),
    np.exp2: _single(lambda x: floats.power(x.g.const(2, x.dtype), x)),
    np.expm1: _double(floats.expm1),
    np.log: _single(floats.log),
    np.log2: _double(floats.logarithm(2.0)),
    np.log10: _double(floats.logarithm(10.0)),
    np.log1p: _single(floats.log1p),
    np.logaddexp: _double(floats.logaddexp),
    np.logaddexp2: _double(lambda a, b: floats.logaddexp(a, b, math.log(2))),
    np.sin: _single(floats.sin),
    np.cos: _single(floats.cos),
    np.tan: _double(floats.tan, "Tan"),
    np.arcsin: _double(floats.arcsin, "Asin"),
    np.arccos: _double(floats.arccos, "Acos"),
    np.arctan: _double(floats.arctan, "Atan"),
    np.arctan2: _double(floats.arctan2),
    np.sinh: _double(floats.sinh, "Sinh"),
    np.cosh: _double(floats.cosh, "Cosh"),
    np.tanh: _single(floats.tanh),
    np.arcsinh: _double(floats.arcsinh, "Asinh"),
    np.arccosh: _double(floats.arccosh, "Acosh"),
    np.arctanh: _double(floats.arctanh, "Atanh"),
    np.radians: _times(math.pi / 180),
    np.deg2rad: _times(math.pi / 180),
    np.degrees: _times(180 / math.pi),
    np.rad2deg: _times(180 / math.pi),
}
#: The element-wise ufuncs of NumPy that have no rule, and why.
WITHOUT_RULE = {
    np.nextafter: "since ONNX cannot step through the bits of a float",
    np.spacing: "since ONNX cannot step through the bits of a float",
    np.isnat: "for dates",
}


def _x_log_y(x: Tensor, logarithm: Tensor, y: Tensor) -> Tensor:
    return where((x == 0) & ~isnan(y), 0, x * logarithm)


def _relative_entropy(x: Tensor, y: Tensor) -> Tensor:
    ratio = x / y
    apart = where((ratio > 1e-300) & (ratio < np.inf), floats.log(ratio), floats.log(x) - floats.log(y))
    inside = x * where((ratio > 0.5) & (ratio < 2), floats.log1p((x - y) / y), apart)
    outside = where((x == 0) & (y >= 0), x.g.const(0.0), np.inf)
    return where(isnan(x) | isnan(y), np.nan, where((x > 0) & (y > 0), inside, outside))


#: By name, so that SciPy is never imported for them.
SPECIAL: dict[str, Rule] = {
    "erf": _double(floats.erf, "Erf"),
    "erfc": _double(floats.erfc),
    "ndtr": _double(lambda x: 0.5 * floats.erfc(x * -math.sqrt(0.5))),
    "expit": _double(lambda x: 1 / (1 + floats.exp(-x))),
    "log_expit": _double(lambda x: minimum(x, 0) - floats.log1p(floats.exp(-abs(x)))),
    "logit": _double(lambda p: where(abs(p - 0.5) < 0.25, 2 * floats.arctanh(2 * p - 1), floats.log(p / (1 - p)))),
    "xlogy": _double(lambda x, y: _x_log_y(x, floats.log(y), y)),
    "xlog1py": _double(lambda x, y: _x_log_y(x, floats.log1p(y), y)),
    "entr": _double(lambda x: where(x < 0, -np.inf, -_x_log_y(x, floats.log(x), x))),
    "rel_entr": _double(_relative_entropy),
}


def rule(ufunc: np.ufunc) -> Rule:
    if ufunc in UFUNCS:
        return UFUNCS[ufunc]
    if ufunc.__name__ in SPECIAL and library_of(ufunc) == "scipy":
        return SPECIAL[ufunc.__name__]
    raise NoForm(WITHOUT_RULE.get(ufunc, ""))


def apply(ufunc: np.ufunc, *operands: Tensor) -> Tensor:
    """For a ufunc whose result has the dtype of its first operand."""
    result: Tensor = rule(ufunc)(*operands)
    return result.cast(operands[0].dtype)


@maps(Op.UFUNC)
def ufunc(c: Converter, node: Node) -> list[Tensor]:
    results = rule(node.as_ufunc.ufunc)(*c.all(node.inputs))
    pairs = zip(results if isinstance(results, tuple) else [results], node.outputs)
    return [x.cast(value.type.dtype) for x, value in pairs]  # type: ignore[union-attr]
