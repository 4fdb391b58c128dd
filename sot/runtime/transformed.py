"""What `grad` and the other transformations return: a function that has no result without a trace."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar

from sot.runtime import settings
from sot.runtime.errors import BreakGraphError
from sot.runtime.jit import CacheInfo, Jitted, default_backend
from sot.runtime.strictness import Strictness

if TYPE_CHECKING:
    from sot.backends import Backend


class Transformation:
    """The callable that is traced. CPython calls it only after a side exit."""

    def __init__(self, function: Callable[..., Any], kind: type[Transformed], options: tuple[Any, ...]) -> None:
        self.__wrapped__, self._kind, self._options = function, kind, options
        self.__name__ = getattr(function, "__name__", type(function).__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._kind.after_exit(self.__wrapped__, self._options, args, kwargs)


class Transformed(Transformation):
    """Each transformation has a subclass, and an entry in `transformed_inlining.TRACERS` that traces a call.

    The options are constants that a guard compares with `==`, such as ints and tuples of them.
    """

    #: The public name of the transformation.
    title: ClassVar[str]

    def __init__(self, function: Callable[..., Any], *options: Any, backend: str | Backend | None = None) -> None:
        functools.update_wrapper(self, checked_callable(function, self.title), updated=())
        super().__init__(function, type(self), options)
        self._backend: str | Backend = backend or backend_of(function)
        traced = Transformation(function, type(self), options)
        self._jitted = Jitted(traced, "numpy" if settings.disabled() else self._backend, Strictness.NO_BREAK)
        # There is no result without a trace, so `SOT_DISABLE` only keeps it from native code.
        self._jitted._disabled, self._jitted._needs_trace = False, True

    @staticmethod
    def after_exit(function: Callable[..., Any], options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """What CPython does for a call that has left its graph before the function has begun."""
        raise NotImplementedError

    def after_break(self, error: BreakGraphError, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Raises, or else gives the result of, a call that cannot be one graph."""
        raise error

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._jitted(*args, **kwargs)
        except BreakGraphError as error:
            from sot.variables.state import limits

            caches = self._jitted._driver.caches
            is_full = any(len(cache.entries) >= limits.TRACES for cache in caches.values())
            if type(error) is not BreakGraphError or not is_full:
                return self.after_break(error, args, kwargs)
        # Nor can a full cache leave the call to CPython, so it starts afresh.
        caches.clear()
        return self(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<sot.{self.title} of {self.__wrapped__!r}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it has taken its function's, as a decorator's result does."""
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (type(self), (self.__wrapped__, *self._options))

    def cache_info(self) -> CacheInfo:
        return self._jitted.cache_info()

    def cache_clear(self) -> None:
        self._jitted.cache_clear()


def checked_callable(function: Any, title: str) -> Any:
    if not callable(function):
        raise TypeError(f"sot.{title} takes functions and other callables, but was given a {type(function).__name__}")
    return function


def backend_of(function: object) -> str | Backend:
    return function._backend if isinstance(function, Jitted | Transformed) else default_backend()
