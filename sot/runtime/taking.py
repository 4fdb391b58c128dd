"""Taking an exit: its writes are replayed, and its recipes make the call's result or the frames that remain."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from sot.backends.signal_handlers import Section, section
from sot.graph.guards import Source
from sot.opcodes.exits.plans import Place, Plan
from sot.variables.state.rebuild import Run

#: Real frames, outermost first, with their values in the order that `resume` takes.
Stack: TypeAlias = list[tuple[Place, Sequence[Any]]]


class Left(NamedTuple):
    #: Empty if CPython starts from where the graph did.
    stack: Stack
    #: What the loops around a break had done.
    work: int


def taker(plan: Plan, positions: Mapping[Source, int]) -> Callable[[Any], Any]:
    """`positions` says where the context, which ends an outcome, holds the plan's sources."""
    # With one index alone it would give no tuple.
    load = operator.itemgetter(*map(positions.__getitem__, plan.sources), 0) if plan.sources else None
    effects, result = plan.effects, plan.result

    @section(Section.LEAVING)
    def take(outcome: Any) -> Any:
        run = Run(outcome, load(outcome[-1]) if load else ())
        for effect in effects:
            effect(run)
        if result:
            return result(run)
        stack: Stack = [(place, [make(run) for make in recipes]) for place, recipes in plan.frames]
        return Left(stack, sum([index(run) * pace.work for index, pace in plan.progress]))

    return plan.shortcut or take
