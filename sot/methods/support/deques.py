"""Deques, which keep their items in a chain of blocks. CPython's own methods add and remove those."""

from __future__ import annotations

from collections import deque

from sot.methods.lowlevel.primitives import likely, scratch, set_word, unsigned_less, word
from sot.methods.lowlevel.routines import Effect, Fails, New, Obj, address, routine
from sot.methods.support.layout import SIZE
from sot.methods.support.objects import PyObject_Vectorcall, decref, held

LEFT_BLOCK, _RIGHT_BLOCK, LEFT_INDEX, _RIGHT_INDEX, CHANGES, _LIMIT = range(24, 72, 8)
#: A block has a link to the left, this many items and a link to the right.
_ITEMS = 64


@routine(Effect.STORES, Fails.DECLINES)
def _call(method: Obj, queue: Obj, item: Obj) -> New:
    args = scratch(2)
    set_word(args, 0, queue)
    set_word(args, 8, item)
    return PyObject_Vectorcall(method, args, 2 if item else 1, 0)


@routine(inline=True)
def _resize(queue: Obj, change: int) -> None:
    set_word(queue, SIZE, word(queue, SIZE) + change)
    set_word(queue, CHANGES, word(queue, CHANGES) + 1)


@routine(Effect.STORES, Fails.DECLINES)
def push(queue: Obj, item: Obj, at_right: bool) -> bool:
    end = _RIGHT_INDEX if at_right else LEFT_INDEX
    index = word(queue, end) + (1 if at_right else -1)
    if likely(unsigned_less(index, _ITEMS) and unsigned_less(word(queue, SIZE), word(queue, _LIMIT))):
        set_word(word(queue, _RIGHT_BLOCK if at_right else LEFT_BLOCK), 8 + 8 * index, held(item))
        set_word(queue, end, index)
        _resize(queue, 1)
        return True
    result = _call(address(deque.append) if at_right else address(deque.appendleft), queue, item)
    if result:
        decref(result)
    return result != 0


@routine(Effect.STORES, Fails.DECLINES)
def pop(queue: Obj, at_right: bool) -> New:
    end = _RIGHT_INDEX if at_right else LEFT_INDEX
    index = word(queue, end)
    following = index + (-1 if at_right else 1)
    if not word(queue, SIZE):
        return 0
    if not unsigned_less(following, _ITEMS):
        return _call(address(deque.pop) if at_right else address(deque.popleft), queue, 0)
    set_word(queue, end, following)
    _resize(queue, -1)
    return word(word(queue, _RIGHT_BLOCK if at_right else LEFT_BLOCK), 8 + 8 * index)


@routine()
def item(queue: Obj, index: int) -> Obj:
    """For an index that is known to be in range."""
    if 2 * index < word(queue, SIZE):
        block, index = word(queue, LEFT_BLOCK), index + word(queue, LEFT_INDEX)
        while index >= _ITEMS:
            block, index = word(block, 8 + 8 * _ITEMS), index - _ITEMS
    else:
        block, index = word(queue, _RIGHT_BLOCK), word(queue, _RIGHT_INDEX) - (word(queue, SIZE) - 1 - index)
        while index < 0:
            block, index = word(block), index + _ITEMS
    return word(block, 8 + 8 * index)


@routine(inline=True)
def item_in(queue: Obj, block: int, index: int) -> Obj:
    return word(block, 8 + 8 * index)


@routine(inline=True)
def next_block(block: int, index: int) -> int:
    return block if index + 1 < _ITEMS else word(block, 8 + 8 * _ITEMS)


@routine(inline=True)
def next_index(index: int) -> int:
    return (index + 1) & (_ITEMS - 1)


@routine(inline=True)
def field(queue: Obj, offset: int) -> int:
    return word(queue, offset)
