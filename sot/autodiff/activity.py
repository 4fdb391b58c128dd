"""Finds the roots that a gradient flows through: those that depend on a leaf, and on which the result depends."""

from __future__ import annotations

import io
from collections.abc import Iterable, Mapping

import numpy as np

from sot.autodiff.region import NotDifferentiable, Region
from sot.graph import Node, ObjectType, Op, Operand, Value
from sot.graph.effects import kind_of, written
from sot.ops.random import GENERATORS

#: These pass a cotangent to every element of their inputs, so they add no zeros to it.
_DENSE = frozenset({Op.CAST, Op.FILL, Op.MATMUL, Op.TRANSPOSE, Op.RESHAPE, Op.BROADCAST, Op.PYTHON})
_CHOOSERS = (np.maximum, np.minimum, np.fmax, np.fmin, min, max)


def _can_vary(operand: Operand) -> bool:
    """Whether it can hold a float. A string can, and to follow it there gives an error in place of a wrong zero."""
    if isinstance(operand, Value) and isinstance(operand.type, ObjectType):
        return not issubclass(operand.type.cls, (*GENERATORS, io.IOBase))
    return isinstance(operand, Value) and kind_of(operand) not in "biumM"


def _hides_floats(node: Node) -> bool:
    """Other integers follow from floats by steps, but these can be turned back into the very same floats."""
    reinterprets = any(node.attrs.get("fn") is each for each in (np.ndarray.view, np.ndarray.getfield, np.frombuffer))
    return reinterprets and not all(map(_can_vary, node.outputs))


def _selects(node: Node) -> bool:
    function = node.attrs.get("ufunc") or node.attrs.get("fn")
    if node.op is Op.UFUNC and node.attrs["ufunc"].nin > 2:
        return True
    dense = node.op in _DENSE or node.op in (Op.UFUNC, Op.REDUCE)
    return not dense or any(function is chooser for chooser in _CHOOSERS)


class Activity:
    def __init__(self, region: Region, leaves: Iterable[Value], result: Operand, shared: Iterable[set[Value]]) -> None:
        self.region = region
        feeds: dict[Value, set[Value]] = {}
        selected: set[Value] = set()
        arms: set[Value] = set()
        for value, merge in region.merges.items():
            if _can_vary(value) and region.same(value) is value:
                feeds[value] = self._roots(merge.feeds)
                selected |= feeds[value]
        for node in region.nodes:
            if not node.blocks:
                sources = self._roots(node.inputs)
                for target in self._roots([*node.outputs, *written(node)]):
                    feeds.setdefault(target, set()).update(sources)
                    selected |= sources if _selects(node) else set()
                    arms |= sources if node.op is Op.WHERE else set()
        for group in shared:
            for root in self._roots(group):
                feeds.setdefault(root, set()).update(group)
        users: dict[Value, set[Value]] = {}
        for target, sources in feeds.items():
            for source in sources:
                users.setdefault(source, set()).add(target)
        varied = _reach(set(leaves), users)
        for node in filter(_hides_floats, region.nodes):
            if varied & self._roots(node.inputs):
                reason = "this reads the bits of floats as integers, through which no gradient can be followed"
                raise NotDifferentiable(reason, "compute with the floats themselves", node.location)
        self._active = varied & _reach(self._roots([result]), feeds)
        self._selected = _reach(selected & self._active, feeds)
        self._arms = _reach(arms & self._active, feeds)

    def _roots(self, operands: Iterable[Operand]) -> set[Value]:
        return {self.region.root(x) for x in operands if _can_vary(x)}

    def __contains__(self, operand: Operand) -> bool:
        return isinstance(operand, Value) and self.region.root(operand) in self._active

    def is_selected_from(self, value: Value) -> bool:
        """Whether parts of the value may have no bearing on the result, and so may be NaN or infinite unnoticed."""
        return self.region.root(value) in self._selected

    def reaches_where(self, value: Value) -> bool:
        return self.region.root(value) in self._arms


def _reach(starts: set[Value], edges: Mapping[Value, set[Value]]) -> set[Value]:
    reached, pending = set(starts), list(starts)
    while pending:
        fresh = edges.get(pending.pop(), set()) - reached
        reached |= fresh
        pending += fresh
    return reached
