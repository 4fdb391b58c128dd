"""How a call of a transformed function is traced."""

from collections.abc import Callable, Sequence
from typing import Any

from sot.graph import Exit, ExitKind
from sot.graph.guards import Attribute, Test
from sot.graph.recipes import Recipe
from sot.opcodes.exits.plans import Plan
from sot.runtime.transformed import Transformation, Transformed
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import Outcome, Structure, Var
from sot.variables.state.rebuild import Rebuilder
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer

#: For each transformation, what traces a call: from the tracer, the options, the function, `args` and `kwargs`.
TRACERS: dict[type[Transformed], Callable[..., Outcome]] = {}


def exit_to(result: Recipe) -> Exit:
    """An exit that does nothing but follow this recipe."""
    return Exit(ExitKind.SIDE, [], Plan(result=result))


class TransformedVar(Structure):
    """A transformed function, which traced code may have made. Parts: the function, and the options."""

    def __init__(self, tr: Tracer, cls: type[Transformed], function: Var, *options: Any) -> None:
        super().__init__([function, *map(tr.lift, options)])
        self.cls = cls

    def recipe(self, out: Rebuilder) -> Recipe:
        return out.applied(self.cls, self.items)

    def call(self, tr: Tracer, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
        function, *options = (item.resolve(tr) for item in self.items)
        return TRACERS[self.cls](tr, tuple(each.constant(tr) for each in options), function, args, kwargs)


@traces(Transformation.__call__, Transformed.__call__)
def _trace_call(tr: Tracer, transformed: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    if isinstance(transformed, ObjectVar) and (source := transformed.source):
        function, kind, options = (getattr(transformed.real, name) for name in ("__wrapped__", "_kind", "_options"))
        tr.guard(Attribute(source, "_kind"), Test.IS, kind)
        tr.guard(Attribute(source, "_options"), Test.EQUALS, options)
        transformed = TransformedVar(tr, kind, tr.wrap(function, Attribute(source, "__wrapped__")), *options)
    return transformed.call(tr, args, kwargs)
