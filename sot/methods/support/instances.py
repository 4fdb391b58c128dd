# mypy: disable-error-code="empty-body"
"""Instances, and those of their attributes that are in no slot.

An instance has a row of *values*, whose names are in the *shared keys* of its class, until something asks for its
`__dict__`. Each of the two has a few loads that find an attribute where it is expected, and one search serves all else.
"""

from __future__ import annotations

import ctypes
from functools import cache

from sot.methods.lowlevel.primitives import (
    byte,
    half,
    int8,
    int16,
    int32,
    likely,
    place_in,
    set_byte,
    set_word,
    uint32,
    unlikely,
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
    instruction,
    routine,
    spread,
)
from sot.methods.support import layout
from sot.methods.support.allocation import is_tracked
from sot.methods.support.layout import (
    ASCII_ITEMS,
    BYTES_ITEMS,
    COMPACT_ASCII,
    DICT_KEYS,
    DICT_VALUES,
    GENERAL_KEYS,
    KEYS_INDICES,
    KEYS_KIND,
    KEYS_LOG2_INDEX_BYTES,
    KEYS_LOG2_SIZE,
    SIZE,
    SPLIT_KEYS,
    TEXT_HASH,
    TEXT_STATE,
    TYPE,
    TYPE_FLAGS,
    VERSION,
    peek,
)
from sot.methods.support.objects import PyObject_GC_Track, decref, has_class, held

#: The flags of a class whose instances have their dict in front of them, and their values behind.
MANAGED_DICT, _INLINE_VALUES = 1 << 4, 1 << 2
TYPE_GETATTR, TYPE_SETATTR = 144, 152
_BASIC_SIZE, _ITEM_SIZE, _DESCRIPTOR_GET, _DICT_OFFSET, _NEW = 32, 40, 272, 288, 312
_SAMPLE = type("name", (), {"__qualname__": "qualified"})
_SHARED_KEYS = layout.offset_of(_SAMPLE, _SAMPLE.__qualname__) + 8 if layout.IS_KNOWN else 0
#: From an instance. On 3.12 the dict's word, if it is odd, leads to the values.
DICT, _VALUES = -24, -32
#: Such values start with four bytes: their capacity, their count, and whether they lie in an instance and are in use.
_IS_EMBEDDED = VERSION >= (3, 13)
_FIRST_VALUE = 8 * _IS_EMBEDDED
#: It stands for the place of an attribute that is absent.
_ZEROS = bytes(8)


def shared_keys(cls: type) -> int:
    """Their address, or 0 if the instances never have values."""
    has_values = cls.__flags__ & (_INLINE_VALUES if _IS_EMBEDDED else MANAGED_DICT)
    return peek(id(cls) + _SHARED_KEYS) if has_values and cls.__flags__ & layout.HEAP_TYPE else 0


def shared_names(cls: type) -> list[str]:
    """In the order of the values. None ever moves or goes."""
    if not (keys := shared_keys(cls)):
        return []
    first = keys + KEYS_INDICES + (1 << (peek(keys + KEYS_LOG2_SIZE) >> 8 & 0xFF))
    places = range(first, first + 16 * peek(keys + layout.KEYS_COUNT), 16)
    return [ctypes.cast(peek(place), ctypes.py_object).value for place in places]


@external()
def PyGC_Disable() -> CInt: ...
@external()
def PyGC_Enable() -> CInt: ...
@external()
def PyIter_Check(value: Obj) -> CInt: ...
@external()
def PyType_IsSubtype(cls: Obj, base: Obj) -> CInt: ...
@external()
def _PyType_Lookup(cls: Obj, name: Obj) -> int: ...
@external(Effect.MUTATES, Fails.RAISES)
def PyObject_GenericSetAttr(owner: Obj, name: Obj, value: Obj) -> CInt: ...
@external(Effect.MUTATES, Fails.RAISES)
def PyObject_SetAttr(owner: Obj, name: Obj, value: Obj) -> CInt: ...
@external(Effect.ALLOCATES, Fails.DECLINES)
def PyType_GenericAlloc(cls: Obj, count: int) -> New: ...
@instruction("{t} = inttoptr i64 {0} to ptr\n{r} = call i64 {t}(i64 {1}, i64 {2}, i64 0)", Effect.ALLOCATES)
def _call_new(function: int, cls: Obj, args: Obj) -> int: ...


@routine(inline=True)
def _values_of(owner: Obj, size: int) -> int:
    """For a class with shared keys and that basic size. It is 0 once they are not in use."""
    if _IS_EMBEDDED:
        return owner + size if byte(owner, size + 3) else 0
    if VERSION == (3, 12):
        return word(owner, DICT) + 1 if word(owner, DICT) & 1 else 0
    return word(owner, _VALUES)


@routine(inline=True)
def _managed_dict(owner: Obj) -> int:
    found = word(owner, DICT)
    if VERSION == (3, 12):
        return 0 if found & 1 else found
    return found


@routine(inline=True)
def _dict_of(owner: Obj) -> int:
    cls = word(owner, TYPE)
    if word(cls, TYPE_FLAGS) & MANAGED_DICT:
        return _managed_dict(owner)
    offset = word(cls, _DICT_OFFSET)
    if offset < 0:
        count = word(owner, SIZE) if word(cls, _ITEM_SIZE) else 0
        offset += word(cls, _BASIC_SIZE) + (-count if count < 0 else count) * word(cls, _ITEM_SIZE) + 7 & -8
    return word(owner, offset) if offset else 0


@routine()
def _compare_names(key: Obj, name: Obj) -> int:
    """1 if they are equal and 0 if not. It gives up on all but ASCII."""
    if word(key, SIZE) != word(name, SIZE):
        return 0
    if uint32(key, TEXT_STATE) & uint32(name, TEXT_STATE) & COMPACT_ASCII != COMPACT_ASCII:
        return FAILED
    for k in range(ASCII_ITEMS, ASCII_ITEMS + word(name, SIZE)):
        if byte(key, k) != byte(name, k):
            return 0
    return 1


@routine()
def _search(owner: Obj, cls: Obj, name: Obj) -> int:
    """The attribute's place, which holds 0 if it is absent. It is 0 if `__class__` has been set, or keys are odd."""
    if not has_class(owner, cls):
        return 0
    values, keys = 0, 0
    if word(cls, TYPE_FLAGS) & (_INLINE_VALUES if _IS_EMBEDDED else MANAGED_DICT):
        values = _values_of(owner, word(cls, _BASIC_SIZE))
    if values:
        keys = word(cls, _SHARED_KEYS)
    else:
        mapping = _dict_of(owner)
        if not mapping:
            return place_in(address(_ZEROS), BYTES_ITEMS)
        values, keys = word(mapping, DICT_VALUES), word(mapping, DICT_KEYS)
    if byte(keys, KEYS_KIND) == GENERAL_KEYS:
        return 0
    log2, log2_bytes = byte(keys, KEYS_LOG2_SIZE), byte(keys, KEYS_LOG2_INDEX_BYTES)
    table, wanted = keys + KEYS_INDICES, word(name, TEXT_HASH)
    at, rest = wanted, wanted
    while True:
        at &= (1 << log2) - 1
        if likely(log2 == log2_bytes):
            index = int8(table, at)
        else:
            index = int16(table, 2 * at) if log2_bytes == log2 + 1 else int32(table, 4 * at)
        if index == -1:
            return place_in(address(_ZEROS), BYTES_ITEMS)
        if index >= 0:
            entry = table + (1 << log2_bytes) + 16 * index
            key = word(entry)
            same = 1 if key == name else _compare_names(key, name) if word(key, TEXT_HASH) == wanted else 0
            if same == FAILED:
                return 0
            if same:
                return values + _FIRST_VALUE + 8 * index if byte(keys, KEYS_KIND) == SPLIT_KEYS else entry + 8
        rest = rest >> 5 & (1 << 59) - 1
        at = 5 * at + rest + 1


@routine(fails=Fails.DECLINES, inline=True)
def place(owner: Obj, cls: Obj, name: Obj) -> Address:
    """The name is interned."""
    return _search(owner, cls, name)


@routine(fails=Fails.DECLINES, inline=True)
def place_in_values(owner: Obj, cls: Obj, name: Obj, size: int, index: int) -> Address:
    values = _values_of(owner, size)
    return values + _FIRST_VALUE + 8 * index if likely(values != 0) else _search(owner, cls, name)


@routine(fails=Fails.DECLINES, inline=True)
def place_in_dict(owner: Obj, cls: Obj, name: Obj, form: int, offset: int) -> Address:
    """Tables of one form have the same size, and an entry that is not in use has no key."""
    mapping = _managed_dict(owner)
    if likely(mapping != 0):
        keys = word(mapping, DICT_KEYS)
        if likely(half(keys, KEYS_LOG2_INDEX_BYTES) == form) and likely(word(keys, offset) == name):
            return keys + offset + 8
    return _search(owner, cls, name)


@routine(fails=Fails.DECLINES, inline=True)
def place_in_split_dict(owner: Obj, cls: Obj, name: Obj, index: int) -> Address:
    """Such a dict has taken over the values, and still has the shared keys."""
    mapping = _managed_dict(owner)
    if likely(mapping != 0) and likely(word(mapping, DICT_KEYS) == word(cls, _SHARED_KEYS)):
        return word(mapping, DICT_VALUES) + _FIRST_VALUE + 8 * index
    return _search(owner, cls, name)


@routine(fails=Fails.DECLINES, inline=True)
def unshared_place(owner: Obj, cls: Obj, name: Obj, size: int) -> Address:
    """For a name that is not among the shared keys."""
    return place_in(address(_ZEROS), BYTES_ITEMS) if _values_of(owner, size) else _search(owner, cls, name)


@routine(fails=Fails.DECLINES, inline=True)
def unshared_place_in_split_dict(owner: Obj, cls: Obj, name: Obj) -> Address:
    mapping = _managed_dict(owner)
    is_absent = mapping != 0 and has_class(owner, cls) and word(mapping, DICT_KEYS) == word(cls, _SHARED_KEYS)
    return place_in(address(_ZEROS), BYTES_ITEMS) if likely(is_absent) else _search(owner, cls, name)


@routine(fails=Fails.DECLINES, inline=True)
def unlikely_place_in_dict(owner: Obj, cls: Obj, name: Obj, form: int) -> Address:
    """For a form whose indices are bytes. It only has to see that no key on the way has the name's hash."""
    mapping, size = _managed_dict(owner), 1 << (form & 0xFF)
    if likely(mapping != 0 and has_class(owner, cls) and half(word(mapping, DICT_KEYS), KEYS_LOG2_INDEX_BYTES) == form):
        table, wanted = word(mapping, DICT_KEYS) + KEYS_INDICES, word(name, TEXT_HASH)
        at, rest = wanted, wanted
        while True:
            index = int8(table, at & size - 1)
            if index == -1:
                return place_in(address(_ZEROS), BYTES_ITEMS)
            if unlikely(index < 0 or word(word(table, size + 16 * index), TEXT_HASH) == wanted):
                break
            rest = rest >> 5 & (1 << 59) - 1
            at = 5 * at + rest + 1
    return _search(owner, cls, name)


@routine(inline=True)
def is_empty(slot: Address) -> bool:
    return word(slot) == 0


@routine(inline=True)
def value_or(slot: Address, default: Obj) -> Obj:
    return word(slot) if word(slot) else default


@routine()
def _added(owner: Obj, cls: Obj, name: Obj) -> int:
    collects = PyGC_Disable()
    status = PyObject_GenericSetAttr(owner, name, address(None))
    if collects:
        PyGC_Enable()
    return _search(owner, cls, name) if status == 0 else 0


@routine(fails=Fails.DECLINES, inline=True)
def filled(slot: Address, owner: Obj, cls: Obj, name: Obj) -> Address:
    """An attribute that is absent is added as None. Nothing sees that, as a store must follow at once."""
    return slot if likely(word(slot) != 0) else _added(owner, cls, name)


@routine(Effect.GROWS)
def track_dict(owner: Obj) -> None:
    """Before 3.14 the collector overlooks a dict until a container is put in it."""
    mapping = _dict_of(owner)
    if mapping and not is_tracked(mapping):
        PyObject_GC_Track(mapping)


@routine(Effect.GROWS, inline=True)
def track_managed_dict(owner: Obj) -> None:
    mapping = _managed_dict(owner)
    if mapping and not is_tracked(mapping):
        track_dict(owner)


@routine(Effect.ALLOCATES, Fails.DECLINES)
def _new_instance(cls: Obj, places: Obj, items: int, count: int) -> New:
    """`places` has an int16 for each item: its index among the values, or minus the offset of its slot."""
    made = _call_new(word(address(object), _NEW), cls, address(()))
    filled = 0
    for k in range(count if made else 0):
        index = int16(places, BYTES_ITEMS + 2 * k)
        if index < 0:
            set_word(made, -index, held(word(items, 8 * k)))
            continue
        values = _values_of(made, word(cls, _BASIC_SIZE))
        if not values:
            decref(made)
            return 0
        set_word(values, _FIRST_VALUE + 8 * index, held(word(items, 8 * k)))
        # The values keep the order in which they were added.
        set_byte(values, _FIRST_VALUE + 8 * byte(values) + filled if _IS_EMBEDDED else -3 - filled, index)
        filled += 1
        set_byte(values, 1 if _IS_EMBEDDED else -2, filled)
    return made


@cache
def instance_of(count: int) -> Routine:
    return spread(_new_instance, ["Obj"] * count)


@routine(Effect.ALLOCATES, Fails.DECLINES)
def _new_record(cls: Obj, items: int, count: int) -> New:
    made = PyType_GenericAlloc(cls, count)
    for k in range(count if made else 0):
        set_word(made, layout.TUPLE_ITEMS + 8 * k, held(word(items, 8 * k)))
    if made and VERSION >= (3, 14):
        set_word(made, layout.TUPLE_ITEMS - 8, -1)  # Its hash is not known yet.
    return made


@cache
def record_of(count: int) -> Routine:
    """For a subclass of tuple."""
    return spread(_new_record, ["Obj"] * count)


@routine(inline=True)
def is_no_descriptor(value: Obj) -> bool:
    return word(word(value, TYPE), _DESCRIPTOR_GET) == 0


@routine(fails=Fails.DECLINES)
def is_instance(value: Obj, base: Obj) -> int:
    """It declines for what may claim another `__class__`."""
    cls = word(value, TYPE)
    if cls == base or PyType_IsSubtype(cls, base):
        return 1
    is_honest = word(cls, TYPE_GETATTR) == word(address(object), TYPE_GETATTR) and _PyType_Lookup(
        cls, address("__class__")
    ) == address(vars(object)["__class__"])
    return 0 if is_honest else FAILED


@routine(inline=True)
def either(condition: bool, yes: Obj, no: Obj) -> Obj:
    return yes if condition else no


@routine(inline=True)
def is_iterator(value: Obj) -> bool:
    return PyIter_Check(value) != 0


@routine(inline=True)
def flags_of(value: Obj) -> int:
    """Those of its class."""
    return word(word(value, TYPE), TYPE_FLAGS)
