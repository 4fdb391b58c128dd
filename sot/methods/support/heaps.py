"""Heaps and binary search. They compare what `heapq` and `bisect` compare, but all of it before any item moves."""

from __future__ import annotations

from sot.methods.lowlevel.primitives import set_word, word
from sot.methods.lowlevel.routines import FAILED, Effect, Fails, New, Obj, routine
from sot.methods.support.comparisons import is_less
from sot.methods.support.layout import LIST_ITEMS
from sot.methods.support.lists import memmove, row_of
from sot.methods.support.lists import pop as pop_at
from sot.methods.support.objects import held
from sot.methods.support.sequences import append, size
from sot.methods.support.sorting import PyMem_Free, PyMem_Malloc


@routine(Effect.GROWS, Fails.DECLINES)
def push(heap: Obj, item: Obj) -> bool:
    items, hole = word(heap, LIST_ITEMS), size(heap)
    place = hole
    while place:
        rises = is_less(item, word(items, 8 * ((place - 1) >> 1)))
        if rises == FAILED:
            return False
        if not rises:
            break
        place = (place - 1) >> 1
    if not append(heap, item):
        return False
    items = word(heap, LIST_ITEMS)
    while hole > place:
        set_word(items, 8 * hole, word(items, 8 * ((hole - 1) >> 1)))
        hole = (hole - 1) >> 1
    set_word(items, 8 * place, item)
    return True


@routine(fails=Fails.DECLINES)
def _place_from(items: int, top: int, count: int, item: Obj) -> int:
    """Where an item ends that takes the place of the top: it sinks to a leaf, and rises from there."""
    place = top
    while 2 * place + 2 < count:
        is_left = is_less(word(items, 16 * place + 8), word(items, 16 * place + 16))
        if is_left == FAILED:
            return FAILED
        place = 2 * place + 2 - is_left
    if 2 * place + 1 < count:
        place = 2 * place + 1
    while place > top:
        rises = is_less(item, word(items, 8 * place))
        if rises == FAILED:
            return FAILED
        if not rises:
            break
        place = (place - 1) >> 1
    return place


@routine(Effect.GROWS, inline=True)
def _displace(items: int, top: int, place: int, item: int) -> New:
    """Puts the item there. Those from there up each move to their parent, and the top comes out."""
    while True:
        old = word(items, 8 * place)
        set_word(items, 8 * place, item)
        if place == top:
            return old
        item, place = old, (place - 1) >> 1


@routine(Effect.STORES, Fails.DECLINES)
def pop(heap: Obj) -> New:
    items, left = word(heap, LIST_ITEMS), size(heap) - 1
    place = _place_from(items, 0, left, word(items, 8 * left)) if left >= 0 else FAILED
    last = pop_at(heap, left) if place != FAILED else 0
    return _displace(word(heap, LIST_ITEMS), 0, place, last) if last and left else last


@routine(Effect.STORES, Fails.DECLINES)
def replace(heap: Obj, item: Obj) -> New:
    items = word(heap, LIST_ITEMS)
    place = _place_from(items, 0, size(heap), item) if size(heap) else FAILED
    return _displace(items, 0, place, held(item)) if place != FAILED else 0


@routine(Effect.STORES, Fails.DECLINES)
def push_and_pop(heap: Obj, item: Obj) -> New:
    enters = is_less(word(word(heap, LIST_ITEMS)), item) if size(heap) else 0
    return 0 if enters == FAILED else replace(heap, item) if enters else held(item)


@routine(Effect.GROWS, Fails.DECLINES)
def heapify(heap: Obj) -> bool:
    """It works on a copy of the row."""
    count = size(heap)
    if count < 2:
        return True
    items, top = PyMem_Malloc(8 * count), count >> 1
    if not items:
        return False
    memmove(items, word(heap, LIST_ITEMS), 8 * count)
    while top:
        item = word(items, 8 * (top - 1))
        place = _place_from(items, top - 1, count, item)
        if place == FAILED:
            break
        top -= 1
        _displace(items, top, place, item)
    if not top:
        memmove(word(heap, LIST_ITEMS), items, 8 * count)
    PyMem_Free(items)
    return not top


@routine(fails=Fails.DECLINES)
def bisect(sequence: Obj, item: Obj, low: int, high: int, goes_right: bool) -> int:
    if low < 0 or high < 0 or high > size(sequence):
        return FAILED
    items = row_of(sequence)
    while low < high:
        middle = (low + high) >> 1
        other = word(items, 8 * middle)
        found = is_less(item if goes_right else other, other if goes_right else item)
        if found == FAILED:
            return FAILED
        is_above = found != int(goes_right)
        low, high = middle + 1 if is_above else low, high if is_above else middle
    return low
