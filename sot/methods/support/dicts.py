# mypy: disable-error-code="empty-body"
"""Dicts, in CPython's own table. A *slot* is the place of an entry's value, which follows its key.

Those that share their keys with other instances are declined.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from sot.methods.lowlevel.primitives import (
    byte,
    double,
    half,
    likely,
    place_in,
    scratch,
    set_byte,
    set_half,
    set_int32,
    set_word,
    shift_down,
    uint32,
    unaligned_word,
    word,
)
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
from sot.methods.support import keys, objects
from sot.methods.support.allocation import blank_list, is_tracked, may_be_in_cycle
from sot.methods.support.control import Py_DecRef, is_unchanged
from sot.methods.support.keys import Finder, Shape, hash_of, keyed, text_hash
from sot.methods.support.layout import (
    ARRAY_ITEMS,
    BYTES_ITEMS,
    DICT_KEYS,
    DICT_TAG,
    DICT_USED,
    DICT_VALUES,
    GENERAL_KEYS,
    KEYS_COUNT,
    KEYS_INDICES,
    KEYS_KIND,
    KEYS_LOG2_INDEX_BYTES,
    KEYS_LOG2_SIZE,
    KEYS_USABLE,
    KEYS_VERSION,
    LIST_ITEMS,
    SIZE,
    TEXT_HASH,
    TEXT_KEYS,
    VERSION,
)
from sot.methods.support.objects import PyObject_GC_Track, box_float, decref, has_class, held, slot_store

_EMPTY, _DELETED = -1, -2
#: The slot of a missing key is in here, and so holds a NULL.
_NOWHERE = bytes(8)
#: For a hash and a small table, the index of the entry that was last found. To try that first saves most collisions,
#: each of which is a branch that the processor cannot predict.
_HINT_COUNT = 32768
_HINTS = bytes(2 * _HINT_COUNT)
_FACTORY = dict.__basicsize__
#: What a change adds to the tag. It is beyond the reach of CPython's own counter, and leaves the bits of watchers.
_CHANGE = 1 << 40 | 1 << 12


@external(Effect.ALLOCATES, Fails.DECLINES)
def PyDict_New() -> New: ...
@external(Effect.GROWS)
def _PyDict_SetItem_KnownHash(mapping: Obj, key: Obj, value: Obj, code: int) -> CInt: ...
@external(Effect.CALLS, Fails.RAISES)
def PyDict_Update(mapping: Obj, other: Obj) -> CInt: ...
@external(Effect.CALLS, Fails.RAISES)
def PyDict_Copy(mapping: Obj) -> New: ...
@external(Effect.CALLS, Fails.RAISES)
def PyObject_GetItem(container: Obj, key: Obj) -> New: ...


@routine(inline=True)
def size(mapping: Obj) -> int:
    return word(mapping, DICT_USED)


@routine(inline=True)
def _entries(table: int) -> int:
    return table + KEYS_INDICES + (1 << byte(table, KEYS_LOG2_INDEX_BYTES))


@routine(inline=True)
def _slot_at(table: int, index: int) -> int:
    return _entries(table) + (24 * index + 16 if byte(table, KEYS_KIND) == GENERAL_KEYS else 16 * index + 8)


@routine(inline=True)
def _index_at(table: int, bucket: int) -> int:
    """It has 1, 2, 4 or 8 bytes, which are the highest of the word that ends with it."""
    width = 1 << (byte(table, KEYS_LOG2_INDEX_BYTES) - byte(table, KEYS_LOG2_SIZE))
    return unaligned_word(table + KEYS_INDICES - 8 + width, width * bucket) >> (64 - 8 * width)


@routine(inline=True)
def _set_index(table: int, bucket: int, index: int) -> None:
    bits = byte(table, KEYS_LOG2_SIZE)
    if bits < 8:
        set_byte(table, KEYS_INDICES + bucket, index)
    elif bits < 16:
        set_half(table, KEYS_INDICES + 2 * bucket, index)
    else:
        set_int32(table, KEYS_INDICES + 4 * bucket, index)


def _probing(match: Callable[[Obj, int], int], otherwise: Finder) -> Finder:
    @routine(fails=Fails.DECLINES)
    def find(mapping: Obj, code: int, row: int, count: int) -> Address:
        table = word(mapping, DICT_KEYS)
        if word(mapping, DICT_VALUES) or byte(table, KEYS_LOG2_SIZE) >= 32:
            return 0
        mask, is_general = (1 << byte(table, KEYS_LOG2_SIZE)) - 1, byte(table, KEYS_KIND) == GENERAL_KEYS
        width = 16 + 8 * is_general
        bucket, perturbation, first = code & mask, code, _entries(table) + width - 8
        hint = place_in(address(_HINTS), BYTES_ITEMS + 2 * ((code ^ (table >> 4)) & (_HINT_COUNT - 1)))
        is_hinted = mask < _HINT_COUNT // 4
        if is_hinted and half(hint) < word(table, KEYS_COUNT):
            slot = first + width * half(hint)
            if word(slot) and (word(slot, -16) if is_general else word(word(slot, -8), TEXT_HASH)) == code:
                if match(word(slot, -8), row) == 1:
                    return slot
        while True:
            index = _index_at(table, bucket)
            if index >= 0:
                slot = first + width * index
                if (word(slot, -16) if is_general else word(word(slot, -8), TEXT_HASH)) == code:
                    found = match(word(slot, -8), row)
                    if likely(found == 1):
                        if is_hinted:
                            set_half(hint, 0, index)
                        return slot
                    if found:
                        return otherwise(mapping, code, row, count)
            elif index == _EMPTY:
                return place_in(address(_NOWHERE), BYTES_ITEMS)
            perturbation = shift_down(perturbation, 5)
            bucket = (5 * bucket + perturbation + 1) & mask

    return find


_finder = keys.finders(_probing)
find_object = _finder(object)


@cache
def finding(shape: Shape) -> Routine:
    """It takes the dict, the key's hash and its leaves, and gives the slot."""
    return keyed(_finder(shape), shape)


@routine(fails=Fails.DECLINES)
def _find_and_note(mapping: Obj, name: Obj, note: int) -> Address:
    row = scratch(1)
    set_word(row, 0, name)
    slot, table = find_object(mapping, text_hash(name), row, 1), word(mapping, DICT_KEYS)
    if slot and word(slot):
        set_word(note, 0, uint32(table, KEYS_LOG2_SIZE))
        set_word(note, 8, slot - table)
    return slot


def new_note() -> bytes:
    """Where `find_name` keeps the sizes of the last table that had its name, and the slot's offset in that."""
    return bytes(bytearray(b"\xff" * 16))


@routine(fails=Fails.DECLINES, inline=True)
def find_name(mapping: Obj, name: Obj, note: Obj) -> Address:
    """For a constant string, which similar dicts have in the same place."""
    table = word(mapping, DICT_KEYS)
    slot = table + word(note, BYTES_ITEMS + 8)
    if likely(uint32(table, KEYS_LOG2_SIZE) == word(note, BYTES_ITEMS) and word(slot, -8) == name):
        return slot
    return _find_and_note(mapping, name, note + BYTES_ITEMS)


@routine(inline=True)
def is_filled(slot: Address) -> bool:
    return word(slot) != 0


@routine(inline=True)
def value_or(slot: Address, default: Obj) -> Obj:
    return word(slot) if word(slot) else default


@routine(inline=True)
def has_no_watcher(mapping: Obj) -> bool:
    return byte(mapping, DICT_TAG) == 0 if VERSION >= (3, 12) else True


@routine(inline=True)
def is_not_among(mapping: Obj, addresses: Obj) -> bool:
    for k in range(word(addresses, SIZE)):
        if word(word(addresses, ARRAY_ITEMS), 8 * k) == mapping:
            return False
    return True


@routine(inline=True)
def _touch(mapping: Obj) -> None:
    if VERSION < (3, 14):
        set_word(mapping, DICT_TAG, word(mapping, DICT_TAG) + _CHANGE)


@routine(inline=True)
def _track_for(mapping: Obj, held_object: Obj) -> None:
    if not is_tracked(mapping) and may_be_in_cycle(held_object):
        PyObject_GC_Track(mapping)


@routine()
def _bucket_with(table: int, code: int, index: int) -> int:
    """The first along a hash's path that has this index, or if that is negative, that has no entry."""
    mask = (1 << byte(table, KEYS_LOG2_SIZE)) - 1
    bucket = code & mask
    while _index_at(table, bucket) != index if index >= 0 else _index_at(table, bucket) >= 0:
        code = shift_down(code, 5)
        bucket = (5 * bucket + code + 1) & mask
    return bucket


@routine(Effect.GROWS, Fails.DECLINES)
def insert(mapping: Obj, code: int, key: int, value: int) -> Address:
    """For a key that is missing. It uses up both references, and fails if either is NULL."""
    table, slot = word(mapping, DICT_KEYS), 0
    if key and value:
        kind = byte(table, KEYS_KIND)
        if word(table, KEYS_USABLE) > 0 and (
            kind == GENERAL_KEYS or (kind == TEXT_KEYS and has_class(key, address(str)))
        ):
            index = word(table, KEYS_COUNT)
            slot = _slot_at(table, index)
            _set_index(table, _bucket_with(table, code, _EMPTY), index)
            if kind == GENERAL_KEYS:
                set_word(slot, -16, code)
            set_word(slot, -8, key)
            set_word(slot, 0, value)
            set_int32(table, KEYS_VERSION, 0)
            set_word(table, KEYS_COUNT, index + 1)
            set_word(table, KEYS_USABLE, word(table, KEYS_USABLE) - 1)
            set_word(mapping, DICT_USED, size(mapping) + 1)
            _touch(mapping)
            _track_for(mapping, key)
            _track_for(mapping, value)
            return slot
        if _PyDict_SetItem_KnownHash(mapping, key, value, code) == 0:
            table = word(mapping, DICT_KEYS)
            slot = _slot_at(table, word(table, KEYS_COUNT) - 1)
    if key:
        decref(key)
    if value:
        decref(value)
    return slot


_STORES: dict[Shape, Any] = {int: objects.slot_store_int, float: objects.slot_store_float, object: objects.slot_store}


@cache
def storing(shape: Shape, leaf: type) -> Routine:
    """It takes the dict, the slot, the key's hash, the key's leaves and the value, which is such a leaf."""
    make_key, make_value, store = keys.maker(shape), keys.maker(leaf), _STORES[leaf]
    last = 8 * len(keys.leaves(shape))

    @routine(Effect.STORES, Fails.DECLINES)
    def put(mapping: Obj, slot: Address, code: int, row: int, _: int) -> bool:
        if not word(slot):
            return insert(mapping, code, make_key(row), make_value(row + last)) != 0
        _touch(mapping)
        if leaf is object:
            _track_for(mapping, word(row, last))
            store(slot, word(row, last))
            return True
        elif leaf is int:
            return store(slot, word(row, last))  # type: ignore[no-any-return]
        else:
            return store(slot, double(row, last))  # type: ignore[no-any-return]

    return keyed(put, (shape, leaf))


@cache
def defaulting(shape: Shape) -> Routine:
    """`setdefault`. It takes the dict, the slot, the hash, the default and the leaves, and gives the slot."""
    make = keys.maker(shape)

    @routine(Effect.GROWS, Fails.DECLINES, inline=True)
    def set_default(mapping: Obj, slot: Address, code: int, default: Obj, row: int, _: int) -> Address:
        return slot if word(slot) else insert(mapping, code, make(row), held(default))

    return keyed(set_default, shape)


@cache
def supplying(shape: Shape) -> Routine:
    """For a `defaultdict`. It takes that, the watch, the key's hash and its leaves, and gives the slot.

    Where it fails with no exception, CPython can repeat the instruction: a factory that has run has left its value.
    """
    find, make = _finder(shape), keys.maker(shape)

    @routine(Effect.MUTATES, Fails.RAISES)
    def supply(mapping: Obj, watch: Obj, code: int, row: int) -> Address:
        if word(mapping, _FACTORY) == address(int) and has_no_watcher(mapping):
            return insert(mapping, code, make(row), held(address(0)))
        if word(mapping, _FACTORY) == address(float) and has_no_watcher(mapping):
            return insert(mapping, code, make(row), box_float(0.0))
        if word(mapping, _FACTORY) == address(list) and has_no_watcher(mapping):
            # A finaliser that this starts may change the dict.
            empty = blank_list(0)
            slot = find(mapping, code, row, 0)
            if slot and not word(slot):
                return insert(mapping, code, make(row), empty)
            Py_DecRef(empty)
            return slot
        key = make(row)
        if not key:
            return 0
        value = PyObject_GetItem(mapping, key)
        decref(key)
        if not value:
            return 0
        decref(value)
        slot = find(mapping, code, row, 0)
        return slot if slot and word(slot) and is_unchanged(watch) else 0

    @routine(Effect.MUTATES, Fails.RAISES, inline=True)
    def find_or_supply(mapping: Obj, watch: Obj, code: int, row: int, _: int) -> Address:
        slot = find(mapping, code, row, 0)
        return slot if likely(not slot or word(slot) != 0) else supply(mapping, watch, code, row)

    return keyed(find_or_supply, shape)


@routine(Effect.STORES, Fails.DECLINES)
def take(mapping: Obj, slot: Address, code: int, default: Obj) -> New:
    """Removes the entry, and gives its value. With neither an entry nor a default it declines."""
    value, table = word(slot), word(mapping, DICT_KEYS)
    if not value:
        return held(default) if default else 0
    key, is_general = word(slot, -8), byte(table, KEYS_KIND) == GENERAL_KEYS
    offset = slot - _entries(table)
    _set_index(table, _bucket_with(table, code, offset // 24 if is_general else offset >> 4), _DELETED)
    if is_general:
        set_word(slot, -16, 0)
    set_word(slot, -8, 0)
    set_word(slot, 0, 0)
    set_int32(table, KEYS_VERSION, 0)
    set_word(mapping, DICT_USED, size(mapping) - 1)
    _touch(mapping)
    decref(key)
    return value


@routine(inline=True)
def has_no_attributes(instance: Obj, offset: int) -> bool:
    """For one that keeps its `__dict__` there."""
    return not word(instance, offset) or size(word(instance, offset)) == 0


@routine(inline=True)
def is_combined(mapping: Obj) -> bool:
    return word(mapping, DICT_VALUES) == 0


@routine(inline=True)
def next_index(mapping: Obj, index: int) -> int:
    """That of the first entry from there on, or -1."""
    table = word(mapping, DICT_KEYS)
    while index < word(table, KEYS_COUNT):
        if likely(word(_slot_at(table, index)) != 0):
            return index
        index += 1
    return -1


@routine(inline=True)
def has_entry(mapping: Obj, index: int) -> bool:
    table = word(mapping, DICT_KEYS)
    return index < word(table, KEYS_COUNT) and word(_slot_at(table, index)) != 0


@routine(inline=True)
def key_at(mapping: Obj, index: int) -> Obj:
    return word(_slot_at(word(mapping, DICT_KEYS), index), -8)


@routine(inline=True)
def value_at(mapping: Obj, index: int) -> Obj:
    return word(_slot_at(word(mapping, DICT_KEYS), index))


@routine(Effect.ALLOCATES, Fails.DECLINES)
def listed(mapping: Obj, takes_keys: bool) -> New:
    """Its keys or its values."""
    made, index = blank_list(size(mapping)), -1
    if made and word(made, SIZE) != size(mapping):
        # A finaliser has changed it.
        set_word(made, SIZE, 0)
        decref(made)
        return 0
    for k in range(size(mapping) if made else 0):
        index = next_index(mapping, index + 1)
        set_word(
            word(made, LIST_ITEMS), 8 * k, held(key_at(mapping, index) if takes_keys else value_at(mapping, index))
        )
    return made


@routine(Effect.ALLOCATES, Fails.DECLINES)
def new_dict(row: int, count: int) -> New:
    """From keys and values in turn."""
    made = PyDict_New()
    for offset in range(0, 8 * count if made else 0, 16):
        key, value = word(row, offset), word(row, offset + 8)
        code = hash_of(key, 0)
        slot = find_object(made, code, row + offset, 1) if code != FAILED else 0
        if slot and word(slot):
            _track_for(made, value)
            slot_store(slot, value)
        elif not slot or not insert(made, code, held(key), held(value)):
            decref(made)
            return 0
    return made


@cache
def dict_of(count: int) -> Routine:
    return spread(new_dict, ["Obj"] * count)
