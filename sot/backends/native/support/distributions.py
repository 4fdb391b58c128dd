"""How each method that we draw for gets from its parameters to one value."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Local, Vec, i64, offset, repeat
from sot.backends.native.support.generators import WORD, Anatomy, exported

FLOAT, INT = np.dtype(np.float64), np.dtype(np.int64)


@dataclass(frozen=True)
class Stream:
    """A generator at run time."""

    f: Function
    generator: str
    anatomy: Anatomy

    def field(self, position: int) -> str:
        return offset(self.generator, i64(self.f, position))

    def call(self, name: str, *parameters: Vec, dtype: np.dtype[Any] = FLOAT) -> Vec:
        model = Vec(self.f, dtype, 1, "")
        arguments = [("ptr", self.field(self.anatomy.bitgen)), *(x.argument for x in parameters)]
        return Vec(self.f, dtype, 1, self.f.call(model.type, exported(name), arguments))

    def unit(self) -> Vec:
        state, next_double = (self.f.let(f"load ptr, ptr {self.field(self.anatomy.bitgen + WORD * k)}") for k in (0, 3))
        return Vec(self.f, FLOAT, 1, self.f.let(f"call double {next_double}(ptr {state})"))

    def bounded(self, low: Vec, high: Vec, *, masked: bool) -> Vec:
        """Both ends are included."""
        out = Local(low)
        bitgen, flag = ("ptr", self.field(self.anatomy.bitgen)), ("i32", str(int(masked)))
        arguments = [bitgen, low.argument, (high - low).argument, ("i64", "1"), flag, ("ptr", out.pointer)]
        self.f.call("void", exported("bounded_uint64_fill"), arguments)
        return out.get()

    def legacy_normal(self) -> Vec:
        """Marsaglia's polar method, which makes two at a time."""
        f = self.f
        assert self.anatomy.spare is not None
        has_spare, spare = self.field(self.anatomy.spare), self.field(self.anatomy.spare + WORD)
        result = Local(Vec(f, FLOAT, 1, f.let(f"load double, ptr {spare}")))
        lacking = Vec(f, np.dtype(np.int32), 1, f.let(f"load i32, ptr {has_spare}")).eq(0)
        f.do(f"store {lacking.to(np.int32)}, ptr {has_spare}")
        f.do(f"store double 0.0, ptr {spare}")
        with f.when(lacking.text):
            x, y, square = (Local(result.model.like(0)) for _ in range(3))
            with repeat(f, lambda: ((square.get() >= 1) | square.get().eq(0)).text):
                x.set(self.unit() * 2 - 1)
                y.set(self.unit() * 2 - 1)
                square.set(x.get() * x.get() + y.get() * y.get())
            factor = (square.get().intrinsic("log") * -2 / square.get()).sqrt()
            f.do(f"store {factor * x.get()}, ptr {spare}")
            result.set(factor * y.get())
        return result.get()

    def legacy_exponential(self) -> Vec:
        return -(1 - self.unit()).intrinsic("log")


@dataclass(frozen=True)
class Distribution:
    #: The parameters that come before `size`, with their defaults. None marks one that has no default.
    parameters: dict[str, Any]
    draw: Callable[..., Vec]
    #: Whether NumPy takes these parameters. Where it is false, CPython makes the call.
    accepts: Callable[..., Vec] | None = None
    dtype: np.dtype[Any] = FLOAT
    parameter_dtype: np.dtype[Any] = FLOAT


def _not_negative(*values: Vec) -> Vec:
    """Of the last value."""
    return ~values[-1].signbit() | values[-1].isnan()


def _both(test: Callable[[Vec], Vec]) -> Callable[[Vec, Vec], Vec]:
    return lambda a, b: test(a) & test(b)


def _numpys(
    name: str, accepts: Callable[..., Vec] | None = None, dtype: np.dtype[Any] = FLOAT, **parameters: Any
) -> Distribution:
    return Distribution(parameters, lambda stream, *values: stream.call(name, *values, dtype=dtype), accepts, dtype)


def _integers(*, masked: bool) -> Distribution:
    def draw(stream: Stream, low: Vec, high: Vec) -> Vec:
        return stream.bounded(low, high - 1, masked=masked)

    return Distribution({"low": None, "high": None}, draw, lambda low, high: low < high, INT, INT)


_UNIT = Distribution({}, Stream.unit)
_UNIFORM = Distribution(
    {"low": 0.0, "high": 1.0},
    lambda stream, low, high: stream.call("uniform", low, high - low),
    lambda low, high: (high - low).isfinite() & _not_negative(high - low),
)
_LEGACY_NORMAL = Distribution({}, Stream.legacy_normal)
_LOCATED = {"loc": 0.0, "scale": 1.0}
_OF_BOTH = {
    "random": _UNIT,
    "uniform": _UNIFORM,
    **{name: _numpys(name, _not_negative, FLOAT, **_LOCATED) for name in ("laplace", "gumbel", "logistic")},
    "poisson": _numpys("poisson", lambda lam: (lam >= 0) & (lam < 1e18), INT, lam=1.0),
}

DISTRIBUTIONS: dict[type, dict[str, Distribution]] = {
    np.random.Generator: {
        **_OF_BOTH,
        **{name: _numpys(name) for name in ("standard_normal", "standard_exponential", "standard_cauchy")},
        "integers": _integers(masked=False),
        "normal": _numpys("normal", _not_negative, FLOAT, **_LOCATED),
        "lognormal": _numpys("lognormal", _not_negative, mean=0.0, sigma=1.0),
        "exponential": _numpys("exponential", _not_negative, scale=1.0),
        "rayleigh": _numpys("rayleigh", _not_negative, scale=1.0),
        "standard_gamma": _numpys("standard_gamma", _not_negative, shape=None),
        "gamma": _numpys("gamma", _both(_not_negative), shape=None, scale=1.0),
        "beta": _numpys("beta", _both(lambda x: x > 0), a=None, b=None),
        "chisquare": _numpys("chisquare", lambda df: df > 0, df=None),
        "standard_t": _numpys("standard_t", lambda df: df > 0, df=None),
        "geometric": _numpys("geometric", lambda p: (p > 0) & (p <= 1), INT, p=None),
    },
    np.random.RandomState: {
        **_OF_BOTH,
        "uniform": replace(_UNIFORM, accepts=lambda low, high: (high - low).isfinite()),
        "random_sample": _UNIT,
        "rand": _UNIT,
        "standard_normal": _LEGACY_NORMAL,
        "randn": _LEGACY_NORMAL,
        "randint": _integers(masked=True),
        "normal": Distribution(
            _LOCATED, lambda stream, loc, scale: loc + scale * stream.legacy_normal(), _not_negative
        ),
        "standard_exponential": Distribution({}, Stream.legacy_exponential),
        "exponential": Distribution(
            {"scale": 1.0}, lambda stream, scale: scale * stream.legacy_exponential(), _not_negative
        ),
    },
}
