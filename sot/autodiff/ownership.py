"""Finds out which roots can be treated as buffers of their own.

A merge hands on a reference, so two roots may be one buffer. That does no harm while nothing is written through one
and then used through the other: the buffer has then only moved, as in `front, back = back, front`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np

from sot.autodiff.region import NotDifferentiable, Region, is_reference
from sot.graph import ArrayType, Block, Node, Op, Operand, Value
from sot.graph.effects import written
from sot.graph.nodes import CALLS

#: The pairs of roots that may share memory at some point of the program.
Pairs = set[frozenset[Value]]


class Ownership:
    def __init__(self, region: Region) -> None:
        self.region = region
        self._sharing: dict[Node, set[Value]] = {}
        self._ever: Pairs = set()
        #: The roots whose memory may be written through another after they were last used.
        self.clobbered: set[Value] = set()
        #: The roots that cannot be treated on their own, each with all that it may share memory with.
        self.shared: dict[Value, set[Value]] = {}
        #: Roots from outside that must share no memory, and the write that needs it.
        self.apart: dict[frozenset[Value], Node] = {}
        if region.writes:
            self._follow(region.top, set())
            arrays = [root for root in region.writes if isinstance(root.type, ArrayType)]
            self.clobbered = {x for root in arrays for x in self._ever_with({root}) if x is not root}
            self._check(region.top, set())

    def _roots(self, operands: Iterable[Operand]) -> set[Value]:
        return {self.region.root(x) for x in operands if is_reference(x)}

    # Forward: what may share memory at each write.

    def _assign(self, pairs: Pairs, sources: Mapping[Value, set[Value]]) -> Pairs:
        """Defines several roots at once, each as sharing memory with its sources."""
        reach = {new: olds | _partners(pairs, olds) for new, olds in sources.items()}
        result = {pair for pair in pairs if pair.isdisjoint(sources)}
        for new, olds in reach.items():
            result.update(frozenset((new, old)) for old in olds if old not in sources)
            result.update(frozenset((new, other)) for other in sources if other is not new and olds & sources[other])
            self._ever.update(frozenset((new, old)) for old in sources[new] if old is not new)
        return result

    def _merge(self, pairs: Pairs, values: list[Value], feeds: list[Operand]) -> Pairs:
        roots = [(value, feed) for value, feed in zip(values, feeds) if self._roots([value]) == {value}]
        return self._assign(pairs, {value: self._roots([feed]) for value, feed in roots})

    def _follow(self, block: Block, pairs: Pairs) -> Pairs:
        for node in block.nodes:
            if node.op is Op.COND:
                arms = [arm for arm in node.blocks if not arm.exits]
                pairs = set().union(*(self._merge(self._follow(a, pairs), node.outputs, a.results) for a in arms))
            elif node.op is Op.LOOP:
                pairs = self._follow_loop(node, pairs)
            else:
                for target in self._roots(written(node)):
                    self._sharing.setdefault(node, set()).update(_partners(pairs, {target}))
                    if not isinstance(target.type, ArrayType):
                        pairs = self._assign(pairs, {target: self._roots(node.inputs)})
                if made := [value for value in node.outputs if self._roots([value]) == {value}]:
                    shared = self._roots(node.inputs) if may_share(node) else set()
                    pairs = self._assign(pairs, dict.fromkeys(made, shared))
        return pairs

    def _follow_loop(self, node: Node, pairs: Pairs) -> Pairs:
        (body,) = node.blocks
        params = body.params[1:]
        pairs = self._merge(pairs, params, node.inputs[1:])
        while not body.exits:
            again = self._merge(self._follow(body, pairs), params, body.results[1:])
            # What an iteration made is out of reach in the next, unless it is carried.
            again = {pair for pair in again if all(x in params or self._outlives(x, node) for x in pair)}
            if again <= pairs:
                break
            pairs = pairs | again
        return self._merge(pairs, node.outputs, list(params))

    def _outlives(self, value: Value, node: Node) -> bool:
        return self.region.is_visible(value, self.region.block_of[node])

    # Backward: whether any of it is used afterwards.

    def _check(self, block: Block, live: set[Value]) -> None:
        region = self.region
        live = live | self._roots(block.results)
        for node in reversed(block.nodes):
            live.difference_update(node.outputs)
            if not node.blocks:
                for target in self._roots(written(node)):
                    self._check_write(node, target, live)
                live |= self._roots(node.inputs)
                continue
            arms = [arm for arm in node.blocks if not arm.exits]
            inner = region.inside(node)[1:]
            used = self._roots(x for each in inner for x in each.inputs)
            used |= self._roots(x for each in (node, *inner) for arm in each.blocks for x in arm.results)
            used = {root for root in used if self._outlives(root, node)}
            changed = self._roots(x for each in inner for x in written(each)) & used
            for arm in arms:
                self._check(arm, live | (used if node.op is Op.LOOP else changed))
            live |= used | self._roots(node.inputs)

    def _check_write(self, node: Node, target: Value, live: set[Value]) -> None:
        sharing = self._sharing[node]
        # Adding to a list does not change what it holds.
        is_array = isinstance(target.type, ArrayType)
        if any(is_array or other.type == target.type for other in sharing & live):
            roots = self._ever_with({target})
            self.shared.update(dict.fromkeys(roots, roots))
            if not all(map(self._can_have_twin, roots)):
                raise NotDifferentiable(
                    "this writes to memory that a list, or the result of a call or a reshape, may also refer to, and "
                    "that is used afterwards",
                    "put a copy in the list, or copy that result",
                    node.location,
                )
        if is_array:
            origins = [x for x in (target, *sharing) if self.region.is_outside(x)]
            others = [x for x in self._ever_with(live) if self.region.is_outside(x) and isinstance(x.type, ArrayType)]
            self.apart.update({frozenset((a, b)): node for a in origins for b in others if a is not b})

    def _can_have_twin(self, root: Value) -> bool:
        if not isinstance(root.type, ArrayType) or root.type.layout.repeated(root.type.shape):
            return False
        return root not in self.region.makers or not may_share(self.region.makers[root])

    def _ever_with(self, roots: set[Value]) -> set[Value]:
        reached = set(roots)
        while more := _partners(self._ever, reached) - reached:
            reached |= more
        return reached


def _partners(pairs: Pairs, roots: set[Value]) -> set[Value]:
    return {other for pair in pairs for one in pair & roots for other in pair if other is not one}


def may_share(node: Node) -> bool:
    """Whether an output that is a root may share memory with an input."""
    if node.op not in CALLS:
        return node.op is Op.RESHAPE
    if not isinstance(node.outputs[0].type, ArrayType):
        return True
    fn, arrays = node.fn, [x.type for x in node.inputs if isinstance(getattr(x, "type", None), ArrayType)]
    computes = (fn is np.einsum and len(arrays) > 1) or (fn is np.diag and all(x.ndim == 1 for x in arrays))
    return not (node.as_call.fresh or computes)
