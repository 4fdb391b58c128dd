"""Which roots depend on which in any way: by a slope as in `activity`, or through a test, an index or a size."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from sot.graph import Node, Op, Operand, Value
from sot.graph.effects import kind_of, written
from sot.graph.merges import closure, inverted
from sot.graph.nodes import CALLS
from sot.graph.regions import Region
from sot.transforms.autodiff.activity import is_straight_through, sources_of
from sot.transforms.autodiff.custom import CustomRule
from sot.transforms.autodiff.emitter import is_emitted

Edges = dict[Value, set[Value]]


class Dependencies:
    def __init__(self, region: Region, results: Iterable[Operand]) -> None:
        self.region, self.results = region, results

    def before(self, operands: Iterable[Operand], *, elementwise: bool = False) -> set[Value]:
        """All that these depend on; with `elementwise`, other than through reductions, products and calls."""
        return closure(self._roots(operands), (self._elementwise_feeds if elementwise else self._feeds).get)

    def after(self, operands: Iterable[Operand], *, elementwise: bool = False) -> set[Value]:
        return closure(self._roots(operands), (inverted(self._elementwise_feeds if elementwise else self._feeds)).get)

    def matters(self, node: Node) -> bool:
        """To the result, as a test that only leads to an exception or a print does not."""
        return not self._needed.isdisjoint(node.outputs)

    def ends_loop(self, node: Node) -> bool:
        """Such a test holds in the end for ordinary data too, as that of convergence does."""
        return kind_of(node.outputs[0]) == "b" and node.outputs[0] in self._loop_ends

    @cached_property
    def _needed(self) -> set[Value]:
        return self.before(self.results)

    @cached_property
    def _loop_ends(self) -> set[Value]:
        goes_on = (x for node in self.region.nodes if node.op is Op.LOOP for x in node.blocks[0].results[:1])
        return closure(self._roots(goes_on), {x: feeds for x, feeds in self._feeds.items() if kind_of(x) == "b"}.get)

    @cached_property
    def _feeds(self) -> Edges:
        return self._edges(self.region.nodes)

    @cached_property
    def _elementwise_feeds(self) -> Edges:
        return self._edges(x for x in self.region.nodes if x.op not in (*CALLS, Op.REDUCE, Op.SCAN, Op.MATMUL))

    def _edges(self, nodes: Iterable[Node]) -> Edges:
        region = self.region
        feeds = {value: self._roots(merge.feeds) for value, merge in region.merges.items()}
        for node in nodes:
            if node.blocks:
                targets = [x for each in region.inside(node) for x in written(each)]
                sources = node.inputs[:1] + (node.blocks[0].results[:1] if node.op is Op.LOOP else [])
                sources = [] if any(block.exits for block in node.blocks) else sources
            else:
                has_surrogate = (is_straight_through(node) and not is_emitted(node)) or isinstance(node.fn, CustomRule)
                targets, sources = written(node), sources_of(node) if has_surrogate else [*node.reads()]
            for target in self._roots([*(x for x in node.outputs if region.same(x) is x), *targets]):
                feeds.setdefault(target, set()).update(self._roots(sources))
        return feeds

    def _roots(self, operands: Iterable[Operand]) -> set[Value]:
        return {self.region.root(x) for x in operands if isinstance(x, Value)}
