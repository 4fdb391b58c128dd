# mypy: disable-error-code="empty-body"
"""Draws from NumPy's generators, through the routines that graphs use."""

from __future__ import annotations

import math
from functools import cache

from sot.backends.native.llvm.ir import Function
from sot.backends.native.support import shared
from sot.backends.native.support.draws import TOLERANCE, Method
from sot.methods.lowlevel.primitives import double, magnitude
from sot.methods.lowlevel.routines import Address, Effect, Fails, Obj, Routine, routine


@cache
def drawing(method: Method) -> Routine:
    """It takes the generator, a place for the values, their number and the parameters."""
    result, name, kinds, write_body = method.routine

    def write(f: Function, generator: str, out: str, count: str, *parameters: str) -> str:
        pointers = [f.let(f"inttoptr i64 {each} to ptr") for each in (generator, out)]
        status = shared.call(f, result, name, list(zip(kinds, [*pointers, count, *parameters])), write_body)
        return f.let(f"icmp ne i8 {status}, 0")

    def draw(generator: Obj, out: Address, count: int) -> bool: ...

    made = Routine(draw, Effect.GROWS, Fails.DECLINES, writer=write)
    made.parameters += ["int" if kind == "i64" else "float" for kind in kinds[3:]]
    return made


@routine(fails=Fails.DECLINES)
def total_chance(chances: Address, count: int, stride: int) -> float:
    """It declines all that `choice` might refuse, or meet an underflow in."""
    total = 0.0
    for k in range(count):
        chance = double(chances, k * stride)
        total += chance
        if not chance >= 0.0 or 0.0 < total < 1e-300:
            return math.nan
    return total if magnitude(total - 1.0) < TOLERANCE else math.nan


@routine()
def chosen(chances: Address, count: int, stride: int, total: float, fraction: float) -> int:
    below = 0.0
    for k in range(count - 1):
        below += double(chances, k * stride)
        if below / total > fraction:
            return k
    return count - 1
