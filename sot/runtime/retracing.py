"""Where a call goes on after a run has refuted a guess of its trace: from the side exit, or from the start."""

from collections.abc import Callable
from typing import Any

from sot.graph import Exit, ExitKind, Graph
from sot.graph.aliasing import Aliases
from sot.opcodes.results import Trace
from sot.variables.models import gradients


def or_from_the_start(take: Callable[[Any], Any], exit: Exit, trace: Trace) -> Callable[[Any], Any]:
    """The exit's taker. A trace cannot begin inside a gradient or an `np.errstate` block, so it goes back if it may."""
    plan, graph, wrong = exit.plan, trace.graph, trace.wrong_guesses
    is_inside = plan.result or plan.effects or any(place.globals is vars(gradients) for place, _ in plan.frames)
    if graph is None or wrong is None or exit.kind is not ExitKind.SIDE or not is_inside:
        return take
    return lambda outcome: [] if wrong and _has_no_effects(graph) else take(outcome)


def _has_no_effects(graph: Graph) -> bool:
    is_seen = any(node.has_effect for node in graph.body.walk())
    return not is_seen and Aliases(graph).written.isdisjoint(graph.inputs)
