"""Ranges."""

from __future__ import annotations

from sot.methods.lowlevel.primitives import set_word, unsigned_less, word
from sot.methods.lowlevel.routines import FAILED, Effect, Fails, Obj, routine
from sot.methods.support.layout import SIZE
from sot.methods.support.objects import unbox_int

_MODEST = 1 << 61
_COUNT = 16


@routine(inline=True)
def is_modest(start: int, stop: int, step: int) -> bool:
    """Whether counting along it cannot overflow."""
    return step != 0 and unsigned_less((start + _MODEST) | (stop + _MODEST) | (step + _MODEST), 2 * _MODEST)


@routine(inline=True)
def is_empty(start: int, stop: int, step: int) -> bool:
    return start >= stop if step > 0 else start <= stop


@routine(fails=Fails.DECLINES)
def part(numbers: Obj, index: int) -> int:
    """Its start, stop or step."""
    return unbox_int(word(numbers, SIZE + 8 * index))


@routine(inline=True)
def length(start: int, stop: int, step: int) -> int:
    """For one that `is_modest`."""
    if is_empty(start, stop, step):
        return 0
    return (stop - start - 1) // step + 1 if step > 0 else (start - stop - 1) // -step + 1


@routine(Effect.GROWS, Fails.DECLINES, inline=True)
def next_count(counter: Obj) -> int:
    """An `itertools.count` that does not go up by 1 within a word has the greatest there."""
    count = word(counter, _COUNT)
    if count == FAILED or count >= (1 << 63) - 2:
        return FAILED
    set_word(counter, _COUNT, count + 1)
    return count


@routine(inline=True)
def contains(start: int, stop: int, step: int, value: int) -> bool:
    """For one that `is_modest`."""
    is_within = start <= value < stop if step > 0 else stop < value <= start
    return is_within and (value - start) % step == 0
