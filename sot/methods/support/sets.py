# mypy: disable-error-code="empty-body"
"""Sets, in CPython's own table. Each key goes where CPython would put it, which gives the order of iteration."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache

from sot.methods.lowlevel.primitives import set_word, shift_down, word
from sot.methods.lowlevel.routines import (
    FAILED,
    Address,
    CInt,
    Effect,
    Fails,
    New,
    Obj,
    Routine,
    address,
    external,
    routine,
    spread,
)
from sot.methods.support import keys, layout
from sot.methods.support.keys import Finder, Shape, hash_of, keyed
from sot.methods.support.lists import row_of
from sot.methods.support.objects import decref, held

#: The first counts the entries of removed keys too.
_FILL, _USED, _MASK, _TABLE = 16, 24, 32, 40
#: An entry has a key and a hash. That of a removed key has a dummy and this.
_REMOVED = -1
#: How many neighbours are tried before each jump.
_NEIGHBOURS = 9


def _dummy() -> object:
    sample = {0}
    sample.remove(0)
    return ctypes.cast(layout.peek(layout.peek(id(sample) + _TABLE)), ctypes.py_object).value


_DUMMY = _dummy() if layout.IS_KNOWN else None


@external(Effect.ALLOCATES, Fails.DECLINES)
def PySet_New(iterable: Obj) -> New: ...
@external(Effect.GROWS, Fails.DECLINES)
def PySet_Add(members: Obj, key: Obj) -> CInt: ...


@routine(inline=True)
def size(members: Obj) -> int:
    return word(members, _USED)


def _probing(match: Callable[[Obj, int], int], otherwise: Finder) -> Finder:
    @routine(fails=Fails.DECLINES)
    def find(members: Obj, code: int, row: int, count: int) -> Address:
        mask, table = word(members, _MASK), word(members, _TABLE)
        bucket, perturbation, free = code & mask, code, 0
        while True:
            entry = table + 16 * bucket
            last = entry + 16 * _NEIGHBOURS if bucket + _NEIGHBOURS <= mask else entry
            while entry <= last:
                if not word(entry):
                    return free if free else entry
                if word(entry, 8) == code:
                    found = match(word(entry), row)
                    if found:
                        return entry if found == 1 else otherwise(members, code, row, count)
                elif word(entry, 8) == _REMOVED:
                    free = entry
                entry += 16
            perturbation = shift_down(perturbation, 5)
            bucket = (5 * bucket + perturbation + 1) & mask

    return find


_finder = keys.finders(_probing)
_find_object = _finder(object)


@cache
def finding(shape: Shape) -> Routine:
    """It takes the set, the key's hash and its leaves, and gives the entry that has the key or would get it."""
    return keyed(_finder(shape), shape)


@routine(inline=True)
def is_filled(entry: Address) -> bool:
    return (word(entry) != 0) & (word(entry, 8) != _REMOVED)


@routine(Effect.GROWS, Fails.DECLINES, inline=True)
def _insert(members: Obj, entry: int, code: int, key: int) -> bool:
    """It uses up the reference, and fails if that is NULL."""
    if not key:
        return False
    if not word(entry):
        if 5 * (word(members, _FILL) + 1) >= 3 * word(members, _MASK):
            status = PySet_Add(members, key)
            decref(key)
            return status == 0
        set_word(members, _FILL, word(members, _FILL) + 1)
    set_word(entry, 0, key)
    set_word(entry, 8, code)
    set_word(members, _USED, size(members) + 1)
    return True


@cache
def adding(shape: Shape) -> Routine:
    """It takes the set, the entry, the key's hash and its leaves."""
    make = keys.maker(shape)

    @routine(Effect.GROWS, Fails.DECLINES)
    def add(members: Obj, entry: Address, code: int, row: int, _: int) -> bool:
        return is_filled(entry) or _insert(members, entry, code, make(row))

    return keyed(add, shape)


@routine(Effect.STORES, inline=True)
def discard(members: Obj, entry: Address) -> None:
    if is_filled(entry):
        key = word(entry)
        set_word(entry, 0, address(_DUMMY))
        set_word(entry, 8, _REMOVED)
        set_word(members, _USED, size(members) - 1)
        decref(key)


@routine(inline=True)
def next_index(members: Obj, index: int) -> int:
    """That of the first key from there on, or -1."""
    while index <= word(members, _MASK):
        if is_filled(word(members, _TABLE) + 16 * index):
            return index
        index += 1
    return -1


@routine(inline=True)
def has_entry(members: Obj, index: int) -> bool:
    return index <= word(members, _MASK) and is_filled(word(members, _TABLE) + 16 * index)


@routine(inline=True)
def key_at(members: Obj, index: int) -> Obj:
    return word(word(members, _TABLE), 16 * index)


@routine(Effect.ALLOCATES, Fails.DECLINES)
def add_all(made: int, row: int, count: int) -> New:
    """Fills a set that nothing else has yet, and uses up the reference to it."""
    for offset in range(0, 8 * count if made else 0, 8):
        code = hash_of(word(row, offset), 0)
        entry = _find_object(made, code, row + offset, 1) if code != FAILED else 0
        if not entry or not (is_filled(entry) or _insert(made, entry, code, held(word(row, offset)))):
            decref(made)
            return 0
    return made


@routine(Effect.ALLOCATES, Fails.DECLINES, inline=True)
def new_set(row: int, count: int) -> New:
    return add_all(PySet_New(0), row, count)


@routine(Effect.ALLOCATES, Fails.DECLINES)
def from_list(items: Obj) -> New:
    made = PySet_New(0)
    return add_all(made, row_of(items), word(items, layout.SIZE))


@cache
def set_of(count: int) -> Routine:
    return spread(new_set, ["Obj"] * count)
