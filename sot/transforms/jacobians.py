"""Jacobians: a derivative for each element of the arguments, or a gradient for each element of the results.

The function runs once as it was traced, with its effects. A copy without them is differentiated for one direction, and
that is batched over the directions.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sot.graph import Block, Exit, Op, Operand, Value
from sot.graph.effects import kind_of
from sot.graph.passes import without_unused
from sot.ops import Builder, Sym, views
from sot.ops.builder import array_type
from sot.ops.sym import is_array, product, shape_of, unwrap
from sot.ops.views import Span
from sot.transforms.autodiff.custom import CustomRule
from sot.transforms.autodiff.emitter import Cursor, Emitter
from sot.transforms.autodiff.masks import Masks
from sot.transforms.autodiff.precision import dtype_for
from sot.transforms.autodiff.replay import Plan
from sot.transforms.autodiff.sequels import is_decomposition
from sot.transforms.autodiff.staging import Staged, snapshot
from sot.transforms.autodiff.transform import KeepApart, analyse, conclude, pull_back
from sot.transforms.autodiff.watches import with_limits
from sot.transforms.batching import batch, can_batch, in_lockstep
from sot.transforms.forward import push_forward
from sot.transforms.forward.limits import derivatives_at_masks

#: Completes the gradients of one element by all leaves.
Tie = Callable[[list[Any]], list[Any]]


def jacobian(
    g: Builder,
    start: int,
    leaves: Sequence[Value],
    results: Sequence[Operand],
    abort: Exit,
    keep_apart: KeepApart,
    tie: Tie | None = None,
) -> list[Any]:
    """Like `autodiff.differentiate`. For each result in turn, its derivative by each leaf, with its own axes first."""
    nodes = g.block.nodes[start:]
    staged = Staged(g, nodes, leaves, results)
    plan = analyse(nodes, leaves, results, abort)
    masks, emitter = Masks(plan, results), Emitter(g, Cursor(g.side_exit(), g.block))
    with emitter.at(entry := Cursor(abort)):
        inputs = [Sym(emitter, x) for x in (*leaves, *staged.outside)]
        inputs = [snapshot(emitter, x) if x.value in staged.changed else x for x in inputs]
    g.block.nodes[start:start] = entry.block.nodes
    directions = _Directions(emitter, staged, inputs)
    arguments, values = ([emitter.wrap(x) for x in each] for each in (leaves, results))
    if tie is None and _is_forward(emitter, plan, arguments, values):
        found = directions.forward(arguments, values)
    else:
        found = directions.reverse(arguments, values, tie)
    if masks.watches and not g.is_exported:
        found = with_limits(emitter, start, masks, leaves, found, derivatives_at_masks)
    conclude(g, emitter, start, plan, keep_apart)
    return [g.wrap(unwrap(x)) for x in found]


def _count(values: Sequence[Any]) -> Any:
    return sum(product(shape_of(x)) for x in values)


def _is_forward(g: Emitter, plan: Plan, arguments: Sequence[Any], values: Sequence[Any]) -> bool:
    """A direction costs about half as much in forward mode, which needs no tape."""
    if any(kind_of(unwrap(x)) == "c" for x in values):
        return True
    active = [node for node in plan.region.nodes if any(x in plan.activity for x in node.outputs)]
    if any(is_decomposition(node, plan.activity) and len(node.outputs) > 1 for node in active):
        # Only reverse mode gets past tied eigenvalues.
        return False
    rules = (node.fn for node in active if isinstance(node.fn, CustomRule))
    if modes := [rule.is_forward for rule in rules if rule.is_in_python or not rule.is_linear]:
        return modes[0]
    columns, rows = _count(arguments), _count(values)
    return g.hint(columns) is None or g.hint(rows) is None or bool(columns <= 2 * rows)


class _Directions:
    def __init__(self, g: Emitter, staged: Staged, inputs: list[Any]) -> None:
        self.g, self.staged, self.inputs = g, staged, inputs

    def forward(self, arguments: Sequence[Any], values: Sequence[Any]) -> list[Any]:
        g = self.g

        def column(start: int, leaves: list[Value], results: list[Operand], units: list[Any]) -> list[Any]:
            return push_forward(g, start, leaves, units, results, g.side_exit())

        blocks = (block for stack in self._map(arguments, values, column) for block in _cut(g, stack, arguments))
        return [_finished(g, x, ahead=len(shape_of(y))) for x, y in zip(blocks, itertools.cycle(arguments))]

    def reverse(self, arguments: Sequence[Any], values: Sequence[Any], tie: Tie | None) -> list[Any]:
        g = self.g

        def row(start: int, leaves: list[Value], results: list[Operand], units: list[Any]) -> list[Any]:
            gradients = pull_back(g, start, leaves, list(zip(results, units)), g.side_exit(), steep=False)
            return tie(gradients) if tie else gradients

        blocks = [_cut(g, stack, values) for stack in self._map(values, arguments, row)]
        return [_finished(g, x, ahead=0) for each in zip(*blocks) for x in each]

    def _map(self, seeded: Sequence[Any], given: Sequence[Any], derive: Callable[..., list[Any]]) -> list[Sym]:
        """For each element of the `seeded` values, `derive` gives an item of a stack for each of those `given`."""
        g, staged, block = self.g, self.staged, Block([self.g.index()])
        with g.at(Cursor(g.side_exit(), block)):
            names, units = staged.bind(g, self.inputs), _units(g, g.wrap(block.params[0]), seeded)
            start = len(block.nodes)
            results = staged.splice(g, names)
            found = derive(start, [names[x] for x in staged.given], results, units)
            # With the sizes that the function's own run has shown, since these are known outside the block.
            block.results = [
                unwrap(g.filled(array_type(x.dtype, shape_of(y)), x) if shape_of(y) else g.scalar(x))
                for x, y in zip(found, given)
            ]
        block.nodes = without_unused(block.nodes, block.results)
        has_loop = any(node.op is Op.LOOP for node in block.walk())
        if has_loop and (stacks := in_lockstep(g, block, _count(seeded))) is not None:
            return stacks
        variance = can_batch(block)
        return batch(g, variance, _count(seeded)) if variance else _stacked(g, block, _count(seeded))


def _units(g: Emitter, index: Any, values: Sequence[Any]) -> list[Any]:
    """Arrays like the values, whose elements are 0 but for the one at this index among them all."""
    units, first = [], 0
    for x in values:
        dtype, shape = dtype_for(Value(x.value.type)) if isinstance(x, Sym) else np.dtype(float), shape_of(x)
        places = g.emit(Op.IOTA, [], array_type(np.dtype(np.int64), [product(shape)]))
        unit = g.reshaped((places + first == index).astype(dtype), shape)
        units.append(unit if is_array(x) else g.scalar(unit))
        first = first + product(shape)
    return units


def _stacked(g: Emitter, block: Block, count: Any) -> list[Sym]:
    """What a block gives for each index below `count`."""
    items = [*map(g.wrap, block.results)]
    stacks = [g.emit(Op.EMPTY, [], array_type(x.dtype, [count, *shape_of(x)])) for x in items]
    with g.at(Cursor(g.side_exit(), block)):
        for stack, x in zip(stacks, items):
            rest = [Span(0, 1, size) for size in stack.shape[1:]]
            g.add(Op.WRITE, [views.view(g, stack, [g.wrap(block.params[0]), *rest]), x], [])
    block.results = [True]
    g.add_region(Op.LOOP, [count], [], [block])
    return stacks


def _cut(g: Emitter, stack: Sym, values: Sequence[Any]) -> list[Sym]:
    """The part of a stack for each value, with that value's axes in the place of the first."""
    parts, first = [], 0
    for shape in map(shape_of, values):
        parts.append(g.reshaped(views.along(g, stack, 0, Span(first, 1, product(shape))), [*shape, *stack.shape[1:]]))
        first = first + product(shape)
    return parts


def _finished(g: Emitter, block: Sym, *, ahead: int) -> Any:
    """A new array in C order, with so many of the first axes moved to the end."""
    block = views.transpose(g, block, [*range(ahead, block.ndim), *range(ahead)])
    return g.filled(array_type(block.dtype, block.shape), block) if block.ndim else g.scalar(block)
