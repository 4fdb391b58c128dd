"""How a call of a gradient function is traced, and a call of `grad` itself."""

import functools
from collections.abc import Sequence

from sot.graph import Exit, ExitKind
from sot.graph.guards import Attribute, Test
from sot.graph.recipes import Recipe
from sot.opcodes.exits.plans import Plan
from sot.ops import GraphBreak
from sot.runtime.grad import Differentiation, Gradient, checked_argnums, grad, left_its_graph, value_and_grad
from sot.variables.models.gradients import Request, trace_gradient
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import Outcome, Structure, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import HANDLERS
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import ConstVar


def _exit_to(result: Recipe) -> Exit:
    return Exit(ExitKind.SIDE, [], Plan(result=result))


class _GradientVar(Structure):
    """A gradient function that traced code has made. Parts: the function, `argnums`, and whether it gives the value."""

    cls = Gradient

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.applied(Gradient, self.items)

    def call(self, tr: Tracer, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
        function, argnums, with_value = (item.resolve(tr) for item in self.items)
        request = Request(argnums.constant(tr), with_value.constant(tr), left_its_graph, _exit_to)
        return trace_gradient(tr, request, function, args, kwargs)


def _trace_call(tr: Tracer, gradient: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    if isinstance(gradient, ObjectVar) and (source := gradient.source):
        function, options = (getattr(gradient.real, name) for name in ("__wrapped__", "_options"))
        tr.guard(Attribute(source, "_options"), Test.EQUALS, options)
        gradient = _GradientVar([tr.wrap(function, Attribute(source, "__wrapped__")), *map(tr.lift, options)])
    return gradient.call(tr, args, kwargs)


def _trace_decorator(with_value: bool, tr: Tracer, fn: Var, argnums: Var | None = None) -> Var:
    several = argnums is not None and argnums.cls in (tuple, list, range)
    given = [x.resolve(tr).constant(tr) for x in tr.items(argnums)] if argnums and several else None
    try:
        positions = checked_argnums(given if several else 0 if argnums is None else argnums.constant(tr))
    except TypeError as error:
        raise GraphBreak(str(error), "name positional arguments by their indices") from None
    return _GradientVar([fn, tr.lift(positions), ConstVar(with_value)])


HANDLERS[Gradient.__call__] = HANDLERS[Differentiation.__call__] = _trace_call
HANDLERS[grad] = functools.partial(_trace_decorator, False)
HANDLERS[value_and_grad] = functools.partial(_trace_decorator, True)
