"""Exchanges the loops of a band whose rows all add to the same elements, so that those stay in registers meanwhile.

In `out[j] += w[k] * x[k, j]` each element still gets its terms in the order of `k`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from sot.backends.native.host import widening
from sot.backends.native.host.nests import Nest
from sot.backends.native.host.ranges import Ranges
from sot.backends.native.host.wide import Iterations
from sot.backends.native.host.widening import Planner, TileRows, Unsuited
from sot.backends.native.llvm.vectors import Variable, Vec, repeat
from sot.graph import INT, Block, Node, Op, Value
from sot.graph.aliasing import Aliases

if TYPE_CHECKING:
    from sot.backends.native.host.function import HostFunction

#: More rows would be more streams than the cache can follow.
_HEIGHT = 24


class Tiles:
    """A `Band`."""

    lag = start = 0

    def __init__(self, nest: Nest, ranges: Ranges, aliases: Aliases) -> None:
        for key, stored in nest.stored.items():
            if {atom for form in stored.exact for atom in form.terms} & nest.inside != {nest.column}:
                raise Unsuited
            if any(place.key != key and aliases.may_share(place.array, stored.array) for place in nest.touched):
                raise Unsuited
        if not nest.stored or not widening.plan(nest.inner, ranges, aliases):
            raise Unsuited
        self.nest, self.top, self.bottom = nest, Value(INT), Value(INT)
        rows = Node(Op.LOOP, [self.bottom], [], TileRows(first=self.top), [nest.body])
        columns = Node(Op.LOOP, nest.inner.inputs, [], blocks=[Block([nest.column], [rows], [True])])
        self.plan = Planner(columns, ranges, aliases, {}).finish()
        # Elements that must be fetched one by one cost far more than the stores that would be saved.
        if not all(spot.is_uniform or spot.is_contiguous or spot.is_reversed for spot in self.plan.spots.values()):
            raise Unsuited

    def height(self, rows: Vec, width: Vec) -> tuple[Vec, Vec]:
        return rows.intrinsic("smin", _HEIGHT), width >= self.plan.lanes

    def advance(self, host: HostFunction, top: Vec, height: Vec, column: Variable, width: Vec) -> None:
        f, after = host.f, host.f.fresh("tiled")
        host.define(self.top, top.text)
        host.define(self.bottom, (top + height).text)
        with repeat(f, lambda: (column.get() <= width - self.plan.lanes).text):
            Iterations(host, self.plan, after).write(column.get(), [])
            column.set(column.get() + self.plan.lanes)
        f.do(f"br label %{after}")
        f.start(after)
