"""`grad` and `value_and_grad`. Like `jit`, they import the tracer only when a function is first decorated."""

from __future__ import annotations

import functools
import operator
import sys
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from sot.runtime import settings
from sot.runtime.errors import BreakGraphError, hint_for_transform
from sot.runtime.jit import CacheInfo, Jitted, default_backend
from sot.runtime.strictness import Strictness

if TYPE_CHECKING:
    from sot.backends import Backend
    from sot.graph import Location

Argnums = int | Sequence[int]


class GradientError(BreakGraphError, TypeError):
    """A function cannot be differentiated, or not for these arguments."""

    context = ""

    def __str__(self) -> str:
        return "\n  ".join(filter(None, (f"cannot differentiate: {super().__str__()}", self.context)))


def left_its_graph(location: Location) -> NoReturn:
    from sot.transforms.autodiff import take_refusal

    if refusal := take_refusal():
        raise GradientError(*refusal)
    raise GradientError(
        "this call left its graph before the gradient was complete, and CPython has finished the function",
        location.filename,
        location.lineno,
        "look for an exception that the function catches, an int beyond 64 bits, or a size or a type that depends on "
        "the data; sot.explain of the function alone shows its graph",
    )


class Differentiation:
    """The callable that is traced. CPython calls it only after a side exit, to raise the function's exception."""

    def __init__(self, function: Callable[..., Any], argnums: int | tuple[int, ...], with_value: bool) -> None:
        self.__wrapped__, self._options = function, (argnums, with_value)
        self.__name__ = getattr(function, "__name__", type(function).__name__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        from sot.variables.models.gradients import UNKNOWN, definition_of, differentiated

        location = definition_of(self.__wrapped__) or UNKNOWN
        return differentiated(functools.partial(left_its_graph, location), self.__wrapped__, args, kwargs)


class Gradient(Differentiation):
    """What `grad` and `value_and_grad` return."""

    def __init__(self, function: Callable[..., Any], argnums: int | tuple[int, ...], with_value: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(function, argnums, with_value)
        own = getattr(function, "_backend", None) if _is_ours(function) else None
        self._backend: str | Backend = own or default_backend()
        traced = Differentiation(function, argnums, with_value)
        self._jitted = Jitted(traced, "numpy" if settings.disabled() else self._backend, Strictness.NO_BREAK)
        # There is no gradient without a trace, so `SOT_DISABLE` only keeps it from native code.
        self._jitted._disabled, self._jitted._needs_trace = False, True

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._jitted(*args, **kwargs)
        except GradientError:
            raise
        except BreakGraphError as error:
            from sot.variables.state import limits

            caches = self._jitted._driver.caches.values()
            if not any(len(cache.entries) >= limits.TRACES for cache in caches):
                raise self._explained(error) from None
        # Nor can a full cache leave the call to CPython, so it starts afresh.
        self._jitted._driver.caches.clear()
        return self(*args, **kwargs)

    def _explained(self, error: BreakGraphError) -> GradientError:
        """The cause may lie deep in a library, so the message also says which of the user's functions it is about."""
        from sot.variables.models.gradients import definition_of

        hint, place = hint_for_transform(error.hint, "differentiated"), definition_of(self.__wrapped__)
        explained = GradientError(error.reason, error.filename, error.lineno, hint, error.library)
        if place and place.filename != error.filename:
            explained.context = f'while differentiating {self.__name__}(), File "{place.filename}", line {place.lineno}'
        return explained

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<sot.{'value_and_grad' if self._options[1] else 'grad'} of {self.__wrapped__!r}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if it has taken its function's, as a decorator's result does."""
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (Gradient, (self.__wrapped__, *self._options))

    def cache_info(self) -> CacheInfo:
        return self._jitted.cache_info()

    def cache_clear(self) -> None:
        self._jitted.cache_clear()


def _is_ours(function: object) -> bool:
    return isinstance(function, Jitted | Gradient)


def checked_argnums(argnums: Any) -> int | tuple[int, ...]:
    several = isinstance(argnums, tuple | list | range)
    given = list(argnums) if several else [argnums]
    if not given or any(isinstance(k, bool) or not hasattr(k, "__index__") for k in given):
        raise TypeError(f"argnums must be an int or a sequence of ints, not {argnums!r}")
    return tuple(map(operator.index, given)) if several else operator.index(argnums)


def _decorate(fn: Any, argnums: Any, with_value: bool) -> Gradient:
    if not callable(fn):
        raise TypeError(f"sot differentiates functions and other callables, but was given a {type(fn).__name__}")
    return Gradient(fn, checked_argnums(argnums), with_value)


def grad(fn: Callable[..., Any], argnums: Argnums = 0) -> Gradient:
    """A function that takes `fn`'s arguments and returns the gradient of its result, which is a real scalar.

    The gradient is by the positional argument `argnums`, or a tuple of gradients for a sequence of positions. It has
    the argument's structure, shapes and dtypes. That of a layer is a dict with the keys of its `state_dict`.
    """
    return _decorate(fn, argnums, False)


def value_and_grad(fn: Callable[..., Any], argnums: Argnums = 0) -> Gradient:
    """Like `grad`, but the function returns `fn`'s result and the gradient, from one run of `fn`."""
    return _decorate(fn, argnums, True)
