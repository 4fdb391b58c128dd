"""Which of the nodes that vary work on stacks, and which run in a loop over the examples.

Stacks pay at a product with a shared matrix and at a call that takes them. Between two such nodes, either all work is
on stacks or all is in one loop, whose temporary arrays stay in the cache.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sot.graph import ArrayType, Node, Op, Operand, Value
from sot.graph.nodes import CALLS, VIEWS, WRITES
from sot.transforms.batching.calls import takes_stacks
from sot.transforms.batching.rules import RULES, is_matrix
from sot.transforms.batching.variance import Variance, is_plain

#: An example with an array of this many elements is worth a kernel of its own, and stacks would only take memory.
_LARGE = 1 << 14


def may_gain(node: Node) -> bool:
    return takes_stacks(node) or (node.op is Op.MATMUL and any(map(is_matrix, node.inputs)))


def is_spread(v: Variance, node: Node) -> bool:
    """Whether it makes the same new arrays for every example, which vary only by what is written to them later."""
    is_new = node.op not in VIEWS | WRITES and not node.blocks and all(map(v.aliases.is_new, node.outputs))
    return is_new and bool(node.outputs) and not any(map(v.varies, node.reads()))


def usual_arm(node: Node) -> int | None:
    """For a branch that does nothing unless it leaves the graph or needs Python: the arm that does nothing."""
    if node.op is Op.COND:
        for k, (usual, other) in enumerate(itertools.permutations(node.blocks)):
            if not usual.nodes and (other.exits or any(each.op in CALLS for each in other.walk())):
                return k
    return None


@dataclass(frozen=True)
class Run:
    nodes: list[Node]
    is_loop: bool
    #: For a loop, the values that are needed after it.
    kept: list[Value]


class Schedule:
    def __init__(self, v: Variance, nodes: Sequence[Node], results: Sequence[Operand], hints: dict[Value, Any]) -> None:
        self.v, self.nodes, self.hints = v, nodes, hints
        self.last_use = {x: k for k, node in enumerate(nodes) for x in node.uses()}
        self.last_use |= {x: len(nodes) for x in results if isinstance(x, Value)}
        self.last_write = {root: k for k, node in enumerate(nodes) for root in v.writes(node)}
        #: These are surely defined, since a node uses them whichever way the code went.
        self.used = {x for node in nodes if not node.blocks for x in node.reads()}
        self.used |= {x for x in results if isinstance(x, Value)}

    def runs(self) -> list[Run]:
        nodes = self.nodes
        has_rule = [self._has_rule(k) for k in range(len(nodes))]
        gains = [has_rule[k] and self._gains(node) for k, node in enumerate(nodes)]
        is_loop = [not any(gains) and any(map(self._is_large, nodes))] * len(nodes)
        for _, start, stop in _spans(gains):
            if not all(has_rule[start:stop]):
                is_loop[start:stop] = [True] * (stop - start)
        while True:
            before = list(is_loop)
            for _, start, stop in filter(lambda span: span[0], _spans(before)):
                end = min(self._end(start, stop), len(nodes))
                is_loop[start:end] = [True] * (end - start)
            if is_loop == before:
                return [Run(list(nodes[a:b]), x, self._kept(a, b) if x else []) for x, a, b in _spans(is_loop)]

    def _gains(self, node: Node) -> bool:
        if node.blocks:
            return self.v.is_in_lockstep(node)
        is_shared = any(is_matrix(x) and not self.v.varies(x) for x in node.inputs)
        return may_gain(node) and (node.op is Op.CALL or is_shared)

    def _is_large(self, node: Node) -> bool:
        kinds = (x.type for x in node.outputs if isinstance(x.type, ArrayType) and node.op not in VIEWS)
        sizes = ([self.hints.get(n, 1) if isinstance(n, Value) else n for n in kind.shape] for kind in kinds)
        return any(math.prod(each) >= _LARGE for each in sizes)

    def _has_rule(self, position: int) -> bool:
        v, node = self.v, self.nodes[position]
        if not all(v.is_stackable(x) for x in (*node.reads(), *node.outputs) if v.varies(x)):
            return False
        if node.blocks:
            return v.is_in_lockstep(node) or self._is_rare(position)
        if not any(map(v.varies, node.reads())):
            return is_spread(v, node)
        return node.op in RULES and RULES[node.op].covers(v, node)

    def _is_rare(self, position: int) -> bool:
        """Whether the loop for a branch can be skipped unless an example takes its other arm."""
        v, node = self.v, self.nodes[position]
        if usual_arm(node) is None or not v.varies(node.inputs[0]):
            return False
        if not all(is_plain(x) and not v.may_be_undefined(x) for x in node.outputs):
            return False
        # The loop copies the outputs, so no write may show that they were other names for something.
        for output in (x for x in node.outputs if self._written_until(x) > position + 1):
            others = (x for each in self.nodes[: position + 1] for x in each.outputs if x is not output)
            if any(self.last_use.get(x, -1) > position and v.roots(x) & v.roots(output) for x in others):
                return False
        return True

    def _kept(self, start: int, stop: int) -> list[Value]:
        return [x for node in self.nodes[start:stop] for x in node.outputs if self.last_use.get(x, -1) >= stop]

    def _written_until(self, value: Value) -> int:
        return max((self.last_write.get(root, -1) + 1 for root in self.v.roots(value)), default=0)

    def _end(self, start: int, stop: int) -> int:
        """How far a loop must go on, so that a copy of what it hands on is as good as the thing itself."""
        v, kept, end = self.v, self._kept(start, stop), stop
        for x in kept:
            if not v.is_stackable(x) or not is_plain(x) or (x not in self.used and v.may_be_undefined(x)):
                end = max(end, self.last_use[x] + 1)
            if (written := self._written_until(x)) > end:
                is_alone = v.aliases.is_new(x) and not any(x in v.roots(other) for other in kept if other is not x)
                end = end if is_alone else written
        return end


def _spans(flags: Sequence[bool]) -> list[tuple[bool, int, int]]:
    """Each stretch of equal flags, with its start and stop."""
    groups = ((flag, list(group)) for flag, group in itertools.groupby(range(len(flags)), flags.__getitem__))
    return [(flag, group[0], group[-1] + 1) for flag, group in groups]
