"""How `print_tensor` and the search for parameters are traced. `split` and `chunk` are simply inlined."""

from __future__ import annotations

import inspect
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph import Op, Type
from sot.graph.guards import Applied, Test
from sot.intrinsics.printing import PHASES, Site, print_tensor, tap
from sot.nn.layer import Layer, searched
from sot.nn.weights import untransposed
from sot.ops import GraphBreak, Sym
from sot.ops.builder import array_type
from sot.ops.calls import Behaviour, call
from sot.ops.creation import memory_order
from sot.variables import limits
from sot.variables.base import Raised, Var
from sot.variables.calls import traces
from sot.variables.dicts import DictVar, new_dict
from sot.variables.graph_values import RuntimeVar
from sot.variables.sequences import ListVar

if TYPE_CHECKING:
    from sot.variables.tracer import Tracer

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
    options |= {name: var.lower(tr) for name, var in given.items()}
    x = options.pop("x")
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


@traces(untransposed)
def trace_untransposed(tr: Tracer, array: Var, /) -> Var:
    x = array.lower(tr)
    if not isinstance(x, Sym) or not x.is_array:
        raise GraphBreak(f"a parameter is a {array.cls.__name__}", "make it a plain array")
    # Its type alone shows that most parameters are no transposes, which saves them a guard.
    if x.ndim < 2 or (x.value.array.is_c_contiguous and sum(size != 1 for size in x.value.array.shape) > 1):
        return array
    if x.value in tr.inputs:
        return tr.wrap(untransposed(tr.g.examples.inputs[x.value]), Applied(tr.inputs[x.value], untransposed))
    node = x.value.node
    if node and node.op is Op.TRANSPOSE and tuple(node.attrs["axes"]) == tuple(range(x.ndim))[::-1]:
        return tr.lift(Sym(tr.g, node.inputs[0]))
    return array


def _holds_no_parameters(mapping: dict[Any, Any]) -> bool:
    kinds = set(map(type, mapping.values()))
    return not any(issubclass(kind, (np.ndarray, Layer, list, tuple, dict)) for kind in kinds)


@traces(searched)
def _trace_searched(tr: Tracer, items: Var, /) -> Var:
    if isinstance(items, DictVar) and items.cls is dict and items not in tr.changed:
        # A vocabulary is too long to go through an entry at a time.
        if len(items.real) > limits.SHORT_SEQUENCE and _holds_no_parameters(items.real):
            tr.guard(items.source, Test.SATISFIES, _holds_no_parameters)
            return new_dict(tr, {})
    elif isinstance(items, ListVar):
        # Only an array that is an input of the graph can be differentiated by.
        items.pinned |= np.ndarray in map(type, items.real)
    elif isinstance(items, RuntimeVar) and np.ndarray in map(type, tr.g.examples.inputs.get(items.operand, ())):
        raise GraphBreak("a layer's list of parameters is read or changed as the graph runs", "make it a tuple")
    return items
