# mypy: disable-error-code="empty-body"
"""Looking around, and leaving native code."""

from __future__ import annotations

import enum
import types

from sot.methods.lowlevel.primitives import byte, from_bits, likely, scratch, set_word, word
from sot.methods.lowlevel.routines import CInt, Effect, Fails, New, Obj, address, external, instruction, routine
from sot.methods.support import layout
from sot.methods.support.layout import BYTES_ITEMS, LIST_ITEMS, SIZE, TUPLE_ITEMS
from sot.methods.support.objects import (
    PyFloat_FromDouble,
    PyObject_Vectorcall,
    box_int,
    decref,
    has_class,
    held,
    incref,
)

#: Native code lets signal handlers, the collector and other threads run once in this many iterations or calls.
_PERIOD = 1024
#: The letters for what an exit hands over.
BORROWED, OWNED, INT, FLOAT = b"boif"


class Status(enum.IntEnum):
    RAISED = 0
    RETURNED = 1
    #: The result is an object, and the caller must leave too.
    LEFT = 2


@external()
def PyBytes_FromStringAndSize(start: int, size: int) -> New: ...
@external(Effect.ALLOCATES, Fails.DECLINES)
def PyList_New(size: int) -> New: ...
@external()
def PyErr_Fetch(cls: int, value: int, traceback: int) -> None: ...
@external(Effect.CALLS)
def PyErr_NormalizeException(cls: int, value: int, traceback: int) -> None: ...
@external()
def PyException_SetTraceback(error: Obj, traceback: Obj) -> CInt: ...
@external(Effect.ALLOCATES)
def Py_DecRef(value: int) -> None: ...


@instruction("{r} = and i1 {0}, true", fails=Fails.DECLINES)
def holds(condition: bool) -> bool: ...
@instruction("{r} = and i1 {0}, true", fails=Fails.RAISES)
def has_not_raised(condition: bool) -> bool: ...
@instruction("{t}a = load i64, ptr @calls\n{r} = add i64 {t}a, 1\nstore i64 {r}, ptr @calls", Effect.GROWS)
def count_call() -> int: ...
@instruction("{t}a = alloca i8\n{t}b = ptrtoint ptr {t}a to i64\n{r} = icmp ugt i64 {t}b, %floor")
def has_stack() -> bool: ...
@instruction("{r} = icmp sgt i64 %room, 0")
def is_below_limit() -> bool: ...


@routine(fails=Fails.DECLINES)
def is_unchanged(watch: Obj) -> bool:
    """For an array of addresses, each with the word that it must hold. One is only read if those before it hold."""
    rows = word(watch, layout.ARRAY_ITEMS)
    for offset in range(0, 8 * word(watch, SIZE), 16):
        if word(word(rows, offset)) != word(rows, offset + 8):
            return False
    return True


@routine(inline=True)
def field(holder: Obj, offset: int) -> Obj:
    return word(holder, offset)


@routine(Effect.GROWS, inline=True)
def taken_item(values: Obj, index: int) -> New:
    """For a tuple that nothing reads again."""
    item = word(values, TUPLE_ITEMS + 8 * index)
    set_word(values, TUPLE_ITEMS + 8 * index, held(address(None)))
    return item


@routine(Effect.CALLS, inline=True)
def after_finalisers() -> None:
    """All that has been dropped is freed before this."""
    return


@routine(inline=True)
def is_function(callee: Obj, code: Obj, namespace: Obj, is_bound: bool) -> bool:
    if is_bound:
        if not has_class(callee, address(types.MethodType)):
            return False
        callee = word(callee, layout.METHOD_FUNCTION)
    return (
        has_class(callee, address(types.FunctionType))
        and word(callee, layout.FUNCTION_CODE) == code
        and word(callee, layout.FUNCTION_GLOBALS) == namespace
    )


@routine(inline=True)
def is_built_in_method(callee: Obj, descriptor: Obj) -> bool:
    is_built_in = has_class(callee, address(types.BuiltinMethodType))
    return is_built_in and word(callee, layout.DEFINITION) == word(descriptor, layout.DESCRIBED)


@routine(fails=Fails.DECLINES, inline=True)
def default_of(function: Obj, from_end: int) -> Obj:
    defaults = word(function, layout.FUNCTION_DEFAULTS)
    if not defaults or word(defaults, SIZE) < from_end:
        return 0
    return word(defaults, TUPLE_ITEMS + 8 * (word(defaults, SIZE) - from_end))


def _give_way() -> None:
    """CPython attends to all that is pending as it enters a function."""


@routine(Effect.CALLS, Fails.RAISES)
def _look_around(watch: Obj) -> bool:
    result = PyObject_Vectorcall(address(_give_way), 0, 0, 0)
    Py_DecRef(result)
    return result != 0 and is_unchanged(watch)


@routine(Effect.CALLS, Fails.RAISES, inline=True)
def poll(count: int, watch: Obj) -> bool:
    """It also fails, with no exception, if the watch does."""
    return likely(count & (_PERIOD - 1) != 0) or _look_around(watch)


@routine(Effect.CALLS)
def _caught() -> New:
    parts = scratch(3)
    PyErr_Fetch(parts, parts + 8, parts + 16)
    if not word(parts):
        return held(address(None))
    PyErr_NormalizeException(parts, parts + 8, parts + 16)
    if word(parts, 16):
        PyException_SetTraceback(word(parts, 8), word(parts, 16))
    Py_DecRef(word(parts))
    Py_DecRef(word(parts, 16))
    return word(parts, 8)


@routine(Effect.CALLS, Fails.RAISES)
def leave(taker: Obj, ways: Obj, index: int, buffer: int) -> New:
    """Calls `taker(way, values, error)`. A way is a tuple that starts with a letter for each word of the buffer."""
    way = word(word(ways, LIST_ITEMS), 8 * index)
    letters = word(way, TUPLE_ITEMS)
    count = word(letters, SIZE)
    # All threads share the buffer, and a collection could free what is borrowed, so nothing may come before this.
    copy = PyBytes_FromStringAndSize(buffer, 8 * count)
    if not copy:
        return 0
    for k in range(count):
        if byte(letters, BYTES_ITEMS + k) == BORROWED:
            incref(word(buffer, 8 * k))
    args = scratch(3)
    set_word(args, 0, way)
    set_word(args, 16, _caught())
    values = PyList_New(count)
    if not values:
        return 0
    for k in range(count):
        letter, value = byte(letters, BYTES_ITEMS + k), word(copy, BYTES_ITEMS + 8 * k)
        if letter == INT:
            value = box_int(value)
        elif letter == FLOAT:
            value = PyFloat_FromDouble(from_bits(value))
        if not value:
            return 0
        set_word(word(values, LIST_ITEMS), 8 * k, value)
    decref(copy)
    set_word(args, 8, values)
    result = PyObject_Vectorcall(taker, args, 3, 0)
    decref(values)
    decref(word(args, 16))
    return result
