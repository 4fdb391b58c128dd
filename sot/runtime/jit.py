"""`jit` and the checking decorators. The driver is imported when a function is first decorated, not with `sot`."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NamedTuple, ParamSpec, Self, TypeVar, overload

from sot import forks
from sot.runtime import collector, settings, twins
from sot.runtime.dispatch import Dispatched
from sot.runtime.strictness import Strictness
from sot.runtime.watching import Calling, around_calls, calling, observer, untraced

if TYPE_CHECKING:
    from sot.backends import Backend
    from sot.runtime.driver import Driver

P = ParamSpec("P")
Q = ParamSpec("Q")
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


@functools.cache
def _machinery() -> Any:
    """The modules that a call needs, imported through one of them so that threads take their locks in one order."""
    with forks.postponed(), collector.patience():
        from sot.runtime import machinery
    return machinery


class Jitted(Dispatched, Generic[P, R]):
    """What the decorators return."""

    # `functools.wraps` copies `__dict__` to another function, which must not come to hold these.
    __slots__ = ("__dict__", "__weakref__", "_backend", "_driver", "_made_twin")
    #: Whether it has no result without a trace, so that `disable` cannot apply to it.
    _needs_trace = False

    def __init__(self, function: Callable[P, R], backend: str | Backend, strictness: Strictness) -> None:
        machinery = _machinery()
        # The attributes of a callable object are its state, which a copy would not follow.
        is_function = isinstance(function, types.FunctionType | types.MethodType)
        functools.update_wrapper(self, function, updated=functools.WRAPPER_UPDATES if is_function else ())
        self.__wrapped__: Callable[P, R] = function
        self.__name__: str = getattr(function, "__name__", type(function).__name__)
        self.__qualname__: str = getattr(function, "__qualname__", type(function).__qualname__)
        self._backend = backend
        self._made_twin: Any = None
        self._strictness = strictness
        self._binds = hasattr(type(function), "__get__") and not isinstance(function, twins.NEVER_BOUND)
        self._disabled = settings.disabled()
        if not self._disabled:
            machinery.backends.require(backend)
        self._driver: Driver = machinery.Driver(function, self.__name__, machinery.resolve(backend), strictness, Jitted)
        self._start_dispatch(native=backend == "native" and not self._disabled)
        if not self._disabled:
            self._driver.prepare()

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        self._count_call()
        driver = self._driver
        cache = None if kwargs else driver.caches.get(len(args))
        if cache is None or around_calls or observer.get():
            return self._call_in_full(args, kwargs)  # type: ignore[no-any-return]
        if driver.bypassed and driver.bypasses(args, kwargs):
            return driver.function(*args)  # type: ignore[no-any-return]
        error = None
        for entry in cache.entries:
            try:
                outcome = entry.attempt(args)
            except _machinery().Interrupted as interrupted:
                outcome, error = interrupted.outcome, interrupted.error
            if type(outcome) is tuple:
                driver.counts.hits += 1
                if shortcut := entry.shortcuts.get(outcome[0]):
                    return shortcut(outcome)  # type: ignore[no-any-return]
                return driver.carry_on(cache, entry, outcome, error, args, kwargs)  # type: ignore[no-any-return]
        return driver.call(args, kwargs)  # type: ignore[no-any-return]

    def _call_in_full(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._disabled or (observer.get() is untraced and not self._needs_trace):
            return self.__wrapped__(*args, **kwargs)
        if not (around_calls or observer.get()):
            return self._driver.call(args, kwargs)
        with calling(Calling(self._driver)):
            return self._driver.call(args, kwargs)

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(self: Jitted[Concatenate[Any, Q], R], instance: object, owner: type | None = None) -> Jitted[Q, R]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None or not self._binds else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<sot.jit of {self.__wrapped__!r}>"

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Gives a new wrapper its attributes. One that was found by name keeps those that it has."""
        if twins.found_by_name(self.__wrapped__) is not self:
            vars(self).pop("__annotations__", None)
            vars(self).update(state)

    @property
    def _twin(self) -> Any:
        twin = self._made_twin or twins.make(self.__wrapped__)
        self._made_twin = self._made_twin or twin  # Another thread may have been first.
        return self._made_twin

    if not TYPE_CHECKING:

        @functools.cached_property
        def __annotations__(self):
            """Where annotations are lazy, `update_wrapper` does not copy them."""
            return self.__wrapped__.__annotations__

    def cache_info(self) -> CacheInfo:
        counts = self._driver.counts
        hits, fallbacks = counts.hits + self._native_hits, counts.fallbacks + self._native_fallbacks
        return CacheInfo(hits, counts.traces, counts.breaks, counts.exits, fallbacks)

    def cache_clear(self) -> None:
        self._driver.clear()
        self._start_dispatch(native=self._backend == "native" and not self._disabled)


def default_backend() -> str:
    return _machinery().backends.default()  # type: ignore[no-any-return]


def decorate(function: Any, backend: str | Backend | None, strictness: Strictness) -> Any:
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
    return Jitted(function, backend or default_backend(), strictness)


def _decorate_any(given: Any, backend: str | Backend | None, strictness: Strictness) -> Any:
    """A class stays itself, for `isinstance`, subclasses and pickle, and gets its own methods compiled."""
    if not isinstance(given, type) or given.__flags__ & _IMMUTABLE_TYPE:
        return decorate(given, backend, strictness)
    for name, member in list(vars(given).items()):
        function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
        is_called = name in ("__init__", "__call__") or not name.startswith("_")
        if is_called and isinstance(function, types.FunctionType | Jitted):
            setattr(given, name, decorate(member, backend, strictness))
    return given


_IMMUTABLE_TYPE = 1 << 8
_MISSING: Any = object()


@overload
def jit(fn: type[R], *, backend: str | Backend | None = None, device: str | None = None) -> type[R]: ...  # type: ignore[overload-overlap]
@overload
def jit(fn: Callable[P, R], *, backend: str | Backend | None = None, device: str | None = None) -> Jitted[P, R]: ...
@overload
def jit(
    *, backend: str | Backend | None = None, device: str | None = None
) -> Callable[[Callable[P, R]], Jitted[P, R]]: ...
def jit(fn: Any = _MISSING, *, backend: str | Backend | None = None, device: str | None = None, **options: Any) -> Any:
    """Compiles `fn` when it is called. The result behaves as `fn` does, only faster.

    `backend` is "native" (the default), "numpy", or a callable from a graph to a callable. `device` is "cpu" or
    "cuda", and by default what `SOT_DEVICE` says.
    """
    if options or not (fn is _MISSING or callable(fn)):
        from sot.runtime import foreign_options

        foreign_options.refuse(fn, options)
    if device is not None:
        own = _machinery().backends.for_device(device)
        if device != "cpu" and backend not in (None, "native", own):
            raise ValueError(f"device={device!r} needs the native backend, not {backend!r}")
        backend = own if backend in (None, "native", "cuda") else backend
    if backend is not None:
        _machinery().resolve(backend)
    if fn is _MISSING:
        return functools.partial(jit, backend=backend)
    return _decorate_any(fn, backend, Strictness.LENIENT)


def check_no_breakgraph(fn: Callable[P, R]) -> Jitted[P, R]:
    """Like `jit`, but a call raises `BreakGraphError` if `fn` or a callee has a graph break or would fall back.

    It does so too if it would leave a generator or another lazy object behind, whose work it cannot check.
    """
    return _decorate_any(fn, None, Strictness.NO_BREAK)  # type: ignore[no-any-return]


def check_no_fallback(fn: Callable[P, R]) -> Jitted[P, R]:
    """Like `jit`, but a call raises `BreakGraphError` if it would run wholly in CPython. Breaks are allowed.

    It refuses lazy objects as `check_no_breakgraph` does.
    """
    return _decorate_any(fn, None, Strictness.NO_FALLBACK)  # type: ignore[no-any-return]
