"""How the derivatives are traced: calls of the functions that `grad` and its like return, and of those themselves."""

import functools
from collections.abc import Sequence
from typing import Any

from sot.graph.guards import Test
from sot.ops import GraphBreak
from sot.runtime.declarations import Custom, CustomJvp, CustomVjp, custom_jvp, custom_vjp, stop_gradient
from sot.runtime.derivatives import Hessian, Jacobian, Jvp, Pull, Pullback, Vjp, hessian, jacobian, jvp, vjp
from sot.runtime.grad import (
    Derivative,
    Gradient,
    ValueAndGradient,
    checked_argnums,
    grad,
    left_its_graph,
    value_and_grad,
)
from sot.runtime.transformed_inlining import TRACERS, TransformedVar, exit_to
from sot.variables.containers.sequences import TupleVar
from sot.variables.models.gradients import Job, Request, ValueJob, trace_job
from sot.variables.objects.attributes import get_attr, set_attr
from sot.variables.objects.instances import ObjectVar, new_object
from sot.variables.state.base import Outcome, Var, expect
from sot.variables.state.tables import HANDLERS, traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.constants import NONE

Args = Sequence[Var]
Kwargs = dict[str, Var]


def _request(argnums: Any, has_aux: bool) -> Request:
    return Request(argnums, has_aux, left_its_graph, exit_to)


def _trace_gradient(job: type[Job], tr: Tracer, options: Any, function: Var, args: Args, kwargs: Kwargs) -> Outcome:
    return trace_job(job(tr, _request(*options), function), args, kwargs)


def _trace_jacobian(tr: Tracer, options: Any, function: Var, args: Args, kwargs: Kwargs) -> Outcome:
    from sot.variables.models.derivatives.jobs import JacobianJob

    return _trace_gradient(JacobianJob, tr, options, function, args, kwargs)


def _trace_hessian(tr: Tracer, options: Any, function: Var, args: Args, kwargs: Kwargs) -> Outcome:
    return _trace_jacobian(tr, options, TransformedVar(tr, Jacobian, function, *options), args, kwargs)


def _trace_jvp(tr: Tracer, options: Any, _: Var, args: Args, kwargs: Kwargs) -> Outcome:
    from sot.variables.models.derivatives.jobs import JvpJob

    return trace_job(JvpJob(tr, _request((), options[0]), args[0].resolve(tr)), args[1:], {})


def _trace_vjp(tr: Tracer, options: Any, _: Var, args: Args, kwargs: Kwargs) -> Outcome:
    from sot.variables.models.derivatives.pullbacks import Linearization, PullbackVar, VjpJob

    def wrap(linearization: Linearization, models: Args) -> Var:
        return PullbackVar(Pullback, linearization, models, Pull(linearization, backend=options[1]))

    return trace_job(VjpJob(tr, _request((), options[0]), args[0].resolve(tr), wrap), args[1:], {})


def _trace_pull(tr: Tracer, options: Any, function: Var, args: Args, kwargs: Kwargs) -> Outcome:
    linearization: Any = expect(function, ObjectVar).real
    tr.guard(function.source, Test.IS, linearization)
    return linearization.trace(tr, expect(args[0].resolve(tr), TupleVar).items, args[1])  # type: ignore[no-any-return]


TRACERS[Gradient] = functools.partial(_trace_gradient, Job)
TRACERS[ValueAndGradient] = functools.partial(_trace_gradient, ValueJob)
TRACERS.update(
    {Jacobian: _trace_jacobian, Hessian: _trace_hessian, Jvp: _trace_jvp, Vjp: _trace_vjp, Pull: _trace_pull}
)


# Calls of the public functions.


def _positions(tr: Tracer, argnums: Var, name: str = "argnums") -> int | tuple[int, ...]:
    several = argnums.cls in (tuple, list, range)
    given = [x.resolve(tr).constant(tr) for x in tr.items(argnums)] if several else argnums.constant(tr)
    try:
        return checked_argnums(given, name)
    except TypeError as error:
        raise GraphBreak(str(error), "name positional arguments by their indices") from None


def _trace_decorator(
    cls: type[Derivative], tr: Tracer, fn: Var, argnums: Var | None = None, has_aux: Var = NONE
) -> Var:
    return TransformedVar(tr, cls, fn, _positions(tr, argnums) if argnums else 0, bool(has_aux.constant(tr)))


for _decorator, _cls in {
    grad: Gradient,
    value_and_grad: ValueAndGradient,
    jacobian: Jacobian,
    hessian: Hessian,
}.items():
    HANDLERS[_decorator] = functools.partial(_trace_decorator, _cls)


@traces(jvp)
def _trace_call_of_jvp(tr: Tracer, fn: Var, primals: Var, tangents: Var, has_aux: Var = NONE) -> Outcome:
    return _trace_jvp(tr, (bool(has_aux.constant(tr)),), NONE, [fn, primals, tangents], {})


@traces(vjp)
def _trace_call_of_vjp(tr: Tracer, fn: Var, *primals: Var, has_aux: Var = NONE) -> Outcome:
    return _trace_vjp(tr, (bool(has_aux.constant(tr)), None), NONE, [fn, *primals], {})


@traces(stop_gradient)
def _trace_stop_gradient(tr: Tracer, x: Var) -> Var:
    from sot.variables.models.derivatives import custom_rules

    return custom_rules.stop_gradient(tr, x)


def _trace_declaration(cls: type[Custom], tr: Tracer, fn: Var, nondiff_argnums: Var | None = None) -> Var:
    fixed = _positions(tr, nondiff_argnums, "nondiff_argnums") if nondiff_argnums else ()
    name = tr.call(tr.lift(getattr), [fn, tr.lift("__name__"), tr.lift(fn.cls.__name__)])
    fields = {"__wrapped__": fn, "__name__": name, "__qualname__": name, "_binds": tr.lift(True)}
    fields["nondiff_argnums"] = tr.lift(fixed if isinstance(fixed, tuple) else (fixed,))
    made = new_object(tr, cls)
    for key, value in fields.items():
        set_attr(tr, made, key, value)
    return made


HANDLERS[custom_jvp] = functools.partial(_trace_declaration, CustomJvp)
HANDLERS[custom_vjp] = functools.partial(_trace_declaration, CustomVjp)


@traces(Custom.__call__, forwarding=True)
def _trace_custom(tr: Tracer, custom: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    """Outside a derivative it is inlined if it can be, and otherwise a pure call."""
    from sot.variables.models.derivatives.custom_rules import call_custom
    from sot.variables.models.derivatives.pure_calls import trace_or_else

    custom = custom.resolve(tr)
    if tr.g.gradients:
        return call_custom(tr, custom, args, kwargs, is_forward=custom.cls is CustomJvp)
    function = tr.settle(get_attr(tr, custom, "__wrapped__"))
    if not tr.has_objects:
        return function.resolve(tr).call(tr, args, kwargs)
    inlined = functools.partial(tr.call, function, args, kwargs)
    return trace_or_else(tr, custom.cls, inlined, lambda: tr.evaluator.call_pure(custom, function, args, kwargs))
