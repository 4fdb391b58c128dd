"""Rules for reading and writing parts of arrays. A write hands the cotangent of what it overwrites to its source."""

from __future__ import annotations

from typing import Any

import numpy as np

from sot.graph import Node, Op, Operand, Value
from sot.graph.attrs import ScatterAttrs
from sot.graph.layout import is_one
from sot.ops import Sym
from sot.ops.builder import array_type
from sot.ops.elementwise import broadcast
from sot.ops.sym import product
from sot.transforms.autodiff.cotangents import sizes_of
from sot.transforms.autodiff.emitter import Emitter, pick
from sot.transforms.autodiff.precision import doubled
from sot.transforms.autodiff.replay import select
from sot.transforms.autodiff.rules.table import RuleContext, gradient_of
from sot.transforms.autodiff.zeros import times


@gradient_of(Op.LOAD)
def load(s: RuleContext, ct: Any) -> None:
    x, *key = s.node.inputs
    if all(map(is_one, x.array.shape)):
        return s.add(x, ct)
    indices = [s.raw(i) for i in key]
    with s.cotangents.adding_to(x) as shadow:
        s.g.add(Op.STORE, [shadow, select(s.g, Op.STORE, shadow, indices) + ct, *indices], [])


@gradient_of(Op.GATHER)
def gather(s: RuleContext, ct: Any) -> None:
    x, *key = s.node.inputs
    s.cotangents.scatter(x, ct, [s.raw(i) for i in key])


@gradient_of(Op.COMPRESS)
def compress(s: RuleContext, ct: Any) -> None:
    x, mask = s.node.inputs
    with s.cotangents.adding_to(x) as shadow:
        shadow[s.raw(mask)] = shadow[s.raw(mask)] + ct


@gradient_of(Op.STORE)
def store(s: RuleContext) -> None:
    x, source, *key = s.node.inputs
    shadow, indices = s.cotangents.shadow(x), [s.raw(i) for i in key]
    ct = select(s.g, Op.STORE, shadow, indices)
    s.g.add(Op.STORE, [shadow, shadow.dtype.type(0), *indices], [])
    s.add(source, ct)


def _is_whole(s: RuleContext, x: Value) -> bool:
    """Whether `x` is all of a root of this block, so that its cotangent can stay an expression."""
    region = s.cotangents.region
    value = region.same(x)
    while (view := region.views.get(value)) and view.op is Op.VIEW and set(view.as_view.axes) <= {":"}:
        value = region.same(view.inputs[0])
    return view is None and s.cotangents.is_local(value)


def take_overwritten(s: RuleContext, x: Value) -> Any:
    """Returns the cotangent of an array that the node overwrites in full, and makes it zero."""
    if _is_whole(s, x):
        return s.cotangents.take(s.cotangents.region.root(x))
    shadow = s.cotangents.shadow(x)
    ct = s.g.copy(shadow)
    s.g.add(Op.WRITE, [shadow, shadow.dtype.type(0)], [])
    return ct


def _increment(s: RuleContext, x: Value, source: Operand) -> Node | None:
    """The sum or difference that makes this write `x += y` or `x -= y`."""
    region = s.cotangents.region
    node = region.makers.get(source) if isinstance(source, Value) else None
    if node is None or node.op is not Op.UFUNC or node.ufunc not in (np.add, np.subtract):
        return None
    adjacent = region.block_of[node] is region.block_of[s.node] and region.index[node] + 1 == region.index[s.node]
    return node if adjacent and node.inputs[0] is x else None


@gradient_of(Op.WRITE)
def write(s: RuleContext) -> None:
    x, source, *mask = s.node.inputs
    if mask:
        shadow, chosen = s.cotangents.shadow(x), s.primal(mask[0])
        ct = pick(chosen, shadow, 0) if s.wants(source) else None
        s.g.add(Op.WRITE, [shadow, shadow.dtype.type(0), chosen], [])
    elif (node := _increment(s, x, source)) and not _is_whole(s, x):
        # What `x` held is still part of it, so its cotangent stays where it is.
        source, shadow = node.inputs[1], s.cotangents.shadow(x)
        ct = None if not s.wants(source) else s.g.copy(shadow) if node.ufunc is np.add else -shadow
    else:
        ct = take_overwritten(s, x)
    if ct is not None:
        s.add(source, ct, over=x)


def add_selected(s: RuleContext, source: Operand, ct: Sym) -> None:
    """Adds a cotangent in the shape of a selection, to which the source was broadcast."""
    sizes = sizes_of(source)
    own = (1,) * (ct.ndim - len(sizes)) + sizes
    axes = tuple(a for a, size in enumerate(own) if is_one(size) and not is_one(ct.shape[a]))
    total = np.sum(ct, axis=axes, dtype=doubled(ct.dtype), keepdims=True) if axes else ct
    s.add(source, total)


@gradient_of(Op.PLACE)
def place(s: RuleContext) -> None:
    x, source, mask = s.node.inputs
    shadow, chosen = s.cotangents.shadow(x), s.raw(mask)
    ct = shadow[chosen]
    shadow[chosen] = 0
    add_selected(s, source, ct)


def _is_last(g: Emitter, target: Sym, key: list[Any]) -> Any:
    """Which entries of a key are the last to name their element, and so decide what it holds."""
    key, leading = broadcast(g, key)
    integers = np.dtype(np.int64)
    turns = g.reshaped(g.emit(Op.IOTA, [], array_type(integers, [product(leading)])), leading)
    winners = g.emit(Op.EMPTY, [], array_type(integers, target.shape[: len(key)]))
    g.add(Op.SCATTER, [winners, turns, *key], [])
    return (select(g, Op.SCATTER, winners, key) == turns)[(..., *[None] * (target.ndim - len(key)))]


@gradient_of(Op.SCATTER)
def scatter(s: RuleContext) -> None:
    g, (x, source, *indices), ufunc = s.g, s.node.inputs, s.node.ufunc
    shadow, key = s.cotangents.shadow(x), [s.raw(i) for i in indices]
    ct: Any = select(g, Op.SCATTER, shadow, key)
    if ufunc is None:
        ct = np.where(_is_last(g, shadow, key), ct, 0) if s.wants(source) else ct
        g.add(Op.SCATTER, [shadow, shadow.dtype.type(0), *key], [])
    elif ufunc in (np.maximum, np.minimum):
        before, offered = s.primal(x), s.primal(source)
        after = g.copy(before)
        g.add(Op.SCATTER, [after, offered, *key], [], ScatterAttrs(ufunc))
        stayed, won = (
            (before == after).astype(ct.dtype),
            (select(g, Op.SCATTER, after, key) == offered).astype(ct.dtype),
        )
        ties = g.copy(stayed)
        g.add(Op.SCATTER, [ties, won, *key], [], ScatterAttrs(np.add))
        ct = times(ct, won / select(g, Op.SCATTER, ties, key))
        shadow[...] = times(shadow, stayed / ties)
    elif ufunc is not np.add:
        raise s.missing(f"np.{ufunc.__name__}.at()")
    if s.wants(source):
        add_selected(s, source, ct)
