"""What a block computes from a decomposition of a matrix, as a graph of its own.

Where eigenvalues or singular values tie, the cotangents of the factors do not determine the gradient: it also depends
on how they would change if the tie were broken. A sequel computes them again for other factors. It is compiled only
if a tie ever comes up.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from sot.autodiff.activity import Activity, is_straight_through
from sot.autodiff.emitter import Cursor
from sot.autodiff.ownership import may_share
from sot.autodiff.precision import doubled
from sot.autodiff.replay import Replay
from sot.backends.numpy import compile_graph
from sot.graph import ArrayType, Block, Exit, ExitKind, Graph, Node, ObjectType, Op, Operand, ScalarType, Value
from sot.graph.copying import Copier
from sot.graph.effects import written
from sot.graph.layout import is_one
from sot.graph.nodes import map_tree
from sot.ops import Sym
from sot.ops.builder import array_type
from sot.ops.sym import shape_of, unwrap

if TYPE_CHECKING:
    from sot.autodiff.cotangents import Cotangents

_DECOMPOSITIONS = (np.linalg.eigh, np.linalg.eigvalsh, np.linalg.svd, np.linalg.svdvals)


def is_decomposition(node: Node, activity: Activity) -> bool:
    is_call = node.op is Op.CALL and any(node.attrs["fn"] is each for each in _DECOMPOSITIONS)
    return is_call and any(x in activity for x in node.outputs)


def _is_idle(node: Node) -> bool:
    """Whether it only checks or prints."""
    return not node.outputs and not any(written(each) for each in Block(nodes=[node]).walk())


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


def _defined(nodes: list[Node]) -> set[Value]:
    return {x for node in _steps(nodes) for x in (*node.outputs, *(p for b in node.blocks for p in b.params))}


class _Excerpt(Copier):
    """Copies without what is idle, and with one exit for every failure."""

    def __init__(self, only: set[Value]) -> None:
        super().__init__(only)
        self.failure = Exit(ExitKind.SIDE, [])

    def exit(self, exit: Exit | None) -> Exit | None:
        return exit and self.failure

    def node(self, node: Node) -> Node:
        copy = super().node(node)
        if is_straight_through(node) and node.inputs[0] is np.True_ and isinstance(node.inputs[1], Value):
            # Values that came from a call of their own must follow their surrogate when that is moved.
            copy.inputs[1] = copy.inputs[2] if copy.inputs[1] is node.inputs[1] else copy.inputs[1]
        return copy

    def block(self, block: Block) -> Block:
        nodes = [Node(Op.EXIT, [], [], exit=self.failure)] if block.exits else block.nodes
        return super().block(replace(block, nodes=[x for x in nodes if x.op is Op.EXIT or not _is_idle(x)]))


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
        self.graph = Graph("sequel")
        self.args: list[Any] = []

    def _admit(self, node: Node) -> bool:
        region, plan, steps = self.region, self.replay.plan, list(_steps([node]))
        roots, inner = {region.root(x) for x in _reads([node])}, _defined([node])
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
        return maker in self.span and not maker.blocks and not may_share(maker) and self._repeats(maker)

    def _repeats(self, node: Node) -> bool:
        """Another decomposition has a sequel of its own, which within this one would make the work exponential."""
        objects = any(isinstance(x, Value) and isinstance(x.type, ObjectType) for x in (*node.inputs, *node.outputs))
        return not (objects or node.attrs.get("effect") or is_decomposition(node, self.replay.plan.activity))

    def close(self, cotangents: Cotangents) -> None:
        """Makes the graph, when the reverse sweep has come back to the end of the sequel."""
        from sot.autodiff.transform import pull_back

        g = self.replay.g
        nodes = [node for node in self.span if self._is_part(node)]
        copier = _Excerpt({*self.node.outputs, *_defined(nodes)})
        handed = {x: ct for x in sorted(self.dependent, key=lambda x: x.id) if (ct := cotangents.peek(x)) is not None}
        factors, results = copier.operands(self.node.outputs), copier.operands(list(handed))
        seeds = [_like(x, ct) if isinstance(ct, Sym) else ct for x, ct in zip(results, handed.values())]
        given = {seed: ct for seed, ct in zip(seeds, handed.values()) if isinstance(seed, Value)}
        with g.at(Cursor(copier.failure, self.graph.body)):
            g.block.nodes += copier.block(Block(nodes=nodes)).nodes
            for old, new in copier.values.items():
                g.examples.record_merge(new, [old])
                if old in g.integers.bounds:
                    g.integers.bounds[new] = g.integers.bounds[old]
            steep = any(map(cotangents.activity.is_below_steep, handed))
            found = pull_back(g, 0, factors, list(zip(results, seeds)), copier.failure, steep=steep)
            g.block.nodes.append(Node(Op.EXIT, [], [], exit=Exit(ExitKind.RETURN, [*map(unwrap, found), *results])))
        self.graph.number_exits()
        inside = {x for node in self.graph.walk() for x in (*node.outputs, *(p for b in node.blocks for p in b.params))}
        outside = [x for node in self.graph.body.nodes for x in node.uses() if x not in inside and x not in factors]
        self.graph.inputs = [*factors, *(outside := list(dict.fromkeys(outside)))]
        is_forward = {x: x.id < self.replay.plan.began for x in outside}
        self.args = [
            given[x] if x in given else self.replay.read(x, self.node) if is_forward[x] else g.wrap(x) for x in outside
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


def _double(x: Any) -> Any:
    """A copy of an array, and in double precision whatever has floats."""
    if not isinstance(x, np.ndarray | np.generic):
        return x
    return x.astype(doubled(x.dtype) if x.dtype.kind in "fc" else x.dtype)


class _InDouble(Copier):
    def value(self, value: Value) -> Value:
        copy = super().value(value)
        if isinstance(copy.type, ArrayType | ScalarType) and copy.type.dtype.kind in "fc":
            copy.type = replace(copy.type, dtype=doubled(copy.type.dtype))
        return copy

    def operands(self, operands: list[Operand]) -> list[Operand]:
        return [*map(_double, super().operands(operands))]

    def node(self, node: Node) -> Node:
        copy = super().node(node)
        copy.attrs = map_tree(copy.attrs, _double)
        return copy


_compiled: WeakKeyDictionary[Graph, Callable[..., Any]] = WeakKeyDictionary()


def run_in_double(sequel: Graph, inputs: Sequence[Any]) -> tuple[Any, ...] | None:
    """The results, or None if it fails. Differences of them would drown in single precision."""
    if sequel not in _compiled:
        _compiled[sequel] = compile_graph(_InDouble().graph(sequel))
    outcome = _compiled[sequel](*map(_double, inputs))
    return outcome[1:] if outcome and sequel.exits[outcome[0]].kind is ExitKind.RETURN else None
