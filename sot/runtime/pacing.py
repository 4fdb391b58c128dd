"""Notices, within one call, a loop that breaks so often that CPython alone would be quicker."""

from sot.graph.costs import BREAK_COST
from sot.opcodes.decoding.flow import Flow
from sot.opcodes.exits.plans import Plan

#: Breaks are judged in batches of this many. Counting work, and not time, keeps equal calls on equal paths.
_BATCH = 64


class Pacing:
    __slots__ = ("breaks", "interpreted", "work")

    def __init__(self) -> None:
        self.breaks = self.work = 0
        #: The loops, by their headers, that CPython runs for the rest of the call.
        self.interpreted: tuple[tuple[Flow, int], ...] = ()

    def note(self, plan: Plan, work: int) -> None:
        self.breaks += 1
        self.work += work
        if self.breaks == _BATCH:
            if self.work < _BATCH * BREAK_COST:
                places = [place for place, _ in reversed(plan.frames) if not place.hidden]
                around = [(place.flow, loop.header) for place in places for loop in place.flow.around[place.pc]]
                self.interpreted += tuple(loop for loop in around if loop not in self.interpreted)[:1]
            self.breaks = self.work = 0
