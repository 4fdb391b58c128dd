# mypy: disable-error-code="empty-body"
"""Lists and tuples."""

from __future__ import annotations

from functools import cache

from sot.methods.lowlevel.primitives import likely, set_word, unsigned_less, word
from sot.methods.lowlevel.routines import (
    FAILED,
    Address,
    CInt,
    Effect,
    Fails,
    New,
    Obj,
    Routine,
    external,
    routine,
    spread,
)
from sot.methods.support.allocation import blank_list, new_tuple
from sot.methods.support.layout import LIST_CAPACITY, LIST_ITEMS, SIZE, TUPLE_ITEMS
from sot.methods.support.objects import has_class, held, incref


@external(Effect.GROWS, Fails.DECLINES)
def PyList_Append(items: Obj, item: Obj) -> CInt: ...


@routine(inline=True)
def size(sequence: Obj) -> int:
    return word(sequence, SIZE)


@routine(inline=True)
def has_layout(container: Obj, cls: Obj, count: int) -> bool:
    """A dict has its size in the same place."""
    return has_class(container, cls) and size(container) == count


@routine(inline=True)
def tuple_item(items: Obj, index: int) -> Obj:
    """For an index that is known to be in range."""
    return word(items, TUPLE_ITEMS + 8 * index)


@routine(fails=Fails.DECLINES, inline=True)
def position(index: int, length: int) -> int:
    if likely(unsigned_less(index, length)):
        return index
    return index + length if unsigned_less(index + length, length) else FAILED


@routine(inline=True)
def list_slot(items: Obj, index: int) -> Address:
    """For an index that is known to be in range."""
    return word(items, LIST_ITEMS) + 8 * index


@routine(inline=True)
def list_item(items: Obj, index: int) -> Obj:
    return word(list_slot(items, index))


@routine(Effect.GROWS, Fails.DECLINES)
def append(items: Obj, item: Obj) -> bool:
    count = size(items)
    if count >= word(items, LIST_CAPACITY):
        return PyList_Append(items, item) == 0
    set_word(list_slot(items, count), 0, held(item))
    set_word(items, SIZE, count + 1)
    return True


@routine(fails=Fails.DECLINES)
def tuple_from_row(items: int, count: int) -> New:
    for k in range(count):
        incref(word(items, 8 * k))
    return new_tuple(items, count)


@routine(Effect.ALLOCATES, Fails.DECLINES)
def _new_list(items: int, count: int) -> New:
    made = blank_list(count)
    for k in range(count if made else 0):
        set_word(list_slot(made, k), 0, held(word(items, 8 * k)))
    return made


@cache
def tuple_of(count: int) -> Routine:
    return spread(tuple_from_row, ["Obj"] * count)


@cache
def list_of(count: int) -> Routine:
    return spread(_new_list, ["Obj"] * count)
