"""Finds the roots that a gradient flows through: those that depend on a leaf, and on which the result depends."""

from __future__ import annotations

import io
from collections.abc import Iterable

import numpy as np

from sot.graph import Node, ObjectType, Operand, Value
from sot.graph.attrs import ChoiceAttrs
from sot.graph.effects import kind_of, written
from sot.graph.merges import closure, inverted
from sot.graph.regions import Region
from sot.ops.random import GENERATORS
from sot.transforms.autodiff.custom import CustomRule
from sot.transforms.autodiff.refusals import NotDifferentiable
from sot.transforms.autodiff.singularities import is_steep


def _can_vary(operand: Operand) -> bool:
    """Whether it can hold a float. A string can, and to follow it there gives an error in place of a wrong zero."""
    if isinstance(operand, Value) and isinstance(operand.type, ObjectType):
        return not issubclass(operand.type.cls, (*GENERATORS, io.IOBase))
    return isinstance(operand, Value) and kind_of(operand) not in "biumM"


def _hides_floats(node: Node) -> bool:
    """Other integers follow from floats by steps, but these can be turned back into the very same floats."""
    reinterprets = any(node.fn is each for each in (np.ndarray.view, np.ndarray.getfield, np.frombuffer))
    return reinterprets and not all(map(_can_vary, node.outputs))


def is_straight_through(node: Node) -> bool:
    return isinstance(node.attrs, ChoiceAttrs) and node.attrs.straight_through


def sources_of(node: Node) -> list[Operand]:
    """The inputs that a derivative may come from."""
    if isinstance(node.fn, CustomRule):
        return node.fn.sources(node)
    return node.inputs[2:] if is_straight_through(node) else node.inputs


class Activity:
    def __init__(
        self, region: Region, leaves: Iterable[Value], results: list[Operand], shared: Iterable[set[Value]], steep: bool
    ) -> None:
        """With `steep`, the cotangents of the results may be infinite."""
        self.region, self.leaves = region, set(leaves)
        #: The roots that each is computed from.
        self.feeds: dict[Value, set[Value]] = {}
        feeds = self.feeds
        below_steep: dict[Value, set[Value]] = {}
        for value, merge in region.merges.items():
            if _can_vary(value) and region.same(value) is value:
                feeds[value] = self._roots(merge.feeds)
        for node in region.nodes:
            if not node.blocks:
                sources = self._roots(sources_of(node))
                for target in self._roots([*node.outputs, *written(node)]):
                    feeds.setdefault(target, set()).update(sources)
                    # What a zero kept out of a gradient comes back in the derivative of that gradient.
                    if is_steep(node, region) or (is_straight_through(node) and isinstance(node.inputs[0], Value)):
                        below_steep[target] = sources
        for group in shared:
            for root in self._roots(group):
                feeds.setdefault(root, set()).update(group)
        #: The roots that depend on a leaf, whether or not the result depends on them by a slope.
        self.varied = varied = closure(self.leaves, inverted(feeds).get)
        for node in filter(_hides_floats, region.nodes):
            if varied & self._roots(node.inputs):
                reason = "this reads the bits of floats as integers, through which no gradient can be followed"
                raise NotDifferentiable(reason, "compute with the floats themselves", node.location)
        #: Those that the derivative flows through.
        self.roots = varied & closure(self._roots(results), feeds.get)
        starts = [x for target, sources in below_steep.items() if target in self.roots for x in sources]
        self._steep = self.roots if steep else closure(starts, feeds.get)

    def _roots(self, operands: Iterable[Operand]) -> set[Value]:
        return {self.region.root(x) for x in operands if _can_vary(x)}

    def __contains__(self, operand: Operand) -> bool:
        return isinstance(operand, Value) and self.region.root(operand) in self.roots

    def is_below_steep(self, value: Value) -> bool:
        """Whether the value's cotangent may be infinite although the result is finite."""
        return self.region.root(value) in self._steep
