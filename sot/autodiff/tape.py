"""Carries values from the forward code to the reverse sweep.

Where the number of iterations and the sizes are known before a loop starts, its tape is one array with an axis for
the iteration. Otherwise the values pass through a list.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.autodiff.emitter import axis_order
from sot.graph import ArrayType, NumberType, ObjectType, Op, Operand, ScalarType, Value
from sot.graph.types import DTYPES
from sot.ops import Sym, views
from sot.ops.builder import array_type
from sot.ops.calls import Behaviour, call
from sot.ops.elementwise import strong
from sot.ops.numbers import item
from sot.ops.sym import product, unwrap
from sot.ops.views import Span

if TYPE_CHECKING:
    from sot.autodiff.replay import Replay

#: A loop that may stop early reserves a tape for its full count only up to this many elements.
_MOST_RESERVED = 1 << 22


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
    parent, region, g = replay.parent, replay.region, replay.g
    if parent is None:
        return True
    if not all(region.is_visible(size, parent.block) and _is_old(replay, size) for size in shape):
        return False
    node = region.owner[replay.block]
    if node.op is Op.COND:
        return _has_room(parent, shape)
    if replay.block.results[0] is True:
        return True
    sizes = [g.wrap(size) for size in (node.inputs[0], *shape)]
    hints = [g.hint(size) for size in sizes]
    return None not in hints and math.prod(hints) <= _MOST_RESERVED and bool(product(sizes) <= _MOST_RESERVED)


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
    slot = _reserve(parent, replay.region.index[node], dtype, (node.inputs[0], *shape), (0, *(a + 1 for a in order)))
    iteration = replay.block.params[0]
    forward, reverse = (*slot.forward_indices, g.wrap(iteration)), (*slot.reverse_indices, replay.value(iteration))
    return replace(slot, forward_indices=forward, reverse_indices=reverse)


def keep_reference(replay: Replay, array: Value) -> Sym:
    """An array of the replay's block itself, where `keep` gives a copy."""
    x = Sym(replay.g, array)
    return _through_list(replay, x, is_shared=True) if replay.parent else x  # type: ignore[no-any-return]


def _through_list(replay: Replay, x: Sym, *, is_shared: bool = False) -> Any:
    """Each execution of the block appends `x` when it ends, and each of its reversals pops it."""
    g, kind = replay.g, x.value.type
    with g.at(replay.outermost.forward(0)):
        stack = g.invoke(list, gives=ObjectType(list))
    with g.at(replay.forward(len(replay.block.nodes) + 1)):
        g.invoke(list.append, stack, x, changes=True)
    if isinstance(kind, ArrayType):
        sizes = (replay.value(n) if _is_old(replay, n) else _through_list(replay, Sym(g, n)) for n in kind.shape)  # type: ignore[arg-type]
        shape = tuple(map(unwrap, sizes))
        kind = replace(kind, shape=shape) if is_shared else array_type(kind.dtype, shape, axis_order(kind))
    with g.at(replay.cursor):
        return call(g, list.pop, [stack], {}, Behaviour(writes=(0,), fresh=not is_shared), [kind])
