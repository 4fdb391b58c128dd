"""The fields of what `functools.lru_cache` makes."""

from __future__ import annotations

import functools
import gc
from typing import Any

from sot.methods.lowlevel.primitives import set_word, word
from sot.methods.lowlevel.routines import Effect, Obj, routine
from sot.methods.support import layout
from sot.methods.support.layout import peek

Cached: Any = type(functools.cache(id))


def _offsets() -> tuple[int, ...]:
    sample, typed = functools.lru_cache(77)(abs), functools.lru_cache(77, typed=True)(abs)
    for number in (1, 2, 3, 3, 3, 3, 3, 3):
        sample(number)
    table = next(each for each in gc.get_referents(sample) if type(each) is dict and 3 in each)
    offsets = range(16, Cached.__basicsize__, 8)
    places = {peek(id(sample) + offset): offset for offset in offsets}
    flag = next(at for at in offsets if (peek(id(sample) + at) % 2**32, peek(id(typed) + at) % 2**32) == (0, 1))
    return places[id(abs)], places[id(table)], places[5], places[3], places[77], flag


FUNCTION, TABLE, HITS, MISSES, _MOST, _TYPED = _offsets() if layout.IS_KNOWN else (0,) * 6


def is_plain(cached: Any) -> bool:
    """Whether it has no bound, and takes equal arguments to be the same."""
    return type(cached) is Cached and peek(id(cached) + _MOST) == -1 and not peek(id(cached) + _TYPED) % 2**32


@routine(inline=True)
def is_still_plain(cached: Obj) -> bool:
    return word(cached, _MOST) == -1 and word(cached, _TYPED) & 0xFFFFFFFF == 0


@routine(Effect.GROWS, inline=True)
def count(cached: Obj, offset: int) -> None:
    set_word(cached, offset, word(cached, offset) + 1)
