"""`grad` and `value_and_grad`. Like `jit`, they import the tracer only when a function is first decorated."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from sot.runtime.errors import BreakGraphError, hint_for_transform
from sot.runtime.transformed import Transformed

if TYPE_CHECKING:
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


class Derivative(Transformed):
    """What `grad`, `jacobian` and their like return."""

    def differentiated(self, args: tuple[Any, ...]) -> Any:
        """The function that a call with these arguments is about."""
        return self.__wrapped__

    @staticmethod
    def after_exit(function: Callable[..., Any], options: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Raises the function's exception, or else says that the call has left its graph."""
        from sot.variables.models.gradients import UNKNOWN, definition_of, differentiated

        location = definition_of(function) or UNKNOWN
        return differentiated(functools.partial(left_its_graph, location), function, args, kwargs)

    def after_break(self, error: BreakGraphError, args: tuple[Any, ...], kwargs: dict[str, Any]) -> NoReturn:
        """The cause may lie deep in a library, so the message also says which of the user's functions it is about."""
        from sot.transforms.autodiff import take_refusal
        from sot.variables.models.gradients import definition_of

        # A graph may have given up before CPython got here, and that cause must not be shown for a later call.
        take_refusal()
        if isinstance(error, GradientError):
            raise error
        function = self.differentiated(args)
        hint, place = hint_for_transform(error.hint, "differentiated"), definition_of(function)
        explained = GradientError(error.reason, error.filename, error.lineno, hint, error.library)
        if place and place.filename != error.filename:
            name = getattr(function, "__name__", type(function).__name__)
            explained.context = f'while differentiating {name}(), File "{place.filename}", line {place.lineno}'
        raise explained from None


class Gradient(Derivative):
    title = "grad"


class ValueAndGradient(Derivative):
    title = "value_and_grad"


def checked_argnums(argnums: Any, name: str = "argnums") -> int | tuple[int, ...]:
    several = isinstance(argnums, tuple | list | range)
    given = list(argnums) if several else [argnums]
    if (not given and name == "argnums") or any(isinstance(k, bool) or not hasattr(k, "__index__") for k in given):
        raise TypeError(f"{name} must be an int or a sequence of ints, not {argnums!r}")
    return tuple(map(operator.index, given)) if several else operator.index(argnums)


def grad(fn: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> Gradient:
    """A function that takes `fn`'s arguments and returns the gradient of its result, which is a real scalar.

    The gradient is by the positional argument `argnums`, or a tuple of gradients for a sequence of positions. It has
    the argument's structure, shapes and dtypes. That of a layer is a dict with the keys of its `state_dict`.
    With `has_aux`, `fn` returns a pair, and so does this: the gradient, and the second of that pair.
    """
    return Gradient(fn, checked_argnums(argnums), bool(has_aux))


def value_and_grad(fn: Callable[..., Any], argnums: Argnums = 0, has_aux: bool = False) -> ValueAndGradient:
    """Like `grad`, but the function returns `fn`'s result and the gradient, from one run of `fn`."""
    return ValueAndGradient(fn, checked_argnums(argnums), bool(has_aux))
