# mypy: disable-error-code="empty-body"
"""The fields of what `functools.lru_cache` makes."""

from __future__ import annotations

import functools
import gc
from typing import Any

from sot.methods.lowlevel.primitives import set_word, word
from sot.methods.lowlevel.routines import Effect, Fails, New, Obj, address, external, routine
from sot.methods.support import dicts, layout
from sot.methods.support.layout import peek
from sot.methods.support.objects import PyErr_Clear, decref, held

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


def _link_class() -> type:
    sample = functools.lru_cache(1)(abs)
    sample(1)
    return type(next(each for each in gc.get_referents(sample) if type(each) is dict and 1 in each)[1])


#: The table of a bounded one has *links*. They and the cache itself form a ring, which starts with the least recent.
_Link = _link_class()
_PREVIOUS, _NEXT, _HASH, _KEY, _RESULT = range(16, 56, 8)


def is_served(cached: Any) -> bool:
    """Whether it keeps anything, and takes equal arguments to be the same."""
    return type(cached) is Cached and peek(id(cached) + _MOST) != 0 and not peek(id(cached) + _TYPED) % 2**32


def is_bounded(cached: Any) -> bool:
    return peek(id(cached) + _MOST) > 0


@external(fails=Fails.DECLINES)
def _PyObject_New(cls: Obj) -> New: ...


@routine(inline=True)
def is_still_served(cached: Obj, has_bound: bool) -> bool:
    most = word(cached, _MOST)
    return (most > 0 if has_bound else most == -1) and word(cached, _TYPED) & 0xFFFFFFFF == 0


@routine(Effect.GROWS, inline=True)
def _unlink(link: int) -> None:
    set_word(word(link, _PREVIOUS), _NEXT, word(link, _NEXT))
    set_word(word(link, _NEXT), _PREVIOUS, word(link, _PREVIOUS))


@routine(Effect.GROWS, inline=True)
def _link_last(cached: Obj, link: int) -> None:
    last = word(cached, _PREVIOUS)
    set_word(last, _NEXT, link)
    set_word(link, _PREVIOUS, last)
    set_word(link, _NEXT, cached)
    set_word(cached, _PREVIOUS, link)


@routine(Effect.GROWS, inline=True)
def renewed(cached: Obj, link: Obj) -> New:
    """The result of a hit."""
    _unlink(link)
    _link_last(cached, link)
    count(cached, HITS)
    return held(word(link, _RESULT))


@routine(Effect.MUTATES, Fails.DECLINES)
def remember(cached: Obj, table: Obj, code: int, key: Obj, result: Obj) -> bool:
    """For a key that is missing. The ring has a reference to each link, as has the table."""
    oldest, slot = word(cached, _NEXT), 0
    if dicts.size(table) >= word(cached, _MOST) and oldest != cached:
        slot = dicts.find_object(table, word(oldest, _HASH), oldest + _KEY, 1)
        if not slot or word(slot) != oldest:
            return False
    link = _PyObject_New(address(_Link))
    if not link:
        return False
    set_word(link, _HASH, code)
    set_word(link, _KEY, held(key))
    set_word(link, _RESULT, held(result))
    if slot:
        # The link keeps the key alive, so that nothing is freed yet.
        _unlink(oldest)
        decref(dicts.take(table, slot, word(oldest, _HASH), 0))
    if dicts.insert(table, code, held(key), held(link)):
        _link_last(cached, link)
    else:
        # For want of memory, the result is not kept.
        PyErr_Clear()
        decref(link)
    if slot:
        decref(oldest)
    return True


@routine(Effect.GROWS, inline=True)
def count(cached: Obj, offset: int) -> None:
    set_word(cached, offset, word(cached, offset) + 1)
