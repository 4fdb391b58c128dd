"""What a block computes from a decomposition of a matrix, as a graph of its own.

Where eigenvalues or singular values tie, the cotangents of the factors do not determine the gradient: it also depends
on how they would change if the tie were broken. A sequel computes them again for other factors.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph import ArrayType, Block, Node, ObjectType, Op, ScalarType, Value
from sot.graph.aliasing import shared_inputs
from sot.graph.attrs import CondAttrs
from sot.graph.effects import written
from sot.graph.layout import is_one
from sot.ops import Sym
from sot.ops.builder import array_type
from sot.ops.sym import shape_of, unwrap
from sot.transforms.autodiff.activity import Activity, is_straight_through
from sot.transforms.autodiff.emitter import Cursor
from sot.transforms.autodiff.replay import Replay
from sot.transforms.autodiff.reruns import Excerpt, Rerun, defined_by

if TYPE_CHECKING:
    from sot.transforms.autodiff.cotangents import Cotangents

_DECOMPOSITIONS = (np.linalg.eigh, np.linalg.eigvalsh, np.linalg.svd, np.linalg.svdvals)


def is_decomposition(node: Node, activity: Activity) -> bool:
    is_call = node.op is Op.CALL and any(node.fn is each for each in _DECOMPOSITIONS)
    return is_call and any(x in activity for x in node.outputs)


def _is_idle(node: Node) -> bool:
    """Whether it only checks, prints or watches."""
    return node.attrs == CondAttrs(watch=True) or not (node.outputs or any(map(written, Block(nodes=[node]).walk())))


def _steps(nodes: list[Node]) -> Iterator[Node]:
    """The nodes that a sequel has of these and of their blocks."""
    for node in nodes:
        if not _is_idle(node):
            yield node
            for block in node.blocks:
                yield from () if block.exits else _steps(block.nodes)


def _reads(nodes: list[Node]) -> Iterator[Value]:
    for node in _steps(nodes):
        yield from node.reads()
        yield from (x for block in node.blocks for x in block.results if isinstance(x, Value))


class _Excerpt(Excerpt):
    def keeps(self, node: Node) -> bool:
        return not _is_idle(node)

    def node(self, node: Node) -> Node:
        copy = super().node(node)
        if is_straight_through(node) and node.inputs[0] is np.True_ and isinstance(node.inputs[1], Value):
            # Values that came from a call of their own must follow their surrogate when that is moved.
            copy.inputs[1] = copy.inputs[2] if copy.inputs[1] is node.inputs[1] else copy.inputs[1]
        return copy


class Sequel:
    """It ends before the first step that cannot be done twice. What it hands on from there keeps its cotangent."""

    def __init__(self, replay: Replay, node: Node) -> None:
        self.replay, self.region, self.node = replay, replay.region, node
        start = self.region.after(node)
        #: The roots that depend on the factors.
        self.dependent = set(node.outputs)
        #: Those, and the arrays that are made and written meanwhile.
        self.own = set(node.outputs)
        self.span: list[Node] = []
        for each in replay.block.nodes[start:]:
            if not self._admit(each):
                break
            self.span.append(each)
        self.last = self.span[-1] if self.span else replay.block.nodes[start - 1]
        #: Takes the factors and `args`. Gives the factors' cotangents, and then the values that are handed on.
        self.rerun: Rerun
        self.args: list[Any] = []

    def _admit(self, node: Node) -> bool:
        region, plan, steps = self.region, self.replay.plan, list(_steps([node]))
        roots, inner = {region.root(x) for x in _reads([node])}, defined_by(steps)
        targets = {region.root(x) for each in steps for x in written(each)} - inner
        arrays = {x for x in targets if isinstance(x.type, ArrayType)}
        depends = not roots.isdisjoint(self.dependent)
        if not all(x in self.own or self._is_new(x) for x in arrays):
            return False
        if (depends or arrays) and (not roots.isdisjoint(plan.ownership.shared) or not all(map(self._repeats, steps))):
            return False
        self.own |= arrays
        if depends:
            self.dependent |= arrays | {x for x in node.outputs if region.root(x) is x}
            self.own |= self.dependent
        return True

    def _is_new(self, array: Value) -> bool:
        maker = self.region.makers.get(array)
        return maker in self.span and not maker.blocks and not shared_inputs(maker, array) and self._repeats(maker)

    def _repeats(self, node: Node) -> bool:
        """Another decomposition has a sequel of its own, which within this one would make the work exponential."""
        objects = any(isinstance(x, Value) and isinstance(x.type, ObjectType) for x in (*node.inputs, *node.outputs))
        return not (objects or node.has_effect or is_decomposition(node, self.replay.plan.activity))

    def close(self, cotangents: Cotangents) -> None:
        """Makes the graph, when the reverse sweep has come back to the end of the sequel."""
        g = self.replay.g
        nodes = [node for node in self.span if self._is_part(node)]
        copier = _Excerpt({*self.node.outputs, *defined_by(_steps(nodes))})
        handed = {x: ct for x in sorted(self.dependent, key=lambda x: x.id) if (ct := cotangents.peek(x)) is not None}
        factors, results = copier.operands(self.node.outputs), copier.operands(list(handed))
        seeds = [_like(x, ct) if isinstance(ct, Sym) else ct for x, ct in zip(results, handed.values())]
        given = {seed: ct for seed, ct in zip(seeds, handed.values()) if isinstance(seed, Value)}
        with g.at(cursor := Cursor(copier.failure)):
            g.block.nodes += copier.block(Block(nodes=nodes)).nodes
            for old, new in copier.values.items():
                g.examples.record_merge(new, [old])
                if old in g.integers.bounds:
                    g.integers.bounds[new] = g.integers.bounds[old]
            steep = any(map(cotangents.activity.is_below_steep, handed))
            found = self.replay.plan.pull_back(g, 0, factors, list(zip(results, seeds)), copier.failure, steep=steep)
        self.rerun = Rerun(cursor.block.nodes, factors, [*map(unwrap, found), *results])
        began = self.replay.plan.began
        self.args = [
            given[x] if x in given else self.replay.read(x, self.node) if x.id < began else g.wrap(x)
            for x in self.rerun.outside
        ]

    def _is_part(self, node: Node) -> bool:
        touched = (*node.outputs, *(x for each in _steps([node]) for x in written(each)))
        return any(self.region.root(x) in self.own for x in touched)


def _like(value: Value, ct: Sym) -> Value:
    """Stands for the cotangent of a value, with that value's names for the sizes."""
    if not ct.is_array:
        return Value(ScalarType(ct.dtype))
    sizes = value.array.shape[value.array.ndim - ct.ndim :]
    return Value(array_type(ct.dtype, [1 if is_one(n) else size for n, size in zip(shape_of(ct), sizes)]))
