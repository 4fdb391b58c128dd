"""The two methods on which the Python code of the `random` module rests."""

from __future__ import annotations

from _random import Random

from sot.methods.lowlevel import primitives as p
from sot.methods.profiling.probes import Big
from sot.methods.support import randomness
from sot.methods.translation.builder import Builder
from sot.methods.translation.registry import Where, model
from sot.methods.translation.values import Value

_GENERATORS = Where(lambda cls: issubclass(cls, Random))


@model(Random.random, _GENERATORS)
def fraction(b: Builder, generator: Value, /) -> Value:
    return b.call(randomness.fraction, generator)


@model(Random.getrandbits, _GENERATORS, int)
def bits(b: Builder, generator: Value, count: Value, /) -> Value | None:
    if Big in b.expected:
        return None
    b.guard(b.call(p.unsigned_less, count, 64))
    return b.call(randomness.bits, generator, count)
