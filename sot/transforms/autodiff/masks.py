"""Finds the steps that treat single points apart, where the derivative of the code as written may mean nothing.

In `np.where(x == 0, 1, np.expm1(x) / x)` the arm for 0 is a constant, although the function is not. The same goes for
any test of a value that depends on a leaf, if it can hold at a point and not around it.
"""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sot.graph import Node, Op, Operand, Value
from sot.graph.effects import kind_of
from sot.graph.nodes import VIEWS
from sot.transforms.autodiff.dependencies import Dependencies
from sot.transforms.autodiff.emitter import is_emitted
from sot.transforms.autodiff.replay import Plan
from sot.transforms.autodiff.singularities import (
    CHOOSERS,
    KINKED,
    divisor_of,
    function_name,
    is_square,
    is_steep,
    least_sign,
    pole_of,
)

#: A mask such as `abs(x) < 1e-8` stands for a point if its bound is no larger than this.
THIN = 1e-6

_EQUALITIES = frozenset("equal not_equal eq ne isclose".split())
_ORDERINGS = frozenset("less less_equal greater greater_equal lt le gt ge".split())
#: Functions that test an input against 0, and which.
_SIGNS = {**dict.fromkeys("sign signbit heaviside truth bool not_ logical_not".split(), 0), "copysign": 1}
_KEEP_ZEROS = ("absolute", "fabs", "abs", "negative", "neg")
_MOVES = VIEWS | {Op.CAST, Op.LOAD, Op.GATHER, Op.COMPRESS}
_FLOORS = ("maximum", "fmax", "max", "clip")
_NAN_TESTS = ("isnan", "isfinite")
_SEARCHES = (np.nonzero, np.ndarray.nonzero, np.flatnonzero, np.argwhere, np.where, np.count_nonzero)


class Event(enum.Enum):
    #: `x` equals `other`.
    EQUAL = enum.auto()
    #: The same, more often than `other` has elements, since these are the extremes of `x`.
    TIE = enum.auto()
    #: `x` equals the bound `other`, or is 0 and so in the middle of a thin mask.
    BOUND = enum.auto()
    #: `x` has the magnitude `other`, where a function of it is finite but vertical, so that a zero may meet its slope.
    ROOT = enum.auto()
    #: The same where the function is infinite; or `x` and the value `other` are 0, and have no angle.
    POLE = enum.auto()
    #: A divisor that a mask keeps from 0 is so small that the terms of the derivative cancel.
    NEAR = enum.auto()


@dataclass(frozen=True)
class Watch:
    """Something to count just before a node runs."""

    event: Event
    node: Node
    x: Value
    other: Operand = 0


class Masks:
    def __init__(self, plan: Plan, results: Sequence[Operand]) -> None:
        self.plan, self.region, self.results = plan, plan.region, results
        self.dependencies = Dependencies(plan.region, results)
        self.forward = list(self.region.top.nodes)
        #: Without the steps of an inner gradient, of which its rules take care.
        self.nodes = [node for node in self.region.nodes if not is_emitted(node)]
        self.is_higher = len(self.nodes) < len(self.region.nodes)
        tests = [watch for node in self.nodes if (watch := self._test(node)) and self.dependencies.matters(node)]
        self.has_tests = bool(tests) or any(function_name(node) in CHOOSERS for node in self.nodes)
        tests = [watch for watch in tests if watch.event is not Event.BOUND or self._may_isolate(watch)]
        poles = (watch for node in self.nodes for watch in self._poles(node) if self._is_used(node))
        self.watches = [*tests, *self._quotients(tests), *poles]

    def origin(self, x: Value) -> Value:
        """The root whose zeros these are."""
        while node := self.region.makers.get(x := self.region.root(x)):
            if not (function_name(node) in _KEEP_ZEROS or is_square(node) or node.op in _MOVES):
                break
            x = node.inputs[0]
        return x

    def _varies(self, x: Operand) -> bool:
        return isinstance(x, Value) and kind_of(x) in "fc" and self.region.root(x) in self.plan.activity.varied

    def _is_used(self, node: Node) -> bool:
        """An inner gradient may use a copy of the node."""
        return self.is_higher or node.outputs[0] in self.plan.activity

    # Tests.

    def _test(self, node: Node) -> Watch | None:
        name = function_name(node)
        if name in _EQUALITIES or name in _ORDERINGS:
            x, other = sorted(node.inputs[:2], key=self._varies, reverse=True)
            if not self._varies(x) or x is other or not (isinstance(other, Value) or np.isfinite(float(abs(other)))):
                return None
            return self._equality(node, x, other) if name in _EQUALITIES else Watch(Event.BOUND, node, x, other)
        if name in _FLOORS and self._varies(x := node.inputs[0]) and node.output in self._before_divisors:
            # As in `np.maximum(norm, 1e-12)`.
            is_thin = not isinstance(bound := node.inputs[1], Value) and 0 < bound <= THIN
            return Watch(Event.BOUND, node, x, bound) if is_thin and least_sign(x, self.region) >= 0 else None
        is_truth = name in _SIGNS or (node.op is Op.CAST and kind_of(node.output) == "b") or _is_search(node)
        return Watch(Event.EQUAL, node, x) if is_truth and self._varies(x := node.inputs[_SIGNS.get(name, 0)]) else None

    def _equality(self, node: Node, a: Value, b: Operand) -> Watch:
        for x, other in ((a, b), (b, a)) if self._varies(b) else ():
            maker = self.region.makers.get(self.region.root(other))
            is_extreme = maker and maker.op is Op.REDUCE and maker.ufunc in (np.maximum, np.minimum)
            if maker and is_extreme and self.region.root(maker.inputs[0]) is self.region.root(x):
                return Watch(Event.TIE, node, x, other)
        return Watch(Event.EQUAL, node, a, b)

    def _may_isolate(self, watch: Watch) -> bool:
        """A lone `x > 0` gives the derivative of one side at 0, which is right if there is any."""
        if not isinstance(watch.other, Value) and abs(watch.other) > THIN:
            return False
        origin = self.origin(watch.x)
        return least_sign(watch.x, self.region) >= 0 or self._decisions[origin] > 1 or origin in self._before_divisors

    @cached_property
    def _decisions(self) -> Counter[Value]:
        """How many nodes take a side by each value. At a tie they may not take the same."""
        nodes = (node for node in self.nodes if function_name(node) in _ORDERINGS | KINKED)
        return Counter(self.origin(x) for node in nodes for x in node.inputs if self._varies(x))

    # Quotients and poles.

    @cached_property
    def _divisors(self) -> dict[Node, Operand]:
        return {node: x for node in self.nodes if self._varies(x := divisor_of(node)) and self._is_used(node)}

    @cached_property
    def _before_divisors(self) -> set[Value]:
        return self.dependencies.before(self._divisors.values(), elementwise=True)

    def _quotients(self, tests: list[Watch]) -> Iterator[Watch]:
        """Those that a test or a tiny constant guards beforehand, or whose NaN a test takes out afterwards."""
        if not self._divisors:
            return
        paths = self.dependencies
        guards = [each for each in tests if each.event is not Event.TIE and not paths.ends_loop(each.node)]
        guarded = paths.after((self.origin(each.x) for each in guards), elementwise=True)
        guarded |= paths.after(self.origin(each.x) for each in guards if each.event is Event.EQUAL)
        cleaners = (node for node in self.nodes if _is_nan_test(node) and paths.matters(node))
        cleaned = paths.before((node.inputs[0] for node in cleaners), elementwise=True)
        for node, x in self._divisors.items():
            if node.output in cleaned:
                yield Watch(Event.EQUAL, node, x)
            is_guarded = self.region.root(x) in guarded and least_sign(x, self.region) <= 0
            if node.output in cleaned or is_guarded or self._is_nudged(x):
                yield Watch(Event.NEAR, node, x)
        for each in guards:
            # Inside a thin mask, a branch skips the division altogether.
            is_thin = each.event is Event.BOUND and least_sign(each.x, self.region) >= 0
            if is_thin and self.origin(each.x) in self._before_divisors:
                yield Watch(Event.NEAR, each.node, each.x)

    def _is_nudged(self, x: Value) -> bool:
        """As `x + 1e-20` is. A length plus a constant is meant as it is written."""
        node = self.region.makers.get(x)
        terms = node.inputs if node and function_name(node) == "add" and least_sign(x, self.region) < 0 else ()
        return any(not isinstance(term, Value) and abs(term) <= THIN**2 for term in terms)

    def _poles(self, node: Node) -> Iterator[Watch]:
        """Where an input cannot be negative, 0 is an extreme, so that the gradient 0 is right if there is any."""
        if function_name(node) in ("arctan2", "atan2") and all(map(self._varies, node.inputs)):
            yield Watch(Event.POLE, node, *node.inputs)
        for k, x in enumerate(node.inputs):
            if self._varies(x) and (magnitude := pole_of(node, k, self.region)) is not None:
                is_root = k == 0 and is_steep(node, self.region) and divisor_of(node) is None
                if magnitude or least_sign(x, self.region) < 0 or (is_root and self.is_higher):
                    yield Watch(Event.ROOT if is_root else Event.POLE, node, x, magnitude)


def _is_search(node: Node) -> bool:
    return node.op is Op.CALL and len(node.inputs) == 1 and any(node.fn is each for each in _SEARCHES)


def _is_nan_test(node: Node) -> bool:
    name = function_name(node)
    return name in _NAN_TESTS or (name in _EQUALITIES and node.inputs[0] is node.inputs[1])
