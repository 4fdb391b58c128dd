"""`np.asarray(x, dtype)` and its kin, which give `x` only for the very dtype object that it has, and else a view.

Equal dtypes are one object unless one was unpickled, swapped or the like. The type of an array in the graph holds the
object that NumPy's array would, but the guards of arguments ask only for an equal one, so these functions add more.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sot.graph import ArrayType, Op, Value
from sot.graph.guards import Attribute, Source, Test, fixed
from sot.ops.calls import Behaviour, call
from sot.ops.parameters import named
from sot.ops.silencing import raising
from sot.variables.base import Var
from sot.variables.boxes import is_wanted
from sot.variables.calls import apply, traces
from sot.variables.constants import NONE, ConstVar
from sot.variables.graph_values import TensorVar

if TYPE_CHECKING:
    from sot.variables.tracer import Tracer


def _convert(function: Any, tr: Tracer, /, *args: Var, **kwargs: Var) -> Var:
    array = args[0] if args else kwargs.get("a") or kwargs.get("object")
    given = args[1] if args[1:] else kwargs.get("dtype")
    if not (isinstance(array, TensorVar) and array.cls is np.ndarray and given):
        return apply(tr, function, args, kwargs)
    x, spelling = array.sym(tr), given.lower(tr)
    dtype = _named_by(spelling)
    if dtype is None or dtype != x.dtype or (function is np.array and "copy" not in kwargs):
        return apply(tr, function, args, kwargs)
    holders = _holders(tr, dtype)
    if array.source and dtype is not spelling:
        holders = {Attribute(array.source, "dtype"): x.dtype}
    _guard_objects(tr, holders, x.dtype, dtype)
    if _depends_on_path(x.value) and is_wanted(tr):
        lowered = [each.lower(tr) for each in args], {key: each.lower(tr) for key, each in kwargs.items()}
        return tr.lift(call(tr.g, function, *lowered, Behaviour()))
    if dtype is x.dtype:
        # The next call's array may have another object, so a call must not be given this one.
        args, kwargs = ((array, NONE, *args[2:]), kwargs) if args[1:] else (args, kwargs | {"dtype": NONE})
    result = apply(tr, function, args, kwargs)
    if dtype is x.dtype or not (isinstance(result, TensorVar) and result.operand is x.value):
        return result
    view = x[...]
    view.value.type = replace(view.value.array, dtype=dtype)
    return tr.lift(view)


for _function in named("array asarray asanyarray ascontiguousarray asfortranarray asarray_chkfinite require"):
    traces(_function)(partial(_convert, _function))


def _named_by(spelling: Any) -> np.dtype[Any] | None:
    if isinstance(spelling, np.dtype):
        return spelling
    if isinstance(spelling, type | str):
        with suppress(TypeError, ValueError, SyntaxError, Warning), raising():
            return np.dtype(spelling)
    return None


def _depends_on_path(array: Value) -> bool:
    """Whether the arms of a branch give it different dtype objects."""
    node = array.node
    if node is None or node.op is not Op.COND:
        return False
    arms = [x for block in node.blocks for x in block.results[node.outputs.index(array) :][:1]]
    return any(isinstance(x, Value) and x.array.dtype is not array.array.dtype for x in arms)


def _holders(tr: Tracer, dtype: np.dtype[Any]) -> dict[Source, np.dtype[Any]]:
    """The outside dtypes, alone or in arrays, that equal this one."""
    found: dict[Source, np.dtype[Any]] = {}
    for source, var in tr.by_source.items():
        if isinstance(var, TensorVar) and isinstance(var.operand.type, ArrayType) and var.source == source:
            found[Attribute(source, "dtype")] = var.operand.type.dtype
        elif isinstance(var, ConstVar) and issubclass(var.cls, np.dtype):
            found[source] = var.value
    return {source: held for source, held in found.items() if type(held) is type(dtype) and held == dtype}


def _guard_objects(tr: Tracer, holders: dict[Source, np.dtype[Any]], *compared: np.dtype[Any]) -> None:
    """Keeps these dtypes one object or two, whichever of the holders they came from."""
    usual = np.dtype(compared[0].type)
    firsts: dict[int, Source] = {id(usual): fixed(usual, f"np.dtype({usual.name!r})")}
    for source, held in holders.items():
        if not any(held is each for each in compared):
            continue
        if id(held) in firsts:
            tr.guard(source, Test.SAME, firsts[id(held)])
        else:
            for other in firsts.values():
                tr.guard(source, Test.DISTINCT, other)
            firsts[id(held)] = source
