"""`grad` and `value_and_grad`."""

from __future__ import annotations

import functools
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from sot import backends
from sot.graph import Exit, ExitKind, Location
from sot.graph.guards import Attribute, Test
from sot.opcodes.exits import Plan
from sot.ops import GraphBreak
from sot.runtime import settings
from sot.runtime.driver import Strictness
from sot.runtime.errors import BreakGraphError
from sot.runtime.jit import CacheInfo, Jitted
from sot.variables import Outcome, Tracer, Var, limits
from sot.variables.calls import HANDLERS
from sot.variables.constants import ConstVar
from sot.variables.gradients import Request, definition_of, differentiated, trace_gradient
from sot.variables.objects import ObjectVar
from sot.variables.rebuild import Make, Rebuilder
from sot.variables.sequences import Structure

Argnums = int | Sequence[int]


class GradientError(BreakGraphError, TypeError):
    """A function cannot be differentiated, or not for these arguments."""

    def __str__(self) -> str:
        return f"cannot differentiate: {super().__str__()}"


def _left_its_graph(location: Location) -> NoReturn:
    raise GradientError(
        "this call left its graph before the gradient was complete, and CPython has finished the function",
        location.filename,
        location.lineno,
        "look for an exception that the function catches, an int beyond 64 bits, or a size or a type that depends on "
        "the data; sot.explain of the function alone shows its graph",
    )


def _exit_to(call: Callable[[], NoReturn]) -> Exit:
    return Exit(ExitKind.SIDE, [], Plan(result=lambda run: call()))


class _Differentiation:
    """The callable that is traced. CPython calls it only after a side exit, to raise the function's exception."""

    def __init__(self, function: Callable[..., Any], argnums: int | tuple[int, ...], with_value: bool) -> None:
        self.__wrapped__, self._options = function, (argnums, with_value)
        self.__name__ = getattr(function, "__name__", type(function).__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        location = definition_of(self.__wrapped__) or Location("<unknown>", 0, "")
        return differentiated(functools.partial(_left_its_graph, location), self.__wrapped__, args, kwargs)


class Gradient(_Differentiation):
    """What `grad` and `value_and_grad` return."""

    def __init__(self, function: Callable[..., Any], argnums: int | tuple[int, ...], with_value: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(function, argnums, with_value)
        self._backend: str | backends.Backend = getattr(function, "_backend", "native") if _is_ours(function) else "native"
        traced = _Differentiation(function, argnums, with_value)
        self._jitted = Jitted(traced, "numpy" if settings.disabled() else self._backend, Strictness.NO_BREAK)
        # There is no gradient without a trace, so `SOT_DISABLE` only keeps it from native code.
        self._jitted._disabled = False

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._jitted(*args, **kwargs)
        except GradientError:
            raise
        except BreakGraphError as error:
            caches = self._jitted._driver.caches.values()
            if not any(len(cache.entries) >= limits.TRACES for cache in caches):
                raise GradientError(*error.args) from None
        # Nor can a full cache leave the call to CPython, so it starts afresh.
        self._jitted._driver.caches.clear()
        return self(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<sot.{'value_and_grad' if self._options[1] else 'grad'} of {self.__wrapped__!r}>"

    def cache_info(self) -> CacheInfo:
        return self._jitted.cache_info()

    def cache_clear(self) -> None:
        self._jitted.cache_clear()


def _is_ours(function: object) -> bool:
    return isinstance(function, Jitted | Gradient)


def _positions(argnums: Any) -> int | tuple[int, ...]:
    several = isinstance(argnums, tuple | list | range)
    given = list(argnums) if several else [argnums]
    if not given or any(isinstance(k, bool) or not hasattr(k, "__index__") for k in given):
        raise TypeError(f"argnums must be an int or a sequence of ints, not {argnums!r}")
    return tuple(map(operator.index, given)) if several else operator.index(argnums)


def _decorate(fn: Any, argnums: Any, with_value: bool) -> Gradient:
    if not callable(fn):
        raise TypeError(f"sot differentiates functions and other callables, but was given a {type(fn).__name__}")
    return Gradient(fn, _positions(argnums), with_value)


def grad(fn: Callable[..., Any], argnums: Argnums = 0) -> Gradient:
    """A function that takes `fn`'s arguments and returns the gradient of its result, which is a real scalar.

    The gradient is by the positional argument `argnums`, or a tuple of gradients for a sequence of positions. It has
    the argument's structure, shapes and dtypes. That of a layer is a dict with the keys of its `state_dict`.
    """
    return _decorate(fn, argnums, False)


def value_and_grad(fn: Callable[..., Any], argnums: Argnums = 0) -> Gradient:
    """Like `grad`, but the function returns `fn`'s result and the gradient, from one run of `fn`."""
    return _decorate(fn, argnums, True)


class _GradientVar(Structure):
    """A gradient function that traced code has made. Parts: the function, `argnums`, and whether it gives the value."""

    cls = Gradient

    def recipe(self, out: Rebuilder) -> Make:
        return out.applied(Gradient, self.items)

    def call(self, tr: Tracer, args: Sequence[Var], kwargs: dict[str, Var]) -> Outcome:
        function, argnums, with_value = (item.resolve(tr) for item in self.items)
        request = Request(argnums.constant(tr), with_value.constant(tr), _left_its_graph, _exit_to)
        return trace_gradient(tr, request, function, args, kwargs)


def _trace_call(tr: Tracer, gradient: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    if isinstance(gradient, ObjectVar) and (source := gradient.source):
        function, options = (getattr(gradient.real, name) for name in ("__wrapped__", "_options"))
        tr.guard(Attribute(source, "_options"), Test.EQUALS, options)
        gradient = _GradientVar([tr.wrap(function, Attribute(source, "__wrapped__")), *map(tr.lift, options)])
    return gradient.call(tr, args, kwargs)


def _trace_decorator(with_value: bool, tr: Tracer, fn: Var, argnums: Var | None = None) -> Var:
    several = argnums is not None and argnums.cls in (tuple, list, range)
    given = [x.resolve(tr).constant(tr) for x in tr.items(argnums)] if argnums and several else None
    try:
        positions = _positions(given if several else 0 if argnums is None else argnums.constant(tr))
    except TypeError as error:
        raise GraphBreak(str(error), "name positional arguments by their indices") from None
    return _GradientVar([fn, tr.lift(positions), ConstVar(with_value)])


HANDLERS[Gradient.__call__] = HANDLERS[_Differentiation.__call__] = _trace_call
HANDLERS[grad] = functools.partial(_trace_decorator, False)
HANDLERS[value_and_grad] = functools.partial(_trace_decorator, True)
