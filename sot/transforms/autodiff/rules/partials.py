"""The partial derivatives of element-wise functions, by the names of NumPy's and SciPy's ufuncs.

Each entry has one function for each input, or None where the derivative is zero. A function names what it needs:
the inputs `a`, `b` and `c`, and the output `y`. It returns the slope times `g`, which may be a cotangent or a tangent.
What a product of 0 and an infinity gives is not decided here.
"""

import importlib
import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from sot.graph.ufuncs import MODULES
from sot.ops import Sym
from sot.transforms.autodiff.emitter import pick

Partials = tuple[Callable[..., Any] | None, ...]

_LN2, _LN10, _ROOT_PI, _ROOT_TAU = math.log(2), math.log(10), math.sqrt(math.pi), math.sqrt(math.tau)


class _Special:
    """The ufuncs of `scipy.special`, imported when a rule first needs it."""

    def __getattr__(self, name: str) -> Any:
        return getattr(importlib.import_module(MODULES["scipy"]), name)


special = _Special()


def _by_base(g: Any, a: Any, b: Any) -> Any:
    if isinstance(b, Sym):
        return g * b * a ** pick((a == 0) & (b == 0), 1, b - 1)
    return g * b * (a if b == 2 else a * a if b == 3 else 1 if b in (0, 1) else a ** (b.item() - 1))


def _share(g: Any, mine: Any, other: Any, beats: Any) -> Any:
    """A tie is split evenly, which is what central differences give."""
    return pick(beats, g, pick(mine == other, g * 0.5, 0))


def _ratio(a: Any, b: Any) -> Any:
    """`a / b`, and 0 where both are."""
    return a / pick((a == 0) & (b == 0), 1, b)


def _extreme(g: Any, mine: Any, other: Any, beats: Any) -> Any:
    """For `fmax` and `fmin`, where a number beats NaN."""
    return _share(g, mine, other, beats | (other != other))


def _above(g: Any, a: Any, b: Any) -> Any:
    return _share(g, a, b, ~(a <= b))


def _below(g: Any, a: Any, b: Any) -> Any:
    return _share(g, a, b, ~(a >= b))


def _exprel_slope(z: Any) -> Any:
    """Of `expm1(z) / z`. The quotient rule cancels near 0, so there it is a series."""
    is_small = np.abs(z) < 0.5
    near, far = pick(is_small, z, 0), pick(is_small, 1, z)
    series = polynomial([(k + 1) / math.factorial(k + 2) for k in range(16)], near)
    return pick(is_small, series, (np.exp(far) * (far - 1) + 1) / (far * far))


def _rgamma_slope(a: Any, y: Any) -> Any:
    """The reflection formula serves where `psi` has its poles."""
    is_left = a < 0.5
    turned, angle = 1 - pick(is_left, a, 0), math.pi * a
    left = special.gamma(turned) * (np.cos(angle) - special.psi(turned) * np.sin(angle) / math.pi)
    return pick(is_left, left, -y * special.psi(pick(is_left, 1, a)))


def _by_power(g: Any, logarithm: Any, b: Any) -> Any:
    """The partial of a Box-Cox transform by its power."""
    return g * pick(logarithm == -np.inf, 1 / (b * b), logarithm * logarithm * _exprel_slope(b * logarithm))


def polynomial(coefficients: Sequence[float], x: Any) -> Any:
    """The lowest power comes first."""
    return reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


def _table(entries: Mapping[str, Partials]) -> dict[str, Partials]:
    return {name: partials for names, partials in entries.items() for name in names.split()}


#: Those whose rules also hold for complex numbers.
HOLOMORPHIC = _table(
    {
        "add": (lambda g: g, lambda g: g),
        "subtract": (lambda g: g, lambda g: -g),
        "multiply": (lambda g, b: g * b, lambda g, a: g * a),
        "divide": (lambda g, b: g / b, lambda g, b, y: -g * y / b),
        "power float_power": (_by_base, lambda g, a, y: g * y * np.log(pick(a == 0, 1, a))),
        "positive": (lambda g: g,),
        "negative": (lambda g: -g,),
        "square": (lambda g, a: g * 2 * a,),
        "reciprocal": (lambda g, y: -g * y * y,),
        "sqrt": (lambda g, y: g * 0.5 / y,),
        "exp": (lambda g, y: g * y,),
        "exp2": (lambda g, y: g * y * _LN2,),
        "expm1": (lambda g, a: g * np.exp(a),),
        "log": (lambda g, a: g / a,),
        "log2": (lambda g, a: g / (a * _LN2),),
        "log10": (lambda g, a: g / (a * _LN10),),
        "log1p": (lambda g, a: g / (1 + a),),
        "sin": (lambda g, a: g * np.cos(a),),
        "cos": (lambda g, a: -g * np.sin(a),),
        "tan": (lambda g, y: g * (1 + y * y),),
        "sinh": (lambda g, a: g * np.cosh(a),),
        "cosh": (lambda g, a: g * np.sinh(a),),
        "tanh": (lambda g, y: g * ((1 - y) * (1 + y)),),
        "arcsin": (lambda g, a: g / np.sqrt((1 - a) * (1 + a)),),
        "arccos": (lambda g, a: -g / np.sqrt((1 - a) * (1 + a)),),
        "arctan": (lambda g, a: g / (1 + a * a),),
        "arcsinh": (lambda g, a: g / np.sqrt(1 + a * a),),
        "arccosh": (lambda g, a: g / (np.sqrt(a - 1) * np.sqrt(a + 1)),),
        "arctanh": (lambda g, a: g / ((1 - a) * (1 + a)),),
    }
)

NUMPY = HOLOMORPHIC | _table(
    {
        "conjugate": (lambda g: g,),
        "absolute fabs": (lambda g, a: g * np.sign(a),),
        "cbrt": (lambda g, y: g / (3 * y * y),),
        "deg2rad radians": (lambda g: g * (math.pi / 180),),
        "rad2deg degrees": (lambda g: g * (180 / math.pi),),
        "arctan2": (lambda g, a, b: g * b / (a * a + b * b), lambda g, a, b: -g * a / (a * a + b * b)),
        "hypot": (lambda g, a, y: g * _ratio(a, y), lambda g, b, y: g * _ratio(b, y)),
        "logaddexp": (lambda g, a, b: g / (1 + np.exp(b - a)), lambda g, a, b: g / (1 + np.exp(a - b))),
        "logaddexp2": (lambda g, a, b: g / (1 + np.exp2(b - a)), lambda g, a, b: g / (1 + np.exp2(a - b))),
        "maximum": (_above, lambda g, a, b: _above(g, b, a)),
        "minimum": (_below, lambda g, a, b: _below(g, b, a)),
        "fmax": (lambda g, a, b: _extreme(g, a, b, a > b), lambda g, a, b: _extreme(g, b, a, b > a)),
        "fmin": (lambda g, a, b: _extreme(g, a, b, a < b), lambda g, a, b: _extreme(g, b, a, b < a)),
        "clip": (
            lambda g, a, b, c: _above(_below(g, np.maximum(a, b), c), a, b),
            lambda g, a, b, c: _above(_below(g, np.maximum(a, b), c), b, a),
            lambda g, a, b, c: _below(g, c, np.maximum(a, b)),
        ),
        "copysign": (lambda g, a, b: g * np.sign(a) * np.copysign(1, b), None),
        "remainder": (lambda g: g, lambda g, a, b: -g * np.floor_divide(a, b)),
        "fmod": (lambda g: g, lambda g, a, b, y: -g * np.rint((a - y) / b)),
        "ldexp": (lambda g, b: np.ldexp(g, b), None),
        "heaviside": (None, lambda g, a: pick(a == 0, g, 0)),
        "nextafter": (lambda g: g, None),
        "floor_divide": (None, None),
        "floor ceil trunc rint sign spacing": (None,),
    }
)

#: Ufuncs with two outputs, and the partials of each.
PAIRS: dict[str, tuple[Partials, Partials]] = {
    "divmod": ((None, None), NUMPY["remainder"]),
    "modf": ((lambda g: g,), (None,)),
    "frexp": ((lambda g, a: np.ldexp(g, -np.frexp(a)[1]),), (None,)),
}

#: Stands for a partial derivative that is not zero, and that there is no formula for.
UNKNOWN: Any = object()

SCIPY = _table(
    {
        "erf": (lambda g, a: g * (2 / _ROOT_PI) * np.exp(-a * a),),
        "erfc": (lambda g, a: g * (-2 / _ROOT_PI) * np.exp(-a * a),),
        "erfcx": (lambda g, a, y: g * (2 * a * y - 2 / _ROOT_PI),),
        "erfi": (lambda g, a: g * (2 / _ROOT_PI) * np.exp(a * a),),
        "dawsn": (lambda g, a, y: g * (1 - 2 * a * y),),
        "erfinv": (lambda g, y: g * (_ROOT_PI / 2) * np.exp(y * y),),
        "erfcinv": (lambda g, y: g * (-_ROOT_PI / 2) * np.exp(y * y),),
        "ndtr": (lambda g, a: g * np.exp(-0.5 * a * a) / _ROOT_TAU,),
        "log_ndtr": (lambda g, a: g * (2 / _ROOT_TAU) / special.erfcx(a * -math.sqrt(0.5)),),
        "ndtri": (lambda g, y: g * _ROOT_TAU * np.exp(0.5 * y * y),),
        "expit": (lambda g, y: g * y * (1 - y),),
        "log_expit": (lambda g, a: g * special.expit(-a),),
        "logit": (lambda g, a: g / (a * (1 - a)),),
        "exp10": (lambda g, y: g * y * _LN10,),
        "cosm1": (lambda g, a: -g * np.sin(a),),
        "gamma": (lambda g, a, y: g * y * special.psi(a),),
        "rgamma": (lambda g, a, y: g * _rgamma_slope(a, y),),
        "gammaln loggamma": (lambda g, a: g * special.psi(a),),
        "gammasgn": (None,),
        "psi": (lambda g, a: g * special._zeta(2, a),),
        "_zeta": (UNKNOWN, lambda g, a, b: -g * a * special._zeta(a + 1, b)),
        "betaln": (
            lambda g, a, b: g * (special.psi(a) - special.psi(a + b)),
            lambda g, a, b: g * (special.psi(b) - special.psi(a + b)),
        ),
        "beta": (
            lambda g, a, b, y: g * y * (special.psi(a) - special.psi(a + b)),
            lambda g, a, b, y: g * y * (special.psi(b) - special.psi(a + b)),
        ),
        "gammainc": (UNKNOWN, lambda g, a, b: g * np.exp(special.xlogy(a - 1, b) - b - special.gammaln(a))),
        "gammaincc": (UNKNOWN, lambda g, a, b: -g * np.exp(special.xlogy(a - 1, b) - b - special.gammaln(a))),
        "betainc": (
            UNKNOWN,
            UNKNOWN,
            lambda g, a, b, c: g * np.exp(special.xlogy(a - 1, c) + special.xlog1py(b - 1, -c) - special.betaln(a, b)),
        ),
        "xlogy": (lambda g, b: g * np.log(b), lambda g, a, b: g * _ratio(a, b)),
        "xlog1py": (lambda g, b: g * np.log1p(b), lambda g, a, b: g * _ratio(a, 1 + b)),
        "entr": (lambda g, a: -g * (np.log(a) + 1),),
        "rel_entr": (lambda g, a, b: g * (np.log(a / b) + 1), lambda g, a, b: -g * _ratio(a, b)),
        "kl_div": (lambda g, a, b: g * np.log(a / b), lambda g, a, b: g * (1 - _ratio(a, b))),
        "huber": (
            lambda g, a, b: g * pick(np.abs(b) <= a, 0, np.abs(b) - a),
            lambda g, a, b: g * pick(np.abs(b) <= a, b, a * np.sign(b)),
        ),
        "boxcox": (lambda g, a, b: g * a ** (b - 1), lambda g, a, b: _by_power(g, np.log(a), b)),
        "boxcox1p": (lambda g, a, b: g * (1 + a) ** (b - 1), lambda g, a, b: _by_power(g, np.log1p(a), b)),
        "exprel": (lambda g, a: g * _exprel_slope(a),),
        "expi": (lambda g, a: g * np.exp(a) / a,),
        "exp1": (lambda g, a: -g * np.exp(-a) / a,),
        "j0": (lambda g, a: -g * special.j1(a),),
        "j1": (lambda g, a: g * 0.5 * (special.j0(a) - special.jv(2, a)),),
        "y0": (lambda g, a: -g * special.y1(a),),
        "y1": (lambda g, a, y: g * (special.y0(a) - y / a),),
        "i0": (lambda g, a: g * special.i1(a),),
        "i1": (lambda g, a: g * 0.5 * (special.i0(a) + special.iv(2, a)),),
        "i0e": (lambda g, a, y: g * (special.i1e(a) - np.sign(a) * y),),
        "i1e": (lambda g, a, y: g * (0.5 * (special.i0e(a) + special.ive(2, a)) - np.sign(a) * y),),
        "k0": (lambda g, a: -g * special.k1(a),),
        "k1": (lambda g, a, y: -g * (special.k0(a) + y / a),),
        "jv": (UNKNOWN, lambda g, a, b: g * 0.5 * (special.jv(a - 1, b) - special.jv(a + 1, b))),
        "yv": (UNKNOWN, lambda g, a, b: g * 0.5 * (special.yv(a - 1, b) - special.yv(a + 1, b))),
        "iv": (UNKNOWN, lambda g, a, b: g * 0.5 * (special.iv(a - 1, b) + special.iv(a + 1, b))),
        "kv": (UNKNOWN, lambda g, a, b: g * -0.5 * (special.kv(a - 1, b) + special.kv(a + 1, b))),
        "ive": (
            UNKNOWN,
            lambda g, a, b, y: g * (0.5 * (special.ive(a - 1, b) + special.ive(a + 1, b)) - np.sign(b) * y),
        ),
    }
) | {name: NUMPY[name] for name in ("expm1", "log1p", "exp2", "cbrt")}

#: The rules for functions of Python numbers, by name, where they are not those of the ufunc with that name.
PYTHON = {
    name: NUMPY[ufunc]
    for name, ufunc in (
        pair.split(":")
        for pair in """sub:subtract mul:multiply truediv:divide floordiv:floor_divide mod:remainder pow:power
        neg:negative pos:positive float:positive abs:absolute asin:arcsin acos:arccos atan:arctan atan2:arctan2
        asinh:arcsinh acosh:arccosh atanh:arctanh ulp:spacing""".split()
    )
} | {
    "erf": SCIPY["erf"],
    "erfc": SCIPY["erfc"],
    "gamma": SCIPY["gamma"],
    "lgamma": SCIPY["gammaln"],
    "remainder": NUMPY["fmod"],
    "round": (None, None),
    "fma": (lambda g, b: g * b, lambda g, a: g * a, lambda g: g),
    "max": (lambda g, a, b: pick(b > a, 0, g), lambda g, a, b: pick(b > a, g, 0)),
    "min": (lambda g, a, b: pick(b < a, 0, g), lambda g, a, b: pick(b < a, g, 0)),
}
#: `math.log(a, b)`.
LOG_TO_BASE: Partials = (lambda g, a, b: g / (a * np.log(b)), lambda g, b, y: -g * y / (b * np.log(b)))
