"""How a call of a decorated function is traced."""

import dataclasses
import inspect

from sot.graph.guards import Attribute, Test
from sot.ops import GraphBreak, Opaque
from sot.runtime import grad_inlining  # noqa: F401 - it fills the table of calls
from sot.runtime.declarations import Disable, Pure
from sot.runtime.jit import Jitted, jit
from sot.runtime.strictness import Strictness
from sot.runtime.vmap import vmap
from sot.variables.objects.attributes import get_attr
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import Invoke, Outcome, Var
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer


@traces(Jitted.__call__)
def inline(tr: Tracer, jitted: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    """A jitted function is inlined. One that checks must see its own breaks, so these make CPython call it.

    One for a device takes the graph there. Its breaks make CPython call it too, or the rest would be the caller's.
    """
    assert isinstance(jitted, ObjectVar) and isinstance(jitted.real, Jitted) and jitted.source
    function, strictness = (
        tr.wrap(getattr(jitted.real, name), Attribute(jitted.source, name)) for name in ("__wrapped__", "_strictness")
    )
    if type(backend := jitted.real._backend) is str:
        tr.guard(Attribute(jitted.source, "_backend"), Test.EQUALS, backend)
    is_for_device = backend == "cuda" and not jitted.real._disabled
    tr.g.graph.asks_for_device |= is_for_device
    outcome = function.call(tr, args, kwargs)
    if not isinstance(outcome, Invoke):
        return outcome
    is_generator = outcome.function.code.co_flags & inspect.CO_GENERATOR
    if (level := strictness.constant(tr)) is Strictness.LENIENT:
        return dataclasses.replace(outcome, whole=True) if is_for_device and not is_generator else outcome
    if is_generator:
        raise GraphBreak("a generator function cannot be checked", "check the function that uses it up")
    return dataclasses.replace(outcome, whole=True) if level is Strictness.NO_BREAK else outcome


@traces(Pure.__call__, forwarding=True)
def call_pure(tr: Tracer, declared: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    """A gradient or an export needs to see inside."""
    function = tr.settle(get_attr(tr, declared.resolve(tr), "__wrapped__"))
    if not tr.has_objects:
        return function.resolve(tr).call(tr, args, kwargs)
    return tr.evaluator.call_pure(declared, function, args, kwargs)


@traces(Disable.__call__, forwarding=True)
def call_disabled(tr: Tracer, declared: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    name = tr.settle(get_attr(tr, declared.resolve(tr), "__name__")).resolve(tr).constant(tr)
    raise Opaque(f"{name}() is marked with sot.disable", "use sot.pure instead, if it has no effects")


@traces(jit, forwarding=True)
def make_jitted(tr: Tracer, /, fn: Var | None = None, *, backend: Var | None = None) -> Var:
    """A gradient or an export cannot break, and would inline the result anyway."""
    if tr.has_objects or (fn and (issubclass(cls := fn.resolve(tr).cls, type) or "__call__" not in dir(cls))):
        raise GraphBreak("sot.jit() makes a function with a cache of its own", "decorate it outside this function")
    return fn or tr.lift(jit)


@traces(vmap, forwarding=True)
def make_mapped(tr: Tracer, /, *args: Var, **kwargs: Var) -> Outcome:
    """Inside a trace there is nothing to compile apart."""
    from sot.variables.models.batching.mapping import Mapped

    return tr.lift(Mapped).call(tr, args, kwargs)
