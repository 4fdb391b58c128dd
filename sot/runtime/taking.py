"""Taking an exit: its writes are replayed, and its recipes make the call's result or the frames that remain."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from sot.backends.signal_handlers import Section, section
from sot.graph.guards import Source
from sot.graph.recipes import Constant, Display
from sot.opcodes.exits.plans import Place, Plan
from sot.runtime.recipe_code import compile_recipe

#: Real frames, outermost first, with their values in the order that `resume` takes.
Stack: TypeAlias = list[tuple[Place, Sequence[Any]]]


def _compile(plan: Plan, positions: Mapping[Source, int]) -> Callable[[Any], Any]:
    stack = Display(list, tuple(Display(tuple, (Constant(place), values)) for place, values in plan.frames))
    return compile_recipe(plan, plan.effects, plan.result or stack, positions)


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
