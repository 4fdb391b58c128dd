"""Differentiates the nodes that a builder has just added."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sot.graph import INT, UNDEF, ArrayType, Block, Exit, Node, NumberType, Op, Operand, ScalarType, Value
from sot.graph.attrs import NO_ATTRS, PythonAttrs, UfuncAttrs
from sot.graph.effects import kind_of
from sot.graph.lists import is_list
from sot.graph.merges import Merge
from sot.graph.nodes import LIST_OPS
from sot.graph.regions import Region
from sot.ops import Builder
from sot.ops.builder import array_type
from sot.ops.numbers import item
from sot.ops.silencing import silence
from sot.ops.sym import unwrap
from sot.transforms.autodiff.activity import Activity
from sot.transforms.autodiff.curves import settle_curves
from sot.transforms.autodiff.custom import remove_marks
from sot.transforms.autodiff.emitter import Cursor, Emitter, axis_order, is_late
from sot.transforms.autodiff.limits import gradient_at_masks
from sot.transforms.autodiff.masks import Masks
from sot.transforms.autodiff.ownership import Ownership
from sot.transforms.autodiff.precision import dtype_for, much_used
from sot.transforms.autodiff.replay import Plan, Replay
from sot.transforms.autodiff.singularities import KINKED, function_name
from sot.transforms.autodiff.sweep import Sweep
from sot.transforms.autodiff.twins import Twins
from sot.transforms.autodiff.watches import with_limits

#: Makes sure that two arrays from outside share no memory, as the given write needs.
KeepApart = Callable[[Value, Value, Node], None]


def differentiate(
    g: Builder,
    start: int,
    leaves: Sequence[Value],
    result: Operand,
    abort: Exit,
    keep_apart: KeepApart,
) -> list[Operand]:
    """Appends the gradient of a real scalar, and returns one new value for each leaf, of the leaf's type.

    The nodes from `start` on in the current block compute `result` from the leaves, which are defined before them.
    Nodes that are added among these take `abort` if they fail.
    """
    plan = _prepare(g, g.block.nodes[start:], leaves, [result], abort, steep=False)
    masks = Masks(plan, [result])
    if len(g.gradients) == 1 and not masks.is_higher:
        settle_curves(masks)
    gradients = _reverse(g, start, plan, leaves, [(result, np.float64(1))])
    emitter = Emitter(g, Cursor(g.side_exit(), g.block))
    if masks.watches and not g.is_exported:
        gradients = with_limits(emitter, start, masks, leaves, gradients, gradient_at_masks)
    results = [unwrap(_like(emitter, gradient, leaf)) for gradient, leaf in zip(gradients, leaves)]
    conclude(g, emitter, start, plan, keep_apart)
    return results


def conclude(g: Builder, emitter: Emitter, start: int, plan: Plan, keep_apart: KeepApart) -> None:
    """The last steps of a derivative of either mode."""
    for pair, write in plan.ownership.apart.items():
        first, second = sorted(pair, key=lambda value: value.id)
        keep_apart(first, second, write)
    if emitter.is_nested:
        _take_sides(Block(nodes=g.block.nodes[start:]).walk())
    else:
        remove_marks(g.block, start)
    hand_back(g, emitter, start)


def hand_back(g: Builder, emitter: Emitter, start: int) -> None:
    """Tells the builder of the nodes from `start` on, which the emitter has added to its block."""
    g.size = emitter.size
    if any(node.has_effect and not is_late(node) for node in Block(nodes=g.block.nodes[start:]).walk()):
        g.effects.append(-1)
        g.commit, g.commits_ended = None, g.commits_ended + 1


def analyse(
    nodes: list[Node], leaves: Sequence[Value], results: Sequence[Operand], abort: Exit, *, counts_trips: bool = True
) -> Plan:
    """What forward mode needs of a plan. Limits need the trips."""
    trips = _count_trips(nodes, abort) if counts_trips else {}
    ownership = Ownership(region := Region(nodes), _is_of_list)
    activity = Activity(region, leaves, list(results), ownership.shared.values(), steep=False)
    return Plan(region, ownership, activity, abort, trips, {}, set(), pull_back)


def _is_of_list(root: Value) -> bool:
    """The tangent of a list holds the very tangents of its items, so those share memory as the items do."""
    if is_list(root):
        return True
    is_item = root.node is not None and (root.node.op in LIST_OPS or root.node.fn is list.pop)
    return is_item and root.array.dtype == dtype_for(root) and not root.array.layout.repeated(root.array.shape)


def pull_back(
    g: Builder, start: int, leaves: Sequence[Value], seeds: Sequence[tuple[Operand, Any]], abort: Exit, *, steep: bool
) -> list[Any]:
    """Like `differentiate`, from results with given cotangents, and to the leaves' cotangents as rules take them."""
    plan = _prepare(g, g.block.nodes[start:], leaves, [x for x, _ in seeds], abort, steep)
    return _reverse(g, start, plan, leaves, seeds)


def _reverse(
    g: Builder, start: int, plan: Plan, leaves: Sequence[Value], seeds: Sequence[tuple[Operand, Any]]
) -> list[Any]:
    exit, region = g.side_exit(), plan.region
    while True:
        undo_from, examples = dict(plan.undo_from), len(g.examples.pending)
        plan.additions.clear()
        emitter = Emitter(g, Cursor(exit))
        sweep = Sweep(Replay(plan, emitter, region.top, emitter.cursor, None))
        with silence():
            for result, seed in seeds:
                sweep.cotangents.add(result, emitter.wrap(unwrap(seed)))
            sweep.run()
            finished = zip(sweep.cotangents.finish(leaves), leaves)
            gradients = [emitter.converted(gradient, dtype_for(leaf)) for gradient, leaf in finished]
        if plan.undo_from == undo_from:
            break
        del g.examples.pending[examples:]
    for block, additions in plan.additions.items():
        added = [additions[k].block.nodes if k in additions else [] for k in range(len(block.nodes) + 2)]
        block.nodes = [node for k, nodes in enumerate(added) for node in (*nodes, *block.nodes[k : k + 1])]
    g.block.nodes[start:], g.size = region.top.nodes + emitter.block.nodes, emitter.size
    return [g.wrap(unwrap(gradient)) for gradient in gradients]


def _prepare(
    g: Builder, forward: list[Node], leaves: Sequence[Value], results: list[Operand], abort: Exit, steep: bool
) -> Plan:
    trips = _count_trips(forward, abort)
    _define_undefined(Region(forward), abort)
    region = Region(forward)
    ownership, twins = Ownership(region), {}
    activity = Activity(region, leaves, results, ownership.shared.values(), steep)
    wide = much_used(g, region, activity, ownership.shared)
    if shared := {root for root in ownership.shared if root in activity}:
        twins = Twins(region, shared, wide, abort).of
        region = Region(region.top.nodes)
    return Plan(region, ownership, activity, abort, trips, twins, wide, pull_back)


def _take_sides(nodes: Iterable[Node]) -> None:
    """Where kinks cancel, as in a stable softplus, the mean of their slopes is right for the first derivative only."""
    for node in nodes:
        if function_name(node) in KINKED and "c" not in map(kind_of, node.inputs):
            assert isinstance(node.attrs, UfuncAttrs | PythonAttrs)
            node.attrs = replace(node.attrs, one_sided=True)


def _like(g: Emitter, gradient: Any, leaf: Value) -> Any:
    gradient = g.wrap(unwrap(gradient))
    return item(g, gradient) if isinstance(leaf.type, NumberType) else g.converted(gradient, leaf.type.dtype)  # type: ignore[union-attr]


def _count_trips(nodes: list[Node], abort: Exit) -> dict[Node, Operand]:
    """Gives each loop that may stop early a further output, which says how often it ran."""
    trips: dict[Node, Operand] = {}
    for node in Region(nodes).nodes:
        if node.op is not Op.LOOP:
            continue
        (body,) = node.blocks
        trips[node] = node.inputs[0]
        if not body.exits and body.results[0] is not True:
            done = Node(
                Op.PYTHON, [body.params[0], 1], [Value(INT)], PythonAttrs(operator.add), [], abort, node.location
            )
            first = next((k for k, each in enumerate(body.nodes) if each.op is not Op.DIM), len(body.nodes))
            body.nodes.insert(first, done)
            trips[node] = total = Value(INT)
            total.node = node
            node.inputs, node.outputs = [*node.inputs, 0], [*node.outputs, total]
            body.params, body.results = [*body.params, Value(INT)], [*body.results, done.output]
    return trips


def _define_undefined(region: Region, abort: Exit) -> None:
    """A tape copies a merged value on every path, so each path must give it one."""
    for value, merge in region.merges.items():
        for operands, k in merge.places:
            if operands[k] is UNDEF:
                same = region.same(value)
                operands[k] = same if same is not value else _stand_in(region, value, merge, operands, abort)


def _stand_in(region: Region, value: Value, merge: Merge, operands: list[Operand], abort: Exit) -> Operand:
    kind, block = value.type, region.block_of[merge.node]
    if isinstance(kind, NumberType | ScalarType):
        return kind.cls(1) if isinstance(kind, NumberType) else kind.dtype.type(1)
    if not isinstance(kind, ArrayType):
        return UNDEF

    def is_known(size: Operand) -> bool:
        maker = region.makers.get(size)
        return region.is_visible(size, block) and (not maker or region.start[maker] < region.start[merge.node])

    shape = [size if is_known(size) else 0 for size in kind.shape]
    repeated = kind.layout.repeated(kind.shape)
    dense = array_type(kind.dtype, [1 if a in repeated else n for a, n in enumerate(shape)], axis_order(kind))
    made = [Node(Op.EMPTY, [], [Value(dense)], NO_ATTRS, [], abort, merge.node.location)]
    if repeated:
        spread = Value(ArrayType(kind.dtype, tuple(shape), dense.layout, writable=False))
        made.append(Node(Op.BROADCAST, [made[0].output], [spread], location=merge.node.location))
    if arm := next((arm for arm in merge.node.blocks if arm.results is operands), None):
        arm.nodes += made
    else:
        index = block.nodes.index(merge.node)
        block.nodes[index:index] = made
    return made[-1].output
