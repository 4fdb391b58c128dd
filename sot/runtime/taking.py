"""Taking an exit: its writes are replayed, and its recipes make the call's result or the frames that remain."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from sot.backends.signal_handlers import Section, section
from sot.graph.guards import Source
from sot.graph.recipes import Call, Constant, Display
from sot.opcodes.exits.plans import Place, Plan
from sot.runtime.recipe_code import compile_recipe

#: Real frames, outermost first, with their values in the order that `resume` takes.
Stack: TypeAlias = list[tuple[Place, Sequence[Any]]]


class Left(NamedTuple):
    #: Empty if CPython starts from where the graph did.
    stack: Stack
    #: What the loops around a break had done.
    work: int


def _left(stack: Stack, indices: Sequence[int], works: Sequence[int]) -> Left:
    return Left(stack, sum(map(operator.mul, indices, works)))


def _compile(plan: Plan, positions: Mapping[Source, int]) -> Callable[[Any], Any]:
    stack = Display(list, tuple(Display(tuple, (Constant(place), values)) for place, values in plan.frames))
    indices, works = tuple(index for index, _ in plan.progress), [pace.work for _, pace in plan.progress]
    result = plan.result or Call(_left, (stack, Display(tuple, indices), Constant(works)))
    return compile_recipe(plan, plan.effects, result, positions)


def taker(plan: Plan, positions: Mapping[Source, int]) -> Callable[[Any], Any]:
    """`positions` says where the context, which ends an outcome, holds the plan's sources.

    Most exits are never taken, so one that gives no result is compiled only when it is.
    """
    if plan.result:
        return plan.shortcut or _compile(plan, positions)
    compiled = None

    @section(Section.LEAVING)
    def take(outcome: Any) -> Any:
        nonlocal compiled
        compiled = compiled or _compile(plan, positions)
        return compiled(outcome)

    return take
