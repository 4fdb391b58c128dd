"""Routines that draw from NumPy's generators, with the stream and the final state that its own methods would give."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from sot.backends.native.llvm.ir import Function, register_type
from sot.backends.native.llvm.vectors import Vec, counting, i64, offset
from sot.backends.native.support import shared
from sot.backends.native.support.distributions import DISTRIBUTIONS, Distribution, Stream
from sot.backends.native.support.generators import NotExported, anatomy, lock_symbol

_TRIAL_DRAWS = 201
#: Of the sum of the probabilities. It lies well inside NumPy's, however that is summed.
TOLERANCE = 1e-9
#: The methods that `choice` draws with: for equal chances, and for given ones.
CHOOSING = {np.random.Generator: ("integers", "random"), np.random.RandomState: ("randint", "random_sample")}


@dataclass(frozen=True)
class Method:
    cls: Any
    name: str

    @property
    def distribution(self) -> Distribution:
        return DISTRIBUTIONS[self.cls][self.name]

    @property
    def routine(self) -> tuple[str, str, list[str], Callable[..., None]]:
        """`i8 (generator, out, count, *parameters)`, which draws nothing and returns 0 if NumPy has to be asked."""
        kinds = map(register_type, self.distribution.parameter_dtypes)
        return "i8", f"sot.draw.{self.cls.__name__}.{self.name}", ["ptr", "ptr", "i64", *kinds], partial(_write, self)

    def bind(self, args: Sequence[Any], named: Mapping[str, Any]) -> tuple[list[Any], Any] | None:
        """The parameters, of which a missing one is None, and the size. None if the call has any other argument."""
        defaults = self.distribution.parameters
        names = [*defaults, "size"]
        args = [tuple(args) or None] if self.name in ("rand", "randn") else args
        if len(args) > len(names) or not named.keys() <= set(names[len(args) :]):
            return None
        given = {**defaults, **dict(zip(names, args)), **named}
        if "high" in self.distribution.whole and given["high"] is None:
            given |= {"low": 0, "high": given["low"]}
        return [given[key] for key in defaults], given.get("size")


def _write(method: Method, f: Function, generator: str, out: str, count: str, *names: str) -> None:
    """The caller holds the GIL, without which no other thread can start to draw."""
    distribution, layout = method.distribution, anatomy(method.cls)
    assert layout is not None
    stream = Stream(f, generator, layout)
    parameters = [Vec(f, dtype, 1, name) for dtype, name in zip(distribution.parameter_dtypes, names)]

    def decline_if(condition: str) -> None:
        with f.when(condition):
            f.do("ret i8 0")
            f.start(f.fresh("unreached"))

    lock = f.let(f"load ptr, ptr {stream.field(layout.lock)}")
    lock_type = lock_symbol(method.cls)
    f.module.declare(lock_type, f"@{lock_type} = external global i8")
    actual_type = f.let(f"load ptr, ptr {offset(lock, i64(f, object.__basicsize__ - 8))}")
    decline_if(f.let(f"icmp ne ptr {actual_type}, @{lock_type}"))
    for position in layout.busy:
        decline_if(i64(f, f.let(f"load volatile i64, ptr {offset(lock, i64(f, position))}")).ne(0).text)
    if distribution.accepts:
        decline_if((~distribution.accepts(*parameters)).text)
    with counting(i64(f, 0), i64(f, count)) as index:
        f.do(f"store {distribution.draw(stream, *parameters)}, ptr {offset(out, index * 8)}")
    f.do("ret i8 1")


@cache
def agrees_with_numpy(method: Method) -> bool:
    """NumPy may change a method from one version to the next, so ours is tried against it before it is used."""
    if anatomy(method.cls) is None:
        return False
    try:
        address = shared.load(*method.routine)
    except NotExported:
        return False
    distribution = method.distribution
    kinds = map(np.ctypeslib.as_ctypes_type, distribution.parameter_dtypes)
    routine = ctypes.PYFUNCTYPE(ctypes.c_int8, ctypes.py_object, ctypes.c_void_p, ctypes.c_int64, *kinds)(address)
    ours, theirs = (method.cls(np.random.PCG64(0)) for _ in range(2))
    drawn = np.empty(_TRIAL_DRAWS, distribution.dtype)
    for trial in distribution.trials:
        parameters = trial[: len(distribution.parameters)]
        expected = getattr(theirs, method.name)(*parameters, _TRIAL_DRAWS)
        if not routine(ours, drawn.ctypes.data, _TRIAL_DRAWS, *parameters) or not np.array_equal(drawn, expected):
            return False
    return bool(np.array_equal(ours.standard_normal(3), theirs.standard_normal(3)))


@cache
def chooses_as_we_do(cls: Any) -> bool:
    ours, theirs, weights = cls(np.random.PCG64(0)), cls(np.random.PCG64(0)), np.arange(16) / 120
    integers, random = (getattr(ours, name) for name in CHOOSING[cls])
    expected = [integers(0, 16, 20), weights.cumsum().searchsorted(random(20), "right"), random(20)]
    return np.array_equal(expected, [theirs.choice(16, 20), theirs.choice(16, 20, p=weights), theirs.random(20)])
