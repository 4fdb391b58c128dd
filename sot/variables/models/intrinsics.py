"""How `print_tensor` is traced. `split` and `chunk` are simply inlined."""

from __future__ import annotations

import inspect
import sys
from typing import Any

import numpy as np

from sot.graph import Type
from sot.intrinsics.printing import PHASES, Site, print_tensor, tap
from sot.intrinsics.ragged import Ragged
from sot.ops import GraphBreak, Sym
from sot.ops.builder import array_type
from sot.ops.calls import Behaviour, call
from sot.ops.creation import memory_order
from sot.variables.state.base import Raised, Var
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer

_SIGNATURE = inspect.signature(print_tensor)


def _site(tr: Tracer) -> Site:
    """The site that `print_tensor` would find in its caller's frame."""
    place: Any = tr.evaluator.site()
    if place is None:
        return Site("<sot.jit>", "print_tensor", (0,))
    flow, pc = place[:2]
    return Site(flow.code.co_filename, flow.code.co_name, tuple(flow.instructions[pc].step[-1].positions))


@traces(print_tensor)
def print_when_run(tr: Tracer, /, *args: Var, **kwargs: Var) -> Var:
    try:
        given = _SIGNATURE.bind(*args, **kwargs).arguments
    except TypeError:
        raise Raised(TypeError) from None
    # Differentiation must know the phase.
    phase = given.pop("phase").constant(tr) if "phase" in given else "both"
    if phase not in PHASES:
        raise Raised(ValueError)
    if any(getattr(var, "real", None) is vars(sys) for var in tr.changed):
        raise GraphBreak("print_tensor() follows a change to the module sys")
    options = {**(print_tensor.__kwdefaults__ or {}), "phase": phase}
    x, shows_lod = given.pop("x"), given.pop("lod", tr.lift(options.pop("lod")))
    options |= {name: var.lower(tr) for name, var in given.items()}
    if not issubclass(x.cls, Ragged):
        return _tapped(tr, x.lower(tr), options)
    values, lod, with_values = (tr.call(tr.lift(getattr), [x, tr.lift(n)]) for n in ("values", "lod", "with_values"))
    options["lod"] = lod.resolve(tr).lower(tr) if tr.decide(shows_lod) else ()
    return tr.call(with_values, [_tapped(tr, values.resolve(tr).lower(tr), options)])


def _tapped(tr: Tracer, x: Any, options: dict[str, Any]) -> Var:
    cls = x.cls if isinstance(x, Sym) else type(x)
    if not issubclass(cls, np.ndarray | np.generic | int | float | complex):
        raise GraphBreak(f"print_tensor() is given a {cls.__name__}", "make it an array first, or use print()")
    kinds: list[Type] = []
    if isinstance(x, Sym):
        kinds.append(array_type(x.dtype, x.shape, memory_order("K", x.ndim, x)) if x.is_array else x.value.type)
    copy = call(tr.g, tap, [x, _site(tr)], options, Behaviour(effect=True, fresh=True), kinds)
    if copy is None:
        return tr.lift(x)
    # The call does not run while tracing, so later calls take the original for their example.
    tr.g.examples.record_merge(copy.value, [x.value])
    return tr.lift(copy)
