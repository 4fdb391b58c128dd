"""Where a call goes on after a run has refuted a guess of its trace: from the side exit, or from the start."""

from collections.abc import Callable
from typing import Any

from sot.graph import Exit, ExitKind, Graph
from sot.opcodes.results import Trace

_GRADIENTS = "sot.variables.models.gradients"


def or_from_the_start(take: Callable[[Any], Any], exit: Exit, trace: Trace) -> Callable[[Any], Any]:
    """The exit's taker. A trace cannot begin inside a gradient or an `np.errstate` block, so it goes back if it may."""
    plan, graph, wrong = exit.plan, trace.graph, trace.wrong_guesses
    is_inside = plan.result or plan.effects or any(x.globals.get("__name__") == _GRADIENTS for x, _ in plan.frames)
    if graph is None or wrong is None or exit.kind is not ExitKind.SIDE or not (is_inside or trace.is_loaded):
        return take
    is_loaded = trace.is_loaded

    def take_or_go_back(outcome: Any) -> Any:
        if is_loaded:
            # No probe tells whether a guess was wrong. A new trace will have some.
            wrong.append(exit.index)
        return [] if wrong and is_inside and _has_no_effects(graph) else take(outcome)

    return take_or_go_back


def _has_no_effects(graph: Graph) -> bool:
    from sot.graph.aliasing import Aliases

    is_seen = any(node.has_effect for node in graph.body.walk())
    return not is_seen and Aliases(graph).written.isdisjoint(graph.inputs)
