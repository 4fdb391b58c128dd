"""How each method that we draw for gets from its parameters to one value."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sot.backends.native.llvm.ir import Function
from sot.backends.native.llvm.vectors import Local, Vec, i64, offset, repeat, where
from sot.backends.native.support import ziggurat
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

    def standard_normal(self) -> Vec:
        return ziggurat.standard_normal(self.f, self.field(self.anatomy.bitgen))

    def normal(self, loc: Vec, scale: Vec) -> Vec:
        """Elsewhere than on x86, NumPy's compiler may have fused the sum with the product."""
        return loc + scale * self.standard_normal() if self.f.cpu.is_x86 else self.call("normal", loc, scale)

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

    def legacy_gamma(self, shape: Vec) -> Vec:
        """For a shape above 0. Below 1 it is Ahrens and Dieter's method, and above it Marsaglia and Tsang's."""
        f, result = self.f, Local(shape.like(-1))
        with repeat(f, lambda: (result.get() < 0).text):
            with f.when(shape.eq(1).text):
                result.set(self.legacy_exponential())
            with f.when((shape < 1).text):
                u, v = self.unit(), self.legacy_exponential()
                is_low = u <= 1 - shape
                y = where(is_low, 0.0, -((1 - u) / shape).intrinsic("log"))
                x = _power(where(is_low, u, 1 - shape + shape * y), 1 / shape)
                result.set(where(x <= v + y, x, -1.0))
            with f.when((shape > 1).text):
                third = shape - 1 / 3
                x = self.legacy_normal()
                v = 1 / (third * 9).sqrt() * x + 1
                with f.when((v > 0).text):
                    cube, u = v * v * v, self.unit()
                    with f.when((u < 1 - x * x * 0.0331 * (x * x)).text):
                        result.set(third * cube)
                    with f.when((result.get() < 0).text):
                        bound = x * 0.5 * x + third * (1 - cube + cube.intrinsic("log"))
                        result.set(where(u.intrinsic("log") < bound, third * cube, -1.0))
        return result.get()

    def legacy_beta(self, a: Vec, b: Vec) -> Vec:
        """Johnk's method where neither is above 1. They must not be so small that its powers underflow."""
        f, first, second = self.f, Local(a.like(1)), Local(a.like(1))
        is_small = (a <= 1) & (b <= 1)
        with repeat(f, lambda: (is_small & (first.get() + second.get() > 1)).text):
            first.set(_power(self.unit(), 1 / a))
            second.set(_power(self.unit(), 1 / b))
        with f.when((~is_small).text):
            first.set(self.legacy_gamma(a))
            second.set(self.legacy_gamma(b))
        return first.get() / (first.get() + second.get())

    def binomial(self, n: Vec, p: Vec) -> Vec:
        """NumPy keeps the constants for the last parameters in a `binomial_t`, whose first field says that it has."""
        kept = self.f.alloca("[32 x i64]")
        self.f.do(f"store i32 0, ptr {kept}")
        arguments = [("ptr", self.field(self.anatomy.bitgen)), p.argument, n.argument, ("ptr", kept)]
        return i64(self.f, self.f.call("i64", exported("binomial"), arguments))

    def legacy_binomial(self, n: Vec, chance: Vec) -> Vec:
        """By inversion, for a mean of the rarer outcome up to 30."""
        p, trials = _rarer(chance), n.to(FLOAT)
        q, mean = 1 - p, trials * p
        none, reach = (trials * q.intrinsic("log")).intrinsic("exp"), mean + (mean * q + 1).sqrt() * 10
        bound = where(trials < reach, trials, reach).to(INT)
        count, mass, left = Local(n.like(0)), Local(none), Local(self.unit())
        with repeat(self.f, lambda: (left.get() > mass.get()).text):
            k = count.get() + 1
            count.set(k)
            left.set(left.get() - mass.get())
            mass.set((n - k + 1).to(FLOAT) * p * mass.get() / (k.to(FLOAT) * q))
            with self.f.when((k > bound).text):
                count.set(n.like(0))
                mass.set(none)
                left.set(self.unit())
        return where(chance <= 0.5, count.get(), n - count.get())


def _power(base: Vec, exponent: Vec) -> Vec:
    return base.intrinsic("pow", exponent.fenced())


def _rarer(chance: Vec) -> Vec:
    return where(chance <= 0.5, chance, 1 - chance)


@dataclass(frozen=True)
class Distribution:
    #: The parameters that come before `size`, with their defaults. None marks one that has no default.
    parameters: dict[str, Any]
    draw: Callable[..., Vec]
    #: Whether NumPy takes these parameters. Where it is false, CPython makes the call.
    accepts: Callable[..., Vec] | None = None
    dtype: np.dtype[Any] = FLOAT
    #: The parameters that are ints.
    whole: tuple[str, ...] = ()
    #: Those with which it is tried against NumPy. Between them they take each of its branches.
    trials: tuple[tuple[float, ...], ...] = ((0.3, 1.7, 2.5),)

    @property
    def parameter_dtypes(self) -> list[np.dtype[Any]]:
        return [INT if name in self.whole else FLOAT for name in self.parameters]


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

    return Distribution(
        {"low": None, "high": None}, draw, lambda low, high: low < high, INT, ("low", "high"), ((3, 1000),)
    )


def _is_ordinary(value: Vec) -> Vec:
    """So that no power with it, or with its inverse, leaves the range of floats."""
    return (value >= 0.1) & (value < 1e100)


def _are_trials(n: Vec, p: Vec) -> Vec:
    return (n >= 0) & (n < 1 << 31) & (p >= 0) & (p <= 1)


_BINOMIAL = Distribution(
    {"n": None, "p": None}, Stream.binomial, _are_trials, INT, ("n",), ((1, 0.3), (90, 0.8), (0, 0.0))
)
_SHAPES = ((0.3, 0.7), (1.0, 1.0), (1.2, 2.5))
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
    "triangular": _numpys(
        "triangular", lambda a, b, c: (a <= b) & (b <= c) & (a < c), FLOAT, left=None, mode=None, right=None
    ),
}

DISTRIBUTIONS: dict[type, dict[str, Distribution]] = {
    np.random.Generator: {
        **_OF_BOTH,
        **{name: _numpys(name) for name in ("standard_exponential", "standard_cauchy")},
        "standard_normal": Distribution({}, Stream.standard_normal),
        "integers": _integers(masked=False),
        "normal": Distribution(_LOCATED, Stream.normal, _not_negative),
        "lognormal": _numpys("lognormal", _not_negative, mean=0.0, sigma=1.0),
        "exponential": _numpys("exponential", _not_negative, scale=1.0),
        "rayleigh": _numpys("rayleigh", _not_negative, scale=1.0),
        "standard_gamma": _numpys("standard_gamma", _not_negative, shape=None),
        "gamma": _numpys("gamma", _both(_not_negative), shape=None, scale=1.0),
        "beta": _numpys("beta", _both(lambda x: x > 0), a=None, b=None),
        "chisquare": _numpys("chisquare", lambda df: df > 0, df=None),
        "standard_t": _numpys("standard_t", lambda df: df > 0, df=None),
        "geometric": _numpys("geometric", lambda p: (p > 0) & (p <= 1), INT, p=None),
        "binomial": replace(_BINOMIAL, trials=(*_BINOMIAL.trials, (500, 0.4))),
        "weibull": _numpys("weibull", _not_negative, a=None),
        **{name: _numpys(name, lambda a: a > 0, a=None) for name in ("pareto", "power")},
        "vonmises": _numpys("vonmises", _not_negative, mu=None, kappa=None),
        "wald": _numpys("wald", _both(lambda x: x > 0), mean=None, scale=None),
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
        "lognormal": Distribution(
            {"mean": 0.0, "sigma": 1.0},
            lambda stream, mean, sigma: (mean + sigma * stream.legacy_normal()).intrinsic("exp"),
            _not_negative,
        ),
        "weibull": Distribution(
            {"a": None}, lambda stream, a: _power(stream.legacy_exponential(), 1 / a), _is_ordinary
        ),
        "standard_gamma": Distribution({"shape": None}, Stream.legacy_gamma, _is_ordinary, trials=_SHAPES),
        "gamma": Distribution(
            {"shape": None, "scale": 1.0},
            lambda stream, shape, scale: scale * stream.legacy_gamma(shape),
            lambda shape, scale: _is_ordinary(shape) & _not_negative(scale),
            trials=_SHAPES,
        ),
        "beta": Distribution({"a": None, "b": None}, Stream.legacy_beta, _both(_is_ordinary), trials=_SHAPES),
        "binomial": replace(
            _BINOMIAL,
            draw=Stream.legacy_binomial,
            accepts=lambda n, p: _are_trials(n, p) & (n.to(FLOAT) * _rarer(p) <= 30),
        ),
    },
}
