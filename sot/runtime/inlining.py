"""How a call of a jitted function is traced."""

import dataclasses
import inspect

from sot.graph.guards import Attribute
from sot.ops import GraphBreak
from sot.runtime import grad_inlining  # noqa: F401 - it fills the table of calls
from sot.runtime.jit import Jitted
from sot.runtime.strictness import Strictness
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import Invoke, Outcome, Var
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer


@traces(Jitted.__call__)
def inline(tr: Tracer, jitted: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    """A jitted function is inlined. One that checks must see its own breaks, so these make CPython call it."""
    assert isinstance(jitted, ObjectVar) and jitted.source
    function, strictness = (
        tr.wrap(getattr(jitted.real, name), Attribute(jitted.source, name)) for name in ("__wrapped__", "_strictness")
    )
    outcome = function.call(tr, args, kwargs)
    if not isinstance(outcome, Invoke) or (level := strictness.constant(tr)) is Strictness.LENIENT:
        return outcome
    if outcome.function.code.co_flags & inspect.CO_GENERATOR:
        raise GraphBreak("a generator function cannot be checked", "check the function that uses it up")
    return dataclasses.replace(outcome, whole=True) if level is Strictness.NO_BREAK else outcome
