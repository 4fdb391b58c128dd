"""Decides whether a loop of scalar code can run several iterations at once, one in each lane of a vector.

The wide loop only ever does the easy cases. If a check fails, it leaves memory as it was, and the ordinary loop
takes over from the first of those iterations. So it needs no exits, and gives no warnings.
"""

import enum
import operator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from sot.backends.native import elements
from sot.backends.native.host import places, scalars, tallies
from sot.backends.native.host.lanes import dtype_of
from sot.backends.native.host.lifetimes import is_array, is_object
from sot.backends.native.host.places import Key, Place
from sot.backends.native.host.ranges import Linear, Ranges, function_of
from sot.backends.native.host.tallies import Tally
from sot.backends.native.llvm import engine
from sot.backends.native.scalars import numbers
from sot.graph import Block, Node, Op, Operand, Value
from sot.graph.aliasing import Aliases
from sot.graph.attrs import LoopAttrs
from sot.graph.nodes import PYTHON_CALLS
from sot.graph.types import DTYPES, INT_MAX

_MOST_NODES = 400
#: How many iterations an inner loop is taken to have, and how much quicker the wide loop must promise to be.
_INNER_TRIPS, _LEAST_GAIN = 16, 1.4
_LARGEST_STEP = 2**32


@dataclass(frozen=True, slots=True, kw_only=True)
class TileRows(LoopAttrs):
    """A loop over the rows of a tile, which is short but never empty."""

    first: Value


class Kind(enum.IntEnum):
    """How a value differs between lanes."""

    UNIFORM = 0
    #: An integer that grows by a constant step.
    AFFINE = 1
    WIDE = 2
    #: It depends on what the loop carries, so it is computed lane by lane after everything else.
    SERIAL = 3


class Unsuited(Exception):
    pass


@dataclass
class Spot:
    """An element that the loop loads or stores."""

    place: Place
    #: How each index grows from lane to lane, or None if not by a constant.
    steps: tuple[int, ...] | None
    is_stored: bool = False
    in_inner_loop: bool = False

    @property
    def is_uniform(self) -> bool:
        return self.steps is not None and not any(self.steps)

    @property
    def is_contiguous(self) -> bool:
        return self._moves_by(1)

    @property
    def is_reversed(self) -> bool:
        return self._moves_by(-1)

    def _moves_by(self, elements: int) -> bool:
        layout, axes = self.place.array.array.layout, range(len(self.place.indices))
        return bool(layout.packed) and self.steps == tuple(elements * (axis == layout.order[-1]) for axis in axes)


@dataclass
class Plan:
    loop: Node
    lanes: int = 1
    #: How many of the widest elements a register holds.
    register_lanes: int = 1
    kinds: dict[Value, Kind] = field(default_factory=dict)
    steps: dict[Value, int] = field(default_factory=dict)
    spots: dict[Key, Spot] = field(default_factory=dict)
    accesses: dict[Node, Key] = field(default_factory=dict)
    #: By each of their three nodes.
    tallies: dict[Node, Tally] = field(default_factory=dict)
    #: Arms that the ordinary loop must run.
    refused: set[Block] = field(default_factory=set)
    #: A stored spot and another that only the run can show to be apart.
    tests: list[tuple[Key, Key]] = field(default_factory=list)
    #: Such pairs that move in step, and so are apart in every round if they are before the first.
    early_tests: list[tuple[Key, Key]] = field(default_factory=list)

    def kind(self, *operands: Operand) -> Kind:
        return max((self.kinds.get(x, Kind.UNIFORM) for x in operands if isinstance(x, Value)), default=Kind.UNIFORM)

    def step(self, operand: Operand) -> int:
        return self.steps.get(operand, 0) if isinstance(operand, Value) else 0

    @cached_property
    def is_serial(self) -> bool:
        """Whether any node needs what the loop carries."""
        (body,) = self.loop.blocks
        return any(self.kind(*node.inputs, *node.outputs) is Kind.SERIAL for node in body.walk())


def plan(loop: Node, ranges: Ranges, aliases: Aliases) -> Plan | None:
    """None if the loop cannot be widened, if that would not pay, or if a loop inside it is the better one."""
    (body,) = loop.blocks
    if body.exits or body.results[0] is not True or loop.inputs[0] == INT_MAX:
        return None
    nodes = list(body.walk())
    if len(nodes) > _MOST_NODES or any(is_array(x) or is_object(x) for x in body.params):
        return None
    try:
        found = Planner(loop, ranges, aliases, {}, tallies.find(body, ranges)).finish()
    except Unsuited:
        return None
    inner = (plan(node, ranges, aliases) for node in nodes if node.op is Op.LOOP)
    return None if any(each and not each.is_serial for each in inner) else found


class Planner:
    def __init__(
        self,
        loop: Node,
        ranges: Ranges,
        aliases: Aliases,
        others: dict[Value, int],
        candidates: dict[Node, Tally] | None = None,
    ) -> None:
        """`others` are further indices, each with its step from lane to lane. `candidates` are by their loads."""
        self.candidates = candidates or {}
        self.ranges = ranges
        self.aliases = aliases
        self.plan = Plan(loop)
        (self.body,) = loop.blocks
        self.inside = places.defined_in(self.body) | others.keys()
        self.top = {*others, *self.body.params, *(value for node in self.body.nodes for value in node.outputs)}
        #: Rough cycles for one iteration, as it is and when widened.
        self.narrow_cost, self.wide_cost = 2.0, 0.5
        self.sizes = {1}
        index, *carried = self.body.params
        self.plan.steps = {index: 1, **others}
        self.plan.kinds = dict.fromkeys(self.plan.steps, Kind.AFFINE) | dict.fromkeys(carried, Kind.SERIAL)
        self.block(self.body, 1.0, 1.0, False)
        self.plan.register_lanes = engine.vector_bytes() // max(self.sizes)

    def finish(self) -> Plan:
        plan = self.plan
        has_loops = any(node.op is Op.LOOP for node in self.body.walk())
        # Two vectors at a time hide the latency of a short body, or of what an inner loop carries.
        double = not plan.is_serial and (has_loops or self.narrow_cost < 24)
        plan.lanes = min(plan.register_lanes * (1 + double), 4 if plan.is_serial or plan.tallies else 32)
        if self.narrow_cost < _LEAST_GAIN * self.wide_cost or self.ranges.interval(plan.loop.inputs[0])[1] < plan.lanes:
            raise Unsuited
        if plan.tallies and not any(tallies.is_late(each, self.inside) for each in plan.tallies.values()):
            raise Unsuited
        for key, spot in plan.spots.items():
            if spot.is_stored:
                self.separate(key, spot)
            if any(self.aliases.may_share(spot.place.array, each.place.array) for each in plan.tallies.values()):
                raise Unsuited
        return plan

    def separate(self, key: Key, stored: Spot) -> None:
        """All loads come before all stores, so no lane may store what a later one touches."""
        assert stored.steps is not None
        for other_key, other in self.plan.spots.items():
            if other is stored or not self.aliases.may_share(stored.place.array, other.place.array):
                continue
            laps = places.distance(other.place, stored.place, stored.steps)
            if laps is None and self.in_step(stored, other):
                self.plan.early_tests += [(key, other_key)] * ((other_key, key) not in self.plan.early_tests)
            elif laps is None and other.steps is not None and (other.is_stored or not other.in_inner_loop):
                self.plan.tests += [(key, other_key)] * ((other_key, key) not in self.plan.tests)
            elif laps is None or -self.plan.lanes < laps <= 0:
                raise Unsuited

    def in_step(self, a: Spot, b: Spot) -> bool:
        atoms = {atom for spot in (a, b) for form in spot.place.exact for atom in form.terms}
        alike = a.is_contiguous and b.is_contiguous and a.place.array.array.dtype == b.place.array.array.dtype
        return alike and atoms & self.inside == {self.body.params[0]}

    def block(self, block: Block, narrow: float, wide: float, serial: bool) -> None:
        """`narrow` and `wide` say how often it runs in each form. With `serial`, a serial value decides."""
        for node in block.nodes:
            if node.op is Op.COND:
                self.cond(node, narrow, wide, serial)
                continue
            if node.op in (Op.VIEW, Op.TRANSPOSE):
                continue
            if node.op is Op.LOOP and not serial:
                self.loop(node, narrow, wide)
                continue
            if not serial and self.is_tallied(node):
                cost, share = 1.0, 1.0
            elif node.op in (Op.LOAD, Op.STORE) and not serial:
                cost, share = 1.0, self.access(node, wide > 1)
            else:
                cost, share = self.compute(node)
            self.narrow_cost += cost * narrow
            self.wide_cost += cost * share * wide

    def is_tallied(self, node: Node) -> bool:
        plan = self.plan
        tally = self.candidates.get(node)
        if tally and tally.place.array not in self.inside and plan.kind(*tally.atoms) is Kind.WIDE:
            plan.tallies |= dict.fromkeys((tally.load, tally.update, tally.store), tally)
        if node in plan.tallies and plan.kind(*node.inputs) is Kind.SERIAL:
            raise Unsuited
        return node in plan.tallies

    def compute(self, node: Node) -> tuple[float, float]:
        plan = self.plan
        kind = plan.kind(*node.inputs)
        if kind is Kind.AFFINE:
            step = self.affine_step(node)
            kind = Kind.WIDE if step is None or abs(step) > _LARGEST_STEP else kind
            if step is not None and kind is Kind.AFFINE:
                plan.steps[node.output] = step
        if not scalars.supports(node, 2 if kind is Kind.WIDE else 1):
            raise Unsuited
        plan.kinds.update(dict.fromkeys(node.outputs, kind))
        cost, share = _cost(node)
        if kind is Kind.WIDE:
            # Integers are cheap one by one, and dear to check in a vector.
            share *= 1 + any(dtype_of(value) == np.int64 for value in node.outputs)
            self.sizes.update(min(dtype_of(value).itemsize, 8) for value in node.outputs)
        return cost, share if kind is Kind.WIDE else 1.3 if kind is Kind.SERIAL else 0.2

    def affine_step(self, node: Node) -> int | None:
        """An index or a remainder counts as its operand: where that is out of range, the wide loop gives up."""
        plan, fn = self.plan, function_of(node)
        if any(is_array(x) or is_object(x) or dtype_of(x) != np.int64 for x in (*node.inputs, *node.outputs)):
            return None
        if not node.outputs or (node.op is Op.UFUNC and not (node.as_ufunc.operator and scalars.is_heard(node))):
            return None
        a, b = [0, *node.inputs][-2:]
        if node.op is Op.INDEX or (fn is operator.mod and isinstance(b, Value)):
            return plan.step(a) if plan.kind(b) is Kind.UNIFORM else None
        if node.op is Op.CAST or fn is operator.add:
            return plan.step(a) + plan.step(b)
        if fn in (operator.sub, operator.neg):
            return plan.step(a) - plan.step(b)
        if fn is operator.mul and not (isinstance(a, Value) and isinstance(b, Value)):
            return plan.step(a) * int(b) if isinstance(a, Value) else plan.step(b) * int(a)
        return None

    def form_step(self, form: Linear) -> int:
        return sum(weight * self.plan.step(atom) for atom, weight in form.terms.items())

    def access(self, node: Node, in_inner_loop: bool) -> float:
        plan, place = self.plan, places.of_access(node, self.ranges)
        atoms = [atom for form in place.exact for atom in form.terms]
        dtype, kind = place.array.array.dtype, plan.kind(*atoms)
        if place.array in self.inside or dtype not in DTYPES or plan.kind(*atoms, *node.inputs) is Kind.SERIAL:
            raise Unsuited
        steps = None if kind is Kind.WIDE else tuple(map(self.form_step, place.exact))
        spot = plan.spots.setdefault(place.key, Spot(place, steps))
        plan.accesses[node] = place.key
        spot.in_inner_loop |= in_inner_loop
        if node.op is Op.STORE:
            if not (steps and any(steps)) or any(atom in self.inside and atom not in self.top for atom in atoms):
                raise Unsuited
            spot.is_stored = True
        else:
            plan.kinds[node.output] = Kind.UNIFORM if spot.is_uniform else Kind.WIDE
        if not spot.is_uniform:
            self.sizes.add(min(dtype.itemsize, 8))
        return 0.3 if spot.is_uniform or spot.is_contiguous else 0.5 if spot.is_reversed else 1.5 if steps else 3

    def cond(self, node: Node, narrow: float, wide: float, serial: bool) -> None:
        plan, condition = self.plan, node.inputs[0]
        if any(is_array(x) or is_object(x) for x in node.outputs):
            raise Unsuited
        self.narrow_cost += 2 * narrow
        self.wide_cost += (1 + len(node.outputs)) * wide * (1.3 if plan.kind(condition) is Kind.SERIAL else 0.3)
        for arm in node.blocks:
            if arm.exits or any(inner.op in PYTHON_CALLS for inner in arm.nodes):
                plan.refused.add(arm)
            else:
                self.block(arm, narrow * 0.7, wide, serial or plan.kind(condition) is Kind.SERIAL)
        if all(arm in plan.refused for arm in node.blocks) or (serial and plan.refused & {*node.blocks}):
            raise Unsuited
        for value, *results in zip(node.outputs, *(arm.results for arm in node.blocks if arm not in plan.refused)):
            kind = plan.kind(condition, *results)
            plan.kinds[value] = Kind.WIDE if kind is Kind.AFFINE else kind

    def loop(self, node: Node, narrow: float, wide: float) -> None:
        plan, (body,) = self.plan, node.blocks
        if plan.kind(node.inputs[0]) is not Kind.UNIFORM or body.exits:
            raise Unsuited
        for inner in body.walk():
            self.candidates.pop(inner, None)
        if any(is_array(x) or is_object(x) for x in body.params):
            raise Unsuited
        before = set(plan.kinds)
        plan.kinds.update(dict.fromkeys([*body.params[1:], *node.outputs], Kind.WIDE))
        self.sizes.update(min(dtype_of(value).itemsize, 8) for value in node.outputs)
        # What a loop carries makes it wait for the iteration before, which other lanes need not.
        self.narrow_cost += (2 + 2 * bool(node.outputs)) * narrow * _INNER_TRIPS
        # Lanes that finish early wait for the others.
        waiting = 1 if body.results[0] is True else 1.4
        self.block(body, narrow * _INNER_TRIPS, wide * _INNER_TRIPS * waiting, False)
        if plan.kind(*node.inputs, *body.results, *(plan.kinds.keys() - before)) is Kind.SERIAL:
            raise Unsuited


def _cost(node: Node) -> tuple[float, float]:
    """Rough cycles for one element, and the share of them that it takes in a vector."""
    if node.op is Op.PYTHON:
        return numbers.cost(node)
    if node.op is Op.UFUNC:
        return max(1.0, 2 * elements.cost(node)), 0.3 if elements.cost(node) < 10 or dtype_of(
            node.inputs[0]
        ).kind == "f" else 1.5
    return (0.3, 0.5) if node.op in (Op.CAST, Op.PART) else (1.0, 0.4)
