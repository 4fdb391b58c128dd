"""What the user declares: `pure`, `disable`, a function's own derivative, and `stop_gradient`."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

import numpy as np

from sot.intrinsics import Ragged
from sot.runtime import twins
from sot.runtime.grad import Argnums, checked_argnums
from sot.runtime.transformed import checked_callable
from sot.runtime.watching import observer, untraced

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


class Declared:
    """Behaves as the function that it wraps. The tracer knows it by its class."""

    def __init__(self, function: Callable[..., Any]) -> None:
        # The attributes of a callable object are its state, which a copy would not follow.
        is_function = isinstance(function, types.FunctionType | types.MethodType)
        functools.update_wrapper(self, function, updated=functools.WRAPPER_UPDATES if is_function else ())
        self.__wrapped__ = function
        self.__name__: str = getattr(function, "__name__", type(function).__name__)
        self.__qualname__: str = getattr(function, "__qualname__", type(function).__qualname__)
        self._binds = hasattr(type(function), "__get__") and not isinstance(function, twins.NEVER_BOUND)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None or not self._binds else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<sot.{type(self).__name__.lower()} of {self.__wrapped__!r}>"

    @functools.cached_property
    def _twin(self) -> Any:
        return twins.make(self.__wrapped__)

    def __reduce__(self) -> str | tuple[Any, ...]:
        function = self.__wrapped__
        if twins.found_by_name(self) is not self:
            return type(self), (function,)
        if type(function) is not types.FunctionType:
            return str(self.__qualname__)
        twins.sync(self._twin, function)
        return _revive, (type(self), self._twin)


def _revive(cls: type[Declared], twin: Any) -> Declared:
    owner = twins.found_by_name(twin)
    if type(owner) is cls and vars(owner).get("_twin") is twin:
        return owner
    twin.__qualname__ = twin.__qualname__.removesuffix(twins.SUFFIX)
    return cls(twin)


class Pure(Declared):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


class Disable(Declared):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        token = observer.set(untraced)
        try:
            return self.__wrapped__(*args, **kwargs)
        finally:
            observer.reset(token)


class Custom(Declared):
    """A function with its own rule."""

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Argnums = ()) -> None:
        super().__init__(checked_callable(function, self.title))
        fixed = checked_argnums(nondiff_argnums, "nondiff_argnums")
        self.nondiff_argnums = fixed if isinstance(fixed, tuple) else (fixed,)

    title: ClassVar[str]
    #: The attributes that hold the rule.
    parts: ClassVar[tuple[str, ...]]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<sot.{self.title} of {self.__wrapped__!r}>"

    def __reduce__(self) -> str | tuple[Any, ...]:
        if twins.found_by_name(self) is self:
            return str(self.__qualname__)
        return type(self), (self.__wrapped__, self.nondiff_argnums), {name: getattr(self, name) for name in self.parts}


class CustomJvp(Custom):
    title, parts = "custom_jvp", ("jvp",)
    jvp: Callable[..., Any] | None = None

    def defjvp(self, rule: F) -> F:
        """`rule(primals, tangents)` takes two tuples, and returns the function's result and the tangent of that."""
        self.jvp = checked_callable(rule, "custom_jvp.defjvp")
        return rule


class CustomVjp(Custom):
    title, parts = "custom_vjp", ("fwd", "bwd")
    fwd: Callable[..., Any] | None = None
    bwd: Callable[..., Any] | None = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` returns the result and residuals, and `bwd(residuals, cotangent)` a tuple of cotangents."""
        self.fwd, self.bwd = checked_callable(fwd, "custom_vjp.defvjp"), checked_callable(bwd, "custom_vjp.defvjp")


def custom_jvp(fn: Callable[..., Any], nondiff_argnums: Argnums = ()) -> CustomJvp:
    """`fn`, with a `defjvp` method that gives it a rule for both modes. It counts as `pure`.

    The arguments in `nondiff_argnums` have no tangents, and the rule gets them ahead of its own.
    """
    return CustomJvp(fn, nondiff_argnums)


def custom_vjp(fn: Callable[..., Any], nondiff_argnums: Argnums = ()) -> CustomVjp:
    """`fn`, with a `defvjp` method that gives it a rule for both modes. It counts as `pure`.

    The arguments in `nondiff_argnums` have no cotangents, and the backward function gets them ahead of its own.
    """
    return CustomVjp(fn, nondiff_argnums)


def stop_gradient(x: T) -> T:
    """A copy of a number, an array or a container of them, which every derivative takes for a constant."""
    from sot.variables.models.trees import take_real_apart

    tree, leaves = take_real_apart(x)
    copies = (
        np.copy(leaf) if type(leaf) is np.ndarray else leaf.copy() if type(leaf) is Ragged else leaf for leaf in leaves
    )
    return tree.build_real(copies)  # type: ignore[no-any-return]


def _declare(cls: type[Declared], function: Any) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_declare(cls, function.__func__))
    if not callable(function):
        name = cls.__name__.lower()
        raise TypeError(f"sot.{name} takes a function or another callable, but was given a {type(function).__name__}")
    return function if type(function) is cls else cls(function)


def pure(fn: F) -> F:
    """Declares that `fn` has no effects, and returns new values that depend on its arguments alone.

    CPython runs it. Inside a jitted function a call is a node of the graph, and no break.
    """
    return _declare(Pure, fn)  # type: ignore[no-any-return]


def disable(fn: F) -> F:
    """`fn` and all that it calls run in CPython, untraced, even where they are jitted."""
    return _declare(Disable, fn)  # type: ignore[no-any-return]
