# mypy: disable-error-code="empty-body"
"""Makes tuples without starting a collection, so that what is borrowed stays good.

One that holds no container is left untracked, as the collector would leave it after a first look.
"""

from __future__ import annotations

from sot.methods.lowlevel.primitives import int32, set_int32, set_word, word
from sot.methods.lowlevel.routines import Fails, New, Obj, address, external, routine
from sot.methods.support import layout
from sot.methods.support.layout import GC_HEADER, SIZE, TUPLE_ITEMS, TYPE, TYPE_FLAGS, VERSION
from sot.methods.support.objects import PyObject_Malloc, decref, has_class, held

_HAS_GC = 1 << 14


@external(fails=Fails.DECLINES)
def PyTuple_New(size: int) -> New: ...
@external()
def PyObject_GC_Track(value: Obj) -> None: ...
@external()
def PyObject_GC_UnTrack(value: Obj) -> None: ...


@routine(inline=True)
def is_tracked(container: Obj) -> bool:
    return word(container, -GC_HEADER) != 0


@routine(inline=True)
def may_be_in_cycle(value: Obj) -> bool:
    return word(word(value, TYPE), TYPE_FLAGS) & _HAS_GC and (not has_class(value, address(tuple)) or is_tracked(value))


@routine(fails=Fails.DECLINES, inline=True)
def blank_tuple(size: int) -> New:
    if VERSION >= (3, 12):
        made = PyTuple_New(size)
        if made:
            PyObject_GC_UnTrack(made)
        return made
    else:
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


@routine(fails=Fails.DECLINES)
def new_tuple(items: int, size: int) -> New:
    """It uses up the references in that row, even if it fails."""
    if not size:
        return held(address(()))
    made, has_container = blank_tuple(size), False
    for k in range(size):
        item = word(items, 8 * k)
        if made:
            has_container |= may_be_in_cycle(item)
            set_word(made, TUPLE_ITEMS + 8 * k, item)
        else:
            decref(item)
    if has_container:
        PyObject_GC_Track(made)
    return made
