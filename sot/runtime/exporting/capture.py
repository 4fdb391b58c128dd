"""Traces a function for export, and refuses whatever a graph alone does not do."""

from collections.abc import Callable
from typing import Any

import numpy as np

from sot.graph import ExitKind, Graph
from sot.graph.nodes import users_line
from sot.graph.types import is_number
from sot.graph.verifier import verify
from sot.onnx import ExportError
from sot.onnx.interface import Interface
from sot.onnx.static_checks import failing, require_dynamic, require_no_broadcast
from sot.opcodes.starts import Call, location_of
from sot.runtime import settings
from sot.runtime.errors import hint_for_transform
from sot.runtime.exporting.arguments import Arguments, innermost
from sot.runtime.exporting.initializers import fixed_inputs, spelling
from sot.runtime.exporting.results import Results
from sot.runtime.exporting.tracer import ExportTracer
from sot.runtime.tracing import trace

_BIND = "; a number argument is an input of the model, so to fix one, bind it with a lambda or functools.partial"


def capture(fn: Callable[..., Any], arguments: Arguments) -> tuple[Graph, Interface]:
    """The graph for the least size of dynamic axes that has one: `x.mean()` is lowered only if `x` has a row."""
    for least_size in (0, 1, 2) if arguments.sizes else (0,):
        graph, tr = _trace(fn, arguments, least_size)
        examples = tr.g.examples.inputs
        numbers = {each.value: examples[each.value] for each in tr.model_inputs if is_number(examples[each.value])}
        # An axis of size 1 was traced as a longer one, and may only fit as it was given.
        for tried in (
            arguments.sizes,
            arguments.sizes | {n: 1 for n, size in arguments.given_sizes.items() if size == 1},
        ):
            if (node := failing(graph, tr.model_inputs, tried, numbers)) is None:
                require_no_broadcast(graph, tr.model_inputs, arguments.given_sizes, numbers)
                require_dynamic(graph, tr.model_inputs, tried, numbers)
                return graph, _interface(fn, arguments, graph, tr)
    sizes = " and ".join(f"{label} = {size}" for label, size in arguments.sizes.items())
    raise ExportError(
        f"this raises for the example, or fixes a size that the model leaves open{f' ({sizes})' * bool(sizes)}",
        node.location if node else None,
        "call the function on the example to see",
    )


def _trace(fn: Callable[..., Any], arguments: Arguments, least_size: int) -> tuple[Graph, ExportTracer]:
    attempts: list[ExportTracer] = []

    def start(*details: Any) -> ExportTracer:
        attempts[:] = [ExportTracer(arguments.inputs, least_size, *details)]
        return attempts[0]

    traced = trace(getattr(fn, "__name__", type(fn).__name__), Call(fn, ()), arguments.values, set(), start)
    for cause in traced.causes:
        numbers = any(type(each.example) is not np.ndarray for each in arguments.inputs)
        hint = hint_for_transform(cause.hint, "exported").replace("jitted", "exported")
        if "needs the value" in cause.reason:
            hint = "a model learns its inputs and dynamic sizes only when it runs" + _BIND * numbers
        inside = f" (in {cause.library.filename}:{cause.library.lineno})" if cause.library else ""
        raise ExportError(f"a graph break: {cause.reason}{inside}", users_line(cause.location), hint)
    assert traced.graph
    if settings.raise_faults:
        verify(traced.graph)
    return traced.graph, attempts[0]


def _interface(fn: Callable[..., Any], arguments: Arguments, graph: Graph, tr: ExportTracer) -> Interface:
    last = graph.body.nodes[-1]
    last.location = last.location or location_of(Call(innermost(fn), ()))
    if last.exit is None or last.exit.kind is not ExitKind.RETURN:
        raise ExportError("the function raises on every path", last.location)
    # The other effects, such as counting the hits of a cache, mean nothing to a model.
    if last.exit.plan.effects and tr.changes:
        source, location = next(iter(tr.changes.items()))
        hint = "a model only computes its outputs: return the value instead"
        raise ExportError(f"a Python effect: this changes {spelling(source, arguments.values)}", location, hint)
    outputs = Results(tr, last.exit, arguments.values, last.location).outputs()
    return Interface(tr.model_inputs, fixed_inputs(tr, arguments.values), outputs, tr.least_size)
