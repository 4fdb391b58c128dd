# mypy: disable-error-code="empty-body"
"""Makes tuples and lists. A tuple starts no collection, so that what is borrowed stays good.

One that holds no container is left untracked, as the collector would leave it after a first look.
"""

from __future__ import annotations

from sot.methods.lowlevel.primitives import int32, set_int32, set_word, word
from sot.methods.lowlevel.routines import Effect, Fails, New, Obj, address, external, routine
from sot.methods.support import layout
from sot.methods.support.control import PyList_New
from sot.methods.support.layout import GC_HEADER, SIZE, TUPLE_ITEMS, TYPE, TYPE_FLAGS, VERSION
from sot.methods.support.objects import PyObject_GC_Track, PyObject_GC_UnTrack, PyObject_Malloc, decref, has_class, held
from sot.methods.support.recycling import LISTS, SIZES, TUPLES, reused

_HAS_GC = 1 << 14


@external(fails=Fails.DECLINES)
def PyTuple_New(size: int) -> New: ...


@routine(inline=True)
def is_tracked(container: Obj) -> bool:
    return word(container, -GC_HEADER) != 0


@routine(inline=True)
def may_be_in_cycle(value: Obj) -> bool:
    is_container = word(word(value, TYPE), TYPE_FLAGS) & _HAS_GC != 0
    return is_container and (not has_class(value, address(tuple)) or is_tracked(value))


@routine(fails=Fails.DECLINES, inline=True)
def blank_tuple(size: int) -> New:
    if VERSION >= (3, 12):
        made = PyTuple_New(size)
        if made:
            PyObject_GC_UnTrack(made)
        return made
    else:
        made = reused(TUPLES + size) if size < SIZES else 0
        if made:
            return made
        # There `PyTuple_New` may collect. This counts towards the next collection just the same.
        start = PyObject_Malloc(GC_HEADER + TUPLE_ITEMS + 8 * size)
        if not start:
            return 0
        count = word(word(address(layout.YOUNG_COUNT), layout.ARRAY_ITEMS))
        set_int32(count, 0, int32(count) + 1)
        set_word(start, 0, 0)
        set_word(start, 8, 0)
        set_word(start, GC_HEADER, 1)
        set_word(start, GC_HEADER + TYPE, address(tuple))
        set_word(start, GC_HEADER + SIZE, size)
        return start + GC_HEADER


@routine(Effect.ALLOCATES, Fails.DECLINES, inline=True)
def blank_list(size: int) -> New:
    """Every item must be set before anything else is made or freed."""
    made = reused(LISTS + size) if size < SIZES else 0
    if not made:
        return PyList_New(size)
    set_word(made, SIZE, size)
    PyObject_GC_Track(made)
    return made


@routine()
def _drop(items: int, size: int) -> None:
    for k in range(size):
        decref(word(items, 8 * k))


@routine(fails=Fails.DECLINES, inline=True)
def new_tuple(items: int, size: int) -> New:
    """It uses up the references in that row, even if it fails."""
    if not size:
        return held(address(()))
    made, has_container = blank_tuple(size), False
    if not made:
        _drop(items, size)
        return 0
    for k in range(size):
        item = word(items, 8 * k)
        has_container |= may_be_in_cycle(item)
        set_word(made, TUPLE_ITEMS + 8 * k, item)
    if has_container:
        PyObject_GC_Track(made)
    return made
