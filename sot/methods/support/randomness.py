"""The Mersenne Twister of the `random` module, on the state inside a generator."""

from __future__ import annotations

from sot.methods.lowlevel.primitives import int32, set_int32, uint32, unlikely
from sot.methods.lowlevel.routines import Effect, Obj, routine

_INDEX, _STATE = 16, 20
_WORDS, _MIDDLE = 624, 397


@routine(Effect.GROWS, inline=True)
def _twist(state: int, k: int, following: int, middle: int) -> None:
    joined = uint32(state, 4 * k) & 0x80000000 | uint32(state, 4 * following) & 0x7FFFFFFF
    set_int32(state, 4 * k, uint32(state, 4 * middle) ^ joined >> 1 ^ -(joined & 1) & 0x9908B0DF)


@routine(Effect.GROWS)
def _refill(state: int) -> None:
    for k in range(_WORDS - _MIDDLE):
        _twist(state, k, k + 1, k + _MIDDLE)
    for k in range(_WORDS - _MIDDLE, _WORDS - 1):
        _twist(state, k, k + 1, k + _MIDDLE - _WORDS)
    _twist(state, _WORDS - 1, 0, _MIDDLE - 1)


@routine(Effect.GROWS, inline=True)
def _draw(generator: Obj) -> int:
    index = int32(generator, _INDEX)
    if unlikely(index >= _WORDS):
        _refill(generator + _STATE)
        index = 0
    set_int32(generator, _INDEX, index + 1)
    bits = uint32(generator, _STATE + 4 * index)
    bits ^= bits >> 11
    bits ^= bits << 7 & 0x9D2C5680
    bits ^= bits << 15 & 0xEFC60000
    return bits ^ bits >> 18


@routine(Effect.GROWS)
def fraction(generator: Obj) -> float:
    high = _draw(generator) >> 5
    return float(high << 26 | _draw(generator) >> 6) * 2.0**-53


@routine(Effect.GROWS)
def bits(generator: Obj, count: int) -> int:
    """From 0 to 63 of them."""
    if count == 0:
        return 0
    low = _draw(generator)
    return low >> 32 - count if count <= 32 else low | _draw(generator) >> 64 - count << 32
