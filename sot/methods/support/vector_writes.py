# mypy: disable-error-code="empty-body"
"""Copies elements from one vector, or from one cell, to another."""

from __future__ import annotations

from sot.methods.lowlevel.primitives import (
    byte,
    half,
    int32,
    set_byte,
    set_half,
    set_int32,
    set_word,
    unaligned_word,
)
from sot.methods.lowlevel.routines import (
    Address,
    CInt,
    Effect,
    Fails,
    external,
    routine,
)
from sot.methods.support.arrays import (
    put_float,
    put_int,
)
from sot.methods.support.lists import memmove


@external(Effect.GROWS)
def memset(at: int, value: CInt, count: int) -> int: ...


@routine(fails=Fails.DECLINES, inline=True)
def convert_float(cell: int, kind: int, value: float) -> bool:
    return put_float(cell, kind, value)


@routine(fails=Fails.DECLINES, inline=True)
def convert_int(cell: int, kind: int, value: int) -> bool:
    return put_int(cell, kind, value)


@routine(Effect.GROWS)
def copy(at: Address, count: int, step: int, source: int, source_step: int, size: int) -> None:
    if size == 8:
        for k in range(count):
            set_word(at, k * step, unaligned_word(source, k * source_step))
    elif size == 4:
        for k in range(count):
            set_int32(at, k * step, int32(source, k * source_step))
    elif size == 2:
        for k in range(count):
            set_half(at, k * step, half(source, k * source_step))
    elif step == 1 and source_step == 0:
        memset(at, byte(source), count)
    else:
        for k in range(count):
            set_byte(at, k * step, byte(source, k * source_step))


@routine(Effect.GROWS, Fails.DECLINES)
def move(at: Address, count: int, step: int, source: Address, source_step: int, size: int) -> bool:
    """It declines two that overlap, unless neither has gaps."""
    if step == source_step and (step == size or at == source):
        memmove(at, source, 0 if at == source else count * size)
        return True
    reach, source_reach = (count - 1) * step, (count - 1) * source_step
    is_below = at + (reach if reach > 0 else 0) + size <= source + (source_reach if source_reach < 0 else 0)
    is_above = source + (source_reach if source_reach > 0 else 0) + size <= at + (reach if reach < 0 else 0)
    is_between = step == source_step and step != 0 and (at - source) % step != 0 and (step | at - source) % size == 0
    if step == 0 or not (is_below or is_above or is_between):
        return False
    copy(at, count, step, source, source_step, size)
    return True
