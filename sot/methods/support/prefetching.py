"""Asks for the objects that a loop over a list is about to read, since they may lie anywhere in memory."""

from __future__ import annotations

from sot.methods.lowlevel.primitives import prefetch, word
from sot.methods.lowlevel.routines import Obj, address, routine
from sot.methods.support.layout import LIST_ITEMS, SIZE, TUPLE_ITEMS
from sot.methods.support.objects import has_class

#: How many items are asked for at once.
_BATCH = 4
#: How far ahead the items of tuples are asked for. The tuples themselves are twice as far.
_AHEAD = 8
#: The items of a shorter list may well be in the cache.
_LONG = 2048
_LINE = 64


@routine(inline=True)
def _fetch_items(item: Obj) -> None:
    if has_class(item, address(tuple)):
        for k in range(_BATCH):
            if k < word(item, SIZE):
                prefetch(word(item, TUPLE_ITEMS + 8 * k))


@routine()
def _fetch_batch(items: Obj, index: int) -> None:
    if index + 2 * _AHEAD + _BATCH > word(items, SIZE):
        return
    near = word(items, LIST_ITEMS) + 8 * (index + _AHEAD)
    for place in range(near, near + 8 * _BATCH, 8):
        prefetch(word(place, 8 * _AHEAD))
        prefetch(word(place, 8 * _AHEAD) + 40)
        _fetch_items(word(place))


@routine(inline=True)
def _fetch_around(place: int) -> None:
    """What was made at about the same time tends to be used at about the same time."""
    prefetch(place)
    prefetch(place + _LINE)
    prefetch(place - _LINE)


@routine()
def _fetch_start(items: Obj) -> None:
    size, first = word(items, SIZE), word(items, LIST_ITEMS)
    _fetch_around(items)
    _fetch_around(first)
    for k in range(_BATCH):
        _fetch_around(word(first, 8 * (k if k < size else 0)))
    for k in range(_BATCH):
        _fetch_items(word(first, 8 * (k if k < size else 0)))


@routine(inline=True)
def look_ahead(items: Obj, index: int) -> None:
    """For an index that is known to be in range."""
    size = word(items, SIZE)
    if size >= _LONG:
        if index & (_BATCH - 1) == 0:
            _fetch_batch(items, index)
    elif index == 0:
        _fetch_start(items)
