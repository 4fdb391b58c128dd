"""The parts of NumPy that `sot.ops` cannot take as they are: callbacks, index tricks and the global generator."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sot import ops
from sot.graph.guards import Test, fixed
from sot.ops import GraphBreak, index_tricks
from sot.ops.sym import product, shape_of
from sot.ops.table import TRACED
from sot.variables.base import Invoke, Outcome, Var
from sot.variables.calls import apply, traces
from sot.variables.functions import OutsideFunction
from sot.variables.graph_values import RuntimeVar, TensorVar
from sot.variables.objects import ObjectVar
from sot.variables.polyfills import callbacks
from sot.variables.sequences import Structure

if TYPE_CHECKING:
    from sot.variables.tracer import Tracer


def _require_plain(function: Any, given: Var) -> None:
    """Another kind of array may override the function."""
    if isinstance(given, ObjectVar):
        raise GraphBreak(f"{function.__name__}() is given a {given.cls.__name__}")


def _source_of(function: Any, tr: Tracer, /, *args: Var, **kwargs: Var) -> Outcome:
    if function is np.piecewise or function is np.apply_over_axes:
        for given in (*args[:2], *kwargs.values()):
            _require_plain(function, given)
    return OutsideFunction(getattr(function, "_implementation", function), None).call(tr, args, kwargs)


for _function in TRACED:
    traces(_function)(partial(_source_of, _function))


def _in_place_of(function: Any, *args: Var, **kwargs: Var) -> Invoke:
    return Invoke(OutsideFunction(function, None), args, kwargs, whole=True)


@traces(np.apply_along_axis)
def apply_along_axis(tr: Tracer, func1d: Var, axis: Var, arr: Var, *args: Var, **kwargs: Var) -> Outcome:
    _require_plain(np.apply_along_axis, arr)
    return _in_place_of(callbacks.apply_along_axis, func1d, axis, arr, *args, **kwargs)


@traces(np.vectorize._vectorize_call)  # type: ignore[attr-defined]
def vectorized(tr: Tracer, owner: Var, func: Var, args: Var) -> Outcome:
    def setting(name: str) -> Var:
        return tr.call(tr.lift(getattr), [owner, tr.lift(name)]).resolve(tr)

    def is_plain(x: Var) -> bool:
        if x.cls is np.ndarray and isinstance(x, TensorVar):
            return x.operand.array.is_c_contiguous and x.operand.array.dtype.kind in "biufc"
        return x.cls in (bool, int, float, complex, list, range)

    given = [x.resolve(tr) for x in tr.items(args)]
    if setting("signature").cls is not type(None) or tr.decide(setting("cache")):
        raise GraphBreak("np.vectorize is not traced with a signature or a cache", hint="write the loop out")
    if not given or not all(map(is_plain, given)):
        raise GraphBreak("np.vectorize is traced only on Python numbers and C-contiguous arrays of numbers")
    return _in_place_of(callbacks.vectorized, setting("otypes"), func, args)


@traces(np.fromiter)
def fromiter(tr: Tracer, iter: Var, *args: Var, **kwargs: Var) -> Outcome:
    if iter.cls in (list, tuple, range) or isinstance(iter, TensorVar):
        return apply(tr, np.fromiter, [iter, *args], kwargs)
    if "like" in kwargs:
        raise GraphBreak("np.fromiter() is given an array that may override it")
    return _in_place_of(callbacks.fromiter, iter, *args, **kwargs)


@traces(*{type(trick).__getitem__ for trick in index_tricks.TRICKS})
def subscript(tr: Tracer, trick: Var, key: Var, /) -> Var:
    real = getattr(trick, "real", None)
    if not any(real is each for each in index_tricks.TRICKS):
        raise GraphBreak(f"this {trick.cls.__name__} is not one of NumPy's own")
    tr.guard(trick.source, Test.IS, real)
    return tr.lift(index_tricks.subscript(tr.g, real, key.lower(tr)))


class BroadcastVar(Structure):
    """An `np.broadcast` that has not been advanced. Its parts are the operands."""

    cls = np.broadcast

    def native_attr(self, tr: Tracer, name: str) -> Outcome:
        shape = ops.apply(tr.g, np.broadcast_shapes, [shape_of(x.lower(tr)) for x in self.items], {})
        known = {"shape": shape, "size": product(shape), "nd": len(shape), "ndim": len(shape)}
        return tr.lift(known[name]) if name in known else super().native_attr(tr, name)


@traces(np.broadcast)
def broadcast(tr: Tracer, *operands: Var) -> Var:
    made = BroadcastVar([apply(tr, np.asarray, [x]) for x in operands])
    # Shapes that do not match raise now.
    made.native_attr(tr, "shape")
    return made


def _on_global_generator(method: Any, tr: Tracer, /, *args: Var, **kwargs: Var) -> Var:
    real = np.random.random.__self__  # type: ignore[attr-defined]
    generator = tr.wrap(real, fixed(real, "np.random"))
    assert isinstance(generator, RuntimeVar)
    return apply(tr, method, [generator, *args], kwargs)


# The other functions of `np.random` are bound methods.
for _name, _method in (("seed", "seed"), ("sample", "random_sample"), ("ranf", "random_sample")):
    traces(getattr(np.random, _name))(partial(_on_global_generator, getattr(np.random.RandomState, _method)))
