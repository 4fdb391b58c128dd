"""`np.asarray(x, dtype)` and its kin, which give `x` only for the very dtype object that it has, and else a view.

Equal dtypes are one object unless one was unpickled, swapped or the like. The type of an array in the graph holds the
object that NumPy's array would, but the guards of arguments ask only for an equal one, so these functions add more.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sot.graph import ArrayType, Value
from sot.graph.guards import Attribute, Source, Test, fixed
from sot.graph.types import is_twin
from sot.ops.parameters import named
from sot.ops.silencing import raising
from sot.variables.state.base import Var
from sot.variables.state.lessons import Lesson
from sot.variables.state.tables import traces
from sot.variables.state.tracer import Tracer
from sot.variables.values.boxes import origins_in
from sot.variables.values.calls import apply
from sot.variables.values.constants import NONE, ConstVar
from sot.variables.values.graph_values import TensorVar


class _Conversions:
    #: Whether the trace has converted an array that is no input to its own dtype.
    of_new_arrays = False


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
    if not array.source and tr.has_objects:
        tr.notes(_Conversions).of_new_arrays = True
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


def review(tr: Tracer, *, has_breaks: bool) -> None:
    """Restarts the trace if it has converted an array, and one that a branch or a loop hands on has two objects."""
    # New arrays take their dtype objects from those of the inputs, and the code after a break may convert them.
    for value, source in tr.inputs.items():
        dtype = value.type.dtype if isinstance(value.type, ArrayType) else None
        if dtype is not None and (is_twin(dtype) or (has_breaks and dtype.isbuiltin)):
            usual = fixed(np.dtype(dtype.type), f"np.dtype({dtype.name!r})")
            tr.guard(Attribute(source, "dtype"), Test.SAME if dtype is usual.value else Test.DISTINCT, usual)
    if tr.notes(_Conversions).of_new_arrays and (Lesson.DTYPE_OBJECTS, None) not in tr.lessons:
        for value, given in origins_in(tr.g.graph).items():
            arrays = [x.type for x in given if isinstance(x, Value) and isinstance(x.type, ArrayType)]
            if any(kind.dtype is not value.array.dtype for kind in arrays):
                tr.learn(Lesson.DTYPE_OBJECTS, None)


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
