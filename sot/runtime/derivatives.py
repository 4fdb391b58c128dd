"""`jvp`, `vjp`, `jacobian` and `hessian`. Like `grad`, they import what they need when they are first used."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Sequence
from typing import Any

from sot.runtime import settings
from sot.runtime.grad import Argnums, Derivative, checked_argnums, left_its_graph
from sot.runtime.transformed import backend_of, checked_callable


class Jacobian(Derivative):
    title = "jacobian"


class Hessian(Derivative):
    title = "hessian"


def jacobian(fn: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Jacobian:
    """A function that takes `fn`'s arguments and returns the derivative of each result by each argument in `argnums`.

    The axes of the result come first, and its structure lies around the argument's. The sizes choose between forward
    and reverse mode. With `has_aux`, `fn` returns a pair, and so does this: the Jacobian, and the second of that pair.
    """
    return Jacobian(fn, checked_argnums(argnums), bool(has_aux))


def hessian(fn: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Hessian:
    """The `jacobian` of the `jacobian`."""
    return Hessian(fn, checked_argnums(argnums), bool(has_aux))


class Product(Derivative):
    """It takes the function as its first argument, so that one cache serves all the closures of some code."""

    def differentiated(self, args: tuple[Any, ...]) -> Any:
        return args[0]


class Jvp(Product):
    title = "jvp"

    @staticmethod
    def after_exit(function: Callable[..., Any], options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return Derivative.after_exit(args[0], options, args[1], {})


class Vjp(Product):
    title = "vjp"

    @staticmethod
    def after_exit(function: Callable[..., Any], options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return Derivative.after_exit(args[0], options, args[1:], {})


def _product(cls: Any, fn: Any, has_aux: bool) -> Product:
    inner, wrappers = checked_callable(fn, cls.title), 0
    while wrappers < 8 and callable(wrapped := getattr(inner, "__wrapped__", None) or getattr(inner, "__func__", None)):
        inner, wrappers = wrapped, wrappers + 1
    inner = inner.func if type(inner) is functools.partial else inner
    origin: Any = inner.__code__ if type(inner) is types.FunctionType else type(inner)
    return _cached_product(cls, bool(has_aux), backend_of(fn), settings.disabled(), origin, wrappers)


@functools.lru_cache(maxsize=256)
def _cached_product(cls: type[Product], has_aux: bool, backend: Any, *identity: Any) -> Product:
    return cls(jvp if cls is Jvp else vjp, has_aux, backend, backend=backend)


def jvp(fn: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """`fn(*primals)` and its derivative along `tangents`, which has the structure and the shapes of `primals`.

    With `has_aux`, `fn` returns a pair, and the second of it is the third result.
    """
    return _product(Jvp, fn, has_aux)(fn, primals, tangents)


def vjp(fn: Callable[..., Any], *primals: Any, has_aux: bool = False) -> Any:
    """`fn(*primals)`, and a function from a cotangent like that result to a tuple with one for each primal.

    With `has_aux`, `fn` returns a pair, and the second of it is the third result.
    """
    return _product(Vjp, fn, has_aux)(fn, *primals)


class Pull(Derivative):
    """Takes what a pullback has saved, and a cotangent. All the pullbacks from one trace have the same."""

    title = "vjp"

    @staticmethod
    def after_exit(function: Any, options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        left_its_graph(function.location)


class Pullback:
    """The second result of `vjp`."""

    def __init__(self, pull: Pull, saved: tuple[Any, ...]) -> None:
        self._pull, self._saved = pull, saved

    def __call__(self, cotangent: Any, /) -> tuple[Any, ...]:
        return self._pull(self._saved, cotangent)  # type: ignore[no-any-return]
