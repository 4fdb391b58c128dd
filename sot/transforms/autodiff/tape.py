"""Carries values from the forward code to the reverse sweep.

Where the number of iterations and the sizes are known before a loop starts, its tape is one array with an axis for
the iteration. Otherwise the values pass through a list, small ones a page at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph import ArrayType, NumberType, ObjectType, Op, Operand, ScalarType, Value
from sot.graph.types import DTYPES
from sot.ops import Sym, views
from sot.ops.builder import array_type
from sot.ops.calls import Behaviour, call
from sot.ops.elementwise import strong
from sot.ops.numbers import item
from sot.ops.sym import product, unwrap
from sot.ops.views import Span
from sot.transforms.autodiff.emitter import axis_order

if TYPE_CHECKING:
    from sot.transforms.autodiff.replay import Replay

#: A loop that may stop early reserves a tape for its full count only up to this many elements.
_MOST_RESERVED = 1 << 22
#: In other such loops, values of up to this many elements are collected on pages, to save on calls.
_MOST_PAGED = 64
#: The iterations on a page. A loop inside another has a page for each outer iteration, and so a shorter one.
_PAGE, _NESTED_PAGE = 256, 16


@dataclass(frozen=True)
class Slot:
    """A tape, and the indices of one execution's part of it, as the forward and the reverse code each see them."""

    forward: Sym
    reverse: Sym
    forward_indices: tuple[Any, ...] = ()
    reverse_indices: tuple[Any, ...] = ()


def keep(replay: Replay, index: int, read: Callable[[], Any]) -> Any:
    """Calls `read` before the node at `index` of the replay's block, and returns the result as the reverse sees it."""
    g = replay.g
    with g.at(before := replay.forward(index)):
        x = read()
        if not isinstance(x, Sym):
            return x
        if replay.parent is None:
            return g.copy(x)
        kind = x.value.type
        shape, order = (kind.shape, axis_order(kind)) if isinstance(kind, ArrayType) else ((), ())
        if isinstance(kind, ObjectType) or x.dtype not in DTYPES or not _has_room(replay, shape):
            return _through_list(replay, g.copy(x))
    slot = _reserve(replay, index, x.dtype, shape, order)
    with g.at(before):
        if x.is_array:
            g.add(Op.WRITE, [_part(slot.forward, slot.forward_indices), x], [])
        else:
            g.add(Op.STORE, [slot.forward, strong(g, x), *slot.forward_indices], [])
    with g.at(replay.cursor):
        if x.is_array:
            return _part(slot.reverse, slot.reverse_indices)
        element = g.emit(Op.LOAD, [slot.reverse, *slot.reverse_indices], ScalarType(x.dtype))
        return item(g, element) if isinstance(kind, NumberType) else element


def _part(tape: Sym, indices: Sequence[Any]) -> Sym:
    return views.view(tape.g, tape, [*indices, *(Span(0, 1, size) for size in tape.shape[len(indices) :])])


def _has_room(replay: Replay, shape: Sequence[Operand]) -> bool:
    """Whether a tape for something of this shape can be made outside the replay's block."""
    parent, region = replay.parent, replay.region
    if parent is None:
        return True
    if not all(region.is_visible(size, parent.block) and _is_old(replay, size) for size in shape):
        return False
    if region.owner[replay.block].op is Op.COND:
        return _has_room(parent, shape)
    is_small = all(type(size) is int for size in shape) and math.prod(shape) <= _MOST_PAGED
    return _is_counted(replay, shape) or is_small


def _is_counted(replay: Replay, shape: Sequence[Operand]) -> bool:
    """Whether a loop's tape can have a place for every iteration that it may run."""
    if replay.block.results[0] is True:
        return True
    g = replay.g
    sizes = [g.wrap(size) for size in (replay.region.owner[replay.block].inputs[0], *shape)]
    hints = [g.hint(size) for size in sizes]
    most = _MOST_RESERVED if replay.parent is replay.outermost else _MOST_PAGED
    return None not in hints and math.prod(hints) <= most and bool(product(sizes) <= most)


def _is_old(replay: Replay, size: Operand) -> bool:
    """Whether a size is one of the forward code's own, and not one that `read` has just computed."""
    return not isinstance(size, Value) or size.id < replay.plan.began


def _reserve(replay: Replay, index: int, dtype: np.dtype[Any], shape: Sequence[Operand], order: Sequence[int]) -> Slot:
    g, parent = replay.g, replay.parent
    if parent is None or not _has_room(replay, shape):
        with g.at(replay.forward(index)):
            tape = g.emit(Op.EMPTY, [], array_type(dtype, shape, order))
        return Slot(tape, tape if parent is None else _through_list(replay, tape))
    node = replay.region.owner[replay.block]
    if node.op is Op.COND:
        return _reserve(parent, replay.region.index[node], dtype, shape, order)
    counted, iteration = _is_counted(replay, shape), replay.block.params[0]
    length = node.inputs[0] if counted else _PAGE if parent.parent is None else _NESTED_PAGE
    slot = _reserve(parent, replay.region.index[node], dtype, (length, *shape), (0, *(a + 1 for a in order)))
    forward, reverse = (g.wrap(iteration), replay.value(iteration)) if counted else _turn_pages(replay, slot, length)
    return Slot(slot.forward, slot.reverse, (*slot.forward_indices, forward), (*slot.reverse_indices, reverse))


def _turn_pages(replay: Replay, page: Slot, length: int) -> tuple[Any, Any]:
    """Has a full page put on a list and fetched back. Returns an iteration's place on the page, forward and reverse."""
    g, iteration, stack = replay.g, replay.block.params[0], _new_stack(replay)
    with g.at(replay.forward(0)):
        forward = g.wrap(iteration) % length
        with g.only_if((forward == 0) & (g.wrap(iteration) > 0)):
            g.invoke(list.append, stack, g.copy(_part(page.forward, page.forward_indices)), changes=True)
    with g.at(replay.cursor):
        reverse, turn = replay.value(iteration) % length, g.wrap(replay.cursor.block.params[0])
        with g.only_if((reverse == length - 1) & (turn > 0)):
            target = _part(page.reverse, page.reverse_indices)
            saved = g.invoke(list.pop, stack, gives=g.dense(target.value.type, g.wrap), changes=True)
            g.add(Op.WRITE, [target, saved], [])
    return forward, reverse


def _new_stack(replay: Replay) -> Any:
    with replay.g.at(replay.outermost.forward(0)):
        return replay.g.invoke(list, gives=ObjectType(list))


def keep_reference(replay: Replay, array: Value) -> Sym:
    """An array of the replay's block itself, where `keep` gives a copy."""
    x = Sym(replay.g, array)
    return _through_list(replay, x, is_shared=True) if replay.parent else x


def _through_list(replay: Replay, x: Sym, *, is_shared: bool = False) -> Any:
    """Each execution of the block appends `x` when it ends, and each of its reversals pops it."""
    g, kind, stack = replay.g, x.value.type, _new_stack(replay)
    with g.at(replay.forward(len(replay.block.nodes) + 1)):
        g.invoke(list.append, stack, x, changes=True)
    if isinstance(kind, ArrayType):
        sizes = (replay.value(n) if _is_old(replay, n) else _through_list(replay, g.wrap(n)) for n in kind.shape)
        shape = tuple(map(unwrap, sizes))
        kind = replace(kind, shape=shape) if is_shared else array_type(kind.dtype, shape, axis_order(kind))
    with g.at(replay.cursor):
        return call(g, list.pop, [stack], {}, Behaviour(writes=(0,), fresh=not is_shared), [kind])
