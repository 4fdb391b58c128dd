"""How a call of a gradient function is traced, and a call of `grad` itself."""

import functools
from collections.abc import Sequence
from typing import Any

from sot.ops import GraphBreak
from sot.runtime.grad import Gradient, ValueAndGradient, checked_argnums, grad, left_its_graph, value_and_grad
from sot.runtime.transformed_inlining import TRACERS, TransformedVar, exit_to
from sot.variables.models.gradients import Request, trace_gradient
from sot.variables.state.base import Outcome, Var
from sot.variables.state.tables import HANDLERS
from sot.variables.state.tracer import Tracer


def _trace_call(
    with_value: bool, tr: Tracer, options: Any, function: Var, args: Sequence[Var], kwargs: dict[str, Var]
) -> Outcome:
    return trace_gradient(tr, Request(options[0], with_value, left_its_graph, exit_to), function, args, kwargs)


def _trace_decorator(cls: type[Gradient], tr: Tracer, fn: Var, argnums: Var | None = None) -> Var:
    several = argnums is not None and argnums.cls in (tuple, list, range)
    given = [x.resolve(tr).constant(tr) for x in tr.items(argnums)] if argnums and several else None
    try:
        positions = checked_argnums(given if several else 0 if argnums is None else argnums.constant(tr))
    except TypeError as error:
        raise GraphBreak(str(error), "name positional arguments by their indices") from None
    return TransformedVar(tr, cls, fn, positions)


for _decorator, _cls in ((grad, Gradient), (value_and_grad, ValueAndGradient)):
    TRACERS[_cls] = functools.partial(_trace_call, _cls is ValueAndGradient)
    HANDLERS[_decorator] = functools.partial(_trace_decorator, _cls)
