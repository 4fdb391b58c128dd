"""Settles a mask while tracing, where it belongs to an element-wise function of one array and of constants.

The slope of `np.where(x == 0, 1, np.expm1(x) / x)` at 0 is one number. With that in the graph, an array with many
zeros costs no more than any other.
"""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from sot.graph import ArrayType, Node, Op, Value
from sot.graph.effects import kind_of
from sot.ops.silencing import silence
from sot.transforms.autodiff.activity import is_straight_through
from sot.transforms.autodiff.extrapolation import EPS, STEPS, Estimate, extrapolate
from sot.transforms.autodiff.masks import Event, Masks, Watch
from sot.transforms.autodiff.replay import Slope
from sot.transforms.autodiff.singularities import function_name

_CLOSEST = np.array([1e-50, 1e-100])
_LINEAR = ("add", "sub", "subtract", "neg", "negative")
_PRODUCTS = ("mul", "multiply", "divide", "truediv")


def settle_curves(masks: Masks) -> None:
    """Replaces watches by slopes in the plan."""
    tests = (each for each in masks.watches if each.event is Event.EQUAL and not isinstance(each.other, Value))
    for x, point in dict.fromkeys((each.x, each.other) for each in tests):
        if isinstance(x.type, ArrayType) and x.type.ndim and kind_of(x) == "f" and masks.plan.is_steady(x):
            with silence():
                _Curve(masks, x, point).settle()


class _Curve:
    def __init__(self, masks: Masks, x: Value, point: Any) -> None:
        self.masks, self.region, self.x, self.point = masks, masks.region, x, point
        self.steps = np.array([STEPS, np.negative(STEPS)]) * max(abs(float(point)), 1)
        #: All that follows from `x` alone: at the point, at the `_CLOSEST` steps from it, and at the others.
        self.samples: dict[Value, Any] = {x: np.concatenate([[0], _CLOSEST, *self.steps]) + point}
        self.nodes = dict.fromkeys(filter(self._evaluate, masks.nodes))
        self.watches = [each for each in masks.watches if each.node in self.nodes and self._is_of_point(each)]

    def _evaluate(self, node: Node) -> bool:
        values = [x for x in node.inputs if isinstance(x, Value)]
        is_plain = node.op in (Op.UFUNC, Op.WHERE) and len(node.outputs) == 1 and not is_straight_through(node)
        if not (is_plain and values and all(x in self.samples for x in values)):
            return False
        if kind_of(node.output) not in "bf" or not self.masks.plan.is_steady(node.output):
            return False
        function = node.ufunc or np.where
        self.samples[node.output] = function(*(self.samples[x] if isinstance(x, Value) else x for x in node.inputs))
        return True

    def _is_of_point(self, watch: Watch) -> bool:
        """Whether it counts this point and no other."""
        is_at_zero = self.point == 0 and self.masks.origin(watch.x) is self.masks.origin(self.x)
        is_exact = watch.event in (Event.EQUAL, Event.ROOT, Event.POLE) and not isinstance(watch.other, Value)
        return is_exact and (watch.x is self.x or is_at_zero) and watch.other == self.point

    def settle(self) -> None:
        masks, others = self.masks, [node for node in self.region.nodes if node not in self.nodes]
        operands = (x for node in others for x in itertools.chain(node.inputs, *(b.results for b in node.blocks)))
        used = {x for x in operands if isinstance(x, Value) and x in self.samples}
        ends = used & masks.dependencies.after(each.node.output for each in self.watches)
        slopes = {y: Slope(self.x, self.point, slope) for y in ends if (slope := self._slope(y)) is not None}
        if len(slopes) == len(ends) and ends.isdisjoint(masks.plan.slopes):
            masks.plan.slopes.update(slopes)
        elif not (ends == used and len(ends) == 1 and self._decides_result(next(iter(ends)), others)):
            return
        masks.watches = [each for each in masks.watches if each not in self.watches]

    def _differences(self, y: Value) -> Estimate:
        rises = self.samples[y][3:].reshape(self.steps.shape) - self.samples[y][0]
        return extrapolate((rises / self.steps)[..., None], 1e-10)

    def _slope(self, y: Value) -> float | None:
        """None unless it is smooth at the point."""
        if kind_of(y) != "f":
            return None
        found = self._differences(y)
        return float(found.limit[0] * (abs(found.limit[0]) > EPS)) if found.is_settled[0] else None

    def _decides_result(self, y: Value, others: list[Node]) -> bool:
        """Whether the result has no derivative: the curve has none, is a leaf's, and is only scaled and summed."""
        after = self.masks.dependencies.after([y])

        def is_linear(node: Node) -> bool:
            places = [k for k, x in enumerate(node.inputs) if isinstance(x, Value) and self.region.root(x) in after]
            name, is_sum = function_name(node), node.op is Op.REDUCE and node.ufunc is np.add
            is_scaled = name in _PRODUCTS and (places == [0] or (places == [1] and name.startswith("mul")))
            return not places or is_sum or is_scaled or name in _LINEAR or node.op is Op.CAST

        is_of_leaf = self.x in self.masks.plan.activity.leaves and kind_of(y) == "f"
        return is_of_leaf and self._is_vertical(y) and all(map(is_linear, others))

    def _is_vertical(self, y: Value) -> bool:
        """Whether its slope keeps growing however small the step, as at a jump or a pole, or in `x * log(x)`."""
        near, nearer = np.abs(self.samples[y][1:3] - self.samples[y][0]) / _CLOSEST
        # Digits that cancel look the same there, but then the larger steps have no such trend.
        return bool(nearer > 1.5 * near > 0 and self._differences(y).trend[0] > 0.98)
