"""Calling what is not a Python function: the table of handlers, NumPy, pure functions and classes."""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from sot import ops
from sot.graph.nodes import leaves
from sot.graph.printer import name_of
from sot.ops import GraphBreak, Sym
from sot.ops.calls import Behaviour, call
from sot.ops.table import TRACED
from sot.variables.base import Outcome, Raised, Var
from sot.variables.constants import VALUES, ConstVar, fold
from sot.variables.functions import FunctionVar, OutsideFunction
from sot.variables.graph_values import RuntimeVar
from sot.variables.objects import ExceptionVar, ObjectVar, new_object

if TYPE_CHECKING:
    from sot.variables.tracer import Tracer

F = TypeVar("F", bound=Callable[..., Any])

#: Functions from the tracer and a call's resolved arguments to its outcome, by the callable that they stand for.
HANDLERS: dict[Any, Callable[..., Outcome]] = {}
#: Functions that depend on their arguments alone, and run no user code when those are plain data.
PURE: set[Any] = {repr, str, ascii, format, chr, ord, bin, oct, hex, bytes, frozenset, hash, round}
_PURE_CLASSES = (*VALUES, slice, range, np.generic, np.dtype)
#: Methods of a NumPy scalar that do what the array's do.
_LIKE_ARRAY = "item astype copy sum prod max min any all mean".split()


def traces(*callables: Any) -> Callable[[F], F]:
    """Registers how calls are traced. Arguments that the handler's signature does not take make a break."""

    def register(handler: F) -> F:
        for each in callables:
            assert each not in HANDLERS, f"{each} is traced twice"
            HANDLERS[each] = handler
        return handler

    return register


def _is_hashable(value: Any) -> bool:
    return type(value).__hash__ in (object.__hash__, types.BuiltinFunctionType.__hash__)


def is_known_callable(value: Any) -> bool:
    return _is_hashable(value) and (value in HANDLERS or value in TRACED or ops.knows(value))


_signature = cache(inspect.signature)


def call_constant(tr: Tracer, var: ConstVar, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
    function = var.value
    if not _is_hashable(function) or not callable(function):
        return Var.call(var, tr, args, kwargs)
    if handler := HANDLERS.get(function):
        try:
            _signature(handler).bind(tr, *args, **kwargs)
        except TypeError:
            raise GraphBreak(f"{name_of(function)}() is not traced with these arguments") from None
        return handler(tr, *(x.resolve(tr) for x in args), **{key: x.resolve(tr) for key, x in kwargs.items()})
    if function in TRACED:
        return _trace_source(tr, function, args, kwargs)
    owner = getattr(function, "__objclass__", None)
    if owner is np.generic and function.__name__ in _LIKE_ARRAY:
        function = getattr(np.ndarray, function.__name__)
    if ops.knows(function):
        return apply(tr, function, args, kwargs)
    if function in PURE or (owner and issubclass(owner, _PURE_CLASSES) and "set" not in function.__name__):
        return pure_call(tr, function, args, kwargs)
    if isinstance(function, type):
        return _construct(tr, var, args, kwargs)
    raise GraphBreak(
        f"{name_of(function)}() is a C function with unknown effects", "call it outside the jitted function"
    )


def _lowered(tr: Tracer, args: Sequence[Var], kwargs: Mapping[str, Var]) -> tuple[list[Any], dict[str, Any]]:
    return [x.resolve(tr).lower(tr) for x in args], {key: x.resolve(tr).lower(tr) for key, x in kwargs.items()}


def apply(tr: Tracer, function: Any, args: Sequence[Var], kwargs: Mapping[str, Var] | None = None) -> Var:
    """Hands a call to `sot.ops`."""
    return tr.lift(ops.apply(tr.g, function, *_lowered(tr, args, kwargs or {})))


def pure_call(tr: Tracer, function: Any, args: Sequence[Var], kwargs: Mapping[str, Var] | None = None) -> Var:
    """Calls the function now if its arguments are constants, and otherwise when the graph runs."""
    kwargs = kwargs or {}
    values, named = _lowered(tr, args, kwargs)
    if not any(isinstance(leaf, Sym | np.generic) for leaf in leaves((values, named))):
        return fold(tr, function, *values, **named)
    result = tr.lift(call(tr.g, function, values, named, Behaviour(sized_by_data=True)))
    if isinstance(result, RuntimeVar) and result.cls in (str, bytes):

        def fix() -> Any:
            fixed = {key: x.resolve(tr).constant(tr) for key, x in kwargs.items()}
            return fold(tr, function, *(x.resolve(tr).constant(tr) for x in args), **fixed).constant(tr)

        result.fix = fix
    return result


def _trace_source(tr: Tracer, function: Any, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
    """NumPy's own Python source is what runs, unless an argument overrides the function."""
    for arg in (*args, *kwargs.values()):
        arg = arg.resolve(tr)
        for each in tr.items(arg) if arg.cls in (list, tuple) and not isinstance(arg, RuntimeVar) else [arg]:
            if isinstance(each := each.resolve(tr), ObjectVar):
                raise GraphBreak(f"{name_of(function)}() is given a {each.cls.__name__}")
    return OutsideFunction(getattr(function, "_implementation", function), None).call(tr, args, kwargs)


def _construct(tr: Tracer, var: ConstVar, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
    cls = var.value
    if isinstance(tr.lookup(var.cls, "__call__"), FunctionVar):
        return Var.call(var, tr, args, kwargs)
    new, init = tr.lookup(cls, "__new__"), tr.lookup(cls, "__init__")
    assert new and init
    if issubclass(cls, BaseException) and isinstance(new, ConstVar) and isinstance(init, ConstVar) and not kwargs:
        plain = init.value.__objclass__ not in (OSError, SyntaxError) and not issubclass(cls, UnicodeError | OSError)
        if plain and not issubclass(cls, BaseExceptionGroup):
            return ExceptionVar(cls, args)
    if not isinstance(new, ConstVar):
        return tr.polyfill("construct").call(tr, [var, *args], kwargs)
    if new.value not in (object.__new__, types.SimpleNamespace.__new__):
        raise GraphBreak(f"{cls.__name__}() is made in C", "make it outside the jitted function")
    if isinstance(init, ConstVar) and init.value is object.__init__ and (args or kwargs):
        raise Raised(TypeError)
    return tr.polyfill("initialise").call(tr, [instantiate(tr, cls), *args], kwargs)


def instantiate(tr: Tracer, cls: type) -> Var:
    if inspect.isabstract(cls):
        raise Raised(TypeError)
    if tr.lookup(cls, "__del__"):
        raise GraphBreak(f"{cls.__name__} has a __del__ method", "make it outside the jitted function")
    return new_object(tr, cls)
