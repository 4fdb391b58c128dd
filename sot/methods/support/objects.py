# mypy: disable-error-code="empty-body"
"""References, boxes, slots and calls."""

from __future__ import annotations

from functools import cache

import numpy as np

from sot.methods.lowlevel.primitives import (
    call_unary,
    double,
    int32,
    likely,
    scratch,
    set_double,
    set_int32,
    set_word,
    uint32,
    unlikely,
    unsigned_less,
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
from sot.methods.support.layout import (
    COMPACT_ASCII,
    DIGITS,
    FUNCTION_CLOSURE,
    FUNCTION_DEFAULTS,
    GC_HEADER,
    LIST_CAPACITY,
    LIST_ITEMS,
    SIZE,
    TEXT_STATE,
    TUPLE_ITEMS,
    TYPE,
    TYPE_NEXT,
    VALUE,
    VERSION,
)
from sot.methods.support.recycling import (
    FLOATS,
    INTS,
    LISTS,
    RECYCLES,
    SCALARS,
    SIZES,
    TEXTS,
    TUPLES,
    has_room,
    keep,
    reused,
)

_HAS_IMMORTALS = VERSION >= (3, 12)
#: Such an int has a count of digits, and a sign in the three bits below that.
_HAS_TAGS = VERSION >= (3, 12)
#: Those of which CPython has only one object each.
_SMALL_INTS = tuple(k for k in range(-5, 2048) if k is int(str(k)))
#: Up to this, a double holds every int.
EXACT = 1 << 53
#: In a string of 3.11: bits of its state, and a field.
_INTERNED, _WIDE_COPY = 3, 40


@external(Effect.ALLOCATES)
def _Py_Dealloc(value: Obj) -> None: ...
@external()
def PyObject_Malloc(size: int) -> int: ...
@external()
def PyObject_GC_Track(value: Obj) -> None: ...
@external()
def PyObject_GC_UnTrack(value: Obj) -> None: ...
@external(fails=Fails.DECLINES)
def PyLong_FromLongLong(value: int) -> New: ...
@external()
def PyLong_AsLongLongAndOverflow(value: Obj, overflow: int) -> int: ...
@external(fails=Fails.DECLINES)
def PyFloat_FromDouble(value: float) -> New: ...
@external(Effect.ALLOCATES, Fails.DECLINES)
def PyCell_New(value: Obj) -> New: ...
@external(Effect.ALLOCATES, Fails.DECLINES)
def PyMethod_New(function: Obj, owner: Obj) -> New: ...
@external(Effect.ALLOCATES, Fails.DECLINES)
def PyFunction_New(code: Obj, namespace: Obj) -> New: ...
@external(Effect.CALLS, Fails.RAISES)
def PyObject_Vectorcall(function: Obj, args: int, count: int, names: Obj) -> New: ...
@external(Effect.CALLS)
def PyObject_IsTrue(value: Obj) -> CInt: ...
@external(fails=Fails.DECLINES)
def PyDict_GetItemWithError(mapping: Obj, key: Obj) -> Obj: ...
@external(Effect.MUTATES, Fails.RAISES)
def PyDict_SetItem(mapping: Obj, key: Obj, value: Obj) -> CInt: ...
@external()
def PyErr_Occurred() -> int: ...
@external()
def PyErr_ExceptionMatches(cls: Obj) -> CInt: ...
@external(Effect.ALLOCATES)
def PyErr_Clear() -> None: ...


@routine(Effect.CALLS, Fails.RAISES, inline=True)
def _vectorcall(function: Obj, names: Obj, keywords: int, args: int, count: int) -> New:
    return PyObject_Vectorcall(function, args, count - keywords, names)


@cache
def vectorcall(count: int, effect: Effect, fails: Fails) -> Routine:
    """It takes the callable, the names of the last arguments or 0, how many those are, and all arguments."""
    made = spread(_vectorcall, ["Obj"] * count)
    made.effect, made.fails = effect, fails
    return made


@instruction(
    "{t}b = inttoptr i64 {0} to ptr\n{t}p = getelementptr i8, ptr {t}b, i64 8\n"
    "{t}v = load i64, ptr {t}p\n{r} = icmp eq i64 {t}v, {1}"
)
def has_class(value: Obj, cls: Obj) -> bool: ...


@routine(inline=True)
def incref(value: Obj) -> None:
    if not _HAS_IMMORTALS:
        set_word(value, 0, word(value) + 1)
    elif int32(value) >= 0:
        set_int32(value, 0, int32(value) + 1)


@routine(inline=True)
def _is_short_and_bare(text: Obj) -> bool:
    """Of ASCII, not interned, and with no copy in wide characters."""
    is_bare = uint32(text, TEXT_STATE) & (COMPACT_ASCII | _INTERNED) == COMPACT_ASCII and not word(text, _WIDE_COPY)
    return is_bare and word(text, SIZE) < SIZES


@routine(Effect.ALLOCATES, inline=True)
def _free_leaf(value: Obj) -> None:
    """What is no number or string goes to CPython, which bounds the depth of its recursion."""
    kind = INTS if has_class(value, address(int)) and has_one_digit(value) else FLOATS
    if (kind == INTS or has_class(value, address(float))) and has_room(kind):
        keep(kind, value)
    elif (has_class(value, address(np.float64)) or has_class(value, address(np.int64))) and has_room(SCALARS):
        keep(SCALARS, value)
    elif has_class(value, address(str)) and _is_short_and_bare(value) and has_room(TEXTS + word(value, SIZE)):
        keep(TEXTS + word(value, SIZE), value)
    else:
        _Py_Dealloc(value)


@routine(Effect.ALLOCATES)
def _free(value: Obj) -> None:
    is_tuple = has_class(value, address(tuple))
    if not (is_tuple or has_class(value, address(list))):
        _free_leaf(value)
        return
    room = word(value, SIZE if is_tuple else LIST_CAPACITY)
    kind = room + (TUPLES if is_tuple else LISTS)
    if not (unsigned_less(room, SIZES) and has_room(kind)):
        _Py_Dealloc(value)
        return
    if word(value, -GC_HEADER):
        PyObject_GC_UnTrack(value)
    items, left = value + TUPLE_ITEMS if is_tuple else word(value, LIST_ITEMS), word(value, SIZE)
    while left:
        left -= 1
        item = word(items, 8 * left)
        if item:
            set_word(item, 0, word(item) - 1)
            if not word(item):
                _free_leaf(item)
    keep(kind, value)


@routine(Effect.ALLOCATES, inline=True)
def decref(value: Obj) -> None:
    if not _HAS_IMMORTALS:
        left = word(value) - 1
        set_word(value, 0, left)
        if unlikely(left == 0):
            _free(value)
    elif int32(value) >= 0:
        left = int32(value) - 1
        set_int32(value, 0, left)
        if unlikely(left == 0):
            _Py_Dealloc(value)


@routine(inline=True)
def held(value: Obj) -> New:
    incref(value)
    return value


@routine(inline=True)
def is_alone(value: Obj) -> bool:
    return uint32(value) == 1


@routine(inline=True)
def has_one_digit(value: Obj) -> bool:
    return word(value, SIZE) < 16 if _HAS_TAGS else unsigned_less(word(value, SIZE) + 1, 3)


@routine(inline=True)
def one_digit(value: Obj) -> int:
    return (1 - (word(value, SIZE) & 3) if _HAS_TAGS else word(value, SIZE)) * uint32(value, DIGITS)


@routine()
def _many_digits(value: Obj) -> int:
    overflow = scratch(1)
    number = PyLong_AsLongLongAndOverflow(value, overflow)
    return FAILED if int32(overflow) else number


@routine(fails=Fails.DECLINES, inline=True)
def unbox_int(value: Obj) -> int:
    return one_digit(value) if likely(has_one_digit(value)) else _many_digits(value)


@routine(inline=True)
def unbox_float(value: Obj) -> float:
    return double(value, VALUE)


@routine(inline=True)
def unbox_bool(value: Obj) -> bool:
    return value == address(True)


@routine(fails=Fails.DECLINES, inline=True)
def unbox_number(value: Obj) -> float:
    """For a float, or an int that a double holds."""
    if has_class(value, address(float)):
        return double(value, VALUE)
    if has_class(value, address(int)):
        whole = unbox_int(value)
        if unsigned_less(whole + EXACT, 2 * EXACT):
            return float(whole)
    return float("nan")


@routine(fails=Fails.DECLINES)
def box_int(value: int) -> New:
    if unsigned_less(value + 5, len(_SMALL_INTS)):
        return held(word(address(_SMALL_INTS), TUPLE_ITEMS + 8 * (value + 5)))
    size = -value if value < 0 else value
    if RECYCLES and unsigned_less(size, 1 << 30):
        made = reused(INTS)
        if not made:
            made = PyObject_Malloc(DIGITS + 8)
            if not made:
                return 0
            set_word(made, 0, 1)
            set_word(made, TYPE, address(int))
        set_word(made, SIZE, value >> 63 | 1)
        set_int32(made, DIGITS, size)
        return made
    return PyLong_FromLongLong(value)


@routine(fails=Fails.DECLINES)
def box_float(value: float) -> New:
    made = reused(FLOATS)
    if not made:
        return PyFloat_FromDouble(value)
    set_double(made, VALUE, value)
    return made


@routine(inline=True)
def box_bool(value: bool) -> Obj:
    return address(True) if value else address(False)


@routine(fails=Fails.DECLINES)
def box_number(value: float, is_int: bool) -> New:
    return box_int(int(value)) if is_int else box_float(value)


@routine(fails=Fails.DECLINES, inline=True)
def slot_value(slot: Address) -> Obj:
    return word(slot)


@routine(Effect.STORES, inline=True)
def _replace(slot: Address, new: int) -> None:
    old = word(slot)
    set_word(slot, 0, new)
    if old:
        decref(old)


@routine(Effect.STORES, inline=True)
def slot_store(slot: Address, value: Obj) -> None:
    _replace(slot, held(value))


@routine(Effect.STORES, Fails.DECLINES)
def slot_store_int(slot: Address, value: int) -> bool:
    """An int that only the slot holds is overwritten."""
    old = word(slot)
    size = -value if value < 0 else value
    is_digit = unsigned_less(size, 1 << 30) and not unsigned_less(value + 5, len(_SMALL_INTS))
    was_digit = old and has_class(old, address(int)) and has_one_digit(old)
    if was_digit and one_digit(old) == value:
        return True
    if is_digit and was_digit and is_alone(old):
        set_word(old, SIZE, 8 + 2 * (value < 0) if _HAS_TAGS else 1 - 2 * (value < 0))
        set_int32(old, DIGITS, size)
        return True
    new = box_int(value)
    if new:
        _replace(slot, new)
    return new != 0


@routine(Effect.STORES, Fails.DECLINES)
def _store_new_float(slot: Address, value: float) -> bool:
    new = box_float(value)
    if new:
        _replace(slot, new)
    return new != 0


@routine(Effect.STORES, Fails.DECLINES, inline=True)
def slot_store_float(slot: Address, value: float) -> bool:
    old = word(slot)
    if likely(old != 0 and is_alone(old) and has_class(old, address(float))):
        set_double(old, VALUE, value)
        return True
    return _store_new_float(slot, value)


@routine(Effect.STORES, Fails.DECLINES, inline=True)
def slot_store_number(slot: Address, value: float, is_int: bool) -> bool:
    return slot_store_int(slot, int(value)) if is_int else slot_store_float(slot, value)


@routine(Effect.CALLS, Fails.RAISES)
def truth(value: Obj) -> int:
    answer = PyObject_IsTrue(value)
    return FAILED if answer < 0 else answer


@routine(Effect.ALLOCATES, Fails.DECLINES)
def new_function(code: Obj, namespace: Obj, defaults: Obj, closure: Obj) -> New:
    made = PyFunction_New(code, namespace)
    if made and defaults != address(None):
        set_word(made, FUNCTION_DEFAULTS, held(defaults))
    if made and closure != address(None):
        set_word(made, FUNCTION_CLOSURE, held(closure))
    return made


class _Done:
    """What an iterator gives at its end."""


DONE = _Done()


@routine(Effect.CALLS, Fails.RAISES)
def _ending() -> New:
    if PyErr_Occurred():
        if not PyErr_ExceptionMatches(address(StopIteration)):
            return 0
        PyErr_Clear()
    return held(address(DONE))


@routine(Effect.CALLS, Fails.RAISES, inline=True)
def next_item(iterator: Obj) -> New:
    item = call_unary(word(word(iterator, TYPE), TYPE_NEXT), iterator)
    return item if likely(item != 0) else _ending()
