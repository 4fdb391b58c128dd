"""The clocks of `time`, and the generator behind `random`. They change nothing that a trace reads.

In a loop the graph calls them directly, as it does clocks in a gradient. Elsewhere they are breaks.
"""

from __future__ import annotations

import time
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from sot.graph.opaque import HARMLESS
from sot.graph.types import NumberType, ObjectType
from sot.ops.calls import Behaviour, call
from sot.ops.signals import Unsupported
from sot.variables.objects.instances import ObjectVar
from sot.variables.state.base import Var
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.calls import unknown_effects
from sot.variables.values.runtime_objects import RuntimeVar


def _operands(tr: Tracer, function: Any, args: tuple[Var, ...]) -> list[Any]:
    """A result must fit its type, since a draw cannot be made again."""
    match function.__name__, *args:
        case (_,) if not hasattr(function, "__objclass__"):
            return []
        case "random", ObjectVar(source=source) as generator if source:
            return [tr.object_input(source, generator.cls, generator.real)]
        case "getrandbits", ObjectVar(source=source) as generator, bits if source and bits.cls is int:
            tr.g.require(bits.lower(tr) < 64)
            return [tr.object_input(source, generator.cls, generator.real), bits.lower(tr)]
    raise Unsupported


def _call_directly(function: Any, tr: Tracer, /, *args: Var) -> Var:
    # A gradient may run its function again, and would then get other draws.
    is_timed = not hasattr(function, "__objclass__") and tr.evaluator.is_differentiating() and not tr.g.is_exported
    try:
        if is_timed or tr.evaluator.keeps_calls():
            operands, kind = _operands(tr, function, args), NumberType(HARMLESS[function])
            return tr.lift(call(tr.g, function, operands, {}, Behaviour(effect=True), [kind]))
    except Unsupported:
        pass
    raise unknown_effects(function)


for _function in HARMLESS:
    traces(_function)(partial(_call_directly, _function))


def _tell_time(function: Any, result: type | None, tr: Tracer, /, *args: Var) -> Var:
    """The rest of what times a function, for a gradient, which cannot leave it to CPython."""
    is_clock = getattr(function, "__module__", None) == "time" or function is _NOW
    if not tr.evaluator.is_differentiating() or tr.g.is_exported:
        raise unknown_effects(function)
    kinds = [] if result is None else [NumberType(result) if result is float else ObjectType(result)]
    given = [x.sym(tr) if isinstance(x, RuntimeVar) else x.passed(tr) for x in args]
    return tr.lift(call(tr.g, function, given, {}, Behaviour(effect=is_clock), kinds))


_NOW = vars(datetime)["now"]
for _function, _result in {
    **{time.sleep: None, time.ctime: str, time.strftime: str, _NOW: datetime, datetime.__sub__: timedelta},
    **{datetime.isoformat: str, datetime.strftime: str, timedelta.total_seconds: float},
    **dict.fromkeys((datetime.__str__, datetime.__format__, timedelta.__str__), str),
}.items():
    traces(_function)(partial(_tell_time, _function, _result))
