"""Nodes that are put by, to be added again for other values: later, in a loop, or to another graph."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from sot.graph import INT, ArrayType, Block, Exit, Node, Op, Operand, Type, Value
from sot.graph.layout import is_one
from sot.graph.regions import Region
from sot.ops import Builder, Sym, views
from sot.ops.random import GENERATORS
from sot.ops.sym import is_array, unwrap
from sot.transforms.autodiff.emitter import ERRORS, Emitter, is_emitted
from sot.transforms.autodiff.ownership import Ownership
from sot.transforms.autodiff.reruns import Excerpt, defined_by, outside_of


def has_layout(x: Sym, kind: Type) -> bool:
    """Whether an array can stand for one of this type."""
    assert isinstance(kind, ArrayType)
    own = x.value.array
    same_ones = [*map(is_one, own.shape)] == [*map(is_one, kind.shape)]
    return same_ones and own.layout.order == kind.layout.order and own.layout.packed >= kind.layout.packed


def changed_by(region: Region, ownership: Ownership) -> list[Value]:
    """The arrays, lists and generators from outside that a run of the region changes."""
    written = [x for x in (*region.writes, *ownership.clobbered) if region.is_outside(x)]
    drawn = [x for node in region.nodes if node.op is Op.RANDOM for x in node.inputs[:1] if region.is_outside(x)]
    return sorted({*written, *drawn}, key=lambda x: x.id)


def snapshot(g: Emitter, x: Any) -> Any:
    """A copy of what a run can change, and otherwise the thing itself."""
    if is_array(x):
        return g.copy(x)
    if not isinstance(x, Sym) or not issubclass(x.cls, (list, *GENERATORS)):
        return x
    return g.invoke(copy.deepcopy if issubclass(x.cls, GENERATORS) else copy.copy, x, gives=x.value.type)


class _Verbatim(Excerpt):
    def keeps(self, node: Node) -> bool:
        return True

    def node(self, node: Node) -> Node:
        return super(Excerpt, self).node(node)


class _Moved(_Verbatim):
    def __init__(self, only: set[Value], exit: Exit) -> None:
        super().__init__(only)
        self.failure = exit


class Staged:
    """A function of the values `given`, and of those `outside`, which are all else that the nodes read."""

    def __init__(
        self,
        g: Builder,
        nodes: list[Node],
        given: Sequence[Value],
        results: Sequence[Operand],
        *,
        keeps_effects: bool = False,
    ) -> None:
        copier = (_Verbatim if keeps_effects else Excerpt)(defined_by(Block(nodes=nodes).walk()))
        self.block, self.given = copier.block(Block(nodes=nodes, results=list(results))), list(given)
        self.outside = outside_of(self.block, given)
        region = Region(self.block.nodes)
        self.changed = set(changed_by(region, Ownership(region, lambda root: True)))
        g.examples.catch_up()
        self._examples = {new: g.examples.values[old] for old, new in copier.values.items() if old in g.examples.values}
        self._bounds = {new: g.integers.bounds[old] for old, new in copier.values.items() if old in g.integers.bounds}

    def bind(self, g: Emitter, operands: Iterable[Any]) -> dict[Value, Operand]:
        """Makes a value of the type that the nodes expect of each operand: those for `given`, then for `outside`."""
        pairs = list(zip([*self.given, *self.outside], operands, strict=True))
        names: dict[Any, Operand] = {
            old: _as_value(g, x, old.type) for old, x in pairs if not isinstance(old.type, ArrayType)
        }
        for old, x in pairs:
            if isinstance(old.type, ArrayType):
                kind = replace(old.type, shape=tuple(names.get(n, n) for n in old.type.shape))
                names[old] = (x if old not in self.changed and has_layout(x, kind) else _laid_out(g, x, kind)).value
            elif old in self.changed:
                names[old] = unwrap(snapshot(g, Sym(g, names[old])))
        return names

    def splice(self, g: Emitter, names: dict[Value, Operand]) -> list[Operand]:
        """Appends a copy of the nodes, which gives no floating-point warning, and gives its results."""
        copier = _Moved({*names, *defined_by(self.block.walk())}, g.side_exit())
        copier.values.update(names)
        block = copier.block(self.block)
        quiet = tuple((kind, "ignore") for kind in ERRORS)
        for node in block.walk():
            # One that a derivative has added stays known as such.
            node.errors = node.errors if is_emitted(node) else quiet
            g.size += 1
        for old, new in copier.values.items():
            if old in self._examples:
                g.examples.values[new] = self._examples[old]
            if old in self._bounds:
                g.integers.bounds[new] = self._bounds[old]
        g.block.nodes += block.nodes
        return block.results


def _as_value(g: Emitter, x: Any, kind: Type) -> Operand:
    """A size stays a value, since the constant 1 would change a layout."""
    x = x.value if isinstance(x, Sym) else x
    return g.emit(Op.SELECT, [True, x, x], kind).value if kind == INT and not isinstance(x, Value) else x


def _laid_out(g: Emitter, x: Any, kind: ArrayType) -> Sym:
    """A copy. Along an axis that the type says is repeated, so is `x`."""
    repeated = kind.layout.repeated(kind.shape)
    if not repeated:
        return g.filled(g.dense(kind, lambda size: size), x)
    single = x[tuple(slice(1) if axis in repeated else slice(None) for axis in range(kind.ndim))]
    return views.broadcast_to(g, g.copy(single), [*map(g.wrap, kind.shape)])
