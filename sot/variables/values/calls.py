"""Calling what is not a Python function: one that has a model, NumPy's, or a pure one."""

from __future__ import annotations

import inspect
import math
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from sot import ops
from sot.graph.nodes import next_id
from sot.graph.printer import name_of
from sot.graph.trees import leaves
from sot.ops import GraphBreak, NeedsValue, Sym, WouldRaise, dtype_identity
from sot.ops.calls import Behaviour, call
from sot.ops.costs import is_cheap
from sot.ops.settings import makes_text
from sot.variables.state.base import Modelled, NoOperand, Outcome, Overridden, Var
from sot.variables.state.tables import FORWARDING, HANDLERS
from sot.variables.state.tracer import Tracer
from sot.variables.values.folding import VALUES, fold
from sot.variables.values.graph_values import OperandVar
from sot.variables.values.overrides import call_override
from sot.variables.values.runtime_objects import RuntimeVar

#: Functions that depend on their arguments alone, and run no user code when those are plain data.
PURE: set[Any] = {ascii, chr, ord, bin, oct, hex, bytes, str.maketrans, bytes.maketrans, math.dist}
#: So are the methods of these classes, but for those in `_CHANGING`.
_PURE_CLASSES = (*VALUES, slice, range, np.generic, np.dtype)
_CHANGING = ("__setattr__", "__delattr__", "__setstate__", "__setitem__", "setflags", "setfield", "dump", "tofile")
_MODELLED = sys.stdlib_module_names - {"unittest"} | {"sot", "numpy", "scipy", "pandas", "xarray", "tqdm"}
_HINT = "call it outside the jitted function, or if it only computes from its arguments, wrap it in sot.pure"


def by_polyfill(name: str, tr: Tracer, /, *args: Var, **kwargs: Var) -> Outcome:
    return tr.polyfill(name).call(tr, args, kwargs)


def _is_hashable(value: Any) -> bool:
    cls: Any = type(value)
    return cls.__hash__ in (object.__hash__, types.BuiltinFunctionType.__hash__) and type(cls.__eq__) is _WRAPPER


_WRAPPER = types.WrapperDescriptorType


def is_known_callable(value: Any) -> bool:
    is_listed = callable(value) and _is_hashable(value) and (value in HANDLERS or ops.knows(value))
    return is_listed and not _is_patch(value)


def _is_patch(value: Any) -> bool:
    """Whether the tables have it only because it stood in for a library's function when they were filled."""
    if type(value) is types.FunctionType or type(value).__name__ == "cython_function_or_method":
        home = value.__globals__.get("__name__")
    else:
        home = (value if issubclass(type(value), type) else type(value)).__module__
    return type(value) is partial or str(home).partition(".")[0] not in _MODELLED


def is_pure(function: Any) -> bool:
    if type(function) not in (types.MethodDescriptorType, _WRAPPER, types.ClassMethodDescriptorType):
        return function in PURE
    return issubclass(function.__objclass__, _PURE_CLASSES) and function.__name__ not in _CHANGING


@cache
def _accepts(handler: Callable[..., Any], count: int, keywords: tuple[str, ...]) -> bool:
    try:
        inspect.signature(handler).bind(*range(count + 1), **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def call_constant(tr: Tracer, var: OperandVar, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
    function = var.operand
    if not _is_hashable(function) or not callable(function):
        return Var.call(var, tr, args, kwargs)
    if handler := HANDLERS.get(function):
        if not _accepts(handler, len(args), tuple(kwargs)):
            raise GraphBreak(f"{name_of(function)}() is not traced with these arguments")
        if function in FORWARDING:
            return handler(tr, *args, **kwargs)
        return handler(tr, *(x.resolve(tr) for x in args), **{key: x.resolve(tr) for key, x in kwargs.items()})
    if tr.g.gradients and function in (np.linalg.eig, np.linalg.eigvals) and len(args) == 1 and not kwargs:
        from sot.ops.eigenvalues import eigenvalues

        if isinstance(matrix := args[0].resolve(tr).lower(tr), Sym) and matrix.ndim > 1 and not tr.g.is_exported:
            return tr.lift(eigenvalues(tr.g, function, matrix))
    if ops.knows(function):
        try:
            result = apply(tr, function, args, kwargs)
        except NoOperand:
            if (outcome := call_override(tr, function, args, kwargs)) is None:
                raise
            return outcome
        if tr.g.gradients:
            from sot.variables.values.surrogates import differentiable

            return differentiable(tr, function, result, args, kwargs)
        return result
    if is_pure(function):
        return pure_call(tr, function, args, kwargs)
    if var.cls is _WRAPPER and function.__name__ in ("__iter__", "__next__"):
        raise GraphBreak(
            f"this {function.__objclass__.__name__} was made outside the trace, or before a break",
            "pass what it iterates over, or remove the break",
        )
    if not issubclass(var.cls, type):
        raise unknown_effects(function)
    return Var.call(var, tr, args, kwargs)


def unknown_effects(function: Any) -> GraphBreak:
    return GraphBreak(f"{name_of(function)}() is a C function with unknown effects", _HINT)


def apply(tr: Tracer, function: Any, args: Sequence[Var], kwargs: Mapping[str, Var] | None = None) -> Var:
    """Hands a call to `sot.ops`."""
    try:
        named = {key: x.resolve(tr).lower(tr) for key, x in (kwargs or {}).items()}
        given, began = [x.resolve(tr).lower(tr) for x in args], next_id()
    except Overridden as found:
        first = next((x for var in args if isinstance(x := var.resolve(tr), Modelled)), found.by)
        return tr.settle(first.override(tr, function, [x.resolve(tr) for x in args], kwargs or {}))
    result = ops.apply(tr.g, function, given, named)
    dtype_identity.follow_numpy(tr.g, function, given, named, result, began)
    return tr.lift(result)


def passed(tr: Tracer, args: Sequence[Var], kwargs: Mapping[str, Var]) -> tuple[list[Any], dict[str, Any]]:
    """The arguments of a call that runs with the graph."""
    return [x.resolve(tr).passed(tr) for x in args], {key: x.resolve(tr).passed(tr) for key, x in kwargs.items()}


def pure_call(tr: Tracer, function: Any, args: Sequence[Var], kwargs: Mapping[str, Var] | None = None) -> Var:
    """Calls the function now if its arguments are constants and it is cheap, and otherwise when the graph runs."""
    kwargs = kwargs or {}
    values, named = passed(tr, args, kwargs)
    # Anything else that a NumPy scalar does may warn.
    later = Sym if values and makes_text(function, values) else Sym | np.generic
    if not any(issubclass(type(leaf), later) for leaf in leaves((values, named))):
        if is_cheap(function, values, named):
            return fold(tr, function, *values, **named)
        if all(issubclass(type(x), int) for x in values) and function not in (bytes, int.to_bytes):
            # That is an int beyond 64 bits, which is CPython's to make.
            raise WouldRaise
    result = tr.lift(call(tr.g, function, values, named, Behaviour(sized_by_data=True)))
    if isinstance(result, RuntimeVar) and result.cls in (str, bytes):

        def fix() -> Any:
            given = [x.resolve(tr).constant(tr) for x in args]
            fixed = {key: x.resolve(tr).constant(tr) for key, x in kwargs.items()}
            if not is_cheap(function, given, fixed):
                raise NeedsValue("a very long string")
            return fold(tr, function, *given, **fixed).constant(tr)

        result.fix = fix
    return result
