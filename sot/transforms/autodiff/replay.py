"""Gives the reverse sweep the values that the forward code had.

A value of a loop or a branch is computed again where that is possible, and comes from a tape otherwise. An array
that is written has a working copy, which starts with its last contents and is wound back write by write. So a loop's
tape holds what it carries and what it overwrites, and the function's own arrays stay as it left them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sot.graph import ArrayType, Block, Exit, Node, Op, Operand, ScalarType, Value
from sot.graph.aliasing import is_reference
from sot.graph.effects import written
from sot.graph.nodes import CALLS, next_id
from sot.graph.regions import Region
from sot.ops import Sym
from sot.ops.builder import array_type
from sot.ops.elementwise import broadcast
from sot.transforms.autodiff.activity import Activity
from sot.transforms.autodiff.emitter import Cursor, Emitter
from sot.transforms.autodiff.ownership import Ownership
from sot.transforms.autodiff.tape import keep

_NOT_REPEATED = CALLS | {Op.COND, Op.LOOP, Op.DIM}


class Slope(NamedTuple):
    """Of a value by the array `x`, where that equals `point`."""

    x: Value
    point: Any
    slope: float


@dataclass
class Plan:
    """What all blocks of one differentiation share."""

    region: Region
    ownership: Ownership
    activity: Activity
    #: The exit of the nodes that are added to the forward code.
    abort: Exit
    #: For each loop, how many iterations it ran.
    trips: dict[Node, Operand]
    #: The shadows that the forward code makes.
    twins: dict[Value, Value]
    #: The roots whose cotangents are summed in double precision, although they have less.
    much_used: set[Value]
    #: `transform.pull_back`, for a rule that differentiates a formula or a sequel in turn.
    pull_back: Callable[..., list[Any]]
    #: Where a mask hides a value's slope, and `curves` has found it.
    slopes: dict[Value, Slope] = field(default_factory=dict)
    #: For each root, the time from which its writes must be undone. The sweep is made again if this grows.
    undo_from: dict[Value, int] = field(default_factory=dict)
    #: The nodes to add before each index of each block.
    additions: dict[Block, dict[int, Cursor]] = field(default_factory=dict)
    began: int = field(default_factory=next_id)

    def is_steady(self, x: Operand) -> bool:
        """Whether it holds the same numbers wherever it is read."""
        root = self.region.root(x) if isinstance(x, Value) else None
        return not any(root in each for each in (self.region.writes, self.ownership.clobbered, self.ownership.shared))


class Replay:
    """The forward values of one block, at the point that its reversal has reached."""

    def __init__(self, plan: Plan, g: Emitter, block: Block, cursor: Cursor, parent: Replay | None) -> None:
        self.plan, self.region, self.g = plan, plan.region, g
        self.block, self.cursor, self.parent = block, cursor, parent
        self.outermost: Replay = parent.outermost if parent else self
        #: The time of the last node whose writes still stand.
        self.now = len(self.region.nodes)
        self.values: dict[Value, Any] = {}
        self._copies: dict[tuple[Value, Node], Any] = {}

    def forward(self, index: int) -> Cursor:
        return self.plan.additions.setdefault(self.block, {}).setdefault(index, Cursor(self.plan.abort))

    def home_of(self, value: Value) -> Replay:
        home, replay = self.region.home(value), self
        while replay.block is not home:
            assert replay.parent
            replay = replay.parent
        return replay

    def value(self, operand: Operand) -> Any:
        """A number, or an array whose contents only `read` makes sure of."""
        operand = self.region.same(operand)
        if not isinstance(operand, Value):
            return operand
        home = self.home_of(operand)
        if operand not in home.values:
            with self.g.at(home.cursor):
                home.values[operand] = home._obtain(operand)
        return home.values[operand]

    def read(self, operand: Operand, reader: Node) -> Any:
        """An input or an output of `reader`, as that saw or made it."""
        region = self.region
        if self._is_shared(operand):
            # No working copy can stand for shared memory, so what is read of it goes on a tape.
            if (key := (operand, reader)) not in self._copies:
                index = region.after(reader) if operand in reader.outputs else region.index[reader]
                self._copies[key] = keep(self, index, lambda: self.g.wrap(operand))
            return self._copies[key]
        if is_reference(operand) and (root := region.root(operand)) in region.writes:
            loops = [node for node in region.around(reader, region.home(root)) if node.op is Op.LOOP]
            time = region.start[loops[-1] if loops else reader]
            if time <= region.start[region.writes[root][-1]]:
                self.plan.undo_from[root] = min(time, self.plan.undo_from.get(root, time))
        return self.value(operand)

    def _is_shared(self, operand: Operand) -> bool:
        return is_reference(operand) and self.region.root(operand) in self.plan.ownership.shared

    def _obtain(self, value: Value) -> Any:
        region, g = self.region, self.g
        if self.parent is None:
            root = region.root(value)
            if not isinstance(root.type, ArrayType) or not self._changes(root):
                return g.wrap(value)
        if view := region.views.get(value):
            return g.view_like(view, self.value(view.inputs[0]), self.value)
        if self.parent is None and value not in self.plan.ownership.clobbered:
            return g.copy(g.wrap(value))
        if self.parent and (node := region.makers.get(value)) and self._can_repeat(node):
            return self._repeat(node)[node.outputs.index(value)]
        return keep(self, region.settled(value), lambda: g.wrap(value))

    def _changes(self, root: Value) -> bool:
        return root in self.plan.undo_from or root in self.plan.ownership.clobbered

    def _can_repeat(self, node: Node) -> bool:
        region = self.region
        if node.op in _NOT_REPEATED or any(value in region.writes for value in node.outputs):
            return False
        if any(map(self._is_shared, node.inputs)):
            return False
        writes = (write for x in node.inputs if is_reference(x) for write in region.writes.get(region.root(x), ()))
        return not any(region.start[node] < region.start[write] <= self.now for write in writes)

    def _repeat(self, node: Node) -> list[Any]:
        g, inputs = self.g, [self.read(x, node) for x in node.inputs]
        if node.op is Op.RESHAPE:
            return [g.copy(g.view_like(node, inputs[0], self.value))]
        if node.op is Op.COMPRESS:
            return [inputs[0][inputs[1]]]
        kinds = [g.dense(value.type, self.value) for value in node.outputs]
        outputs = g.add(node.op, inputs, kinds, node.attrs).outputs
        for old, new in zip(node.outputs, outputs):
            if old in g.integers.bounds:
                g.integers.bounds[new] = g.integers.bounds[old]
        return [Sym(g, value) for value in outputs]

    def must_undo(self, node: Node, target: Value) -> bool:
        time = self.plan.undo_from.get(self.region.root(target))
        return time is not None and time <= self.region.start[node] and isinstance(target.type, ArrayType)

    def undo(self, node: Node) -> None:
        """Has the forward code save what a node overwrites, and puts it back into the working copy."""
        g, region = self.g, self.region
        for target in written(node):
            if not self.must_undo(node, target):
                continue
            key = node.inputs[2:]
            keyed_by_itself = any(is_reference(x) and region.root(x) is region.root(target) for x in key)
            op = node.op if node.op in (Op.STORE, Op.SCATTER) and not keyed_by_itself else Op.WRITE
            key = [] if op is Op.WRITE else key
            old = keep(self, region.index[node], lambda: select(g, op, g.wrap(target), [*map(g.wrap, key)]))  # noqa: B023
            g.add(op, [self.value(target), old, *(self.read(x, node) for x in key)], [])


def select(g: Emitter, op: Op, target: Sym, key: list[Any]) -> Sym:
    """What a `store`, a `scatter` or a `write` with this key overwrites."""
    if op is Op.WRITE:
        return target
    if op is Op.STORE:
        return g.emit(Op.LOAD, [target, *key], ScalarType(target.dtype))
    key, leading = broadcast(g, key)
    return g.emit(Op.GATHER, [target, *key], array_type(target.dtype, (*leading, *target.shape[len(key) :])))
