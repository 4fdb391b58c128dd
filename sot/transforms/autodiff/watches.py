"""Has the forward code count the points that its masks treat apart, and leave the gradient at any to `limits`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from sot.graph import INT, ArrayType, Block, Node, ObjectType, Op, Operand, Value, type_of
from sot.graph.attrs import CondAttrs
from sot.graph.types import INT_MAX
from sot.ops import Sym
from sot.ops.calls import Behaviour, call
from sot.ops.elementwise import strong
from sot.ops.numbers import item, python
from sot.ops.sym import shape_of, unwrap
from sot.transforms.autodiff.emitter import Cursor, Emitter, pick, straight_through
from sot.transforms.autodiff.limits import Counter, Function
from sot.transforms.autodiff.masks import THIN, Event, Masks, Watch
from sot.transforms.autodiff.reruns import Excerpt, Rerun, defined_by
from sot.transforms.autodiff.staging import changed_by, snapshot

#: A divisor is near 0 within this, shared among all that the node divides by so that chance seldom puts one there. The
#: second is for where the terms that cancel have fewer digits to spare, and the third always counts as near.
_NEAR, _NEAR_IF_COARSE, _NEAREST = 1e-4, 1e-2, 1e-8
#: More gradients than this are unpacked by one call, which is quicker to compile.
_FEW = 8


def with_limits(
    g: Emitter, start: int, masks: Masks, leaves: Sequence[Value], gradients: list[Any], at_masks: Callable[..., Any]
) -> list[Any]:
    """The derivatives as they are written, or the limits that `at_masks` finds. The nodes from `start` on made them."""
    counters = list(dict.fromkeys(_counter(masks, watch) for watch in masks.watches))
    g.location, most_trips = masks.watches[0].node.location, Value(INT)
    with g.at(opening := Cursor(masks.plan.abort)):
        counts = g.zeros(np.dtype(np.int64), [len(counters) + 2])
    changes = _instrument(g, masks, counts, counters, most_trips)
    nodes = [*opening.block.nodes, *g.block.nodes[start:]]
    with g.at(entry := Cursor(masks.plan.abort)):
        # A rerun must find all as this call did.
        saved = {root: snapshot(g, g.wrap(root)) for root in changed_by(masks.region, masks.plan.ownership)}
    g.block.nodes[start:] = [*entry.block.nodes, *nodes]

    def rerun(count: int, results: list[Any], given: Sequence[Value]) -> Rerun:
        block = Block(nodes=nodes[:count])
        copier = _Changing(defined_by(block.walk()), changes)
        return Rerun(copier.block(block).nodes, given, copier.operands([*map(unwrap, results)]), g.graph)

    whole = rerun(len(nodes), [counts, *masks.results, *gradients], [most_trips, *leaves])
    inputs = [*leaves, *whole.outside]
    forward = rerun(nodes.index(masks.forward[-1]) + 1, [counts, *masks.results], [most_trips, *inputs])
    changed = frozenset(k for k, x in enumerate(inputs) if x in saved)
    function = Function(
        forward,
        whole,
        len(leaves),
        changed,
        tuple(kind for kind, _ in counters),
        masks.has_tests,
        masks.is_higher,
        g.location,
    )

    def limits() -> list[Any]:
        given = [saved[x] if x in saved else Sym(g, x) for x in inputs], g.copy(counts), [*map(g.wrap, masks.results)]
        found = g.run_late(at_masks, function, *given, gradients, gives=ObjectType(list))
        if g.is_nested or len(gradients) <= _FEW:
            return [g.invoke(operator.getitem, found, k, gives=type_of(unwrap(x))) for k, x in enumerate(gradients)]
        kinds = [type_of(unwrap(x)) for x in gradients]
        call(g, tuple, [found], {}, Behaviour(fresh=True), kinds)
        g.amend_call(unpack=tuple)
        return [Sym(g, x) for x in g.block.nodes[-1].outputs]

    exact = g.all_or_others(counts[-1] > 0, gradients, limits)
    # A further derivative takes its own limit.
    return [straight_through(True, *pair) for pair in zip(exact, gradients)] if g.is_nested else exact


def _instrument(
    g: Emitter, masks: Masks, counts: Sym, counters: list[Any], most_trips: Value
) -> dict[Node, list[Operand]]:
    """Adds the counting to the forward code. Returns the inputs that some nodes have in a rerun."""
    region, changes = masks.region, {}

    for watch in masks.watches:
        with g.at(cursor := Cursor(masks.plan.abort)):
            _count(g, masks, watch, counts, counters.index(_counter(masks, watch)))
            if watch.event is Event.BOUND and not masks.dependencies.ends_loop(watch.node):
                bound = unwrap(_narrowed(g, g.wrap(watch.other)))
                changes[watch.node] = [bound if x is watch.other else x for x in watch.node.inputs]
        block = region.block_of[watch.node]
        nodes = (g.block if block is region.top else block).nodes
        index = nodes.index(watch.node)
        nodes[index:index] = cursor.block.nodes
    for loop, trips in masks.plan.trips.items():
        if loop.inputs[0] == INT_MAX and isinstance(trips, Value):
            body, changes[loop] = loop.blocks[0], [most_trips, *loop.inputs[1:]]
            with g.at(cursor := Cursor(masks.plan.abort)):
                done = g.wrap(body.results[loop.outputs.index(trips) + 1])
                with _noting(g, item(g, counts[-2] < done)):
                    counts[-2] = done
            body.nodes += cursor.block.nodes
    return changes


def _counter(masks: Masks, watch: Watch) -> tuple[Counter, Value | None]:
    """The tests of one array share a counter."""
    if watch.event in (Event.ROOT, Event.POLE, Event.NEAR):
        return Counter[watch.event.name], None
    return Counter.MASK, masks.origin(watch.x) if isinstance(watch.x.type, ArrayType) else watch.x


def _count(g: Emitter, masks: Masks, watch: Watch, counts: Sym, counter: int) -> None:
    """Adds to the watch's counter, and sets the last, which says that there is any."""
    x, other, region = strong(g, g.wrap(watch.x)), g.wrap(watch.other), masks.region
    loops = [node for node in region.around(watch.node, region.top) if node.op is Op.LOOP]
    match watch.event:
        case Event.NEAR:
            sizes = [*shape_of(x), *(g.wrap(loop.inputs[0]) for loop in loops)]
            width = _NEAR_IF_COARSE if g.is_nested or x.dtype.char not in "dD" else _NEAR
            width /= math.prod(python(g, float, size) for size in sizes) + 1
            number = _number((np.abs(x) <= python(g, max, width, _NEAREST)) & (x != 0))
        case Event.TIE:
            number = _number(x - other == 0) - _number(np.isfinite(other))
        case Event.BOUND:
            number = _number(x == pick(np.abs(other) <= THIN, 0, other))
        case Event.ROOT | Event.POLE:
            x = np.abs(x) + np.abs(other) if isinstance(watch.other, Value) else np.abs(x) - other if other else x
            number = _number(x == 0)
        case _:
            number = _number(x == other)
    is_hit = item(g, number > 0)
    if loops and masks.dependencies.ends_loop(watch.node):
        is_hit = is_hit & (g.wrap(loops[0].blocks[0].params[0]) == 0)
    with _noting(g, is_hit):
        counts[counter] = counts[counter] + number
        counts[-1] = 1


@contextmanager
def _noting(g: Emitter, condition: Sym) -> Iterator[None]:
    with g.only_if(condition):
        yield
    g.block.nodes[-1].attrs = CondAttrs(watch=True)


def _number(mask: Any) -> Any:
    return np.sum(mask, dtype=np.int64) if shape_of(mask) else mask.g.converted(mask.g.scalar(mask), np.dtype(np.int64))


def _narrowed(g: Emitter, bound: Any) -> Any:
    """The bound of a thin mask shrinks in a rerun, so that any step leaves it."""
    wide = strong(g, bound)
    if wide.dtype.kind != "f":
        return bound
    narrow = pick(np.abs(wide) <= THIN, np.sign(wide) * np.finfo(wide.dtype).smallest_subnormal, wide)
    if isinstance(type_of(unwrap(bound)), ArrayType):
        return g.spread(narrow, bound.shape)
    return narrow if wide is bound else item(g, narrow)


class _Changing(Excerpt):
    def __init__(self, only: set[Value], inputs: dict[Node, list[Operand]]) -> None:
        super().__init__(only)
        self.inputs = inputs

    def node(self, node: Node) -> Node:
        made = super().node(node)
        made.inputs = self.operands(self.inputs.get(node, node.inputs))
        return made
