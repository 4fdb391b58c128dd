"""The forward rule that any node has through its reverse rule.

A pullback is linear in its cotangents, so the pullback of a pullback takes tangents to tangents. It does not matter at
which cotangents that is found. They are the node's own results, at which a rule refuses just what has no derivative.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sot.graph import Node, ObjectType, Op, ScalarType, Value
from sot.graph.aliasing import is_array
from sot.graph.attrs import ChoiceAttrs
from sot.graph.effects import written
from sot.graph.passes import without_unused
from sot.graph.printer import name_of
from sot.graph.regions import Region
from sot.ops import Sym
from sot.ops.elementwise import strong
from sot.ops.sym import unwrap
from sot.transforms.autodiff.activity import is_straight_through
from sot.transforms.autodiff.dependencies import Dependencies
from sot.transforms.autodiff.emitter import Emitter
from sot.transforms.autodiff.precision import dtype_for
from sot.transforms.autodiff.transform import pull_back
from sot.transforms.forward.tangents import Step


def by_transposition(s: Step) -> None:
    """For a node that writes to no array. It is the last in the block, but for its sizes."""
    nodes = s.g.block.nodes
    start = next(k for k in reversed(range(len(nodes))) if nodes[k] is s.node)
    inputs, outputs = _wanted(s, s.node.inputs), _wanted(s, s.node.outputs)
    for output, tangent in zip(outputs, _transposed(s, start, {x: s.tangent(x) for x in inputs}, outputs)):
        s.define(output, tangent)


def write_by_transposition(s: Step) -> None:
    """For a node that writes, and has not yet run. It first does so on copies."""
    g, node, targets = s.g, s.node, _wanted(s, written(s.node))
    if node.outputs or node.has_effect or node.op is Op.RANDOM:
        raise s.missing(_name(node))
    copies = {x: g.copy(g.wrap(x)).value for x in filter(is_array, node.inputs) if s.wants(x) or x in written(node)}
    start, tangents = len(g.block.nodes), {copies.get(x, x): s.tangent(x) for x in _wanted(s, node.inputs)}
    inputs = [copies.get(x, x) if isinstance(x, Value) else x for x in node.inputs]
    g.block.nodes.append(replace(node, inputs=inputs, errors=g.errors))
    for target, tangent in zip(targets, _transposed(s, start, tangents, [copies[x] for x in targets])):
        g.add(Op.WRITE, [s.tangent(target), tangent], [])


def _name(node: Node) -> str:
    return f"{name_of(node.fn)}()" if node.fn else "this operation"


def _wanted(s: Step, operands: Sequence[Any]) -> list[Value]:
    values = list(dict.fromkeys(filter(s.wants, operands)))
    if any(isinstance(x.type, ObjectType) for x in values):
        raise s.missing(_name(s.node))
    return values


def _transposed(s: Step, start: int, tangents: dict[Value, Any], results: list[Value]) -> list[Any]:
    g, exit, known = s.g, s.g.side_exit(), s.g.known.mark()
    first, probes = g.block.nodes[-1], [_probe(g, x) for x in results]
    last, leaves = g.block.nodes[-1], [x.value for x in probes]
    with g.as_nested():
        cotangents = pull_back(g, start, list(tangents), list(zip(results, probes)), exit, steep=False)
    middle = g.block.nodes.index(last, start) + 1
    _keep_known_zeros(g.block.nodes[middle:], leaves)
    seeds = [(unwrap(ct), tangent) for ct, tangent in zip(cotangents, tangents.values())]
    found = pull_back(g, middle, leaves, seeds, exit, steep=s.may_meet_infinity(s.node.inputs))
    end = g.block.nodes.index(first, start) + 1
    g.block.nodes[end:] = without_unused(g.block.nodes[end:], [*map(unwrap, found)])
    g.known.rewind(known)
    return found


def _probe(g: Emitter, result: Value) -> Sym:
    """It is nowhere 0, which a rule would take for an element that is not used."""
    dtype = dtype_for(result)
    kind = g.dense(result.type, g.wrap, dtype) if is_array(result) else ScalarType(dtype)
    return g.emit(Op.CAST, [g.converted(strong(g, Sym(g, result)), dtype) + np.finfo(dtype).tiny], kind)


def _keep_known_zeros(nodes: list[Node], probes: list[Value]) -> None:
    """A choice that the cotangents have no say in is part of the linear map, and must not be looked through."""
    region = Region(nodes)
    after = Dependencies(region, ()).after(probes)
    for node in filter(is_straight_through, region.nodes):
        if isinstance(condition := node.inputs[0], Value) and region.root(condition) not in after:
            node.attrs = ChoiceAttrs()
