"""Puts the nodes for the tangents among those that a builder has just added."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sot.graph import UNDEF, ArrayType, Exit, Node, ObjectType, Op, Operand, Type, Value, type_of
from sot.graph.effects import written
from sot.ops import Builder, Sym
from sot.ops.silencing import silence
from sot.ops.sym import unwrap
from sot.transforms.autodiff.activity import sources_of
from sot.transforms.autodiff.curves import settle_curves
from sot.transforms.autodiff.emitter import Cursor, Emitter, pick
from sot.transforms.autodiff.masks import Masks
from sot.transforms.autodiff.replay import Plan
from sot.transforms.autodiff.rules.table import refusing_unsupported
from sot.transforms.autodiff.staging import has_layout
from sot.transforms.autodiff.transform import KeepApart, analyse, conclude
from sot.transforms.autodiff.watches import with_limits
from sot.transforms.autodiff.zeros import times
from sot.transforms.forward.limits import derivatives_at_masks
from sot.transforms.forward.rules import TANGENTS, rule_before
from sot.transforms.forward.tangents import Step, Tangents


def derive_along(
    g: Builder,
    start: int,
    leaves: Sequence[Value],
    tangents: Sequence[Any],
    results: Sequence[Operand],
    abort: Exit,
    keep_apart: KeepApart,
) -> list[Any]:
    """Like `autodiff.differentiate`, from a tangent for each leaf to a new one for each result.

    The tangents are defined before `start`, and the function does not write to them.
    """
    plan = analyse(g.block.nodes[start:], leaves, results, abort)
    masks = Masks(plan, results)
    if len(g.gradients) == 1 and not masks.is_higher:
        settle_curves(masks)
    found = _sweep(g, start, plan, dict(zip(leaves, tangents)), results)
    emitter = Emitter(g, Cursor(g.side_exit(), g.block))
    if masks.watches and not g.is_exported:
        found = with_limits(emitter, start, masks, leaves, found, derivatives_at_masks)
    conclude(g, emitter, start, plan, keep_apart)
    return [g.wrap(unwrap(x)) for x in found]


def push_forward(
    g: Builder, start: int, leaves: Sequence[Value], tangents: Sequence[Any], results: Sequence[Operand], abort: Exit
) -> list[Any]:
    """The tangents as the code is written, at the points that it treats apart too."""
    plan = analyse(g.block.nodes[start:], leaves, results, abort, counts_trips=False)
    return _sweep(g, start, plan, dict(zip(leaves, tangents)), results)


def _sweep(g: Builder, start: int, plan: Plan, seeds: dict[Value, Any], results: Sequence[Operand]) -> list[Any]:
    emitter = Emitter(g, Cursor(plan.abort))
    sweep = _Sweep(emitter, plan)
    with silence():
        sweep.begin(seeds)
        sweep.run(plan.region.top.nodes)
        found = [sweep.result(x) for x in results]
    g.block.nodes[start:], g.size = emitter.block.nodes, emitter.size
    return [g.wrap(unwrap(x)) for x in found]


class _Sweep:
    def __init__(self, g: Emitter, plan: Plan) -> None:
        self.g, self.plan, self.region, self.activity = g, plan, plan.region, plan.activity
        self.tangents = Tangents(g, plan)
        self._given: set[Value] = set()

    def begin(self, seeds: dict[Value, Any]) -> None:
        for root in sorted(filter(self.region.is_outside, self.activity.roots), key=lambda x: x.id):
            seed = self.g.wrap(unwrap(seeds.get(root)))
            self.tangents.values[root] = self.tangents.new(root, seed, since=-1 if self.plan.is_steady(root) else None)

    def result(self, x: Operand) -> Any:
        """In memory that nothing else has."""
        like = x if isinstance(x, Value) else Value(type_of(x))
        since = None if like in self._given else self.plan.began
        self._given.add(like)
        return self.tangents.new(like, self.tangents.of(x), since=since)

    def run(self, nodes: list[Node]) -> None:
        """A node's tangents come after the nodes that measure its results."""
        g, pending = self.g, None
        for node in [*nodes, None]:
            if pending and not (node and node.op is Op.DIM):
                self._follow(pending)
                pending = None
            if node is None:
                break
            if node.op is not Op.DIM:
                g.location = node.location
                pending = self._precede(node)
            g.block.nodes.append(node)

    def _precede(self, node: Node) -> Node | None:
        """Gives the node, if its tangents are still to come."""
        if node.blocks:
            self._region(node)
        elif any(x in self.activity for x in (*node.outputs, *written(node))):
            step = Step(self.tangents, node)
            if not (rule := rule_before(step)):
                return node
            self._apply(rule, step)
        return None

    def _follow(self, node: Node) -> None:
        g, tangents, step = self.g, self.tangents, Step(self.tangents, node)
        if node.outputs and node.outputs[0] in self.region.views:
            tangents.values[node.output] = g.view_like(node, tangents.of(node.inputs[0]), g.wrap)
        elif any(map(step.wants, sources_of(node))) or node.op is Op.LIST_NEW:
            self._apply(TANGENTS[node.op], step)
        elif node.op is Op.EMPTY:
            tangents.values[node.output] = g.emit(Op.EMPTY, [], tangents.type_for(node.output))
        else:
            for output in node.outputs:
                step.define(output, None)
        if (known := node.outputs and self.plan.slopes.get(node.outputs[0])) and step.wants(node.output):
            there = times(tangents.of(known.x), known.slope)
            step.define(node.output, pick(step.primal(known.x) == known.point, there, tangents.of(node.output)))

    def _apply(self, rule: Any, step: Step) -> None:
        with refusing_unsupported(step.node):
            rule(step)

    def _has_own(self, value: Value) -> bool:
        return value in self.activity and self.region.same(value) is value

    def _region(self, node: Node) -> None:
        is_loop, values = node.op is Op.LOOP, self.tangents.values
        params = node.blocks[0].params[1:] if is_loop else node.outputs
        slots = [k for k, pair in enumerate(zip(params, node.outputs)) if any(map(self._has_own, pair))]
        if is_loop:
            node.inputs = [*node.inputs, *(self._handed(node.inputs[k + 1], params[k]) for k in slots)]
            carried = [Value(self._merged_type(params[k])) for k in slots]
            node.blocks[0].params = [*node.blocks[0].params, *carried]
            values.update((params[k], Sym(self.g, value)) for k, value in zip(slots, carried))
        for block in node.blocks:
            if not block.exits:
                with self.g.at(cursor := Cursor(self.plan.abort)):
                    self.run(block.nodes)
                    handed = [self._handed(block.results[k + is_loop], params[k]) for k in slots]
                block.nodes, block.results = cursor.block.nodes, [*block.results, *handed]
        outputs = [Value(self._merged_type(node.outputs[k])) for k in slots]
        values.update((node.outputs[k], Sym(self.g, value)) for k, value in zip(slots, outputs))
        node.outputs = [*node.outputs, *outputs]
        node.__post_init__()

    def _merged_type(self, value: Value) -> Type:
        kind = self.tangents.type_for(value)
        if not isinstance(kind, ArrayType) or value.array.layout.repeated(value.array.shape):
            return kind
        return replace(value.array, dtype=kind.dtype)

    def _handed(self, feed: Operand, merge: Value) -> Operand:
        """The tangent of what a merge takes, in that merge's layout."""
        if feed is UNDEF:
            return UNDEF
        tangent, kind = self.tangents.of(feed), self._merged_type(merge)
        if not isinstance(kind, ArrayType):
            like = feed if isinstance(kind, ObjectType) else merge
            return unwrap(self.tangents.new(like, tangent))
        if tangent is not None and has_layout(tangent, kind):
            return unwrap(tangent)
        own = self.g.dense(replace(kind, shape=feed.array.shape), self.g.wrap)
        return unwrap(self.g.filled(own, kind.dtype.type(0) if tangent is None else tangent))
