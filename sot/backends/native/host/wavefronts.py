"""Runs a band of rows of a nest at once, where each element waits for its neighbours, as in a sweep or a table.

Each row has a lane, and lags some columns behind the row above, so that every element is computed from the same values
as before.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from sot.backends.native.elements.values import Element, join, parts
from sot.backends.native.host import places, widening
from sot.backends.native.host.nests import Nest
from sot.backends.native.host.places import Key, Place
from sot.backends.native.host.ranges import Ranges
from sot.backends.native.host.wide import Cell, Iterations
from sot.backends.native.host.widening import Plan, Planner, Unsuited
from sot.backends.native.llvm.vectors import Variable, Vec, offset, repeat, where
from sot.graph import Node, Op, Value
from sot.graph.aliasing import Aliases

if TYPE_CHECKING:
    from sot.backends.native.host.function import HostFunction

_MOST_LANES, _MOST_LAG, _FEWEST_ROUNDS = 8, 4, 4
#: For how many rounds what has been stored stays in registers.
_OLDEST = 3
#: Rough cycles that an element waits for the one before it, in the ordinary loop.
_WAIT = 5


class Step(NamedTuple):
    """From one iteration of the nest to another."""

    rows: int
    columns: int


@dataclass
class Front:
    """A `Band`."""

    nest: Nest
    #: For one round, in which lane `r` is `r` rows down and `r * lag` columns back.
    plan: Plan
    lag: int
    #: For a loaded spot, the stored spot that it is, how many rounds ago, and how many lanes up.
    recalled: dict[Key, tuple[Key, int, int]]

    @property
    def start(self) -> int:
        """The first lane's column in the first round."""
        return self.lag * (self.plan.lanes - 1) + max((age for _, age, _ in self.recalled.values()), default=0)

    def height(self, rows: Vec, width: Vec) -> tuple[Vec, Vec]:
        is_worthwhile = (rows >= self.plan.lanes) & (width > 2 * self.start + _FEWEST_ROUNDS)
        return where(is_worthwhile, rows.like(self.plan.lanes), 1), is_worthwhile

    def advance(self, host: HostFunction, top: Vec, height: Vec, column: Variable, width: Vec) -> None:
        f, after = host.f, host.f.fresh("behind")
        past: dict[tuple[Key, int], Cell] = {}
        for key, oldest, _ in self.recalled.values():
            for age in (age for age in range(1, oldest + 1) if (key, age) not in past):
                past[key, age] = Cell(_Round(host, self, after, column.get() - age, {}).contents(top, key))
        with repeat(f, lambda: (column.get() < width).text):
            (now := _Round(host, self, after, column.get(), past)).write(top, [])
            for (key, age), cell in sorted(past.items(), key=lambda item: -item[0][1]):
                cell.set(past[key, age - 1].get() if age > 1 else now.held[key][0].get())
            column.set(column.get() + 1)
        f.do(f"br label %{after}")
        f.start(after)


def plan(nest: Nest, ranges: Ranges, aliases: Aliases) -> Front:
    stored = nest.stored
    steps = {
        (place.key, key): step
        for key, target in stored.items()
        for place in nest.touched
        if aliases.may_share(place.array, target.array) and (step := _step(place, target, nest))
    }
    if not any(step.rows == 0 and step.columns for step in steps.values()) or widening.plan(
        nest.inner, ranges, aliases
    ):
        raise Unsuited
    # An earlier row must touch an element in an earlier round.
    lag = max([0, *(-step.columns // step.rows + 1 for step in steps.values() if step.rows)])
    planner = Planner(Node(Op.LOOP, [], [], blocks=[nest.body]), ranges, aliases, {nest.column: -lag})
    if lag > _MOST_LAG or planner.wide_cost > planner.narrow_cost + _WAIT:
        raise Unsuited
    planner.plan.lanes = lanes = min(2 * planner.plan.register_lanes, _MOST_LANES)
    recalled = {}
    for (loaded, key), step in steps.items():
        age, is_only = -step.columns - lag * step.rows, sum(other[0] is key[0] for other in stored) == 1
        if is_only and 0 < age <= _OLDEST and -lanes < step.rows <= 0:
            recalled[loaded] = key, age, -step.rows
    return Front(nest, planner.plan, lag, recalled)


def _step(place: Place, stored: Place, nest: Nest) -> Step | None:
    """To the one iteration that stores the element that is now at `place`. None if there is none."""
    if place.array is not stored.array:
        raise Unsuited
    found, meets = dict[Value, int](), True
    for own, form in zip(place.exact, stored.exact):
        gap, moving = own.plus(form, -1), form.terms.keys() & nest.inside
        if gap.terms or len(moving) > 1:
            raise Unsuited
        if moving:
            (index,) = moving
            meets &= found.setdefault(index, gap.offset // form.terms[index]) * form.terms[index] == gap.offset
        else:
            meets &= not gap.offset
    if found.keys() != {nest.row, nest.column}:
        raise Unsuited
    return Step(found[nest.row], found[nest.column]) if meets else None


class _Round(Iterations):
    """It takes from registers what it can, since the elements of its lanes lie far apart in memory."""

    def __init__(
        self, host: HostFunction, front: Front, escape: str, column: Vec, past: dict[tuple[Key, int], Cell]
    ) -> None:
        super().__init__(host, front.plan, escape)
        self.front, self.past = front, past
        self.values[front.nest.column] = column
        self.loaded: dict[Key, Element] = {}

    def contents(self, top: Vec, key: Key) -> Element:
        self.values[self.body.params[0]] = top
        self._locate(key, check=True)
        return self._load(key)

    def _access(self, node: Node, mask: Vec | None) -> None:
        super()._access(node, mask)
        key = self.plan.accesses[node]
        if node.op is Op.LOAD and mask is None and key not in self.held:
            self.loaded[key] = self.values[node.output]

    def _load(self, key: Key) -> Element:
        spot = self.plan.spots[key]
        if key in self.front.recalled:
            stored, age, up = self.front.recalled[key]
            return self._shifted(key, self.past[stored, age].get(), -up)
        for other, value in self.loaded.items() if not (spot.is_uniform or spot.is_contiguous) else ():
            laps = places.distance(spot.place, self.plan.spots[other].place, spot.steps or ())
            if laps is not None and abs(laps) < self.lanes:
                return self._shifted(key, value, int(laps))
        return super()._load(key)

    def _shifted(self, key: Key, known: Element, shift: int) -> Element:
        """Lane `r` of the spot is lane `r + shift` of what is known, if there is such a lane."""
        spot, lanes = self.plan.spots[key], range(self.lanes)
        pieces = [x.shuffle([min(max(lane + shift, 0), lanes[-1]) for lane in lanes]) for x in parts(known)]
        for lane in (lane for lane in lanes if lane + shift not in lanes):
            single = self._read(spot, offset(self.pointers[key], self._stride(spot) * lane), 1)
            pieces = [x.let(f"insertelement {x}, {part}, i32 {lane}") for x, part in zip(pieces, parts(single))]
        return join(pieces)
