"""`jit` and the checking decorators."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar, overload

from sot import backends
from sot.graph import Interrupted
from sot.graph.guards import Attribute
from sot.runtime import settings
from sot.runtime.driver import Counts, Driver, Strictness, observer
from sot.variables import Invoke, Outcome, Tracer, Var, intrinsics  # noqa: F401 - it fills the table of calls
from sot.variables.calls import HANDLERS
from sot.variables.objects import ObjectVar

P = ParamSpec("P")
R = TypeVar("R")


class CacheInfo(NamedTuple):
    #: Calls that a cached trace served.
    hits: int
    traces: int
    #: Graph breaks taken.
    breaks: int
    #: Side exits taken.
    exits: int
    #: Calls that ran wholly in CPython.
    fallbacks: int


class Jitted(Generic[P, R]):
    """What the decorators return."""

    __wrapped__: Callable[P, R]
    __name__: str

    def __init__(self, function: Callable[P, R], backend: str | backends.Backend, strictness: Strictness) -> None:
        if isinstance(function, types.FunctionType | types.MethodType):
            functools.update_wrapper(self, function)
        else:
            functools.update_wrapper(self, function, updated=())
            self.__name__ = getattr(function, "__name__", type(function).__name__)
        self._backend = backend
        self._strictness = strictness
        self._disabled = settings.disabled()
        self._driver = Driver(function, self.__name__, backends.resolve(backend), strictness)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        driver = self._driver
        cache = None if kwargs else driver.caches.get(len(args))
        if cache is None or observer.get():
            return self.__wrapped__(*args, **kwargs) if self._disabled else driver.call(args, kwargs)  # type: ignore[no-any-return]
        error = None
        for entry in cache.entries:
            try:
                outcome = entry.attempt(args)
            except Interrupted as interrupted:
                outcome, error = interrupted.outcome, interrupted.error
            if type(outcome) is tuple:
                driver.counts.hits += 1
                if outcome[0] in entry.shortcuts:
                    return outcome[1]  # type: ignore[no-any-return]
                return driver.carry_on(entry, outcome, error, args, functools.partial(driver.function, *args))  # type: ignore[no-any-return]
        return driver.call(args, kwargs)  # type: ignore[no-any-return]

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., R]:
        return self if instance is None or not self._binds else types.MethodType(self, instance)

    @property
    def _binds(self) -> bool:
        return type(self.__wrapped__) is types.FunctionType

    def __repr__(self) -> str:
        return f"<sot.jit of {self.__wrapped__!r}>"

    def cache_info(self) -> CacheInfo:
        return CacheInfo(*dataclasses.astuple(self._driver.counts))

    def cache_clear(self) -> None:
        self._driver.caches, self._driver.counts = {}, Counts()


def _trace_call(tr: Tracer, jitted: Var, /, *args: Var, **kwargs: Var) -> Outcome:
    """A jitted function is inlined. One that checks must see its own breaks, so these make CPython call it."""
    assert isinstance(jitted, ObjectVar) and jitted.source
    function, strictness = (
        tr.wrap(getattr(jitted.real, name), Attribute(jitted.source, name)) for name in ("__wrapped__", "_strictness")
    )
    outcome = function.call(tr, args, kwargs)
    if isinstance(outcome, Invoke) and strictness.constant(tr) is Strictness.NO_BREAK:
        return dataclasses.replace(outcome, whole=True)
    return outcome


HANDLERS[Jitted.__call__] = _trace_call


def decorate(function: Any, backend: str | backends.Backend | None, strictness: Strictness) -> Any:
    """Decorators stack by merging their options, so that one cache serves them all."""
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__, backend, strictness))
    if isinstance(function, types.MethodType) and isinstance(function.__func__, Jitted):
        return types.MethodType(decorate(function.__func__, backend, strictness), function.__self__)
    if not callable(function):
        raise TypeError(
            f"sot compiles functions and other callables, but was given {function!r} of type {type(function).__name__}"
        )
    if isinstance(function, Jitted):
        return Jitted(function.__wrapped__, backend or function._backend, max(strictness, function._strictness))
    return Jitted(function, backend or "native", strictness)


_MISSING: Any = object()


@overload
def jit(fn: Callable[P, R], *, backend: str | backends.Backend | None = None) -> Jitted[P, R]: ...
@overload
def jit(*, backend: str | backends.Backend | None = None) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(fn: Any = _MISSING, *, backend: str | backends.Backend | None = None) -> Any:
    """Compiles `fn` when it is called. The result behaves as `fn` does, only faster.

    `backend` is "native" (the default), "numpy", or a callable from a graph to a callable.
    """
    if backend is not None:
        backends.resolve(backend)
    if fn is _MISSING:
        return functools.partial(jit, backend=backend)
    return decorate(fn, backend, Strictness.LENIENT)


def check_no_breakgraph(fn: Callable[P, R]) -> Jitted[P, R]:
    """Like `jit`, but a call raises `BreakGraphError` if `fn` or a callee has a graph break or would fall back."""
    return decorate(fn, None, Strictness.NO_BREAK)  # type: ignore[no-any-return]


def check_no_fallback(fn: Callable[P, R]) -> Jitted[P, R]:
    """Like `jit`, but a call raises `BreakGraphError` if it would run wholly in CPython. Breaks are allowed."""
    return decorate(fn, None, Strictness.NO_FALLBACK)  # type: ignore[no-any-return]
